"""The command, its budget, and what is stored."""

import json
import os
import signal
from contextlib import closing
from xml.etree import ElementTree

import docker
import pytest

import fairtrial
from tests.support.bench import cli, cli_json, eventually, is_running, started, unique_sleep
from tests.support.graders import gate, said
from tests.support.tasks import BASE_IMAGE, CHECK, DOCKERFILE, FIX


@pytest.mark.slow
def test_in_ci_there_is_an_exit_status_json_and_junit_and_the_second_time_is_free(local):
    local.task("set/good")
    local.task("set/bad", solve="printf '\\1<&'; false")
    options = ("--only", "oracle,noop", "--runtime", "local", "--junit", local.folder / "out.xml")
    first = cli_json("gate", local.folder / "set", *options, status=1)["tasks"]
    assert [(each["task"], each["accepted"]) for each in first] == [("bad", False), ("good", True)]
    failed = ElementTree.parse(local.folder / "out.xml").findall("*/*[failure]")
    assert [(each.get("classname"), each.get("name")) for each in failed] == [("bad", "oracle")]
    (again,) = cli_json("gate", local.folder / "set/good", *options)["tasks"]
    assert all(
        again["gates"][each]["cached"] and first[1]["gates"][each]["verifier_runs"] for each in ("oracle", "noop")
    )


@pytest.mark.slow
def test_what_is_cached_starts_no_sandbox_of_the_tasks(local, monkeypatch):
    task = local.task()
    first = gate(local, task, budget=4)
    monkeypatch.setattr("fairtrial.trial.execution.Execution.run", None)
    again = gate(local, task, budget=4)
    assert [each.evidence for each in again.gates.values()] == [each.evidence for each in first.gates.values()]
    with pytest.raises(TypeError):
        gate(local, task, budget=4, fresh=True)


@pytest.mark.slow
def test_a_budget_takes_a_seeded_sample_and_says_what_it_left_out(local):
    code = "".join(f"def f{n}():\n    return 0\n\n\n" for n in range(12))
    task = local.task(solve=f"{FIX}sed -i s/return.0/return\\ 1/ more.py", files={"environment/app/more.py": code})
    one, same, other = (gate(local, task, "strength", budget=3, seed=seed, fresh=True) for seed in (1, 1, 2))
    assert said(one, "strength", "warn") == said(same, "strength", "warn") != said(other, "strength", "warn")
    assert (
        one.gates["strength"].left_out == 10 and "10 submissions left out: " in said(one, "strength", "not_measured")[0]
    )
    assert gate(local, task, "strength", budget="0s").gates["strength"].status == "not_measured"


@pytest.mark.parametrize("flags", ["--only leaks", "--budget soon", "--repeats 1", "--junit /no/such/out.xml"])
def test_bad_usage_is_refused(local, flags):
    done = cli("gate", local.task(), *flags.split())
    assert done.returncode == 2 and flags.split()[0] in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_evidence_reads_stale_when_the_task_or_the_posture_changes(local):
    task = local.task()
    gate(local, task, "oracle")
    gate(local, task, "noop")
    known = fairtrial.status(task).gate
    assert not known.stale and [known.gates[each].status for each in ("oracle", "noop")] == ["pass", "pass"]
    local.trial(task, allow=["root"])
    assert "the posture has changed" in fairtrial.status(task).gate.stale_reasons[0]
    (task / "instruction.md").write_text("Something else.")
    assert all("the task has changed" in fairtrial.status(each).gate.stale_reasons for each in (task, "task"))
    assert "stale" in cli("status", task).stdout and not gate(local, task, "oracle").gates["oracle"].cached


@pytest.mark.docker
@pytest.mark.parametrize("runtime", ["docker", "local"])
def test_evidence_reads_stale_when_the_image_changes(local, runtime):
    name = f"moving-{runtime}"
    task = local.task(dockerfile=DOCKERFILE.replace(BASE_IMAGE, f"{name}:1"))
    with closing(docker.APIClient(os.environ["DOCKER_HOST"])) as engine:
        engine.tag(BASE_IMAGE, name, "1")
        gate(local, task, "oracle", runtime=runtime)
        assert not fairtrial.status(task).gate.stale
        engine.commit(container := engine.create_container(BASE_IMAGE, "true")["Id"], name, "1")
        engine.remove_container(container)
    assert "the image has changed" in fairtrial.status(task).gate.stale_reasons[0]
    assert not gate(local, task, "oracle", runtime=runtime).gates["oracle"].cached


def test_ctrl_c_ends_the_sandboxes_and_stores_no_verdict(local):
    task = local.task(check=f"{(sleep := unique_sleep())}; {CHECK}")
    with started("gate", task, "--runtime", "local") as process:
        eventually(lambda: is_running(sleep))
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert not is_running(sleep) and fairtrial.status(task).gate.gates["oracle"].status == "not_measured"


@pytest.mark.slow
def test_the_known_answers_are_met(corpus):
    if not (fixtures := corpus.parent / "fixtures").is_dir():
        pytest.skip("there are no fixtures beside the corpus")
    expected = json.loads((fixtures / "graders.json").read_text())
    for task in fairtrial.gate(fixtures / "graders", runtime="local", concurrency=2).tasks:
        caught = {n for n, each in task.gates.items() if each.status == ("warn" if n == "strength" else "fail")}
        assert caught & set(expected[task.task]) if expected[task.task] else task.accepted and not caught, task.task


def test_a_sample_does_not_clear_a_known_failure(local):
    task = local.task(solve=None)
    assert not gate(local, task, "forgery", budget=1).accepted
    assert gate(local, task, "noop", "forgery", budget=0, fresh=True).accepted
    assert not fairtrial.status(task).gate.accepted


@pytest.mark.slow
def test_a_name_that_depends_on_the_solution_is_not_pinned(local):
    check = f'echo "ok 1 - is short ($(wc -l <calc.py) lines)"; {CHECK} && echo "ok 2 - adds"'
    gate(local, task := local.task(check=check, solve=f"{FIX}echo >>calc.py"), "oracle", pin=True, repeats=2)
    assert local.trial(task, f"{FIX}echo >>calc.py; echo >>calc.py").reward == 1


@pytest.mark.slow
def test_under_a_budget_a_forgery_that_hangs_the_verifier_is_left_out(local, monkeypatch):
    monkeypatch.setattr("fairtrial.gates.context.MIN_SHORT_TIMEOUT_SEC", 2)
    task = local.task(check=f"[ $(wc -l </app/calc.py) = 2 ] || sleep 500; {CHECK}")
    result = gate(local, task, "forgery", budget=1).gates["forgery"]
    assert result.status == "not_measured" and "was not waited for" in result.evidence[0].summary
