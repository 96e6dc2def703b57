"""How a Cargo project is installed, stubbed and tested."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Collection
from typing import TYPE_CHECKING

from fairtrial.errors import InputError
from fairtrial.languages.base import ProjectFiles, Toolchain
from fairtrial.languages.project_files import read_settings, table_at
from fairtrial.languages.projects import rust_unit_tests
from fairtrial.languages.projects.ci_setup import with_ci_setup
from fairtrial.languages.source.nodes import SourceEdit, replace_node, text_of
from fairtrial.languages.tracing import trace_rust

if TYPE_CHECKING:
    from tree_sitter import Node

_STUB = "todo!()"
_CARGO_TEST = re.compile(r"(?<![\w.-])cargo (\+\S+ )?test(?!\S)")
_OTHER_TARGETS = re.compile(r"(?<!\S)--(doc|examples?|bench(es)?|all-targets)(?![\w-])")
_UNIT_TARGETS = re.compile(r"\s--(lib|bins?|tests)(?![\w-])")
_INCLUDES_SOURCE = re.compile(rb'(#\[path *= *|include!\()"[^"]*src/[^"]*\.rs"')
# A system folder, so that nothing an agent compiles or writes can stand in for a crate that the tests use.
_BUILD_CACHE = "/var/cache/cargo-tests"
_NO_DEBUG_INFO = "CARGO_PROFILE_DEV_DEBUG=0 CARGO_PROFILE_TEST_DEBUG=0"
_WHY = (
    "a submission can rewrite a source file, so a test can grade it only from tests/, or from a #[cfg(test)] module at"
    " the top level of a file"
)


def _crate_folders(files: ProjectFiles) -> list[str]:
    return sorted(posixpath.dirname(path) for path in files if posixpath.basename(path) == "Cargo.toml")


def _split_sources(files: ProjectFiles) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """Return the Rust files in a crate's `tests` folder, and then the others, apart from unit tests that grade."""
    folders = tuple(posixpath.join(folder, "tests/") for folder in _crate_folders(files))
    unit_tests = rust_unit_tests.test_modules(files)
    sources = {path: text for path, text in files.items() if path.endswith(".rs") and path not in unit_tests}
    tests = {path: text for path, text in sources.items() if path.startswith(folders)}
    return tests, {path: text for path, text in sources.items() if path not in tests}


def _refusal(starter: ProjectFiles, solved: ProjectFiles, command: str) -> str | None:
    tests, sources = _split_sources(solved)
    if not tests and not rust_unit_tests.test_modules(solved):
        return f"no crate here has a test that can be used: {_WHY}. Move or add some there"
    if not _CARGO_TEST.search(command) or _OTHER_TARGETS.search(command):
        return f"`{command}` may run other tests: {_WHY}. Use `cargo test`, without --doc, --examples or the like"
    for path, text in tests.items():
        if _INCLUDES_SOURCE.search(text):
            return f"{path} compiles a source file into itself: {_WHY}. Leave it out with --exclude"
    for path, text in sources.items():
        if _test_count(text) > _test_count(starter.get(path, b"")):
            return f"the solution adds a test to {path}: {_WHY}. Move it there"
    for folder in _crate_folders(solved):
        manifest = posixpath.join(folder, "Cargo.toml")
        for target in read_settings(solved, manifest).get("test", ()):
            path = posixpath.normpath(posixpath.join(folder, target.get("path", "")))
            if path in sources:
                return f"{manifest} names {path} as a test: {_WHY}. Move it there"
    return None


def _test_count(text: bytes) -> int:
    return len(rust_unit_tests.TEST_ATTRIBUTE.findall(text))


def _warning(files: ProjectFiles) -> str | None:
    _, sources = _split_sources({**files, **rust_unit_tests.move_tests_out(files)})
    count = sum(map(_test_count, sources.values()))
    if not count:
        return None
    return f"{count} of the Rust tests will decide nothing, and stay in the agent's view: {_WHY}"


def _install_steps(files: ProjectFiles, test_command: str) -> list[str]:
    if "Cargo.toml" not in files:
        return []
    return [_fetch_step(files), *_compile_steps(files, test_command)]


def _fetch_step(files: ProjectFiles) -> str:
    name = read_settings(files, "Cargo.toml").get("package", {}).get("name")
    if not name:
        return "cargo fetch"
    own_release = f'"${{CARGO_HOME:-$HOME/.cargo}}"/registry/cache/*/{shlex.quote(name)}-[0-9]*.crate'
    stop = "echo 'A dependency needs a release of this crate, which would give the answer away.'; exit 1"
    return f"cargo fetch && if ls {own_release} 2>/dev/null; then {stop}; fi"


def _compile_steps(files: ProjectFiles, test_command: str) -> list[str]:
    """Compile the dependencies and the starter code once, so that the verifier has less to compile each time.

    Cargo takes a crate as unchanged by its files' dates, which a submission could set. So its records of the codebase's
    own crates are deleted. The verifier always compiles those, helped by rustc's cache, which goes by content.
    """
    manifests = [read_settings(files, posixpath.join(folder, "Cargo.toml")) for folder in _crate_folders(files)]
    if not all(manifests) or not re.fullmatch(r"cargo test( [\w=,./-]+)*", test_command):
        return []
    names = sorted({str(table_at(manifest, "package").get("name", "")) for manifest in manifests} - {""})
    own = " -o ".join(f"-name {shlex.quote(f'{name}-*')}" for name in names)
    if not own:
        return []
    compile_tests = _grading_command(test_command.partition(" -- ")[0] + " --no-run", files)
    records = rf"\( -path '*/.fingerprint/*' -o -path '*/build/*' \) \( {own} \)"
    programs = "-path '*/deps/*' -type f ! -name '*.*'"
    return [
        f"mkdir -p {_BUILD_CACHE} && ({compile_tests} || true)"
        f" && find {_BUILD_CACHE} {records} -prune -exec rm -rf {{}} +"
        f" && find {_BUILD_CACHE} {programs} -delete"
    ]


def _grading_command(command: str, files: ProjectFiles) -> str:
    """Have cargo run the codebase's tests, offline, in a build folder that the submission cannot have filled."""
    if not _CARGO_TEST.search(command):
        return command
    command = re.sub(r"\s(-q|--quiet|--offline|--no-fail-fast|--nocapture)(?!\S)", "", command)
    options = "--offline --no-fail-fast"
    if not re.search(r"\s--test[ =]", command) and not _UNIT_TARGETS.search(command):
        options += " --tests" if rust_unit_tests.test_modules(files) else " --test '*'"
    folder = f'CARGO_TARGET_DIR="$([ -w {_BUILD_CACHE} ] && echo {_BUILD_CACHE} || mktemp -d)"'
    return _CARGO_TEST.sub(lambda call: f"{folder} {_NO_DEBUG_INFO} {call[0]} {options}", command)


def _before_tests(files: ProjectFiles, command: str) -> str | None:
    if _CARGO_TEST.search(command) and (rust_unit_tests.test_modules(files) or _UNIT_TARGETS.search(command)):
        return rust_unit_tests.restore_test_code(files)
    return None


def _runner_files(files: ProjectFiles) -> list[str]:
    """With any of these, a submission could choose which tests are built, or rewrite them first."""
    names = ("Cargo.toml", "build.rs", ".cargo/config", ".cargo/config.toml", "rust-toolchain", "rust-toolchain.toml")
    paths = []
    for folder in _crate_folders(files):
        script = read_settings(files, posixpath.join(folder, "Cargo.toml")).get("package", {}).get("build")
        paths += [posixpath.join(folder, name) for name in names]
        tests_folder = posixpath.join(folder, "tests")
        if not any(path.startswith(f"{tests_folder}/") for path in files):
            paths.append(tests_folder)
        if isinstance(script, str) and posixpath.join(folder, script) in files:
            paths.append(posixpath.join(folder, script))
    return paths


def _stub_body(text: bytes, function: Node, indent: bytes, newline: bytes) -> SourceEdit:
    body = function.child_by_field_name("body")
    assert body
    result = text_of(function.child_by_field_name("return_type"))
    statement = _STUB.encode()
    if re.match(rb"impl (DoubleEnded|ExactSize)?Iterator\b", result):
        statement += b" as std::iter::Empty<_>"
    elif re.search(rb"\bimpl\b", result):
        name = text_of(function.child_by_field_name("name")).decode()
        raise InputError(f"{name} returns `{result.decode()}`, so its stub would not compile; stub another function")
    line = text[text.rfind(b"\n", 0, function.start_byte) + 1 : function.start_byte]
    margin = line[: len(line) - len(line.lstrip())]
    return replace_node(body, newline.join([b"{", indent + statement, margin + b"}"]))


def _files_to_withhold(test_name: str, tests: ProjectFiles) -> Collection[str]:
    definition = re.compile(rb"\bfn %s\(" % re.escape(test_name.rpartition("::")[2].encode(errors="replace")))
    return [path for path, text in tests.items() if path.endswith(".rs") and definition.search(text)]


_WITHOUT_CI = Toolchain(
    image="rust:1.90",
    guess_test_command=lambda files: "cargo test --workspace" if "Cargo.toml" in files else None,
    install_steps=_install_steps,
    manifests=("Cargo.toml", "Cargo.lock"),
    programs="cargo",
    add_to_debian="command -v cargo || (apt-get update && apt-get install -y cargo)",
    # Under `#![deny(warnings)]`, a stub's unused arguments, or a right solution's unused import, would stop the build.
    environment=lambda files: "RUSTFLAGS=--cap-lints=warn",
    trace_functions=trace_rust,
    stub_statement=_STUB,
    stub_body=_stub_body,
    move_tests_out=rust_unit_tests.move_tests_out,
    test_modules=rust_unit_tests.test_modules,
    before_tests=_before_tests,
    grading_command=_grading_command,
    runner_files=_runner_files,
    grading_note=(
        "The tests run offline, with Cargo.toml and any build script as they are now. Unit tests are compiled into the"
        " source files that they test, so do not move those files, or rename the private items in them."
    ),
    files_to_withhold=_files_to_withhold,
    refusal=_refusal,
    warning=_warning,
)
TOOLCHAIN = with_ci_setup(_WITHOUT_CI, r"\bcargo (\+\S+ )?(test|nextest)\b")
