"""Making a source file run a statement as soon as the tests load it, in any language."""

import posixpath
from collections.abc import Callable

from fairtrial.languages.base import LoadStatements
from fairtrial.languages.registry import language_of
from fairtrial.languages.source.revision import FileRevision
from fairtrial.languages.source.syntax import ParsedSource


def on_load(target: FileRevision, statement: Callable[[LoadStatements], str]) -> dict[str, bytes | None]:
    """Return the files to write, by path, so that loading the starter's version of `target` first runs a statement.

    `statement` picks the code from those that the file's language offers, such as the one that exits with 0. Nothing
    but names is taken from the oracle's version. The result is empty if the language offers no such statements.
    """
    solved = target.after or target.before or b""
    language = language_of(target.path, solved)
    if not language or not language.on_load:
        return {}
    syntax = language.on_load
    code = statement(syntax)
    if syntax.separate_file:
        sibling = syntax.separate_file(solved, code)
        if not sibling:
            return {}
        name, content = sibling
        return {posixpath.join(posixpath.dirname(target.path), name): content}
    shebang = solved[: solved.find(b"\n") + 1] if solved.startswith(b"#!") else b""
    text = target.before or shebang
    if syntax.prepare:
        text = syntax.prepare(text, solved)
    source = ParsedSource(language, text)
    position = source.preamble_end
    line = f"\n{code}\n" if position else f"{code}\n"
    edited = source.edited([(position, position, line.encode())])
    return {target.path: edited if shebang else syntax.header + edited}
