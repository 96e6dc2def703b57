"""Our own loop: a model, one shell tool, and nothing else. The model is called from the host, never the sandbox."""

import asyncio
import hashlib
from pathlib import Path

from pydantic_ai import exceptions
from pydantic_ai.direct import model_request
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    SystemPromptPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from fairtrial.agents.base import Assignment, Ending, shortened
from fairtrial.agents.providers import Endpoint
from fairtrial.errors import AccessError, ProviderError
from fairtrial.formats.atif import ToolUse
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.trial import StopReason, Usage
from fairtrial.version import version

SYSTEM_PROMPT = (
    "You are working on a task in a Linux sandbox, through the bash tool. Every call starts a new shell in the working"
    " directory, so a change of directory or variable does not last; files do. Nobody can answer questions. When the"
    " task is done, reply without calling the tool."
)
_TOOL = ToolDefinition(
    name="bash",
    description="Run a shell command, and return its output and exit code.",
    parameters_json_schema={
        "type": "object",
        "properties": {"command": {"type": "string"}},
        "required": ["command"],
        "additionalProperties": False,
    },
)
_COMMAND_TIMEOUT_SEC = 600
_MAX_COMMAND_BYTES = 120_000
_OUTPUT_CHARACTERS = 20_000


class _EndedError(Exception):
    def __init__(self, reason: StopReason, detail: str | None = None) -> None:
        self.ending = Ending(reason, detail=detail)


class Minimal:
    def __init__(self, endpoint: Endpoint, max_turns: int) -> None:
        self._endpoint = endpoint
        self._max_turns = max_turns
        self.secrets = (endpoint.key,) if endpoint.key else ()
        self.info = AgentInfo(
            name="minimal",
            version=version(),
            digest=hashlib.sha256(Path(__file__).read_bytes()).hexdigest(),
            scripted=False,
            model=endpoint.model,
            provider=endpoint.provider,
            base_url=endpoint.base_url,
        )

    def run(self, assignment: Assignment) -> Ending:
        try:
            return asyncio.run(self._loop(assignment))
        except _EndedError as ended:
            return ended.ending

    async def _loop(self, assignment: Assignment) -> Ending:
        assignment.transcript.say("system", SYSTEM_PROMPT)
        assignment.transcript.say("user", assignment.instruction)
        parts: list[ModelRequestPart] = [SystemPromptPart(SYSTEM_PROMPT), UserPromptPart(assignment.instruction)]
        messages: list[ModelMessage] = []
        async with self._endpoint.connect() as model:
            for _ in range(self._max_turns):
                messages.append(ModelRequest(parts))
                messages.append(reply := await _ask(model, messages, assignment))
                uses: list[ToolUse] = []
                try:
                    for call in reply.tool_calls:
                        _use_tool(call, assignment, uses)
                finally:
                    assignment.transcript.act(
                        reply.text or "", uses, usage=_usage(reply), model=reply.model_name, reasoning=reply.thinking
                    )
                if not uses:
                    if reply.finish_reason == "length":
                        return Ending(StopReason.BUDGET, detail="the reply ran out of output tokens")
                    return Ending(StopReason.FINISHED)
                parts = [ToolReturnPart(use.name, use.output, use.call_id) for use in uses]
        return Ending(StopReason.BUDGET, detail=f"it used all {self._max_turns} turns")


async def _ask(model: Model, messages: list[ModelMessage], assignment: Assignment) -> ModelResponse:
    """The provider's own SDK retries, with its own limits."""
    parameters = ModelRequestParameters(function_tools=[_TOOL])
    request = asyncio.ensure_future(model_request(model, messages, model_request_parameters=parameters))
    while not request.done():
        if assignment.cancelled.is_set() or assignment.seconds_left == 0:
            request.cancel()
            await asyncio.wait([request])
            if assignment.cancelled.is_set():
                raise _EndedError(StopReason.CANCELLED)
            if len(messages) == 1:
                raise ProviderError("the model gave no reply at all in the agent's time")
            raise _EndedError(StopReason.TIMEOUT)
        await asyncio.wait([request], timeout=0.1)
    try:
        return request.result()
    except exceptions.ModelContextWindowExceededError as error:
        raise _EndedError(StopReason.BUDGET, "the conversation outgrew the model's context") from error
    except exceptions.ContentFilterError as error:
        raise _EndedError(StopReason.FINISHED, "the model refused") from error
    except Exception as error:
        refused = getattr(error, "status_code", None) in (401, 403, 404)
        raise (AccessError if refused else ProviderError)(f"the model call failed: {str(error)[:500]}") from error


def _use_tool(call: ToolCallPart, assignment: Assignment, uses: list[ToolUse]) -> None:
    try:
        arguments = call.args_as_dict()
    except (ValueError, AssertionError):
        arguments = {"unparsed": call.args}
    command = arguments.get("command")
    ended_by = None
    if call.tool_name != _TOOL.name or not isinstance(command, str):
        output = 'The only tool is bash, and it takes {"command": "..."}.'
    elif "\0" in command or len(command.encode(errors="replace")) > _MAX_COMMAND_BYTES:
        output = f"A command cannot hold NUL or be longer than {_MAX_COMMAND_BYTES} bytes."
    else:
        done = assignment.run(command, timeout_sec=_COMMAND_TIMEOUT_SEC)
        ended_by = done.ended_by
        status = f"ended for its {ended_by} limit" if ended_by else f"exit code {done.code}"
        output = f"{shortened(done.text, _OUTPUT_CHARACTERS)}\n[{status}]"
    uses.append(ToolUse(call_id=call.tool_call_id, name=call.tool_name, arguments=arguments, output=output))
    if ended_by == "disk":
        raise _EndedError(StopReason.RESOURCE_LIMIT)
    if assignment.seconds_left == 0:
        raise _EndedError(StopReason.TIMEOUT)


def _usage(reply: ModelResponse) -> Usage:
    tokens = reply.usage
    if not tokens.has_values():
        return Usage(calls=1)
    try:
        cost = float(reply.cost().total_price)
    except (LookupError, AssertionError):
        cost = None
    return Usage(
        calls=1,
        input_tokens=tokens.input_tokens,
        cached_tokens=tokens.cache_read_tokens,
        output_tokens=tokens.output_tokens,
        cost_usd=cost,
    )
