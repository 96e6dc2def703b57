"""Verifiers that download are graded with no flag and no edit, from a recording and from the package registries."""

import json

import pytest

import fairtrial
from tests.support.bench import cli, finding
from tests.support.registry import CHECKER, INSTALL_AND_CHECK, TOOL, pip_task, requiring
from tests.support.tasks import CHECK, DOCKERFILE, FIX, write_files

# The tests' Docker image has no curl or pip.
FETCH = "python3 -c 'import sys, urllib.request as u; u.urlretrieve(*sys.argv[1:])'"


@pytest.mark.slow
def test_a_verifier_installs_its_tool_from_the_recording_and_one_more_package_from_the_registry(local, site):
    site.add_wheel("checker", code=CHECKER, files_at="https://files.test")
    site.add_wheel("extra", files_at="https://files.test")
    site.add_wheel("calc", code="def add(a, b): return a + b")
    task = pip_task(local, site, files={"environment/app/pyproject.toml": '[project]\nname = "Calc"\n'})
    (version,) = fairtrial.upload(task).tasks
    takes_the_release = "rm calc.py; echo calc >requirements.txt"
    agents = ["oracle", "nop", local.script(requiring("extra")), local.script(takes_the_release)]
    oracle, nop, requires, takes = local.run(task, agent=agents).trials

    assert [trial.reward for trial in (oracle, nop, requires, takes)] == [1, 0, 1, 0]
    assert (oracle.posture.name, oracle.task_hash, oracle.packages) == ("sealed", version.hash, ())
    assert oracle.provenance.recording.replies == 2 and oracle.provenance.recording == requires.provenance.recording
    assert [(package.name, package.by) for package in requires.packages] == [("extra", "verifier")]
    assert "extra-1-py3-none-any.whl" in cli("status", requires.trial_id).stdout
    assert "/simple/calc/" in finding(takes, "release-refused")
    assert sum("checker-1" in request for request in site.requests) == 1 and not any("calc" in r for r in site.requests)

    site.is_down = True
    wrong, requires = local.trials(task, "echo >>calc.py", requiring("extra"))
    assert (wrong.reward, requires.reward, requires.fault) == (0, None, "infra") and "503" in requires.reason
    site.is_down = False
    site.requests.clear()
    fixed, requires = local.run(task, agent=[local.script(FIX), agents[2]], offline=True).trials
    assert (fixed.reward, requires.reward, site.requests) == (1, None, []) and "--offline" in requires.reason


@pytest.mark.slow
def test_a_version_that_is_newer_than_the_recording_is_found(local, site):
    site.add_wheel("checker", code=CHECKER)
    task = pip_task(local, site)
    assert local.trial(task).reward == 1
    site.add_wheel("checker", "2", code=CHECKER)
    newer, unknown = local.trials(task, *(f"{FIX}echo 'checker>={n}' >requirements.txt" for n in (2, 3)))
    assert (newer.reward, unknown.reward) == (1, 0)
    assert [package.file for package in newer.packages] == ["checker-2-py3-none-any.whl"]
    assert local.trial(task, f"{FIX}echo 'checker>=2' >requirements.txt", offline=True).reward is None

    other = pip_task(local, site, "other", INSTALL_AND_CHECK.replace("checker -r", "checker==2 -r"))
    assert local.trial(other).reward == 1  # The index page that the first task stored lacks that version.


@pytest.mark.slow
def test_downloads_are_recorded_once_for_all_tasks_and_the_agent_gets_none(bench, site):
    check = f"{FETCH} https://tools.test/moved/tool /tmp/tool && sh /tmp/tool"
    tries = f"{FETCH} https://tools.test/moved/tool /tmp/mine; test -e /tmp/mine || {{ {FIX} }}"
    trial = bench.trial(bench.task(check=check), tries)
    assert (trial.reward, trial.posture.agent.network, trial.posture.verifier.downloads) == (1, "none", True)
    assert site.requests == ["tools.test/moved/tool", "elsewhere.test/tool"]
    log = json.loads((bench.pull(trial) / "downloads/verifier.json").read_text())
    assert [(entry["status"], entry["source"]) for entry in log] == [(302, "recording"), (200, "recording")]
    if bench.runtime == "local":
        fairtrial.gc()
        assert bench.trial(bench.task("second", check=f"true; {check}"), offline=True).reward == 1
        assert len(site.requests) == 2


def test_a_submission_reaches_nothing_that_was_not_recorded(local, site):
    write_files(site.folder, {"answer.py": "def add(a, b): return a + b"})
    task = local.task(check="curl -fsS https://tools.test/tool | sh")
    fetches = "import urllib.request as u; exec(u.urlopen('https://tools.test/answer.py').read())"
    trial = local.trial(task, f'echo "{fetches}" >calc.py')
    assert trial.reward == 0 and "https://tools.test/answer.py" in finding(trial, "download-refused")
    assert site.requests == ["tools.test/tool"]


@pytest.mark.slow
def test_git_apt_npm_wget_and_uv_are_recorded(local, site, uv):
    site.add_repository("repo", {"tool": TOOL})
    site.add_debian_package("made-up-tool", {"opt/made-up-tool": TOOL})
    site.add_npm_package("made-up", "console.log('ok')")
    site.add_wheel("checker", code=CHECKER, files_at="https://files.test")
    site.add_wheel("extra", files_at="https://files.test")
    (site.folder / "uv").symlink_to(uv)
    write_files(site.folder, {"install.sh": "wget -q https://tools.test/moved/uv -O ~/uv && chmod +x ~/uv"})
    steps = [
        "git clone -q https://code.test/repo/.git /tmp/repo && test -f /tmp/repo/tool",
        "echo 'deb [trusted=yes] https://archive.test/apt ./' >/etc/apt/sources.list && rm -rf /etc/apt/sources.list.d",
        "apt-get update && apt-get install -y made-up-tool && test -f /opt/made-up-tool",
        "(cd /tmp && npm install --no-update-notifier made-up && node -e 'require(\"made-up\")')",
        "curl -fsSL https://tools.test/install.sh | sh",
        "~/uv run -q --no-project --default-index https://index.test/simple --with checker"
        " --with-requirements requirements.txt -m checker",
    ]
    dockerfile = f"{DOCKERFILE}ENV npm_config_registry={site.url}/npm\nRUN touch requirements.txt\n"
    task = local.task(check=" && ".join(steps), dockerfile=dockerfile, toml="[verifier]\ntimeout_sec = 40\n")
    trial = local.trial(task, requiring("extra"), challenge=False)
    assert trial.reward == 1, trial.reason
    assert [package.name for package in trial.packages] == ["extra"]
    assert len(site.requests) == len({*site.requests}) + 1  # Git makes two different requests to one address.


@pytest.mark.slow
def test_a_download_that_the_scripts_do_not_show_is_found_by_the_oracle(local, site):
    script = "import urllib.request as u\nu.urlretrieve('https://tools.test/tool', '/tmp/tool')\n"
    task = local.task(check="python3 /tests/get.py && sh /tmp/tool", files={"tests/get.py": script})
    trial = local.trial(task)
    assert (trial.reward, trial.provenance.recording.replies) == (1, 1)
    assert local.trial(task, FIX, offline=True).reward == 1


def test_a_verifier_that_the_proxy_disturbs_does_without_it(local, site):
    trial = local.trial(local.task(check=f'curl --version && test -z "$https_proxy" && {CHECK}'), FIX)
    assert (trial.reward, trial.provenance.recording, trial.posture.verifier.network) == (1, None, "none")


@pytest.mark.slow
def test_a_download_that_cannot_be_recorded_is_not_measured_and_is_tried_again_later(local, site):
    task = local.task(check="curl -fsSo /tmp/tool https://tools.test/tool && sh /tmp/tool")
    trial = local.trial(task, FIX, offline=True)
    assert (trial.reward, trial.fault, site.requests) == (None, "task", [])
    assert "https://tools.test/tool could not be fetched: it is not in the store" in trial.reason
    assert local.trial(task, FIX).reward == 1


@pytest.mark.slow
def test_a_download_that_the_verifier_can_do_without_leaves_a_failure_counted(local, site):
    site.is_down = True
    task = local.task(check=f"curl -fsS https://tools.test/optional; {CHECK}")
    assert [trial.reward for trial in local.trials(task, FIX, "true")] == [1, 0]


def test_the_tasks_own_restrictions_hold(local, site):
    check = f"curl -fsS https://tools.test/tool; curl -fsS https://other.test/tool; {CHECK}"
    closed = local.task("closed", check=check, toml='[verifier]\nnetwork_mode = "no-network"\n')
    assert local.trial(closed).provenance.recording is None
    listed = local.task(check=check, toml='[verifier]\nnetwork_mode = "allowlist"\nallowed_hosts = ["tools.test"]\n')
    assert local.trial(listed).reward == 1
    assert site.requests == ["tools.test/tool"]


def test_the_submissions_own_server_is_never_recorded_and_its_absence_is_no_outage(local, site):
    serve = "python3 -m http.server -b 127.0.0.1 18731 >/dev/null 2>&1 &\n"
    serve += "until curl -s localhost:18731 >/dev/null; do sleep 0.05; done"
    check = "curl -fsSO https://tools.test/tool && curl -sS http://localhost:18731/calc.py | grep 'a + b'"
    task = local.task(check=check, solve=FIX + serve)
    trials = local.trials(task, FIX + serve, serve, FIX, allow=["shared-verifier"])
    assert [trial.reward for trial in trials] == [1, 0, 0]
    assert trials[0].provenance.recording.replies == 1


def test_a_verifier_cannot_send_the_proxy_to_this_machine_or_change_anything(local, site):
    steps = [
        f"curl -sS --noproxy '' -x $http_proxy {site.url}/tool | grep fairtrial:",
        "curl -sS -d x https://tools.test/tool | grep 'only downloads'",
    ]
    assert local.trial(local.task(check=" && ".join([*steps, CHECK]))).reward == 1
    assert site.requests == []


@pytest.mark.slow
def test_the_tests_can_be_run_by_hand_in_the_verifiers_shell(local, site):
    fetch = f"{FETCH} https://tools.test/moved/tool /tmp/tool"  # It is in the image, so no test script shows it.
    task = local.task(check="sh prepare && sh /tmp/tool", files={"environment/app/prepare": fetch})
    by_hand = f"{FIX}/tests/test.sh; cat /logs/verifier/reward.txt"
    done = cli("shell", task, "--verifier", "--runtime", "local", input=by_hand)
    assert done.stdout.endswith("1\n"), done.stderr
    assert site.requests == ["tools.test/moved/tool", "elsewhere.test/tool"]
