"""A parsed file. Offsets are in bytes, and lines count from 0."""

import pkgutil
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import tree_sitter
from tree_sitter import Node

from fairtrial.languages.registry import PYTHON, Language, language_of

SourceEdit = tuple[int, int, bytes]
"""What is to stand from one offset to another."""
_PREAMBLE = (
    "text",
    "php_tag",
    "hash_bang_line",
    "future_import_statement",
    "declare_statement",
    "namespace_definition",
)
_COMMENTS = re.compile(rb"(?s)/\*.*?\*/|(?:^|(?<=\s))(?://|#\s|--\s)[^\n]*")


@cache
def _grammar(name: str) -> tree_sitter.Language:
    return tree_sitter.Language(pkgutil.resolve_name(name)())


def text_of(node: Node | None) -> bytes:
    return (node.text or b"") if node else b""


def put(node: Node, text: str | bytes) -> SourceEdit:
    return node.start_byte, node.end_byte, text.encode() if isinstance(text, str) else text


def is_comment(node: Node) -> bool:
    """A comment, or a string that stands alone as a docstring does."""
    if node.type == "expression_statement" and node.named_child_count == 1:
        return node.named_children[0].type == "string" and b"use strict" not in text_of(node)
    return node.type == "comment"


def walk(top: Node, stop: Iterable[str] = ()) -> Iterator[Node]:
    """Parents first, without remarks, and without what is inside the `stop` types."""
    pending, leaves = [top], frozenset(stop)
    while pending:
        if not is_comment(node := pending.pop()):
            yield node
            pending += [] if node.type in leaves else reversed(node.children)


@dataclass(frozen=True)
class Function:
    name: str
    """With the names of what encloses it."""
    node: Node
    body: Node

    @property
    def lines(self) -> range:
        return range(self.node.start_point[0], self.node.end_point[0] + 1)


class ParsedSource:
    def __init__(self, language: Language, text: bytes) -> None:
        self.language = language
        self.text = text
        self.root = tree_sitter.Parser(_grammar(language.grammar)).parse(text).root_node

    @classmethod
    def of(cls, path: str, text: bytes) -> "ParsedSource | None":
        language = language_of(path, text)
        return cls(language, text) if language else None

    def edited(self, edits: Iterable[SourceEdit]) -> bytes:
        pieces, position = [], 0
        for start, end, text in sorted(edits):
            if start >= position:
                pieces += [self.text[position:start], text]
                position = end
        return b"".join([*pieces, self.text[position:]])

    @cached_property
    def functions(self) -> dict[str, Function]:
        """The outermost ones."""
        found: dict[str, Function] = {}
        for node in walk(self.root, self.language.functions):
            if node.type in self.language.functions and (body := node.child_by_field_name("body")):
                name = _qualified(node)
                while name in found:
                    name += "'"
                found[name] = Function(name, node, body)
        return found

    def with_body(self, function: Function, statement: str) -> SourceEdit:
        return put(function.body, statement if self.language is PYTHON else f"{{ {statement} }}")

    @property
    def preamble_end(self) -> int:
        """The first place where a statement may be put."""
        end = len(re.match(rb"(\xef\xbb\xbf)?(#![^\n]*)?", self.text)[0])  # type: ignore[index]
        for node in self.root.children:
            if node.type in _PREAMBLE:
                body = node.child_by_field_name("body")
                end = body.start_byte + 1 if body else node.end_byte
            elif not is_comment(node):
                break
        return end

    def meaning(self, top: Node | None = None) -> list[object]:
        """Equal for two texts that differ only in layout and remarks."""
        leaves = (*self.language.strings, "heredoc_body")
        return [
            text_of(node) if node.type in leaves or not node.child_count else (node.type, _code_children(node))
            for node in walk(top or self.root, leaves)
        ]


def _code_children(node: Node) -> int:
    return sum(not is_comment(each) for each in node.children)


def _qualified(function: Node) -> str:
    names, node = [], function
    while True:
        named = next(filter(None, map(node.child_by_field_name, ("name", "key", "left"))), None)
        names += [text_of(named).decode(errors="replace")] if named and named != function else []
        if not node.parent:
            return ".".join(reversed(names)) or "a function"
        node = node.parent


def without_comments(path: str, text: bytes) -> bytes:
    """With its lines where they were."""
    if not (source := ParsedSource.of(path, text)):
        return _COMMENTS.sub(lambda match: b"\n" * match[0].count(b"\n"), text)
    remarks = (each for node in walk(source.root) for each in node.children if is_comment(each))
    return source.edited(put(each, b"\n" * text_of(each).count(b"\n")) for each in remarks)


def same_code(path: str, one: bytes, other: bytes) -> bool:
    if language := language_of(path, one) or language_of(path, other):
        return ParsedSource(language, one).meaning() == ParsedSource(language, other).meaning()
    return without_comments(path, one).split() == without_comments(path, other).split()
