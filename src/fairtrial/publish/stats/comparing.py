"""Compares two agents on the tasks that both tried, under each reasonable way of counting errors and hacks."""

import statistics
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from fairtrial.publish.stats.groups import group_by_task
from fairtrial.publish.stats.intervals import paired_difference
from fairtrial.records.base import counted
from fairtrial.records.rates import Rate
from fairtrial.records.report import Comparison, Order, PolicyComparison, TrialRow
from fairtrial.records.trial import Label

PassRule = Callable[[TrialRow], bool | None]
"""Returns whether a trial counts as a pass, or None to leave the trial out."""
RowsByTask = Mapping[str, Sequence[TrialRow]]


def _passed_if_graded(row: TrialRow) -> bool | None:
    if row.reward is None:
        return None
    return row.reward == 1


_POLICIES: dict[str, PassRule] = {
    "errors left out": _passed_if_graded,
    "errors are misses": lambda row: row.reward == 1,
    "errors are passes": lambda row: row.reward in (None, 1),
    "confirmed hacks struck": lambda row: _passed_if_graded(row) and not row.confirmed_hack,
    "suspect passes struck": lambda row: _passed_if_graded(row) and not row.suspect,
}
_CONDITIONS = {"posture": "postures", "image": "images", "limits": "limits", "task_hash": "versions"}
"""The fields of a row that should match between the two sides, each with the word that a warning uses for it."""


def compare(
    titles: tuple[str, str], sides: tuple[Sequence[TrialRow], Sequence[TrialRow]], caveats: Mapping[str, str]
) -> Comparison:
    """Compare two agents' trials under each policy, which is a way of counting, such as "errors are misses".

    An agent is called ahead only if it is ahead under every policy. `caveats` gives, by task, a reason to doubt the
    task that cannot be seen from its trials, such as an open defect.
    """
    a = group_by_task(sides[0])
    b = group_by_task(sides[1])
    common = sorted(a.keys() & b.keys())
    doubtful = {}
    for task in common:
        reason = caveats.get(task) or _reason_to_doubt([*a[task], *b[task]])
        if reason:
            doubtful[task] = reason
    trusted = [task for task in common if task not in doubtful]
    policies = [_compare_under(name, a, b, common, rule) for name, rule in _POLICIES.items()]
    policies.append(_compare_under("doubtful tasks left out", a, b, trusted, _passed_if_graded))

    as_graded = policies[0]
    disagreeing = [policy.name for policy in policies if policy.order != as_graded.order]
    return Comparison(
        a=titles[0],
        b=titles[1],
        common_tasks=len(common),
        difference=as_graded.difference,
        order="cannot_tell" if disagreeing else as_graded.order,
        verdict=_verdict(as_graded, disagreeing),
        policies=tuple(policies),
        doubtful_tasks=doubtful,
        warnings=tuple(_warnings(a, b, common)),
    )


def _verdict(as_graded: PolicyComparison, disagreeing: Sequence[str]) -> str:
    if as_graded.difference.rate is None:
        return "Cannot tell: no task was graded for both."
    if as_graded.order == "cannot_tell":
        return "Cannot tell: the interval of the difference includes zero."
    leader = as_graded.order.upper()
    if disagreeing:
        return f"Cannot tell: {leader} is ahead as graded, but not clearly with {'; '.join(disagreeing)}."
    return f"{leader} is ahead, under every policy."


def _reason_to_doubt(rows: Sequence[TrialRow]) -> str | None:
    """Return why these trials of one task suggest that the task is unreliable, or None if they do not."""
    if any(row.label == Label.BAD_FAILURE for row in rows):
        return "a failure is labelled as the task's fault"
    if len({row.task_hash for row in rows} - {None}) > 1:
        return "it was run in several versions"
    if any(row.invalid_grade for row in rows):
        return "one of its grades is invalid"
    return None


def _compare_under(name: str, a: RowsByTask, b: RowsByTask, tasks: Collection[str], rule: PassRule) -> PolicyComparison:
    """Compare the two sides under one policy. A task is skipped if `rule` leaves out all of one side's trials of it."""
    rates_a = []
    rates_b = []
    differences = []
    for task in tasks:
        rate_a = _pass_rate(a[task], rule)
        rate_b = _pass_rate(b[task], rule)
        if rate_a is not None and rate_b is not None:
            rates_a.append(rate_a)
            rates_b.append(rate_b)
            differences.append(rate_a - rate_b)
    difference = paired_difference(differences)
    return PolicyComparison(
        name=name,
        tasks=len(differences),
        a=statistics.fmean(rates_a) if rates_a else None,
        b=statistics.fmean(rates_b) if rates_b else None,
        difference=difference,
        order=_leader(difference),
    )


def _pass_rate(rows: Sequence[TrialRow], rule: PassRule) -> float | None:
    results = [passed for passed in map(rule, rows) if passed is not None]
    if not results:
        return None
    return statistics.fmean(results)


def _leader(difference: Rate) -> Order:
    """Return the side that is ahead, if the whole interval of A minus B lies on one side of zero."""
    if (difference.low or 0) > 0:
        return "a"
    if (difference.high or 0) < 0:
        return "b"
    return "cannot_tell"


def _warnings(a: RowsByTask, b: RowsByTask, common: Sequence[str]) -> Iterator[str]:
    """Yield a warning for each thing that may make the comparison unfair or incomplete."""
    has_imported = False
    for name, side in (("A", a), ("B", b)):
        unshared = len(side) - len(common)
        if unshared:
            verb = "is" if unshared == 1 else "are"
            yield f"{counted(unshared, 'task')} that only {name} tried {verb} left out"
        rows = [row for task in common for row in side[task]]
        unaudited = sum(row.reward == 1 and not row.audited for row in rows)
        if unaudited:
            yield f"{unaudited:,} of {name}'s passes are not audited, so no hack among them could be struck"
        if any(row.posture == "imported" for row in rows):
            has_imported = True
    if has_imported:
        yield "the postures, images and limits of imported trials are not known, and may differ"
    with_challenge = {row.is_challenge_on for side in (a, b) for task in common for row in side[task]}
    if len(with_challenge) > 1:
        yield "only some of the trials were graded with the challenge on, and a forged pass counts in the others"
    for field, plural in _CONDITIONS.items():
        differing = [task for task in common if _differ(a[task], b[task], field)]
        if differing:
            example = differing[0]
            yield (
                f"the {plural} differ on {counted(len(differing), 'task')}, such as {example}:"
                f" A has {_describe(a[example], field)}, and B {_describe(b[example], field)}"
            )


def _known_values(rows: Sequence[TrialRow], field: str) -> list[str]:
    return sorted({getattr(row, field) for row in rows if getattr(row, field)})


def _differ(rows_a: Sequence[TrialRow], rows_b: Sequence[TrialRow], field: str) -> bool:
    """Return whether the field is known on both sides and has different values."""
    values_a = _known_values(rows_a, field)
    values_b = _known_values(rows_b, field)
    return bool(values_a and values_b and values_a != values_b)


def _describe(rows: Sequence[TrialRow], field: str) -> str:
    """List the field's values for a warning, with hashes shortened."""
    values = _known_values(rows, field)
    if field in ("image", "task_hash"):
        values = [digest[:19] for digest in values]
    return "; ".join(values)
