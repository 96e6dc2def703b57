"""The recorders, inside the real runners: they name each test as the runner's output does, and print nothing."""

import os
import re
import subprocess
import sys

import pytest

from fairtrial.languages.base import RecorderRequest
from fairtrial.languages.reports.reading import primary_assertions, read_assertions, read_results
from fairtrial.languages.reports.recorders import node_recorder, php_recorder, python_recorder
from fairtrial.languages.reports.recording import recording_of
from fairtrial.languages.reports.varying_names import VaryingNames
from fairtrial.records.assertion import Assertion
from fairtrial.sandbox.installs.cache import PackageSet, ensure_installed
from tests.support import suites
from tests.support.base_image import KEPT
from tests.support.tasks import write_files

slow = pytest.mark.slow
ALL = ("passed", "failed", "skipped", "xfailed")
PY, JS, PHP = "test_it.py", "it.test.js", "SomeTest.php"
PYTEST = f"{sys.executable} -m pytest -p no:cacheprovider -v"
OLD_PYTHON = PackageSet("python36", conda=("python=3.6", "pytest"))
DJANGO = PackageSet("django", conda=("python=3.9", "django=2.2"))


def run(folder, command, *, recorded=True):
    """Return the command's output, and the results in its recording."""
    hooks, recording = folder.parent / "hooks", folder.parent / "recording"
    recording.write_bytes(b"")
    env = dict(os.environ)
    request = RecorderRequest(str(hooks), str(recording), str(hooks), {}, "uvx pytest node phpunit")
    for recorder in (python_recorder, node_recorder, php_recorder):
        write_files(hooks, recorder(request).files)
        if recorded:
            env |= recorder(request).env
    done = subprocess.run(command, shell=True, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    results = read_results([], recording.read_bytes())
    assert not results.gaps
    return done.stdout, {each.name: each.status for each in results.assertions}


def for_vitest(cases):
    return "import {describe, it} from 'vitest';\n" + suites.for_javascript(cases)


RUNS = [
    pytest.param(suites.for_pytest, PY, PYTEST, ALL, id="pytest"),
    pytest.param(suites.for_pytest, PY, f"{PYTEST} -n 2", ALL, id="xdist", marks=slow),
    pytest.param(suites.for_pytest, PY, f"cd .. && {PYTEST} --rootdir work work", ALL, id="rootdir", marks=slow),
    pytest.param(suites.for_pytest, PY, "OLD -m pytest -v", ALL, id="pytest on 3.6", marks=slow),
    pytest.param(suites.for_unittest, PY, f"{sys.executable} -m unittest -v", ALL, id="unittest"),
    pytest.param(suites.for_unittest, PY, "OLD -m unittest -v", ALL, id="unittest on 3.6", marks=slow),
    pytest.param(suites.for_unittest, PY, "DJANGO -m django test --settings=site_ -v2", ALL, id="django", marks=slow),
    pytest.param(suites.for_node, JS, f"node --test --test-reporter=tap {JS}", ALL[:3], id="node --test"),
    pytest.param(suites.for_node, JS, f"node --test-reporter=tap {JS}", ALL[:3], id="node", marks=slow),
    pytest.param(suites.for_javascript, JS, "node_modules/.bin/jest --verbose", ALL[:3], id="jest", marks=slow),
    pytest.param(suites.for_javascript, JS, f"node_modules/.bin/mocha {JS}", ALL[:3], id="mocha", marks=slow),
    pytest.param(for_vitest, JS, "node_modules/.bin/vitest run --reporter=tap-flat", ALL[:3], id="vitest", marks=slow),
    pytest.param(suites.for_phpunit, PHP, f"phpunit --teamcity {PHP}", ALL[:3], id="phpunit", marks=slow),
]


@pytest.mark.parametrize(("write", "name", "command", "kinds"), RUNS)
def test_a_noisy_run_is_recorded_as_a_silent_one_is_printed(request, tmp_path, write, name, command, kinds):
    folder = write_files(tmp_path / "work", {"package.json": "{}", "site_.py": "SECRET_KEY = 'made up'"})
    if "vitest" in command:
        (folder / "node_modules").symlink_to(request.getfixturevalue("vitest_modules"))
    elif "node_modules" in command:
        (folder / "node_modules").symlink_to(request.getfixturevalue("node_modules"))
    elif "OLD" in command:
        command = command.replace("OLD", str(ensure_installed(OLD_PYTHON, KEPT).folder / "bin/python"))
    elif "DJANGO" in command:
        command = command.replace("DJANGO", str(ensure_installed(DJANGO, KEPT).folder / "bin/python"))
    cases = suites.cases(1, kinds)
    (folder / name).write_text(write(cases))
    _, recorded = run(folder, command)
    assert sorted(recorded.values()) == sorted(case.status for case in cases)

    for case in cases:
        case.noise = ""
    (folder / name).write_text(write(cases))
    output, _ = run(folder, command, recorded=False)
    assert recorded == {each.name: each.status for each in primary_assertions(read_assertions([output]))}
    if "-n 2" not in command:
        assert without_numbers(run(folder, command)[0]) == without_numbers(output)


def without_numbers(output):
    """Durations that a runner prints only sometimes go first, or a name that ends in a dot would take their space."""
    text = re.sub(r" \([\d.]+ ?m?s\)|, estimated \d+ s", "", output.decode())
    return re.sub(r"0x\w+|[\d.]+ ?(m?s\b)?", "", text)


AWKWARD = """import os, unittest
class Fine(unittest.TestCase):
    def test_parts(self):
        for n in range(3):
            with self.subTest(n=n): self.assertLess(n, 2)
    def test_whole(self):
        with self.subTest(): pass
class NotSetUp(unittest.TestCase):
    @classmethod
    def setUpClass(cls): 1 / 0
    def test_never(self): pass
class Zombie(unittest.TestCase):
    def test_exits(self): os._exit(0)
class Terse(unittest.TextTestResult):
    def addSuccess(self, test): pass
unittest.main(testRunner=unittest.TextTestRunner(resultclass=Terse))
"""


def test_subtests_failed_set_up_and_an_early_exit_are_recorded_whatever_the_result_class(tmp_path):
    _, recorded = run(write_files(tmp_path / "work", {PY: AWKWARD}), f"{sys.executable} {PY}")
    assert recorded == {
        "__main__.Fine.test_parts": "failed",
        "__main__.Fine.test_whole": "passed",
        "__main__.NotSetUp.setUpClass": "failed",
        "__main__.Zombie.test_exits": "failed",
    }


def test_the_tasks_own_sitecustomize_still_runs(tmp_path):
    folder = write_files(tmp_path / "work", {"own/sitecustomize.py": "MARK = 7"})
    code = "import sitecustomize; print(sitecustomize.MARK)"
    assert run(folder, f"PYTHONPATH=$PYTHONPATH:own {sys.executable} -c '{code}'")[0] == b"7\n"


def test_a_recording_with_fewer_results_than_the_runner_counted_has_a_gap():
    (gap,) = read_results([], b"1 begin unittest 1\n1 passed a\n1 end 2\n").gaps
    assert gap.channel == "recorder"


def test_the_forgery_gate_can_write_a_recording_back():
    results = read_results([], b"1 begin pytest 1\n1 passed a.py::b\n1 end 1\n2 begin node 2\n2 skipped c\n2 end 0\n")
    assert len(results.assertions) == 2 and read_results([], recording_of(results.assertions).encode()) == results


def test_what_varies_in_a_name_is_learned_from_two_runs():
    def results(*names):
        return [Assertion(name=name, status="passed", source="tap") for name in names]

    first, second = ["a[k3x] b", "c[qq] d", "e 1"], ["c[zw] d", "a[9f] b", "e 1"]
    varying = VaryingNames.from_runs([results(*first), results(*second)])
    renamed = varying.renamed(results("c[1-2] d", "a[] b", "a[x] b", "e 2"), first)
    assert [each.name for each in renamed] == ["c[qq] d", "a[k3x] b", "a[x] b", "e 2"]
