"""Writing a delivery beside its place, and putting it there whole."""

import os
import tempfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from fairtrial.authoring.codebase import File
from fairtrial.authoring.pipeline.revisions import lineage, tree_of
from fairtrial.authoring.pipeline.stages import TaskProgress, source_of
from fairtrial.authoring.scrubbing import Anonymiser, secrets_in
from fairtrial.authoring.writer import diff_of
from fairtrial.errors import InputError
from fairtrial.publish.delivery.contents import REPORT, derived_files, folder_name
from fairtrial.publish.site.building import write_site
from fairtrial.publish.site.data_writer import SiteDataWriter
from fairtrial.publish.site.layout import SUMS, SiteFolder, files_in
from fairtrial.records.base import file_sha256
from fairtrial.records.pipeline import DeliveredTask, PipelineStatus
from fairtrial.records.run import Trial
from fairtrial.store.store import Store
from fairtrial.tasks import archive

_WITHHELD = b"This change is withheld: it holds what looks like a secret.\n"


def write_delivery(
    store: Store,
    tasks: Sequence[tuple[TaskProgress, PipelineStatus, Sequence[Trial]]],
    output: Path,
    title: str,
    scrub: Anonymiser,
) -> str:
    """Returns its SHA-256."""
    names = [folder_name(each.version.name) for each, _, _ in tasks]
    if twin := next((each for each in names if [other.lower() for other in names].count(each.lower()) > 1), None):
        raise InputError(f"two tasks would be delivered in the folder {twin}; rename one")
    trials = {trial.trial_id: trial.run_id for _, _, own in tasks for trial in own}
    try:
        output.absolute().parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output.resolve().parent, prefix=".draft-") as draft:
            root = SiteFolder(Path(draft, "delivery"))
            site = SiteFolder(root.path / REPORT)
            batch = [
                _delivered(store, site, each, standing, name, scrub)
                for (each, standing, _), name in zip(tasks, names, strict=True)
            ]
            run_ids = [each for each in reversed(store.run_ids()) if each in trials.values()]
            contents = SiteDataWriter(store, site, is_public=False, only=trials.keys()).ship(
                run_ids, title, "task", batch
            )
            write_site(site, contents)
            for (each, _, _), name in zip(tasks, names, strict=True):
                archive.unpack(store.artifacts.path(each.version.archive), root.path / "tasks" / name, as_stored=True)
            for name, content in derived_files(site.path, contents):
                root.write(name, content)
            root.sums = hashes_of(root.path)
            digest = root.seal()
            root.path.replace(output.resolve())
    except OSError as error:
        raise InputError(f"{error.filename or output} cannot be written: {error.strerror}") from error
    return digest


def hashes_of(folder: Path) -> dict[str, str]:
    """Of every plain file. A task's links and unprintable names are covered by the task's own hash."""
    names = (each for each in files_in(folder) if each != SUMS and each.isprintable())
    return {
        each: file_sha256(folder / each)
        for each in names
        if (folder / each).is_file() and not (folder / each).is_symlink()
    }


def _delivered(
    store: Store, site: SiteFolder, task: TaskProgress, standing: PipelineStatus, folder: str, scrub: Anonymiser
) -> DeliveredTask:
    trees = (tree_of(store.artifacts, each.archive) for each in lineage(store, task.version))
    edits = {}
    for number, pair in enumerate(pairwise(trees), 1):
        diff = os.fsencode(scrub.text(os.fsdecode(diff_of(*pair))))
        edits[f"v{number}"] = site.add(_WITHHELD if any(secrets_in({"": File(diff)})) else diff)
    items = tuple(
        each.model_copy(update={"remedy": None}) for each in standing.open_items
    )  # They name this machine's folders.
    standing = standing.model_copy(update={"open_items": items, "next": ""})
    return DeliveredTask(standing=standing, folder=folder, source=source_of(task.task), edits=edits)
