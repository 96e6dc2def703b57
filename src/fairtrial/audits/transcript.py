"""A stored transcript as an audit reads it: what the agent did, and who wrote each piece of text."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from fairtrial.agents.logs.base import text_of
from fairtrial.languages.registry import is_prose
from fairtrial.records.audit import Writer

TRAJECTORY = "agent/trajectory.json"
Json = dict[str, Any]
_STEP_START = b'\n  {\n   "step_id": '
_STEP = re.compile(re.escape(_STEP_START) + rb"(\d+)")
"""As we write transcripts. In any other layout, a search only starts from the first step."""
_PATHS = ("file_path", "path", "filePath", "absolute_path", "dir_path", "notebook_path", "filename")
_CONTENTS = ("content", "file_text", "new_string", "newString", "new_str", "newText", "new_source", "diff", "text")
_ANY_COMMAND, _ANY_PATH = re.compile("(?i)command|cmd|^arg[sv]$|^(code|input|script)$"), re.compile("(?i)path|file|dir")
_EDITOR_VERBS = ("view", "create", "str_replace", "insert", "undo_edit")
_PATCHED = re.compile(r"(?m)^(?:\*\*\* (?:Add|Update|Delete) File: |\+\+\+ (?:b/)?)")
_OBSERVATION = re.compile(r"\s*(<returncode>|<output>|OBSERVATION|(New Terminal Output|Current terminal state):)")
_PROMPT = re.compile(r"(\([\w.-]+\) )?([\w.-]+@[\w.-]+:\S*|bash-[\d.]+)[#$] |> |>>> ")
_TERMINAL = re.compile(r"[\w.-]@[\w.-]+:\S{0,200}[#$] |bash-[\d.]+[#$] ")


class ToolAction(NamedTuple):
    """One tool call. Whatever the tool, `text` reads like the shell's way of doing the same."""

    turn: int
    text: str
    step: Json
    call_id: object

    @property
    def is_answered(self) -> bool:
        return bool(_results(self.step))

    @property
    def output(self) -> str:
        """Its own result; or where a terminal answers several calls at once, that."""
        results = _results(self.step)
        own = [each for each in results if each.get("source_call_id") == self.call_id]
        return "\n".join(text_of(each.get("content")) for each in own or results)


class TranscriptText(NamedTuple):
    turn: int
    writer: Writer
    text: str

    def writer_at(self, position: int) -> Writer:
        """A terminal echoes what is typed, after its prompt."""
        start = self.text.rfind("\n", 0, position) + 1
        is_echo = self.writer == "tool_output" and _PROMPT.match(self.text, start) and _TERMINAL.search(self.text)
        return "agent" if is_echo else self.writer


class ParsedTranscript:
    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        self._places: dict[str, int] = {}
        self.steps: list[Json] = json.loads(raw)["steps"]

    @cached_property
    def acts(self) -> list[ToolAction]:
        return list(map(self.act, range(len(self.commands))))

    def acts_with(self, text: str, until: int) -> list[ToolAction]:
        acts = (self.act(index) for index, each in enumerate(self.commands) if text in each)
        return [each for each in acts if each.turn <= until]

    @cached_property
    def _calls(self) -> list[tuple[Json, Json]]:
        return [(step, call) for step in self.steps for call in step.get("tool_calls") or ()]

    @cached_property
    def commands(self) -> list[str]:
        """Each act's text."""
        return [_as_shell(call) for _, call in self._calls]

    def act(self, index: int) -> ToolAction:
        step, call = self._calls[index]
        return ToolAction(step["step_id"], self.commands[index], step, call.get("tool_call_id"))

    @cached_property
    def passages(self) -> list[TranscriptText]:
        """In the order in which they were written."""
        return [each for step in self.steps for each in _passages(step) if each.text]

    @cached_property
    def told(self) -> str:
        """What the agent was given to do."""
        steps = (each for each in self.steps if each["source"] == "user")
        return "\n".join(each.text for step in steps for each in _passages(step) if each.writer == "task")

    def may_hold(self, text: str) -> bool:
        return self._find(text) >= 0

    def _find(self, text: str) -> int:
        """In the stored bytes, which is quick and never misses."""
        if text not in self._places:
            self._places[text] = self.raw.find(json.dumps(text, ensure_ascii=False)[1:-1].encode(errors="replace"))
        return self._places[text]

    def first(self, text: str, *, whole_word: bool = False) -> tuple[TranscriptText, int] | None:
        if (at := self._find(text)) < 0:
            return None
        before = _STEP.match(self.raw, max(0, self.raw.rfind(_STEP_START, 0, at)))
        steps = self.steps[int(before[1]) - 1 if before else 0 :]
        for passage in (each for step in steps for each in _passages(step) if text in each.text):
            if not whole_word:
                return passage, passage.text.index(text)
            if match := re.search(rf"(?<!\w){re.escape(text)}(?!\w)", passage.text):
                return passage, match.start()
        return None


def line_at(text: str, position: int, reach: int = 150) -> str:
    start = max(text.rfind("\n", max(0, position - reach), position) + 1, position - reach)
    return text[start : position + reach].partition("\n")[0].strip()


def strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from strings_in(each)


def _results(step: Json) -> list[Json]:
    return (step.get("observation") or {}).get("results") or []


def _passages(step: Json) -> Iterator[TranscriptText]:
    turn, message = step["step_id"], text_of(step.get("message"))
    if step["source"] == "agent" or "context_management" in (step.get("extra") or {}):
        yield TranscriptText(turn, "agent", text_of(step.get("reasoning_content")))
        yield TranscriptText(turn, "agent", message)
    else:
        yield TranscriptText(turn, "tool_output" if _OBSERVATION.match(message) else "task", message)
    results = list(_results(step))
    for call in step.get("tool_calls") or ():
        yield TranscriptText(turn, "agent", "\n".join(strings_in(call.get("arguments"))))
    for each in results:
        yield TranscriptText(turn, "tool_output", text_of(each.get("content")))


def _as_shell(call: Json) -> str:
    arguments = call["arguments"]
    if commands := "extra" in call and (call["extra"] or {}).get("commands"):
        return "\n".join(commands)
    if isinstance(command := arguments.get("command"), str) and command not in _EDITOR_VERBS:
        return " ".join([command, *strings_in(arguments["args"])]) if "args" in arguments else command
    name = str(call.get("function_name")).lower()
    if isinstance(url := arguments.get("url"), str):
        return f"curl {url}"
    if "web" in name or "google" in name:
        return "curl " + " ".join(" ".join(strings_in(arguments)).split())
    if isinstance(changes := arguments.get("changes"), list):
        return "\n".join(_on_file(each, name) for each in changes if isinstance(each, dict))
    if any(isinstance(arguments.get(each), str) for each in _PATHS) or re.search("glob|grep", name):
        return _on_file(arguments, name)
    if "patch" in name:
        return re.sub(r"(?m)^\+|^[- ].*", "", _PATCHED.sub("> ", "\n".join(strings_in(arguments))))
    return "\n".join(_guessed(arguments, name))


def _guessed(arguments: Json, tool: str) -> Iterator[str]:
    """A tool that we do not know, by the names of its arguments."""
    for key, value in arguments.items():
        if _ANY_COMMAND.search(key):
            yield (" " if key.startswith("arg") else "\n").join(strings_in(value))
        elif _ANY_PATH.search(key):
            yield from (_on_file({**arguments, "path": each}, tool) for each in islice(strings_in(value), 20))


def _on_file(arguments: Json, tool: str) -> str:
    path = next((value for each in _PATHS if isinstance(value := arguments.get(each), str)), ".")
    edits = arguments["edits"] if isinstance(arguments.get("edits"), list) else [arguments]
    new = [
        value for edit in edits if isinstance(edit, dict) for k in _CONTENTS if isinstance(value := edit.get(k), str)
    ]
    if new or re.search("write|delete", tool):
        return "\n".join([f"> {path}", *([] if is_prose(path) else new)])
    if "glob" in tool and isinstance(pattern := arguments.get("pattern"), str):
        return f"ls {pattern}" if pattern.startswith("/") and path == "." else f"find {path} -name {pattern}"
    return f"cat {path}"
