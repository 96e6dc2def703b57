"""Runs and trials as their records add up."""

from collections.abc import Iterable, Sequence
from functools import cache, reduce
from operator import add

from fairtrial.locks import is_held
from fairtrial.records.run import Discarded, Run, RunEvent, RunState, Totals, Trial
from fairtrial.records.trial import AgentRecord, Label, StopReason, TrialResult, Usage
from fairtrial.store.store import Executions, PlannedTrial, Store, StoredRun


class _RunFacts:
    def __init__(self, store: Store, run_id: str) -> None:
        is_live = is_held(store.run_lock(run_id))  # First: a run that ends in between then has its last event.
        self.stored: StoredRun = store.run(run_id)
        self.events = store.events(run_id)
        endings = [each for each in self.events if each.kind not in ("warning", "cancel_requested")]
        self.last = endings[-1] if endings else RunEvent(kind="started")
        self.state: RunState = "running" if is_live else "interrupted"
        if self.last.kind in ("finished", "cancelled", "stopped"):
            self.state = self.last.kind


def view_run(store: Store, run_id: str) -> Run:
    facts = _RunFacts(store, run_id)
    trials = [_view(planned, executions, facts) for planned, executions in store.trials(run_id=run_id)]
    return Run(
        run_id=run_id,
        created_at=facts.stored.created_at,
        state=facts.state,
        reason=facts.last.detail,
        agents=facts.stored.agents,
        totals=_totals(trials),
        warnings=tuple(dict.fromkeys(each.detail or "" for each in facts.events if each.kind == "warning")),
        trials=tuple(trials),
    )


def view_trials(store: Store, **equal: str) -> list[Trial]:
    facts = cache(lambda run_id: _RunFacts(store, run_id))
    return [_view(planned, executions, facts(planned.run_id)) for planned, executions in store.trials(**equal)]


def _view(planned: PlannedTrial, executions: Executions, run: _RunFacts) -> Trial:
    fields: dict[str, object] = {"state": "pending"}
    discarded = []
    for records in executions.values():
        agent = AgentRecord.model_validate(records["agent"].body) if "agent" in records else None
        usage, started_at = agent.usage if agent else None, records["started"].at
        if "result" in records and "discarded" not in records:
            fields = {"started_at": started_at, "finished_at": records["result"].at}
            fields |= _finished(TrialResult.model_validate(records["result"].body))
        elif "discarded" not in records and run.state == "running":
            fields = {"state": "running", "started_at": started_at}
        else:
            reason = (
                records["discarded"].body["reason"] if "discarded" in records else "the process that ran it was killed"
            )
            discarded.append(Discarded(started_at=started_at, reason=reason, usage=usage))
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
    agent_info = run.stored.agents[planned.agent_index]
    return Trial.model_validate(
        {**identity, "attempt": planned.attempt, "agent": agent_info, "discarded": discarded, **fields}
    )


def _finished(result: TrialResult) -> dict[str, object]:
    return {
        **dict(result.verdict),
        "state": "finished",
        "stop_reason": result.agent and result.agent.stop_reason,
        "stop_detail": result.agent and result.agent.detail,
        "usage": result.agent and result.agent.usage,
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
        usage=_sum([*(each.usage for each in trials), *(each.usage for each in discarded)]),
        discarded_usage=_sum(each.usage for each in discarded),
    )


def _sum(usages: Iterable[Usage | None]) -> Usage | None:
    known = [each for each in usages if each]
    return reduce(add, known) if known else None
