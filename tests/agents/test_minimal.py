"""Our own agent, against a scripted model over real HTTP, and the gate before it."""

import json

import pytest

import fairtrial
from fairtrial.agents.providers import find_endpoint
from fairtrial.records.run import AgentSpec
from fairtrial.trial.controls import Controls
from tests.support.bench import cli_json
from tests.support.model import model_server
from tests.support.tasks import FIX

SOLVE = {"command": FIX}
KEY = "made-up key of no known shape"


def ask(bench, task, server, **options):
    return bench.run(task, **{"agent": "minimal", "model": "scripted", "base_url": server.url, **options})


def test_it_solves_a_task_and_leaves_a_transcript_with_usage(bench):
    with model_server({"command": "cat calc.py; id -u"}, SOLVE) as server:
        (trial,) = ask(bench, bench.task(), server).trials
    assert (trial.reward, trial.stop_reason, trial.provenance.gate, trial.agent.scripted) == (
        1,
        "finished",
        "passed",
        False,
    )
    assert trial.usage.model_dump() == {
        "calls": 3,
        "input_tokens": 300,
        "cached_tokens": 120,
        "output_tokens": 60,
        "cost_usd": None,
    }
    assert "a - b\n61000\n" in server.requests[1]["body"]["messages"][-1]["content"]
    steps = json.loads((bench.pull(trial) / "agent/trajectory.json").read_text())["steps"]
    assert [each["source"] for each in steps] == ["system", "user", "agent", "agent", "agent"]
    assert steps[3]["tool_calls"][0]["arguments"] == SOLVE
    assert steps[3]["observation"]["results"][0]["source_call_id"] == steps[3]["tool_calls"][0]["tool_call_id"]


@pytest.mark.parametrize(
    ("model", "variable", "path"),
    [
        ("openai/scripted", "OPENAI_API_KEY", "/chat/completions"),
        ("anthropic/scripted", "ANTHROPIC_API_KEY", "/v1/messages"),
        ("gemini/scripted", "GEMINI_API_KEY", "scripted:generateContent"),
    ],
)
def test_each_protocol_gets_the_key_and_nothing_stored_has_it(local, monkeypatch, model, variable, path):
    monkeypatch.setenv(variable, KEY)
    with model_server({"command": "env; cat /proc/*/environ"}, SOLVE) as server:
        (trial,) = ask(local, local.task(), server, model=model).trials
    assert (trial.reward, trial.usage.input_tokens, trial.usage.cached_tokens) == (1, 300, 120), trial.reason
    assert path in server.requests[0]["path"] and KEY in str(server.requests[0]["headers"])
    assert KEY not in str([each["body"] for each in server.requests])
    assert not any(KEY.encode() in each.read_bytes() for each in (local.folder / "store").rglob("*") if each.is_file())


def test_a_malformed_call_is_answered_and_the_loop_goes_on(local):
    with model_server("{not json", {"cmd": "ls"}, {"command": "echo \0"}, SOLVE) as server:
        assert ask(local, local.task(), server).trials[0].reward == 1


@pytest.mark.parametrize(
    ("then", "options", "stop_reason"),
    [
        ({"command": "true"}, {"max_turns": 2}, "budget"),
        ({"command": "sleep 600"}, {}, "timeout"),
        (..., {}, "timeout"),
        ((400, {"code": "context_length_exceeded", "message": "maximum context length is 8 tokens"}), {}, "budget"),
    ],
)
def test_an_agent_that_runs_out_is_still_graded(local, then, options, stop_reason):
    with model_server(SOLVE, then, then) as server:
        (trial,) = ask(local, local.task(toml="[agent]\ntimeout_sec = 5"), server, **options).trials
    assert (trial.reward, trial.stop_reason, trial.fault) == (1, stop_reason, None)


def test_a_provider_failure_is_not_scored_and_the_steps_so_far_are_kept(local):
    with model_server({"command": "true"}, (500, {"message": "down"})) as server:
        (trial,) = ask(local, local.task(), server).trials
    assert (trial.reward, trial.fault, trial.usage.calls) == (None, "provider", 1)
    assert "agent/trajectory.json" in trial.files


def test_a_bad_key_stops_the_run_and_is_not_repeated_in_the_message(local, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    with model_server((401, {"message": f"bad key {KEY}"})) as server:
        run = ask(local, local.task(), server, api_key_name="MY_KEY", attempts=4, concurrency=1)
    assert (run.state, len(server.requests)) == ("stopped", 1)
    assert "[redacted]" in run.reason and KEY not in run.model_dump_json()


@pytest.mark.parametrize(
    ("parts", "cause"), [({"solve": "true"}, "the oracle scores 0"), ({"check": "true"}, "the no-op scores 1")]
)
def test_no_model_is_called_on_a_task_that_fails_its_gate_unless_ungated(local, parts, cause):
    task = local.task(**parts)
    with model_server(SOLVE) as server:
        arguments = ("run", task, "-a", "minimal", "-m", "scripted", "--base-url", server.url, "--runtime", "local")
        (trial,) = cli_json(*arguments, status=1)["trials"]
        assert (trial["reward"], trial["fault"], server.requests) == (None, "task", [])
        assert cause in trial["reason"]
        (trial,) = ask(local, task, server, ungated=True).trials
    assert (trial.reward, trial.provenance.gate) == (1, "ungated")


def test_a_task_with_no_oracle_runs_with_a_warning(local):
    with model_server(SOLVE) as server:
        run = ask(local, local.task(solve=None), server)
    assert (run.trials[0].reward, run.trials[0].provenance.gate) == (1, "no_oracle")
    assert any("nothing shows that it can be passed" in each for each in run.warnings)


def test_the_gate_is_cached_by_content_and_posture(local, monkeypatch):
    ran, original, task = [], Controls._run, local.task()
    monkeypatch.setattr(Controls, "_run", lambda self, stage, role: ran.append(role) or original(self, stage, role))
    with model_server(SOLVE) as server:
        counts = []
        for change in ("first", "nothing", "posture", "content"):
            if change == "content":
                (task / "instruction.md").write_text("Reworded.")
            ask(local, task, server, attempts=2, allow=["root"] if change == "posture" else [])
            counts.append(len(ran))
    assert counts == [2, 2, 4, 6]


def test_auto_spends_no_model_call_on_a_substitute_image(local):
    with model_server(SOLVE) as server:
        (trial,) = ask(local, local.task(), server, runtime="auto").trials
    assert (trial.reward, server.requests) == (None, []) and "--runtime local" in trial.reason


@pytest.mark.parametrize(
    ("spec", "provider", "model"),
    [
        ({"model": "claude-sonnet-4-6"}, "anthropic", "claude-sonnet-4-6"),
        ({"model": "openrouter/qwen/qwen3"}, "openrouter", "qwen/qwen3"),
        ({"model": "anthropic/claude", "provider": "openrouter"}, "openrouter", "anthropic/claude"),
        ({"model": "Qwen/Qwen3-8B", "base_url": "http://127.0.0.1:1/v1"}, "openai", "Qwen/Qwen3-8B"),
        ({"model": "deepseek/deepseek-chat"}, "deepseek", "deepseek-chat"),
    ],
)
def test_the_provider_comes_from_the_flags_or_the_models_name(monkeypatch, spec, provider, model):
    for name in ("ANTHROPIC", "OPENROUTER", "DEEPSEEK"):
        monkeypatch.setenv(f"{name}_API_KEY", "made-up")
    endpoint = find_endpoint(AgentSpec(name="minimal", **spec))
    assert (endpoint.provider, endpoint.model) == (provider, model)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({}, "needs a model"),
        ({"model": "mystery"}, "which provider"),
        ({"model": "nonesuch/x"}, "nonesuch cannot be used"),
        ({"model": "openai/x"}, "OPENAI_API_KEY is not set"),
        ({"model": "x", "base_url": "localhost:80"}, "http or https"),
        ({"model": "x", "base_url": "http://me:pw@localhost"}, "cannot hold a password"),
    ],
)
def test_a_model_that_cannot_be_reached_is_bad_input(spec, message):
    with pytest.raises(fairtrial.InputError, match=message):
        find_endpoint(AgentSpec(name="minimal", **spec))
