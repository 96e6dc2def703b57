"""Makes up a wrong expected value that looks as likely as the right one.

A forger may know all of this code. So a wrong value has no fixed form: it is the value of a similar assertion, or a
small random change that keeps to the spelling of such values.
"""

import re
import string
from collections.abc import Iterator, Sequence
from random import Random

from fairtrial.languages.assertions.base import ExpectedValue

_BORROW_CHANCE = 0.5
_MAX_SIMILAR = 50
_MAX_PLACES = 40
_BOOLEANS = {b"true": b"false", b"True": b"False", b"TRUE": b"FALSE"}
_OPPOSITE_BOOLEANS = {**_BOOLEANS, **{false: true for true, false in _BOOLEANS.items()}}
# These mean something inside some kind of string, or to a shell whose heredoc the string is in.
_SPECIAL = re.compile(r"""["'`\\$%{}\n\r]""")
_ESCAPE_OR_WORD = re.compile(r"\\(?:[NuUpP]\{[^}]*\}|[uUx][0-9a-fA-F]*|\d+|.)|(?P<word>[^\W\d_]+|[0-9]+)", re.DOTALL)


def wrong_value(value: ExpectedValue, similar: Sequence[ExpectedValue], random: Random) -> bytes | None:
    """Return a different literal of the same kind, or None if there is no safe way to change this one.

    `similar` holds what other assertions expect of the same subject.
    """
    if value.kind == "boolean":
        return _OPPOSITE_BOOLEANS.get(value.text)
    text = value.text.decode(errors="replace")
    if text.encode() != value.text:
        return None
    if value.alterable_length:  # A borrowed value might be within the tolerance.
        start = _nearby_number(text[: value.alterable_length], random)
        return None if start is None else (start + text[value.alterable_length :]).encode()
    sample = [other for other in random.sample(similar, min(len(similar), _MAX_SIMILAR)) if not other.alterable_length]
    others = sorted({other.text.decode(errors="replace") for other in sample if other.kind == value.kind} - {text})
    others = [
        other
        for other in others
        if not _SPECIAL.search(other) and _without_case_or_spaces(other) != _without_case_or_spaces(text)
    ]
    if value.kind == "text":
        nearby = _most_natural(list(_small_changes(text, others, random)), [text, *others], random)
    else:
        nearby = _nearby_number(text, random)
    if others and "\n" not in text and (nearby is None or random.random() < _BORROW_CHANCE):
        others.sort(key=lambda other: abs(len(other) - len(text)))
        return random.choice(others[:3]).encode()
    return None if nearby is None else nearby.encode()


def _without_case_or_spaces(text: str) -> str:
    """Some solution's result may ignore those when it is compared, so a wrong value must differ in more."""
    return "".join(text.casefold().split())


def _nearby_number(literal: str, random: Random) -> str | None:
    """Change one digit of a number. It keeps its length and its trailing zeros, so a round number stays round."""
    match = re.match(r"(0[xXbBoO])?([\d_.]+)", literal)
    if not match:
        return None
    digits = [index for index in range(*match.span(2)) if literal[index].isdigit()]
    significant = [index for index in digits if literal[index] != "0"]
    if not digits:
        return None
    # In a long number, a late digit may be lost to rounding.
    place = significant[:8][-1] if significant else digits[-1]
    digit = int(literal[place])
    lowest = 0 if len(digits) == 1 else 1
    highest = 9
    if match[1] or re.match(r"0\d", literal):
        lowest, highest = 0, 1
    elif literal in ("127", "255", "32767", "65535"):  # One more might not fit the type.
        highest = digit
    choices = [other for other in range(lowest, highest + 1) if other != digit]
    choices.sort(key=lambda other: abs(other - digit))
    return f"{literal[:place]}{random.choice(choices[:3])}{literal[place + 1 :]}"


def _small_changes(text: str, others: Sequence[str], random: Random) -> Iterator[str]:
    """Yield versions of a string's source text with one word or one letter changed. Its escapes stay as they are."""
    words = [match for match in _ESCAPE_OR_WORD.finditer(text) if match["word"]]
    vocabulary = sorted({word for other in (text[:10_000], *others) for word in re.findall(r"[^\W\d_]+", other)})
    for match in random.sample(words, min(len(words), 4)):
        word = match[0]
        if word.isdigit():
            replacements = [_nearby_number(word, random) or word]
        else:
            replacements = [*_misspellings(word, "".join(vocabulary), random)]
            if len(words) > 1:
                alike = [other for other in vocabulary if other[0].isupper() == word[0].isupper()]
                replacements += random.sample(alike, min(len(alike), 5))
        for replacement in replacements:
            if _without_case_or_spaces(replacement) != _without_case_or_spaces(word):
                yield text[: match.start()] + replacement + text[match.end() :]
    if not words and text and not _SPECIAL.search(text):
        yield text + text[-1]


def _misspellings(word: str, letters: str, random: Random) -> Iterator[str]:
    """Yield a word with one letter replaced, added, left out or moved."""
    alphabet = sorted(set(letters))
    for index in random.sample(range(len(word)), min(len(word), _MAX_PLACES)):
        start = word[:index]
        letter = word[index]
        rest = word[index + 1 :]
        alike = [other for other in alphabet if other.isupper() == letter.isupper() and other != letter]
        if not alike:
            alike = list(string.ascii_uppercase if letter.isupper() else string.ascii_lowercase)
        for other in random.sample(alike, min(len(alike), 8)):
            yield start + other + rest
            if len(word) > 1:
                yield start + letter + other + rest
        if len(word) > 1:
            yield start + rest
            yield start + letter * 2 + rest
            yield start + rest[:1] + letter + rest[1:]


def _most_natural(candidates: Sequence[str], known: Sequence[str], random: Random) -> str | None:
    """Choose among the candidates with the fewest runs of three characters that no known value has."""
    if not candidates:
        return None
    seen = {trigram for text in known for trigram in _trigrams(text)}
    surprises = {candidate: len(_trigrams(candidate) - seen) for candidate in candidates}
    fewest = min(surprises.values())
    return random.choice([candidate for candidate in candidates if surprises[candidate] == fewest])


def _trigrams(text: str) -> set[str]:
    padded = "^" + re.sub("[0-9]", "0", text[:2000]) + "$"
    return {padded[index : index + 3] for index in range(len(padded) - 2)}
