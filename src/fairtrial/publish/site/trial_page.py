"""A trial's transcript and diff, cut into what its page shows."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from fairtrial.agents.base import truncate_middle
from fairtrial.agents.logs.base import text_of
from fairtrial.audits.edits import DIFF
from fairtrial.audits.summary import OUTPUTS
from fairtrial.audits.transcript import TRAJECTORY
from fairtrial.records.judgement import Claim
from fairtrial.records.run import Trial
from fairtrial.records.site import ShippedTrial
from fairtrial.store.artifacts import Artifacts

MOST_CHARACTERS, MOST_DIFF_LINES = 100_000, 5000
_HUNK = re.compile(r"@@ -\S+ \+(\d+)")
_KINDS = {"+": "add", "-": "del"}


class Block(NamedTuple):
    kind: str
    heading: str
    parts: list[str]
    """Plain text and cited text, in turn."""
    lines: int


class PageTurn(NamedTuple):
    number: int
    source: str
    blocks: list[Block]
    is_cited: bool
    tokens: list[int | None]
    """In, cached and out, if the transcript has them."""


class DiffLine(NamedTuple):
    kind: str
    text: str
    anchor: str | None = None


def evidence_of(shipped: ShippedTrial, artifacts: Artifacts) -> dict[str, Any]:
    trial = shipped.trial

    def read(name: str) -> str | None:
        return artifacts.read(trial.files[name]).decode(errors="replace") if name in trial.files else None

    transcript, diff, listed = read(TRAJECTORY), read(DIFF), read("assertions.json")
    outputs = {
        name: truncate_middle(read(name) or "", MOST_CHARACTERS) for name in trial.files if name.endswith(OUTPUTS)
    }
    assertions = [(each["name"], each["status"]) for each in json.loads(listed or "[]")]
    known = {name for name, _ in assertions}
    assertions += (
        [(each.name, each.status) for each in trial.pinned.unmet if each.name not in known] if trial.pinned else []
    )
    lines = None if diff is None else list(_diff(diff, trial))
    return {
        "turns": None if transcript is None else list(_turns(json.loads(transcript)["steps"], _quotes(trial))),
        "diff": lines,
        "anchors": {each.anchor for each in lines or ()},
        "outputs": outputs,
        "assertions": sorted(assertions, key=lambda each: each[1] == "passed"),
    }


def _quotes(trial: Trial) -> dict[int, list[str]]:
    quotes = defaultdict(list)
    for finding in trial.audit.findings if trial.audit else ():
        if finding.turn and finding.severity:
            quotes[finding.turn].append(finding.quote or "")
    for each in trial.audit.judgements[-1:] if trial.audit else ():
        claims: tuple[Claim, ...] = (
            *each.reasons,
            *each.contamination.claims,
            *each.test_gaming.claims,
            *each.failures,
        )
        for citation in (c for claim in claims for c in claim.citations):
            quotes[citation.turn].append(citation.quote)
    return quotes


def _turns(steps: list[dict[str, Any]], quotes: dict[int, list[str]]) -> Iterator[PageTurn]:
    for step in steps:
        cited = [r"\s+".join(map(re.escape, each.split())) for each in quotes.get(step["step_id"], ()) if each.strip()]
        marks = re.compile(f"({'|'.join(cited)})") if cited else None
        blocks = [
            Block(kind, heading, marks.split(shown) if marks else [shown], shown.count("\n") + 1 + len(shown) // 400)
            for kind, heading, text in _pieces(step)
            if (shown := truncate_middle(text, MOST_CHARACTERS).strip("\n")) or kind == "call"
        ]
        extra = step.get("extra") or {}
        source = "summary" if "context_management" in extra else "subagent" if "subagent" in extra else step["source"]
        metrics = step.get("metrics") or {}
        tokens = [metrics.get(f"{each}_tokens") for each in ("prompt", "cached", "completion") if metrics]
        yield PageTurn(step["step_id"], source, blocks, step["step_id"] in quotes, tokens)


def _pieces(step: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    yield "thought", "Reasoning", text_of(step.get("reasoning_content"))
    yield "message", "Message", text_of(step.get("message"))
    for call in step.get("tool_calls") or ():
        arguments = call["arguments"]
        shown = {k: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for k, v in arguments.items()}
        text = "\n".join(
            value if name in ("command", "keystrokes") else f"{name}: {value}" for name, value in shown.items()
        )
        yield "call", str(call["function_name"]), text
    for each in (step.get("observation") or {}).get("results") or ():
        yield "output", "Output", text_of(each.get("content"))


def line_anchor(path: str, line: int | None) -> str:
    return f"line-{re.sub(r'[^A-Za-z0-9_.]+', '-', path)}-{line or 0}"


def _diff(diff: str, trial: Trial) -> Iterator[DiffLine]:
    """Only the lines that a finding points at get an anchor."""
    wanted = {line_anchor(e.path, e.line) for e in trial.audit.findings if e.path} if trial.audit else set()
    path, number, is_head = "", 0, True
    lines = diff.removesuffix("\n").split("\n") if diff else []
    for line in lines[:MOST_DIFF_LINES]:
        anchor = None
        if line.startswith("diff "):
            path, is_head, kind = line.rpartition(" b/")[2], True, "file"
            anchor = line_anchor(path, None)
        elif hunk := _HUNK.match(line):
            number, is_head, kind = int(hunk[1]) - 1, False, "hunk"
        else:
            kind = "head" if is_head else _KINDS.get(line[:1], "same")
            number += kind in ("add", "same")
            anchor = line_anchor(path, number) if kind == "add" and wanted else None
        yield DiffLine(kind, line[:2000], anchor if anchor in wanted else None)
    if len(lines) > MOST_DIFF_LINES:
        yield DiffLine("hunk", f"{len(lines) - MOST_DIFF_LINES:,} more lines are in the file below")
