"""The package as other people install it, used far from the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_the_demo(source, tmp_path, installer_environment):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=installer_environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    requirement = f"git+file://{ROOT}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
        (requirement,) = tmp_path.glob("dist/*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--no-compile", "--constraint", ROOT / "requirements-dev.txt", requirement)
    demo = json.loads(run("venv/bin/fairtrial", "demo", "--json"))
    assert demo["as_expected"] and len(demo["trials"]) == 5 * (3 - len(demo["skipped"]))
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    assert demo["trials"][0]["provenance"]["fairtrial_commit"].startswith(commit)
