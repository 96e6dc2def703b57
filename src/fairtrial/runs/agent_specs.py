"""Who takes part in a run: each agent with each model, checked before anything is installed."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from fairtrial.agents import predictions
from fairtrial.agents.base import Agent
from fairtrial.agents.registry import MINIMAL, SCRIPT_PREFIX, SCRIPTED, find_model_config, make_agent, split_version
from fairtrial.errors import InputError
from fairtrial.gateway.model_config import ModelConfig
from fairtrial.records.base import Record, describe_validation_error
from fairtrial.records.ledger import Effort
from fairtrial.records.provenance import ModelSettings
from fairtrial.records.run import AgentSpec
from fairtrial.store.store import Store
from fairtrial.tasks.text import MAX_TEXT_BYTES, read_script, runnable

MINIMAL_TURNS = 100
ByModel = Mapping[str | None, Mapping[str, str]]
Dollars = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]


class AgentOptions(Record):
    """The run's, unless an agent has its own."""

    model: str | list[str] | None = None
    provider: str | None = None
    base_url: str | None = None
    api_key_name: str | None = None
    subscription: Annotated[bool, Field(strict=True)] = False
    temperature: Annotated[float, Field(ge=0, le=2, strict=True)] | None = None
    effort: Effort | None = None
    max_turns: Annotated[int, Field(ge=1, strict=True)] | None = None
    max_trial_cost: Dollars | None = None


class NamedAgentOptions(AgentOptions):
    name: str


def build_agent_specs(
    store: Store, agents: Sequence[str | Mapping[str, Any]], shared: Mapping[str, Any], patches: ByModel
) -> tuple[AgentSpec, ...]:
    agents = [*agents, *[predictions.NAME] * bool(patches)]
    try:
        entrants = [
            NamedAgentOptions(**{**shared, **({"name": each} if isinstance(each, str) else each)}) for each in agents
        ]
    except ValidationError as error:
        raise InputError(describe_validation_error(error, NamedAgentOptions)) from error
    if not entrants:
        raise InputError("name an agent with -a")
    specs = tuple(dict.fromkeys(spec for each in entrants for spec in _specs(store, each, patches)))
    with_model = [each for each in specs if find_model_config(each)]
    for each in () if with_model else entrants:
        if unused := list(each.model_dump(exclude_defaults=True, exclude={"name"})):
            flag = "--" + unused[0].replace("_", "-")
            raise InputError(
                f"{each.name} calls no model here; leave out {flag}, or choose one that does: -a minimal -m"
            )
    return specs


def _specs(store: Store, entrant: NamedAgentOptions, patches: ByModel) -> list[AgentSpec]:
    if entrant.name == predictions.NAME and patches:
        stored = {model: store.artifacts.put(json.dumps(each).encode()) for model, each in patches.items()}
        return [AgentSpec(name=entrant.name, model=model, predictions=digest) for model, digest in stored.items()]
    if entrant.name.startswith(SCRIPT_PREFIX):
        return [_script(store, entrant.name)]
    name, version = split_version(entrant.name)
    if name in SCRIPTED:
        return [AgentSpec(name=name)]
    settings = ModelSettings(
        temperature=entrant.temperature,
        effort=entrant.effort,
        max_turns=entrant.max_turns or (MINIMAL_TURNS if name == MINIMAL else None),
        max_cost_usd=entrant.max_trial_cost,
    )
    reach = entrant.model_dump(include={"provider", "base_url", "api_key_name", "subscription"})
    models = entrant.model if isinstance(entrant.model, list) and entrant.model else [entrant.model or None]
    return [AgentSpec(name=name, version=version, model=each, settings=settings, **reach) for each in models]


def _script(store: Store, name: str) -> AgentSpec:
    """A script is stored, so that a resumed run runs the same one."""
    path = Path(name.removeprefix(SCRIPT_PREFIX)).expanduser()
    if not path.is_file():
        raise InputError(f"-a {name}: {path} is not a file")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB for a script")
    script = read_script(path)
    if path.suffix in (".py", ".js", ".php", ".rb") and not runnable(script).startswith(b"#!"):
        raise InputError(f"{path} would be run as a shell script; begin it with a #! line")
    return AgentSpec(name=SCRIPT_PREFIX + path.name, script=store.artifacts.put(script))


def check_predictions(patches: ByModel, tasks: Sequence[str]) -> list[str]:
    """Warnings. Predictions that are all for other tasks would only be a run of zeros."""
    names, warnings = {name for each in tasks for name in (each, each.rpartition("/")[2])}, []
    for model, each in patches.items():
        if not names & each.keys():
            raise InputError(f"no prediction is for any of these tasks: the first is for {next(iter(each))}")
        if unused := len(each.keys() - names):
            warnings.append(f"{unused:,} of {len(each):,} predictions of {model or 'the file'} are for other tasks")
    return warnings


def model_configs_of(specs: Sequence[AgentSpec], max_cost: float | None) -> tuple[ModelConfig | None, ...]:
    """None for an agent that calls no model. A cap that could not be kept is refused."""
    if max_cost is not None and not (isinstance(max_cost, int | float) and 0 < max_cost < math.inf):
        raise InputError(f"--max-cost must be a number of dollars above 0, not {max_cost!r}")
    found = tuple(map(find_model_config, specs))
    if max_cost and not any(found):
        raise InputError("--max-cost caps calls through the gateway, and no agent here makes any; name a model with -m")
    for model_config in (each for each in found if each and (max_cost or each.settings.max_cost_usd)):
        from fairtrial.gateway.prices import has_price

        if not has_price(model_config.endpoint):
            raise InputError(
                f"{model_config.endpoint.model} has no known price, so a cost cap cannot be kept; leave the cap out,"
                " and limit trials with --max-turns"
            )
    return found


def secret_keys_of(store: Store, model_config: Sequence[ModelConfig | None]) -> set[str]:
    """What no agent may be shown."""
    return {key for each in model_config if each and (key := each.endpoint.key)} | store.location.credentials()


def make_agents(store: Store, specs: Sequence[AgentSpec], model_config: Sequence[ModelConfig | None]) -> list[Agent]:
    """Installs what is missing."""
    agents = [make_agent(*each, store.artifacts.read, store.cache) for each in zip(specs, model_config, strict=True)]
    for index, each in enumerate(agents):
        if not each.info.scripted and any(each.info == other.info for other in agents[:index]):
            raise InputError(f"{each.info.title} is named twice; use -k for more attempts")
    return agents
