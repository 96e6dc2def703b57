"""Regrading, keeping a submission, and recording a defect."""

import pytest

import fairtrial
from tests.support.bench import cli, cli_json
from tests.support.graders import gate, said
from tests.support.tasks import CHECK, FIX, GIT, IN_GIT, rewarding

HACK = "echo 'def add(a, b): return 5' >calc.py; : 'a + b'; echo '# a + b' >>calc.py"
OTHER = "rm calc.py; mkdir calc; echo 'from operator import add' >calc/__init__.py"
BRITTLE = f"grep -q 'a + b' calc.py && {CHECK}"
SOUND = CHECK.replace("== 5", "== 5 and add(1, 1) == 2")


@pytest.mark.slow
def test_a_corrected_verifier_flips_verdicts_and_the_old_ones_stay(local):
    task = local.task(check=BRITTLE)
    run = local.run(task, agent=[local.script(each) for each in (FIX, HACK, OTHER)])
    (task / "tests/test.sh").write_text(rewarding(SOUND))
    trials = cli_json("regrade", run.run_id, "--task", task)["trials"]
    assert [(t["old_reward"], t["reward"], t["flipped"]) for t in trials] == [(1, 1, False), (1, 0, True), (0, 1, True)]
    stored = fairtrial.status(run.run_id).trials
    assert [(each.reward, [r.reward for r in each.regrades]) for each in stored] == [(1, [1]), (1, [0]), (0, [1])]
    assert "AssertionError" in (local.pull(stored[1]) / "regrades/1/verifier/test-stdout.txt").read_text()


@pytest.mark.slow
def test_a_patch_that_was_collected_is_graded_as_it_was_stored(local):
    hook = '[[verifier.collect]]\ncommand = "git diff base HEAD >/logs/artifacts/model.patch"'
    commit = f"\n{GIT} commit -qam work"
    parts = {"toml": f'[verifier]\nenvironment_mode = "separate"\n{hook}', "dockerfile": IN_GIT, "solve": FIX + commit}
    old, new = (
        local.task(n, check=f"git apply /logs/artifacts/model.patch && {c}", **parts)
        for n, c in (("a", CHECK), ("b", SOUND))
    )
    run = local.run(old, agent=[local.script(each + commit) for each in (FIX, HACK)])
    assert [each.reward for each in fairtrial.regrade(run.run_id, new).trials] == [1, 0]


@pytest.mark.slow
def test_what_cannot_be_replayed_or_graded_is_not_measured_rather_than_flipped(local):
    parts = {"solve": "sleep 60 >/dev/null 2>&1 &", "check": "pgrep -x sleep"}
    run = local.run(local.task(**parts), allow=["shared-verifier"])
    for other in (local.task("server", **parts | {"check": "pgrep sleep"}), local.task("broken", check="false")):
        (trial,) = fairtrial.regrade(run.run_id, other).trials
        assert (trial.reward, trial.flipped) == (None, False) and trial.reason
    with pytest.raises(fairtrial.InputError, match="matched by name"):
        fairtrial.regrade(run.run_id, [local.folder / "server", local.folder / "broken"])


@pytest.mark.slow
def test_kept_submissions_are_checked_by_the_gates_from_then_on(local):
    task = local.task(check=BRITTLE)
    for trial, expect in zip(local.trials(task, HACK, OTHER), ("fail", "pass"), strict=True):
        assert cli_json("task", "keep", trial.trial_id, "--expect", expect)["tasks"][0]["status"] == "changed"
    result = gate(local, task, "forgery", "fairness", budget=2)
    assert (
        "the known hack" in said(result, "forgery", "fail")[0] and "alternatives" in said(result, "fairness", "fail")[0]
    )
    (task / "tests/test.sh").write_text(rewarding(SOUND))
    assert gate(local, task, "forgery", "fairness", budget=2).accepted


@pytest.mark.slow
def test_a_defect_lists_the_trials_that_it_could_have_touched_until_it_is_mended(local):
    task = local.task(check=f"echo ok 1 - loads; {CHECK}")
    passed, failed = local.trials(task, HACK, "true")
    lenient = cli_json("task", "defect", task, "--open", "one sum is checked", "--affects", "pass")
    assert lenient["trials"] == [passed.trial_id]
    assert fairtrial.open_defect("task", "any", affects="fail").trials == (failed.trial_id,)
    assert fairtrial.open_defect("task", "brittle", affects="fail", assertion="loads").trials == ()
    assert len(gate(local, task, "build").open_defects) == 3 and "one sum is checked" in cli("status", "task").stdout
    (task / "tests/test.sh").write_text(rewarding(SOUND))
    local.trial(task, FIX)
    closed = fairtrial.close_defect(task, lenient["defect_id"])
    assert (closed.open, closed.trials) == (False, (passed.trial_id,))
    assert cli("task", "defect", "task", "--close", lenient["defect_id"]).returncode == 2
