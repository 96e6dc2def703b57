"""OpenCode: the messages of its database, or else its stream of events, which leaves out subagents."""

from collections.abc import Mapping

from fairtrial.agents.logs.base import (
    OUTPUT,
    Json,
    LoggedSummary,
    LoggedTurn,
    ParsedLog,
    moment,
    name_of,
    records,
    text_of,
    tolerant,
    with_suffix,
)
from fairtrial.records.ledger import Tokens


def read(files: Mapping[str, str]) -> ParsedLog:
    """A line of a `.jsonl` file is a message as `opencode export` gives it, with its session's `parentID` added."""
    account = ParsedLog()
    for message in records(with_suffix(files, ".jsonl")):
        with tolerant():
            _message(account, message)
    has_messages = bool(account.turns)
    for event in records([files.get(OUTPUT, "")]):
        with tolerant():
            if event["type"] == "error":
                account.problem = f"it reported: {event['error']!s:.300}"
                continue
            part = event["part"]
            if part["type"] == "step-finish" and part["reason"] != "tool-calls":
                account.problem = None
            if not has_messages and not part.get("synthetic"):
                _part(account, account.turn(part["messageID"], event.get("timestamp")), part)
    return account


def _message(account: ParsedLog, message: Json) -> None:
    info, parts = message["info"], message["parts"]
    at = info["time"]["created"]
    if info["role"] == "user" and not message.get("parentID"):
        account.told("user", [each for each in parts if each["type"] == "text"], at)
    if info["role"] != "assistant" or not parts:
        return
    if info.get("summary"):
        account.steps.append(LoggedSummary(moment(at), text_of([each for each in parts if each["type"] == "text"])))
        return
    turn = account.turn(info["id"], at)
    turn.model = name_of(info.get("modelID"))
    turn.subagent = name_of(info["sessionID"]) if message.get("parentID") else None
    for part in parts:
        _part(account, turn, part)


def _part(account: ParsedLog, turn: LoggedTurn, part: Json) -> None:
    if part["type"] in ("text", "reasoning"):
        (turn.texts if part["type"] == "text" else turn.thoughts).append(text_of(part))
    elif part["type"] == "tool":
        state = part["state"]
        account.call(turn, part["callID"], part["tool"], state.get("input", {}))
        account.answer(part["callID"], state.get("output", state.get("error")))
    elif part["type"] == "step-finish":
        if part.get("cost"):  # It writes 0 for a model that it has no price for.
            account.note(cost_usd=account.facts.get("cost_usd", 0) + part["cost"])
        tokens, cache = part["tokens"], part["tokens"]["cache"]
        turn.tokens = Tokens(
            input_tokens=tokens["input"] + cache["read"] + cache["write"],
            cache_read_tokens=cache["read"],
            cache_write_tokens=cache["write"],
            output_tokens=tokens["output"] + tokens["reasoning"],
            reasoning_tokens=tokens["reasoning"],
        )
