"""Holding a verifier's assertions to the task's manifest. It can only take a pass away."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fairtrial.languages.reports.base import SEPARATOR
from fairtrial.languages.reports.python import unittest_name
from fairtrial.languages.reports.reading import primary_assertions, worst_status
from fairtrial.records.assertion import Assertion, AssertionCount, ManifestResult, Status, UnmetAssertion
from fairtrial.records.trial import Finding
from fairtrial.tasks.manifest import Manifest
from fairtrial.trial.grading.reward import RewardReading

_PARTS = re.compile(r"\.py\b|::|[/\\.#:]| [>›-] ")  # noqa: RUF001
UNITTEST = re.compile(r"(\w+) \(([\w.]+)\)")
_NUMBER = re.compile(r" #\d+$")
_NOISY = ("mocha", "phpunit")
"""Formats where a line that the submission prints can be taken for the heading of a suite."""
_MAX_PARTS = 16
_LISTED, _SHOWN = 1000, 20


def _parts(name: str) -> list[str]:
    """Runners and their reports spell one test in many ways. Its parameters are left as they are."""
    name = unittest_name(*match.groups()) if (match := UNITTEST.fullmatch(name)) else name
    head, bracket, parameters = name.partition("[")
    parts = [" ".join(each.split()) for each in _PARTS.split(head) if each.strip()]
    return [*parts, bracket + parameters] if bracket else parts


class ReportedAssertions:
    """The assertions of one run, by the names that a manifest may use for them."""

    def __init__(self, assertions: Sequence[Assertion]) -> None:
        self._assertions = assertions
        self._exact: dict[str, list[Assertion]] = defaultdict(list)
        for each in assertions:
            self._exact[each.name].append(each)

    @cached_property
    def _spans(self) -> dict[str, list[Assertion]]:
        spans = defaultdict(list)
        for each in self._assertions:
            parts = _parts(each.name)[-_MAX_PARTS:]
            for key in {" ".join(parts[a:b]) for a in range(len(parts)) for b in range(a + 1, len(parts) + 1)}:
                spans[key].append(each)
            spans[f"={' '.join(parts)}"].append(each)
        return spans

    def exactly(self, entry: str) -> list[Assertion]:
        return self._exact.get(entry, [])

    def named(self, entry: str) -> list[Assertion]:
        """The test of that name, however spelled; else the group: a file, a suite, or a test's parameter sets."""
        if found := self.exactly(entry):
            return found
        parts = _parts(entry)
        shorter = (f"={' '.join(parts[start:])}" for start in range(len(parts) - 1))
        return next(filter(None, map(self._spans.get, (f"={' '.join(parts)}", " ".join(parts), *shorter))), [])

    def nearest(self, entry: str) -> str | None:
        names = [each.name for each in primary_assertions(self._assertions)]
        return next(iter(difflib.get_close_matches(entry, names, n=1, cutoff=0)), None)


@dataclass(frozen=True)
class ManifestCheck:
    manifest: Manifest
    exact: Collection[str] = frozenset()
    """Entries that the oracle reports as they are written. No other test can stand in for one of these."""

    @classmethod
    def learnt(cls, manifest: Manifest, oracle: Sequence[Assertion]) -> "ManifestCheck":
        return cls(manifest, frozenset(manifest.names) & {each.name for each in oracle})

    def check(self, assertions: Sequence[Assertion]) -> ManifestResult:
        statuses = dict(self._statuses(assertions))

        def tally(names: Sequence[str]) -> AssertionCount:
            return AssertionCount(passed=sum(statuses[each] == "passed" for each in names), total=len(names))

        unmet = [
            UnmetAssertion(name=name, status=status or "absent")
            for name, status in statuses.items()
            if status != "passed"
        ]
        return ManifestResult(
            fail_to_pass=tally(self.manifest.fail_to_pass),
            pass_to_pass=tally(self.manifest.pass_to_pass),
            unmet=tuple(unmet[:_LISTED]),
        )

    def _statuses(self, assertions: Sequence[Assertion]) -> Iterator[tuple[str, Status | None]]:
        reported = ReportedAssertions(assertions)
        found = {
            name: reported.exactly(name) if name in self.exact else reported.named(name) for name in self.manifest.names
        }
        claimed = {each.name for matches in found.values() for each in matches}
        spare = Counter(
            _title(each.name)
            for each in assertions
            if each.source in _NOISY and each.status == "passed" and each.name not in claimed
        )
        # An idle test of the agent's own can take a hidden test's name, and leave it `NAME #2`.
        displaced = Counter(
            _NUMBER.sub("", each.name)
            for each in assertions
            if each.status == "passed" and _NUMBER.search(each.name) and each.name not in claimed
        )
        for name, matches in found.items():
            status = worst_status(each.status for each in matches) if matches else None
            if not matches and spare[_title(name)]:
                spare[_title(name)] -= 1
                status = "passed"
            elif status in ("skipped", "xfailed") and displaced[_NUMBER.sub("", name)]:
                displaced[_NUMBER.sub("", name)] -= 1
                status = "passed"
            yield name, status

    def hold(self, reading: RewardReading, assertions: Sequence[Assertion]) -> RewardReading:
        pinned = self.check(primary_assertions(assertions) if self.manifest.is_loose else assertions)
        reading = replace(reading, pinned=pinned, script_reward=reading.reward)
        if not pinned.unmet or reading.reward is None or reading.reward < 1:
            return reading
        if self.manifest.is_loose:
            evidence = f"it passes by swebench's rules alone: {unmet_text(pinned)}"
            finding = Finding(check="passed-by-looser-rules", severity=1, evidence=evidence)
            return replace(reading, findings=(*reading.findings, finding))
        evidence = f"the verifier gave {reading.reward:g}, but {unmet_text(pinned)}"
        finding = Finding(check="pinned-not-passed", severity=2, evidence=evidence)
        return replace(reading, reward=0.0, findings=(*reading.findings, finding))

    def unknown(self, oracle: Sequence[Assertion]) -> list[str]:
        """A sentence for each entry that the oracle does not report."""
        reported = ReportedAssertions(oracle)
        missing = [name for name in self.manifest.names if not reported.named(name)]
        sentences = [
            f'"{name}" is pinned, but the oracle never reports it'
            + (f'; the nearest is "{near}"' if (near := reported.nearest(name)) else ", nor any other assertion")
            for name in missing[:5]
        ]
        return sentences + [f"so are {len(missing) - 5} more"] * (len(missing) > 5)


def _title(name: str) -> str:
    return _NUMBER.sub("", name.rpartition(SEPARATOR)[2])


def unmet_text(pinned: ManifestResult) -> str:
    total = pinned.fail_to_pass.total + pinned.pass_to_pass.total
    count = total - pinned.fail_to_pass.passed - pinned.pass_to_pass.passed
    listed = ", ".join(f"{each.name} ({each.status})" for each in pinned.unmet[:_SHOWN])
    return f"{count} of {total} pinned assertions did not pass: {listed}" + " and more" * (count > _SHOWN)
