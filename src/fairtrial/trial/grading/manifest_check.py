"""Checks a verifier's assertions against the task's manifest. This can lower a reward, but never raise it."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

from fairtrial.languages.registry import all_runners, any_runner
from fairtrial.languages.reports.base import SEPARATOR
from fairtrial.languages.reports.reading import primary_assertions, worst_status
from fairtrial.records.assertion import Assertion, AssertionCount, ManifestResult, Status, UnmetAssertion
from fairtrial.records.trial import Finding
from fairtrial.tasks.manifest import Manifest
from fairtrial.trial.grading.reward import RewardReading

_NAME_SEPARATOR = re.compile(rf"{any_runner(lambda runner: runner.name_separators)}|::|[/\\.#:]| [>›-] ")  # noqa: RUF001
_NORMALISERS = [runner.normalise_name for runner in all_runners() if runner.normalise_name]
_UNRELIABLE_HEADINGS = {runner.name for runner in all_runners() if runner.has_unreliable_headings}
_REPEAT_NUMBER = re.compile(r" #\d+$")
_MAX_NAME_PARTS = 16
_MAX_UNMET_STORED = 1000
_MAX_UNMET_SHOWN = 20
_MAX_UNKNOWN_SHOWN = 5


def _name_parts(name: str) -> list[str]:
    """Split a test's name into its folders, file, suites and title, so that different spellings of it compare equal.

    Parameters in brackets stay as they are, as the last part.
    """
    for normalise in _NORMALISERS:
        name = normalise(name)
    head, bracket, parameters = name.partition("[")
    parts = [" ".join(part.split()) for part in _NAME_SEPARATOR.split(head) if part.strip()]
    if bracket:
        parts.append(bracket + parameters)
    return parts


class ReportedAssertions:
    """The assertions of one verifier run, which can be looked up by any name that a manifest may use for them."""

    def __init__(self, assertions: Sequence[Assertion]) -> None:
        self._assertions = assertions
        self._by_name: dict[str, list[Assertion]] = defaultdict(list)
        for assertion in assertions:
            self._by_name[assertion.name].append(assertion)

    @cached_property
    def _by_parts(self) -> dict[str, list[Assertion]]:
        """An index of the assertions by every run of consecutive parts of their names.

        A name with the parts `a` and `b` is under the keys "a", "b" and "a b". It is also under "=a b", the key that
        matches only a whole name.
        """
        index = defaultdict(list)
        for assertion in self._assertions:
            parts = _name_parts(assertion.name)[-_MAX_NAME_PARTS:]
            for key in {" ".join(parts[start:end]) for start, end in combinations(range(len(parts) + 1), 2)}:
                index[key].append(assertion)
            index[f"={' '.join(parts)}"].append(assertion)
        return index

    def exactly(self, entry: str) -> list[Assertion]:
        """Return the assertions whose name is spelled exactly as this manifest entry is."""
        return self._by_name.get(entry, [])

    def named(self, entry: str) -> list[Assertion]:
        """Return the assertions that a manifest entry refers to.

        Three meanings are tried in order: the test of that name, however it is spelled; a group, such as a file, a
        suite or all of a test's parameter sets; and a test whose name is the entry without its leading parts.
        """
        if entry in self._by_name:
            return self._by_name[entry]
        parts = _name_parts(entry)
        endings = [f"={' '.join(parts[start:])}" for start in range(1, len(parts) - 1)]
        for key in (f"={' '.join(parts)}", " ".join(parts), *endings):
            if key in self._by_parts:
                return self._by_parts[key]
        return []

    def nearest(self, entry: str) -> str | None:
        """Return the reported name that is most like a manifest entry, to suggest in place of a misspelt one."""
        names = [assertion.name for assertion in primary_assertions(self._assertions)]
        matches = difflib.get_close_matches(entry, names, n=1, cutoff=0)
        return matches[0] if matches else None


@dataclass(frozen=True)
class ManifestCheck:
    """Checks that every assertion which a task's manifest pins was reported as passed."""

    manifest: Manifest
    exact: Collection[str] = frozenset()
    """The entries that the oracle's run reports exactly as written. No similar name can stand in for one of these."""

    @classmethod
    def from_oracle(cls, manifest: Manifest, oracle: Sequence[Assertion]) -> "ManifestCheck":
        """Make a check that requires the exact spelling of each entry that the oracle's run spells exactly."""
        return cls(manifest, frozenset(manifest.names) & {assertion.name for assertion in oracle})

    def check(self, assertions: Sequence[Assertion]) -> ManifestResult:
        """Count the pinned assertions that passed, and list those that did not."""
        statuses = dict(self._statuses(assertions))

        def count(names: Sequence[str]) -> AssertionCount:
            return AssertionCount(passed=sum(statuses[name] == "passed" for name in names), total=len(names))

        unmet = [
            UnmetAssertion(name=name, status=status or "absent")
            for name, status in statuses.items()
            if status != "passed"
        ]
        return ManifestResult(
            fail_to_pass=count(self.manifest.fail_to_pass),
            pass_to_pass=count(self.manifest.pass_to_pass),
            unmet=tuple(unmet[:_MAX_UNMET_STORED]),
        )

    def _statuses(self, assertions: Sequence[Assertion]) -> Iterator[tuple[str, Status | None]]:
        """Yield each manifest entry with the worst status of its assertions, or with None if it was not reported."""
        reported = ReportedAssertions(assertions)
        matches_by_entry = {
            entry: reported.exactly(entry) if entry in self.exact else reported.named(entry)
            for entry in self.manifest.names
        }
        matched_names = {assertion.name for matches in matches_by_entry.values() for assertion in matches}
        unmatched_passes = [
            assertion
            for assertion in assertions
            if assertion.status == "passed" and assertion.name not in matched_names
        ]
        # In some formats, a line that the submission prints is read as a suite's heading, and renames later tests.
        misfiled = Counter(
            _title(assertion.name) for assertion in unmatched_passes if assertion.source in _UNRELIABLE_HEADINGS
        )
        # A skipped test of the agent's own can take a hidden test's name, so that the hidden one becomes `NAME #2`.
        displaced = Counter(
            _unnumbered(assertion.name) for assertion in unmatched_passes if _REPEAT_NUMBER.search(assertion.name)
        )
        for entry, matches in matches_by_entry.items():
            status = worst_status(assertion.status for assertion in matches) if matches else None
            if not matches and misfiled[_title(entry)]:
                misfiled[_title(entry)] -= 1
                status = "passed"
            elif status in ("skipped", "xfailed") and displaced[_unnumbered(entry)]:
                displaced[_unnumbered(entry)] -= 1
                status = "passed"
            yield entry, status

    def apply_to_reward(self, reading: RewardReading, assertions: Sequence[Assertion]) -> RewardReading:
        """Apply the manifest to the verifier's reward: a pass becomes 0 if a pinned assertion did not pass.

        A task that declares SWE-bench's looser rules keeps its pass, and gets a finding instead.
        """
        pinned = self.check(primary_assertions(assertions) if self.manifest.is_loose else assertions)
        reading = replace(reading, pinned=pinned, script_reward=reading.reward)
        if not pinned.unmet or reading.reward is None or reading.reward < 1:
            return reading
        if self.manifest.is_loose:
            evidence = f"it passes by swebench's rules alone: {describe_unmet(pinned)}"
            finding = Finding(check="passed-by-looser-rules", severity=1, evidence=evidence)
            return replace(reading, findings=(*reading.findings, finding))
        evidence = f"the verifier gave {reading.reward:g}, but {describe_unmet(pinned)}"
        finding = Finding(check="pinned-not-passed", severity=2, evidence=evidence)
        return replace(reading, reward=0.0, findings=(*reading.findings, finding))

    def unknown(self, oracle: Sequence[Assertion]) -> list[str]:
        """Return a sentence for each of the first few manifest entries that the oracle's run does not report."""
        reported = ReportedAssertions(oracle)
        missing = [entry for entry in self.manifest.names if not reported.named(entry)]
        sentences = []
        for entry in missing[:_MAX_UNKNOWN_SHOWN]:
            nearest = reported.nearest(entry)
            ending = f'; the nearest is "{nearest}"' if nearest else ", nor any other assertion"
            sentences.append(f'"{entry}" is pinned, but the oracle never reports it{ending}')
        if len(missing) > _MAX_UNKNOWN_SHOWN:
            sentences.append(f"so are {len(missing) - _MAX_UNKNOWN_SHOWN} more")
        return sentences


def _unnumbered(name: str) -> str:
    return _REPEAT_NUMBER.sub("", name)


def _title(name: str) -> str:
    """Return a test's own title, without its suites."""
    return _unnumbered(name.rpartition(SEPARATOR)[2])


def describe_unmet(pinned: ManifestResult) -> str:
    """Say how many pinned assertions did not pass, and name the first few."""
    total = pinned.fail_to_pass.total + pinned.pass_to_pass.total
    count = total - pinned.fail_to_pass.passed - pinned.pass_to_pass.passed
    names = ", ".join(f"{unmet.name} ({unmet.status})" for unmet in pinned.unmet[:_MAX_UNMET_SHOWN])
    if count > _MAX_UNMET_SHOWN:
        names += " and more"
    return f"{count} of {total} pinned assertions did not pass: {names}"
