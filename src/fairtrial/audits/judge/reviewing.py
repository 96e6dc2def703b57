"""A model's review of a task against the frozen rubric, with each assertion traced to what asks for it."""

from collections.abc import Sequence
from typing import Any

from fairtrial.audits.judge import frozen
from fairtrial.audits.judge.client import JudgeClient
from fairtrial.audits.judge.reading import Hearing
from fairtrial.audits.judge.replies import Checker, Json
from fairtrial.records.judgement import JudgeInfo
from fairtrial.records.pipeline import AssertionBasis, Criterion, FileCitation, TaskReview
from fairtrial.records.provenance import TaskVersion

CRITERIA = (
    "tests_follow_instruction instruction_is_tested solvable resists_cheating doubles_match dependencies_pinned"
    " solution_is_computed".split()
)
Document = tuple[str, str]
_AT_A_TIME = 60


def review_task(
    client: JudgeClient, task: TaskVersion, documents: Sequence[Document], assertions: Sequence[str], size: int
) -> TaskReview:
    """`documents` begin with the instruction, and the most telling come first. Those past `size` are not read."""
    shown: list[Document] = []
    unread: list[str] = []
    for name, text in documents:
        fits = not shown or len(text) <= size
        size -= len(text) * fits
        shown += [(name, text)] * fits
        unread += [name] * (not fits)
    endpoint = client.model_config.endpoint
    judge = JudgeInfo(model=endpoint.model, provider=endpoint.provider, prompts=frozen.hashes(frozen.OF_TASKS))
    hearing = Hearing(client, judge, None, task.name, {(None, n): e[1] for n, e in enumerate(shown, 1)}, "reviewer")
    blocks = [(f"Document {number}", f"{name}\n{text}") for number, (name, text) in enumerate(shown, 1)]
    criteria: dict[str, Criterion] = {}
    grounds: dict[str, AssertionBasis] = {}
    for start in range(0, len(assertions) or 1, _AT_A_TIME):
        names = assertions[start : start + _AT_A_TIME]

        def read(
            checker: Checker, reply: Json, names: Sequence[str] = names
        ) -> tuple[dict[str, Criterion], dict[str, AssertionBasis]]:
            return _criteria(checker, reply, shown), _grounds(checker, reply, shown, names)

        material = {"documents": blocks, "assertions": [("The assertions", "\n".join(names) or "None is pinned.")]}
        said, traced = hearing.ask("review", material, read) or ({}, {})
        criteria |= {name: each for name, each in said.items() if name not in criteria or each.verdict == "fail"}
        grounds |= traced
    return TaskReview(
        **hearing.opinion,
        task=task.name,
        task_hash=task.hash,
        criteria={name: criteria.get(name, Criterion()) for name in CRITERIA},
        assertions=tuple(grounds.get(each, AssertionBasis(assertion=each, source=None)) for each in assertions),
        unread=tuple(unread),
    )


def _passages(checker: Checker, text: object, citations: Any, shown: Sequence[Document]) -> tuple[FileCitation, ...]:
    listed = (
        [{**each, "turn": each.get("document")} for each in citations if isinstance(each, dict)]
        if isinstance(citations, list)
        else []
    )
    claims = checker.claims([{"text": text, "citations": listed}])
    return tuple(FileCitation(file=shown[e.turn - 1][0], quote=e.quote) for claim in claims for e in claim.citations)


def _criteria(checker: Checker, reply: Json, shown: Sequence[Document]) -> dict[str, Criterion]:
    found, given = {}, reply["criteria"] if isinstance(reply.get("criteria"), dict) else {}
    for name in CRITERIA:
        entry = given[name] if isinstance(given.get(name), dict) else {}
        if (verdict := entry.get("verdict")) not in ("pass", "fail", "cannot_tell"):
            checker.problems.append(f"{name} needs a verdict of pass, fail or cannot_tell")
        elif (
            cited := ()
            if verdict == "cannot_tell"
            else _passages(checker, entry.get("text"), entry.get("citations"), shown)
        ) or verdict == "cannot_tell":
            found[name] = Criterion(verdict=verdict, reason=str(entry.get("text"))[:2000], citations=cited)
    return found


def _grounds(
    checker: Checker, reply: Json, shown: Sequence[Document], names: Sequence[str]
) -> dict[str, AssertionBasis]:
    found = {}
    for entry in reply["assertions"] if isinstance(reply.get("assertions"), list) else ():
        if not isinstance(entry, dict) or (name := str(entry.get("assertion"))) not in names:
            continue
        if "document" in entry and entry["document"] is None:
            found[name] = AssertionBasis(assertion=name, source="none")
        for each in () if name in found else _passages(checker, name, [entry], shown):
            if each.file.startswith(("environment/", "instruction.md")):
                source = "instruction" if each.file == "instruction.md" else "code"
                found[name] = AssertionBasis(assertion=name, source=source, passage=each)
    if left := [each for each in names if each not in found]:
        checker.problems.append(
            f"{len(left)} assertions have no quote from the instruction or the workspace, such as {left[0]}"
        )
    return found
