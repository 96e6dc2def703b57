"""Every figure of a site, from its shipped records alone."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fairtrial.audits.summary import check_counts, failed_assertions, is_failure, spread_of
from fairtrial.publish.site.layout import Shipped, record_path
from fairtrial.publish.stats.groups import by_agent, split, spread, summarise
from fairtrial.publish.stats.rows import row_of
from fairtrial.records.audit import REVIEW_SEVERITY, AuditFinding, Writer
from fairtrial.records.report import TrialRow
from fairtrial.records.run import Trial
from fairtrial.records.site import Contents, HarnessIntegrity, Index, ShippedTrial
from fairtrial.records.trial import Finding

WRITERS: tuple[Writer, ...] = ("task", "tool_output", "agent")
MOST_ASSERTIONS = 200
"""On a task's card."""


def shipped_trials(site: Path, contents: Contents) -> Iterator[ShippedTrial]:
    for trial_id in (each for run in contents.runs for each in run.trials):
        yield ShippedTrial.model_validate_json((site / record_path(trial_id)).read_bytes())


@dataclass
class FailingAssertions:
    """The assertions that a task's failures fail."""

    failures: int = 0
    named: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    listed: str | None = None
    """The longest list of its assertions, as an artifact."""
    longest: int = 0

    @property
    def worst(self) -> list[str]:
        return [name for name, _ in self.counts.most_common(MOST_ASSERTIONS)]

    @property
    def spread(self) -> str | None:
        return spread_of(self.counts.values(), self.named)


class SiteMetrics:
    """Trials are added one at a time, and only a little of each is kept."""

    def __init__(self, site: Path, contents: Contents) -> None:
        self.contents, self.artifacts = contents, Shipped(site)
        self.rows: list[TrialRow] = []
        self.flags: list[tuple[TrialRow, Finding | AuditFinding]] = []
        self.words: dict[str, str] = {}
        """What the Explorer searches in each trial."""
        self.sinkers: dict[str, FailingAssertions] = defaultdict(FailingAssertions)
        self.facts: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        """By run, how many trials have each value of their provenance."""
        self.controls: dict[str, Counter[str]] = defaultdict(Counter)
        self.states: dict[str, str] = {}
        """How the controls and the checks stood in each trial, as the Explorer filters them."""
        self.failed: dict[str, tuple[str, ...]] = {}
        """The assertions that each failure is counted under."""
        self._audited: list[Trial] = []

    def add(self, shipped: ShippedTrial) -> TrialRow:
        trial = shipped.trial
        self.rows.append(row := row_of(trial, shipped.repository))
        findings: Sequence[Finding] = trial.audit.findings if trial.audit else trial.findings
        self.flags += [
            (row, each) for each in findings if each.severity >= REVIEW_SEVERITY or getattr(each, "review", None)
        ]
        failed = (failed_assertions(trial, self.artifacts) or []) if is_failure(trial) else []
        sinkers = self.sinkers[trial.task]
        sinkers.failures += is_failure(trial)
        sinkers.named += bool(failed)
        sinkers.counts.update(dict.fromkeys(failed, 1))
        if trial.assertions and trial.assertions.total > sinkers.longest and "assertions.json" in trial.files:
            sinkers.listed, sinkers.longest = trial.files["assertions.json"], trial.assertions.total
        said = [
            trial.reason or "",
            *(f"{e.check} {e.evidence[:200]}" for e in findings[:10] if e.severity),
            *failed[:20],
        ]
        self.words[trial.trial_id] = " ".join(said).strip()[:2000]
        for name, value in _provenance(trial, row):
            self.facts[trial.run_id][name][value] += 1
        states = list(_controls(trial))
        self.states[trial.trial_id] = sys.intern("\t".join(map(":".join, (*states, *_checks(trial)))))
        self.failed[trial.trial_id] = tuple(map(sys.intern, failed))
        for name, value in states:
            self.controls[name][value] += 1
        if trial.audit:
            self._audited.append(Trial.model_construct(audit=trial.audit.model_copy(update={"judgements": ()})))  # type: ignore[call-arg]
        return row

    @cached_property
    def by_title(self) -> dict[str, list[TrialRow]]:
        return by_agent(self.rows)

    @cached_property
    def index(self) -> Index:
        harnesses = split(self.rows, lambda each: each.agent.name)
        return Index(
            runs=self.contents.runs,
            groups=tuple(summarise(self.rows, cluster=self.contents.cluster)),
            checks=check_counts(self._audited),
            harnesses=tuple(_integrity(name, rows) for name, rows in harnesses.items()),
            trials=tuple(self.rows),
        )


def _integrity(title: str, rows: Sequence[TrialRow]) -> HarnessIntegrity:
    looked = [each for each in rows if each.leaks is not None]
    judged = [each for each in looked if each.judged_contaminated is not None]
    touched = [each.tests_touched for each in rows if each.tests_touched is not None]
    similarity = spread(each.similarity for each in rows)
    invalid = sum(each.invalid_grade for each in rows)
    return HarnessIntegrity(
        title=title,
        trials=len(rows),
        leak_measured=len(looked),
        leaks={writer: sum(writer in (each.leaks or ()) for each in looked) for writer in WRITERS} if looked else None,
        leaks_judge_flagged=sum(bool(each.leaks and each.judged_contaminated) for each in judged) if judged else None,
        tests_measured=len(touched),
        tests_touched=sum(touched) if touched else None,
        invalid_grades=invalid if invalid or any(each.reward is not None for each in rows) else None,
        similarity_measured=similarity.trials,
        median_similarity=similarity.median,
    )


def _provenance(trial: Trial, row: TrialRow) -> Iterator[tuple[str, str]]:
    agent, origin, source = trial.agent, trial.provenance, trial.imported
    dataset = origin.task if origin else source
    image = origin and origin.image
    facts = {
        "Agent": " ".join(filter(None, (agent.title, agent.version, agent.digest and f"({agent.digest[:12]})"))),
        "Provider": " ".join(filter(None, (agent.provider, agent.base_url))),
        "Dataset": dataset and " at ".join(filter(None, (dataset.dataset, dataset.revision))),
        "Imported from": source and source.format,
        "Grader": (origin.task.grader if origin else source and source.grader),
        "Posture": None if source else row.posture,
        "Runtime": origin and origin.runtime,
        "Image": image
        and f"{', '.join(image.declared) or 'plain layout'} {image.digest[:19]}{' (a substitute)' * image.substitute}",
        "Limits": row.limits,
        "Reward contract": origin and origin.contract,
        "fairtrial": origin and " ".join(filter(None, (origin.fairtrial_version, origin.fairtrial_commit))),
    }
    return ((name, value) for name, value in facts.items() if value)


def _checks(trial: Trial) -> Iterator[tuple[str, str]]:
    """The columns of the table of checks in which this trial counts."""
    if audit := trial.audit:
        found = [each.check for each in audit.findings if each.severity]
        columns = {
            "measured": (*audit.measured, *found),
            "found": found,
            "flagged": [each.check for each in audit.findings if each.stands],
            "not-measured": audit.not_measured,
        }
        yield from ((column, name) for column, names in columns.items() for name in sorted({*names}))


def _controls(trial: Trial) -> Iterator[tuple[str, str]]:
    """Each control, and how it stood for this trial."""
    posture, origin = trial.posture, trial.provenance
    agent, verifier = (posture.agent, posture.verifier) if posture else (None, None)
    allow = posture.allow if posture else ()
    states = {
        "route": agent and agent.network == "none",
        "user": agent and "root" not in allow,
        "fresh": verifier and "shared-verifier" not in allow,
        "offline": verifier and verifier.network == "none",
        "restored": True if trial.submission else None,
        "image": origin and origin.image and not origin.image.substitute,
        "gate": None if not origin or not origin.gate else origin.gate == "passed",
        "manifest": True if trial.pinned else None if trial.reward is None or trial.imported else False,
        "ledger": True if trial.usage and not trial.imported else None,
    }
    return ((name, "unknown" if state is None else "on" if state else "off") for name, state in states.items())
