"""Small tools for tree-sitter nodes. Importing them does not load tree-sitter, so any language's file may."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

SourceEdit = tuple[int, int, bytes]
"""A start offset and an end offset, in bytes, and the text that replaces that range."""


def text_of(node: Node | None) -> bytes:
    """Return a node's source text, or nothing if there is no node."""
    if node is None:
        return b""
    return node.text or b""


def replace_node(node: Node, text: str | bytes) -> SourceEdit:
    """Return the edit that puts `text` in a node's place."""
    if isinstance(text, str):
        text = text.encode()
    return node.start_byte, node.end_byte, text


def apply_edits(text: bytes, edits: Iterable[SourceEdit]) -> bytes:
    """Return the text with these edits made. An edit that overlaps an earlier one is left out."""
    pieces = []
    position = 0
    for start, end, replacement in sorted(edits):
        if start >= position:
            pieces += [text[position:start], replacement]
            position = end
    return b"".join([*pieces, text[position:]])


def is_comment(node: Node) -> bool:
    """Return whether a node is a comment, or a string that stands alone as a docstring does."""
    if node.type == "expression_statement" and node.named_child_count == 1:
        return node.named_children[0].type == "string" and b"use strict" not in text_of(node)
    return node.type in ("comment", "line_comment", "block_comment")


def walk(top: Node, leaf_types: Iterable[str] = ()) -> Iterator[Node]:
    """Yield a node and its descendants in source order. Skip comments, and what is inside nodes of `leaf_types`."""
    leaves = frozenset(leaf_types)
    pending = [top]
    while pending:
        node = pending.pop()
        if not is_comment(node):
            yield node
            if node.type not in leaves:
                pending += reversed(node.children)


def string_literal(text: str) -> str:
    """Return `text` as a double-quoted literal with backslash escapes, which most languages accept."""
    return json.dumps(text, ensure_ascii=False)
