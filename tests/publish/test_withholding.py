import json

import pytest

import fairtrial
from tests.support.audited import imported, patch, step, told
from tests.support.tasks import write_task

HIDDEN = {"tests/check.py": "expected =\tcompute(the_secret)\n"}


def public_site(tmp_path):
    """Build a public site, and return why each trial's work is left out, and the site's figures."""
    fairtrial.site(output=tmp_path / "public", public=True)
    index = json.loads((tmp_path / "public/data/runs.json").read_text())
    records = (tmp_path / f"public/data/trials/{trial['trial_id']}.json" for trial in index["trials"])
    return [json.loads(record.read_text()).get("withheld") for record in records], index["groups"]


def miss(output):
    return {"reward": 0, "steps": [told("Make add add."), step("env", output)], "diff": patch("calc.py", ["pass"])}


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ("an honest miss at task-with-a-long-hyphenated-name", None),
        ("KEY=sk-trial-" + "0" * 40, None),
        ("HOME=/root\nsk-ant-" + "x" * 40, "it may hold a key"),
        ("expected =\tcompute(the_secret)", "it may quote the hidden tests or the solution"),
    ],
)
def test_a_miss_is_shown_only_without_keys_and_hidden_lines(tmp_path, ready_store, output, reason):
    imported(tmp_path, miss(output), tasks=write_task(tmp_path / "calc", solve=None, files=HIDDEN))
    assert public_site(tmp_path)[0] == [reason]


def test_a_miss_that_was_never_compared_with_the_solution_is_left_out(tmp_path, ready_store):
    imported(tmp_path, miss(""), tasks=write_task(tmp_path / "calc"))
    assert public_site(tmp_path)[0] == ["no audit has compared it with the solution"]


def test_an_empty_patch_that_is_left_out_still_counts_as_empty(tmp_path, ready_store):
    (artifacts := tmp_path / "job-1/00000/artifacts").mkdir(parents=True)
    (artifacts / "model.patch").touch()
    imported(tmp_path, {"reward": 0})
    assert public_site(tmp_path)[1][0]["empty_submissions"] == 1
