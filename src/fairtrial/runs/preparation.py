"""What is done once for each task of a run: building it, choosing its posture, probing, and gating."""

import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from fairtrial.agents.base import Agent
from fairtrial.errors import ImageUnavailableError, PostureError, ProbeError, TaskError
from fairtrial.once import Once
from fairtrial.records.posture import DECLARED, MINIMAL, Allow
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import DoctorCheck, RunSpec
from fairtrial.runs.catalog import open_version
from fairtrial.runs.planning import allowances
from fairtrial.sandbox.base import Runtime, last_lines
from fairtrial.sandbox.probe import probe
from fairtrial.store.store import Store
from fairtrial.tasks.recipe import Recipes, toolchain_of
from fairtrial.tasks.task import SOLVE_SCRIPT, TEST_SCRIPT, Task
from fairtrial.trial.building import TaskBuilder
from fairtrial.trial.controls import Controls
from fairtrial.trial.history import history_problem
from fairtrial.trial.reporting import looks_quiet
from fairtrial.trial.setup import TrialSetup, declared_allowances

Gate = Literal["passed", "failed", "no_oracle", "ungated"]
_TRIAL_RUN_SEC = 120
_NO_BASH, _MUSL = "no bash here", "/lib/ld-musl"
_CAN_RUN = f"""
command -v bash >/dev/null || {{ echo {_NO_BASH}; exit 1; }}
[ -e /lib64/ld-linux-x86-64.so.2 ] || [ -e /lib/ld-linux-aarch64.so.1 ] || ls {_MUSL}* 2>/dev/null
"""


@dataclass(frozen=True)
class PreparedTask:
    controls: Controls
    setup: TrialSetup


class TaskPreparer:
    def __init__(
        self,
        store: Store,
        spec: RunSpec,
        runtime: Runtime,
        passed_env: dict[str, str],
        cancelled: threading.Event,
        warn: Callable[[str], None],
    ) -> None:
        self._store = store
        self._spec = spec
        self._runtime = runtime
        self._passed_env = passed_env
        self._cancelled = cancelled
        self._warn = warn
        self._prepared: Once[PreparedTask] = Once()
        self._probed: Once[None] = Once()
        self._checked: Once[None] = Once()
        self._histories: Once[str | None] = Once()
        self._is_probed = False

    def prepare(self, version: TaskVersion) -> PreparedTask:
        return self._prepared.get((version.name, version.hash), lambda: self._prepare(version))

    def build(self, version: TaskVersion) -> Controls:
        return self.build_task(open_version(self._store, version), version.hash)

    def build_task(self, task: Task, task_hash: str) -> Controls:
        spec, runtime = self._spec, self._runtime
        image_map = self._pinned(task) if task.config.metadata.fairtrial.swebench else spec.image_map
        builder = TaskBuilder(runtime, image_map, spec.force_build, self._passed_env, spec.timeout_multiplier)
        built = builder.build(task, task_hash)
        for name in built.image.info.declared if task.config.metadata.fairtrial.swebench else ():
            if "@" not in name and name not in built.image.info.mapped and (pin := runtime.pin(name)):
                self._store.add_image_pin(name, pin)
        for each in (built.image, built.verifier_image):
            if each and each.info.substitute:
                names = ", ".join(each.info.declared) or "an empty image"
                self._warn(f"this machine's system folders stand in for {names}, which is not at hand")
        controls = Controls(runtime, built, self._store, self._cancelled)
        _check_substitutes(controls.setup(()))
        return controls

    def _pinned(self, task: Task) -> dict[str, str]:
        """SWE-bench names its images by a tag that moves, so each stays what it first resolved to in this store."""
        recipe = Recipes(task, {"environment": ""}, self._spec.image_map).agent()
        pins = {name: self._store.image_pin(name) for name in recipe.images if name not in recipe.mapped}
        return {**self._spec.image_map, **{name: pin for name, pin in pins.items() if pin}}

    def probe_once(self, controls: Controls) -> None:
        if not self._is_probed:
            sealed = controls.setup(())
            self._probed.get(None, lambda: self._probe(sealed))

    def _prepare(self, version: TaskVersion) -> PreparedTask:
        spec, runtime, controls = self._spec, self._runtime, self.build(version)
        task = controls.built.task
        self.probe_once(controls)
        allow = allowances(task.config, spec.allow)
        for flag in set(spec.allow) - {DECLARED, MINIMAL} - declared_allowances(task.config):
            self._warn(f"{task.name}: --allow {flag} has no effect, since the task itself rules that out")
        if not task.has_oracle:
            self._warn(f"{task.name} has no oracle, so nothing shows that it can be passed in this posture")
        elif MINIMAL in spec.allow:
            allow = controls.fewest_allowances(allow)[0] or allow
        if allow & {Allow.AGENT_NETWORK, Allow.VERIFIER_NETWORK} and runtime.shares_host_network:
            self._warn("sandboxes with a network share this host's, so verifiers take turns; see `fairtrial doctor`")
        setup = controls.setup(allow)
        setup = controls.reporting(setup) if task.manifest or looks_quiet(setup) else setup
        controls.contract(setup)
        if complaint := controls.manifest_problem(setup):
            raise TaskError(complaint)
        return PreparedTask(controls, setup)

    def _probe(self, sealed: TrialSetup) -> None:
        folders = [sealed.task.folder, *map(Path, self._spec.task_folders)]
        files = [folder / name for folder in folders[:200] for name in (TEST_SCRIPT, SOLVE_SCRIPT)]
        checks = probe_isolation(self._runtime, sealed, {str(f): f for f in files if f.is_file()}, self._store.home)
        if failed := [f"{each.name}: {each.detail}" for each in checks if each.status == "fail"]:
            raise ProbeError(f"the isolation probe failed ({'; '.join(failed)}); see `fairtrial doctor`")
        for each in checks:
            if each.status != "pass":
                self._warn(f"isolation probe, {each.name}: {each.detail}")
        self._is_probed = True

    def check_fit(self, prepared: PreparedTask, agent: Agent) -> None:
        """Raises unless the image is one to spend a model's calls on, and can run the agent."""
        setup = prepared.setup
        if self._spec.runtime != "local" and any(side.image.info.substitute for side in (setup.agent, setup.verifier)):
            raise PostureError(
                "the task's image is not at hand, and no model call is spent on a substitute unless --runtime local"
                " asks for it; or start a Docker engine that can get the image"
            )
        self._checked.get((setup.agent.image.id, agent.info.name, agent.info.digest), lambda: self._check(agent, setup))

    def standing(self, prepared: PreparedTask) -> tuple[Gate, str | None]:
        """Before a model is called: how the task stands, and if it failed, why."""
        if self._spec.ungated:
            return "ungated", None
        controls, setup = prepared.controls, prepared.setup
        history = partial(history_problem, self._runtime, setup, partial(controls.oracle_paths, setup))
        if failure := controls.gate_failure(setup) or self._histories.get(setup.key, history):
            return "failed", f"no model was called (--ungated overrides): {failure}"
        return "passed" if setup.task.has_oracle else "no_oracle", None

    def _check(self, agent: Agent, setup: TrialSetup) -> None:
        if not agent.smoke_test:
            return
        with closing(self._runtime.start(agent.fit(replace(setup.agent.spec, network=False)))) as sandbox:
            done = sandbox.exec(setup.agent.shell(_CAN_RUN + agent.smoke_test, timeout_sec=_TRIAL_RUN_SEC))
        if done.code:
            cause = (
                "its C library is musl, and the harness needs glibc" if _MUSL in done.text else last_lines(done.text, 3)
            )
            cause = "it has no bash" if _NO_BASH in done.text else cause
            raise TaskError(f"no model was called, since the task's image cannot run {agent.info.name}: {cause}")


def _check_substitutes(setup: TrialSetup) -> None:
    """Without the toolchain that an image is named for, every trial would fail through no fault of its own."""
    for side in (each for each in (setup.agent, setup.verifier) if each.image.info.substitute):
        name = side.image.info.declared[-1] if side.image.info.declared else ""
        if (tool := toolchain_of(name)) and tool not in side.facts.commands:
            raise ImageUnavailableError(
                f"{name} is not at hand, and this machine's system folders have no {tool} to stand in for it;"
                f" install {tool}, or start a Docker engine"
            )


def probe_isolation(runtime: Runtime, sealed: TrialSetup, hidden: dict[str, Path], home: Path) -> list[DoctorCheck]:
    with closing(runtime.start(sealed.agent.spec)) as sandbox:
        return probe(sandbox, sealed.agent.shell(), hidden, home)
