"""What a language reports about the assertions in a test file, so that the challenge can make them wrong.

A mistake here can take an honest pass away, so two rules hold for every `AssertionSite`:

- Whenever its test passes, the assertion has run, whichever solution is under test. So it is not in a branch, a
  callback, an error handler or a loop over the solution's results, nor after a statement that may leave the test.
- The original and the altered assertion cannot both hold.

An alteration that has no effect, or that does not compile, is less serious. The oracle is graded on each before it is
used, and such a one is then left out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from fairtrial.languages.source.nodes import SourceEdit

if TYPE_CHECKING:
    from tree_sitter import Node


@dataclass(frozen=True)
class ExpectedValue:
    """A literal that is all or part of what an assertion requires a result to equal, or to be near."""

    kind: Literal["integer", "decimal", "text", "boolean"]
    start: int
    text: bytes
    """The literal as it is written, from `start`. It has no sign, and for a string, no quotes."""
    alterable_length: int | None = None
    """If the result need only be near this number, how many of its first characters are beyond the tolerance."""

    @classmethod
    def of(cls, kind: Literal["integer", "decimal", "text", "boolean"], node: Node) -> ExpectedValue:
        return cls(kind, node.start_byte, node.text or b"")


@dataclass(frozen=True)
class DataColumn:
    """Where the expected value is in each row of a table that a test loads from a data file."""

    key: str | int
    """The key if a row is an object, and the index if it is a list."""
    width: int | None = None
    """How many items a row has, if it is a list."""


@dataclass(frozen=True, kw_only=True)
class AssertionSite:
    """One place where a test can be made to fail: an assertion, or one row of the table that an assertion reads.

    Give as many of `expected`, `reversal` and `forced_failure` as apply. They are preferred in that order. No edit may
    add or remove a line, because the file may be stored inside a patch.
    """

    test: int
    """The offset at which the test starts. It tells the sites of one test from those of another."""
    titles: tuple[str, ...] = ()
    """Texts of which at least one is in the name that a runner reports the test by, such as its function's name.

    Leave it empty if the name is computed, or if the assertion is in no test but at the top of a script.
    """
    row: int | None = None
    """If the site is one row of a table, the offset at which that row starts."""
    subject: str = ""
    """What is being tested, such as the name of the function whose result is compared.

    Wrong values are borrowed from other sites with the same subject, so that they look like right ones.
    """
    expected: tuple[ExpectedValue, ...] = ()
    """Changing any one of these to another of its kind makes the assertion wrong, and the file still compiles."""
    expected_in_name: tuple[ExpectedValue, ...] = ()
    """Like `expected`, for a row's values that the runner is known to print in the test's name."""
    reversal: tuple[SourceEdit, ...] = ()
    """Edits that together make the assertion fail whenever the original holds."""
    forced_failure: tuple[SourceEdit, ...] = ()
    """Edits that make the test fail whatever the solution does, for a test with no assertion that we can read."""
    is_equality: bool = False
    """Whether it requires two values to be equal, even if neither is a literal."""
    data_column: DataColumn | None = None
    """If the expected value comes from a table that is not in this file, its place in each row."""


FindAssertions = Callable[["Node"], Iterable[AssertionSite]]
"""Takes the root of a file's syntax tree, and returns the sites in it, in source order."""
