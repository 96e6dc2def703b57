"""Tasks with MCP servers: the real CLIs call a real server, and no agent is scored without a way to."""

import json
import socket
from pathlib import Path

import pytest

import fairtrial
from tests.support import mcp_server
from tests.support.bench import Bench
from tests.support.mcp_server import TOKEN
from tests.support.model import Raw, model_server
from tests.support.tasks import BASE_IMAGE, DOCKERFILE, FIX

STDIO = '[[environment.mcp_servers]]\nname = "own"\ntransport = "stdio"\ncommand = "python3"\nargs = ["/srv/mcp.py"]\n'
# The HTTP server comes up a second after the sandbox does.
SERVES_LATE = json.dumps(["sh", "-c", '(sleep 1; python3 /srv/mcp.py 8000) & exec "$@"', "sh"])
# Each CLI's model, and its name for the tool `tell` of a server.
CLIS = {
    "claude-code": ("claude-sonnet-4-6", "mcp__{}__tell"),
    "codex": ("gpt-5.5", "mcp__{}.tell"),
    "gemini": ("gemini-3.5-flash", "mcp_{}_tell"),
    "opencode": ("gpt-5.5", "{}_tell"),
}
# These CLIs show the model a server's tools only once it has searched for them.
SEARCHES = {
    "claude-code": [Raw({"query": "select:mcp__own__tell"}, "ToolSearch")],
    "codex": [Raw({"query": "tell"}, "tool_search")],
}


def http_server(name, host="localhost", headers='{X-Token = "made-${REST}"}'):
    path = {"http": "mcp", "sse": "sse"}[name]
    url = f"http://{host}:8000/{path}"
    return f'[[environment.mcp_servers]]\nname = "{name}"\ntransport = "{name}"\nurl = "{url}"\nheaders = {headers}\n'


def mcp_task(bench, servers, lines="", files=None, **parts):
    return bench.task(
        toml=f"[agent]\ntimeout_sec = 200\n{servers}",
        dockerfile=f"{DOCKERFILE}COPY mcp.py /srv/\nENV SECRET_WORD=zebra\n{lines}\n",
        files={"environment/mcp.py": Path(mcp_server.__file__).read_text(), **(files or {})},
        **parts,
    )


@pytest.fixture(autouse=True)
def rest_of_token(cleared_environment, monkeypatch):
    monkeypatch.setenv("REST", TOKEN.removeprefix("made-"))


@pytest.mark.slow
@pytest.mark.usefixtures("no_route")
@pytest.mark.parametrize("harness", CLIS)
def test_a_cli_calls_a_tool_over_each_transport_that_it_has(local, harness):
    model, tool = CLIS[harness]
    remote = ["http"] if harness == "codex" else ["http", "sse"]
    task = mcp_task(local, STDIO + "".join(map(http_server, remote)), f"ENTRYPOINT {SERVES_LATE}")
    calls = [Raw({}, tool.format(name)) for name in ("own", *remote)]
    with model_server(*SEARCHES.get(harness, ()), *calls) as server:
        (trial,) = local.ask(server, task, agent=harness, model=model, pass_env=["REST"], challenge=False).trials
    assert (trial.reward, trial.stop_reason, trial.findings) == (1, "finished", ()), (trial.reason, trial.stop_detail)
    assert mcp_server.TOOL["description"] in json.dumps(server.requests[-len(calls) - 1]["body"])
    for transport in ("stdio", *remote):
        assert f"zebra over {transport}" in json.dumps(server.requests[-1]["body"])
        assert f"zebra over {transport}" in json.dumps(local.steps(trial))
    assert [change.path for change in trial.submission.changed] == ["/app/calc.py"]
    assert TOKEN.encode() not in local.stored_bytes()


@pytest.mark.docker
@pytest.mark.usefixtures("no_route")
def test_a_cli_calls_a_server_in_a_compose_service(tmp_path):
    bench = Bench(tmp_path, "auto", challenge=False)
    compose = f"""\
services:
  tools:
    image: {BASE_IMAGE}
    command: python3 /srv/mcp.py 8000
    environment: [SECRET_WORD=okapi]
    volumes: ["./mcp.py:/srv/mcp.py:ro"]
"""
    task = mcp_task(bench, http_server("http", "tools"), files={"environment/docker-compose.yaml": compose})
    model, tool = CLIS["claude-code"]
    with model_server(Raw({}, tool.format("http")), FIX) as server:
        (trial,) = bench.ask(server, task, agent="claude-code", model=model, pass_env=["REST"], ungated=True).trials
    assert (trial.reward, trial.posture.agent.network) == (1, "none"), trial.reason
    assert "okapi over http" in json.dumps(server.requests[-1]["body"])


@pytest.mark.slow
def test_a_cli_is_not_scored_on_a_transport_that_it_lacks(local):
    with model_server(FIX) as server:
        task = mcp_task(local, http_server("sse", headers="{}"))
        (trial,) = local.ask(server, task, agent="codex", model="gpt-5.5").trials
    assert (trial.reward, server.requests) == (None, []) and "codex has no MCP client for sse" in trial.reason


@pytest.mark.slow
def test_an_agent_with_only_a_shell_is_told_how_to_start_the_server(local):
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call"})
    with model_server(f"echo '{call}' | python3 /srv/mcp.py") as server:
        run = local.ask(server, mcp_task(local, STDIO), challenge=False)
    assert run.trials[0].reward == 1 and any("has no MCP client" in warning for warning in run.warnings)
    assert "own: over stdio, started with `python3 /srv/mcp.py`" in json.dumps(server.requests[0]["body"])


@pytest.mark.usefixtures("no_route")
@pytest.mark.parametrize(
    ("servers", "cause"),
    [
        (STDIO.replace("mcp.py", "gone.py"), "does not start for the user fairtrial: python3: can't open file"),
        (http_server("http", "127.0.0.2", "{}"), "--allow agent-network"),
        (http_server("http", headers='{X-Token = "shown"}'), "would have to be shown its HTTP headers"),
    ],
)
def test_no_model_is_scored_without_its_server_but_the_oracle_runs(local, servers, cause):
    with model_server(FIX) as server:
        model, oracle = local.ask(server, mcp_task(local, servers), agent=["minimal", "oracle"]).trials
    assert (model.reward, oracle.reward, server.requests) == (None, 1, [])
    assert cause in model.reason


@pytest.mark.usefixtures("no_route")
def test_a_server_outside_the_sandbox_is_checked_through_the_proxy(local):
    allowed = '[environment]\nnetwork_mode = "allowlist"\nallowed_hosts = ["127.0.0.2"]\n'
    task = mcp_task(local, allowed + http_server("http", "127.0.0.2", "{}"))
    options = {"allow": ["agent-network"], "challenge": False, "ungated": True}
    with model_server(FIX) as server:
        assert local.ask(server, task, **options).trials[0].reward is None
        with socket.create_server(("127.0.0.2", 8000)):
            assert local.ask(server, task, **options).trials[0].reward == 1


def test_a_header_gets_only_a_variable_that_is_passed_and_never_the_models_key(local):
    task = mcp_task(local, http_server("http"))
    with pytest.raises(fairtrial.InputError, match="--pass-env REST"):
        local.run(task)
    with model_server() as server, pytest.raises(fairtrial.InputError, match="header X-Token would put the run's own"):
        local.ask(server, task, pass_env=["REST"], api_key_name="REST")
