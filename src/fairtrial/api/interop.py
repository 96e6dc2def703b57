"""Operations that read and write other people's formats."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import get_args

from fairtrial.api.arguments import PathLike, find_id, many, many_paths, open_store
from fairtrial.errors import InputError
from fairtrial.interop import tables
from fairtrial.interop.harbor_job import write_job
from fairtrial.interop.importing.discovery import discover_results
from fairtrial.interop.importing.found import ImportSource
from fairtrial.interop.importing.importer import TrialImporter
from fairtrial.interop.swebench.dataset import open_dataset
from fairtrial.interop.swebench.writing import RowFilter, public_rows, write_tasks
from fairtrial.publish.delivery.verifying import changed_files
from fairtrial.records.imported import ExportFormat, ExportResult, Import
from fairtrial.records.provenance import TaskVersion
from fairtrial.runs import planning
from fairtrial.runs.catalog import select_tasks
from fairtrial.runs.pull import check_empty
from fairtrial.runs.views import view_run
from fairtrial.store.store import Store
from fairtrial.tasks.discovery import find_tasks


def import_results(
    path: PathLike,
    *,
    dataset: PathLike | None = None,
    split: str = "test",
    tasks: PathLike | Sequence[PathLike] = (),
    home: PathLike | None = None,
) -> Import:
    """Store the Harbor jobs, SWE-bench logs and transcripts under `path` as runs. A second time adds nothing."""
    if not str(path) or not Path(path).exists():
        raise InputError(f'"{path}" does not exist')
    source = ImportSource(Path(path))
    if not tasks and all((source.root / each).is_dir() for each in ("tasks", "trajectory")):
        tasks = source.root / "tasks"  # A delivery.
        for difference in changed_files(source.root)[:20]:
            source.warn(f"the delivery differs from its own hashes: {difference}")
    found = discover_results(source, open_dataset(str(dataset), split) if dataset else None)
    with open_store(home) as store, closing(store.database.hold("import")):
        intake = TrialImporter(store, source, _tasks(store, many_paths(tasks), source) if found else ())
        intake.take_all(found)
    if not intake.trial_ids:
        hint = "; unpack it first" * source.root.name.endswith((".zip", ".gz", ".tgz", ".tar", ".xz", ".zst"))
        head = f"{path} holds no Harbor trial, SWE-bench log, predictions or transcript that can be read{hint}"
        raise InputError("\n  ".join([head, *list(source.problems.values())[:20]]))
    return Import(
        run_ids=tuple(intake.run_ids),
        trial_ids=tuple(intake.trial_ids),
        added=intake.added,
        problems=tuple(source.problems.values()),
        warnings=tuple(source.warnings),
    )


def _tasks(store: Store, paths: Sequence[str], source: ImportSource) -> list[tuple[str, TaskVersion]]:
    """One that cannot be used here keeps no other from being linked."""
    versions = []
    for folder in (each for path in paths for each in find_tasks(Path(path)).folders):
        try:
            versions += [(folder.resolve().name, each) for each in select_tasks(store, [folder]).versions]
        except InputError as error:
            source.warn(str(error))
    return versions


def export(
    run_id: str,
    format: ExportFormat,
    output: PathLike | None = None,
    *,
    agent: str | None = None,
    model: str | None = None,
    attempt: int | None = None,
    home: PathLike | None = None,
) -> ExportResult:
    """Write a run, or its trials of one agent, model or attempt, to a new file or folder; by default, to stdout."""
    if format not in get_args(ExportFormat):
        raise InputError(f'--format takes {", ".join(get_args(ExportFormat))}; not "{format}"')
    warnings: list[str] = []
    with open_store(home) as store:
        run = view_run(store, find_id(store, "run", run_id))
        trials = [
            each
            for each in run.trials
            if agent in (None, each.agent.name)
            and model in (None, each.agent.model)
            and attempt in (None, each.attempt)
        ]
        if format == "harbor" and (left := sum(each.state != "finished" for each in trials)):
            warnings.append(f"{left} of {len(trials)} trials have not finished, and are left out")
            trials = [each for each in trials if each.state == "finished"]
        if not trials:
            raise InputError(f"{run.run_id} has no such trial to export; see `fairtrial status {run.run_id}`")
        if format == "harbor":
            check_empty(folder := Path(output := output or run.run_id))
            write_job(run, trials, store.artifacts, folder)
        elif format == "preds":
            write_lines(map(str.encode, tables.as_predictions(trials, store.artifacts, warnings.append)), output)
        else:
            write_lines(map(str.encode, (tables.as_csv if format == "csv" else tables.as_jsonl)(trials)), output)
    return ExportResult(output=output and str(output), count=len(trials), warnings=tuple(warnings))


def from_swebench(
    dataset: PathLike,
    output: PathLike | None = None,
    *,
    public: PathLike | None = None,
    split: str = "test",
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    limit: int | None = None,
    wheelhouse: PathLike | None = None,
    home: PathLike | None = None,
) -> ExportResult:
    """Write a dataset's rows as tasks in the folder `output`, and as rows with no answers in the file `public`."""
    if not output and not public:
        raise InputError("name a folder for the tasks with -o, or a file for the public rows with --public")
    planning.check_numbers(1, 1, limit, 1)
    choice = RowFilter(open_dataset(str(dataset), split), many(include), many(exclude), limit)
    count = len(rows := public_rows(choice))
    if output:
        with open_store(home) as store:
            write_tasks(choice, Path(output), Path(wheelhouse) if wheelhouse else None, store.image_pin)
    if public:
        write_lines(rows, public)
    return ExportResult(output=str(output or public), count=count)


def write_lines(lines: Iterable[bytes], output: PathLike | None) -> None:
    """Never in place of a different file."""
    if not output:
        sys.stdout.buffer.writelines(lines)
        return
    content, path = b"".join(lines), Path(output)
    try:
        if path.is_file() and path.stat().st_size and path.read_bytes() != content:
            raise InputError(f"{path} exists; name a new file, so that nothing is overwritten")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from error
