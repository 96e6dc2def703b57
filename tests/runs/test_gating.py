"""What must hold before a model is called."""

import pytest

from fairtrial.trial.controls import Controls
from tests.support.bench import cli_json
from tests.support.model import model_server
from tests.support.tasks import FIX


@pytest.mark.parametrize(
    ("parts", "cause"), [({"solve": "true"}, "the oracle scores 0"), ({"check": "true"}, "the no-op scores 1")]
)
@pytest.mark.slow
def test_no_model_is_called_on_a_task_that_fails_its_gate_unless_ungated(local, parts, cause):
    task = local.task(**parts)
    with model_server(FIX) as server:
        arguments = ("run", task, "-a", "minimal", "-m", "scripted", "--base-url", server.url, "--runtime", "local")
        (trial,) = cli_json(*arguments, status=1)["trials"]
        assert (trial["reward"], trial["fault"], server.requests) == (None, "task", [])
        assert cause in trial["reason"]
        (trial,) = local.ask(server, task, ungated=True).trials
    assert (trial.reward, trial.provenance.gate) == (1, "ungated")


def test_a_task_with_no_oracle_runs_with_a_warning(local):
    with model_server(FIX) as server:
        run = local.ask(server, local.task(solve=None))
    assert (run.trials[0].reward, run.trials[0].provenance.gate) == (1, "no_oracle")
    assert any("nothing shows that it can be passed" in each for each in run.warnings)


@pytest.mark.slow
def test_the_gate_is_cached_by_content_and_posture(local, monkeypatch):
    ran, original, task = [], Controls._run, local.task()
    monkeypatch.setattr(
        Controls, "_run", lambda self, setup, role, **key: ran.append(role) or original(self, setup, role, **key)
    )
    with model_server(FIX) as server:
        counts = []
        for change in ("first", "nothing", "posture", "content"):
            if change == "content":
                (task / "instruction.md").write_text("Reworded.")
            local.ask(server, task, attempts=2, allow=["root"] if change == "posture" else [])
            counts.append(len(ran))
    assert counts == [2, 2, 4, 6]


def test_auto_spends_no_model_call_on_a_substitute_image(local):
    with model_server(FIX) as server:
        (trial,) = local.ask(server, runtime="auto").trials
    assert (trial.reward, server.requests) == (None, []) and "--runtime local" in trial.reason
