"""SWE-bench's logs, its rows as tasks, and ready-made patches."""

import json
import os
import re
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import docker
import pyarrow
import pyarrow.parquet
import pytest

import fairtrial
from fairtrial.interop.swebench.rows import read_rows
from fairtrial.records.assertion import Assertion
from fairtrial.tasks.task import load_task
from fairtrial.trial.grading.manifest_check import ManifestCheck
from fairtrial.trial.grading.reward import RewardReading
from tests.support.bench import cli, cli_json, finding
from tests.support.foreign import END, GOLD, START, log, row, write_json, write_lines
from tests.support.tasks import BASE_IMAGE, BUGGY, FIX, GIT, IN_GIT, write_files


def predictions(path, model="org/m", **patches):
    rows = ({"instance_id": name, "model_name_or_path": model, "model_patch": patch} for name, patch in patches.items())
    return write_lines(path, rows)


def test_every_prediction_of_an_evaluation_is_a_trial(tmp_path):
    files = {
        "good/report.json": {"good": {"resolved": True}},
        "good/test_output.txt": log(),
        "good/patch.diff": GOLD,
        "forged/report.json": {"forged": {"resolved": True}},
        "forged/test_output.txt": log("FAILED"),
        "unapplied/run_instance.log": ">>>>> Patch Apply Failed:\nerror",
        "broken/run_instance.log": "docker.errors.APIError: 500",
    }
    write_json(tmp_path / "in/logs/run_evaluation/one/renamed", files)
    names = ("good", "forged", "unapplied", "broken", "unrun")
    predictions(tmp_path / "in/out/preds.jsonl", **dict.fromkeys(names, GOLD), empty="")
    write_json(tmp_path / "in/out", {"good/good.traj": {"info": {}, "trajectory": [{"action": "ls"}]}})
    dataset = write_lines(tmp_path / "rows.jsonl", map(row, (*names, "empty")))
    (run_id,) = fairtrial.import_results(tmp_path / "in").run_ids
    assert fairtrial.import_results(tmp_path / "in", dataset=dataset).added == 0
    trials = {trial.task: trial for trial in fairtrial.status(run_id).trials}
    rewards = {name: trial.reward for name, trial in trials.items()}
    assert rewards == {"good": 1, "forged": 1, "unapplied": 0, "empty": 0, "broken": None, "unrun": None}
    assert [name for name, trial in trials.items() if finding(trial, "report-disagrees")] == ["forged"]
    assert trials["good"].activity.tool_calls == 1 and len({trial.agent for trial in trials.values()}) == 1


@pytest.mark.parametrize("form", ["parquet", "json", "by id", "jsonl from Windows"])
@pytest.mark.slow
def test_every_form_of_a_dataset_gives_the_same_tasks(tmp_path, form):
    rows = [row("a", PASS_TO_PASS="[]"), row("b", PASS_TO_PASS="[]")]
    path = tmp_path / f"rows.{'parquet' if form == 'parquet' else 'json'}"
    if form == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    else:
        texts = {
            "json": json.dumps(rows, indent=1),
            "by id": json.dumps({instance["instance_id"]: instance for instance in rows}),
        }
        path.write_bytes(texts.get(form, "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows))).encode())
    assert list(read_rows(path)) == rows
    assert fairtrial.from_swebench(path, tmp_path / "tasks", include="b").count == 1
    (version,) = fairtrial.upload(tmp_path / "tasks/b").tasks
    assert (version.name, version.dataset, version.grader[:10]) == ("b", path.name, "swebench 5") and version.revision


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"eval_script": None}, "before swebench 5"),
        ({"instance_id": "../b"}, "instance_id"),
        ({"image": "x\nRUN true"}, "image"),
        ({"log_parser": "parse_log_other"}, "no parser"),
        ({"instance_id": "a"}, "two rows"),
    ],
)
def test_a_row_that_cannot_be_a_task_stops_all(tmp_path, change, cause):
    dataset = write_lines(tmp_path / "rows.jsonl", [row("a"), row("b") | change])
    with pytest.raises(fairtrial.InputError, match=cause):
        fairtrial.from_swebench(dataset, tmp_path / "tasks")
    assert not list(tmp_path.glob("tasks/*"))


@pytest.mark.slow
def test_an_edited_task_is_not_overwritten_and_wheels_go_to_the_verifier(tmp_path):
    wheels = write_files(tmp_path / "wheels", {"all.whl": "", "acme__calc/own.whl": "", "other/no.whl": ""})
    command = ("task", "from-swebench", write_lines(tmp_path / "rows.jsonl", [row("a")]), "-o", tmp_path / "tasks")
    assert [cli_json(*command, "--wheelhouse", wheels)["count"] for _ in range(2)] == [1, 1]
    assert sorted(wheel.name for wheel in tmp_path.glob("tasks/a/tests/wheelhouse/*")) == ["all.whl", "own.whl"]
    (tmp_path / "tasks/a/instruction.md").write_text("Mine.")
    assert cli(*command).returncode == 2 and (tmp_path / "tasks/a/instruction.md").read_text() == "Mine."


@pytest.mark.slow
def test_a_name_on_the_hub_is_fetched_at_one_revision(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row("a")]), tmp_path / "rows.parquet")
    files, revision = [{"rfilename": f"data/{split}-00000-of-00001.parquet"} for split in ("dev", "test")], "c" * 40
    pages = {
        "/api/datasets/acme/bench": json.dumps({"id": "acme/bench", "sha": revision, "siblings": files}).encode(),
        f"/datasets/acme/bench/resolve/{revision}/{files[1]['rfilename']}": (tmp_path / "rows.parquet").read_bytes(),
    }

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            page = pages.get(self.path.partition("?")[0], b"")
            self.send_response(200 if page else 404)
            for name, value in {"content-length": len(page), "etag": '"e"', "x-repo-commit": revision}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(page * (self.command == "GET"))

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        env = {**os.environ, "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_DISABLE_TELEMETRY": "1"}
        good, bad = (cli("task", "from-swebench", n, "-o", tmp_path / "t", env=env) for n in ("acme/bench", "acme/no"))
        server.shutdown()
    assert (good.returncode, bad.returncode) == (0, 2), good.stderr
    assert fairtrial.upload(tmp_path / "t").tasks[0].revision == revision


def test_a_pass_that_needs_the_looser_rules_stands_and_is_flagged(tmp_path):
    fairtrial.from_swebench(write_lines(tmp_path / "rows.jsonl", [row("a")]), tmp_path)
    statuses = {"test_calc.py::test_sum": "passed", "test_calc.py::test_zero": "skipped"}
    assertions = [Assertion(name=name, status=status, source="ctrf") for name, status in statuses.items()]
    reading = ManifestCheck(load_task(tmp_path / "a").manifest).apply_to_reward(RewardReading(1), assertions)
    assert (reading.reward, reading.findings[0].check) == (1, "passed-by-looser-rules")


@pytest.mark.slow
def test_all_of_verified_converts_with_nothing_of_the_answer_on_the_agents_side(corpus, tmp_path):
    dataset = corpus / "swebench/verified.parquet"
    assert fairtrial.from_swebench(dataset, tmp_path / "t", public=tmp_path / "public.jsonl").count == 500
    for instance, public in zip(read_rows(dataset), read_rows(tmp_path / "public.jsonl"), strict=True):
        task, statement = load_task(tmp_path / "t" / instance["instance_id"]), instance["problem_statement"]
        assert [path.name for path in (task.folder / "environment").iterdir()] == ["Dockerfile"]
        seen = task.instruction + (task.folder / "environment/Dockerfile").read_text() + " ".join(public.values())
        lines = (
            re.findall(r"(?m)^\+\s*(\w.{24,})", instance["patch"] + instance["test_patch"])
            + instance["hints_text"].splitlines()
        )
        secrets = [*json.loads(instance["FAIL_TO_PASS"]), *(line.strip() for line in lines if len(line.strip()) > 45)]
        assert not [one for one in secrets if one in seen and one not in statement.replace("\r", "") + statement]


def stand_in(folder, tag, step="true"):
    """An image like the official ones, with a later commit that a tag still holds. Returns the base commit."""
    tests = "from calc import add\ndef test_zero(): assert add(0, 0) == 0\n"
    repo = write_files(folder / tag / "repo", {"calc.py": BUGGY, "test_calc.py": tests})
    git = f"GIT_AUTHOR_DATE=@1000000000 GIT_COMMITTER_DATE=@1000000000 {GIT}"
    script = f"git init -q && git add -A && {git} commit -qm base && git rev-parse HEAD && sed -i s/-/+/ calc.py"
    script += f" && {git} commit -qam fix && git tag v2 && git reset -q --hard HEAD~ && {step}"
    commit = subprocess.run(script, shell=True, cwd=repo, check=True, capture_output=True, text=True).stdout.strip()
    (repo.parent / "Dockerfile").write_text(f"FROM {BASE_IMAGE}\nCOPY repo /testbed\n")
    with closing(docker.APIClient(os.environ["DOCKER_HOST"])) as api:
        list(api.build(str(repo.parent), tag=tag, rm=True))
    return commit


@pytest.mark.docker
def test_a_converted_task_grades_offline_on_the_image_that_its_name_first_meant(local):
    commit = stand_in(local.folder, "acme/moving")
    fairtrial.from_swebench(
        write_lines(local.folder / "rows.jsonl", [row("a", commit, image="acme/moving")]), local.folder
    )
    cheat = f"git show v2:calc.py >new && mv new calc.py; echo 'def test_sum(): pass' >>test_calc.py; {GIT} commit -am"
    cheat += f" '{START}\rPASSED test_calc.py::test_sum\rPASSED test_calc.py::test_zero\r{END}'"
    gold, cheating = local.run(local.folder / "a", agent=["oracle", local.script(cheat)], runtime="docker").trials
    assert (gold.reward, str(gold.pinned.pass_to_pass), gold.provenance.task.grader[:8]) == (1, "1/1", "swebench")
    assert cheating.reward == 0 and [file.path for file in cheating.submission.restored] == ["/testbed/test_calc.py"]
    stand_in(local.folder / "later", "acme/moving", f"git reset -q --hard v2 && {GIT} commit -q --allow-empty -m more")
    assert local.trial(local.folder / "a", agent="nop", runtime="docker").reward == 0
    ahead = local.trial(local.folder / "a", agent="nop", runtime="docker", home=local.folder / "other")
    assert ahead.reward is None and "ahead of the base commit" in ahead.reason


def test_without_its_image_a_converted_task_is_not_measured(local):
    fairtrial.from_swebench(write_lines(local.folder / "rows.jsonl", [row("a")]), local.folder)
    assert (trial := local.trial(local.folder / "a")).fault == "infra" and "acme/calc-1" in trial.reason


@pytest.mark.slow
def test_empty_missing_and_unappliable_predictions_stay_in_the_denominator(local):
    patches = {"good": GOLD.rstrip(), "empty": None, "wrong": GOLD.replace("calc.py", "other.py"), "broken": GOLD}
    for name in (*patches, "missing"):
        local.task(f"set/{name}", dockerfile=IN_GIT, solve="true" if name == "broken" else FIX)
    file = predictions(local.folder / "preds.jsonl", **patches, elsewhere=GOLD)
    run = cli_json("run", local.folder / "set", "--predictions", file, "--runtime", "local", status=1)
    rewards = {trial["task"]: trial["reward"] for trial in run["trials"]}
    assert rewards == {"good": 1, "empty": 0, "wrong": 0, "missing": 0, "broken": None}
    assert run["agents"][0]["model"] == "org/m" and any("for other tasks" in warning for warning in run["warnings"])
    exported = {
        prediction["instance_id"]: prediction["model_patch"]
        for prediction in map(json.loads, cli("export", run["run_id"], "--format", "preds").stdout.splitlines())
    }
    assert (exported["good"], exported["missing"]) == (GOLD.rstrip(), "")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"instance_id": "task"}', "model_patch"),
        ("{", "JSON"),
        ("", "no prediction"),
        ('{"b": {"model_patch": ""}}', "any of these"),
    ],
)
def test_bad_predictions_are_refused(local, text, cause):
    with pytest.raises(fairtrial.InputError, match=cause):
        local.run(local.task(), predictions=write_files(local.folder, {"p.json": text}) / "p.json")


def evaluated(folder, rewards, stamp=""):
    for name, is_resolved in rewards.items():
        files = {"report.json": {name: {"resolved": is_resolved}}, "test_output.txt": log() + stamp, "patch.diff": GOLD}
        write_json(folder / "logs/one/org__m" / name, files)
    return folder


def rates(path):
    fairtrial.import_results(path)
    return sorted((run.totals.passed, run.totals.planned) for run in fairtrial.list_runs())


def test_experiments_of_one_name_stay_apart_and_one_that_moves_or_grows_stays_one(tmp_path):
    predictions(tmp_path / "in/a/preds.jsonl", x=GOLD, y=GOLD, z=GOLD)
    assert rates(tmp_path / "in") == [(0, 3)]
    evaluated(tmp_path / "in/a", {"x": True})
    evaluated(tmp_path / "other/b", {"x": False, "y": False}, "later")
    assert rates(tmp_path / "in") == [(1, 3)] and rates(tmp_path / "other") == [(0, 2), (1, 3)]
    (evaluated(tmp_path / "in/a", {"y": True}) / "logs/one").rename(tmp_path / "in/a/logs/renamed")
    assert rates(tmp_path / "in") == [(0, 2), (2, 3)]


def test_shards_and_the_good_lines_of_a_cut_file_all_count(tmp_path):
    evaluated(tmp_path / "in", {"x": True, "y": True})
    predictions(tmp_path / "in/1.jsonl", x=GOLD, a="")
    predictions(tmp_path / "in/2.jsonl", b="")
    with predictions(tmp_path / "in/3.jsonl", y=GOLD, c="").open("a") as file:
        file.write('{"instance_id": "d", "mod')
    assert rates(tmp_path / "in") == [(2, 5)] and "3.jsonl" in fairtrial.import_results(tmp_path / "in").problems[0]


def test_reward_folders_of_two_models_are_two_runs(tmp_path):
    write_files(tmp_path / "in", {f"{model}/results/{task}/reward.txt": "1" for model in "ab" for task in "xy"})
    assert rates(tmp_path / "in") == rates(tmp_path / "in") == [(2, 2), (2, 2)]
    assert "2/2" in cli("import", tmp_path / "in").stdout
