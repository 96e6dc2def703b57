"""Someone's own agent, named as module:Class."""

import json
import time
import urllib.request

import pytest

from tests.support.bench import cli, finding
from tests.support.model import model_server
from tests.support.tasks import FIX

HERE = "tests.agents.test_plugin"


def post(context, **more):
    body = {"model": context.model, "messages": [{"role": "user", "content": context.instruction}], **more}
    headers = {"authorization": f"Bearer {context.api_key}"}
    request = urllib.request.Request(f"{context.base_url}/chat/completions", json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request) as response:
            return json.load(response)["choices"][0]["message"]
    except urllib.error.HTTPError as refusal:
        return refusal.close()


class OneShot:
    version = "3"

    async def run(self, context):
        post(context, web_search_options={})
        call = post(context)["tool_calls"][0]["function"]
        context.say(context.exec(json.loads(call["arguments"])["command"] + "\nid -u").output)


class Stubborn:
    def run(self, context):
        context.exec(FIX)
        while True:
            context.exec("true")
            time.sleep(0.1)


class Crashing:
    def run(self, context):
        context.exec(FIX)
        raise ValueError("a bug of its own")


class Broken:
    def run(self, context):
        raise ValueError("a bug of its own")


def test_it_acts_through_the_sandbox_and_the_gateway(local):
    with model_server(FIX, answers_anything=True) as server:
        (trial,) = local.ask(server, agent=f"{HERE}:OneShot").trials
    assert (trial.reward, trial.stop_reason, trial.agent.version, trial.usage.calls) == (1, "finished", "3", 1)
    assert local.steps(trial)[-1]["message"] == "61000\n"
    assert "web_search_options" in finding(trial, "gateway-refused")


@pytest.mark.parametrize(
    ("name", "outcome"),
    [("Stubborn", (1, "timeout", None)), ("Crashing", (1, "crashed", None)), ("Broken", (None, "error", "infra"))],
)
def test_its_work_is_graded_however_it_ends_unless_it_never_began(local, name, outcome):
    trial = local.trial(local.task(toml="[agent]\ntimeout_sec = 3"), agent=f"{HERE}:{name}")
    assert (trial.reward, trial.stop_reason, trial.fault) == outcome


@pytest.mark.slow
def test_its_module_is_found_in_the_current_folder(local):
    (local.folder / "mine.py").write_text(f"class Mine:\n    def run(self, context):\n        context.exec({FIX!r})")
    result = cli("run", local.task(), "-a", "mine:Mine", "--runtime", "local", cwd=local.folder)
    assert "passed 1 of 1" in result.stdout, result.stderr
