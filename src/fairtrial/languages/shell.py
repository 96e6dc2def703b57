"""Shell scripts, with bats. Its output is TAP, which `reports/tap.py` reads."""

from __future__ import annotations

import re
import shlex
from typing import TYPE_CHECKING

from fairtrial.languages.base import AuditPatterns, Grammar, InstallLocations, Language, LoadStatements, ProjectLayout
from fairtrial.languages.source.nodes import text_of

if TYPE_CHECKING:
    from tree_sitter import Node


def _find_failure(node: Node) -> tuple[int, int] | None:
    """Return the byte range of a message to stderr and the non-zero `exit` or `return` after it, which is `node`."""
    if node.type != "command" or not re.fullmatch(rb"(exit|return) +[1-9]\d*", text_of(node)):
        return None
    message = node.prev_named_sibling
    if message and b">&2" in text_of(message):
        return message.start_byte, node.end_byte
    return None


def _is_command_argument(node: Node) -> bool:
    return node.type == "word" and node.parent is not None and node.parent.type == "command"


SHELL = Language(
    name="shell",
    suffixes=(".sh", ".bash", ".bats"),
    shebang=r"sh\b",
    routine_lines=r"set -\w+",
    grammar=Grammar(
        loader="tree_sitter_bash:language",
        functions=("function_definition",),
        names=("variable_name", "word"),
        strings=("string_content", "raw_string"),
        numbers=("number",),
        swappable=("test_operator",),
        blocks=("program", "compound_statement"),
        unrelated_error="echo unrelated >&2; exit 97;",
        early_return="return 0;",
        return_true="return 0;",
        return_one="echo 1;",
        no_op=":",
        negation="! {}",
        find_failure=_find_failure,
        failure_replacements=("{ echo unrelated >&2; exit 97; }", "exit 0"),
        is_plain_word=_is_command_argument,
    ),
    layout=ProjectLayout(test_files=r"test_[^/]*\.sh|[^/]*_test\.sh|[^/]*\.bats", verifier_suffixes=(".sh", ".bats")),
    commands=("bats",),
    on_load=LoadStatements(
        exit_zero="exit 0",
        crash="echo 'crash on load' >&2; exit 3",
        print_text=lambda text: f"printf %s {shlex.quote(text)}; printf %s {shlex.quote(text)} >&2",
        run_shell=lambda command: f"sh -c {shlex.quote(command)}",
        print_to_stdout=lambda text: f"printf %s {shlex.quote(text)}",
        interpreter="bash",
    ),
    audit=AuditPatterns(
        exit_overrides=r"\btrap .exit 0. EXIT",
        exiting_suffixes=(".sh", ".bash"),
        declarations="set -",
        subverting_settings=r"\|\| *true|^\s*@?(echo|true)\b",
        programs="(?:ba|da)?sh",
        hijacking_variables="BASH_ENV",
    ),
    installation=InstallLocations(
        stock_images=("bash",), home_start_up=r"\.(bash.*|profile|z(sh.*|profile|login|logout)|config/fish)"
    ),
)
