"""Faults with the embedded store: a full disk, a killed helper, and several commands at once."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import fairtrial
from fairtrial.sandbox.local.keeper import kernel
from tests.support.bench import cli, eventually, is_running, run_id_of, started, unique_sleep
from tests.support.tasks import FIX, write_task


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    """It holds the store and the cache. Yields a function that fills it, and the file to remove for room."""
    if os.geteuid():
        pytest.skip("only root can mount a small disk")
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", disk], check=True)
    monkeypatch.setenv("FAIRTRIAL_HOME", str(disk / "store"))
    monkeypatch.delenv("FAIRTRIAL_CACHE")

    def fill():
        with (disk / "filler").open("ab", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(1 << 20))

    yield fill, disk / "filler"
    kernel.unmount(str(disk))


@pytest.mark.embedded
@pytest.mark.parametrize("is_waited_out", [True, False])
def test_a_full_disk_costs_no_trial_its_reward(local, small_disk, monkeypatch, is_waited_out):
    fill, filler = small_disk
    monkeypatch.setenv("FAIRTRIAL_PATIENCE_SEC", "60" if is_waited_out else "1")
    pause = unique_sleep().replace("300.", "0.5")
    task = local.task(solve=f"{pause}\nhead -c 5000000 /dev/zero > big\n{FIX}")
    with started("run", task, "-k", 6, "-n", 2, "--runtime", "local") as process:
        run_id = run_id_of(process)
        next(line for line in process.stderr if line.startswith("[2/6]"))
        eventually(lambda: is_running(pause))
        fill()
        if is_waited_out:
            assert "full" in next(line for line in process.stderr if "trying again" in line)
            filler.unlink()
        said = process.stderr.read()
        assert process.wait(60) == (not is_waited_out) and "Traceback" not in said
        assert is_waited_out or "full" in said + process.stdout.read()
    filler.unlink(missing_ok=True)
    run = fairtrial.resume(run_id)
    assert [each.reward for each in run.trials] == [1] * 6 and 1 <= run.totals.discarded <= 4
    assert not list(filler.parent.glob("store/cache/local/*"))


def test_a_run_outlives_its_sandbox_helper(local):
    with started(
        "run", local.task(solve=f"sleep 0.2\n{FIX}"), "-k", 4, "-n", 1, "--runtime", "local", "--json"
    ) as process:
        next(line for line in process.stderr if line.startswith("[1/4]"))
        children = [
            e for file in Path(f"/proc/{process.pid}/task").glob("*/children") for e in file.read_text().split()
        ]
        (keeper,) = (each for each in children if b"keeper" in Path(f"/proc/{each}/cmdline").read_bytes())
        os.kill(int(keeper), signal.SIGKILL)
        assert [each["reward"] for each in json.loads(process.communicate(timeout=60)[0])["trials"]] == [1] * 4


def test_commands_share_a_new_store_and_one_watches_another(tmp_path):
    task = write_task(tmp_path / "task", solve=f"sleep 0.2\n{FIX}")
    with ExitStack() as stack:
        first, second = (
            stack.enter_context(started("run", task, "-k", 8, "-n", 2, "--runtime", "local")) for _ in "12"
        )
        gate = stack.enter_context(started("gate", task, "--only", "oracle,noop", "--runtime", "local"))
        watched = cli("status", run_id_of(first), "--watch")
        assert [each.wait(120) for each in (first, second, gate)] == [0, 0, 0]
    assert watched.returncode == 0 and "passed 8 of 8 attempted" in watched.stdout
    assert [(each.totals.passed, each.totals.executions) for each in fairtrial.list_runs()] == [(8, 8)] * 2
