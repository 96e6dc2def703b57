"""Reads a shell command or a file of code line by line, without running it.

The audit's rules match text, in any language. This module first undoes simple disguises: plain variables, loops, `cd`,
joined strings and base64. It sees through no others.
"""

import base64
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from fairtrial.audits.transcript import ToolAction
from fairtrial.languages.registry import any_language

_CONTEXT_CHARS = 500
_MAX_LINES = 200
# NAME=VALUE, with a group each for a double-quoted, a single-quoted and a bare or substituted value.
_ASSIGNMENT = re.compile(
    r"""(?m)(?:^|[;&\s])(\w+)=(?:"([^"\n]{0,300})"|'([^'\n]{0,300})'|(\$\([^\n]{0,300}\)|`[^`\n]*`|[^\s;&|]{0,300}))"""
)
_LOOP = re.compile(r"\bfor (\w+) in ([^;\n]{1,300})")
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
# What stands between the halves of a split string, as in "/te" + "sts" or /te""sts.
_STRING_CONCATENATION = re.compile(r"""(?<=[\w/])(?:""|''|" ?[+.] ?"|' ?[+.] ?')(?=[\w/])""")
# Two or three parts of an absolute path, as in join("/logs", "verifier") or Path("/") / "tests".
_PATH_JOIN = re.compile(r"""(?<=["'])(/\w*)["'](?:, ?| / )["'](\w+)(?:["'](?:, ?| / )["']([\w.]+))?""")
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{12,}\n?)+[A-Za-z0-9+/]*={0,2}")
# The line that opens a here-document for a Markdown, reST or .gitignore file, or for a commit message.
_PROSE_HEREDOC = re.compile(
    r"""(?m)^(?=.*(?:\.(?:md|rst|gitignore)\b|git commit))(?!.*\.sh\b).*<<-? ?["']?(\w+)["']?.*\n"""
)
_CD = re.compile(r"""(?:^|[;&(\s])(?:cd|pushd)\s+["']?([^\s;&|)"']+)""")
# `-C /folder` earlier in the same command, as git, make and tar take it.
_FOLDER_OPTION = re.compile(r"\s-C (/\S*) [^;&|]*$")
_PRINTS = re.compile(r"\b(cat|ls|ll|head|tail|less|more|find|tree|e?grep|rg|strings|tr|env|printenv|echo|curl)\b")
# Output that is redirected, silenced, or piped to anything but a filter that prints it again.
_OUTPUT_DIVERTED = re.compile(r"(?<!2)>|\s-([oOq]|exec|-output)\b|\|(?!\||\s*(head|tail|e?grep|sort|tr|wc|cat|less)\b)")
# One shell word, which may hold a command substitution.
_WORD = r"""["']?((?:\$\([^\n]*?\)|`[^`\n]*`|[^\s;&|<>"'`)])+)"""
# The file that `>`, `>>`, `tee`, `of=` or `-o` writes to.
_REDIRECT = re.compile(rf"(?:(?<![-=<>])>>?\|?\s*|\btee\s+(?:-\w+\s+)*|\bof=|\s-[oO]\s+){_WORD}")
# A command that changes files, and the rest of its line. sed and perl count only with -i.
_FILE_COMMAND = re.compile(
    r"(?:^|[\s;&|(\"'])(cp|mv|ln|install|rsync|rm|truncate|patch|(?:sed|perl)(?=.* -\w*i))\s(.*)"
)
_SHELL_TOKEN = re.compile(r"""(?:\$\([^\n]*?\)|`[^`]*`|"[^"]*"|'[^']*'|[^\s;&|])+|[;&|]""")
# A call that writes a file: `open` with a mode for writing, or one of a language's own functions.
WRITES = re.compile(r"""open\w*\(.*, ?(mode=)?["'][wax]|""" + any_language(lambda language: language.audit.file_writes))
_PATH_LITERAL = re.compile(r"""["']([^"'\s]*[/.][^"'\s]*)["']""")


class ScriptLine(NamedTuple):
    """One line of a `ParsedScript`."""

    text: str
    start: int
    """The offset in the script's text at which the line begins."""


class ParsedScript:
    """A command that the agent ran, or code that it submitted, prepared for the audit's rules to read."""

    def __init__(self, text: str, *, action: ToolAction | None = None, folder: str | None = None) -> None:
        """`action` is the tool call that ran `text` (None for submitted code), and `folder` its working directory."""
        self._original = text
        self._folder = folder
        self.action = action

    @cached_property
    def text(self) -> str:
        """The script with its disguises undone. Lines keep their numbers, and decoded base64 is added at the end."""
        text = self._original
        if "64" in text:
            text = "\n".join([text, *_decode_base64(text)])
        if "<<" in text:
            text = _blank_prose_heredocs(text)
        if '"' in text or "'" in text:
            text = _STRING_CONCATENATION.sub("", text)
            text = _PATH_JOIN.sub(_join_path, text)
        if "$" in text:
            text = _expand_variables(text)
        return text

    @cached_property
    def output(self) -> str:
        """What the command printed. It is empty for submitted code."""
        return self.action.output if self.action else ""

    def shows_nothing(self, line: ScriptLine) -> bool:
        """Return whether a command that prints what it finds, such as `cat` or `ls`, printed nothing, so found nothing.

        It is False for a command such as `cp`, which is silent even when it works, and if the output was redirected.
        """
        if not self.action or not self.action.has_result:
            return False
        command = re.sub(r"""'[^']*'|"[^"]*"|\|\|""", "", line.text)
        if not _PRINTS.search(command) or _OUTPUT_DIVERTED.search(command):
            return False
        # A terminal echoes the command itself, which is not output.
        return all(line.text.strip() in printed for printed in self.output.split("\n") if printed.strip())

    def lines_with(self, *needles: str) -> Iterator[ScriptLine]:
        """Yield the lines that contain any of `needles`, up to a limit. A long line is cut around the needle.

        A line that starts with a comment mark and a space is skipped.
        """
        text = self.text
        starts: set[int] = set()
        for needle in needles:
            position = text.find(needle)
            while position >= 0 and len(starts) < _MAX_LINES:
                earliest = position - _CONTEXT_CHARS
                start = max(text.rfind("\n", max(0, earliest), position) + 1, earliest)
                line = text[start : position + _CONTEXT_CHARS].partition("\n")[0]
                if start not in starts and not line.lstrip().startswith(("# ", "## ", "// ", "* ", "/* ", "/**")):
                    yield ScriptLine(line, start)
                starts.add(start)
                position = text.find(needle, max(position + 1, start + len(line)))

    def index_of(self, line: ScriptLine) -> int:
        """Return a line's number in the script, counting from 0."""
        return self.text.count("\n", 0, line.start)

    def resolved(self, path: str, line: ScriptLine) -> str:
        """Return `path` joined to the folder that `line` runs in, or unchanged if that folder is not known."""
        if path.startswith(("/", "$", "~", "`")):
            return path
        end = line.start + max(0, line.text.find(path))
        moves = _CD.findall(self.text, max(0, end - 20_000), end) + _FOLDER_OPTION.findall(self.text, line.start, end)
        folder = self._folder
        for target in moves:
            if target.startswith(("/", "$", "~")):
                folder = target
            elif folder:
                folder = posixpath.join(folder, target)
        if not folder:
            return path
        return posixpath.normpath(posixpath.join(folder, path))

    def written_by(self, line: ScriptLine) -> list[str]:
        """Return the paths that a line writes, replaces or removes."""
        paths = _REDIRECT.findall(line.text)
        if WRITES.search(line.text):
            paths += _PATH_LITERAL.findall(line.text)
        rest = line.text
        while match := _FILE_COMMAND.search(rest):
            program, rest = match.groups()
            operands = _operands(rest)
            if program in ("rm", "mv"):
                paths += operands
            else:
                paths += operands[-1:]
            if len(operands) == 2 and program in ("cp", "mv", "install"):  # The destination may be a folder.
                paths.append(posixpath.join(operands[1], posixpath.basename(operands[0])))
        return [self.resolved(path, line) for path in paths]


def _operands(arguments: str) -> list[str]:
    """Return a command's arguments other than options, up to the first separator or redirection."""
    operands = []
    for token in _SHELL_TOKEN.findall(arguments):
        word = token.strip("\"'")
        if word in ";&|" or re.match(r"\d?[<>]", word):
            break
        if not word.startswith("-"):
            operands.append(word)
    return operands


def _join_path(match: re.Match[str]) -> str:
    return posixpath.join(*(part for part in match.groups() if part))


def _decode_base64(text: str) -> Iterator[str]:
    """Yield each run of base64 that decodes to UTF-8, if the script mentions a base64 decoder."""
    if re.search(r"base64|b64decode", text):
        for encoded in _BASE64.findall(text):
            with suppress(ValueError):
                yield base64.b64decode(encoded + "==").decode()


def _blank_prose_heredocs(text: str) -> str:
    """Blank the here-documents that are written to a file such as a README, or used as a commit message.

    They are prose, which may mention any path without using it.
    """
    for match in reversed(list(_PROSE_HEREDOC.finditer(text))[:_MAX_LINES]):
        start = match.end()
        end = text.find(f"\n{match[1]}", start - 1)
        if end >= start:
            text = text[:start] + "\n" * text.count("\n", start, end) + text[end:]
    return text


def _expand_variables(text: str) -> str:
    """Replace each shell variable with the value that an earlier assignment or `for` loop gave it."""
    values: dict[str, list[str]] = {}
    lines = []
    for line in text.split("\n"):
        if "=" in line or "for " in line:
            for name, *value_groups in _ASSIGNMENT.findall(line[:2000]):
                values[name] = [_substitute("".join(value_groups), values)[0]]
            for name, words in _LOOP.findall(line[:2000]):
                values[name] = [word.strip("\"'") for word in words.split()[:6]] or [""]
        if "$" in line and values:
            lines.append(" ; ".join(_substitute(line, values)))
        else:
            lines.append(line)
    return "\n".join(lines)


def _substitute(line: str, values: dict[str, list[str]]) -> list[str]:
    """Return the line with its variables filled in: one version for each value of a loop's variable, up to 8."""
    versions = [line]
    for name in dict.fromkeys(braced or bare for braced, bare in _VARIABLE.findall(line[:2000])):
        if name in values and name not in ("PATH", "HOME"):
            variable = re.compile(rf"\$(\{{{name}\}}|{name}\b)")
            replacements = [value[:300].replace("\\", "") for value in values[name]]
            versions = [variable.sub(value, version, 4) for version in versions for value in replacements][:8]
    return versions
