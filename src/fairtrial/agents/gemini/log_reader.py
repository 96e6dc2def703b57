"""Reading Gemini CLI's logs: its session files, or failing those, the events that it prints."""

from collections.abc import Mapping
from urllib.parse import unquote

from fairtrial.agents.logs.base import (
    OUTPUT_FILE,
    Json,
    JsonDocumentLog,
    JsonLinesLog,
    LogFormat,
    LoggedSummary,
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
    kind = record.get("type")
    if kind == "gemini" or ("sessionId" in record and "projectHash" in record):
        return LogKind.SESSION_FILE
    if (kind == "init" and "session_id" in record) or (kind == "tool_use" and "tool_id" in record):
        return LogKind.STDOUT
    return None


def _is_session_document(document: Json) -> bool:
    return isinstance(document.get("messages"), list) and "sessionId" in document


def _read_session_document(document: Json) -> ParsedLog:
    return read(messages_as_session_file(document))


def read(files: Mapping[str, str]) -> ParsedLog:
    """Parse the session files, and take how the session ended from the printed events."""
    log = ParsedLog()
    for text in texts_with_suffix(files, ".jsonl"):
        _read_session(log, text)
    has_session = bool(log.turns)
    replies = 0
    for event in json_lines([files.get(OUTPUT_FILE, "")]):
        with skip_malformed():
            kind = event["type"]
            at = event.get("timestamp")
            if kind == "result":
                log.problem = None if event["status"] == "success" else f"it reported: {event['error']!s:.300}"
                stats = event["stats"]
                counts = {name: stats[name] for name in ("input_tokens", "output_tokens")}
                if not has_session:
                    log.add_facts(tokens=Tokens(**counts, cache_read_tokens=stats.get("cached")))
            elif kind == "init":
                log.add_facts(model=event.get("model"))
            elif has_session:
                continue
            elif kind == "tool_use":
                log.add_tool_call(log.turn(replies, at), event["tool_id"], event["tool_name"], event["parameters"])
            elif kind == "tool_result":
                replies += 1
                log.add_tool_output(
                    event["tool_id"], event.get("output") or (event.get("error") or {}).get("message", "")
                )
            elif kind == "message" and event["role"] == "assistant":
                turn = log.turn(replies, at)
                turn.texts = ["".join([*turn.texts, text_of(event["content"])])]
            elif kind == "message":
                log.add_message("user", event["content"], at)
    return log


def _read_session(log: ParsedLog, text: str) -> None:
    """Read one session file. A record is written again whenever it changes, so only its latest version counts."""
    latest: dict[str, Json] = {}
    subagent = None
    for record in json_lines([text]):
        with skip_malformed():
            if record.get("kind") == "subagent":
                subagent = string_or_none(record.get("sessionId"))
            latest[record["id"]] = record
    names_models = any(record.get("model") for record in latest.values())
    for record in latest.values():
        with skip_malformed():
            # If other replies name their model, one that does not is only a copy of earlier history.
            if record["type"] == "gemini" and (record.get("model") or not names_models):
                _read_reply(log, record, subagent)
            elif record["type"] == "user" and "<state_snapshot>" in text_of(record["content"]):
                log.steps.append(LoggedSummary(parse_time(record.get("timestamp")), text_of(record["content"])))
            elif record["type"] == "user" and not subagent and "functionResponse" not in str(record["content"]):
                log.add_message("user", record["content"], record.get("timestamp"))


def _read_reply(log: ParsedLog, record: Json, subagent: str | None) -> None:
    turn = log.turn(record["id"], record.get("timestamp"))
    turn.model = unquote(record.get("model") or "") or None
    turn.subagent = subagent
    turn.texts = [text_of(record.get("content"))]
    turn.thoughts = [f"{thought['subject']}: {thought['description']}" for thought in record.get("thoughts") or ()]
    for call in record.get("toolCalls") or ():
        log.add_tool_call(turn, call["id"], call["name"], call["args"])
        for part in call.get("result") or ():
            response = part.get("functionResponse", {}).get("response")
            if response:
                log.add_tool_output(call["id"], response.get("output", response.get("error")))
    tokens = record["tokens"]
    turn.tokens = Tokens(
        input_tokens=tokens["input"] + tokens["tool"],
        cache_read_tokens=tokens["cached"],
        output_tokens=tokens["output"] + tokens["thoughts"],
        reasoning_tokens=tokens["thoughts"],
    )


LOG_FORMAT = LogFormat(
    lines=JsonLinesLog(_kind_of_record, read), document=JsonDocumentLog(_is_session_document, _read_session_document)
)
