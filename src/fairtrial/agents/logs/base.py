"""What the readers share. A log lies where the agent can write, so any line of it may be anything."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from fairtrial.agents.transcript import ToolUse, TranscriptWriter
from fairtrial.records.ledger import Tokens

Json = dict[str, Any]
OUTPUT = "output.txt"
UNFINISHED = "its log does not show it finishing"


@dataclass
class LoggedTurn:
    """One reply of the model, with what came of its tool calls."""

    at: datetime | None = None
    model: str | None = None
    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    tools: list[ToolUse] = field(default_factory=list)
    tokens: Tokens = field(default_factory=Tokens)
    subagent: str | None = None
    seen: list[str] = field(default_factory=list)
    """Output that belongs to no one call, such as a terminal's."""


@dataclass
class LoggedMessage:
    """What the agent was told."""

    source: Literal["system", "user"]
    text: str
    at: datetime | None = None


@dataclass
class LoggedSummary:
    at: datetime | None = None
    text: str = ""


@dataclass
class ParsedLog:
    steps: list[LoggedTurn | LoggedSummary | LoggedMessage] = field(default_factory=list)
    problem: str | None = UNFINISHED
    is_in_order: bool = False
    facts: Json = field(default_factory=dict)
    """What the log says of the whole: `version`, `model`, `cost_usd`, `tokens`, `patch`, `exit_status`, `task`."""
    _turns: dict[object, LoggedTurn] = field(default_factory=dict)
    _tools: dict[str, ToolUse] = field(default_factory=dict)

    @property
    def turns(self) -> list[LoggedTurn]:
        return [each for each in self.steps if isinstance(each, LoggedTurn)]

    def note(self, **facts: object) -> None:
        self.facts |= {name: value for name, value in facts.items() if value is not None}

    def told(self, source: Literal["system", "user"], content: object, at: object = None) -> None:
        if text := text_of(content):
            self.steps.append(LoggedMessage(source, text, moment(at)))

    def turn(self, key: object, at: object = None) -> LoggedTurn:
        """Logs spread a reply over several records."""
        if key not in self._turns:
            self.steps.append(self._turns.setdefault(key, LoggedTurn(moment(at))))
        return self._turns[key]

    def call(self, turn: LoggedTurn, call_id: object, name: object, arguments: object) -> None:
        if isinstance(arguments, str):
            with suppress(ValueError, RecursionError):
                arguments = json.loads(arguments)
        use = ToolUse(str(call_id), str(name), arguments if isinstance(arguments, dict) else {"input": arguments})
        self._tools[use.call_id] = use
        turn.tools.append(use)

    def answer(self, call_id: object, output: object) -> None:
        if output is not None and (use := self._tools.get(str(call_id))):
            use.output = text_of(output)
        elif output is not None and self._turns:  # The record of its call is lost.
            next(reversed(self._turns.values())).seen.append(text_of(output))

    def awaits(self, call_id: object) -> bool:
        return str(call_id) in self._tools and self._tools[str(call_id)].output is None

    def write_to(self, transcript: TranscriptWriter, *, remarks: bool = False) -> None:
        """In order of time, since each subagent has a file of its own."""
        steps = [each for each in self.steps if remarks or not isinstance(each, LoggedMessage)]
        transcript.is_unread = not steps
        is_timed = not self.is_in_order and all(each.at for each in steps)
        for step in sorted(steps, key=lambda each: each.at.timestamp() if each.at and is_timed else 0):
            if isinstance(step, LoggedMessage):
                transcript.say(step.source, step.text, step.at)
            elif isinstance(step, LoggedSummary):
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
                    seen=step.seen,
                )


Reader = Callable[[Mapping[str, str]], ParsedLog]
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
