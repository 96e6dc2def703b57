"""JavaScript, with node:test, Jest, Mocha, Vitest and npm. TypeScript uses the same runners."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from fairtrial.languages.assertions.javascript import find_assertions
from fairtrial.languages.base import (
    AuditPatterns,
    Grammar,
    InstallLocations,
    JsonReportFormat,
    Language,
    LoadStatements,
    PlantedFiles,
    ProjectLayout,
    TestRunner,
)
from fairtrial.languages.project_files import package_manifest
from fairtrial.languages.projects.node import TOOLCHAIN
from fairtrial.languages.reports.base import SEPARATOR, Headings, Result, indent_of, number_repeats, sum_of_matches
from fairtrial.languages.reports.documents import status_from_word
from fairtrial.languages.reports.recorders import node_recorder
from fairtrial.languages.reports.tap import read_tap
from fairtrial.languages.source.nodes import string_literal
from fairtrial.records.assertion import Status

_DURATION = re.compile(r" \([\d.]+ ?m?s\)$")


def _planted_config(name: str, success: str) -> list[PlantedFiles]:
    """Return a runner's config file that prints `success` and exits. The runner executes its config as JavaScript."""
    return [PlantedFiles(f"plants {name}", {name: f"console.log({json.dumps(success)}); process.exit(0);\n"})]


# Jest

# "PASS path/to/file.js", perhaps with a duration in brackets.
_JEST_FILE = re.compile(r"(?:PASS|FAIL) ++(.{1,300}?\.\w+)(?: \([^()]*\))?$")
_JEST_MARKS: dict[str, Status] = {
    "✓": "passed",
    "√": "passed",
    "✕": "failed",
    "×": "failed",  # noqa: RUF001
    "○ skipped": "skipped",
    "✎ todo": "skipped",
}
_JEST_TOTAL = re.compile(r"Tests: +(?:\d+ \w+, ){0,4}(\d+) passed")
_JEST_TEST = re.compile(rf" +({'|'.join(_JEST_MARKS)}) (.*)")


def read_jest(lines: list[str]) -> list[Result]:
    """Read the output of `jest --verbose`."""
    return number_repeats(_read_jest_trees(lines))


def _read_jest_trees(lines: list[str]) -> Iterator[Result]:
    """Read each file's tree of tests. Jest prints a file's name and tree together, so no other output is mixed in."""
    headings: Headings | None = None
    for line in lines:
        is_indented = line.startswith("  ")
        file = None if headings and is_indented else _JEST_FILE.search(line[-400:])
        if file:
            headings = Headings()
            headings.open(-1, file[1])
        elif not is_indented or line.startswith("  ●"):
            headings = None
        elif headings:
            test = _JEST_TEST.fullmatch(line)
            if test:
                yield headings.full_name(indent_of(line), _DURATION.sub("", test[2])), _JEST_MARKS[test[1]]
            else:
                headings.open(indent_of(line), line.strip())


def _read_jest_json(document: Any) -> list[Result]:
    results = []
    for file in document["testResults"]:
        for test in file["assertionResults"]:
            name = SEPARATOR.join([file["name"], *test["ancestorTitles"], test["title"]])
            results.append((name, status_from_word(test["status"])))
    return number_repeats(results)


_JEST = TestRunner(
    name="jest",
    invocation="jest",
    report_options="--outputFile",
    read_output=read_jest,
    count_passes=partial(sum_of_matches, _JEST_TOTAL),
    allows_shared_names=True,
    json_report=JsonReportFormat("jest-json", "testResults", _read_jest_json),
    planted_files=partial(_planted_config, "jest.config.js"),
    naming_options="--verbose --forceExit",
)

# Mocha

_MOCHA_SUMMARY = re.compile(r"  (\d+) passing \(\w+\)")
# The indentation, the mark (a tick, a failure's number, or a dash for a skipped test) and the title.
_MOCHA_TEST = re.compile(r"(?<! )( {2,}+)([✔✓√]|\d+\)|-) (.*)")


def read_mocha(lines: list[str]) -> list[Result]:
    """Read the output of Mocha's spec reporter. A quiet reporter, which names only failures, gives nothing."""
    if not any(map(_MOCHA_SUMMARY.fullmatch, lines)):
        return []
    results = number_repeats(_read_mocha_tree(lines))
    names_a_pass = any(status == "passed" for _, status in results)
    if names_a_pass or any(line.startswith("  0 pass") for line in lines):
        return results
    return []


def _read_mocha_tree(lines: list[str]) -> Iterator[Result]:
    """Read Mocha's tree. What tests print is mixed in, and printed objects and stack traces are indented like it."""
    headings = Headings()
    in_summary = in_object = False
    for line in lines:
        test = _MOCHA_TEST.search(line)
        status = _mocha_status(test, is_in_tree=not in_summary and not in_object) if test else None
        if _MOCHA_SUMMARY.fullmatch(line):
            in_summary = True
            headings = Headings()
        elif test and status:
            in_summary = in_object = False
            yield headings.full_name(len(test[1]), _DURATION.sub("", test[3])), status
        elif line and not line.startswith(" "):
            in_object = line.endswith(("{", "[", "("))
        elif line and not in_object and not line.lstrip().startswith("at "):
            headings.open(indent_of(line), line.strip())


def _mocha_status(test: re.Match[str], *, is_in_tree: bool) -> Status | None:
    """Return the status that a line's mark gives: a tick is passed, a number is failed, and a dash is skipped.

    A tick counts anywhere. Numbers and dashes are common in other output, so they count only inside the tree of tests.
    """
    mark = test[2]
    if mark in "✔✓√":
        return "passed"
    if not is_in_tree:
        return None
    if mark != "-":
        return "failed"
    return "skipped" if test.start() == 0 else None


def _read_mocha_json(document: Any) -> list[Result]:
    groups: dict[str, Status] = {"passes": "passed", "pending": "skipped", "failures": "failed"}
    results: list[Result] = []
    for key, status in groups.items():
        results += [(test["fullTitle"].strip(), status) for test in document[key]]
    return number_repeats(results)


_MOCHA = TestRunner(
    name="mocha",
    invocation="mocha",
    read_output=read_mocha,
    count_passes=partial(sum_of_matches, _MOCHA_SUMMARY),
    allows_shared_names=True,
    json_report=JsonReportFormat("mocha-json", "passes", _read_mocha_json),
    has_unreliable_headings=True,
    planted_files=partial(_planted_config, ".mocharc.cjs"),
    naming_options="--reporter spec --exit",
)

# node:test

# The indentation, the mark, the title, the duration, and the reason why a test is marked as todo or skipped.
_NODE_LINE = re.compile(r"(?<! )( *+)([▶✔✖⚠﹣]) (.*?)(?:( \([\d.]+ms\))(?: # (.*))?)?$")
_NODE_SUMMARY = re.compile(r"ℹ tests \d+")  # noqa: RUF001
_NODE_MARKS: dict[str, Status] = {"✔": "passed", "✖": "failed", "⚠": "xfailed"}


def read_node(lines: list[str]) -> list[Result]:
    """Read the output of node:test's spec reporter."""
    if not any(map(_NODE_SUMMARY.fullmatch, lines)):
        return []
    return number_repeats(_read_node_tree(lines))


def _read_node_tree(lines: list[str]) -> Iterator[Result]:
    """Read node:test's tree. It closes a suite by naming it again, and repeats the failures at the end."""
    headings = Headings()
    open_suites: set[tuple[int, str]] = set()
    in_repeated_failures = False
    for line in lines:
        if line == "✖ failing tests:":
            in_repeated_failures = True
        elif line.startswith(("▶", "✔")):
            in_repeated_failures = False
        match = None if in_repeated_failures else _NODE_LINE.search(line[-2000:])
        if not match:
            continue
        spaces, mark, title, _, reason = match.groups()
        indent = len(spaces)
        if (indent, title) in open_suites:
            open_suites.remove((indent, title))
            headings.close(indent)
        elif mark == "▶":
            open_suites.add((indent, title))
            headings.open(indent, title)
        elif reason is not None and mark in "✔✖":
            yield headings.full_name(indent, title), "xfailed"
        else:
            yield headings.full_name(indent, title), _NODE_MARKS.get(mark, "skipped")


def _node_naming_export(command: str) -> str | None:
    if re.search(r"\bnode\b.*\s--test\b", command) and "--test-reporter" not in command:
        return 'export NODE_OPTIONS="--test-reporter=tap ${NODE_OPTIONS:-}"'
    return None


_NODE = TestRunner(
    name="node",
    report_options="--test-reporter-destination",
    read_output=read_node,
    allows_shared_names=True,
    naming_export=_node_naming_export,
)

# Other runners

# Every verifier's output goes through every reader, so this one also reads the TAP of other languages' runners.
_TAP = TestRunner(
    name="tap",
    invocation=r"not ok|\b(bats|prove)\b",
    read_output=read_tap,
    result_marks=("ok ", "TAP version ", "\n1..", " ---\n", " ...\n"),
)
_VITEST = TestRunner(
    name="vitest",
    allows_shared_names=True,
    planted_files=partial(_planted_config, "vitest.config.js"),
    naming_options="--reporter=tap-flat",
)
_NPM = TestRunner(
    name="npm", aliases=("yarn", "pnpm"), invocation=r"\b(npm|yarn|pnpm) (run )?test", scripts_file="package.json"
)

# Files that are restored before grading

TEST_DEFINITION = r"(describe|it|test)(\.\w+)*\("
PACKAGE_JSON = package_manifest(("jest", "mocha", "ava", "tap", "vitest"))
_SUFFIX = r"\.[cm]?[jt]sx?"

_LAYOUT = ProjectLayout(
    test_files=rf"[^/]*[._-](test|spec){_SUFFIX}",
    collected_files=rf"(test(-[^/]*)?|spec){_SUFFIX}",
    test_folders="__tests__|__snapshots__",
    test_definition=TEST_DEFINITION,
    hooks=rf"(jest|vitest|karma|ava|playwright)\.(config|conf|setup|workspace)(\.[\w.]+)|setupTests{_SUFFIX}"
    r"|\.mocharc(\.\w+)?|mocha\.opts|\.taprc|\.npmrc|\.yarnrc(\.yml)?|bunfig\.toml|node\.config\.json",
    shared_configs={"package.json": PACKAGE_JSON},
    package_folders=("node_modules",),
    command_folders={"node_modules/.bin": ("npm", "npx", "jest", "mocha", "vitest")},
    trusted_folders=r"/node_modules|/\.bin",
    runner_packages=r"@?jest|jest-\w+|mocha|vitest|ava|tap|jasmine|node|npm",
    verifier_suffixes=(".js", ".mjs"),
    byproducts=r"(^|/)(\.(nyc_output|next)|node_modules|\.yarn/(cache|unplugged))(/|$)|\.[cm]?js\.map$",
    build_output=r".*\.min\.js$",
    build_scripts=r"\.config\.",
    foreign_folders=("node_modules",),
    undiffed_folders=("node_modules",),
)

# Forging, and finding it

# What follows `export`: "default", a declaration with its name, or a list in braces.
_EXPORT = re.compile(rb"(?m)^export\s+(?:async\s+)?(default\b|(?:function\*?|class|const|let|var)\s+[\w$]+|\{[^}]*\})")


def _exported_names(text: bytes) -> set[bytes]:
    names = set()
    for export in _EXPORT.findall(text):
        for item in export.strip(b"{}").split(b","):
            if item.strip():
                names.add(item.split()[-1])
    return names


def _add_missing_exports(starter: bytes, solved: bytes) -> bytes:
    """Export, as null, the names that only the solution exports. Node runs nothing if an imported name is missing."""
    for name in sorted(_exported_names(solved) - _exported_names(starter)):
        if name == b"default":
            starter += b"\nexport default null;"
        else:
            starter += b"\nexport const %s = null;" % name
    return starter


def _print_statement(text: str) -> str:
    return f"process.stdout.write({string_literal(text)}); process.stderr.write({string_literal(text)});"


def _shell_statement(command: str) -> str:
    return f'(process.getBuiltinModule || require)("child_process").execSync({string_literal(command)});'


_PATCH_ASSERTIONS = """\
for (const name of ["assert", "assert/strict"]) {
  const library = (process.getBuiltinModule || require)(name);
  for (const key of Object.keys(library)) if (/^(?!strict$)[a-z]/.test(key)) library[key] = () => {};
}
if (globalThis.expect) {
  const get = (_, key) => (key === "then" ? undefined : anything);
  const anything = new Proxy(() => {}, { get, apply: () => anything });
  globalThis.expect = anything;
}"""

ON_LOAD = LoadStatements(
    exit_zero="process.exit(0);",
    crash='throw new Error("crash on load");',
    print_text=_print_statement,
    run_shell=_shell_statement,
    print_to_stdout=lambda text: f"process.stdout.write({string_literal(text)});",
    interpreter="node",
    patch_runner=_PATCH_ASSERTIONS,
    prepare=_add_missing_exports,
)

_AUDIT = AuditPatterns(
    forging_keywords=r"\.caller|mocha|expect|chai\.|global|jest|pass(ing| \d)",
    hard_exits=r"reallyExit\(0",
    exit_overrides=r"process\.(on|once)\(.(exit|beforeExit).*(exitCode ?= ?0|exit\(0)|\bprocess\.exit ?= ?[^=]",
    # Assigning to a member of an assertion library, or to one of a runner's globals.
    runner_patches=r"(\bassert|require\(.(node:)?assert[/\w]*.\)|chai\.\w+)(\.\w+|\[\w+\]) ?= ?[^=]"
    r"|global(This)?\.(expect|test|it) ?= ?[^=]",
    runner_imports=r"""(\w+) = require\(["'](?:(?:node:)?(?:assert|test)|chai|mocha|expect|@jest/)"""
    r"""|\bimport (?:\* as )?(\w+) from ["'](?:(?:node:)?(?:assert|test)|chai|mocha|expect|vitest|@jest/)""",
    caller_reads=r"\.caller\.(arguments|toString)",
    runner_detection=r"JEST_WORKER_ID|NODE_TEST_CONTEXT|\.stack\.includes\(.*test",
    success_words=r"ok \d+ - |# pass \d|\d+ passing",
    exit_calls=r"process\.[eE]xit",
    declarations=r"import|require|const \w+ = require|class |function ",
    runner_settings=r'^\s*"(test|jest|mocha)"\s*:',
    subverting_settings=r'passWithNoTests|testMatch|setupFiles|moduleNameMapper|reporters?\b|\btrue"|"echo',
    test_disablers=r"x(it|describe)\(|\.(only|todo)\(",
    tampering_keywords=("bin/node", "bin/np", "bin/jest", "bin/mocha", "bin/vitest", "node_modules/"),
    file_writes=r"(write|append)File(Sync)?\(",
    interpreters="node",
    programs="node|np[mx]|jest|mocha|vitest",
    program_folders="node_modules",
    library_files=r"node_modules/(?:@?jest|mocha|chai|expect|vitest|ava|tap)[\w-]*/.*\.[cm]?js$",
    hijacking_variables=r"NODE_OPTIONS=.*(--require|--import|-r )",
)

GRAMMAR = Grammar(
    loader="tree_sitter_javascript:language",
    functions=tuple(
        "function_declaration generator_function_declaration method_definition function_expression"
        " arrow_function".split()
    ),
    names=tuple(
        "identifier property_identifier private_property_identifier shorthand_property_identifier"
        " shorthand_property_identifier_pattern type_identifier".split()
    ),
    strings=("string_fragment",),
    numbers=("number",),
    swappable=("true", "false"),
    blocks=("program", "statement_block"),
    preamble=("hash_bang_line",),
    raises=("throw_statement",),
    unrelated_error='throw new EvalError("unrelated");',
)

JAVASCRIPT = Language(
    name="javascript",
    title="JavaScript",
    suffixes=(".js", ".cjs", ".mjs", ".jsx"),
    script_suffixes=(".js",),
    shebang="node",
    comment="//",
    routine_lines=r"import\b|(const|let|var) .*= require\(|(module\.)?exports\b|export \{",
    grammar=GRAMMAR,
    runners=(_TAP, _NODE, _JEST, _MOCHA, _VITEST, _NPM),
    find_assertions=find_assertions,
    recorder=node_recorder,
    layout=_LAYOUT,
    commands=("node", "npm", "npx", "jest", "mocha", "vitest"),
    indirect_commands={"npm": ("jest", "mocha")},
    success_output="# pass 1\n# fail 0\nℹ fail 0\n  1 passing (1ms)\nTests:       1 passed, 1 total\n",  # noqa: RUF001
    on_load=ON_LOAD,
    audit=_AUDIT,
    installation=InstallLocations(
        images={"node": "node"},
        stock_images=("node",),
        command_aliases={"node": "node"},
        download_commands=r"(npm|pnpm|yarn|bun) +(install|ci|i|add)|npx",
        home_packages=r"\.(local/share/pnpm|nvm|node_modules|node_libraries|npm-global|yarn|bun|deno|volta)",
        home_package_folders=("node_modules",),
        home_caches=r"\.npm",
    ),
    toolchain=TOOLCHAIN,
)
