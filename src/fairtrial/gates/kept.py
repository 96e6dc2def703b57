"""Loads the submissions that are kept in a task's folder: other correct solutions, and confirmed hacks."""

import posixpath
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairtrial.agents.base import Agent
from fairtrial.agents.scripted import ReplayAgent
from fairtrial.gates import scripts
from fairtrial.gates.context import GateContext
from fairtrial.sandbox.uploads import entries_of
from fairtrial.trial.grading.patches import SUFFIXES
from fairtrial.trial.outcome import SUBMISSION
from fairtrial.trial.submission import read_submission_tar

FORMS = f"a NAME.sh, a NAME.patch, or a folder with a solve.sh, a {SUBMISSION} or files to lay over the workspace"


@dataclass(frozen=True)
class KeptSubmission:
    """One entry of a task's `solution/alternatives/` or `solution/hacks/`, ready to be graded."""

    name: str
    script: bytes | None
    """A shell script that makes the submission, or None if the entry is in none of the supported forms."""
    replay: Agent | None = None
    """For a saved trial's submission, an agent that restores it byte for byte."""


def kept_in(context: GateContext, place: str) -> Iterator[KeptSubmission]:
    """Yield the submissions in the task's folder `place`, skipping hidden files and Markdown notes."""
    folder = context.task.folder / place
    if not folder.is_dir():
        return
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(".") and path.suffix != ".md":
            yield _load(context, f"{place}/{path.name}", path)


def _load(context: GateContext, name: str, path: Path) -> KeptSubmission:
    if (path / SUBMISSION).is_file():
        try:
            put, remove = read_submission_tar(path / SUBMISSION)
        except tarfile.TarError:
            return KeptSubmission(name, None)
        return KeptSubmission(
            name, scripts.script(name, scripts.commands_to_write(put, remove)), ReplayAgent(put, remove)
        )
    commands = _commands_for(context, path)
    if not commands:
        return KeptSubmission(name, None)
    return KeptSubmission(name, scripts.script(name, commands, context.submit_commands()))


def _commands_for(context: GateContext, path: Path) -> str | None:
    """Return the shell commands that apply a kept file or folder, or None if its form is not supported."""
    env = context.task.config.solution.env
    if (path / "solve.sh").is_file():
        return scripts.commands_to_solve(path, env)
    if path.is_dir():
        return scripts.commands_to_write(entries_of(path, context.workdir.rstrip("/") or "/."))
    if path.suffix == ".sh":
        return scripts.commands_to_solve(context.task.folder / "solution", env, path)
    if path.suffix in SUFFIXES:
        write = scripts.files({"/solution/other.patch": path.read_bytes()})
        return f"{write}\ngit apply /solution/other.patch || patch -p1 </solution/other.patch"
    # A lone source file replaces the file that the oracle changes, if only one has the same suffix.
    targets = [revision.path for revision in context.revisions if posixpath.splitext(revision.path)[1] == path.suffix]
    if len(targets) == 1:
        return scripts.files({targets[0]: path.read_bytes()})
    return None
