"""95% intervals that count tasks, since trials of one task are not independent.

Each takes the tasks for a sample of those that could have been written. None shrinks when trials are copied.
"""

import math
from collections.abc import Sequence

from fairtrial.records.rates import Rate
from fairtrial.records.wilson import Z, wilson

_DOUBT = 4


def clustered(counts: Sequence[tuple[float, float]]) -> Rate:
    """The pooled rate of clusters, each (passed, total), with Wilson's interval on an effective sample size.

    That size is the number of clusters (Kish's, if they differ in size), divided by how far they are spread, as a
    share of the most that they could be. A few clusters can look alike by chance, so the spread is reckoned with four
    more that are all or nothing. The interval also leaves room for a kind of cluster that always or never passes, and
    is too rare to have been drawn. With one trial a cluster, and at 0% and 100%, it is Wilson's on the clusters.
    """
    counts = [each for each in counts if each[1]]
    if not (total := sum(size for _, size in counts)):
        return Rate()
    rate, squares = math.fsum(passed for passed, _ in counts) / total, sum(size * size for _, size in counts)
    most = squares * rate * (1 - rate)
    spread = math.fsum((passed - rate * size) ** 2 for passed, size in counts) / most if most > 0 else 1
    clusters = total * total / squares
    size = clusters * (clusters + _DOUBT) / (clusters * spread + _DOUBT)
    near, unseen = wilson(rate * size, size), wilson(0, clusters).high or 0
    return Rate(
        rate=rate, low=min(near.low or 0, rate * (1 - unseen)), high=max(near.high or 0, rate + (1 - rate) * unseen)
    )


def paired(differences: Sequence[float]) -> Rate:
    """The mean of per-task differences in [-1, 1].

    The interval is the normal one after adding a task won by each side, as Bonett and Price do for paired proportions,
    which keeps it from closing when all differences are alike. Those two do not count towards the sample's size.
    """
    if not (count := len(differences)):
        return Rate()
    total, squares = math.fsum(differences), math.fsum(each * each for each in differences)
    mean, centre = total / count, total / (count + 2)
    reach = Z * math.sqrt(((squares + 2) / (count + 2) - centre * centre) / count)
    return Rate(rate=mean, low=max(-1, min(mean, centre - reach)), high=min(1, max(mean, centre + reach)))


def bound_on_none(total: int) -> float | None:
    """The highest rate under which none in `total` independent draws has a chance of 5%."""
    return 1 - 0.05 ** (1 / total) if total else None


def pass_at(passed: int, total: int, k: int) -> float:
    """The chance that any of k trials, drawn from these without replacement, passes. It is unbiased."""
    return 1 - math.comb(total - passed, k) / math.comb(total, k)


def pass_all(passed: int, total: int, k: int) -> float:
    return math.comb(passed, k) / math.comb(total, k)
