"""A run as a TOML file. Its keys are the arguments of `fairtrial.run`, and its paths start from its own folder."""

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, ValidationError

from fairtrial.agents.registry import SCRIPT_PREFIX
from fairtrial.errors import InputError
from fairtrial.records.base import describe_validation_error
from fairtrial.records.run import ExecutorName, RuntimeName
from fairtrial.runs.agent_specs import AgentOptions, Dollars, NamedAgentOptions
from fairtrial.tasks.text import read_text

Strings = str | list[str]


class _RunFile(AgentOptions):
    model_config = ConfigDict(strict=True)

    paths: Strings = []
    agent: list[NamedAgentOptions] = []
    predictions: str | None = None
    max_cost: Dollars | None = None
    attempts: int = 1
    concurrency: int = 1
    include: Strings = []
    exclude: Strings = []
    limit: int | None = None
    runtime: RuntimeName = "auto"
    executor: ExecutorName | None = None
    ray_address: str | None = None
    allow: Strings = []
    image_map: dict[str, str] = {}
    force_build: bool = False
    use_engine: bool = True
    pass_env: Strings = []
    timeout_multiplier: float = 1
    ungated: bool = False


def read_run_file(path: Path, overridden: Collection[str] = ()) -> dict[str, Any]:
    """Only the keys that the file has. Its agents lose their own values for those that flags have `overridden`."""
    try:
        table = tomllib.loads(read_text(path))
        if "agent" in table:
            table["agent"] = [{"name": each} if isinstance(each, str) else each for each in _listed(table["agent"])]
        options = _RunFile.model_validate(table).model_dump(exclude_unset=True)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    except ValidationError as error:
        raise InputError(f"{path}: {describe_validation_error(error, _RunFile)}") from error
    if "paths" in options:  # What is no file may be a stored task's name, unless the current folder has one like it.
        places = [(each, path.parent / Path(each).expanduser()) for each in _listed(options["paths"])]
        options["paths"] = [str(p) if name and (p.exists() or Path(name).exists()) else name for name, p in places]
    if "predictions" in options:
        options["predictions"] = path.parent / Path(options["predictions"]).expanduser()
    for agent in options.get("agent", ()):
        for key in agent.keys() & overridden:
            del agent[key]
        if agent["name"].startswith(SCRIPT_PREFIX):
            agent["name"] = (
                f"{SCRIPT_PREFIX}{path.parent / Path(agent['name'].removeprefix(SCRIPT_PREFIX)).expanduser()}"
            )
    return options


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
