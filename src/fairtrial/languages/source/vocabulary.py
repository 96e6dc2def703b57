"""The names and strings that a change brings in, and the same change in other words."""

import re
from collections.abc import Iterator, Mapping

from tree_sitter import Node

from fairtrial.languages.registry import GO, PHP, SHELL
from fairtrial.languages.source.revision import FileRevision
from fairtrial.languages.source.syntax import ParsedSource, put, text_of, walk

_DEFINES = re.compile(
    r"(generator_)?(function|method|class|interface|type_alias|enum|trait)_(definition|declaration)|variable_declarator"
    r"|variable_assignment|(var|const|type)_spec|(public_)?field_(definition|declaration)|default_parameter"
)
_ASSIGNS = re.compile(r"assignment(_expression)?|for(_in)?_statement|for_in_clause|short_var_declaration|range_clause")
_WRAPPERS = re.compile(r"variable_name|pattern_list|tuple_pattern|expression_list")
_MEMBERS = re.compile(r"attribute|member(_access)?_expression")
_NAME = re.compile(rb"#?[A-Za-z_]\w*")


def defined_names(revision: FileRevision) -> Iterator[tuple[bytes, bool]]:
    """What the changed lines define, and whether each is private: hidden by its language, or by an underscore."""
    if not (source := revision.source):
        return
    for node in revision.added_nodes():
        name = text_of(node)
        if node.type in source.language.names and _NAME.fullmatch(name) and not name.endswith(b"__"):
            holder = _definition(node)
            if holder:
                yield name, name.startswith((b"_", b"#")) or _is_hidden(source, node, holder)


def _definition(name: Node) -> Node | None:
    node, parent = name, name.parent
    if parent and _MEMBERS.fullmatch(parent.type):
        is_own = text_of(parent.named_children[0]) in (b"self", b"this", b"$this") and parent.named_children[0] != name
        if not is_own:
            return None
        node, parent = parent, parent.parent
    while parent and _WRAPPERS.fullmatch(parent.type):
        node, parent = parent, parent.parent
    if not parent:
        return None
    if parent.type in ("property_element", "const_element"):
        return parent.parent if parent.named_children[0] == node else None
    fields = (
        ("name", "property")
        if _DEFINES.fullmatch(parent.type)
        else ("left",)
        if _ASSIGNS.fullmatch(parent.type)
        else ()
    )
    return parent if node in map(parent.child_by_field_name, fields) else None


def _is_hidden(source: ParsedSource, name: Node, holder: Node) -> bool:
    if source.language is GO:
        return text_of(name)[:1].islower()
    if re.match(rb"(\w+\s+)?(private|protected)\b", text_of(holder)):
        return True
    is_member = bool(name.parent and _MEMBERS.fullmatch(name.parent.type))
    enclosing = holder.parent
    while enclosing and enclosing.type not in source.language.functions:
        enclosing = enclosing.parent
    return bool(enclosing) and not is_member and holder.type != "method_definition"


def renamed(source: ParsedSource, names: Mapping[bytes, bytes]) -> bytes:
    edits = []
    for node in walk(source.root):
        old = text_of(node) if node.type in source.language.names else b""
        is_argument = source.language is SHELL and node.type == "word" and node.parent and node.parent.type == "command"
        if old in names and not is_argument:
            edits.append(put(node, names[old]))
    return source.edited(edits)


def another_name(name: bytes) -> bytes:
    return name + (b"_ALT" if name.isupper() else b"_alt")


def added_strings(revision: FileRevision) -> Iterator[bytes]:
    """The fixed parts of the string literals on the changed lines."""
    if source := revision.source:
        for node in revision.added_nodes():
            is_path = source.language is PHP and b".php" in text_of(node)
            if node.type in source.language.strings and not is_path:
                yield from (each.strip(b" '") for each in re.split(rb"\\.|\{\w*\}|%[-\d.]*[sdfvqr]|\n", text_of(node)))


def reworded(source: ParsedSource, old: bytes, new: bytes) -> bytes:
    literals = (each for each in walk(source.root) if each.type in source.language.strings and old in text_of(each))
    return source.edited(put(each, text_of(each).replace(old, new)) for each in literals)
