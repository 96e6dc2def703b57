"""Faults with the embedded store: a full disk, a killed sandbox daemon, and several commands at once."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import fairtrial
from fairtrial.sandbox.local.daemon import kernel
from tests.support.bench import cli, eventually, is_running, run_id_of, started, unique_sleep
from tests.support.tasks import FIX, write_task


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    """Put the store and the cache on a small disk. Yields a function that fills it, and the file that fills it."""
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


@pytest.mark.slow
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
        stderr = process.stderr.read()
        assert process.wait(60) == (not is_waited_out) and "Traceback" not in stderr
        assert is_waited_out or "full" in stderr + process.stdout.read()
    filler.unlink(missing_ok=True)
    run = fairtrial.resume(run_id)
    assert [trial.reward for trial in run.trials] == [1] * 6 and 1 <= run.totals.discarded <= 4
    assert not list(filler.parent.glob("store/cache/local/*"))


@pytest.mark.embedded
def test_gc_makes_room_on_a_disk_that_is_full(local, small_disk):
    local.trial(local.task())
    small_disk[0]()
    assert fairtrial.gc().layers and fairtrial.list_runs()[0].totals.passed == 1


def test_a_run_outlives_its_sandbox_daemon_and_its_idle_supervisors(local):
    def descendants(pid):
        found = []
        for file in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, file.read_text().split()):
                found += [child, *descendants(child)]
        return found

    def kill_between_trials(now):
        if now.finished == 2:
            time.sleep(0.2)
            helpers = [
                pid
                for pid in set(descendants(os.getpid())) - earlier
                if b"local.daemon" in Path(f"/proc/{pid}/cmdline").read_bytes()
            ]
            killed.extend(helpers)
            for pid in helpers:
                os.kill(pid, signal.SIGKILL)
            time.sleep(0.2)

    earlier, killed = set(descendants(os.getpid())), []
    run = local.run(local.task(), attempts=4, concurrency=1, on_progress=kill_between_trials)
    assert [trial.reward for trial in run.trials] == [1] * 4 and len(killed) > 1


@pytest.mark.slow
def test_commands_share_a_new_store_and_one_watches_another(tmp_path):
    task = write_task(tmp_path / "task", solve=f"sleep 0.2\n{FIX}")
    with ExitStack() as stack:
        first, second = (
            stack.enter_context(started("run", task, "-k", 8, "-n", 2, "--runtime", "local")) for _ in "12"
        )
        gate = stack.enter_context(started("gate", task, "--only", "oracle,noop", "--runtime", "local"))
        watched = cli("status", run_id_of(first), "--watch")
        assert [process.wait(120) for process in (first, second, gate)] == [0, 0, 0]
    assert watched.returncode == 0 and "passed 8 of 8 attempted" in watched.stdout
    assert [(run.totals.passed, run.totals.executions) for run in fairtrial.list_runs()] == [(8, 8)] * 2
