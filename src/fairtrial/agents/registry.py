"""From an agent's name to the agent."""

from collections.abc import Callable

from fairtrial.agents.base import Agent
from fairtrial.agents.providers import find_endpoint
from fairtrial.agents.scripted import Nop, Oracle, Script
from fairtrial.errors import InputError
from fairtrial.records.run import AgentSpec

SCRIPT_PREFIX = "script:"


def _minimal(spec: AgentSpec) -> Agent:
    endpoint = find_endpoint(spec)
    from fairtrial.agents.minimal import Minimal

    return Minimal(endpoint, spec.max_turns)


_AGENTS: dict[str, Callable[[AgentSpec], Agent]] = {
    "oracle": lambda _: Oracle(),
    "nop": lambda _: Nop(),
    "minimal": _minimal,
}


def make_agent(spec: AgentSpec, read_artifact: Callable[[str], bytes]) -> Agent:
    if spec.script:
        return Script(spec.name, read_artifact(spec.script))
    if spec.name not in _AGENTS:
        raise InputError(f'there is no agent "{spec.name}"; choose {", ".join(_AGENTS)} or {SCRIPT_PREFIX}FILE')
    return _AGENTS[spec.name](spec)
