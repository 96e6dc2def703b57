"""The assertions that a task pins: `tests/f2p.json` and `tests/p2p.json`, or DeepSWE's `tests/config.json`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairtrial.errors import InputError
from fairtrial.tasks.text import MAX_TEXT_BYTES, read_text

F2P, P2P, CONFIG = "tests/f2p.json", "tests/p2p.json", "tests/config.json"


@dataclass(frozen=True)
class Manifest:
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]
    files: tuple[str, ...]
    reports: tuple[str, ...] = ()
    """Where it says that the verifier writes its reports."""
    is_loose: bool = False
    """The verifier holds the tests to it by swebench's rules, and its verdict stands."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.fail_to_pass, *self.pass_to_pass)))


def load_manifest(folder: Path, *, is_loose: bool = False) -> Manifest | None:
    lists = {name: _names(folder / name, _json(folder / name)) for name in (F2P, P2P) if (folder / name).exists()}
    f2p, p2p, files, reports = lists.get(F2P, ()), lists.get(P2P, ()), tuple(lists), ()
    path = folder / CONFIG
    if path.is_file() and path.stat().st_size <= MAX_TEXT_BYTES and b"f2p_node_ids" in path.read_bytes():
        config = _json(path)
        if isinstance(config, dict) and "f2p_node_ids" in config:
            f2p += _names(path, config["f2p_node_ids"])
            p2p += _names(path, config.get("p2p_node_ids") or [])
            grade = config.get("grade")
            listed = grade.get("reports") if isinstance(grade, dict) else None
            reports = tuple(each for each in listed if isinstance(each, str)) if isinstance(listed, list) else ()  # type: ignore[assignment]
            files += (CONFIG,)
    if files and not f2p + p2p:
        raise InputError(f"{folder / files[0]} pins no assertion; delete it, and let `fairtrial gate --pin` write one")
    return Manifest(tuple(dict.fromkeys(f2p)), tuple(dict.fromkeys(p2p)), files, reports, is_loose) if files else None


def write_manifest(folder: Path, fail_to_pass: list[str], pass_to_pass: list[str]) -> None:
    for name, names in ((F2P, fail_to_pass), (P2P, pass_to_pass)):
        (folder / name).write_text(json.dumps(sorted(names), indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def _json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def _names(path: Path, value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(each, str) and each.strip() for each in value):
        raise InputError(f'{path} must list the names of assertions, such as ["tests/test_a.py::test_b"]')
    return tuple(value)
