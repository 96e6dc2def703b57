"""Codex: its rollout files, or without them its stream of events, which does not say where one reply ends."""

from collections.abc import Mapping
from itertools import count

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
    account = ParsedLog()
    for number, rollout in enumerate(with_suffix(files, ".jsonl")):
        _read_rollout(account, rollout, number)
    has_rollout, replies = bool(account.turns), 0
    for event in records([files.get(OUTPUT, "")]):
        with tolerant():
            if event["type"] == "turn.completed":
                account.problem = None
                account.note(tokens=_tokens(event["usage"]))
            elif event["type"] == "turn.failed":
                account.problem = f"it reported: {text_of(event['error']['message'])[:300]}"
            elif event["type"] == "item.completed" and not has_rollout and event["item"]["type"] != "error":
                turn = account.turn(replies)
                _shown_item(account, turn, event["item"])
                replies += bool(turn.tools)
    return account


def _read_rollout(account: ParsedLog, text: str, number: int) -> None:
    replies = count()
    reply, model, subagent = next(replies), None, None
    for record in records([text]):
        with tolerant():
            kind, item, at = record["type"], record["payload"], record.get("timestamp")
            if kind == "session_meta" and isinstance(item.get("source"), dict):
                subagent = name_of(item["id"])
            elif kind == "session_meta":
                account.note(version=item.get("cli_version"))
            elif kind == "event_msg" and item["type"] == "token_count" and not subagent:
                account.note(tokens=_tokens(item["info"]["total_token_usage"]))
            elif kind == "turn_context":
                model = name_of(item.get("model"))
            elif kind == "compacted":
                summary, last = text_of(item.get("message")), account.steps[-1]
                if isinstance(last, LoggedTurn) and last.texts and not last.tools and last.texts[-1] in summary:
                    account.steps.pop()  # The reply that wrote the summary is no step of the work.
                account.steps.append(LoggedSummary(moment(at), summary))
            elif kind == "response_item" and item["type"].endswith("_output"):
                reply = next(replies)
                account.answer(item["call_id"], item.get("output", item.get("tools")))
            elif kind == "response_item" and item.get("role", "assistant") == "assistant":
                turn = account.turn((number, reply), at)
                turn.model, turn.subagent = model, subagent
                _sent_item(account, turn, item)
            elif kind == "response_item" and not subagent:
                reply = next(replies)
                account.told("user" if item["role"] == "user" else "system", item["content"], at)
            elif kind == "token_usage_record":
                turn, reply = account.turn((number, reply), at), next(replies)
                turn.tokens = _tokens(item["usage"])


def _sent_item(account: ParsedLog, turn: LoggedTurn, item: Json) -> None:
    if item["type"] == "message":
        turn.texts.append(text_of(item["content"]))
    elif item["type"] == "reasoning":
        turn.thoughts.append(text_of(item.get("summary")))
    elif item["type"].endswith("_call"):
        arguments: object = next((item[name] for name in ("arguments", "input", "action") if name in item), {})
        account.call(turn, item.get("call_id") or item["id"], item.get("name") or item["type"], arguments)


def _shown_item(account: ParsedLog, turn: LoggedTurn, item: Json) -> None:
    if item["type"] in ("agent_message", "reasoning"):
        (turn.thoughts if item["type"] == "reasoning" else turn.texts).append(text_of(item))
        return
    arguments = {name: value for name, value in item.items() if name not in ("id", "type", "aggregated_output")}
    account.call(turn, item["id"], item["type"], arguments)
    account.answer(item["id"], item.get("aggregated_output"))


def _tokens(usage: Json) -> Tokens:
    return Tokens(
        input_tokens=usage["input_tokens"],
        cache_read_tokens=usage.get("cached_input_tokens"),
        cache_write_tokens=usage.get("cache_write_input_tokens"),
        output_tokens=usage["output_tokens"],
        reasoning_tokens=usage.get("reasoning_output_tokens"),
    )
