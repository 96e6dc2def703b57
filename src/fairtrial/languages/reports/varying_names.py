"""Recognises a test whose name has something in it that varies from run to run, such as an address or a random id."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from fairtrial.records.assertion import Assertion

_LIKELY_TO_VARY = re.compile(
    r"0x[0-9a-f]{6,16}"  # An address.
    r"|/tmp/[\w./-]*|\btmp\w{6,8}\b"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"  # A UUID.
    r"|\d{4}-\d\d-\d\d[T _]\d\d:\d\d[\d:.]{0,13}"
    r"|(?<![\w.])\d{1,9}(?:\.\d{1,20})? ?(?:[nuµm]?s|sec|seconds?)\b"
)
_WORD = re.compile(r"[^\W_]+|.", re.DOTALL)
_MASK = "\0"
_MAX_LEARNED = 300


@dataclass(frozen=True)
class VaryingNames:
    """What varies in the names of one task's tests: the usual things, and whatever its own runs have shown to vary."""

    templates: tuple[tuple[str, str], ...] = ()
    """For each name that was seen to vary, the text before and after the part that did. The longest come first."""

    @classmethod
    def from_runs(cls, runs: Iterable[Sequence[Assertion]]) -> "VaryingNames":
        """Learn what varies from several runs of the same solution, such as the oracle."""
        templates = set()
        names_by_run = [{_masked(assertion.name) for assertion in run} for run in runs]
        for first, second in pairwise(names_by_run):
            others = [_WORD.findall(name) for name in sorted(second - first)[:_MAX_LEARNED]]
            if not others:
                continue
            for name in sorted(first - second)[:_MAX_LEARNED]:
                words = _WORD.findall(name)
                templates.add(max((_common_ends(words, other) for other in others), key=_length))
        templates.discard(("", ""))
        return cls(tuple(sorted(templates, key=lambda ends: (-_length(ends), ends))))

    def shape(self, name: str) -> str:
        """Return what is left of a name without the parts that vary."""
        masked = _masked(name)
        for start, end in self.templates:
            if masked.startswith(start) and masked[len(start) :].endswith(end):
                return start + _MASK + end
        return masked

    def renamed(
        self, assertions: Sequence[Assertion], expected: Sequence[str], others: Collection[str] = ()
    ) -> list[Assertion]:
        """Return the assertions, with the `expected` name given to each that differs from it only in what varies.

        An assertion takes only a name that is missing from its format, and each such name is given once, in order.
        `others` are the names of different tests, which keep them.
        """
        kept = {*expected, *others}
        reported: dict[tuple[str, str], set[str]] = defaultdict(set)
        for assertion in assertions:
            reported[assertion.channel, assertion.source].add(assertion.name)
        missing: dict[tuple[str, str], dict[str, list[str]]] = {}
        result = []
        for assertion in assertions:
            shape = "" if assertion.name in kept else self.shape(assertion.name)
            if _MASK in shape:
                key = (assertion.channel, assertion.source)
                if key not in missing:
                    missing[key] = self._by_shape(name for name in reversed(expected) if name not in reported[key])
                if missing[key][shape]:
                    assertion = assertion.model_copy(update={"name": missing[key][shape].pop()})
            result.append(assertion)
        return result

    def _by_shape(self, names: Iterable[str]) -> dict[str, list[str]]:
        by_shape = defaultdict(list)
        for name in names:
            by_shape[self.shape(name)].append(name)
        return by_shape


def _masked(name: str) -> str:
    return _LIKELY_TO_VARY.sub(_MASK, name)


def _common_ends(first: list[str], second: list[str]) -> tuple[str, str]:
    """Return the words that two names both start with, and those that they both end with."""
    start = _common_start(first, second)
    end = _common_start(first[len(start) :][::-1], second[len(start) :][::-1])
    return "".join(start), "".join(reversed(end))


def _common_start(first: list[str], second: list[str]) -> list[str]:
    for index, (word, other) in enumerate(zip(first, second, strict=False)):
        if word != other:
            return first[:index]
    return first[: len(second)]


def _length(ends: tuple[str, str]) -> int:
    return len(ends[0]) + len(ends[1])
