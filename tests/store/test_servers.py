"""PostgreSQL and S3: wrong settings, odd text, and connections that break at the worst moment."""

import json
import os
import re
from contextlib import closing

import pytest
from sqlalchemy import make_url

import fairtrial
from tests.support.bench import cli, database, eventually, is_running, run_id_of, started, unique_sleep
from tests.support.servers import PASSWORD, S3_PORT, Relay
from tests.support.tasks import FIX

pytestmark = pytest.mark.served


@pytest.fixture
def relay(monkeypatch):
    """Between the store and its database, for the processes that the test starts."""
    url = make_url(os.environ["FAIRTRIAL_DATABASE_URL"])
    with closing(Relay(url.port)) as relay:
        relay.env = {**os.environ, "FAIRTRIAL_DATABASE_URL": url.set(port=relay.port).render_as_string(False)}
        yield relay


def test_each_wrong_setting_is_named_at_once_and_no_password_is_shown(local):
    url, task = os.environ["FAIRTRIAL_DATABASE_URL"], local.task()
    wrong = [
        ("FAIRTRIAL_DATABASE_URL", url.replace(PASSWORD, f"{PASSWORD}2"), "password authentication failed"),
        ("FAIRTRIAL_DATABASE_URL", re.sub(r":\d+/", ":1/", url), "Connection refused"),
        ("FAIRTRIAL_DATABASE_URL", url.replace(PASSWORD, f"a@{PASSWORD}"), "percent-encoded"),
        ("FAIRTRIAL_DATABASE_URL", url.replace("postgresql", "mysql"), "must look like"),
        ("FAIRTRIAL_ARTIFACTS_URL", f"s3://key:{PASSWORD}@bucket", "must look like"),
        ("AWS_SECRET_ACCESS_KEY", PASSWORD, "the artifacts in s3://results/"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1", "Could not connect"),
    ]
    for name, value, cause in wrong:
        done = cli("run", task, env={**os.environ, name: value})
        assert done.returncode == 2 and cause in done.stderr and not re.search(f"{PASSWORD}|Traceback", done.stderr), (
            done.stderr
        )
    assert fairtrial.list_runs() == []


def test_the_stores_credentials_cannot_be_passed_to_an_agent(local):
    for name in ("FAIRTRIAL_DATABASE_URL", "AWS_SECRET_ACCESS_KEY"):
        with pytest.raises(fairtrial.InputError, match="or the store's"):
            local.run(local.task(toml=f'[environment.env]\nX = "${{{name}}}"'), pass_env=[name])


def test_text_that_postgresql_dislikes_is_kept(local):
    trial = local.trial(local.task(), r"printf 'a\0b\xff'; touch $'\xff'; exit 1")
    assert "a\0b" in trial.stop_detail and trial.submission.changed[0].path == "/app/\\udcff"
    assert trial.started_at.utcoffset().total_seconds() == 0
    with pytest.raises(fairtrial.InputError):
        fairtrial.status("a\0b")


def test_a_commit_whose_reply_is_lost_is_not_made_twice(local, relay):
    fairtrial.setup()
    relay.drops = lambda data, is_reply: is_reply and b"COMMIT" in data and next(turns)
    turns = iter([True, False] * 1000)
    done = cli("run", local.task(), "-k", 3, "-n", 1, "--runtime", "local", "--json", env=relay.env)
    run = json.loads(done.stdout)
    assert (run["totals"]["passed"], run["totals"]["discarded"]) == (3, 0) and relay.dropped > 9
    with database() as connection:
        events = [each["kind"] for each in connection.exec_driver_sql("SELECT body FROM run_events").scalars()]
    assert sorted(events) == ["finished", "started", "warning"]


def test_a_driver_that_was_cut_off_gives_way_to_the_one_that_took_over(local, relay):
    sleep = unique_sleep()
    with started("run", local.task(solve=sleep), "--runtime", "local", env=relay.env) as first:
        run_id = run_id_of(first)
        eventually(lambda: is_running(sleep))
        relay.drops = lambda *_: True
        eventually(lambda: fairtrial.status(run_id).state == "interrupted")
        with started("resume", run_id):
            eventually(
                lambda: (
                    fairtrial.status(run_id).trials[0].state == "running" and fairtrial.status(run_id).totals.discarded
                )
            )
            relay.drops = lambda *_: False
            assert first.wait(60) == 1 and "took" in first.stderr.read()
            run = fairtrial.status(run_id)
            assert (run.state, run.trials[0].state, run.totals.discarded) == ("running", "running", 1)


def test_an_outage_past_the_patience_stops_the_run_and_scores_nothing(local, monkeypatch):
    with closing(Relay(S3_PORT)) as bucket:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{bucket.port}")
        monkeypatch.setenv("FAIRTRIAL_PATIENCE_SEC", "1")

        def cut_after_the_first(now):
            bucket.drops = lambda *_: now.finished > 0

        with pytest.raises(fairtrial.FairtrialError, match=r"the artifacts in s3://.* cannot be used"):
            local.run(local.task(solve=f"date +%N\n{FIX}"), attempts=3, concurrency=1, on_progress=cut_after_the_first)
        (stopped,) = fairtrial.list_runs()
        assert (stopped.state, stopped.totals.finished) == ("stopped", 1)
        bucket.drops = lambda *_: False
        assert [each.reward for each in fairtrial.resume(stopped.run_id).trials] == [1, 1, 1]
