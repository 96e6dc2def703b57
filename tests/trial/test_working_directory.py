"""An agent may remove its working directory, and commands must still start."""

from fairtrial.sandbox.values import NO_CWD_NOTICE
from tests.support.tasks import FIX, write_files

MOVER = f"""
class Mover:
    def run(self, context):
        context.exec("cp -a /app /tmp/saved && cd / && rm -rf /app")
        assert {NO_CWD_NOTICE!r} in context.exec("cp -a /tmp/saved /app").output
        assert context.exec({FIX!r} + "pwd").output == "/app\\n"
"""


def test_an_agent_can_bring_its_working_directory_back(bench, monkeypatch):
    monkeypatch.syspath_prepend(write_files(bench.folder / "agents", {"mover.py": MOVER}))
    trial = bench.trial(bench.task(), agent="mover:Mover")
    assert (trial.reward, trial.stop_reason) == (1, "finished")


def test_the_collect_hooks_and_the_verifier_run_without_it(bench):
    hook = '[[verifier.collect]]\ncommand = "ls /moved >/logs/artifacts/listing"\n'
    check = "test ! -e /app && grep -q calc.py /logs/artifacts/listing"
    task = bench.task(toml=hook, check=check, solve="mkdir /moved; cp calc.py /moved; rm -r /app")
    for allow in ([], ["shared-verifier"]):
        assert bench.trial(task, allow=allow).reward == 1
