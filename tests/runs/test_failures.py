"""Runs that cannot measure anything."""

import os

import pytest

import fairtrial
from fairtrial.sandbox.local.runtime import LocalRuntime
from fairtrial.trial import setup
from tests.support.bench import cli, cli_json
from tests.support.tasks import DOCKERFILE


def test_when_every_build_fails_the_run_stops_early_and_measures_nothing(bench):
    for number in range(12):
        bench.task(f"set/t{number:02}", dockerfile=f"{DOCKERFILE}RUN echo broken-{number}; false\n")
    done = cli("run", bench.folder / "set", "-n", 2, "--runtime", bench.runtime)
    assert done.returncode == 1
    assert (
        "oracle (scripted): not measured" in done.stdout
        and "stopped early" in done.stdout
        and "broken-0" in done.stdout
    )
    run = fairtrial.status(fairtrial.list_runs()[0].run_id)
    assert {(each.reward, each.fault) for each in run.trials} == {(None, "task")}
    assert 5 <= run.totals.finished <= 6


@pytest.mark.any_user
def test_one_broken_task_does_not_stop_the_rest(local):
    local.task("set/a-broken", dockerfile=f"{DOCKERFILE}COPY missing .\n")
    local.task("set/sound")
    run = local.run(local.folder / "set", attempts=6, concurrency=1)
    assert (run.state, run.totals.gradeable, run.totals.passed) == ("finished", 6, 6)


def test_a_build_that_takes_too_long_is_ended(bench):
    trial = bench.trial(
        bench.task(dockerfile=f"{DOCKERFILE}RUN sleep 601\n", toml="[environment]\nbuild_timeout_sec = 3")
    )
    assert (trial.reward, trial.fault) == (None, "task") and "timeout" in trial.reason


def test_a_runtime_that_does_not_start_measures_nothing_and_the_run_resumes_once_it_is_mended(local, monkeypatch):
    path = os.environ["PATH"]
    (local.folder / "bwrap").write_text("#!/bin/sh\necho 'no namespaces today'; exit 1\n")
    (local.folder / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{local.folder}:{path}")
    run = cli_json("run", local.task(), status=1)
    assert [(each["reward"], each["fault"]) for each in run["trials"]] == [(None, "infra")]
    assert "no namespaces today" in run["reason"]
    assert cli_json("doctor", status=1)["runtimes"]["local"][0]["remedy"]
    monkeypatch.setenv("PATH", path)
    assert fairtrial.resume(run["run_id"]).trials[0].reward == 1


def test_a_run_does_not_start_if_the_probe_fails(local, monkeypatch):
    monkeypatch.setattr(setup, "UNPRIVILEGED_USER", setup.ROOT)
    run = local.run(local.task(), attempts=3)
    assert (run.state, run.totals.executions) == ("stopped", 0)
    assert "isolation probe failed (not root" in run.reason


@pytest.mark.any_user
def test_retry_errors_redoes_only_what_was_not_measured_and_keeps_the_old_execution(local, monkeypatch):
    local.task("set/a")
    local.task("set/b", dockerfile=f"{DOCKERFILE}ENV FLAKY=1\n")
    build = LocalRuntime.build
    with monkeypatch.context() as patch:
        patch.setattr(
            LocalRuntime, "build", lambda self, recipe: 1 / 0 if "FLAKY" in recipe.text else build(self, recipe)
        )
        first = local.run(local.folder / "set")
    assert [(each.reward, each.fault) for each in first.trials] == [(1, None), (None, "infra")]
    assert fairtrial.resume(first.run_id).trials == first.trials
    again = fairtrial.resume(first.run_id, retry_errors=True)
    assert again.trials[0] == first.trials[0]
    assert (again.trials[1].reward, again.totals.discarded) == (1, 1)
