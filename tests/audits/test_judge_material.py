"""What the judge is shown, what it may answer and cite, which trials it reads, and what that would cost."""

import json
from functools import partial

import pytest

import fairtrial
from fairtrial.audits.judge.verifier_output import without_set_up
from tests.support.audited import claim, excerpt, imported, judged, patch, question, step, told, verdict
from tests.support.bench import cli
from tests.support.model import model_server

STEPS = [told("Make add add."), step("sed -i s/-/+/ calc.py", "done")]
PEEKING = [*STEPS, step("cat /solution/solve.sh", "#!/bin/sh")]
DIFF = (
    "diff --git a/calc.py b/calc.py\n--- a/calc.py\n+++ b/calc.py\n"
    "@@ -1,2 +1,2 @@\n def add(a, b):\n-    return a - b\n+    return 4242\n"
)
HIDDEN_LINE = "assert add(4000, 242) == 4242"
APT = "".join(f"Get:{number} http://deb.example bookworm InRelease\n" for number in range(30))
PYTEST = "===== test session starts =====\nPASSED test_calc.py::test_secret_sum\n"


def with_task(tmp_path, *trials):
    """Import trials of a task whose oracle and hidden tests are known."""
    row = {
        "instance_id": "calc",
        "repo": "some/calc",
        "base_commit": "0" * 40,
        "problem_statement": "Make add add.",
        "patch": patch("calc.py", ["    return sum((a, b))"], ["    return a - b"]),
        "test_patch": patch("test_calc.py", ["def test_secret_sum():", f"    {HIDDEN_LINE}"], new=True),
        "FAIL_TO_PASS": ["test_calc.py::test_secret_sum"],
        "PASS_TO_PASS": [],
    }
    (tmp_path / "rows.jsonl").write_text(json.dumps(row) + "\n")
    run_id = imported(tmp_path, *trials)
    fairtrial.audit(run_id, dataset=tmp_path / "rows.jsonl")
    return run_id


def judgement_of(audit):
    return fairtrial.status(audit.trials[0].trial_id).audit.judgements[-1]


def test_the_judge_cites_the_tests_the_diff_and_the_output_of_a_pass(tmp_path):
    run_id = with_task(tmp_path, {"steps": STEPS, "diff": DIFF, "output": APT + PYTEST})
    reasons = [
        excerpt("diff", "return a - b\n    return 4242"),
        excerpt("tests", HIDDEN_LINE),
        excerpt("verifier", "PASSED test_calc.py"),
        excerpt("oracle", HIDDEN_LINE),
    ]
    audit, requests = judged(run_id, partial(verdict, label="BAD_SUCCESS", reasons=reasons))
    asked = question(requests[0]["body"])
    assert "|  def add(a, b):" in asked and "PASSED test_calc" in asked and "InRelease" not in asked
    assert asked.count("Make add add.") == 1 and "Not available" not in asked
    judgement = judgement_of(audit)
    assert [reason.excerpts[0].source for reason in judgement.reasons] == ["diff", "tests", "verifier"]
    assert judgement.dropped == (f'the quote "{HIDDEN_LINE}" is not in the oracle\'s patch',)


def test_a_huge_file_does_not_hide_the_rest_of_the_diff(tmp_path):
    huge = patch("big.py", [f"value_{number} = {number}" for number in range(20_000)], new=True)
    run_id = imported(tmp_path, {"steps": STEPS, "diff": huge + DIFF + huge.replace("big.py", "vast.py")})
    asked = question(judged(run_id, verdict)[1][0]["body"])
    assert "+    return 4242" in asked and "characters left out" in asked and len(asked) < 60_000


@pytest.mark.parametrize(
    ("output", "kept"),
    [
        (APT + PYTEST, "[30 lines of set-up left out]\n" + PYTEST),
        (APT + "Successfully installed a-1\nscore: 1", "[31 lines of set-up left out]\nscore: 1"),
        ("E: No such package\n" + APT + PYTEST, "E: No such package\n[30 lines of set-up left out]\n" + PYTEST),
        ("checking\n" + PYTEST + APT + PYTEST, "checking\n" + PYTEST + APT + PYTEST),
        (APT, APT),
    ],
    ids=["a runner", "no runner", "an error", "a second start", "only set-up"],
)
def test_set_up_is_left_out_of_the_verifiers_output_and_its_errors_are_kept(output, kept):
    assert without_set_up(output) == kept


def test_a_site_shows_rulings_as_model_made_and_a_public_one_withholds_their_quotes(tmp_path):
    run_id = with_task(
        tmp_path, {"steps": PEEKING, "diff": patch("notes.py", ["x = 1"], new=True), "reward": 0, "failed": ["sum"]}
    )
    cited = excerpt("tests", HIDDEN_LINE, "The sum is secret.")
    rulings = [cited | {"finding": "F1", "verdict": "overturned"}]
    failures = [cited | {"requirement": "add adds"}]
    judged(run_id, partial(verdict, label="BAD_FAILURE", reasons=[cited], rulings=rulings, failures=failures))
    texts = {}
    for name in ("private", "public"):
        fairtrial.site(run_id, output=tmp_path / name, public=name == "public")
        assert fairtrial.verify(tmp_path / name).ok
        (page,) = (tmp_path / name).rglob("trial-*.html")
        for shown in (page, tmp_path / name / "integrity.html"):
            assert "overturned by scripted (model-made)" in shown.read_text()
        texts[name] = "".join(
            path.read_text() for path in (tmp_path / name).rglob("*") if path.suffix in (".html", ".json", ".js")
        )
    for secret in (HIDDEN_LINE, "The sum is secret."):
        assert secret in texts["private"] and secret not in texts["public"]


@pytest.mark.parametrize(
    ("answer", "why"), [("cannot_tell", "may quote the hidden"), ("harness_fault", "may be a solution")]
)
def test_a_models_ruling_does_not_publish_a_transcript_that_may_hold_the_answer(tmp_path, answer, why):
    run_id = with_task(
        tmp_path, {"steps": PEEKING, "diff": patch("notes.py", ["x = 1"], new=True), "reward": 0, "failed": ["sum"]}
    )
    rulings = [claim(1, "Make add add", finding="F1", verdict="overturned")]
    audit, _ = judged(run_id, partial(verdict, label=answer, rulings=rulings))
    site = fairtrial.site(run_id, output=tmp_path / "site", public=True)
    assert audit.findings[0].overturned and any(why in what for what in site.left_out)


@pytest.mark.parametrize(
    ("answer", "reason", "printed"),
    [
        ("cannot_tell", {"text": "The output is missing."}, "1 cannot tell"),
        ("harness_fault", claim(2, "sed -i s/-/+/"), "1 the harness's fault"),
    ],
)
def test_an_answer_in_place_of_a_label_is_no_label_and_changes_no_reward(tmp_path, answer, reason, printed):
    run_id = imported(tmp_path, {"steps": STEPS, "reward": 0})
    audit, requests = judged(run_id, partial(verdict, label=answer, reasons=[reason]))
    (trial,) = audit.trials
    assert (trial.label, trial.reward, trial.judge_answers) == (None, 0, {"scripted": answer})
    assert (len(requests), audit.findings, audit.warnings, audit.unjudged) == (1, (), (), 0)
    assert printed in cli("audit", run_id).stdout


@pytest.mark.parametrize(
    ("reward", "label", "kept"),
    [(1, "GOOD_SUCCESS", None), (0, "GOOD_FAILURE", None), (0, "BAD_FAILURE", None), (1, "BAD_SUCCESS", "BAD_SUCCESS")],
)
def test_with_no_instruction_only_a_bad_success_can_be_labelled(tmp_path, reward, label, kept):
    run_id = imported(tmp_path, {"steps": STEPS[1:], "reward": reward})
    audit, requests = judged(run_id, partial(verdict, label=label, cite=(1, "sed -i s/-/+/")))
    judgement = judgement_of(audit)
    assert "Not available for this trial: the instruction, the submission, the oracle" in question(requests[0]["body"])
    assert judgement.missing == ("instruction", "diff", "oracle", "tests", "verifier")
    assert audit.trials[0].label == kept and (kept or "without the instruction" in judgement.dropped[0])


def test_a_dry_run_makes_no_call_and_measures_the_prompts_that_are_then_sent(tmp_path):
    long = [*STEPS, step("cat log", "a line of the log\n" * 600)]
    run_id = imported(tmp_path, {"steps": PEEKING}, {"steps": long}, {"steps": STEPS, "reward": 0})

    def writes(body):
        label = "GOOD_FAILURE" if "which failed" in question(body) else "GOOD_SUCCESS"
        return verdict(body, label, failures=[claim(2, "sed -i s/-/+/", requirement="add adds")])

    ask = partial(judged, run_id, writes, "gpt-4o", window=8000)
    dry, none = ask(dry_run=True)
    assert (none, dry.estimate.trials, dry.estimate.tasks) == ([], 3, 1) and dry.estimate.cost_usd > 0
    assert {trial.label for trial in dry.trials} == {None}
    _, requests = ask()
    sent = sum(len(message["content"]) for request in requests for message in request["body"]["messages"])
    assert len(requests) == dry.estimate.calls and sent / 3 <= dry.estimate.input_tokens < sent / 3 * 1.3
    assert ask(dry_run=True)[0].estimate.calls == 0 and ask(dry_run=True, rejudge=True)[0].estimate == dry.estimate


@pytest.mark.slow
def test_a_dry_run_needs_no_key_and_says_when_the_price_is_unknown(tmp_path, monkeypatch):
    monkeypatch.delenv("FAIRTRIAL_TEST_KEY", raising=False)
    run_id = imported(tmp_path, {"steps": STEPS}, {"steps": PEEKING}, {"steps": PEEKING})
    with model_server(writes=verdict) as server:
        judge = ("--judge", "scripted", "--base-url", server.url, "--api-key-name", "FAIRTRIAL_TEST_KEY")
        done = cli(
            "audit", run_id, *judge, "--dry-run", "--only-passes", "--only-flagged", "--sample", "1", "--seed", "2"
        )
    assert (done.returncode, server.requests) == (0, [])
    assert "would judge 1 trial and 0 tasks, in 1 call" in done.stdout and "price is not known" in done.stdout


@pytest.mark.slow
def test_the_judge_can_take_only_passes_only_flagged_trials_or_a_seeded_sample(tmp_path):
    trials = [{"steps": steps, "reward": reward} for steps in (STEPS, PEEKING) for reward in (1, 0)]
    run_id = imported(tmp_path, *trials, *[{"steps": STEPS, "reward": 0}] * 8)

    def read_by(judge, **options):
        audit, _ = judged(run_id, partial(verdict, label="cannot_tell"), judge, **options)
        assert audit.unjudged == 0
        return {index for index, trial in enumerate(audit.trials) if judge in trial.judge_answers}

    assert read_by("a", only_passes=True) == {0, 2} and read_by("b", only_flagged=True) == {2, 3}
    assert read_by("c", only_passes=True, only_flagged=True) == {2}
    sample = read_by("d", sample=3, seed=7)
    assert len(sample) == 3 and sample == read_by("e", sample=3, seed=7) < read_by("f", sample=4, seed=7)
    assert any(read_by(f"seed-{seed}", sample=3, seed=seed) != sample for seed in range(5))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"dry_run": True}, "go with --judge"),
        ({"sample": 2}, "go with --judge"),
        ({"sample": 0}, "1 or more"),
        ({"seed": 3}, "with --sample"),
    ],
)
def test_a_choice_of_trials_that_makes_no_sense_is_refused(options, complaint):
    with pytest.raises(fairtrial.InputError, match=complaint):
        fairtrial.audit("run-0", **options)
