"""Reading the literals and conditions that JavaScript, PHP, Go, Rust and Java all write in much the same way."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from fairtrial.languages.assertions.base import ExpectedValue
from fairtrial.languages.source.nodes import SourceEdit, is_comment, replace_node, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

_NUMBER = re.compile(rb"((?:0|[1-9]\d{0,14})(\.\d+)?)_?(?:[iuf]\d+|[iu]size|[nlLfFdD])?")
_MAX_ALTERED_DECIMALS = 4
_MAX_EXACT_DECIMALS = 8
"""A change further on in a fraction may be within the runner's own tolerance."""
_OPENING_QUOTE = re.compile(rb"""[a-z]*(#*)("{3}(?=\s)|["'`])""")
_ESCAPE_OR_LINE_END = re.compile(rb"(?s)\\(?:x\w\w|u\{\w*\}|u\w{4}|U\w{8}|\d{1,3}|.)|[\r\n]")
_LOOKS_NUMERIC = re.compile(rb"[\s\d.eE+-]*|\s*0[xob]\w+\s*")
_OPPOSITE_OPERATORS = {"==": "!=", "!=": "==", "===": "!==", "!==": "==="}
_NEEDS_NO_BRACKETS = re.compile(r"identifier|macro_invocation|(call|member|selector|field|parenthesized)_expression")


def children(node: Node | None) -> list[Node]:
    """Return a node's named children, without comments."""
    if node is None:
        return []
    return [child for child in node.named_children if not is_comment(child)]


def field(node: Node | None, name: str) -> Node | None:
    return node.child_by_field_name(name) if node else None


def word(node: Node | None) -> str:
    """Return the text of a name or another short node, or nothing for a long one."""
    if node is None or node.end_byte - node.start_byte > 200:
        return ""
    return text_of(node).decode(errors="replace")


def both_ways(pairs: str) -> dict[str, str]:
    """Turn `"a/b c/d"` into a mapping from each name to the other of its pair."""
    opposites = {}
    for pair in pairs.split():
        one, other = pair.split("/")
        opposites[one] = other
        opposites[other] = one
    return opposites


def number_or_boolean(node: Node) -> ExpectedValue | None:
    text = word(node).encode()
    if text in (b"true", b"false"):
        return ExpectedValue.of("boolean", node)
    number = _NUMBER.fullmatch(text)
    if not number:
        return None
    return ExpectedValue("decimal" if number[2] else "integer", node.start_byte, number[1])


def stated_number(node: Node | None) -> float | None:
    """Return the value of a plain number that is not negative, such as `0.01` or `1e-9`."""
    if re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE]-\d+)?", word(node)):
        return float(word(node))
    return None


def beyond_tolerance(value: ExpectedValue, tolerance: float | None) -> ExpectedValue | None:
    """Limit a number to the digits that cannot change without leaving its tolerance. Return None if it has none.

    A change of over twice the tolerance leaves no result that is near both numbers. This asks for four times.
    """
    whole, _, fraction = value.text.partition(b".")
    if tolerance is None and (value.kind != "decimal" or len(fraction) <= _MAX_EXACT_DECIMALS):
        return value
    if value.kind not in ("integer", "decimal"):
        return None
    decimals = min(len(fraction), _MAX_ALTERED_DECIMALS)
    if tolerance:
        decimals = min(decimals, math.floor(-math.log10(4 * tolerance)))
    length = len(whole) + decimals
    if decimals > 0:
        length += len(".")
    if length < min(2, len(whole)):  # A first digit alone might become a leading zero, which makes a number octal.
        return None
    return replace(value, alterable_length=length)


def string_value(node: Node) -> ExpectedValue | None:
    """Return what is between a string's quotes. If that has escapes or several lines, return its longest plain part."""
    text = text_of(node)
    opening = _OPENING_QUOTE.match(text)
    if not opening:
        return None
    content = text[opening.end() : len(text) - len(opening[1]) - len(opening[2])]
    start = node.start_byte + opening.end()
    if not _ESCAPE_OR_LINE_END.search(content):
        return ExpectedValue("text", start, content)
    masked = _ESCAPE_OR_LINE_END.sub(lambda escape: b"\n" * len(escape[0]), content)
    longest = max(re.finditer(rb"\S(?:[^\n]*\S)?", masked), key=lambda part: len(part[0]), default=None)
    if not longest:
        return None
    return ExpectedValue("text", start + longest.start(), longest[0])


def may_be_coerced(value: ExpectedValue) -> bool:
    """Return whether a loose comparison could find one result equal both to this string and to another."""
    return value.kind == "text" and bool(_LOOKS_NUMERIC.fullmatch(value.text))


def operator_of(node: Node) -> str:
    """Return the operator of a binary or unary expression, or nothing for any other node."""
    if node.type == "binary_expression":
        return word(field(node, "operator"))
    if node.type in ("unary_expression", "unary_op_expression"):
        return node.children[0].type
    return ""


def requirements(condition: Node, holds: bool) -> list[tuple[Node, bool]]:
    """Split a condition that must be `holds` into its parts, each with the truth value that it must then have."""
    parts = []
    pending = [(condition, holds)]
    while pending:
        node, is_true = pending.pop()
        operator = operator_of(node)
        if operator == "!":
            pending += [(child, not is_true) for child in children(node)]
        elif node.type == "parenthesized_expression" or operator == ("&&" if is_true else "||"):
            pending += [(child, is_true) for child in reversed(children(node))]
        else:
            parts.append((node, is_true))
    return parts


def equal_sides(condition: Node, holds: bool = True) -> list[Node]:
    """Return both sides of each equality that must be true for a condition to be `holds`."""
    sides = []
    for node, is_true in requirements(condition, holds):
        if operator_of(node) in (("==", "===") if is_true else ("!=", "!==")):
            sides += children(node)
    return sides


def negation(condition: Node) -> tuple[SourceEdit, ...]:
    """Return the edits that turn a condition into its opposite."""
    start, end = condition.start_byte, condition.end_byte
    operator = operator_of(condition)
    operator_node = field(condition, "operator")
    if operator == "!":
        return ((start, start + 1, b""),)
    if operator in _OPPOSITE_OPERATORS and operator_node:
        return (replace_node(operator_node, _OPPOSITE_OPERATORS[operator]),)
    if _NEEDS_NO_BRACKETS.fullmatch(condition.type):
        return ((start, start, b"!"),)
    return (start, start, b"!("), (end, end, b")")
