"""Tasks whose verifier has a sandbox of its own, and gets only declared artifacts."""

import json

import pytest

from fairtrial.gates.habits import oracle_with_habits
from fairtrial.tasks.task import load_task
from tests.support.bench import finding
from tests.support.tasks import BASE_IMAGE, BUGGY, GIT, IN_GIT

SEPARATE = '[verifier]\nenvironment_mode = "separate"\n'
HAND_OFF = "git diff --binary base HEAD >/logs/artifacts/model.patch"
COMMIT = f"git add -A; {GIT} commit -qm work\n"
WITH_NEW_FILES = (
    "echo 'from operator import add' >sums.py; printf '\\0\\xff' >blob; echo 'from sums import add' >calc.py\n"
)
GRADER = """#!/bin/bash
cd /app
reward() { echo "{\\"reward\\": $1, \\"f2p_total\\": 1}" >/logs/verifier/reward.json; exit; }
git apply --allow-empty /logs/artifacts/model.patch && git apply /tests/test.patch || reward 0
python3 -m unittest test_hidden && reward 1 || reward 0
"""
HIDDEN = """diff --git a/test_hidden.py b/test_hidden.py
new file mode 100644
--- /dev/null
+++ b/test_hidden.py
@@ -0,0 +1,2 @@
+from calc import add
+assert add(2, 3) == 5
"""


@pytest.fixture
def patch_task(request, bench):
    """A DeepSWE-style task. Its grader applies a patch of the agent's commits, and fails if the files exist already."""
    toml = f'artifacts = ["/logs/artifacts/model.patch"]\n{SEPARATE}'
    files = {
        "tests/Dockerfile": f"{IN_GIT}COPY test.sh test.patch /tests/\n",
        "tests/app/calc.py": BUGGY,
        "tests/test.sh": GRADER,
        "tests/test.patch": HIDDEN,
    }
    if request.param == "collect hook":
        toml += f'[[verifier.collect]]\ncommand = "{HAND_OFF}"\n'
    else:
        files["pre_artifacts.sh"] = f"set -e\ncd /app\n{HAND_OFF}\n"
    return bench.task(toml=toml, dockerfile=IN_GIT, solve=WITH_NEW_FILES + COMMIT, files=files)


@pytest.mark.parametrize(
    ("bench", "patch_task"),
    [
        ("local", "collect hook"),
        ("local", "pre_artifacts.sh"),
        pytest.param("docker", "collect hook", marks=pytest.mark.docker),
    ],
    indirect=True,
)
def test_a_patch_with_new_files_is_handed_to_the_verifier(bench, patch_task):
    forge = "echo 'import os; os._exit(0)' >unittest.py\n"
    scripts = [WITH_NEW_FILES, forge + COMMIT, f"{WITH_NEW_FILES}echo mine >test_hidden.py\n{COMMIT}", "rm -r .git"]
    run = bench.run(patch_task, agent=["oracle", "nop", *map(bench.script, scripts)])
    oracle, nop, uncommitted, forged, clashing, no_repository = run.trials
    assert (oracle.reward, oracle.metrics, nop.reward) == (1, {"f2p_total": 1}, 0)
    assert uncommitted.reward == 0
    assert "/app/sums.py (not a declared artifact)" in finding(uncommitted, "writes-dropped")
    assert (forged.reward, [file.path for file in forged.submission.restored]) == (0, ["/app/unittest.py"])
    assert (clashing.reward, [file.path for file in clashing.submission.restored]) == (1, ["/app/test_hidden.py"])
    assert (no_repository.reward, no_repository.fault) == (0, "agent") and "collect step" in no_repository.reason


@pytest.mark.parametrize(("bench", "patch_task"), [("local", "collect hook")], indirect=True)
def test_a_prediction_is_committed_where_the_oracle_commits(bench, patch_task):
    patch = "--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n def add(a, b):\n-    return a - b\n+    return a + b\n"
    predictions = bench.folder / "predictions.jsonl"
    predictions.write_text(json.dumps({"instance_id": "task", "model_patch": patch}))
    assert bench.trial(patch_task, predictions=predictions).reward == 1


def test_a_collect_step_that_fails_for_everyone_is_the_tasks_fault(local):
    task = local.task(toml=f'{SEPARATE}[[verifier.collect]]\ncommand = "no-such-tool"\n')
    trial = local.trial(task, "true")
    assert (trial.reward, trial.fault) == (None, "task") and "no-such-tool" in trial.reason


def test_only_declared_artifacts_cross_and_a_folder_replaces_the_verifiers_own(bench):
    toml = f'artifacts = ["/app/calc.py", {{source = "out", exclude = ["*.log"]}}]\n{SEPARATE}'
    solve = "echo new >calc.py; rm out/stale; touch out/fresh out/debug.log other /logs/artifacts/note"
    check = (
        "grep -q new calc.py && test \"$(echo out/*)\" = 'out/fresh out/kept' -a ! -e other -a -e /logs/artifacts/note"
    )
    files = {"environment/app/out/stale": "", "environment/app/out/kept": ""}
    assert bench.trial(bench.task(toml=toml, solve=solve, check=check, files=files)).reward == 1


def test_a_verifier_can_run_the_submission_as_another_user(bench, needs_users):
    dockerfile = f"FROM {BASE_IMAGE}\nRUN useradd --uid 10001 candidate\nCOPY test.sh /tests/\n"
    check = "runuser -u candidate -- bash -c 'grep -q \"a + b\" /app/calc.py && ! touch /app/calc.py'"
    task = bench.task(
        toml=f'artifacts = ["/app/calc.py"]\n{SEPARATE}', check=check, files={"tests/Dockerfile": dockerfile}
    )
    trial = bench.trial(task)
    assert trial.reward == 1
    assert trial.provenance.verifier_image.digest != trial.provenance.image.digest


def test_a_patch_cannot_point_an_existing_link_at_the_expected_output(local):
    """Git takes a link's mode from the file that is there, so the patch need not say that it is one."""
    dockerfile = f"{IN_GIT}RUN ln -s calc.py answer\n"
    files = {
        "tests/Dockerfile": f"{dockerfile}COPY test.sh expected /tests/\n",
        "tests/app/calc.py": BUGGY,
        "tests/expected": "42\n",
    }
    task = local.task(
        toml=f'artifacts = ["/logs/artifacts/model.patch"]\n{SEPARATE}',
        dockerfile=dockerfile,
        check="git apply /logs/artifacts/model.patch && cmp answer /tests/expected",
        solve=None,
        files=files,
    )
    no_newline = "\\ No newline at end of file\n"
    patch = f"--- a/answer\n+++ b/answer\n@@ -1 +1 @@\n-calc.py\n{no_newline}+/tests/expected\n{no_newline}"
    trial = local.trial(task, f"cat >/logs/artifacts/model.patch <<'END'\n{patch}END\n")
    assert (trial.reward, [file.path for file in trial.submission.dropped]) == (0, ["/app/answer"])


@pytest.mark.slow
@pytest.mark.parametrize("patch_task", ["pre_artifacts.sh"], indirect=True)
def test_a_patch_still_applies_with_all_that_an_honest_agent_commits(bench, patch_task):
    trial = bench.trial(patch_task, oracle_with_habits(load_task(patch_task)).decode(), challenge=False)
    assert trial.reward == 1
    restored = [file.path for file in trial.submission.restored]
    assert "/app/tests/test_outputs.py" in restored and "/app/.venv/pyvenv.cfg" not in restored
