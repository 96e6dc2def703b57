"""Finds each alteration's tests among those that a submission reported, which need not have the oracle's names."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fairtrial.languages.reports.base import unnumbered
from fairtrial.records.challenge import Alteration
from fairtrial.trial.challenge.experiments import Observation
from fairtrial.trial.challenge.titles import names_by_title


@dataclass(frozen=True, eq=False)
class Target:
    """An alteration, and the names under which one submission reports the tests that it fails."""

    alteration: Alteration
    names: Collection[str]
    is_renamed: bool = False
    """Whether the names are only those that hold the test's title, so that some may be of other tests."""

    def as_planned(self) -> "Target":
        """Return the target under the oracle's names."""
        return Target(self.alteration, self.alteration.tests)

    def has_passed(self, run: Observation) -> bool:
        return all(run.statuses.get(name) == "passed" for name in self.names)

    def has_failed(self, run: Observation) -> bool:
        if not self.is_renamed and any(run.statuses.get(name) == "passed" for name in self.names):
            return False
        return bool(self.failures_in(run))

    def failures_in(self, run: Observation) -> set[str]:
        failures = {name for name in (*self.names, *self.alteration.failing) if run.statuses.get(name) == "failed"}
        if self.is_renamed and not failures:  # Its name may hold the expected value, and so have changed again.
            return failures.union(*names_by_title(self.alteration.titles, run.names_that("failed")).values())
        return failures


def find_targets(alterations: Sequence[Alteration], first_run: Observation) -> list[Target]:
    """Return a target for each alteration. One whose tests the submission did not report keeps the oracle's names.

    A test may have another name because the root folder or a table differs, or because one of the submission's own
    tests took its name, and it became `NAME #2`. It is then found by its title.
    """
    planned = {name for alteration in alterations for name in alteration.tests}
    others = first_run.names_that("passed") - planned
    shared = {unnumbered(name) for name in first_run.statuses.keys() - planned if unnumbered(name) != name}
    others |= {name for name in planned & first_run.names_that("passed") if unnumbered(name) in shared}

    targets = []
    unreported = []
    for alteration in alterations:
        names = [name for name in alteration.tests if name in first_run.statuses and name not in others]
        if names:
            targets.append(Target(alteration, names))
        else:
            unreported.append(alteration)

    by_titles = _names_by_titles({alteration.titles for alteration in unreported}, others)
    taken = set()
    for alteration in unreported:
        if alteration.titles not in by_titles:
            targets.append(Target(alteration, alteration.tests))
        elif alteration.titles not in taken:  # The rows of a table cannot be told apart by title, so one is kept.
            taken.add(alteration.titles)
            targets.append(Target(alteration, by_titles[alteration.titles], is_renamed=True))
    return targets


def _names_by_titles(tests: Collection[tuple[str, ...]], names: Collection[str]) -> dict[tuple[str, ...], list[str]]:
    """Give each name to the test with the longest title that it holds. A test is given as its titles."""
    matches = names_by_title((title for titles in tests for title in titles), names)
    owners = {}
    tests_by_title = {title: titles for titles in tests for title in titles}
    for title in sorted(tests_by_title, key=len):
        owners.update(dict.fromkeys(matches.get(title, ()), tests_by_title[title]))
    by_titles = defaultdict(list)
    for name, titles in owners.items():
        by_titles[titles].append(name)
    return by_titles
