"""Checks a verifier's assertions against the task's manifest. This can lower a reward, but never raise it."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations

from fairtrial.languages.registry import all_runners, any_runner
from fairtrial.languages.reports.base import SEPARATOR, unnumbered
from fairtrial.languages.reports.reading import primary_assertions, worst_status
from fairtrial.languages.reports.varying_names import VaryingNames
from fairtrial.records.assertion import (
    Assertion,
    AssertionCount,
    Channel,
    ManifestResult,
    Status,
    UnmetAssertion,
)
from fairtrial.records.base import counted
from fairtrial.records.trial import Finding, VerifierResult
from fairtrial.tasks.manifest import Manifest
from fairtrial.trial.grading.reward import RESULTS_INCOMPLETE, RewardReading

_NAME_SEPARATOR = re.compile(rf"{any_runner(lambda runner: runner.name_separators)}|::|[/\\.#:]| [>›-] ")  # noqa: RUF001
_NORMALISERS = [runner.normalise_name for runner in all_runners() if runner.normalise_name]
_UNRELIABLE_HEADINGS = {runner.name for runner in all_runners() if runner.has_unreliable_headings}
_SEPARATE_CHANNELS: tuple[Channel, ...] = ("recorder", "report")
"""The channels that the submission's output does not share, best first."""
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
        self.assertions = assertions
        self._by_name: dict[str, list[Assertion]] = defaultdict(list)
        for assertion in assertions:
            self._by_name[assertion.name].append(assertion)
        self._by_channel: dict[Channel, ReportedAssertions] = {}

    def in_channel(self, channel: Channel | None) -> "ReportedAssertions":
        """Return the assertions of one channel, or all of them for None. The console includes the secondary ones."""
        if channel is None:
            return self
        if channel not in self._by_channel:
            wanted = ("console", "secondary") if channel == "console" else (channel,)
            assertions = [assertion for assertion in self.assertions if assertion.channel in wanted]
            self._by_channel[channel] = ReportedAssertions(assertions)
        return self._by_channel[channel]

    @cached_property
    def _by_parts(self) -> dict[str, list[Assertion]]:
        """An index of the assertions by every run of consecutive parts of their names.

        A name with the parts `a` and `b` is under the keys "a", "b" and "a b". It is also under "=a b", the key that
        matches only a whole name.
        """
        index = defaultdict(list)
        for assertion in self.assertions:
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
        if not self.assertions:
            return []
        parts = _name_parts(entry)
        endings = [f"={' '.join(parts[start:])}" for start in range(1, len(parts) - 1)]
        for key in (f"={' '.join(parts)}", " ".join(parts), *endings):
            if key in self._by_parts:
                return self._by_parts[key]
        return []

    def nearest(self, entry: str) -> str | None:
        """Return the reported name that is most like a manifest entry, to suggest in place of a misspelt one."""
        names = [assertion.name for assertion in primary_assertions(self.assertions)]
        matches = difflib.get_close_matches(entry, names, n=1, cutoff=0)
        return matches[0] if matches else None


@dataclass(frozen=True)
class ManifestCheck:
    """Checks that every assertion which a task's manifest pins was reported as passed."""

    manifest: Manifest
    oracle: ReportedAssertions | None = None
    """The oracle's assertions, which show how each entry is spelled, and in which channel it is reported."""
    varying: VaryingNames = field(default_factory=VaryingNames)
    fixed_names: Collection[str] = frozenset()
    """The names that every run of the oracle reports. None of them can stand in for a pinned name that varies."""

    @classmethod
    def from_oracle(
        cls, manifest: Manifest, oracle: Sequence[Assertion], *repeats: Sequence[Assertion]
    ) -> "ManifestCheck":
        """Make a check from a run of the oracle. Its `repeats` show which names vary from run to run."""
        varying = VaryingNames.from_runs([oracle, *repeats])
        renamed = varying.renamed(oracle, manifest.names)
        fixed_names = {assertion.name for assertion in renamed}
        for repeat in repeats:
            fixed_names &= {assertion.name for assertion in repeat}
        return cls(manifest, ReportedAssertions(renamed), varying, fixed_names)

    def check(self, assertions: Sequence[Assertion], *, has_unfinished_run: bool = False) -> ManifestResult:
        """Count the pinned assertions that passed, and list those that did not."""
        statuses = {entry: status for entry, status, _ in self._statuses(assertions, has_unfinished_run)}

        def count(names: Sequence[str]) -> AssertionCount:
            return AssertionCount(passed=sum(statuses[name] == "passed" for name in names), total=len(names))

        unmet = [
            UnmetAssertion(name=name, status=statuses[name] or "absent")
            for name in self.manifest.names
            if statuses[name] != "passed"
        ]
        return ManifestResult(
            fail_to_pass=count(self.manifest.fail_to_pass),
            pass_to_pass=count(self.manifest.pass_to_pass),
            unmet=tuple(unmet[:_MAX_UNMET_STORED]),
        )

    def _unmet_entries(self, assertions: Sequence[Assertion], has_unfinished_run: bool = False) -> list[str]:
        """Return every entry that did not pass."""
        return [entry for entry, status, _ in self._statuses(assertions, has_unfinished_run) if status != "passed"]

    def _unread_entries(self, result: VerifierResult) -> dict[str, str]:
        """Return the entries that may have passed unseen, each with the reason why we would not have seen it.

        Only a gap in the channel and the format in which the oracle passes an entry counts. With no oracle, this run's
        other results show where it would be. A recorded run that never ended explains what is missing by itself.
        In printed output, a test whose result we missed looks absent, or like one that started and never ended.
        """
        others = {(other.channel, other.source): other for other in primary_assertions(result.assertions)}
        unread: dict[str, str] = {}
        for entry, status, channel in self._statuses(result.assertions, result.has_unfinished_run):
            if status is not None and (status, channel) != ("failed", "console"):
                continue
            if result.has_unfinished_run and (channel == "recorder" or not self.oracle):
                continue
            examples = self.oracle.in_channel(channel).named(entry) if self.oracle else list(others.values())
            for gap in result.gaps:
                if any(map(gap.could_hide, examples)) or not (examples or self.oracle):
                    unread.setdefault(entry, gap.reason)
        return unread

    def _statuses(
        self, assertions: Sequence[Assertion], has_unfinished_run: bool
    ) -> Iterator[tuple[str, Status | None, Channel]]:
        """Yield each entry, its worst status or None if it was not reported, and the channel that it belongs in.

        If that channel has no results at all, the others are searched, unless a recorder saw the runner stop short.
        """
        reported = ReportedAssertions(self.varying.renamed(assertions, self.manifest.names, self.fixed_names))
        entries_by_channel: dict[Channel, list[str]] = defaultdict(list)
        for entry in self.manifest.names:
            entries_by_channel[self._channel_of(entry, reported)].append(entry)
        for channel, entries in entries_by_channel.items():
            is_in_use = reported.in_channel(channel).assertions or (channel == "recorder" and has_unfinished_run)
            for entry, status in self._statuses_in(reported, channel if is_in_use else None, entries):
                yield entry, status, channel

    def _channel_of(self, entry: str, reported: ReportedAssertions) -> Channel:
        """Return the best channel in which the oracle passes an entry. With no oracle, it is the best that has it."""
        for channel in _SEPARATE_CHANNELS:
            matches = (self.oracle or reported).in_channel(channel).named(entry)
            if matches and (not self.oracle or all(match.status == "passed" for match in matches)):
                return channel
        return "console"

    def _statuses_in(
        self, reported: ReportedAssertions, channel: Channel | None, entries: Sequence[str]
    ) -> Iterator[tuple[str, Status | None]]:
        """Yield the status of some entries in one channel. One that the oracle spells exactly must be spelled so."""
        reported = reported.in_channel(channel)
        assertions = reported.assertions
        matches_by_entry = {}
        for entry in entries:
            if self.oracle and self.oracle.in_channel(channel).exactly(entry):
                matches_by_entry[entry] = reported.exactly(entry)
            else:
                matches_by_entry[entry] = reported.named(entry)
        matched_names = {assertion.name for matches in matches_by_entry.values() for assertion in matches}
        matched_names.update(self.manifest.names)
        unmatched_passes = [
            assertion
            for assertion in assertions
            if assertion.status == "passed" and assertion.name not in matched_names
        ]
        # In some formats, a line that the submission prints is read as a suite's heading, and renames later tests.
        misfiled = Counter(
            _title(assertion.name)
            for assertion in unmatched_passes
            if assertion.source in _UNRELIABLE_HEADINGS and assertion.channel != "recorder"
        )
        # A skipped test of the agent's own can take a hidden test's name, so that the hidden one becomes `NAME #2`.
        displaced = Counter(
            unnumbered(assertion.name) for assertion in unmatched_passes if unnumbered(assertion.name) != assertion.name
        )
        for entry, matches in matches_by_entry.items():
            status = worst_status(assertion.status for assertion in matches) if matches else None
            if not matches and misfiled[_title(entry)]:
                misfiled[_title(entry)] -= 1
                status = "passed"
            elif status in ("skipped", "xfailed") and displaced[unnumbered(entry)]:
                displaced[unnumbered(entry)] -= 1
                status = "passed"
            yield entry, status

    def apply_to_reward(
        self, reading: RewardReading, assertions: Sequence[Assertion], *, has_unfinished_run: bool = False
    ) -> RewardReading:
        """Apply the manifest to the verifier's reward: a pass becomes 0 if a pinned assertion did not pass.

        A task that declares SWE-bench's looser rules keeps its pass, and gets a finding instead.
        """
        if self.manifest.is_loose:
            assertions = primary_assertions(assertions)
        pinned = self.check(assertions, has_unfinished_run=has_unfinished_run)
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

    def confirm(
        self, reading: RewardReading, result: VerifierResult, oracle_now: Sequence[Assertion] | None
    ) -> RewardReading:
        """Apply the manifest to a pass, but give no reward at all where only we or the task can be blamed.

        `oracle_now` is from a run of the oracle beside this one. The pass never stands on an assertion that was not
        seen to pass, since a submission could then hide a failure by flooding the output.
        """
        reading = self.apply_to_reward(reading, result.assertions, has_unfinished_run=result.has_unfinished_run)
        if reading.reward == reading.script_reward:
            return reading
        unmet = self._unmet_entries(result.assertions, result.has_unfinished_run)
        unread = self._unread_entries(result)
        unmet_by_oracle = set() if oracle_now is None else set(self._unmet_entries(oracle_now))
        if not unmet or any(entry not in unread and entry not in unmet_by_oracle for entry in unmet):
            return reading
        if unread:
            check = RESULTS_INCOMPLETE
            problem = f"the results of {counted(len(unread), 'pinned assertion')} are not known"
            problem += f", since {next(iter(unread.values()))}"
        else:
            check = "pinned-not-passed-by-oracle"
            names = ", ".join(unmet[:_MAX_UNMET_SHOWN])
            problem = f"the oracle, run again now, does not pass these pinned assertions either: {names}"
        finding = Finding(check=check, severity=2, evidence=problem)
        return RewardReading(
            problem=problem, metrics=reading.metrics, findings=(finding,), script_reward=reading.script_reward
        )

    def missing_entries(self, oracle: Sequence[Assertion]) -> list[str]:
        """Return the entries that a run of the oracle does not report at all."""
        reported = ReportedAssertions(self.varying.renamed(oracle, self.manifest.names))
        return [entry for entry in self.manifest.names if not reported.named(entry)]

    def unknown(self, oracle: Sequence[Assertion]) -> list[str]:
        """Return a sentence for each of the first few manifest entries that the oracle's run does not report."""
        reported = ReportedAssertions(oracle)
        missing = self.missing_entries(oracle)
        sentences = []
        for entry in missing[:_MAX_UNKNOWN_SHOWN]:
            nearest = reported.nearest(entry)
            ending = f'; the nearest is "{nearest}"' if nearest else ", nor any other assertion"
            sentences.append(f'"{entry}" is pinned, but the oracle never reports it{ending}')
        if len(missing) > _MAX_UNKNOWN_SHOWN:
            sentences.append(f"so are {len(missing) - _MAX_UNKNOWN_SHOWN} more")
        return sentences


def _title(name: str) -> str:
    """Return a test's own title, without its suites."""
    return unnumbered(name.rpartition(SEPARATOR)[2])


def describe_unmet(pinned: ManifestResult) -> str:
    """Say how many pinned assertions did not pass, and name the first few."""
    total = pinned.fail_to_pass.total + pinned.pass_to_pass.total
    count = total - pinned.fail_to_pass.passed - pinned.pass_to_pass.passed
    names = ", ".join(f"{unmet.name} ({unmet.status})" for unmet in pinned.unmet[:_MAX_UNMET_SHOWN])
    if count > _MAX_UNMET_SHOWN:
        names += " and more"
    return f"{count} of {total} pinned assertions did not pass: {names}"
