"""Ctrl-C, kill, cancel and resume, with real processes."""

import json
import os
import shutil
import signal
from contextlib import closing
from pathlib import Path

import docker
import pytest

import fairtrial
from tests.support.bench import cli, cli_json, eventually, is_running, run_id_of, started, unique_sleep
from tests.support.tasks import CHECK, DOCKERFILE, FIX


def leftovers(bench):
    """The scratch folders, and the containers, in this test's own cache."""
    folders = [each.name for each in Path(os.environ["FAIRTRIAL_CACHE"], bench.runtime).iterdir() if each.is_dir()]
    if bench.runtime == "local":
        return folders
    with closing(docker.APIClient(os.environ["DOCKER_HOST"])) as api:
        owners = {each["Labels"].get("fairtrial.owner") for each in api.containers(all=True)}
    return [*folders, *(owners & bench.owners)]


@pytest.fixture
def own_cache(bench, monkeypatch):
    cache = Path(os.environ["FAIRTRIAL_CACHE"], f"own-{os.getpid()}-{bench.folder.name}")
    monkeypatch.setenv("FAIRTRIAL_CACHE", str(cache))
    bench.owners = set()
    return lambda: bench.owners.update(each.name for each in (cache / bench.runtime).iterdir())


def test_ctrl_c_in_each_phase_ends_our_sandboxes_and_spares_another_run(bench, own_cache):
    bystander = unique_sleep()
    phases = {
        "build": lambda wait: {"dockerfile": f"{DOCKERFILE}RUN {wait}\n"},
        "healthcheck": lambda wait: {"toml": f'[environment.healthcheck]\ncommand = "{wait}"\ntimeout_sec = 300'},
        "agent": lambda wait: {"solve": wait},
        "collect": lambda wait: {"toml": f'[[verifier.collect]]\ncommand = "{wait}"\ntimeout_sec = 300'},
        "verifier": lambda wait: {"check": wait},
    }
    with started("run", bench.task("other", solve=bystander), "--runtime", bench.runtime) as other:
        eventually(lambda: is_running(bystander))
        for phase, parts in phases.items():
            wait = unique_sleep()
            with started("run", bench.task(phase, **parts(wait)), "--runtime", bench.runtime) as process:
                run_id = run_id_of(process)
                eventually(lambda: is_running(wait))  # noqa: B023
                own_cache()
                os.killpg(process.pid, signal.SIGINT)
                assert process.wait(60) == 130
                assert f"fairtrial resume {run_id}" in process.stderr.read()
            eventually(lambda: not is_running(wait), 10 if phase == "build" else 0)  # noqa: B023
            assert is_running(bystander)
            run = fairtrial.status(run_id)
            assert (run.state, run.trials[0].reward, run.trials[0].stop_reason) == ("cancelled", None, "cancelled")
        assert cli_json("cancel", run_id_of(other))["state"] == "cancelled"
        assert not is_running(bystander) and other.wait(60) == 1
    assert leftovers(bench) == []


def test_killing_a_run_and_its_resume_loses_and_repeats_nothing(bench, own_cache):
    task = bench.task(solve=f"sleep 1.5\n{FIX}", check=CHECK)
    finished = {}

    def kill_in_mid_trial(*arguments):
        with started(*arguments) as process:
            run_id = run_id_of(process)

            def is_in_mid_trial():
                states = [each.state for each in fairtrial.status(run_id).trials]
                return states.count("finished") > len(finished) and "running" in states

            eventually(is_in_mid_trial)
            own_cache()
            process.kill()
        run = fairtrial.status(run_id)
        assert run.state == "interrupted"
        finished.update({each.trial_id: each for each in run.trials if each.state == "finished"})
        return run_id

    run_id = kill_in_mid_trial("run", task, "-k", 4, "-n", 1, "--runtime", bench.runtime)
    shutil.rmtree(task)
    kill_in_mid_trial("resume", run_id)
    run = fairtrial.resume(run_id)
    assert (run.state, [each.reward for each in run.trials]) == ("finished", [1] * 4)
    assert all(each == finished.get(each.trial_id, each) for each in run.trials)
    assert (run.totals.finished, run.totals.discarded, run.totals.executions) == (4, 2, 6)
    assert "6 executions, of which 2 discarded" in cli("status", run_id).stdout
    assert fairtrial.resume(run_id).trials == run.trials
    assert leftovers(bench) == []


def test_a_sandbox_does_not_outlive_a_killed_run(bench):
    sleep = unique_sleep()
    with started("run", bench.task(solve=sleep), "--runtime", bench.runtime) as process:
        run_id = run_id_of(process)
        eventually(lambda: is_running(sleep))
        refused = cli("resume", run_id)
        assert refused.returncode == 2 and "running in another process" in refused.stderr
        process.kill()
    eventually(lambda: not is_running(sleep), 30)


@pytest.mark.docker
def test_a_container_that_is_killed_from_outside_is_not_the_agents_failure(local):
    sleep = unique_sleep()
    task = local.task(files={"tests/test.sh": f"{sleep}; : reward.txt"})
    with started("run", task, "-a", "nop", "--runtime", "docker", "--json") as process:
        eventually(lambda: is_running(sleep))
        with closing(docker.APIClient(os.environ["DOCKER_HOST"])) as api:
            for container in api.containers():
                try:
                    if sleep in str(api.top(container)):
                        api.kill(container)
                except docker.errors.APIError:
                    continue  # Another test's, which has just ended.
        (trial,) = json.loads(process.communicate(timeout=60)[0])["trials"]
    assert (trial["reward"], trial["fault"]) == (None, "infra")
