"""Reading a reply after it has passed: whether it was whole, from which model, and at what usage."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from fairtrial.gateway.protocols import Json
from fairtrial.records.ledger import Protocol, Tokens

_EVENTS_AT_EACH_END = 8
# Inside a JSON string a quote is escaped, so a model's own words cannot match.
_USED_TOOL = re.compile(
    rb'"type": ?"(web_(?:search|fetch)_(?:call|tool_result)|code_interpreter_call|mcp_call|url_citation)"'
    rb'|"(webSearchQueries|urlContextMetadata|codeExecutionResult|search_results|executed_tools)": ?[\[{]\s*["{]'
)


@dataclass
class Reply:
    is_whole: bool = False
    error: str | None = None
    model: str | None = None
    tokens: Tokens = field(default_factory=Tokens)
    hour_cache_tokens: int | None = None
    """Of the cache writes, those kept for an hour, which cost more."""
    stated_cost: float | None = None
    used_tool: str | None = None


def read_reply(protocol: Protocol, body: bytes, *, streamed: bool) -> Reply:
    reply = Reply()
    usage: Json = {}
    for event in _events(body) if streamed else _documents(body):
        inner = next((event[name] for name in ("response", "message") if isinstance(event.get(name), dict)), event)
        reply.model = _text(inner.get("model") or inner.get("modelVersion")) or reply.model
        reply.is_whole |= _ends(protocol, event, streamed)
        reported = inner.get("usage") or inner.get("usageMetadata") or _at(event, "x_groq", "usage")
        if isinstance(reported, dict):  # Counts are running totals, and a later event may leave some out.
            usage |= {name: value for name, value in reported.items() if value is not None}
        error = inner.get("error") or _at(event, "choices", 0, "error")
        if error or event.get("type") in ("error", "response.failed"):
            reply.error = json.dumps(error or event)
    if usage:
        reply.tokens = _TOKENS[protocol](usage)
        reply.hour_cache_tokens = _count(usage, "cache_creation", "ephemeral_1h_input_tokens")
        reply.stated_cost = usage["cost"] if isinstance(usage.get("cost"), int | float) else None
    if used := _USED_TOOL.search(body):
        reply.used_tool = (used[1] or used[2]).decode()
    return reply


def _events(stream: bytes) -> list[Json]:
    """All that we need is at a stream's two ends. An event with no blank line after it never reached a client."""
    blocks = stream.replace(b"\r\n", b"\n").split(b"\n\n")
    data = [block for block in blocks[:-1] if b"data:" in block]
    data[_EVENTS_AT_EACH_END:-_EVENTS_AT_EACH_END] = []
    texts = [b"\n".join(line[5:] for line in each.split(b"\n") if line.startswith(b"data:")).strip() for each in data]
    events = [event for text in texts for event in ([{"type": "[DONE]"}] if text == b"[DONE]" else _documents(text))]
    return events + _documents(blocks[-1])  # Gemini reports an error in mid-stream as bare JSON.


def _documents(text: bytes) -> list[Json]:
    with suppress(ValueError, RecursionError):
        parsed = json.loads(text)
        return [each for each in (parsed if isinstance(parsed, list) else [parsed]) if isinstance(each, dict)]
    return []


def _ends(protocol: Protocol, event: Json, streamed: bool) -> bool:
    if protocol == "gemini":
        ended = _at(event, "candidates", 0, "finishReason") or _at(event, "promptFeedback", "blockReason")
        return bool(ended or (not streamed and "candidates" in event))
    if not streamed:
        return {"messages": "content", "responses": "output", "chat": "choices"}[protocol] in event
    if protocol == "chat":
        return event.get("type") == "[DONE]" or bool(_at(event, "choices", 0, "finish_reason"))
    return event.get("type") in ("message_stop", "response.completed", "response.incomplete")


def _at(node: Any, *path: str | int) -> Any:
    with suppress(LookupError, TypeError):
        for step in path:
            node = node[step]
        return node
    return None


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _count(node: Any, *path: str) -> int | None:
    value = _at(node, *path)
    return value if type(value) is int and 0 <= value < 1 << 32 else None


def _plus(main: int | None, *parts: int | None) -> int | None:
    return None if main is None else main + sum(each or 0 for each in parts)


def _of_messages(usage: Json) -> Tokens:
    """Here input leaves out what was cached, and the totals leave out a compaction done by the server."""
    iterations = usage["iterations"] if isinstance(usage.get("iterations"), list) else []
    compactions = [each for each in iterations if _at(each, "type") == "compaction"]
    fresh, read, written, output = (
        _plus(_count(usage, name), *(_count(each, name) for each in compactions))
        for name in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
    )
    return Tokens(
        input_tokens=_plus(fresh, read, written),
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=output,
        reasoning_tokens=_count(usage, "output_tokens_details", "thinking_tokens"),
    )


def _of_openai(usage: Json, sent: str, received: str) -> Tokens:
    """The second names are DeepSeek's and LiteLLM's. xAI counts reasoning beside the output, as its total shows."""
    given, output = _count(usage, sent), _count(usage, received)
    reasoning = _count(usage, f"{received}_details", "reasoning_tokens")
    read = _count(usage, f"{sent}_details", "cached_tokens")
    written = _count(usage, f"{sent}_details", "cache_write_tokens")
    is_beside = _count(usage, "total_tokens") == _plus(given, output, reasoning)
    return Tokens(
        input_tokens=given,
        cache_read_tokens=_count(usage, "prompt_cache_hit_tokens") if read is None else read,
        cache_write_tokens=_count(usage, "cache_creation_input_tokens") if written is None else written,
        output_tokens=_plus(output, reasoning) if is_beside else output,
        reasoning_tokens=reasoning,
    )


def _of_gemini(usage: Json) -> Tokens:
    """A count that is zero is left out, and thoughts are counted beside the output."""
    if (given := _count(usage, "promptTokenCount")) is None:
        return Tokens()
    thoughts = _count(usage, "thoughtsTokenCount") or 0
    return Tokens(
        input_tokens=_plus(given, _count(usage, "toolUsePromptTokenCount")),
        cache_read_tokens=_count(usage, "cachedContentTokenCount") or 0,
        output_tokens=_plus(thoughts, _count(usage, "candidatesTokenCount")),
        reasoning_tokens=thoughts,
    )


_TOKENS: dict[Protocol, Callable[[Json], Tokens]] = {
    "messages": _of_messages,
    "responses": lambda usage: _of_openai(usage, "input_tokens", "output_tokens"),
    "chat": lambda usage: _of_openai(usage, "prompt_tokens", "completion_tokens"),
    "gemini": _of_gemini,
}
