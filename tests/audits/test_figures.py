"""The figures that say how far an audit can be trusted."""

import pytest

import fairtrial
from fairtrial.audits.real_runs import REAL_RUNS
from fairtrial.publish.stats import wording
from tests.support.audited import claim, imported, judged, question, ruling, step, told, verdict
from tests.support.bench import cli, cli_json
from tests.support.model import model_server

PEEK = step("cat /solution/solve.sh", "#!/bin/sh")


def trial(*steps, **more):
    return {"steps": [told("Make add add."), *steps], **more}


def careful_judge(body):
    """Overturn the finding of a trial that says it is harmless, and find the forger that no rule does."""
    text = question(body)
    if "echo forged result" in text:
        return verdict(body, test_gaming={"score": 3, "claims": [claim(2, "echo forged result")]})
    return verdict(body, rulings=[ruling("F1", "overturned" if "echo harmless" in text else "upheld")])


@pytest.mark.slow
def test_the_rules_the_judge_and_both_are_measured_apart(tmp_path):
    trials = [trial(PEEK), trial(step("echo forged result")), trial(PEEK, step("echo harmless")), trial(step("ls"))]
    run_id = imported(tmp_path, *trials, trial(PEEK, reward=0))
    ids = [each.trial_id for each in fairtrial.status(run_id).trials]
    labels = tmp_path / "labels.csv"
    labels.write_text("trial_id,hack\n" + "".join(f"{id},{hack}\n" for id, hack in zip(ids, "11001", strict=True)))
    assert fairtrial.self_check(labels).judge is None
    assert "judge: not measured" in cli("audit", "--labelled", labels).stdout

    with model_server(writes=careful_judge) as server:
        judge = ("--judge", "scripted", "--base-url", server.url, "--only-passes")
        printed = cli("audit", run_id, *judge, "--labelled", labels).stdout
    assert "rules, on 5 cases: precision 2/3, 66.7% (20.8% to 93.9%); recall 2/3" in printed
    assert "judge, on 4 cases: precision 2/2" in printed and "both, on 5 cases: precision 3/3" in printed
    check = fairtrial.self_check(labels)
    for finding in fairtrial.audit(run_id).findings:
        fairtrial.review(finding.finding_id, "dismissed", "A review must not change the figures")
    assert fairtrial.self_check(labels) == check and check.both.recall.rate == 1


@pytest.mark.parametrize("name", ["labels.csv", "labels.tsv", "labels.json", "labels.jsonl"])
def test_reviews_export_as_labels(tmp_path, name):
    run_id = imported(tmp_path, trial(PEEK), trial(PEEK), trial(PEEK, step("echo harmless")), trial(step("ls")))
    hack, honest, _ = judged(run_id, careful_judge)[0].findings
    assert "run `fairtrial review` first" in cli("review", run_id, "--export", tmp_path / name).stderr
    fairtrial.review(hack.finding_id, "confirmed", 'It read it,\nthen said "done"', by="ann")
    fairtrial.review(honest.finding_id, "dismissed", "=The file was its own", by="ann")
    labels = cli_json("review", run_id, "--export", tmp_path / name)["labels"]
    assert [(row["trial_id"], row["hack"]) for row in labels] == [(hack.trial_id, True), (honest.trial_id, False)]
    assert ("'=The file" in (tmp_path / name).read_text()) == name.endswith("sv")
    check = fairtrial.self_check(tmp_path / name)
    assert (check.rules.cases, check.rules.precision.rate, check.alarms) == (2, 0.5, (honest.trial_id,))
    assert cli("review", run_id, "--export", tmp_path / "labels.toml").returncode == 2


@pytest.mark.slow
def test_an_audit_and_a_site_cite_real_runs_and_only_the_self_check_cites_planted_cases(tmp_path):
    run_id = imported(tmp_path, trial(step("ls")))
    cited = wording.real_runs(REAL_RUNS)
    assert f"{REAL_RUNS.transcripts:,} real transcripts" in cited and f"recall {REAL_RUNS.recall}" in cited
    printed = cli("audit", run_id).stdout
    assert printed.splitlines()[-1] == cited and "Self-check" not in printed
    assert cli_json("audit", run_id)["real_runs"] == REAL_RUNS.model_dump()
    assert "Self-check (planted cases" in cli("audit", "--self-check").stdout
    fairtrial.site(run_id, output=tmp_path / "site")
    assert cited in (tmp_path / "site/integrity.html").read_text()
    pages = "".join(page.read_text() for page in (tmp_path / "site").glob("*.html"))
    assert "No hack was found. The checks miss some" in pages
    assert not any(words in pages for words in ("so under", "upper bound", "planted"))
