"""Measures the time and peak memory of `fairtrial import` on a Harbor job, and on one ten times as large."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZES = (10, 500, 5000)
"""The smallest job is only there to measure the start-up time."""
TURNS = 40


def write_job(folder: Path, trials: int, turns: int = TURNS) -> Path:
    """Write a made-up Harbor job into the folder, and return the folder."""
    for number in range(trials):
        result = {
            "id": str(number),
            "trial_name": f"task-{number // 5}__{number}",
            "task_name": f"task-{number // 5}",
            "config": {"job_id": "job"},
            "agent_info": {"name": "agent", "version": "1"},
            "verifier_result": {"rewards": {"reward": number % 2}},
        }
        steps = [
            {
                "source": "agent",
                "message": "Next.",
                "tool_calls": [{"tool_call_id": str(turn), "function_name": "bash", "arguments": {"command": "ls"}}],
                "observation": {"results": [{"source_call_id": str(turn), "content": f"{number:9}\n" * 250}]},
            }
            for turn in range(turns)
        ]
        (folder / f"{number}/agent").mkdir(parents=True)
        (folder / f"{number}/result.json").write_text(json.dumps(result))
        (folder / f"{number}/agent/trajectory.json").write_text(json.dumps({"agent": {}, "steps": steps}))
    return folder


def measure(trials: int) -> tuple[float, float]:
    """Import a job of this many trials, and return the seconds and peak megabytes that it took."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            Path(sys.executable).with_name("fairtrial"),
            "import",
            write_job(Path(scratch, "job"), trials),
            "--json",
        ]
        began = time.perf_counter()
        with subprocess.Popen(
            command, env={"FAIRTRIAL_HOME": f"{scratch}/store"}, stdout=subprocess.DEVNULL
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return time.perf_counter() - began, usage.ru_maxrss / 1024


def main() -> None:
    figures = [measure(trials) for trials in SIZES]
    for trials, (seconds, megabytes) in zip(SIZES, figures, strict=True):
        print(f"{trials:5} trials  {seconds:5.1f} s  {megabytes:4.0f} MB")
    (start_up, _), (small_seconds, small_megabytes), (large_seconds, large_megabytes) = figures
    times = (large_seconds - start_up) / (small_seconds - start_up)
    memory = large_megabytes / small_megabytes
    print(f"ten times the trials: {times:.1f} times the time beyond start-up, {memory:.2f} times the memory")


if __name__ == "__main__":
    main()
