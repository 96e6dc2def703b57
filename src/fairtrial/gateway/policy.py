"""Deciding which requests to refuse: any that would have the provider fetch something, run code or use another model.

Tools are allowed by name, so a kind of tool that is not known here is refused. Keys are compared without case or
underscores, because some servers read them that way.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from fairtrial.gateway.protocols import Json, Route

# The types of tool that the agent itself runs, inside the sandbox. Only these are allowed.
_CLIENT_TOOLS = re.compile(
    r"function|custom|namespace|local_shell|shell|apply_patch|computer(_use_preview)?|tool_search"
    r"|(bash|text_editor|computer|computer_toolset|memory|wait)_\d+|tool_search_tool_\w+"
)
# Values of `type`, anywhere in a request, that name a tool that the provider runs.
_SERVER_TYPES = re.compile(
    r"web_?(search|fetch)|file_search|x_search|code_(execution|interpreter)|^mcp($|_toolset)|image_generation"
    r"|^container_|^advisor|^openrouter:",
    re.IGNORECASE,
)
# Keys, once normalised, that switch on a tool or a data source at the provider.
_SERVER_KEYS = re.compile(
    r"websearch|webfetch|googlesearch|urlcontext|codeexecution|mcpserver|searchparameters|(enable|force)search"
    r"|^(plugins|datasources|container|cachedcontent|vectorstoreids)$"
)
_ROUTING_KEYS = frozenset(
    "models fallbacks contextwindowfallbacks contentpolicyfallbacks preset prompt background agentid apibase baseurl"
    " apikey customllmprovider userconfig modellist litellmparams extrabody extraheaders mockresponse".split()
)
"""Top-level keys that are refused: they pick another model or server, or use stored settings that we cannot check."""
_ADDRESS_KEYS = re.compile(r"(url|uri|filedata|fileid)$")
# A value that a provider could fetch: one with a scheme other than `data:`, or one that begins with `//`.
_ADDRESS = re.compile(r"(?!data:).{0,40}?(://|:[^/])|//", re.IGNORECASE | re.DOTALL)
_SCHEMA_KEYS = frozenset(
    "parameters inputschema inputexamples outputschema parametersjsonschema responseschema responsejsonschema"
    " schema".split()
)


def refusal_reason(route: Route, body: Json, model: str) -> str | None:
    """Return why a request must not be sent to the provider, or None if it may be."""
    asked = route.model or body.get("model")
    if asked != model:
        return f"this trial may call only {model}, not {str(asked)[:100]}"
    for key, value in body.items():
        if _normalise_key(key) in _ROUTING_KEYS and value:
            return f'"{key}" could lead to another model or to tools at the provider'
    action = next(_provider_side_actions(body, model), None)
    if action:
        return f"{action[:200]} would run at the provider, outside the sandbox"
    return None


@lru_cache(4096)
def _normalise_key(key: str) -> str:
    return key.lower().replace("_", "")


def _provider_side_actions(body: Json, model: str) -> Iterator[str]:
    """Yield a description of each fetch, provider-side tool or other model that a request asks for, at any depth."""
    pending: list[tuple[str, Any]] = [("", body)]
    while pending:
        parent, node = pending.pop()
        if isinstance(node, list):
            pending += [(parent, item) for item in node]
        elif isinstance(node, str):
            if _ADDRESS_KEYS.search(parent) and _ADDRESS.match(node):
                yield f"fetching {node}"
            elif parent == "type" and _SERVER_TYPES.search(node):
                yield f"the tool {node}"
            elif parent == "model" and node.removeprefix("models/") != model:
                yield f"the model {node}"
        elif isinstance(node, dict):
            if parent in ("tools", "definition"):
                kind = _server_tool(node)
                if kind:
                    yield f"the tool {kind}"
            for key, value in node.items():
                name = _normalise_key(key)
                if _SERVER_KEYS.search(name) and value not in (None, False, []):
                    yield f"the tool {key}"
                elif not _is_agent_data(parent, node, name):
                    pending.append((name, value))
        if parent == "tools" and not isinstance(node, list | dict | None):
            yield f"the tool {node}"


def _server_tool(tool: Json) -> str | None:
    """Return the kind of a declared tool that the provider may run, or None for a tool that the agent runs itself."""
    kinds = [value for key, value in tool.items() if _normalise_key(key) == "type" and value is not None]
    if not kinds:  # Anthropic's own functions need no type, and Gemini names a tool by its key.
        if "name" in tool and "input_schema" in tool:
            return None
        return next((key for key in tool if _normalise_key(key) != "functiondeclarations"), None)
    return next((str(kind) for kind in kinds if not _CLIENT_TOOLS.fullmatch(str(kind))), None)


def _is_agent_data(parent: str, holder: Json, name: str) -> bool:
    """Return whether a key holds a function's schema, arguments or results, which may contain any word or URL."""
    if name in _SCHEMA_KEYS:
        return parent != ""
    if name in ("input", "arguments"):
        return parent in ("content", "input") and holder.get("type") in ("tool_use", "tool_search_call")
    return (parent, name) in (
        ("functioncall", "args"),
        ("functionresponse", "response"),
        ("functiondeclarations", "response"),
    )
