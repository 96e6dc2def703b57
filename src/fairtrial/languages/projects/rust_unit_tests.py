"""Lets the unit tests inside Rust source files grade a task, although the agent edits those files.

Each `#[cfg(test)]` module is moved into a file of its own, which is then withheld, restored and challenged like any
other test. The verifier switches off whatever test code the submission has in its source files, and adds the codebase's
own: the declarations of those modules, and the helpers beside them.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fairtrial.languages.base import ProjectFiles
from fairtrial.languages.source.nodes import apply_edits, is_comment, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

TEST_ATTRIBUTE = re.compile(rb"#\[(?:\w+::)*(?:test|rstest|test_case)\b")
# awk reads this too, so that the verifier switches off just the items that it adds again.
_ONLY_IN_TESTS = r"(^|\n)#\[cfg\((all\(([^()]*, *)?)?test[,)]"
# These are left as the submission has them. It may need the same import outside its tests, and two would clash.
_IMPORTS = ("use_declaration", "extern_crate_declaration")
_PATH_ATTRIBUTE = re.compile(rb'#\[path\s*=\s*"([\w./-]+)"\]')
_PLAIN_PATH = re.compile(r"[\w./-]+\.rs", re.ASCII)
# Cargo runs no unit tests from these files, or would take a new file beside them for a program.
_NOT_MODULES = re.compile(r"(^|/)((examples|benches|tests)/|src/bin/[^/]+$|build\.rs$)")
_OWN_THEIR_FOLDER = ("lib.rs", "main.rs", "mod.rs")
_OTHER_FOLDERS = r"\( -name .git -o -name target -o -name vendor -o -name tests \) ! -path '*/src/*'"
# Macros must come before their uses, so they take the place of the first item that is switched off.
_SWITCH_TESTS = r"""
function add(suffix, line) { while ((getline line < (FILENAME suffix)) > 0) print line }
{ sub(/^[ \t]*#\[([a-z_]+::)*(test|rstest|test_case)[](]/, "#[cfg(any())] &") }
/^#\[.*\][ \t\r]*$/ || (attributes != "" && /^\/\//) { attributes = attributes $0 "\n"; next }
(attributes $0) ~ /ONLY_IN_TESTS/ && !/^(#\[.*\] *)?(pub[^ ]* )?(use|extern crate) / {
  add(".macros")
  print "#[cfg(any())]"
}
{ print attributes $0; attributes = "" }
END { printf "%s", attributes; add(".macros"); add(".items") }
""".replace("ONLY_IN_TESTS", _ONLY_IN_TESTS)


@dataclass(frozen=True)
class _Item:
    """A module, a function or the like, at the top level of a file."""

    source: str
    node: Node
    attributes: tuple[bytes, ...]
    text: bytes
    """Its code, from the start of the line that its first attribute is on."""

    @property
    def name(self) -> str:
        return text_of(self.node.child_by_field_name("name")).decode().removeprefix("r#")

    @property
    def body(self) -> Node | None:
        return self.node.child_by_field_name("body")

    @property
    def is_only_in_tests(self) -> bool:
        head = self.text.removesuffix(text_of(self.node))
        return bool(re.search(_ONLY_IN_TESTS.encode(), head))

    def file_in(self, files: ProjectFiles) -> str | None:
        """Return the file that a declaration such as `mod tests;` loads."""
        if self.body or self.node.type != "mod_item":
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


def _items_in(path: str, text: bytes) -> Iterator[_Item]:
    from fairtrial.languages.source.syntax import ParsedSource

    source = ParsedSource.of(path, text)
    attributes: list[Node] = []
    for node in source.root.named_children if source else ():
        if node.type == "attribute_item":
            attributes.append(node)
        elif not is_comment(node):
            start = (attributes[0] if attributes else node).start_byte
            line_start = text.rfind(b"\n", 0, start) + 1
            yield _Item(path, node, tuple(map(text_of, attributes)), text[line_start : node.end_byte])
            attributes = []


def _test_only_items(files: ProjectFiles) -> Iterator[_Item]:
    for path, text in files.items():
        if _PLAIN_PATH.fullmatch(path) and not _NOT_MODULES.search(path) and re.search(rb"cfg\([^\]]*\btest\b", text):
            yield from (item for item in _items_in(path, text) if item.is_only_in_tests)


def move_tests_out(files: ProjectFiles) -> dict[str, bytes]:
    """Return the files that change when each `#[cfg(test)]` module gets its own, as `a.rs` gets `a.tests.rs`.

    That file is beside the source, so that `include_str!` finds what it did before. The code keeps its indentation,
    since that may be part of a string.
    """
    moved = {}
    edits_by_source: dict[str, list[tuple[int, int, bytes]]] = {}
    for module in _test_only_items(files):
        if module.node.type != "mod_item":
            continue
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
        children = [item.file_in(files) for item in _items_in(parent, files[parent])]
        found += [child for child in children if child and child not in found]
    return found


def test_modules(files: ProjectFiles) -> dict[str, bool]:
    """Return the files that are compiled only for unit tests, and for each, whether it has a test or only helps."""
    paths = []
    for item in _test_only_items(files):
        file = item.file_in(files)
        if file:
            paths += _with_submodules(file, files)
    return {path: bool(TEST_ATTRIBUTE.search(files[path])) for path in paths}


def restore_test_code(files: ProjectFiles) -> str:
    """Return the shell commands that switch off the test code in a submission's sources, and add the codebase's."""
    side_files: dict[str, list[bytes]] = defaultdict(list)
    modules = test_modules(files)
    for item in _test_only_items({path: text for path, text in files.items() if path not in modules}):
        is_macro = item.node.type == "macro_definition" or b"#[macro_use]" in item.attributes
        if item.node.type not in _IMPORTS and (is_macro or not TEST_ATTRIBUTE.search(item.text)):
            side_files[f"./{item.source}.{'macros' if is_macro else 'items'}"].append(item.text)
    commands = []
    for path, items in side_files.items():
        text = b"\n".join(items).decode(errors="replace").replace("\r\n", "\n")
        commands.append(f"printf '%s\\n' {shlex.quote(text)} >{path}")
    spared = "".join(f" ! -path ./{path}" for path in sorted(modules))
    commands.append(
        f"find . {_OTHER_FOLDERS} -prune -o -type f -name '*.rs'{spared} -print | while read -r file; do\n"
        f"""  code=$(awk {shlex.quote(_SWITCH_TESTS)} "$file") && printf '%s\\n' "$code" >"$file"\ndone"""
    )
    return "\n".join(commands)
