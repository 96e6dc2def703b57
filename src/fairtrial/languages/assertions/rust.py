"""Assertions in Rust: `assert_eq!`, `assert_ne!` and `assert!`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fairtrial.languages.assertions.base import AssertionSite
from fairtrial.languages.assertions.finder import ReadingScope, SiteFinder
from fairtrial.languages.assertions.literals import children, equal_sides, field, negation, word
from fairtrial.languages.assertions.syntax import NameBinding, ParsedAssertion, RowLoop
from fairtrial.languages.assertions.variables import CellKey, CellPath, TableRow
from fairtrial.languages.source.nodes import SourceEdit, text_of, walk

if TYPE_CHECKING:
    from tree_sitter import Node

_MACRO = re.compile(rb"(?:assert|assert_eq|assert_ne)!(?=\()|vec!(?=\[)")
_TEST_ATTRIBUTE = re.compile(rb"#\[(?:\w+::)*(?:test|rstest|test_case)\b")
# A capital letter starts an enum's variant or a tuple struct, which only holds its arguments.
_VALUE_BUILDER = re.compile(r"(\w+::)*[A-Z]\w*|(String|PathBuf|Vec)::from|(Box|Rc|Arc|Path)::new")
_CONVERSIONS = ("to_string", "to_owned", "to_vec", "into", "as_bytes", "as_slice", "as_str", "clone")
_ITERATORS = ("iter", "into_iter", "copied", "cloned")


def _with_macros_as_calls(root: Node) -> Node:
    """Parse the file again with `assert!(..)` as `assert_(..)` and `vec![..]` as `[..]`, keeping every offset.

    The grammar reads a macro's arguments as bare tokens, and a call's as expressions.
    """
    import tree_sitter
    import tree_sitter_rust

    text = bytearray(b" " * root.start_byte + text_of(root))
    for node in walk(root, ("macro_definition",)):
        macro = _MACRO.match(text, node.start_byte) if node.type == "identifier" else None
        if macro and macro[0] == b"vec!":
            text[macro.start() : macro.end()] = b"    "
        elif macro:
            text[macro.end() - 1] = ord("_")
    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_rust.language())).parse(bytes(text)).root_node


def _without_borrow(node: Node, methods: tuple[str, ...] = ()) -> Node:
    """Return an expression or a pattern without a leading `&` or `*`, and without calls of these methods."""
    while True:
        method = field(node, "function")
        inner = field(method, "value") if word(field(method, "field")) in methods else None
        if node.type in ("reference_expression", "reference_pattern", "unary_expression"):
            inner = children(node)[-1] if node.children[0].type in ("&", "*") and children(node) else None
        if not inner:
            return node
        node = inner


def _reversal(arguments: Sequence[Node]) -> tuple[SourceEdit, ...]:
    """Return the edits that turn the arguments `a, b` into `(a) == (b), false`, which reverses either macro.

    The macro must stay the same. If a submission has emptied it, its opposite would run code that had been skipped, and
    so fail just as it should.
    """
    comma = arguments[0].next_sibling
    if len(arguments) < 2 or not comma or comma.type != ",":
        return ()
    left, right = arguments[:2]
    return (
        (left.start_byte, left.start_byte, b"("),
        (comma.start_byte, comma.end_byte, b") == ("),
        (right.end_byte, right.end_byte, b"), false"),
    )


class RustFinder(SiteFinder):
    string_types = ("string_literal", "raw_string_literal")
    function_types = ("function_item", "closure_expression", "async_block")
    loop_types = ("for_expression", "while_expression", "loop_expression")
    leaving_calls = re.compile(r".*process::exit")

    def read_tests(self, scope: ReadingScope) -> None:
        for parent in walk(self.root, ("function_item",)):
            attributes = b""
            for node in children(parent):
                if node.type == "function_item" and _TEST_ATTRIBUTE.search(attributes):
                    self._read_test(node, attributes, scope)
                attributes = attributes + text_of(node) if node.type == "attribute_item" else b""

    def _read_test(self, function: Node, attributes: bytes, scope: ReadingScope) -> None:
        titles = (word(field(function, "name")),)
        body = field(function, "body")
        if b"should_panic" not in attributes:
            self.read_block(body, replace(scope, test=function, titles=titles, failure="assert_eq!(0, 1)"))
        elif children(body) and not function.has_error:
            edits = self.forced_failure(children(body)[0], "if true { return; }")
            self.extra_sites.append(AssertionSite(test=function.start_byte, titles=titles, forced_failure=edits))

    def assertion(self, statement: Node) -> ParsedAssertion | None:
        call = self.statement_call(statement)
        function = field(call, "function")
        if not call or not function or not self.arguments(call):
            return None
        name, arguments = word(function).rpartition("::")[2], self.arguments(call)
        if name == "assert_eq_":
            return ParsedAssertion(arguments[:2], _reversal(arguments), arguments[2:])
        if name == "assert_ne_":
            return ParsedAssertion(reversal=_reversal(arguments), messages=arguments[2:])
        if name == "assert_":
            return ParsedAssertion(equal_sides(arguments[0]), negation(arguments[0]), arguments[1:])
        return None

    def inner_block(self, statement: Node) -> Node | None:
        inside = children(statement) if statement.type == "expression_statement" else [statement]
        return super().inner_block(inside[0]) if inside else None

    def is_exit(self, node: Node) -> bool:
        is_skip_macro = node.type == "macro_invocation" and "skip" in word(field(node, "macro"))
        return super().is_exit(node) or is_skip_macro

    def defined_function(self, node: Node) -> tuple[str, Node] | None:
        """A function that returns a result is no helper, because its caller may ignore an early error."""
        return None if field(node, "return_type") else super().defined_function(node)

    def parameters(self, function: Node) -> list[tuple[Node, CellPath]]:
        patterns = [field(parameter, "pattern") for parameter in children(field(function, "parameters"))]
        return [(name, (index,)) for index, name in enumerate(patterns) if name and name.type == "identifier"]

    def names_in_string(self, node: Node) -> Iterable[tuple[str, int]]:
        if node.type == "string_content":
            for name in re.finditer(rb"\{(\w+)", text_of(node)):
                yield name[1].decode(), node.start_byte + name.start(1)

    def bindings(self, statement: Node) -> Iterable[NameBinding]:
        name, value = field(statement, "pattern"), field(statement, "value")
        if statement.type == "let_declaration" and name and value and name.type == "identifier":
            yield NameBinding(name, _without_borrow(value))

    def loop(self, statement: Node) -> RowLoop | None:
        node = children(statement)[0] if statement.type == "expression_statement" else statement
        pattern, collection, body = (field(node, name) for name in ("pattern", "value", "body"))
        if node.type != "for_expression" or not pattern or not collection or not body:
            return None
        if any(child.type == "label" for child in children(node)):
            return None
        pattern = _without_borrow(pattern)
        names: list[tuple[Node, CellPath]] = []
        if pattern.type == "identifier":
            names = [(pattern, ())]
        elif pattern.type == "tuple_pattern" and ".." not in word(pattern):
            items = [child for child in pattern.children if child.is_named or child.type == "_"]
            names = [(item, (index,)) for index, item in enumerate(items) if item.type == "identifier"]
        return RowLoop(_without_borrow(collection, _ITERATORS), names, body)

    def parts(self, node: Node) -> Sequence[Node]:
        inner = _without_borrow(node, _CONVERSIONS)
        if inner != node:
            return [inner]
        if node.type == "call_expression" and _VALUE_BUILDER.fullmatch(self.callee(node)):
            return self.arguments(node)
        return list(self.cells(node).values())

    def rows(self, node: Node) -> list[TableRow]:
        return list(map(TableRow, self.cells(node).values())) if node.type == "array_expression" else []

    def cells(self, row: Node) -> dict[CellKey, Node]:
        if row.type in ("array_expression", "tuple_expression") and not field(row, "length"):
            return dict(enumerate(children(row)))
        cells: dict[CellKey, Node] = {}
        for item in children(field(row, "body")) if row.type == "struct_expression" else ():
            value = field(item, "value")
            if value:
                cells[word(field(item, "field"))] = value
        return cells

    def member(self, node: Node) -> tuple[Node, CellKey] | None:
        owner = field(node, "value") if node.type == "field_expression" else None
        key = word(field(node, "field"))
        if not owner or key in _CONVERSIONS:
            return None
        return owner, int(key) if key.isdecimal() else key


def find_assertions(root: Node) -> list[AssertionSite]:
    return RustFinder(_with_macros_as_calls(root)).sites()
