"""Verifiers that download their tools, from a server that the test sets up and takes away."""

import functools
import hashlib
import json
import shutil
import subprocess
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import fairtrial
from tests.support.bench import cli_json
from tests.support.graders import gate, said
from tests.support.registry import CHECKER, INSTALL_AND_CHECK, pip_task, requiring
from tests.support.tasks import CHECK, FIX, GIT, write_files

TOOL = f"#!/bin/sh\n{CHECK}\n"
PYTHON_TOOL = "import sys; sys.path.insert(0, '/app'); from calc import add; assert add(2, 3) == 5\n"


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    write_files(folder, {"tool": TOOL, "repo/tool": TOOL, "package/tool": TOOL})
    (folder / "simple/tool").mkdir(parents=True)
    with zipfile.ZipFile(folder / "simple/tool/tool-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tool.py", PYTHON_TOOL)
        wheel.writestr("tool-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tool\nVersion: 1\n")
        wheel.writestr("tool-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tool-1.dist-info/RECORD", "")
    (folder / "package/package.json").write_text(json.dumps({"name": "tool", "version": "1.0.0"}))
    with tarfile.open(folder / "tool.tgz", "w:gz") as archive:
        archive.add(folder / "package", "package")
    steps = f"git init -q && git add -A && {GIT} commit -qm one && git update-server-info"
    subprocess.run(steps, shell=True, cwd=folder / "repo", check=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def serve_a_package(folder):
    control = "Package: made-up-tool\nVersion: 1\nArchitecture: all\nMaintainer: nobody\nDescription: a tool\n"
    write_files(folder, {"tool/DEBIAN/control": control, "tool/opt/made-up-tool": TOOL})
    subprocess.run(["dpkg-deb", "-b", "tool"], cwd=folder, check=True, capture_output=True)
    package = (folder / "tool.deb").read_bytes()
    facts = f"Filename: ./tool.deb\nSize: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n"
    (folder / "Packages").write_text(control + facts)


slow = pytest.mark.slow
VERIFIERS = [
    pytest.param("curl -fsSLo /tmp/tool URL/tool && sh /tmp/tool", id="curl"),
    pytest.param(
        "curl -fsS URL/install.sh | sh -s URL && ~/uv run -q --no-project --index-url URL/simple --with tool -m tool",
        id="an installer, and uv",
        marks=slow,
    ),
    pytest.param(
        "echo 'deb [trusted=yes] URL/apt ./' >/etc/apt/sources.list && rm -rf /etc/apt/sources.list.d"
        " && apt-get update && apt-get install -y made-up-tool && sh /opt/made-up-tool",
        id="apt",
        marks=slow,
    ),
    pytest.param("cd /tmp && wget -nv URL/tool && sh tool", id="wget", marks=slow),
    pytest.param("git clone -q URL/repo/.git /tmp/r && sh /tmp/r/tool", id="git", marks=slow),
    pytest.param(
        "pip3 install -q --disable-pip-version-check --retries 0 -t /tmp/t -i URL/simple tool"
        " && python3 /tmp/t/tool.py",
        id="pip",
        marks=slow,
    ),
    pytest.param(
        "npm install --no-audit --no-update-notifier --fetch-retries 0 URL/tool.tgz && sh node_modules/tool/tool",
        id="npm",
        marks=slow,
    ),
    pytest.param(
        """python3 -c 'import urllib.request as u; u.urlretrieve("URL/tool", "/opt/tool")'; sh /opt/tool""",
        id="anything else",
        marks=slow,
    ),
]


@pytest.mark.parametrize("check", VERIFIERS)
def test_a_vendored_task_grades_offline_elsewhere_and_the_agent_sees_nothing(request, local, check):
    with serving(served := local.folder / "served") as url:
        if "uv run" in check:
            (served / "install.sh").write_text('curl -fsS "$1/uv" -o ~/uv && chmod +x ~/uv')
            (served / "uv").symlink_to(request.getfixturevalue("uv"))
        if "apt-get" in check:
            serve_a_package(served / "apt")
        task = local.task(check=check.replace("URL", url))
        (repair,) = cli_json("task", "vendor", task, "--runtime", "local")["tasks"]
    assert repair["status"] == "changed", repair
    copy = shutil.copytree(task, local.folder / "copy")
    look = "! ls /tests/offline && ! ls /var/tmp/fairtrial-offline && ! ls /opt/tool && "
    trials = local.run(copy, agent=["nop", local.script(look + FIX)], home=local.folder / "other").trials
    assert [(each.reward, each.posture.name) for each in trials] == [(0, "sealed"), (1, "sealed")]
    assert fairtrial.vendor(task, runtime="local")[0].status == "unchanged"


@slow
def test_vendoring_takes_the_stores_recording_and_a_submission_can_still_need_one_more_package(local, site):
    site.add_wheel("checker", code=CHECKER, files_at="https://files.test/moved")
    site.add_wheel("extra")
    task = pip_task(local, site, check=f"curl -fsS https://tools.test/tool >/tmp/tool && {INSTALL_AND_CHECK}")
    assert "on a recording of its verifier's 4 downloads" in said(gate(local, task, "sealed"), "sealed", "pass")[0]
    site.requests.clear()
    assert fairtrial.vendor(task, runtime="local", offline=True)[0].status == "changed"
    assert local.trial(task, home=local.folder / "other").reward == 1
    assert site.requests == []
    trial = local.trial(task, requiring("extra"), challenge=False)
    assert trial.reward == 1 and "extra" in [package.name for package in trial.packages]


@slow
def test_a_download_that_fails_is_the_tasks_fault_and_the_gate_says_that_it_needs_the_network(local, site):
    task = local.task(check="curl -fsSo /tmp/tool https://tools.test/tool && sh /tmp/tool")
    for allow in ([], ["verifier-network"]):
        trial = local.trial(task, FIX, allow=allow, offline=True)
        assert (trial.reward, trial.fault) == (None, "task") and "needs the network" in trial.reason
    assert "needs the network" in said(gate(local, task, "oracle", offline=True), "oracle", "fail")[0]
    before = (task / "tests/test.sh").read_bytes()
    assert fairtrial.vendor(task, runtime="local", offline=True)[0].status == "failed"
    assert (task / "tests/test.sh").read_bytes() == before and not (task / "tests/offline").exists()


def test_a_download_that_fails_in_silence_is_not_counted_either(local, site):
    task = local.task(check="curl -so /tmp/tool https://tools.test/tool && sh /tmp/tool")
    trial = local.trial(task, FIX, offline=True)
    assert (trial.reward, trial.fault) == (None, "task") and "needs the network" in trial.reason


def test_a_refused_connection_to_localhost_is_not_a_failed_download(local):
    trial = local.trial(local.task(check="curl -sS http://localhost:18733"), offline=True)
    assert trial.reward == 0 and "needs the network" not in trial.reason


@pytest.mark.slow
def test_a_refusal_that_names_no_server_is_not_blamed_on_downloads_that_worked(local, site):
    connect = "python3 -c 'import socket; socket.socket().connect((\"\", 18733))'"
    trial = local.trial(local.task(check=f"curl -fsSO https://tools.test/tool && {connect}"))
    assert trial.reward == 0 and "needs the network" not in trial.reason


def test_with_no_oracle_a_server_that_the_agent_did_not_start_is_no_outage(local):
    assert local.trial(local.task(check="curl -sS http://127.0.0.1:18732", solve=None), "true").reward == 0


def test_an_agent_cannot_turn_its_failure_into_an_outage(local):
    task = local.task(check=f"curl --version >/dev/null; {CHECK}")
    assert local.trial(task, "echo 'print(\"Could not resolve host\")' >>calc.py").reward == 0


@slow
def test_what_the_submissions_own_server_says_is_never_kept(local):
    serve = "python3 -m http.server -b 127.0.0.1 18731 & until curl -s 127.0.0.1:18731 >/dev/null; do sleep 0.1; done"
    with serving(local.folder / "served") as url:
        check = f"curl -fsSO {url}/tool || exit; {serve}; curl -s http://127.0.0.1:18731/calc.py | grep 'a + b'"
        task = local.task(check=check)
        assert fairtrial.vendor(task, runtime="local")[0].status == "changed"
    assert [each.reward for each in local.trials(task, FIX, "true")] == [1, 0]
