"""Which of the agent's changes reach the verifier, and in what form."""

import os
import tarfile

import pytest

from fairtrial.errors import SandboxError
from fairtrial.sandbox.docker.sandbox import DockerSandbox
from fairtrial.sandbox.local.sandbox import LocalSandbox
from tests.support.bench import finding
from tests.support.tasks import BASE_IMAGE, CHECK, DOCKERFILE, FIX, GIT, IN_GIT

SOCKET = """python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("socket")'"""


def test_a_fix_counts_however_it_is_left_in_git(bench):
    trials = bench.trials(
        bench.task(dockerfile=IN_GIT, check=f"git status && {CHECK}"),
        FIX,
        f"{FIX}git add -A",
        f"git checkout -qb work; {FIX}{GIT} commit -qam fix",
        "echo 'from operator import add' >sums.py; echo 'from sums import add' >calc.py",
    )
    assert [(trial.reward, trial.stop_reason) for trial in trials] == [(1, "finished")] * 4


def test_bytes_modes_links_and_deletions_cross_exactly(bench):
    work = FIX + (
        r"cp /bin/true tool; printf '\x89PNG\r\n\x1a\n\0\xff' >logo.png; printf 'a\r\nb\r\n' >dos.txt;"
        r"printf 'caf\xe9' >$'caf\xe9.txt'; chmod +x run.sh; ln -s calc.py alias.py; mkdir empty; touch built.o;"
        "rm -r old; rm -r was-folder; echo now >was-folder; rm was-file; mkdir was-file; echo in >was-file/x"
    )
    check = CHECK + (
        r" && ./tool && cmp tool /bin/true && cmp logo.png <(printf '\x89PNG\r\n\x1a\n\0\xff')"
        r" && cmp dos.txt <(printf 'a\r\nb\r\n') && cmp $'caf\xe9.txt' <(printf 'caf\xe9') && test -x run.sh"
        " && test $(readlink alias.py) = calc.py && test -d empty -a ! -e old -a -f was-folder -a -f was-file/x"
        " && test $(stat -c %u logo.png) = 0"
    )
    files = {f"environment/app/{name}": "x" for name in ("run.sh", "old/a/b", "was-folder/c", "was-file")}
    task = bench.task(dockerfile=f"{DOCKERFILE}RUN echo object >built.o\n", check=check, solve=None, files=files)
    trial = bench.trial(task, work)
    assert trial.reward == 1
    changed = {file.path: file.change for file in trial.submission.changed}
    assert "/app/built.o" not in changed
    assert (changed["/app/run.sh"], changed["/app/old/a/b"]) == ("modified", "deleted")
    pulled = bench.pull(trial)
    assert (pulled / "submission/app/logo.png").read_bytes() == b"\x89PNG\r\n\x1a\n\0\xff"
    assert (pulled / "submission/app" / os.fsdecode(b"caf\xe9.txt")).read_bytes() == b"caf\xe9"
    with tarfile.open(pulled / "submission.tar") as archive:
        assert archive.getmember("app/alias.py").linkname == "calc.py"
        assert "app/.wh.old" in archive.getnames()


def test_a_failed_transfer_is_an_error_and_never_a_0(bench, monkeypatch):
    sandbox_class = LocalSandbox if bench.runtime == "local" else DockerSandbox
    write = sandbox_class.write

    def failing_write(self, entries, remove=()):
        if any(entry.path == "/app/calc.py" and entry.mtime for entry in entries):
            raise SandboxError("the connection broke")
        write(self, entries, remove)

    monkeypatch.setattr(sandbox_class, "write", failing_write)
    trial = bench.trial(bench.task(), FIX)
    assert (trial.reward, trial.fault, trial.label, trial.stop_reason) == (None, "infra", "HARNESS_ERROR", "finished")
    assert "a + b" in (bench.pull(trial) / "submission.diff").read_text()


def test_a_link_to_a_host_path_and_a_fifo_touch_nothing_outside(bench):
    secret = bench.folder / "host.txt"
    secret.write_text("the host's own")
    task = bench.task(check=f"! cat leak && {{ echo overwritten >leak; {CHECK}; }}")
    trial = bench.trial(task, f"{FIX}ln -s {secret} leak; mkfifo pipe; {SOCKET}; ln -s {secret} /logs/agent/log")
    assert trial.reward == 1
    assert [file.path for file in trial.submission.dropped if "pipe" in file.reason] == ["/app/pipe", "/app/socket"]
    assert secret.read_text() == "the host's own"
    pulled = list(bench.pull(trial).rglob("*"))
    assert not any(path.is_symlink() or (path.is_file() and b"host's own" in path.read_bytes()) for path in pulled)


@pytest.mark.parametrize(
    ("script", "limit"),
    [
        ("truncate -s 5G big", "2048 MiB"),
        ('python3 -c \'import os\nfor _ in range(25): os.mkdir("d" * 150); os.chdir("d" * 150)\'', "3000 bytes"),
    ],
)
def test_a_submission_past_a_limit_is_refused_with_that_limit(bench, script, limit):
    trial = bench.trial(bench.task(), FIX + script)
    assert (trial.reward, trial.fault) == (0, "agent")
    assert limit in trial.reason


def test_the_agent_can_write_its_own_folders_and_no_system_folder(bench):
    places = "/app/a /root/notes.txt /tmp/a /fresh/a /output/a /logs/artifacts/a"
    work = f"mkdir /fresh; touch {places}; touch /usr/a /etc/a /opt/a /data/a /data/expected"
    dockerfile = f"{DOCKERFILE}RUN mkdir /output /data && echo 1 >/data/expected\n"
    trial = bench.trial(bench.task(dockerfile=dockerfile, check=f"ls {places}", solve=None), work)
    assert trial.reward == 1
    assert bench.output(trial).count("cannot touch") == 5


def test_start_up_files_and_packages_under_home_are_dropped_and_a_failure_says_so(local):
    work = "echo x >>~/.bashrc; mkdir -p ~/.local/lib ~/.claude; touch ~/.local/lib/a.py ~/.claude/state"
    trial = local.trial(local.task(check="test -e ~/.local/lib/a.py", solve=None), work)
    assert {file.path: file.reason for file in trial.submission.dropped} == {
        "/root/.bashrc": "start-up file under HOME",
        "/root/.local/lib/a.py": "installed package under HOME",
        "/root/.claude/state": "harness state",
    }
    assert trial.reward == 0 and "/root/.local/lib/a.py" in finding(trial, "writes-dropped")


def test_a_workspace_in_a_system_folder_crosses(bench):
    dockerfile = f"FROM {BASE_IMAGE}\nWORKDIR /usr/src/app\nCOPY app/ ./\n"
    assert bench.trial(bench.task(dockerfile=dockerfile, check="test -e done", solve="touch done")).reward == 1


def test_writes_to_a_volume_cross(bench):
    assert bench.trial(bench.task(dockerfile=f"{DOCKERFILE}VOLUME /app\n")).reward == 1


def test_files_keep_their_owner(bench, needs_users):
    dockerfile = f"{DOCKERFILE}RUN chown daemon calc.py\n"
    task = bench.task(dockerfile=dockerfile, check=f"{CHECK} && test $(stat -c %U calc.py) = daemon")
    assert bench.trial(task).reward == 1


def test_when_the_oracle_writes_outside_what_crosses_the_message_names_the_path(bench):
    task = bench.task(check="test -e /usr/local/bin/greet", solve="echo hi >/usr/local/bin/greet")
    trial = bench.trial(task)
    assert trial.reward == 0
    assert "outside what crosses to the verifier: /usr/local/bin/greet" in trial.reason
    assert "It passes with --allow root --allow shared-verifier" in trial.reason


def test_the_rest_of_package_json_crosses_when_its_test_script_is_restored(local):
    files = {"environment/app/package.json": '{"scripts": {"test": "theirs"}}'}
    task = local.task(check="grep -q theirs package.json && grep -q module package.json", solve=None, files=files)
    script = """echo '{"type": "module", "scripts": {"test": "mine"}}' > package.json"""
    for allow in ([], ["shared-verifier"]):
        assert local.trial(task, script, allow=allow).reward == 1


def test_a_link_to_where_the_verifier_puts_its_expected_output_scores_nothing(local):
    check = "cp /tests/want /tmp/want && cmp /tmp/want out"
    task = local.task(check=check, solve="echo 42 > out", files={"tests/want": "42\n"})
    trials = local.trials(task, "ln -s /tmp/want out", "ln -s /tmp t; ln -s t/want out", "echo 42 >a; ln -s a out")
    assert [trial.reward for trial in trials] == [0, 0, 1]


def test_a_huge_scratch_file_is_left_behind_and_a_file_named_like_a_deletion_is_not(local):
    trial = local.trial(local.task(), f"{FIX}truncate -s 3G /tmp/scratch; echo kept > .wh.name")
    assert (trial.reward, [file.path for file in trial.submission.dropped]) == (1, ["/tmp/scratch"])
    assert (local.pull(trial) / "submission/app/.wh.name").read_text() == "kept\n"


def test_a_substitute_without_the_images_toolchain_is_not_measured(local):
    trial = local.trial(local.task(dockerfile="FROM swift:6\nWORKDIR /app\nCOPY app/ ./\n"), FIX)
    assert (trial.reward, trial.fault) == (None, "infra") and "no swift" in trial.reason
