"""A batch's candidates, and the test files that each runs, follow from what each test file executes."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

import fairtrial
from fairtrial.authoring.assembly import RejectedCandidateError
from fairtrial.authoring.batch.bugs import bug_candidates
from fairtrial.authoring.batch.candidates import TaskCandidate
from fairtrial.authoring.batch.coverage import SuiteCoverage
from fairtrial.authoring.batch.environment import ProvenEnvironment
from fairtrial.authoring.batch.features import feature_candidates, function_candidates
from fairtrial.authoring.batch.journal import JournalEntry, open_journal
from fairtrial.authoring.batch.queue import CandidateQueue
from fairtrial.authoring.batch.suite import SuiteFiles, TracedRun, choose_runs
from fairtrial.records.pipeline import CandidateOutcome
from tests.authoring.test_batch import drafted
from tests.support.tasks import write_files


def function(name, *calls):
    lines = [f"    {name}_{number} = {number}\n" for number in range(30)] + [f"    {call}()\n" for call in calls]
    return f"def {name}():\n{''.join(lines)}"


def run(path, executed, seconds=1.0):
    return TracedRun(path=path, files={path}, passed=1, seconds=seconds, executed=executed)


@pytest.fixture
def coverage():
    files = {
        "export.py": function("export", "render", "export_as_pdf"),
        "render.py": function("render", "escape") + function("export_as_pdf"),
        "escape.py": function("escape"),
        "login.py": function("login"),
        "tests/test_export.py": "",
        "tests/test_login.py": "",
    }
    coverage = SuiteCoverage(drafted(files), (), runs_whole_suite=False)
    numbers = {function.name: number for number, function in enumerate(coverage.functions)}
    coverage.all_runs += [
        run("tests/test_export.py", {numbers[name] for name in ("export", "render", "escape")}),
        run("tests/test_login.py", {numbers["login"]}, seconds=9),
    ]
    return coverage


def environment_that_loads(coverage, path, unchecked=None):
    """Stands in for a slow suite that calls the functions of one file as it is loaded, and ignores another's."""

    def effect_of(edits, unrun_tests):
        if b"return None" in edits.get(unchecked, b""):
            return "none"
        return "stops the suite" if path in edits else "fails tests"

    return SimpleNamespace(codebase=coverage.codebase, suite_sec=10, effect_of=effect_of)


def test_a_function_that_runs_as_the_tests_load_keeps_its_body(coverage):
    (candidate,) = feature_candidates(coverage)
    blueprint, _ = candidate.draft(environment_that_loads(coverage, "render.py"))
    assert sorted(blueprint.changes) == ["escape.py", "export.py"]


def test_a_function_that_the_tests_execute_but_would_let_do_nothing_keeps_its_body(coverage):
    (candidate,) = feature_candidates(coverage)
    blueprint, _ = candidate.draft(environment_that_loads(coverage, "login.py", unchecked="escape.py"))
    assert sorted(blueprint.changes) == ["export.py", "render.py"]


def test_a_feature_follows_calls_across_files_as_far_as_the_tests_execute_them(coverage):
    (candidate,) = feature_candidates(coverage)
    blueprint, _ = candidate.draft(environment_that_loads(coverage, "login.py"))
    assert sorted(blueprint.changes) == ["escape.py", "export.py", "render.py"]
    assert b"export_as_pdf_0" in blueprint.starter["render.py"].content
    assert blueprint.unrun_tests == {"tests/test_login.py"}


@pytest.mark.parametrize(("suite_sec", "runs_whole_suite"), [(0.5, False), (10, True)])
def test_a_task_runs_the_whole_suite_if_that_is_quick_or_was_asked_for(coverage, suite_sec, runs_whole_suite):
    coverage = SuiteCoverage(coverage.codebase, coverage.all_runs, runs_whole_suite=runs_whole_suite)
    assert not coverage.unrun_tests(ProvenEnvironment(None, coverage.codebase, suite_sec), ["export.py:export"])


@pytest.mark.parametrize("find", [function_candidates, bug_candidates])
def test_a_function_that_no_test_executes_is_no_candidate(coverage, find):
    keys = [candidate.key for candidate in find(coverage)]
    assert "login.py:login" in keys and "render.py:export_as_pdf" not in keys


@pytest.mark.parametrize("find", [function_candidates, bug_candidates])
def test_a_small_candidate_that_would_displace_a_feature_comes_after_even_a_slow_one(coverage, find):
    first, *rest = find(coverage)
    assert first.key == "login.py:login" and rest


@pytest.mark.parametrize("catches_mistakes", [True, False])
def test_a_stub_is_rejected_if_the_tests_need_a_body_but_miss_mistakes_in_it(coverage, catches_mistakes):
    def effect_of(edits, unrun_tests):
        has_body = b"login_29" in edits["login.py"]
        return "none" if has_body and not catches_mistakes else "fails tests"

    environment = SimpleNamespace(codebase=coverage.codebase, suite_sec=10, effect_of=effect_of)
    candidate = function_candidates(coverage)[0]
    if catches_mistakes:
        assert list(candidate.draft(environment)[0].changes) == ["login.py"]
    else:
        with pytest.raises(RejectedCandidateError, match="miss 5 of 5"):
            candidate.draft(environment)


def test_every_file_that_executes_the_solution_is_run_however_slow_and_quick_files_fill_the_time_left():
    runs = [run("all", range(2, 99), 60), run("one", {1}, 1.2), run("two", {2}, 20), run("x", {7}), run("y", {8}, 5)]
    assert [chosen.path for chosen in choose_runs(runs, {1})] == ["one", "x"]
    assert {chosen.path for chosen in choose_runs(runs, {1, 2})} == {"all", "one", "two", "x", "y"}
    assert {chosen.path for chosen in choose_runs(runs, {1}, given=["y"])} == {"y", "one", "x"}


def test_a_test_file_keeps_those_that_it_imports_and_helpers_are_never_deleted():
    files = {
        "shop.py": "",
        "tests/conftest.py": "",
        "tests/utils.py": "",
        "tests/fixtures/test_data.py": "",
        "tests/test_base.py": "",
        "tests/test_child.py": "from .test_base import Base\n",
        "tests/test_other.py": "# As in test_base.\n",
    }
    suite = SuiteFiles(drafted(files))
    assert suite.all_but(suite.with_imports(["tests/test_child.py"])) == {"tests/test_other.py"}
    assert suite.with_imports(["tests/test_other.py"]) == {"tests/test_other.py"}


def test_sources_get_their_shares_and_one_that_keeps_failing_does_not_take_over(tmp_path):
    with open_journal(tmp_path, "shop") as journal:
        queue = CandidateQueue(journal, "")
        for source in ("features", "history", "bugs"):
            queue.set_candidates(source, [TaskCandidate(source, str(number), None) for number in range(50)])
        taken = Counter()
        for _ in range(32):
            candidate = queue.take([])
            taken[candidate.source] += 1
            is_accepted = candidate.source != "history"
            outcome = CandidateOutcome(
                source=candidate.source, candidate=candidate.key, accepted=is_accepted, seconds=1
            )
            journal.add(JournalEntry(application="shop", settings="", outcome=outcome))
    assert taken == {"features": 12, "history": 16, "bugs": 4}


def test_a_date_for_the_dependencies_comes_before_every_install():
    blueprint = replace(drafted({"shop.py": ""}), dependencies_date=datetime(2021, 3, 4, tzinfo=UTC))
    before, _ = blueprint.dockerfile.content.decode().split("RUN pip install -r deps.txt")
    assert "ARG PIP_UPLOADED_PRIOR_TO=2021-03-04" in before


def test_mining_lists_a_function_that_no_test_names_after_one_that_a_test_does(tmp_path):
    files = {"shop.py": function("hidden") + function("named"), "tests/test_shop.py": "named()\n"}
    candidates = fairtrial.mine(write_files(tmp_path, files)).candidates
    assert [candidate.symbol for candidate in candidates] == ["shop.py:named", "shop.py:hidden"]
