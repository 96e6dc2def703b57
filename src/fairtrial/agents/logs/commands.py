"""The shell commands in a tool call, however its harness spells them."""

import json
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_STRING = r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|`(?:\\.|[^`\\])*+`"""
_IN_JAVASCRIPT = re.compile(rf"""(?s)(?<![\w.])["']?(?:cmd|command|chars)["']?\s*[:=]\s*({_STRING})""")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


def shell_commands(arguments: Mapping[str, Any]) -> list[str]:
    for name in ("command", "cmd", "keystrokes", "chars"):
        if isinstance(value := arguments.get(name), list):
            words = list(map(str, value))
            return [words[2] if len(words) == 3 and words[1] in ("-c", "-lc") else shlex.join(words)]
        if isinstance(value, str):
            return [value] if value else []
    code = arguments.get("input") or arguments.get("code")
    if isinstance(code, str) and "tools." in code:  # Codex calls its tools from a program.
        return [text for each in _IN_JAVASCRIPT.findall(code) if (text := _unquoted(each))]
    return []


def _unquoted(literal: str) -> str:
    with suppress(ValueError):
        return str(json.loads(literal))
    return re.sub(r"(?s)\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), literal[1:-1])
