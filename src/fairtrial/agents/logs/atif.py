"""ATIF as other tools write it, with its continuations and subagents."""

import json
from collections.abc import Callable, Iterator

from fairtrial.agents.logs.base import Json, LoggedSummary, LoggedTurn, ParsedLog, moment, name_of, text_of, tolerant
from fairtrial.records.ledger import Tokens

Follow = Callable[[str], Json | None]
"""The document that a reference names; None if it is missing, or has been read already."""


def references(document: Json) -> Iterator[str]:
    with tolerant():
        yield from filter(None, [name_of(document.get("continued_trajectory_ref"))])
        for step in document["steps"]:
            yield from filter(None, (name_of(each.get("trajectory_path")) for each in _subagents(step)))


def read_document(
    document: Json, follow: Follow, account: ParsedLog | None = None, subagent: str | None = None
) -> ParsedLog:
    account = account or ParsedLog(is_in_order=True)
    embedded = {}
    with tolerant():
        embedded = {each.get("trajectory_id") or n: each for n, each in enumerate(document["subagent_trajectories"])}
    for step in document["steps"]:
        with tolerant():
            if not step.get("is_copied_context"):
                _step(account, step, subagent)
            for each in _subagents(step):
                if part := embedded.pop(each.get("trajectory_id"), None) or follow(each.get("trajectory_path") or ""):
                    read_document(part, follow, account, str(each.get("trajectory_id") or each.get("session_id")))
    for name, part in embedded.items():
        with tolerant():
            read_document(part, follow, account, str(name))
    if not subagent:
        _note_facts(account, document)
    if rest := follow(name_of(document.get("continued_trajectory_ref")) or ""):
        read_document(rest, follow, account, subagent)
    return account


def _note_facts(account: ParsedLog, document: Json) -> None:
    """A continuation's totals include what came before."""
    with tolerant():
        agent = document["agent"]
        account.note(agent=agent.get("name"), version=agent.get("version"), model=agent.get("model_name"))
    with tolerant():
        account.note(cost_usd=document["final_metrics"].get("total_cost_usd"))
        if (tokens := _tokens(document["final_metrics"], "total_")) != Tokens():
            account.note(tokens=tokens)


def _results(step: Json) -> list[Json]:
    return list((step.get("observation") or {}).get("results") or ())


def _subagents(step: Json) -> list[Json]:
    return [each for result in _results(step) for each in result.get("subagent_trajectory_ref") or ()]


def _step(account: ParsedLog, step: Json, subagent: str | None) -> None:
    text, at, extra = text_of(step.get("message")), step.get("timestamp"), step.get("extra") or {}
    results = [each for each in _results(step) if each.get("content") is not None]
    if not step.get("tool_calls"):
        # Some give a tool's result a later step of its own.
        if not results and account.awaits(extra.get("tool_call_id")):
            results = [{"content": text}]
        late = [e for e in results if account.awaits(e.get("source_call_id") or extra.get("tool_call_id"))]
        for each in late:
            account.answer(each.get("source_call_id") or extra["tool_call_id"], each["content"])
        results = [each for each in results if each not in late]
        if late and not results and text in ("", *(text_of(each["content"]) for each in late)):
            return
    if step["source"] == "agent":
        turn = account.turn(len(account.steps), at)
        turn.subagent = subagent or name_of(extra.get("subagent"))
        _reply(account, turn, step, results)
    elif "context_management" in extra or (step["source"] == "system" and "context summarization" in text):
        account.steps.append(LoggedSummary(moment(at), text))
    else:
        told = [text, *(each["content"] for each in results)]
        account.told("user" if step["source"] == "user" and not subagent else "system", told, at)


def _reply(account: ParsedLog, turn: LoggedTurn, step: Json, results: list[Json]) -> None:
    turn.texts, turn.thoughts = [text_of(step.get("message"))], [text_of(step.get("reasoning_content"))]
    turn.model = name_of(step.get("model_name"))
    for number, call in enumerate(step.get("tool_calls") or _typed(turn.texts[0])):
        call_id = call.get("tool_call_id") or f"call-{len(account.steps)}-{number}"
        account.call(turn, call_id, call.get("function_name"), call.get("arguments") or {})
    for each in results:
        call_id = each.get("source_call_id") or (turn.tools[0].call_id if len(turn.tools) == 1 else None)
        if account.awaits(call_id):
            account.answer(call_id, each["content"])
        else:
            turn.seen.append(text_of(each["content"]))
    turn.tokens = _tokens(step.get("metrics") or {}, "")


def _typed(message: str) -> list[Json]:
    """terminus-2 can keep the model's reply as it came, with no tool calls."""
    with tolerant():
        if '"keystrokes"' in message:
            reply, _ = json.JSONDecoder().raw_decode(message, message.index("{"))
            return [{"function_name": "bash_command", "arguments": each} for each in reply["commands"]]
    return []


def _tokens(metrics: Json, prefix: str) -> Tokens:
    return Tokens(
        input_tokens=metrics.get(f"{prefix}prompt_tokens"),
        cache_read_tokens=metrics.get(f"{prefix}cached_tokens"),
        output_tokens=metrics.get(f"{prefix}completion_tokens"),
    )
