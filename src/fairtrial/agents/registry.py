"""From an agent's name to the agent."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

from fairtrial.agents.base import Agent
from fairtrial.agents.harnesses.base import Harness, Installable
from fairtrial.agents.harnesses.claude_code import ClaudeCode
from fairtrial.agents.harnesses.codex import Codex
from fairtrial.agents.harnesses.gemini import Gemini
from fairtrial.agents.harnesses.mini_swe_agent import MiniSweAgent
from fairtrial.agents.harnesses.opencode import OpenCode
from fairtrial.agents.harnesses.terminus import Terminus
from fairtrial.agents.plugin import Plugin, load_class
from fairtrial.agents.predictions import Predictions
from fairtrial.agents.scripted import Nop, Oracle, Script
from fairtrial.errors import InputError
from fairtrial.gateway.providers import find_endpoint
from fairtrial.gateway.terms import Terms
from fairtrial.records.ledger import Protocol
from fairtrial.records.run import AgentSpec

SCRIPT_PREFIX = "script:"
MINIMAL = "minimal"
SCRIPTED: dict[str, Callable[[], Agent]] = {"oracle": Oracle, "nop": Nop}
HARNESSES: dict[str, type[Installable]] = {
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


def find_terms(spec: AgentSpec) -> Terms | None:
    """All that can be checked of an agent without installing it."""
    if spec.script or spec.predictions or spec.name in SCRIPTED:
        return None
    harness = HARNESSES.get(spec.name)
    if harness and issubclass(harness, Harness) and sys.platform != "linux":
        raise InputError(f"{spec.name} runs inside the sandbox, which it can only where fairtrial runs on Linux")
    if is_plugin(spec.name) and load_class(spec.name) and not spec.model:
        return None
    return Terms(find_endpoint(spec, harness.protocols if harness else _EVERY_PROTOCOL), spec.settings)


def make_agent(spec: AgentSpec, terms: Terms | None, read_artifact: Callable[[str], bytes], cache: Path) -> Agent:
    if spec.predictions:
        return Predictions(read_artifact(spec.predictions), spec.model)
    if spec.script:
        return Script(spec.name, read_artifact(spec.script))
    if spec.name in SCRIPTED:
        return SCRIPTED[spec.name]()
    if is_plugin(spec.name):
        return Plugin(spec.name, terms)
    assert terms
    if spec.version:
        return HARNESSES[spec.name](spec.version, terms, cache)
    from fairtrial.agents.minimal import Minimal

    return Minimal(terms)
