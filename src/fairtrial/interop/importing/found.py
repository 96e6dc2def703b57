"""A trial that was found on disk, and the reading of other people's files."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairtrial.agents.logs.base import Json, ParsedLog
from fairtrial.records.base import printable
from fairtrial.records.imported import ImportedTrial, ImportFingerprint
from fairtrial.sandbox.logs import MAX_LOG_BYTES, MAX_LOG_FILES

UNKNOWN = "unknown"
"""The name of an agent that its source does not name."""
Files = dict[str, bytes | Path]


@dataclass
class Loaded:
    trial: ImportedTrial
    files: Files
    account: ParsedLog | None = None


@dataclass(frozen=True, slots=True)
class FoundTrial:
    """Small, since all are held at once; `load` reads the rest."""

    run: str
    slot: str
    """What the trial is known by, wherever its files are moved."""
    path: str
    load: Callable[[], Loaded]
    started: str = ""
    marks: ImportFingerprint | None = None
    """With these, its run is found by its contents, and `slot` is its task."""


@dataclass
class ImportSource:
    """The path that is imported. What cannot be read is noted, and stops nothing."""

    root: Path
    problems: dict[str, str] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)
    known: dict[str, object] = field(default_factory=dict)
    """What finished trials say of their tasks and agents."""
    job_ids: dict[Path, object] = field(default_factory=dict)
    listed: dict[Path, dict[str, Json]] = field(default_factory=dict)
    """By name, the trials in the job's result that was read last. It grows with the job, so is not read for each."""

    def complain(self, path: Path | str, problem: str) -> None:
        self.problems.setdefault(str(path), f"{path} {problem}")

    def warn(self, warning: str) -> None:
        self.warnings[warning] = None

    def text(self, path: Path) -> str | None:
        try:
            if not path.is_file() or path.stat().st_size > MAX_LOG_BYTES:
                self.complain(path, f"is not a file of at most {MAX_LOG_BYTES >> 20} MiB")
            elif "\0" in (text := path.read_text(encoding="utf-8-sig", errors="replace"))[:8]:
                self.complain(path, "holds NUL bytes, as UTF-16 text does; save it as UTF-8")
            else:
                return text
        except OSError as error:
            self.complain(path, f"cannot be read: {error.strerror}")
        return None

    def document(self, path: Path) -> Json | None:
        """None, with no complaint, if there is no such file."""
        if not os.path.lexists(path) or (text := self.text(path)) is None:
            return None
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            self.complain(path, f"is not valid JSON: {error}")
            return None
        return document if isinstance(document, dict) else None

    def files(self, folder: Path) -> dict[str, Path]:
        """A trial's files by name. An agent may have left a link among them, so none is followed out of the root."""
        found: dict[str, Path] = {}
        for path in self._walk(folder):
            if len(found) == MAX_LOG_FILES:
                self.complain(folder, f"has over {MAX_LOG_FILES:,} files; the rest are left out")
                break
            if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(self.root.resolve()):
                self.complain(path, "is a link that leads out of what is imported")
            elif path.is_file() and path.stat().st_size > MAX_LOG_BYTES:
                self.complain(path, f"is past the limit of {MAX_LOG_BYTES >> 20} MiB")
            elif path.is_file():
                found[printable(path.relative_to(folder).as_posix())] = path
        return found

    def _walk(self, folder: Path) -> Iterator[Path]:
        for top, folders, names in os.walk(folder, onerror=self.unreadable):
            folders.sort(key=lambda name: (name == "artifacts", name))
            yield from (Path(top, name) for name in sorted(names))

    def unreadable(self, error: OSError) -> None:
        self.complain(error.filename, f"cannot be read: {error.strerror}")


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def word(value: object) -> str | None:
    return printable(str(value)) if isinstance(value, str | int | float) and value != "" else None
