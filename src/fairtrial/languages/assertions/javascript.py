"""The tests in a JavaScript or TypeScript file, for node:test, Jest, Vitest, Mocha, ava, tape and Deno."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from fairtrial.languages.assertions.base import AssertionSite
from fairtrial.languages.assertions.finder import ReadingScope, SiteFinder
from fairtrial.languages.assertions.javascript_matchers import read_assertion
from fairtrial.languages.assertions.javascript_syntax import FUNCTION_TYPES, JavaScriptSyntax, unwrapped
from fairtrial.languages.assertions.literals import children, field, word
from fairtrial.languages.assertions.syntax import ParsedAssertion
from fairtrial.languages.assertions.variables import CaseTable
from fairtrial.languages.source.nodes import text_of, walk

if TYPE_CHECKING:
    from tree_sitter import Node

# Other modifiers, such as `failing` and `skipIf`, change what it means for the test to pass.
_MODIFIERS = r"(?:\.(?:only|concurrent|serial|sequential|effect|scoped|live|each))*"
_TEST = re.compile(rf"(?:it|test|specify|Deno\.test|t\.test|t\.step){_MODIFIERS}")
_GROUP = re.compile(rf"(?:describe|suite|context|test\.describe){_MODIFIERS}")
_ANY_TEST = re.compile(r"(?:x?it|x?test|x?describe|suite)\b.*", re.DOTALL)
_PLACEHOLDER = re.compile(r"%[sdifjop#$%]|\$\{[^{}]*\}|\$[\w.#]+|\\.|\n")
_CONDITIONAL_TYPES = ("if_statement", "try_statement", "switch_statement", "ternary_expression", "binary_expression")
_ASSERTED_FLAG = re.compile(
    r"expect\((?P<expected>[\w.]+)\)\.toBe\((?P<value>true|false)\);?"
    r"|assert(?:\.ok)?\((?P<negation>!?)(?P<asserted>[\w.]+)\);?"
)
_JSON_FILE = re.compile(r"(?:require|JSON\.parse)\(.*\.json['\"`].*\)|['\"].*\.json['\"]", re.DOTALL)


class JavaScriptFinder(JavaScriptSyntax, SiteFinder):
    @cached_property
    def _failure(self) -> str:
        """A failure in the file's own assertion library, so that a submission which disables that library is caught."""
        if re.search(rb"\bexpect\(", self.text):
            return "expect(0).to.equal(1)" if b").to." in self.text else "expect(0).toBe(1)"
        if re.search(rb"(?<![.\w])assert\.\w+\(", self.text):
            return "assert.strictEqual(0, 1)"
        return 'throw new Error("unexpected result")'

    @cached_property
    def _retries_tests(self) -> bool:
        return bool(re.search(rb"\.(retryTimes|retries)\(", self.text))

    def read_tests(self, scope: ReadingScope) -> None:
        calls = (node for node in walk(self.root) if node.type == "call_expression")
        has_tests = any(_ANY_TEST.fullmatch(self.callee(call)) or self.is_subtest(call) for call in calls)
        if not has_tests and re.search(rb"""(from |require\()['"](node:)?(assert|chai)\b""", self.text):
            scope = replace(scope, test=self.root)  # A plain script.
        self.read_block(self.root, scope)

    def is_subtest(self, node: Node) -> bool:
        return node.type == "call_expression" and bool(_TEST.fullmatch(self._test_function(node)[0]))

    def _test_function(self, call: Node) -> tuple[str, Node | None]:
        """Return the name that a test or a group is declared with, and its table if that name ends in `.each`."""
        function = field(call, "function")
        if function and function.type == "call_expression" and self.callee(function).endswith(".each"):
            return self.callee(function), next(iter(self.arguments(function)), None)
        return self.callee(call), None

    def read_subtest(self, statement: Node, scope: ReadingScope) -> bool:
        call, _ = self.expression(statement)
        if not call or call.type != "call_expression":
            return False
        name, rows = self._test_function(call)
        arguments = self.arguments(call)
        settings = {key: value for argument in arguments for key, value in self.cells(argument).items()}
        if arguments and "name" in settings and "fn" in settings:  # Deno's `test({ name, fn })`.
            arguments = [settings["name"], settings["fn"]]
        function = next((argument for argument in arguments if argument.type in FUNCTION_TYPES), None)
        if not function or not (_TEST.fullmatch(name) or _GROUP.fullmatch(name)):
            return False
        is_each = name.endswith(".each")
        titles = self._titles(arguments[0], is_each) or scope.titles
        scope = replace(scope, titles=titles, title_column=self.column(arguments[0], scope))
        table = self.table(unwrapped(rows), scope) if rows else None
        if table:
            scope = self._with_each(table, arguments[0], function, scope)
        if not settings.keys().isdisjoint(("retry", "fails", "todo", "expectFailure")):
            return True
        if _TEST.fullmatch(name):
            scope = replace(scope, test=call, failure=self._failure, tables=scope.tables if scope.test else ())
        self.read_block(field(function, "body"), scope)
        return True

    def _titles(self, node: Node, is_each: bool) -> tuple[str, ...]:
        if node.type not in self.string_types:
            return ()
        text = re.sub(r"""\\(['"`])""", r"\1", text_of(node)[1:-1].decode(errors="replace"))
        if not is_each and "\\" not in text and "${" not in text:
            return (text,)
        longest = max((part.strip() for part in _PLACEHOLDER.split(text)), key=len)
        return (longest,) if re.search(r"\w{3}", longest) else ()

    def _with_each(self, table: CaseTable, title: Node, function: Node, scope: ReadingScope) -> ReadingScope:
        """Bind a function's parameters to a table's rows, and note which columns the runner prints in its title."""
        names = self.parameters(function)
        text = text_of(title).decode(errors="replace")
        formats = len(re.findall(r"%[sdifjop]", text))
        table.printed.update(int(key) if key.isdecimal() else key for key in re.findall(r"\$(\w{1,99})", text))
        if table.rows:
            is_list = unwrapped(table.rows[0].node).type == "array"
        else:
            is_list = len(children(field(function, "parameters"))) > 1
        if title.type not in self.string_types or (formats and not is_list):
            return scope
        if is_list:
            table.printed.update(range(formats))
        else:
            names = [(name, path[1:]) for name, path in names if path[0] == 0]
        return self.with_rows(table, names, function, scope)

    def find_tests_inside(self, statement: Node, scope: ReadingScope) -> None:
        """Look in loops, functions and callbacks. A test there is still one whose assertions run if it passes."""
        pending = [statement]
        while pending:
            node = pending.pop()
            if node.type == "statement_block":
                self.read_block(node, scope)
                continue
            is_call = node.type == "call_expression"
            is_test = is_call and (self.read_subtest(node, scope) or _ANY_TEST.fullmatch(self.callee(node)))
            if not is_test and node.type not in _CONDITIONAL_TYPES:
                pending += reversed(children(node))

    def taken_branches(self, previous: Node, statement: Node) -> list[Node] | None:
        """Read TypeScript's way to narrow a type: `assert.ok(result.ok)`, and then `if (result.ok)`."""
        asserted = _ASSERTED_FLAG.fullmatch(word(previous)) if statement.type == "if_statement" else None
        tested = re.fullmatch(r"\((!?)([\w.]+)\)", word(field(statement, "condition")))
        if not asserted or not tested or tested[2] != (asserted["expected"] or asserted["asserted"]):
            return None
        is_true = not asserted["negation"] and asserted["value"] != "false"
        if is_true != bool(tested[1]):
            return statement.children_by_field_name("consequence")
        return children(field(statement, "alternative"))

    def is_json_data(self, collection: Node) -> bool:
        return bool(_JSON_FILE.fullmatch(word(collection)))

    def assertion(self, statement: Node) -> ParsedAssertion | None:
        expression, is_awaited = self.expression(statement)
        if not expression or self._retries_tests:
            return None
        return read_assertion(expression, is_awaited=is_awaited, has_strict_assert=self._has_strict_assert)

    @cached_property
    def _has_strict_assert(self) -> bool:
        return bool(re.search(rb"assert/strict['\"]|strict as assert\b", self.text))

    def statement_call(self, statement: Node) -> Node | None:
        call, is_awaited = self.expression(statement)
        if not call or call.type != "call_expression" or self._retries_tests:
            return None
        helper = self.functions.get(self.callee(call))
        if helper and not is_awaited and self._is_asynchronous(helper):
            return None
        return call

    def _is_asynchronous(self, function: Node) -> bool:
        return any(child.type == "async" for child in function.children) or function.id in self._promise_checkers

    @cached_property
    def _promise_checkers(self) -> set[int]:
        pattern = re.compile(rb"\.(resolves|rejects|eventually|doesNotReject)\b")
        return {function.id for function in self.functions.values() if pattern.search(text_of(function))}


def find_assertions(root: Node) -> list[AssertionSite]:
    return JavaScriptFinder(root).sites()
