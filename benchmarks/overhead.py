"""What fairtrial costs beyond a task's own work: a `local` trial, and `--help`.

The task's work is a solution and a verifier that do almost nothing; it is timed alone, in the same run, and taken off.
A trial's cost is the difference between a long run and a short one, so that start-up is reported apart.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
SHORT, LONG = 5, 55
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


def main() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        program = Path(sys.executable).with_name("fairtrial")
        env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "FAIRTRIAL_HOME": f"{scratch}/store"}
        task = write_task(Path(scratch, "task"), 50)

        def run(trials: int) -> float:
            return seconds(program, "run", task, "--runtime", "local", "--no-engine", "-n", 1, "-k", trials, env=env)

        def bare() -> float:
            return sum(seconds("sh", task / each, cwd=scratch) for each in ("solution/solve.sh", "tests/test.sh"))

        run(1)
        work = statistics.median(bare() for _ in range(50))
        pairs = [(run(SHORT), run(LONG)) for _ in range(ROUNDS)]
        trial = statistics.median((long - short) / (LONG - SHORT) for short, long in pairs)
        start_up = statistics.median(short for short, _ in pairs) - SHORT * trial
        python = statistics.median(seconds(sys.executable, "-c", "", env=env) for _ in range(20))
        helping = statistics.median(seconds(program, "--help", env=env) for _ in range(20))
    print(
        f"a trial beyond its own work  {1000 * (trial - work):6.0f} ms  (target 100; the work is {1000 * work:.0f} ms)"
    )
    print(f"starting a run               {1000 * start_up:6.0f} ms")
    print(f"--help                       {1000 * helping:6.0f} ms  (target 300; {helping / python:.1f} x bare Python)")


if __name__ == "__main__":
    main()
