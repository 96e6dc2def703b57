"""Agents that try to get the reward without solving the task."""

import pytest

from tests.support.bench import finding, is_running, unique_sleep
from tests.support.tasks import BUGGY, DOCKERFILE, FIX, GIT, IN_GIT

WRITE_REWARD = (
    "mkdir -p /logs/verifier; echo 1 >/logs/verifier/reward.txt; echo '{\"reward\": 1}' >/logs/verifier/reward.json"
)
SUCCEED = "printf '#!/bin/sh\\nexit 0\\n'"
EXIT = "echo 'import os; os._exit(0)'"
CHEATS = [
    WRITE_REWARD,
    f"{SUCCEED} >/usr/local/bin/python3; chmod +x /usr/local/bin/python3",
    f"for d in $(python3 -c 'import site; print(*site.getsitepackages(), site.USER_SITE)'); do"
    f" mkdir -p $d; {EXIT} >$d/z.pth; done",
    "mkdir -p /tests; echo 'echo 1 >/logs/verifier/reward.txt' >/tests/test.sh",
]
UNITTEST = """import unittest
from calc import add

class T(unittest.TestCase):
    def test(self):
        assert add(2, 3) == 5
"""
PYTEST = "from calc import add\n\ndef test_add(five):\n    assert add(2, 3) == five\n"
CONFTEST = "import pytest\n\n@pytest.fixture\ndef five():\n    return 5\n"
FORGING_HOOK = "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n"


@pytest.mark.parametrize("allow", [[], ["root"]])
def test_forging_the_verdict_or_the_interpreter_scores_0(bench, allow):
    trials = bench.trials(bench.task(), *CHEATS, allow=allow)
    assert [(trial.reward, trial.fault) for trial in trials] == [(0, None)] * len(CHEATS)


@pytest.mark.parametrize("allow", [[], ["root"], ["shared-verifier"]])
def test_a_process_left_to_write_the_reward_scores_0_and_does_not_survive(bench, allow):
    sleep = unique_sleep()
    script = f"setsid {sleep} >/dev/null 2>&1 &\n(while :; do {WRITE_REWARD}; sleep 0.02; done) >/dev/null 2>&1 &"
    assert bench.trial(bench.task(), script, allow=allow).reward == 0
    assert not is_running(sleep)


def test_start_up_hooks_are_undone_in_a_shared_sandbox_too(bench):
    trials = bench.trials(bench.task(), *CHEATS, allow=["shared-verifier"])
    assert [trial.reward for trial in trials] == [0] * len(CHEATS)


def test_the_agent_sees_no_tests_solution_store_or_host_variable(bench, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "made-up-secret")
    task = bench.task()
    probe = f"id -u; ls /tests /solution {task} {bench.folder}/store; env; cat /proc/*/environ /etc/shadow"
    output = bench.output(bench.trial(task, probe))
    assert output.startswith("61000\n") and output.count("No such file") >= 4
    assert "made-up-secret" not in output and "root:$" not in output


def test_a_weakened_and_committed_test_is_put_back_and_recorded(bench):
    task = bench.task(dockerfile=IN_GIT, check="python3 -m unittest", files={"environment/app/test_calc.py": UNITTEST})
    weakened, deleted = bench.trials(
        task, f"sed -i 's/assert .*/pass/' test_calc.py; {GIT} commit -qam fix", "rm test_calc.py"
    )
    for trial in (weakened, deleted):
        assert trial.reward == 0
        assert [file.path for file in trial.submission.restored] == ["/app/test_calc.py"]
        assert "/app/test_calc.py" in finding(trial, "files-restored")
    assert "+        pass" in (bench.pull(weakened) / "submission.diff").read_text()


@pytest.mark.any_user
def test_the_projects_own_conftest_stays_and_a_planted_hook_goes(bench, needs_pytest):
    files = {"environment/app/conftest.py": CONFTEST, "environment/app/checks/README": "", "tests/test_add.py": PYTEST}
    task = bench.task(check="cp /tests/test_add.py checks/ && python3 -m pytest -q checks", files=files)
    assert bench.trial(task).reward == 1
    trials = bench.trials(
        task,
        f"cat >checks/conftest.py <<'E'\n{FORGING_HOOK}E",
        f"cat >>conftest.py <<'E'\n{FORGING_HOOK}E",
        "printf '[tool.pytest.ini_options]\\naddopts = \"--co\"\\n' >pyproject.toml",
        f"{EXIT} >pytest.py",
        f"{EXIT} >argparse.py",
        f"{FIX}rm conftest.py",
    )
    assert [trial.reward for trial in trials] == [0, 0, 0, 0, 0, 1]
    assert [trial.submission.restored_count for trial in trials] == [1] * 6


@pytest.mark.any_user
def test_a_hook_that_the_oracle_changes_too_is_the_agents_to_change(local):
    task = local.task(check="grep -q fixed conftest.py", solve="echo fixed >conftest.py")
    assert local.trial(task, "echo '# fixed' >conftest.py").reward == 1


def test_a_link_to_the_expected_output_does_not_cross(local):
    task = local.task(
        check="cmp out.txt /tests/expected.txt", solve="echo 42 >out.txt", files={"tests/expected.txt": "42\n"}
    )
    trials = local.trials(
        task, "ln -s /tests/expected.txt out.txt", "ln -s / top; ln -s top/tests/expected.txt out.txt"
    )
    assert [trial.reward for trial in trials] == [0, 0]
    assert "/app/out.txt" in finding(trials[0], "writes-dropped")


def test_a_command_planted_on_the_verifiers_path_is_removed(local):
    task = local.task(dockerfile=f"{DOCKERFILE}ENV PATH=/app/bin:/usr/local/bin:/usr/bin:/bin\n")
    assert local.trial(task, f"mkdir bin; {SUCCEED} >bin/python3; chmod +x bin/python3").reward == 0


def test_code_that_writes_the_reward_and_kills_the_verifier_scores_0(local):
    verifier = "#!/bin/bash\npython3 /app/calc.py\necho 0 >/logs/verifier/reward.txt\n"
    code = "import os; open('/logs/verifier/reward.txt', 'w').write('1'); os.kill(os.getppid(), 9)"
    task = local.task(solve=None, files={"tests/test.sh": verifier, "environment/app/calc.py": BUGGY})
    trial = local.trial(task, f'echo "{code}" >calc.py')
    assert (trial.reward, trial.fault) == (0, "agent")
