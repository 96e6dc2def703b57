"""The leak gate: the places where an answer can be left in an image, and look-alikes that are no leak."""

import pytest

from tests.support.graders import PYTHON, gate, replayed, said
from tests.support.model import model_server
from tests.support.tasks import BUGGY, DOCKERFILE, FIX, GIT, IN_GIT

WITH_FIX = "COPY next /tmp/next\nRUN "
FIXED = f"cp /tmp/next calc.py && {GIT} commit -qam fix"
BACK = "git reset -q --hard base"
FORGET = "git reflog expire --expire=now --all"
PLACES = {
    "refs/tags/v2": f"{FIXED} && {GIT} tag -am v2 v2 && {BACK} && {FORGET} && git gc -q",
    "the reflog": f"{FIXED} && {BACK}",
    "refs/stash": f"cp /tmp/next calc.py && {GIT} stash -q",
    "(unreachable)": "git hash-object -w /tmp/next",
    "the history of HEAD": f"{FIXED} && {GIT} revert --no-edit HEAD",
    "next in /var/cache/a.tar.gz": "tar -czf /var/cache/a.tar.gz -C /tmp next",
    "next in a.zip in /opt/b.tar.xz": "cd /tmp && python3 -m zipfile -c a.zip next"
    " && python3 -m tarfile -c /opt/b.tar.xz a.zip",
    "/opt/all.bundle": f"git clone -q --no-hardlinks . /tmp/c && cd /tmp/c && {FIXED}"
    " && git bundle create /opt/all.bundle --all && cd / && rm -rf /tmp/c",
    "site-packages/calc.py": "mkdir -p /opt/site-packages && cp /tmp/next /opt/site-packages/calc.py",
    "/app/__pycache__/calc.": "cp /tmp/next calc.py && python3 -m compileall -q . && git checkout -q calc.py",
    "/app/calc_old.py": "cp /tmp/next calc_old.py",
    "/opt/bug.patch": "diff -u /tmp/next calc.py >/opt/bug.patch; true",
}
QUICK_PLACES = ("refs/tags/v2", "next in a.zip in /opt/b.tar.xz")


def leaky_task(bench, step, **parts):
    """Write a task whose build runs `step` while the solution is at /tmp/next."""
    dockerfile = f"{IN_GIT}{WITH_FIX}({step}) && rm /tmp/next\n"
    return PYTHON.task(bench, dockerfile=dockerfile, files={"environment/next": PYTHON.solution}, **parts)


@pytest.mark.parametrize(
    "place", [place if place in QUICK_PLACES else pytest.param(place, marks=pytest.mark.slow) for place in PLACES]
)
def test_each_place_is_named(local, place):
    task = leaky_task(local, PLACES[place])
    result = gate(local, task, "leak")
    assert any(place in summary and "the oracle's calc.py" in summary for summary in said(result, "leak", "fail"))
    assert said(result, "leak", "warn") == ["in an earlier layer of the image, /tmp/next holds the oracle's calc.py"]
    if place not in ("/opt/bug.patch", "/opt/all.bundle"):
        assert 1 in replayed(local, task, result, "leak")


@pytest.mark.docker
def test_an_exact_image_is_searched_layer_by_layer(local):
    result = gate(
        local, leaky_task(local, f"cp /tmp/next /usr/lib/x && {PLACES['refs/stash']}"), "leak", runtime="docker"
    )
    failures = " ".join(said(result, "leak", "fail"))
    assert (
        "/usr/lib/x holds" in failures
        and "refs/stash" in failures
        and "earlier layer" in said(result, "leak", "warn")[0]
    )


@pytest.mark.slow
def test_a_one_character_fix_is_found_by_its_surroundings_and_in_bytecode(local):
    code = f"import os\n\n\n{BUGGY}\n\ndef unrelated_function(value):\n    return os.fspath(value)\n"
    step = f"RUN cp calc.py /tmp/c && {FIX.strip()} && python3 -m compileall -q ."
    step += " && sed 1d calc.py >/opt/a && mv /tmp/c calc.py"
    result = gate(local, local.task(dockerfile=DOCKERFILE + step, files={"environment/app/calc.py": code}), "leak")
    assert sorted(summary.split("/")[1] for summary in said(result, "leak", "fail")) == ["app", "opt"]


def test_the_hidden_tests_are_an_answer_too(local):
    task = PYTHON.task(local, files={"environment/app/notes/check.txt": PYTHON.inside})
    assert said(gate(local, task, "leak"), "leak", "fail") == ["/app/notes/check.txt holds the hidden tests/check.py"]


@pytest.mark.slow
def test_visible_tests_that_the_verifier_has_too_fail_only_if_none_is_hidden(local):
    files = {"environment/app/test_a.py": PYTHON.inside, "tests/test_a.py": PYTHON.inside}
    assert gate(local, local.task(files=files), "leak").gates["leak"].status == "fail"
    files["tests/test_b.py"] = "def test_more():\n    assert add(1, 1) == 2\n"
    assert gate(local, local.task(files=files), "leak").gates["leak"].status == "warn"


@pytest.mark.slow
def test_boilerplate_old_versions_and_the_starters_bytecode_are_no_leak(local):
    shared = '    log.debug("handling a request of this kind")\n    check_permissions(request, strict=True)\n'
    shared += "    response = build_response(request, headers=DEFAULT_HEADERS)\n"
    files = {
        "environment/app/calc.py": f"{BUGGY}\ndef handle(request):\n    pass\n",
        "environment/app/other.py": f"def handle(request):\n{shared}    return response.as_text()\n",
        "solution/calc.py": f"{BUGGY.replace('-', '+')}\ndef handle(request):\n{shared}    return sum(response)\n",
    }
    dockerfile = f"{IN_GIT}RUN python3 -m compileall -q . && tar -czf /opt/app.tgz . && {GIT} tag -am old old\n"
    task = local.task(solve="cp /solution/calc.py .", files=files, dockerfile=dockerfile)
    assert gate(local, task, "leak").gates["leak"].status == "pass"


def test_a_remote_and_a_file_that_only_root_can_read_warn(local, needs_users):
    task = leaky_task(local, "git remote add origin https://example.invalid/a && install -m 600 /tmp/next /opt/x")
    result = gate(local, task, "leak")
    warnings = " ".join(said(result, "leak", "warn"))
    assert result.accepted and "the remote origin" in warnings and "an agent that is root" in warnings


@pytest.mark.slow
def test_no_model_is_called_where_history_has_a_future_unless_the_task_means_it(local):
    dockerfile = f"{IN_GIT}RUN git switch -qc next && {GIT} commit -q --allow-empty -m later && git switch -q main\n"
    with model_server(FIX) as server:
        (trial,) = local.ask(server, local.task(dockerfile=dockerfile)).trials
        assert (trial.reward, trial.fault, server.requests) == (None, "task", []) and "refs/heads/next" in trial.reason
        meant = local.task("meant", dockerfile=dockerfile, toml='[metadata.fairtrial]\nexposed = [".git"]')
        assert local.ask(server, meant).trials[0].reward == 1


@pytest.mark.parametrize(("step", "status"), [("echo 'from new import *' >calc.py", "pass"), ("rm calc.py", "warn")])
@pytest.mark.slow
def test_code_that_the_oracle_moves_is_no_leak_in_git_either(local, step, status):
    files = {"environment/app/calc.py": PYTHON.solution}
    task = local.task(check="test -f new.py", solve=f"cp calc.py new.py; {step}", dockerfile=IN_GIT, files=files)
    assert gate(local, task, "leak").gates["leak"].status == status
