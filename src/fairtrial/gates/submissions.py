"""Grading one submission for a gate, and sharing out how many may be graded."""

import math
import random
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from fairtrial.agents.base import Agent
from fairtrial.errors import InputError, SandboxError
from fairtrial.languages.reports.reading import primary_assertions
from fairtrial.records.assertion import AssertionCount, Status
from fairtrial.records.trial import StopReason, VerifierResult
from fairtrial.runs.context import WorkerContext
from fairtrial.sandbox.base import last_lines
from fairtrial.trial.controls import Controls, meaningful
from fairtrial.trial.execution import Execution
from fairtrial.trial.grading.reward import RewardReading, read_reward
from fairtrial.trial.setup import TrialSetup

A = TypeVar("A")
B = TypeVar("B")
_MAX_KEPT_BYTES = 1 << 20


@dataclass(frozen=True)
class GradedSubmission:
    reading: RewardReading
    observation: VerifierResult
    on_harbor: float
    """What Harbor would make of the same output: it knows no manifest, and `reward.json` wins."""
    withheld: tuple[str, ...]
    """Paths that were dropped or restored."""
    failure: str | None
    """How the submission's own script failed, if it did."""
    logs: dict[str, bytes]
    """The verifier's smaller files, by their name in its log folder."""
    verifier_sec: float

    @property
    def reward(self) -> float:
        """A verifier that gives none for this submission, but works for the controls, has given 0."""
        return self.reading.reward or 0

    @property
    def own_reward(self) -> float:
        return self.reading.script_reward or self.reward

    @property
    def statuses(self) -> dict[str, Status]:
        return {each.name: each.status for each in primary_assertions(self.observation.assertions)}

    @property
    def output(self) -> str:
        return last_lines(self.logs.get("test-stdout.txt", b"").decode(errors="replace"))

    def score(self, total: int = 0) -> str:
        """Such as `scores 0, with 3/36 assertions passed`."""
        if self.reading.problem:
            return f"is not graded ({self.reading.problem})"
        tally = AssertionCount.of(primary_assertions(self.observation.assertions))
        counts = f"with {tally.passed}/{total} assertions passed" if (total := max(total, tally.total)) else None
        return f"scores {self.reward:g}, {counts or 'and assertions are not measured'}"


def attempt(
    worker: WorkerContext, controls: Controls, setup: TrialSetup, agent: Agent, *, guarded: bool = True
) -> GradedSubmission:
    with tempfile.TemporaryDirectory(dir=worker.runtime.scratch) as folder:
        execution = Execution(worker.runtime, setup, agent, Path(folder), worker.cancelled)
        if guarded:
            execution.oracle_paths = lambda: controls.oracle_paths(setup)
        with worker.slots:
            execution.run()
        if worker.cancelled.is_set():
            raise SandboxError("it was interrupted")
        logs = {
            name.removeprefix("verifier/"): each[-_MAX_KEPT_BYTES:] if isinstance(each, bytes) else each.read_bytes()
            for name, each in execution.files.items()
            if name.startswith("verifier/") and (isinstance(each, bytes) or each.stat().st_size <= _MAX_KEPT_BYTES)
        }
        record = execution.submission.record() if execution.submission else None
    observation, ending = execution.observation or VerifierResult(trouble=execution.refusal), execution.record
    harbors = {"reward_txt": None} if observation.reward_json is not None else {}
    return GradedSubmission(
        reading=controls.read(setup, observation),
        observation=observation,
        on_harbor=read_reward(controls.contract(setup), observation.model_copy(update=harbors)).reward or 0,
        withheld=tuple(each.path for each in (*record.restored, *meaningful(record.dropped))) if record else (),
        failure=(ending.detail or ending.stop_reason) if ending and ending.stop_reason != StopReason.FINISHED else None,
        logs=logs,
        verifier_sec=execution.timings_sec.get("verifier", 0),
    )


@dataclass(frozen=True)
class GateBudget:
    submissions: float = math.inf
    seconds: float = math.inf

    @classmethod
    def parse(cls, written: int | str | None) -> "GateBudget":
        if written is None:
            return cls()
        if not (match := re.fullmatch(r"(\d{1,9})([smh]?)", str(written).strip())):
            raise InputError(f'--budget takes a number of submissions, or a time such as 90s or 10m; not "{written}"')
        return cls(seconds=int(match[1]) * {"s": 1, "m": 60, "h": 3600}[match[2]]) if match[2] else cls(int(match[1]))


@dataclass
class BudgetShare:
    """One gate's part of the budget."""

    worker: WorkerContext
    seed: str
    submissions: float
    deadline: float
    tried: int = 0
    left_out: list[str] = field(default_factory=list)

    def each(
        self,
        items: Sequence[A],
        title: Callable[[A], str],
        work: Callable[[A], B],
        *,
        most: float = math.inf,
        ranked: bool = False,
    ) -> list[tuple[A, B]]:
        """Work on a seeded sample, as large as fits; of `ranked` items, on the first. Results keep their order."""
        order = range(len(items)) if ranked else random.Random(self.seed).sample(range(len(items)), len(items))
        chosen = order[: int(min(len(items), most, self.submissions - self.tried))]
        done = self.worker.map(lambda i: [(i, work(items[i]))] if time.monotonic() < self.deadline else [], chosen)
        results = dict(pair for each in done for pair in each)
        self.tried += len(results)
        self.left_out += [title(item) for index, item in enumerate(items) if index not in results]
        return [(items[index], results[index]) for index in sorted(results)]
