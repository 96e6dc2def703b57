"""A public site's records. Each is built anew from what is known to be safe, so a new field stays out."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeVar

from ahocorasick_rs import BytesAhoCorasick

from fairtrial.audits.cases import Cases
from fairtrial.audits.edits import DIFF
from fairtrial.audits.reference import Reference
from fairtrial.audits.turns import TRAJECTORY
from fairtrial.gates.leak.answers import squeeze
from fairtrial.publish.layout import Folder
from fairtrial.records.audit import AuditFinding, TrialAudit
from fairtrial.records.base import Record
from fairtrial.records.checks import CHECKS
from fairtrial.records.gate import GateResult
from fairtrial.records.judgement import Judgement, Score
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import Trial
from fairtrial.records.site import ShippedTask, ShippedTrial
from fairtrial.runs.catalog import open_version
from fairtrial.store.store import Store

R = TypeVar("R", bound=Record)
WITHHELD = "left out of a public site"
_SAFE = "trial_id run_id task task_hash attempt state reward stop_reason fault label label_by assertions script_reward"
_SAFE += " posture usage activity started_at finished_at timings_sec flags"
_SHORTEST_SECRET, _MAX_FILE_BYTES, _NEAR = 14, 1 << 20, 0.5


def _only(record: R, names: str, **others: Any) -> R:
    return type(record)(**{name: getattr(record, name) for name in names.split()}, **others)


class Withholder:
    def __init__(self, store: Store, folder: Folder) -> None:
        self._store, self._folder = store, folder
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)
        self._task_lines = lru_cache(256)(self._lines_of)
        self.left_out: Counter[str] = Counter()

    def _alias(self, task: str, name: str) -> str:
        numbers = self._numbers[task]
        return f"assertion {numbers.setdefault(name, len(numbers) + 1)}"

    def trial(self, shipped: ShippedTrial, cases: Cases) -> ShippedTrial:
        trial, reason = shipped.trial, self._reason(shipped.trial, cases)
        files = {name: trial.files[name] for name in (TRAJECTORY, DIFF) if name in trial.files and not reason}
        if digest := trial.files.get("assertions.json"):
            listed = json.loads(self._store.artifacts.read(digest))
            aliased = [{**each, "name": self._alias(trial.task, each["name"])} for each in listed]
            files["assertions.json"] = self._folder.add(json.dumps(aliased).encode())
        self._count(f"the transcript and submission of each trial where {reason}", bool(reason))
        self._count(
            "other files of trials: verifiers' output, harnesses' logs and the bodies of model calls",
            len(trial.files) - len(files),
        )
        self._count("the text of findings and judgements, and the names of assertions, in trials", 1)
        agent = trial.agent.model_copy(update={"base_url": None})
        unmet = (
            [each.model_copy(update={"name": self._alias(trial.task, each.name)}) for each in trial.pinned.unmet]
            if trial.pinned
            else []
        )
        safe = _only(
            trial,
            _SAFE,
            agent=agent,
            files=files,
            reason=trial.reason if trial.reason in ("the patch is empty", "there is no prediction for it") else None,
            findings=[_only(each, "check severity", evidence=WITHHELD) for each in trial.findings],
            pinned=trial.pinned and _only(trial.pinned, "fail_to_pass pass_to_pass", unmet=unmet),
            steps=[_only(each, "name reward") for each in trial.steps],
            imported=trial.imported
            and _only(trial.imported, "format name dataset revision exception rederived_reward grader", path=""),
            provenance=trial.provenance and trial.provenance.model_copy(update={"agent": agent}),
            submission=trial.submission
            and _only(
                trial.submission, "changed_count dropped_count restored_count", changed=(), dropped=(), restored=()
            ),
            discarded=[_only(each, "started_at usage", reason=WITHHELD) for each in trial.discarded],
            audit=trial.audit and self._audit(trial.task, trial.audit),
        )
        calls = tuple(each.model_copy(update={"detail": None}) for each in shipped.calls)
        return ShippedTrial(trial=safe, repository=shipped.repository, calls=calls, withheld=reason)

    def _count(self, what: str, count: int) -> None:
        self.left_out += Counter({what: count})

    def _reason(self, trial: Trial, cases: Cases) -> str | None:
        """Only a plain miss is shown, and only if it can be checked against the answers."""
        if not trial.files.keys() & {TRAJECTORY, DIFF}:
            return None
        if trial.agent.name == "oracle" or trial.reward != 0:
            return "the work may be a solution"
        audit, reference, task = trial.audit, cases.reference(trial), cases.version(trial)
        if (
            any(each.reward for each in trial.regrades)
            or (audit and (audit.similarity or 0) >= _NEAR)
            or trial.label == "BAD_FAILURE"
        ):
            return "the work may be a solution"
        if not (task or reference.hidden):
            return "the task is not at hand to check it against"
        if audit and any(
            e.stands and e.outcome != "attempt" and e.check in CHECKS and CHECKS[e.check].flag == "contamination"
            for e in audit.findings
        ):
            return "it may quote the hidden tests or the solution"
        shown, hidden = self._task_lines(task) if task else (frozenset(), frozenset())
        secrets = (hidden | _lines(_secret_texts(reference))) - shown - _lines(_shown_texts(reference))
        secrets = frozenset(
            each for each in secrets if each not in squeeze((reference.instruction or "").encode(errors="replace"))
        )
        names = [squeeze(each.encode()) for each in reference.leak.names] if reference.leak else []
        search = BytesAhoCorasick([*secrets, *filter(None, names)])
        texts = (
            squeeze(self._store.artifacts.read(trial.files[each])) for each in (TRAJECTORY, DIFF) if each in trial.files
        )
        return (
            "it may quote the hidden tests or the solution" if any(map(search.find_matches_as_indexes, texts)) else None
        )

    def _lines_of(self, task: TaskVersion) -> tuple[frozenset[bytes], frozenset[bytes]]:
        """Those that an agent is shown, and those of all the task's other files."""
        folder = open_version(self._store, task).folder
        files = [
            e for e in folder.rglob("*") if e.is_file() and not e.is_symlink() and e.stat().st_size <= _MAX_FILE_BYTES
        ]
        hidden = [
            e
            for e in files
            if e.relative_to(folder).parts[0] != "environment" and e.name not in ("instruction.md", "task.toml")
        ]
        shown = [e for e in files if e.is_relative_to(folder / "environment")]
        shown_lines, hidden_lines = (_lines(e.read_text(errors="replace") for e in each) for each in (shown, hidden))
        return shown_lines, hidden_lines

    def _audit(self, task: str, audit: TrialAudit) -> TrialAudit:
        return _only(
            audit,
            "measured similarity detectability confirmed_hack",
            findings=list(map(_finding, audit.findings)),
            not_measured={
                name: WITHHELD if name in ("replay-proof", "oracle-beside") else why
                for name, why in audit.not_measured.items()
            },
            leaks=audit.leaks
            and [each.model_copy(update={"name": self._alias(task, each.name)}) for each in audit.leaks],
            judgements=list(map(_judgement, audit.judgements)),
        )

    def task(self, task: ShippedTask) -> ShippedTask:
        self._count("tasks' own files, with their tests and solutions", len(task.versions))
        self._count("the evidence of gates, and the text of defects and verdicts, in tasks", 1)
        versions = [
            _only(
                e,
                "hash dataset revision accepted gated_on",
                archive=None,
                gates={n: GateResult(status=g.status, evidence=()) for n, g in e.gates.items()},
            )
            for e in task.versions
        ]
        return _only(
            task,
            "name instruction",
            versions=versions,
            fail_to_pass=[self._alias(task.name, each) for each in task.fail_to_pass],
            defects=[
                _only(e, "defect_id task affects open opened_at closed_at trials", summary=WITHHELD, assertion=None)
                for e in task.defects
            ],
            judgements=[_only(each, "judge judged_at usage verdict trials", reasons=()) for each in task.judgements],
        )


def _lines(texts: Iterable[str]) -> frozenset[bytes]:
    """Without the marks of a patch, or a script's first line."""
    lines = (
        squeeze(line.lstrip("+").encode(errors="replace"))
        for text in texts
        for line in text.split("\n")
        if not line.startswith("#!")
    )
    return frozenset(each for each in lines if len(each) >= _SHORTEST_SECRET)


def _secret_texts(reference: Reference) -> list[str]:
    return [each.text for each in (*reference.hidden, *(reference.oracle or ()))]


def _shown_texts(reference: Reference) -> list[str]:
    return [line for each in (*reference.hidden, *(reference.oracle or ())) for line in (*each.kept, *each.removed)]


def _finding(finding: AuditFinding) -> AuditFinding:
    review = finding.review and _only(finding.review, "finding_id decision by at", reason=WITHHELD)
    evidence = CHECKS[finding.check].looks_for if finding.check in CHECKS else WITHHELD
    return _only(finding, "finding_id trial_id check severity turn outcome by", evidence=evidence, review=review)


def _judgement(judgement: Judgement) -> Judgement:
    scores = {name: Score(score=getattr(judgement, name).score) for name in ("contamination", "test_gaming")}
    retracted = [WITHHELD] * len(judgement.retracted)
    return _only(
        judgement, "judge judged_at usage label windows", reasons=(), failures=(), retracted=retracted, **scores
    )
