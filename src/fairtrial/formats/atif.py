"""Writing transcripts in Harbor's Agent Trajectory Interchange Format."""

import json
from datetime import UTC, datetime
from typing import Any, Literal

from fairtrial.records.base import Record
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.trial import Usage

SCHEMA_VERSION = "ATIF-v1.7"


class ToolUse(Record):
    call_id: str
    name: str
    arguments: dict[str, Any]
    output: str


class Transcript:
    """Steps are added as they happen, so that a trial that is cut short still has those so far."""

    def __init__(self, agent: AgentInfo, session_id: str) -> None:
        self._agent = agent
        self._session_id = session_id
        self._steps: list[dict[str, Any]] = []
        self.usage: Usage | None = None

    def say(self, source: Literal["system", "user"], message: str) -> None:
        self._add(source, message, {})

    def act(
        self,
        message: str,
        tools: list[ToolUse],
        *,
        usage: Usage | None = None,
        model: str | None = None,
        reasoning: str | None = None,
    ) -> None:
        """One turn of the agent; without `usage`, no model was called for it."""
        fields: dict[str, Any] = {"llm_call_count": 1 if usage else 0, "model_name": model}
        if usage:
            self.usage = self.usage + usage if self.usage else usage
            fields |= {"metrics": _metrics(usage, ""), "reasoning_content": reasoning}
        if tools:
            fields["tool_calls"] = [
                {"tool_call_id": use.call_id, "function_name": use.name, "arguments": use.arguments} for use in tools
            ]
            fields["observation"] = {"results": [{"source_call_id": u.call_id, "content": u.output} for u in tools]}
        self._add("agent", message, fields)

    def to_json(self) -> bytes:
        agent = self._agent
        extra = {"scripted": agent.scripted, "digest": agent.digest}
        document = {
            "schema_version": SCHEMA_VERSION,
            "session_id": self._session_id,
            "agent": _present(
                {"name": agent.name, "version": agent.version, "model_name": agent.model, "extra": extra}
            ),
            "steps": self._steps,
            "final_metrics": {
                "total_steps": len(self._steps),
                **(_metrics(self.usage, "total_") if self.usage else {}),
            },
        }
        return json.dumps(document, indent=1).encode()

    def _add(self, source: str, message: str, fields: dict[str, Any]) -> None:
        step = {"step_id": len(self._steps) + 1, "timestamp": datetime.now(UTC).isoformat(), "source": source}
        self._steps.append({**step, "message": message, **_present(fields)})


def _metrics(usage: Usage, prefix: str) -> dict[str, Any]:
    return _present(
        {
            f"{prefix}prompt_tokens": usage.input_tokens,
            f"{prefix}cached_tokens": usage.cached_tokens,
            f"{prefix}completion_tokens": usage.output_tokens,
            f"{prefix}cost_usd": usage.cost_usd,
        }
    )


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}
