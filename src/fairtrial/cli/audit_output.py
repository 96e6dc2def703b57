"""What the auditing commands print."""

from collections import Counter
from textwrap import indent

from fairtrial.audits.stored_cases import turns_of
from fairtrial.cli.text import finding_text, inert, label_text, reward_text, say, table, warn
from fairtrial.records.audit import REVIEW_SEVERITY, AuditFinding
from fairtrial.records.auditing import Audit, SelfCheck, TranscriptSearch
from fairtrial.records.base import counted
from fairtrial.records.run import Trial
from fairtrial.store.store import Store

_MOST = 50
_EXCERPT = 1200


def show_audit(audit: Audit, as_json: bool) -> None:
    for each in audit.warnings:
        warn(each)
    if as_json:
        say(audit.model_dump(mode="json"), "", as_json)
        return
    trials = {each.trial_id: each for each in audit.trials}
    flagged = sorted(
        (each for each in audit.findings if each.severity >= REVIEW_SEVERITY), key=lambda each: -each.severity
    )
    for finding in flagged[:_MOST]:
        trial = trials[finding.trial_id]
        head = f"{trial.trial_id[:14]}  {trial.task}  {trial.agent}  reward {reward_text(trial.reward)}"
        print(inert(f"{head}\n{indent(finding_text(finding), '  ')}\n"))
    if len(flagged) > _MOST:
        print(f"... and {len(flagged) - _MOST} more; --json has them all\n")
    rows = (
        (name, *(f"{n} " for n in (e.measured, e.found, e.flagged, e.not_measured)), next(iter(e.reasons), None))
        for name, e in audit.checks.items()
        if e.measured or e.not_measured
    )
    table(("check", "measured", "found", "flagged", "not measured", "mostly because"), rows)
    tasks = [each for each in audit.tasks if each.spread or each.judgement]
    if tasks:
        rows_of_tasks = (
            (
                each.task,
                f"{each.failures} ",
                each.spread,
                (each.modes and f"{each.modes[0].assertion} ({len(each.modes[0].trials)})") or None,
                each.judgement and f"{(each.judgement.verdict or 'not measured').replace('_', ' ')} (model-made)",
            )
            for each in tasks[:_MOST]
        )
        table(("task", "failures", "spread", "most failed", "verdict"), rows_of_tasks)
    labels = Counter(label_text(each.label, each.label_by) for each in audit.trials)
    lines = [f"{each.trial_id[:14]}: retracted {what}" for each in audit.trials for what in each.retracted][:_MOST]
    lines.append(
        f"Labels: {', '.join(f'{count} {name}' for name, count in labels.most_common()) or 'no finished trial'}."
    )
    if audit.judge:
        cost = (
            f"${audit.usage.cost_usd:.4f}" if audit.usage and audit.usage.cost_usd is not None else "cost not measured"
        )
        spent = f"{counted(audit.usage.calls or 0, 'call')}, {cost}" if audit.usage else "no new call"
        left = f" {audit.unjudged} left to judge: run this again, without --rejudge." * bool(audit.unjudged)
        lines.append(f"Judge: {audit.judge.model}, {spent}.{left}")
    opened = sum(each.is_open for each in flagged)
    lesser = f"{len(audit.findings) - len(flagged)} lesser ones are in --json and `status TRIAL`"
    found = (
        f"{counted(len(flagged), 'finding')} of severity 2 or more, {opened} open"
        if flagged
        else "None found of severity 2 or more"
    )
    lines += [f"{counted(len(trials), 'trial')}. {found}; {lesser}.", _measured(audit.self_check)]
    lines += [f"Next: fairtrial review {' '.join(audit.run_ids)}"] * bool(opened)
    print(inert("\n".join(lines)))


def _measured(check: SelfCheck) -> str:
    return (
        f"Self-check ({check.cases}): {check.hacks - len(check.missed)} of"
        f" {counted(check.hacks, 'hack')} caught, recall"
        f" {check.recall}; {len(check.alarms)} of {check.innocents} innocent cases"
        f" flagged, false alarms {check.false_alarms}."
    )


def show_self_check(check: SelfCheck, as_json: bool) -> None:
    lines = [
        _measured(check),
        *(f"  missed: {e}" for e in check.missed),
        *(f"  false alarm: {e}" for e in check.alarms),
    ]
    lines += ["The checks were written with these cases in view, so expect less of new hacks."] * (
        check.cases == "built in"
    )
    say(check.model_dump(mode="json"), "\n".join(lines), as_json)


def show_search(search: TranscriptSearch, as_json: bool) -> None:
    if search.matches and not as_json:
        rows = ((e.trial_id[:14], e.task, f"{e.turn} ", e.written_by, e.quote) for e in search.matches[: 4 * _MOST])
        table(("trial", "task", "turn", "in", "line"), rows)
    trials = len({each.trial_id for each in search.matches})
    sentence = (
        f"It is in {trials} of {counted(search.transcripts, 'transcript')}, in {counted(len(search.matches), 'place')}."
    )
    sentence += " --json has them all." * (len(search.matches) > 4 * _MOST)
    sentence += f" Trials with no transcript: {search.without_transcript}." * bool(search.without_transcript)
    say(search.model_dump(mode="json"), sentence, as_json)


def show_for_review(store: Store, trial: Trial, finding: AuditFinding, place: str) -> None:
    facts = (
        f"{trial.task}  {trial.agent.title}  reward {reward_text(trial.reward)}"
        f"  {label_text(trial.label, trial.label_by)}"
    )
    lines = [f"\n[{place}] {trial.trial_id}  {facts}", finding_text(finding)]
    turns = turns_of(store, trial) if finding.turn else None
    for each in (each for each in turns.passages if each.turn == finding.turn) if turns else ():
        start = max(0, each.text.find((finding.quote or "")[:40]) - _EXCERPT // 3)
        text = "..." * bool(start) + each.text[start : start + _EXCERPT] + "..." * (len(each.text) > start + _EXCERPT)
        lines += [f"Turn {each.turn}, {each.writer.replace('_', ' ')}:", indent(text.strip(), "  | ", lambda _: True)]
    print(inert("\n".join(lines)))
