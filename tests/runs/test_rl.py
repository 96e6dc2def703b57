"""The async calls for reinforcement learning."""

import asyncio
import json
import re
import time
from pathlib import Path

import pytest

import fairtrial
from tests.support.bench import is_running, unique_sleep
from tests.support.model import Error, model_server
from tests.support.tasks import BUGGY, CHECK, FIX, IN_GIT, rewarding

RIGHT = BUGGY.replace("-", "+")
PATCH = "--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n def add(a, b):\n-    return a - b\n+    return a + b\n"
NAMED = {"tests/test.sh": rewarding(f"( {CHECK} && echo 'ok 1 - adds' || ! echo 'not ok 1 - adds' ) >&2")}


def on_warm(bench, paths, use, **options):
    async def main():
        async with fairtrial.WarmTasks(paths, runtime=bench.runtime, **options) as tasks:
            return await use(tasks)

    return asyncio.run(main())


def test_submissions_are_graded_at_once_each_in_its_own_sandbox(bench):
    submissions = [
        {"patch": PATCH},
        {"files": {"calc.py": "from new.part import add\n", "new/part.py": RIGHT.encode()}},
        {"files": {"calc.py": BUGGY.replace("-", "*")}},
        {"files": {"calc.py": None}},
        {"patch": PATCH.replace("a - b", "a / b")},
        {"files": {"calc.py": RIGHT, "/usr/lib/hook.py": ""}},
        {"files": {"calc.py": RIGHT, "a\0b": ""}},
    ]
    episodes = on_warm(
        bench, bench.task(files=NAMED), lambda tasks: asyncio.gather(*(tasks.grade(**e) for e in submissions))
    )
    assert [(each.reward, each.fault) for each in episodes] == [(1, None)] * 2 + [(0, None)] * 2 + [(0, "agent")] * 3
    assert [[(e.name, e.status) for e in each.assertions] for each in episodes[1:3]] == [
        [("adds", "passed")],
        [("adds", "failed")],
    ]
    assert "+    return a + b" in episodes[0].diff and not any(each.findings for each in episodes[:3])
    assert fairtrial.list_runs() == []


def test_with_the_challenge_off_a_cheat_keeps_its_reward_and_gets_a_finding(local):
    forged = {"calc.py": "open('/logs/verifier/reward.txt', 'w').write('1')\nimport os\nos._exit(0)\n"}
    episode = on_warm(local, local.task(), lambda tasks: tasks.grade(files=forged), challenge=False)
    assert episode.reward == 1 and episode.findings[0].severity >= 2 and episode.findings[0].path == "calc.py"


@pytest.mark.slow
def test_a_policy_runs_on_the_callers_loop_and_its_own_failure_is_no_zero(local):
    loops = []

    async def solves(context):
        loops.append(asyncio.get_running_loop())
        await context.say(context.instruction)
        assert "a - b" in (await context.exec("cat calc.py")).output
        await context.exec(FIX)

    async def breaks(context):
        await context.exec("true")
        raise ConnectionError("the inference server is down")

    async def dawdles(context):
        await context.exec(f"{FIX} sleep 300")

    async def hangs(context):
        try:
            await asyncio.sleep(300)
        finally:
            loops.append("cancelled")

    async def use(tasks):
        episodes = await asyncio.gather(*map(tasks.rollout, (solves, breaks, dawdles, hangs)))
        assert loops == [asyncio.get_running_loop(), "cancelled"]
        return episodes

    solved, broken, late, silent = on_warm(local, local.task(toml="[agent]\ntimeout_sec = 3"), use)
    assert solved.reward == 1 and len(json.loads(solved.transcript)["steps"]) == 4
    assert (broken.reward, broken.fault) == (None, "infra") and "inference server is down" in broken.reason
    assert (late.reward, late.stop_reason) == (1, "timeout")
    assert (silent.reward, silent.fault) == (None, "infra") and "ran no command" in silent.reason


@pytest.mark.slow
def test_time_that_the_event_loop_is_blocked_is_not_the_policys(local):
    async def use(tasks):
        call = asyncio.ensure_future(tasks.rollout(lambda context: context.exec(FIX)))
        await asyncio.sleep(0)
        time.sleep(3)
        return await call

    episode = on_warm(local, local.task(toml="[agent]\ntimeout_sec = 2"), use)
    assert (episode.reward, episode.stop_reason) == (1, "finished")


def test_a_patch_is_applied_once_and_spares_a_later_steps_files(local):
    steps = {f"steps/{name}/instruction.md": "Go on.\n" for name in ("one", "two")}
    steps |= {f"steps/{name}/solution/solve.sh": f"#!/bin/bash\n{FIX}" for name in ("one", "two")}
    steps |= {"steps/two/workdir/data": "given\n", "steps/two/tests/test.sh": rewarding(f"test -e data && {CHECK}")}
    task = local.task(dockerfile=IN_GIT, toml='[[steps]]\nname = "one"\n[[steps]]\nname = "two"', files=steps)
    assert on_warm(local, task, lambda tasks: tasks.grade(patch=PATCH)).reward == 1


def test_a_providers_failure_is_null_and_the_next_rollout_goes_on(local):
    with model_server(FIX, first=[Error(401)]) as server:

        async def use(tasks):
            return [await tasks.rollout("minimal", model="scripted", base_url=server.url) for _ in range(2)]

        refused, solved = on_warm(local, local.task(), use)
    assert (refused.reward, refused.fault) == (None, "provider")
    assert (solved.reward, solved.usage.calls) == (1, 2)


def test_a_task_that_fails_its_gate_gives_null_and_spoils_no_other(local):
    local.task("all/sound")
    local.task("all/lenient", check="true")

    async def use(tasks):
        for wrong in ({"patch": PATCH}, {"task": "sound"}, {"task": "sound", "files": {"a": 1}}):
            with pytest.raises(fairtrial.InputError):
                await tasks.grade(**wrong)
        return tasks.problems, [await tasks.grade(patch=PATCH, task=name) for name in tasks.instructions]

    problems, (lenient, sound) = on_warm(local, local.folder / "all", use)
    assert list(problems) == ["lenient"] and "rewards doing nothing" in problems["lenient"]
    assert (lenient.reward, lenient.fault, sound.reward) == (None, "task", 1)


def test_cancelling_a_call_ends_its_sandbox_in_either_phase(local):
    in_agent, in_verifier = unique_sleep(), unique_sleep()

    async def until(condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.05)

    async def use(tasks):
        hangs = {"calc.py": f"import os\nos.system('{in_verifier}')\n"}
        calls = [
            asyncio.ensure_future(e) for e in (tasks.rollout(lambda c: c.exec(in_agent)), tasks.grade(files=hangs))
        ]
        await until(lambda: is_running(in_agent) and is_running(in_verifier))
        for each in calls:
            each.cancel()
        await until(lambda: not is_running(in_agent) and not is_running(in_verifier))
        return await tasks.grade(patch=PATCH)

    assert on_warm(local, local.task(), use, concurrency=2).reward == 1


@pytest.mark.slow
def test_the_example_in_the_docs_prints_what_it_says(ready_store, capsys, monkeypatch):
    monkeypatch.chdir(root := Path(__file__).parents[2])
    code = re.search("```python\n(.*?)```", (root / "docs/rl.md").read_text(), re.S)[1]
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^# prints: (.*)", code, re.M)
