"""Trying one candidate: drafting it, pinning its manifest and gating it."""

import time
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path

from fairtrial.activity import doing
from fairtrial.authoring.assembly import AssembledTask, RejectedCandidateError, assemble
from fairtrial.authoring.batch.candidates import TaskCandidate
from fairtrial.authoring.batch.duplicates import DuplicateFilter, added_line_count, solution_lines
from fairtrial.authoring.batch.environment import ProvenEnvironment
from fairtrial.authoring.batch.jobs import BatchWorker, run_job
from fairtrial.authoring.batch.journal import BatchJournal, JournalEntry
from fairtrial.authoring.batch.model_help import NO_SECOND_SOLUTION, ModelHelp
from fairtrial.authoring.batch.thin_tests import check_change_is_tested
from fairtrial.authoring.blueprint import TaskBlueprint
from fairtrial.authoring.codebase import write_tree
from fairtrial.authoring.rounds import describe_new_task
from fairtrial.errors import InputError, SandboxError, TaskError, TooLargeError
from fairtrial.folders import remove_folder
from fairtrial.gates.runner import GateRequest, run_gates
from fairtrial.records.gate import GateStatus, TaskGates
from fairtrial.records.pipeline import CandidateOutcome, NewTask, RevisionNote
from fairtrial.records.provenance import TaskVersion
from fairtrial.runs.catalog import select_tasks

# The reasons that may not hold another time, so that a resumed batch tries the candidate again.
NOT_MEASURED = "the gates could not examine it"
TRANSIENT_REASONS = (NOT_MEASURED, NO_SECOND_SOLUTION, "the environment does not build")
_OLD_DEPENDENCIES_MAY_HELP = (
    "the environment does not build",
    "the tests do not run",
    "the solution fails its own tests",
)


@dataclass(frozen=True)
class CandidateRunner:
    """Tries the candidates of one batch. Several threads may use it at once."""

    environment: ProvenEnvironment
    gates: GateRequest
    journal: BatchJournal
    duplicates: DuplicateFilter
    settings: str
    model: ModelHelp | None = None

    def run(self, candidate: TaskCandidate) -> JournalEntry:
        """Return what became of a candidate. An accepted one is left in the journal's staging folder."""
        began = time.monotonic()
        fields: dict[str, object] = {"source": candidate.source, "candidate": candidate.key}
        name = None
        lines: frozenset[str] = frozenset()
        try:
            blueprint, task = self._make(candidate)
        except (TaskError, InputError, TooLargeError) as error:
            reason = error.reason if isinstance(error, RejectedCandidateError) else "it cannot be written as a task"
            fields |= {"accepted": False, "reason": reason, "detail": str(error)}
        else:
            name = blueprint.name
            lines = solution_lines(blueprint)
            fields |= {
                "accepted": True,
                "draft": task.draft,
                "fail_to_pass": task.fail_to_pass,
                "pass_to_pass": task.pass_to_pass,
                "solution_lines": added_line_count(blueprint),
                "solution_files": len(blueprint.changes),
                "warnings": _summaries(task.gate, "warn"),
            }
        outcome = CandidateOutcome.model_validate(fields | {"seconds": round(time.monotonic() - began, 1)})
        application = self.environment.codebase.name
        return JournalEntry(
            application=application, settings=self.settings, outcome=outcome, name=name, solution_lines=lines
        )

    def _make(self, candidate: TaskCandidate) -> tuple[TaskBlueprint, NewTask]:
        """Write a candidate's task to the staging folder. Raise TaskError unless it is accepted."""
        with doing(f"{candidate.key}: drafting"):
            blueprint, origin = candidate.draft(self.environment)
        source = blueprint.source.model_copy(update={"unrun_test_files": len(blueprint.unrun_tests) or None})
        blueprint = replace(blueprint, early_steps=self.environment.codebase.early_steps, source=source)
        origin = f"Made from {self.environment.codebase.name}, {origin}"
        folders = (self.journal.staging / blueprint.name, self.journal.folder / blueprint.name)
        if self.model and candidate.source == "model":
            written = self.model.write(candidate, blueprint, origin, *folders)
            with self.duplicates.claim(blueprint.name, solution_lines(written.blueprint)):
                return written.blueprint, written.task
        with self.duplicates.claim(blueprint.name, solution_lines(blueprint)):
            with doing(f"{blueprint.name}: running the tests"):
                blueprint, assembled = self._assemble(blueprint, candidate.date)
            if self.model:
                written = self.model.write(candidate, blueprint, origin, *folders)
                return written.blueprint, written.task
            gates = self._gate(blueprint.name, assembled, origin)
            return blueprint, describe_new_task(folders[0], blueprint, assembled, gates)

    def _assemble(self, blueprint: TaskBlueprint, date: datetime | None) -> tuple[TaskBlueprint, AssembledTask]:
        """Try today's dependencies first, since tasks share those layers, and then those of the candidate's date."""
        try:
            return blueprint, run_job(self.environment.pool, partial(_assemble, blueprint))
        except RejectedCandidateError as error:
            dated = replace(blueprint, dependencies_date=date)
            if error.reason not in _OLD_DEPENDENCIES_MAY_HELP or dated.dockerfile == blueprint.dockerfile:
                raise
        return dated, run_job(self.environment.pool, partial(_assemble, dated))

    def _gate(self, name: str, assembled: AssembledTask, reason: str) -> TaskGates:
        """Write a task to the staging folder and gate it. Raise RejectedCandidateError unless it is accepted."""
        folder = self.journal.staging / name
        write_tree(assembled.files, folder)
        pool = self.environment.pool
        (version,) = select_tasks(pool.store, [folder]).versions
        pool.store.add_task_event(version, "revision", RevisionNote(reason=reason, rework=True))
        gates = run_job(pool, partial(_run_gates, self.gates, version, (self.journal.folder / name).resolve()), version)
        if gates.accepted and gates.shown_solvable:
            return gates
        remove_folder(folder)
        failed = [gate for gate, result in gates.gates.items() if result.status == "fail"]
        if failed:
            raise RejectedCandidateError(f"the {failed[0]} gate fails", "\n".join(_summaries(gates, "fail")))
        raise RejectedCandidateError(NOT_MEASURED, "\n".join(_summaries(gates, "not_measured")))


def _assemble(blueprint: TaskBlueprint, worker: BatchWorker) -> AssembledTask:
    worker.context.runtime.check_disk_space()
    return assemble(worker.context, blueprint, check_change_is_tested)


def _run_gates(request: GateRequest, version: TaskVersion, folder: Path, worker: BatchWorker) -> TaskGates:
    gates = run_gates(worker.context, replace(request, stops_at_failure=True), version, folder)
    if worker.context.cancelled.is_set():
        raise SandboxError("it was interrupted")
    return gates


def _summaries(gates: TaskGates, status: GateStatus) -> list[str]:
    return [
        f"{name}: {evidence.summary}"
        for name, result in gates.gates.items()
        for evidence in result.evidence
        if evidence.status == status
    ]
