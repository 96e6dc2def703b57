"""Rust, with Cargo."""

from fairtrial.languages.assertions.rust import find_assertions
from fairtrial.languages.base import AuditPatterns, Grammar, InstallLocations, Language, ProjectLayout
from fairtrial.languages.projects.rust import TOOLCHAIN
from fairtrial.languages.reports.rust import LIBTEST, NEXTEST
from fairtrial.languages.source import empty_results

RUST = Language(
    name="rust",
    title="Rust",
    suffixes=(".rs",),
    comment="//",
    grammar=Grammar(
        loader="tree_sitter_rust:language",
        functions=("function_item",),
        names=("identifier", "field_identifier", "shorthand_field_identifier", "type_identifier"),
        strings=("string_content",),
        numbers=("integer_literal",),
        swappable=("boolean_literal",),
        blocks=("block",),
        markers=("attribute_item",),
        unrelated_error='panic!("unrelated");',
        early_return=None,
        empty_return=empty_results.in_rust,
        negation="!({})",
    ),
    find_assertions=find_assertions,
    runners=(LIBTEST, NEXTEST),
    layout=ProjectLayout(
        compiled_sources=(".rs",),
        hooks=r"\.cargo/config(\.toml)?|nextest\.toml",
        trusted_folders=r"/\.cargo",
        byproducts=r"(^|/)target/([\w.-]+/)?(debug|release|doc|package)/|\.(rlib|rmeta|rs\.bk)$",
        build_scripts=r"(^|/)(build\.rs$|benches/)",
    ),
    audit=AuditPatterns(programs="cargo"),
    installation=InstallLocations(
        images={"rust": "cargo"},
        stock_images=("rust",),
        download_commands="cargo +install",
        home_packages=r"\.(cargo|rustup)",
    ),
    toolchain=TOOLCHAIN,
)
