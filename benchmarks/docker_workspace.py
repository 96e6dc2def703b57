"""What a large workspace costs a `docker` trial, on an engine of its own. Run it as root."""

import sys
import tempfile
from pathlib import Path

from overhead import LARGE, SMALL, run, write_task

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.base_image import base_archive
from tests.support.engine import running_engine
from tests.support.tasks import BASE_IMAGE

TRIALS = 15


def main() -> None:
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        running_engine(base_archive(), scratch) as (address, _),
    ):
        costs = []
        for files in (SMALL, LARGE):
            task = write_task(Path(scratch, f"task-{files}"), files)
            (task / "environment/Dockerfile").write_text(f"FROM {BASE_IMAGE}\nWORKDIR /app\nCOPY . .\n")
            costs.append(run(task, TRIALS, 1, f"{scratch}/store", address)[0])
            print(f"a trial among {files:6,} files  {costs[-1]:5.2f} s")
    print(f"{costs[1] / costs[0]:.2f} x (target 1.5)")


if __name__ == "__main__":
    main()
