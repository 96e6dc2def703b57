"""What the commands that make, calibrate and deliver tasks print."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from fairtrial.cli.gate_output import show_gates
from fairtrial.cli.text import inert, say, table, warn
from fairtrial.records.base import counted
from fairtrial.records.pipeline import (
    Calibration,
    Delivery,
    Estimate,
    NewTask,
    OpenItem,
    PipelineStatus,
    PipelineStatuses,
    StubCandidates,
    TaskReview,
)

_STAGES = {"correct": "correct and gradable", "hard": "hard", "right_reason": "hard for the right reason"}


def show_mining(found: StubCandidates, repo: Path, as_json: bool) -> None:
    sentence = "No function of some length is named in a test."
    if found.candidates and not as_json:
        rows = (
            (e.symbol, *(f"{n:g} " for n in (e.score, e.lines, e.branches, e.test_mentions)), "yes" * e.documented)
            for e in found.candidates
        )
        table(("function", "score", "lines", "branches", "in tests", "documented"), rows)
        words = [
            str(repo),
            "--stub",
            found.candidates[0].symbol,
            "--test-command",
            found.test_command or "CMD",
            "--out",
            "DIR",
        ]
        sentence = f"Next: fairtrial task new {shlex.join(words)}"
    say(found.model_dump(mode="json"), sentence, as_json)


def show_new(made: NewTask, as_json: bool) -> None:
    for each in made.warnings:
        warn(each)
    if not as_json:
        show_gates(made.gate, in_full=False)
    lines = [
        f"Wrote {made.folder}: {made.fail_to_pass} fail-to-pass and {made.pass_to_pass} pass-to-pass assertions.",
        f"Withheld from the agent: {', '.join(made.withheld[:8]) or 'no file'}"
        + " and more" * (len(made.withheld) > 8),
        *["Its instruction is a draft: rewrite it, and delete its first line."] * made.draft,
        f"Next: fairtrial status {shlex.quote(made.folder)}",
    ]
    say(made.model_dump(mode="json"), "\n".join(lines), as_json)


def show_reviews(reviews: Sequence[TaskReview], as_json: bool) -> None:
    if as_json:
        say({"tasks": [each.model_dump(mode="json") for each in reviews]}, "", as_json)
    for review in () if as_json else reviews:
        rows = (
            (name, (e.verdict or "not measured").replace("_", " "), e.reason) for name, e in review.criteria.items()
        )
        table((review.task, "verdict", f"model-made, by {review.judge.model}"), rows)
        traced = ((e.assertion, e.source or "not measured", e.passage and e.passage.quote) for e in review.assertions)
        table(("assertion", "asked for by", ""), traced)
        if review.unread:
            print(
                inert(f"Not read, for want of room: {counted(len(review.unread), 'file')}, such as {review.unread[0]}")
            )


def show_calibration(result: Calibration, as_json: bool) -> None:
    def counts(each: Estimate | None) -> str | None:
        return f"{each.passed}/{each.gradeable}: {each.rate}" if each else None

    for each in result.warnings:
        warn(each)
    if not as_json:
        rows = (
            (
                e.task,
                e.outcome.replace("_", " "),
                counts(e.first),
                counts(e.confirmation),
                e.reason or "not shown to be solvable" * (e.solved is False),
            )
            for e in result.tasks
        )
        table(("task", "outcome", "passed (95%)", "on fresh trials", ""), rows)
    following = [f"Next: fairtrial audit {' '.join(result.run_ids)} --judge MODEL"] * bool(result.run_ids)
    say(result.model_dump(mode="json"), "\n".join([result.coarseness, *following]), as_json)


def _item(item: OpenItem) -> str:
    return f"[{item.kind}] {item.summary}"


def show_standing(standing: PipelineStatus) -> None:
    lines = [f"{n}. {_STAGES[name]}: {state}" for n, (name, state) in enumerate(standing.stages.items(), 1)]
    lines += [f"   {_item(each)}" for each in standing.open_items]
    lines += [
        f"{each.name} {each.task_hash[:12]}: {each.reason or 'no reason is recorded'}" for each in standing.revisions
    ]
    print(inert("\n".join([*lines, f"Next: {standing.next}\n"])))


def show_standings(standings: PipelineStatuses) -> None:
    table(("task", *_STAGES.values(), "next"), ((e.task, *e.stages.values(), e.next) for e in standings.tasks))


def show_delivery(result: Delivery, as_json: bool) -> None:
    lines = [f"{each.task}: {_item(each)}" + f"\n  -> {each.remedy}" * bool(each.remedy) for each in result.stopped_by]
    if result.stopped_by:
        kinds = ",".join(dict.fromkeys(each.kind for each in result.stopped_by))
        lines.append(f"Nothing was delivered. Mend these, or ship them as listed open items with --open-item {kinds}")
    else:
        lines += [f"Open item of {each.task}: {_item(each)}" for each in result.open_items]
        lines.append(
            f"Wrote {counted(result.tasks, 'task')} and {counted(result.rollouts, 'rollout')}"
            f" to {result.output}; its SHA-256 is {result.sha256}"
        )
    say(result.model_dump(mode="json"), "\n".join(lines), as_json)
