"""mini-swe-agent: its trajectory file, which it writes again after each step."""

import json
import re
from collections.abc import Mapping

from fairtrial.agents.logs.base import Json, LoggedTurn, ParsedLog, name_of, text_of, tolerant, with_suffix
from fairtrial.records.ledger import Tokens

_BLOCK = re.compile(r"(?s)```(?:bash|mswea_bash_command)[^\S\n]*\n(.*?)\n```")


def read(files: Mapping[str, str]) -> ParsedLog:
    with tolerant():
        return read_document(json.loads(with_suffix(files, "trajectory.json")[0]))
    return ParsedLog()


def read_document(trajectory: Json) -> ParsedLog:
    account = ParsedLog(is_in_order=True)
    for number, message in enumerate(trajectory["messages"]):
        with tolerant():
            _message(account, number, message)
    with tolerant():
        info = trajectory["info"]
        if status := info["exit_status"]:
            account.problem = None if status == "Submitted" else f"it gave up with {status!s:.100}"
        account.note(exit_status=status, version=info.get("mini_version"), task=trajectory.get("instance_id"))
        account.note(patch=info.get("submission") if status == "Submitted" else None)
        account.note(cost_usd=(info.get("model_stats") or {}).get("instance_cost") or None)
        account.note(model=info["config"]["model"]["model_name"])
    return account


def _message(account: ParsedLog, number: int, message: Json) -> None:
    extra, role = message.get("extra") or {}, message.get("role")
    if role == "tool" or message.get("type") == "function_call_output":
        account.answer(message.get("tool_call_id") or message["call_id"], message.get("content", message.get("output")))
    elif role == "assistant":
        _reply(account, account.turn(number, extra.get("timestamp")), message, extra.get("response"))
    elif isinstance(message.get("output"), list):
        _response(account, account.turn(number, extra.get("timestamp")), message)
    elif response := extra.get("response"):  # A reply that it could not use is kept with its complaint.
        _reply(account, account.turn(number), response["choices"][0]["message"], response)
    elif role == "user" and account.awaits(block := f"block-{len(account.steps)}"):
        account.answer(block, message["content"])
    elif role in ("user", "system"):
        account.told("user" if role == "user" else "system", message["content"])


def _reply(account: ParsedLog, turn: LoggedTurn, message: Json, response: Json | None) -> None:
    turn.texts, turn.thoughts = [text_of(message.get("content"))], [text_of(message.get("reasoning_content"))]
    for call in message.get("tool_calls") or ():
        account.call(turn, call["id"], call["function"]["name"], call["function"]["arguments"])
    if not turn.tools and len(blocks := _BLOCK.findall(turn.texts[0])) == 1:  # As it works without tool calls.
        account.call(turn, f"block-{len(account.steps)}", "bash", {"command": blocks[0]})
    if response:
        _count(turn, response, "prompt_tokens", "completion_tokens")


def _response(account: ParsedLog, turn: LoggedTurn, response: Json) -> None:
    for item in response["output"]:
        if item["type"] == "function_call":
            account.call(turn, item["call_id"], item["name"], item["arguments"])
        elif item["type"] == "reasoning":
            turn.thoughts.append(text_of(item.get("summary")))
        else:
            turn.texts.append(text_of(item.get("content")))
    _count(turn, response, "input_tokens", "output_tokens")


def _count(turn: LoggedTurn, response: Json, sent: str, received: str) -> None:
    turn.model, usage = name_of(response.get("model")), response["usage"]
    given, made = usage.get(f"{sent}_details") or {}, usage.get(f"{received}_details") or {}
    turn.tokens = Tokens(
        input_tokens=usage[sent],
        cache_read_tokens=given.get("cached_tokens"),
        cache_write_tokens=given.get("cache_creation_tokens"),
        output_tokens=usage[received],
        reasoning_tokens=made.get("reasoning_tokens"),
    )
