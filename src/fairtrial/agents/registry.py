"""From an agent's name to the agent."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

from fairtrial.agents.base import Agent
from fairtrial.agents.claude_code.agent import ClaudeCode
from fairtrial.agents.cli_agent import CliAgent, InstalledAgent
from fairtrial.agents.codex.agent import Codex
from fairtrial.agents.gemini.agent import Gemini
from fairtrial.agents.mini_swe_agent.agent import MiniSweAgent
from fairtrial.agents.opencode.agent import OpenCode
from fairtrial.agents.plugin import PluginAgent, load_class
from fairtrial.agents.predictions import PredictionsAgent
from fairtrial.agents.scripted import NopAgent, OracleAgent, ScriptAgent
from fairtrial.agents.terminus.agent import Terminus
from fairtrial.errors import InputError
from fairtrial.gateway.model_config import ModelConfig
from fairtrial.gateway.providers import find_endpoint
from fairtrial.records.ledger import Protocol
from fairtrial.records.run import AgentSpec

SCRIPT_PREFIX = "script:"
MINIMAL = "minimal"
SCRIPTED: dict[str, Callable[[], Agent]] = {"oracle": OracleAgent, "nop": NopAgent}
HARNESSES: dict[str, type[InstalledAgent]] = {
    each.name: each for each in (ClaudeCode, Codex, Gemini, OpenCode, MiniSweAgent, Terminus)
}
_HARBORS_NAMES = {"gemini-cli": "gemini"}
_EVERY_PROTOCOL: tuple[Protocol, ...] = ("chat", "messages", "responses", "gemini")


def is_plugin(name: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", name)) and not name.startswith(SCRIPT_PREFIX)


def split_version(written: str) -> tuple[str, str | None]:
    """`NAME` or `NAME@VERSION`. A harness always gets a version, so that a resumed run has the same one."""
    name, has_version, version = written.partition("@")
    name = _HARBORS_NAMES.get(name, name)
    if name not in (*SCRIPTED, MINIMAL, *HARNESSES) and not is_plugin(name):
        choices = ", ".join([*HARNESSES, MINIMAL, *SCRIPTED])
        raise InputError(f'there is no agent "{name}"; choose {choices}, {SCRIPT_PREFIX}FILE or module:Class')
    if name not in HARNESSES:
        if has_version:
            raise InputError(f"-a {written}: {name} is not installed by version; leave out the @")
        return name, None
    default = HARNESSES[name].default_version
    if has_version and not re.fullmatch(r"\d+\.\d+\.\d+[\w.-]*", version):
        raise InputError(f"-a {written}: name an exact version, such as {name}@{default}")
    return name, version or default


def find_model_config(spec: AgentSpec) -> ModelConfig | None:
    """All that can be checked of an agent without installing it."""
    if spec.script or spec.predictions or spec.name in SCRIPTED:
        return None
    harness = HARNESSES.get(spec.name)
    if harness and issubclass(harness, CliAgent) and sys.platform != "linux":
        raise InputError(f"{spec.name} runs inside the sandbox, which it can only where fairtrial runs on Linux")
    if is_plugin(spec.name) and load_class(spec.name) and not spec.model:
        return None
    return ModelConfig(find_endpoint(spec, harness.protocols if harness else _EVERY_PROTOCOL), spec.settings)


def make_agent(
    spec: AgentSpec, model_config: ModelConfig | None, read_artifact: Callable[[str], bytes], cache: Path
) -> Agent:
    if spec.predictions:
        return PredictionsAgent(read_artifact(spec.predictions), spec.model)
    if spec.script:
        return ScriptAgent(spec.name, read_artifact(spec.script))
    if spec.name in SCRIPTED:
        return SCRIPTED[spec.name]()
    if is_plugin(spec.name):
        return PluginAgent(spec.name, model_config)
    assert model_config
    if spec.version:
        return HARNESSES[spec.name](spec.version, model_config, cache)
    from fairtrial.agents.minimal import MinimalAgent

    return MinimalAgent(model_config)
