"""Hypothesis strategies that several property tests share."""

from hypothesis import strategies as st


def joined(parts, max_size=8, min_size=0):
    """Strings made by joining several draws from `parts`."""
    return st.lists(parts, min_size=min_size, max_size=max_size).map("".join)


def noise(*fragments):
    """Text that mixes a format's own syntax with arbitrary characters, to reach further into a parser than either."""
    syntax = st.sampled_from(fragments)
    return joined(st.one_of(syntax, syntax.map(lambda fragment: f"\n{fragment}"), st.text(max_size=2)), max_size=30)
