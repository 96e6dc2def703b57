"""How JavaScript and TypeScript write the variables, loops and values that tests are made of."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from fairtrial.languages.assertions.base import ExpectedValue
from fairtrial.languages.assertions.literals import children, field, word
from fairtrial.languages.assertions.syntax import LanguageSyntax, NameBinding, RowLoop
from fairtrial.languages.assertions.variables import CellKey, CellPath, TableRow
from fairtrial.languages.source.nodes import SourceEdit

if TYPE_CHECKING:
    from tree_sitter import Node

FUNCTION_TYPES = ("arrow_function", "function_expression", "function_declaration")
_WRAPPER_TYPES = ("parenthesized_expression", "as_expression", "satisfies_expression", "non_null_expression")
_INDENT_REMOVERS = ("dedent", "outdent", "stripIndent")
_VALUE_BUILDERS = ("Set", "Uint8Array", "expect.objectContaining")


def unwrapped(node: Node) -> Node:
    """Return an expression without its brackets and type assertions."""
    while node.type in _WRAPPER_TYPES and children(node):
        node = children(node)[0]
    return node


def _key_of(node: Node | None) -> CellKey:
    key = word(node).strip("'\"")
    return int(key) if key.isdecimal() else key


def _names_in_pattern(pattern: Node, path: CellPath) -> list[tuple[Node, CellPath]]:
    """Return the names that a parameter or a loop binds. One with a default value is left out."""
    if pattern.type in ("required_parameter", "optional_parameter") and not field(pattern, "value"):
        pattern = field(pattern, "pattern") or pattern
    if pattern.type in ("identifier", "shorthand_property_identifier_pattern"):
        return [(pattern, path)]
    names = []
    if pattern.type == "array_pattern" and len(path) < 3:
        index = 0
        for child in pattern.children:
            index += child.type == ","
            names += _names_in_pattern(child, (*path, index))
    elif pattern.type == "object_pattern" and len(path) < 3:
        for child in children(pattern):
            key = _key_of(field(child, "key") or child)
            names += _names_in_pattern(field(child, "value") or child, (*path, key))
    paths = [path for _, path in names]
    return names if len(set(paths)) == len(paths) else []


class JavaScriptSyntax(LanguageSyntax):
    name_types = ("identifier", "shorthand_property_identifier", "shorthand_property_identifier_pattern")
    string_types = ("string", "template_string")
    block_types = ("statement_block",)
    function_types = (*FUNCTION_TYPES, "method_definition", "generator_function", "generator_function_declaration")
    loop_types = ("for_statement", "for_in_statement", "while_statement", "do_statement")
    switch_types = ("switch_statement",)
    leaving_calls = re.compile(r"((t|this|ctx|context|test)\.)?(skip|todo)|t\.end|pending|done|(process|Deno)\.exit")

    def __init__(self, root: Node) -> None:
        super().__init__(root)
        self._unbraced: set[int] = set()

    def statements(self, block: Node) -> list[Node]:
        """Return a block's statements. The body of a loop or an arrow function may be just one, without braces."""
        if block.type in ("statement_block", "program", "ERROR"):
            return children(block)
        self._unbraced.add(block.id)
        return [block]

    def expression(self, statement: Node) -> tuple[Node | None, bool]:
        """Return the expression that a statement consists of, and whether it is awaited or returned."""
        node: Node | None = statement
        if statement.type in ("expression_statement", "return_statement"):
            node = next(iter(children(statement)), None)
        if node and node.type == "await_expression":
            return next(iter(children(node)), None), True
        return node, statement.type != "expression_statement"

    def forced_failure(self, statement: Node, failure: str) -> tuple[SourceEdit, ...]:
        start, end = statement.start_byte, statement.end_byte
        if not statement.type.endswith(("_statement", "_declaration", "_block")):  # An arrow function's result.
            return (start, start, f"{{ {failure}; return ".encode()), (end, end, b"; }")
        if statement.id in self._unbraced:
            return ()
        return super().forced_failure(statement, failure)

    def inner_block(self, statement: Node) -> Node | None:
        if statement.type == "try_statement" and not field(statement, "handler"):
            finalizer = field(statement, "finalizer")
            if finalizer and self.text.find(b"return", finalizer.start_byte, finalizer.end_byte) < 0:
                return field(statement, "body")
        call, is_awaited = self.expression(statement)
        if call and is_awaited and word(field(field(call, "function"), "property")) == "then":
            callbacks = self.arguments(call)  # A second one would handle a rejection.
            if len(callbacks) == 1 and callbacks[0].type in FUNCTION_TYPES:
                return field(callbacks[0], "body")
        return super().inner_block(statement)

    def is_exit(self, node: Node) -> bool:
        return super().is_exit(node) or (node.type == "identifier" and word(node) == "done")

    def bindings(self, statement: Node) -> Iterable[NameBinding]:
        if statement.type in ("lexical_declaration", "variable_declaration"):
            for declarator in children(statement):
                name, value = field(declarator, "name"), field(declarator, "value")
                if name and value and name.type == "identifier":
                    yield NameBinding(name, unwrapped(value))
        elif statement.type == "import_statement":
            source = field(statement, "source")
            for name in children(children(statement)[0]) if source else ():
                if source and name.type == "identifier" and ".json" in word(source):
                    yield NameBinding(name, source)

    def literal(self, node: Node) -> ExpectedValue | None:
        if any(child.type == "template_substitution" for child in node.children):
            return None
        return super().literal(node)

    def loop(self, statement: Node) -> RowLoop | None:
        if statement.type == "for_in_statement" and word(field(statement, "operator")) == "of":
            collection, pattern, body = (field(statement, name) for name in ("right", "left", "body"))
            if collection and pattern and body:
                return RowLoop(unwrapped(collection), _names_in_pattern(pattern, ()), body)
        call, _ = self.expression(statement)
        method = field(call, "function")
        collection = field(method, "object")
        if not call or not collection or word(field(method, "property")) != "forEach":
            return None
        for callback in self.arguments(call)[:1]:
            body = field(callback, "body")
            if body and callback.type in FUNCTION_TYPES and callback.children[0].type != "async":
                names = [(name, path[1:]) for name, path in self.parameters(callback) if path[0] == 0]
                return RowLoop(unwrapped(collection), names, body)
        return None

    def parts(self, node: Node) -> Sequence[Node]:
        if node.type in _WRAPPER_TYPES:
            return children(node)[:1]
        if node.type == "array":
            return children(node)
        if self.callee(node) in _INDENT_REMOVERS:
            return [text for text in node.children_by_field_name("arguments") if text.type == "template_string"]
        if word(field(node, "constructor") or field(node, "function")) in _VALUE_BUILDERS:
            return self.arguments(node)
        return list(self.cells(node).values())

    def rows(self, node: Node) -> list[TableRow]:
        items = children(node) if node.type == "array" else []
        return [TableRow(item) for item in items if item.type != "spread_element"]

    def cells(self, row: Node) -> dict[CellKey, Node]:
        row = unwrapped(row)
        cells: dict[CellKey, Node] = {}
        if row.type == "array":
            index = 0
            for child in row.children:
                index += child.type == ","
                if child.type == "spread_element":
                    break
                if child.is_named and child.type != "comment":
                    cells[index] = child
        elif row.type == "object":
            for child in children(row):
                if child.type == "spread_element":  # It may replace any of the properties before it.
                    cells.clear()
                elif child.type in ("pair", "shorthand_property_identifier"):
                    cells[_key_of(field(child, "key") or child)] = field(child, "value") or child
        return cells

    def member(self, node: Node) -> tuple[Node, CellKey] | None:
        owner = field(node, "object")
        key = field(node, "property") or field(node, "index")
        if owner and key and key.type in ("property_identifier", "number", "string"):
            return owner, _key_of(key)
        return None

    def arguments(self, call: Node) -> list[Node]:
        arguments = field(call, "arguments")
        if not arguments or arguments.type != "arguments":
            return []
        items = children(arguments)
        return [] if any(item.type == "spread_element" for item in items) else items

    def defined_function(self, node: Node) -> tuple[str, Node] | None:
        function = field(node, "value") if node.type == "variable_declarator" else node
        if function and function.type in FUNCTION_TYPES and field(node, "name"):
            return word(field(node, "name")), function
        return None

    def parameters(self, function: Node) -> list[tuple[Node, CellPath]]:
        single = field(function, "parameter")
        patterns = [single] if single else children(field(function, "parameters"))
        patterns = [pattern for pattern in patterns if word(field(pattern, "pattern")) != "this"]
        return [name for index, pattern in enumerate(patterns) for name in _names_in_pattern(pattern, (index,))]
