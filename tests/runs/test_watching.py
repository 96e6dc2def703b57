"""`status TRIAL --watch` shows another process's trial as it runs, and slow work says what it is doing."""

import json
import logging
import os
import re
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

import fairtrial
from fairtrial import activity
from fairtrial.agents.live import LiveLog
from fairtrial.api.runs import watch_trial
from fairtrial.runs import live_feeds, watching
from fairtrial.runs.live_events import LiveEventReader, LiveSource
from fairtrial.trial.redaction import SecretRedactor
from tests.support import wire
from tests.support.bench import cli, eventually, run_id_of, started, unique_sleep
from tests.support.model import model_server
from tests.support.tasks import DOCKERFILE, FIX
from tests.support.terminal import on_terminal

SECRET = "first half of a secret\nsecond half of it"


def end(command):
    """End the process of a command that the test made up, if it has started."""
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if file.read_bytes() == command.replace(" ", "\0").encode() + b"\0":
                os.kill(int(file.parent.name), signal.SIGTERM)
                return True
    return False


def running_trial(run_id):
    return eventually(lambda: [trial for trial in fairtrial.status(run_id).trials if trial.state == "running"])[0]


@pytest.mark.slow
def test_a_scripts_output_comes_while_it_runs_redacted_and_harmless_and_then_the_result(bench, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    task = bench.task(toml='[environment.env]\nTOKEN = "${TOKEN}"')
    sleep = unique_sleep()
    slowly = 'printf %s "${TOKEN:0:9}"; sleep 0.6; echo "${TOKEN:9}"'
    agent = bench.script(f"{slowly}\nprintf '\\033]0;x\\007\\033[31mred\\n'\n{sleep}\n{FIX}printf unfinished; exit 4")
    flags = ("--runtime", bench.runtime, "--pass-env", "TOKEN", "--no-challenge")
    with started("run", task, "-a", agent, *flags) as run:
        run_id = run_id_of(run)
        running_trial(run_id)
        (command,) = re.findall(r"`fairtrial (status trial-\w+ --watch)`", cli("status", run_id).stdout)
        with started(*command.split()) as watcher:
            shown = ""
            while not shown.endswith("x07red\n"):
                shown += watcher.stdout.readline() or pytest.fail(shown)
            eventually(lambda: end(sleep))
            rest = watcher.stdout.read()
            assert watcher.wait() == 0
        assert run.wait() == 0
    assert "* the agent starts\n$ #!/bin/bash\n> printf" in shown
    assert shown.endswith("  [redacted]\n  \\x1b]0;x\\x07red\n")
    assert "half" not in shown + rest and "\x1b" not in shown + rest
    assert "  unfinished\n* exit code 4\n* the agent has ended (crashed)" in rest and re.search(r"reward +1", rest)
    assert list((bench.folder / "store/watchers").iterdir()) == []


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_models_commands_are_shown_and_from_another_machine_its_calls_are_counted(local, monkeypatch, is_elsewhere):
    sleep = unique_sleep()
    events = []
    if is_elsewhere:
        monkeypatch.setattr(watching, "LiveFeed", lambda _, trial_id: live_feeds.LiveFeed(local.folder, trial_id))
        monkeypatch.setattr(watching, "_FEED_WAIT_SEC", 0)

    def on_event(event):
        events.append((event.kind, event.text))
        if event.text.startswith((sleep, "2 model calls")):
            eventually(lambda: end(sleep))

    with model_server("echo seen-$((6 * 7))", f"{sleep}; {FIX}") as server:
        run = threading.Thread(target=local.ask, args=(server,), kwargs={"ungated": True, "challenge": False})
        run.start()
        run_id = eventually(fairtrial.list_runs)[0].run_id
        trial = watch_trial(fairtrial.status(run_id).trials[0].trial_id, on_event)
        run.join()
    assert trial.reward == 1
    if is_elsewhere:
        assert {kind for kind, _ in events} == {"note"} and any("another machine" in text for _, text in events)
    else:
        shown = [event for event in events if event[0] != "note"]
        assert shown[:2] == [("command", "echo seen-$((6 * 7)) # step-1"), ("output", "seen-42\n")]
        assert shown[-1] == ("message", "Done.")


@pytest.mark.slow
def test_watching_a_trial_that_will_not_run_ends_at_once(local):
    with started("run", local.task(), "-a", local.script(unique_sleep()), "--runtime", "local") as run:
        trial = running_trial(run_id_of(run))
        assert "--watch` follows it" in cli("shell", trial.trial_id).stderr
        fairtrial.cancel(trial.run_id)
    done = cli("status", trial.trial_id, "--watch", "--json")
    assert done.returncode == 1 and json.loads(done.stdout)["stop_reason"] == "cancelled"


def test_after_skipped_output_the_rest_of_a_line_is_not_shown_and_the_log_stays_small():
    log = LiveLog()
    reader = LiveEventReader(LiveSource(log, None), SecretRedactor(["made-up-secret"]))
    log.add("command", "echo made-up-secret")
    log.add("output", b"a made\x1b[1m-up-secret\nmade-u", 0)
    log.add("output", b"up-secret\nnext\n", 9000)
    texts = [event.text for event in reader.read()]
    assert texts == ["echo [redacted]", "a [redacted]\n", "some output is left out", "next\n"]
    for number in range(1000):
        log.add("output", b"x" * 50_000, number * 50_000)
    assert sum(len(entry.content) for entry in log.entries_from(0)) < 400_000


HISTORIES = {
    "/v1/chat/completions": {"messages": [{"role": "assistant"}, {"role": "tool", "content": "result"}]},
    "/v1/messages": {
        "messages": [
            {"role": "assistant"},
            {"content": [{"type": "tool_result", "content": [{"text": "result"}]}, {"type": "text", "text": "hint"}]},
        ]
    },
    "/v1/responses": {"input": [{"type": "function_call"}, {"type": "function_call_output", "output": "result"}]},
    "/v1beta/models/m:generateContent": {
        "contents": [{"role": "model"}, {"parts": [{"functionResponse": {"response": {"output": "result"}}}]}]
    },
}


@pytest.mark.parametrize("path", HISTORIES)
def test_a_ledger_shows_results_commands_and_words_in_every_protocol_whole_or_streamed(tmp_path, path):
    replies = [
        wire.Reply("m", 1, "", "bash", {"command": "ls"}),
        wire.Reply("m", 2, "", "read", {"file": "a"}),
        wire.Reply("m", 3),
    ]
    with (tmp_path / "ledger").open("w") as ledger:
        for reply in replies:
            whole, events = wire.for_path(path)(reply)
            for response in (json.dumps(whole), "".join(events)):
                call = {"path": path, "outcome": "ok", "request": HISTORIES[path], "response": response}
                print(json.dumps(call), file=ledger)
        odd = {"messages": 1, "input": "a", "contents": [None], "choices": [{"delta": 3}], "content": [{"text": 1}]}
        print(json.dumps({**call, "request": odd, "response": json.dumps(odd)}), file=ledger)
        ledger.write('{"path": "half writ')
    events = LiveEventReader(LiveSource(LiveLog(), tmp_path / "ledger"), SecretRedactor([])).read()
    assert [event.text for event in events[::2]] == ["result"] * 6
    assert [event.text for event in events[1::2]] == ["ls"] * 2 + ['read {"file": "a"}'] * 2 + ["Done."] * 2


@pytest.mark.slow
def test_a_terminal_shows_the_build_step_and_then_the_running_trial(bench):
    build, work = unique_sleep(), unique_sleep()
    task = bench.task(dockerfile=f"{DOCKERFILE}RUN {build} || true\n")
    with on_terminal("run", task, "-a", bench.script(work), "--runtime", bench.runtime) as terminal:
        terminal.expect(r"task: building: step 4 of 4, RUN sleep")
        eventually(lambda: end(build))
        trial_id = terminal.expect(r"task: (trial-\w+), script:")[1]
        assert fairtrial.status(trial_id).state == "running"
        terminal.type("\x03")
        terminal.expect("Cancelled")


def test_without_a_terminal_only_slow_work_is_logged(monkeypatch, caplog):
    monkeypatch.setattr(activity, "_LINE_INTERVAL_SEC", 0.2)
    monkeypatch.setattr(activity, "_POLL_SEC", 0.01)
    with caplog.at_level(logging.INFO, "fairtrial"), activity.logging_activities():
        with activity.doing("quick"):
            pass
        with activity.doing("hidden", is_logged=False), activity.doing("a: gate"), activity.doing("a: oracle"):
            eventually(lambda: caplog.messages)
            time.sleep(0.3)
    assert [message.partition(" (")[0] for message in caplog.messages] == ["a: gate: oracle"]
    assert activity.current_activities(0) == []
