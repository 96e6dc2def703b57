"""One file before and after a change, and the change in hunks."""

import difflib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tree_sitter import Node

from fairtrial.languages.registry import is_code, language_of
from fairtrial.languages.source.syntax import Function, ParsedSource, put, same_code, text_of, walk

Opcode = tuple[str, int, int, int, int]


@dataclass(frozen=True)
class Variant:
    """A file as it would be with one thing changed. None is no file."""

    title: str
    path: str
    content: bytes | None


@dataclass(frozen=True)
class FileRevision:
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
        return ParsedSource.of(self.path, self.after) if self.after and self.is_code else None

    @cached_property
    def hunks(self) -> list[list[Opcode]]:
        """As git groups them, with three lines of context."""
        old, new = ([line.rstrip() for line in lines] for lines in (self.old_lines, self.new_lines))
        groups = difflib.SequenceMatcher(None, old, new, autojunk=len(new) > 2000).get_grouped_opcodes(3)
        return [changes for group in groups if (changes := [each for each in group if each[0] != "equal"])]

    @cached_property
    def added(self) -> frozenset[int]:
        return frozenset(line for hunk in self.hunks for _, _, _, start, end in hunk for line in range(start, end))

    def added_nodes(self) -> Iterator[Node]:
        if self.source:
            yield from (each for each in walk(self.source.root) if each.start_point[0] in self.added)

    @cached_property
    def _old_functions(self) -> dict[str, Function]:
        language = language_of(self.path, self.after or b"")
        return ParsedSource(language, self.before).functions if language and self.before else {}

    @cached_property
    def changed_functions(self) -> list[Function]:
        source, old = self.source, self._old_functions
        return [
            each
            for name, each in (source.functions if source else {}).items()
            if source and (name not in old or source.meaning(old[name].node) != source.meaning(each.node))
        ]

    def without_each_hunk(self) -> list[Variant]:
        """A hunk that spans functions is taken a function at a time, and a new function loses only its body."""
        variants: dict[bytes | None, Variant] = {}
        for hunk in self.hunks:
            first, last = hunk[0][3], hunk[-1][4]
            inside = [
                f for f in self.changed_functions if f.lines.start < max(last, first + 1) and first < f.lines.stop
            ]
            if len(inside) > 1 or any(each.name not in self._old_functions for each in inside):
                found = [self._without_function(each) for each in inside]
            else:
                kept = b"".join(
                    [*self.new_lines[:first], *self.old_lines[hunk[0][1] : hunk[-1][2]], *self.new_lines[last:]]
                )
                found = [Variant(f"without its change at line {first + 1}", self.path, self.before and kept)]
            variants |= {each.content: each for each in found}
        return [v for v in variants.values() if not same_code(self.path, v.content or b"", self.after or b"")]

    def _without_function(self, function: Function) -> Variant:
        assert self.source
        old = self._old_functions.get(function.name)
        stub = self.source.with_body(function, self.source.language.unrelated_error)
        edit = put(function.node, text_of(old.node)) if old else stub
        title = f"without its {'change to' if old else 'body for'} `{function.name}`"
        return Variant(title, self.path, self.source.edited([edit]))

    def diff_to(self, content: bytes | None) -> str:
        """From the changed file to a variant of it."""
        old, new = (each.decode(errors="replace").splitlines() for each in (self.after or b"", content or b""))
        return "\n".join(list(difflib.unified_diff(old, new, self.path, self.path, n=1, lineterm=""))[2:60])
