"""How `site` grows: time and peak memory at 2,500 trials and ten times as many, and how soon the Explorer opens."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from importing import write_job
from playwright.sync_api import sync_playwright

SIZES = (2500, 25_000)
TURNS = 8


def command(home: Path, *arguments: object) -> tuple[float, float, float, str]:
    """Its seconds, its CPU seconds, its peak megabytes, and what it printed."""
    program, began = Path(sys.executable).with_name("fairtrial"), time.perf_counter()
    with subprocess.Popen(
        [program, *map(str, arguments)], env={"FAIRTRIAL_HOME": home}, stdout=subprocess.PIPE
    ) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, printed.decode()


def opening_seconds(site: Path) -> float:
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        times = []
        for _ in range(5):
            page, began = browser.new_page(), time.perf_counter()
            page.goto((site / "explorer.html").as_uri())
            page.locator("#trials tbody tr").first.wait_for()
            times.append(time.perf_counter() - began)
        return statistics.median(times)


def measure(trials: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        home, site = Path(scratch, "store"), Path(scratch, "site")
        command(home, "import", write_job(Path(scratch, "job"), trials, TURNS))
        command(home, "audit", json.loads(command(home, "list", "runs", "--json")[-1])["runs"][0]["run_id"])
        seconds, cpu_seconds, megabytes, _ = command(home, "site", "--out", site)
        verifying, opening = command(home, "verify", site)[0], opening_seconds(site)
    print(
        f"{trials:6} trials: site {seconds:.1f} s, {cpu_seconds:.1f} s of CPU, {megabytes:.0f} MB; verify"
        f" {verifying:.1f} s; Explorer {opening:.2f} s"
    )
    return cpu_seconds, megabytes


def main() -> None:
    small, large = map(measure, SIZES)
    times, memory = large[0] / small[0], large[1] / small[1]
    print(f"ten times the trials: {times:.1f} times the CPU time, {memory:.1f} times the memory")


if __name__ == "__main__":
    main()
