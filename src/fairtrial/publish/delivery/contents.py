"""A delivery's trajectories and documents, made from its report's records alone. `verify` makes them again."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fairtrial.audits.summary import CONTROLS
from fairtrial.interop.harbor_job import place_of, result_of
from fairtrial.publish import markdown
from fairtrial.publish.site import layout
from fairtrial.publish.site.batch import figures_of
from fairtrial.publish.site.metrics import SiteMetrics, shipped_trials
from fairtrial.publish.site.rendering import File
from fairtrial.publish.stats import wording
from fairtrial.records.base import counted
from fairtrial.records.checks import CHECKS
from fairtrial.records.run import Trial
from fairtrial.records.site import Contents
from fairtrial.runs.pull import is_own_ledger

REPORT = "report"
BATCH_DOCS = ("README.md", "failure_analysis_metadata.md", "reward_hacking.md")
TASK_DOCS = ("README.md", "report.md", "context_info.md")


def folder_name(name: str) -> str:
    return re.sub(r"[^\w.@-]+", "-", name.replace("/", "__"), flags=re.ASCII).strip(".-")[:120] or "unnamed"


class _Verbatim(str):
    __slots__ = ()


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        finalize=lambda value: (
            value
            if isinstance(value, _Verbatim)
            else markdown.escaped(wording.NOT_MEASURED if value is None else value)
        ),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(fenced=lambda text: _Verbatim(markdown.fenced(text)), path=_Verbatim)
    environment.globals.update(say=wording, counted=counted, layout=layout, CHECKS=CHECKS, CONTROLS=CONTROLS)
    return environment


def _document(path: str, template: str, **values: object) -> File:
    return path, _templates().get_template(template).render(values).encode(errors="backslashreplace")


def _json(document: object) -> bytes:
    return json.dumps(document, indent=2, default=datetime.isoformat).encode() + b"\n"


def derived_files(site: Path, contents: Contents) -> Iterator[File]:
    reckoning, numbers, places = SiteMetrics(site, contents), Counter[str](), {}
    folders, runs = {each.standing.task: each.folder for each in contents.batch}, {e.run_id: e for e in contents.runs}
    for shipped in shipped_trials(site, contents):
        reckoning.add(shipped)
        trial, agent = shipped.trial, shipped.trial.agent
        harness = folder_name(f"{agent.name}@{agent.version or 'unknown'}")
        stem = f"trajectory/{folders[trial.task]}/{folder_name(agent.model or agent.name)}/rollout_{harness}"
        numbers[stem] += 1
        place = places[trial.trial_id] = f"{stem}_{numbers[stem]}"
        yield f"{place}/result.json", _json(result_of(trial, runs[trial.run_id].created_at))
        files = {place_of(name) + ".xz" * is_own_ledger(trial, name): digest for name, digest in trial.files.items()}
        yield from ((f"{place}/{name}", reckoning.artifacts.read(digest)) for name, digest in files.items())
        yield from _analysis(trial, place)
    batch = list(figures_of(site, reckoning))
    shared = {"site": contents, "index": reckoning.index, "reckoning": reckoning, "places": places}
    for name in BATCH_DOCS:
        yield _document(f"docs/{name}", f"batch-{name}", batch=batch, **shared)
    for each in batch:
        top, standing = f"docs/{each.delivered.folder}", each.delivered.standing
        for name in TASK_DOCS:
            yield _document(f"{top}/{name}", f"task-{name}", each=each, standing=standing, **shared)
        for revision in standing.revisions:
            diff = (
                reckoning.artifacts.read(digest).decode(errors="replace")
                if (digest := each.delivered.edits.get(revision.name))
                else None
            )
            yield _document(f"{top}/edit_history/{revision.name}.md", "revision.md", revision=revision, diff=diff)


def _analysis(trial: Trial, place: str) -> Iterator[File]:
    judgement = trial.audit.judgements[-1] if trial.audit and trial.audit.judgements else None
    if trial.reward not in (None, 1) and judgement and judgement.failures:
        document = {
            "label": trial.label,
            "label_by": trial.label_by,
            "model_made": True,
            "judgement": judgement.model_dump(mode="json"),
        }
        yield f"{place}/failure_analysis/analysis.json", _json(document)
        yield _document(f"{place}/failure_analysis/analysis.md", "analysis.md", trial=trial, judgement=judgement)
