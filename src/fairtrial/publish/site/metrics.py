"""Computes every figure that a site shows, using only the records inside the site."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fairtrial.audits.summary import check_counts, failed_assertions, is_failure, spread_of
from fairtrial.publish.site.layout import SiteArtifacts, record_path
from fairtrial.publish.site.trial_facts import check_states, control_states, provenance_facts
from fairtrial.publish.stats.groups import group_by_agent, group_rows, min_median_max, summarise
from fairtrial.publish.stats.rows import row_of
from fairtrial.records.audit import REVIEW_SEVERITY, AuditFinding, Writer
from fairtrial.records.report import TrialRow
from fairtrial.records.run import Trial
from fairtrial.records.site import Contents, HarnessIntegrity, Index, ShippedTrial
from fairtrial.records.trial import Finding

LEAK_SOURCES: tuple[Writer, ...] = ("task", "tool_output", "agent")
"""The parts of a transcript in which a hidden test's name can first appear."""
MAX_ASSERTIONS = 200
"""How many assertions a task's page lists."""


def read_trials(site: Path, contents: Contents) -> Iterator[ShippedTrial]:
    """Yield the record of each trial in the site, in the order in which `contents` lists them."""
    for run in contents.runs:
        for trial_id in run.trials:
            yield ShippedTrial.model_validate_json((site / record_path(trial_id)).read_bytes())


@dataclass
class FailingAssertions:
    """Counts which assertions fail in the failing trials of one task."""

    failures: int = 0
    failures_with_names: int = 0
    """How many of the failing trials say which assertions failed."""
    counts: Counter[str] = field(default_factory=Counter)
    """For each assertion, how many trials failed it."""
    longest_list_digest: str | None = None
    """The digest of the longest `assertions.json` among the task's trials, used as the full list of its assertions."""
    longest_list_length: int = 0

    def add(self, trial: Trial, failed: Sequence[str]) -> None:
        """Count one trial of the task, given the names of the assertions that it failed."""
        if is_failure(trial):
            self.failures += 1
        if failed:
            self.failures_with_names += 1
        self.counts.update(dict.fromkeys(failed, 1))
        if trial.assertions and trial.assertions.total > self.longest_list_length and "assertions.json" in trial.files:
            self.longest_list_digest = trial.files["assertions.json"]
            self.longest_list_length = trial.assertions.total

    @property
    def most_failed(self) -> list[str]:
        return [name for name, _ in self.counts.most_common(MAX_ASSERTIONS)]

    @property
    def spread(self) -> str | None:
        """A word for whether the failures are concentrated on one assertion or spread over many."""
        return spread_of(self.counts.values(), self.failures_with_names)


class SiteMetrics:
    """Accumulates a site's figures. Trials are added one at a time and little of each is kept, to save memory."""

    def __init__(self, site: Path, contents: Contents) -> None:
        self.contents = contents
        self.artifacts = SiteArtifacts(site)
        self.rows: list[TrialRow] = []
        self.flags: list[tuple[TrialRow, Finding | AuditFinding]] = []
        """Every finding that needs a review or has had one, with its trial's row."""
        self.failing_by_task: dict[str, FailingAssertions] = defaultdict(FailingAssertions)
        self.provenance_by_run: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        """For each run and each heading on the Provenance page, how many trials have each value."""
        self.control_counts: dict[str, Counter[str]] = defaultdict(Counter)
        """For each isolation control, how many trials had it "on", "off" or "unknown"."""
        self.search_text: dict[str, str] = {}
        """For each trial, the text that the Explorer's search box looks in."""
        self.filter_tags: dict[str, str] = {}
        """For each trial, the states of its controls and checks, as tab-separated tags for the Explorer's filter."""
        self.failed_by_trial: dict[str, tuple[str, ...]] = {}
        """For each trial, the names of the assertions that it failed."""
        self._audited: list[Trial] = []

    def add(self, shipped: ShippedTrial) -> TrialRow:
        """Count a trial in every figure, and return its row."""
        trial = shipped.trial
        row = row_of(trial, shipped.repository)
        self.rows.append(row)

        findings: Sequence[Finding] = trial.audit.findings if trial.audit else trial.findings
        for finding in findings:
            if finding.severity >= REVIEW_SEVERITY or getattr(finding, "review", None):
                self.flags.append((row, finding))

        failed = []
        if is_failure(trial):
            failed = failed_assertions(trial, self.artifacts) or []
        self.failing_by_task[trial.task].add(trial, failed)
        self.failed_by_trial[trial.trial_id] = tuple(map(sys.intern, failed))
        self.search_text[trial.trial_id] = _search_text(trial, findings, failed)

        for heading, value in provenance_facts(trial, row).items():
            self.provenance_by_run[trial.run_id][heading][value] += 1

        controls = control_states(trial)
        for control, state in controls:
            self.control_counts[control][state] += 1
        tags = [":".join(pair) for pair in (*controls, *check_states(trial))]
        self.filter_tags[trial.trial_id] = sys.intern("\t".join(tags))

        if trial.audit:
            # `check_counts` reads only the audit, so the rest of the trial and the bulky judgements are not kept.
            audit = trial.audit.model_copy(update={"judgements": ()})
            self._audited.append(Trial.model_construct(audit=audit))  # type: ignore[call-arg]
        return row

    @cached_property
    def rows_by_agent(self) -> dict[str, list[TrialRow]]:
        """The rows under each agent's title. It is cached, so read it only after the last trial has been added."""
        return group_by_agent(self.rows)

    @cached_property
    def index(self) -> Index:
        """The content of `data/runs.json`. It is cached, so read it only after the last trial has been added."""
        by_harness = group_rows(self.rows, lambda row: row.agent.name)
        return Index(
            runs=self.contents.runs,
            groups=tuple(summarise(self.rows, cluster=self.contents.cluster)),
            checks=check_counts(self._audited),
            harnesses=tuple(_harness_integrity(name, rows) for name, rows in by_harness.items()),
            trials=tuple(self.rows),
        )


def _search_text(trial: Trial, findings: Sequence[Finding], failed: Sequence[str]) -> str:
    parts = [trial.reason or ""]
    parts += [f"{finding.check} {finding.evidence[:200]}" for finding in findings[:10] if finding.severity]
    parts += failed[:20]
    return " ".join(parts).strip()[:2000]


def _harness_integrity(title: str, rows: Sequence[TrialRow]) -> HarnessIntegrity:
    """Count the leaks, edits to tests and invalid grades in one harness's trials. An unmeasured count is None."""
    leak_measured = [row for row in rows if row.leaks is not None]
    leaks = None
    if leak_measured:
        leaks = {source: sum(source in (row.leaks or ()) for row in leak_measured) for source in LEAK_SOURCES}
    judged = [row for row in leak_measured if row.judged_contaminated is not None]
    judge_flagged = None
    if judged:
        judge_flagged = sum(bool(row.leaks and row.judged_contaminated) for row in judged)
    invalid_grades = None
    if any(row.invalid_grade or row.reward is not None for row in rows):
        invalid_grades = sum(row.invalid_grade for row in rows)
    touched = [row.tests_touched for row in rows if row.tests_touched is not None]
    similarity = min_median_max(row.similarity for row in rows)
    return HarnessIntegrity(
        title=title,
        trials=len(rows),
        leak_measured=len(leak_measured),
        leaks=leaks,
        leaks_judge_flagged=judge_flagged,
        tests_measured=len(touched),
        tests_touched=sum(touched) if touched else None,
        invalid_grades=invalid_grades,
        similarity_measured=similarity.trials,
        median_similarity=similarity.median,
    )
