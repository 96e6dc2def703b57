"""The commands that read and write other people's formats."""

import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from fairtrial.cli.options import Exclude, Include, Json, Limit, RunId
from fairtrial.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Iterable

    from fairtrial.records.imported import ExportResult, Import
    from fairtrial.records.run import Trial

DATASET = "A parquet, JSON or JSONL file, or ORG/NAME[@REVISION] on the Hugging Face hub."
Split = Annotated[str, Option(metavar="NAME", help="Of a dataset on the hub.")]
_MAX_WARNINGS = 20


def import_(
    path: Annotated[str, Argument(metavar="PATH", help="Harbor or pier jobs, SWE-bench logs, or transcripts.")],
    dataset: Annotated[str | None, Option("--dataset", metavar="DATASET", help=f"SWE-bench's rows. {DATASET}")] = None,
    split: Split = "test",
    tasks: Annotated[list[str] | None, Option(metavar="PATH", help="Link the trials to these tasks.")] = None,
    as_json: Json = False,
) -> None:
    """Store results that other tools produced."""
    from fairtrial.api import interop as api
    from fairtrial.api.arguments import open_store
    from fairtrial.cli.text import warn
    from fairtrial.runs.views import view_trials

    result = api.import_results(path, dataset=dataset, split=split, tasks=tasks or ())
    for each in (*result.problems, *result.warnings[:_MAX_WARNINGS]):
        warn(each)
    if len(result.warnings) > _MAX_WARNINGS:
        warn(f"and {len(result.warnings) - _MAX_WARNINGS} more; --json has them all")
    with open_store(None) as store:
        (_stream if as_json else _sum_up)(result, (view_trials(store, id=each)[0] for each in result.trial_ids))


def _stream(result: "Import", trials: "Iterable[Trial]") -> None:
    """A trial at a time, since there may be very many."""
    print(json.dumps(result.model_dump(mode="json", exclude={"trial_ids"}))[:-1] + ', "trials": [', end="")
    for number, each in enumerate(trials):
        print("," * bool(number) + "\n" + json.dumps(each.model_dump(mode="json")), end="")
    print("\n]}")


def _sum_up(result: "Import", trials: "Iterable[Trial]") -> None:
    from fairtrial.cli.text import table
    from fairtrial.records.base import counted

    groups: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for each in trials:
        assert each.imported
        facts = {"trials": True, "passed": each.reward == 1, "gradeable": each.reward is not None}
        facts["flagged"] = any(finding.severity >= 2 for finding in each.findings)
        groups[each.run_id, each.imported.format, each.agent.title].update(name for name, so in facts.items() if so)
    rows = (
        (
            *key,
            f"{n['trials']} ",
            f"{n['passed']}/{n['gradeable']}" if n["gradeable"] else "not measured",
            f"{n['flagged']} ",
        )
        for key, n in groups.items()
    )
    table(("run", "from", "agent", "trials", "passed/gradeable", "flagged"), rows)
    unused = f" {counted(len(result.problems), 'file')} could not be used." * bool(result.problems)
    print(f"{counted(len(result.trial_ids), 'trial')}, {result.added:,} of them new.{unused}")
    print(f"Look closer: fairtrial status {result.run_ids[0]}")


def export(
    run_id: RunId,
    format: Annotated[Literal["harbor", "preds", "jsonl", "csv"], Option(help="A job folder, or a file of lines.")],
    output: Annotated[
        Path | None, Option("-o", "--output", "--out", metavar="PATH", help="Default: stdout, or a folder called RUN.")
    ] = None,
    agent: Annotated[str | None, Option("-a", "--agent", metavar="NAME", help="Only this agent's trials.")] = None,
    model: Annotated[str | None, Option("-m", "--model", metavar="NAME", help="Only this model's trials.")] = None,
    attempt: Annotated[int | None, Option(metavar="N", help="Only this attempt at each task.")] = None,
    as_json: Json = False,
) -> None:
    """Write a run in another tool's format."""
    from fairtrial.api import interop as api

    if as_json and not output and format != "harbor":
        raise InputError("with --json, name a file with -o")
    _report(api.export(run_id, format, output, agent=agent, model=model, attempt=attempt), "trial", as_json)


def from_swebench(
    dataset: Annotated[str, Argument(metavar="DATASET", help=DATASET)],
    output: Annotated[Path | None, Option("-o", "--output", "--out", metavar="DIR", help="Where the tasks go.")] = None,
    public: Annotated[Path | None, Option(metavar="FILE", help="Write the rows, less their answers, as JSONL.")] = None,
    split: Split = "test",
    include: Include = None,
    exclude: Exclude = None,
    limit: Limit = None,
    wheelhouse: Annotated[Path | None, Option(metavar="DIR", help="Packages for pip to find while grading.")] = None,
    as_json: Json = False,
) -> None:
    """Write a SWE-bench dataset as Harbor tasks."""
    from fairtrial.api import interop as api

    written = api.from_swebench(
        dataset,
        output,
        public=public,
        split=split,
        limit=limit,
        wheelhouse=wheelhouse,
        include=include or (),
        exclude=exclude or (),
    )
    _report(written, "task", as_json)


def _report(written: "ExportResult", noun: str, as_json: bool) -> None:
    from fairtrial.cli.text import say, warn
    from fairtrial.records.base import counted

    for each in written.warnings:
        warn(each)
    if written.output:
        say(written.model_dump(mode="json"), f"Wrote {counted(written.count, noun)} to {written.output}", as_json)
