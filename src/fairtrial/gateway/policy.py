"""What a request may not ask for: anything that would have the provider reach out, run code, or use another model.

Tools are allowed by name, so a kind that is not known here is refused. Keys are compared without case or underscores,
as some servers read them.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from fairtrial.gateway.protocols import Json, Route

_CLIENT_TOOLS = re.compile(
    r"function|custom|namespace|local_shell|shell|apply_patch|computer(_use_preview)?|tool_search"
    r"|(bash|text_editor|computer|computer_toolset|memory|wait)_\d+|tool_search_tool_\w+"
)
_SERVER_TYPES = re.compile(
    r"web_?(search|fetch)|file_search|x_search|code_(execution|interpreter)|^mcp($|_toolset)|image_generation"
    r"|^container_|^advisor|^openrouter:",
    re.IGNORECASE,
)
_SERVER_KEYS = re.compile(
    r"websearch|webfetch|googlesearch|urlcontext|codeexecution|mcpserver|searchparameters|(enable|force)search"
    r"|^(plugins|datasources|container|cachedcontent|vectorstoreids)$"
)
_ELSEWHERE = frozenset(
    "models fallbacks contextwindowfallbacks contentpolicyfallbacks preset prompt background agentid apibase baseurl"
    " apikey customllmprovider userconfig modellist litellmparams extrabody extraheaders mockresponse".split()
)
"""At the top of a request, these choose another model or server, or settings that are stored out of our sight."""
_ADDRESS_KEYS = re.compile(r"(url|uri|filedata|fileid)$")
_ADDRESS = re.compile(r"(?!data:).{0,40}?(://|:[^/])|//", re.IGNORECASE | re.DOTALL)
_SCHEMAS = frozenset(
    "parameters inputschema inputexamples outputschema parametersjsonschema responseschema responsejsonschema"
    " schema".split()
)


def objection(route: Route, body: Json, model: str) -> str | None:
    """Why the request must not be sent on, if there is a reason."""
    if (asked := route.model or body.get("model")) != model:
        return f"this trial may call only {model}, not {str(asked)[:100]}"
    for key, value in body.items():
        if _plain(key) in _ELSEWHERE and value:
            return f'"{key}" could lead to another model or to tools at the provider'
    if found := next(_reaching_out(body, model), None):
        return f"{found[:200]} would run at the provider, outside the sandbox"
    return None


@lru_cache(4096)
def _plain(key: str) -> str:
    return key.lower().replace("_", "")


def _reaching_out(body: Json, model: str) -> Iterator[str]:
    pending: list[tuple[str, Any]] = [("", body)]
    while pending:
        parent, node = pending.pop()
        if isinstance(node, list):
            pending += [(parent, each) for each in node]
        elif isinstance(node, str):
            if _ADDRESS_KEYS.search(parent) and _ADDRESS.match(node):
                yield f"fetching {node}"
            elif parent == "type" and _SERVER_TYPES.search(node):
                yield f"the tool {node}"
            elif parent == "model" and node.removeprefix("models/") != model:
                yield f"the model {node}"
        elif isinstance(node, dict):
            if parent in ("tools", "definition") and (kind := _server_tool(node)):
                yield f"the tool {kind}"
            for key, value in node.items():
                name = _plain(key)
                if _SERVER_KEYS.search(name) and value not in (None, False, []):
                    yield f"the tool {key}"
                elif not _is_data(parent, node, name):
                    pending.append((name, value))
        if parent == "tools" and not isinstance(node, list | dict | None):
            yield f"the tool {node}"


def _server_tool(tool: Json) -> str | None:
    kinds = [value for key, value in tool.items() if _plain(key) == "type" and value is not None]
    if not kinds:  # Anthropic's own functions need no type, and Gemini names a tool by its key.
        is_function = "name" in tool and "input_schema" in tool
        return None if is_function else next((key for key in tool if _plain(key) != "functiondeclarations"), None)
    return next((str(kind) for kind in kinds if not _CLIENT_TOOLS.fullmatch(str(kind))), None)


def _is_data(parent: str, holder: Json, name: str) -> bool:
    """A function's schema, arguments and results are the agent's own data, where any word may stand."""
    if name in _SCHEMAS:
        return parent != ""
    if name in ("input", "arguments"):
        return parent in ("content", "input") and holder.get("type") in ("tool_use", "tool_search_call")
    return (parent, name) in (
        ("functioncall", "args"),
        ("functionresponse", "response"),
        ("functiondeclarations", "response"),
    )
