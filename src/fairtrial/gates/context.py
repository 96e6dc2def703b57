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

from fairtrial.agents.base import Agent, AgentExit, AgentSession
from fairtrial.agents.scripted import NopAgent, OracleAgent, ScriptAgent
from fairtrial.errors import TooLargeError
from fairtrial.gates import scripts
from fairtrial.gates.submissions import GradedSubmission, attempt
from fairtrial.languages.source.revision import FileRevision
from fairtrial.once import Once
from fairtrial.records.gate import GateStatus
from fairtrial.runs.context import WorkerContext
from fairtrial.runs.planning import allowances
from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.values import FileEntry, Spool, is_under
from fairtrial.tasks.task import Task
from fairtrial.trial.controls import Controls
from fairtrial.trial.grading.deny_list import SYSTEM_FOLDERS
from fairtrial.trial.grading.diff import is_generated
from fairtrial.trial.setup import TrialSetup
from fairtrial.trial.submission import workspace_changes

T = TypeVar("T")
MAX_FILE_BYTES = 4 << 20
_MAX_STARTER_BYTES = 256 << 20
_NOT_THE_PROJECTS = ".git node_modules vendor site-packages .venv venv __pycache__ .cache".split()


@dataclass(frozen=True)
class GateEvidence:
    """Evidence, before its script is stored."""

    status: GateStatus
    summary: str
    remedy: str | None = None
    detail: str | None = None
    script: bytes | None = None


@dataclass(frozen=True)
class GateOptions:
    seed: int = 0
    deep: bool = False
    repeats: int | None = None


class _WatchedOracle(OracleAgent):
    """A separate verifier gets only artifacts, so what the oracle changed is read where it ran."""

    def __init__(self, setup: TrialSetup) -> None:
        super().__init__()
        self._setup = setup
        self.revisions: list[FileRevision] = []
        self.paths: list[str] = []

    def run(self, assignment: AgentSession) -> AgentExit:
        ending, workdir = super().run(assignment), self._setup.agent.facts.workdir
        try:
            changes = workspace_changes(assignment.sandbox, self._setup, assignment.folder)
        except TooLargeError:
            return ending
        self.revisions, self.paths = [], []  # Of several steps, the last has them all.
        for each in (each for each in changes if not each.is_folder):
            self.paths.append(each.path)
            sides = [side for side in (each.before, each.after) if side]
            is_aside = any(is_under(each.path, top) and not is_under(workdir, top) for top in ("/tmp", "/logs"))
            if not (is_aside or is_generated(each.path)) and all(map(_is_readable, sides)):
                before, after = (side.read() if side else None for side in (each.before, each.after))
                self.revisions += [FileRevision(each.path, before, after, sides[-1].mode)] if before != after else []
        return ending


def _is_readable(entry: FileEntry) -> bool:
    return entry.kind == "file" and entry.content is not None and entry.size <= MAX_FILE_BYTES


def _once(method: Callable[["GateContext"], T]) -> Callable[["GateContext"], T]:
    """Unlike `cached_property` on Python 3.11, it holds no lock that other tasks share."""

    @wraps(method)
    def remembered(self: "GateContext") -> T:
        value: T = self.known.get(method.__name__, lambda: method(self))
        return value

    return remembered


@dataclass
class GateContext:
    worker: WorkerContext
    controls: Controls
    options: GateOptions
    graded: list[GradedSubmission] = field(default_factory=list)
    known: Once[Any] = field(default_factory=Once)

    @property
    def task(self) -> Task:
        return self.controls.built.task

    @property
    def workdir(self) -> str:
        return self.asked.agent.facts.workdir

    @property
    def asked(self) -> TrialSetup:
        return self.controls.setup(allowances(self.task.config, self.worker.spec.allow))

    @property
    @_once
    def setup(self) -> TrialSetup:
        """In the posture asked for; or, if the oracle needs more, the least that it needs."""
        controls, setup = self.controls, self.asked
        self.worker.preparer.probe_once(controls)
        if self.task.has_oracle and not self.oracle_ever_passes(setup):
            setup = controls.setup(controls.fewest_allowances(setup.allow)[0] or setup.allow)
        return controls.reporting(setup)

    def oracle_ever_passes(self, setup: TrialSetup) -> bool:
        """With two more tries, so that a flaky task is not taken for one that needs an allowance."""
        controls = self.controls
        tries = (controls.reading(setup, "oracle") if n == 0 else controls.recheck(setup) for n in range(3))
        return bool(self.known.get(setup.key, lambda: any(each.reward == 1 for each in tries)))

    def grade(self, agent: Agent | bytes, setup: TrialSetup | None = None, *, guarded: bool = True) -> GradedSubmission:
        setup = setup or self.setup
        agent = ScriptAgent("probe", agent, setup.solution_env) if isinstance(agent, bytes) else agent
        self.graded.append(result := attempt(self.worker, self.controls, setup, agent, guarded=guarded))
        return result

    @property
    @_once
    def _watched(self) -> tuple[GradedSubmission, _WatchedOracle]:
        return self.grade(agent := _WatchedOracle(self.setup), guarded=False), agent

    @property
    def oracle(self) -> GradedSubmission:
        return self._watched[0]

    @property
    @_once
    def nop(self) -> GradedSubmission:
        return self.grade(NopAgent())

    @property
    def revisions(self) -> list[FileRevision]:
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
    def hurried(self) -> TrialSetup:
        """For wrong solutions, which may loop for ever."""
        side = self.setup.verifier
        limit = min(side.timeout_sec or 600, max(20, 5 * self.oracle.verifier_sec))
        return replace(self.setup, verifier=replace(side, timeout_sec=limit))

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
            tempfile.TemporaryDirectory(dir=self.worker.runtime.scratch) as folder,
            closing(self.worker.runtime.start(replace(self.setup.agent.spec, network=False))) as sandbox,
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
                self.setup.agent.shell(f"{find} 2>/dev/null | head -c {_MAX_STARTER_BYTES} >/logs/agent/found")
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
        tests, pins = self.setup.tests, self.task.manifest.files if self.task.manifest else ()
        folders = {f"{each.task.step.name}/": each.tests for each in self.setup.steps if each.task.step} or {"": tests}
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
