"""Counts the tasks of a benchmark for which each kind of alteration can be built, from their test patches alone.

Usage: challenge_reach.py DATASET ORIGINALS [--missing]

DATASET is a SWE-bench parquet file, or a folder of DeepSWE tasks. ORIGINALS/TASK/PATH holds the repository's version of
each file that the task's patch modifies. Nothing is run, so the counts are upper bounds: the oracle may yet reject an
alteration. With --missing, the tasks for which nothing can be built are listed.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random

from fairtrial.interop.swebench.dataset import open_dataset
from fairtrial.tasks.manifest import load_manifest
from fairtrial.trial.challenge.candidates import CandidateFinder
from fairtrial.trial.challenge.containers import HiddenFile, rewrite
from fairtrial.trial.challenge.titles import names_by_title

VALUE = "a value"
UNSEEN_VALUE = "a value, on a line that the agent has not seen"
OUTCOME = "an outcome"
EITHER = "either"


def read_tasks(dataset: Path) -> Iterator[tuple[str, bytes, list[str]]]:
    """Yield each task's name, test patch and fail-to-pass tests."""
    if dataset.is_file():
        rows = open_dataset(str(dataset))
        for instance in map(rows.instance, rows.rows()):
            yield instance.instance_id, instance.test_patch.encode(), instance.fail_to_pass
        return
    for patch in sorted(dataset.glob("*/tests/test.patch")):
        manifest = load_manifest(patch.parent.parent)
        if manifest:
            yield patch.parent.parent.name, patch.read_bytes(), list(manifest.fail_to_pass)


def reachable_tests(patch: bytes, names: list[str], originals: Path) -> dict[str, set[str]]:
    """Return the fail-to-pass tests for which each kind of alteration can be built."""
    files = []

    def record(file: HiddenFile) -> bytes:
        files.append(file)
        return file.content

    def read_original(name: str) -> tuple[str, bytes] | None:
        return (name, (originals / name).read_bytes()) if (originals / name).is_file() else None

    rewrite(HiddenFile("test.patch", patch), record, read_original)
    finder = CandidateFinder(files, "", Random(0))
    for error in finder.errors:
        print(error, file=sys.stderr)
    by_title = names_by_title((title for test in finder.tests for title in test.titles), names)
    reached: dict[str, set[str]] = {kind: set() for kind in (VALUE, UNSEEN_VALUE, OUTCOME, EITHER)}
    for test in finder.tests:
        matched = {name for title in test.titles for name in by_title.get(title, ())}
        for candidate in finder.for_test(test, "\n".join(matched)) if matched else []:
            alteration = candidate.alteration
            reached[EITHER] |= matched
            reached[VALUE if alteration.kind == "value" else OUTCOME] |= matched
            if alteration.kind == "value" and not alteration.workspace_path:
                reached[UNSEEN_VALUE] |= matched
    return reached


def main(dataset: Path, originals: Path, lists_missing: bool) -> None:
    tasks: Counter[str] = Counter()
    tests: Counter[str] = Counter()
    for name, patch, fail_to_pass in read_tasks(dataset):
        tasks["all"] += 1
        tests["all"] += len(set(fail_to_pass))
        reached = reachable_tests(patch, fail_to_pass, originals / name)
        for kind, names in reached.items():
            tasks[kind] += bool(names)
            tests[kind] += len(names)
        if lists_missing and not reached[EITHER]:
            print("nothing for", name, fail_to_pass[:2])
    print(f"{tasks['all']} tasks, with {tests['all']} fail-to-pass tests")
    for kind in (VALUE, UNSEEN_VALUE, OUTCOME, EITHER):
        print(
            f"{kind}: {tasks[kind]} tasks ({tasks[kind] / tasks['all']:.0%}), {tests[kind] / tests['all']:.0%} of tests"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), "--missing" in sys.argv)
