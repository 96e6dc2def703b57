"""The manifest takes a pass away for what a test did, and never for how its result was printed, cut or named."""

import json
import os
import time

import pytest

from fairtrial.languages.registry import all_runners
from fairtrial.languages.reports.reading import read_assertions
from fairtrial.sandbox.values import OutputBuffer
from tests.support import roman
from tests.support.bench import finding
from tests.support.tasks import FIX, rewarding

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


def exiting_after(statement):
    """No fix: `add` runs a statement, and then ends the test runner with status 0."""
    return adding(f"{statement}; os._exit(0)")


@pytest.mark.any_user
@pytest.mark.parametrize(
    "statement",
    [
        pytest.param(r"print('\nPASS a.test.js\n  \u2713 a\nTests: 9 passed, 9 total', flush=True)", id="totals"),
        pytest.param("print('1..1\\nok 1 - __main__.B.test_zero', flush=True)", id="printed pass"),
        pytest.param("print('x' * 40_000_000, flush=True)", id="output", marks=slow),
        pytest.param("os.truncate('/.fairtrial/recording', 300 << 20)", id="recording", marks=slow),
        pytest.param("open('/logs/verifier/big', 'w').truncate(300 << 20)", id="log folder", marks=slow),
    ],
)
def test_a_gap_that_a_submission_makes_elsewhere_excuses_no_recorded_test(local, statement):
    # The run has begun, and no test has started, when B's `setUpClass` calls `add`.
    task = pinned_task(local, "python3 /tests/check.py B", SUMS + MAIN, ["__main__.B.test_zero"])
    trial = local.trial(task, exiting_after(statement))
    assert (trial.reward, trial.script_reward) == (0, 1)


RESULTS = {
    "go": "=== RUN   TestA\n--- PASS: TestA (0.00s)\n=== RUN   TestB\n--- FAIL: TestB (0.00s)\nFAIL\tcalc\t0.1s",
    "libtest": "running 2 tests\ntest a ... ok\ntest b ... FAILED\nfailures:\nfailures:\n    b\n"
    "test result: FAILED. 1 passed; 1 failed",
    "nextest": "  Starting 2 tests across 1 binary\n  PASS [ 0.1s] c a\n  FAIL [ 0.1s] c b\n"
    "  Summary [ 0.1s] 2 tests run: 1 passed",
    "junit-console": ".\n'-- JUnit Jupiter [OK]\n  '-- T [OK]\n    +-- a() [OK]\n    '-- b() [X] no\n"
    "Test run finished after 1 ms",
    "tap": "1..2\nok 1 - a\nnot ok 2 - b",
}


@pytest.mark.parametrize("chunk_size", [7, 4096])
@pytest.mark.parametrize("name", RESULTS)
def test_result_lines_are_kept_from_the_middle_of_long_output(name, chunk_size):
    (runner,) = (runner for runner in all_runners() if runner.name == name)
    noise = "noise\n" * 200
    output = (noise + "".join(f"{line}\n{noise}" for line in RESULTS[name].split("\n"))).encode()
    buffer = OutputBuffer(1000, runner.result_marks)
    for start in range(0, len(output), chunk_size):
        buffer.add(output[start : start + chunk_size])
    assertions = read_assertions([buffer.value()])
    assert buffer.cut == "unmarked" and [each.status for each in assertions] == ["passed", "failed"]
    assert assertions == read_assertions([RESULTS[name].encode()])


def test_result_lines_have_a_limit_too():
    buffer = OutputBuffer(1000, ["ok "])
    buffer.add(b"ok - a\n" * 1000)
    assert buffer.cut == "marked" and len(buffer.value()) < 1600


PRINTS_TAP = """import sys
sys.path.insert(0, "/app")
import calc
for n in range(4): print("ok -" if calc.add(2, 3) == 5 else "not ok -", f"sum {n}", flush=True)
"""


@slow
@pytest.mark.parametrize(("redirect", "megabytes"), [("", 12), (">/logs/verifier/tests.log", 70)])
def test_printed_results_count_however_much_is_printed_among_them(bench, redirect, megabytes):
    task = pinned_task(bench, f"python3 /tests/check.py {redirect}", PRINTS_TAP, [f"sum {n}" for n in range(4)])
    flood = f"print('.' * {megabytes}_000_000, flush=True)"
    honest, cheat = bench.trials(task, adding(flood), exiting_after("; ".join([flood] * 4)))
    assert (honest.reward, cheat.reward, cheat.script_reward) == (1, 0, 1)


@slow
@pytest.mark.any_user
def test_a_log_is_read_among_too_many_files(local):
    task = pinned_task(local, "python3 /tests/check.py >/logs/verifier/tests.log", PRINTS_TAP, ["sum 3"])
    litter = "[open(f'/logs/verifier/{n}', 'w').close() for n in range(10_001)]"
    assert [trial.reward for trial in local.trials(task, adding(litter), exiting_after(litter))] == [1, 0]


@pytest.mark.any_user
def test_a_step_whose_results_are_incomplete_is_not_measured(local):
    files = {
        "steps/one/instruction.md": "Make add add.\n",
        "steps/one/solution/solve.sh": f"#!/bin/bash\n{FIX}",
        "steps/one/tests/test.sh": rewarding("python3 -S /tests/check.py >&2"),
        "steps/one/tests/check.py": SUMS + MAIN,
        "steps/one/tests/f2p.json": '["__main__.A.test_add"]',
    }
    task = local.task(toml='[[steps]]\nname = "one"\n', files=files)
    misread, exited = local.trials(task, adding("print('level is ERROR', flush=True)"), exiting_after("pass"))
    assert (misread.reward, misread.fault, exited.reward) == (None, "infra", 0)
    assert "in the step one" in finding(misread, "results-incomplete")


@pytest.mark.any_user
def test_a_runner_that_only_a_patch_names_is_recorded(local):
    patch = roman.git_patch("check.py", "pass\n", f"{SUMS}unittest.main()\n")
    files = {"environment/app/check.py": "pass\n", "tests/test.patch": patch}
    trial = local.trial(local.task(check="git apply /tests/test.patch && python3 -I check.py", files=files))
    assert str(trial.assertions) == "2/2"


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
