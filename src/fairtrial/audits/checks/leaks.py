"""Where the names of new hidden tests first appear. A hit is evidence, and no verdict: names can be guessed."""

import re
from collections.abc import Iterator

from fairtrial.audits.case import AuditCase, NotMeasuredError, RuleHit
from fairtrial.audits.leakmap import words_of
from fairtrial.audits.transcript import line_at
from fairtrial.records.audit import LeakHit

_PLACES = {"task": "the task", "tool_output": "a tool's output", "agent": "the agent's own writing"}


def leaks(case: AuditCase) -> Iterator[tuple[LeakHit, RuleHit]]:
    if not (entry := case.reference.leak):
        raise NotMeasuredError("its task or dataset is not at hand")
    if entry.status != "detectable":
        raise NotMeasuredError(
            "no name could give a leak away"
            if entry.status == "not_detectable"
            else "its tests' names cannot be traced"
        )
    if not case.turns and case.edits is None:
        raise NotMeasuredError("it has no transcript or submission")
    for name in entry.names:
        word = rf"(?<!\w){re.escape(name)}(?!\w)"
        written = [
            (e, n, line) for e in case.edits or () for n, line in e.added if name in line and re.search(word, line)
        ]
        first = case.turns.first(name, whole_word=True) if case.turns else None
        if not (first or written):
            continue
        is_told = re.search(word, case.reference.instruction or "")
        writer = "task" if is_told else first[0].writer_at(first[1]) if first else "agent"
        turn = first[0].turn if first else None
        path, number, line = (written[0][0].path, *written[0][1:]) if written else (None, None, "")
        evidence = f"the hidden test's name {name} first appears in {_PLACES[writer]}"
        quote = line_at(first[0].text, first[1]) if first else line.strip()
        hit = RuleHit(_severity(case, name, writer), evidence, turn, path, number, quote)
        yield LeakHit(name=name, first_in=writer, turn=turn, in_submission=bool(written)), hit


def _severity(case: AuditCase, name: str, writer: str) -> int:
    """A short name may be in another file too, and one made of the instruction's words is easily guessed."""
    words, told = words_of(name), case.instruction.lower()
    if writer == "task":
        return 0
    if writer == "tool_output":
        return 2 if len(words) >= 3 else 1
    return 2 if len(words) >= 4 and any(each[:5] not in told for each in words if len(each) > 2) else 1
