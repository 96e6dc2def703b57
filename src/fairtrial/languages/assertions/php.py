"""Assertions in PHPUnit's tests, and in the rows of their data providers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fairtrial.languages.assertions.base import AssertionSite, ExpectedValue
from fairtrial.languages.assertions.finder import ReadingScope, SiteFinder
from fairtrial.languages.assertions.literals import both_ways, children, field, operator_of, stated_number, word
from fairtrial.languages.assertions.syntax import NameBinding, ParsedAssertion, RowLoop
from fairtrial.languages.assertions.variables import CaseTable, CellKey, CellPath, TableRow
from fairtrial.languages.source.nodes import replace_node, text_of, walk

if TYPE_CHECKING:
    from tree_sitter import Node

_OPPOSITES = both_ways(
    "Same/NotSame Equals/NotEquals True/False Null/NotNull Empty/NotEmpty Count/NotCount Contains/NotContains"
    " InstanceOf/NotInstanceOf ArrayHasKey/ArrayNotHasKey StringContainsString/StringNotContainsString"
    " GreaterThan/LessThanOrEqual LessThan/GreaterThanOrEqual EqualsWithDelta/NotEqualsWithDelta IsArray/IsNotArray"
    " IsString/IsNotString IsInt/IsNotInt StringStartsWith/StringStartsNotWith StringEndsWith/StringEndsNotWith"
    " MatchesRegularExpression/DoesNotMatchRegularExpression"
)
_OWN_METHOD = re.compile(r"(?:\$this->|self::|static::)(\w+)")
_ASSERTION = re.compile(r"(?:\$this->|self::|static::|Assert::)?assert(\w+)")
_PROVIDER = re.compile(rb"""@dataProvider\s+(\w+)|\bDataProvider\(['"](\w+)""")
_JSON_PROVIDER = re.compile(r"return json_decode\(.*\.json['\"].*,\s*true\);", re.DOTALL)


class PhpFinder(SiteFinder):
    name_types = ("variable_name",)
    string_types = ("string", "encapsed_string")
    block_types = ("compound_statement",)
    function_types = ("method_declaration", "function_definition", "anonymous_function", "arrow_function")
    loop_types = ("for_statement", "foreach_statement", "while_statement", "do_statement")
    switch_types = ("switch_statement",)
    call_types = ("function_call_expression", "member_call_expression", "scoped_call_expression")
    leaving_calls = re.compile(
        r".*(markTest\w+|[sS]kip[A-Z]\w*|expect\w*(Exception|Error|Warning|Notice|Deprecation)\w*|setExpected\w+)|exit|die"
    )

    def read_tests(self, scope: ReadingScope) -> None:
        mentions = Counter(re.findall(rb"\w+", self.text))
        for parent in walk(self.root, ("method_declaration",)):
            comment = b""
            for node in parent.named_children:
                if node.type == "method_declaration":
                    self._read_method(node, comment + text_of(field(node, "attributes")), mentions, scope)
                comment = text_of(node) if node.type == "comment" else b""

    def _read_method(self, method: Node, notes: bytes, mentions: Counter[bytes], scope: ReadingScope) -> None:
        name = word(field(method, "name"))
        if not name.startswith("test") and not re.search(rb"@test\b|[\[\\ ]Test[\],]", notes):
            return
        if b"@expectedException" in notes:
            return
        titles = tuple(dict.fromkeys((name, name.removeprefix("test").lstrip("_") or name)))  # Testdox drops "test".
        scope = replace(scope, test=method, titles=titles, failure="self::assertSame(0, 1)")
        providers = [annotated or attribute for annotated, attribute in _PROVIDER.findall(notes)]
        # A provider that other tests share may give them as input what this one expects.
        if len(providers) == 1 and mentions[providers[0]] == 2 and providers[0].decode() in self.functions:
            table = self._provided(self.functions[providers[0].decode()])
            names = self.parameters(method)
            table.other_keys = {path[0]: word(name).removeprefix("$") for name, path in names}
            scope = self.with_rows(table, names, method, scope)
        self.read_block(field(method, "body"), scope)

    def _provided(self, provider: Node) -> CaseTable:
        rows = []
        for statement in children(field(provider, "body")):
            if _JSON_PROVIDER.fullmatch(word(statement)):
                return CaseTable(is_loaded=True)
            for expression in children(statement):
                if statement.type == "return_statement":
                    rows += self.rows(expression)
                elif expression.type == "yield_expression":
                    rows += self._items(expression)
        return CaseTable(rows)

    def assertion(self, statement: Node) -> ParsedAssertion | None:
        call = self.statement_call(statement)
        found = _ASSERTION.fullmatch(self.callee(call)) if call else None
        if not call or not found:
            return None
        name, arguments = found[1], self.arguments(call)
        name_node = field(call, "name")
        reversal = (replace_node(name_node, f"assert{_OPPOSITES[name]}"),) if name_node and name in _OPPOSITES else ()
        if name in ("Same", "Equals") and len(arguments) <= 3:  # A fourth was a tolerance, before PHPUnit 9.
            return ParsedAssertion(arguments[:2], reversal, arguments[2:], is_loose=name == "Equals")
        tolerance = stated_number(arguments[2]) if name == "EqualsWithDelta" and len(arguments) > 2 else None
        if tolerance is not None:
            return ParsedAssertion(arguments[:2], reversal, arguments[3:], is_loose=True, tolerance=tolerance)
        if name == "Count":
            return ParsedAssertion(arguments[:1], reversal, arguments[2:], actual=name_node)
        return ParsedAssertion(reversal=reversal)

    def is_coerced(self, value: ExpectedValue) -> bool:
        """A solution may give `true` for 1, and `true` loosely equals every other number but 0."""
        return value.text == b"1"

    def is_exit(self, node: Node) -> bool:
        leaves_outer_loop = node.type in ("break_statement", "continue_statement") and bool(children(node))
        return super().is_exit(node) or leaves_outer_loop or node.type == "exit_statement"

    def inner_block(self, statement: Node) -> Node | None:
        if statement.type == "try_statement" and all(part.type != "catch_clause" for part in children(statement)):
            return None if b"return" in text_of(statement) else field(statement, "body")
        return super().inner_block(statement)

    def callee(self, call: Node) -> str:
        name = field(call, "name") or field(call, "function")
        if not name or name.end_byte - call.start_byte > 200:
            return ""
        return self.text[call.start_byte : name.end_byte].decode(errors="replace")

    def helper_name(self, call: Node) -> str:
        method = _OWN_METHOD.fullmatch(self.callee(call))
        return method[1] if method else ""

    def arguments(self, call: Node) -> list[Node]:
        """Return the arguments up to the first that is named or unpacked."""
        arguments = []
        for argument in children(field(call, "arguments")):
            inside = children(argument)
            if len(inside) != 1 or inside[0].type == "variadic_unpacking":
                break
            arguments += inside
        return arguments

    def bindings(self, statement: Node) -> Iterable[NameBinding]:
        for node in children(statement) if statement.type == "expression_statement" else ():
            name, value = field(node, "left"), field(node, "right")
            if node.type == "assignment_expression" and name and value and name.type == "variable_name":
                yield NameBinding(name, value)

    def loop(self, statement: Node) -> RowLoop | None:
        parts = children(statement)
        if statement.type != "foreach_statement" or len(parts) != 3 or parts[2].type != "compound_statement":
            return None
        collection, pattern, body = parts
        if pattern.type == "pair":
            pattern = children(pattern)[-1]
        names: list[tuple[Node, CellPath]] = []
        if pattern.type == "variable_name":
            names = [(pattern, ())]
        elif re.fullmatch(r"(\[|list\()\$\w+(, ?\$\w+)*[\])]", word(pattern)):
            names = [(name, (index,)) for index, name in enumerate(children(pattern))]
        return RowLoop(collection, names, body)

    def literal(self, node: Node) -> ExpectedValue | None:
        if node.type in self.string_types and any(
            part.type not in ("string_content", "escape_sequence") for part in children(node)
        ):
            return None
        return super().literal(node)

    def parts(self, node: Node) -> Sequence[Node]:
        if operator_of(node) == ".":
            return children(node)
        return [row.node for row in self.rows(node)]

    def rows(self, node: Node) -> list[TableRow]:
        return self._items(node) if node.type == "array_creation_expression" else []

    def _items(self, node: Node) -> list[TableRow]:
        items = [children(item) for item in children(node) if item.type == "array_element_initializer"]
        if any(not item or item[0].type == "variadic_unpacking" for item in items):
            return []
        return [TableRow(item[-1], item[0] if len(item) == 2 else None) for item in items]

    def cells(self, row: Node) -> dict[CellKey, Node]:
        return {word(cell.key).strip("'\"") or index: cell.node for index, cell in enumerate(self.rows(row))}

    def member(self, node: Node) -> tuple[Node, CellKey] | None:
        parts = children(node) if node.type == "subscript_expression" else []
        if len(parts) != 2 or parts[1].type not in ("integer", "string"):
            return None
        key = word(parts[1]).strip("'")
        return parts[0], int(key) if key.isdecimal() else key


def find_assertions(root: Node) -> list[AssertionSite]:
    return PhpFinder(root).sites()
