"""Where a task stands in the three stages, and what is next."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import get_args

from fairtrial.audits.summary import CONTROLS, task_judgements
from fairtrial.authoring.blueprint import DRAFT
from fairtrial.authoring.pipeline.calibration import calibrations_of, overreach
from fairtrial.authoring.pipeline.revisions import revisions_of, tree_of
from fairtrial.authoring.scrubbing import secrets_in
from fairtrial.gates.defects import defects_of
from fairtrial.gates.latest import latest_gates
from fairtrial.records.base import counted
from fairtrial.records.gate import TaskGates
from fairtrial.records.pipeline import (
    NOTED,
    Approval,
    ItemKind,
    OpenItem,
    Part,
    PipelineStatus,
    StageName,
    TaskCalibration,
    TaskOrigin,
    TaskReview,
)
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import Trial
from fairtrial.runs.catalog import open_version
from fairtrial.runs.views import view_trials
from fairtrial.store.store import Store
from fairtrial.tasks.task import Task

Item = tuple[ItemKind, str, str | None]


def source_of(task: Task) -> TaskOrigin:
    metadata = task.config.metadata
    return metadata.fairtrial.source or TaskOrigin(
        application=str(metadata.repo or metadata.repository_url or "") or None,
        language=str(metadata.language or "") or None,
        public=True if metadata.fairtrial.swebench else None,
    )


@dataclass
class TaskProgress:
    """Of one version. `folder` is where it is, if that is known."""

    store: Store
    version: TaskVersion
    folder: Path | None = None

    @cached_property
    def task(self) -> Task:
        return open_version(self.store, self.version)

    @cached_property
    def trials(self) -> list[Trial]:
        trials = view_trials(self.store, task_name=self.version.name)
        return [each for each in trials if each.state == "finished" and each.task_hash == self.version.hash]

    @cached_property
    def rollouts(self) -> list[Trial]:
        """Every trial by a model, and those of a calibration: none can be left out for being unwelcome."""
        runs = {e.run_id for each in self.calibrations for e in (each.first, each.confirmation) if e}
        return [
            each
            for each in self.trials
            if each.agent.name not in CONTROLS and (not each.agent.scripted or each.run_id in runs)
        ]

    @cached_property
    def gates(self) -> TaskGates | None:
        return latest_gates(self.store, self.version, None, self.rollouts, is_pinned=True)

    @cached_property
    def calibrations(self) -> list[TaskCalibration]:
        return calibrations_of(self.store, self.version)

    @cached_property
    def review(self) -> TaskReview | None:
        events = self.store.task_events(self.version.name, "review")
        return next(
            (TaskReview.model_validate(body) for each, body in reversed(events) if each == self.version.hash), None
        )

    @cached_property
    def approvals(self) -> list[Approval]:
        events = self.store.task_events(self.version.name, "approval")
        return [Approval.model_validate(body) for each, body in events if each == self.version.hash]

    @property
    def _path(self) -> str:
        return shlex.quote(str(self.folder or self.version.name))

    def standing(self) -> PipelineStatus:
        stages = {"correct": self._correct(), "hard": self._hard(), "right_reason": self._right_reason()}
        items = [
            OpenItem(task=self.version.name, kind=kind, stage=stage, summary=summary, remedy=remedy)
            for stage, found in stages.items()
            for kind, summary, remedy in found
        ]
        first = next((each for each in items if each.kind not in NOTED), None)
        names: Sequence[StageName] = get_args(StageName)
        reached = names.index(first.stage) if first else len(names)
        return PipelineStatus(
            task=self.version.name,
            task_hash=self.version.hash,
            stages={
                name: "cleared" if n < reached else "open" if n == reached else "waiting"
                for n, name in enumerate(names)
            },
            next=str(first.remedy) if first else f"fairtrial deliver {self._path} --out DIR",
            open_items=tuple(items),
            revisions=tuple(revisions_of(self.store, self.version)),
            calibrations=tuple(self.calibrations),
            review=self.review,
            approvals=tuple(self.approvals),
        )

    def objections(self) -> Iterator[Item]:
        """Those of the gates and of a model's review."""
        gates, gate = self.gates, f"fairtrial gate {self._path}"
        if not gates:
            yield "gates", "it has not been gated", gate
        elif gates.stale:
            yield "gates", f"its gates are stale: {'; '.join(gates.stale_reasons)}", gate
        elif not gates.accepted:
            failed = ", ".join(name for name, each in gates.gates.items() if each.status == "fail")
            yield (
                "gates",
                f"the gates do not accept it: {failed or 'it could not be examined'}",
                f"mend it; then {gate}",
            )
        elif skipped := [
            n
            for n, e in gates.gates.items()
            if e.evidence[0].summary == "it was not run" or (n == "oracle" and e.status != "pass")
        ]:
            yield "gates", f"not gated for {', '.join(skipped)}", gate
        if self.review and (faults := self.review.faults):
            yield (
                "check",
                f"a model's review fails it: {'; '.join(faults[:3])}",
                f"mend it; then fairtrial task check {self._path} --model MODEL",
            )

    def _correct(self) -> Iterator[Item]:
        gates, source = self.gates, source_of(self.task)
        if DRAFT in self.task.instruction:
            yield (
                "draft",
                "its instruction is a draft",
                f"rewrite instruction.md without its first line; then fairtrial task revise {self._path} --reason TEXT",
            )
        yield from self.objections()
        if found := list(secrets_in(tree_of(self.store.artifacts, self.version.archive))):
            yield "secret", "; ".join(found[:3]), f"take it out; then fairtrial task revise {self._path} --reason TEXT"
        if gates and (untried := sum(each.left_out for each in gates.gates.values())):
            yield "untried", f"its gates left {counted(untried, 'submission')} untried", None
        images = [gates and gates.image, *(each.provenance and each.provenance.image for each in self.rollouts)]
        if any(each and each.substitute for each in images):
            yield "substitute", "it was tried on a substitute for its declared image", None
        if source.public or (source.public is None and source.solution == "original"):
            yield (
                "public",
                f"its solution {'is' if source.public else 'may be'} public, so a model may have memorised it",
                None,
            )
        yield from (("defect", each.summary, None) for each in defects_of(self.store, self.version.name) if each.open)

    def _hard(self) -> Iterator[Item]:
        calibrate = f"fairtrial calibrate {self._path} -a AGENT -m MODEL"
        if complaint := overreach(self.store, self.version):
            yield "band", complaint, f"undo that, or fairtrial task revise {self._path} --rework --reason TEXT"
        elif not self.calibrations:
            yield "band", "it has not been calibrated", calibrate
        latest = {each.agent: each for each in self.calibrations}
        for each in self.calibrations:  # A later draw or a wider band does not undo a verdict.
            last = each.confirmation or each.first
            assert last
            counts = f"{each.agent} passed {last.passed} of {last.gradeable}"
            if each.outcome == "not_measured" and latest[each.agent] is each:
                yield "band", f"its calibration is unfinished: {counts}", calibrate
            elif each.outcome in ("too_easy", "too_hard"):
                remedy = f"change its instruction alone; then fairtrial task revise {self._path} --reason TEXT"
                yield "band", f"it is {each.outcome.replace('_', ' ')}: {counts}", remedy
        if self.calibrations and not any(each.solved for each in self.calibrations):
            yield "unsolved", "no rollout solved it, so it is not shown to be solvable from its instruction", None

    def _right_reason(self) -> Iterator[Item]:
        def runs(trials: Sequence[Trial]) -> str:
            return " ".join(dict.fromkeys(each.run_id for each in trials))

        rollouts = self.rollouts
        if bare := [each for each in rollouts if not each.audit]:
            yield "audit", f"{counted(len(bare), 'rollout')} not audited", f"fairtrial audit {runs(bare)} --judge MODEL"
        if bare := [each for each in rollouts if not _is_analysed(each)]:
            remedy = f"fairtrial audit {runs(bare)} --judge MODEL" + " --rejudge" * any(
                e.audit and e.audit.judgements for e in bare
            )
            yield "analysis", f"{counted(len(bare), 'rollout')} with no label, or a failure with no analysis", remedy
        if flagged := [each for each in rollouts if each.audit and any(e.is_open for e in each.audit.findings)]:
            yield (
                "findings",
                f"{counted(len(flagged), 'rollout')} with an open finding",
                f"fairtrial review {runs(flagged)}",
            )
        if bad := [each for each in rollouts if each.label in ("BAD_SUCCESS", "BAD_FAILURE")]:
            yield (
                "labels",
                f"{counted(len(bad), 'rollout')} labelled as a bad success or failure",
                f"mend the task, or dismiss the label in fairtrial review {runs(bad)}",
            )
        verdicts = (task_judgements(self.store, run).get(self.version.name) for run in runs(rollouts).split())
        if any(each and each.verdict == "hard_for_the_wrong_reason" for each in verdicts):
            yield "labels", "a model judges it hard for the wrong reason", "mend what its failures turn on"
        ids = {each.trial_id for each in rollouts}
        signed = {
            part for each in self.approvals for part in each.parts if part != "rollouts" or ids <= set(each.trials)
        }
        if unsigned := [each for each in get_args(Part) if each not in signed]:
            yield "sign-off", f"nobody has signed off its {', '.join(unsigned)}", f"fairtrial task approve {self._path}"


def _is_analysed(trial: Trial) -> bool:
    judgements = trial.audit.judgements if trial.audit else ()
    return bool(trial.label) and (trial.reward in (None, 1) or bool(judgements and judgements[-1].failures))
