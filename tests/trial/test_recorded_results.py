"""The manifest takes a pass away for what a test did, and never for how its result was printed, cut or named."""

import json
import os
import time

import pytest

from tests.support.bench import finding
from tests.support.tasks import FIX

slow = pytest.mark.slow
IMPORTS = "import sys, unittest\nsys.path.insert(0, '/app')\nimport calc\n"
SUMS = f"""{IMPORTS}
class A(unittest.TestCase):
    def test_add(self): self.assertEqual(calc.add(2, 3), 5)
class B(unittest.TestCase):
    @classmethod
    def setUpClass(cls): cls.zero = calc.add(0, 0)
    def test_zero(self):
        '''Adds nothing ... ok'''
        self.assertEqual(self.zero, 0)
"""
MAIN = "unittest.main(verbosity=2)\n"
NOISE = r"Applying step one... OK\nok 1 - loaded\nPASSED a.py::b\ntest_c (d.E) ... ok\n--- PASS: TestF\nlevel is ERROR"
FLOOD = "print('.' * 1_000_000)"


def adding(statement):
    """A right fix, in which `add` first runs a statement."""
    return f"cat >/app/calc.py <<'END'\nimport os\ndef add(a, b):\n    {statement}\n    return a + b\nEND\n"


def pinned_task(bench, check, tests, names, **parts):
    return bench.task(check=check, files={"tests/check.py": tests, "tests/f2p.json": json.dumps(names)}, **parts)


def statuses(bench, trial):
    return {each["name"]: each["status"] for each in json.loads((bench.pull(trial) / "assertions.json").read_text())}


def test_what_a_solution_prints_changes_no_result(bench):
    names = ["__main__.A.test_add", "__main__.B.test_zero"]
    task = pinned_task(bench, "python3 /tests/check.py", SUMS + MAIN, names)
    trial = bench.trial(task, adding(f"print('{NOISE}', flush=True); print('unfinished', end='', flush=True)"))
    assert (trial.reward, statuses(bench, trial)) == (1, dict.fromkeys(names, "passed"))


FORTY = f"""{IMPORTS}
class T(unittest.TestCase): pass
for n in range(40): setattr(T, f"test_{{n}}", lambda self: self.assertEqual(calc.add(2, 3), 5))
{MAIN}"""
FORTY_NAMES = [f"__main__.T.test_{n}" for n in range(40)]


@slow
def test_a_solution_that_prints_past_the_limit_keeps_its_pass(bench):
    trial = bench.trial(pinned_task(bench, "python3 /tests/check.py", FORTY, FORTY_NAMES), adding(FLOOD))
    assert (trial.reward, str(trial.assertions)) == (1, "40/40")


@slow
@pytest.mark.any_user
def test_results_that_were_only_in_output_that_we_cut_are_not_measured(local):
    task = pinned_task(local, "python3 -S /tests/check.py", FORTY, FORTY_NAMES)  # Without `site`, nothing is recorded.
    skips = f"{FLOOD}; raise __import__('unittest').SkipTest('no')"
    flooded, skipped = local.trials(task, adding(FLOOD), adding(skips))
    assert (flooded.reward, flooded.script_reward, flooded.fault) == (None, 1, "infra")
    assert "32 MiB" in finding(flooded, "results-incomplete")
    assert (skipped.reward, skipped.script_reward) == (0, 1)


@pytest.mark.any_user
def test_output_that_disagrees_with_the_runners_total_is_not_measured(local):
    task = pinned_task(local, "python3 -S /tests/check.py", SUMS + MAIN, ["__main__.A.test_add"])
    trial = local.trial(task, adding("print('level is ERROR', flush=True)"))
    assert trial.reward is None and "says that 2 tests passed" in finding(trial, "results-incomplete")


ONE_FAILS = f"""{IMPORTS}
import subprocess
class T(unittest.TestCase):
    def test_add(self): self.assertEqual(calc.add(2, 3), 5)
    def test_wrong(self): self.assertEqual(calc.add(2, 3), 6)
    def test_inner(self):
        open("/tmp/test_inner.py", "w").write("import unittest\\nclass I(unittest.TestCase):\\n def test_i(_): 1 / 0")
        for runner in ("pytest", "unittest"):
            subprocess.run([sys.executable, "-m", runner, "-v", "test_inner.py"], cwd="/tmp", env={{}})
"""
UNITTEST, PYTEST = "check.T.test_", "check.py::T::test_"
STARTS = [
    pytest.param(
        "env -i HOME=$HOME PATH=$PATH PYTHONPATH=/app python3 -m unittest check >/dev/null 2>&1", UNITTEST, id="cleared"
    ),
    pytest.param("bash -lc 'python3 -m pytest -qs check.py'", PYTEST, id="login shell", marks=slow),
    pytest.param(
        "python3 -m unittest check.T.test_wrong; python3 -m unittest -k add -k inner check",
        UNITTEST,
        id="two runs",
        marks=slow,
    ),
    pytest.param(
        "runuser -u nobody -- python3 -I -m pytest -q -p no:cacheprovider check.py",
        PYTEST,
        id="another user",
        marks=[slow, pytest.mark.skipif(os.geteuid() != 0, reason="only root can add to a substitute image's /usr")],
    ),
    pytest.param(
        "python3 -m venv --without-pip /tmp/new && /tmp/new/bin/python -m unittest check",
        UNITTEST,
        id="new virtualenv",
        marks=[slow, pytest.mark.skipif(os.geteuid() != 0, reason="only root can add to a substitute image's /usr")],
    ),
]


@pytest.mark.parametrize(("command", "prefix"), STARTS)
def test_results_are_recorded_however_the_runner_is_started(local, needs_pytest, command, prefix):
    trial = local.trial(local.task(check=f"cd /tests; {command}; true", files={"tests/check.py": ONE_FAILS}))
    assert statuses(local, trial) == {f"{prefix}add": "passed", f"{prefix}wrong": "failed", f"{prefix}inner": "passed"}


@pytest.mark.any_user
def test_a_verifier_that_objects_to_the_recorder_runs_without_it(local):
    tests = f"{SUMS}assert 'Watcher' not in repr(sys.meta_path)\n{MAIN}"
    trial = local.trial(local.task(check="python3 /tests/check.py -v", files={"tests/check.py": tests}), FIX)
    assert (trial.reward, str(trial.assertions)) == (1, "2/2")


VARYING = """import os, random, sys
sys.path.insert(0, "/app")
import calc
for name in (f"adds for {random.randbytes(8).hex()} alone", f"adds {object()}", f"adds in {random.random():.3f}s"):
    if name.split()[1] != os.environ.get("LEAVE_OUT"):
        print("ok -" if calc.add(2, 3) == 5 else "not ok -", name)
"""


@pytest.mark.any_user
def test_a_name_that_varies_from_run_to_run_is_still_required_and_costs_no_pass(local):
    names = ["adds for 00ff00ff00ff00ff alone", "adds <object object at 0x7f0000000000>", "adds in 7.000s"]
    task = pinned_task(local, "python3 /tests/check.py", VARYING, names)
    honest, partial = local.trials(task, FIX, f'{FIX}echo \'import os; os.environ["LEAVE_OUT"] = "for"\' >>calc.py')
    assert (honest.reward, partial.reward) == (1, 0)
    assert [each.name for each in partial.pinned.unmet] == names[:1]


NEEDS_TWO_CPUS = f"""{IMPORTS}import os
class T(unittest.TestCase):
    def test_add(self): self.assertEqual(calc.add(2, 3), 5)
    @unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "needs two CPUs")
    def test_in_parallel(self): self.assertEqual(calc.add(0, 0), 0)
{MAIN}"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it takes two CPUs")
def test_a_test_that_skips_on_one_cpu_is_not_blamed_on_the_agent(bench):
    task = pinned_task(bench, "python3 /tests/check.py", NEEDS_TWO_CPUS, ["__main__.T.test_in_parallel"])
    assert bench.trial(task, FIX).reward == 1
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    try:
        trial = bench.trial(task, FIX)
    finally:
        os.sched_setaffinity(0, cpus)
    if bench.runtime == "docker":  # The engine still has both.
        assert trial.reward == 1
    else:
        assert (trial.reward, trial.fault) == (None, "task") and "test_in_parallel (skipped)" in trial.reason


@slow
@pytest.mark.any_user
def test_what_the_oracle_no_longer_passes_is_not_blamed_on_the_agent(local):
    deadline = time.time() + 15
    tests = NEEDS_TWO_CPUS.replace("len(os.sched_getaffinity(0)) < 2", f"__import__('time').time() > {deadline}")
    task = pinned_task(local, "python3 /tests/check.py", tests, ["__main__.T.test_in_parallel"])
    assert local.trial(task, FIX).reward == 1
    time.sleep(max(0, deadline - time.time()))
    trial = local.trial(task, FIX)
    assert (trial.reward, trial.script_reward, trial.fault) == (None, 1, "task")
    assert "test_in_parallel" in finding(trial, "pinned-not-passed-by-oracle")
