"""Gemini CLI: its session files, where a reply is written again whenever it changes, or else its stream of events."""

from collections.abc import Mapping
from urllib.parse import unquote

from fairtrial.agents.logs.base import (
    OUTPUT,
    Json,
    LoggedSummary,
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
    account = ParsedLog()
    for session in with_suffix(files, ".jsonl"):
        _read_session(account, session)
    has_session, replies = bool(account.turns), 0
    for event in records([files.get(OUTPUT, "")]):
        with tolerant():
            kind, at = event["type"], event.get("timestamp")
            if kind == "result":
                account.problem = None if event["status"] == "success" else f"it reported: {event['error']!s:.300}"
                stats = event["stats"]
                counts = {name: stats[name] for name in ("input_tokens", "output_tokens")}
                account.note(tokens=None if has_session else Tokens(**counts, cache_read_tokens=stats.get("cached")))
            elif kind == "init":
                account.note(model=event.get("model"))
            elif has_session:
                continue
            elif kind == "tool_use":
                account.call(account.turn(replies, at), event["tool_id"], event["tool_name"], event["parameters"])
            elif kind == "tool_result":
                replies += 1
                account.answer(event["tool_id"], event.get("output") or (event.get("error") or {}).get("message", ""))
            elif kind == "message" and event["role"] == "assistant":
                turn = account.turn(replies, at)
                turn.texts = ["".join([*turn.texts, text_of(event["content"])])]
            elif kind == "message":
                account.told("user", event["content"], at)
    return account


def _read_session(account: ParsedLog, text: str) -> None:
    latest: dict[str, Json] = {}
    subagent = None
    for record in records([text]):
        with tolerant():
            subagent = name_of(record.get("sessionId")) if record.get("kind") == "subagent" else subagent
            latest[record["id"]] = record
    names_models = any(each.get("model") for each in latest.values())
    for record in latest.values():
        with tolerant():
            # Among replies that name their model, one that does not is history written again.
            if record["type"] == "gemini" and (record.get("model") or not names_models):
                _reply(account, record, subagent)
            elif record["type"] == "user" and "<state_snapshot>" in (summary := text_of(record["content"])):
                account.steps.append(LoggedSummary(moment(record.get("timestamp")), summary))
            elif record["type"] == "user" and not subagent and "functionResponse" not in str(record["content"]):
                account.told("user", record["content"], record.get("timestamp"))


def _reply(account: ParsedLog, record: Json, subagent: str | None) -> None:
    turn = account.turn(record["id"], record.get("timestamp"))
    turn.model, turn.subagent = unquote(record.get("model") or "") or None, subagent
    turn.texts = [text_of(record.get("content"))]
    turn.thoughts = [f"{each['subject']}: {each['description']}" for each in record.get("thoughts") or ()]
    for call in record.get("toolCalls") or ():
        account.call(turn, call["id"], call["name"], call["args"])
        for part in call.get("result") or ():
            if response := part.get("functionResponse", {}).get("response"):
                account.answer(call["id"], response.get("output", response.get("error")))
    tokens = record["tokens"]
    turn.tokens = Tokens(
        input_tokens=tokens["input"] + tokens["tool"],
        cache_read_tokens=tokens["cached"],
        output_tokens=tokens["output"] + tokens["thoughts"],
        reasoning_tokens=tokens["thoughts"],
    )
