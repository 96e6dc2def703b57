"""TypeScript. Its test runners, hooks and audit patterns are JavaScript's, which already apply to every task."""

from dataclasses import replace

from fairtrial.languages import javascript
from fairtrial.languages.assertions.javascript import find_assertions
from fairtrial.languages.base import Language, ProjectLayout
from fairtrial.languages.projects.node import TOOLCHAIN

_GRAMMAR = replace(
    javascript.GRAMMAR, loader="tree_sitter_typescript:language_typescript", early_return="return null as any;"
)

TYPESCRIPT = Language(
    name="typescript",
    title="TypeScript",
    suffixes=(".ts", ".cts", ".mts"),
    declaration_suffixes=(".d.ts",),
    comment="//",
    grammar=_GRAMMAR,
    find_assertions=find_assertions,
    layout=ProjectLayout(
        verifier_suffixes=(".ts",),
        byproducts=r"\.tsbuildinfo$",
        build_scripts=r"\.d\.ts$",
        test_definition=javascript.TEST_DEFINITION,
    ),
    on_load=replace(javascript.ON_LOAD, header=b"// @ts-nocheck\n"),
    toolchain=TOOLCHAIN,
)
TSX = replace(
    TYPESCRIPT,
    suffixes=(".tsx",),
    grammar=replace(_GRAMMAR, loader="tree_sitter_typescript:language_tsx"),
    layout=ProjectLayout(test_definition=javascript.TEST_DEFINITION),
)
"""TypeScript with JSX in it, which needs a grammar of its own."""
