"""The questions about a test file's syntax that `finder.py` asks, and that each language answers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from fairtrial.languages.assertions.base import ExpectedValue
from fairtrial.languages.assertions.literals import children, field, number_or_boolean, string_value, word
from fairtrial.languages.assertions.variables import CellKey, CellPath, TableRow
from fairtrial.languages.source.nodes import SourceEdit, text_of

if TYPE_CHECKING:
    from tree_sitter import Node


@dataclass(frozen=True)
class ParsedAssertion:
    """A statement that fails its test unless something holds."""

    sides: Sequence[Node] = ()
    """The expressions that must each equal something else, exactly unless there is a `tolerance`."""
    reversal: tuple[SourceEdit, ...] = ()
    messages: Sequence[Node] = ()
    """The code that only describes a failure."""
    actual: Node | None = None
    """The result that is checked, if it is not among `sides`."""
    is_loose: bool = False
    """Whether the comparison converts between types."""
    tolerance: float | None = None
    """How far apart the sides may be, if they need only be near."""


@dataclass(frozen=True)
class NameBinding:
    """A name that a statement gives a value to."""

    name: Node
    value: Node
    is_new: bool = True


@dataclass(frozen=True)
class RowLoop:
    """A loop through the items of a collection."""

    collection: Node
    names: Sequence[tuple[Node, CellPath]]
    """The loop's variables, each with the part of an item that it holds."""
    body: Node
    row_expression: str = ""
    """How else the body may refer to the current item, such as `want[i]`."""


class LanguageSyntax:
    """One test file, and what its language's node types mean."""

    name_types: ClassVar[tuple[str, ...]] = ("identifier",)
    string_types: ClassVar[tuple[str, ...]]
    block_types: ClassVar[tuple[str, ...]] = ("block",)
    function_types: ClassVar[tuple[str, ...]]
    loop_types: ClassVar[tuple[str, ...]]
    switch_types: ClassVar[tuple[str, ...]] = ()
    """The node types, besides loops, that a `break` ends."""
    call_types: ClassVar[tuple[str, ...]] = ("call_expression",)
    leaving_calls: ClassVar[re.Pattern[str]]
    """Matches the name, with its receiver, of a call after which a test may stop and still not fail."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self.text = b" " * root.start_byte + text_of(root)

    def statements(self, block: Node) -> list[Node]:
        return children(block)

    def assertion(self, statement: Node) -> ParsedAssertion | None:
        """Read a statement that is an assertion."""
        raise NotImplementedError

    def bindings(self, statement: Node) -> Iterable[NameBinding]:
        raise NotImplementedError

    def loop(self, statement: Node) -> RowLoop | None:
        raise NotImplementedError

    def inner_block(self, statement: Node) -> Node | None:
        """Return the block that a statement always runs, and whose failures it does not catch."""
        return statement if statement.type in self.block_types else None

    def taken_branches(self, previous: Node, statement: Node) -> list[Node] | None:
        """If a statement is an `if` whose condition the one before it has asserted, return what it then runs."""
        return None

    def literal(self, node: Node) -> ExpectedValue | None:
        if node.type in self.string_types:
            return string_value(node)
        return number_or_boolean(node)

    def parts(self, node: Node) -> Sequence[Node]:
        """Return the expressions that a value is built from in a way that the solution has no say in."""
        raise NotImplementedError

    def rows(self, node: Node) -> list[TableRow]:
        """Return the items of a collection that is written out in full."""
        raise NotImplementedError

    def cells(self, row: Node) -> dict[CellKey, Node]:
        """Return the parts of a list or a record that is written out in full."""
        raise NotImplementedError

    def member(self, node: Node) -> tuple[Node, CellKey] | None:
        """Split an expression such as `row.want` or `row[1]` into its owner and its key."""
        raise NotImplementedError

    def callee(self, call: Node) -> str:
        """Return what a call calls, with its receiver, or nothing if that is a long expression."""
        return word(field(call, "function"))

    def arguments(self, call: Node) -> list[Node]:
        return children(field(call, "arguments"))

    def statement_call(self, statement: Node) -> Node | None:
        """Return the call that a statement consists of, if the test waits for it to finish."""
        inside = children(statement) if statement.type == "expression_statement" else [statement]
        if inside and inside[0].type in self.call_types:
            return inside[0]
        return None

    def defined_function(self, node: Node) -> tuple[str, Node] | None:
        """If a node defines a function that tests can call, return the name that `helper_name` gives, and its node."""
        name = field(node, "name") if node.type in self.function_types else None
        return (word(name), node) if name else None

    def helper_name(self, call: Node) -> str:
        return self.callee(call)

    def parameters(self, function: Node) -> list[tuple[Node, CellPath]]:
        """Return the names that a function's parameters bind, each with its path from the list of arguments."""
        names = [field(parameter, "name") for parameter in children(field(function, "parameters"))]
        return [(name, (index,)) for index, name in enumerate(names) if name]

    def is_exit(self, node: Node) -> bool:
        """Return whether a node may end the function that it is in."""
        return node.type in ("return", "goto")

    def is_failing_branch(self, node: Node) -> bool:
        """Return whether the test has already failed by the time that it leaves this code."""
        return False

    def names_in_string(self, node: Node) -> Iterable[tuple[str, int]]:
        """Return the variables that a node uses without the syntax tree showing them, each with its offset."""
        return ()

    def is_coerced(self, value: ExpectedValue) -> bool:
        """Return whether, besides numeric strings, a loose comparison can confuse this value with another."""
        return False

    def forced_failure(self, statement: Node, failure: str) -> tuple[SourceEdit, ...]:
        return ((statement.start_byte, statement.start_byte, f"{failure}; ".encode()),)
