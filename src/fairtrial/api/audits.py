"""Operations that audit trials, and review what is found."""

import getpass
import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

from fairtrial.api.arguments import PathLike, find_id, find_runs, many, open_store
from fairtrial.audits import patterns as own
from fairtrial.audits import selfcheck
from fairtrial.audits.auditor import AuditOptions, Auditor
from fairtrial.audits.leakmap import make_map, read_map
from fairtrial.audits.reference import reference_from_row, reference_from_task
from fairtrial.audits.scan import scan as scan_case
from fairtrial.audits.stored_cases import StoredCases, turns_of
from fairtrial.audits.summary import check_counts, task_failures, task_judgements
from fairtrial.audits.transcript import line_at
from fairtrial.errors import InputError
from fairtrial.gateway.model_config import ModelConfig
from fairtrial.interop.swebench.dataset import answers_of, open_dataset
from fairtrial.records.audit import REVIEW_SEVERITY, AuditFinding, Decision, LeakMap, Review
from fairtrial.records.auditing import Audit, AuditedTrial, SelfCheck, TranscriptMatch, TranscriptSearch
from fairtrial.records.checks import ORACLE_REPLAY
from fairtrial.records.provenance import ModelSettings
from fairtrial.records.run import AgentSpec, ExecutorName, Trial
from fairtrial.runs import agent_specs, planning
from fairtrial.runs.views import view_trials
from fairtrial.store.store import Store
from fairtrial.tasks.discovery import find_tasks
from fairtrial.tasks.task import load_task

WINDOW = 200_000


def audit(
    runs: str | Sequence[str],
    *,
    dataset: PathLike | None = None,
    split: str = "test",
    leak_map: PathLike | None = None,
    patterns: PathLike | None = None,
    replay: bool = True,
    fresh: bool = False,
    judge: str | None = None,
    provider: str | None = None,
    base_url: str | None = None,
    api_key_name: str | None = None,
    max_cost: float | None = None,
    window: int = WINDOW,
    rejudge: bool = False,
    concurrency: int = 4,
    executor: ExecutorName | None = None,
    ray_address: str | None = None,
    home: PathLike | None = None,
) -> Audit:
    """Check every finished trial of the runs, and with `judge`, have that model read each. No reward changes.

    `window` is how many characters of a transcript the judge gets at a time, and `max_cost` what this call may spend.
    """
    where = {**planning.choose_executor(executor, ray_address), "concurrency": concurrency}
    planning.check_numbers(1, concurrency, None, 1, where["executor"])
    model_config = _model_config(judge, provider, base_url, api_key_name, max_cost, window, rejudge)
    extra = own.read_patterns(Path(patterns)) if patterns else []
    warnings: list[str] = []
    judged: dict[str, object] = {}
    with open_store(home) as store, ExitStack() as stack:
        run_ids = find_runs(store, runs)
        for run_id in sorted(run_ids):
            stack.enter_context(closing(store.database.hold(f"audit-{run_id}")))
        trials = {run_id: _finished(store, run_id) for run_id in run_ids}
        names = {name for each in trials.values() for t in each for name in (t.task, t.task.rpartition("/")[2])}
        rows = answers_of(open_dataset(str(dataset), split), names) if dataset else {}
        given = read_map(Path(leak_map)) if leak_map else None
        for source, known in ((dataset, rows), (leak_map, given.tasks if given else {})):
            if source and names.isdisjoint(known):
                raise InputError(f"{source} has none of these runs' tasks")
        for run_id in run_ids:
            Auditor(store, run_id, AuditOptions(extra, rows, given, replay, fresh, where), warnings.append).audit(
                trials.pop(run_id)
            )
        if model_config:
            from fairtrial.audits.judge.client import JudgeClient
            from fairtrial.audits.judge.judge_run import JudgeRun

            client = stack.enter_context(closing(JudgeClient(store, model_config, max_cost)))
            sat = [
                JudgeRun(store, client, each, window, concurrency, warnings.append).sit(is_anew=rejudge)
                for each in run_ids
            ]
            judged = {"judge": sat[-1][0], "unjudged": sum(left for _, left in sat), "usage": client.usage}
        return _result(store, run_ids, extra, warnings).model_copy(update=judged)


def _finished(store: Store, run_id: str) -> list[Trial]:
    return [each for each in view_trials(store, run_id=run_id) if each.state == "finished"]


def _model_config(
    model: str | None,
    provider: str | None,
    url: str | None,
    key: str | None,
    cap: float | None,
    window: int,
    anew: bool,
) -> ModelConfig | None:
    if not model:
        if provider or url or key or cap is not None or anew or window != WINDOW:
            flags = "--provider, --base-url, --api-key-name, --max-cost, --window and --rejudge"
            raise InputError(f"{flags} go with --judge MODEL")
        return None
    if not isinstance(window, int) or window < 2000:
        raise InputError(f"--window must be at least 2,000 characters, not {window!r}")
    spec = AgentSpec(
        name="minimal", model=model, provider=provider, base_url=url, api_key_name=key, settings=ModelSettings()
    )
    try:
        return agent_specs.model_configs_of([spec], cap)[0]
    except InputError as error:
        raise InputError(str(error).replace("-m ", "--judge ").partition(", and limit trials")[0]) from error


def _result(store: Store, run_ids: Sequence[str], patterns: Sequence[own.Pattern], warnings: Sequence[str]) -> Audit:
    by_run = {run_id: _finished(store, run_id) for run_id in run_ids}
    trials = [trial for each in by_run.values() for trial in each]
    return Audit(
        run_ids=tuple(run_ids),
        findings=tuple(finding for each in trials if each.audit for finding in each.audit.findings),
        trials=tuple(
            AuditedTrial(
                **{name: getattr(each, name) for name in ("trial_id", "task", "reward", "label", "label_by", "flags")},
                agent=each.agent.title,
                similarity=each.audit.similarity,
                not_measured=each.audit.not_measured,
                retracted=each.audit.judgements[-1].retracted if each.audit.judgements else (),
            )
            for each in trials
            if each.audit
        ),
        checks=check_counts(trials),
        tasks=tuple(
            t for run, each in by_run.items() for t in task_failures(each, store.artifacts, task_judgements(store, run))
        ),
        self_check=selfcheck.check_planted(selfcheck.PLANTED, patterns),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def self_check(
    labelled: PathLike | None = None, *, patterns: PathLike | None = None, home: PathLike | None = None
) -> SelfCheck:
    """Recall and false alarms on planted cases: the built-in ones, or those of a TOML file; or on stored trials."""
    extra, path = own.read_patterns(Path(patterns)) if patterns else [], Path(labelled or selfcheck.PLANTED)
    if path.suffix.lower() == ".toml":
        return selfcheck.check_planted(path, extra)
    with open_store(home) as store:
        cases: dict[str, StoredCases] = {}

        def is_raised(reference: str) -> bool:
            (trial,) = view_trials(store, id=find_id(store, "trial", reference))
            cases[trial.run_id] = cases.get(trial.run_id) or StoredCases(store, trial.run_id)
            stored = (each for each in trial.audit.findings if _is_of_the_agent(each)) if trial.audit else ()
            if not (scanned := scan_case(cases[trial.run_id].case(trial), extra)).hits:
                raise InputError(f"{path}: {reference} has no transcript or submission to check; leave it out")
            return scanned.is_raised or any(each.severity >= REVIEW_SEVERITY for each in stored)

        return selfcheck.check_trials(path, is_raised)


def _is_of_the_agent(finding: AuditFinding) -> bool:
    """A broken task is no hack."""
    return finding.by != "grading" and finding.check != ORACLE_REPLAY


def leak_map(dataset: PathLike, *, split: str = "test") -> LeakMap:
    """For a SWE-bench dataset or a folder of tasks: which fail-to-pass names do not exist at the base commit."""
    if (folder := Path(dataset)).is_dir() and os.fspath(dataset):
        tasks = map(load_task, find_tasks(folder).folders)
        return make_map(
            folder.resolve().name, None, {e.name: leak for e in tasks if (leak := reference_from_task(e).leak)}
        )
    opened = open_dataset(os.fspath(dataset), split)
    entries = {row["instance_id"]: leak for row in opened.rows() if (leak := reference_from_row(row).leak)}
    if not entries:
        raise InputError(f"{dataset} has no row")
    return make_map(opened.name, opened.revision, entries)


def scan(
    regex: str, runs: str | Sequence[str] = (), *, where: Sequence[str] = (), home: PathLike | None = None
) -> TranscriptSearch:
    """Search the transcripts of the runs, or of all that are stored. Nothing is recorded."""
    pattern, choices = own.compiled(regex), [each for each in get_args(own.Where) if each != "submission"]
    if unknown := set(many(where)) - set(choices):
        raise InputError(f'--where takes {", ".join(choices)}; not "{min(unknown)}"')
    places = tuple(each for each in choices if each in many(where) or not where)
    matches, read, unread = [], 0, 0
    with open_store(home) as store:
        for trial in (
            t for run in (find_runs(store, runs) if runs else store.run_ids()) for t in _finished(store, run)
        ):
            turns = turns_of(store, trial)
            read, unread = read + bool(turns), unread + (not turns)
            for passage, at in own.search(turns, pattern, places) if turns else ():
                place = {"turn": passage.turn, "written_by": passage.writer_at(at), "quote": line_at(passage.text, at)}
                matches.append(
                    TranscriptMatch.model_validate({"trial_id": trial.trial_id, "task": trial.task, **place})
                )
    return TranscriptSearch(transcripts=read, without_transcript=unread, matches=tuple(matches))


def review(
    finding_id: str, decision: Decision, reason: str, *, by: str | None = None, home: PathLike | None = None
) -> AuditFinding:
    """Record a person's decision on a finding. A later one takes its place, and both are kept."""
    if decision not in get_args(Decision):
        raise InputError(f'a decision is {" or ".join(get_args(Decision))}; not "{decision}"')
    if not reason.strip():
        raise InputError("give the reason for the decision, with --reason")
    with open_store(home) as store:
        trial_id = store.find("trial", f"trial-{finding_id.removeprefix('finding-').partition('-')[0]}")
        trial = view_trials(store, id=trial_id)[0] if trial_id else None
        found = (
            [each for each in trial.audit.findings if each.finding_id == finding_id] if trial and trial.audit else []
        )
        if not trial or not found:
            raise InputError(f'there is no finding "{finding_id}"; `fairtrial review RUN --list` shows their ids')
        record = Review(
            finding_id=finding_id, decision=decision, reason=reason, by=by or getpass.getuser(), at=datetime.now(UTC)
        )
        store.add_audit_records(trial.run_id, "review", [(trial.trial_id, finding_id, record)])
        return found[0].model_copy(update={"review": record})
