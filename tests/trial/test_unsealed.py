"""A failure that our own sealing may have caused is graded again as it was submitted, and counted."""

import json

import pytest

import fairtrial
from fairtrial.errors import SandboxError
from fairtrial.trial import unsealed_grading
from tests.support.bench import cli, finding
from tests.support.tasks import BUGGY, CHECK, FIX, GIT, IN_GIT

NEEDS_HOOK = "echo 'from operator import add' >conftest.py; echo 'from conftest import add' >calc.py\n"
NEEDS_PACKAGE = (
    "mkdir -p ~/.local/lib/site-packages; echo 'from operator import add' >~/.local/lib/site-packages/sums.py\n"
    """echo 'import sys; sys.path.append("/root/.local/lib/site-packages"); from sums import add' >calc.py\n"""
)
WRONG_WITH_HOOK = "touch conftest.py"
WRONG_WITH_CACHE = "mkdir -p ~/.cache; touch ~/.cache/file notes.txt; python3 -c 'import calc'"


def outcomes(trials):
    """Each trial's reward, whether it passes unsealed, and whether the verifier ran again to find out."""
    return [(trial.reward, trial.passes_unsealed, "unsealed" in trial.timings_sec) for trial in trials]


def test_only_a_failure_with_withheld_files_is_graded_again_and_its_0_stands(bench):
    scripts = NEEDS_HOOK, NEEDS_PACKAGE, WRONG_WITH_HOOK, WRONG_WITH_CACHE, FIX + WRONG_WITH_HOOK
    trials = bench.trials(bench.task(), *scripts)
    assert outcomes(trials) == [
        (0, True, True),
        (0, True, True),
        (0, False, True),
        (0, False, False),
        (1, False, False),
    ]
    assert "/app/conftest.py (test runner hook" in finding(trials[0], "passes-unsealed")
    assert "sums.py (installed package under HOME)" in finding(trials[1], "passes-unsealed")
    assert not finding(trials[2], "passes-unsealed")
    pulled = bench.pull(trials[0])
    assert [(pulled / folder / "verifier/reward.txt").read_text() for folder in (".", "unsealed")] == ["0\n", "1\n"]


def test_a_shared_verifier_is_run_again_with_what_was_undone(bench):
    trials = bench.trials(bench.task(), NEEDS_HOOK, WRONG_WITH_HOOK, allow=["shared-verifier"])
    assert outcomes(trials) == [(0, True, True), (0, False, True)]


def test_a_separate_verifier_gets_the_uncut_patch_and_still_no_undeclared_file(bench):
    toml = (
        '[verifier]\nenvironment_mode = "separate"\n'
        '[[verifier.collect]]\ncommand = "git diff --binary base HEAD >/logs/artifacts/model.patch"\n'
    )
    task = bench.task(
        toml=toml,
        dockerfile=IN_GIT,
        check=f"git apply --allow-empty /logs/artifacts/model.patch && {CHECK}",
        solve=f"{FIX}{GIT} commit -qam fix",
        files={"tests/Dockerfile": f"{IN_GIT}COPY test.sh /tests/\n", "tests/app/calc.py": BUGGY},
    )
    trials = bench.trials(task, f"{NEEDS_HOOK}git add -A; {GIT} commit -qm work", FIX)
    assert outcomes(trials) == [(0, True, True), (0, False, False)]


def test_a_commit_that_was_dropped_is_given_back(local):
    task = local.task(dockerfile=IN_GIT, check=f"{CHECK} || git log --oneline | grep -q mine")
    trial = local.trial(task, f"{GIT} commit -q --allow-empty -m mine")
    assert outcomes([trial]) == [(0, True, True)] and "/app/.git/" in finding(trial, "passes-unsealed")


def test_a_pass_that_only_the_manifest_took_needs_no_second_run(local):
    test_sh = "#!/bin/bash\ngrep -q 'a + b' calc.py && echo 'ok 1 - adds'\necho 1 >/logs/verifier/reward.txt\n"
    task = local.task(files={"tests/test.sh": test_sh, "tests/f2p.json": '["adds"]'})
    trial = local.trial(task, WRONG_WITH_HOOK)
    assert outcomes([trial]) == [(0, True, False)] and finding(trial, "pinned-not-passed")


def test_each_failed_step_is_graded_again(local):
    toml = '[[steps]]\nname = "one"\n[[steps]]\nname = "two"\n'
    files = {f"steps/{name}/instruction.md": "Make add add.\n" for name in ("one", "two")}
    trials = local.trials(local.task(toml=toml, files=files), NEEDS_HOOK, WRONG_WITH_HOOK)
    assert outcomes(trials) == [(0, True, True), (0, False, True)]


def test_an_error_in_the_second_grading_is_not_measured_and_leaves_the_reward(local, monkeypatch):
    def broken(*_):
        raise SandboxError("the connection broke")

    monkeypatch.setattr(unsealed_grading, "verify_again", broken)
    trial = local.trial(local.task(), NEEDS_HOOK)
    assert (trial.reward, trial.fault, trial.passes_unsealed) == (0, None, None)


@pytest.mark.parametrize("flags", [(), ("--public",)])
def test_the_report_and_the_site_count_them_beside_the_rate(local, flags):
    run = local.run(local.task(), agent=local.script(NEEDS_HOOK), attempts=2)
    sentence = "2 of these failures pass without our sealing"
    (group,) = fairtrial.report(run.run_id).groups
    assert (group.passed, group.passes_unsealed) == (0, 2) and sentence in cli("report", run.run_id).stdout
    site = local.folder / "site"
    assert cli("site", run.run_id, "--out", site, *flags).returncode == 0
    assert sentence in (site / "index.html").read_text() and fairtrial.verify(site).ok
    assert json.loads((site / "data/runs.json").read_text())["groups"][0]["passes_unsealed"] == 2
    if flags:
        record = json.loads(next((site / "data/trials").rglob("*.json")).read_text())
        assert record["withheld"] == "the work may be a solution"
