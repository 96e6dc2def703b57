"""The inference paths of the four protocols, and the parts of a request that the gateway reads or sets."""

import re
from dataclasses import dataclass
from typing import Any

from fairtrial.records.ledger import Effort, Protocol

Json = dict[str, Any]

_PATHS: dict[str, tuple[Protocol, bool]] = {
    "/v1/messages": ("messages", True),
    "/v1/messages/count_tokens": ("messages", False),
    "/v1/responses": ("responses", True),
    "/v1/responses/compact": ("responses", True),
    "/v1/responses/input_tokens": ("responses", False),
    "/v1/chat/completions": ("chat", True),
}
_GEMINI_PATH = re.compile(r"/v1beta/models/(.+):(generateContent|streamGenerateContent|countTokens)")
# Gemini 2 takes a number of tokens in place of a level. These are the ones that Google maps OpenAI's levels to.
_GEMINI_BUDGETS = {"none": 0, "minimal": 1024, "low": 1024, "medium": 8192}
_GEMINI_HIGHEST_BUDGET = 24576


@dataclass(frozen=True)
class Route:
    path: str
    protocol: Protocol
    generates: bool
    """False for counting tokens, which is free, and which a server need not offer."""
    model: str | None = None
    """Where the path names it."""


def find_route(path: str) -> Route | None:
    if path in _PATHS:
        return Route(path, *_PATHS[path])
    match = _GEMINI_PATH.fullmatch(path)
    return Route(path, "gemini", match[2] != "countTokens", match[1]) if match else None


def settle_request(route: Route, body: Json, temperature: float | None, effort: Effort | None) -> None:
    """Set the run's sampling over the harness's own, so that it holds for every harness and every call."""
    if not route.generates or route.path.endswith("/compact"):
        return
    settings = _table(body, "generationConfig") if route.protocol == "gemini" else body
    if route.protocol == "chat" and body.get("stream"):
        _table(body, "stream_options")["include_usage"] = True
    if temperature is not None:
        settings["temperature"] = temperature
    if not effort:
        return
    if route.protocol == "chat":
        body["reasoning_effort"] = effort
    elif route.protocol == "responses":
        _table(body, "reasoning")["effort"] = effort
    elif route.protocol == "gemini":
        thinking = _table(settings, "thinkingConfig")
        for name in ("thinkingBudget", "thinkingLevel"):
            thinking.pop(name, None)
        if "gemini-2" in str(route.model):
            thinking["thinkingBudget"] = _GEMINI_BUDGETS.get(effort, _GEMINI_HIGHEST_BUDGET)
        else:
            thinking["thinkingLevel"] = effort.upper()
    else:
        _table(body, "output_config")["effort"] = effort


def _table(parent: Json, name: str) -> Json:
    table: Json = parent[name] if isinstance(parent.get(name), dict) else {}
    parent[name] = table
    return table


def error_body(status: int, message: str) -> Json:
    """One shape that the clients of all four protocols can read."""
    kind = {401: "authentication_error", 404: "not_found_error", 502: "api_error"}.get(status, "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "code": status, "message": f"fairtrial gateway: {message}"}}
