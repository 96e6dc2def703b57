"""A site's pages, index and downloads, made from its shipped records alone. `verify` makes them again."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import pydantic
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fairtrial.interop.tables import as_predictions
from fairtrial.publish.site import layout
from fairtrial.publish.site.batch import figures_of
from fairtrial.publish.site.metrics import MOST_ASSERTIONS, SiteMetrics, shipped_trials
from fairtrial.publish.site.trial_page import evidence_of, line_anchor
from fairtrial.publish.stats import wording
from fairtrial.publish.stats.groups import split
from fairtrial.records.base import counted, file_sha256, fingerprint
from fairtrial.records.checks import CHECKS
from fairtrial.records.report import Group, TrialRow
from fairtrial.records.site import Contents, Index

_HERE = Path(__file__).parent
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PAGES = ("index", "integrity", "tasks", "explorer", "runs", "method", "downloads")
_BORROWED = (
    "interop/harbor_job",
    "agents/base",
    "audits/summary",
    "interop/tables",
    "agents/logs/base",
    "trial/grading/patches",
)
SCHEMA_MAKER = f"Written by pydantic {pydantic.VERSION}."
File = tuple[str, bytes]


@cache
def renderer_hash() -> str:
    """Of all that decides a page's bytes, beyond the records."""
    package = _HERE.parents[1]
    sources = [*(package / "publish").rglob("*"), *(package / "records").glob("*.py")]
    sources += [package / f"{each}.py" for each in _BORROWED]
    kinds = (".py", ".html", ".css", ".js", ".svg", ".md")
    return fingerprint(sorted(file_sha256(each) for each in sources if each.suffix in kinds))


def _explore(**filters: object) -> str:
    return f"explorer.html#{urlencode(filters, quote_via=quote)}"


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        layout=layout, say=wording, explore=_explore, counted=counted, line_anchor=line_anchor, CHECKS=CHECKS
    )
    return environment


def _page(path: str, template: str, **values: object) -> File:
    """Characters that would hide or reorder text are spelled out."""
    html = _templates().get_template(f"{template}.html").render(root="../" * path.count("/"), page=template, **values)
    return path, _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), html).encode()


def render(site: Path, contents: Contents, reckoning: SiteMetrics) -> Iterator[File]:
    """The reckoning is filled in on the way."""
    patches: dict[str, str] = {}
    for shipped in shipped_trials(site, contents):
        trial, row = shipped.trial, reckoning.add(shipped)
        evidence = evidence_of(shipped, reckoning.artifacts)
        yield _page(
            layout.trial_page(trial.trial_id), "trial", site=contents, shipped=shipped, trial=trial, row=row, **evidence
        )
        if not contents.public and (trial.files.keys() & {"submission.diff", "agent/model.patch"} or row.is_empty):
            (patches[trial.trial_id],) = as_predictions([trial], reckoning.artifacts, lambda _: None)
    index, titles = reckoning.index, {e.trial_id: title for title, rows in reckoning.by_title.items() for e in rows}
    predictions = dict(_predictions(reckoning, patches))
    yield from predictions.items()
    groups = sorted(index.groups, key=lambda each: (not each.headline, -(each.per_gradeable.rate or 0)))
    shared: dict[str, Any] = {
        "site": contents,
        "index": index,
        "groups": groups,
        "reckoning": reckoning,
        "titles": titles,
        "cells": {group.title: {each.task: each for each in group.tasks} for group in groups},
    }
    by_task = split(reckoning.rows, lambda each: each.task)
    for task in contents.tasks:
        sinkers = reckoning.sinkers[task.name]
        listed = (
            [each["name"] for each in json.loads(reckoning.artifacts.read(sinkers.listed))] if sinkers.listed else []
        )
        names = dict.fromkeys([*(name for name, _ in sinkers.counts.most_common()), *(listed or task.fail_to_pass)])
        values = {"task": task, "rows": by_task.get(task.name, []), "sinkers": sinkers, "assertions": list(names)}
        yield _page(layout.task_page(task.name), "task", **shared, **values, most=MOST_ASSERTIONS)
    graded = Counter(each.task for each in reckoning.rows if each.reward is not None)
    shared["most_graded"] = sorted(contents.tasks, key=lambda each: -graded[each.name])
    for name in _PAGES:
        yield _page(f"{name}.html", name, **shared, predictions=list(predictions), axis=_cost_axis(groups))
    if contents.batch:
        yield _page("batch.html", "batch", **shared, batch=list(figures_of(site, reckoning)))
    yield layout.INDEX, index.model_dump_json().encode()
    yield layout.SCHEMA, json.dumps(_schema(), indent=1).encode()
    yield "data/explorer.js", _explorer(reckoning, titles)
    yield from ((f"assets/{each.name}", each.read_bytes()) for each in sorted((_HERE / "assets").iterdir()))


def _schema() -> dict[str, Any]:
    """Open to more fields, so that it still fits a later index."""
    schema = json.dumps(Index.model_json_schema(mode="serialization")).replace('"additionalProperties": false, ', "")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "$comment": SCHEMA_MAKER, **json.loads(schema)}


def _predictions(reckoning: SiteMetrics, patches: dict[str, str]) -> Iterator[File]:
    """SWE-bench takes one patch a task, so each attempt has a file. A trial with no patch stays, with an empty one."""
    for title, rows in reckoning.by_title.items():
        seen, files = Counter[str](), defaultdict(list)
        for row in rows if any(each.trial_id in patches for each in rows) else ():
            seen[row.task] += 1
            empty = {
                "instance_id": row.task,
                "model_name_or_path": row.agent.model or row.agent.name,
                "model_patch": "",
            }
            files[seen[row.task]].append(patches.pop(row.trial_id, "") or json.dumps(empty) + "\n")
        for attempt, lines in files.items():
            yield f"data/preds/{layout.slug(title)}/attempt-{attempt}/preds.jsonl", "".join(lines).encode()


def _cost_axis(groups: Sequence[Group]) -> float:
    """A round number above the highest cost."""
    most = max((each.cost.per_trial_usd or 0 for each in groups), default=0) * 1.1 or 1
    unit = 10.0 ** math.floor(math.log10(most))
    return next(step * unit for step in (1, 2, 4, 8, 10) if step * unit >= most)


def _marks(row: TrialRow) -> Iterator[str]:
    """What the Explorer's `show` filter takes."""
    marks = {
        "flagged": row.flagged,
        "suspect": row.suspect,
        "hack": row.confirmed_hack,
        "touched": row.tests_touched,
        "invalid": row.invalid_grade,
        "earned": row.reward == 1 and not row.confirmed_hack,
        "audited": row.audited,
        "unaudited": not row.audited,
        "empty": row.is_empty,
        "timeout": row.stop_reason == "timeout",
        "detectable": row.leaks is not None,
        "leak-judged": row.leaks and row.judged_contaminated,
        **{f"leak-{each}": True for each in row.leaks or ()},
        **{f"check:{each}": True for each in row.flagged},
    }
    return (name for name, is_so in marks.items() if is_so)


def _explorer(reckoning: SiteMetrics, titles: dict[str, str]) -> bytes:
    """A script, since a page on `file://` can fetch nothing. Repeated texts are listed once."""
    texts: dict[str, int] = {}

    def at(text: str | None) -> int:
        return texts.setdefault(text or "", len(texts))

    worst = {task: set(each.worst) for task, each in reckoning.sinkers.items()}

    def failed(row: TrialRow) -> int:
        return at(" ".join(str(at(each)) for each in reckoning.failed[row.trial_id] if each in worst[row.task]))

    rows = [
        [
            layout.slug(e.trial_id),
            *map(at, (e.run_id, e.task, titles[e.trial_id], e.agent.name, e.label, e.label_by, e.stop_reason, e.fault)),
            *map(at, ("\t".join([*_marks(e), reckoning.states[e.trial_id]]), reckoning.words[e.trial_id])),
            *(failed(e), e.reward, e.cost_usd, e.tool_calls, e.seconds),
        ]
        for e in reckoning.rows
    ]
    return f"window.trials = {json.dumps({'texts': list(texts), 'rows': rows}, separators=(',', ':'))};\n".encode()
