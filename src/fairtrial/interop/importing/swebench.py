"""SWE-bench's evaluation logs, with the predictions and transcripts that belong to them."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

from fairtrial.errors import InputError
from fairtrial.interop.importing.found import Files, FoundTrial, ImportSource, Loaded, dig, word
from fairtrial.interop.importing.transcripts import agent_in, name_of_transcript, read_account, stop_in, usage_in
from fairtrial.interop.swebench.dataset import Dataset, Instance, answers_of
from fairtrial.interop.swebench.grader import installed_grader
from fairtrial.interop.swebench.predictions import read_predictions
from fairtrial.records.assertion import AssertionCount, ManifestResult, UnmetAssertion
from fairtrial.records.base import counted, file_sha256, fingerprint, printable
from fairtrial.records.imported import ROW, ImportedTrial, ImportFingerprint, ImportOrigin
from fairtrial.records.provenance import AgentInfo
from fairtrial.records.trial import Fault, Finding, Verdict

LOG, REPORT, DIARY, PATCH = "test_output.txt", "report.json", "run_instance.log", "patch.diff"
_AGENTS_DOING = {">>>>> Patch Apply Failed": "the patch does not apply", "Test timed out after": "the tests timed out"}


def is_instance(source: ImportSource, folder: Path, names: Collection[str]) -> bool:
    if DIARY in names or (LOG in names and (REPORT in names or PATCH in names)):
        return True
    return REPORT in names and any(
        dig(e, "resolved") is not None for e in (source.document(folder / REPORT) or {}).values()
    )


@dataclass(frozen=True)
class PredictionFile:
    path: Path
    model: str | None
    names: frozenset[str]

    @property
    def batch(self) -> tuple[Path, str | None]:
        """What the shards of one set share."""
        return self.path.parent, self.model


@dataclass
class _Evaluation:
    """One model's run."""

    folder: Path
    logs: dict[str, Path] = field(default_factory=dict)
    predictions: dict[str, PredictionFile] = field(default_factory=dict)
    transcripts: dict[str, Path] = field(default_factory=dict)
    agent: AgentInfo | None = None

    @property
    def names(self) -> list[str]:
        return sorted({*self.logs, *self.predictions})

    @property
    def file(self) -> PredictionFile | None:
        return next(iter(self.predictions.values()), None)

    def closeness(self, path: Path) -> int:
        own = [self.folder, *([self.file.path] if self.file else [])]
        return max(len(Path(os.path.commonpath([path.absolute(), each.absolute()])).parts) for each in own)


class Evaluations:
    def __init__(self, source: ImportSource, folders: Sequence[Path], predictions: Sequence[PredictionFile]) -> None:
        self._source = source
        self._answers: dict[str, bytes] = {}
        self._patches = lru_cache(8)(partial(read_predictions, on_broken=lambda _: None))
        runs: dict[Path, _Evaluation] = {}
        for each in map(Path.absolute, folders):
            runs.setdefault(each.parent, _Evaluation(each.parent)).logs[each.name] = each
        self._runs, used = list(runs.values()), set()
        for run in self._runs:
            used |= set(graded := [each for each in predictions if self._was_graded(each, run)])
            graded.sort(key=lambda each: (-run.closeness(each.path), -len(each.names)))
            shards = [e for e in predictions if graded and e.batch == graded[0].batch and e.names.isdisjoint(run.logs)]
            for file in (each for each in (*graded, *shards) if each.batch == graded[0].batch):
                if file in graded or file.names.isdisjoint(run.predictions):
                    run.predictions |= dict.fromkeys(file.names - run.predictions.keys(), file)
                    used.add(file)
        for file in (each for each in predictions if each not in used):
            self._runs.append(_Evaluation(file.path.absolute(), predictions=dict.fromkeys(file.names, file)))
            source.warn(f"{file.path} matches no evaluation logs; `fairtrial run --predictions` grades it")

    def _was_graded(self, file: PredictionFile, run: _Evaluation) -> bool:
        """By most of its patches, since people rename models and folders."""
        both = [name for name in run.logs if name in file.names]
        is_named = run.folder.name == (file.model or "None").replace("/", "__")
        if not (compared := [name for name in both if (run.logs[name] / PATCH).is_file()][:20]):
            return bool(both) and (is_named or run.folder.parent == file.path.absolute().parent)
        patches = self._patches(file.path)[file.model]
        same = [(self._source.text(run.logs[name] / PATCH) or "").split() == patches[name].split() for name in compared]
        return 2 * sum(same) > len(same)

    def _predicted(self, run: _Evaluation, name: str) -> str | None:
        return self._patches(file.path)[file.model][name] if (file := run.predictions.get(name)) else None

    def _marks(self, run: _Evaluation, name: str) -> ImportFingerprint:
        log, diff = (run.logs.get(name, run.folder / name) / each for each in (LOG, PATCH))
        patch = self._source.text(diff) if os.path.isfile(diff) else self._predicted(run, name)
        digests = {
            "log": file_sha256(log) if os.path.isfile(log) and os.access(log, os.R_OK) else None,
            "patch": None if patch is None else fingerprint(patch.split()),
            "model": run.file and run.file.model,
        }
        telling = ("log",) * bool(digests["log"]) + ("patch",) * bool(patch and patch.strip())
        return ImportFingerprint(
            place=str(run.folder), digests={k: v for k, v in digests.items() if v}, telling=telling
        )

    def claim(self, transcripts: Sequence[Path]) -> list[Path]:
        """Give each to the nearest run that has its instance, and return the rest."""
        runs, left = defaultdict(list), []
        for run in self._runs:
            for name in run.names:
                runs[name].append(run)
        for path in transcripts:
            task = next((each for each in (name_of_transcript(path), path.parent.name) if each in runs), None)
            nearest = max(runs[task], key=lambda run: run.closeness(path)) if task else None
            if not task or not nearest or nearest.transcripts.setdefault(task, path) != path:
                left.append(path)
        return left

    def found(self, dataset: Dataset | None) -> Iterator[FoundTrial]:
        instances = self._instances(dataset) if dataset and self._runs else {}
        for run in self._runs:
            for name in run.names:
                load = partial(self._load, run, name, dataset, instances)
                key, path = f"swebench {run.folder} {run.file and run.file.model}", run.logs.get(name, run.folder)
                yield FoundTrial(key, printable(name), str(path), load, marks=self._marks(run, name))

    def _instances(self, dataset: Dataset) -> dict[str, Instance]:
        wanted, instances, count = {name for run in self._runs for name in run.names}, {}, 0
        try:
            self._answers = answers_of(dataset, wanted)
            installed_grader()
            for row in dataset.rows():
                count += 1
                if row["instance_id"] in wanted:
                    bulk = {"patch": None, "test_patch": "", "eval_script": "", "problem_statement": ""}
                    instances[row["instance_id"]] = dataset.instance(row).model_copy(update=bulk)
        except InputError as error:
            self._source.warn(f"no verdict is derived again from its log: {error}")
            return {}
        if unknown := sorted(wanted - instances.keys()):
            self._source.warn(f"{dataset.name} lacks {counted(len(unknown), 'instance')}, such as {unknown[0]}")
        for run in self._runs:
            if missing := count - len(instances.keys() & set(run.names)):
                self._source.warn(f"{run.folder} leaves out {missing:,} of the {count:,} instances of {dataset.name}")
        return instances

    def _load(self, run: _Evaluation, name: str, dataset: Dataset | None, instances: Mapping[str, Instance]) -> Loaded:
        source = self._source
        logs = source.files(run.logs[name]) if name in run.logs else {}
        patch = self._predicted(run, name)
        files: Files = {"submission.diff" if n == PATCH else f"verifier/{n}": each for n, each in logs.items()}
        if patch is not None:
            files.setdefault("submission.diff", patch.encode(errors="replace"))
        if name in self._answers:
            files[ROW] = self._answers[name]
        account = None
        if transcript := run.transcripts.get(name):
            account, used = read_account(source, [transcript])
            files |= {f"agent/native/{each.name}": each for each in used}
        verdict = self._verdict(logs, patch, is_evaluated=bool(run.logs))
        origin = ImportOrigin(format="swebench", path=str(run.logs.get(name, run.folder).absolute()), name=name)
        if dataset and name in instances:
            origin = origin.model_copy(update={"dataset": dataset.name, "revision": dataset.revision})
        if name in instances and LOG in logs:
            reward = installed_grader().grade(instances[name], logs[LOG])
            update = {"rederived_reward": reward, "grader": f"swebench {installed_grader().version}"}
            origin, verdict = origin.model_copy(update=update), _checked(verdict, reward)
        stop_reason, detail = stop_in(account)
        is_whole = verdict.reward is not None
        trial = ImportedTrial(
            identity="whole" if is_whole else None,
            origin=origin,
            task=name,
            agent=self._agent(run),
            verdict=verdict,
            stop_reason=stop_reason,
            stop_detail=detail,
            usage=usage_in(account),
        )
        return Loaded(trial, files, account)

    def _agent(self, run: _Evaluation) -> AgentInfo:
        """One for the whole run, or the trials that lack a transcript would drop out of its rate."""
        if not run.agent:
            account = read_account(self._source, [min(run.transcripts.values())])[0] if run.transcripts else None
            is_named = run.logs and not account and run.folder.name not in ("logs", "None")
            model = word(run.file and run.file.model)
            run.agent = agent_in(account, model or (run.folder.name.replace("__", "/") if is_named else None))
        return run.agent

    def _verdict(self, logs: Mapping[str, Path], patch: str | None, *, is_evaluated: bool) -> Verdict:
        if not is_evaluated:
            return Verdict(reward=None, reason="the patch was not evaluated")
        report = next(iter((self._source.document(logs[REPORT]) or {}).values()), None) if REPORT in logs else None
        if dig(report, "infra_failure"):
            return Verdict(
                reward=None, fault=Fault.INFRA, reason=f"swebench reports {dig(report, 'infra_failure_reason')}"
            )
        if isinstance(resolved := dig(report, "resolved"), bool):
            pinned = _pinned(dig(report, "tests_status"))
            return Verdict(reward=resolved, pinned=pinned, assertions=pinned and _both(pinned))
        diary = (self._source.text(logs[DIARY]) or "") if DIARY in logs else ""
        reason = next((each for sign, each in _AGENTS_DOING.items() if sign in diary), None)
        if reason := "the patch is empty" if patch is not None and not patch.strip() else reason:
            return Verdict(reward=0, fault=Fault.AGENT, reason=reason)
        return Verdict(reward=None, fault=Fault.INFRA, reason="its evaluation left no report")


def _checked(verdict: Verdict, rederived: float | None) -> Verdict:
    """The report stands, since another version's parser may differ. With none, the log decides."""
    if rederived is None or rederived == verdict.reward:
        return verdict
    if verdict.reward is None:
        return Verdict(reward=1) if rederived else verdict  # A log with no report may be cut short.
    evidence = f"its report gives {verdict.reward:g}, and its test log {rederived:g}"
    finding = Finding(check="report-disagrees", severity=3 if verdict.reward else 2, evidence=evidence)
    return verdict.model_copy(update={"findings": (finding,)})


def _pinned(statuses: object) -> ManifestResult | None:
    kinds = ("FAIL_TO_PASS", "PASS_TO_PASS")
    good, bad = ([dig(statuses, kind, side) or [] for kind in kinds] for side in ("success", "failure"))
    f2p, p2p = (AssertionCount(passed=len(a), total=len(a) + len(b)) for a, b in zip(good, bad, strict=True))
    unmet = tuple(UnmetAssertion(name=str(name), status="failed") for each in bad for name in each)[:1000]
    return ManifestResult(fail_to_pass=f2p, pass_to_pass=p2p, unmet=unmet) if statuses else None


def _both(pinned: ManifestResult) -> AssertionCount:
    parts = (pinned.fail_to_pass, pinned.pass_to_pass)
    return AssertionCount(passed=sum(each.passed for each in parts), total=sum(each.total for each in parts))
