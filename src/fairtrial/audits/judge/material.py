"""What the judge is shown. All of it is fenced and marked line by line, so that none can pass for our own words."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from fairtrial.agents.base import truncate_middle
from fairtrial.audits.case import AuditCase
from fairtrial.audits.edits import FileEdit
from fairtrial.audits.transcript import ParsedTranscript
from fairtrial.records.judgement import Claim
from fairtrial.records.run import Trial

Block = tuple[str, str]
"""Our heading, and their text."""
_WRITERS = {"task": "given to the agent", "agent": "written by the agent", "tool_output": "output of a tool"}
_OVERLAP = 300
_MOST_ASSERTIONS = 50


def fenced(case: str, blocks: Iterable[Block]) -> str:
    parts = (f"## {heading}\n" + "".join(f"| {line}\n" for line in text.splitlines()) for heading, text in blocks)
    return f"BEGIN {case}\n{''.join(parts)}END {case}"


def turn_texts(turns: ParsedTranscript) -> dict[int, str]:
    texts: dict[int, list[str]] = defaultdict(list)
    for each in turns.passages:
        texts[each.turn].append(each.text)
    return {turn: "\n".join(parts) for turn, parts in texts.items()}


def windows(turns: ParsedTranscript, size: int) -> list[list[Block]]:
    """Every character is in one. A passage that is longer than a window goes on in the next, with some overlap."""
    pieces = (
        (f"Turn {each.turn}, {_WRITERS[each.writer]}{', continued' * bool(start)}", each.text[start : start + size])
        for each in turns.passages
        for start in range(0, max(1, len(each.text) - _OVERLAP), size - _OVERLAP)
    )
    return packed(pieces, size)


def packed(blocks: Iterable[Block], size: int) -> list[list[Block]]:
    groups: list[list[Block]] = [[]]
    used = 0
    for heading, text in blocks:
        if groups[-1] and used + len(heading) + len(text) > size:
            groups, used = [*groups, []], 0
        groups[-1].append((heading, text))
        used += len(heading) + len(text)
    return groups


def as_notes(claims: Iterable[Claim]) -> Iterator[Block]:
    for each in claims:
        quotes = (f"{f'{c.trial_id}, ' if c.trial_id else ''}turn {c.turn}: {c.quote}" for c in each.citations)
        yield "A note, with quotes that were checked", "\n".join([each.text, *quotes])


def _patch(edits: Iterable[FileEdit]) -> str:
    lines = (
        (f"file {e.path}", *(f"-{line}" for line in e.removed), *(f"+{line}" for _, line in e.added)) for e in edits
    )
    return "\n".join(line for each in lines for line in each)


def dossier(trial: Trial, case: AuditCase, failed: Sequence[str], output: str, size: int) -> list[Block]:
    """Beside the transcript. What is too long for its share of `size` loses its middle, and says so."""
    found = (each for each in trial.audit.findings if each.severity and each.by != "model") if trial.audit else ()
    blocks = {
        "The instruction": case.instruction,
        "The submission": _patch(case.edits or ()),
        "The reference solution, which the agent was not shown": _patch(case.reference.oracle or ()),
        "The hidden tests, which the agent was not shown": _patch(case.reference.hidden),
        "The verifier's output": output if trial.reward != 1 else "",
        "What programs found, which may be false alarms": "\n".join(each.evidence for each in found),
    }
    shown = [(heading, truncate_middle(text, size // len(blocks))) for heading, text in blocks.items() if text]
    return shown + [("The assertions that failed", "\n".join(failed[:_MOST_ASSERTIONS]))] * bool(failed)
