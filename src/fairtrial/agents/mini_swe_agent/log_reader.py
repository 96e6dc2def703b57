"""Reading mini-swe-agent's trajectory file, which it rewrites after each step."""

import json
import re
from collections.abc import Mapping

from fairtrial.agents.logs.base import (
    Json,
    JsonDocumentLog,
    LogFormat,
    LoggedTurn,
    ParsedLog,
    skip_malformed,
    string_or_none,
    text_of,
    texts_with_suffix,
)
from fairtrial.records.ledger import Tokens

# A fenced block of shell code, which is how the model gives a command when the harness offers it no tools.
_COMMAND_BLOCK = re.compile(r"(?s)```(?:bash|mswea_bash_command)[^\S\n]*\n(.*?)\n```")


def _is_trajectory(document: Json) -> bool:
    return isinstance(document.get("messages"), list) and ("info" in document or "trajectory_format" in document)


def read(files: Mapping[str, str]) -> ParsedLog:
    """Parse the trajectory among a trial's files. The log is empty if that is missing or broken."""
    with skip_malformed():
        return read_document(json.loads(texts_with_suffix(files, "trajectory.json")[0]))
    return ParsedLog()


def read_document(trajectory: Json) -> ParsedLog:
    """Parse a trajectory: its messages, how it ended, and the patch that it submitted."""
    log = ParsedLog(is_in_order=True)
    for number, message in enumerate(trajectory["messages"]):
        with skip_malformed():
            _read_message(log, number, message)
    with skip_malformed():
        info = trajectory["info"]
        status = info["exit_status"]
        if status:
            log.problem = None if status == "Submitted" else f"it gave up with {status!s:.100}"
        log.add_facts(exit_status=status, version=info.get("mini_version"), task=trajectory.get("instance_id"))
        if status == "Submitted":
            log.add_facts(patch=info.get("submission"))
        log.add_facts(cost_usd=(info.get("model_stats") or {}).get("instance_cost") or None)
        log.add_facts(model=info["config"]["model"]["model_name"])
    return log


def _read_message(log: ParsedLog, number: int, message: Json) -> None:
    extra = message.get("extra") or {}
    role = message.get("role")
    if role == "tool" or message.get("type") == "function_call_output":
        log.add_tool_output(
            message.get("tool_call_id") or message["call_id"], message.get("content", message.get("output"))
        )
    elif role == "assistant":
        _read_chat_reply(log, log.turn(number, extra.get("timestamp")), message, extra.get("response"))
    elif isinstance(message.get("output"), list):
        _read_responses_reply(log, log.turn(number, extra.get("timestamp")), message)
    elif extra.get("response"):  # A reply that the harness could not use is kept inside its error message.
        response = extra["response"]
        _read_chat_reply(log, log.turn(number), response["choices"][0]["message"], response)
    elif role == "user" and log.is_awaiting_output(_command_block_id(log)):
        log.add_tool_output(_command_block_id(log), message["content"])
    elif role in ("user", "system"):
        log.add_message("user" if role == "user" else "system", message["content"])


def _command_block_id(log: ParsedLog) -> str:
    """Make up a tool call id for the latest step's command, which the model wrote in a code block and so has no id."""
    return f"block-{len(log.steps)}"


def _read_chat_reply(log: ParsedLog, turn: LoggedTurn, message: Json, response: Json | None) -> None:
    turn.texts = [text_of(message.get("content"))]
    turn.thoughts = [text_of(message.get("reasoning_content"))]
    for call in message.get("tool_calls") or ():
        log.add_tool_call(turn, call["id"], call["function"]["name"], call["function"]["arguments"])
    if not turn.tools:
        blocks = _COMMAND_BLOCK.findall(turn.texts[0])
        if len(blocks) == 1:
            log.add_tool_call(turn, _command_block_id(log), "bash", {"command": blocks[0]})
    if response:
        _read_usage(turn, response, "prompt_tokens", "completion_tokens")


def _read_responses_reply(log: ParsedLog, turn: LoggedTurn, response: Json) -> None:
    for item in response["output"]:
        if item["type"] == "function_call":
            log.add_tool_call(turn, item["call_id"], item["name"], item["arguments"])
        elif item["type"] == "reasoning":
            turn.thoughts.append(text_of(item.get("summary")))
        else:
            turn.texts.append(text_of(item.get("content")))
    _read_usage(turn, response, "input_tokens", "output_tokens")


def _read_usage(turn: LoggedTurn, response: Json, input_key: str, output_key: str) -> None:
    usage = response["usage"]
    turn.model = string_or_none(response.get("model"))
    input_details = usage.get(f"{input_key}_details") or {}
    output_details = usage.get(f"{output_key}_details") or {}
    turn.tokens = Tokens(
        input_tokens=usage[input_key],
        cache_read_tokens=input_details.get("cached_tokens"),
        cache_write_tokens=input_details.get("cache_creation_tokens"),
        output_tokens=usage[output_key],
        reasoning_tokens=output_details.get("reasoning_tokens"),
    )


LOG_FORMAT = LogFormat(document=JsonDocumentLog(_is_trajectory, read_document))
