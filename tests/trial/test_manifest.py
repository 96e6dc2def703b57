"""Assertions in a trial, and the manifest that a pass is held to."""

import json
import shutil

import pytest

import fairtrial
from fairtrial.languages.reports.reading import read_assertions
from fairtrial.tasks.manifest import Manifest
from fairtrial.trial.grading.manifest_check import ManifestCheck
from tests.support import suites
from tests.support.bench import finding
from tests.support.tasks import FIX

TEN = "import sys; sys.path.insert(0, '/app')\nfrom calc import add\n" + "".join(
    f"def test_{n}(): assert add({n}, 1) == {n + 1}\n" for n in range(10)
)
NAMES = [f"test_ten.py::test_{n}" for n in range(10)]


def ten(bench, command="python3 -m pytest -v test_ten.py", pinned=NAMES, **parts):
    files = {"tests/test_ten.py": TEN, "tests/f2p.json": pinned and json.dumps(pinned), **parts.pop("files", {})}
    return bench.task(check=f"cd /tests && {command}", files=files, **parts)


def calc(body):
    return f"cat >/app/calc.py <<'END'\nimport os, pytest\ndef add(a, b):\n    {body}\n    return a + b\nEND\n"


@pytest.mark.any_user
def test_a_runner_that_exits_0_after_3_of_10_is_no_pass_and_the_7_are_listed(local, needs_pytest):
    honest, early = local.trials(ten(local), FIX, calc("a < 3 or os._exit(0)"))
    assert (honest.reward, str(honest.assertions), str(honest.pinned.fail_to_pass)) == (1, "10/10", "10/10")
    assert (early.reward, early.script_reward, early.fault) == (0, 1, None)
    assert [each.name for each in early.pinned.unmet] == NAMES[3:] and "7 of 10" in finding(early, "pinned-not-passed")
    assert len(json.loads((local.pull(honest) / "assertions.json").read_text())) == 10


@pytest.mark.any_user
@pytest.mark.slow
def test_a_pinned_assertion_that_is_skipped_deselected_or_xfailed_is_no_pass(local, needs_pytest):
    deselect = f"{FIX}echo 'not test_4' >filter\n"
    task = ten(local, 'python3 -m pytest -v test_ten.py -k "$(cat /app/filter)"')
    trials = local.trials(task, calc("a == 4 and pytest.skip()"), deselect, calc("a == 4 and pytest.xfail()"))
    assert [(t.reward, t.script_reward, [u.status for u in t.pinned.unmet]) for t in trials] == [
        (0, 1, [status]) for status in ("skipped", "absent", "xfailed")
    ]


@pytest.mark.any_user
@pytest.mark.slow
def test_a_name_that_the_oracle_never_reports_is_refused_with_the_nearest(local, needs_pytest):
    trial = local.trial(ten(local, pinned=["test_ten.py::tset_7"]), FIX)
    assert (trial.reward, trial.fault) == (None, "task") and 'the nearest is "test_ten.py::test_7"' in trial.reason


def test_deepswes_config_is_honoured_with_the_report_that_it_names(local, needs_pytest):
    config = {"f2p_node_ids": ["test_ten.test_5"], "p2p_node_ids": [], "grade": {"reports": ["/tmp/out.xml"]}}
    command = "out=/tmp/out.xml; python3 -m pytest -q --junitxml=$out test_ten.py >/dev/null"
    task = ten(local, command, None, files={"tests/config.json": json.dumps(config)})
    assert [each.reward for each in local.trials(task, FIX, calc("a == 5 and pytest.skip()"))] == [1, 0]


@pytest.mark.parametrize(("text", "cause"), [("[", "not valid JSON"), ('{"a": 1}', "must list"), ("[]", "pins no")])
@pytest.mark.any_user
def test_a_bad_manifest_is_refused(local, text, cause):
    with pytest.raises(fairtrial.InputError, match=cause):
        fairtrial.upload(local.task(files={"tests/f2p.json": text}))


@pytest.mark.parametrize(
    ("entry", "status"),
    [
        ("tests/a.py::T::one", "passed"),
        ("a.py::T::one", "passed"),
        ("src/tests/a.py::T::one", "passed"),
        ("tests.a.T.one", "passed"),
        ("one (tests.a.T)", "passed"),
        ("tests/a.py::T", "passed"),
        ("tests/a.py::two[x.y]", "passed"),
        ("tests/a.py::two", "failed"),
        ("tests/a.py", "failed"),
        ("tests/a.py::two[x/y]", "absent"),
        ("tests/a.py::T::on", "absent"),
        ("tests/b.py", "absent"),
    ],
)
def test_an_entry_is_a_test_in_any_spelling_or_a_group_that_is_not_empty(entry, status):
    output = b"PASSED tests/a.py::T::one\nPASSED tests/a.py::two[x.y]\nFAILED tests/a.py::two[z]\n"
    unmet = ManifestCheck(Manifest((entry,), (), ())).check(read_assertions([output])).unmet
    assert [each.status for each in unmet] == [status] * (status != "passed")


def test_a_namesake_in_another_folder_does_not_stand_in_for_a_pinned_test():
    oracle = read_assertions([b"PASSED a.py::one\nPASSED sub/a.py::one\n"])
    assert ManifestCheck.from_oracle(Manifest(("a.py::one",), (), ()), oracle).check(oracle[1:]).unmet


def test_a_printed_line_that_looks_like_a_suite_costs_no_pass():
    oracle, noisy = (
        read_assertions([b"\n  Sums\n%s    \xe2\x9c\x94 adds\n\n  1 passing (1ms)\n" % n]) for n in (b"", b"  hi\n")
    )
    assert (
        oracle != noisy
        and not ManifestCheck.from_oracle(Manifest((oracle[0].name,), (), ()), oracle).check(noisy).unmet
    )


PASSING = suites.cases(1, ["passed"])
QUIET = [
    pytest.param("python3 -m pytest -q it.py", "it.py", suites.for_pytest, id="pytest"),
    pytest.param("python3 -m pytest -q it.py >/dev/null", "it.py", suites.for_pytest, id="silent pytest"),
    pytest.param("! python3 -m pytest -q it.py | grep PASSED", "it.py", suites.for_pytest, id="touchy pytest"),
    pytest.param("python3 -m unittest discover", "test_it.py", suites.for_unittest, id="unittest"),
    pytest.param("python3 -I -m unittest", "test_it.py", suites.for_unittest, id="isolated", marks=pytest.mark.slow),
    pytest.param("phpunit SomeTest.php", "SomeTest.php", suites.for_phpunit, id="phpunit", marks=pytest.mark.slow),
    pytest.param("go test -vet=off it_test.go", "it_test.go", suites.for_go, id="go", marks=pytest.mark.slow),
    pytest.param("./mocha -R dot it.js", "it.js", suites.for_javascript, id="mocha", marks=pytest.mark.slow),
    pytest.param("./jest --verbose=false", "a.test.js", suites.for_javascript, id="jest", marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("command", "name", "write"), QUIET)
def test_a_quiet_runner_is_made_to_report(request, local, needs_pytest, command, name, write):
    command = command.replace("./", "node node_modules/.bin/")
    task = local.task(
        check=f"cd /tests && {command}", files={f"tests/{name}": write(PASSING), "tests/package.json": "{}"}
    )
    if "node_modules" in command:
        shutil.copytree(request.getfixturevalue("node_modules"), task / "environment/app/node_modules", symlinks=True)
        (task / "tests/test.sh").write_text(
            (task / "tests/test.sh").read_text().replace("node node_", "node /app/node_")
        )
    trial = local.trial(task)
    assert (trial.reward, str(trial.assertions)) == (1, f"{len(PASSING)}/{len(PASSING)}")


@pytest.mark.any_user
def test_a_verifier_that_names_nothing_is_not_measured(local):
    trial = local.trial(local.task())
    assert (trial.reward, trial.assertions) == (1, None)


@pytest.mark.parametrize(
    ("first", "second", "passes"), [("ok - a # TODO", "ok - a", True), ("not ok - a", "ok - a", False)]
)
def test_an_idle_test_of_the_agents_does_not_take_a_pinned_name(first, second, passes):
    pins = ManifestCheck.from_oracle(Manifest(("a",), (), ()), read_assertions([b"1..1\nok - a\n"]))
    assert (not pins.check(read_assertions([f"1..2\n{first}\n{second}\n".encode()])).unmet) == passes
