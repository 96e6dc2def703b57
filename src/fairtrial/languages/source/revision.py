"""One file before and after a change, and ways to undo parts of that change."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from tree_sitter import Node

from fairtrial.languages.registry import is_code, language_of
from fairtrial.languages.source.nodes import replace_node, text_of, walk
from fairtrial.languages.source.syntax import Function, ParsedSource, same_code
from fairtrial.line_diff import LineChange, find_hunks, render_hunks

_MAX_SHOWN_LINES = 58


@dataclass(frozen=True)
class Variant:
    """A file with one thing changed, which `title` describes. A `content` of None means that the file is absent."""

    title: str
    path: str
    content: bytes | None


@dataclass(frozen=True)
class FileRevision:
    """A file's content before and after a change. None means that the file does not exist on that side."""

    path: str
    before: bytes | None
    after: bytes | None
    mode: int = 0o644

    @cached_property
    def old_lines(self) -> list[bytes]:
        return list(io.BytesIO(self.before or b""))

    @cached_property
    def new_lines(self) -> list[bytes]:
        return list(io.BytesIO(self.after or b""))

    @cached_property
    def is_code(self) -> bool:
        return is_code(self.path, self.after or self.before or b"")

    @cached_property
    def source(self) -> ParsedSource | None:
        """The new text, parsed, or None if it is empty or has no grammar."""
        return ParsedSource.of(self.path, self.after) if self.after and self.is_code else None

    @cached_property
    def hunks(self) -> list[list[LineChange]]:
        """The changes, grouped as git groups them with three lines of context. Trailing white space is ignored."""
        old = [line.rstrip() + b"\n" for line in self.old_lines]
        new = [line.rstrip() + b"\n" for line in self.new_lines]
        return find_hunks(old, new)

    @cached_property
    def added(self) -> frozenset[int]:
        """The numbers, from 0, of the lines in the new text that the change added or altered."""
        numbers: set[int] = set()
        for hunk in self.hunks:
            for change in hunk:
                numbers.update(range(change.new_start, change.new_end))
        return frozenset(numbers)

    def added_nodes(self) -> Iterator[Node]:
        """Yield the syntax nodes that begin on an added or altered line."""
        if self.source:
            yield from (node for node in walk(self.source.root) if node.start_point[0] in self.added)

    @cached_property
    def _old_functions(self) -> dict[str, Function]:
        language = language_of(self.path, self.after or b"")
        return ParsedSource(language, self.before).functions if language and self.before else {}

    @cached_property
    def changed_functions(self) -> list[Function]:
        """The functions that are new, or whose code differs in more than layout and comments."""
        if not self.source:
            return []
        changed = []
        for name, function in self.source.functions.items():
            old = self._old_functions.get(name)
            if not old or self.source.structure(old.node) != self.source.structure(function.node):
                changed.append(function)
        return changed

    @property
    def new_functions(self) -> list[Function]:
        return [function for function in self.changed_functions if function.name not in self._old_functions]

    def with_empty_new_functions(self, *, undoes_older: bool) -> bytes | None:
        """Return the new text with each new function doing nothing, and if asked, each older one as it was before."""
        if not self.source:
            return self.after
        edits = []
        for function in self.changed_functions:
            old = self._old_functions.get(function.name)
            if not old:
                edits.append(self.source.doing_nothing(function))
            elif undoes_older:
                edits.append(replace_node(function.node, text_of(old.node)))
        return self.source.edited(edits)

    def without_each_hunk(self) -> list[Variant]:
        """Return versions of the new text that each lack one part of the change.

        A hunk that spans several functions is undone one function at a time. A new function loses only its body, so
        that code which imports it still loads.
        """
        variants: dict[bytes | None, Variant] = {}
        for hunk in self.hunks:
            start, end = hunk[0].new_start, hunk[-1].new_end
            functions = [
                function
                for function in self.changed_functions
                if function.lines.start < max(end, start + 1) and start < function.lines.stop
            ]
            if len(functions) > 1 or any(function.name not in self._old_functions for function in functions):
                undone = [self._without_function(function) for function in functions]
            else:
                undone = [self._without_hunk(hunk)]
            variants |= {variant.content: variant for variant in undone}
        after = self.after or b""
        return [variant for variant in variants.values() if not same_code(self.path, variant.content or b"", after)]

    def _without_hunk(self, hunk: list[LineChange]) -> Variant:
        old_start, _, new_start, _ = hunk[0]
        _, old_end, _, new_end = hunk[-1]
        content = self.before
        if self.before:
            content = b"".join(
                self.new_lines[:new_start] + self.old_lines[old_start:old_end] + self.new_lines[new_end:]
            )
        return Variant(f"without its change at line {new_start + 1}", self.path, content)

    def _without_function(self, function: Function) -> Variant:
        assert self.source
        old = self._old_functions.get(function.name)
        if old:
            title = f"without its change to `{function.name}`"
            edit = replace_node(function.node, text_of(old.node))
        else:
            title = f"without its body for `{function.name}`"
            edit = self.source.with_body(function, self.source.grammar.unrelated_error)
        return Variant(title, self.path, self.source.edited([edit]))

    def diff_to(self, content: bytes | None) -> str:
        """Return the start of a diff from the new text to a variant of it, for display."""
        lines = render_hunks(self.new_lines, list(io.BytesIO(content or b"")), context=1)
        return "\n".join(line.decode(errors="replace").splitlines()[0] for line in islice(lines, _MAX_SHOWN_LINES))
