"""Whose log a file is, by what it holds."""

import json
import re
from collections.abc import Sequence
from itertools import islice

from fairtrial.agents.claude_code import log_reader as claude_code
from fairtrial.agents.codex import log_reader as codex
from fairtrial.agents.gemini import log_reader as gemini
from fairtrial.agents.logs import atif, swe_agent
from fairtrial.agents.logs.base import OUTPUT, Json, ParsedLog, records, tolerant
from fairtrial.agents.mini_swe_agent import log_reader as mini_swe_agent
from fairtrial.agents.opencode import log_reader as opencode

ATIF = "atif"
_SESSION = "session.jsonl"
_READERS = {
    "claude-code": claude_code.read,
    "codex": codex.read,
    "gemini": gemini.read,
    "opencode": opencode.read,
}


def unlisted(text: str) -> str:
    """A JSON list of events as lines, and one of chat messages as mini-swe-agent's document."""
    with tolerant():
        if re.match(r"\s*\[\s*\{", text) and (items := json.loads(text)):
            is_chat = items[0].get("role") == "system"
            return json.dumps({"info": {}, "messages": items}) if is_chat else "\n".join(map(json.dumps, items))
    return text


def document_in(text: str) -> Json | None:
    """The one JSON object that a text is, but for stray lines around it."""
    with tolerant():
        if start := re.search(r"(?m)^\{", text):
            document, end = json.JSONDecoder().raw_decode(text, start.start())
            return None if "\n{" in text[end:] else document
    return None


def writer_of_document(document: Json) -> str | None:
    messages = document.get("messages")
    if isinstance(document.get("steps"), list) and {"agent", "schema_version"} & document.keys():
        return ATIF
    if isinstance(document.get("trajectory"), list) and {"history", "info"} & document.keys():
        return "swe-agent"
    if not isinstance(messages, list):
        return None
    if "sessionId" in document:
        return "gemini"
    if any(isinstance(each, dict) and "parts" in each for each in messages[:1]):
        return "opencode"
    return "mini-swe-agent" if {"info", "trajectory_format"} & document.keys() else None


def writer_of_lines(text: str) -> tuple[str, str] | None:
    """With the name under which its reader takes such a file."""
    for record in islice(records([text]), 200):
        kind = str(record.get("type"))
        if kind in ("session_meta", "response_item") and "payload" in record:
            return "codex", _SESSION
        if kind in ("thread.started", "item.completed"):
            return "codex", OUTPUT
        if "sessionID" in record and "part" in record:
            return "opencode", OUTPUT
        if kind == "gemini" or {"sessionId", "projectHash"} <= record.keys():
            return "gemini", _SESSION
        if (kind == "init" and "session_id" in record) or (kind == "tool_use" and "tool_id" in record):
            return "gemini", OUTPUT
        if (kind == "assistant" and isinstance(record.get("message"), dict)) or "claude_code_version" in record:
            return "claude-code", _SESSION
    return None


def read_logs(texts: Sequence[str], follow: atif.Follow) -> ParsedLog | None:
    """One session, whose writer is that of the first text that is a log. The others add to it where they can."""
    writer, files = None, {}
    for number, text in enumerate(texts):
        document = document_in(text)
        if not writer and document and (writer := writer_of_document(document)):
            account = _read_document(writer, document, follow)
            account.facts.setdefault("agent", None if writer == ATIF else writer)
            return account
        if (found := writer_of_lines(text)) and (writer := writer or found[0]) == found[0]:
            files[OUTPUT if found[1] == OUTPUT else f"{number:05}.jsonl"] = text
    if not writer:
        return None
    account = _READERS[writer](files)
    account.note(agent=writer)
    return account


def _read_document(writer: str, document: Json, follow: atif.Follow) -> ParsedLog:
    if writer == ATIF:
        return atif.read_document(document, follow)
    if writer in _READERS:
        return _READERS[writer]({_SESSION: "\n".join(map(json.dumps, document["messages"]))})
    return swe_agent.read_document(document) if writer == "swe-agent" else mini_swe_agent.read_document(document)
