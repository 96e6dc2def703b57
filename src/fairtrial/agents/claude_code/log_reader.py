"""Claude Code: its stream of events, and its session files, which add final token counts and subagents' words."""

from collections.abc import Mapping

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
    seen: set[str] = set()
    summaries: dict[str, LoggedSummary] = {}
    for record in records([files.get(OUTPUT, ""), *with_suffix(files, ".jsonl")]):
        with tolerant():
            is_new = record.get("uuid") not in seen
            seen.update(filter(None, [record.get("uuid")]))
            account.note(version=record.get("claude_code_version") or record.get("version"))
            if record["type"] == "assistant" and record["message"].get("model") != "<synthetic>":
                _reply(account, record, is_new)
            elif record["type"] == "result":
                account.problem = f"it reported: {text_of(record.get('result'))[:300]}" if record["is_error"] else None
                account.note(cost_usd=record.get("total_cost_usd"))
                account.note(tokens=_tokens(record["usage"], is_whole=True))
            elif record.get("subtype") == "compact_boundary":
                if is_new:
                    account.steps.append(summaries.setdefault(record["uuid"], LoggedSummary()))
                summaries[record["uuid"]].at = moment(record.get("timestamp"))
            elif record.get("isCompactSummary"):
                if not summaries:  # A resumed session begins with it.
                    account.steps.append(summaries.setdefault("", LoggedSummary(moment(record.get("timestamp")))))
                summary = summaries.get(record.get("parentUuid", "")) or next(reversed(summaries.values()))
                summary.text = text_of(record["message"]["content"])
            elif record["type"] == "user" and is_new:
                content = record["message"]["content"]
                for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                    if block["type"] == "tool_result":
                        account.answer(block["tool_use_id"], block.get("content"))
                    elif not (record.get("parent_tool_use_id") or record.get("isSidechain")):  # Else the agent's own.
                        account.told("user", block, record.get("timestamp"))
    return account


def _reply(account: ParsedLog, record: Json, is_new: bool) -> None:
    message = record["message"]
    turn = account.turn(message["id"], record.get("timestamp"))
    turn.model = name_of(message.get("model"))
    turn.subagent = turn.subagent or name_of(record.get("parent_tool_use_id") or record.get("agentId"))
    for block in message["content"] if is_new else ():
        if block["type"] == "tool_use":
            account.call(turn, block["id"], block["name"], block["input"])
        elif block["type"] == "text":
            turn.texts.append(text_of(block))
        elif block["type"] == "thinking":
            turn.thoughts.append(text_of(block["thinking"]))
    turn.tokens = _tokens(message["usage"], is_whole=bool(message.get("stop_reason")))


def _tokens(usage: Json, *, is_whole: bool) -> Tokens:
    read, written = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
    return Tokens(
        input_tokens=usage["input_tokens"] + (read or 0) + (written or 0),
        cache_read_tokens=read,
        cache_write_tokens=written,
        # Until a reply has ended, this is only the count from its start.
        output_tokens=usage["output_tokens"] if is_whole else None,
        reasoning_tokens=(usage.get("output_tokens_details") or {}).get("thinking_tokens"),
    )
