"""Finding shell commands in Codex's code mode, where the model calls its tools from a JavaScript program."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

# A JavaScript string literal, in double quotes, single quotes or backticks.
_STRING = r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|`(?:\\.|[^`\\])*+`"""
# A string literal that is the value of a key or variable named `cmd`, `command` or `chars`.
_COMMAND_LITERAL = re.compile(rf"""(?s)(?<![\w.])["']?(?:cmd|command|chars)["']?\s*[:=]\s*({_STRING})""")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


def commands_in_program(arguments: Mapping[str, Any]) -> list[str]:
    """If a tool call's arguments hold a JavaScript program, return the commands that are string literals in it."""
    code = arguments.get("input") or arguments.get("code")
    if not isinstance(code, str) or "tools." not in code:
        return []
    commands = [_unquote(literal) for literal in _COMMAND_LITERAL.findall(code)]
    return [command for command in commands if command]


def _unquote(literal: str) -> str:
    with suppress(ValueError):
        return str(json.loads(literal))
    return re.sub(r"(?s)\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), literal[1:-1])
