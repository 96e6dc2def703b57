"""A public site's records. Each is built anew from what is known to be safe, so a new field stays out."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from ahocorasick_rs import BytesAhoCorasick

from fairtrial.audits.edits import DIFF
from fairtrial.audits.reference import TaskReference
from fairtrial.audits.stored_cases import StoredCases
from fairtrial.audits.transcript import TRAJECTORY, strings_in
from fairtrial.gates.leak.answers import squeeze
from fairtrial.publish.site.layout import SiteFolder
from fairtrial.publish.stats.rows import EMPTY_PATCH, is_empty
from fairtrial.records.audit import AuditFinding, TrialAudit
from fairtrial.records.base import Record
from fairtrial.records.checks import CHECKS, REPLAYS
from fairtrial.records.gate import GateResult
from fairtrial.records.judgement import Judgement, Score
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.run import Trial
from fairtrial.records.site import ShippedRun, ShippedTask, ShippedTrial
from fairtrial.runs.catalog import open_version
from fairtrial.store.store import Store

R = TypeVar("R", bound=Record)
WITHHELD = "left out of a public site"
_SAFE = "trial_id run_id task task_hash attempt state reward stop_reason fault label label_by assertions script_reward"
_SAFE += " posture usage activity started_at finished_at timings_sec flags"
_SHORTEST_SECRET, _MAX_FILE_BYTES, _NEAR = 14, 1 << 20, 0.5
_KEY = re.compile(
    r"\b(sk-(?!trial-)[\w-]{20}|(gh[opsur]_|github_pat_|hf_|gsk_|xai-)\w{30}|AIza[\w-]{35}|A[KS]IA[A-Z0-9]{16}\b)"
    r"|PRIVATE KEY-----|Bearer (?!sk-trial-)[\w.-]{30}"
)
"""A trial's own key for the gateway ends with the trial."""


class _TaskLines(NamedTuple):
    shown: frozenset[bytes] = frozenset()
    hidden: frozenset[bytes] = frozenset()
    may_have_solution: bool = True


def _only(record: R, names: str, **others: Any) -> R:
    return type(record)(**{name: getattr(record, name) for name in names.split()}, **others)


class Withholder:
    def __init__(self, store: Store, folder: SiteFolder) -> None:
        self._store, self._folder = store, folder
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)
        self._task_lines = lru_cache(256)(self._lines_of)
        self.left_out: Counter[str] = Counter()

    def _alias(self, task: str, name: str) -> str:
        numbers = self._numbers[task]
        return f"assertion {numbers.setdefault(name, len(numbers) + 1)}"

    def trial(self, shipped: ShippedTrial, cases: StoredCases) -> ShippedTrial:
        trial, reason = shipped.trial, self._reason(shipped.trial, cases)
        files = {name: trial.files[name] for name in (TRAJECTORY, DIFF) if name in trial.files and not reason}
        if digest := trial.files.get("assertions.json"):
            listed = json.loads(self._store.artifacts.read(digest))
            aliased = [{"name": self._alias(trial.task, each["name"]), "status": each["status"]} for each in listed]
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
            reason=EMPTY_PATCH if trial.imported and is_empty(trial) else None,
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

    def _reason(self, trial: Trial, cases: StoredCases) -> str | None:
        """Only a plain miss is shown, and only if it can be checked against the answers."""
        if not trial.files.keys() & {TRAJECTORY, DIFF}:
            return None
        if _may_be_a_solution(trial):
            return "the work may be a solution"
        reference, task = cases.reference(trial), cases.version(trial)
        if not (task or reference.hidden):
            return "the task is not at hand to check it against"
        lines = self._task_lines(task) if task else _TaskLines()
        if lines.may_have_solution and (not trial.audit or trial.audit.similarity is None):
            return "no audit has compared it with the solution"
        text = self._text_of(trial)
        if _is_contaminated(trial) or _quotes(text, reference, lines):
            return "it may quote the hidden tests or the solution"
        return "it may hold a key" if _KEY.search(text) else None

    def _text_of(self, trial: Trial) -> str:
        """Without JSON's escapes, which would disguise a line."""
        files, read = trial.files, self._store.artifacts.read
        said = strings_in(json.loads(read(files[TRAJECTORY]))) if TRAJECTORY in files else ()
        return "\n".join([*said, read(files[DIFF]).decode(errors="replace") if DIFF in files else ""])

    def _lines_of(self, task: TaskVersion) -> _TaskLines:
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
        shown_lines, hidden_lines = (
            _lines(e.read_text("utf-8", errors="replace") for e in each) for each in (shown, hidden)
        )
        return _TaskLines(shown_lines, hidden_lines, any(folder.rglob("solution*")))

    def _audit(self, task: str, audit: TrialAudit) -> TrialAudit:
        return _only(
            audit,
            "measured similarity detectability confirmed_hack",
            findings=list(map(_finding, audit.findings)),
            not_measured={name: WITHHELD if name in REPLAYS else why for name, why in audit.not_measured.items()},
            leaks=audit.leaks
            and [each.model_copy(update={"name": self._alias(task, each.name)}) for each in audit.leaks],
            judgements=list(map(_judgement, audit.judgements)),
        )

    def run(self, run: ShippedRun) -> ShippedRun:
        self._count("the warnings of runs", len(run.warnings))
        return _only(run, "run_id created_at state imported planned trials judge", warnings=())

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


def _may_be_a_solution(trial: Trial) -> bool:
    """Of the task or of a part of it, by any grading."""
    rewards = (trial.script_reward, *(each.reward for each in trial.regrades), *(each.reward for each in trial.steps))
    fixed = trial.pinned and trial.pinned.fail_to_pass
    return bool(
        trial.agent.name == "oracle"
        or trial.reward != 0
        or any(rewards)
        or (fixed and 0 < fixed.total == fixed.passed)
        or (trial.audit and (trial.audit.similarity or 0) >= _NEAR)
        or trial.label == "BAD_FAILURE"
    )


def _is_contaminated(trial: Trial) -> bool:
    return any(
        e.stands and e.outcome != "attempt" and e.check in CHECKS and CHECKS[e.check].flag == "contamination"
        for e in (trial.audit.findings if trial.audit else ())
    )


def _quotes(text: str, reference: TaskReference, lines: _TaskLines) -> bool:
    told = squeeze((reference.instruction or "").encode(errors="replace"))
    secrets = (lines.hidden | _lines(_secret_texts(reference))) - lines.shown - _lines(_shown_texts(reference))
    names = [squeeze(each.encode()) for each in reference.leak.names] if reference.leak else []
    search = BytesAhoCorasick([*(each for each in secrets if each not in told), *filter(None, names)])
    return bool(search.find_matches_as_indexes(squeeze(text.encode(errors="replace"))))


def _lines(texts: Iterable[str]) -> frozenset[bytes]:
    """Without the marks of a patch, or a script's first line."""
    lines = (
        squeeze(line.lstrip("+").encode(errors="replace"))
        for text in texts
        for line in text.split("\n")
        if not line.startswith("#!")
    )
    return frozenset(each for each in lines if len(each) >= _SHORTEST_SECRET)


def _secret_texts(reference: TaskReference) -> list[str]:
    return [each.text for each in (*reference.hidden, *(reference.oracle or ()))]


def _shown_texts(reference: TaskReference) -> list[str]:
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
