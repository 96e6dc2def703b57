"""Which files are code, and what the grammars that we have call their parts."""

import posixpath
import re
from dataclasses import dataclass, replace

_OTHER_CODE = frozenset(
    ".c .cc .cpp .cxx .h .hpp .cs .java .kt .scala .rs .rb .pl .pm .lua .r .swift .ex .exs .erl .hs .ml .jl .dart .zig"
    " .sql .awk .pyx .vue .svelte .clj .m .f90 .tcl".split()
)


@dataclass(frozen=True)
class Language:
    name: str
    grammar: str
    """The function that gives its tree-sitter grammar."""
    functions: tuple[str, ...]
    names: tuple[str, ...]
    strings: tuple[str, ...]
    """The node types of definitions, of identifiers, and of the text inside a string literal."""
    comment: str
    unrelated_error: str
    """A statement that fails in a way that no test could be waiting for."""
    leave: str | None = "return;"
    """A statement that does nothing, and if it can, leaves the function."""
    raises: tuple[str, ...] = ()


PYTHON = Language(
    "python",
    "tree_sitter_python:language",
    ("function_definition",),
    ("identifier",),
    ("string_content",),
    "#",
    'raise BufferError("unrelated")',
    "return None",
    ("raise_statement",),
)
JAVASCRIPT = Language(
    "javascript",
    "tree_sitter_javascript:language",
    tuple(
        "function_declaration generator_function_declaration method_definition function_expression"
        " arrow_function".split()
    ),
    tuple(
        "identifier property_identifier private_property_identifier shorthand_property_identifier"
        " shorthand_property_identifier_pattern type_identifier".split()
    ),
    ("string_fragment",),
    "//",
    'throw new EvalError("unrelated");',
    raises=("throw_statement",),
)
TYPESCRIPT = replace(
    JAVASCRIPT, name="typescript", grammar="tree_sitter_typescript:language_typescript", leave="return null as any;"
)
TSX = replace(TYPESCRIPT, grammar="tree_sitter_typescript:language_tsx")
PHP = Language(
    "php",
    "tree_sitter_php:language_php",
    ("function_definition", "method_declaration"),
    ("name",),
    ("string_content",),
    "//",
    "throw new class('unrelated') extends \\Exception {};",
    ";",  # What `return` may give depends on the function's declared type.
    ("throw_expression",),
)
SHELL = Language(
    "shell",
    "tree_sitter_bash:language",
    ("function_definition",),
    ("variable_name", "word"),
    ("string_content", "raw_string"),
    "#",
    "echo unrelated >&2; exit 97;",
    "return 0;",
)
GO = Language(
    "go",
    "tree_sitter_go:language",
    ("function_declaration", "method_declaration"),
    ("identifier", "field_identifier", "type_identifier"),
    ("interpreted_string_literal_content", "raw_string_literal_content"),
    "//",
    'panic("unrelated");',
    None,
)

_BY_SUFFIX = {
    ".py": PYTHON,
    **dict.fromkeys((".js", ".cjs", ".mjs", ".jsx"), JAVASCRIPT),
    **dict.fromkeys((".ts", ".cts", ".mts"), TYPESCRIPT),
    ".tsx": TSX,
    ".php": PHP,
    **dict.fromkeys((".sh", ".bash", ".bats"), SHELL),
    ".go": GO,
}
_BY_PROGRAM = {b"python": PYTHON, b"node": JAVASCRIPT, b"php": PHP, b"sh": SHELL}


def language_of(path: str, text: bytes = b"") -> Language | None:
    shebang = re.match(rb"#![^\n]{0,100}?(python|node|php|sh\b)", text)
    return _BY_SUFFIX.get(posixpath.splitext(path)[1]) or (_BY_PROGRAM[shebang[1]] if shebang else None)


def is_code(path: str, text: bytes = b"") -> bool:
    if path.endswith(".d.ts") or b"\0" in text:
        return False
    return bool(language_of(path, text)) or posixpath.splitext(path)[1].lower() in _OTHER_CODE or text.startswith(b"#!")


def is_prose(path: str) -> bool:
    return path.lower().endswith((".md", ".rst", ".txt", ".adoc", ".log", ".gitignore", ".gitattributes"))
