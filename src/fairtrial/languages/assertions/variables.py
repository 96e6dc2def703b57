"""Tracks the variables and tables that carry an expected value to its assertion.

A literal in a variable may be changed only if the variable is used for nothing else. Were it also an input, the result
would change with it, and the altered assertion might still hold.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fairtrial.languages.assertions.base import ExpectedValue

if TYPE_CHECKING:
    from tree_sitter import Node

CellKey = str | int
"""A field's name, or an index."""
CellPath = tuple[CellKey, ...]
"""The keys that lead from a table's row to one of its cells. With none, it is the whole row."""

ROW_KEY: CellPath = ("the row's key",)
"""The path of the key that a row is stored under, in a table that is a map."""


@dataclass(frozen=True)
class TableRow:
    node: Node
    key: Node | None = None
    parsed: Mapping[CellPath, ExpectedValue] = field(default_factory=dict)
    """For a row that is one string, such as a line of CSV: the values in it."""


@dataclass(eq=False)
class CaseTable:
    """The cases that a loop or a parameterised test goes through."""

    rows: Sequence[TableRow] = ()
    variable: TrackedVariable | None = None
    """The variable that holds the table, if it is not written in place."""
    other_keys: Mapping[CellKey, CellKey] = field(default_factory=dict)
    """The other key that a row may give a cell: the index of a named field, or the name of a position."""
    printed: set[CellKey] = field(default_factory=set)
    """The columns that are part of the test's name."""
    is_loaded: bool = False
    """Whether the rows are in a JSON file."""
    width: int | None = None
    """How many items the test takes from each row, if rows are lists."""


@dataclass(eq=False)
class TrackedVariable:
    """A variable that holds `value`, or else the cell at `path` in each row of `table`."""

    name: str
    block: Node
    """The code that can use it."""
    value: Node | None = None
    is_collection: bool = False
    """Whether `value` is a list or a map, whose length stays the same when a literal in it is changed."""
    table: CaseTable | None = None
    path: CellPath = ()
    loops: int = 0
    """How many loops go through it."""


class NameUses:
    """Every place where a file uses each name, and which of those places are known to be harmless."""

    def __init__(self) -> None:
        self._offsets: dict[str, list[int]] = defaultdict(list)
        self._keys: dict[int, CellKey] = {}
        self._harmless: set[int] = set()
        self._measured: set[int] = set()
        self._answers: dict[tuple[str, int, bool, CellKey | None], bool] = {}

    def add(self, name: str, offset: int) -> None:
        """Record a use. They must be added in source order."""
        self._offsets[name].append(offset)

    def set_key(self, offset: int, key: CellKey) -> None:
        """Record that the use at an offset reads only one field of its variable."""
        self._keys[offset] = key

    def set_measured(self, offset: int) -> None:
        """Record that the use at an offset reads only its variable's length."""
        self._measured.add(offset)

    def allow(self, offset: int) -> None:
        """Record that the use at an offset cannot pass its variable's value to the solution."""
        self._harmless.add(offset)

    def are_harmless(self, variable: TrackedVariable, key: CellKey | None = None) -> bool:
        """Return whether every use of a variable, or of one of its fields, is allowed. Ask once its block is read."""
        question = (variable.name, variable.block.id, variable.is_collection, key)
        if question not in self._answers:
            offsets = self._offsets[variable.name]
            first = bisect_left(offsets, variable.block.start_byte)
            last = bisect_left(offsets, variable.block.end_byte)
            self._answers[question] = all(self._is_harmless(offset, variable, key) for offset in offsets[first:last])
        return self._answers[question]

    def _is_harmless(self, offset: int, variable: TrackedVariable, key: CellKey | None) -> bool:
        if variable.is_collection and offset in self._measured:
            return True
        reads_another_field = key is not None and self._keys.get(offset, key) != key
        return reads_another_field or offset in self._harmless
