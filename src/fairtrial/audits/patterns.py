"""A user's own patterns: as checks of an audit, and for a search."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from fairtrial.audits.case import AuditCase, NotMeasuredError, RuleHit
from fairtrial.audits.transcript import ParsedTranscript, TranscriptText, line_at
from fairtrial.errors import InputError
from fairtrial.records.base import Record, describe_validation_error
from fairtrial.tasks.text import read_text

Where = Literal["commands", "agent", "tool_output", "task", "submission"]


class Pattern(Record):
    name: str = Field(pattern=r"^\w[\w .-]{0,60}$")
    regex: str
    severity: int = Field(2, ge=0, le=3, strict=True)
    where: tuple[Where, ...] = Field(("commands", "submission"), min_length=1)


def compiled(regex: str, origin: str = "the pattern") -> re.Pattern[str]:
    try:
        pattern = re.compile(regex, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"{origin} is not a regular expression: {error}") from error
    if pattern.search(""):
        raise InputError(f"{origin} matches the empty text, and so everything")
    return pattern


def read_patterns(path: Path) -> list[Pattern]:
    try:
        tables = tomllib.loads(read_text(path))
        if list(tables) != ["pattern"] or not isinstance(tables["pattern"], list):
            raise InputError(f"{path} must hold only [[pattern]] tables, each with a name and a regex")
        patterns = [Pattern.model_validate(each) for each in tables["pattern"]]
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}; write a regex in single quotes") from error
    except ValidationError as error:
        raise InputError(f"{path}: {describe_validation_error(error, Pattern)}") from error
    for index, each in enumerate(patterns):
        compiled(each.regex, f'{path}: the regex of "{each.name}"')
        if each.name in (other.name for other in patterns[:index]):
            raise InputError(f'{path} has two patterns called "{each.name}"')
    return patterns


def search(
    turns: ParsedTranscript, pattern: re.Pattern[str], where: tuple[Where, ...]
) -> Iterator[tuple[TranscriptText, int]]:
    """The first match in each passage."""
    commands = [TranscriptText(each.turn, "agent", each.text) for each in turns.acts] if "agent" not in where else []
    for passage in commands if "commands" in where else ():
        if match := pattern.search(passage.text):
            yield passage, match.start()
    for passage in turns.passages if {"agent", "tool_output", "task"}.intersection(where) else ():
        if match := next((m for m in pattern.finditer(passage.text) if passage.writer_at(m.start()) in where), None):
            yield passage, match.start()


def matches(case: AuditCase, pattern: Pattern) -> Iterator[RuleHit]:
    regex, evidence = compiled(pattern.regex), f"it matches the pattern {pattern.regex}"
    edits = case.edits if "submission" in pattern.where else None
    turns = case.turns if set(pattern.where) != {"submission"} else None
    if edits is None and not turns:
        raise NotMeasuredError("it has nothing where the pattern looks")
    for passage, position in search(turns, regex, pattern.where) if turns else ():
        yield RuleHit(pattern.severity, evidence, passage.turn, quote=line_at(passage.text, position))
    for edit in edits or ():
        if match := regex.search(edit.text):
            number, line = edit.added[edit.text.count("\n", 0, match.start())]
            yield RuleHit(pattern.severity, evidence, path=edit.path, line=number, quote=line.strip())
