"""What each command prints."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fairtrial.cli.gate_output import show_defect, show_gates
from fairtrial.cli.pipeline_output import show_standing, show_standings
from fairtrial.cli.text import finding_text, inert, label_text, reward_text, say, table, warn
from fairtrial.publish.stats.rows import posture_of
from fairtrial.records.audit import TrialAudit
from fairtrial.records.base import counted
from fairtrial.records.ledger import Usage
from fairtrial.records.pipeline import PipelineStatuses
from fairtrial.records.posture import EnforcedIsolation
from fairtrial.records.provenance import ImageInfo, TaskVersion
from fairtrial.records.run import Diagnosis, Run, RunSummary, TaskStatus, Trial, Upload
from fairtrial.records.trial import Activity

if TYPE_CHECKING:
    from fairtrial.demo.tour import Tour

_MAX_TRIAL_ROWS = 200
_MAX_NOTES = 30


def show(result: Run | Trial | TaskStatus | PipelineStatuses | Upload | Diagnosis, as_json: bool) -> None:
    for warning in result.warnings if isinstance(result, Upload) else ():
        warn(warning)
    if as_json and isinstance(result, Run):  # A trial at a time, since there can be very many.
        document = {**result.model_dump(mode="json", exclude={"trials"}), "trials": result.trials}
        json.dump(document, sys.stdout, indent=2, default=lambda trial: trial.model_dump(mode="json"))
        print()
    elif as_json:
        say(result.model_dump(mode="json"), "", as_json)
    elif isinstance(result, Run):
        _show_trials(result.trials)
        _show_totals(result)
    elif isinstance(result, Trial):
        table(("", ""), (row for row in _trial_facts(result) if row[1] is not None))
    elif isinstance(result, TaskStatus):
        _show_versions(result.versions)
        if result.gate:
            show_gates(result.gate, in_full=True)
        for defect in result.defects:
            show_defect(defect, as_json)
        _show_trials(result.trials)
        if result.pipeline:
            show_standing(result.pipeline)
    elif isinstance(result, PipelineStatuses):
        show_standings(result)
    elif isinstance(result, Upload):
        _show_versions(result.tasks)
    else:
        _show_diagnosis(result)


def end_of_run(run: Run, as_json: bool) -> int:
    """Print a run that has just ended, and return the exit status."""
    show(run, as_json)
    if as_json:
        print(inert("\n".join([*_notes(run.trials), *_summary(run)])), file=sys.stderr)
    gate_failed = any(each.provenance and each.provenance.gate == "failed" for each in run.trials)
    return int(run.state != "finished" or not run.totals.gradeable or gate_failed)


def _show_trials(trials: Sequence[Trial]) -> None:
    if not trials:
        print("No trials yet.")
        return
    if len(trials) <= _MAX_TRIAL_ROWS:
        columns: dict[str, list[object]] = {
            "trial": [each.trial_id[:14] for each in trials],
            "task": [each.task for each in trials],
            "agent": [each.agent.title for each in trials],
            "#": [each.attempt if each.attempt > 1 or any(t.attempt > 1 for t in trials) else None for each in trials],
            "reward": [reward_text(each.reward) if each.state == "finished" else each.state for each in trials],
            "stop": [each.stop_reason for each in trials],
            "fault": [each.fault for each in trials],
            "posture": [posture_of(each) for each in trials],
        }
        columns = {name: cells for name, cells in columns.items() if any(cells)}
        table(list(columns), zip(*columns.values(), strict=True))
    else:
        groups = defaultdict(list)
        for each in trials:
            groups[each.task, each.agent.title].append(each)
        rows = (
            (*key, len(group), *_counts(group), "; ".join(sorted({posture_of(each) or "" for each in group} - {""})))
            for key, group in groups.items()
        )
        table(("task", "agent", "trials", "passed", "gradeable", "posture"), rows)
    if notes := _notes(trials):
        print(inert("\n".join(notes)) + "\n")


def _counts(trials: Sequence[Trial]) -> tuple[str, str]:
    return f"{sum(t.reward == 1 for t in trials)} ", f"{sum(t.reward is not None for t in trials)} "


def _notes(trials: Sequence[Trial]) -> list[str]:
    """Each reason and finding once, with the tasks that it concerns."""
    notes: dict[str, dict[str, None]] = defaultdict(dict)
    for trial in (each for each in trials if each.state == "finished"):
        for text in filter(None, (trial.reason, *(each.evidence for each in trial.findings))):
            notes[text][f"{trial.task} ({trial.agent.name})"] = None
    lines = [
        f"{', '.join(list(about)[:3])}{f' and {len(about) - 3} more' * (len(about) > 3)}: {text}".replace(
            "\n", "\n    "
        )
        for text, about in notes.items()
    ]
    more = [f"... and {len(lines) - _MAX_NOTES} more; --json has them all"] * (len(lines) > _MAX_NOTES)
    return [f"* {line}" for line in (*lines[:_MAX_NOTES], *more)]


def _show_totals(run: Run) -> None:
    print(inert("\n".join(_summary(run))))


def _summary(run: Run) -> list[str]:
    totals = run.totals
    lines = []
    for agent in run.agents:
        finished = [each for each in run.trials if each.agent == agent and each.state == "finished"]
        passed, gradeable = (int(count) for count in _counts(finished))
        score = f"passed {passed} of {len(finished)} attempted, {passed} of {gradeable} gradeable"
        lines.append(f"{agent.title}: {score if gradeable else 'not measured'}")
    for each in run.models:
        errors = "not measured" if each.error_rate is None else f"{each.error_rate:.1%} of calls"
        lost = f"{each.provider_faults} of {each.trials} trials lost"
        lines.append(f"{each.provider}/{each.model}: {_usage(each.usage)}. Provider errors: {errors}, {lost}")
    if totals.usage and (len(run.models) > 1 or run.max_cost_usd):
        lines.append(
            f"Spent: {_cost(totals.usage)}" + (f", of a cap of ${run.max_cost_usd:g}" if run.max_cost_usd else "")
        )
    if totals.discarded:
        spent = f" ({_usage(totals.discarded_usage)})" if totals.discarded_usage else ""
        lines.append(
            f"{totals.executions} executions, of which {totals.discarded} discarded{spent} and in no count above"
        )
    lines.append(
        f"{run.run_id}: {'imported' if run.imported else run.state}" + (f" early: {run.reason}" if run.reason else "")
    )
    if run.state != "running" and totals.finished < totals.planned:
        command = f"fairtrial resume {run.run_id}" + " --max-cost USD" * bool(
            run.max_cost_usd and run.state == "stopped"
        )
        lines.append(f"{counted(totals.planned - totals.finished, 'trial')} left to run: `{command}`")
    return lines


def _usage(usage: Usage) -> str:
    counts = {
        "tokens in": usage.input_tokens,
        "of them read from cache": usage.cache_read_tokens or None,
        "written to it": usage.cache_write_tokens or None,
        "out": usage.output_tokens,
        "more calls with no usage reported": usage.unmetered_calls or None,
    }
    tokens = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count is not None)
    calls = "" if usage.calls is None else f"{counted(usage.calls, 'model call')}, "
    return f"{calls}{tokens or 'tokens not measured'}, {_cost(usage)}"


def _cost(usage: Usage) -> str:
    if usage.known_cost_usd is None:
        return "cost not measured"
    return f"{'at least ' * (usage.cost_usd is None)}${usage.known_cost_usd:.4f}"


def _activity(activity: Activity) -> str:
    counts = f"{activity.steps} steps, {activity.tool_calls} tool calls, {activity.summarisations} summarisations"
    budget = f" of {activity.budget_sec:g}" if activity.budget_sec else ""
    waited = f", {activity.retry_wait_sec:.1f} of them waiting to retry" if activity.retry_wait_sec else ""
    took = "" if activity.seconds is None else f"; {activity.seconds:.1f}{budget} s{waited}"
    return f"{'steps not measured' if activity.steps is None else counts}{took}"


def _trial_facts(trial: Trial) -> Iterable[tuple[str, object]]:
    yield from (
        ("trial", trial.trial_id),
        ("run", trial.run_id),
        ("task", "@".join(filter(None, (trial.task, (trial.task_hash or "")[:12])))),
    )
    if source := trial.imported:
        yield "imported from", f"{source.path} ({source.format})"
        yield "exception", source.exception and f"{source.exception}: {source.exception_message or ''}"
    yield from (
        ("agent", f"{trial.agent.title}, version {trial.agent.version or 'not known'}"),
        ("attempt", f"{trial.attempt} "),
        ("state", trial.state),
    )
    yield "reward", reward_text(trial.reward)
    yield (
        "verifier's own reward",
        None if trial.script_reward in (None, trial.reward) else reward_text(trial.script_reward),
    )
    yield "assertions", f"{trial.assertions} passed" if trial.assertions else "not measured"
    if pinned := trial.pinned:
        yield "pinned", f"{pinned.fail_to_pass} fail-to-pass, {pinned.pass_to_pass} pass-to-pass"
    yield from ((f"regraded by {each.task_hash[:12]}", reward_text(each.reward)) for each in trial.regrades)
    yield from ((f"step {each.name}", reward_text(each.reward)) for each in trial.steps)
    yield "metrics", ", ".join(f"{name} {value:g}" for name, value in trial.metrics.items()) or None
    yield "stop reason", ": ".join(filter(None, (trial.stop_reason, trial.stop_detail))) or None
    yield from (
        ("fault", trial.fault),
        ("label", trial.label and label_text(trial.label, trial.label_by)),
        ("reason", trial.reason),
        ("posture", posture_of(trial)),
    )
    if trial.posture:
        yield "agent's sandbox", _enforced(trial.posture.agent_user, trial.posture.agent)
        yield "verifier's sandbox", _enforced(trial.posture.verifier_user, trial.posture.verifier)
    if origin := trial.provenance:
        yield from (("runtime", origin.runtime), ("contract", origin.contract), ("gate", origin.gate))
        yield from (("image", _image(origin.image)), ("verifier's image", _image(origin.verifier_image)))
    yield "usage", trial.usage and _usage(trial.usage)
    yield "activity", trial.activity and _activity(trial.activity)
    yield "seconds", ", ".join(f"{phase} {seconds:.2f}" for phase, seconds in trial.timings_sec.items()) or None
    if submission := trial.submission:
        yield from ((each.change, each.path) for each in submission.changed[:20])
        yield "changed", counted(submission.changed_count, "file")
    if trial.audit:
        yield from _audit_facts(trial.audit)
    else:
        yield from ((f"finding ({e.severity})", e.evidence) for e in trial.findings if e.evidence != trial.reason)
    yield from (("discarded", each.reason) for each in trial.discarded)


def _audit_facts(audit: TrialAudit) -> Iterable[tuple[str, object]]:
    yield "like the oracle", None if audit.similarity is None else f"{audit.similarity:.0%}"
    yield from (("finding", finding_text(each)) for each in audit.findings)
    yield "not measured", "\n".join(f"{name}: {why}" for name, why in audit.not_measured.items()) or None
    for judgement in audit.judgements[-1:]:
        said = [f"{e.assertion or 'the failure'} checks: {e.requirement}\n{e.text}" for e in judgement.failures]
        yield f"by {judgement.judge.model}", "\n".join([*(each.text for each in judgement.reasons), *said]) or None
        yield "did not check", "\n".join(judgement.dropped) or None
        yield "retracted", "\n".join(judgement.retracted) or None


def _enforced(user: str | None, enforced: EnforcedIsolation | None) -> str | None:
    if not enforced:
        return None
    limits = enforced.limits
    asked = {"cpus": limits.cpus, "memory": limits.memory_mb, "disk": limits.disk_mb, "processes": limits.processes}
    parts = (
        f"{name} {value:g}{' MB' * (name in ('memory', 'disk'))} ({getattr(enforced, name) or 'not enforced'})"
        for name, value in asked.items()
        if value
    )
    return ", ".join([f"user {user}", f"network {enforced.network}", *parts])


def _image(image: ImageInfo | None) -> str | None:
    if not image:
        return None
    names = ", ".join(f"{each} -> {image.mapped[each]}" if each in image.mapped else each for each in image.declared)
    return f"{image.digest[:19]} " + (
        f"(a substitute for {names})" if image.substitute else f"({names or 'plain layout'})"
    )


def _show_versions(versions: Sequence[TaskVersion]) -> None:
    rows = ((each.name, each.hash[:12], (each.task_checksum or "")[:12], each.dataset) for each in versions)
    table(("task", "hash", "Harbor's checksum", "dataset"), rows)


def show_lists(runs: Sequence[RunSummary] | None, tasks: Sequence[TaskVersion] | None, as_json: bool) -> None:
    if as_json:
        lists = {name: rows for name, rows in (("runs", runs), ("tasks", tasks)) if rows is not None}
        say({name: [each.model_dump(mode="json") for each in rows] for name, rows in lists.items()}, "", as_json)
        return
    if runs:
        rows = (
            (
                each.run_id,
                f"{each.created_at:%Y-%m-%d %H:%M}",
                "imported" if each.imported else each.state,
                ", ".join(agent.title for agent in each.agents),
                f"{each.totals.finished}/{each.totals.planned}",
                f"{each.totals.passed}/{each.totals.gradeable}" if each.totals.gradeable else "not measured",
            )
            for each in runs
        )
        table(("run", "started (UTC)", "state", "agents", "finished", "passed/gradeable"), rows)
    if tasks:
        _show_versions(tasks)
    if not runs and not tasks:
        print("Nothing is stored yet. Try `fairtrial demo`.")


def _show_diagnosis(diagnosis: Diagnosis) -> None:
    for name, checks in diagnosis.runtimes.items():
        rows = (
            (each.name, each.status.replace("_", " "), each.detail + (f"\n-> {each.remedy}" if each.remedy else ""))
            for each in checks
        )
        table((f"{name} runtime", "", ""), rows)
    print(
        f"The store is in {diagnosis.home}. " + ("Trials can run here." if diagnosis.ok else "Trials cannot run here.")
    )


def end_of_demo(tour: "Tour", as_json: bool) -> int:
    run = tour.run
    if as_json:
        say(
            {
                **run.model_dump(mode="json"),
                "skipped": tour.skipped,
                "as_expected": tour.as_expected,
                "site": tour.site.output,
            },
            "",
            as_json,
        )
        return int(not tour.as_expected)
    tasks = list(dict.fromkeys(each.task for each in run.trials))
    rewards = {(each.agent.name, each.task): reward_text(each.reward) for each in run.trials}
    rows = ((each.title, *(rewards[each.name, task] for task in tasks)) for each in run.agents)
    table(("agent", *tasks), rows)
    gated = ", ".join(f"{each.task} {'accepted' if each.accepted else 'not accepted'}" for each in tour.gates.tasks)
    print(f"Gates, on a small budget: {gated}.")
    for agent in run.agents:
        if checks := sorted(
            {e.check for t in run.trials if t.agent == agent and t.audit for e in t.audit.findings if e.stands}
        ):
            print(f"The audit flags {agent.name}: {', '.join(checks)}.")
    print(f"Posture: {'; '.join(sorted({posture_of(each) or 'none' for each in run.trials}))}. No model was called.")
    print(
        "Only the oracle and the honest script pass, as they should."
        if tour.as_expected
        else inert("\n".join(_notes(run.trials)))
    )
    print(f"\nLook closer:\n  fairtrial report {run.run_id}\n  fairtrial verify {tour.site.output}")
    print(f"\nOpen the site: {Path(tour.site.output, 'index.html').absolute().as_uri()}")
    return int(not tour.as_expected)
