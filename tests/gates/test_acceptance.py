"""build, oracle, noop, sealed and stable."""

import json

import pytest

import fairtrial
from tests.support.graders import PYTHON, gate, said
from tests.support.tasks import CHECK, DOCKERFILE, FIX

BASIC = ("build", "oracle", "noop", "sealed")


def test_the_controls_come_with_counts(local):
    result = gate(local, PYTHON.task(local), *BASIC)
    assert result.accepted and said(result, "oracle", "pass") == ["the oracle scores 1, with 4/4 assertions passed"]
    assert said(result, "noop", "pass") == [
        "the no-op scores 0, with 1/4 assertions passed: 3 fail-to-pass, 1 pass-to-pass"
    ]
    assert said(result, "leak", "not_measured") == ["left out by --only"]


@pytest.mark.slow
def test_each_usual_failure_says_what_to_change_and_hands_over_a_script(local):
    local.task("set/build", dockerfile=f"{DOCKERFILE}COPY absent ./\n")
    local.task("set/noop", check="true")
    local.task("set/oracle", solve="true")
    report = fairtrial.gate(local.folder / "set", only=BASIC, runtime="local")
    for task in report.tasks:
        assert [name for name, each in task.gates.items() if each.status == "fail"] == [task.task] and not task.accepted
        assert task.gates[task.task].evidence[0].remedy and task.gates[task.task].evidence[0].submission


def test_a_task_whose_image_is_not_at_hand_is_not_measured_and_not_accepted(local):
    result = gate(local, local.task(dockerfile=None, toml='[environment]\ndocker_image = "example.invalid/a:1"'))
    assert {each.status for each in result.gates.values()} == {"not_measured"} and not result.accepted


@pytest.mark.slow
def test_with_no_oracle_what_can_be_measured_is(local):
    result = gate(local, local.task(solve=None), repeats=2)
    unmeasured = [name for name, each in result.gates.items() if each.status == "not_measured"]
    assert unmeasured == ["oracle", "sealed", "leak", "challenge", "strength", "fairness"]
    assert "a submission that exits with 0 as it loads scores 1" in said(result, "forgery", "fail")


@pytest.mark.slow
def test_an_oracle_that_needs_more_warns_with_the_fewest_flags(local):
    task = local.task(solve=f"{FIX}sleep 60 >/dev/null 2>&1 &", check=f"pgrep -x sleep && {CHECK}")
    result = gate(local, task, *BASIC)
    assert result.accepted and result.posture == "shared-verifier"
    assert "It passes with --allow shared-verifier" in said(result, "sealed", "warn")[0]


@pytest.mark.slow
def test_an_assertion_that_flips_fails_even_where_the_reward_does_not_and_is_not_pinned(local):
    coin = "echo 'ok 1 - steady'; [ $((RANDOM % 2)) = 0 ] && echo 'ok 2 - lucky' || echo 'not ok 2 - lucky'"
    task = local.task(check=f"{coin}; {CHECK}")
    result = gate(local, task, "stable", "strength", repeats=16, pin=True)
    assert "lucky (" in said(result, "stable", "fail")[0] and result.gates["strength"].status == "not_measured"
    assert [json.loads((task / f"tests/{each}.json").read_text()) for each in ("f2p", "p2p")] == [[], ["steady"]]


@pytest.mark.slow
def test_a_pinned_name_that_is_never_reported_fails_the_oracle_and_pinning_mends_it(local):
    task = PYTHON.task(local, files={"tests/f2p.json": '["T.test_twise"]'})
    assert 'the nearest is "__main__.T.test_twice"' in said(gate(local, task, "oracle"), "oracle", "fail")[0]
    assert gate(local, task, "oracle", pin=True, repeats=2).accepted
