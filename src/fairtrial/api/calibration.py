"""Calibration: as few trials of each task as tell whether it is in the band."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairtrial.api import audits, gates, runs
from fairtrial.api.arguments import PathLike, many_paths, open_store
from fairtrial.authoring.pipeline import calibration
from fairtrial.authoring.pipeline.stages import TaskProgress
from fairtrial.errors import InputError
from fairtrial.records.ledger import Effort
from fairtrial.records.pipeline import Band, Calibration, CalibrationSample, TaskCalibration
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import RuntimeName
from fairtrial.runs import agent_specs, planning
from fairtrial.runs.catalog import select_tasks
from fairtrial.runs.views import view_run
from fairtrial.store.store import PlannedTrial, Store

_RETRIES = 2


def calibrate(
    paths: PathLike | Sequence[PathLike],
    *,
    agent: str,
    model: str | None = None,
    attempts: int = 5,
    min_rate: float = 0,
    max_rate: float = 0.4,
    confirm: bool = False,
    provider: str | None = None,
    base_url: str | None = None,
    api_key_name: str | None = None,
    effort: Effort | None = None,
    max_turns: int | None = None,
    max_cost: float | None = None,
    concurrency: int = 4,
    allow: Sequence[str] = (),
    runtime: RuntimeName = "auto",
    image_map: Mapping[str, str] | None = None,
    use_engine: bool = True,
    home: PathLike | None = None,
) -> Calibration:
    """Run an agent on each accepted task, until it has `attempts` graded trials or is out of the band.

    Trials that a version already has for this agent and band are counted, and never drawn again.
    """
    planning.check_numbers(attempts, concurrency, None, 1)
    band = Band(low=min_rate, high=max_rate, attempts=attempts)
    if not 0 <= min_rate <= max_rate <= 1 or calibration.limits(band)[0] > calibration.limits(band)[1]:
        raise InputError(f"--min-rate and --max-rate are shares from 0 to 1, with a count of {attempts} between them")
    reach = {
        "model": model,
        "provider": provider,
        "base_url": base_url,
        "api_key_name": api_key_name,
        "effort": effort,
        "max_turns": max_turns,
    }
    where: dict[str, Any] = {
        "runtime": runtime,
        "image_map": image_map,
        "use_engine": use_engine,
        "allow": allow,
        "concurrency": concurrency,
    }
    with open_store(home) as store:
        model_config = agent_specs.model_configs_of(
            specs := agent_specs.build_agent_specs(store, [agent], reach, {}), max_cost
        )
        title = agent_specs.make_agents(store, specs, model_config)[0].info.title
        selection = select_tasks(store, many_paths(paths))
        places = {each: selection.sources.get((each.name, each.hash)) for each in selection.versions}
        sampler = _Sampler(store, band, title, {"agent": agent, **reach, **where}, max_cost, selection.warnings)
        stopped = {each: reason for each, folder in places.items() if (reason := _unready(store, each, folder, where))}
        ready = [each for each in places if each not in stopped]
        sampler.sample(ready, confirms=False)
        if confirm:
            sampler.sample(
                [e for e in ready if (first := sampler.result(e).first) and first.outcome == "in_band"], confirms=True
            )
        results = [
            TaskCalibration(task=e.name, task_hash=e.hash, outcome="not_measured", reason=stopped[e])
            if e in stopped
            else sampler.result(e)
            for e in places
        ]
        run_ids = tuple(dict.fromkeys(e.run_id for each in results for e in (each.first, each.confirmation) if e))
        if run_ids:
            sampler.warnings += audits.audit(run_ids, concurrency=concurrency, home=store.home).warnings
            results = [
                each if each.reason else sampler.result(version) for version, each in zip(places, results, strict=True)
            ]
    return Calibration(
        tasks=tuple(results),
        run_ids=run_ids,
        coarseness=calibration.coarseness(band),
        warnings=tuple(dict.fromkeys(sampler.warnings)),
    )


def _unready(store: Store, version: TaskVersion, folder: Path | None, where: Mapping[str, Any]) -> str | None:
    """Why no trial is to be paid for. A task whose gates are missing or stale is gated first."""
    if complaint := calibration.overreach(store, version):
        return f"{complaint}; undo that, or record a rework with `fairtrial task revise --rework`"
    if any(kind == "gates" for kind, _, _ in TaskProgress(store, version).objections()):
        gates.gate(folder or f"{version.name}@{version.hash}", home=store.home, **where)
    return next((summary for _, summary, _ in TaskProgress(store, version).objections()), None)


@dataclass
class _Sampler:
    store: Store
    band: Band
    title: str
    options: dict[str, Any]
    left_usd: float | None
    warnings: list[str] = field(default_factory=list)

    def result(self, version: TaskVersion) -> TaskCalibration:
        own = (
            e for e in calibration.calibrations_of(self.store, version) if (e.agent, e.band) == (self.title, self.band)
        )
        return next(
            own,
            TaskCalibration(
                task=version.name, task_hash=version.hash, outcome="not_measured", reason="no trial was run"
            ),
        )

    def _run_of(self, version: TaskVersion, *, confirms: bool) -> str | None:
        known = self.result(version)
        return estimate.run_id if (estimate := known.confirmation if confirms else known.first) else None

    def sample(self, versions: Sequence[TaskVersion], *, confirms: bool) -> None:
        new = [each for each in versions if not self._run_of(each, confirms=confirms)]
        if new and not self._is_spent():
            self._start(new, confirms=confirms)
        by_run: dict[str | None, list[TaskVersion]] = {}
        for each in versions:
            by_run.setdefault(self._run_of(each, confirms=confirms), []).append(each)
        for run_id, own in by_run.items():
            if run_id:
                self._finish(CalibrationSample(run_id=run_id, band=self.band, confirms=confirms), own)

    def _is_spent(self) -> bool:
        return self.left_usd is not None and self.left_usd <= 0

    def _start(self, versions: Sequence[TaskVersion], *, confirms: bool) -> None:
        """Recorded before its first trial, so that an interrupted one is taken up and not drawn again."""
        recorded: set[str] = set()

        def record(now: Any) -> None:
            for each in () if recorded else versions:
                self.store.add_task_event(
                    each, "calibration", CalibrationSample(run_id=now.run_id, band=self.band, confirms=confirms)
                )
            recorded.add(now.run_id)

        names, first = [f"{each.name}@{each.hash}" for each in versions], calibration.more_needed(self.band, 0, 0)
        run = runs.run(
            names, attempts=first, max_cost=self.left_usd, on_progress=record, home=self.store.home, **self.options
        )
        self._paid(self.store.charged_usd(run.run_id))

    def _paid(self, usd: float) -> None:
        self.left_usd = None if self.left_usd is None else self.left_usd - usd

    def _finish(self, sample: CalibrationSample, versions: Sequence[TaskVersion]) -> None:
        """In waves. A trial that was not measured is run again, a few times at most."""
        store, retries = self.store, 0
        while True:
            run, planned, is_owed = view_run(store, sample.run_id), [], False
            self.warnings += run.warnings
            for version in versions:
                own = [each for each in run.trials if (each.task, each.task_hash) == (version.name, version.hash)]
                so_far = calibration.estimate(sample, own)
                needed = calibration.more_needed(self.band, so_far.passed, so_far.gradeable)
                is_owed = is_owed or bool(needed and len(own) > so_far.gradeable)
                planned += [(version, n + 1) for n in range(len(own), so_far.gradeable + needed)]
            retries += is_owed
            if not (planned or is_owed):
                return
            if self._is_spent() or retries > _RETRIES:
                cause = run.reason or next(
                    (each.reason for each in run.trials if each.reward is None and each.reason), "the cap is spent"
                )
                self.warnings.append(f"the calibration is unfinished, since {cause}; the same command goes on")
                return
            store.add_trials(
                [
                    PlannedTrial(
                        f"trial-{secrets.token_hex(8)}", run.run_id, position, each.name, each.hash, 0, attempt
                    )
                    for position, (each, attempt) in enumerate(planned, len(run.trials))
                ]
            )
            before = store.charged_usd(run.run_id)
            runs.resume(
                run.run_id, retry_errors=True, max_cost=self.left_usd and before + self.left_usd, home=store.home
            )
            self._paid(store.charged_usd(run.run_id) - before)
