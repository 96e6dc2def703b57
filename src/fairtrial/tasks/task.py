"""A task folder, checked and read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

from fairtrial.errors import InputError
from fairtrial.tasks.config import TaskConfig, load_config
from fairtrial.tasks.manifest import Manifest, load_manifest
from fairtrial.tasks.text import read_script, read_text, saved_on_windows

TEST_SCRIPT = "tests/test.sh"
SOLVE_SCRIPT = "solution/solve.sh"
PRE_ARTIFACTS_SCRIPT = "pre_artifacts.sh"
SCRIPTS = (TEST_SCRIPT, SOLVE_SCRIPT, PRE_ARTIFACTS_SCRIPT)
_COMPOSE_FILES = ("docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml")
_CANARY = re.compile(r"<!--.*canary.*-->|#.*canary.*", re.IGNORECASE)


@dataclass(frozen=True)
class Task:
    folder: Path
    name: str
    config: TaskConfig
    instruction: str
    warnings: tuple[str, ...]
    manifest: Manifest | None

    @property
    def has_oracle(self) -> bool:
        return (self.folder / SOLVE_SCRIPT).is_file()


def load_task(folder: Path, name: str | None = None) -> Task:
    """Read a task, or raise InputError with why it is invalid or cannot be run here."""
    manifest = folder / "task.toml"
    config, warnings = load_config(manifest) if manifest.exists() or manifest.is_symlink() else (TaskConfig(), [])
    if refusal := next(_unsupported(folder, config), None):
        raise InputError(f"{folder}: {refusal}")
    instruction = _without_canary(read_text(folder / "instruction.md"))
    if not instruction.strip():
        raise InputError(f"{folder / 'instruction.md'} is empty; the agent needs an instruction")
    _check_layout(folder, config)
    if not manifest.exists():
        warnings.append(f"{folder}: there is no task.toml, so every setting has its default")
    for script in (folder / each for each in SCRIPTS if (folder / each).is_file()):
        if saved_on_windows(read_script(script)):
            warnings.append(
                f"{script} was saved with CRLF line ends or a BOM: the task's scripts run without them,"
                " and its other files are used as they are"
            )
    return Task(folder, name or task_name(folder, config), config, instruction, tuple(warnings), load_manifest(folder))


def task_name(folder: Path, config: TaskConfig) -> str:
    return config.task.name if config.task else folder.resolve().name


def _without_canary(instruction: str) -> str:
    lines = dropwhile(lambda line: _CANARY.fullmatch(line.strip()), instruction.split("\n"))
    return "\n".join(dropwhile(lambda line: not line.strip(), lines))


def _unsupported(folder: Path, config: TaskConfig) -> Iterator[str]:
    for environment in (config.environment, config.verifier_environment):
        if environment.os == "windows":
            yield "Windows tasks are not supported; fairtrial runs Linux sandboxes only"
        if environment.gpus or environment.tpu:
            yield "tasks that need a GPU or TPU are not supported; a sandbox has no accelerator"
        if environment.mcp_servers:
            yield "tasks that need MCP servers are not supported"
    if config.steps:
        yield "multi-step tasks are not supported yet"
    for context in ("environment", "tests") if config.verifier.separate else ("environment",):
        built_alone = (folder / context / "Dockerfile").exists() or config.environment.docker_image
        # Harbor reads one spelling; beside a Dockerfile or an image, the others are the project's own files.
        for spelling in _COMPOSE_FILES[:1] if built_alone else _COMPOSE_FILES:
            if (folder / context / spelling).exists():
                yield f"compose tasks are not supported yet ({context}/{spelling})"
    services = {each.service for each in config.artifacts} | {each.service for each in config.verifier.collect}
    for service in services - {None, "main"}:
        yield f'compose tasks are not supported yet (it names the service "{service}")'


def _check_layout(folder: Path, config: TaskConfig) -> None:
    environment = folder / "environment"
    if not environment.is_dir() and not config.environment.docker_image:
        raise InputError(f"{environment} is missing; add it, or name a prebuilt docker_image in task.toml")
    if environment.is_dir() and not config.environment.docker_image and not (environment / "Dockerfile").exists():
        for near in environment.iterdir():
            if near.name.lower() in ("dockerfile", "dockerfile.txt", "containerfile"):
                raise InputError(f"{near} would be taken as a workspace file; rename it to Dockerfile")
    own = config.verifier.environment
    brings_tests = (own and own.docker_image) or (config.verifier.separate and (folder / "tests/Dockerfile").is_file())
    if not brings_tests and not (folder / TEST_SCRIPT).is_file():
        raise InputError(f"{folder / TEST_SCRIPT} is missing; it is the verifier")
    if (folder / TEST_SCRIPT).is_file() and not read_script(folder / TEST_SCRIPT).strip():
        raise InputError(f"{folder / TEST_SCRIPT} is empty, so it would pass anything")
