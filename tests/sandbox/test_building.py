"""A Dockerfile gives the same files whether the engine builds it or `local` does."""

import io
import tarfile

import pytest

from tests.support.bench import Bench
from tests.support.tasks import BASE_IMAGE, DOCKERFILE

CLASSIC = f"""
ARG BASE={BASE_IMAGE}
FROM $BASE AS tools
RUN mkdir -p /out/lib && echo tool >/out/lib/tool && echo hidden >/only-here
FROM ${{BASE}}
ARG NAME=world
ENV GREETING="hello $NAME" \\
    PLACE=/srv/work
ENV OLD_STYLE a b
WORKDIR $PLACE
WORKDIR deep
COPY app ./copied
COPY app/calc.py renamed.py
COPY *.txt ["x"] texts/
COPY ["with space.md", "./"]
COPY . /context/
ADD bundle.tar.gz unpacked/
COPY --from=tools /out/ /usr/local/
SHELL ["/bin/bash", "-c"]
RUN [[ $GREETING == "hello world" ]] && echo "$NAME $OLD_STYLE" >from-run
""".replace(' ["x"]', "")
EXPECTED = """
test "$PWD $GREETING $NAME" = "/srv/work/deep hello world " && test "$(cat from-run)" = "world a b" &&
test "$(find . -type f | sort | tr '\\n' ' ')" = "./copied/calc.py ./from-run ./renamed.py ./texts/a.txt ./texts/b.txt ./unpacked/in/side ./with space.md " &&
test -e /usr/local/lib/tool -a ! -e /only-here -a ! -e /context/skip.log -a -e /context/kept.log -a -e /context/sub/deep.log
"""  # noqa: E501


def test_the_classic_instructions(bench):
    bundle = io.BytesIO()
    with tarfile.open(fileobj=bundle, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("in/side"))
    files = dict.fromkeys(("a.txt", "b.txt", "with space.md", "skip.log", "kept.log", "sub/deep.log"), "x")
    files |= {".dockerignore": "*.log\n!kept.log\n", "bundle.tar.gz": bundle.getvalue()}
    files = {f"environment/{name}": content for name, content in files.items()}
    trial = bench.trial(bench.task(dockerfile=CLASSIC, check=EXPECTED, solve=None, files=files), agent="nop")
    assert trial.reward == 1, trial.reason


def test_owners_and_the_images_user(bench, needs_users):
    dockerfile = (
        f"FROM {BASE_IMAGE}\nRUN useradd dev\nCOPY --chown=dev:dev app /app\nUSER dev\nWORKDIR /app\nRUN touch built\n"
    )
    trial = bench.trial(
        bench.task(dockerfile=dockerfile, check='grep -q "a + b" calc.py && test -O built -a -O calc.py')
    )
    assert (trial.reward, trial.posture.agent_user) == (1, "dev")


def test_buildkit_syntax(bench):
    dockerfile = f"{DOCKERFILE}COPY --chmod=750 app/calc.py /mode\n"
    trial = bench.trial(bench.task(dockerfile=dockerfile, check="test $(stat -c %a /mode) = 750"))
    assert trial.reward == 1, trial.reason


def test_heredocs_with_no_engine(local):
    dockerfile = (
        f"{DOCKERFILE}ENV A=1\nCOPY <<END one\n$A\nEND\nRUN <<END\necho 2 >two\nEND\nRUN cat <<'END' >three\n$A\nEND\n"
    )
    dockerfile += "RUN <<END\n#!/usr/bin/env python3\nopen('four', 'w').write('4')\nEND\n"
    assert (
        local.trial(
            local.task(dockerfile=dockerfile, check="test \"$(cat one two three four | xargs)\" = '1 2 $A 4'")
        ).reward
        == 1
    )


@pytest.mark.parametrize(
    "parts",
    [
        {"dockerfile": None, "toml": '[environment]\ndocker_image = "registry.invalid/repo-inside:1"'},
        {"dockerfile": f"{DOCKERFILE}COPY --from=registry.invalid/tool /a /b\n"},
    ],
)
def test_an_image_that_cannot_be_had_is_not_the_tasks_fault(bench, parts):
    trial = bench.trial(bench.task(**parts))
    assert (trial.reward, trial.fault) == (None, "infra") and "registry.invalid" in trial.reason


@pytest.mark.docker
def test_a_mapped_image_is_the_same_on_both_runtimes_and_is_recorded(tmp_path):
    task = Bench(tmp_path, None).task(
        dockerfile=DOCKERFILE.replace(BASE_IMAGE, "registry.invalid/base:1@sha256:" + "0" * 64)
    )
    image_map = {"registry.invalid/base:1": BASE_IMAGE}
    trials = [Bench(tmp_path, runtime).trial(task, image_map=image_map) for runtime in ("auto", "docker")]
    assert [(each.reward, each.provenance.runtime) for each in trials] == [(1, "local"), (1, "docker")]
    local, docker = (each.provenance.image for each in trials)
    assert local == docker and not local.substitute and list(local.mapped.values()) == [BASE_IMAGE]
