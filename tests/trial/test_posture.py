"""`--allow`, and what a task declares about its environment."""

import pytest

import fairtrial
from tests.support.bench import finding
from tests.support.tasks import BASE_IMAGE, BUGGY, CHECK, DOCKERFILE, FIX

SERVE = "python3 -m http.server 18931 --bind 127.0.0.1"
CONNECT = "(: >/dev/tcp/127.0.0.1/18931)"
LEAVE_SERVER = f"{SERVE} >/dev/null 2>&1 &\nuntil {CONNECT} 2>/dev/null; do sleep 0.1; done"


def test_a_server_task_passes_with_a_shared_verifier_and_sealed_names_that_flag(bench):
    task = bench.task(check=CONNECT, solve=LEAVE_SERVER)
    oracle, script = bench.run(task, agent=["oracle", bench.script(LEAVE_SERVER)]).trials
    assert (oracle.reward, oracle.posture.allow) == (0, ())
    assert "It passes with --allow shared-verifier." in oracle.reason
    assert "--allow shared-verifier" in finding(script, "oracle-fails")
    assert bench.trial(task, allow=["shared-verifier"]).reward == 1


@pytest.mark.any_user
def test_minimal_loosens_only_the_task_that_needs_it(local):
    local.task("set/plain")
    local.task("set/server", check=CONNECT, solve=LEAVE_SERVER)
    trials = local.run(local.folder / "set", allow=["minimal"]).trials
    assert [(trial.reward, trial.posture.allow) for trial in trials] == [(1, ()), (1, ("shared-verifier",))]


def test_one_trials_verifier_never_finds_another_trials_server(bench):
    task = bench.task(check=f"sleep 1; {CONNECT}", solve=LEAVE_SERVER)
    trials = bench.run(task, agent=["oracle", "nop"], attempts=2, allow=["declared"]).trials
    assert [trial.reward for trial in trials] == [1, 0, 1, 0]


def test_each_phase_gets_a_network_only_when_it_is_allowed_one(bench, reach_listener):
    task = bench.task(check=reach_listener, solve=None)
    for allow, agent_reaches, reward in (
        ([], False, 0),
        (["agent-network"], True, 0),
        (["verifier-network"], False, 1),
    ):
        trial = bench.trial(task, reach_listener, allow=allow)
        assert (trial.stop_reason == "finished", trial.reward) == (agent_reaches, reward)
        assert (trial.posture.agent.network != "none", trial.posture.verifier.network != "none") == (
            agent_reaches,
            reward,
        )


def test_a_shared_verifier_can_have_a_network_that_the_agent_had_not(bench, reach_listener, needs_tun):
    task = bench.task(
        check=f"{CONNECT} && {reach_listener}", solve=f"if {reach_listener}; then exit 1; fi\n{LEAVE_SERVER}"
    )
    assert bench.trial(task, allow=["shared-verifier", "verifier-network"]).reward == 1


def test_an_allowance_never_gives_more_than_the_task_declares(local, reach_listener):
    run = local.run(
        local.task(check=f"! {reach_listener}", toml="[environment]\nallow_internet = false"),
        allow=["verifier-network"],
    )
    assert (run.trials[0].reward, run.trials[0].posture.allow) == (1, ())
    assert any("has no effect" in warning for warning in run.warnings)


def test_declared_users_are_used_and_keep_their_own_rights(bench, needs_users):
    dockerfile = f"{DOCKERFILE}RUN useradd -m coder && useradd judge\n"
    toml = '[agent]\nuser = "coder"\n[verifier]\nuser = "judge"\n'
    check = 'test "$(cat who) $(whoami)" = "coder /home/coder judge" && grep -q "a - b" calc.py'
    trial = bench.trial(
        bench.task(dockerfile=dockerfile, toml=toml, check=check, solve=f"echo $(whoami) ~ >who; ! {FIX}")
    )
    assert (trial.reward, trial.posture.agent_user, trial.posture.verifier_user) == (1, "coder", "judge")


def test_a_declared_user_runs_or_is_refused_where_users_cannot_be_switched(local, switches_users):
    trial = local.trial(local.task(toml="[verifier]\nuser = 65534\n"))
    assert (trial.reward, trial.fault) == ((1, None) if switches_users else (None, "infra"))


def test_an_entrypoint_runs_and_the_agent_waits_for_the_healthcheck(bench):
    dockerfile = f'{DOCKERFILE}ENTRYPOINT ["sh", "-c", "(sleep 1; {SERVE}) & exec \\"$@\\"", "sh"]\n'
    toml = f'[environment.healthcheck]\ncommand = "{CONNECT}"\ninterval_sec = 0.1\nretries = 300\n'
    assert bench.trial(bench.task(dockerfile=dockerfile, toml=toml, solve=f"{CONNECT}\n{FIX}")).reward == 1


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"toml": '[environment.healthcheck]\ncommand = "echo sick; false"\nretries = 1'}, "sick"),
        ({"dockerfile": f'{DOCKERFILE}ENTRYPOINT ["/missing.sh"]\n'}, "ENTRYPOINT"),
        ({"toml": '[agent]\nuser = "ghost"'}, 'no user "ghost"'),
    ],
)
def test_a_sandbox_that_never_comes_up_is_not_measured(bench, parts, cause):
    trial = bench.trial(bench.task(**parts), FIX)
    assert (trial.reward, trial.fault, trial.stop_reason, trial.label) == (None, "task", None, "HARNESS_ERROR")
    assert cause in trial.reason


def test_a_host_variable_reaches_a_task_only_when_named_and_is_not_stored(bench, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "made-up-value")
    monkeypatch.setenv("MODE", "from-the-host")
    toml = '[environment.env]\nMODE = "${MODE:-default}"\n[verifier.env]\nKEY = "${JUDGE_KEY}"\n'
    task = bench.task(toml=toml, check='echo "got $KEY"; test "$MODE ${#KEY}" = "default 13"', solve='test -z "$KEY"')
    with pytest.raises(fairtrial.InputError, match="--pass-env JUDGE_KEY"):
        bench.run(task)
    trial = bench.trial(task, pass_env=["JUDGE_KEY"])
    assert (trial.reward, trial.stop_reason, trial.provenance.passed_env) == (1, "finished", ("JUDGE_KEY",))
    assert (bench.pull(trial) / "verifier/test-stdout.txt").read_text() == "got [redacted]\n"
    assert b"made-up-value" not in bench.stored_bytes()


def test_the_plain_layout_is_a_workspace_and_an_exit_code(bench):
    files = {"environment/app/calc.py": None, "environment/calc.py": BUGGY, "tests/test.sh": CHECK, "task.toml": None}
    trials = bench.run(bench.task(dockerfile=None, files=files), agent=["oracle", "nop"]).trials
    assert [(trial.reward, trial.provenance.contract) for trial in trials] == [(1, "exit-code"), (0, "exit-code")]


def test_a_prebuilt_image_gets_the_environment_folder_in_its_workdir(bench):
    toml = f'[environment]\ndocker_image = "{BASE_IMAGE}"\nworkdir = "/srv/work"\n'
    task = bench.task(
        toml=toml,
        dockerfile=None,
        solve="touch app/done",
        check="test $PWD = /srv/work -a -e app/calc.py -a -e app/done",
    )
    assert bench.trial(task).reward == 1


@pytest.mark.parametrize("damage", [lambda data: data.replace(b"\n", b"\r\n"), lambda data: b"\xef\xbb\xbf" + data])
@pytest.mark.any_user
@pytest.mark.slow
def test_a_task_saved_on_windows_works_and_warns(local, damage):
    task = local.task(
        toml="[agent]\ntimeout_sec = 60\n", check="/tests/helper.sh", files={"tests/helper.sh": f"#!/bin/sh\n{CHECK}\n"}
    )
    for file in (path for path in task.rglob("*") if path.is_file()):
        file.write_bytes(damage(file.read_bytes()))
    run = local.run(task, agent=["oracle", "nop"])
    assert [trial.reward for trial in run.trials] == [1, 0]
    assert any("CRLF line ends or a BOM" in warning for warning in run.warnings)
