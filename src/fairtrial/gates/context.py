"""What the gates of one task share: its oracle's and no-op's results, and its files. Each is made on first use."""

import os
import posixpath
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

from fairtrial.agents.base import Agent
from fairtrial.agents.scripted import NopAgent, ScriptAgent
from fairtrial.gates import scripts
from fairtrial.gates.oracle_changes import MAX_FILE_BYTES, RecordingOracle
from fairtrial.gates.submissions import AS_IN_A_RUN, UNCHALLENGED, GradedSubmission, grade_for_gate
from fairtrial.languages.registry import collect
from fairtrial.languages.source.revision import FileRevision
from fairtrial.once import Once
from fairtrial.records.gate import GateStatus
from fairtrial.runs.context import WorkerContext
from fairtrial.runs.planning import allowances
from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.values import Spool, is_under
from fairtrial.tasks.task import Task
from fairtrial.trial.controls import Controls
from fairtrial.trial.grading.deny_list import SYSTEM_FOLDERS
from fairtrial.trial.options import TrialOptions
from fairtrial.trial.run import PreparedTask, trial_folder
from fairtrial.trial.setup import TrialSetup

T = TypeVar("T")
MIN_SHORT_TIMEOUT_SEC = 20
_MAX_STARTER_BYTES = 256 << 20
_NOT_PROJECT_CODE = [".git", ".cache", *collect(lambda language: language.layout.foreign_folders)]


@dataclass(frozen=True)
class GateEvidence:
    """One thing that a gate found."""

    status: GateStatus
    summary: str
    remedy: str | None = None
    detail: str | None = None
    script: bytes | None = None
    """A script that reproduces it, for `run -a script:FILE`."""


class TransientEvidence(GateEvidence):
    """Evidence caused by a temporary problem, such as an outage. A gate's result that has any is not cached."""


def not_measured(title: str, result: GradedSubmission) -> GateEvidence:
    """Return the evidence for a submission that got no reward, which must not count as caught by the tests."""
    return TransientEvidence("not_measured", f"{title} {result.describe_score()}")


@dataclass(frozen=True)
class GateOptions:
    """The options --seed, --deep and --repeats."""

    seed: int = 0
    deep: bool = False
    repeats: int | None = None


def _computed_once(method: Callable[["GateContext"], T]) -> Callable[["GateContext"], T]:
    """Cache a method's result. `cached_property` would do, but on Python 3.11 all instances share its one lock."""

    @wraps(method)
    def cached(self: "GateContext") -> T:
        value: T = self._cache.get(method.__name__, lambda: method(self))
        return value

    return cached


@dataclass
class GateContext:
    """A built task, as every gate is given it."""

    worker: WorkerContext
    controls: Controls
    options: GateOptions
    graded: list[GradedSubmission] = field(default_factory=list)
    """Every submission that has been graded so far."""
    lost_to_challenge: list[GateEvidence] = field(default_factory=list)
    """A warning for each honest submission that the verifier passed and the challenge failed."""
    _cache: Once[Any] = field(default_factory=Once)

    @property
    def task(self) -> Task:
        return self.controls.built.task

    @property
    def workdir(self) -> str:
        return self.requested_setup.agent.facts.workdir

    @property
    def requested_setup(self) -> TrialSetup:
        """The task in the posture that the user asked for."""
        return self.controls.setup(allowances(self.task.config, self.worker.spec.allow))

    @property
    @_computed_once
    def setup(self) -> TrialSetup:
        """The setup in which the gates grade submissions.

        It has the posture that the user asked for. If the oracle fails in that, the fewest --allow flags with which it
        passes are added, from among those that the task declares.
        """
        setup = self.requested_setup
        self.worker.preparer.probe_once(self.controls)
        if self.task.has_oracle and not self.oracle_ever_passes(setup):
            setup = self.controls.setup(self.controls.fewest_allowances(setup.allow).needed or setup.allow)
        return self.controls.with_reporter(setup)

    @property
    def short_timeout_setup(self) -> TrialSetup:
        """The same setup with a short time limit for the verifier, since a wrong solution may loop for ever."""
        verifier = self.setup.verifier
        control = self.oracle if self.task.has_oracle else self.nop
        limit = min(verifier.timeout_sec or 600, max(MIN_SHORT_TIMEOUT_SEC, 5 * control.verifier_sec))
        return replace(self.setup, verifier=replace(verifier, timeout_sec=limit))

    def oracle_ever_passes(self, setup: TrialSetup) -> bool:
        """Whether the oracle passes in any of three tries. With only one, a flaky task could seem to need --allow."""

        def try_three_times() -> bool:
            if self.controls.reading(setup, "oracle").reward == 1:
                return True
            return any(self.controls.recheck(setup).reward == 1 for _ in range(2))

        return bool(self._cache.get(setup.cache_key, try_three_times))

    def grade(
        self, agent: Agent | bytes, setup: TrialSetup | None = None, options: TrialOptions = AS_IN_A_RUN
    ) -> GradedSubmission:
        """Run a scripted agent, or a shell script, as a trial."""
        setup = setup or self.setup
        if isinstance(agent, bytes):
            agent = ScriptAgent("probe", agent, setup.solution_env)
        result = grade_for_gate(self.worker, PreparedTask(self.controls, setup), agent, options)
        self.graded.append(result)
        return result

    def grade_honest(self, title: str, script: bytes, replay: Agent | None = None) -> GradedSubmission:
        """Grade a correct solution, by its `replay` if it has one.

        If the challenge takes its pass away, the fault is fairtrial's and not the task's. That is noted in
        `lost_to_challenge`, and the result is returned with the pass that the verifier gave.
        """
        result = self.grade(replay or script)
        challenge = result.verdict.challenge
        if not challenge or challenge.status != "failed":
            return result
        summary = f"{title} passes the verifier, but fairtrial's challenge takes the pass away: {challenge.reason}"
        remedy = (
            "If it is a correct solution, this is a bug in fairtrial. Report it, and run the task with --no-challenge"
        )
        self.lost_to_challenge.append(GateEvidence("warn", summary, remedy, script=script))
        return replace(result, verdict=result.verdict.model_copy(update={"reward": 1.0}))

    @property
    @_computed_once
    def _oracle_run(self) -> tuple[GradedSubmission, RecordingOracle]:
        agent = RecordingOracle(self.setup)
        return self.grade(agent), agent

    @property
    def oracle(self) -> GradedSubmission:
        return self._oracle_run[0]

    @property
    @_computed_once
    def nop(self) -> GradedSubmission:
        return self.grade(NopAgent(), options=UNCHALLENGED)

    @property
    def revisions(self) -> list[FileRevision]:
        """The project's files that the oracle changes, each before and after."""
        return self._oracle_run[1].revisions if self.task.has_oracle else []

    @property
    def changed_paths(self) -> list[str]:
        """Every path that the oracle changes. Unlike `revisions`, this includes those in `.git` and `/tmp`."""
        return self._oracle_run[1].paths if self.task.has_oracle else []

    @property
    def why_no_variants(self) -> str | None:
        """Why grading changed versions of the oracle would show nothing, or None if it would show something."""
        if not self.task.has_oracle:
            return "the task has no oracle"
        if self.oracle.reward != 1:
            return "the oracle does not pass"
        if self.nop.reward == 1:
            return "the no-op passes"
        return None

    @property
    @_computed_once
    def oracle_commands(self) -> str:
        """Shell commands that do what the oracle does."""
        return scripts.commands_to_solve(self.task.folder / "solution", self.task.config.solution.env)

    def oracle_variant(self, title: str, contents: Mapping[str, bytes | None]) -> bytes:
        """Return a script that runs the oracle and then writes these files over its work. None deletes a file."""
        return scripts.script(title, self.oracle_commands, scripts.files(contents), self.submit_commands(amend=True))

    def submit_commands(self, *, amend: bool = False) -> str:
        """Return git commands that stage or commit a submission's changes, if the oracle does so with its own.

        Some tasks grade only what is staged or committed. With `amend`, the last commit is amended instead.
        """
        verifier = self.task.config.verifier
        commit = "commit -q --no-verify --allow-empty -m Submit"
        if amend:
            commit += " --amend"
        lines = []
        for index in self.changed_paths:
            if not index.endswith("/.git/index"):
                continue
            tree = shlex.quote(index.removesuffix(".git/index"))
            if self._oracle_commits_to(posixpath.dirname(index)):
                lines.append(f"git -C {tree} add -A && {scripts.GIT} -C {tree} {commit}")
            elif verifier.collect or verifier.separate:
                lines.append(f"git -C {tree} add -A")
        return "\n".join(lines)

    def _oracle_commits_to(self, git_folder: str) -> bool:
        refs = (f"{git_folder}/refs/heads", f"{git_folder}/logs/HEAD")
        return any(is_under(path, ref) for ref in refs for path in self.changed_paths)

    @contextmanager
    def environment(self) -> Iterator[tuple[Sandbox, Path]]:
        """Start an offline sandbox as the agent would find it. Yield it, with a folder for the files read from it."""
        runtime = self.worker.runtime
        spec = replace(self.setup.agent.spec, network=False)
        with trial_folder(runtime) as folder, closing(runtime.start(spec)) as sandbox:
            yield sandbox, folder

    def read(self, paths: list[str]) -> dict[str, bytes]:
        """Return the contents of these files in the agent's environment, by path. Missing ones are left out."""
        with self.environment() as (sandbox, folder):
            entries = sandbox.read(paths, Spool(str(folder), _MAX_STARTER_BYTES, 1 << 24, strict=False))
            return {entry.path: entry.read() for entry in entries if entry.kind == "file" and entry.content is not None}

    @property
    @_computed_once
    def starter_paths(self) -> list[str]:
        """The project's own files in the workspace, before any agent has changed it."""
        return sorted(os.fsdecode(self._find_starter_files("-print0")).split("\0")[:-1])

    @property
    @_computed_once
    def text_shown_to_agent(self) -> bytes:
        """All that the agent is shown, as one text: the instruction, and the starter code with its files' names."""
        parts = [self.task.instruction.encode(), self._find_starter_files("-print -exec cat {} +")]
        parts += [revision.before or b"" for revision in self.revisions]
        return b"\n".join(parts)

    def _find_starter_files(self, action: str) -> bytes:
        """Run `find` with this action on the project's files of up to 1 MiB, and return what it prints."""
        skipped = [f"-name {name}" for name in _NOT_PROJECT_CODE]
        if self.workdir == "/":
            skipped += [f"-path {folder}" for folder in sorted(SYSTEM_FOLDERS)]
        prune = f"\\( {' -o '.join(skipped)} \\) -prune"
        find = f"find {shlex.quote(self.workdir)} {prune} -o -type f -size -1024k {action}"
        output = "/logs/agent/found"
        with self.environment() as (sandbox, folder):
            sandbox.exec(self.setup.agent.shell_command(f"{find} 2>/dev/null | head -c {_MAX_STARTER_BYTES} >{output}"))
            return b"".join(entry.read() for entry in sandbox.read([output], Spool(str(folder), _MAX_STARTER_BYTES, 1)))

    @property
    @_computed_once
    def verifier_files(self) -> dict[str, bytes]:
        """The verifier's own files, by their path in `tests/`. The manifest and vendored downloads are left out."""
        manifest_files = self.task.manifest.files if self.task.manifest else ()
        folders = {f"{step.task.step.name}/": step.tests_folder for step in self.setup.steps if step.task.step}
        files = {}
        for prefix, folder in (folders or {"": self.setup.tests_folder}).items():
            for path in sorted(folder.rglob("*")):
                name = prefix + path.relative_to(folder).as_posix()
                is_dependency = name.startswith("offline/") or any(
                    part in _NOT_PROJECT_CODE for part in name.split("/")
                )
                if is_dependency or f"tests/{name}" in manifest_files:
                    continue
                if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
                    files[name] = path.read_bytes()
        return files

    def relative(self, path: str) -> str:
        """Return `path` relative to the working directory, for use in a message."""
        return path.removeprefix(self.workdir.rstrip("/") + "/")
