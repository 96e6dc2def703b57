"""Writing transcripts in Harbor's Agent Trajectory Interchange Format."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from fairtrial.agents.logs.commands import shell_commands
from fairtrial.records.ledger import Tokens, Usage
from fairtrial.records.provenance import AgentInfo

SCHEMA_VERSION = "ATIF-v1.7"
_DEEPEST = 50
When = datetime | Literal["now"] | None


@dataclass
class ToolUse:
    call_id: str
    name: str
    arguments: dict[str, Any]
    output: str | None = None


class TranscriptWriter:
    """Steps are added as they happen, so that a trial that is cut short still has those so far."""

    def __init__(self, agent: AgentInfo, session_id: str) -> None:
        self._agent = agent
        self._session_id = session_id
        self._steps: list[dict[str, Any]] = []
        self.is_unread = False
        """The agent keeps a log of its own, and nothing could be read from it."""

    def say(self, source: Literal["system", "user"], message: str, at: When = "now") -> None:
        self._add(source, message, at, {})

    def summarise(self, summary: str, at: When = "now") -> None:
        """The conversation so far was replaced by a summary."""
        self._add(
            "system", summary, at, {"extra": {"context_management": {"type": "compaction", "boundary": "replace"}}}
        )

    def act(
        self,
        message: str,
        tools: list[ToolUse],
        *,
        tokens: Tokens | None = None,
        model: str | None = None,
        reasoning: str | None = None,
        at: When = "now",
        subagent: str | None = None,
        seen: Sequence[str] = (),
    ) -> None:
        """One turn of the agent; without `tokens`, no model was called for it. `seen` is output of no one call."""
        fields: dict[str, Any] = {"llm_call_count": 1 if tokens else 0, "model_name": model}
        if tokens:
            fields |= {"metrics": _metrics(tokens, "") or None, "reasoning_content": reasoning or None}
        if tools:
            fields["tool_calls"] = [_call(use) for use in tools]
        results = [{"source_call_id": use.call_id, "content": use.output} for use in tools if use.output is not None]
        if results := results + [{"content": each} for each in seen]:
            fields["observation"] = {"results": results}
        self._add("agent", message, at, fields | {"extra": {"subagent": subagent} if subagent else None})

    def adopt(self, steps: list[dict[str, Any]]) -> None:
        """The steps of an agent that writes ATIF itself."""
        self._steps += [{**each, "step_id": number} for number, each in enumerate(steps, len(self._steps) + 1)]

    def counts(self) -> dict[str, int | None]:
        turns = [each for each in self._steps if each["source"] == "agent"]
        counts = {
            "steps": len(turns),
            "tool_calls": sum(len(each.get("tool_calls") or ()) for each in turns),
            "summarisations": sum("context_management" in (each.get("extra") or {}) for each in self._steps),
        }
        return {name: None if self.is_unread else count for name, count in counts.items()}

    def to_json(self, usage: Usage | None) -> bytes:
        """`usage` is the ledger's, which also has the calls that an agent leaves out of its log."""
        agent = self._agent
        extra = {"scripted": agent.scripted, "digest": agent.digest}
        totals = _present({**_metrics(usage, "total_"), "total_cost_usd": usage.cost_usd}) if usage else {}
        document = {
            "schema_version": SCHEMA_VERSION,
            "session_id": self._session_id,
            "agent": _present(
                {"name": agent.name, "version": agent.version or "unknown", "model_name": agent.model, "extra": extra}
            ),
            "steps": self._steps,
            "final_metrics": {"total_steps": len(self._steps), **totals},
        }
        # Half of a surrogate pair, as a cut in a JavaScript string leaves it, is not JSON to a strict reader.
        return json.dumps(document, indent=1, ensure_ascii=False).encode(errors="replace")

    def _add(self, source: str, message: str, at: When, fields: dict[str, Any]) -> None:
        moment = datetime.now(UTC) if at == "now" else at
        step = {"step_id": len(self._steps) + 1, "timestamp": moment and moment.isoformat(), "source": source}
        self._steps.append(_present({**step, "message": message, **fields}))


def _call(use: ToolUse) -> dict[str, Any]:
    """Shell commands that are not simply the argument `command` are spelled out beside the arguments."""
    call = {"tool_call_id": use.call_id, "function_name": use.name, "arguments": (arguments := _shallow(use.arguments))}
    commands = shell_commands(arguments)
    return call if commands in ([], [arguments.get("command")]) else {**call, "extra": {"commands": commands}}


def _shallow(value: Any, room: int = _DEEPEST) -> Any:
    """An agent chooses its arguments, and must not be able to choose ones that cannot be written or read back."""
    if isinstance(value, dict | list) and not room:
        return "[nested too deeply]"
    if isinstance(value, dict):
        return {name: _shallow(each, room - 1) for name, each in value.items()}
    if isinstance(value, list):
        return [_shallow(each, room - 1) for each in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _metrics(tokens: Tokens, prefix: str) -> dict[str, Any]:
    more = _present({"cache_write_tokens": tokens.cache_write_tokens, "reasoning_tokens": tokens.reasoning_tokens})
    return _present(
        {
            f"{prefix}prompt_tokens": tokens.input_tokens,
            f"{prefix}cached_tokens": tokens.cache_read_tokens,
            f"{prefix}completion_tokens": tokens.output_tokens,
            "extra": more or None,
        }
    )


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}
