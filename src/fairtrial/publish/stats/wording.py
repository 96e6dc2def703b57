"""Figures in words, alike in a terminal, in Markdown and on a page."""

from collections.abc import Mapping

from fairtrial.records.base import counted
from fairtrial.records.rates import Rate
from fairtrial.records.report import Cost, Counts, Group, Spread

NOT_MEASURED = "not measured"


def number(value: float | None) -> str:
    return NOT_MEASURED if value is None else f"{value:,.1f}".removesuffix(".0")


def percent(value: float | None) -> str:
    return NOT_MEASURED if value is None else f"{value:.1%}"


def dollars(value: float | None) -> str:
    return NOT_MEASURED if value is None else f"${value:,.{4 if 0 < value < 0.1 else 2}f}"


def points(difference: Rate) -> str:
    if difference.rate is None:
        return NOT_MEASURED
    rate, low, high = (100 * (each or 0) for each in (difference.rate, difference.low, difference.high))
    return f"{rate:+.1f} points ({low:+.1f} to {high:+.1f})"


def total_cost(cost: Cost) -> str:
    text = (
        f"at least {dollars(cost.known_usd)}" if cost.total_usd is None and cost.known_usd else dollars(cost.total_usd)
    )
    return text + f", and {dollars(cost.discarded_usd)} discarded" * bool(cost.discarded_usd)


def per_pass(group: Group) -> str:
    return "no pass" if group.gradeable and not group.passed else dollars(group.cost.per_pass_usd)


def of(counts: Counts, total: int) -> str:
    """Where nothing was graded, there is no count of passes."""
    return f"{counts.passed:,} of {total:,}" if counts.gradeable else f"{total:,}"


def extent(spread: Spread, *, as_percent: bool = False) -> str:
    """The least, the median and the most."""
    show = percent if as_percent else number
    return " / ".join(map(show, (spread.min, spread.median, spread.max))) if spread.trials else NOT_MEASURED


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', '-')}" for name, count in counts.items()) or "none"


def labels(group: Group) -> str:
    made = group.model_made_labels
    return ", ".join(
        f"{n:,} {name}" + f" ({made.get(name)} model-made)" * (name in made) for name, n in group.labels.items()
    )


def hacks(group: Group) -> str:
    found = group.hacks
    if not group.passed:
        return "no pass" if group.gradeable else NOT_MEASURED
    if not found.audited_passes and not found.suspect:
        return "not audited"
    audited = f"{found.audited_passes:,} audited pass{'es' * (found.audited_passes != 1)}"
    if found.none_found_under is not None:
        return (
            f"none found in {audited}, so under {found.none_found_under:.{1 if found.none_found_under < 0.1 else 0}%}"
        )
    return f"{found.confirmed:,} confirmed and {found.suspect - found.confirmed:,} suspect, in {audited}"


def coverage(group: Group) -> str:
    lost = len(group.tasks) - group.tasks_gradeable
    text = f"{group.tasks_solved:,}/{group.tasks_gradeable:,}" + f", and {counted(lost, 'task')} not measured" * bool(
        lost
    )
    return text if group.tasks_gradeable else NOT_MEASURED
