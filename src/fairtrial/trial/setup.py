"""A task made ready for trials under one posture: images, users, environments and limits."""

import posixpath
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from fairtrial.errors import PostureError
from fairtrial.records.assertion import Reporter
from fairtrial.records.base import fingerprint
from fairtrial.records.posture import Allow, Limits, Posture, in_order
from fairtrial.sandbox.base import Image, Runtime, SandboxSpec, ServiceSpec
from fairtrial.sandbox.image_facts import ImageFacts, inspect_image
from fairtrial.sandbox.values import ROOT, Command, FileEntry, User, is_under
from fairtrial.tasks.compose import ComposeFile, Mount
from fairtrial.tasks.config import EnvironmentConfig, Healthcheck, NetworkMode, TaskConfig
from fairtrial.tasks.task import Task
from fairtrial.tasks.variables import resolve
from fairtrial.trial.grading.deny_list import DenyList, can_be_own, is_system
from fairtrial.trial.grading.restore import RestorePolicy
from fairtrial.trial.grading.verifier_files import inspect_verifier
from fairtrial.version import commit, version

UNPRIVILEGED_USER = User("fairtrial", 61000, 61000)
"""Takes root's place in a sealed sandbox. No image is likely to use its id, nor any person on a host."""
LOG_FOLDERS = ("/logs/agent", "/logs/artifacts")


@dataclass(frozen=True)
class SandboxConfig:
    """One of a trial's two sandboxes."""

    spec: SandboxSpec
    facts: ImageFacts
    user: User
    env: Mapping[str, str]
    timeout_sec: float | None
    healthcheck: Healthcheck | None
    hosts: tuple[str, ...] | None = None
    """Those that it may reach through a proxy, in place of a network."""

    @property
    def image(self) -> Image:
        return self.spec.image

    def shell(self, *script: str, user: User | None = None, timeout_sec: float | None = None) -> Command:
        user = user or self.user
        argv = (self.facts.shell, "-c", *script)
        return Command(argv, user, self.facts.workdir, {"HOME": user.home, **self.env}, timeout_sec or self.timeout_sec)


@dataclass(frozen=True)
class TrialSetup:
    task: Task
    allow: tuple[Allow, ...]
    agent: SandboxConfig
    verifier: SandboxConfig
    verifier_env: Mapping[str, str]
    solution_env: Mapping[str, str]
    passed_values: tuple[str, ...]
    uploads_tests: bool
    guard: RestorePolicy
    key: str
    """Changes with anything that could change a verdict."""
    tests: Path
    reporter: Reporter | None = None
    steps: tuple["TrialSetup", ...] = ()
    given: Mapping[str, FileEntry | None] = field(default_factory=dict)
    """What steps have put into the sandbox so far, or taken out. It is the task's own, as if the image had it."""
    owners: dict[str, tuple[int, int]] = field(default_factory=dict, compare=False)
    """Of files in the verifier's image, as trials find them out."""

    @property
    def posture(self) -> Posture:
        return Posture(allow=self.allow, agent_user=self.agent.user.name, verifier_user=self.verifier.user.name)

    @property
    def shared(self) -> bool:
        return Allow.SHARED_VERIFIER in self.allow

    def reporting(self, reporter: Reporter) -> "TrialSetup":
        return replace(self, reporter=reporter, key=fingerprint(self.key, reporter))


@dataclass(frozen=True)
class BuiltTask:
    """A task with its images. `verifier_image` is set where the verifier has one of its own."""

    task: Task
    task_hash: str
    image: Image
    verifier_image: Image | None
    passed_env: Mapping[str, str]
    timeout_multiplier: float
    services: tuple[ServiceSpec, ...] = ()
    verifier_services: tuple[ServiceSpec, ...] = ()
    steps: tuple["BuiltTask", ...] = ()


def declared_allowances(config: TaskConfig) -> set[Allow]:
    """What Harbor would do. An allowance lifts a restriction of ours, never one of the task's."""
    declared = {Allow.ROOT}
    for each in config.parts:
        modes = {Allow.AGENT_NETWORK: each.agent_network, Allow.VERIFIER_NETWORK: each.verifier_network}
        declared |= {allow for allow, mode in modes.items() if mode != "no-network"}
        declared |= set() if each.verifier.separate else {Allow.SHARED_VERIFIER}
    return declared


def make_setup(runtime: Runtime, built: BuiltTask, allow: Collection[Allow]) -> TrialSetup:
    whole = _setup(runtime, built, allow)
    steps = [_setup(runtime, each, declared_allowances(each.task.config) & set(allow)) for each in built.steps]
    if not steps:
        return whole
    # One sandbox serves every step's agent.
    specs = [each.agent.spec for each in steps]
    spec = replace(
        whole.agent.spec,
        network=specs[0].network,
        network_changes=any(each.network_changes or each.network != specs[0].network for each in specs),
        listens=any(each.listens for each in specs),
    )
    steps = [replace(e, agent=replace(e.agent, spec=replace(spec, network=e.agent.spec.network))) for e in steps]
    files = replace(whole.guard.verifier, scripts="\n".join(each.guard.verifier.scripts for each in steps))
    return replace(
        whole,
        agent=replace(whole.agent, spec=spec),
        verifier=steps[-1].verifier,
        guard=replace(whole.guard, verifier=files),
        key=fingerprint(whole.key, [each.key for each in steps]),
        steps=tuple(steps),
    )


def _route(is_allowed: bool, mode: NetworkMode, hosts: tuple[str, ...]) -> tuple[bool, tuple[str, ...] | None]:
    """Whether a sandbox has a network, and else the hosts that it may reach."""
    return is_allowed and mode == "public", hosts if is_allowed and mode == "allowlist" else None


def _volumes(composition: ComposeFile | None) -> tuple[Mount, ...]:
    return tuple(composition.main.volumes) if composition else ()


def _setup(runtime: Runtime, built: BuiltTask, allow: Collection[Allow]) -> TrialSetup:
    config, passed = built.task.config, built.passed_env
    base = _side(runtime, built.image, config.environment, config.agent.user, passed)
    verifier_image = built.verifier_image or built.image
    verifier = _side(runtime, verifier_image, config.verifier_environment, config.verifier.user, passed)
    agent_network, agent_hosts = _route(Allow.AGENT_NETWORK in allow, config.agent_network, config.agent_hosts)
    verifier_network, hosts = _route(Allow.VERIFIER_NETWORK in allow, config.verifier_network, config.verifier_hosts)
    verifier = replace(
        verifier,
        spec=replace(
            verifier.spec,
            network=verifier_network,
            listens=hosts is not None,
            may_gain_root=Allow.ROOT in allow,
            services=built.verifier_services,
            volumes=_volumes(built.task.verifier_composition if built.verifier_image else built.task.composition),
        ),
        hosts=hosts,
        timeout_sec=config.verifier.timeout_sec * built.timeout_multiplier,
    )
    home = posixpath.normpath(base.env.get("HOME") or base.user.home)
    stands_in = base.user.uid == 0 and Allow.ROOT not in allow
    user = replace(UNPRIVILEGED_USER, home=home) if stands_in else base.user
    writable = _writable(built.task, base.facts, home)
    script = _agent_layer(base.facts, user, writable, chown=stands_in and runtime.switches_users)
    spec = replace(
        base.spec,
        image=runtime.derive(built.image, script),
        network=agent_network,
        network_changes=Allow.SHARED_VERIFIER in allow and agent_network != verifier_network,
        may_gain_root=Allow.ROOT in allow,
        listens=agent_hosts is not None or (Allow.SHARED_VERIFIER in allow and hosts is not None),
        services=built.services,
        volumes=_volumes(built.task.composition),
        open_root=user.uid != 0,
        writable=(*writable, "/tmp", "/var/tmp", "/solution", *LOG_FOLDERS),
    )
    limit = config.agent.timeout_sec
    agent = replace(
        base, spec=spec, user=user, hosts=agent_hosts, timeout_sec=limit and limit * built.timeout_multiplier
    )
    boundary = DenyList(base.facts.workdir, home, verifier.facts.search_path)
    files = inspect_verifier(built.task.folder / "tests", base.facts.workdir, has_own_image=bool(built.verifier_image))
    verifier_env, solution_env = resolve(config.verifier.env, passed), resolve(config.solution.env, passed)
    return TrialSetup(
        task=built.task,
        allow=in_order(allow),
        agent=agent,
        verifier=verifier,
        verifier_env=verifier_env,
        solution_env=solution_env,
        passed_values=tuple(passed.values()),
        tests=built.task.folder / "tests",
        uploads_tests=not (built.verifier_image and "/tests/test.sh" in verifier.facts.present),
        guard=RestorePolicy(
            boundary,
            verifier.facts.commands,
            verifier.facts.modules,
            files,
            keep=tuple(config.metadata.fairtrial.keep),
            asked_for="" if built.task.has_oracle else built.task.instruction,
        ),
        key=fingerprint(
            (built.task_hash, spec.image.id, verifier.image.id, runtime.name, runtime.switches_users, in_order(allow)),
            [(each.image.id, each.env) for each in (*built.services, *built.verifier_services)],
            (agent.env, verifier.env, verifier_env, solution_env, built.timeout_multiplier, version(), commit()),
        ),
    )


def _side(
    runtime: Runtime, image: Image, config: EnvironmentConfig, user_name: str | None, passed: Mapping[str, str]
) -> SandboxConfig:
    env = {**image.env, **resolve(config.env, passed)}
    workdir = posixpath.normpath(posixpath.join(image.workdir, config.workdir or "."))
    found = inspect_image(runtime, image, workdir, env["PATH"])
    user = found.accounts.user(user_name or image.user)
    if user.uid != 0 and not runtime.switches_users:
        raise PostureError(
            f"the task runs as the user {user.name}, and switching users takes a subuid range; see `fairtrial doctor`"
        )
    limits = Limits(cpus=config.cpus or None, memory_mb=config.memory_mb or None)
    limits = limits.model_copy(update={"disk_mb": config.storage_mb}) if config.storage_mb else limits
    return SandboxConfig(SandboxSpec(image, limits), found, user, env, None, config.healthcheck)


def _writable(task: Task, found: ImageFacts, home: str) -> list[str]:
    """The working directory and HOME, and the image's other top-level folders where they are plainly the agent's.

    Those are the empty ones, those with a declared artifact, and with no working directory, all but toolchains.
    """
    artifacts = [posixpath.join(found.workdir, each.source) for part in task.config.parts for each in part.artifacts]
    others = [
        folder
        for folder in found.folders
        if not is_system(folder)
        and folder not in ("/tmp", "/logs", "/home", "/root", "/tests", "/solution")
        and (
            folder in found.empty_folders
            or any(is_under(path, folder) for path in artifacts)
            or (found.workdir == "/" and not any(is_under(path, folder) for path in found.search_path))
        )
    ]
    return sorted({*others, *(folder for folder in (found.workdir, home) if can_be_own(folder) and folder != "/tmp")})


def _agent_layer(found: ImageFacts, user: User, writable: list[str], *, chown: bool) -> str:
    """The script that opens an image to the agent. A user that the task declares keeps the rights that it was given."""
    workdir = shlex.quote(found.workdir)
    lines = [
        "set -e",
        f"mkdir -p {workdir} /tmp /logs/verifier {shlex.join(LOG_FOLDERS)}",
        f"chmod 755 /logs /logs/verifier; chmod 777 {shlex.join(LOG_FOLDERS)}",
    ]
    if user.uid == ROOT.uid:
        return "\n".join(lines)
    lines.append("chmod 1777 /tmp")
    if user.uid != UNPRIVILEGED_USER.uid:
        if can_be_own(found.workdir):
            lines.append(f'[ -n "$(find {workdir} -prune -user {user.uid})" ] || chmod 1777 {workdir}')
        return "\n".join(lines)
    account = shlex.quote(f"{user.name}:x:{user.uid}:{user.gid}::{user.home}:{found.shell}")
    folders = shlex.join(writable)
    lines += [
        f"echo {account} >>/etc/passwd; echo {user.name}:x:{user.gid}: >>/etc/group",
        r"printf '\n[safe]\n\tdirectory = *\n' >>/etc/gitconfig",
        f'for folder in {folders}; do mkdir -p "$folder"; chmod u+rwx "$folder"; done',
    ]
    parents = sorted({posixpath.dirname(each) for each in writable} - {"/", "/tmp"})
    if parents:
        lines.append(f"chmod o+x {shlex.join(parents)}")
    if chown and writable:
        lines.append(f"chown -hR {user.uid}:{user.gid} {folders}")
    return "\n".join(lines)
