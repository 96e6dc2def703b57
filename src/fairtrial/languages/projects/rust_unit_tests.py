"""Lets the unit tests inside Rust source files grade a task, although the agent edits those files.

Each `#[cfg(test)]` module is moved into a file of its own, which is then withheld, restored and challenged like any
other test. The verifier declares that file again under a name of its own, and runs only the tests that have that name.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fairtrial.languages.base import ProjectFiles
from fairtrial.languages.source.nodes import apply_edits, is_comment, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

GRADED_PREFIX = "graded_"
TEST_ATTRIBUTE = re.compile(rb"#\[(?:\w+::)*(?:test|rstest|test_case)\b")
_ONLY_IN_TESTS = re.compile(rb"#\[cfg\(\s*(test|all\(([^()]*,)?\s*test\s*(,[^\]]*)?\))\s*\)\]")
_PATH_ATTRIBUTE = re.compile(rb'#\[path\s*=\s*"([\w./-]+)"\]')
_PLAIN_PATH = re.compile(r"[\w./-]+\.rs", re.ASCII)
# Cargo runs no unit tests from these files, or would take a new file beside them for a program.
_NOT_MODULES = re.compile(r"(^|/)((examples|benches|tests)/|src/bin/[^/]+$|build\.rs$)")
_OWN_THEIR_FOLDER = ("lib.rs", "main.rs", "mod.rs")


@dataclass(frozen=True)
class _Module:
    """A `mod` item at the top of a file."""

    source: str
    node: Node
    attributes: tuple[bytes, ...]

    @property
    def name(self) -> str:
        return text_of(self.node.child_by_field_name("name")).decode().removeprefix("r#")

    @property
    def body(self) -> Node | None:
        return self.node.child_by_field_name("body")

    @property
    def conditions(self) -> list[bytes]:
        return [attribute for attribute in self.attributes if attribute.startswith(b"#[cfg(")]

    @property
    def is_only_in_tests(self) -> bool:
        return any(map(_ONLY_IN_TESTS.fullmatch, self.attributes))

    def file_in(self, files: ProjectFiles) -> str | None:
        """Return the file that a declaration such as `mod tests;` loads."""
        if self.body:
            return None
        folder, source_name = posixpath.split(self.source)
        given = [match[1].decode() for match in map(_PATH_ATTRIBUTE.fullmatch, self.attributes) if match]
        if not given and source_name not in _OWN_THEIR_FOLDER:
            folder = self.source.removesuffix(".rs")
        for name in given or [f"{self.name}.rs", f"{self.name}/mod.rs"]:
            path = posixpath.normpath(posixpath.join(folder, name))
            if path in files and _PLAIN_PATH.fullmatch(path):
                return path
        return None


def _modules_in(path: str, text: bytes) -> Iterator[_Module]:
    from fairtrial.languages.source.syntax import ParsedSource

    source = ParsedSource.of(path, text)
    attributes: list[bytes] = []
    for node in source.root.named_children if source else ():
        if node.type == "attribute_item":
            attributes.append(text_of(node))
        elif not is_comment(node):
            if node.type == "mod_item":
                yield _Module(path, node, tuple(attributes))
            attributes = []


def _test_only_modules(files: ProjectFiles) -> Iterator[_Module]:
    for path, text in files.items():
        if _PLAIN_PATH.fullmatch(path) and not _NOT_MODULES.search(path) and re.search(rb"cfg\([^\]]*\btest\b", text):
            yield from (module for module in _modules_in(path, text) if module.is_only_in_tests)


def move_tests_out(files: ProjectFiles) -> dict[str, bytes]:
    """Return the files that change when each `#[cfg(test)]` module gets its own, as `a.rs` gets `a.tests.rs`.

    That file is beside the source, so that `include_str!` finds what it did before. The code keeps its indentation,
    since that may be part of a string.
    """
    moved = {}
    edits_by_source: dict[str, list[tuple[int, int, bytes]]] = {}
    for module in _test_only_modules(files):
        body = module.body
        path = f"{module.source.removesuffix('.rs')}.{module.name}.rs"
        if not body or path in files or path in moved or not _PLAIN_PATH.fullmatch(path):
            continue
        if any(item.type == "mod_item" and not item.child_by_field_name("body") for item in body.named_children):
            continue  # The files of its own modules would no longer be found.
        newline = b"\r\n" if b"\r\n" in files[module.source] else b"\n"
        heading = f"// This module is part of {module.source}.".encode()
        moved[path] = heading + newline + text_of(body)[1:-1]
        head = text_of(module.node)[: body.start_byte - module.node.start_byte].rstrip()
        declaration = f'#[path = "{posixpath.basename(path)}"]'.encode() + newline + head + b";"
        edits_by_source.setdefault(module.source, []).append((module.node.start_byte, body.end_byte, declaration))
    return moved | {path: apply_edits(files[path], edits) for path, edits in edits_by_source.items()}


def _with_submodules(path: str, files: ProjectFiles) -> list[str]:
    found = [path]
    for parent in found:  # The list grows as it is walked.
        children = [module.file_in(files) for module in _modules_in(parent, files[parent])]
        found += [child for child in children if child and child not in found]
    return found


def test_modules(files: ProjectFiles) -> dict[str, bool]:
    """Return the files that are compiled only for unit tests, and for each, whether it has a test or only helps."""
    paths = []
    for module in _test_only_modules(files):
        file = module.file_in(files)
        if file:
            paths += _with_submodules(file, files)
    return {path: bool(TEST_ATTRIBUTE.search(files[path])) for path in paths}


def _graded_modules(files: ProjectFiles) -> Iterator[tuple[_Module, list[str]]]:
    """Yield each module whose tests the verifier runs, with its file and then those of its submodules."""
    seen: set[str] = set()
    for module in sorted(_test_only_modules(files), key=lambda module: len(module.source)):
        file = module.file_in(files)
        if not file or file in seen or module.source in seen or b"#[macro_use]" in module.attributes:
            continue
        paths = _with_submodules(file, files)
        seen.update(paths)
        # A file that is loaded by its path looks for its submodules beside itself, as only a mod.rs did before.
        keeps_submodules = len(paths) == 1 or posixpath.basename(file) == "mod.rs"
        if keeps_submodules and any(TEST_ATTRIBUTE.search(files[path]) for path in paths):
            yield module, paths


def graded_files(files: ProjectFiles) -> set[str]:
    """Return the files whose unit tests the verifier runs."""
    return {path for _, paths in _graded_modules(files) for path in paths}


def declare_graded_tests(files: ProjectFiles) -> str:
    """Return the shell commands that add the unit tests to the submission, whatever it did with their declarations.

    A module that is compiled twice may implement a trait twice. So its old file only exports what the new one has,
    for the other tests that use its helpers.
    """
    commands = []
    for module, (file, *_) in _graded_modules(files):
        name = GRADED_PREFIX + module.name
        graded = f"{file.removesuffix('.rs')}.graded.rs"
        relative = posixpath.relpath(graded, posixpath.dirname(module.source))
        conditions = b" ".join(module.conditions).decode(errors="replace")
        declaration = shlex.quote(f'{conditions} #[path = "{relative}"] mod {name};')
        file, graded, source = (f"./{path}" for path in (file, graded, module.source))
        commands.append(
            f"mv {file} {graded}; echo 'pub use super::{name}::*;' >{file}; printf '\\n%s\\n' {declaration} >>{source}"
        )
    return "\n".join(commands)
