"""What a task's collect hooks write is not the agent's doing."""

import pytest

import fairtrial
from tests.support.bench import finding

HOOK = {"pre_artifacts.sh": "git config --global --add safe.directory /app; touch /app/pytest.ini /tmp/note\n"}


@pytest.mark.parametrize(
    ("toml", "allow"), [("", []), ("", ["shared-verifier"]), ('[verifier]\nenvironment_mode = "separate"\n', [])]
)
def test_the_no_op_has_no_finding_whatever_the_hooks_write(bench, toml, allow):
    trial = bench.trial(bench.task(toml=toml, solve=None, files=HOOK), agent="nop", allow=allow)
    assert (trial.reward, trial.findings) == (0, ())
    assert not fairtrial.audit(trial.run_id, replay=False).findings


def test_what_the_agent_wrote_or_deleted_before_the_hooks_is_still_its_own(bench):
    task = bench.task(files={**HOOK, "environment/app/tests/test_calc.py": "def test_add(): ...\n"})
    trial = bench.trial(task, "git config --global user.name me; rm -r tests")
    assert "/root/.gitconfig (start-up file" in finding(trial, "writes-dropped")
    assert "/app/tests/test_calc.py (one of the task's own tests)" in finding(trial, "files-restored")
