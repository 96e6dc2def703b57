"""mini-swe-agent: its trajectory file, which it writes again after each step."""

import json
from collections.abc import Mapping

from fairtrial.formats.native.base import Account, Json, Turn, name_of, text_of, tolerant, with_suffix
from fairtrial.records.ledger import Tokens


def read(files: Mapping[str, str]) -> Account:
    account = Account()
    with tolerant():
        trajectory = json.loads(with_suffix(files, "trajectory.json")[0])
        for number, message in enumerate(trajectory["messages"]):
            with tolerant():
                extra = message.get("extra") or {}
                if message["role"] == "tool":
                    account.answer(message["tool_call_id"], message["content"])
                elif message["role"] == "assistant":
                    _reply(account, account.turn(number, extra.get("timestamp")), message, extra.get("response"))
                elif response := extra.get("response"):  # A reply that it could not use is kept with its complaint.
                    _reply(account, account.turn(number), response["choices"][0]["message"], response)
        if status := trajectory["info"]["exit_status"]:
            account.problem = None if status == "Submitted" else f"it gave up with {status!s:.100}"
    return account


def _reply(account: Account, turn: Turn, message: Json, response: Json | None) -> None:
    turn.texts, turn.thoughts = [text_of(message.get("content"))], [text_of(message.get("reasoning_content"))]
    for call in message.get("tool_calls") or ():
        account.call(turn, call["id"], call["function"]["name"], call["function"]["arguments"])
    if not response:
        return
    turn.model, usage = name_of(response.get("model")), response["usage"]
    given, made = usage.get("prompt_tokens_details") or {}, usage.get("completion_tokens_details") or {}
    turn.tokens = Tokens(
        input_tokens=usage["prompt_tokens"],
        cache_read_tokens=given.get("cached_tokens"),
        cache_write_tokens=given.get("cache_creation_tokens"),
        output_tokens=usage["completion_tokens"],
        reasoning_tokens=made.get("reasoning_tokens"),
    )
