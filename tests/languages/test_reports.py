"""Assertions are read from the real runners, on seeded suites with awkward names and noisy tests."""

import json
import os
import random
import re
import subprocess
import sys

import pytest

from fairtrial.languages.reports.reading import primary_assertions, read_assertions
from tests.support import suites

PYTEST = f"{sys.executable} -m pytest -p no:cacheprovider -p no:xdist test_it.py"
ALL = ("passed", "failed", "skipped", "xfailed")
PY, JS, PHP, GO = "test_it.py", "it.test.js", "SomeTest.php", "it_test.go"
slow = pytest.mark.slow
RUNS = [
    pytest.param(suites.for_pytest, PY, f"{PYTEST} -v", ALL, id="pytest -v"),
    pytest.param(suites.for_pytest, PY, f"{PYTEST} -vs --color=yes", ALL, id="pytest -s"),
    pytest.param(suites.for_pytest, PY, f"{PYTEST} -q -rA", ("passed", "failed", "xfailed"), id="pytest -rA"),
    pytest.param(suites.for_pytest, PY, f"{PYTEST} --junitxml=report", ALL, id="pytest junit"),
    pytest.param(suites.for_pytest, PY, f"{sys.executable} -m pytest -v -n 1", ALL, id="xdist", marks=slow),
    pytest.param(suites.for_unittest, PY, f"{sys.executable} -m unittest -v", ALL, id="unittest"),
    pytest.param(suites.for_node, JS, f"node --test --test-reporter=tap {JS}", ALL[:3], id="node tap"),
    pytest.param(suites.for_node, JS, f"node --test --test-reporter=spec {JS}", ALL[:3], id="node spec"),
    pytest.param(suites.for_node, JS, f"node --test --test-reporter=junit {JS} >report", ALL[:3], id="node junit"),
    pytest.param(suites.for_javascript, JS, "jest --verbose", ALL[:3], id="jest", marks=slow),
    pytest.param(suites.for_javascript, JS, "jest --json --outputFile report", ALL[:3], id="jest json", marks=slow),
    pytest.param(suites.for_javascript, JS, f"mocha {JS}", ALL[:3], id="mocha", marks=slow),
    pytest.param(
        suites.for_javascript, JS, f"mocha -R json -O output=report {JS}", ALL[:3], id="mocha json", marks=slow
    ),
    pytest.param(suites.for_phpunit, PHP, f"phpunit --testdox {PHP}", ALL[:3], id="testdox", marks=slow),
    pytest.param(suites.for_phpunit, PHP, f"phpunit --teamcity {PHP}", ALL[:3], id="teamcity", marks=slow),
    pytest.param(suites.for_phpunit, PHP, f"phpunit --log-junit report {PHP}", ALL[:3], id="phpunit junit", marks=slow),
    pytest.param(suites.for_go, GO, "go test -v -vet=off", ALL[:3], id="go", marks=slow),
    pytest.param(suites.for_go, GO, "go test -json -vet=off", ALL[:3], id="go json", marks=slow),
]


def statuses(*contents):
    return {each.name: each.status for each in primary_assertions(read_assertions(contents))}


def by_case(content):
    found = statuses(content)
    return sorted((re.search(r"(?i)case[a-z]\b|$", name.replace("_", " "))[0].lower(), s) for name, s in found.items())


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=slow)])
@pytest.mark.parametrize(("write", "name", "command", "kinds"), RUNS)
def test_each_result_of_a_real_runner_is_read_once(request, tmp_path, write, name, command, kinds, seed):
    cases = suites.cases(seed, kinds)
    if "junit" in command and command.startswith("node") and subprocess.getoutput("node -v") < "v20":
        command = command.replace("junit", "tap")
    (tmp_path / name).write_text(write(cases))
    (tmp_path / "package.json").write_text("{}")
    (tmp_path / "go.mod").write_text("module example.invalid/some\n")
    env = {**os.environ, "GOPROXY": "off", "GOCACHE": f"{os.environ['FAIRTRIAL_CACHE']}/go"}
    if command.startswith(("jest", "mocha")):
        env["PATH"] += f":{request.getfixturevalue('node_modules')}/.bin"
    done = subprocess.run(command, shell=True, cwd=tmp_path, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    output = (tmp_path / "report").read_bytes() if "report" in command.replace("reporter", "") else done.stdout
    expected = sorted((each.name, each.status) for each in cases)
    assert by_case(output) == expected, output.decode()
    assert statuses(b"\xef\xbb\xbf" + output.replace(b"\n", b"\r\n")) == statuses(output)

    chance, passed = random.Random(seed), {each for each in expected if each[1] == "passed"}
    for _ in range(40):
        start = output[: output.rfind(b"\n", 0, chance.randrange(len(output))) + 1]
        if b"\nok\n" not in start[-4:] and not start.endswith(b" ok\n"):
            assert {each for each in by_case(start) if each[1] == "passed"} <= passed, start.decode()
        damaged = bytearray(output)
        for _ in range(20):
            at = chance.randrange(len(damaged))
            damaged[at : at + chance.randrange(9)] = chance.choice(
                [b"", b"\n", b"\xff", b"[", b"  ", output[at // 2 : at]]
            )
        assert all(each.status in ALL for each in read_assertions([bytes(damaged)]))


def test_parameters_with_blanks_give_a_record_each():
    verbose = b"t.py::t[a b] PASSED [ 50%]\nt.py::t[a c] FAILED [100%]\n=====\nFAILED t.py::t[a c] - assert [1] - 1\n"
    assert statuses(verbose) == {"t.py::t[a b]": "passed", "t.py::t[a c]": "failed"}


@pytest.mark.parametrize(
    "quiet",
    [
        b".F\nFAILED t.py::b - assert 0\n1 failed, 1 passed in 0.01s\n",
        b".F\n" + b"=" * 70 + b"\nFAIL: test_b (t.T.test_b)\n" + b"-" * 70 + b"\nRan 2 tests in 0.0s\n",
        b"--- FAIL: TestB (0.00s)\nFAIL\nFAIL\texample.invalid/a\t0.1s\n",
        b"ok  \texample.invalid/a\t0.1s\nok\nok then\n",
        b'{"results": 3}',
        b"<html></html>",
    ],
)
def test_output_that_names_only_failures_or_nothing_is_not_measured(quiet):
    assert statuses(quiet) == {}


def test_a_test_that_starts_and_never_ends_has_failed():
    assert statuses(b"t.py::a PASSED\nt.py::b ", b"test_c (t.T) ... ", b"=== RUN   TestD\n") == {
        "t.py::a": "passed",
        "t.py::b": "failed",
        "t.T.test_c": "failed",
        "TestD": "failed",
    }


def test_tap_has_directives_repeated_names_and_noise_before_a_line():
    output = b"1..5\nok 1 - same\nnoiseok 2 - same\nok 3 - later # SKIP no\nnot ok 4 - known # TODO\nnot ok 5\n"
    assert statuses(output) == {
        "same": "passed",
        "same #2": "passed",
        "later": "skipped",
        "known": "xfailed",
        "#5": "failed",
    }


@pytest.mark.parametrize("seed", range(20))
def test_of_a_name_that_comes_twice_in_ctrf_the_worst_counts(seed):
    chance = random.Random(seed)
    order = ["passed", "skipped", "failed"]
    tests = [{"name": chance.choice(suites.TITLES), "status": chance.choice(order)} for _ in range(20)]
    expected = {t["name"]: max((o["status"] for o in tests if o["name"] == t["name"]), key=order.index) for t in tests}
    report = json.dumps({"results": {"tests": [{**t, "name": f"[f2p] {t['name']}"} for t in tests]}}).encode()
    assert statuses(b"PASSED t.py::printed_too\n", report) == expected


def test_deepswes_reports_agree_with_their_rewards(corpus):
    folders = [each.parent for each in (corpus / "harbor/deepswe-verifier-output").glob("*/ctrf.json")]
    assert folders
    for folder in folders:
        reward, found = json.loads((folder / "reward.json").read_text()), statuses((folder / "ctrf.json").read_bytes())
        assert list(found.values()).count("passed") == reward["f2p_passed"] + reward["p2p_passed"]
