"""Each interval covers the truth about 95% of the time or more, in a seeded simulation."""

import random
import statistics

import pytest

from fairtrial.publish.stats.intervals import clustered_rate, paired_difference, upper_bound_if_none_found

ROUNDS = 1000
# Each is the pass rates of equally likely kinds of task.
POPULATIONS = {
    "alike": [0.3],
    "all or nothing": [0, 0, 1],
    "spread": [0.1, 0.3, 0.5, 0.7, 0.9],
    "rarely solved": [0] * 9 + [0.5],
    "mostly hard, a few easy": [0.1] * 7 + [1],
    "nearly saturated": [1] * 9 + [0.2],
}


def passes(rate, trials, rng):
    return sum(rng.random() < rate for _ in range(trials))


def covered(estimates, truth):
    return statistics.fmean(estimate.low - 1e-9 <= truth <= estimate.high + 1e-9 for estimate in estimates)


@pytest.mark.parametrize("rates", POPULATIONS.values(), ids=POPULATIONS)
def test_a_rate_is_covered_with_few_tasks_or_many_and_with_uneven_trials(rates):
    rng, shares = random.Random(1), []
    for tasks, sizes in ((1, [5]), (3, [5]), (10, [1]), (10, [5]), (10, [1, 2, 12]), (40, [1]), (40, [4])):
        draws = (
            [(passes(rng.choice(rates), n := rng.choice(sizes), rng), n) for _ in range(tasks)] for _ in range(ROUNDS)
        )
        shares.append(covered(map(clustered_rate, draws), statistics.fmean(rates)))
    assert min(shares) >= 0.89 and statistics.fmean(shares) >= 0.945, shares


@pytest.mark.parametrize(
    "pairs", [[(0.5, 0.5)], [(1, 0), (0, 1)], [(0.9, 0.5), (0.3, 0.3), (0, 0)], [(1, 1)] * 9 + [(1, 0)]]
)
def test_a_difference_is_covered(pairs):
    rng, truth, shares = random.Random(2), statistics.fmean(a - b for a, b in pairs), []
    for tasks, k in ((3, 1), (5, 1), (10, 5), (30, 1), (30, 3)):
        drawn = ([rng.choice(pairs) for _ in range(tasks)] for _ in range(ROUNDS))
        differences = ([(passes(a, k, rng) - passes(b, k, rng)) / k for a, b in sample] for sample in drawn)
        shares.append(covered(map(paired_difference, differences), truth))
    assert min(shares) >= 0.92 and statistics.fmean(shares) >= 0.95, shares


def test_the_bound_is_the_rate_at_which_none_is_found_one_time_in_twenty():
    rng = random.Random(3)
    assert round(upper_bound_if_none_found(15), 2) == 0.18 and upper_bound_if_none_found(0) is None
    assert 0.04 < statistics.fmean(not passes(upper_bound_if_none_found(15), 15, rng) for _ in range(5 * ROUNDS)) < 0.06


def test_intervals_at_none_and_all_keep_a_width_and_repeats_of_like_tasks_narrow_them():
    none, every = clustered_rate([(0, 5)] * 10), clustered_rate([(5, 5)] * 10)
    assert (none.low, round(none.high, 3), round(every.low, 3), every.high) == (0, 0.278, 0.722, 1)
    assert none.high < clustered_rate([(1, 5), *[(0, 5)] * 9]).high
    assert clustered_rate([(2, 5)] * 10).high < clustered_rate([(1, 1)] * 4 + [(0, 1)] * 6).high
