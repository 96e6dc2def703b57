"""Exports trials one per line: as JSON Lines, as CSV, or as SWE-bench predictions."""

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
"""The characters that start a formula in a spreadsheet, and their full-width forms."""


def as_jsonl(trials: Sequence[Trial]) -> Iterator[str]:
    """Yield each trial's full record as a line of JSON."""
    return (trial.model_dump_json() + "\n" for trial in trials)


def as_csv(trials: Sequence[Trial]) -> Iterator[str]:
    """Yield a CSV table with a row per trial. It starts with a byte order mark, which Excel needs to read UTF-8."""
    rows = [_csv_row(trial) for trial in trials]
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(rows[0].keys())
    for row in rows:
        writer.writerow(map(_escape_formula, row.values()))
    yield "\ufeff" + text.getvalue()


def _csv_row(trial: Trial) -> dict[str, object]:
    fields = trial.model_dump(mode="json")
    usage = fields["usage"] or {}
    assertions = fields["assertions"] or {}
    findings = trial.audit.findings if trial.audit else trial.findings
    return {
        **{name: fields[name] for name in ("run_id", "trial_id", "task", "task_hash", "attempt")},
        "agent": trial.agent.name,
        "agent_version": trial.agent.version,
        "model": trial.agent.model,
        "scripted": _boolean_cell(trial.agent.scripted),
        **{name: fields[name] for name in ("state", "reward", "stop_reason", "fault", "label", "reason")},
        "posture": trial.posture.name if trial.posture else None,
        "imported": trial.imported.format if trial.imported else None,
        "assertions_passed": assertions.get("passed"),
        "assertions_total": assertions.get("total"),
        **{name: usage.get(name) for name in ("input_tokens", "cache_read_tokens", "output_tokens", "cost_usd")},
        "seconds": trial.timings_sec.get("total"),
        "started_at": fields["started_at"],
        "findings": " ".join(finding.check for finding in findings),
        "label_by": trial.label_by,
        **{name: _boolean_cell(flag) for name, flag in trial.flags},
        "challenge": trial.challenge.status if trial.challenge else None,
    }


def _boolean_cell(value: bool | None) -> str | None:
    if value is None:
        return None
    return str(value).lower()


def _escape_formula(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    if isinstance(value, str) and (value.lstrip().startswith(_FORMULA_SIGNS) or value.startswith(("\t", "\r"))):
        return f"'{value}"
    return value


def as_predictions(trials: Sequence[Trial], artifacts: Artifacts, warn: Callable[[str], None]) -> Iterator[str]:
    """Yield a line of SWE-bench predictions for each trial. No two trials may be of the same task.

    A trial with no patch gets an empty one, so that it still counts as an attempt.
    """
    task, count = Counter(trial.task for trial in trials).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"predictions hold one patch per task, but {task} has {count} trials; choose one with --attempt, -a or -m"
        )
    for trial in trials:
        if trial.reward is None:
            warn(f"{trial.task} was not measured here, and swebench will count it like any other")
        digest = trial.files.get(f"agent/{PATCH}") or trial.files.get("submission.diff")
        if not digest and trial.imported:
            warn(f"{trial.task} was imported with no patch")
        patch = artifacts.read(digest) if digest else b""
        if not trial.imported and f"agent/{PATCH}" not in trial.files:
            patch = b"".join(_patch_sections(patch, trial, warn))
        model = trial.agent.model or trial.agent.name
        row = {"instance_id": trial.task, "model_name_or_path": model, "model_patch": patch.decode(errors="replace")}
        yield json.dumps(row) + "\n"


def _patch_sections(diff: bytes, trial: Trial, warn: Callable[[str], None]) -> Iterator[bytes]:
    """Yield the sections of a submission's diff that belong in a patch, and warn of each that is not text.

    Changes outside the working directory are skipped, and so are those that were undone before grading.
    """
    restored = [file.path for file in trial.submission.restored] if trial.submission else []
    for section in patches.split(diff):
        text = b"".join(section.lines)
        is_outside_workdir = text.startswith(b"diff --git a//")
        was_restored = section.names and any(path.endswith(f"/{section.names[0]}") for path in restored)
        if is_outside_workdir or was_restored:
            continue
        is_utf8 = text.decode(errors="replace").encode() == text
        if b"\nBinary files " in text or not section.names or not is_utf8:
            warn(f"{trial.task}: {' '.join(section.names) or 'part of its change'} is left out: it is not text")
        else:
            yield text
