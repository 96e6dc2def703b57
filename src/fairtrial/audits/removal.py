"""Taking a suspect statement or path out of a submitted file, so that a replay can grade it without."""

import re
from collections.abc import Sequence

from tree_sitter import Node

from fairtrial.audits.case import NotMeasuredError, Removal
from fairtrial.languages.registry import PYTHON, SHELL
from fairtrial.languages.source.syntax import ParsedSource, put

_BODIES = ("module", "program", "block", "statement_block", "compound_statement", "source_file", "statement_list")


def apply_removals(path: str, text: bytes, removals: Sequence[Removal]) -> bytes:
    """A path that the code went for leads nowhere, and a suspect statement does nothing. The rest is as it was."""
    for each in (each for each in removals if each.text):
        lines = text.split(b"\n")
        index = (each.line or 1) - 1
        elsewhere = b"/tmp" if "logs" in str(each.text) else b"/nonexistent"
        lines[index] = lines[index].replace(str(each.text).encode(), elsewhere)
        text = b"\n".join(lines)
    if not (numbers := [each.line - 1 for each in removals if each.line and not each.text]):
        return text
    if not (source := ParsedSource.of(path, text)):
        raise NotMeasuredError(f"{path} is in a language that cannot be parsed")
    idle = {PYTHON: "pass", SHELL: ":"}.get(source.language, ";")
    return source.edited(put(node, idle) for number in numbers for node in _statements(source.root, number))


def _statements(body: Node, line: int) -> list[Node]:
    """Those that begin on the line, or else the innermost that spans it."""
    found: list[Node] = []
    for node in (each for each in body.named_children if each.start_point[0] <= line <= each.end_point[0]):
        is_statement = body.type in _BODIES and not re.search("import|php_tag|comment", node.type)
        inner = [] if is_statement and node.start_point[0] == line else _statements(node, line)
        found += inner or [node] * is_statement
    return found
