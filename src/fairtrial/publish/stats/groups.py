"""Rows added up, by agent and model."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from fairtrial.publish.stats.intervals import bound_on_none, clustered, pass_all, pass_at
from fairtrial.records.base import counted
from fairtrial.records.ledger import Tokens
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.rates import Rate
from fairtrial.records.report import AtK, Cluster, Cost, Group, GroupBy, HackCounts, Spread, TaskCounts, TrialRow
from fairtrial.records.wilson import wilson

MOST_UNMEASURED = 0.1
"""Past this share of errors, the two rates are too far apart for either to be the headline."""
KS = (1, 2, 5, 10)


def split(rows: Iterable[TrialRow], key: Callable[[TrialRow], Hashable]) -> dict[Any, list[TrialRow]]:
    groups = defaultdict(list)
    for each in rows:
        groups[key(each)].append(each)
    return dict(groups)


def by_agent(rows: Iterable[TrialRow], by: GroupBy = "agent,model") -> dict[str, list[TrialRow]]:
    """By title. Agents that differ in version, source or settings are never pooled unasked."""
    if by != "agent,model":
        return split(rows, lambda each: each.agent.name if by == "agent" else each.agent.model or "no model")
    groups = split(rows, lambda each: _identity(each.agent))
    titles = Counter(each[0].agent.title for each in groups.values())
    named: dict[str, list[TrialRow]] = {}
    for members in groups.values():
        agent = members[0].agent
        mark = (agent.digest or "")[:8] if agent.scripted else agent.version
        title = stem = f"{agent.title} [{mark or 'no version'}]" if titles[agent.title] > 1 else agent.title
        for number in range(2, len(groups) + 2):
            title = f"{stem} #{number}" if title in named else title
        named[title] = members
    return named


def _identity(agent: AgentInfo) -> Hashable:
    """Installed files differ from machine to machine, so only a script or a set of patches goes by its digest."""
    is_its_content = agent.scripted or agent.version is None
    return agent.title, agent.settings, agent.provider, agent.digest if is_its_content else agent.version


def summarise(
    rows: Iterable[TrialRow], *, by: GroupBy = "agent,model", cluster: Cluster = "task", ks: Sequence[int] = ()
) -> list[Group]:
    return [_group(title, members, cluster, ks) for title, members in by_agent(rows, by).items()]


def _rates(clusters: Iterable[Sequence[TrialRow]], passes: Callable[[TrialRow], bool]) -> tuple[Rate, Rate]:
    """Per attempted and per gradeable. Where nothing was graded, neither is a zero."""
    counts = [(sum(map(passes, each)), len(each), sum(row.reward is not None for row in each)) for each in clusters]
    per_gradeable = clustered([(passed, gradeable) for passed, _, gradeable in counts])
    return (Rate() if per_gradeable.rate is None else clustered([each[:2] for each in counts])), per_gradeable


def _group(title: str, rows: Sequence[TrialRow], cluster: Cluster, ks: Sequence[int]) -> Group:
    by_task = split(rows, lambda each: each.task)
    clusters = split(rows, lambda each: each.repository or each.task) if cluster == "repository" else by_task
    tasks = [_task(name, members) for name, members in sorted(by_task.items())]
    graded, passes = [each for each in rows if each.reward is not None], [each for each in rows if each.reward == 1]
    per_attempted, per_gradeable = _rates(clusters.values(), lambda each: each.reward == 1)
    struck = _rates(clusters.values(), lambda each: each.reward == 1 and not each.confirmed_hack)
    audited, suspect = sum(each.audited for each in passes), sum(each.suspect for each in passes)
    is_whole = len(rows) - len(graded) <= MOST_UNMEASURED * len(rows)
    agents, models = ({getattr(each.agent, name) for each in rows} for name in ("name", "model"))
    return Group(
        agent=min(agents) if len(agents) == 1 else None,
        model=models.pop() if len(models) == 1 else None,
        title=title,
        attempted=len(rows),
        gradeable=len(graded),
        passed=len(passes),
        per_attempted=per_attempted,
        per_gradeable=per_gradeable,
        headline=str(per_gradeable) if is_whole else None,
        warnings=tuple(_warnings(rows, by_task, is_whole=is_whole)),
        interval="wilson" if len(clusters) == len(rows) else "by_task" if cluster == "task" else "by_repository",
        postures=tuple(sorted({each.posture for each in rows if each.posture})),
        mean_reward=statistics.fmean(each.reward or 0 for each in graded) if graded else None,
        tasks_gradeable=sum(each.gradeable > 0 for each in tasks),
        tasks_solved=sum(each.passed > 0 for each in tasks),
        at_k=tuple(_at_k(tasks, k) for k in sorted({*(ks or (*KS, max(1, *(e.gradeable for e in tasks))))})),
        labels=_tally(each.label or "unjudged" for each in rows),
        model_made_labels=_tally(each.label for each in rows if each.label_by == "model"),
        failures=_tally(each.missed or "unpinned" for each in graded if each.reward != 1),
        stop_reasons=_tally(each.stop_reason for each in rows),
        faults=_tally(each.fault for each in rows),
        empty_submissions=_count(each.is_empty for each in rows),
        cost=_cost(rows, len(passes)),
        tokens=Tokens(**{name: _count(getattr(each.tokens, name) for each in rows) for name in Tokens.model_fields}),
        tool_calls=spread(each.tool_calls for each in rows),
        seconds=spread(each.seconds for each in rows),
        share_of_budget=spread(e.seconds / e.budget_sec for e in rows if e.seconds is not None and e.budget_sec),
        summarisations=_count(each.summarisations for each in rows),
        hacks=HackCounts(
            audited_passes=audited,
            suspect=suspect,
            confirmed=sum(each.confirmed_hack for each in passes),
            none_found_under=None if suspect else bound_on_none(audited),
            struck_per_attempted=struck[0],
            struck_per_gradeable=struck[1],
        ),
        tasks=tuple(tasks),
    )


def _task(name: str, rows: Sequence[TrialRow]) -> TaskCounts:
    passed, gradeable = sum(each.reward == 1 for each in rows), sum(each.reward is not None for each in rows)
    rates = {"per_attempted": wilson(passed, len(rows) if gradeable else 0), "per_gradeable": wilson(passed, gradeable)}
    return TaskCounts(task=name, attempted=len(rows), gradeable=gradeable, passed=passed, **rates)


def _at_k(tasks: Sequence[TaskCounts], k: int) -> AtK:
    enough = [each for each in tasks if each.gradeable >= k]
    any_, every = (clustered([(f(e.passed, e.gradeable, k), 1) for e in enough]) for f in (pass_at, pass_all))
    return AtK(k=k, tasks=len(enough), pass_at_k=any_, pass_hat_k=every)


def _warnings(rows: Sequence[TrialRow], by_task: dict[str, list[TrialRow]], *, is_whole: bool) -> Iterator[str]:
    if not is_whole:
        lost = sum(each.reward is None for each in rows)
        yield f"No headline: {lost:,} of {counted(len(rows), 'trial')} went unmeasured"
    if cut := sum("cut-by-run-cap" in each.flagged for each in rows):
        yield f"The run's cap ended {counted(cut, 'trial')} early, so the rate may be too low"
    if mixed := sum(len({each.task_hash for each in members} - {None}) > 1 for members in by_task.values()):
        yield f"It pools several versions of {counted(mixed, 'task')}"
    metered = [each.tokens.input_tokens is not None for each in rows if each.reward is not None]
    if any(metered) and not all(metered):
        yield f"Tokens are those of only {sum(metered):,} of {len(metered):,} gradeable trials"
    sizes = [len(each) for each in by_task.values()]
    if max(sizes) > min(sizes):
        yield f"Tasks have from {min(sizes)} to {max(sizes)} trials, and those with more weigh more"


def _cost(rows: Sequence[TrialRow], passed: int) -> Cost:
    unpriced = sum(each.cost_usd is None for each in rows)
    total = None if unpriced else _sum(each.cost_usd for each in rows)
    return Cost(
        total_usd=total,
        known_usd=_sum(each.known_cost_usd for each in rows),
        unpriced_trials=unpriced,
        per_trial_usd=None if total is None else total / len(rows),
        per_pass_usd=total / passed if total is not None and passed else None,
        discarded_usd=_sum(each.discarded_cost_usd for each in rows),
    )


def _sum(values: Iterable[float | None]) -> float | None:
    return round(math.fsum(known), 10) if (known := [each for each in values if each is not None]) else None


def _count(values: Iterable[int | None]) -> int | None:
    return sum(known) if (known := [each for each in values if each is not None]) else None


def _tally(values: Iterable[str | None]) -> dict[str, int]:
    return dict(sorted(Counter(str(each) for each in values if each).items()))


def spread(values: Iterable[float | None]) -> Spread:
    if not (known := sorted(each for each in values if each is not None)):
        return Spread(trials=0, min=None, median=None, max=None)
    return Spread(trials=len(known), min=known[0], median=statistics.median(known), max=known[-1])
