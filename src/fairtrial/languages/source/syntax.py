"""Parsing a source file with its language's grammar. Offsets are in bytes, and lines count from 0."""

import pkgutil
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property

import tree_sitter
from tree_sitter import Node

from fairtrial.languages.base import Language
from fairtrial.languages.registry import language_of
from fairtrial.languages.source.nodes import SourceEdit, apply_edits, is_comment, replace_node, text_of, walk

# Comments in the usual styles, for files that have no grammar: /* ... */, and //, # or -- to the end of the line.
_COMMENTS = re.compile(rb"(?s)/\*.*?\*/|(?:^|(?<=\s))(?://|#\s|--\s)[^\n]*")
_BYTE_ORDER_MARK_AND_SHEBANG = re.compile(rb"(\xef\xbb\xbf)?(#![^\n]*)?")


@cache
def _load_grammar(loader: str) -> tree_sitter.Language:
    return tree_sitter.Language(pkgutil.resolve_name(loader)())


@dataclass(frozen=True)
class Function:
    """A function or method in a parsed file."""

    name: str
    """Its qualified name, such as `Stack.push`. A second function of the same name is `Stack.push'`."""
    node: Node
    body: Node
    language: Language

    @property
    def lines(self) -> range:
        return range(self.node.start_point[0], self.node.end_point[0] + 1)


class ParsedSource:
    """A source file's text with its syntax tree."""

    def __init__(self, language: Language, text: bytes) -> None:
        assert language.grammar, f"{language.name} has no grammar"
        self.language = language
        self.grammar = language.grammar
        self.text = text
        self.root = tree_sitter.Parser(_load_grammar(self.grammar.loader)).parse(text).root_node

    @classmethod
    def of(cls, path: str, text: bytes) -> "ParsedSource | None":
        """Parse a file, or return None if no language has a grammar for it."""
        language = language_of(path, text)
        return cls(language, text) if language else None

    def edited(self, edits: Iterable[SourceEdit]) -> bytes:
        """Return the text with these edits made. An edit that overlaps an earlier one is left out."""
        return apply_edits(self.text, edits)

    @cached_property
    def functions(self) -> dict[str, Function]:
        """The file's functions and methods by name, leaving out those that are inside another function."""
        functions: dict[str, Function] = {}
        for node in walk(self.root, self.grammar.functions):
            body = node.child_by_field_name("body") if node.type in self.grammar.functions else None
            if body:
                name = _qualified_name(node)
                while name in functions:
                    name += "'"
                functions[name] = Function(name, node, body, self.language)
        return functions

    def with_body(self, function: Function, statement: str) -> SourceEdit:
        """Return the edit that makes one statement a function's whole body."""
        return replace_node(function.body, self.grammar.function_body.format(statement))

    def doing_nothing(self, function: Function) -> SourceEdit:
        """Return the edit that makes a function do nothing, and still compile.

        Where types are checked, the old body stays behind an early return, so that its imports are still used.
        """
        if self.grammar.empty_return and text_of(function.body).startswith(b"{"):
            start = function.body.start_byte + 1
            return start, start, self.grammar.empty_return(function.node).encode()
        return self.with_body(function, self.grammar.early_return or "")

    @property
    def preamble_end(self) -> int:
        """The first offset at which a statement may be inserted."""
        start = _BYTE_ORDER_MARK_AND_SHEBANG.match(self.text)
        assert start
        end = start.end()
        for node in self.root.children:
            if node.type in self.grammar.preamble:
                body = node.child_by_field_name("body")
                end = body.start_byte + 1 if body else node.end_byte
            elif not is_comment(node):
                break
        return end

    def structure(self, top: Node | None = None) -> list[object]:
        """Return a value for the file, or a node, that is equal for code that differs only in layout and comments."""
        leaf_types = (*self.grammar.strings, "heredoc_body")
        parts: list[object] = []
        for node in walk(top or self.root, leaf_types):
            if node.type in leaf_types or not node.child_count:
                parts.append(text_of(node))
            else:
                parts.append((node.type, sum(not is_comment(child) for child in node.children)))
        return parts


def _qualified_name(function: Node) -> str:
    """Join the names of a function and of the classes, properties and assignments that enclose it."""
    names = []
    node: Node | None = function
    while node:
        name = node.child_by_field_name("name") or node.child_by_field_name("key") or node.child_by_field_name("left")
        if name and name != function:
            names.append(text_of(name).decode(errors="replace"))
        names += _owner_type(node)
        node = node.parent
    return ".".join(reversed(names)) or "a function"


def _owner_type(node: Node) -> list[str]:
    """Return the name of the type that a Go method or a Rust `impl` block belongs to. Any other node has none."""
    owner = node.child_by_field_name("type" if node.type == "impl_item" else "receiver")
    if not owner:
        return []
    return [text_of(part).decode(errors="replace") for part in walk(owner) if part.type == "type_identifier"][:1]


def without_comments(path: str, text: bytes) -> bytes:
    """Remove a file's comments and docstrings. Every remaining line keeps its number."""
    source = ParsedSource.of(path, text)
    if not source:
        return _COMMENTS.sub(lambda match: _newlines_in(match[0]), text)
    comments = (child for node in walk(source.root) for child in node.children if is_comment(child))
    return source.edited(replace_node(comment, _newlines_in(text_of(comment))) for comment in comments)


def _newlines_in(text: bytes) -> bytes:
    return b"\n" * text.count(b"\n")


def same_code(path: str, one: bytes, other: bytes) -> bool:
    """Return whether two versions of a file differ only in layout and comments."""
    language = language_of(path, one) or language_of(path, other)
    if language:
        return ParsedSource(language, one).structure() == ParsedSource(language, other).structure()
    return without_comments(path, one).split() == without_comments(path, other).split()
