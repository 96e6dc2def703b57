import os
import shutil

import pytest

import fairtrial
from fairtrial import InputError
from fairtrial.tasks import files
from fairtrial.tasks.config import load_config
from fairtrial.tasks.task import load_task
from fairtrial.tasks.variables import resolve
from tests.support.tasks import write_files, write_task


def test_every_public_task_toml_loads_with_no_unknown_key(corpus):
    paths = sorted((corpus / "harbor/task-toml").rglob("*.toml"))
    assert paths
    assert [warning for path in paths for warning in load_config(path)[1]] == []


def test_old_spellings_become_the_current_ones(tmp_path):
    toml = 'version = "1.0"\n[environment]\nmemory = "1.5G"\nstorage = "512m"\nallow_internet = false\nos = "Linux"\n'
    config = load_task(write_task(tmp_path, toml=toml + "[agent]\nuser = 1000\n")).config
    environment = config.environment
    assert (environment.memory_mb, environment.storage_mb, environment.network_mode) == (1536, 512, "no-network")
    assert config.agent.user == "1000"


def test_a_verifiers_own_table_is_not_merged_with_the_agents(tmp_path):
    toml = '[environment]\nnetwork_mode = "no-network"\nmemory_mb = 5\n[verifier.environment]\ncpus = 1\n'
    config = load_task(write_task(tmp_path, toml=toml)).config
    assert (config.verifier.separate, config.verifier_network, config.verifier_environment.memory_mb) == (
        True,
        "public",
        None,
    )


def test_unknown_keys_warn_at_any_depth_but_metadata_is_free(tmp_path):
    toml = (
        "[metadata]\nanything = 1\n[metadata.fairtrial]\nrewad = 1\n[[verifier.collect]]\ncommand = 'x'\ntimeout = 1\n"
    )
    first, second = load_task(write_task(tmp_path, toml=toml)).warnings
    assert 'metadata.fairtrial.rewad is ignored (did you mean "reward"?)' in first
    assert "verifier.collect.timeout" in second


def test_canary_lines_are_not_shown_to_the_agent(tmp_path):
    text = "<!-- a CANARY -->\n# canary GUID 1\n\n# Title\nA canary sings.\n"
    assert load_task(write_task(tmp_path, files={"instruction.md": text})).instruction == "# Title\nA canary sings.\n"


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"toml": '[environment]\nos = "windows"'}, "Windows tasks"),
        ({"toml": "[verifier.environment]\ngpus = 1"}, "GPU"),
        ({"toml": '[[environment.mcp_servers]]\nname = "x"'}, "needs an http:// or https:// url"),
        ({"toml": 'artifacts = [{source = "/x", service = "db"}]'}, "compose"),
        ({"toml": "[agent"}, "not valid TOML"),
        ({"toml": "[agent]\ntimeout_sec = -1"}, "agent.timeout_sec"),
        ({"toml": '[environment]\nmemory = "2GB"'}, "not a size"),
        ({"toml": '[environment]\nmemory = "2G"\nmemory_mb = 1'}, "disagree"),
        ({"toml": 'artifacts = ["../up"]'}, "without"),
        ({"toml": '[verifier]\nenvironment_mode = "shared"\n[verifier.environment]\ncpus = 1'}, "cannot go with"),
        ({"files": {"task.toml": "a = 1".encode("utf-16")}}, "save it as UTF-8"),
        ({"files": {"instruction.md": b"caf\xe9"}}, "not UTF-8"),
        ({"files": {"instruction.md": None}}, "instruction.md is missing"),
        ({"files": {"instruction.md": " \n"}}, "is empty"),
        ({"files": {"tests/test.sh": None}}, "test.sh is missing"),
        ({"files": {"tests/test.sh": ""}}, "would pass anything"),
        ({"files": {"tests/test.sh": "exit 1".encode("utf-16")}}, "UTF-16"),
        ({"dockerfile": None, "files": {"environment/dockerfile": "FROM x"}}, "rename it"),
    ],
)
def test_a_task_that_cannot_run_is_refused_with_the_cause(tmp_path, parts, message):
    with pytest.raises(InputError, match=message):
        load_task(write_task(tmp_path, **parts))


def test_every_invalid_task_in_a_folder_is_reported_and_can_be_left_out(tmp_path):
    write_task(tmp_path / "set/good")
    write_task(tmp_path / "set/nested/bad", toml="[")
    write_files(tmp_path / "set", {"half/tests/test.sh": "true", "notes/todo.txt": ""})
    with pytest.raises(InputError, match=r"(?s)2 of 3 tasks.*half.*bad"):
        fairtrial.upload(tmp_path / "set")
    assert fairtrial.list_tasks() == []
    upload = fairtrial.upload(tmp_path / "set", exclude=["ba?", "half"])
    assert [each.name for each in upload.tasks] == ["good"] and "notes holds no task" in upload.warnings[0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.symlink_to("/etc/passwd"), "outside the task"),
        (lambda path: path.symlink_to("."), "circular"),
        (os.mkfifo, "pipe"),
        (lambda path: path.touch() or os.truncate(path, files.MAX_TASK_BYTES + 1), "past the limit"),
    ],
)
def test_what_a_task_cannot_hold_is_refused_without_reading_it(tmp_path, make, message):
    make(write_task(tmp_path / "task") / "tests/odd")
    with pytest.raises(InputError, match=message):
        fairtrial.upload(tmp_path / "task")


def test_the_checksum_is_harbors(tmp_path):
    """The expected value is what Harbor 0.25.0 computes for this folder."""
    extra = {".hidden": "h", "tests/.harborignore": "*.log\n!keep.log\n", "tests/a.log": "a", "tests/keep.log": "k"}
    task = write_files(
        tmp_path / "t", {"task.toml": "", "instruction.md": "i", "environment/e": "e", "tests/test.sh": "t", **extra}
    )
    (task / "empty").mkdir()
    (task / "environment/link").symlink_to("e")
    assert (
        fairtrial.upload(task).tasks[0].task_checksum
        == "5c42b93923a669b36a703fb651984006415ff546faba69022015283c2c0d6add"
    )


@pytest.mark.slow
def test_a_version_is_its_content_and_never_changes(local):
    task = local.task()
    (first,) = fairtrial.upload(task).tasks
    copy = shutil.copytree(task, local.folder / "elsewhere/task")
    (copy / "instruction.md").chmod(0o400)
    assert fairtrial.upload(copy).tasks[0].hash == first.hash
    (task / "solution/solve.sh").write_text("true")
    (second,) = fairtrial.upload(task).tasks
    assert [each.hash for each in fairtrial.list_tasks()] == [first.hash, second.hash]
    assert local.trial(f"task@{first.hash[:8]}").reward == 1
    assert local.trial("task").task_hash == second.hash


def test_only_a_whole_value_is_a_template():
    table = {"A": "${SET}", "B": "${EMPTY:-x}", "C": "${UNNAMED:-d}", "D": "pre-${SET}"}
    assert resolve(table, {"SET": "1", "EMPTY": ""}) == {"A": "1", "B": "", "C": "d", "D": "pre-${SET}"}
