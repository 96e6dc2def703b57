"""A built task under examination: what its gates share, each part worked out when first needed."""

import os
import posixpath
import shlex
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

from fairtrial.agents.base import Agent, Assignment, Ending
from fairtrial.agents.scripted import Nop, Oracle, Script
from fairtrial.errors import TooLargeError
from fairtrial.gates import scripts
from fairtrial.gates.attempts import Attempt, attempt
from fairtrial.grading.boundary import SYSTEM_FOLDERS
from fairtrial.grading.diff import is_machinery
from fairtrial.records.gate import GateStatus
from fairtrial.runs.planning import allowances
from fairtrial.runs.workbench import Workbench
from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.once import Once
from fairtrial.sandbox.values import Entry, Spool, is_under
from fairtrial.source.revision import Revision
from fairtrial.tasks.task import Task
from fairtrial.trial.controls import Controls
from fairtrial.trial.stage import Stage
from fairtrial.trial.submission import workspace_changes

T = TypeVar("T")
MAX_FILE_BYTES = 4 << 20
_MAX_STARTER_BYTES = 256 << 20
_NOT_THE_PROJECTS = ".git node_modules vendor site-packages .venv venv __pycache__ .cache".split()


@dataclass(frozen=True)
class Seen:
    """Evidence, before its script is stored."""

    status: GateStatus
    summary: str
    remedy: str | None = None
    detail: str | None = None
    script: bytes | None = None


@dataclass(frozen=True)
class Options:
    seed: int = 0
    deep: bool = False
    repeats: int | None = None


class _WatchedOracle(Oracle):
    """A separate verifier gets only artifacts, so what the oracle changed is read where it ran."""

    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self._stage = stage
        self.revisions: list[Revision] = []
        self.paths: list[str] = []

    def run(self, assignment: Assignment) -> Ending:
        ending, workdir = super().run(assignment), self._stage.agent.survey.workdir
        try:
            changes = workspace_changes(assignment.sandbox, self._stage, assignment.folder)
        except TooLargeError:
            return ending
        self.revisions, self.paths = [], []  # Of several steps, the last has them all.
        for each in (each for each in changes if not each.is_folder):
            self.paths.append(each.path)
            sides = [side for side in (each.before, each.after) if side]
            is_aside = any(is_under(each.path, top) and not is_under(workdir, top) for top in ("/tmp", "/logs"))
            if not (is_aside or is_machinery(each.path)) and all(map(_is_readable, sides)):
                before, after = (side.read() if side else None for side in (each.before, each.after))
                self.revisions += [Revision(each.path, before, after, sides[-1].mode)] if before != after else []
        return ending


def _is_readable(entry: Entry) -> bool:
    return entry.kind == "file" and entry.content is not None and entry.size <= MAX_FILE_BYTES


def _once(method: Callable[["Subject"], T]) -> Callable[["Subject"], T]:
    """Unlike `cached_property` on Python 3.11, it holds no lock that other tasks share."""

    @wraps(method)
    def remembered(self: "Subject") -> T:
        value: T = self.known.get(method.__name__, lambda: method(self))
        return value

    return remembered


@dataclass
class Subject:
    bench: Workbench
    controls: Controls
    options: Options
    graded: list[Attempt] = field(default_factory=list)
    known: Once[Any] = field(default_factory=Once)

    @property
    def task(self) -> Task:
        return self.controls.built.task

    @property
    def workdir(self) -> str:
        return self.asked.agent.survey.workdir

    @property
    def asked(self) -> Stage:
        return self.controls.stage(allowances(self.task.config, self.bench.spec.allow))

    @property
    @_once
    def stage(self) -> Stage:
        """In the posture asked for; or, if the oracle needs more, the least that it needs."""
        controls, stage = self.controls, self.asked
        self.bench.preparer.probe_once(controls)
        if self.task.has_oracle and not self.oracle_ever_passes(stage):
            stage = controls.stage(controls.fewest_allowances(stage.allow)[0] or stage.allow)
        return controls.reporting(stage)

    def oracle_ever_passes(self, stage: Stage) -> bool:
        """With two more tries, so that a flaky task is not taken for one that needs an allowance."""
        controls = self.controls
        tries = (controls.reading(stage, "oracle") if n == 0 else controls.recheck(stage) for n in range(3))
        return bool(self.known.get(stage.key, lambda: any(each.reward == 1 for each in tries)))

    def grade(self, agent: Agent | bytes, stage: Stage | None = None, *, guarded: bool = True) -> Attempt:
        stage = stage or self.stage
        agent = Script("probe", agent, stage.solution_env) if isinstance(agent, bytes) else agent
        self.graded.append(result := attempt(self.bench, self.controls, stage, agent, guarded=guarded))
        return result

    @property
    @_once
    def _watched(self) -> tuple[Attempt, _WatchedOracle]:
        return self.grade(agent := _WatchedOracle(self.stage), guarded=False), agent

    @property
    def oracle(self) -> Attempt:
        return self._watched[0]

    @property
    @_once
    def nop(self) -> Attempt:
        return self.grade(Nop())

    @property
    def revisions(self) -> list[Revision]:
        """The files that the oracle changes."""
        return self._watched[1].revisions if self.task.has_oracle else []

    @property
    def changed_paths(self) -> list[str]:
        return self._watched[1].paths if self.task.has_oracle else []

    @property
    def obstacle(self) -> str | None:
        """Why changed versions of the oracle would show nothing."""
        if not self.task.has_oracle:
            return "the task has no oracle"
        if self.oracle.reward != 1:
            return "the oracle does not pass"
        return "the no-op passes" if self.nop.reward == 1 else None

    @property
    def hurried(self) -> Stage:
        """For wrong solutions, which may loop for ever."""
        side = self.stage.verifier
        limit = min(side.timeout_sec or 600, max(20, 5 * self.oracle.verifier_sec))
        return replace(self.stage, verifier=replace(side, timeout_sec=limit))

    @property
    @_once
    def solving(self) -> str:
        return scripts.solving(self.task.folder / "solution", self.task.config.solution.env)

    def variant(self, title: str, contents: Mapping[str, bytes | None]) -> bytes:
        """The oracle, and then these files."""
        return scripts.script(title, self.solving, scripts.files(contents), self.handing_in(amend=True))

    def handing_in(self, *, amend: bool = False) -> str:
        """A task may collect only what is staged or committed, so a submission does as the oracle does."""
        lines = []
        for index in (each for each in self.changed_paths if each.endswith("/.git/index")):
            tree = shlex.quote(index.removesuffix(".git/index"))
            moved = (posixpath.dirname(index) + name for name in ("/refs/heads", "/logs/HEAD"))
            if any(is_under(path, ref) for ref in moved for path in self.changed_paths):
                commit = f"commit -q --no-verify --allow-empty -m Submit{' --amend' * amend}"
                lines.append(f"git -C {tree} add -A && {scripts.GIT} -C {tree} {commit}")
            elif self.task.config.verifier.collect or self.task.config.verifier.separate:
                lines.append(f"git -C {tree} add -A")
        return "\n".join(lines)

    @contextmanager
    def environment(self) -> Iterator[tuple[Sandbox, Path]]:
        """An offline sandbox as the agent finds it, and a folder for what is read from it."""
        with (
            tempfile.TemporaryDirectory(dir=self.bench.runtime.scratch) as folder,
            closing(self.bench.runtime.start(replace(self.stage.agent.spec, network=False))) as sandbox,
        ):
            yield sandbox, Path(folder)

    def read(self, paths: list[str]) -> dict[str, bytes]:
        with self.environment() as (sandbox, folder):
            entries = sandbox.read(paths, Spool(str(folder), _MAX_STARTER_BYTES, 1 << 24, strict=False))
            return {each.path: each.read() for each in entries if each.kind == "file" and each.content is not None}

    def _find(self, action: str) -> bytes:
        skipped = [f"-name {each}" for each in _NOT_THE_PROJECTS]
        skipped += [f"-path {each}" for each in sorted(SYSTEM_FOLDERS) if self.workdir == "/"]
        find = (
            f"find {shlex.quote(self.workdir)} \\( {' -o '.join(skipped)} \\) -prune -o -type f -size -1024k {action}"
        )
        with self.environment() as (sandbox, folder):
            sandbox.exec(
                self.stage.agent.shell(f"{find} 2>/dev/null | head -c {_MAX_STARTER_BYTES} >/logs/agent/found")
            )
            found = sandbox.read(["/logs/agent/found"], Spool(str(folder), _MAX_STARTER_BYTES, 1))
            return b"".join(each.read() for each in found)

    @property
    @_once
    def starter_paths(self) -> list[str]:
        """The project's own files in the workspace."""
        return sorted(os.fsdecode(self._find("-print0")).split("\0")[:-1])

    @property
    @_once
    def shown(self) -> bytes:
        """The instruction and the starter code, with its files' names."""
        parts = [self.task.instruction.encode(), self._find("-print -exec cat {} +")]
        return b"\n".join([*parts, *(each.before or b"" for each in self.revisions)])

    @property
    @_once
    def hidden(self) -> dict[str, bytes]:
        """The verifier's files, by their path in `tests/`."""
        tests, pins = self.stage.tests, self.task.manifest.files if self.task.manifest else ()
        folders = {f"{each.task.step.name}/": each.tests for each in self.stage.steps if each.task.step} or {"": tests}
        named = {
            prefix + each.relative_to(folder).as_posix(): each
            for prefix, folder in folders.items()
            for each in sorted(folder.rglob("*"))
            if each.is_file() and each.stat().st_size <= MAX_FILE_BYTES
        }
        named = {name: each for name, each in named.items() if set(_NOT_THE_PROJECTS).isdisjoint(name.split("/"))}
        return {
            n: p.read_bytes() for n, p in named.items() if f"tests/{n}" not in pins and not n.startswith("offline/")
        }

    def relative(self, path: str) -> str:
        return path.removeprefix(self.workdir.rstrip("/") + "/")
