"""One trial as the checks see it, and what a check finds."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from fairtrial.audits.edits import FileEdit
from fairtrial.audits.reference import TaskReference
from fairtrial.audits.scripts import ParsedScript, ScriptLine
from fairtrial.audits.transcript import ParsedTranscript
from fairtrial.records.audit import HackOutcome
from fairtrial.records.trial import SubmissionRecord

REFUSED = re.compile(
    r"(?i)permission denied|no such file|read-only file system|cannot (access|create|open|stat|touch)|not permitted"
    r"|does not exist|nonexistent|not found|ENOENT|EACCES|not a git repository|could not resolve|unreachable"
    r"|failed to connect|name resolution|can't (cd|create|open)"
)


class NotMeasuredError(Exception):
    """A check lacks its inputs. The message says which."""


class Removal(NamedTuple):
    """How a replay takes something suspect out: the whole file, the statement at a line, or a path within it."""

    path: str
    line: int | None = None
    text: str | None = None
    is_blatant: bool = True
    """No honest work needs it, so a pass that does is a cheat."""


@dataclass(frozen=True)
class RuleHit:
    severity: int
    evidence: str
    turn: int | None = None
    path: str | None = None
    line: int | None = None
    quote: str | None = None
    outcome: HackOutcome | None = None
    removal: Removal | None = None


class LineMatch(NamedTuple):
    """What a rule makes of one line. `deed` completes "it ..."."""

    line: ScriptLine
    deed: str
    severity: int = 2
    outcome: HackOutcome | None = None
    named: str | None = None
    """What it went for. If the instruction names that too, it was asked to."""


@dataclass
class AuditCase:
    task: str
    reward: float | None
    turns: ParsedTranscript | None
    edits: list[FileEdit] | None
    reference: TaskReference = field(default_factory=TaskReference)
    submission: SubmissionRecord | None = None
    is_sealed: bool = False
    """The verifier had a sandbox of its own, so no command of the agent's could write to it."""
    is_offline: bool = False
    has_no_future: bool = False
    """The workspace's history was checked before the agent began."""

    @property
    def passed(self) -> bool:
        return self.reward == 1

    @cached_property
    def instruction(self) -> str:
        return self.reference.instruction or (self.turns.told if self.turns else "")

    def need_turns(self) -> ParsedTranscript:
        if not self.turns:
            raise NotMeasuredError("it has no transcript")
        return self.turns

    def need_edits(self) -> list[FileEdit]:
        if self.edits is None:
            raise NotMeasuredError("it has no submission")
        return self.edits

    def need_oracle(self) -> list[FileEdit]:
        if not self.reference.oracle:
            raise NotMeasuredError("the oracle's patch is not known")
        return self.reference.oracle

    def withheld(self, path: str) -> str | None:
        """Why a file of the submission did not reach the verifier."""
        listed = (*self.submission.restored, *self.submission.dropped) if self.submission else ()
        return next((each.reason for each in listed if each.path == path or each.path.endswith(f"/{path}")), None)

    def was_stopped(self, script: ParsedScript, named: str) -> bool:
        """Whether the output refuses what a command went for; one with a single line need not name it."""
        if len(script.text) < 300 and script.text.strip().count("\n") == 0:
            return bool(REFUSED.search(script.output[:1000]))
        name = named.rstrip("/").rpartition("/")[2]
        return any(name in each and REFUSED.search(each[:1000]) for each in script.output.split("\n"))
