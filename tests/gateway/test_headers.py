"""The agent's headers that reach the provider, and those that the user adds."""

import json

import pytest

import fairtrial
from fairtrial.gateway.stream_redactor import StreamRedactor
from fairtrial.runs.runfile import read_run_file
from tests.support.audited import imported, step, told, verdict
from tests.support.bench import cli, cli_json
from tests.support.model import Error, model_server
from tests.support.tasks import FIX

WORKSPACE = "wrkspc_made_up_0123456789"


def test_an_agent_clis_headers_are_passed_on_but_none_that_steers_a_proxy(connect):
    server, caller = connect("responses", Error(400, headers={"x-codex-turn-state": "a", "set-cookie": "b"}))
    passed = {"X-Codex-Turn-State": "a", "x-openai-internal-codex-responses-lite": "true", "thread-id": "7"}
    dropped = {"x-portkey-provider": "a", "x-litellm-api-key": "b", "openai-project": "c", "x-stainless-timeout": "1"}
    with caller.send(headers=passed | dropped) as response:
        assert (response.getheader("x-codex-turn-state"), response.getheader("set-cookie")) == ("a", None)
    received = server.requests[0]["headers"]
    assert {name: received[name.lower()] for name in passed} == passed
    assert not received.keys() & dropped.keys()


def test_the_users_headers_win_over_the_agents_and_are_redacted_from_an_error(connect):
    headers = (("anthropic-beta", "mine"), ("authorization", "Bearer short-token"), ("x-app", "platform"))
    server, caller = connect("messages", Error(400, "short-token of platform is wrong"), headers=headers)
    status, text = caller.call(headers={"anthropic-beta": "its-own", "x-app": "cli"})
    received = server.requests[0]["headers"]
    assert [received[name] for name, _ in headers] == ["its-own,mine", "Bearer short-token", "platform"]
    assert status == 400 and "[redacted] of [redacted] is wrong" in text
    assert "short-token" not in json.dumps(caller.ledger())


def test_a_reply_that_happens_to_hold_a_short_value_is_not_changed(connect):
    server, caller = connect("chat", headers=(("x-title", "terminal-bench"), ("x-workspace", WORKSPACE)))
    server.writes = lambda _: f"cd terminal-bench; {WORKSPACE}"
    assert "cd terminal-bench; [redacted]" in caller.call(stream=True)[1]


def test_secrets_are_redacted_wherever_a_stream_is_split():
    stream = b"a first-secret, a second-secret, a first-sec"
    for cut in range(len(stream)):
        redactor = StreamRedactor(["first-secret", "second-secret"], 6)
        passed_on = redactor.feed(stream[:cut]) + redactor.feed(stream[cut:], is_last=True)
        assert passed_on == b"a [redacted], a [redacted], a first-sec"


@pytest.mark.slow
def test_a_header_is_recorded_by_name_and_given_again_to_resume(local, monkeypatch):
    monkeypatch.setenv("PROXY_TOKEN", "made-up-proxy-token")
    flags = ["--header", f"Anthropic-Workspace-Id: {WORKSPACE}", "--header", "x-proxy=Bearer ${PROXY_TOKEN}"]
    flags += ["-a", "minimal", "-m", "scripted", "--runtime", "local", "--ungated", "--no-challenge"]
    with model_server("env", FIX, first=[Error(401, f"{WORKSPACE} is closed")]) as server:
        run_id = cli_json("run", local.task(), "--base-url", server.url, *flags, status=1)["run_id"]
        with pytest.raises(fairtrial.InputError, match="add --header 'anthropic-workspace-id: VALUE'"):
            fairtrial.resume(run_id, retry_errors=True)
        with pytest.raises(fairtrial.InputError, match="the run has no such header"):
            fairtrial.resume(run_id, headers={"x-new": "1"})
        (trial,) = fairtrial.resume(run_id, retry_errors=True, headers={"anthropic-workspace-id": WORKSPACE}).trials
    assert (trial.reward, trial.agent.headers) == (1, ("anthropic-workspace-id", "x-proxy"))
    sent = {(call["headers"]["anthropic-workspace-id"], call["headers"]["x-proxy"]) for call in server.requests}
    assert sent == {(WORKSPACE, "Bearer made-up-proxy-token")}
    assert WORKSPACE not in json.dumps(server.requests[-1]["body"])
    stored = local.stored_bytes()
    assert WORKSPACE.encode() not in stored and b"made-up-proxy-token" not in stored


def test_the_judge_sends_the_users_headers(tmp_path, ready_store):
    run_id = imported(tmp_path, {"steps": [told("Make add add."), step("true", "done")]})
    with model_server(writes=verdict) as server:
        fairtrial.audit(run_id, judge="scripted", base_url=server.url, headers={"X-Team": "evals"})
    assert {call["headers"]["x-team"] for call in server.requests} == {"evals"}


def test_a_run_files_headers_and_the_flags_add_up(tmp_path):
    path = tmp_path / "run.toml"
    path.write_text('headers = {a = "1", b = "2"}\n[[agent]]\nname = "minimal"\nheaders = {b = "3", c = "4"}')
    options = read_run_file(path, {"headers": {"b": "flag"}})
    assert (options["headers"], options["agent"][0]["headers"]) == ({"a": "1", "b": "flag"}, {"c": "4"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"headers": {"s3cret value": "a"}}, "NAME is a header's name"),
        ({"headers": {"x-a": " "}}, "has no value"),
        ({"headers": {"x-a": "s3cret\r\nx-b: 1"}}, "no line break"),
        ({"headers": {"x-a": "${UNSET}"}}, "needs the variable UNSET"),
        ({"headers": {"x-a": "${UNSET:-s3cret}"}}, "only the name of an environment variable"),
        ({"headers": {"Content-Length": "1"}}, "sets that header itself"),
        ({"headers": ["x-a: s3cret"]}, "headers: .* dictionary"),
        ({"headers": {"x-a": WORKSPACE}, "agent_env": {"ID": WORKSPACE}}, "into the agent's sandbox"),
        ({"agent": [{"name": "minimal", "model": name, "headers": {"x-a": name}} for name in "ab"]}, "has two values"),
    ],
)
def test_a_header_that_cannot_be_used_is_refused_without_quoting_its_value(local, options, message):
    with pytest.raises(fairtrial.InputError, match=message) as raised:
        local.run(local.task(), **{"agent": "minimal", "model": "m", "base_url": "http://127.0.0.1:1", **options})
    assert "s3cret" not in str(raised.value)


def test_a_header_flag_without_a_name_is_not_echoed():
    done = cli("run", "task", "--header", "s3cret")
    assert done.returncode == 2 and "NAME: VALUE" in done.stderr and "s3cret" not in done.stderr
