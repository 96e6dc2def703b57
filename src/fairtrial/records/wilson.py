"""The confidence interval of a single proportion."""

import math
from statistics import NormalDist

from fairtrial.records.rates import Rate

Z = NormalDist().inv_cdf(0.975)


def wilson(passed: float, total: float) -> Rate:
    """Return a pass rate with Wilson's 95% score interval.

    It assumes independent trials, so it is too narrow when several trials come from each task.
    """
    if not total:
        return Rate()
    rate = passed / total
    weight = Z * Z / total
    centre = (rate + weight / 2) / (1 + weight)
    half_width = Z * math.sqrt(rate * (1 - rate) / total + weight / (4 * total)) / (1 + weight)
    # At either extreme the bound is exactly 0 or 1, which rounding would otherwise miss.
    low = centre - half_width if passed else 0
    high = centre + half_width if passed < total else 1
    return Rate(rate=rate, low=low, high=high)
