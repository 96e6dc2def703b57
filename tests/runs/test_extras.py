"""A run's name and overrides, and an agent's kwargs, variables, skills and extra instruction."""

import csv
import json
import shutil

import pytest

import fairtrial
from fairtrial.errors import InputError
from fairtrial.runs.agent_env import split_secrets
from tests.support.bench import cli, cli_json
from tests.support.model import model_server
from tests.support.tasks import CHECK, DOCKERFILE, FIX, write_files

SECRET = "made-up secret"
KEY = "made-up-model-key"


class Greeter:
    def __init__(self, word, times=1):
        self.text = word * times

    def run(self, context):
        context.say(f"{self.text} {context.exec(f'echo $MODE; ls {context.skills}').output}")


def test_extras_reach_the_agent_alone_and_a_resumed_run_but_no_secret_is_stored(bench, monkeypatch):
    task = bench.task(
        toml='[environment]\nskills_dir = "/skills"',
        dockerfile=f"{DOCKERFILE}COPY skills /skills\n",
        files={"environment/skills/own/SKILL.md": "the task's\n", "environment/skills/sums/SKILL.md": "replaced\n"},
        check=f'test -z "$MODE$MY_TOKEN" && ! test -e /.fairtrial/skills && {CHECK}',
    )
    skills = write_files(bench.folder / "skills", {"sums/SKILL.md": "the user's\n", "sums/fix.sh": FIX})
    (skills / "sums/fix.sh").chmod(0o700)
    hint = write_files(bench.folder, {"hint.md": "From a file.\n"}) / "hint.md"
    script = (
        'cat "$FAIRTRIAL_INSTRUCTION" "$FAIRTRIAL_SKILLS"/*/SKILL.md; "$FAIRTRIAL_SKILLS/sums/fix.sh"\n'
        'echo "$MODE $MY_TOKEN ${#MY_TOKEN}" | tee /app/seen'
    )

    def interrupt(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bench.run(
            task,
            name="with-extras",
            agent=bench.script(script),
            agent_env={"MODE": "fast", "MY_TOKEN": SECRET},
            skills=skills,
            extra_instruction="Be brief.",
            extra_instruction_path=hint,
            challenge=False,
            on_progress=interrupt,
        )
    shutil.rmtree(skills)
    hint.unlink()
    monkeypatch.setenv("MY_TOKEN", "the host's own, which the agent was never given")
    with pytest.raises(InputError, match="export AGENT_ENV_MY_TOKEN="):
        fairtrial.resume("with-extras")
    monkeypatch.setenv("AGENT_ENV_MY_TOKEN", SECRET)
    (trial,) = fairtrial.resume("with-extras").trials

    assert trial.reward == 1, trial.reason
    output = bench.output(trial)
    assert "From a file.\n\nBe brief." in output and output.endswith("the task's\nthe user's\nfast [redacted] 14\n")
    assert [change.path for change in trial.submission.changed] == ["/app/calc.py", "/app/seen"]
    assert trial.provenance.agent.extras.env == {"MODE": "fast", "MY_TOKEN": "${AGENT_ENV_MY_TOKEN}"}
    assert "MY_TOKEN is taken for a secret" in str(fairtrial.status("with-extras").warnings)
    assert SECRET.encode() not in bench.stored_bytes()
    findings = fairtrial.audit("with-extras", challenge=False).findings
    assert [finding.check for finding in findings if finding.severity] == ["secret-in-submission"]


def test_an_oracle_that_a_variable_breaks_does_not_make_its_task_flaky(local):
    trial = local.trial(local.task(solve=f'test -z "$BREAK"\n{FIX}'), agent_env={"BREAK": "1"})
    assert (trial.reward, trial.findings, trial.reason) == (0, (), "the oracle passes without --agent-env")


@pytest.mark.slow
def test_each_agent_of_a_run_file_has_its_own_extras_and_its_own_group(local):
    local.task()
    write_files(local.folder, {"a/sums/SKILL.md": "one", "b/sums/SKILL.md": "two"})
    agent = f'[[agent]]\nname = "{__name__}:Greeter"'
    (local.folder / "run.toml").write_text(
        f'name = "matrix"\npaths = "task"\nungated = true\nagent_kwargs = {{word = "hi"}}\n'
        f'{agent}\nskills = "a"\nagent_env = {{MODE = "replaced"}}\n'
        f'{agent}\nskills = "b"\nagent_kwargs = {{times = 2}}\n'
    )
    cli_json("run", "-c", local.folder / "run.toml", "--runtime", "local", "--ae", "MODE=flag", "--ak", "word=ho")
    trials = fairtrial.status("matrix").trials
    assert [local.steps(trial)[-1]["message"] for trial in trials] == ["ho flag\nsums\n", "hoho flag\nsums\n"]

    report = fairtrial.report("matrix")
    titles = [group.title for group in report.groups]
    assert titles == [trial.agent.title for trial in trials] and list(report.run_names.values()) == ["matrix"]
    assert f"{__name__}:Greeter with times=2, word=ho, env MODE=flag, skill sums@" in titles[1]
    assert "different kwargs" in str(fairtrial.report("matrix", by="agent").groups[0].warnings)
    assert fairtrial.compare(f"matrix:{titles[0]}", "matrix:times=2").b == f"{titles[1]} in matrix"

    fairtrial.export("matrix", "csv", local.folder / "one.csv", agent="times=2")
    rows = csv.DictReader((local.folder / "one.csv").read_text().splitlines())
    assert [row["agent_title"] for row in rows] == titles[1:]
    fairtrial.export("matrix", "harbor", local.folder / "job")
    assert len(json.loads((local.folder / "job/result.json").read_text())["stats"]["evals"]) == 2
    imported = fairtrial.report(fairtrial.import_results(local.folder / "job").run_ids)
    assert sorted(group.title for group in imported.groups) == sorted(titles)

    fairtrial.site("matrix", output=local.folder / "site", public=True)
    overview = (local.folder / "site/index.html").read_text()
    assert all(text in overview for text in (*titles, "matrix")) and fairtrial.verify(local.folder / "site").ok
    assert "(matrix)" in cli("list", "runs").stdout


def test_an_agent_that_looks_for_no_skills_is_told_of_them_and_is_never_given_the_key(local, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    skill = write_files(local.folder / "sums", {"SKILL.md": "Use plus."})
    with model_server("cat /.fairtrial/skills/sums/SKILL.md") as server:
        for extras in ({"agent_env": {"A": f"Bearer {KEY}"}}, {"agent_env": {"A": "${MY_KEY}"}}):
            with pytest.raises(InputError, match="the run's own key"):
                local.ask(server, api_key_name="MY_KEY", **extras)
        with pytest.raises(InputError, match="cannot hold a key"):
            local.ask(server, api_key_name="MY_KEY", extra_instruction=f"Use {KEY}.")
        local.ask(server, skills=[skill], ungated=True)
    first, second = (str(request["body"]) for request in server.requests)
    assert "/.fairtrial/skills/sums/SKILL.md" in first and "Use plus." in second


@pytest.mark.slow
def test_overrides_apply_to_both_sandboxes_and_regrades_and_are_never_pooled_silently(local):
    task = local.task(
        dockerfile=f"{DOCKERFILE}RUN sleep 0.2 && echo {local.folder.name}\n",
        toml="[environment]\ncpus = 2\nmemory_mb = 900\nbuild_timeout_sec = 0.1",
    )
    assert "timeout" in local.trial(task, name="plain").reason
    flags = "--override-cpus 1 --override-memory-mb 700 --environment-build-timeout-multiplier 900"
    cli_json("run", task, "--runtime", "local", "--job-name", "small", *flags.split())
    fairtrial.regrade("small", task)
    (trial,) = fairtrial.status("small").trials
    for isolation in (trial.posture.agent, trial.posture.verifier, trial.regrades[0].posture.verifier):
        assert (isolation.limits.cpus, isolation.limits.memory_mb) == (1, 700)
    described = "1 CPU, 700 MB of memory, build time x900"
    assert trial.reward == 1 and described in cli("status", trial.trial_id).stdout

    groups = fairtrial.report(["plain", "small"]).groups
    assert [group.title for group in groups] == ["oracle (scripted)", f"oracle (scripted) [{described}]"]
    assert "different overrides" in str(fairtrial.report(["plain", "small"], by="agent").groups[0].warnings)
    with pytest.raises(InputError, match="already has that name"):
        local.run(task, name="small")


@pytest.mark.slow
def test_a_control_that_passed_with_more_resources_is_not_reused_with_fewer(local):
    task = local.task(solve=f"head -c 60000000 /dev/zero >/tmp/big; sleep 0.3\n{FIX}")
    gates = [
        fairtrial.gate(task, runtime="local", only=["oracle"], override_storage_mb=size_mb).tasks[0].gates
        for size_mb in (500, 32)
    ]
    assert [gate["oracle"].status for gate in gates] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"name": name}, "letters, digits") for name in ("", "two words", "a/b", "a:b", "-x", "é", "x" * 101)),
        ({"name": "run-1"}, "start of an id"),
        ({"name": "task"}, "a task has that name"),
        ({"override_cpus": 0}, "--override-cpus"),
        ({"override_cpus": float("nan")}, "--override-cpus"),
        ({"override_memory_mb": 4}, "megabytes"),
        ({"build_timeout_multiplier": -1}, "above 0"),
        ({"agent_kwargs": {"x": 1}}, "oracle has no such kwarg"),
        ({"agent": "codex", "agent_kwargs": {"max_turns": 1}}, "it takes .*reasoning_summary.*use --max-turns"),
        ({"agent": "codex", "agent_kwargs": {"web_search": "live"}}, "web_search: Input should be 'disabled'"),
        ({"agent": "codex", "effort": "low", "agent_kwargs": {"reasoning_effort": "high"}}, "only one"),
        ({"agent": f"{__name__}:Greeter", "agent_kwargs": {"word": "", "x": 1}}, "unexpected keyword argument 'x'"),
        ({"agent_kwargs": {"client": {"api_key": "abc"}}}, "give a secret with --agent-env"),
        *(({"agent_env": {name: "x"}}, "controls that variable") for name in ("HOME", "https_proxy", "NO_PROXY")),
        ({"agent_env": {"A B": "x"}}, "NAME=VALUE"),
        ({"agent_env": {"A": "${UNSET}"}}, "export UNSET="),
        ({"agent": [{"name": "nop", "agent_env": {"TOKEN": value}} for value in "ab"]}, "two values"),
        ({"agent_kwargs": {"append_system_prompt": "a\0b"}}, "cannot hold NUL"),
        ({"skills": "~no-such-user/missing"}, "not a folder"),
        ({"skills": "task"}, "has no SKILL.md"),
        ({"extra_instruction": " "}, "is empty"),
        ({"extra_instruction_path": "~no-such-user/missing"}, "not a file"),
    ],
)
def test_bad_input_is_refused_before_a_run_is_stored(local, monkeypatch, options, message):
    monkeypatch.chdir(local.folder)
    with pytest.raises(InputError, match=message):
        local.run(local.task(), **options)
    with pytest.raises(InputError, match=message):
        fairtrial.preview_run(local.folder / "task", **options)
    assert not fairtrial.list_runs()


def test_a_secret_is_known_by_its_name_by_its_form_or_as_a_copy_of_the_hosts(monkeypatch):
    monkeypatch.setenv("DEPLOY_PASSWORD", "correct horse")
    secrets = {
        "GH_TOKEN": "x",
        "DATABASE": "postgres://me:pw@db/main",
        "HEADER": "Bearer abcdefghij",
        "ID": "ghp_" + "a1" * 18,
        "COPY": "correct horse",
    }
    plain = {"MAX_TOKENS": "4096", "USE_AUTH": "true", "GIT_AUTHOR_NAME": "Ada", "MODEL": "claude-sonnet-4-6"}
    stored = plain | {name: f"${{AGENT_ENV_{name}}}" for name in secrets} | {"LEVEL": "2"}
    values = {f"AGENT_ENV_{name}": value for name, value in secrets.items()}
    assert split_secrets(secrets | plain | {"LEVEL": "${UNSET:-2}"}) == (stored, values)
    assert split_secrets({"DEPLOY_PASSWORD": "correct horse"})[0] == {"DEPLOY_PASSWORD": "${DEPLOY_PASSWORD}"}
