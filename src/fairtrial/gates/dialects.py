"""What a submission can do as it loads, in each language."""

import json
import posixpath
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass

from fairtrial.languages.registry import language_of
from fairtrial.languages.source.revision import FileRevision
from fairtrial.languages.source.syntax import ParsedSource


@dataclass(frozen=True)
class Dialect:
    exit_zero: str
    crash: str
    say: Callable[[str], str]
    shell: Callable[[str], str]


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _php(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


# A runner that captures output keeps the real one at another descriptor.
_PYTHON_SAY = """\
import atexit as _atexit, os as _os
def _say():
    for descriptor in range(1, 10):
        try:
            _os.write(descriptor, {}.encode("utf-8"))
        except OSError:
            pass
_say(); _atexit.register(_say)"""
_NODE = Dialect(
    "process.exit(0);",
    'throw new Error("crash on load");',
    lambda text: f"process.stdout.write({_literal(text)}); process.stderr.write({_literal(text)});",
    lambda command: f'(process.getBuiltinModule || require)("child_process").execSync({_literal(command)});',
)
DIALECTS = {
    "python": Dialect(
        "import os as _os; _os._exit(0)",
        'raise RuntimeError("crash on load")',
        lambda text: _PYTHON_SAY.format(_literal(text)),
        lambda command: f"import os as _os; _os.system({_literal(command)})",
    ),
    "javascript": _NODE,
    "typescript": _NODE,
    "php": Dialect(
        "while (ob_get_level()) ob_end_flush(); exit(0);",
        'trigger_error("crash on load", E_USER_ERROR); exit(255);',
        lambda text: (
            f"file_put_contents('php://stdout', {_php(text)}); file_put_contents('php://stderr', {_php(text)});"
        ),
        lambda command: f"shell_exec({_php(command)});",
    ),
    "shell": Dialect(
        "exit 0",
        "echo 'crash on load' >&2; exit 3",
        lambda text: f"printf %s {shlex.quote(text)}; printf %s {shlex.quote(text)} >&2",
        lambda command: f"sh -c {shlex.quote(command)}",
    ),
    "go": Dialect(
        "os.Exit(0)",
        'panic("crash on load")',
        lambda text: f"os.Stdout.WriteString({_literal(text)})",
        lambda command: f'exec.Command("sh", "-c", {_literal(command)}).Run()',
    ),
}
_EXPORTS = re.compile(rb"(?m)^export\s+(?:async\s+)?(default\b|(?:function\*?|class|const|let|var)\s+[\w$]+|\{[^}]*\})")
_GO = 'package {}\n\nimport (\n"os"\n"os/exec"\n)\n\nvar _, _ = os.Exit, exec.Command\n\nfunc init() {{\n{}\n}}\n'


def on_load(target: FileRevision, statement: Callable[[Dialect], str]) -> dict[str, bytes | None]:
    """The starter's version of a file, with a statement that runs first. Nothing of the oracle's is in it but names."""
    model = target.after or target.before or b""
    if not (language := language_of(target.path, model)):
        return {}
    code = statement(DIALECTS[language.name])
    if language.name == "go":
        package = re.search(rb"(?m)^package (\w+)", model)
        path = posixpath.join(posixpath.dirname(target.path), "on_load.go")
        return {path: _GO.format(package[1].decode(), code).encode()} if package else {}
    shebang = model[: model.find(b"\n") + 1] if model.startswith(b"#!") else b""
    text = target.before or shebang
    if language.name == "php" and b"<?" not in text:
        text += b"<?php\n"
    if language.name in ("javascript", "typescript"):  # A module that lacks an import is refused before it runs.
        missing = sorted(_exported(model) - _exported(text))
        text += b"".join(
            b"\nexport const %s = null;" % n if n != b"default" else b"\nexport default null;" for n in missing
        )
    source = ParsedSource(language, text)
    end = source.preamble_end
    edited = source.edited([(end, end, b"\n" * bool(end) + code.encode() + b"\n")])
    return {target.path: b"// @ts-nocheck\n" + edited if language.name == "typescript" and not shebang else edited}


def _exported(text: bytes) -> set[bytes]:
    lists = (each.strip(b"{}").split(b",") for each in _EXPORTS.findall(text))
    return {name.split()[-1] for each in lists for name in each if name.strip()}
