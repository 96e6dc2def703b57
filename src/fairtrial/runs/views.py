"""Runs and trials as their records add up."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from itertools import count
from typing import Any

from fairtrial.records.imported import ImportedTrial
from fairtrial.records.judgement import JudgeInfo
from fairtrial.records.ledger import Usage
from fairtrial.records.run import (
    DiscardedExecution,
    ModelTotals,
    Progress,
    Regrade,
    Run,
    RunEvent,
    RunState,
    Totals,
    Trial,
)
from fairtrial.records.trial import AgentRecord, Fault, Label, StopReason, TrialResult
from fairtrial.runs.audited import audited
from fairtrial.store.store import Executions, PlannedTrial, Stamped, Store, StoredRun

PAGE = 500
_JudgeOf = Callable[[str], JudgeInfo | None]


@dataclass
class RunCounts:
    """A run's counts, kept as its results come in."""

    run_id: str
    planned: int = 0
    finished: int = 0
    gradeable: int = 0
    passed: int = 0

    def count(self, reward: float | None) -> None:
        self.finished += 1
        self.gradeable += reward is not None
        self.passed += reward == 1

    def progress(self, **news: object) -> Progress:
        return Progress.model_validate({**vars(self), **news})


def result_of(executions: Executions) -> dict[str, Any] | None:
    """A trial's one result: that of its last execution, unless it was discarded."""
    records = executions.get(max(executions, default=0), {})
    return records["result"].body if "result" in records and "discarded" not in records else None


def each_planned(store: Store, run_id: str) -> Iterator[tuple[PlannedTrial, Executions]]:
    for start in count(0, PAGE):
        if not (trials := store.trials(run_id=run_id, position=range(start, start + PAGE))):
            return
        yield from trials


class _RunFacts:
    def __init__(self, store: Store, run_id: str) -> None:
        is_live = store.database.is_held(run_id)  # First: a run that ends in between then has its last event.
        self.stored: StoredRun = store.run(run_id)
        self.calls = store.calls
        self.alike: dict[str, object] = {}
        """One copy of each provenance and posture, by its JSON. They are most of a trial's memory."""
        self.regrades = store.regrades(run_id)
        self.events = store.events(run_id)
        endings = [each for each in self.events if each.kind not in ("warning", "cancel_requested")]
        self.last = endings[-1] if endings else RunEvent(kind="started")
        self.state: RunState = "running" if is_live else "interrupted"
        if self.last.kind in ("finished", "cancelled", "stopped"):
            self.state = self.last.kind

    @property
    def summary(self) -> dict[str, Any]:
        warnings = tuple(dict.fromkeys(each.detail or "" for each in self.events if each.kind == "warning"))
        return {"created_at": self.stored.created_at, "state": self.state, "imported": False, "warnings": warnings}


def view_run(store: Store, run_id: str) -> Run:
    if created_at := store.imported_at(run_id):
        return _imported_run(run_id, created_at, view_trials(store, run_id=run_id))
    facts = _RunFacts(store, run_id)
    own = (_view(planned, executions, facts) for planned, executions in each_planned(store, run_id))
    trials = _with_audits(store, own, cache(store.judge_of), run_id=run_id)
    return Run(
        run_id=run_id,
        **facts.summary,
        reason=facts.last.detail,
        agents=facts.stored.agents,
        totals=_totals(trials),
        max_cost_usd=cap_of(facts.events),
        models=_by_model(trials),
        trials=tuple(trials),
    )


def _imported_run(run_id: str, created_at: datetime, trials: Sequence[Trial]) -> Run:
    return Run(
        run_id=run_id,
        created_at=created_at,
        state="finished",
        reason=None,
        imported=True,
        agents=tuple(dict.fromkeys(each.agent for each in trials)),
        totals=_totals(trials),
        max_cost_usd=None,
        models=(),
        warnings=(),
        trials=tuple(trials),
    )


def cap_of(events: Sequence[RunEvent]) -> float | None:
    return next((each.max_cost_usd for each in reversed(events) if each.max_cost_usd), None)


def view_trials(store: Store, **equal: str) -> list[Trial]:
    return _view_trials(store, cache(partial(_RunFacts, store)), cache(store.judge_of), **equal)


def each_trial(store: Store, run_id: str) -> Iterator[Trial]:
    """A few at a time, so that a run of any size fits in memory."""
    facts, judge_of = cache(partial(_RunFacts, store)), cache(store.judge_of)
    for start in count(0, PAGE):
        if not (trials := _view_trials(store, facts, judge_of, run_id=run_id, position=range(start, start + PAGE))):
            return
        yield from trials


def run_facts(store: Store, run_id: str) -> dict[str, Any]:
    """What can be said of a run without its trials."""
    if created_at := store.imported_at(run_id):
        return {"created_at": created_at, "state": "finished", "imported": True, "warnings": ()}
    return _RunFacts(store, run_id).summary


def _view_trials(
    store: Store, facts: Callable[[str], _RunFacts], judge_of: _JudgeOf, **equal: str | range
) -> list[Trial]:
    trials = (
        _imported(planned, records)
        if "imported" in records.get(1, ())
        else _view(planned, records, facts(planned.run_id))
        for planned, records in store.trials(**equal)
    )
    return _with_audits(store, trials, judge_of, **equal)


def _with_audits(store: Store, trials: Iterable[Trial], judge_of: _JudgeOf, **equal: str | range) -> list[Trial]:
    audits = store.audits_of_trials(**equal)
    return [
        audited(each, records := audits.pop(each.trial_id, []), judge_of(each.run_id) if records else None)
        for each in trials
    ]


def _imported(planned: PlannedTrial, executions: Executions) -> Trial:
    """One that was half written when it was first imported has a later record."""
    record = ImportedTrial.model_validate(executions[max(executions)]["imported"].body)
    verdict, link = record.verdict, executions[1].get("linked")
    return Trial(
        trial_id=planned.id,
        run_id=planned.run_id,
        task_hash=planned.task_hash or (link.body["task_hash"] if link else None),
        attempt=planned.attempt,
        state="finished",
        label=Label.HARNESS_ERROR if verdict.reward is None and verdict.fault else None,
        imported=record.origin,
        **dict(verdict),
        **{name: value for name, value in record if name in Trial.model_fields},
    )


def _view(planned: PlannedTrial, executions: Executions, run: _RunFacts) -> Trial:
    fields: dict[str, object] = {"state": "pending"}
    discarded = []
    for number, records in executions.items():
        agent = AgentRecord.model_validate(records["agent"].body) if "agent" in records else None
        started_at = records["started"].at
        usage = agent.usage if agent else Usage.total(map(Usage.of, run.calls(planned.id, number)))
        if "result" in records and "discarded" not in records:
            fields = {"started_at": started_at, "finished_at": records["result"].at}
            fields |= _finished(TrialResult.model_validate(body := records["result"].body))
            fields |= {each: run.alike.setdefault(repr(body[each]), fields[each]) for each in ("provenance", "posture")}
        elif "discarded" not in records and run.state == "running":
            fields = {"state": "running", "started_at": started_at, "usage": usage}
        else:
            reason = (
                records["discarded"].body["reason"] if "discarded" in records else "the process that ran it was killed"
            )
            discarded.append(
                DiscardedExecution(started_at=started_at, reason=reason, usage=usage, ledger=agent and agent.ledger)
            )
    if fields["state"] == "pending" and run.state == "cancelled":
        fields["stop_reason"] = StopReason.CANCELLED
    if fields["state"] == "pending" and run.state == "stopped":
        fields |= {"fault": run.last.fault, "reason": "not run, since the run stopped early"}
    identity = {
        "trial_id": planned.id,
        "run_id": planned.run_id,
        "task": planned.task_name,
        "task_hash": planned.task_hash,
    }
    fields["regrades"] = tuple(map(_regrade, run.regrades.get(planned.id, ())))
    agent_info = run.stored.agents[planned.agent_index]
    return Trial.model_validate(
        {**identity, "attempt": planned.attempt, "agent": agent_info, "discarded": discarded, **fields}
    )


def _regrade(record: Stamped) -> Regrade:
    result = TrialResult.model_validate(record.body)
    task_hash = result.provenance.task.hash
    return Regrade(
        **dict(result.verdict), task_hash=task_hash, graded_at=record.at, posture=result.posture, files=result.files
    )


def _finished(result: TrialResult) -> dict[str, object]:
    return {
        **dict(result.verdict),
        "state": "finished",
        "stop_reason": result.agent and result.agent.stop_reason,
        "stop_detail": result.agent and result.agent.detail,
        "usage": result.agent and result.agent.usage,
        "activity": result.agent and result.agent.activity,
        "label": Label.HARNESS_ERROR if result.verdict.reward is None else None,
        **{name: getattr(result, name) for name in ("posture", "provenance", "submission", "timings_sec", "files")},
    }


def _totals(trials: Sequence[Trial]) -> Totals:
    finished = sum(each.state == "finished" for each in trials)
    discarded = [execution for each in trials for execution in each.discarded]
    return Totals(
        planned=len(trials),
        finished=finished,
        gradeable=sum(each.reward is not None for each in trials),
        passed=sum(each.reward == 1 for each in trials),
        discarded=len(discarded),
        executions=finished + len(discarded),
        usage=_usage(trials),
        discarded_usage=Usage.total(each.usage for each in discarded),
    )


def _usage(trials: Sequence[Trial]) -> Usage | None:
    return Usage.total(usage for trial in trials for usage in (trial.usage, *(each.usage for each in trial.discarded)))


def _by_model(trials: Sequence[Trial]) -> tuple[ModelTotals, ...]:
    groups = defaultdict(list)
    for each in trials:
        groups[each.agent.model, each.agent.provider].append(each)
    return tuple(
        ModelTotals(
            model=model,
            provider=provider,
            usage=usage,
            error_rate=_error_rate(usage),
            trials=sum(each.state == "finished" for each in group),
            provider_faults=sum(each.state == "finished" and each.fault == Fault.PROVIDER for each in group),
        )
        for (model, provider), group in groups.items()
        if model and provider and (usage := _usage(group))
    )


def _error_rate(usage: Usage) -> float | None:
    failed = usage.failed_calls or 0
    return failed / sent if (sent := (usage.calls or 0) + failed) else None
