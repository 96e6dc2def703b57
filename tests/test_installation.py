"""The package as other people install it, used far from the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DATA = ("authoring/verifier/passes.awk", "authoring/repair/offline/fetch", "interop/swebench/verifier/test.sh")


@pytest.mark.slow
def test_a_wheel_and_an_install_from_git_each_run_the_demo(tmp_path, installer_environment, uv):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=installer_environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    installer_environment["PATH"] += f":{uv.parent}"
    run(sys.executable, "-m", "build", "--installer", "uv", "--outdir", "dist", ROOT)
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    pip = (sys.executable, "-m", "pip", "--python", "venv/bin/python")
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    (wheel,) = tmp_path.glob("dist/*.whl")
    for *install, requirement in (
        (uv, "pip", "install", "--python", "venv/bin/python", wheel),  # It brings the dependencies far sooner.
        (*pip, "install", "--no-compile", f"git+file://{ROOT}"),
    ):
        run(*install, "--constraint", ROOT / "requirements-dev.txt", requirement)
        demo = json.loads(run("venv/bin/fairtrial", "demo", "--json"))
        assert demo["as_expected"] and len(demo["trials"]) == 5 * (3 - len(demo["skipped"]))
        assert demo["trials"][0]["provenance"]["fairtrial_commit"].startswith(commit)
        assert all(list(tmp_path.glob(f"venv/**/fairtrial/{each}")) for each in DATA)
        run(*pip, "uninstall", "--yes", "fairtrial")
