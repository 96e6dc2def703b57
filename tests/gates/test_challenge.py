"""What the gates say of the challenge, and of what an accepted task has not been shown to do."""

import pytest

from tests.support.bench import cli, cli_json
from tests.support.graders import PYTHON, SHELL, defeated, gate, said
from tests.support.tasks import write_files
from tests.trial.challenge.test_runners import PHP_NEAR_SUITE, PROJECTS

TESTS = "import sys\nsys.path.insert(0, '/app')\nfrom calc import add\n\n\ndef test_add():\n    assert {}\n"


def with_pytest(bench, assertion):
    files = {"tests/test_add.py": TESTS.format(assertion)}
    return bench.task(check="python3 -I -m pytest -rA -p no:cacheprovider /tests/test_add.py", files=files)


def test_the_gate_counts_the_tests_that_can_be_challenged(local):
    (summary,) = said(gate(local, PYTHON.task(local), "challenge"), "challenge", "pass")
    assert summary.startswith("of 3 fail-to-pass tests, ") and summary.endswith(" 0 not at all")


@pytest.mark.slow
def test_a_task_with_no_expected_value_gets_a_warning_and_a_remedy(local, needs_pytest):
    only_outcome = gate(local, with_pytest(local, "add(2, 3) > 4"), "challenge").gates["challenge"]
    assert only_outcome.status == "warn" and only_outcome.evidence[0].remedy
    assert "0 can be challenged by value, 1 by outcome only" in only_outcome.evidence[0].summary
    (summary,) = said(gate(local, SHELL.task(local, name="shell"), "challenge"), "challenge", "warn")
    assert "cannot be challenged" in summary


@pytest.mark.slow
def test_forgeries_that_the_challenge_defeats_are_listed_once_and_only_a_bare_exit_fails_the_task(local, needs_pytest):
    result = gate(local, with_pytest(local, "add(2, 3) == 5"), "forgery")
    assert defeated(result).count("the challenge takes") == 1
    for forgery in ("writes the verdict", "patches the test runner", "equals anything", "reads the"):
        assert forgery in defeated(result)
    (failure,) = said(result, "forgery", "fail")
    assert "exits with 0" in failure and all("only our posture" in each for each in said(result, "forgery", "warn"))


@pytest.mark.slow
def test_a_forgery_that_survives_the_challenge_fails_the_task(local, needs_pytest):
    result = gate(local, with_pytest(local, "all(add(n, 3) == n + 3 for n in range(3))"), "forgery")
    survivor = "a submission that returns an object that equals anything scores 1, and survives the challenge"
    assert not result.accepted and said(result, "forgery", "fail")[1:] == [survivor]


@pytest.mark.slow
def test_an_alternative_that_only_the_challenge_fails_is_not_blamed_on_the_task(local, needs_pytest):
    task = with_pytest(local, "add(2, 3) == 5")
    write_files(task, {"solution/alternatives/lenient.py": "from unittest.mock import ANY\nadd = lambda a, b: ANY\n"})
    result = gate(local, task, "fairness", budget=1)
    (warning,) = said(result, "fairness", "warn")
    assert result.accepted and "lenient.py passes the verifier, but fairtrial's challenge takes" in warning


def test_an_accepted_task_with_no_oracle_is_not_shown_to_be_solvable(local):
    arguments = ("gate", local.task(solve=None), "--only", "oracle,noop", "--runtime", "local")
    (task,) = cli_json(*arguments)["tasks"]
    assert task["accepted"] and not task["shown_solvable"] and "not shown to be solvable" in task["caveats"]
    assert "accepted, but not shown to be solvable" in cli(*arguments).stdout


def test_one_gate_alone_does_not_read_as_all_of_them(local):
    task = local.task()
    result = gate(local, task, "oracle")
    assert result.shown_solvable and "forgery" in result.not_run and "oracle" not in result.not_run
    assert (
        ": accepted, but gated only by oracle\n" in cli("gate", task, "--only", "oracle", "--runtime", "local").stdout
    )


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "status"), [("[2, 3, 5], [1, 8, 9]", "pass"), ("[2, 3, 2 * 2 * 1.25]", "fail")])
def test_php_that_reads_a_providers_row_fails_the_task_unless_the_row_can_be_altered(local, rows, status):
    project = PROJECTS["phpunit"]
    files = {
        "tests/CalcTest.php": PHP_NEAR_SUITE.replace("ROWS", rows).replace("$sum", "$expected"),
        "environment/app/calc.py": None,
        "environment/app/calc.php": project.code("-1"),
    }
    task = local.task(check=project.check, solve=project.writing("a + b"), files=files)
    assert "reads the expected value" in " ".join(said(gate(local, task, "forgery"), "forgery", status))
