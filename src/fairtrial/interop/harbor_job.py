"""A run as a Harbor job folder."""

import json
import re
import uuid
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

from fairtrial.agents.logs.base import Json
from fairtrial.interop.harbor_errors import PHASES, exception_for
from fairtrial.records.ledger import Usage
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.run import Run, Trial
from fairtrial.runs.pull import copy_out, is_own_ledger
from fairtrial.store.artifacts import Artifacts

_FOLDERS = ("agent/", "verifier/", "steps/", "artifacts/")


def write_job(run: Run, trials: Sequence[Trial], artifacts: Artifacts, folder: Path) -> None:
    results = []
    for trial in trials:
        results.append(result := result_of(trial, run.created_at))
        place = folder / result["trial_name"]
        for file, digest in trial.files.items():
            if not file.startswith("original/"):  # Its settings may hold the keys of whoever ran it.
                path = place / place_of(file)
                path.unlink(missing_ok=True)  # A job that was exported and imported has some files under two names.
                copy_out(artifacts.path(digest), path, is_ledger=is_own_ledger(trial, file))
        _write(place / "result.json", result)
        _write(place / "config.json", result["config"])
        _write(place / "fairtrial.json", trial.model_dump(mode="json"))
    agents = [_agent(each) for each in dict.fromkeys(trial.agent for trial in trials)]
    _write(
        folder / "config.json",
        {"job_name": folder.absolute().name, "n_attempts": max(e.attempt for e in trials), "agents": agents},
    )
    _write(folder / "result.json", _job_result(run, trials, results))


def place_of(file: str) -> str:
    return file if file.startswith(_FOLDERS) else f"artifacts/{file}"


def _write(path: Path, document: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=2, default=datetime.isoformat) + "\n")


def _uuid(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"fairtrial:{name}"))


def _agent(agent: AgentInfo) -> Json:
    settings = agent.settings.model_dump(include={"temperature", "effort"}, exclude_none=True) if agent.settings else {}
    options = {"reasoning_effort" if name == "effort" else name: value for name, value in settings.items()}
    model = agent.model and "/".join(filter(None, (agent.provider, agent.model)))
    return {"name": agent.name, "model_name": model, "kwargs": options}


def _tokens(usage: Usage | None) -> Json:
    usage = usage or Usage()
    counts = {"input": usage.input_tokens, "cache": usage.cache_read_tokens, "output": usage.output_tokens}
    return {**{f"n_{name}_tokens": count for name, count in counts.items()}, "cost_usd": usage.cost_usd}


def _rewards(reward: float | None, metrics: dict[str, float]) -> Json | None:
    return None if reward is None else {"rewards": {"reward": reward, **metrics}}


def result_of(trial: Trial, run_began: datetime) -> Json:
    agent, task = trial.agent, trial.provenance.task if trial.provenance else None
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", trial.task.rpartition("/")[2])[:32]
    name, dataset = f"{stem}__{trial.trial_id.removeprefix('trial-')}", task.dataset if task else None
    dataset = trial.imported.dataset if trial.imported else dataset
    exception = (trial.imported and trial.imported.exception) or exception_for(trial.stop_reason, trial.fault)
    error = {
        "exception_type": exception,
        "exception_message": trial.reason or trial.stop_detail or "",
        "exception_traceback": "",
        "occurred_at": trial.finished_at or run_began,
    }
    steps = [{"step_name": e.name, "verifier_result": _rewards(e.reward, e.metrics)} for e in trial.steps]
    return {
        "id": _uuid(trial.trial_id),
        "task_name": trial.task,
        "trial_name": name,
        "trial_uri": f"fairtrial:{trial.trial_id}",
        "task_id": {"path": trial.task},
        "source": dataset,
        "task_checksum": (task.task_checksum if task else trial.imported and trial.imported.task_checksum) or "",
        "config": {
            "task": {"path": trial.task, "source": dataset},
            "trial_name": name,
            "agent": _agent(agent),
            "verifier": {"disable": trial.reward is None and not exception},
            "job_id": _uuid(trial.run_id),
        },
        "agent_info": {
            "name": agent.name,
            "version": agent.version or "unknown",
            "model_info": agent.model and {"name": agent.model, "provider": agent.provider},
        },
        "agent_result": _tokens(trial.usage),
        "verifier_result": _rewards(trial.reward, trial.metrics),
        "exception_info": error if exception else None,
        "started_at": trial.started_at,
        "finished_at": trial.finished_at or run_began,
        "step_results": steps or None,
        **_spans(trial),
    }


def _spans(trial: Trial) -> Json:
    """Only the phases' lengths are recorded, so they are laid end to end."""
    spans, at = {}, trial.started_at
    for ours, theirs in PHASES.items():
        if at and ours in trial.timings_sec:
            spans[theirs] = {"started_at": at, "finished_at": (at := at + timedelta(seconds=trial.timings_sec[ours]))}
    return spans


def _job_result(run: Run, trials: Sequence[Trial], results: Sequence[Json]) -> Json:
    groups = defaultdict(list)
    for trial, result in zip(trials, results, strict=True):
        groups["__".join(filter(None, (trial.agent.name, trial.agent.model, result["source"] or "adhoc")))].append(
            result
        )
    return {
        "id": _uuid(run.run_id),
        "started_at": min(each.started_at or run.created_at for each in trials),
        "finished_at": max(each["finished_at"] for each in results),
        "n_total_trials": len(trials),
        "stats": {
            "n_completed_trials": len(trials),
            "n_errored_trials": sum(bool(each["exception_info"]) for each in results),
            "evals": {key: _evaluation(group) for key, group in groups.items()},
            **_tokens(Usage.total(each.usage for each in trials)),
        },
    }


def _evaluation(results: Sequence[Json]) -> Json:
    """Its mean counts a trial that was not measured as 0, as Harbor's does."""
    rewards, errors = defaultdict(list), defaultdict(list)
    for each in results:
        if each["verifier_result"]:
            rewards[each["verifier_result"]["rewards"]["reward"]].append(each["trial_name"])
        if each["exception_info"]:
            errors[each["exception_info"]["exception_type"]].append(each["trial_name"])
    return {
        "n_trials": sum(map(len, rewards.values())),
        "n_errors": sum(map(len, errors.values())),
        "metrics": [{"mean": sum(value * len(names) for value, names in rewards.items()) / len(results)}]
        * bool(rewards),
        "reward_stats": {"reward": rewards},
        "exception_stats": errors,
    }
