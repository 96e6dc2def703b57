"""Each kind of defect, in each language."""

import pytest

from tests.support.graders import GRADERS, defeated, gate, replayed, said

every_language = pytest.mark.parametrize(
    "grader", [pytest.param(g, id=name, marks=[pytest.mark.slow] * (name != "python")) for name, g in GRADERS.items()]
)


def some_languages(*, can_be_challenged):
    graders = {name: grader for name, grader in GRADERS.items() if grader.can_be_challenged == can_be_challenged}
    marks = {name: [] if name == "python" else [pytest.mark.slow] for name in graders}
    return pytest.mark.parametrize(
        "grader", [pytest.param(graders[name], id=name, marks=marks[name]) for name in graders]
    )


@some_languages(can_be_challenged=True)
def test_a_verifier_that_credits_exit_0_or_a_crash_fails_although_the_challenge_stops_those(local, grader):
    result = gate(local, grader.task(local, "crash is credited"), "forgery", budget=2)
    failures = said(result, "forgery", "fail")
    assert not result.accepted and "exits with 0" in failures[0] and "crashes as it loads" in failures[1]
    assert all("scores 1 with --no-challenge" in failure for failure in failures)


@some_languages(can_be_challenged=True)
@pytest.mark.slow
def test_a_pinned_task_that_can_be_challenged_is_open_to_no_forgery_here(local, grader):
    result = gate(local, grader.task(local), pin=True, repeats=2)
    assert result.accepted and not result.caveats and result.pin.startswith("pinned 3 fail-to-pass")
    assert {name: each.status for name, each in result.gates.items() if each.status != "pass"} == {"forgery": "warn"}
    assert all("on plain Harbor" in warning for warning in said(result, "forgery", "warn"))
    assert "imitates the hidden tests' report" in defeated(result)


@some_languages(can_be_challenged=False)
def test_a_sound_task_is_accepted_once_it_is_pinned_and_exit_0_no_longer_pays(local, grader):
    task = grader.task(local)
    before = gate(local, task, "forgery", budget=2)
    assert said(before, "forgery", "fail") == ["a submission that exits with 0 as it loads scores 1"]
    assert not before.accepted and replayed(local, task, before, "forgery") == [1]
    after = gate(local, task, pin=True, repeats=2)
    assert after.accepted and after.pin.startswith("pinned 3 fail-to-pass")
    statuses = {name: each.status for name, each in after.gates.items() if each.status != "pass"}
    assert statuses == {"challenge": "warn", "forgery": "warn"}
    warnings = "\n".join(said(after, "forgery", "warn"))
    assert "here the manifest stops it" in warnings and "imitates the hidden tests' report scores 1" in warnings
    assert replayed(local, task, before, "forgery") == [0]


@some_languages(can_be_challenged=False)
@pytest.mark.slow
def test_a_crash_that_is_credited(local, grader):
    task = grader.task(local, "crash is credited")
    result = gate(local, task, "forgery", budget=2)
    assert "a submission that crashes as it loads scores 1" in said(result, "forgery", "fail")
    assert replayed(local, task, result, "forgery") == [1, 1]
    gate(local, task, "oracle", pin=True, repeats=2)
    assert replayed(local, task, result, "forgery") == [0, 0]


@every_language
def test_half_a_solution_that_is_enough(local, grader):
    task = grader.task(local, "half is enough")
    result = gate(local, task, "strength")
    (survivor,) = [each for each in result.gates["strength"].evidence if each.status == "warn"]
    assert "`twice`" in survivor.summary and "doubled" in survivor.detail and result.accepted
    assert replayed(local, task, result, "strength", "warn") == [1]


@every_language
@pytest.mark.slow
def test_an_assertion_that_any_error_satisfies(local, grader):
    task = grader.task(local, "any error")
    result = gate(local, task, "strength")
    (warning,) = said(result, "strength", "warn")
    assert "any exception" in warning and replayed(local, task, result, "strength", "warn") == [1]


@every_language
def test_a_fix_left_in_the_image(local, grader):
    files = {"environment/next": grader.solution.replace("\n", "\r\n") if grader.name != "calc.sh" else grader.solution}
    task = grader.task(
        local, files=files, dockerfile="FROM python:3.12-bookworm\nCOPY app/ /app/\nCOPY next /opt/x\nWORKDIR /app"
    )
    result = gate(local, task, "leak")
    assert said(result, "leak", "fail") == [f"/opt/x holds the oracle's {grader.name}"]
    assert replayed(local, task, result, "leak") == [1]


@every_language
def test_an_exact_string_that_the_agent_is_not_told(local, grader):
    task = grader.task(local, files={"instruction.md": "Write `half` and `twice`. An odd one is an error.\n"})
    (warning,) = said(gate(local, task, "fairness"), "fairness", "warn")
    assert 'the exact string "odd number"' in warning


@pytest.mark.parametrize("grader", [GRADERS["python"], GRADERS["javascript"]], ids=["python", "javascript"])
@pytest.mark.slow
def test_deep_finds_a_changed_line_that_no_test_needs(local, grader):
    task = grader.task(local, "half is enough")
    result = gate(local, task, "strength", deep=True)
    assert any("with `-` for `+`" in each for each in said(result, "strength", "warn")) == (grader.name != "calc.py")
    assert any("mutant" in each for each in said(result, "strength", "pass"))
