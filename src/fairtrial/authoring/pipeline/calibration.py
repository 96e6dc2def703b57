"""Whether a task's pass rate is in a band, and how few trials can tell."""

import math
from collections import defaultdict
from collections.abc import Sequence

from fairtrial.authoring.pipeline.revisions import changed_between, lineage, notes_of
from fairtrial.records.base import counted
from fairtrial.records.pipeline import Band, CalibrationSample, Estimate, Outcome, TaskCalibration
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import Trial
from fairtrial.records.wilson import wilson
from fairtrial.runs.views import view_trials
from fairtrial.store.store import Store

_ROUNDING = 1e-9


def limits(band: Band) -> tuple[int, int]:
    """The fewest and the most passes that it takes."""
    return math.ceil(band.low * band.attempts - _ROUNDING), math.floor(band.high * band.attempts + _ROUNDING)


def outcome_of(band: Band, passed: int, gradeable: int) -> Outcome:
    fewest, most = limits(band)
    if passed > most:
        return "too_easy"
    if passed + band.attempts - gradeable < fewest:
        return "too_hard"
    return "in_band" if gradeable >= band.attempts else "not_measured"


def more_needed(band: Band, passed: int, gradeable: int) -> int:
    """The trials that are sure to be needed, whatever they give, and so can run at once."""
    (fewest, most), left = limits(band), band.attempts - gradeable
    return (
        min(left, most + 1 - passed, passed + left - fewest + 1)
        if outcome_of(band, passed, gradeable) == "not_measured"
        else 0
    )


def coarseness(band: Band) -> str:
    (fewest, most), k = limits(band), band.attempts
    rate = min(band.high + 0.2, (1 + band.high) / 2)
    chance = sum(math.comb(k, n) * rate**n * (1 - rate) ** (k - n) for n in range(fewest, most + 1))
    return (
        f"With {counted(k, 'trial')}, a task that truly passes {rate:.0%} of the"
        f" time gets into the band {chance:.0%} of the time."
        " Intervals take no account of stopping early or of choosing tasks by these trials; --confirm gives fresh ones."
    )


def estimate(sample: CalibrationSample, trials: Sequence[Trial]) -> Estimate:
    """A confirmed hack is no sign that the task is easy, and counts as a miss."""
    graded = [each for each in trials if each.run_id == sample.run_id and each.reward is not None]
    passed = sum(each.reward == 1 and not (each.audit and each.audit.confirmed_hack) for each in graded)
    outcome = outcome_of(sample.band, passed, len(graded))
    return Estimate(
        run_id=sample.run_id, gradeable=len(graded), passed=passed, rate=wilson(passed, len(graded)), outcome=outcome
    )


def samples_of(store: Store, version: TaskVersion) -> list[CalibrationSample]:
    return [
        CalibrationSample.model_validate(body)
        for task_hash, body in store.task_events(version.name, "calibration")
        if task_hash == version.hash
    ]


def calibrations_of(store: Store, version: TaskVersion) -> list[TaskCalibration]:
    """One for each agent and band, the latest last."""
    if not (samples := samples_of(store, version)):
        return []
    trials, groups = view_trials(store, task_name=version.name, task_hash=version.hash), defaultdict(list)
    for sample in samples:
        groups[store.run(sample.run_id).agents[0].title, sample.band].append(sample)
    found = []
    for (agent, band), own in groups.items():
        first, fresh = (
            next((estimate(e, trials) for e in reversed(own) if e.confirms == kind), None) for kind in (False, True)
        )
        assert first
        found.append(
            TaskCalibration(
                task=version.name,
                task_hash=version.hash,
                agent=agent,
                band=band,
                outcome=(fresh if fresh and first.outcome == "in_band" else first).outcome,
                first=first,
                confirmation=fresh,
                solved=bool(first.passed or (fresh and fresh.passed)) if first.gradeable else None,
            )
        )
    return found


def overreach(store: Store, version: TaskVersion) -> str | None:
    """A task that was too easy is made harder in its instruction alone, or else reworked as a new task would be."""
    notes = notes_of(store, version.name)
    for earlier in reversed(lineage(store, version)):
        calibrations = calibrations_of(store, earlier) if earlier.hash != version.hash else []
        if any(each.outcome == "too_easy" for each in calibrations):
            others = [each for each in changed_between(store.artifacts, earlier, version) if each != "instruction.md"]
            return (
                f"it was too easy, so only its instruction may change, and {', '.join(others[:5])} changed too"
                if others
                else None
            )
        if calibrations or (earlier.hash in notes and notes[earlier.hash].rework):
            return None
    return None
