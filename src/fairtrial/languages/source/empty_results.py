"""Statements that leave a function at once with an empty result, in languages that check the type of a result."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from fairtrial.languages.source.nodes import is_comment, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

_PHP_VALUES = {"bool": "false", "int": "0", "float": "0.0", "string": "''", "array": "[]", "iterable": "[]", "void": ""}


def _declared(node: Node, field: str) -> str:
    return text_of(node.child_by_field_name(field)).decode(errors="replace")


def in_go(function: Node) -> str:
    result = function.child_by_field_name("result")
    types = [_declared(function, "result")] if result else []
    if result and result.type == "parameter_list":
        types = []
        for declaration in result.named_children:
            if not is_comment(declaration):
                names = declaration.children_by_field_name("name")
                types += [_declared(declaration, "type")] * max(1, len(names))
    values = ", ".join(f"*new({name})" for name in types)
    return f"if true {{ return {values} }};"


def in_rust(function: Node) -> str:
    """It does not compile if the result's type has no default."""
    if re.match(r"(\w+::)*Result\b", _declared(function, "return_type")):
        return "if true { return Ok(Default::default()); }"
    return "if true { return Default::default(); }"


def in_php(function: Node) -> str:
    """A function that must return an object has no empty result, and fails."""
    declared = _declared(function, "return_type").lower()
    if declared in ("self", "static") and not any(child.type == "static_modifier" for child in function.children):
        return "return $this;"
    if declared in _PHP_VALUES:
        return f"return {_PHP_VALUES[declared]};"
    if not declared or declared == "mixed" or declared.startswith("?") or "null" in declared.split("|"):
        return "return null;"
    return "throw new \\TypeError();"
