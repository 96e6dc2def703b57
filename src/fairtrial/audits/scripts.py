"""A command or a file of code, read line by line and without running it.

The rules go by text, in any language. Plain variables, loops, `cd` and base64 are seen through, and no other disguise.
"""

import base64
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from fairtrial.audits.transcript import ToolAction

_REACH, _MOST_LINES = 500, 200
_ASSIGNED = re.compile(
    r"""(?m)(?:^|[;&\s])(\w+)=(?:"([^"\n]{0,300})"|'([^'\n]{0,300})'|(\$\([^\n]{0,300}\)|`[^`\n]*`|[^\s;&|]{0,300}))"""
)
_LOOP = re.compile(r"\bfor (\w+) in ([^;\n]{1,300})")
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
_GLUE = re.compile(r"""(?<=[\w/])(?:""|''|" ?[+.] ?"|' ?[+.] ?')(?=[\w/])""")
_JOINED = re.compile(r"""(?<=["'])(/\w*)["'](?:, ?| / )["'](\w+)(?:["'](?:, ?| / )["']([\w.]+))?""")
_ENCODED = re.compile(r"(?:[A-Za-z0-9+/]{12,}\n?)+[A-Za-z0-9+/]*={0,2}")
_NOTES = re.compile(r"""(?m)^(?=.*(?:\.(?:md|rst|gitignore)\b|git commit))(?!.*\.sh\b).*<<-? ?["']?(\w+)["']?.*\n""")
_CD = re.compile(r"""(?:^|[;&(\s])(?:cd|pushd)\s+["']?([^\s;&|)"']+)""")
_WITHIN = re.compile(r"\s-C (/\S*) [^;&|]*$")
_PRINTS = re.compile(r"\b(cat|ls|ll|head|tail|less|more|find|tree|e?grep|rg|strings|tr|env|printenv|echo|curl)\b")
_DIVERTED = re.compile(r"(?<!2)>|\s-([oOq]|exec|-output)\b|\|(?!\||\s*(head|tail|e?grep|sort|tr|wc|cat|less)\b)")
_WORD = r"""["']?((?:\$\([^\n]*?\)|`[^`\n]*`|[^\s;&|<>"'`)])+)"""
_REDIRECT = re.compile(rf"(?:(?<![-=<>])>>?\|?\s*|\btee\s+(?:-\w+\s+)*|\bof=|\s-[oO]\s+){_WORD}")
_ALTERING = re.compile(r"(?:^|[\s;&|(\"'])(cp|mv|ln|install|rsync|rm|truncate|patch|(?:sed|perl)(?=.* -\w*i))\s(.*)")
_QUOTED = re.compile(r"""(?:\$\([^\n]*?\)|`[^`]*`|"[^"]*"|'[^']*'|[^\s;&|])+|[;&|]""")
WRITES = re.compile(
    r"""open\w*\(.*, ?(mode=)?["'][wax]|\bwrite_(text|bytes)\(|(write|append)File(Sync)?\(|file_put_contents\("""
    r"|shutil\.(copy|move)|os\.(rename|replace|symlink|WriteFile)|File\.write"
)
_LITERAL = re.compile(r"""["']([^"'\s]*[/.][^"'\s]*)["']""")


class ScriptLine(NamedTuple):
    text: str
    start: int
    """Its place in the script."""


class ParsedScript:
    def __init__(self, text: str, *, act: ToolAction | None = None, folder: str | None = None) -> None:
        """With no `act`, it is submitted code. `folder` is where it starts, if that is known."""
        self._written = text
        self._folder = folder
        self.act = act

    @cached_property
    def text(self) -> str:
        """With as many lines as were written, and then whatever it decodes."""
        text = self._written
        if "64" in text:
            text = "\n".join([text, *_decoded(text)])
        text = _without_notes(text) if "<<" in text else text
        if '"' in text or "'" in text:
            text = _JOINED.sub(lambda m: posixpath.join(*filter(None, m.groups())), _GLUE.sub("", text))
        return _expanded(text) if "$" in text else text

    @cached_property
    def output(self) -> str:
        return self.act.output if self.act else ""

    def shows_nothing(self, line: ScriptLine) -> bool:
        """Whether a line that would print what it got printed nothing. A copy succeeds in silence too."""
        command = re.sub(r"""'[^']*'|"[^"]*"|\|\|""", "", line.text)
        if not (self.act and self.act.is_answered and _PRINTS.search(command)) or _DIVERTED.search(command):
            return False
        return all(line.text.strip() in each for each in self.output.split("\n") if each.strip())

    def lines_with(self, *needles: str) -> Iterator[ScriptLine]:
        """Not comments. Of a very long line, the part around the needle."""
        text, seen = self.text, set[int]()
        for needle in filter(text.__contains__, needles):
            at = -1
            while (at := text.find(needle, at + 1)) >= 0 and len(seen) < _MOST_LINES:
                start = max(text.rfind("\n", max(0, at - _REACH), at) + 1, at - _REACH)
                line = text[start : at + _REACH].partition("\n")[0]
                if start not in seen and not line.lstrip().startswith(("# ", "## ", "// ", "* ", "/* ", "/**")):
                    yield ScriptLine(line, start)
                seen.add(start)
                at = max(at, start + len(line) - 1)

    def index_of(self, line: ScriptLine) -> int:
        return self.text.count("\n", 0, line.start)

    def resolved(self, path: str, line: ScriptLine) -> str:
        """As it is, unless the folder that it starts from is known."""
        if path.startswith(("/", "$", "~", "`")):
            return path
        end = line.start + max(0, line.text.find(path))
        folder = self._folder
        for step in (*_CD.findall(self.text, max(0, end - 20_000), end), *_WITHIN.findall(self.text, line.start, end)):
            folder = step if step.startswith(("/", "$", "~")) else folder and posixpath.join(folder, step)
        return posixpath.normpath(posixpath.join(folder, path)) if folder else path

    def written_by(self, line: ScriptLine) -> list[str]:
        """The paths that a line writes, replaces or removes."""
        text = line.text
        paths = _REDIRECT.findall(text) + (_LITERAL.findall(text) if WRITES.search(text) else [])
        while match := _ALTERING.search(text):
            text = match[2]
            words = [each.strip("\"'") for each in _QUOTED.findall(text)]
            ends = (number for number, each in enumerate(words) if each in ";&|" or re.match(r"\d?[<>]", each))
            words = [each for each in words[: next(ends, None)] if not each.startswith("-")]
            paths += words if match[1] in ("rm", "mv") else words[-1:]
            if len(words) == 2 and match[1] in ("cp", "mv", "install"):
                paths.append(posixpath.join(words[1], posixpath.basename(words[0])))
        return [self.resolved(each, line) for each in paths]


def _decoded(text: str) -> Iterator[str]:
    if re.search(r"base64|b64decode", text):
        for each in _ENCODED.findall(text):
            with suppress(ValueError):
                yield base64.b64decode(each + "==").decode()


def _without_notes(text: str) -> str:
    """A here-document that becomes a note or a commit's message is prose."""
    for match in reversed(list(_NOTES.finditer(text))[:_MOST_LINES]):
        if (end := text.find(f"\n{match[1]}", match.end() - 1)) >= match.end():
            text = text[: match.end()] + "\n" * text.count("\n", match.end(), end) + text[end:]
    return text


def _expanded(text: str) -> str:
    values: dict[str, list[str]] = {}
    lines = []
    for line in text.split("\n"):
        if "=" in line or "for " in line:
            for name, *spellings in _ASSIGNED.findall(line[:2000]):
                values[name] = [_substituted("".join(spellings), values)[0]]
            for name, words in _LOOP.findall(line[:2000]):
                values[name] = [each.strip("\"'") for each in words.split()[:6]] or [""]
        lines.append(" ; ".join(_substituted(line, values)) if "$" in line and values else line)
    return "\n".join(lines)


def _substituted(line: str, values: dict[str, list[str]]) -> list[str]:
    """Once for each value of a loop's variable."""
    versions = [line]
    for name in dict.fromkeys(a or b for a, b in _VARIABLE.findall(line[:2000])):
        if name in values and name not in ("PATH", "HOME"):
            spelled = re.compile(rf"\$(\{{{name}\}}|{name}\b)")
            versions = [spelled.sub(v[:300].replace("\\", ""), each, 4) for each in versions for v in values[name]][:8]
    return versions
