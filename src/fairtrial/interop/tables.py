"""Trials as lines: JSON, CSV, and SWE-bench's predictions."""

import csv
import io
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from fairtrial.agents.predictions import PATCH
from fairtrial.errors import InputError
from fairtrial.records.run import Trial
from fairtrial.store.artifacts import Artifacts
from fairtrial.trial.grading import patches

_FORMULA_SIGNS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def as_jsonl(trials: Sequence[Trial]) -> Iterator[str]:
    return (each.model_dump_json() + "\n" for each in trials)


def as_csv(trials: Sequence[Trial]) -> Iterator[str]:
    """With a byte order mark, without which Excel takes UTF-8 for another encoding."""
    rows = [_row(each) for each in trials]
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([rows[0], *(map(_cell, each.values()) for each in rows)])
    yield "\ufeff" + text.getvalue()


def _row(trial: Trial) -> dict[str, object]:
    fields, usage = trial.model_dump(mode="json"), trial.usage.model_dump() if trial.usage else {}
    return {
        **{name: fields[name] for name in ("run_id", "trial_id", "task", "task_hash", "attempt")},
        "agent": trial.agent.name,
        "agent_version": trial.agent.version,
        "model": trial.agent.model,
        "scripted": str(trial.agent.scripted).lower(),
        **{name: fields[name] for name in ("state", "reward", "stop_reason", "fault", "label", "reason")},
        "posture": trial.posture and trial.posture.name,
        "imported": trial.imported and trial.imported.format,
        "assertions_passed": trial.assertions and trial.assertions.passed,
        "assertions_total": trial.assertions and trial.assertions.total,
        **{name: usage.get(name) for name in ("input_tokens", "cache_read_tokens", "output_tokens", "cost_usd")},
        "seconds": trial.timings_sec.get("total"),
        "started_at": fields["started_at"],
        "findings": " ".join(each.check for each in (trial.audit.findings if trial.audit else trial.findings)),
        "label_by": trial.label_by,
        **{name: None if flag is None else str(flag).lower() for name, flag in trial.flags},
    }


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, str) and (value.lstrip().startswith(_FORMULA_SIGNS) or value.startswith(("\t", "\r"))):
        return f"'{value}"
    return value


def as_predictions(trials: Sequence[Trial], artifacts: Artifacts, warn: Callable[[str], None]) -> Iterator[str]:
    """A trial with no patch gets an empty one, and so stays in the denominator."""
    task, count = Counter(each.task for each in trials).most_common(1)[0]
    if count > 1:
        raise InputError(f"predictions have one patch a task, and {task} has {count}; choose with --attempt, -a or -m")
    for trial in trials:
        if trial.reward is None:
            warn(f"{trial.task} was not measured here, and swebench will count it like any other")
        digest = trial.files.get(f"agent/{PATCH}") or trial.files.get("submission.diff")
        if not digest and trial.imported:
            warn(f"{trial.task} was imported with no patch")
        patch = artifacts.read(digest) if digest else b""
        if not trial.imported and f"agent/{PATCH}" not in trial.files:
            patch = b"".join(_applicable(patch, trial, warn))
        model = trial.agent.model or trial.agent.name
        row = {"instance_id": trial.task, "model_name_or_path": model, "model_patch": patch.decode(errors="replace")}
        yield json.dumps(row) + "\n"


def _applicable(diff: bytes, trial: Trial, warn: Callable[[str], None]) -> Iterator[bytes]:
    """What reached the verifier of the text files in the working directory."""
    restored = [each.path for each in trial.submission.restored] if trial.submission else []
    for section in patches.split(diff):
        text = b"".join(section.lines)
        if text.startswith(b"diff --git a//") or any(p.endswith(f"/{n}") for p in restored for n in section.names[:1]):
            continue
        if b"\nBinary files " in text or not section.names or text.decode(errors="replace").encode() != text:
            warn(f"{trial.task}: {' '.join(section.names) or 'part of its change'} is left out: it is not text")
        else:
            yield text
