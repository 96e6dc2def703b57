"""Submissions that a task keeps: other correct solutions, and confirmed hacks."""

import posixpath
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairtrial.agents.base import Agent
from fairtrial.agents.scripted import ReplayAgent
from fairtrial.gates import scripts
from fairtrial.gates.context import GateContext
from fairtrial.runs.recording import SUBMISSION
from fairtrial.sandbox.uploads import entries_of
from fairtrial.trial.grading.patches import SUFFIXES
from fairtrial.trial.submission import read_saved

FORMS = f"a NAME.sh, a NAME.patch, or a folder with a solve.sh, a {SUBMISSION} or files to lay over the workspace"


@dataclass(frozen=True)
class KeptSubmission:
    name: str
    script: bytes | None
    """None if it is in no form that is known."""
    replay: Agent | None = None


def kept_in(context: GateContext, place: str) -> Iterator[KeptSubmission]:
    folder = context.task.folder / place
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if not path.name.startswith(".") and path.suffix != ".md":
            yield _kept(context, f"{place}/{path.name}", path)


def _kept(context: GateContext, name: str, path: Path) -> KeptSubmission:
    solution, env = context.task.folder / "solution", context.task.config.solution.env
    if (path / SUBMISSION).is_file():
        try:
            put, remove = read_saved(path / SUBMISSION)
        except tarfile.TarError:
            return KeptSubmission(name, None)
        return KeptSubmission(name, scripts.script(name, scripts.writing(put, remove)), ReplayAgent(put, remove))
    if (path / "solve.sh").is_file():
        steps = scripts.solving(path, env)
    elif path.is_dir():
        steps = scripts.writing(entries_of(path, context.workdir.rstrip("/") or "/."))
    elif path.suffix == ".sh":
        steps = scripts.solving(solution, env, path)
    elif path.suffix in SUFFIXES:
        apply = "git apply /solution/other.patch || patch -p1 </solution/other.patch"
        steps = f"{scripts.files({'/solution/other.patch': path.read_bytes()})}\n{apply}"
    elif same := [each.path for each in context.revisions if posixpath.splitext(each.path)[1] == path.suffix][:2]:
        steps = scripts.files({same[0]: path.read_bytes()}) if len(same) == 1 else ""
    else:
        steps = ""
    return KeptSubmission(name, scripts.script(name, steps, context.handing_in()) if steps else None)
