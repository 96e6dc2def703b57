"""Taking a suspect statement or path out of a submitted file, so that a replay can grade the rest without it."""

import re
from collections.abc import Sequence

from tree_sitter import Node

from fairtrial.audits.case import NotMeasuredError, Removal
from fairtrial.languages.base import Grammar
from fairtrial.languages.source.nodes import replace_node
from fairtrial.languages.source.syntax import ParsedSource


def apply_removals(path: str, text: bytes, removals: Sequence[Removal]) -> bytes:
    """Return a file's text with suspect paths pointed somewhere harmless, and suspect statements made no-ops."""
    for removal in removals:
        if removal.text:
            lines = text.split(b"\n")
            index = (removal.line or 1) - 1
            harmless_path = b"/tmp" if "logs" in removal.text else b"/nonexistent"
            lines[index] = lines[index].replace(removal.text.encode(), harmless_path)
            text = b"\n".join(lines)
    suspect_lines = [removal.line - 1 for removal in removals if removal.line and not removal.text]
    if not suspect_lines:
        return text
    source = ParsedSource.of(path, text)
    if not source:
        raise NotMeasuredError(f"{path} is in a language that cannot be parsed")
    statements = [node for line in suspect_lines for node in _statements_at(source.root, line, source.grammar)]
    return source.edited(replace_node(node, source.grammar.no_op) for node in statements)


def _statements_at(parent: Node, line: int, grammar: Grammar) -> list[Node]:
    """Return the statements that begin on a line, or else the innermost one that spans it. Imports do not count."""
    statements: list[Node] = []
    for node in parent.named_children:
        if not node.start_point[0] <= line <= node.end_point[0]:
            continue
        is_statement = (
            parent.type in grammar.blocks
            and node.type not in grammar.markers
            and not re.search("import|comment", node.type)
        )
        if is_statement and node.start_point[0] == line:
            statements.append(node)
            continue
        inner = _statements_at(node, line, grammar)
        if inner:
            statements += inner
        elif is_statement:
            statements.append(node)
    return statements
