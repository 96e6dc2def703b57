"""Small wrong versions of a change."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from fairtrial.languages.registry import PHP, PYTHON, SHELL
from fairtrial.languages.source.revision import FileRevision, Variant
from fairtrial.languages.source.syntax import SourceEdit, put, text_of

_PAIRS = (
    "== != === !== < <= > >= + - * / += -= && || and or &= |= & | << >> True False true false -eq -ne -lt -le -gt -ge"
)
_SWAPS = {"//": "*", "%": "*", "*=": "+=", "break": "continue"}
for _one, _other in zip(_PAIRS.split()[::2], _PAIRS.split()[1::2], strict=True):
    _SWAPS |= {_one: _other, _other: _one}
_OPERATIONS = re.compile(r"binary_|comparison_|boolean_operator|augmented_|assignment_statement|break_")
_NUMBERS = ("integer", "number", "int_literal")
_LITERALS = ("true", "false", "boolean", "test_operator")


def mutants(revision: FileRevision) -> Iterator[Variant]:
    """On the changed lines: an operator swapped, a number one higher, or a condition reversed."""
    if not (source := revision.source):
        return
    for node in revision.added_nodes():
        text, parent = text_of(node).decode(errors="replace"), node.parent
        if text in _SWAPS and (
            node.type in _LITERALS or (not node.is_named and parent and _OPERATIONS.match(parent.type))
        ):
            new = _SWAPS[text]
        elif node.type in _NUMBERS and text.isdecimal() and len(text) < 19:
            new = str(int(text) + 1)
        elif parent and parent.child_by_field_name("condition") == node and re.match("(el(se_)?)?if_", parent.type):
            new = {PYTHON: "not ({})", SHELL: "! {}"}.get(source.language, "(!({}))").format(text)
        else:
            continue
        title = f"with `{new[:60]}` for `{text[:60]}` at line {node.start_point[0] + 1}"
        yield Variant(title, revision.path, source.edited([put(node, new)]))


def other_errors(revision: FileRevision) -> Iterator[tuple[Variant, Variant]]:
    """For each error that the change raises: a version with an unrelated one, and a version with none."""
    if not (source := revision.source) or not (leave := source.language.leave):
        return
    for node in revision.added_nodes():
        if span := _failure(node, revision):
            line = node.start_point[0] + 1
            is_inside = any(node.start_point[0] in each.lines for each in source.functions.values())
            pair = source.language.unrelated_error, leave if is_inside else "pass" if source.language is PYTHON else ";"
            pair = ("{ echo unrelated >&2; exit 97; }", "exit 0") if source.language is SHELL else pair
            ends = ";" if source.text[span[0] : span[1]].endswith(b";") else ""
            other, none = (source.edited([(*span, (each.removesuffix(";") + ends).encode())]) for each in pair)
            yield (
                Variant(f"with an unrelated error in place of the one at line {line}", revision.path, other),
                Variant(f"with no error at line {line}", revision.path, none),
            )


def _failure(node: Node, revision: FileRevision) -> tuple[int, int] | None:
    assert revision.source
    language, text = revision.source.language, text_of(node)
    if language is SHELL:  # A failure is a message and then a status.
        said = node.prev_named_sibling
        is_failure = node.type == "command" and re.fullmatch(rb"(exit|return) +[1-9]\d*", text)
        return (said.start_byte, node.end_byte) if is_failure and said and b">&2" in text_of(said) else None
    if language is PHP and node.parent and node.parent.type != "expression_statement":
        return None
    is_new = node.type in language.raises and text != b"raise" and b"NotImplementedError" not in text
    return (node.start_byte, node.end_byte) if is_new else None


def with_bodies(revision: FileRevision, *, failing: bool) -> bytes | None:
    """The file with every changed function failing at once, or doing nothing."""
    if not (source := revision.source) or not source.language.leave or not revision.changed_functions:
        return None
    statement = source.language.unrelated_error if failing else source.language.leave
    edits: list[SourceEdit] = [source.with_body(each, statement) for each in revision.changed_functions]
    return source.edited(edits)
