"""Whether a trial costs the same in a run of 10,000 as in one of 1,000, and the driver's peak memory."""

import tempfile
from pathlib import Path

from overhead import SMALL, run, write_task

SIZES, AT_ONCE = (1000, 10_000), 4


def main() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        task, costs = write_task(Path(scratch, "task"), SMALL), []
        for trials in SIZES:
            _, whole, megabytes = run(task, trials, AT_ONCE, f"{scratch}/store-{trials}")
            costs.append(whole / trials)
            print(f"{trials:6,} trials  {1000 * costs[-1]:5.1f} ms a trial  {megabytes:4.0f} MB (target 500)")
    print(f"{costs[1] / costs[0]:.2f} x the cost a trial (target 1)")


if __name__ == "__main__":
    main()
