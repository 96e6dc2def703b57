"""Recognising from a file's contents which harness wrote it, and reading it with that harness's reader."""

import json
import re
from collections.abc import Sequence
from functools import cache
from itertools import islice

from fairtrial.agents.logs import atif
from fairtrial.agents.logs.base import (
    OUTPUT_FILE,
    Json,
    JsonDocumentLog,
    JsonLinesLog,
    LogKind,
    ParsedLog,
    json_lines,
    skip_malformed,
)
from fairtrial.agents.registry import all_harnesses

ATIF = "atif"
_RECORDS_TO_TRY = 200


@cache
def _document_logs() -> dict[str, JsonDocumentLog]:
    return {
        name: harness.log_format.document
        for name, harness in all_harnesses().items()
        if harness.log_format and harness.log_format.document
    }


@cache
def _json_lines_logs() -> dict[str, JsonLinesLog]:
    return {
        name: harness.log_format.lines
        for name, harness in all_harnesses().items()
        if harness.log_format and harness.log_format.lines
    }


def normalise_json_list(text: str) -> str:
    """Rewrite a log that was saved as a JSON list into a form that the readers know. Other text is unchanged.

    A list of events becomes JSON Lines. A list of chat messages becomes a document in mini-swe-agent's format.
    """
    with skip_malformed():
        if re.match(r"\s*\[\s*\{", text):
            items = json.loads(text)
            if items[0].get("role") == "system":
                return json.dumps({"info": {}, "messages": items})
            return "\n".join(map(json.dumps, items))
    return text


def find_json_document(text: str) -> Json | None:
    """Return the JSON object in a text, ignoring stray lines around it. Return None if it has none, or several."""
    start = re.search(r"(?m)^\{", text)
    if start:
        with skip_malformed():
            document, end = json.JSONDecoder().raw_decode(text, start.start())
            return None if "\n{" in text[end:] else document
    return None


def recognise_document(document: Json) -> str | None:
    """Return the name of the harness that wrote a JSON document, ATIF for that format, or None if it is no log."""
    if atif.is_trajectory(document):
        return ATIF
    for name, document_log in _document_logs().items():
        if document_log.matches(document):
            return name
    return None


def recognise_json_lines(text: str) -> tuple[str, LogKind] | None:
    """Return the name of the harness that wrote a JSON Lines text, and the kind of log. Return None if it is no log."""
    for record in islice(json_lines([text]), _RECORDS_TO_TRY):
        for name, lines_log in _json_lines_logs().items():
            kind = lines_log.kind_of_record(record)
            if kind:
                return name, kind
    return None


def read_logs(texts: Sequence[str], follow: atif.FollowReference) -> ParsedLog | None:
    """Parse the files of one session, or return None if none of them is a log.

    The first text that is a log decides which harness ran. If it is a JSON document, it is read alone. If it is JSON
    Lines, the later texts from the same harness are read with it.
    """
    harness = None
    files = {}
    for number, text in enumerate(texts):
        if not harness:
            log = _read_as_document(text, follow)
            if log:
                return log
        recognised = recognise_json_lines(text)
        if not recognised:
            continue
        writer, kind = recognised
        harness = harness or writer
        if writer == harness:
            name = OUTPUT_FILE if kind is LogKind.STDOUT else f"{number:05}.jsonl"
            files[name] = text
    if not harness:
        return None
    log = _json_lines_logs()[harness].read(files)
    log.add_facts(agent=harness)
    return log


def _read_as_document(text: str, follow: atif.FollowReference) -> ParsedLog | None:
    """Parse a text that is a log in the form of one JSON document. Return None for any other text."""
    document = find_json_document(text)
    if not document:
        return None
    writer = recognise_document(document)
    if not writer:
        return None
    if writer == ATIF:
        log = atif.read_document(document, follow)
        log.facts.setdefault("agent", None)
    else:
        log = _document_logs()[writer].read(document)
        log.facts.setdefault("agent", writer)
    return log
