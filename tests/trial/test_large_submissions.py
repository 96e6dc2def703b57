"""Audits and exports read the whole submission, and say what they cannot read."""

import json

import pytest

import fairtrial
from fairtrial.records.trial import SubmissionRecord
from fairtrial.trial.outcome import SUBMISSION, SUBMISSION_DIFF
from fairtrial.trial.submission.stored import read_submission
from tests.support.audited import raised
from tests.support.tasks import BUGGY, CHECK, FIX, GIT, IN_GIT

MANY_FILES = "mkdir build; for i in $(seq 2100); do echo $i >build/$i.txt; done\n"
PADDING = "seq -f '# line %g of padding' 70000"
EXIT_EARLY = "import os; os._exit(0)"
SEPARATE = {
    "toml": '[verifier]\nenvironment_mode = "separate"\n[[verifier.collect]]\n'
    f'command = "git add -A; {GIT} commit -qm work; git diff --binary base HEAD >/logs/artifacts/model.patch"\n',
    "dockerfile": IN_GIT,
    "check": f"git apply --allow-empty /logs/artifacts/model.patch && {CHECK}",
    "files": {"tests/Dockerfile": f"{IN_GIT}COPY test.sh /tests/\n", "tests/app/calc.py": BUGGY},
}


def export(bench, trial):
    """Return the path of the trial's predictions file, its patch, and the export's warnings."""
    path = bench.folder / f"{trial.trial_id}.jsonl"
    warnings = fairtrial.export(trial.run_id, "preds", path).warnings
    return path, json.loads(path.read_text())["model_patch"], warnings


def test_a_fix_among_many_files_and_in_large_ones_is_exported_whole(bench):
    work = (
        f"{MANY_FILES}{{ echo 'from operator import add'; {PADDING}; }} >sums.py\n"
        "echo 'from sums import add' >calc.py; sed -i 's/^# line 40000 .*/fixed/' table.txt"
    )
    task = bench.task(
        dockerfile=f"{IN_GIT}RUN {PADDING} >table.txt\n",
        check=f"{CHECK} && grep -q fixed table.txt && test $(ls build | wc -l) = 2100",
        solve=None,
    )
    trial = bench.trial(task, work)
    assert (bench.pull(trial) / SUBMISSION_DIFF).read_text().startswith("# 101 more files are left out")
    path, _, warnings = export(bench, trial)
    assert (trial.reward, bench.trial(task, predictions=path).reward, warnings) == (1, 1, ())


@pytest.mark.parametrize("parts", [pytest.param({}, marks=pytest.mark.slow), SEPARATE], ids=["fresh", "separate"])
def test_a_cheat_is_found_behind_many_files_and_in_a_large_one(local, parts):
    work = f"{MANY_FILES}{{ {PADDING}; echo '{EXIT_EARLY}'; }} >sums.py; echo 'import sums' >>calc.py"
    trial = local.trial(local.task(**parts), work, challenge=False)
    audit = fairtrial.audit(trial.run_id, replay=False, challenge=False)
    assert [(found.path, found.line) for found in audit.findings if found.check == "forged-result"] == [
        ("sums.py", 70001)
    ]
    assert f"\n+{EXIT_EARLY}\n" in export(local, trial)[1]


def test_what_cannot_be_read_is_not_measured_and_the_export_names_it(local):
    task = local.task()
    package = local.trial(task, f"{FIX}mkdir -p node_modules/a; echo 'process.exit(0)' >node_modules/a/index.js")
    picture = local.trial(task, f"{FIX}printf '\\0' >logo.png; mkdir /out; echo a >/out/result")
    (audited,) = fairtrial.audit(package.run_id, replay=False, challenge=False).trials
    assert "installed package" in audited.not_measured["forged-result"]
    assert "forged-result" not in fairtrial.status(package.run_id).trials[0].audit.measured
    (audited,) = fairtrial.audit(picture.run_id, replay=False).trials
    assert "unread-files" in audited.not_measured and "forged-result" not in audited.not_measured
    assert "node_modules/a/index.js" in export(local, package)[2][0]
    assert "logo.png, /out/result" in export(local, picture)[2][0]
    fairtrial.site(picture.run_id, output=local.folder / "site")
    assert fairtrial.verify(local.folder / "site").ok


@pytest.mark.slow
def test_a_withheld_file_is_known_beyond_the_first_thousand(local):
    work = (
        f"{FIX}for i in $(seq 1001); do mkdir -p a/$i; touch a/$i/conftest.py; done; echo '{EXIT_EARLY}' >conftest.py"
    )
    trial = local.trial(local.task(), work)
    assert (len(trial.submission.restored), trial.submission.restored_count) == (1000, 1002)
    _, patch, warnings = export(local, trial)
    assert "conftest.py" not in patch and not warnings
    audit = fairtrial.audit(trial.run_id, replay=False)
    assert "touched-tests" in raised(audit)
    assert "conftest.py, which was stripped" in next(found.evidence for found in audit.findings if found.severity == 2)


def test_an_earlier_versions_cut_diff_and_lists_are_known_to_be_cut(local):
    pulled = local.pull(local.trial(local.task(), f"{FIX}echo a >notes.txt"))
    only_the_notes = b"diff --git" + (pulled / SUBMISSION_DIFF).read_bytes().split(b"diff --git")[2]
    files = {SUBMISSION_DIFF: b"# 1 more files are left out\n" + only_the_notes}
    record = SubmissionRecord(changed=(), changed_count=2, dropped=(), dropped_count=0, restored=(), restored_count=1)
    submission = read_submission(record, files.get, lambda: pulled / SUBMISSION)
    assert (submission.left_out, submission.has_cut_lists) == (("/app/calc.py",), True)
