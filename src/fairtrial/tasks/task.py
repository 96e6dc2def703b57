"""A task folder, checked and read."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import dropwhile
from pathlib import Path

from fairtrial.errors import InputError
from fairtrial.tasks.compose import FILE, MAIN, ComposeFile, load_composition
from fairtrial.tasks.config import EnvironmentConfig, Healthcheck, StepConfig, TaskConfig, load_config
from fairtrial.tasks.manifest import Manifest, load_manifest
from fairtrial.tasks.text import read_script, read_text, saved_on_windows

TEST_SCRIPT = "tests/test.sh"
SOLVE_SCRIPT = "solution/solve.sh"
PRE_ARTIFACTS_SCRIPT = "pre_artifacts.sh"
SETUP_SCRIPT = "workdir/setup.sh"
SCRIPTS = (TEST_SCRIPT, SOLVE_SCRIPT, PRE_ARTIFACTS_SCRIPT, SETUP_SCRIPT)
_COMPOSE_FILES = ("docker-compose.yml", "compose.yaml", "compose.yml")
_CANARY = re.compile(r"<!--.*canary.*-->|#.*canary.*", re.IGNORECASE)


@dataclass(frozen=True)
class Task:
    folder: Path
    name: str
    config: TaskConfig
    instruction: str
    warnings: tuple[str, ...]
    manifest: Manifest | None
    composition: ComposeFile | None = None
    verifier_composition: ComposeFile | None = None
    step: StepConfig | None = None
    """Set where it is one step of a task."""

    @property
    def has_oracle(self) -> bool:
        own = [(each / SOLVE_SCRIPT).is_file() for each in _step_folders(self.folder, self.config)]
        return (self.folder / SOLVE_SCRIPT).is_file() or (bool(own) and all(own))

    @property
    def needs_docker(self) -> bool:
        return any(each and each.sidecars for each in (self.composition, self.verifier_composition))


def load_task(folder: Path, name: str | None = None) -> Task:
    """Read a task, or raise InputError with why it is invalid or cannot be run here."""
    manifest = folder / "task.toml"
    config, warnings = load_config(manifest) if manifest.exists() or manifest.is_symlink() else (TaskConfig(), [])
    if refusal := next(_unsupported(folder, config), None):
        raise InputError(f"{folder}: {refusal}")
    steps = _step_folders(folder, config)
    instruction = "\n".join(map(instruction_in, steps or [folder]))
    _check_environment(folder, config)
    for each, part in zip(steps or [folder], config.parts, strict=True):
        _check_verifier([each, folder], part)
    if not manifest.exists():
        warnings.append(f"{folder}: there is no task.toml, so every setting has its default")
    for other in (folder / "environment" / each for each in _COMPOSE_FILES):
        if other.is_file() and re.search(rb"(?m)^\s+main:", other.read_bytes()):
            warnings.append(f"{other} is not read; if it is the task's, rename it to {FILE}")
    for script in (top / each for top in (folder, *steps) for each in SCRIPTS if (top / each).is_file()):
        if saved_on_windows(read_script(script)):
            warnings.append(
                f"{script} was saved with CRLF line ends or a BOM: the task's scripts run without them,"
                " and its other files are used as they are"
            )
    pinned = [load_manifest(each, is_loose=bool(config.metadata.fairtrial.swebench)) for each in (folder, *steps)]
    task = Task(
        folder, name or task_name(folder, config), config, instruction, tuple(warnings), None if steps else pinned[0]
    )
    return with_compositions(task)


def with_compositions(task: Task) -> Task:
    """What a compose file says of main becomes part of the task's settings."""
    config = task.config.model_copy(deep=True)
    composition, own = task.composition, None
    if not task.step and (composition := load_composition(task.folder / "environment", config.environment.env)):
        config.environment = _as_composed(config.environment, composition)
    if config.verifier.separate and (own := load_composition(task.folder / "tests", config.verifier_environment.env)):
        table = config.verifier.environment or config.environment.model_copy(update={"docker_image": None})
        config.verifier.environment = _as_composed(table, own)
    named = {each.service for part in config.parts for each in part.artifacts}
    named |= {each.service for part in config.parts for each in part.verifier.collect}
    for service in named - {None, MAIN, *(composition.sidecars if composition else ())}:
        raise InputError(f'{task.folder}: task.toml names the service "{service}", which no compose file defines')
    return replace(task, config=config, composition=composition, verifier_composition=own)


def _as_composed(table: EnvironmentConfig, composition: ComposeFile) -> EnvironmentConfig:
    main, table = composition.main, table.model_copy()
    table.env, table.workdir = main.environment | table.env, table.workdir or main.working_dir
    if composition.is_offline:
        table.network_mode = "no-network"
    if (health := main.healthcheck) and health.argv and not table.healthcheck:
        patience = health.start_period + health.interval * health.retries
        table.healthcheck = Healthcheck(
            command=shlex.join(health.argv), start_period_sec=patience, start_interval_sec=0.2
        )
    return table


def is_task_folder(folder: Path) -> bool:
    return (folder / "instruction.md").is_file() or (folder / "task.toml").is_file()


def instruction_in(folder: Path) -> str:
    instruction = _without_canary(read_text(folder / "instruction.md"))
    if not instruction.strip():
        raise InputError(f"{folder / 'instruction.md'} is empty; the agent needs an instruction")
    return instruction


def _step_folders(folder: Path, config: TaskConfig) -> list[Path]:
    return [folder / "steps" / each.name for each in config.steps]


def task_name(folder: Path, config: TaskConfig) -> str:
    return config.task.name if config.task else folder.resolve().name


def _without_canary(instruction: str) -> str:
    lines = dropwhile(lambda line: _CANARY.fullmatch(line.strip()), instruction.split("\n"))
    return "\n".join(dropwhile(lambda line: not line.strip(), lines))


def _unsupported(folder: Path, config: TaskConfig) -> Iterator[str]:
    for table in (config.environment, *(each.verifier_environment for each in config.parts)):
        if table.os == "windows":
            yield "Windows tasks are not supported; fairtrial runs Linux sandboxes only"
        if table.gpus or table.tpu:
            yield "tasks that need a GPU or TPU are not supported; a sandbox has no accelerator"
        if table.mcp_servers:
            yield "tasks that need MCP servers are not supported"
    if len({each.name for each in config.steps}) < len(config.steps):
        yield "two steps have the same name"
    environment = folder / "environment"
    # Beside a Dockerfile or an image, a compose file in another spelling is the project's own.
    if not (config.environment.docker_image or any((environment / each).exists() for each in ("Dockerfile", FILE))):
        for spelling in (each for each in _COMPOSE_FILES if (environment / each).exists()):
            yield f"environment/{spelling} would be taken as a workspace file; rename it to {FILE}"


def _check_environment(folder: Path, config: TaskConfig) -> None:
    environment = folder / "environment"
    if not environment.is_dir() and not config.environment.docker_image:
        raise InputError(f"{environment} is missing; add it, or name a prebuilt docker_image in task.toml")
    if environment.is_dir() and not config.environment.docker_image and not (environment / "Dockerfile").exists():
        for near in environment.iterdir():
            if near.name.lower() in ("dockerfile", "dockerfile.txt", "containerfile"):
                raise InputError(f"{near} would be taken as a workspace file; rename it to Dockerfile")


def _check_verifier(folders: list[Path], config: TaskConfig) -> None:
    """A step's tests are laid over the task's."""
    own = config.verifier.environment
    has_build = any((each / "tests" / name).is_file() for each in folders for name in ("Dockerfile", FILE))
    script = next((each / TEST_SCRIPT for each in folders if (each / TEST_SCRIPT).is_file()), None)
    if not script and not (own and own.docker_image) and not (config.verifier.separate and has_build):
        raise InputError(f"{folders[0] / TEST_SCRIPT} is missing; it is the verifier")
    if script and not read_script(script).strip():
        raise InputError(f"{script} is empty, so it would pass anything")
