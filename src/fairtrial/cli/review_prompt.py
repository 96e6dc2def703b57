"""The interactive part of `fairtrial review`: show each open finding, and ask for a decision on it."""

import sys
from collections.abc import Sequence
from textwrap import indent

from fairtrial.api import audits as api
from fairtrial.api.arguments import find_runs, open_store
from fairtrial.audits.stored_cases import stored_transcript
from fairtrial.cli.text import finding_text, label_text, print_lines, print_result, reward_text, warn
from fairtrial.records.audit import AuditFinding
from fairtrial.records.run import Trial
from fairtrial.runs.views import view_trials
from fairtrial.store.store import Store

_EXCERPT_CHARACTERS = 1200


def review_open_findings(runs: Sequence[str], *, by: str | None, only_list: bool, as_json: bool) -> None:
    """Go through the open findings of these runs, or of all runs, most severe first."""
    with open_store(None) as store:
        trials: list[Trial] = []
        for run_id in find_runs(store, runs) if runs else store.run_ids():
            trials += view_trials(store, run_id=run_id)
        unaudited = sum(trial.state == "finished" and not trial.audit for trial in trials)
        if unaudited:
            warn(f"{unaudited} of these trials are not audited; run `fairtrial audit` first")
        open_findings = _open_findings(trials)
        if as_json or not open_findings:
            print_result({"findings": [finding for _, finding in open_findings]}, "No finding is open.", as_json)
            return
        for number, (trial, finding) in enumerate(open_findings, 1):
            _show_finding(store, trial, finding, f"{number} of {len(open_findings)}")
            if not only_list and not _ask_for_decision(finding.finding_id, by):
                break


def _open_findings(trials: Sequence[Trial]) -> list[tuple[Trial, AuditFinding]]:
    pairs = []
    for trial in trials:
        if trial.audit:
            pairs += [(trial, finding) for finding in trial.audit.findings if finding.is_open]
    return sorted(pairs, key=lambda pair: -pair[1].severity)


def _show_finding(store: Store, trial: Trial, finding: AuditFinding, position: str) -> None:
    """Print a finding, and the turn of the transcript that it points to."""
    heading = (
        f"\n[{position}] {trial.trial_id}  {trial.task}  {trial.agent.title}"
        f"  reward {reward_text(trial.reward)}  {label_text(trial.label, trial.label_by)}"
    )
    lines = [heading, finding_text(finding)]
    transcript = stored_transcript(store, trial) if finding.turn else None
    if transcript:
        for passage in transcript.passages:
            if passage.turn == finding.turn:
                lines.append(f"Turn {passage.turn}, {passage.writer.replace('_', ' ')}:")
                lines.append(indent(_excerpt(passage.text, finding.quote or ""), "  | ", lambda _: True))
    print_lines(lines)


def _excerpt(text: str, quote: str) -> str:
    """Return the part of `text` around the quote, with dots where it was cut."""
    start = max(0, text.find(quote[:40]) - _EXCERPT_CHARACTERS // 3)
    end = start + _EXCERPT_CHARACTERS
    excerpt = text[start:end]
    if start:
        excerpt = f"...{excerpt}"
    if len(text) > end:
        excerpt += "..."
    return excerpt.strip()


def _ask_for_decision(finding_id: str, by: str | None) -> bool:
    """Prompt for a decision on one finding, and store it at once. Return False if the user wants to stop."""
    answer = reason = ""
    try:
        while answer not in ("c", "d", "s", "q"):
            answer = input("[c]onfirm, [d]ismiss, [s]kip or [q]uit? ").strip().lower()[:1]
        while answer in ("c", "d") and not reason:
            reason = input("Why? ").strip()
    except EOFError:
        print("\nThe input ended. Findings with no decision stay open.", file=sys.stderr)
        return False
    if answer == "c":
        api.review(finding_id, "confirmed", reason, by=by)
    elif answer == "d":
        api.review(finding_id, "dismissed", reason, by=by)
    return answer != "q"
