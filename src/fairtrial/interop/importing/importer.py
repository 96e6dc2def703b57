"""Storing the trials that were found, one at a time and each once."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from fairtrial.agents.transcript import TranscriptWriter
from fairtrial.errors import InputError, StoreError
from fairtrial.interop.importing.found import UNKNOWN, Files, FoundTrial, ImportSource, Loaded
from fairtrial.interop.importing.run_matcher import RunMatcher
from fairtrial.languages.reports.reading import primary_assertions, read_assertions
from fairtrial.records.assertion import AssertionCount
from fairtrial.records.base import fingerprint
from fairtrial.records.imported import ImportedTrial
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.trial import Activity
from fairtrial.store.store import Executions, PlannedTrial, Store

_MAX_REPORT_BYTES = 32 << 20


@dataclass
class TrialImporter:
    store: Store
    source: ImportSource
    tasks: Sequence[tuple[str, TaskVersion]]
    """Each with its folder's name."""
    trial_ids: dict[str, None] = field(default_factory=dict)
    run_ids: dict[str, None] = field(default_factory=dict)
    added: int = 0
    _attempts: dict[str, Counter[tuple[str, int]]] = field(default_factory=dict)
    _sizes: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._by_checksum = {each.task_checksum: each for _, each in self.tasks}
        self._by_name = {n: e for folder, e in self.tasks for n in (folder, e.name.rpartition("/")[2], e.name)}

    def take_all(self, found: Sequence[FoundTrial]) -> None:
        """Those of one run come together."""
        kinship = RunMatcher(self.store) if any(each.marks for each in found) else None
        for run, members in groupby(found, key=attrgetter("run")):
            group = list(members)
            marks = {each.slot: each.marks for each in group if each.marks}
            run_id = kinship.run_of(marks) if kinship and marks else f"run-{fingerprint(run)[:10]}"
            for each in group:
                self._take(replace(each, slot=fingerprint(run_id, each.slot)) if marks else each, run_id)

    def _take(self, found: FoundTrial, run_id: str) -> None:
        try:
            loaded = found.load()
            loaded.trial = loaded.trial.model_copy(update={"marks": found.marks})
            planned = self._stored(found, run_id, loaded)
        except StoreError:
            raise
        except Exception as error:  # noqa: BLE001 - somebody else's file may hold anything
            cause = str(error) if isinstance(error, InputError | OSError) else f"{type(error).__name__}: {error}"
            self.source.complain(found.path, f"cannot be imported: {' '.join(cause.split())[:300]}")
        else:
            self.trial_ids[planned.id] = self.run_ids[planned.run_id] = None

    def _stored(self, found: FoundTrial, run_id: str, loaded: Loaded) -> PlannedTrial:
        """Under its slot's id; or, where another trial has the same name, under one of its own."""
        new, task = loaded.trial, self._task_of(loaded.trial)
        for trial_id in (f"trial-{fingerprint(*key)[:16]}" for key in ([found.slot], [found.slot, new.identity])):
            if not (rows := self.store.trials(id=trial_id)):
                return self._add(trial_id, run_id, self._kept(trial_id, loaded), task)
            planned, records = rows[0]
            old = ImportedTrial.model_validate(records[max(records)]["imported"].body)
            if None in (old.identity, new.identity) or old.identity == new.identity or self._has_grown(old, loaded):
                self._update(planned, records, old, loaded)
                if task and not planned.task_hash and "linked" not in records[1]:
                    self.store.add_record(trial_id, 1, "linked", {"task_hash": task.hash})
                return planned
        raise AssertionError("an id that is made of an identity has that identity")

    def _update(self, planned: PlannedTrial, records: Executions, old: ImportedTrial, loaded: Loaded) -> None:
        """A stored reward never changes, but a trial can be completed, or get its transcript or its dataset."""
        new = loaded.trial
        if old.identity and new.identity and old.verdict.reward != new.verdict.reward:
            self.source.complain(new.origin.path, f"now has another reward than {planned.id}, which is kept as it is")
        elif (new.identity and not old.identity) or self._has_grown(old, loaded) or _adds_to(old, loaded):
            self.store.add_record(planned.id, max(records) + 1, "imported", self._kept(planned.id, loaded))

    def _has_grown(self, old: ImportedTrial, loaded: Loaded) -> bool:
        """Whether it is the transcript of a session that went on."""
        if old.origin.format != "transcript" or old.identity == loaded.trial.identity or not old.identity:
            return False
        return Path(loaded.trial.origin.path).read_bytes().startswith(self.store.artifacts.read(old.identity))

    def _add(self, trial_id: str, run_id: str, trial: ImportedTrial, task: TaskVersion | None) -> PlannedTrial:
        if run_id not in self._attempts:
            self._attempts[run_id] = self.store.attempts(run_id)
            self._sizes[run_id] = self._attempts[run_id].total()
        agent = int(fingerprint(trial.agent.title)[:7], 16)
        attempt = self._attempts[run_id][trial.task, agent] + 1
        planned = PlannedTrial(
            trial_id, run_id, self._sizes[run_id], trial.task, task.hash if task else "", agent, attempt
        )
        self.store.add_imported(planned, trial)
        self._attempts[run_id][trial.task, agent] = attempt
        self._sizes[run_id] += 1
        self.added += 1
        return planned

    def _task_of(self, trial: ImportedTrial) -> TaskVersion | None:
        named = self._by_name.get(trial.task) or self._by_name.get(trial.task.rpartition("/")[2])
        task = self._by_checksum.get(checksum) if (checksum := trial.origin.task_checksum) else named
        if named and not task:
            self.source.warn(f"{trial.task} is not linked: its trials ran on another version, by their checksum")
        elif self.tasks and not task:
            self.source.warn(f"{trial.task} is not linked: it is not among the tasks")
        return task

    def _kept(self, trial_id: str, loaded: Loaded) -> ImportedTrial:
        """With its files stored, its transcript in our own ATIF, and what those show."""
        trial, files = loaded.trial, dict(loaded.files)
        verdict, activity = trial.verdict, None
        if loaded.account:
            loaded.account.write_to(transcript := TranscriptWriter(trial.agent, trial_id), remarks=True)
            if not transcript.is_unread:
                files["agent/trajectory.json"] = transcript.to_json(trial.usage)
                activity = Activity(**transcript.counts(), seconds=trial.timings_sec.get("agent"), budget_sec=None)
        if not verdict.assertions and (assertions := primary_assertions(read_assertions(_reports(files)))):
            verdict = verdict.model_copy(update={"assertions": AssertionCount.of(assertions)})
            files["assertions.json"] = json.dumps([each.model_dump() for each in assertions], indent=1).encode()
        digests = {}
        for name, content in files.items():
            try:
                digests[name] = self.store.artifacts.put(content)
            except PermissionError as error:
                self.source.unreadable(error)
        return trial.model_copy(update={"verdict": verdict, "activity": activity, "files": digests})


def _adds_to(old: ImportedTrial, loaded: Loaded) -> bool:
    """Whether it has all that the stored one has, and more."""

    def known(trial: ImportedTrial, files: Collection[str]) -> set[str]:
        facts = {"identity": trial.identity, "grader": trial.origin.grader, "agent": trial.agent.name != UNKNOWN}
        return {*files, *(f"/{name}" for name, each in facts.items() if each)} - {
            "agent/trajectory.json",
            "assertions.json",
        }

    return old.origin.format != "transcript" and known(old, old.files) < known(loaded.trial, loaded.files)


def _reports(files: Files) -> list[bytes]:
    paths = (each for name, each in files.items() if name.startswith("verifier/") and isinstance(each, Path))
    return [each.read_bytes() for each in paths if each.stat().st_size <= _MAX_REPORT_BYTES]
