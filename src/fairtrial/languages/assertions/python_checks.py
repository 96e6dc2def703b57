"""Reads one Python statement as a check: what it requires to be equal, and how to reverse it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from fairtrial.languages.assertions.python_values import (
    called_name,
    has_fine_tolerance,
    items,
    positional_arguments,
    without_parentheses,
)
from fairtrial.languages.source.nodes import SourceEdit, replace_node, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

_EQUALITY_CALL = re.compile(
    rb"assert(List|Dict|Tuple|Set|Sequence|MultiLine|Count|Query[sS]et)?Equals?|assert_(array_)?equal|eq_"
)
_NEAR_EQUALITY_CALL = re.compile(rb"assertAlmostEqual|assert_(array_)?almost_equal|assert_allclose")
_RAISES_CALL = re.compile(rb"raises|assertRaises\w*|assert_raises\w*")
_OPPOSITE_PAIRS = (
    (b"in", b"not in"),
    (b"is", b"is not"),
    (b"<", b">="),
    (b">", b"<="),
    (b"!=", b"=="),
    (b"assertTrue", b"assertFalse"),
    (b"assertIn", b"assertNotIn"),
    (b"assertIs", b"assertIsNot"),
    (b"assertIsNone", b"assertIsNotNone"),
    (b"assertIsInstance", b"assertNotIsInstance"),
    (b"assertRegex", b"assertNotRegex"),
    (b"assertAlmostEqual", b"assertNotAlmostEqual"),
    (b"assertNotEqual", b"assertEqual"),
    (b"assertLess", b"assertGreaterEqual"),
    (b"assertGreater", b"assertLessEqual"),
    (b"assertContains", b"assertNotContains"),
    (b"assertHTMLEqual", b"assertHTMLNotEqual"),
    (b"assertJSONEqual", b"assertJSONNotEqual"),
    (b"assertXMLEqual", b"assertXMLNotEqual"),
    (b"assert_not_called", b"assert_called"),
)
_OPPOSITES = {**dict(_OPPOSITE_PAIRS), **{second: first for first, second in _OPPOSITE_PAIRS}}
_UNRELATED_ERROR = "ReferenceError"
"""A built-in error that no solution has a reason to raise or to subclass."""


@dataclass(frozen=True)
class Check:
    """A statement that fails its test unless something holds."""

    reversal: tuple[SourceEdit, ...]
    equalities: tuple[tuple[Node, Node], ...] = ()
    """The pairs of expressions that it requires to be equal."""
    is_approximate: bool = False
    """Whether they need only be equal to within a fine tolerance."""


def read_check(statement: Node) -> Check | None:
    """Return the check that a statement makes, or None if it makes none that we know."""
    if statement.type == "assert_statement" and items(statement):
        return _check_that(items(statement)[0])
    if statement.type == "if_statement":
        return _read_guard(statement)
    if statement.type == "with_statement":
        calls = filter(expects_error, managers_of(statement))
        return next(map(_read_call, calls), None)
    if statement.type == "expression_statement":
        return _read_call(items(statement)[0])
    return None


def managers_of(statement: Node) -> list[Node]:
    """Return the context managers of a `with` statement."""
    managers = []
    for item in items(items(statement)[0]):
        value = items(item)[0]
        if value.type == "as_pattern":
            value = items(value)[0]
        managers.append(value)
    return managers


def expects_error(call: Node) -> bool:
    """Return whether a node calls `pytest.raises` or one of its kind."""
    return bool(_RAISES_CALL.fullmatch(called_name(call)))


def wrap(node: Node, before: bytes, after: bytes) -> tuple[SourceEdit, ...]:
    return (node.start_byte, node.start_byte, before), (node.end_byte, node.end_byte, after)


def _read_call(call: Node) -> Check | None:
    name = called_name(call)
    arguments = positional_arguments(call)
    if any(argument.type in ("list_splat", "dictionary_splat") for argument in arguments):
        return None
    if _EQUALITY_CALL.fullmatch(name) and len(arguments) >= 2:
        return _check_equal(arguments[0], arguments[1])
    if _NEAR_EQUALITY_CALL.fullmatch(name) and has_fine_tolerance(call, 2):
        return replace(_check_equal(arguments[0], arguments[1]), is_approximate=True)
    if expects_error(call) and arguments:
        if arguments[0].start_point[0] != arguments[0].end_point[0]:
            return None
        return Check((replace_node(arguments[0], _UNRELATED_ERROR),))
    function = call.child_by_field_name("function")
    if function and name in _OPPOSITES:
        return Check(((function.end_byte - len(name), function.end_byte, _OPPOSITES[name]),))
    return None


def _check_equal(left: Node, right: Node) -> Check:
    """The right side is put in a list, since an object that equals anything would survive a change to `!=`.

    The list has two items, as NumPy finds a number equal to a list of just that number.
    """
    return Check(wrap(right, b"[", b", None]"), ((without_parentheses(left), without_parentheses(right)),))


def _check_that(condition: Node) -> Check:
    """Return the check that a condition is true."""
    inner = without_parentheses(condition)
    operands = items(inner)
    operator = _operator_of(inner)
    if operator == b"==":
        return _check_equal(*operands)
    if operator == b"and":
        return Check(_check_that(operands[1]).reversal, _equalities_in(inner))
    if operator in _OPPOSITES:
        return Check((replace_node(inner.children[1], _OPPOSITES[operator]),))
    if inner.type == "not_operator" and inner.start_point[0] == operands[0].start_point[0]:
        return Check(((inner.start_byte, operands[0].start_byte, b""),))
    if inner.type in ("call", "identifier", "attribute", "subscript"):
        return Check(((inner.start_byte, inner.start_byte, b"not "),))
    return Check(wrap(condition, b"not (", b")"))


def _equalities_in(conjunction: Node) -> tuple[tuple[Node, Node], ...]:
    equalities: list[tuple[Node, Node]] = []
    while _operator_of(conjunction) == b"and":
        conjunction, last = items(conjunction)
        equalities += _check_that(last).equalities
    return (*equalities, *_check_that(conjunction).equalities)


def _operator_of(node: Node) -> bytes:
    """Return the operator of an expression with two operands, or nothing if it is another kind of expression."""
    if node.type in ("comparison_operator", "boolean_operator") and node.child_count == 3:
        return node.children[1].type.encode()
    return b""


def _read_guard(statement: Node) -> Check | None:
    """Read `if result != 5: raise ...`, with which scripts often check a result."""
    condition = statement.child_by_field_name("condition")
    body = items(statement.child_by_field_name("consequence"))
    if not condition or not body or statement.child_by_field_name("alternative") or not is_failure(body[-1]):
        return None
    if _operator_of(condition) == b"!=":
        return _check_equal(*items(condition))
    return Check(wrap(condition, b"not (", b")"))


def is_failure(statement: Node) -> bool:
    """Return whether a statement ends its test, or its script, as a failure."""
    if statement.type not in ("raise_statement", "expression_statement") or not items(statement):
        return False
    call = items(statement)[0]
    name = called_name(call)
    if name in (b"exit", b"_exit", b"SystemExit"):
        return any(re.fullmatch(rb"[1-9]\d*|f?[\"'].+", text_of(argument)) for argument in positional_arguments(call))
    if statement.type == "raise_statement":
        return (name or text_of(call)).endswith((b"Error", b"Exception"))
    return name == b"fail"
