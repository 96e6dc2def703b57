"""Walking a path, and telling what each thing in it is."""

import os
from collections.abc import Collection
from pathlib import Path

from fairtrial.agents.logs.atif import references
from fairtrial.agents.logs.base import Json, records
from fairtrial.agents.logs.recognition import document_in, unlisted, writer_of_document, writer_of_lines
from fairtrial.errors import InputError
from fairtrial.interop.importing import harbor
from fairtrial.interop.importing.found import FoundTrial, ImportSource
from fairtrial.interop.importing.swebench import Evaluations, PredictionFile, is_instance
from fairtrial.interop.importing.transcripts import SUFFIXES, found_alone, referred_to
from fairtrial.interop.swebench.dataset import Dataset
from fairtrial.interop.swebench.predictions import read_predictions
from fairtrial.records.base import counted
from fairtrial.trial.grading.reward import REWARD_FILES

_JOB_FILES = ("config.json", "lock.json", "job.log")
_OF_A_TASK = ("environment", "tests", "solution", "steps")


def discover_results(source: ImportSource, dataset: Dataset | None) -> list[FoundTrial]:
    """In the order in which attempts are numbered."""
    walk, root = _Walk(source), source.root
    if root.is_dir():
        walk.tree(root)
    elif root.name == "result.json" and (trial := harbor.found_trial(source, root.parent, [root.name])):
        walk.found.append(trial)
    else:
        walk.file(root)
    evaluations = Evaluations(source, walk.instances, walk.predictions)
    alone = evaluations.claim([each for each in walk.transcripts if each not in walk.parts])
    slots = {each.slot for each in walk.found}
    found = [*walk.found, *(each for each in walk.listed if each.slot not in slots), *evaluations.found(dataset)]
    found += [found_alone(source, each) for each in alone]
    if walk.ignored:
        source.warn(f"{counted(len(walk.ignored), 'JSON file')} of no known kind left out, such as {walk.ignored[0]}")
    if missing := max(0, walk.planned - len(slots | {each.slot for each in walk.listed})):
        source.warn(f"the jobs planned {walk.planned:,} trials, of which {missing:,} left no folder")
    return sorted(found, key=lambda each: (each.run, each.started, each.path))


class _Walk:
    def __init__(self, source: ImportSource) -> None:
        self._source = source
        self.found: list[FoundTrial] = []
        self.listed: list[FoundTrial] = []
        """In a job's own result, as its first versions have them."""
        self.instances: list[Path] = []
        self.predictions: list[PredictionFile] = []
        self.transcripts: list[Path] = []
        self.parts: set[Path] = set()
        """Transcripts that belong to another."""
        self.ignored: list[Path] = []
        self.planned = 0

    def tree(self, root: Path) -> None:
        seen = set()
        for top, folders, names in os.walk(root, onerror=self._source.unreadable, followlinks=True):
            is_new = (real := os.path.realpath(top)) not in seen
            seen.add(real)
            is_site = "SHA256SUMS" in names and os.path.exists(os.path.join(top, "data/contents.json"))
            if not is_new or is_site or self._is_whole(Path(top), {*names, *folders}):
                folders.clear()
                continue
            skipped = (".git", ".critiques", "node_modules", *(_OF_A_TASK if "task.toml" in names else ()))
            folders[:] = sorted(each for each in folders if each not in skipped)
            for name in sorted(names):
                if name.endswith(SUFFIXES) and name not in _JOB_FILES and not name.startswith("._"):
                    self.file(Path(top, name))

    def _is_whole(self, folder: Path, names: Collection[str]) -> bool:
        """Whether the folder is one thing, so that its files are not looked at one by one."""
        if trial := harbor.found_trial(self._source, folder, names):
            self.found.append(trial)
        elif is_instance(self._source, folder, names):
            self.instances.append(folder)
        elif any(name in names for name in REWARD_FILES):
            self.found.append(harbor.found_verifier_output(self._source, folder))
        else:
            return False
        return True

    def file(self, path: Path) -> None:
        if (text := self._source.text(path)) is None:
            return
        document = document_in(text := unlisted(text))
        if document and self._document(path, document):
            return
        if writer_of_lines(text):
            self.transcripts.append(path)
            if path.parent.name == "subagents" and path.parent.parent.with_suffix(".jsonl").is_file():
                self.parts |= {path} - {self._source.root}
        elif '"model_patch"' in text and path.suffix not in (".txt", ".log"):
            self._predictions(path)
        elif path.suffix in (".json", ".traj") and not document:
            self._source.document(path)  # Which complains, if it is broken.
        elif document or next(records([text]), None):
            self.ignored += [path] * (path.suffix not in (".txt", ".log"))
        elif path.suffix in (".jsonl", ".ndjson"):
            self._source.complain(path, "has no line of JSON")

    def _document(self, path: Path, document: Json) -> bool:
        if harbor.is_result(document):
            self.found.append(harbor.found_result(self._source, path, document))
        elif isinstance(planned := document.get("n_total_trials"), int):
            self.planned += planned
            self.listed += [harbor.found_result(self._source, path, each) for each in harbor.listed_in(document)]
        elif writer_of_document(document):
            self.transcripts.append(path)
            self.parts |= {part for each in references(document) if (part := referred_to(path, each))} - {path}
        else:
            return False
        return True

    def _predictions(self, path: Path) -> None:
        try:
            models = read_predictions(path, lambda problem: self._source.complain(path, problem))
            self.predictions += [PredictionFile(path, model, frozenset(each)) for model, each in models.items()]
        except InputError as error:
            self._source.complain(path, str(error).removeprefix(str(path)).lstrip(": "))
