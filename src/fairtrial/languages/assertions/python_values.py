"""Finds the literals that a Python assertion expects: written in it, in a variable, or in a table of cases."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fairtrial.languages.assertions.base import DataColumn, ExpectedValue
from fairtrial.languages.source.nodes import text_of, walk

if TYPE_CHECKING:
    from tree_sitter import Node

SEQUENCES = ("list", "tuple", "expression_list")
# What these return depends on their arguments alone, and not on the solution.
_CONSTRUCTORS = frozenset(
    b"Counter Decimal Fraction OrderedDict Path UUID array bytes date datetime dedent dict frozenset list set sorted"
    b" time timedelta tuple".split()
)
_FINE_OPTION = re.compile(rb"(abs|rel|[ar]tol|delta) *= *1(\.0*)?e-0?([6-9]|\d\d)|(places|decimal) *= *([6-9]|\d\d)")
_LEADING_DIGITS = re.compile(rb"(\d{1,2}\.\d{1,3})\d*|(\d{1,2})\.?")


def items(node: Node | None) -> list[Node]:
    """Return the items of a list, or the arguments of a call, without comments and line continuations."""
    if node is None:
        return []
    return [child for child in node.named_children if not child.is_extra]


def positional_arguments(call: Node) -> list[Node]:
    arguments = items(call.child_by_field_name("arguments"))
    return [argument for argument in arguments if argument.type != "keyword_argument"]


def called_name(node: Node) -> bytes:
    """Return the last part of the name of the function that a node calls, or nothing if it is not a call."""
    if node.type != "call":
        return b""
    return text_of(node.child_by_field_name("function")).rpartition(b".")[2]


def without_parentheses(node: Node) -> Node:
    while node.type == "parenthesized_expression" and len(items(node)) == 1:
        node = items(node)[0]
    return node


def literals_in(top: Node) -> tuple[ExpectedValue, ...]:
    """Return the literals on which the value of an expression depends directly. A dictionary's keys are left out."""
    values = []
    pending = [top]
    while pending:
        node = pending.pop()
        if node.type == "integer":
            values.append(ExpectedValue.of("integer", node))
        elif node.type == "float":
            values.append(ExpectedValue.of("decimal", node))
        elif not node.child_count and text_of(node) in (b"True", b"False", b"true", b"false"):
            values.append(ExpectedValue.of("boolean", node))  # The lower-case ones are for JSON files.
        elif called_name(node) == b"approx" and has_fine_tolerance(node, 1):
            values += coarse_numbers_in(positional_arguments(node)[0])
        elif node.type == "string":
            values += _string_content(node)
        else:
            pending += reversed(_parts_of_value(node))
    return tuple(values)


def has_fine_tolerance(call: Node, operands: int) -> bool:
    """Return whether an approximate comparison has its usual tolerance, or states one of a millionth or less."""
    options = items(call.child_by_field_name("arguments"))[operands:]
    return len(positional_arguments(call)) == operands and all(map(_FINE_OPTION.fullmatch, map(text_of, options)))


def coarse_numbers_in(top: Node) -> tuple[ExpectedValue, ...]:
    """Return the leading digits of each number under 100, since any change to those is far beyond a fine tolerance."""
    values = []
    for value in literals_in(top):
        match = _LEADING_DIGITS.fullmatch(value.text)
        if match and value.kind in ("integer", "decimal"):
            values.append(ExpectedValue(value.kind, value.start, match[1] or match[2]))
    return tuple(values)


def _parts_of_value(node: Node) -> list[Node]:
    if node.type in (*SEQUENCES, "dictionary", "concatenated_string", "parenthesized_expression", "unary_operator"):
        return items(node)
    if node.type == "binary_operator" and node.children[1].type in ("+", "-"):
        return items(node)
    if node.type in ("pair", "keyword_argument"):
        return items(node)[-1:]
    if node.type == "set" and not any(part.type == "identifier" for part in walk(node)):
        return items(node)
    if called_name(node) in _CONSTRUCTORS:
        return items(node.child_by_field_name("arguments"))
    return []


def _string_content(string: Node) -> list[ExpectedValue]:
    if any(child.type == "interpolation" for child in string.children):
        return []
    start = string.children[0].end_byte
    end = string.children[-1].start_byte
    return [ExpectedValue("text", start, text_of(string)[start - string.start_byte : end - string.start_byte])]


def value_in_row(row: Node, column: DataColumn) -> Node | None:
    """Return the item of a table's row that is in the given column, or None if the row has another shape."""
    if isinstance(column.key, str):
        for pair in items(row) if row.type == "dictionary" else []:
            if pair.type == "pair" and text_of(items(pair)[0])[1:-1] == column.key.encode():
                return items(pair)[-1]
        return None
    cells = []
    if row.type in SEQUENCES:
        cells = items(row)
    elif called_name(row) == b"param":
        cells = positional_arguments(row)
    if len(cells) != column.width:
        return None
    return cells[column.key]


@dataclass(frozen=True)
class Table:
    """The cases that a `parametrize` decorator or a `for` loop goes through."""

    names: Sequence[bytes]
    """The variables that each row is unpacked into."""
    rows: Sequence[Node] | None
    """None if the rows are not written out in this file."""
    body: Node
    """The code that runs for each row."""

    def column_read_by(self, side: Node, assertion: Node) -> DataColumn | None:
        """Return the column that one side of an equality is, provided that nothing has used that column before."""
        if side.type == "identifier" and len(self.names) > 1 and text_of(side) in self.names:
            column = DataColumn(self.names.index(text_of(side)), len(self.names))
        elif side.type == "subscript" and [text_of(items(side)[0])] == self.names and items(side)[1].type == "string":
            column = DataColumn(text_of(items(side)[1])[1:-1].decode(errors="replace"))
        else:
            return None
        if is_used(side, self.body, self.body.start_byte, assertion.end_byte):
            return None
        return column


def assigned_value(name: Node, statement: Node, assertion: Node) -> Node | None:
    """Return what a variable was last set to in the same block, provided that only this assertion has used it since."""
    earlier = statement.prev_named_sibling
    while earlier and name.type == "identifier":
        assignment = items(earlier)[0] if earlier.type == "expression_statement" else earlier
        if assignment.type == "assignment" and text_of(assignment.child_by_field_name("left")) == text_of(name):
            assert statement.parent
            if is_used(name, statement.parent, earlier.end_byte, assertion.end_byte):
                return None
            return assignment.child_by_field_name("right")
        earlier = earlier.prev_named_sibling
    return None


def is_used(expression: Node, block: Node, start: int, end: int) -> bool:
    """Return whether the same expression occurs elsewhere between two offsets. Naming a subtest does not count."""
    for node in _nodes_between(block, start, end):
        if node.type == expression.type and node != expression and text_of(node) == text_of(expression):
            return True
    return False


def _nodes_between(top: Node, start: int, end: int) -> Iterator[Node]:
    pending = [top]
    while pending:
        node = pending.pop()
        if node.end_byte > start and node.start_byte < end and called_name(node) != b"subTest":
            yield node
            pending += node.named_children
