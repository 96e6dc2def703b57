"""How a Go module is installed, stubbed and tested."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from fairtrial.languages.base import ProjectFiles, Toolchain
from fairtrial.languages.projects.ci_setup import with_ci_setup
from fairtrial.languages.source.nodes import SourceEdit, text_of, walk
from fairtrial.languages.tracing import trace_go

if TYPE_CHECKING:
    from tree_sitter import Node

_GO_TEST = re.compile(r"(?<![\w.-])go test(?!\S)")
# A panic ends a whole test program. With a process for each test, a stub fails only the tests that reach it.
_RUN_EACH_TEST = (
    'names=$("$@" -test.list .) || exit; code=0; for name in $(echo "$names" | grep -E "^(Test|Example|Fuzz)[^ ]*$");'
    ' do "$@" -test.run "^$name$" || code=1; done; exit $code'
)
# A system folder, so that nothing an agent compiles or writes can stand in for a package that the tests use.
_BUILD_CACHE = "/var/cache/go-tests"
_DECLARATIONS = ("parameter_declaration", "variadic_parameter_declaration", "var_spec")
_ASSIGNMENTS = ("short_var_declaration", "range_clause")
_SCOPE = re.compile(r"block|func_literal|(function|method)_declaration|(if|for|.*switch)_statement|.*_(case|type|elem)")
_TOP_LEVEL_NAME = re.compile(rb"(?m)^(?:func|type|var|const) (\w+)")
_GROUPED_DECLARATIONS = re.compile(rb"(?ms)^(?:type|var|const) \($(.*?)^\)")


def _module_folders(files: ProjectFiles) -> list[str]:
    return sorted(posixpath.dirname(path) for path in files if posixpath.basename(path) == "go.mod")


def _refusal(starter: ProjectFiles, solved: ProjectFiles, command: str) -> str | None:
    if not _module_folders(solved):
        return "the codebase has no go.mod; run `go mod init NAME` and `go mod tidy` in it"
    return None


def _package_steps(files: ProjectFiles, test_command: str) -> list[str]:
    """Compile the parts of the standard library that most tests use. Go has not shipped them compiled since 1.20."""
    return [f"GOCACHE={_BUILD_CACHE} go build testing/internal/testdeps encoding/json || true"]


def _install_steps(files: ProjectFiles, test_command: str) -> list[str]:
    folders = [folder for folder in _module_folders(files) if folder and folder in test_command]
    steps = [f"cd {shlex.quote(folder)} && go mod download" for folder in folders]
    if "go.mod" in files:
        steps.append("go mod download")
    if "go.mod" in files and test_command.startswith("go test"):
        # This compiles the starter code and its tests, and runs nothing. Go's cache goes by content, so it is never
        # stale. The step fails where there is no code yet, which keeps it out of the layers that tasks share.
        compile_tests = f"GOCACHE={_BUILD_CACHE} go test -vet=off -mod=readonly -exec true ./..."
        steps.append(f"find . -name '*.go' | grep -q . && ({compile_tests} || true)")
    return steps


def _grading_command(command: str, _: ProjectFiles) -> str:
    """Have `go test` name every test and run it afresh, with no network, no vet and no vendor folder."""
    options = "-v -count=1 -vet=off -mod=readonly"
    if not re.search(r"\s--?(run|exec)\b", command):
        options += " -exec " + shlex.quote(f"sh -c '{_RUN_EACH_TEST}' sh")
    if _GO_TEST.search(command):
        command = re.sub(r"\s-json\b", "", command)
    cache = f'GOCACHE="$([ -w {_BUILD_CACHE} ] && echo {_BUILD_CACHE})"'
    return _GO_TEST.sub(lambda _: f"{cache} GOENV=off GOPROXY=off go test {options}", command)


def _runner_files(files: ProjectFiles) -> list[str]:
    """A `replace` line in one of these could swap the tests' assertion library for the submission's own."""
    paths = [posixpath.join(folder, name) for folder in _module_folders(files) for name in ("go.mod", "go.work")]
    return [*paths, *(path for path in files if posixpath.basename(path) == "go.sum")]


def _remove_unused_imports(original: Node, stubbed: Node) -> Iterator[SourceEdit]:
    """Yield the edits that delete the imports that only the removed bodies used. Go would not compile with them."""
    used_before = _package_names_used(original)
    used_now = _package_names_used(stubbed)
    for declaration in stubbed.named_children:
        if declaration.type != "import_declaration":
            continue
        imports = [node for node in walk(declaration) if node.type == "import_spec"]
        unused = []
        for node in imports:
            name = next((name for name in _possible_names(node) if name in used_before), None)
            if name and name not in used_now:
                unused.append(node)
        for node in [declaration] if unused == imports else unused:
            before = node.prev_sibling
            yield before.end_byte if before else node.start_byte, node.end_byte, b""


def _possible_names(spec: Node) -> list[bytes]:
    """Return the names that an import may go by, likeliest first: `yaml` for `gopkg.in/yaml.v3` or `x/go-yaml/v2`."""
    alias = spec.child_by_field_name("name")
    if alias:
        return [text_of(alias)]
    folders = text_of(spec.child_by_field_name("path")).strip(b'"`').split(b"/")
    names = [folders[-1]]
    last = folders[-2] if len(folders) > 1 and re.fullmatch(rb"v\d+", folders[-1]) else folders[-1]
    words = [word for word in re.findall(rb"\w+", last) if word != b"go"]
    return [*names, b"".join(words), *words, last.replace(b"-", b"")]


def _package_names_used(root: Node) -> set[bytes]:
    """Return each name that comes before a dot, and is not a local variable there."""
    variables = list(_local_variables(root))
    names = set()
    for node in walk(root):
        if node.type == "qualified_type":
            names.add(text_of(node.child_by_field_name("package")))
        elif node.type == "selector_expression":
            name = text_of(node.child_by_field_name("operand"))
            if name not in names and not any(name == own and node.start_byte in scope for own, scope in variables):
                names.add(name)
    return names


def _local_variables(root: Node) -> Iterator[tuple[bytes, range]]:
    """Yield each variable's name, with the offsets at which it hides an import of that name."""
    for node in walk(root):
        if node.type in _DECLARATIONS:
            names = node.children_by_field_name("name")
        elif node.type in _ASSIGNMENTS:
            names = [name for left in node.children_by_field_name("left") for name in left.named_children]
        else:
            continue
        scope = node.parent or root
        while scope.parent and not _SCOPE.fullmatch(scope.type):
            scope = scope.parent
        for name in names:
            yield text_of(name), range(node.end_byte, scope.end_byte)


def _files_to_withhold(test_name: str, tests: ProjectFiles) -> Collection[str]:
    """Return the file that defines a test such as `example.com/a/b.TestSum/zero`, and those that need it to compile."""
    name = re.match(r"(\S*?)\.((?:Test|Example|Fuzz)\w*)(/|$)", test_name)
    if not name:
        return ()
    sources = {path: text for path, text in tests.items() if path.endswith("_test.go")}
    paths = [path for path, text in sources.items() if f"func {name[2]}(".encode() in text]
    in_package = [path for path in paths if f"/{name[1]}".endswith(f"/{posixpath.dirname(path)}")]
    paths = in_package or [path for path in paths if "/" not in path] or paths
    for path in paths:  # The list grows as files are found that use an earlier one.
        declared = set(_TOP_LEVEL_NAME.findall(sources[path]))
        for group in _GROUPED_DECLARATIONS.findall(sources[path]):
            declared.update(re.findall(rb"(?m)^\t(\w+)", group))
        declared -= {b"_", b"init"}
        for other, text in sources.items():
            is_sibling = other not in paths and posixpath.dirname(other) == posixpath.dirname(path)
            if is_sibling and declared.intersection(re.findall(rb"\w+", text)):
                paths.append(other)
    return paths


_WITHOUT_CI = Toolchain(
    image="golang:1.25",
    guess_test_command=lambda files: "go test ./..." if "go.mod" in files else None,
    package_steps=_package_steps,
    install_steps=_install_steps,
    manifests=("go.mod", "go.sum"),
    programs="go",
    add_to_debian="command -v go || (apt-get update && apt-get install -y golang-go)",
    environment=lambda files: "GOTOOLCHAIN=local",
    trace_functions=trace_go,
    stub_statement='panic("not implemented")',
    after_stubbing=_remove_unused_imports,
    grading_command=_grading_command,
    runner_files=_runner_files,
    grading_note="The tests run offline, with go.mod as it is now.",
    files_to_withhold=_files_to_withhold,
    refusal=_refusal,
)
TOOLCHAIN = with_ci_setup(_WITHOUT_CI, r"\bgo test\b|\bgotestsum\b|\bmake test")
