"""Reading OpenCode's logs: the messages from its database, or failing those, the events that it prints.

The printed events are the second choice because they leave out subagents.
"""

from collections.abc import Mapping

from fairtrial.agents.logs.base import (
    OUTPUT_FILE,
    Json,
    JsonDocumentLog,
    JsonLinesLog,
    LogFormat,
    LoggedSummary,
    LoggedTurn,
    LogKind,
    ParsedLog,
    json_lines,
    messages_as_session_file,
    parse_time,
    skip_malformed,
    string_or_none,
    text_of,
    texts_with_suffix,
)
from fairtrial.records.ledger import Tokens


def _kind_of_record(record: Json) -> LogKind | None:
    if "sessionID" in record and "part" in record:
        return LogKind.STDOUT
    return None


def _is_export(document: Json) -> bool:
    """Return whether `opencode export` wrote a document. One with a `sessionId` is Gemini CLI's, which looks alike."""
    messages = document.get("messages")
    if not isinstance(messages, list) or not messages or "sessionId" in document:
        return False
    return isinstance(messages[0], dict) and "parts" in messages[0]


def _read_export(document: Json) -> ParsedLog:
    return read(messages_as_session_file(document))


def read(files: Mapping[str, str]) -> ParsedLog:
    """Parse the messages, and take how the session ended from the printed events.

    Each line of a `.jsonl` file is a message as `opencode export` gives it, with its session's `parentID` added.
    """
    log = ParsedLog()
    for message in json_lines(texts_with_suffix(files, ".jsonl")):
        with skip_malformed():
            _read_message(log, message)
    has_messages = bool(log.turns)
    for event in json_lines([files.get(OUTPUT_FILE, "")]):
        with skip_malformed():
            if event["type"] == "error":
                log.problem = f"it reported: {event['error']!s:.300}"
                continue
            part = event["part"]
            if part["type"] == "step-finish" and part["reason"] != "tool-calls":
                log.problem = None
            if not has_messages and not part.get("synthetic"):
                _read_part(log, log.turn(part["messageID"], event.get("timestamp")), part)
    return log


def _read_message(log: ParsedLog, message: Json) -> None:
    info = message["info"]
    parts = message["parts"]
    at = info["time"]["created"]
    if info["role"] == "user" and not message.get("parentID"):
        log.add_message("user", [part for part in parts if part["type"] == "text"], at)
    if info["role"] != "assistant" or not parts:
        return
    if info.get("summary"):
        log.steps.append(LoggedSummary(parse_time(at), text_of([part for part in parts if part["type"] == "text"])))
        return
    turn = log.turn(info["id"], at)
    turn.model = string_or_none(info.get("modelID"))
    turn.subagent = string_or_none(info["sessionID"]) if message.get("parentID") else None
    for part in parts:
        _read_part(log, turn, part)


def _read_part(log: ParsedLog, turn: LoggedTurn, part: Json) -> None:
    if part["type"] == "text":
        turn.texts.append(text_of(part))
    elif part["type"] == "reasoning":
        turn.thoughts.append(text_of(part))
    elif part["type"] == "tool":
        state = part["state"]
        log.add_tool_call(turn, part["callID"], part["tool"], state.get("input", {}))
        log.add_tool_output(part["callID"], state.get("output", state.get("error")))
    elif part["type"] == "step-finish":
        if part.get("cost"):  # OpenCode writes 0 for a model that it has no price for.
            log.add_facts(cost_usd=log.facts.get("cost_usd", 0) + part["cost"])
        tokens = part["tokens"]
        cache = tokens["cache"]
        turn.tokens = Tokens(
            input_tokens=tokens["input"] + cache["read"] + cache["write"],
            cache_read_tokens=cache["read"],
            cache_write_tokens=cache["write"],
            output_tokens=tokens["output"] + tokens["reasoning"],
            reasoning_tokens=tokens["reasoning"],
        )


LOG_FORMAT = LogFormat(lines=JsonLinesLog(_kind_of_record, read), document=JsonDocumentLog(_is_export, _read_export))
