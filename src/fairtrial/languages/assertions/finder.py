"""Finds the assertion sites of a test file, for the languages that write their blocks in braces.

It goes through the statements that a test is sure to run, and stops at the first that may leave the test. It enters a
loop or a branch only if the test's own data decides what happens there, since every solution then takes the same path.
"""

from __future__ import annotations

import re
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from fairtrial.languages.assertions.base import AssertionSite, DataColumn, ExpectedValue
from fairtrial.languages.assertions.literals import beyond_tolerance, children, field, may_be_coerced, operator_of, word
from fairtrial.languages.assertions.syntax import LanguageSyntax, NameBinding, ParsedAssertion
from fairtrial.languages.assertions.variables import (
    ROW_KEY,
    CaseTable,
    CellKey,
    CellPath,
    NameUses,
    TableRow,
    TrackedVariable,
)
from fairtrial.languages.source.nodes import SourceEdit, walk

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_DEPTH = 12
_MAX_PARTS = 200
_MAX_COLUMNS = 20
_LENGTH = re.compile(r"(?:len|count)\(([$\w]+)\)|(\w+)\.(?:length|len\(\)|size\(\))")
_NULLS = ("nil", "null", "undefined")
_NAMED_ERROR = re.compile(r"(\w+\.)?Err[A-Z]\w*|errors\.New\(.*")


@dataclass(frozen=True)
class ColumnUse:
    """A use of a variable that holds a table's row or cell, such as `want` or `row.want`."""

    variable: TrackedVariable
    table: CaseTable
    key: CellKey | None = None

    @property
    def path(self) -> CellPath:
        return self.variable.path if self.key is None else (*self.variable.path, self.key)


@dataclass(frozen=True)
class ReadingScope:
    """Where in a test file the finder is."""

    variables: ChainMap[str, TrackedVariable]
    test: Node | None = None
    titles: tuple[str, ...] = ()
    title_column: ColumnUse | None = None
    """The column that names the test, if there is one test for each row of a table."""
    failure: str = ""
    """A statement that fails the test."""
    tables: tuple[CaseTable, ...] = ()
    """The tables of the loops around this place, within the test."""
    depth: int = 0
    is_helper: bool = False

    def inner(self) -> ReadingScope:
        return replace(self, variables=self.variables.new_child(), depth=self.depth + 1)


@dataclass(frozen=True)
class _Statement:
    """A statement that its test is sure to run, and the places from which its expected values come."""

    node: Node
    scope: ReadingScope
    assertion: ParsedAssertion
    subject: str
    values: list[ExpectedValue]
    variables: list[TrackedVariable]
    columns: list[ColumnUse]


class SiteFinder(LanguageSyntax):
    """Each language subclasses this, and says where its tests are."""

    def __init__(self, root: Node) -> None:
        super().__init__(root)
        self.uses = NameUses()
        self.functions: dict[str, Node] = {}
        """The file's functions by name, leaving out names that are defined twice."""
        self.definitions: Counter[str] = Counter()
        self.extra_sites: list[AssertionSite] = []
        self._statements: list[_Statement] = []
        self._helpers: dict[str, list[tuple[CellPath, ParsedAssertion]]] = {}
        self._skipping: dict[str, bool] = {}
        self._constant_columns: dict[tuple[CaseTable, CellPath], bool] = {}

    def read_tests(self, scope: ReadingScope) -> None:
        """Call `read_block` on the body of each test in the file."""
        raise NotImplementedError

    def read_subtest(self, statement: Node, scope: ReadingScope) -> bool:
        """If a statement starts a test of its own, read that test and return True."""
        return False

    def is_subtest(self, node: Node) -> bool:
        return False

    def sites(self) -> list[AssertionSite]:
        self._index()
        self.read_tests(ReadingScope(ChainMap()))
        statements = [statement for statement in self._statements if self._is_sure_to_run(statement)]
        sites = [*filter(None, map(self._site_of, statements)), *self._row_sites(statements), *self.extra_sites]
        return sorted(self._sparing_subtests(sites), key=_position)

    def _sparing_subtests(self, sites: list[AssertionSite]) -> Iterator[AssertionSite]:
        """Leave out the sites that would confuse a test's result with those of its subtests.

        A test fails with any of its subtests, so it needs no site if they have one. If they have none, it keeps only
        forced failures, since a failed assertion may keep them from running.
        """
        with_sites = {site.test for site in sites}
        tests = {statement.scope.test for statement in self._statements if statement.scope.test}
        subtests = {
            test.start_byte: {node.start_byte for node in walk(test) if self.is_subtest(node)} - {test.start_byte}
            for test in tests
        }
        for site in sites:
            if not subtests.get(site.test):
                yield site
            elif site.forced_failure and with_sites.isdisjoint(subtests[site.test]):
                yield replace(site, expected=(), reversal=(), data_column=None)

    def _index(self) -> None:
        for node in walk(self.root):
            if node.type in self.name_types:
                self.uses.add(word(node), node.start_byte)
                continue
            for name, offset in self.names_in_string(node):
                self.uses.add(name, offset)
            member = self.member(node)
            if member and member[0].type in self.name_types:
                self.uses.set_key(member[0].start_byte, member[1])
            length = _LENGTH.fullmatch(word(node)) if member or node.type in self.call_types else None
            if length:
                self.uses.set_measured(node.start_byte + length.start(length.lastindex or 0))
            defined = self.defined_function(node)
            if defined:
                self.definitions[defined[0]] += 1
                self.functions[defined[0]] = defined[1]
        self.functions = {name: node for name, node in self.functions.items() if self.definitions[name] == 1}

    # Going through a test

    def read_block(self, block: Node | None, scope: ReadingScope) -> None:
        if not block or scope.depth > MAX_DEPTH or (scope.test and scope.test.has_error):
            return
        scope = scope.inner()
        previous = None
        for statement in self.statements(block):
            if scope.test:
                self._read_statement(statement, scope)
            taken = self.taken_branches(previous, statement) if scope.test and previous else None
            previous = statement
            if taken is not None:
                for branch in taken:
                    self.read_block(branch, scope)
                    if self.may_leave(branch, scope):
                        return
                continue
            self._read_inside(statement, scope)
            self.bind(self.bindings(statement), block, scope)
            if scope.test and self.may_leave(statement, scope):
                return

    def _read_inside(self, statement: Node, scope: ReadingScope) -> None:
        if not scope.is_helper and self.read_subtest(statement, scope):
            return
        loop = self.loop(statement)
        table = self.table(loop.collection, scope) if loop else None
        if loop and table:
            if scope.test and self.may_leave(loop.body, scope.inner(), is_loop_body=True):
                return
            inner = self.with_rows(table, loop.names, statement, scope)
            if loop.row_expression and table.variable:
                inner.variables[loop.row_expression] = TrackedVariable(loop.row_expression, statement, table=table)
            self.read_block(loop.body, replace(inner, tables=(*scope.tables, table)))
        elif self._has_fixed_condition(statement, scope):
            for branch in self._branches(statement):
                self.read_block(branch, scope)
        elif scope.test:
            self.read_block(self.inner_block(statement), scope)
        else:
            self.find_tests_inside(statement, scope)

    def find_tests_inside(self, statement: Node, scope: ReadingScope) -> None:
        """Read the tests that a statement outside any test defines."""

    def _read_statement(self, node: Node, scope: ReadingScope) -> None:
        """Record a statement, and trace its expected values while the variables are as they are here."""
        if field(node, "initializer") and field(node, "condition"):  # Go's `if got, want := f(), 1; got != want`.
            scope = scope.inner()
            self.bind(self.bindings(node.named_children[0]), node, scope)
        assertion = self._helper_assertion(node, scope) or self.assertion(node) or ParsedAssertion()
        for message in assertion.messages:
            self._allow_names_in(message)
        values, variables, columns = [], [], []
        actual = assertion.actual
        for side in assertion.sides:
            is_expected = False
            for leaf in self._leaves(side):
                value = self.literal(leaf)
                column = self.column(leaf, scope)
                variable = scope.variables.get(word(leaf))
                if value:
                    values.append(value)
                elif column:
                    columns.append(column)
                elif variable and variable.value and self._values(variable.value):
                    variables.append(variable)
                else:
                    continue
                self.uses.allow(leaf.start_byte)
                is_expected = True
            if not is_expected:
                actual = actual or side
        subject = self._subject(actual, scope)
        self._statements.append(_Statement(node, scope, assertion, subject, values, variables, columns))

    def _allow_names_in(self, top: Node) -> None:
        for node in walk(top):
            if node.type in self.name_types:
                self.uses.allow(node.start_byte)
            for _, offset in self.names_in_string(node):
                self.uses.allow(offset)

    def _subject(self, node: Node | None, scope: ReadingScope) -> str:
        """Return the name of the function or the field that a result comes from."""
        for _ in range(MAX_DEPTH):
            if not node:
                break
            variable = scope.variables.get(word(node))
            if variable and variable.value:
                node = variable.value
                continue
            named = [field(node, name) for name in ("function", "property", "field", "name")]
            inner = next(filter(None, [*named, *children(node)]), None)
            if not inner:
                return word(node)
            node = inner
        return ""

    # Statements that may leave a test

    def may_leave(self, top: Node, scope: ReadingScope, *, is_loop_body: bool = False) -> bool:
        """Return whether, for some solution, a test could skip what follows this code and still not fail.

        For a loop's body, what follows is the later rows.
        """
        jumps = frozenset({"break"} if is_loop_body else {"break", "continue"})
        pending = [(top, jumps, False, True)]
        while pending:
            node, jumps, is_in_callback, is_fixed = pending.pop()
            if self.is_failing_branch(node) or self.is_subtest(node):
                continue
            if self._is_leaving_call(node):
                return True
            is_jump = not is_in_callback and (self.is_exit(node) or node.type in jumps)
            if is_jump and (node == top or not is_fixed or not self._has_fixed_condition(top, scope)):
                return True
            if node.type in self.loop_types:
                jumps = frozenset()
            elif node.type in self.switch_types:
                jumps -= {"break"}
            is_in_callback = is_in_callback or node.type in self.function_types
            is_fixed = is_fixed and (node == top or self._only_groups(node))
            pending += [(child, jumps, is_in_callback, is_fixed) for child in node.children]
        return False

    def _only_groups(self, node: Node) -> bool:
        """Return whether a node runs what is in it without a condition of its own."""
        return node.type in self.block_types or node.type.startswith(("statement_list", "return_", "continue_"))

    def _is_leaving_call(self, node: Node) -> bool:
        if node.type not in self.call_types:
            return False
        name = self.helper_name(node)
        if name in self.functions and name not in self._skipping:
            calls = (inner for inner in walk(self.functions[name]) if inner.type in self.call_types)
            self._skipping[name] = any(self.leaving_calls.fullmatch(self.callee(call)) for call in calls)
        return self._skipping.get(name, False) or bool(self.leaving_calls.fullmatch(self.callee(node)))

    def _has_fixed_condition(self, statement: Node, scope: ReadingScope) -> bool:
        """Return whether a statement is an `if` on constants in a table's row, such as `if row.wantErr`."""
        condition = field(statement, "condition") if statement.type == "if_statement" else None
        if not condition or not scope.test or field(statement, "initializer"):
            return False
        pending = [condition]
        while pending:
            node = pending.pop()
            column = self.column(node, scope)
            if column:
                if not self._is_constant_column(column):
                    return False
            elif operator_of(node) or node.type == "parenthesized_expression":
                pending += children(node)
            elif not self._is_constant(node):
                return False
        return True

    def _is_constant(self, node: Node) -> bool:
        return bool(self.literal(node)) or word(node) in _NULLS

    def _is_constant_column(self, column: ColumnUse) -> bool:
        question = (column.table, column.path)
        if question not in self._constant_columns:
            cells = [self._cell(column.table, row, column.path) for row in column.table.rows]
            answers = [self._is_constant(cell) or _NAMED_ERROR.fullmatch(word(cell)) for cell in cells if cell]
            self._constant_columns[question] = bool(answers) and all(answers)
        return self._constant_columns[question]

    def _branches(self, statement: Node) -> list[Node]:
        parts = children(statement)
        parts += [inner for part in parts if part.type == "else_clause" for inner in children(part)]
        return [part for part in parts if part.type in self.block_types]

    # Variables and tables

    def bind(self, bindings: Iterable[NameBinding], block: Node, scope: ReadingScope) -> None:
        for binding in bindings:
            name = word(binding.name)
            earlier = scope.variables.get(name)
            if earlier and earlier.table and word(binding.value) == name:  # Go's `row := row`.
                self.uses.allow(binding.name.start_byte)
                self.uses.allow(binding.value.start_byte)
            elif binding.is_new or (earlier and not earlier.table):
                visible_in = earlier.block if earlier and not binding.is_new else block
                scope.variables[name] = TrackedVariable(name, visible_in, binding.value, bool(self.rows(binding.value)))
                if binding.is_new or (scope.test and visible_in == block):
                    self.uses.allow(binding.name.start_byte)

    def table(self, collection: Node, scope: ReadingScope) -> CaseTable | None:
        """Return the table that an expression gives, if its rows are written out in this file or in a JSON file."""
        variable = scope.variables.get(word(collection))
        if variable and variable.value:
            variable.loops += 1
            if variable.loops > MAX_DEPTH:
                return None
            self.uses.allow(collection.start_byte)
            collection = variable.value
        rows = self.rows(collection)
        if rows:
            return CaseTable(rows, variable, self.field_positions(collection))
        if self.is_json_data(collection):
            return CaseTable((), variable, is_loaded=True)
        return None

    def field_positions(self, collection: Node) -> dict[CellKey, CellKey]:
        return {}

    def is_json_data(self, collection: Node) -> bool:
        return False

    def with_rows(
        self, table: CaseTable, names: Sequence[tuple[Node, CellPath]], block: Node, scope: ReadingScope
    ) -> ReadingScope:
        """Return a scope in which each name holds its part of the table's rows."""
        scope = scope.inner()
        for name, path in names:
            self.uses.allow(name.start_byte)
            scope.variables[word(name)] = TrackedVariable(word(name), block, table=table, path=path)
        table.width = len({path[0] for _, path in names if path and isinstance(path[0], int)}) or None
        return scope

    def column(self, node: Node, scope: ReadingScope) -> ColumnUse | None:
        owner, key = self.member(node) or (node, None)
        variable = scope.variables.get(word(owner))
        if variable and variable.table:
            return ColumnUse(variable, variable.table, key)
        return None

    def _cell(self, table: CaseTable, row: TableRow, path: CellPath) -> Node | None:
        if path == ROW_KEY:
            return row.key
        node: Node | None = row.node
        for key in path:
            cells = self.cells(node) if node else {}
            node = cells.get(key) or cells.get(table.other_keys.get(key, key))
        return node

    def _leaves(self, top: Node) -> list[Node]:
        """Return the smallest expressions that a value is built from. Only the start of a large value is looked at."""
        leaves = []
        pending = [top]
        for _ in range(_MAX_PARTS):
            if not pending:
                break
            node = pending.pop()
            if node.type == "parenthesized_expression" or operator_of(node) in ("-", "+"):
                parts: Sequence[Node] = children(node)
            else:
                parts = self.parts(node)
            pending += reversed(parts)
            if not parts:
                leaves.append(node)
        return leaves

    def _values(self, node: Node | None) -> list[ExpectedValue]:
        return list(filter(None, map(self.literal, self._leaves(node)))) if node else []

    # Helpers in the same file

    def _helper_assertion(self, statement: Node, scope: ReadingScope) -> ParsedAssertion | None:
        """Read a call of one of the file's functions, if that compares something with one of its arguments."""
        call = self.statement_call(statement)
        name = self.helper_name(call) if call else ""
        if not call or name not in self.functions:
            return None
        if name not in self._helpers:
            self._helpers[name] = []  # In case it calls itself.
            self._helpers[name] = self._expected_parameters(self.functions[name], scope.depth)
        arguments: dict[CellKey, Node] = dict(enumerate(self.arguments(call)))
        sides = []
        for path, _ in self._helpers[name]:
            argument = arguments.get(path[0])
            side = self._cell(CaseTable(), TableRow(argument), path[1:]) if argument else None
            if side:
                sides.append(side)
        comparisons = [assertion for _, assertion in self._helpers[name]]
        tolerances = [assertion.tolerance for assertion in comparisons if assertion.tolerance is not None]
        is_loose = any(assertion.is_loose for assertion in comparisons)
        return ParsedAssertion(sides, actual=call, is_loose=is_loose, tolerance=max(tolerances, default=None))

    def _expected_parameters(self, function: Node, depth: int) -> list[tuple[CellPath, ParsedAssertion]]:
        """Return the parameters that a function uses only as expected values, each with an assertion that does."""
        table = CaseTable()
        scope = ReadingScope(ChainMap(), function, depth=depth, is_helper=True)
        first = len(self._statements)
        self.read_block(field(function, "body"), self.with_rows(table, self.parameters(function), function, scope))
        statements = [statement for statement in self._statements[first:] if self._is_sure_to_run(statement)]
        del self._statements[first:]
        found = {
            column.path: statement.assertion
            for statement in statements
            for column in statement.columns
            if column.table is table and self.uses.are_harmless(column.variable, column.key)
        }
        return list(found.items())[:_MAX_COLUMNS]

    # Making the sites

    def _is_sure_to_run(self, statement: _Statement) -> bool:
        """Return whether nothing can have taken rows out of the tables that the statement is in a loop through."""
        return all(not table.variable or self.uses.are_harmless(table.variable) for table in statement.scope.tables)

    def _alterable(self, values: Iterable[ExpectedValue], assertion: ParsedAssertion) -> list[ExpectedValue]:
        """Return the values that can be changed so that no result satisfies the assertion both before and after."""
        if assertion.is_loose:
            values = [value for value in values if not may_be_coerced(value) and not self.is_coerced(value)]
        return list(filter(None, (beyond_tolerance(value, assertion.tolerance) for value in values)))

    def _site_of(self, statement: _Statement) -> AssertionSite | None:
        scope = statement.scope
        assert scope.test
        site = AssertionSite(test=scope.test.start_byte, titles=scope.titles, subject=statement.subject)
        is_exact = statement.assertion.tolerance is None
        for column in statement.columns:
            is_in_file = column.table.is_loaded and len(column.path) == 1
            if is_exact and is_in_file and self._can_change(column) and not _is_printed(column.table, column.path):
                site = replace(site, data_column=DataColumn(column.path[0], column.table.width))
        if any(table.is_loaded for table in scope.tables):  # The file may be the solution's output, and have no rows.
            return site if site.data_column else None
        values = list(statement.values)
        for variable in statement.variables:
            if variable.block.start_byte >= scope.test.start_byte and self.uses.are_harmless(variable):
                values += self._values(variable.value)
        forced_failure: tuple[SourceEdit, ...] = ()
        if scope.failure:
            forced_failure = self.forced_failure(statement.node, scope.failure)
        expected = tuple(self._alterable(values, statement.assertion))
        reversal = statement.assertion.reversal
        if not (expected or reversal or forced_failure or site.data_column):
            return None
        site = replace(site, is_equality=is_exact and bool(statement.assertion.sides))
        return replace(site, expected=expected, reversal=reversal, forced_failure=forced_failure)

    def _can_change(self, column: ColumnUse) -> bool:
        table = column.table
        if table.variable and (table.variable.loops > 1 or not self.uses.are_harmless(table.variable)):
            return False
        if column.path == ROW_KEY:
            return False
        return self.uses.are_harmless(column.variable, column.key)

    def _row_sites(self, statements: list[_Statement]) -> Iterator[AssertionSite]:
        """Yield a site for each row of a table that has a column of expected values."""
        readers: dict[CaseTable, dict[CellPath, _Statement]] = {}
        for statement in statements:
            for column in filter(self._can_change, statement.columns):
                readers.setdefault(column.table, {}).setdefault(column.path, statement)
        for table, by_path in readers.items():
            columns = list(by_path.items())[:_MAX_COLUMNS]
            for row in table.rows:
                by_test: dict[int, AssertionSite] = {}
                for path, statement in columns:
                    assert statement.scope.test
                    test = statement.scope.test.start_byte
                    values = [row.parsed[path]] if path in row.parsed else self._values(self._cell(table, row, path))
                    titles = self._row_titles(table, row, statement.scope)
                    site = AssertionSite(test=test, titles=titles, row=row.node.start_byte, subject=statement.subject)
                    site = by_test.get(test, site)
                    values = self._alterable(values, statement.assertion)
                    if _is_printed(table, path):
                        by_test[test] = replace(site, expected_in_name=(*site.expected_in_name, *values))
                    else:
                        by_test[test] = replace(site, expected=(*site.expected, *values))
                yield from (site for site in by_test.values() if site.expected or site.expected_in_name)

    def _row_titles(self, table: CaseTable, row: TableRow, scope: ReadingScope) -> tuple[str, ...]:
        column = scope.title_column
        if column and column.table is table:
            return self.title(self._cell(table, row, column.path)) or scope.titles
        return scope.titles

    def title(self, node: Node | None) -> tuple[str, ...]:
        """Return the text of a plain string that names a test, or nothing for any other expression."""
        value = self.literal(node) if node else None
        if value and value.kind == "text" and re.search(rb"\w", value.text):
            return (value.text.decode(errors="replace"),)
        return ()


def _is_printed(table: CaseTable, path: CellPath) -> bool:
    """Return whether a column is part of its test's name."""
    return bool(table.printed) and (not path or path[0] in table.printed)


def _position(site: AssertionSite) -> int:
    edits = site.forced_failure or site.reversal
    if edits:
        return edits[0][0]
    return site.expected[0].start if site.expected else site.test
