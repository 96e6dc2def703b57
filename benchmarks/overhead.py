"""What fairtrial costs beyond a task's own work: a `local` trial, in a small and a large workspace, and `--help`.

The task's work is a solution and a verifier that do almost nothing; it is timed alone, in the same run, and taken off.
A trial's cost is the time from one result to the next at `-n 1`, so that start-up is reported apart.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

ROUNDS = 5
TRIALS, SMALL, LARGE = 50, 50, 50_000
PROGRAM = Path(sys.executable).with_name("fairtrial")
SOLVE = "#!/bin/sh\necho 42 > answer\n"
TEST = '#!/bin/sh\nread answer < answer\n[ "$answer" = 42 ]\n'


def seconds(*command: object, **options: object) -> float:
    began = time.perf_counter()
    subprocess.run([str(each) for each in command], check=True, capture_output=True, **options)
    return time.perf_counter() - began


def write_task(folder: Path, workspace_files: int) -> Path:
    files = {
        "task.toml": "[environment]\ncpus = 1\nmemory_mb = 1024\n",
        "instruction.md": "Write 42 to the file answer.\n",
        "solution/solve.sh": SOLVE,
        "tests/test.sh": TEST,
        **{f"environment/{number // 100}/{number}.txt": f"{number}\n" for number in range(workspace_files)},
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def run(task: Path, trials: int, at_once: int, home: str, engine: str = "") -> tuple[float, float, float]:
    """Seconds from one result to the next, seconds of the whole command, and the driver's peak megabytes."""
    runtime = ["docker"] if engine else ["local", "--no-engine"]
    options = ["--runtime", *runtime, "-n", str(at_once), "-k", str(trials), "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "FAIRTRIAL_HOME": home, "DOCKER_HOST": engine}
    began = time.perf_counter()
    with subprocess.Popen([PROGRAM, "run", task, *options], env=env, **pipes) as process:
        printed, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
    whole, results = time.perf_counter() - began, json.loads(printed)["trials"]
    assert [each["reward"] for each in results] == [1] * trials
    ends = sorted(datetime.fromisoformat(each["finished_at"]) for each in results)
    return (ends[-1] - ends[0]).total_seconds() / (trials - 1), whole, usage.ru_maxrss / 1024


def main() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        small, large = (write_task(Path(scratch, f"task-{files}"), files) for files in (SMALL, LARGE))

        def bare() -> float:
            return sum(seconds("sh", small / each, cwd=scratch) for each in ("solution/solve.sh", "tests/test.sh"))

        for each in (small, large):
            run(each, 2, 1, f"{scratch}/store")
        work = statistics.median(bare() for _ in range(50))
        rounds = [[run(each, TRIALS, 1, f"{scratch}/store")[:2] for each in (small, large)] for _ in range(ROUNDS)]
        trial, in_large = (statistics.median(each[n][0] for each in rounds) for n in (0, 1))
        starts = [statistics.median(each[n][1] - TRIALS * each[n][0] for each in rounds) for n in (0, 1)]
        python = statistics.median(seconds(sys.executable, "-c", "", env={}) for _ in range(20))
        helping = statistics.median(seconds(PROGRAM, "--help", env={}) for _ in range(20))
    print(
        f"a trial beyond its own work  {1000 * (trial - work):6.0f} ms  (target 50; the work is {1000 * work:.0f} ms)"
    )
    print(f"a trial among {LARGE:,} files   {1000 * in_large:6.0f} ms  ({in_large / trial:.2f} x; target 1.5)")
    print(f"starting a run               {1000 * starts[0]:6.0f} ms  ({1000 * starts[1]:.0f} ms with {LARGE:,} files)")
    print(f"--help                       {1000 * helping:6.0f} ms  (target 300; {helping / python:.1f} x bare Python)")


if __name__ == "__main__":
    main()
