"""The figures of a delivered batch, from its site's records."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairtrial.audits.edits import DIFF, read_edits
from fairtrial.audits.summary import CONTROLS
from fairtrial.authoring.pipeline.revisions import tree_of
from fairtrial.languages.registry import is_code
from fairtrial.publish.site.layout import record_path
from fairtrial.publish.site.metrics import FailingAssertions, SiteMetrics
from fairtrial.publish.stats.groups import split, summarise
from fairtrial.records.assertion import AssertionCount, ManifestResult
from fairtrial.records.base import counted
from fairtrial.records.pipeline import DeliveredTask
from fairtrial.records.report import Group, TrialRow
from fairtrial.records.site import ShippedTask, ShippedTrial


@dataclass(frozen=True)
class Figures:
    """Of one task. None is not measured."""

    delivered: DeliveredTask
    task: ShippedTask
    code_files: int | None
    code_lines: int | None
    prompt_words: int
    solution: tuple[int, int, int] | None
    """Its files, and the lines that it adds and removes."""
    assertions: AssertionCount | None
    pinned: ManifestResult | None
    rollouts: list[TrialRow]
    groups: list[Group]
    sinkers: FailingAssertions

    @property
    def application(self) -> str:
        return self.delivered.source.application or "not stated"

    @property
    def solution_size(self) -> str | None:
        return self.solution and f"{counted(self.solution[0], 'file')}, +{self.solution[1]} -{self.solution[2]} lines"

    @property
    def assertion_counts(self) -> str | None:
        if self.pinned:
            return f"{self.pinned.fail_to_pass.total} fail-to-pass, {self.pinned.pass_to_pass.total} pass-to-pass"
        return f"{self.assertions.total}, none pinned" if self.assertions else None

    @property
    def gates(self) -> str:
        version = self.task.versions[0]
        marks = [f"{name} {each.status}s" for name, each in version.gates.items() if each.status in ("warn", "fail")]
        verdict = "not gated" if version.accepted is None else "accepted" if version.accepted else "not accepted"
        return verdict + f" ({', '.join(marks)})" * bool(marks)


def figures_of(site: Path, reckoning: SiteMetrics) -> Iterator[Figures]:
    tasks, by_task = (
        {each.name: each for each in reckoning.contents.tasks},
        split(reckoning.rows, lambda each: each.task),
    )
    for delivered in reckoning.contents.batch:
        task = tasks[delivered.standing.task]
        tree = tree_of(reckoning.artifacts, task.versions[0].archive or "")
        code = [e.content for name, e in tree.items() if name.startswith("environment/") and is_code(name, e.content)]
        records = (site / record_path(e.trial_id) for e in by_task[task.name] if e.agent.name == "oracle")
        oracle = next((ShippedTrial.model_validate_json(each.read_bytes()).trial for each in records), None)
        edits = read_edits(reckoning.artifacts.read(oracle.files[DIFF])) if oracle and DIFF in oracle.files else []
        edits = [each for each in edits if not each.is_scratch]
        yield Figures(
            delivered=delivered,
            task=task,
            code_files=len(code) or None,
            code_lines=sum(len(each.splitlines()) for each in code) or None,
            prompt_words=len((task.instruction or "").split()),
            solution=(len(edits), sum(len(e.added) for e in edits), sum(len(e.removed) for e in edits))
            if edits
            else None,
            assertions=oracle.assertions if oracle else None,
            pinned=oracle.pinned if oracle else None,
            rollouts=(rollouts := [each for each in by_task[task.name] if each.agent.name not in CONTROLS]),
            groups=summarise(rollouts),
            sinkers=reckoning.sinkers[task.name],
        )
