"""Stripping a repository's future in the task's build."""

import json
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from fairtrial.authoring.repair.drafts import Edits, adopt, draft, with_line_ends_of
from fairtrial.errors import TaskError
from fairtrial.records.gate import Repair
from fairtrial.records.provenance import TaskVersion
from fairtrial.runs.context import WorkerContext
from fairtrial.sandbox.base import require_success
from fairtrial.sandbox.values import ROOT, Spool, is_under
from fairtrial.tasks.files import MAX_TASK_BYTES, MAX_TASK_FILES
from fairtrial.trial.controls import Controls
from fairtrial.trial.history import find_repositories
from fairtrial.trial.history_stripping import strip_script, strip_step


def harden(worker: WorkerContext, version: TaskVersion, folder: Path) -> Repair:
    outcome = partial(Repair, task=version.name, folder=str(folder))
    controls = worker.preparer.build(version)
    if not (future := _future(worker, controls)):
        return outcome(
            status="unchanged", summary="no repository in it has a remote, or anything outside HEAD's ancestry"
        )
    has_build = (folder / "environment/Dockerfile").exists() or controls.built.task.config.environment.docker_image
    try:
        edits = _in_build(controls, folder, list(future)) if has_build else _in_place(worker, controls, list(future))
        hardened = draft(worker, folder, version.name, edits)
    except TaskError as error:
        return outcome(status="failed", summary=f"stripping takes git in the image, and a whole repository: {error}")
    if left := _future(worker, hardened):
        return outcome(status="failed", summary=f"after stripping, there is still {_listing(left)}")
    needed = controls.fewest_allowances(())[0] if controls.built.task.has_oracle else None
    if needed is not None and (complaint := hardened.oracle_problem(hardened.setup(needed))):
        return outcome(status="failed", summary=f"the task needs what would be stripped: {complaint}")
    summary = f"stripped {_listing(future)}"
    summary += ". Earlier layers of the image still hold it, out of the agent's reach" * bool(has_build)
    summary += f". The task as it was is stored as {version.name}@{version.hash[:12]}" * (not has_build)
    return adopt(worker.store, folder, version.name, edits, summary)


def _future(worker: WorkerContext, controls: Controls) -> dict[str, list[str]]:
    """By working tree."""
    setup = controls.setup(())
    with (
        tempfile.TemporaryDirectory(dir=worker.runtime.scratch) as folder,
        closing(worker.runtime.start(setup.agent.spec)) as sandbox,
    ):
        found = {
            each.tree: [*(stray.what for stray in each.strays()), *(f"the remote {name}" for name in each.remotes)]
            for each in find_repositories(sandbox, setup, controls.oracle_paths(setup), Path(folder))
        }
    return {tree: things for tree, things in found.items() if things}


def _listing(future: dict[str, list[str]]) -> str:
    return "; ".join(
        f"in {tree}: {', '.join(each[:8])}" + " and more" * (len(each) > 8) for tree, each in future.items()
    )


def _in_build(controls: Controls, folder: Path, trees: Sequence[str]) -> Edits:
    config, user = controls.built.task.config.environment, controls.built.image.user
    steps = strip_step(trees)
    steps = "\n" + (f"USER root\n{steps}USER {user}\n" if user not in ("", "root", "0") else steps)
    name = "environment/Dockerfile"
    old = (folder / name).read_bytes() if (folder / name).exists() else b""
    if not config.docker_image:
        return {name: old + with_line_ends_of(old, "\n" * (not old.endswith(b"\n")) + steps)}
    # A prebuilt image has no build, so it becomes the base of one.
    edits: dict[str, bytes] = {f"{name}.prebuilt": old} if old else {}
    text = f"FROM {config.docker_image}\n"
    if not old and (folder / "environment").is_dir() and any((folder / "environment").iterdir()):
        text += f"WORKDIR {json.dumps(config.workdir, ensure_ascii=False)}\n" * bool(config.workdir) + "COPY . ./\n"
        ignored = folder / "environment/.dockerignore"
        edits["environment/.dockerignore"] = (
            ignored.read_bytes() if ignored.exists() else b".dockerignore"
        ) + b"\nDockerfile\n"
    table = rb"(?ms)(^\[environment\](?:(?!^\[).)*?)^[ \t]*docker_image[ \t]*=[^\n]*\n?"
    settings, count = re.subn(table, rb"\1", (folder / "task.toml").read_bytes().removeprefix(b"\xef\xbb\xbf"), count=1)
    if not count:
        raise TaskError("docker_image must stand on a line of its own under [environment]")
    return {**edits, name: (text + steps).encode(), "task.toml": settings}


def _in_place(worker: WorkerContext, controls: Controls, trees: Sequence[str]) -> Edits:
    """In the plain layout the build is a copy, so the repository in `environment/` is itself replaced."""
    setup, edits = controls.setup([]), {}
    workdir, folder = setup.agent.facts.workdir, Path(tempfile.mkdtemp(dir=worker.runtime.scratch))
    spool = Spool(tempfile.mkdtemp(dir=folder), MAX_TASK_BYTES, MAX_TASK_FILES)
    with closing(worker.runtime.start(setup.agent.spec)) as sandbox:
        for tree in (each for each in trees if is_under(each, workdir)):
            require_success(sandbox.exec(setup.agent.shell(strip_script(tree), user=ROOT)), "stripping")
            for entry in sandbox.read([f"{tree}/.git"], spool, deep=True):
                if entry.kind == "dir":
                    (folder / entry.path[1:]).mkdir(parents=True, exist_ok=True)
                elif isinstance(entry.content, str):
                    (path := folder / entry.path[1:]).parent.mkdir(parents=True, exist_ok=True)
                    Path(shutil.move(entry.content, path)).chmod(0o755 if entry.mode & 0o100 else 0o644)
            edits[f"environment{tree.removeprefix(workdir)}/.git"] = folder / f"{tree[1:]}/.git"
    return edits
