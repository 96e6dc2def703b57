"""Naming agents and models, with flags or in a file."""

import pytest

from fairtrial import InputError
from fairtrial.cli.main import app
from tests.support.bench import cli, cli_json
from tests.support.model import model_server
from tests.support.tasks import FIX


@pytest.mark.slow
def test_each_agent_meets_each_model_and_a_scripted_one_runs_once(local):
    with model_server(FIX) as server:
        run = local.ask(server, agent=["minimal", "nop"], model=["a", "b"], temperature=0.25, effort="low")
    assert [(each.agent.name, each.agent.model) for each in run.trials] == [
        ("minimal", "a"),
        ("minimal", "b"),
        ("nop", None),
    ]
    settings = run.trials[0].provenance.agent.settings
    assert (settings.temperature, settings.effort) == (0.25, "low")
    sent = {(each["body"]["temperature"], each["body"]["reasoning_effort"]) for each in server.requests}
    assert sent == {(0.25, "low")}


@pytest.mark.slow
def test_a_file_describes_a_run_from_its_own_folder_and_flags_override_it(local):
    local.task()
    (local.folder / "fix.sh").write_text(FIX)
    with model_server(FIX) as server:
        text = f"""paths = ["task"]\nruntime = "local"\nattempts = 5\nbase_url = "{server.url}"
            agent = ["script:fix.sh", {{name = "minimal", model = "a", temperature = 1}}]"""
        (local.folder / "run.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
        trials = cli_json("run", "-c", local.folder / "run.toml", "-k", 1, "-m", "b")["trials"]
    assert [(each["agent"]["name"], each["reward"]) for each in trials] == [("script:fix.sh", 1), ("minimal", 1)]
    assert server.requests[0]["body"]["temperature"] == 1 and server.requests[0]["body"]["model"] == "b"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("attemps = 2", "attempts"),
        ('attempts = "two"', "attempts"),
        ("attempts = ", "not valid TOML"),
        ('[[agent]]\nmodel = "m"', "name"),
        ("", "task"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, text, message):
    (tmp_path / "run.toml").write_text(text)
    done = cli("run", "-c", tmp_path / "run.toml")
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-a claude", "claude-code"),
        ("-a codex@latest -m gpt-5.5", "exact version"),
        ("-a codex", "needs a model"),
        ("-a codex -m gpt-5.5", "OPENAI_API_KEY is not set"),
        ("-a minimal@1.0.0", "leave out the @"),
        ("-m gpt-5.5", "calls no model"),
        ("-a nowhere:Agent", "cannot be loaded"),
        ("-a json:JSONDecoder", "run(context)"),
        ("-a minimal -m m --base-url http://127.0.0.1:1 --effort great", "effort"),
        ("-a minimal -m m --base-url http://127.0.0.1:1 --temperature nan", "temperature"),
        ("-a minimal -m m --base-url http://127.0.0.1:1 --max-cost 0", "above 0"),
        ("-a minimal -m m --base-url http://127.0.0.1:1 --subscription", "only with -a claude-code"),
    ],
)
def test_a_bad_lineup_is_refused_before_anything_is_installed(local, flags, message):
    with pytest.raises(InputError) as refusal:
        app(["run", str(local.task()), *flags.split()], standalone_mode=False)
    assert message in str(refusal.value)
