"""What the readers share. A log lies where the agent can write, so any line of it may be anything."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from fairtrial.formats.atif import ToolUse, Transcript
from fairtrial.records.ledger import Tokens

Json = dict[str, Any]
OUTPUT = "output.txt"
UNFINISHED = "its log does not show it finishing"


@dataclass
class Turn:
    """One reply of the model, with what came of its tool calls."""

    at: datetime | None = None
    model: str | None = None
    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    tools: list[ToolUse] = field(default_factory=list)
    tokens: Tokens = field(default_factory=Tokens)
    subagent: str | None = None


@dataclass
class Summary:
    at: datetime | None = None
    text: str = ""


@dataclass
class Account:
    steps: list[Turn | Summary] = field(default_factory=list)
    problem: str | None = UNFINISHED
    _turns: dict[object, Turn] = field(default_factory=dict)
    _tools: dict[str, ToolUse] = field(default_factory=dict)

    def turn(self, key: object, at: object = None) -> Turn:
        """Logs spread a reply over several records."""
        if key not in self._turns:
            self.steps.append(self._turns.setdefault(key, Turn(moment(at))))
        return self._turns[key]

    def call(self, turn: Turn, call_id: object, name: object, arguments: object) -> None:
        if isinstance(arguments, str):
            with suppress(ValueError, RecursionError):
                arguments = json.loads(arguments)
        use = ToolUse(str(call_id), str(name), arguments if isinstance(arguments, dict) else {"input": arguments})
        self._tools[use.call_id] = use
        turn.tools.append(use)

    def answer(self, call_id: object, output: object) -> None:
        if output is not None and (use := self._tools.get(str(call_id))):
            use.output = text_of(output)

    def write_to(self, transcript: Transcript) -> None:
        """In order of time, since each subagent has a file of its own."""
        transcript.is_unread = not self.steps
        is_timed = all(each.at for each in self.steps)
        for step in sorted(self.steps, key=lambda each: each.at.timestamp() if each.at and is_timed else 0):
            if isinstance(step, Summary):
                transcript.summarise(step.text, step.at)
            else:
                transcript.act(
                    "\n".join(filter(None, step.texts)),
                    step.tools,
                    tokens=step.tokens,
                    model=step.model,
                    reasoning="\n".join(filter(None, step.thoughts)),
                    at=step.at,
                    subagent=step.subagent,
                )


Reader = Callable[[Mapping[str, str]], Account]
"""From a harness's files, by name; what it printed is OUTPUT."""


def tolerant() -> AbstractContextManager[None]:
    """Around one record, which is passed over if it is not as expected."""
    return suppress(LookupError, TypeError, ValueError, AttributeError, RecursionError, OverflowError, OSError)


def records(texts: Iterable[str]) -> Iterator[Json]:
    for line in (line for text in texts for line in text.split("\n") if line.startswith("{")):
        with tolerant():
            yield json.loads(line)


def with_suffix(files: Mapping[str, str], suffix: str) -> list[str]:
    return [files[name] for name in sorted(files) if name.endswith(suffix)]


def text_of(content: object) -> str:
    """A string, or a list of parts of which some have text."""
    if isinstance(content, list):
        return "\n".join(text_of(each) for each in content)
    if isinstance(content, dict):
        return content["text"] if isinstance(content.get("text"), str) else f"[{content.get('type', 'data')}]"
    return "" if content is None else str(content)


def name_of(value: object) -> str | None:
    return value if isinstance(value, str) else None


def moment(written: object) -> datetime | None:
    """ISO 8601, or seconds or milliseconds since 1970."""
    with tolerant():
        if isinstance(written, int | float):
            return datetime.fromtimestamp(written / (1000 if written > 1e11 else 1), UTC)
        return datetime.fromisoformat(str(written)).astimezone(UTC)
    return None
