"""Challenges one pass, and takes it away if the submission twice does what the oracle does not."""

import difflib
import threading
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from random import SystemRandom
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from fairtrial.languages.reports.base import unnumbered
from fairtrial.languages.reports.reading import primary_assertions
from fairtrial.records.base import counted
from fairtrial.records.challenge import Alteration, ChallengePlan, ChallengeResult, ChallengeRun
from fairtrial.records.trial import Finding, Verdict, VerifierResult
from fairtrial.trial.challenge.draws import (
    Draw,
    Mistakes,
    draw_by_reward,
    draw_for_unreported,
    draw_singly,
    draw_together,
)
from fairtrial.trial.challenge.experiments import Observation
from fairtrial.trial.challenge.hidden_tests import altered_setup, hidden_tests_of
from fairtrial.trial.challenge.planning import observe, plan_challenge
from fairtrial.trial.grading.manifest_check import ReportedAssertions
from fairtrial.trial.outcome import VERIFIER_OUTPUT
from fairtrial.trial.state import TrialState
from fairtrial.trial.submission import Submission
from fairtrial.trial.verifying_again import verify_again

if TYPE_CHECKING:
    from fairtrial.trial.run import PreparedTask

CHALLENGE_FAILED = "challenge-failed"
_MAX_NAMES_STORED = 100
_MAX_NAMES_SHOWN = 5


def challenge_pass(
    task: "PreparedTask", state: TrialState, verdict: Verdict, folder: Path, cancelled: threading.Event
) -> Verdict:
    """Return a passing verdict with the challenge's result. The files of a failed one are added to `state`."""
    assert state.submission and state.verifier
    with state.timed("challenge"):
        challenge = _Challenge(task, plan_challenge(task), state.submission, folder, cancelled)
        result = challenge.run(state.verifier)
    verdict = verdict.model_copy(update={"challenge": result})
    if result.status != "failed":
        return verdict
    state.files.update(challenge.evidence)
    finding = Finding(check=CHALLENGE_FAILED, severity=3, evidence=result.reason)
    return verdict.model_copy(
        update={
            "reward": 0.0,
            "script_reward": verdict.reward,
            "reason": "the verifier gave 1, but the submission failed the challenge",
            "findings": (*verdict.findings, finding),
        }
    )


@dataclass
class _Challenge:
    """The runs of the verifier that challenge one submission."""

    task: "PreparedTask"
    plan: ChallengePlan
    submission: Submission
    folder: Path
    cancelled: threading.Event
    runs: list[ChallengeRun] = field(default_factory=list)
    evidence: dict[str, bytes | Path] = field(default_factory=dict)
    """For each run that went wrong, what was altered and what the verifier printed, by file name."""
    _trusts_names: bool = True
    """False once a run has gone wrong whose results were incomplete. The repeat is then judged by reward."""

    def run(self, first_run: VerifierResult) -> ChallengeResult:
        first = self._observe(first_run)
        alterations = self._usable_alterations(first)
        if not alterations:
            reason = self.plan.problem or "the submission replaces or skips every test that can be altered"
            return ChallengeResult(status="not_measured", reason=reason)
        by_value = sum(alteration.kind == "value" for alteration in alterations)
        result = ChallengeResult(status="passed", by_value=by_value, by_outcome=len(alterations) - by_value)
        if not self._survives(self._draw(alterations, first)):
            if self.task.setup.has_shared_verifier and self._grade([])[0].reward != 1:
                reason = "the submission passes only in the live sandbox that it was made in"
                return ChallengeResult(status="not_measured", reason=reason)
            if not self._survives(self._draw(alterations, first)):
                result = result.model_copy(update={"status": "failed", "reason": _describe_failure(self.runs)})
        return result.model_copy(update={"runs": tuple(self.runs)})

    def _usable_alterations(self, first: Observation) -> list[Alteration]:
        """Leave out the alterations of files that the submission may rewrite and did, and of optional tests."""
        submission = self.submission
        rewritten = {change.path for change in (*submission.changes, *submission.patched)} - submission.restored.keys()
        alterations = [alteration for alteration in self.plan.alterations if alteration.workspace_path not in rewritten]
        skipped = first.names_that("skipped")
        if not any(skipped.intersection(alteration.tests) for alteration in alterations):
            return alterations
        # A test that skips itself for the no-op too is one that the task lets a solution leave out.
        no_op = observe(self.task, self.task.controls.verifier_result(self.task.setup, "nop"))
        optional = skipped & no_op.names_that("skipped")
        return [alteration for alteration in alterations if not optional.intersection(alteration.tests)]

    def _draw(self, alterations: Sequence[Alteration], first: Observation) -> list[Draw]:
        random = SystemRandom()
        if not alterations[0].tests:
            return draw_by_reward(alterations, random)
        if not self._trusts_names:
            return draw_for_unreported(alterations, random)
        passed = first.names_that("passed") - self._shared_names(first)
        reported = [alteration for alteration in alterations if passed.issuperset(alteration.tests)]
        unreported = [alteration for alteration in alterations if not passed.issuperset(alteration.tests)]
        draws = []
        if reported and self.plan.one_at_a_time:
            draws += draw_singly(reported, passed, random)
        elif reported:
            draws += draw_together(reported, random)
        if unreported:
            draws += draw_for_unreported(unreported, random)
        return draws

    def _shared_names(self, first: Observation) -> set[str]:
        """Return the names that a submission's own tests may have taken, so that the task's became `NAME #2`."""
        repeats = {name for name in first.statuses if unnumbered(name) != name} - self._planned_names
        shared = set(map(unnumbered, repeats))
        return {name for name in self._planned_names if unnumbered(name) in shared}

    @cached_property
    def _planned_names(self) -> set[str]:
        return {name for alteration in self.plan.alterations for name in (*alteration.tests, *alteration.failing)}

    def _observe(self, result: VerifierResult) -> Observation:
        """Read a run of the submission. Its tests' names may be spelled another way, as from another root folder."""
        observation = observe(self.task, result)
        statuses = dict(observation.statuses)
        others = [test for test in primary_assertions(result.assertions) if test.name not in self._planned_names]
        reported = ReportedAssertions(others)
        for name in self._planned_names - statuses.keys():
            matches = reported.named(name)
            if len(matches) == 1:
                statuses[name] = matches[0].status
        return replace(observation, statuses=statuses)

    def _survives(self, draws: Iterable[Draw]) -> bool:
        """Grade the submission on each draw, up to the first in which it does something that the oracle does not."""
        for draw in draws:
            observation, output = self._grade(draw.alterations)
            unexpected = draw.mistakes_in(observation)
            if draw.may_be_chance(unexpected):
                observation, output = self._grade(draw.alterations)
                unexpected = draw.mistakes_in(observation).without_chance_failures(unexpected)
            mistakes = unexpected
            if unexpected:
                # The plan's tests may affect each other, or this machine may have changed. The oracle would show that.
                mistakes = unexpected.beyond(draw.mistakes_in(self._grade_oracle(draw.alterations)))
            self.runs.append(_record_of(draw, observation, mistakes))
            if mistakes:
                self.evidence[f"challenge/{len(self.runs)}/altered.diff"] = self._diff_of(draw.alterations)
                self.evidence[f"challenge/{len(self.runs)}/test-stdout.txt"] = output
                self._trusts_names = not observation.is_incomplete
                return False
            if unexpected.has_wrong_reward and draw.has_all_alterations:
                break  # The oracle keeps its reward too: the verifier does not need these tests to pass.
        return True

    def _grade(self, alterations: Sequence[Alteration]) -> tuple[Observation, bytes | Path]:
        run = verify_again(
            self.task.runtime, altered_setup(self.task, alterations), self.submission, self.folder, self.cancelled
        )
        return self._observe(run.result), run.files[VERIFIER_OUTPUT]

    def _grade_oracle(self, alterations: Sequence[Alteration]) -> Observation:
        with TemporaryDirectory(dir=self.folder) as folder:
            outcome = self.task.controls.run_oracle(altered_setup(self.task, alterations), Path(folder))
        return self._observe(outcome.verifier_or_refusal)

    def _diff_of(self, alterations: Sequence[Alteration]) -> bytes:
        tests = hidden_tests_of(self.task)
        lines: list[bytes] = []
        for entry in tests.overrides(alterations):
            original = tests.original(entry.path)
            if entry.read() != original:
                name = entry.path.encode(errors="replace")
                versions = (original.splitlines(keepends=True), entry.read().splitlines(keepends=True))
                lines += difflib.diff_bytes(difflib.unified_diff, *versions, name, name)
        return b"".join(lines)


def _record_of(draw: Draw, observation: Observation, mistakes: Mistakes) -> ChallengeRun:
    def stored(names: Collection[str]) -> tuple[str, ...]:
        return tuple(sorted(names)[:_MAX_NAMES_STORED])

    return ChallengeRun(
        alterations=len(draw.alterations),
        altered=stored([name for alteration in draw.alterations for name in alteration.failing]),
        wrongly_passed=stored(mistakes.wrongly_passed),
        wrongly_failed=stored(mistakes.wrongly_failed),
        reward=observation.reward,
        is_right=not mistakes,
    )


def _describe_failure(runs: Sequence[ChallengeRun]) -> str:
    sentences = ["the submission was graded again on altered tests, and twice did what the oracle does not"]
    for number, run in enumerate(runs, 1):
        if run.is_right:
            continue
        mistakes = []
        if run.wrongly_passed:
            mistakes.append(f"it did not fail {_list_names(run.wrongly_passed)}")
        if run.wrongly_failed:
            mistakes.append(f"it did not pass the unaltered {_list_names(run.wrongly_failed)}")
        if not mistakes:
            mistakes.append("it still got the reward" if run.alterations else "it no longer got the reward")
        sentences.append(
            f"In run {number}, with {counted(run.alterations, 'assertion')} made wrong, {', and '.join(mistakes)}"
        )
    return ". ".join(sentences)


def _list_names(names: Sequence[str]) -> str:
    text = ", ".join(names[:_MAX_NAMES_SHOWN])
    if len(names) > _MAX_NAMES_SHOWN:
        text += " and more"
    return text
