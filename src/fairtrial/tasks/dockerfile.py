"""Dockerfile syntax: instructions, here-documents, and the shell-like words in their arguments."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

_FLAG = re.compile(r"--([a-z-]+)(?:=(\S*))?\s*")
_HEREDOC = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|(?<!\S)\d*<<(-?)(["']?)([A-Za-z_][\w.-]*)\2""")
_VARIABLE = r"\$(?:(\w+)|\{(\w+)(?:(:?[-+])((?:[^{}]|\{[^{}]*\})*))?\})"
_PIECE = re.compile(rf"""{_VARIABLE}|\\.|'[^']*'|"(?:\\.|[^"\\])*"|\s+|.""", re.DOTALL)
_SPECIAL = re.compile(r'[$"\\]')
_IN_QUOTES = re.compile(rf"""{_VARIABLE}|\\[$"\\]""")


@dataclass(frozen=True)
class Heredoc:
    name: str
    body: str
    quoted: bool


@dataclass(frozen=True)
class Instruction:
    line: int
    verb: str
    flags: tuple[tuple[str, str], ...]
    arguments: str
    heredocs: tuple[Heredoc, ...] = ()

    def flag(self, name: str) -> str | None:
        return dict(self.flags).get(name)

    def as_list(self) -> list[str] | None:
        """The arguments, where they are written in the JSON form."""
        try:
            value = json.loads(self.arguments)
        except ValueError:
            return None
        return value if isinstance(value, list) and all(isinstance(each, str) for each in value) else None

    def heredoc_text(self) -> str:
        return "".join(f"\n{each.body}{each.name}" for each in self.heredocs)

    def __str__(self) -> str:
        flags = "".join(f"--{name}={value} " if value else f"--{name} " for name, value in self.flags)
        return f"{self.verb} {flags}{self.arguments}{self.heredoc_text()}"


def parse(text: str) -> list[Instruction]:
    instructions = []
    lines = enumerate(text.split("\n"), start=1)
    for number, line in lines:
        if _is_blank(line):
            continue
        while line.rstrip().endswith("\\"):
            line = line.rstrip()[:-1] + next((more for _, more in lines if not _is_blank(more)), "")
        verb, rest = [*line.strip().split(maxsplit=1), "", ""][:2]
        flags = []
        while flag := _FLAG.match(rest):
            flags.append((flag[1], flag[2] or ""))
            rest = rest[flag.end() :]
        heredocs = tuple(_heredocs(rest, lines)) if verb.upper() in ("RUN", "COPY", "ADD") else ()
        instructions.append(Instruction(number, verb.upper(), tuple(flags), rest, heredocs))
    return instructions


def _is_blank(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith("#")


def _heredocs(arguments: str, lines: Iterator[tuple[int, str]]) -> Iterator[Heredoc]:
    for strip_tabs, quote, name in (match.groups() for match in _HEREDOC.finditer(arguments) if match[3]):
        body = []
        for _, line in lines:
            line = line.lstrip("\t") if strip_tabs else line
            if line == name:
                break
            body.append(f"{line}\n")
        yield Heredoc(name, "".join(body), bool(quote))


def words(text: str, variables: Mapping[str, str], *, split: bool = True) -> list[str]:
    """Remove quotes and put in variables, as the builder does for every instruction but RUN."""
    found: list[str] = []
    fresh = True
    for match in _PIECE.finditer(text):
        piece = match[0]
        if piece.isspace() and split:
            fresh = True
            continue
        if match[1] or match[2]:
            piece = _value(match, variables)
        elif len(piece) > 1 and not piece.isspace():
            piece = {"\\": piece[1:], "'": piece[1:-1], '"': substitute(piece[1:-1], variables)}[piece[0]]
        if fresh:
            found.append("")
        found[-1] += piece
        fresh = False
    return found


def word(text: str, variables: Mapping[str, str]) -> str:
    return "".join(words(text, variables, split=False))


def substitute(text: str, variables: Mapping[str, str]) -> str:
    return _IN_QUOTES.sub(lambda match: _value(match, variables) if match[0][0] == "$" else match[0][1], text)


def _value(match: re.Match[str], variables: Mapping[str, str]) -> str:
    name, operator, other = match[1] or match[2], match[3], match[4]
    value = variables.get(name, "")
    if not operator:
        return value
    is_set = bool(value) if operator.startswith(":") else name in variables
    if operator.endswith("-"):
        return value if is_set else word(other, variables)
    return word(other, variables) if is_set else ""


def swap_images(
    instructions: list[Instruction], swap: Callable[[str], str]
) -> tuple[list[Instruction], dict[str, str]]:
    """Pass every outside image through `swap`. Returns the new instructions, and what each image became."""
    arguments: dict[str, str] = {}
    stages: list[str] = []
    images: dict[str, str] = {}

    def swapped(reference: str) -> str:
        name = word(reference, arguments)
        if name.lower() in stages or name.isdigit() or name == "scratch":
            return name
        return images.setdefault(name, swap(name))

    result = []
    for each in instructions:
        if each.verb == "ARG" and not stages:
            arguments.update(pair.partition("=")[::2] for pair in words(each.arguments, arguments))
        elif each.verb == "FROM" and each.arguments:
            base, *rest = each.arguments.split()
            each = replace(each, arguments=" ".join([swapped(base), *rest]))
            stages.append(rest[-1].lower() if rest else "")
        elif each.verb == "COPY":
            each = replace(each, flags=tuple((k, swapped(v) if k == "from" else v) for k, v in each.flags))
        result.append(each)
    return result, images


def configured(text: str, arguments: Mapping[str, str], target: str | None) -> str:
    """With build arguments as their defaults, and ending with the stage `target`."""
    lines, stage = [], None
    for each in parse(text):
        if each.verb == "FROM" and target and stage == target.lower():
            break
        stage = each.arguments.split()[-1].lower() if each.verb == "FROM" else stage
        if each.verb == "ARG" and (name := each.arguments.partition("=")[0].strip()) in arguments:
            each = replace(each, arguments=f'{name}="{_SPECIAL.sub(_escaped, arguments[name])}"')
        lines.append(f"{each}\n")
    return "".join(lines)


def _escaped(match: re.Match[str]) -> str:
    return f"\\{match[0]}"
