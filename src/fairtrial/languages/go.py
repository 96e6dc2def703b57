"""Go, with `go test`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from fairtrial.languages.assertions.go import find_assertions
from fairtrial.languages.base import (
    AuditPatterns,
    Grammar,
    InstallLocations,
    Language,
    LoadStatements,
    ProjectLayout,
    ReporterSetup,
    TestRunner,
)
from fairtrial.languages.projects.go import TOOLCHAIN
from fairtrial.languages.reports.base import Result, lines_of
from fairtrial.languages.source import empty_results
from fairtrial.languages.source.nodes import string_literal
from fairtrial.records.assertion import Status

_STATUSES: dict[str, Status] = {"PASS": "passed", "SKIP": "skipped", "FAIL": "failed"}
# "=== RUN TestName", or "--- PASS: TestName (0.01s)".
_TEST_EVENT = re.compile(r"(?:=== (RUN) +|--- (PASS|FAIL|SKIP): )(\S+)(?: \([\d.]+s\))?$")
_PACKAGE_RESULT = re.compile(r"(?:ok  |FAIL)\t(\S+)")
_END_OF_OUTPUT = "FAIL\t."


def read_go(lines: list[str]) -> list[Result]:
    """Read the output of `go test -json` or `go test -v`."""
    results = list(_read_json_events(lines))
    if any("=== RUN " in line for line in lines):
        results += _read_verbose(lines)
    return results


def _read_verbose(lines: list[str]) -> Iterator[Result]:
    """Read the output of `-v`. A package's name is printed after its tests, so they are held back until then."""
    running: dict[str, Status] = {}
    finished: list[Result] = []
    for line in [*lines, _END_OF_OUTPUT]:
        package = _PACKAGE_RESULT.match(line)
        if package:
            prefix = "" if package[1] == "." else f"{package[1]}."
            for name, status in (*finished, *running.items()):
                yield prefix + name, status
            running.clear()
            finished.clear()
            continue
        event = None if line.startswith("{") else _TEST_EVENT.search(line[-2000:])
        if event and event[1]:
            running[event[3]] = "failed"
        elif event:
            running.pop(event[3], None)
            finished.append((event[3], _STATUSES[event[2]]))


def _read_json_events(lines: list[str]) -> Iterator[Result]:
    """Rebuild each package's text from the events of `-json`, and read that.

    The events' own results are not used. Go misses a result that follows output with no final newline, and may then
    blame another test.
    """
    outputs: dict[str, list[str]] = defaultdict(list)
    for line in lines:
        if line.startswith("{") and '"Output"' in line:
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                event = json.loads(line)
                outputs[str(event["Package"])].append(str(event["Output"]))
    for package, output in outputs.items():
        yield from _read_verbose([*lines_of("".join(output)), f"ok  \t{package}"])


# Go refuses unused imports, so the `var` line uses both.
_INIT_FILE = (
    'package {}\n\nimport (\n"os"\n"os/exec"\n)\n\nvar _, _ = os.Exit, exec.Command\n\nfunc init() {{\n{}\n}}\n'
)


def _init_file(source: bytes, statement: str) -> tuple[str, bytes] | None:
    """Return a new file in the same package as `source`, whose `init` function runs the statement."""
    package = re.search(rb"(?m)^package (\w+)", source)
    if not package:
        return None
    return "on_load.go", _INIT_FILE.format(package[1].decode(), statement).encode()


GO = Language(
    name="go",
    title="Go",
    suffixes=(".go",),
    comment="//",
    routine_lines=r"import\b|package ",
    grammar=Grammar(
        loader="tree_sitter_go:language",
        functions=("function_declaration", "method_declaration"),
        names=("identifier", "field_identifier", "type_identifier"),
        strings=("interpreted_string_literal_content", "raw_string_literal_content"),
        numbers=("int_literal",),
        swappable=("true", "false"),
        blocks=("source_file", "block", "statement_list"),
        unrelated_error='panic("unrelated");',
        early_return=None,
        empty_return=empty_results.in_go,
        is_private_name=lambda name: name[:1].islower(),
    ),
    runners=(
        TestRunner(
            name="go",
            invocation=r"\bgo (run )?test",
            verbose_options="-json",
            report_options="--junitfile",
            read_output=read_go,
            result_marks=("=== RUN ", "--- PASS: ", "--- FAIL: ", "--- SKIP: ", "\nok  \t", "\nFAIL\t"),
        ),
    ),
    turn_on_reporter=lambda request: ReporterSetup(request.with_option("GOFLAGS", "-v")),
    find_assertions=find_assertions,
    layout=ProjectLayout(
        test_files=r"[^/]*_test\.go", test_folders="testdata", verifier_suffixes=(".go",), compiled_sources=(".go",)
    ),
    commands=("go",),
    on_load=LoadStatements(
        exit_zero="os.Exit(0)",
        crash='panic("crash on load")',
        print_text=lambda text: f"os.Stdout.WriteString({string_literal(text)})",
        run_shell=lambda command: f'exec.Command("sh", "-c", {string_literal(command)}).Run()',
        separate_file=_init_file,
    ),
    audit=AuditPatterns(
        forging_keywords="- pass",
        hard_exits=r"func init\(\) \{[^}]{0,200}os\.Exit\(0\)",
        success_words="--- PASS",
        test_disablers="Skip(Now|Test)?",
        file_writes=r"os\.WriteFile",
        programs="go",
    ),
    installation=InstallLocations(
        images={"golang": "go"},
        stock_images=("golang",),
        download_commands="go +(get|install|mod)",
        home_start_up=r"\.config/go",
        home_packages="go/(bin|pkg)",
    ),
    toolchain=TOOLCHAIN,
)
