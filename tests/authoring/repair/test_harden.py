import io
import os
import subprocess
from contextlib import closing

import docker
import pytest

import fairtrial
from tests.support.bench import cli_json
from tests.support.graders import gate, said
from tests.support.tasks import BUGGY, FIX, GIT, IN_GIT

FUTURE = (
    f"git switch -qc next && {FIX.strip()} && {GIT} commit -qam fix && {GIT} tag -am v2 v2 && git switch -q main"
    f" && git gc -q && echo 1 >>calc.py && {GIT} stash -q && echo 2 | git hash-object -w --stdin"
    " && git remote add origin https://example.invalid/a && git update-ref refs/remotes/origin/next next"
)
LOOK = 'git status -s; git log --all --reflog --format="%s%d"; git remote; git fsck --unreachable'


@pytest.mark.slow
def test_the_future_is_stripped_in_the_build_and_the_past_is_kept(local):
    task = local.task(dockerfile=f"{IN_GIT}RUN {FUTURE}".replace("\n", "\r\n"))
    assert cli_json("task", "harden", task, "--runtime", local.runtime)["tasks"][0]["status"] == "changed"
    assert local.output(local.trial(task, LOOK)) == "start (HEAD -> main, tag: base)\n"
    result = gate(local, task, "leak", "oracle")
    assert result.accepted and all("earlier layer" in each for each in said(result, "leak", "warn"))
    assert fairtrial.harden(task, runtime=local.runtime)[0].status == "unchanged"


def test_in_the_plain_layout_the_repository_itself_is_stripped(local):
    task = local.task(dockerfile=None, files={"environment/app/calc.py": None, "environment/calc.py": BUGGY})
    steps = f"git init -q -b main && git add -A && {GIT} commit -qm start && {FUTURE.replace('/app/', '')}"
    subprocess.run(steps, shell=True, cwd=task / "environment", check=True, capture_output=True)
    assert fairtrial.harden(task, runtime="local")[0].status == "changed"
    assert local.output(local.trial(task, LOOK)) == "start (HEAD -> main)\n"


@pytest.mark.slow
def test_a_task_that_needs_its_future_is_left_alone(local):
    task = local.task(dockerfile=(dockerfile := f"{IN_GIT}RUN {FUTURE}\n"), solve="git merge -q next")
    (repair,) = fairtrial.harden(task, runtime="local")
    assert repair.status == "failed" and (task / "environment/Dockerfile").read_text() == dockerfile


@pytest.mark.docker
def test_a_prebuilt_image_becomes_the_base_of_a_build(local):
    dockerfile = IN_GIT.replace("COPY app/ ./", f"RUN printf '{BUGGY.encode('unicode_escape').decode()}' >calc.py")
    with closing(docker.APIClient(os.environ["DOCKER_HOST"])) as engine:
        list(engine.build(fileobj=io.BytesIO(f"{dockerfile}RUN {FUTURE}\n".encode()), tag="with-future:1", rm=True))
    toml = '[environment]\ncpus = 1\ndocker_image = "with-future:1"\n'
    task = local.task(dockerfile=None, toml=toml, files={"environment/app/calc.py": None})
    assert fairtrial.harden(task, runtime="docker")[0].status == "changed"
    assert local.output(local.trial(task, LOOK, runtime="docker")) == "start (HEAD -> main, tag: base)\n"
