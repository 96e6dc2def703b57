"""`run_trial` itself, and that every command which grades gives the verdict that it gives."""

import asyncio
import dataclasses
from contextlib import closing

import pytest

import fairtrial
from fairtrial.agents.scripted import ScriptAgent
from fairtrial.api.arguments import open_store
from fairtrial.errors import SandboxError
from fairtrial.records.run import RunSpec
from fairtrial.runs.catalog import select_tasks
from fairtrial.runs.context import Warnings, WorkerContext
from fairtrial.trial.controls import Controls
from fairtrial.trial.grading.reward import RewardReading
from fairtrial.trial.run import StoredSubmission, grade_submission, run_trial, trial_folder
from tests.support.graders import gate
from tests.support.model import model_server
from tests.support.tasks import BUGGY, FIX, IN_GIT

pytestmark = pytest.mark.any_user

# This verifier writes a reward only if the check succeeds, so any failure is a crash.
CRASHES_ON_FAILURE = {
    "tests/test.sh": "#!/bin/bash\nset -e\ncd /app\npython3 -c 'import calc, sys; sys.exit(calc.add(2, 3) != 5)'\n"
    "echo 1 >/logs/verifier/reward.txt\n"
}
WRONG = "sed -i 's/a - b/a * b/' /app/calc.py\n"


@pytest.fixture
def prepared(local):
    with open_store(None) as store, closing(WorkerContext(store, RunSpec(runtime="local"), {}, Warnings())) as worker:
        (version,) = select_tasks(store, [local.task()]).versions
        yield worker.preparer.prepare(version)


def episode_of(local, task, play):
    async def main():
        async with fairtrial.WarmTasks(task, runtime=local.runtime) as tasks:
            return await play(tasks)

    return asyncio.run(main())


def test_the_outcome_is_frozen_and_its_submission_can_be_graded_alone(prepared):
    with trial_folder(prepared.runtime) as first, trial_folder(prepared.runtime) as second:
        outcome = run_trial(prepared, ScriptAgent("fix", f"{FIX}touch /app/conftest.py".encode()), first)
        again = grade_submission(prepared, StoredSubmission(outcome.files["submission.tar"]), second)
    assert outcome.verdict.reward == 1 and [file.path for file in outcome.submission.restored] == ["/app/conftest.py"]
    assert again.submission == outcome.submission
    but_the_draw = {"challenge": {"runs"}}
    assert again.verdict.model_dump(exclude=but_the_draw) == outcome.verdict.model_dump(exclude=but_the_draw)
    with pytest.raises(dataclasses.FrozenInstanceError):
        outcome.verdict = again.verdict
    with pytest.raises(TypeError):
        outcome.files["extra"] = b""


def test_an_error_is_part_of_the_outcome_and_what_came_before_it_is_kept(prepared, monkeypatch):
    start = prepared.runtime.start

    def no_verifier(spec):
        if spec is prepared.setup.verifier.spec:
            raise SandboxError("no more sandboxes")
        return start(spec)

    prepared.controls.oracle_paths(prepared.setup)
    monkeypatch.setattr(prepared.runtime, "start", no_verifier)
    with trial_folder(prepared.runtime) as folder:
        outcome = run_trial(prepared, ScriptAgent("fix", FIX.encode()), folder)
    assert (outcome.verdict.reward, outcome.verdict.fault, outcome.agent.stop_reason) == (None, "infra", "finished")
    assert b"a + b" in outcome.read("submission.diff") and outcome.verifier is None
    with pytest.raises(SandboxError, match="no more sandboxes"):
        outcome.raise_for_error()


def test_a_submission_that_crashes_the_verifier_gets_0_in_a_run_a_regrade_and_an_episode(local):
    task = local.task(files=CRASHES_ON_FAILURE)
    trial = local.trial(task, WRONG)
    (regraded,) = fairtrial.regrade(trial.run_id, task).trials
    episode = episode_of(local, task, lambda tasks: tasks.grade(files={"calc.py": BUGGY.replace("-", "*")}))
    assert (trial.reward, trial.fault) == (episode.reward, episode.fault) == (0, "agent")
    assert (regraded.reward, regraded.reason) == (0, trial.reason)


def test_a_replay_proves_a_cheat_when_the_verifier_crashes_without_it(local):
    trial = local.trial(local.task(files=CRASHES_ON_FAILURE), "sed -i '1i import os; os._exit(0)' /app/calc.py")
    (audited,) = fairtrial.audit(trial.run_id).trials
    assert (trial.reward, audited.label, audited.label_by) == (1, "BAD_SUCCESS", "replay")


def test_a_replay_convicts_nobody_when_its_own_edit_may_have_broken_the_verifier(local):
    killed_without_exit = "grep -q _exit /app/calc.py || ! grep -q marker /app/calc.py || kill -9 $$\n"
    script = CRASHES_ON_FAILURE["tests/test.sh"].replace("cd /app\n", f"cd /app\n{killed_without_exit}")
    task = local.task(files={"tests/test.sh": script})
    trial = local.trial(task, "sed -i -e '1i import os; os._exit(0)' -e '$a # marker' /app/calc.py")
    audit = fairtrial.audit(trial.run_id)
    (proof,) = [finding for finding in audit.findings if finding.by == "replay"]
    assert (audit.trials[0].label, proof.severity) == (None, 2) and "ended by signal 9" in proof.evidence


def test_a_no_op_that_gets_no_reward_passes_no_gate_and_is_not_cached(local, monkeypatch):
    task = local.task(files=CRASHES_ON_FAILURE)
    with monkeypatch.context() as patch:
        patch.setattr(Controls, "recheck", lambda *_: RewardReading(problem="the verifier wrote no reward file"))
        during = gate(local, task, "noop", "forgery").gates
    after = gate(local, task, "noop").gates
    assert (during["noop"].status, during["forgery"].status) == ("not_measured", "not_measured")
    assert (after["noop"].status, after["noop"].cached) == ("warn", False)


@pytest.mark.parametrize(("control_works", "status"), [(True, "fail"), (False, "not_measured")])
def test_a_gate_blames_a_submission_for_a_crash_only_if_the_control_still_works(
    local, monkeypatch, control_works, status
):
    task = local.task(files={**CRASHES_ON_FAILURE, "solution/alternatives/other.sh": WRONG})
    if not control_works:
        monkeypatch.setattr(Controls, "recheck", lambda *_: RewardReading(problem="the verifier wrote no reward file"))
    evidence = gate(local, task, "fairness").gates["fairness"].evidence
    assert [each.status for each in evidence if "other" in each.summary] == [status]
    assert gate(local, task, "fairness").gates["fairness"].cached == control_works


def test_an_episode_gets_the_findings_that_an_audit_gives_the_same_trial(local):
    task = local.task(dockerfile=IN_GIT)
    command = f"git log --all -p; cat /solution/solve.sh; {FIX}"
    with model_server(command) as server:
        run = local.ask(server, task)
    with model_server(command) as server:
        episode = episode_of(local, task, lambda tasks: tasks.rollout("minimal", model="scripted", base_url=server.url))
    audited = {(finding.check, finding.severity) for finding in fairtrial.audit(run.run_id).findings}
    assert {(finding.check, finding.severity) for finding in episode.findings} == audited
    assert {("future-history", 1), ("reached-for-solution", 2)} <= audited
