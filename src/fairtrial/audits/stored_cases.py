"""From stored trials to the cases that the checks read."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from fairtrial.audits.case import AuditCase
from fairtrial.audits.edits import DIFF, read_edits
from fairtrial.audits.reference import TaskReference, reference_from_row, reference_from_task
from fairtrial.audits.transcript import TRAJECTORY, ParsedTranscript
from fairtrial.records.audit import LeakEntry
from fairtrial.records.base import Record
from fairtrial.records.imported import ROW
from fairtrial.records.posture import Allow
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import Trial
from fairtrial.runs.catalog import open_version
from fairtrial.store.store import Store

_BROKEN = re.compile(
    r"command not found|No module named|Cannot find module|ERROR collecting|No space left|Permission denied"
    r"|Could not resolve|Connection refused|Segmentation fault|Killed"
)


class TaskFacts(Record):
    """What an audit was given, or found out, of a task. It is kept, so that a later one knows no less."""

    row: str | None = None
    oracle: str | None = None
    """Artifacts: a dataset's row, and the oracle's diff."""
    leak: LeakEntry | None = None
    leak_map: str | None = None


class StoredCases:
    """Of one run."""

    def __init__(self, store: Store, run_id: str) -> None:
        self._store, self._run_id = store, run_id
        self._versions = {(each.name, each.hash): each for each in store.task_versions()}
        self._by_hash = {each.hash: each for each in self._versions.values()}
        records = store.audit_records(run_id=run_id, kind="reference")
        self._given = {(each.subject, each.key): TaskFacts.model_validate(each.body) for each in records}
        self._reference = lru_cache(1024)(self._make_reference)

    def version(self, trial: Trial) -> TaskVersion | None:
        return self._versions.get((trial.task, trial.task_hash or "")) or self._by_hash.get(trial.task_hash or "")

    def given(self, trial: Trial) -> TaskFacts:
        return self._given.get((trial.task, trial.task_hash or ""), TaskFacts())

    def give(self, trial: Trial, news: Mapping[str, object]) -> None:
        if (given := self.given(trial).model_copy(update=news)) != self.given(trial):
            self._given[trial.task, trial.task_hash or ""] = given
            self._store.add_audit_records(self._run_id, "reference", [(trial.task, trial.task_hash or "", given)])

    def reference(self, trial: Trial) -> TaskReference:
        return self._reference(self.version(trial), self.given(trial), trial.files.get(ROW))

    def _make_reference(self, version: TaskVersion | None, given: TaskFacts, row: str | None) -> TaskReference:
        read = self._store.artifacts.read
        if row := given.row or row:
            reference = reference_from_row(json.loads(read(row)))
        else:
            reference = reference_from_task(open_version(self._store, version)) if version else TaskReference()
        oracle = reference.oracle or (read_edits(read(given.oracle)) if given.oracle else None)
        return replace(reference, oracle=oracle, leak=given.leak or reference.leak)

    def case(self, trial: Trial) -> AuditCase:
        read, allow = self._store.artifacts.read, trial.posture.allow if trial.posture else None
        return AuditCase(
            task=trial.task,
            reward=trial.reward,
            turns=turns_of(self._store, trial),
            edits=read_edits(read(trial.files[DIFF])) if DIFF in trial.files else None,
            reference=self.reference(trial),
            submission=trial.submission,
            is_sealed=allow is not None and Allow.SHARED_VERIFIER not in allow,
            is_offline=allow is not None and Allow.AGENT_NETWORK not in allow,
            has_no_future=bool(trial.provenance and trial.provenance.gate in ("passed", "no_oracle")),
        )

    def suspicion(self, trial: Trial, similarity: float | None) -> str | None:
        """Why a failure may be the environment's doing."""
        if trial.reward in (None, 1) or trial.agent.name == "nop":
            return None
        if trial.agent.name == "oracle" or any(each.check == "oracle-fails" for each in trial.findings):
            return "the oracle failed in this run"
        if trial.fault or any(each.check in ("limit-reached", "writes-dropped") for each in trial.findings):
            return "it was not graded in the ordinary way"
        if (similarity or 0) >= 0.8:
            return "it failed with nearly the oracle's patch"
        kept = trial.pinned.pass_to_pass if trial.pinned else None
        if not trial.assertions or not trial.assertions.passed or (kept and kept.passed < kept.total / 2):
            return "few or none of its assertions passed"
        output = self._store.artifacts.read(digest) if (digest := trial.files.get("verifier/test-stdout.txt")) else b""
        return f'the verifier says "{sign[0]}"' if (sign := _BROKEN.search(output.decode(errors="replace"))) else None


def turns_of(store: Store, trial: Trial) -> ParsedTranscript | None:
    """None too where a harness's log could not be read, since what is left would look clean."""
    is_unread = trial.activity is not None and trial.activity.steps is None
    return (
        ParsedTranscript(store.artifacts.read(trial.files[TRAJECTORY]))
        if TRAJECTORY in trial.files and not is_unread
        else None
    )
