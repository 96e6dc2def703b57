"""95% confidence intervals that count tasks rather than trials, because trials of one task are not independent.

Each interval treats the tasks as a sample of the tasks that could have been written. Copying trials never narrows one.
"""

import math
from collections.abc import Sequence

from fairtrial.records.rates import Rate
from fairtrial.records.wilson import Z, wilson

_PRIOR_CLUSTERS = 4
"""How many imagined clusters, each always passing or always failing, are added when dispersion is estimated."""


def clustered_rate(counts: Sequence[tuple[float, float]]) -> Rate:
    """Return the pooled pass rate of clusters of trials, given as (passed, total), with its interval.

    The interval is Wilson's on an effective sample size: the number of clusters (Kish's effective number, if they
    differ in size) divided by their dispersion. Dispersion is how much the clusters' rates differ, as a share of the
    most that they could. A few clusters can look alike by chance, so it is estimated with four imagined clusters
    added that always pass or always fail.

    The interval is then widened to allow for a kind of cluster that always or never passes and is too rare to have
    been drawn. With one trial per cluster, and at 0% and 100%, the result is Wilson's interval on the clusters.
    """
    counts = [(passed, size) for passed, size in counts if size]
    total = sum(size for _, size in counts)
    if not total:
        return Rate()
    rate = math.fsum(passed for passed, _ in counts) / total
    squared_sizes = sum(size * size for _, size in counts)
    max_variation = squared_sizes * rate * (1 - rate)
    dispersion = 1.0
    if max_variation > 0:
        dispersion = math.fsum((passed - rate * size) ** 2 for passed, size in counts) / max_variation
    clusters = total * total / squared_sizes
    effective_size = clusters * (clusters + _PRIOR_CLUSTERS) / (clusters * dispersion + _PRIOR_CLUSTERS)
    interval = wilson(rate * effective_size, effective_size)
    undrawn_share = wilson(0, clusters).high or 0
    return Rate(
        rate=rate,
        low=min(interval.low or 0, rate * (1 - undrawn_share)),
        high=max(interval.high or 0, rate + (1 - rate) * undrawn_share),
    )


def paired_difference(differences: Sequence[float]) -> Rate:
    """Return the mean of per-task differences in pass rate, each in [-1, 1], with its interval.

    The interval is the normal one after adding one task won by each side, as Bonett and Price do for paired
    proportions. That keeps it from having zero width when all differences are equal. The two added tasks do not count
    towards the sample size.
    """
    count = len(differences)
    if not count:
        return Rate()
    total = math.fsum(differences)
    squares = math.fsum(difference * difference for difference in differences)
    mean = total / count
    centre = total / (count + 2)
    margin = Z * math.sqrt(((squares + 2) / (count + 2) - centre * centre) / count)
    return Rate(rate=mean, low=max(-1, min(mean, centre - margin)), high=min(1, max(mean, centre + margin)))


def upper_bound_if_none_found(total: int) -> float | None:
    """Return the one-sided 95% upper bound on the rate of an event that never occurred in `total` independent draws."""
    if not total:
        return None
    return float(1 - 0.05 ** (1 / total))


def pass_at_k(passed: int, total: int, k: int) -> float:
    """Return the unbiased pass@k: the chance that any of k trials, drawn from these without replacement, passes."""
    return 1 - math.comb(total - passed, k) / math.comb(total, k)


def pass_hat_k(passed: int, total: int, k: int) -> float:
    """Return the unbiased pass^k: the chance that all of k trials, drawn from these without replacement, pass."""
    return math.comb(passed, k) / math.comb(total, k)
