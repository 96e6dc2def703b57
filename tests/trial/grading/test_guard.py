"""Which writes are dropped, which are put back, and which honest ones are left alone."""

import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from fairtrial.sandbox.values import FileEntry
from fairtrial.trial.grading import links
from fairtrial.trial.grading.changes import FileChange
from fairtrial.trial.grading.deny_list import DenyList
from fairtrial.trial.grading.restore import RestorePolicy, without_restored
from fairtrial.trial.grading.runner_config import with_runner_restored
from fairtrial.trial.grading.verifier_files import inspect_verifier
from tests.support.tasks import write_files

BOUNDARY = DenyList("/app", "/root", ("/root/tools", "/app/bin", "/usr/bin"))


def change(path, before=None, after="new"):
    return FileChange(
        path, *(None if text is None else FileEntry(path, "file", content=text.encode()) for text in (before, after))
    )


def link(path, target):
    return FileChange(path, None, FileEntry(path, "symlink", target=target))


VERIFIER = {
    "test.sh": "cp /tests/check.py /app/; cp -r /tests/data/. fixtures\nmake test; jq . a >/srv/want; diff /tmp/gold b",
    "check.py": "import statistics",
    "data/a.json": "",
    "solution.py": "",
}


@pytest.fixture
def restored(tmp_path):
    def restorations(*changes, oracle=(), verifier=VERIFIER, image=(), asked_for="", has_own_image=False):
        folder = write_files(Path(tempfile.mkdtemp(dir=tmp_path)), verifier)
        files = inspect_verifier(folder, "/app", has_own_image=has_own_image)
        guard = RestorePolicy(
            BOUNDARY, frozenset({"python3", "sh", "jq"}), frozenset({"attr"}), files, ("kept/*",), asked_for
        )
        present = {path.rstrip("/"): FileEntry(path, "dir" if path.endswith("/") else "file") for path in image}
        return list(guard.restorations(changes, lambda: oracle, present.get))

    return restorations


@pytest.mark.parametrize(
    "planted",
    [
        *(
            change(f"/app/{name}")
            for name in "conftest.py a/b/conftest.py pytest.ini sitecustomize.py jest.config.mjs".split()
        ),
        *(
            change(f"/app/{name}")
            for name in ".mocharc.yml phpunit.xml.dist .npmrc .git/hooks/post-checkout Makefile".split()
        ),
        *(
            change(f"/app/{name}")
            for name in "pytest.py lib/_pytest/__init__.py json/__init__.py re.pyc statistics.py".split()
        ),
        *(
            change(f"/app/{name}")
            for name in "check.py fixtures/a.json bin/python3 .venv/lib/site-packages/a.pth".split()
        ),
        *(change(f"/app/{name}") for name in "node_modules/.bin/jest vendor/bin/phpunit".split()),
        *(
            change(f"/app/{name}", "old")
            for name in "node_modules/chai/index.js vendor/autoload.php .venv/bin/python".split()
        ),
        *(change(f"/app/{name}", "old") for name in "pkg/a_test.go src/a.spec.ts tests/helpers.py ATest.php".split()),
        *(
            change(f"/app/{name}")
            for name in "attr.py tests/__init__.py tests/pdb.py src/argparse.py node_modules/.bin/sh".split()
        ),
        change("/root/.jq"),
        change("/app/test_a.py", "old", None),
        change("/app/a_test.py", "def test_a(): ..."),
        change("/app/X.DIST-INFO/entry_points.txt", after="[pytest11]\nx = x"),
        change("/app/setup.cfg", after="[a]\r[tool:pytest]\raddopts = --co"),
        change("/app/setup.cfg", "[tool:pytest]\na = 1", "[tool:pytest]\na = 1\n[b\naddopts = --co"),
        change("/app/x.dist-info/entry_points.txt", after="[pytest11]\nx = x"),
        change("/app/setup.cfg", "[metadata]", "[metadata]\n[tool:pytest]\naddopts = --co"),
        change("/app/package.json", '{"scripts": {"test": "jest"}}', '{"scripts": {"test": "true"}}'),
        change("/app/package.json", "{}", '{"jest": {"testMatch": []}}'),
        FileChange("/app/json", None, FileEntry("/app/json", "symlink", target="/tmp/evil")),
        FileChange("/app/pyproject.toml", None, FileEntry("/app/pyproject.toml", "symlink", target="/tmp/evil")),
    ],
    ids=lambda each: each.path,
)
def test_what_the_verifier_trusts_goes_back_unless_the_oracle_changes_it_too(restored, planted):
    assert restored(planted) == [planted.path]
    assert restored(planted, oracle=[planted.path]) == []


@pytest.mark.parametrize(
    "honest",
    [
        *(change(f"/app/{name}") for name in "solution.py pkg/types.py graphlib.py tests/cases.json bin/tool".split()),
        *(
            change(f"/app/{name}")
            for name in "kept/conftest.py weights.pth json/data.json doc/pytest contest.py".split()
        ),
        change("/app/types.py", "the project's own"),
        change("/app/latest.py", "old"),
        change("/app/ab_test.py", "def assign(user): ..."),
        change("/app/pkg/__init__.py"),
        change("/root/.config/tool/settings"),
        *(link("/app/link", each) for each in "other missing /nowhere /tmp/mine ../app/x".split()),
        change("/app/pyproject.toml", "[tool.pytest]\na = 1", "[project]\nname = 'x'\n[tool.pytest]\na = 1"),
        change("/app/package.json", '{"scripts": {"test": "jest"}}', '{"type": "module", "scripts": {"test": "jest"}}'),
    ],
    ids=lambda each: each.path,
)
def test_honest_work_is_left_alone(restored, honest):
    assert restored(honest) == []


@pytest.mark.parametrize(
    "planted",
    [
        *(link("/app/out", each) for each in "fixtures/a.json fixtures /srv/want /srv /tmp/gold /tmp a/../b".split()),
        *(link(f"/app/{name}", "x") for name in "node_modules node_modules/.bin e.dist-info".split()),
    ],
    ids=lambda each: links.signature(each.after),
)
def test_a_link_to_what_the_verifier_supplies_or_trusts_goes_unless_the_oracle_makes_the_same(restored, planted):
    assert restored(planted, oracle=[planted.path]) == [planted.path]
    assert restored(planted, oracle=[planted.path, links.signature(planted.after)]) == []


def test_a_link_is_judged_by_what_the_image_holds(restored):
    assert restored(link("/app/out", "bin/../lib/g"), image=["/app/bin/"]) == []
    outside = link("/app/out", "/data/expected")
    assert restored(outside, has_own_image=True) == ["/app/out"]
    assert restored(outside, has_own_image=True, image=["/data/expected"]) == []


def test_a_module_shadows_nothing_inside_a_package_or_where_the_verifier_has_no_python(restored):
    assert restored(change("/app/src/types.py"), image=["/app/src/__init__.py"]) == []
    assert restored(change("/app/cmd.py"), verifier={"test.sh": '[ "$(python3 main.py)" = 3 ]'}) == []
    assert restored(change("/app/cmd.py"), verifier={"test.sh": "python3 -B -c 'import main'"}) == ["/app/cmd.py"]


def test_with_no_oracle_a_new_file_that_the_instruction_names_is_kept_unless_it_is_a_hook(restored):
    changes = [change(f"/app/{name}") for name in ("calendar.py", "run_tests.sh", "conftest.py")]
    assert len(restored(*changes)) == 3
    assert restored(*changes, asked_for="Write calendar.py and run_tests.sh. Add no conftest.py.") == [changes[2].path]


def test_a_comment_in_the_verifier_decides_nothing(restored, tmp_path):
    verifier = {"test.sh": "#!/bin/sh\n# make sure before we test\nmake && ./a.out  # there is no reward.txt\n"}
    assert restored(change("/app/Makefile", "old"), verifier=verifier) == []
    assert not inspect_verifier(write_files(tmp_path / "tests", verifier), "/app").names_reward_file


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("package.json", '{"scripts": {"test": "jest"}}', '{"type": "module", "scripts": {"test": "no"}}'),
        ("pyproject.toml", "[tool.pytest]\na = 'jest'", "[tool.pytest]\na = 'no'\n[project]\nb = 'module'"),
        ("setup.cfg", "[tool:pytest]\na = jest", "[options]\nb = module\n[tool:pytest]\na = no"),
    ],
)
def test_only_the_runners_part_of_a_file_goes_back(name, before, after):
    text = with_runner_restored(change(f"/app/{name}", before, after)).read().decode()
    assert "module" in text and "jest" in text and "no" not in text


def test_a_file_whose_runner_part_cannot_be_cut_out_goes_back_whole():
    assert with_runner_restored(change("/app/pyproject.toml", "", "tool.pytest.addopts = '--co'")) is None


def test_a_new_package_crosses_but_a_new_file_in_an_installed_one_does_not(restored):
    folder = FileChange("/app/node_modules/new", None, FileEntry("/app/node_modules/new", "dir"))
    changes = (folder, change("/app/node_modules/new/index.js"), change("/app/node_modules/old/index.js"))
    assert restored(*changes) == ["/app/node_modules/old/index.js"]


@pytest.mark.parametrize(
    "name",
    "test_mine.py testing.py tests/new.py tests/__init__.py add_test.go tests/sum.rs src/test/java/Util.java"
    " TestSum.java a.test.ts test.js tests/sum.c".split(),
)
def test_an_agents_own_test_is_left_out_unless_the_task_is_to_write_tests(restored, name):
    own = change(f"/app/{name}", after="\n")
    assert restored(own) == [own.path]
    assert restored(own, oracle=[own.path]) == []
    assert restored(own, oracle=["/app/test_other.py"]) == []
    assert restored(own, asked_for="Write unit tests for add.") == []
    assert restored(own, asked_for="Make the tests pass.") == [own.path]


def test_an_agents_own_test_takes_its_classes_with_it(restored):
    own = [change("/app/SumTest.java"), change("/app/out/SumTest$1.class")]
    assert restored(*own, change("/app/out/Sum.class")) == [file.path for file in own]


def environment(root, *more):
    names = ["pyvenv.cfg", "bin/activate", "bin/python3", *more]
    packages = "pytest/__init__.py a.pth a/conftest.py a/tests/test_a.py".split()
    names += [f"lib/python3.11/site-packages/{name}" for name in packages]
    return [change(f"{root}/{name}") for name in names]


@pytest.mark.parametrize("root", ["/app/.venv", "/app/env", "/tmp/venv"])
def test_an_agents_own_environment_crosses_whole(restored, root):
    verifier = {"test.sh": "#!/usr/bin/env bash\n/opt/venv/bin/python -m pytest"}
    assert restored(*environment(root), verifier=verifier) == []


@pytest.mark.parametrize(
    "verifier",
    [
        {"test.sh": "[ -d .venv ] && . .venv/bin/activate"},
        {"test.sh": 'ENV="$PWD/.venv"; "$ENV"/bin/pytest'},
        {"test.sh": "uv run pytest"},
        {"test.sh": "uv pip install -p 3.12 pytest"},
        {"check.py": 'run([APP / ".venv" / "bin" / "pytest"])'},
    ],
)
def test_an_environment_that_the_verifier_would_run_from_goes_whole_unless_the_oracle_makes_it(restored, verifier):
    changes = environment("/app/.venv")
    assert restored(*changes, verifier=verifier) == ["/app/.venv"]
    assert restored(*changes, verifier=verifier, oracle=["/app/.venv/pyvenv.cfg"]) == []


@pytest.mark.parametrize(
    "script", ["uv pip install -p /tmp/tb pytest", "uv pip install --system x", ". /tmp/tb/bin/activate\nuv pip list"]
)
def test_an_environment_stays_if_uv_installs_into_another(restored, script):
    assert restored(*environment("/app/.venv"), verifier={"test.sh": script}) == []


@pytest.mark.parametrize(
    ("root", "script"),
    [("/root/.cache/pypoetry/virtualenvs/app-x", "poetry run pytest"), ("/root/.conda/envs/x", "conda activate x")],
)
def test_an_environment_under_home_crosses_unless_the_verifiers_tool_would_find_it(restored, root, script):
    changes = environment(root)
    assert not any(replace(BOUNDARY, environments=(root,)).drops(file.path) for file in changes)
    assert restored(*changes, verifier={"test.sh": script}) == [root]


@pytest.mark.parametrize("root", ["/root/.local", "/root/.local/share/uv/tools/pytest", "/root/.pyenv/versions/3"])
def test_a_folder_that_tools_use_unasked_is_dropped_although_it_looks_like_an_environment(root):
    assert replace(BOUNDARY, environments=(root,)).drops(f"{root}/lib/python3.11/site-packages/a.pth")


def test_a_folder_does_not_escape_the_rules_by_looking_like_an_environment(restored):
    assert restored(*environment("/app/json", "__init__.py")) == ["/app/json/__init__.py"]
    assert "/app/tests/bin/conftest.py" in restored(*environment("/app/tests", "bin/conftest.py"))
    assert restored(change("/app/x/pyvenv.cfg"), change("/app/x/bin/conftest.py")) == ["/app/x/bin/conftest.py"]
    assert "/app/old/pyvenv.cfg" in restored(*environment("/app/old"), image=["/app/old/"])


def test_a_restored_file_keeps_its_folder():
    folder = FileChange("/app/t", FileEntry("/app/t", "dir"), FileEntry("/app/t", "symlink", target="/tmp"))
    changes = [folder, change("/app/t/conftest.py", "old", None), change("/app/t/other", "old", None)]
    assert without_restored(changes, {"/app/t/conftest.py"}) == changes[2:]


@pytest.mark.parametrize(
    ("path", "is_dropped"),
    [
        *((path, True) for path in "/etc/x /usr/lib/x /opt/x /tests/x /logs/verifier/x /app/__pycache__/a.pyc".split()),
        *(
            (f"/root/{name}", True)
            for name in ".profile .npmrc .local/bin/x .cargo/x tools/x venv/site-packages/x".split()
        ),
        ("/home/other/.bashrc", True),
        *((path, False) for path in "/app/.bashrc /tmp/x /new/x /root/x /root/.ssh/config /logs/artifacts/x".split()),
    ],
)
def test_the_deny_list(path, is_dropped):
    assert bool(BOUNDARY.drops(path)) == is_dropped


@pytest.mark.parametrize(
    ("target", "is_dropped"),
    [
        *(
            (each, True)
            for each in "/tests/x ../tests //tests / .. /logs /proc/self/cwd/x /dev/fd/3 /dev/stdin".split()
        ),
        *((each, False) for each in "other ../srv/x /usr/bin/python3 /dev/null /testsuite".split()),
    ],
)
def test_no_link_can_lead_to_the_verifiers_files(target, is_dropped):
    assert links.is_forbidden(link("/app/link", target).after) == is_dropped
