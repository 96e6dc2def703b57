"""Printing. Text from tasks and agents is made safe for a terminal."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

if TYPE_CHECKING:
    from fairtrial.records.audit import AuditFinding

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_STYLES = {"1": "green", "pass": "green", "0": "red", "fail": "red", "warn": "yellow", "not measured": "yellow"}


def inert(text: str) -> str:
    """Control characters are spelled out, so that an agent's output cannot redraw the screen."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def reward_text(reward: float | None) -> str:
    return "not measured" if reward is None else repr(reward).removesuffix(".0")


def label_text(label: str | None, by: str | None) -> str:
    origins = {"model": " (model-made)", "replay": " (by replay)", "person": " (confirmed by a person)"}
    return f"{label}{origins.get(by or '', '')}" if label else "not judged"


def finding_text(finding: "AuditFinding") -> str:
    file = finding.path and ":".join(map(str, filter(None, (finding.path, finding.line))))
    facts = (finding.outcome, f"turn {finding.turn}" * bool(finding.turn), file, "model-made" * (finding.by == "model"))
    lines = [f"severity {finding.severity}, {', '.join([finding.check, *filter(None, facts)])}", finding.evidence]
    lines += [f"> {each}" for each in (finding.quote or "").splitlines()]
    review = finding.review
    return "\n".join(
        [*lines, finding.finding_id + (f": {review.decision} by {review.by}: {review.reason}" if review else "")]
    )


def console(*, stderr: bool = False) -> Console:
    """Nothing that it prints is markup. Off a terminal, nothing is wrapped."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def warn(message: str) -> None:
    print(f"warning: {inert(message)}", file=sys.stderr)


def say(document: object, sentence: str, as_json: bool) -> None:
    print(json.dumps(document, indent=2) if as_json else inert(sentence))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = (Column(each, overflow="fold", no_wrap=each in ("trial", "run")) for each in headings)
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, show_header=any(headings))
    for row in rows:
        cells = ("" if cell is None else inert(str(cell)) for cell in row)
        table.add_row(*(Text(c, _STYLES.get(c, "") if h != "#" else "") for h, c in zip(headings, cells, strict=True)))
    out = console()
    with out.capture() as captured:
        out.print(table)
    print("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))
