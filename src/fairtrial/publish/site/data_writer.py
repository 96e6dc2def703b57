"""Writing runs' records and artifacts into a site, a trial at a time."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from fairtrial.audits.judge.frozen import FOLDER, check_frozen
from fairtrial.audits.selfcheck import PLANTED, check_planted
from fairtrial.audits.stored_cases import StoredCases
from fairtrial.audits.summary import task_judgements
from fairtrial.gates.defects import defects_of
from fairtrial.gates.latest import stored_gates
from fairtrial.publish.site.layout import CONTENTS, SiteFolder, record_path
from fairtrial.publish.site.loading import repositories
from fairtrial.publish.site.rendering import renderer_hash
from fairtrial.publish.site.withholding import Withholder
from fairtrial.records.imported import ROW
from fairtrial.records.judgement import TaskJudgement
from fairtrial.records.pipeline import DeliveredTask
from fairtrial.records.provenance import TaskVersion
from fairtrial.records.report import Cluster
from fairtrial.records.run import Trial
from fairtrial.records.site import Contents, ShippedRun, ShippedTask, ShippedTrial, ShippedVersion
from fairtrial.runs.catalog import open_version
from fairtrial.runs.views import each_trial, run_facts
from fairtrial.store.store import Store
from fairtrial.version import version


@dataclass
class _Seen:
    instruction: str | None = None
    versions: dict[str, TaskVersion] = field(default_factory=dict)
    judgements: list[TaskJudgement] = field(default_factory=list)


class SiteDataWriter:
    def __init__(
        self, store: Store, folder: SiteFolder, *, is_public: bool, only: Container[str] | None = None
    ) -> None:
        self._store, self._folder, self._only = store, folder, only
        self._withholder = Withholder(store, folder) if is_public else None
        self._repository = repositories(store)
        self._tasks: dict[str, _Seen] = {}

    def ship(
        self, run_ids: Sequence[str], title: str, cluster: Cluster, batch: Sequence[DeliveredTask] = ()
    ) -> Contents:
        prompts = check_frozen()
        for name in prompts:
            self._folder.add((FOLDER / name).read_bytes())
        runs = [self._run(each) for each in run_ids]
        tasks = [self._task(name, seen) for name, seen in sorted(self._tasks.items())]
        contents = Contents(
            title=title,
            public=bool(self._withholder),
            cluster=cluster,
            left_out=dict(sorted(self._withholder.left_out.items())) if self._withholder else {},
            runs=tuple(runs),
            tasks=tuple(tasks),
            self_check=check_planted(PLANTED),
            prompts=prompts,
            fairtrial_version=version(),
            batch=tuple(batch),
            renderer=renderer_hash(),
        )
        self._folder.write(CONTENTS, contents.model_dump_json().encode())
        return contents

    def _run(self, run_id: str) -> ShippedRun:
        store, cases, planned, finished = self._store, StoredCases(self._store, run_id), 0, []
        for trial in (e for e in each_trial(store, run_id) if self._only is None or e.trial_id in self._only):
            planned += 1
            if trial.state == "finished":
                finished.append(trial.trial_id)
                self._trial(trial, cases)
        for task, judgement in task_judgements(store, run_id).items():
            if task in self._tasks:
                self._tasks[task].judgements.append(judgement)
        facts = run_facts(store, run_id)
        run = ShippedRun(run_id=run_id, planned=planned, trials=tuple(finished), judge=store.judge_of(run_id), **facts)
        return self._withholder.run(run) if self._withholder else run

    def _trial(self, trial: Trial, cases: StoredCases) -> None:
        if not (seen := self._tasks.get(trial.task)):
            seen = self._tasks[trial.task] = _Seen()
        if task := cases.version(trial):
            seen.versions[task.hash] = task
        elif not seen.instruction and (ROW in trial.files or cases.given(trial).row):
            seen.instruction = cases.reference(trial).instruction
        calls = (
            self._store.calls(trial.trial_id, len(trial.discarded) + 1) if trial.usage and not trial.imported else []
        )
        # Another tool's own settings can hold keys.
        files = {
            name: digest for name, digest in trial.files.items() if not name.startswith("original/") or name == ROW
        }
        shipped = ShippedTrial(
            trial=trial.model_copy(update={"files": files}), repository=self._repository(trial), calls=tuple(calls)
        )
        if self._withholder:
            shipped = self._withholder.trial(shipped, cases)
        for digest in shipped.trial.files.values():
            self._folder.copy(self._store.artifacts, digest)
        self._folder.write(record_path(trial.trial_id), shipped.model_dump_json(exclude_defaults=True).encode())

    def _task(self, name: str, seen: _Seen) -> ShippedTask:
        newest = open_version(self._store, list(seen.versions.values())[-1]) if seen.versions else None
        task = ShippedTask(
            name=name,
            instruction=newest.instruction if newest else seen.instruction,
            versions=tuple(map(self._version, seen.versions.values())),
            fail_to_pass=newest.manifest.fail_to_pass if newest and newest.manifest else (),
            defects=tuple(defects_of(self._store, name)),
            judgements=tuple(seen.judgements),
        )
        task = self._withholder.task(task) if self._withholder else task
        for digest in task.artifacts:
            self._folder.copy(self._store.artifacts, digest)
        return task

    def _version(self, task: TaskVersion) -> ShippedVersion:
        gated = stored_gates(self._store, task.name, task.hash)
        used = gated.image if gated else None
        image = used.digest[:19] + " (a substitute)" * used.substitute if used else None
        return ShippedVersion(
            **task.model_dump(include={"hash", "archive", "dataset", "revision"}),
            accepted=gated and gated.accepted,
            gates=gated.gates if gated else {},
            gated_on=gated and ", ".join(filter(None, (gated.posture, gated.runtime, image))),
        )
