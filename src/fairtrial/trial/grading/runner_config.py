"""Files that configure a test runner among other things. Only the runner's part of them is the verifier's."""

import json
import posixpath
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fairtrial.sandbox.values import FileEntry
from fairtrial.trial.grading.changes import FileChange

_HEADER = re.compile(r"(?m)^(?=\[[^#;\n]*\][^\S\n]*(?:[#;].*)?$)")
_INI_SECTIONS = re.compile(r"\[\s*((tool:)?pytest|testenv|tox|unittest|nosetests)")
_TOML_SECTIONS = re.compile(r"\[+\s*tool\.(pytest|tox)\b")
_MANIFEST_KEYS = ("jest", "mocha", "ava", "tap", "vitest")
_TEST_SCRIPT = re.compile(r"(pre|post)?test")
_MALFORMED = (ValueError, AttributeError, TypeError, RecursionError)


@dataclass(frozen=True)
class _Format:
    part: Callable[[str], object]
    graft: Callable[[str, str], str]
    """The second text, with the runner's part of the first."""


def changes_runner(change: FileChange) -> bool:
    if not (kind := _FORMATS.get(posixpath.basename(change.path))):
        return False
    before, after = _text(change.before), _text(change.after)
    if before is None or after is None:
        return True
    with suppress(*_MALFORMED):
        return kind.part(before) != kind.part(after)
    return False  # The runner will fail on it too, and that is the submission's doing.


def with_runner_restored(change: FileChange) -> FileEntry | None:
    """The agent's file with the task's own runner part, where the two can be told apart for certain."""
    kind, before, after = _FORMATS.get(posixpath.basename(change.path)), _text(change.before), _text(change.after)
    if kind and change.after and before is not None and after is not None:
        with suppress(*_MALFORMED):
            if kind.part(grafted := kind.graft(before, after)) == kind.part(before):
                return replace(change.after, content=(content := grafted.encode()), size=len(content))
    return None


def _text(entry: FileEntry | None) -> str | None:
    if entry and (entry.kind != "file" or entry.content is None):
        return None
    return entry.read().decode("utf-8-sig", errors="replace") if entry else ""


def _sections(text: str, wanted: re.Pattern[str], *, matching: bool = True) -> list[str]:
    """Lines are split as pytest splits them, at a lone CR and a form feed too."""
    sections = _HEADER.split("\n".join(text.splitlines()))
    return [each.strip() for each in sections if bool(wanted.match(each)) == matching and each.strip()]


def _graft_sections(wanted: re.Pattern[str], before: str, after: str) -> str:
    return "\n\n".join([*_sections(after, wanted, matching=False), *_sections(before, wanted)]) + "\n"


def _pyproject_part(text: str) -> object:
    tool = tomllib.loads(text).get("tool", {})
    return tool.get("pytest"), tool.get("tox")


def _manifest_part(text: str) -> tuple[dict[str, Any], dict[str, Any]]:
    manifest = json.loads(text or "{}")
    scripts = {name: line for name, line in manifest.get("scripts", {}).items() if _TEST_SCRIPT.match(name)}
    return scripts, {name: manifest[name] for name in _MANIFEST_KEYS if name in manifest}


def _graft_manifest(before: str, after: str) -> str:
    scripts, runners = _manifest_part(before)
    manifest = {name: value for name, value in json.loads(after).items() if name not in _MANIFEST_KEYS}
    others = {name: line for name, line in manifest.get("scripts", {}).items() if not _TEST_SCRIPT.match(name)}
    return json.dumps({**manifest, **runners, "scripts": others | scripts}, indent=2) + "\n"


_INI = _Format(partial(_sections, wanted=_INI_SECTIONS), partial(_graft_sections, _INI_SECTIONS))
_MANIFEST = _Format(_manifest_part, _graft_manifest)
_FORMATS = {
    "setup.cfg": _INI,
    "tox.ini": _INI,
    "pyproject.toml": _Format(_pyproject_part, partial(_graft_sections, _TOML_SECTIONS)),
    "package.json": _MANIFEST,
    "composer.json": _MANIFEST,
}
