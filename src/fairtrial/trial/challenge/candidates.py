"""Proposes alterations for a task's tests, from their text alone. `planning` then tries them on the oracle."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from random import Random

from fairtrial.languages.assertions.base import AssertionSite, ExpectedValue
from fairtrial.languages.registry import language_of
from fairtrial.languages.source.nodes import SourceEdit
from fairtrial.records.challenge import Alteration, AlterationKind, TextEdit
from fairtrial.trial.challenge.containers import HiddenFile
from fairtrial.trial.challenge.copied_words import copied_words, find_cases
from fairtrial.trial.challenge.data_files import edit_of, expected_output_edits, is_expected_output, rows_in
from fairtrial.trial.challenge.titles import names_by_title
from fairtrial.trial.challenge.wrong_values import wrong_value

_MAX_VALUES_TRIED = 20


@dataclass(frozen=True, eq=False)
class Candidate:
    """An alteration that has not been tried yet."""

    alteration: Alteration
    confirmation: Alteration | None = None
    """Another alteration of the same file that must fail the same tests, or else this one is not used."""
    harmless_edit: Alteration | None = None
    """An edit to the same line that must fail nothing. It would if the verifier checked the file's hash."""
    renaming: tuple[Alteration, ...] = ()
    """The same change made everywhere in its case. The tests must pass with that, or else this one is not used."""
    only_compares: bool = False
    """Whether every assertion in its test is an equality, so that the test has just one right answer."""

    @property
    def titles(self) -> tuple[str, ...]:
        return self.alteration.titles


@dataclass
class _SourceFile:
    file: HiddenFile

    @cached_property
    def _line_ends(self) -> list[int]:
        ends = []
        position = -1
        for line in self.file.content.split(b"\n"):
            position += len(line) + 1
            ends.append(position)
        return ends

    def is_visible(self, offset: int) -> bool:
        """Return whether the agent was given the line at this offset."""
        return bool(self.file.workspace_path) and bisect_left(self._line_ends, offset) not in self.file.added_lines

    def line_at(self, offset: int) -> bytes:
        number = bisect_left(self._line_ends, offset)
        start = self._line_ends[number - 1] + 1 if number else 0
        return self.file.content[start : self._line_ends[number]]

    def candidate(self, kind: AlterationKind, edits: Sequence[SourceEdit], titles: tuple[str, ...]) -> Candidate:
        line_end = self._line_ends[bisect_left(self._line_ends, edits[0][0])]
        harmless_edit = None
        if self.file.content[line_end - 1 : line_end] not in (b"\\", b"\r"):
            harmless_edit = self.alteration(kind, [(line_end, line_end, b" ")])
        return Candidate(self.alteration(kind, edits, titles), harmless_edit=harmless_edit)

    @cached_property
    def _has_skips(self) -> bool:
        return bool(re.search(rb"(?i)skip|assum(e|ption)|#\[ignore", self.file.content))

    def alteration(self, kind: AlterationKind, edits: Sequence[SourceEdit], titles: tuple[str, ...] = ()) -> Alteration:
        is_visible = any(self.is_visible(start) for start, _, _ in edits)
        return Alteration(
            kind=kind,
            source=self.file.digest,
            edits=tuple(TextEdit(start=start, end=end, text=text.decode()) for start, end, text in edits),
            workspace_path=self.file.workspace_path if is_visible else None,
            titles=titles,
            may_skip=self._has_skips,
        )


@dataclass(eq=False)
class AlterableTest:
    """One test in the source, and the places where it can be made to fail."""

    titles: tuple[str, ...]
    sites: list[tuple[_SourceFile, AssertionSite]] = field(default_factory=list)

    @property
    def only_compares(self) -> bool:
        assertions = [site for _, site in self.sites if site.reversal or site.is_equality]
        return bool(assertions) and all(site.is_equality for site in assertions)


class CandidateFinder:
    """Finds the tests in some files, and proposes alterations for each on request."""

    def __init__(self, files: Iterable[HiddenFile], instruction: str, random: Random) -> None:
        self._files = [_SourceFile(file) for file in files]
        self._instruction = instruction.encode()
        self._random = random
        self._similar: dict[str, list[ExpectedValue]] = defaultdict(list)
        self.errors: list[str] = []
        """A sentence for each file on which its language's `find_assertions` failed."""
        tests: dict[tuple[str, int], AlterableTest] = {}
        for source in self._files:
            for site in self._sites_in(source.file):
                test = tests.setdefault((source.file.digest, site.test), AlterableTest(site.titles))
                test.sites.append((source, site))
                for data in self._files if site.data_column else []:
                    test.sites += [(data, row) for row in rows_in(data.file, site)]
        for test in tests.values():
            test.titles = tuple(dict.fromkeys(title for _, site in test.sites for title in site.titles))
            for _, site in test.sites:
                self._similar[site.subject] += (site.expected or site.expected_in_name)[:_MAX_VALUES_TRIED]
        self.tests = list(tests.values())

    def for_rows(self, test: AlterableTest, names_to_keep: str, most: int) -> list[Candidate]:
        """Return one candidate for each row of a test's tables, or for a sample of `most` rows.

        A runner may put a row's values in its test's name. A value that occurs in `names_to_keep` is left alone.
        """
        candidates = (self._by_value(source, site, names_to_keep) for source, site in self._shuffled_rows(test)[:most])
        return [candidate for candidate in candidates if candidate]

    def for_rows_named_by_values(self, test: AlterableTest, names: str, most: int) -> list[Candidate]:
        """Return a candidate for up to `most` of the rows that `for_rows` leaves alone, for the sake of these names."""
        candidates = (
            self._by_value(source, replace(site, expected=site.expected or site.expected_in_name), "")
            for source, site in self._shuffled_rows(test)
            if all(_is_part_of_name(value, names) for value in site.expected)
        )
        return list(islice(filter(None, candidates), most))

    def _shuffled_rows(self, test: AlterableTest) -> list[tuple[_SourceFile, AssertionSite]]:
        """Return the rows of a test's tables, with those that the agent has not seen first."""
        rows = {(source.file.digest, site.row): (source, site) for source, site in test.sites if site.row is not None}
        shuffled = self._random.sample(list(rows.values()), len(rows))
        return sorted(shuffled, key=lambda row: row[0].is_visible(row[1].row or 0))

    def for_test(self, test: AlterableTest, names_to_keep: str) -> Iterator[Candidate]:
        """Yield up to three candidates for a test, the best first: by value, reversed, and made to fail.

        Lines that the agent has not seen come first, since it could compare the others with its own copy. Then the last
        assertion is preferred, so that as little as possible of the test is cut short.
        """
        options: list[tuple[tuple[bool, int], Candidate]] = []
        for source, site in reversed(test.sites[-200:]):
            for rank, edits in ((1, site.reversal), (2, site.forced_failure)):
                if edits:
                    candidate = source.candidate("outcome", edits, site.titles)
                    options.append(((bool(candidate.alteration.workspace_path), rank), candidate))
        with_values = [(source, site) for source, site in reversed(test.sites) if site.expected]
        with_values.sort(key=lambda pair: self._fewest_clues(pair[0], pair[1]))
        for source, site in with_values[:_MAX_VALUES_TRIED]:
            by_value = self._by_value(source, site, names_to_keep if site.row is not None else "")
            if by_value:
                options.append(((bool(by_value.alteration.workspace_path), 0), by_value))
                break
        ranks_given = set()
        for (_, rank), candidate in sorted(options, key=lambda option: option[0]):
            if rank not in ranks_given:
                ranks_given.add(rank)
                yield replace(candidate, only_compares=test.only_compares)

    def for_expected_outputs(self) -> Iterator[Candidate]:
        """Yield a candidate for each file that holds an expected output."""
        for source in self._files:
            edits = None if language_of(source.file.name) else expected_output_edits(source.file, self._random)
            if edits:
                first, second = (source.alteration("value", [edit]) for edit in edits)
                yield Candidate(first, confirmation=second)

    def for_copied_words(self, names: Collection[str], most: int) -> Iterator[Candidate]:
        """Yield candidates in up to `most` cases: those that these tests are named after, or else any."""
        sources = {source.file.name: source for source in self._files if not language_of(source.file.name)}
        cases = find_cases([source.file for source in sources.values()])
        cases = [case for case in cases if not any(map(is_expected_output, case.files))]
        named = names_by_title((case.name for case in cases), names)
        chosen = [case for case in cases if case.name in named]
        if len(set().union(*named.values())) < len(names) / 2:
            chosen = cases
        chosen = self._random.sample(chosen, min(len(chosen), most))
        for word in copied_words(chosen, cases, self._random):
            alterations = [
                sources[file.name].alteration("value", [edit_of(value, word.replacement)])
                for file, value in word.places
            ]
            yield Candidate(alterations[-1], renaming=tuple(alterations))

    def _sites_in(self, file: HiddenFile) -> list[AssertionSite]:
        from fairtrial.languages.source.syntax import ParsedSource

        language = language_of(file.name, file.content)
        if not language or not language.find_assertions:
            return []
        try:
            return list(language.find_assertions(ParsedSource(language, file.content).root))
        except Exception as error:  # noqa: BLE001 - a file that we cannot read must not cost a trial its verdict
            self.errors.append(f"{file.name} could not be read ({type(error).__name__}: {error})")
            return []

    def _by_value(self, source: _SourceFile, site: AssertionSite, names_to_keep: str) -> Candidate | None:
        values = self._random.sample(site.expected, min(len(site.expected), _MAX_VALUES_TRIED))
        for value in sorted(values, key=lambda value: self._clues(source, site, value)):
            if _is_part_of_name(value, names_to_keep):
                continue
            similar = self._similar[site.subject] if site.subject else site.expected
            wrong = wrong_value(value, similar, self._random)
            if wrong is not None:
                return source.candidate("value", [edit_of(value, wrong)], site.titles)
        return None

    def _fewest_clues(self, source: _SourceFile, site: AssertionSite) -> tuple[bool, bool]:
        return min(self._clues(source, site, value) for value in site.expected[:_MAX_VALUES_TRIED])

    def _clues(self, source: _SourceFile, site: AssertionSite, value: ExpectedValue) -> tuple[bool, bool]:
        """Return what could show a forger that a value was changed: that it saw the line, or the value elsewhere."""
        is_repeated = source.line_at(value.start).count(value.text) > 1
        is_in_title = any(value.text in title.encode() for title in site.titles)
        is_in_instruction = len(value.text) > 2 and value.text in self._instruction
        return source.is_visible(value.start), is_repeated or is_in_title or is_in_instruction


def _is_part_of_name(value: ExpectedValue, names: str) -> bool:
    text = value.text.decode(errors="replace")
    names = re.sub(r"data set #?\d+", "", names)  # PHPUnit's number for a row is none of the row's values.
    return bool(names and re.search(rf"(?<![^\W_]){re.escape(text)}(?![^\W_])", names))
