"""The harnesses that come with fairtrial, and one that another package adds through an entry point."""

import json
import shutil
from pathlib import Path

import pytest

import fairtrial
from fairtrial.agents.registry import BUILT_IN_AGENTS, harness_state_paths, is_harness_state_in_home, split_version
from tests.support.bench import cli
from tests.support.model import model_server
from tests.support.plugins import install_plugin
from tests.support.tasks import FIX

TOY = Path(__file__).parents[1] / "support/toy_agent"


def install_toy(folder, entry_point="toy = toy_agent:HARNESS"):
    env = install_plugin(folder, TOY / "toy_agent.py", {"fairtrial.agents": entry_point})
    shutil.copytree(TOY / "toy_cli", folder / "toy_cli")
    return env


def run_json(env, *arguments):
    result = cli(*arguments, "--json", env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.slow
def test_an_agent_from_another_package_solves_a_task_and_its_log_is_read_and_imported(local):
    env = install_toy(local.folder / "site")
    with model_server("id -u", FIX) as server:
        model = ("-m", "scripted", "--base-url", server.url)
        run = run_json(env, "run", local.task(), "-a", "toy", *model, "--runtime", "local")
    (trial,) = fairtrial.status(run["run_id"]).trials
    assert (trial.reward, trial.stop_reason, trial.usage.calls) == (1, "finished", 3)
    assert (trial.agent.name, trial.agent.version) == ("toy", "1.0.0") and trial.agent.digest
    _, first, second, last = local.steps(trial)
    assert first["observation"]["results"][0]["content"] == "61000\n"
    assert FIX.strip() in second["tool_calls"][0]["extra"]["commands"][0]
    assert last["message"] == "Done."
    assert [file.path for file in trial.submission.changed] == ["/app/calc.py"]

    log = shutil.copy(local.pull(trial) / "agent/native/session.jsonl", local.folder / "found.jsonl")
    (imported,) = fairtrial.status(run_json(env, "import", log)["run_ids"][0]).trials
    assert (imported.agent.name, imported.stop_reason, imported.activity.tool_calls) == ("toy", "finished", 2)


@pytest.mark.parametrize(
    ("entry_point", "agent", "message"),
    [
        ("toy = toy_agent:HARNESS", "nobody", "terminus-2, toy, minimal"),
        ("toy = toy_agent:HARNESS", "toy-cli", "-a toy needs a model"),
        ("codex = toy_agent:HARNESS", "codex", 'the name "codex", which another agent has'),
        ("other = toy_agent:HARNESS", "other", 'an agent class with name = "other"'),
        ("toy = toy_agent:Toy", "toy", "must be an instance of fairtrial.agents.harness.Harness"),
    ],
)
@pytest.mark.slow
def test_a_mistake_in_naming_or_declaring_a_plugin_is_bad_input(local, entry_point, agent, message):
    result = cli("run", local.task(), "-a", agent, env=install_toy(local.folder / "site", entry_point))
    assert result.returncode == 2 and message in " ".join(result.stderr.split())


def test_each_runnable_harness_is_listed_under_the_name_that_its_trials_record():
    assert [agent.name for agent in BUILT_IN_AGENTS.values()] == list(BUILT_IN_AGENTS)


def test_harbors_name_for_a_harness_is_accepted_and_an_import_only_harness_cannot_be_run():
    assert split_version("gemini-cli@1.2.3") == ("gemini", "1.2.3")
    with pytest.raises(fairtrial.InputError, match='no agent "swe-agent"'):
        split_version("swe-agent")


def test_the_state_of_every_harness_is_known_and_similar_names_are_not_state():
    state = ".claude/x .claude.json.backup .codex .gemini/tmp .config/opencode/x .local/share/mini-swe-agent/x"
    assert all(map(is_harness_state_in_home, state.split()))
    assert not any(map(is_harness_state_in_home, [".codexx", "app/.codex", ".config", ".config/other"]))
    assert harness_state_paths() == {"/tmp/opencode"}


def test_a_subscription_is_refused_for_an_agent_that_has_none(local):
    with pytest.raises(fairtrial.InputError, match="only with -a claude-code and a model from anthropic"):
        local.run(local.task(), agent="minimal", model="anthropic/claude-sonnet-4-6", subscription=True)
