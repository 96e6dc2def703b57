"""Matches the titles that tests have in their source with the names that a runner reports them by."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

_MIN_LOOSE_LENGTH = 3


def names_by_title(titles: Iterable[str], names: Collection[str]) -> dict[str, set[str]]:
    """Return the names that hold each title. It is only a guess, which the oracle's results then settle.

    A title is first looked for as whole words. Runners may respell it, as `testAddsTwo` becomes "Adds two", so the
    names and titles that are left over are then compared by their letters and digits alone.
    """
    wanted = {title for title in titles if title}
    matches: dict[str, set[str]] = defaultdict(set)
    for name, title, start, end in _occurrences(wanted, names):
        if not _joins_words(name, start) and not _joins_words(name, end):
            matches[title].add(name)

    titles_by_letters = _by_letters(wanted - matches.keys())
    names_by_letters = _by_letters(set(names).difference(*matches.values()))
    long_enough = [letters for letters in titles_by_letters if len(letters) >= _MIN_LOOSE_LENGTH]
    for name_letters, title_letters, _, _ in _occurrences(long_enough, names_by_letters):
        for title in titles_by_letters[title_letters]:
            matches[title].update(names_by_letters[name_letters])
    return dict(matches)


def _occurrences(needles: Collection[str], texts: Iterable[str]) -> Iterator[tuple[str, str, int, int]]:
    """Yield each text with each needle in it, and where that starts and ends."""
    from ahocorasick_rs import AhoCorasick

    patterns = list(needles)
    if not patterns:
        return
    searcher = AhoCorasick(patterns)
    for text in texts:
        for index, start, end in searcher.find_matches_as_indexes(text, overlapping=True):
            yield text, patterns[index], start, end


def _joins_words(text: str, position: int) -> bool:
    return position > 0 and bool(re.fullmatch(r"\w\w", text[position - 1 : position + 1]))


def _by_letters(texts: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for text in texts:
        groups[re.sub(r"[\W_]", "", text.casefold()).removeprefix("test")].append(text)
    return groups
