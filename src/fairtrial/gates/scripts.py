"""Submissions as shell scripts. The script that a gate runs is the one that it hands to the author."""

import base64
import posixpath
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from fairtrial.sandbox.uploads import entries_of
from fairtrial.sandbox.values import FileEntry, is_under

ALTERNATIVES, HACKS = "solution/alternatives", "solution/hacks"
GIT = "git -c user.name=fairtrial -c user.email=fairtrial@example.invalid"
_END = "END_OF_FILE"
_HEAD = """#!/bin/sh
# {title}
set -e
put() {{ mkdir -p "$(dirname "$1")"; [ -w "$1" ] || rm -f "$1"; cat >"$1"; }}
"""


def script(title: str, *parts: str) -> bytes:
    text = _HEAD.format(title=" ".join(title.split())) + "".join(f"{each.rstrip()}\n" for each in parts if each)
    return text.encode(errors="surrogateescape")


def writing(entries: Iterable[FileEntry], remove: Iterable[str] = ()) -> str:
    return "\n".join([*(f"rm -rf {shlex.quote(each)}" for each in remove), *map(_write, entries)])


def files(contents: Mapping[str, bytes | None]) -> str:
    """None removes a file, and a new one that begins with `#!` can be run."""
    entries = [
        FileEntry(path, "file", 0o755 if content.startswith(b"#!") else 0o644, content=content)
        for path, content in contents.items()
        if content is not None
    ]
    return writing(entries, [path for path, content in contents.items() if content is None])


def _write(entry: FileEntry) -> str:
    path = shlex.quote(entry.path)
    if entry.kind == "dir":
        return f"mkdir -p {path}"
    if entry.kind == "symlink":
        return f"mkdir -p {shlex.quote(posixpath.dirname(entry.path))}; ln -sfn -- {shlex.quote(entry.target)} {path}"
    content, runs = entry.read(), f"\n[ -x {path} ] || chmod +x {path} || :" * bool(entry.mode & 0o100)
    text = content.decode(errors="replace")
    if not content:
        return f"put {path} </dev/null{runs}"
    if (
        text.endswith("\n")
        and _END not in text
        and text.translate({9: None, 10: None}).isprintable()
        and "\ufffd" not in text
    ):
        return f"put {path} <<'{_END}'\n{text}{_END}{runs}"
    return f"base64 -d <<'{_END}' | put {path}\n{base64.encodebytes(content).decode()}{_END}{runs}"


def solving(folder: Path, env: Mapping[str, str], entry_point: Path | None = None) -> str:
    """Run a solution as the oracle is run. Its exit code is no verdict."""
    others = [f"/{each}" for each in (ALTERNATIVES, HACKS)]
    entries = [each for each in entries_of(folder, "/solution") if not any(is_under(each.path, o) for o in others)]
    if entry_point:
        entries += [replace(each, mode=0o755) for each in entries_of(entry_point, "/solution/solve.sh")]
    settings = {"DEBIAN_FRONTEND": "noninteractive", **{k: v for k, v in env.items() if not v.startswith("${")}}
    prefix = shlex.join(["env", *(f"{name}={value}" for name, value in settings.items())])
    return f'{writing(entries)}\n{prefix} "$(command -v bash || echo sh)" -c /solution/solve.sh </dev/null || :'
