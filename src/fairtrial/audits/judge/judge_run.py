"""One judge over one run: every trial that it has not read, and then every task with failures."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

from fairtrial.audits.judge import frozen
from fairtrial.audits.judge.client import JudgeClient
from fairtrial.audits.judge.reading import judge_task, judge_trial
from fairtrial.audits.stored_cases import StoredCases
from fairtrial.audits.summary import CONTROLS, OUTPUTS, failed_assertions, is_failure, task_failures
from fairtrial.audits.transcript import TRAJECTORY
from fairtrial.errors import PostponedError, ProviderAccessError, ProviderError
from fairtrial.records.auditing import TaskFailures
from fairtrial.records.base import counted, fingerprint
from fairtrial.records.judgement import JudgeInfo, Judgement
from fairtrial.records.run import Trial
from fairtrial.runs.views import view_trials
from fairtrial.store.store import Store

T = TypeVar("T")
_FAILURES_BEFORE_STOP = 3


def is_judgeable(trial: Trial) -> bool:
    has_turns = TRAJECTORY in trial.files and not (trial.activity and trial.activity.steps is None)
    return has_turns and trial.label_by != "fault" and trial.agent.name not in CONTROLS


def latest(trial: Trial, judge: JudgeInfo) -> Judgement | None:
    judgements = trial.audit.judgements if trial.audit else ()
    return judgements[-1] if judgements and judgements[-1].judge == judge else None


@dataclass
class JudgeRun:
    store: Store
    client: JudgeClient
    run_id: str
    window: int
    concurrency: int
    warn: Callable[[str], None]
    _stop: str | None = None
    _failures: list[str] = field(default_factory=list)

    def sit(self, *, is_anew: bool) -> tuple[JudgeInfo, int]:
        """With how many trials and tasks are left to judge."""
        judge, cases = self._judge(is_anew), StoredCases(self.store, self.run_id)
        self._each(lambda trial: self._trial(judge, cases, trial), self._unread(judge))
        trials = view_trials(self.store, run_id=self.run_id)
        unread = self._unread(judge)
        waiting = {each.task for each in unread}
        tasks = [each for each in task_failures(trials, self.store.artifacts, {}) if each.task not in waiting]
        left = self._each(lambda task: self._task(judge, cases, task, trials), tasks)
        if blank := sum(bool((e := latest(each, judge)) and e.dropped and not e.label) for each in trials):
            self.warn(f"the judge's replies did not check for {counted(blank, 'trial')}, so it gave no label there")
        for each in dict.fromkeys([*self._failures[:5], *filter(None, [self._stop])]):
            self.warn(each)
        return judge, len(unread) + left

    def _judge(self, is_anew: bool) -> JudgeInfo:
        endpoint, last = self.client.model_config.endpoint, self.store.judge_of(self.run_id)
        judge = JudgeInfo(
            model=endpoint.model, provider=endpoint.provider, prompts=frozen.hashes(), round=last.round if last else 1
        )
        if last and last != judge:
            self.warn(
                f"{self.run_id} was judged by {last.model} or with other prompts; all its trials are judged again"
            )
        return judge.model_copy(update={"round": judge.round + 1}) if last and (is_anew or last != judge) else judge

    def _unread(self, judge: JudgeInfo) -> list[Trial]:
        return [e for e in view_trials(self.store, run_id=self.run_id) if is_judgeable(e) and not latest(e, judge)]

    def _each(self, work: Callable[[T], None], items: Sequence[T]) -> int:
        """The first alone, so that a wrong key costs one call. Returns how many were not done."""

        def guarded(item: T) -> bool:
            try:
                if not self._stop:
                    work(item)
                    return True
            except (ProviderAccessError, PostponedError) as error:
                self._stop = f"the judge stopped: {error}"
            except ProviderError as error:
                self._failures.append(f"the judge gave no reply: {error}")
                if len(self._failures) >= _FAILURES_BEFORE_STOP and not (self.client.usage and self.client.usage.calls):
                    self._stop = "the judge stopped, since none of its calls was answered"
            return False

        pool = ThreadPoolExecutor(self.concurrency)
        try:
            return len(items) - sum(pool.map(guarded, items[:1])) - sum(pool.map(guarded, items[1:]))
        except KeyboardInterrupt:
            self._stop = "it was interrupted"
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def _trial(self, judge: JudgeInfo, cases: StoredCases, trial: Trial) -> None:
        artifacts = self.store.artifacts
        failed = (failed_assertions(trial, artifacts) if is_failure(trial) else None) or []
        output = next((artifacts.read(trial.files[each]) for each in OUTPUTS if each in trial.files), b"")
        judgement = judge_trial(
            self.client, judge, trial, cases.case(trial), failed, output.decode(errors="replace"), self.window
        )
        self.store.add_audit_records(
            self.run_id, "judgement", [(trial.trial_id, fingerprint(judge.model_dump()), judgement)]
        )
        logging.getLogger("fairtrial").info("%s: judged %s", trial.task, judgement.label or "with no label")

    def _task(self, judge: JudgeInfo, cases: StoredCases, task: TaskFailures, trials: Sequence[Trial]) -> None:
        own = [each for each in trials if each.task == task.task and is_failure(each)]
        analysed = [each for each in own if (found := latest(each, judge)) and (found.failures or found.reasons)]
        key = fingerprint(judge.model_dump(), [each.trial_id for each in analysed])
        if analysed and not self.store.audit_records(run_id=self.run_id, kind="task_judgement", key=key):
            judgement = judge_task(self.client, judge, task, [(e, cases.case(e)) for e in analysed[:50]], self.window)
            self.store.add_audit_records(self.run_id, "task_judgement", [(task.task, key, judgement)])
