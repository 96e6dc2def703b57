"""The trial folders of Harbor and pier."""

import math
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fairtrial.agents.logs.base import Json, moment, tolerant
from fairtrial.audits.summary import CONTROLS
from fairtrial.interop.harbor_errors import PHASES, meaning
from fairtrial.interop.importing.found import UNKNOWN, Files, FoundTrial, ImportSource, Loaded, dig, word
from fairtrial.interop.importing.transcripts import account_of_trial, usage_in, usage_of
from fairtrial.records.base import file_sha256, fingerprint, printable
from fairtrial.records.imported import ImportedTrial, ImportFingerprint, ImportOrigin
from fairtrial.records.ledger import Tokens, Usage
from fairtrial.records.provenance import AgentInfo, ModelSettings
from fairtrial.records.trial import Fault, Finding, StepResult, StopReason, Verdict
from fairtrial.trial.grading.reward import REWARD_FILES, read_reward_files

_ORIGINALS = ("result.json", "config.json", "lock.json", "agent/trajectory.json", "assertions.json", "submission.tar")


def is_result(document: Json | None) -> bool:
    return len({"trial_name", "task_name", "verifier_result", "agent_info"} & set(document or ())) >= 2


def listed_in(job: Json) -> list[Json]:
    return [each for each in job.get("trial_results") or () if isinstance(each, dict) and is_result(each)]


def _name_in(result: Json) -> str:
    return str(result.get("trial_name") or result.get("id") or fingerprint(result))


def found_trial(source: ImportSource, folder: Path, names: Collection[str]) -> FoundTrial | None:
    """A folder with no result is a trial that was cut short, if it has a trial's settings or its log."""
    result = source.document(folder / "result.json") if "result.json" in names else None
    if result and is_result(result):
        return found_result(source, folder / "result.json", result)
    config = _settings(source, folder) if "config.json" in names or "trial.log" in names else None
    if dig(config, "trial_name") is None and not ("trial.log" in names and {"agent", "steps"} & set(names)):
        return None
    name = word(dig(config, "trial_name")) or folder.absolute().name
    run = _job(folder, config)
    return FoundTrial(run, fingerprint(run, name), str(folder), partial(_load_unfinished, source, folder), "~")


def _settings(source: ImportSource, folder: Path) -> Json:
    """A trial writes its lock first; that names no job, but the job's result beside the folder does."""
    if config := source.document(folder / "config.json"):
        return config
    if (job := folder.absolute().parent) not in source.job_ids:
        source.job_ids[job] = dig(source.document(job / "result.json"), "id")
    return {**(source.document(folder / "lock.json") or {}), "job_id": source.job_ids[job]}


def _load_unfinished(source: ImportSource, folder: Path) -> Loaded:
    """Its task and agent are called what the job's finished trials call them, so that it stays in their rates."""
    config = _settings(source, folder)
    task, agent = (source.known.get(each) for each in _kinship(folder, config))
    return _load(source, folder, {"config": config, "task_name": task, "agent_info": agent})


def _kinship(folder: Path, config: object) -> tuple[str, str]:
    job, name = _job(folder, config), dig(config, "agent", "name") or dig(config, "agent", "import_path") or "oracle"
    task = dig(config, "task", "path") or dig(config, "task", "name")
    return f"{job} task {task}", f"{job} agent {name} {dig(config, 'agent', 'model_name')}"


def found_result(source: ImportSource, path: Path, result: Json) -> FoundTrial:
    """`path` holds the result itself, or is a job's result that lists it."""
    run, name = _job(path.parent, result.get("config")), _name_in(result)
    started, config = moment(result.get("started_at")), result.get("config")
    task, agent = _kinship(path.parent, config)
    source.known |= {
        agent: result.get("agent_info"),
        **({task: result.get("task_name")} if dig(config, "task") else {}),
    }
    return FoundTrial(
        run, fingerprint(run, name), str(path), partial(_load_result, source, path, name), str(started or "~")
    )


def _job(folder: Path, config: object) -> str:
    """Folders get renamed and sorted by hand, so the trial's own word counts."""
    return f"harbor {dig(config, 'job_id') or dig(config, 'trials_dir') or folder.resolve().parent.name}"


def _load_result(source: ImportSource, path: Path, name: str) -> Loaded:
    if path not in source.listed:
        document = source.document(path) or {}
        if is_result(document):
            return _load(source, path.parent if path.name == "result.json" else path, document)
        source.listed = {path: {_name_in(each): each for each in reversed(listed_in(document))}}
    return _load(source, path, source.listed[path][name])


def _load(source: ImportSource, path: Path, result: Json) -> Loaded:
    files = source.files(path) if path.is_dir() else {}
    config = result.get("config") or (source.document(path / "config.json") if files else None)
    steps = [each for each in result.get("step_results") or () if isinstance(each, dict)]
    account = account_of_trial(source, files, [str(each.get("step_name")) for each in steps])
    errors = list(filter(None, (each.get("exception_info") for each in (result, *steps))))
    error = max(errors, key=lambda each: meaning(str(dig(each, "exception_type")))[1] is not None, default=None)
    rewards = dig(result, "verifier_result", "rewards")
    origin = ImportOrigin(
        format="harbor",
        path=str(path.absolute()),
        name=word(result.get("trial_name") or dig(config, "trial_name")) or path.absolute().name,
        dataset=word(result.get("source") or dig(config, "task", "source")),
        revision=word(dig(result, "task_id", "git_commit_id") or dig(result, "task_id", "ref")),
        task_checksum=word(result.get("task_checksum")),
        rewards=_numbers(rewards) if isinstance(rewards, dict) else None,
        exception=word(dig(error, "exception_type")),
        exception_message=(word(dig(error, "exception_message")) or "")[:2000] or None,
    )
    is_whole = bool(origin.rewards is not None or origin.exception or result.get("finished_at"))
    stop_reason, verdict = _outcome(origin, is_whole=is_whole, is_graded=not dig(config, "verifier", "disable"))
    task = result.get("task_name") or dig(config, "task", "name") or Path(str(dig(config, "task", "path") or "")).name
    trial = ImportedTrial(
        identity=fingerprint(result.get("id"), result.get("started_at")) if is_whole else None,
        origin=origin,
        task=word(task) or origin.name.rpartition("__")[0] or origin.name,
        agent=_agent(result, config),
        verdict=_with_steps(verdict, steps),
        stop_reason=stop_reason,
        stop_detail=origin.exception,
        usage=Usage.total(_usage(each.get("agent_result")) for each in steps or [result]) or usage_in(account),
        started_at=moment(result.get("started_at")),
        finished_at=moment(result.get("finished_at")),
        timings_sec=_timings(result, steps),
    )
    kept: Files = {f"original/{name}" if name in _ORIGINALS else name: each for name, each in files.items()}
    if patch := next((each for name, each in files.items() if name.endswith("artifacts/model.patch")), None):
        kept.setdefault("submission.diff", patch)
    return Loaded(trial, kept, account)


def _number(value: Any) -> float | None:
    with tolerant():
        return float(value) if math.isfinite(float(value)) else None
    return None


def _numbers(rewards: Json) -> dict[str, float | None]:
    return {name: _number(value) for name, value in rewards.items()}


def _score(rewards: dict[str, float | None]) -> Verdict:
    """As in Harbor's own means, a lone key is the reward whatever it is called."""
    key = next(iter(rewards)) if len(rewards) == 1 else "reward"
    metrics = {name: value for name, value in rewards.items() if name != "reward" and value is not None}
    if key not in rewards and rewards:
        return Verdict(reward=None, reason='it has several rewards, and none is called "reward"', metrics=metrics)
    if (reward := rewards.get(key)) is None or reward < 0:
        reason = "the verifier gave no number" if reward is None else f"the verifier gave {reward:g}, so it crashed"
        return Verdict(reward=None, fault=Fault.TASK, reason=reason, metrics=metrics)
    return Verdict(reward=reward, metrics=metrics)


def _outcome(origin: ImportOrigin, *, is_whole: bool, is_graded: bool) -> tuple[StopReason | None, Verdict]:
    if not is_whole:
        return None, Verdict(reward=None, fault=Fault.INFRA, reason="the trial was cut short before it had a result")
    stop_reason, fault = meaning(origin.exception) if origin.exception else (StopReason.FINISHED, None)
    said = origin.exception and ": ".join(filter(None, (origin.exception, (origin.exception_message or "")[:300])))
    if origin.rewards is None:
        if not is_graded and not fault:
            return stop_reason, Verdict(reward=None, reason="verification was turned off")
        return stop_reason, Verdict(reward=None, fault=fault or Fault.INFRA, reason=said or "it has no verifier result")
    verdict = _score(origin.rewards)
    if not fault:
        return stop_reason, verdict
    evidence = f"it was graded after {origin.exception}, so its reward may say nothing of the agent"
    findings = [Finding(check="graded-after-error", severity=2, evidence=evidence)] * (verdict.reward is not None)
    return stop_reason, verdict.model_copy(update={"fault": fault, "reason": said, "findings": tuple(findings)})


def _with_steps(verdict: Verdict, steps: list[Json]) -> Verdict:
    results = []
    for each in steps:
        rewards = dig(each, "verifier_result", "rewards")
        score = _score(_numbers(rewards) if isinstance(rewards, dict) else {})
        reason = word(dig(each, "exception_info", "exception_type")) or score.reason
        results.append(
            StepResult(name=str(each.get("step_name")), reward=score.reward, reason=reason, metrics=score.metrics)
        )
    findings = list(verdict.findings)
    if verdict.reward and (lost := [each.name for each in results if each.reward is None]):
        evidence = f"its reward leaves out the step {lost[0]}, which has none, and any after it"
        findings.append(Finding(check="steps-not-reached", severity=2, evidence=evidence))
    return verdict.model_copy(update={"steps": tuple(results), "findings": tuple(findings)})


def _agent(result: Json, config: object) -> AgentInfo:
    info, asked = result.get("agent_info"), dig(config, "agent")
    name = word(dig(info, "name") or dig(asked, "name") or dig(asked, "import_path"))
    name = name or ("oracle" if dig(config, "task") else UNKNOWN)  # Some versions leave defaults out.
    provider, _, model = (word(dig(asked, "model_name")) or "").partition("/")
    provider, model = (provider, model) if model else ("", provider)
    options, settings = dig(asked, "kwargs"), dict[str, Any]()
    given = {
        "effort": dig(options, "reasoning_effort"),
        **{k: _number(dig(options, k)) for k in ("temperature", "max_turns")},
    }
    for key, value in given.items():
        with suppress(ValidationError):
            settings |= ModelSettings(**{key: value}).model_dump(exclude_none=True)
    return AgentInfo(
        name=name,
        version=word(dig(info, "version")),
        digest=None,
        scripted=name in CONTROLS or name.startswith("script:"),
        model=word(dig(info, "model_info", "name") or model),
        provider=word(dig(info, "model_info", "provider") or provider),
        settings=ModelSettings(**settings) if settings else None,
    )


def _usage(context: Any) -> Usage | None:
    with tolerant():
        counts = {
            "input_tokens": "n_input_tokens",
            "cache_read_tokens": "n_cache_tokens",
            "output_tokens": "n_output_tokens",
        }
        return usage_of(
            Tokens(**{ours: context.get(theirs) for ours, theirs in counts.items()}), context.get("cost_usd")
        )
    return None


def _timings(result: Json, steps: list[Json]) -> dict[str, float]:
    timings: dict[str, float] = {}
    spans = [(name, each.get(key)) for each in (result, *steps) for name, key in PHASES.items()]
    for name, span in (*spans, ("total", result)):
        if (start := moment(dig(span, "started_at"))) and (end := moment(dig(span, "finished_at"))):
            timings[name] = round(timings.get(name, 0) + (end - start).total_seconds(), 4)
    return timings


def found_verifier_output(source: ImportSource, folder: Path) -> FoundTrial:
    """A verifier's log folder with no trial around it, as results are sometimes published."""
    top = folder.resolve().parent if folder.resolve().name == "verifier" else folder.resolve()
    files = source.files(folder)
    digest, is_telling = fingerprint(list(map(file_sha256, files.values()))), bool(files.keys() - set(REWARD_FILES))
    marks = ImportFingerprint(place=str(top.parent), digests={"output": digest}, telling=("output",) * is_telling)
    load = partial(_load_output, source, folder, files, top.name)
    return FoundTrial(f"verifier output {top.parent}", printable(top.name), str(folder), load, marks=marks)


def _load_output(source: ImportSource, folder: Path, files: dict[str, Path], task: str) -> Loaded:
    reading = read_reward_files(lambda name: source.text(files[name]) if name in files else None)
    verdict = Verdict(reward=reading.reward, reason=reading.problem, metrics=reading.metrics, findings=reading.findings)
    trial = ImportedTrial(
        identity="whole",
        origin=ImportOrigin(format="verifier-output", path=str(folder.absolute()), name=task),
        task=task,
        agent=AgentInfo(name=UNKNOWN, version=None, digest=None, scripted=False),
        verdict=verdict.model_copy(update={"fault": Fault.TASK if reading.problem else None}),
    )
    return Loaded(trial, {f"verifier/{name}": each for name, each in files.items()})
