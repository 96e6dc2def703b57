"""Two agents on the tasks that both tried, under every policy that a reader might prefer."""

import statistics
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from fairtrial.publish.stats.groups import split
from fairtrial.publish.stats.intervals import paired
from fairtrial.records.base import counted
from fairtrial.records.report import Comparison, Order, PolicyComparison, TrialRow
from fairtrial.records.trial import Label

Score = Callable[[TrialRow], bool | None]
"""Whether a trial counts as a pass. None leaves it out."""
ByTask = Mapping[str, Sequence[TrialRow]]


def _graded(row: TrialRow) -> bool | None:
    return None if row.reward is None else row.reward == 1


_POLICIES: dict[str, Score] = {
    "errors left out": _graded,
    "errors are misses": lambda row: row.reward == 1,
    "errors are passes": lambda row: row.reward in (None, 1),
    "confirmed hacks struck": lambda row: _graded(row) and not row.confirmed_hack,
    "suspect passes struck": lambda row: _graded(row) and not row.suspect,
}


def compare(
    titles: tuple[str, str], sides: tuple[Sequence[TrialRow], Sequence[TrialRow]], doubts: Mapping[str, str]
) -> Comparison:
    """`doubts` says why a task is doubtful, beyond what its trials show."""
    a, b = (split(rows, lambda each: each.task) for rows in sides)
    common = sorted(a.keys() & b.keys())
    doubtful = {task: why for task in common if (why := doubts.get(task) or _doubt([*a[task], *b[task]]))}
    policies = [_policy(name, a, b, common, score) for name, score in _POLICIES.items()]
    policies.append(
        _policy("doubtful tasks left out", a, b, [each for each in common if each not in doubtful], _graded)
    )
    first = policies[0]
    against = [each.name for each in policies if each.order != first.order]
    if first.difference.rate is None:
        verdict = "Cannot tell: no task was graded for both."
    elif first.order == "cannot_tell":
        verdict = "Cannot tell: the interval of the difference includes zero."
    elif against:
        verdict = f"Cannot tell: {first.order.upper()} is ahead as graded, but not clearly with {'; '.join(against)}."
    else:
        verdict = f"{first.order.upper()} is ahead, under every policy."
    return Comparison(
        a=titles[0],
        b=titles[1],
        common_tasks=len(common),
        difference=first.difference,
        order="cannot_tell" if against else first.order,
        verdict=verdict,
        policies=tuple(policies),
        doubtful_tasks=doubtful,
        warnings=tuple(_warnings(a, b, common)),
    )


def _doubt(rows: Sequence[TrialRow]) -> str | None:
    if any(each.label == Label.BAD_FAILURE for each in rows):
        return "a failure is labelled as the task's fault"
    if len({each.task_hash for each in rows} - {None}) > 1:
        return "it was run in several versions"
    return "one of its grades is invalid" if any(each.invalid_grade for each in rows) else None


def _policy(name: str, a: ByTask, b: ByTask, tasks: Collection[str], score: Score) -> PolicyComparison:
    def mean(rows: Sequence[TrialRow]) -> float | None:
        return statistics.fmean(kept) if (kept := [each for each in map(score, rows) if each is not None]) else None

    pairs = [(x, y) for task in tasks if (x := mean(a[task])) is not None and (y := mean(b[task])) is not None]
    difference = paired([x - y for x, y in pairs])
    order: Order = "a" if (difference.low or 0) > 0 else "b" if (difference.high or 0) < 0 else "cannot_tell"
    x, y = map(statistics.fmean, zip(*pairs, strict=True)) if pairs else (None, None)
    return PolicyComparison(name=name, tasks=len(pairs), a=x, b=y, difference=difference, order=order)


def _warnings(a: ByTask, b: ByTask, common: Sequence[str]) -> Iterator[str]:
    for name, side in (("A", a), ("B", b)):
        if alone := len(side) - len(common):
            yield f"{counted(alone, 'task')} that only {name} tried {'is' if alone == 1 else 'are'} left out"
        if passes := sum(each.reward == 1 and not each.audited for task in common for each in side[task]):
            yield f"{passes:,} of {name}'s passes are not audited, so no hack among them could be struck"
    if any(each.posture == "imported" for side in (a, b) for task in common for each in side[task]):
        yield "the postures, images and limits of imported trials are not known, and may differ"
    for field, plural in (
        ("posture", "postures"),
        ("image", "images"),
        ("limits", "limits"),
        ("task_hash", "versions"),
    ):
        seen = {t: [sorted({v for each in side[t] if (v := getattr(each, field))}) for side in (a, b)] for t in common}
        if differing := [task for task, (x, y) in seen.items() if x and y and x != y]:
            x, y = (
                "; ".join(e[:19] if field in ("image", "task_hash") else e for e in each) for each in seen[differing[0]]
            )
            yield (
                f"the {plural} differ on {counted(len(differing), 'task')}, such"
                f" as {differing[0]}: A has {x}, and B {y}"
            )
