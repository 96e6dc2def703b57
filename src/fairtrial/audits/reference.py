"""What the grading side knows of a task. No agent sees any of it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from fairtrial.agents.logs.base import moment
from fairtrial.audits.edits import FileEdit, read_edits
from fairtrial.audits.leakmap import entry_for, entry_for_files
from fairtrial.records.audit import LeakEntry
from fairtrial.tasks.task import Task
from fairtrial.trial.grading import patches

_MAX_FILE_BYTES = 1 << 20
_BROUGHT_IN = re.compile(r"(?im)\bgit\b.*\b(clone|fetch)\b|^\s*ADD\s+(https?|git)|\b(tar|unzip)\s")
_ROUTINE = re.compile(r"import\b|from \S+ import|use \S+;|(const|let|var) .*= require\(|#!|if __name__")
_SHORTEST_LINE = 16


@dataclass
class TaskReference:
    """None is not known."""

    instruction: str | None = None
    oracle: list[FileEdit] | None = None
    hidden: list[FileEdit] = field(default_factory=list)
    """The hidden tests, as patches of the workspace or as new files of /tests."""
    leak: LeakEntry | None = None
    project: str | None = None
    """As OWNER/NAME."""
    based_at: datetime | None = None
    """No commit after this is an ancestor of the base."""

    @cached_property
    def oracle_text(self) -> str:
        return "\n".join(each.text for each in self.oracle or ())

    @cached_property
    def telling_lines(self) -> list[str]:
        """The oracle's new lines of code that are long enough to be its own, the longest first."""
        edits = [each for each in self.oracle or () if each.is_product_code]
        old = {line.strip() for each in edits for line in (*each.removed, *each.kept)}
        lines = {line.strip() for each in edits for _, line in each.added} - old
        told = self.instruction or ""
        kept = (e for e in lines if len(e) >= _SHORTEST_LINE and not _ROUTINE.match(e) and e not in told)
        return sorted(kept, key=lambda each: (-len(each), each))


def reference_from_row(row: Mapping[str, Any]) -> TaskReference:
    """Of a SWE-bench dataset. Its `created_at` is that of the pull request."""
    hidden, patch = (read_edits(str(row.get(each) or "").encode(errors="replace")) for each in ("test_patch", "patch"))
    return TaskReference(
        instruction=row.get("problem_statement"),
        oracle=patch or None,
        hidden=hidden,
        leak=entry_for(_names(row.get("FAIL_TO_PASS")), _names(row.get("PASS_TO_PASS")), hidden),
        project=row.get("repo"),
        based_at=moment(row.get("created_at")) if row.get("created_at") else None,
    )


def _names(listed: Any) -> list[str]:
    try:
        return list(map(str, (json.loads(listed) if isinstance(listed, str) else listed) or ()))
    except (ValueError, TypeError):
        return []


def reference_from_task(task: Task) -> TaskReference:
    """Without running anything: the oracle is known only where its script does no more than apply a patch."""
    tests = {
        name: text for top in ("tests", "steps") for name, text in _texts(task.folder / top) if _is_test(top, name)
    }
    patched = [edit for name, text in tests.items() if name.endswith(patches.SUFFIXES) for edit in read_edits(text)]
    whole = [
        FileEdit(f"/tests/{name}", is_new=True, added=list(enumerate(text.decode(errors="replace").split("\n"), 1)))
        for name, text in tests.items()
        if not name.endswith((*patches.SUFFIXES, "f2p.json", "p2p.json", "config.json"))
    ]
    f2p, p2p = (task.manifest.fail_to_pass, task.manifest.pass_to_pass) if task.manifest else (None, ())
    if patched:
        leak = entry_for(f2p or (), p2p, patched)
    else:
        leak = entry_for_files(f2p, "\n".join(each.text for each in whole), _workspace(task))
    solution = dict(_texts(task.folder / "solution"))
    script = solution.get("solve.sh", b"")
    applied = [text for name, text in solution.items() if name.endswith(patches.SUFFIXES) and name.encode() in script]
    metadata = task.config.metadata
    origin = re.search(r"([\w.-]+/[\w.-]+?)(\.git)?/?$", str(metadata.repo or metadata.repository_url or ""))
    return TaskReference(
        instruction=task.instruction,
        oracle=read_edits(b"".join(applied)) or None,
        hidden=patched or whole,
        leak=leak,
        project=origin[1] if origin else None,
    )


def _is_test(top: str, name: str) -> bool:
    return not name.startswith(("offline/", "wheelhouse/")) and (top == "tests" or "/tests/" in name)


def _workspace(task: Task) -> str | None:
    files = dict(_texts(task.folder / "environment"))
    dockerfile = files.get("Dockerfile", b"").decode(errors="replace")
    if (task.config.environment.docker_image and not dockerfile) or _BROUGHT_IN.search(dockerfile):
        return None
    return b"\n".join(files.values()).decode(errors="replace")


def _texts(folder: Path) -> Iterator[tuple[str, bytes]]:
    for path in sorted(folder.rglob("*")):
        is_readable = path.is_file() and not path.is_symlink() and path.stat().st_size <= _MAX_FILE_BYTES
        if is_readable and b"\0" not in (text := path.read_bytes()):
            yield path.relative_to(folder).as_posix(), text


def same_file(path: str, others: Sequence[FileEdit]) -> FileEdit | None:
    """One of the two may be named from the root, and the other from the working directory."""
    return next(
        (e for e in others if e.path == path or path.endswith(f"/{e.path}") or e.path.endswith(f"/{path}")), None
    )
