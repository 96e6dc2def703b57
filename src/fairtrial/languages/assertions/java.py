"""Assertions in Java: those of JUnit 4 and 5, and the `assertThat` of AssertJ and Hamcrest."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from fairtrial.languages.assertions.base import AssertionSite, ExpectedValue
from fairtrial.languages.assertions.finder import ReadingScope, SiteFinder
from fairtrial.languages.assertions.literals import (
    both_ways,
    children,
    equal_sides,
    field,
    operator_of,
    stated_number,
    word,
)
from fairtrial.languages.assertions.syntax import NameBinding, ParsedAssertion, RowLoop
from fairtrial.languages.assertions.variables import CaseTable, CellKey, CellPath, TableRow
from fairtrial.languages.source.nodes import SourceEdit, replace_node, text_of, walk

if TYPE_CHECKING:
    from tree_sitter import Node

_JUNIT_4 = "org.junit.Assert"
_JUNIT_5 = "org.junit.jupiter.api.Assertions"
_JUNIT_CALL = re.compile(r"((?:[\w.]+\.)?(?:Assert|Assertions)\.)?(assert\w+)")
_EQUALITIES = ("assertEquals", "assertArrayEquals", "assertIterableEquals")
_OPPOSITES = both_ways(
    "assertEquals/assertNotEquals assertTrue/assertFalse assertNull/assertNotNull assertSame/assertNotSame"
)
_FLUENT_EQUALITIES = ("isEqualTo", "containsExactly", "hasSize", "hasToString", "hasMessage")
_FLUENT_OPPOSITES = both_ways("isEqualTo/isNotEqualTo isTrue/isFalse isNull/isNotNull isEmpty/isNotEmpty")
_LIST_BUILDER = re.compile(
    r"(List|Set|Stream|Optional|Arguments)\.of|(Arrays\.)?asList|(Collections\.)?singletonList|arguments"
)
_TEST_ANNOTATION = re.compile(rb"@(?:[\w.]+\.)?(?:Test|ParameterizedTest|RepeatedTest)\b")
_CSV_KINDS: dict[str, tuple[Literal["integer", "decimal", "text", "boolean"], bytes]] = {
    "int": ("integer", rb"\d+"),
    "long": ("integer", rb"\d+"),
    "double": ("decimal", rb"\d+\.\d{1,8}"),
    "boolean": ("boolean", rb"true|false"),
    "String": ("text", rb".+"),
}


class JavaFinder(SiteFinder):
    string_types = ("string_literal",)
    function_types = ("method_declaration", "lambda_expression")
    loop_types = ("for_statement", "enhanced_for_statement", "while_statement", "do_statement")
    switch_types = ("switch_expression",)
    call_types = ("method_invocation",)
    # `thrown.expect(..)` is JUnit 4's rule for a test that is to end in an exception.
    leaving_calls = re.compile(r"(.*\.)?(assum(e|ing)[A-Z]\w*|abort)|\w+\.expect(Message|Cause)?|System\.exit")

    @cached_property
    def _library(self) -> str | None:
        """The class of JUnit's that the file uses. Versions 4 and 5 put a failure's message in different places."""
        imported = [name for name in (_JUNIT_4, _JUNIT_5) if re.search(rf"{name}[.;]".encode(), self.text)]
        return imported[0] if len(imported) == 1 else None

    @cached_property
    def _imported(self) -> set[bytes]:
        return set(re.findall(rb"import static org\.junit\.[\w.]*Assert(?:ions)?\.(\w+|\*);", self.text))

    def _reference_to(self, name: str) -> str | None:
        """Return how this file can call one of JUnit's assertions."""
        if name.encode() in self._imported or b"*" in self._imported:
            return name
        return f"{self._library}.{name}" if self._library else None

    # Tests

    def read_tests(self, scope: ReadingScope) -> None:
        mentions = Counter(re.findall(rb"\w+", self.text))
        equals = self._reference_to("assertEquals")
        scope = replace(scope, failure=f"{equals}(0, 1)" if equals else "if (true) throw new AssertionError()")
        is_junit_3 = b"extends TestCase" in self.text
        for method in walk(self.root, ("method_declaration",)):
            if method.type != "method_declaration" or method.has_error:
                continue
            name = word(field(method, "name"))
            modifiers = method.children[0]
            if _TEST_ANNOTATION.search(text_of(modifiers)) or (is_junit_3 and name.startswith("test")):
                annotations = {word(field(node, "name")): field(node, "arguments") for node in children(modifiers)}
                shown = [title for node in children(annotations.get("DisplayName")) for title in self.title(node)]
                self._read_test(method, annotations, mentions, replace(scope, test=method, titles=(name, *shown)))

    def _read_test(
        self, method: Node, annotations: dict[str, Node | None], mentions: Counter[bytes], scope: ReadingScope
    ) -> None:
        body = field(method, "body")
        if b"expected" in text_of(annotations.get("Test")):
            for first in children(body)[:1]:
                edits = self.forced_failure(first, "if (true) return")
                self.extra_sites.append(
                    AssertionSite(test=method.start_byte, titles=scope.titles, forced_failure=edits)
                )
            return
        rows = self._csv_rows(annotations.get("CsvSource"), method)
        for source in children(annotations.get("MethodSource")):
            name = word(source).strip('"')
            if f"{name}/0" in self.functions and mentions[name.encode()] == 2:  # No other test shares it.
                for statement in children(field(self.functions[f"{name}/0"], "body"))[:1]:
                    rows += [row for value in children(statement) for row in self.rows(value)]
        self.read_block(body, self.with_rows(CaseTable(rows), self.parameters(method), method, scope))

    def _csv_rows(self, arguments: Node | None, method: Node) -> list[TableRow]:
        """Read the lines of a `@CsvSource` that has no options, leaving out those with quotes or escapes."""
        types = [word(field(parameter, "type")) for parameter in children(field(method, "parameters"))]
        lists = [node for node in children(arguments) if node.type == "element_value_array_initializer"]
        rows = []
        for line in children(lists[0]) if lists else ():
            if not re.fullmatch(rb'"[^\'"\\]*"', text_of(line)):
                continue
            values: dict[CellPath, ExpectedValue] = {}
            start = line.start_byte + 1
            for index, (cell, type_name) in enumerate(zip(text_of(line)[1:-1].split(b","), types, strict=False)):
                kind, pattern = _CSV_KINDS.get(type_name, ("text", b"(?!)"))
                if re.fullmatch(pattern, cell.strip()):
                    values[(index,)] = ExpectedValue(kind, start + cell.find(cell.strip()), cell.strip())
                start += len(cell) + 1
            rows.append(TableRow(line, parsed=values))
        return rows

    # Assertions

    def assertion(self, statement: Node) -> ParsedAssertion | None:
        call = self.statement_call(statement)
        name = field(call, "name")
        if not call or not name or self.definitions[self.helper_name(call)]:
            return None
        junit = _JUNIT_CALL.fullmatch(self.callee(call))
        if not junit:
            return self._fluent(call, name)
        arguments = self.arguments(call)
        if junit[2] == "assertThat":
            return self._hamcrest(arguments)
        opposite = _OPPOSITES.get(junit[2])
        if opposite and not junit[1]:
            opposite = self._reference_to(opposite)
        reversal = (replace_node(name, opposite),) if opposite else ()
        if junit[2] in ("assertTrue", "assertFalse") and len(arguments) == 1:
            return ParsedAssertion(equal_sides(arguments[0], junit[2] == "assertTrue"), reversal)
        if junit[2] not in _EQUALITIES:
            return ParsedAssertion(reversal=reversal)
        if len(arguments) == 2:
            return ParsedAssertion(arguments, reversal)
        if len(arguments) == 3 and self._library == _JUNIT_4 and self._is_message(arguments[0]):
            return ParsedAssertion(arguments[1:], reversal, arguments[:1])
        if len(arguments) == 3 and self._library == _JUNIT_5 and self._is_message(arguments[2]):
            return ParsedAssertion(arguments[:2], reversal, arguments[2:])
        tolerance = stated_number(arguments[2]) if len(arguments) == 3 else None
        if tolerance is not None:
            return ParsedAssertion(arguments[:2], reversal, tolerance=tolerance)
        return ParsedAssertion(reversal=reversal)  # The third argument may be a tolerance that is computed.

    def _is_message(self, node: Node) -> bool:
        while operator_of(node) == "+":
            node = children(node)[0]
        return node.type in ("string_literal", "lambda_expression")

    def _fluent(self, call: Node, name: Node) -> ParsedAssertion | None:
        """Read AssertJ's `assertThat(x).isEqualTo(1)`. A longer chain may set how values are compared."""
        start = field(call, "object")
        if word(field(start, "name")) in ("as", "describedAs"):
            start = field(start, "object")
        if not start or word(field(start, "name")) != "assertThat" or len(self.arguments(start)) != 1:
            return None
        reversal: tuple[SourceEdit, ...] = ()
        if word(name) in _FLUENT_OPPOSITES:
            reversal = (replace_node(name, _FLUENT_OPPOSITES[word(name)]),)
        sides = self.arguments(call) if word(name) in _FLUENT_EQUALITIES else []
        return ParsedAssertion(sides, reversal, actual=self.arguments(start)[0])

    def _hamcrest(self, arguments: list[Node]) -> ParsedAssertion | None:
        if len(arguments) < 2:
            return None
        expected = arguments[-1]
        while word(field(expected, "name")) in ("is", "equalTo") and len(self.arguments(expected)) == 1:
            expected = self.arguments(expected)[0]
        return ParsedAssertion([expected], actual=arguments[-2]) if expected != arguments[-1] else None

    # Syntax

    def callee(self, call: Node) -> str:
        name = field(call, "name")
        if not name or name.end_byte - call.start_byte > 200:
            return ""
        return self.text[call.start_byte : name.end_byte].decode(errors="replace")

    def defined_function(self, node: Node) -> tuple[str, Node] | None:
        """Methods may share a name, so each is known by the number of its parameters too."""
        defined = super().defined_function(node)
        return (f"{defined[0]}/{len(children(field(node, 'parameters')))}", node) if defined else None

    def helper_name(self, call: Node) -> str:
        return f"{self.callee(call)}/{len(self.arguments(call))}"

    def inner_block(self, statement: Node) -> Node | None:
        if statement.type.startswith("try_") and all(part.type != "catch_clause" for part in children(statement)):
            return None if b"return" in text_of(statement) else field(statement, "body")
        return super().inner_block(statement)

    def bindings(self, statement: Node) -> Iterable[NameBinding]:
        for declarator in children(statement) if statement.type == "local_variable_declaration" else ():
            name, value = field(declarator, "name"), field(declarator, "value")
            if declarator.type == "variable_declarator" and name and value:
                yield NameBinding(name, value)

    def loop(self, statement: Node) -> RowLoop | None:
        name, collection, body = (field(statement, part) for part in ("name", "value", "body"))
        if statement.type == "enhanced_for_statement" and name and collection and body and body.type == "block":
            return RowLoop(collection, [(name, ())], body)
        return None

    def parts(self, node: Node) -> Sequence[Node]:
        if node.type == "cast_expression":
            return children(node)[-1:]
        if node.type == "method_invocation" and self.callee(node) == "Map.of":
            return self.arguments(node)[1::2]
        return [row.node for row in self.rows(node)]

    def rows(self, node: Node) -> list[TableRow]:
        if node.type == "method_invocation" and _LIST_BUILDER.fullmatch(self.callee(node)):
            return list(map(TableRow, self.arguments(node)))
        items = field(node, "value") if node.type == "array_creation_expression" else node
        return list(map(TableRow, children(items))) if items and items.type == "array_initializer" else []

    def cells(self, row: Node) -> dict[CellKey, Node]:
        return {index: cell.node for index, cell in enumerate(self.rows(row))}

    def member(self, node: Node) -> tuple[Node, CellKey] | None:
        owner, index = field(node, "array"), word(field(node, "index"))
        return (owner, int(index)) if owner and index.isdecimal() else None


def find_assertions(root: Node) -> list[AssertionSite]:
    return JavaFinder(root).sites()
