"""Assertions in Go: an `if` that fails the test, testify's functions, and an example's output."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from fairtrial.languages.assertions.base import AssertionSite, ExpectedValue
from fairtrial.languages.assertions.finder import ReadingScope, SiteFinder
from fairtrial.languages.assertions.literals import (
    both_ways,
    children,
    equal_sides,
    field,
    negation,
    operator_of,
    requirements,
    stated_number,
    word,
)
from fairtrial.languages.assertions.syntax import NameBinding, ParsedAssertion, RowLoop
from fairtrial.languages.assertions.variables import ROW_KEY, CellKey, CellPath, TableRow
from fairtrial.languages.source.nodes import SourceEdit, replace_node, text_of, walk

if TYPE_CHECKING:
    from tree_sitter import Node

_OPPOSITES = both_ways(
    "Equal/NotEqual EqualValues/NotEqualValues NoError/Error True/False Nil/NotNil Empty/NotEmpty Zero/NotZero"
    " Contains/NotContains ErrorIs/NotErrorIs Greater/LessOrEqual Less/GreaterOrEqual Panics/NotPanics Same/NotSame"
    " Regexp/NotRegexp FileExists/NoFileExists DirExists/NoDirExists"
)
_EQUALITIES = ("Equal", "EqualValues", "Exactly", "ElementsMatch", "DeepEqual")
_EQUAL_TO_SECOND = ("Len", "EqualError")
_EQUALITY_FUNCTIONS = ("reflect.DeepEqual", "cmp.Equal", "bytes.Equal", "slices.Equal", "maps.Equal")
_CONVERSION = re.compile(r"u?int\d*|float\d+|string|byte|rune|time\.Duration")
_FAILURE = re.compile(r"(\w+)(?:\.T\(\))?\.(?:Errorf?|Fatalf?|Fail|FailNow)")
_FAILS_ON_PANIC = re.compile(rb"recover\(\)(?:; \w+)? != nil \{\s*\w+\.(?:Error|Fatal)")
_OUTPUT_COMMENT = re.compile(rb"// (?:Unordered o|O)utput:\s*(?://\s*)?([^\r\n]*\S)")


class GoFinder(SiteFinder):
    string_types = ("interpreted_string_literal", "raw_string_literal")
    function_types = ("function_declaration", "func_literal")
    loop_types = ("for_statement",)
    switch_types = ("expression_switch_statement", "type_switch_statement", "select_statement")
    leaving_calls = re.compile(r".*\.Skip(f|Now)?|(\w+\.)?(maybeS|[sS])kip(If|On|Unless|Without)?\w*|os\.Exit|.*Goexit")

    @cached_property
    def _testers(self) -> set[str]:
        """The names that the file gives to a `*testing.T`."""
        return {name.decode() for name in re.findall(rb"\b(\w+) \*?(?:testing\.TB?|\w+\.TestingT)\b", self.text)}

    @cached_property
    def _asserters(self) -> set[str]:
        """The names of suites and of other objects that have testify's assertions as methods."""
        pattern = rb"\b(\w+) := (?:assert|require)\.New\(t\)|func \((\w+) \*?\w+\) Test\w*\(\)"
        return {(made or suite).decode() for made, suite in re.findall(pattern, self.text)}

    @cached_property
    def _usable_names(self) -> set[str]:
        """The assertions that are known to exist. Some projects have a smaller library in testify's style."""
        if b"stretchr/testify" in self.text:
            return {*_OPPOSITES, *(f"{name}f" for name in _OPPOSITES)}
        return {name.decode() for name in re.findall(rb"(?:assert|require)\.(\w+)\(", self.text)}

    @cached_property
    def _types(self) -> dict[str, Node | None]:
        specs = (node for node in walk(self.root) if node.type == "type_spec")
        return {word(field(spec, "name")): field(spec, "type") for spec in specs}

    # Tests

    def read_tests(self, scope: ReadingScope) -> None:
        for node in children(self.root):
            self.bind(self.bindings(node), self.root, scope)
        for node in walk(self.root, ("function_declaration", "method_declaration")):
            if node.type not in ("function_declaration", "method_declaration"):
                continue
            name = word(field(node, "name"))
            if name.startswith("Example"):
                self._read_example(node, name)
            elif name.startswith("Test") and name != "TestMain":
                test = replace(scope, test=node, titles=(name,), failure=self._failure_in(node))
                self.read_block(field(node, "body"), test)

    def _failure_in(self, function: Node) -> str:
        for list_name, method in (("parameters", "Error"), ("receiver", "T().Error")):
            for parameter in children(field(function, list_name)):
                name = word(field(parameter, "name"))
                if name not in ("", "_"):
                    return f'{name}.{method}("unexpected result")'
        return ""

    def _read_example(self, function: Node, name: str) -> None:
        output = _OUTPUT_COMMENT.search(self.text, function.start_byte, function.end_byte)
        if output and not function.has_error:
            value = ExpectedValue("text", output.start(1), output[1])
            self.extra_sites.append(AssertionSite(test=function.start_byte, titles=(name,), expected=(value,)))

    def is_subtest(self, node: Node) -> bool:
        if node.type != "call_expression":
            return False
        receiver, _, method = self.callee(node).partition(".")
        is_run = method == "Run" and (receiver in self._testers or receiver in self._asserters)
        return is_run and len(self.arguments(node)) == 2

    def read_subtest(self, statement: Node, scope: ReadingScope) -> bool:
        call = self.statement_call(statement)
        if not call or not self.is_subtest(call):
            return False
        title, function = self.arguments(call)
        subtest = replace(
            scope,
            test=call,
            titles=self.title(title) or scope.titles,
            title_column=self.column(title, scope),
            failure=self._failure_in(function) or scope.failure,
        )
        self.read_block(field(function, "body"), subtest)
        return True

    def title(self, node: Node | None) -> tuple[str, ...]:
        return tuple(re.sub(r"\s", "_", title) for title in super().title(node))  # As `go test` spells it.

    def is_exit(self, node: Node) -> bool:
        if node.type != "defer_statement":
            return super().is_exit(node)
        # Once a deferred function can recover, a panic in the solution ends the test without failing it.
        helpers = [self.functions.get(self.callee(call)) for call in children(node)]
        code = b"".join(map(text_of, [node, *helpers]))
        return b"recover()" in code and not _FAILS_ON_PANIC.search(code)

    def is_failing_branch(self, node: Node) -> bool:
        if node.type == "if_statement" and not field(node, "alternative"):  # if !assert.NoError(t, err) { return }
            return bool(
                re.match(rb"if !assert\.\w+\([^&|\n]*\) \{", self.text[node.start_byte : node.start_byte + 300])
            )
        return node.type == "statement_list" and self._starts_by_failing(children(node))

    def _starts_by_failing(self, statements: list[Node]) -> bool:
        for statement in statements:
            if statement.type in ("short_var_declaration", "assignment_statement"):
                continue
            call = self.statement_call(statement)
            if not call or self.leaving_calls.fullmatch(self.callee(call)):
                return False
            failure = _FAILURE.fullmatch(self.callee(call))
            if failure and (failure[1] in self._testers or ".T()." in failure[0]):
                return True
        return False

    # Assertions

    def assertion(self, statement: Node) -> ParsedAssertion | None:
        if statement.type == "if_statement":
            return self._failing_if(statement)
        call = self.statement_call(statement)
        return self._library_call(call) if call else None

    def _failing_if(self, statement: Node) -> ParsedAssertion | None:
        condition = field(statement, "condition")
        branch = field(statement, "consequence")
        if not condition or not branch or not self._starts_by_failing(self.statements(branch)):
            return None
        sides = equal_sides(condition, holds=False)
        parts = requirements(condition, holds=False)
        calls = [part for part, is_true in parts if is_true and self.callee(part) in _EQUALITY_FUNCTIONS]
        if sides and word(sides[-1]) == '""':
            made = [binding.value for binding in self.bindings(field(statement, "initializer") or statement)]
            diffs = [node for node in (*made, *sides) if self.callee(node) == "cmp.Diff"]
            if diffs:
                sides = []
                calls = diffs
        for call in calls:
            if len(self.arguments(call)) == 2:  # Options may set a tolerance.
                sides += self.arguments(call)
        reversal: tuple[SourceEdit, ...] = ()
        if not self._may_panic(branch, condition):
            while operator_of(condition) == "||":
                condition = children(condition)[0]
            reversal = negation(condition)
        return ParsedAssertion(sides, reversal, [branch])

    def _may_panic(self, branch: Node, condition: Node) -> bool:
        """Return whether a failure's message relies on the condition. A panic would end the package's other tests."""
        if any(node.type in ("index_expression", "slice_expression") for node in walk(branch)):
            return b"len(" in text_of(condition)
        names = set(re.findall(rb"\b(\w+) != nil", text_of(condition)))
        if names and re.search(rb"[(,] ?\*\w", text_of(branch)):
            return True
        return not names.isdisjoint(re.findall(rb"\b(\w+)\.", text_of(branch)))

    def _library_call(self, call: Node) -> ParsedAssertion | None:
        receiver, _, written = self.callee(call).rpartition(".")
        name_node = field(field(call, "function"), "field")
        arguments = self.arguments(call)
        if not name_node or not arguments:
            return None
        first = word(arguments[0])
        if receiver in ("assert", "require") and (first in self._testers or first.endswith(".T()")):
            arguments = arguments[1:]
        elif receiver.removesuffix(".Require()").removesuffix(".Assert()") not in self._asserters:
            return None
        name = written.removesuffix("f")
        opposite = _OPPOSITES.get(name, "") + written[len(name) :]
        reversal = (replace_node(name_node, opposite),) if opposite in self._usable_names else ()
        if name in _EQUALITIES and (name != "DeepEqual" or len(arguments) == 2):
            return ParsedAssertion(arguments[:2], reversal, arguments[2:], is_loose=name == "EqualValues")
        tolerance = stated_number(arguments[2]) if name == "InDelta" and len(arguments) > 2 else None
        if tolerance is not None:
            return ParsedAssertion(arguments[:2], reversal, arguments[3:], tolerance=tolerance)
        if name in _EQUAL_TO_SECOND:
            return ParsedAssertion(arguments[1:2], reversal, arguments[2:], actual=name_node)
        if name in ("True", "False") and arguments:
            return ParsedAssertion(equal_sides(arguments[0], name == "True"), reversal, arguments[1:])
        return ParsedAssertion(reversal=reversal)

    def is_coerced(self, value: ExpectedValue) -> bool:
        """`EqualValues` may cut a fraction off, to compare it with an integer."""
        return value.kind == "decimal"

    # Syntax

    def statements(self, block: Node) -> list[Node]:
        return [statement for statements in children(block) for statement in children(statements)]

    def bindings(self, statement: Node) -> Iterable[NameBinding]:
        if statement.type in ("var_declaration", "const_declaration"):
            for spec in walk(statement, ("var_spec", "const_spec")):
                names = [name for name in spec.children_by_field_name("name") if name.is_named]
                yield from map(NameBinding, names, children(field(spec, "value")))
        elif statement.type == "short_var_declaration" or word(field(statement, "operator")) == "=":
            for name, value in zip(
                children(field(statement, "left")), children(field(statement, "right")), strict=False
            ):
                if name.type == "identifier":
                    yield NameBinding(name, value, is_new=statement.type == "short_var_declaration")

    def loop(self, statement: Node) -> RowLoop | None:
        clause = children(statement)[0] if statement.type == "for_statement" else None
        collection = field(clause, "right")
        body = field(statement, "body")
        if not clause or clause.type != "range_clause" or not collection or not body:
            return None
        names = children(field(clause, "left"))
        row_expression = f"{word(collection)}[{word(names[0])}]" if names else ""
        return RowLoop(collection, list(zip(names, (ROW_KEY, ()), strict=False)), body, row_expression)

    def parts(self, node: Node) -> Sequence[Node]:
        if node.type == "type_conversion_expression" and word(field(node, "type")) in ("[]byte", "[]rune"):
            return children(node)[1:]
        if node.type == "call_expression" and _CONVERSION.fullmatch(self.callee(node)):
            return self.arguments(node)
        return [row.node for row in self.rows(node)]

    def rows(self, node: Node) -> list[TableRow]:
        if operator_of(node) == "&":
            node = children(node)[0]
        body = field(node, "body") if node.type == "composite_literal" else node
        if not body or body.type != "literal_value":
            return []
        rows: list[TableRow] = []
        for element in children(body):
            if element.type == "keyed_element":
                keys, values = children(field(element, "key")), children(field(element, "value"))
                rows += map(TableRow, values, keys)
            else:
                rows += map(TableRow, children(element))
        return rows

    def cells(self, row: Node) -> dict[CellKey, Node]:
        return {word(cell.key) or index: cell.node for index, cell in enumerate(self.rows(row))}

    def field_positions(self, collection: Node) -> dict[CellKey, CellKey]:
        table_type = field(collection, "type")
        row_type = field(table_type, "element") or field(table_type, "value")
        row_type = self._types.get(word(row_type).lstrip("*"), row_type)
        names: list[CellKey] = []
        for fields in children(row_type):
            for declaration in children(fields):
                declared = [word(name) for name in declaration.children_by_field_name("name") if name.is_named]
                names += declared or [word(declaration)]
        return {name: index for index, name in enumerate(names)}

    def member(self, node: Node) -> tuple[Node, CellKey] | None:
        owner = field(node, "operand") if node.type == "selector_expression" else None
        return (owner, word(field(node, "field"))) if owner else None

    def parameters(self, function: Node) -> list[tuple[Node, CellPath]]:
        declarations = children(field(function, "parameters"))
        names = [name for each in declarations for name in each.children_by_field_name("name") if name.is_named]
        return [(name, (index,)) for index, name in enumerate(names)]


def find_assertions(root: Node) -> list[AssertionSite]:
    return GoFinder(root).sites()
