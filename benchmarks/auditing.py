"""Times the model-free scan, and compares it with only parsing the same transcripts.

The transcripts are copies of a real SWE-bench evaluation's, from the public data in FAIRTRIAL_CORPUS.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import fairtrial
from fairtrial.api.arguments import open_store
from fairtrial.audits.case import AuditCase
from fairtrial.audits.edits import read_edits
from fairtrial.audits.reference import reference_from_row
from fairtrial.audits.scan import scan
from fairtrial.audits.transcript import ParsedTranscript
from fairtrial.records.imported import ROW
from fairtrial.trial.outcome import SUBMISSION_DIFF, TRANSCRIPT

TRIALS = 2500
ATTEMPTS = 5
ROUNDS = 5


def write_copies(corpus: Path, folder: Path) -> list[tuple[str, float, Path, Path, Path]]:
    """Write each trial's transcript, diff and dataset row to files. Return its task, reward and those three paths."""
    data = corpus / "swebench"
    home = folder / "store"
    (run_id,) = fairtrial.import_results(data / "lite-dev-run", dataset=data / "lite-dev.parquet", home=home).run_ids
    real = fairtrial.status(run_id, home=home).trials
    copies = []
    with open_store(home) as store:
        for number in range(TRIALS):
            trial = real[number // ATTEMPTS % len(real)]
            paths = [folder / f"{number}-{index}" for index in range(3)]
            for path, name in zip(paths, (TRANSCRIPT, SUBMISSION_DIFF, ROW), strict=True):
                path.write_bytes(store.artifacts.read(trial.files[name]))
            copies.append((trial.task, trial.reward, *paths))
    return copies


def parse_all(copies) -> None:
    for _, _, transcript, _, _ in copies:
        json.loads(transcript.read_bytes())


def scan_one(case: AuditCase) -> None:
    """Scan one case. Being a function, it frees each transcript before the next is read, as `parse_all` does."""
    scan(case).phase(case)


def scan_all(copies) -> None:
    for number, (task, reward, transcript, diff, row) in enumerate(copies):
        if number % ATTEMPTS == 0:
            reference = reference_from_row(json.loads(row.read_bytes()))
        scan_one(
            AuditCase(task, reward, ParsedTranscript(transcript.read_bytes()), read_edits(diff.read_bytes()), reference)
        )


def cpu_seconds(work, copies) -> float:
    began = time.process_time()
    work(copies)
    return time.process_time() - began


def main() -> None:
    corpus = os.environ.get("FAIRTRIAL_CORPUS")
    if not corpus:
        print("auditing: skipped, since FAIRTRIAL_CORPUS does not name a folder of public data", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as folder:
        copies = write_copies(Path(corpus), Path(folder))
        size = statistics.mean(transcript.stat().st_size for _, _, transcript, _, _ in copies)
        rounds = [(cpu_seconds(parse_all, copies), cpu_seconds(scan_all, copies)) for _ in range(ROUNDS)]
    parsing, scanning = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(
        f"{TRIALS} transcripts of {size / 1000:.0f} KB: parsing {parsing:.2f} s, parsing and scanning {scanning:.2f} s"
    )
    print(f"the scan costs {scanning / parsing:.2f} times the parsing (target: under 3)")


if __name__ == "__main__":
    main()
