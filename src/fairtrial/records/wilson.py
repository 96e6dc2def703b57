"""The interval of one proportion."""

import math
from statistics import NormalDist

from fairtrial.records.rates import Rate

Z = NormalDist().inv_cdf(0.975)


def wilson(passed: float, total: float) -> Rate:
    """Wilson's score interval. It assumes independent trials, and so is too narrow for several trials of one task."""
    if not total:
        return Rate()
    rate, pull = passed / total, Z * Z / total
    centre = (rate + pull / 2) / (1 + pull)
    reach = Z * math.sqrt(rate * (1 - rate) / total + pull / (4 * total)) / (1 + pull)
    return Rate(rate=rate, low=centre - reach if passed else 0, high=centre + reach if passed < total else 1)
