"""Closed intervals of whole numbers, each a pair (first, last)."""


def length(interval):
    """How many numbers it holds."""
    return interval[1] - interval[0] + 1


def merge(intervals):
    """The fewest intervals that hold the same numbers, in order. A pair that runs backwards is a ValueError."""
    merged = []
    for first, last in sorted(intervals):
        if first > last:
            raise ValueError(f"{first} comes after {last}")
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged
