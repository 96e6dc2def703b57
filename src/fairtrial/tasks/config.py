"""`task.toml`, in every schema version. Old spellings end here."""

import difflib
import ipaddress
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from fairtrial.errors import InputError
from fairtrial.records.pipeline import TaskOrigin
from fairtrial.records.provenance import Contract
from fairtrial.tasks.text import read_text

NetworkMode = Literal["public", "no-network", "allowlist"]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Pause = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_MB_PER_UNIT = {"G": 1024, "M": 1, "K": 1 / 1024}


def _no_nul(value: Any) -> Any:
    if isinstance(value, str) and "\0" in value:
        raise ValueError("holds a NUL character")
    return str(value) if type(value) is int else value


Word = Annotated[str, BeforeValidator(_no_nul)]
"""Text that goes to a process. A bare number, such as a uid, is taken as its digits."""


def _host(value: str) -> str:
    if not re.fullmatch(r"(\*\.)?[\w.-]+", value):
        ipaddress.ip_network(value, strict=False)
    return value


Host = Annotated[str, AfterValidator(_host)]
"""A name, `*.suffix`, an address or a range."""


class _Table(BaseModel):
    model_config = ConfigDict(extra="allow")


class Healthcheck(_Table):
    command: Word
    interval_sec: Pause = 5
    timeout_sec: Seconds = 30
    start_period_sec: Pause = 0
    start_interval_sec: Pause = 5
    retries: int = 3


class EnvironmentConfig(_Table):
    build_timeout_sec: Seconds = 600
    docker_image: Word | None = None
    os: Annotated[Literal["linux", "windows"], BeforeValidator(lambda value: str(value).lower())] = "linux"
    cpus: float | None = Field(None, ge=0, allow_inf_nan=False)
    memory_mb: int | None = Field(None, ge=0)
    storage_mb: int | None = Field(None, ge=0)
    gpus: int | None = None
    gpu_types: list[str] | None = None
    tpu: dict[str, Any] | None = None
    network_mode: NetworkMode = "public"
    allowed_hosts: list[Host] | None = None
    env: dict[Word, Word] = {}
    workdir: Word | None = None
    skills_dir: str | None = None
    healthcheck: Healthcheck | None = None
    mcp_servers: list[dict[str, Any]] = []

    @model_validator(mode="before")
    @classmethod
    def _old_spellings(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        table = dict(table)
        for old in ("memory", "storage"):
            if not isinstance(table.get(old), str):
                continue  # Harbor ignores a bare number; left in place, it is warned of as unknown.
            size = re.fullmatch(r"(\d+(?:\.\d*)?|\.\d+)\s*([GMK])", (written := table.pop(old)).strip().upper())
            if not size:
                raise ValueError(f'{old} = "{written}" is not a size such as "2G" or "512M"')
            megabytes = int(float(size[1]) * _MB_PER_UNIT[size[2]])
            if table.setdefault(f"{old}_mb", megabytes) != megabytes:
                raise ValueError(f"{old} and {old}_mb disagree; keep only {old}_mb")
        internet = table.pop("allow_internet", None)
        if internet is not None and not isinstance(internet, bool):
            raise ValueError("allow_internet must be true or false, without quotes")
        if internet is not None and "allowed_hosts" not in table:
            table.setdefault("network_mode", "public" if internet else "no-network")
        return table


class _Phase(_Table):
    user: Word | None = None
    network_mode: NetworkMode | None = None
    allowed_hosts: list[Host] | None = None


_P = TypeVar("_P", bound=_Phase)


class AgentConfig(_Phase):
    timeout_sec: Seconds | None = None


class CollectHook(_Table):
    command: Word
    service: str = "main"
    timeout_sec: Seconds = 60
    user: Word | None = None


class VerifierConfig(_Phase):
    timeout_sec: Seconds = 600
    env: dict[Word, Word] = {}
    environment_mode: Literal["shared", "separate"] | None = None
    environment: EnvironmentConfig | None = None
    collect: list[CollectHook] = []

    @model_validator(mode="after")
    def _one_mode(self) -> Self:
        if self.environment_mode == "shared" and self.environment:
            raise ValueError('environment_mode = "shared" cannot go with a [verifier.environment] table')
        return self

    @property
    def separate(self) -> bool:
        return self.environment_mode == "separate" or self.environment is not None


class Artifact(_Table):
    source: Word
    destination: str | None = None
    exclude: list[str] = []
    service: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, value: Any) -> Any:
        return {"source": value} if isinstance(value, str) else value

    @field_validator("source")
    @classmethod
    def _stays_put(cls, source: str) -> str:
        if ".." in PurePosixPath(source).parts or not source.strip("/"):
            raise ValueError(f'"{source}" must name a file or folder, without ".."')
        return source


class StepConfig(_Table):
    name: str = Field(pattern=r"^[^./\\\x00][^/\\\x00]*$")
    agent: AgentConfig = AgentConfig()
    verifier: VerifierConfig = VerifierConfig()
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: list[Artifact] = []


class Package(_Table):
    name: str = Field(pattern=r"^[a-zA-Z0-9][a-zA-Z0-9._-]*(/[a-zA-Z0-9][a-zA-Z0-9._-]*)?$")
    version: Any = None
    description: str = ""
    authors: list[Any] = []
    keywords: list[str] = []


class SolutionConfig(_Table):
    env: dict[Word, Word] = {}


class SweBench(_Table):
    """Declares that the verifier grades by swebench's rules, which are looser than a manifest's."""

    version: str
    dataset: str
    revision: str


class Settings(_Table):
    """`[metadata.fairtrial]`."""

    reward: Contract | None = None
    keep: list[str] = []
    exposed: list[str] = []
    swebench: SweBench | None = None
    source: TaskOrigin | None = None


class Metadata(BaseModel):
    """Free-form, but for our own table."""

    fairtrial: Settings = Settings()
    language: Any = None
    repo: Any = None
    repository_url: Any = None


class TaskConfig(_Table):
    schema_version: Any = None
    version: Any = None
    source: str | None = None
    task: Package | None = None
    metadata: Metadata = Metadata()
    artifacts: list[Artifact] = []
    agent: AgentConfig = AgentConfig()
    verifier: VerifierConfig = VerifierConfig()
    solution: SolutionConfig = SolutionConfig()
    environment: EnvironmentConfig = EnvironmentConfig()
    steps: list[StepConfig] = []
    multi_step_reward_strategy: Literal["mean", "final"] | None = None

    @property
    def verifier_environment(self) -> EnvironmentConfig:
        """As on Harbor, a verifier's own table replaces the agent's whole; nothing is merged."""
        return self.verifier.environment or self.environment

    @property
    def agent_network(self) -> NetworkMode:
        return self.agent.network_mode or self.environment.network_mode

    @property
    def verifier_network(self) -> NetworkMode:
        return self.verifier.network_mode or self.verifier_environment.network_mode

    @property
    def agent_hosts(self) -> tuple[str, ...]:
        return tuple((self.agent if self.agent.network_mode else self.environment).allowed_hosts or ())

    @property
    def verifier_hosts(self) -> tuple[str, ...]:
        return tuple((self.verifier if self.verifier.network_mode else self.verifier_environment).allowed_hosts or ())

    @property
    def parts(self) -> list["TaskConfig"]:
        """Its steps' settings, or its own."""
        return [self.for_step(each) for each in self.steps] or [self]

    def for_step(self, step: StepConfig) -> "TaskConfig":
        def over(base: _P, own: _P) -> _P:
            return base.model_copy(update={name: getattr(own, name) for name in own.model_fields_set})

        verifier = over(self.verifier, step.verifier)
        verifier.env = self.verifier.env | step.verifier.env
        verifier.collect = self.verifier.collect + step.verifier.collect
        if step.verifier.environment_mode == "shared":
            verifier.environment = None
        elif step.verifier.environment:
            verifier.environment_mode = "separate"
        parts = {"agent": over(self.agent, step.agent), "verifier": verifier}
        return self.model_copy(update={**parts, "artifacts": self.artifacts + step.artifacts, "steps": []})


def load_config(path: Path) -> tuple[TaskConfig, list[str]]:
    """The configuration, and a warning for each key that was ignored."""
    try:
        config = TaskConfig.model_validate(tomllib.loads(read_text(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, each['loc']))}: {each['msg'].removeprefix('Value error, ')}" for each in error.errors()
        )
        raise InputError(f"{path}: {'; '.join(problems)}") from error
    return config, [f"{path}: {warning}" for warning in _unknown_keys(config, "")]


def _unknown_keys(table: BaseModel, prefix: str) -> Iterator[str]:
    known = list(type(table).model_fields)
    for key in table.model_extra or {}:
        hint = "".join(f' (did you mean "{near}"?)' for near in difflib.get_close_matches(key, known, n=1))
        yield f"unknown key {prefix}{key} is ignored{hint}"
    for name in known:
        value = getattr(table, name)
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, BaseModel):
                yield from _unknown_keys(child, f"{prefix}{name}.")
