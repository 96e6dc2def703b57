"""A run in other tools' formats."""

import csv
import json
import subprocess

import pytest

import fairtrial
from fairtrial.agents.terminus.agent import Terminus
from fairtrial.sandbox.installs.cache import ensure_installed
from tests.conftest import KEPT
from tests.support.bench import cli
from tests.support.foreign import calling, result, trajectory, write_json
from tests.support.tasks import FIX, IN_GIT

IN_HARBOR = """
import json, sys
from pathlib import Path
from fastapi.testclient import TestClient
from harbor.models.job.config import JobConfig
from harbor.models.job.result import JobResult
from harbor.models.trajectories import Trajectory
from harbor.models.trial.config import TrialConfig
from harbor.models.trial.result import TrialResult
from harbor.viewer.server import create_app

jobs = Path(sys.argv[1])
models = {"*/config.json": JobConfig, "*/result.json": JobResult, "*/*/config.json": TrialConfig,
          "*/*/result.json": TrialResult, "*/*/agent/trajectory.json": Trajectory}
counts = [len([model.model_validate_json(p.read_text()) for p in jobs.glob(name)]) for name, model in models.items()]
viewer, rewards = TestClient(create_app(jobs)), []
for job in viewer.get("/api/jobs").json()["items"]:
    for trial in viewer.get(f"/api/jobs/{job['name']}/trials").json()["items"]:
        viewer.get(f"/api/jobs/{job['name']}/trials/{trial['name']}/trajectory").raise_for_status()
        rewards.append(trial["reward"])
print(json.dumps([counts, sorted(rewards, key=str)]))
"""


def mixed_run(bench):
    bench.task("set/good")
    bench.task("set/broken", dockerfile="FROM python:3.12-bookworm\nRUN false\n")
    return bench.run(bench.folder / "set", agent=["oracle", "nop"])


def test_a_harbor_job_imports_again_with_the_same_outcomes(local):
    run = mixed_run(local)
    fairtrial.export(run.run_id, "harbor", local.folder / "job")
    back = fairtrial.status(fairtrial.import_results(local.folder / "job", tasks=local.folder / "set").run_ids[0])
    ours, theirs = (
        {(t.task_hash, t.agent.name, t.reward, t.fault) for t in exported.trials} for exported in (run, back)
    )
    assert ours == theirs and cli("export", run.run_id, "--format", "harbor", "-o", local.folder).returncode == 2


@pytest.mark.slow
def test_harbors_own_models_and_viewer_take_our_runs_and_imported_ones(local, no_route):
    files = {
        "a/result.json": result(rewards={"reward": 0.5}),
        "a/agent/trajectory.json": trajectory(calling('{"cmd": "ls"}')),
    }
    for run_id in (mixed_run(local).run_id, *fairtrial.import_results(write_json(local.folder / "in", files)).run_ids):
        fairtrial.export(run_id, "harbor", local.folder / "jobs" / run_id)
    python = ensure_installed(Terminus.packages_for(Terminus.default_version), KEPT).folder / "bin/python"
    env = {"HOME": str(local.folder), "HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    done = subprocess.run([python, "-c", IN_HARBOR, local.folder / "jobs"], env=env, capture_output=True, text=True)
    assert done.stdout and json.loads(done.stdout) == [[2, 2, 5, 5, 3], [0, 0.5, 1, None, None]], done.stderr


def test_text_in_a_csv_stays_text_and_what_is_not_measured_is_empty(tmp_path):
    names = ["=1+1", "@a", " -2", "+b", "\tc", 'é,"x"\ny']
    source = write_json(
        tmp_path / "in", {f"{n}/result.json": result(f"t__{n}", task_name=name) for n, name in enumerate(names)}
    )
    fairtrial.export(fairtrial.import_results(source).run_ids[0], "csv", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["task"] for row in rows] == [f"'{name}" for name in names[:-1]] + names[-1:]
    assert {(row["reward"], row["cost_usd"], row["imported"]) for row in rows} == {("", "", "harbor")}


def test_exported_predictions_grade_the_same_and_name_what_they_lack(local):
    work = f"{FIX}echo a >'new file'; printf '\\0' >data.bin; echo x >/tmp/note; touch conftest.py"
    run = local.run(task := local.task(dockerfile=IN_GIT), agent=local.script(work), attempts=2)
    with pytest.raises(fairtrial.InputError, match="--attempt"):
        fairtrial.export(run.run_id, "preds", local.folder / "preds.jsonl")
    (warning,) = fairtrial.export(run.run_id, "preds", local.folder / "preds.jsonl", attempt=2).warnings
    again = local.trial(task, predictions=local.folder / "preds.jsonl")
    changed = [file.path for file in again.submission.changed]
    assert "data.bin" in warning and (again.reward, changed) == (1, ["/app/calc.py", "/app/new file"])
    lines = cli("export", run.run_id, "--format", "jsonl").stdout.splitlines()
    assert tuple(map(fairtrial.Trial.model_validate_json, lines)) == run.trials
