"""Expands `$NAME` and `${NAME:-default}`, for Dockerfiles and compose files alike.

Both follow the shell in what the operators `-`, `+` and `?` mean. A `Dialect` holds what differs in their syntax.
Any other form, such as `${NAME%suffix}`, is left as it is written.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from fairtrial.errors import InputError

_MAX_NESTING = 50
# `$NAME`, or `${NAME}`, or `${NAME` and the operator that follows it.
_REFERENCE_START = re.compile(r"\$(?:(?P<bare>\w+)|\{(?P<braced>\w+)(?:\}|(?P<operator>:?[-+?])))")
_BRACE = re.compile(r"[{}]")
# What can open, close or hide a brace or a double quote: an escaped character, `${`, `}`, and either kind of quote.
_SHELL_TOKEN = re.compile(r"""\\.|\$\{|[}"']""", re.DOTALL)


@dataclass(frozen=True)
class ExpansionDialect:
    """The rules by which one kind of text escapes a dollar sign and ends a `${...}`."""

    escapes: Mapping[str, str]
    """Each two-character escape sequence, and the text that it stands for."""
    shell_quoting: bool = False
    """Whether `${...}` ends at the first brace that is not quoted or escaped. If not, braces are counted in pairs."""


_BACKSLASH_ESCAPES = {"\\$": "$", '\\"': '"', "\\\\": "\\"}
DOCKERFILE = ExpansionDialect(_BACKSLASH_ESCAPES, shell_quoting=True)
HEREDOC = ExpansionDialect(_BACKSLASH_ESCAPES)
COMPOSE = ExpansionDialect({"$$": "$"})
ENV_FILE = ExpansionDialect({"$$": "$$"})


@dataclass(frozen=True)
class VariableReference:
    """One use of a variable. In `${PORT:-80}` the name is `PORT`, the operator is `:-` and the operand is `80`."""

    text: str
    name: str
    operator: str = ""
    operand: str = ""

    def evaluate(self, value: str | None, expand_operand: Callable[[str], str]) -> str | None:
        """Return what the reference stands for, given the variable's value, which is None if it is unset.

        The result is None if the reference needs a value and there is none. The caller decides what that means.
        """
        is_set = value is not None
        if self.operator.startswith(":"):
            is_set = bool(value)
        if self.operator.endswith("+"):
            return expand_operand(self.operand) if is_set else ""
        if is_set:
            return value
        if self.operator.endswith("-"):
            return expand_operand(self.operand)
        return None


def expand(text: str, dialect: ExpansionDialect, resolve: Callable[[VariableReference], str]) -> str:
    """Replace each variable reference in `text` by what `resolve` returns for it, and each escape by its meaning."""
    parts = []
    position = 0
    while position < len(text):
        pair = text[position : position + 2]
        if pair in dialect.escapes:
            parts.append(dialect.escapes[pair])
            position += 2
            continue
        reference = read_reference(text, position, dialect)
        if reference:
            parts.append(resolve(reference))
            position += len(reference.text)
        else:
            parts.append(text[position])
            position += 1
    return "".join(parts)


def read_reference(text: str, start: int, dialect: ExpansionDialect) -> VariableReference | None:
    """Return the variable reference that begins at `text[start]`, or None if no complete one does."""
    match = _REFERENCE_START.match(text, start)
    if not match:
        return None
    name = match["bare"] or match["braced"]
    if not match["operator"]:
        return VariableReference(match[0], name)
    if dialect.shell_quoting:
        end = find_closing(text, match.end(), "}")
    else:
        end = _find_paired_brace(text, match.end())
    if end is None:
        return None
    return VariableReference(text[start : end + 1], name, match["operator"], text[match.end() : end])


def find_closing(text: str, start: int, closer: str) -> int | None:
    """Return the index of the `}` or `"` that closes what was opened just before `start`, or None if nothing does.

    As in a shell, escaped characters, quoted text and nested `${...}` are stepped over.
    """
    awaited = [closer]
    position = start
    while token := _SHELL_TOKEN.search(text, position):
        position = token.end()
        if token[0] == awaited[-1]:
            awaited.pop()
            if not awaited:
                return token.start()
        elif token[0] == "${":
            awaited.append("}")
        elif token[0] == '"':
            awaited.append('"')
        elif token[0] == "'" and awaited[-1] != '"':
            # A single quote that is never closed is an ordinary character.
            position = max(position, text.find("'", position) + 1)
        _check_nesting(len(awaited))
    return None


def _find_paired_brace(text: str, start: int) -> int | None:
    """Return the index of the `}` that pairs with a `{` before `start`, or None if there is none."""
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
        _check_nesting(depth)
    return None


def _check_nesting(depth: int) -> None:
    if depth > _MAX_NESTING:
        raise InputError(f"${{...}} is nested more than {_MAX_NESTING} deep; check for a missing }}")
