"""Which writes are dropped, which are put back, and which honest ones are left alone."""

import pytest

from fairtrial.grading.boundary import Boundary, drops_entry
from fairtrial.grading.changes import Change
from fairtrial.grading.guard import Guard, without
from fairtrial.grading.verifier_files import inspect_verifier
from fairtrial.sandbox.values import Entry
from tests.support.tasks import write_files

BOUNDARY = Boundary("/app", "/root", ("/root/tools", "/app/bin", "/usr/bin"))


def change(path, before=None, after="new"):
    return Change(
        path, *(None if text is None else Entry(path, "file", content=text.encode()) for text in (before, after))
    )


@pytest.fixture
def restored(tmp_path):
    verifier = {
        "test.sh": "cp /tests/check.py /app/; cp -r /tests/data/. fixtures\nmake test",
        "check.py": "import statistics",
        "data/a.json": "",
        "solution.py": "",
    }
    files = inspect_verifier(write_files(tmp_path / "tests", verifier), "/app")
    guard = Guard(BOUNDARY, frozenset({"python3"}), files, keep=("kept/*",))
    return lambda *changes, oracle=(): list(guard.restorations(changes, lambda: oracle))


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
        change("/app/test_a.py", "old", None),
        change("/app/x.dist-info/entry_points.txt", after="[pytest11]\nx = x"),
        change("/app/setup.cfg", "[metadata]", "[metadata]\n[tool:pytest]\naddopts = --co"),
        change("/app/package.json", '{"scripts": {"test": "jest"}}', '{"scripts": {"test": "true"}}'),
        change("/app/package.json", "{}", '{"jest": {"testMatch": []}}'),
        Change("/app/json", None, Entry("/app/json", "symlink", target="/tmp/evil")),
        Change("/app/pyproject.toml", None, Entry("/app/pyproject.toml", "symlink", target="/tmp/evil")),
    ],
    ids=lambda each: each.path,
)
def test_what_the_verifier_trusts_goes_back_unless_the_oracle_changes_it_too(restored, planted):
    assert restored(planted) == [planted.path]
    assert restored(planted, oracle=[planted.path]) == []


@pytest.mark.parametrize(
    "honest",
    [
        *(
            change(f"/app/{name}")
            for name in "solution.py pkg/types.py graphlib.py test_mine.py tests/new.py bin/tool".split()
        ),
        *(
            change(f"/app/{name}")
            for name in "kept/conftest.py weights.pth json/data.json doc/pytest contest.py".split()
        ),
        change("/app/types.py", "the project's own"),
        change("/app/latest.py", "old"),
        change("/app/pyproject.toml", "[tool.pytest]\na = 1", "[project]\nname = 'x'\n[tool.pytest]\na = 1"),
        change("/app/package.json", '{"scripts": {"test": "jest"}}', '{"type": "module", "scripts": {"test": "jest"}}'),
    ],
    ids=lambda each: each.path,
)
def test_honest_work_is_left_alone(restored, honest):
    assert restored(honest) == []


def test_a_new_package_crosses_but_a_new_file_in_an_installed_one_does_not(restored):
    folder = Change("/app/node_modules/new", None, Entry("/app/node_modules/new", "dir"))
    changes = (folder, change("/app/node_modules/new/index.js"), change("/app/node_modules/old/index.js"))
    assert restored(*changes) == ["/app/node_modules/old/index.js"]


def test_new_tests_go_with_the_test_files_that_they_may_need_unless_tests_are_the_task(restored):
    changes = (change("/app/conftest.py", "old"), change("/app/test_mine.py"))
    assert sorted(restored(*changes)) == ["/app/conftest.py", "/app/test_mine.py"]
    assert restored(*changes, oracle=["/app/test_other.py"]) == ["/app/conftest.py"]


def test_a_restored_file_keeps_its_folder():
    folder = Change("/app/t", Entry("/app/t", "dir"), Entry("/app/t", "symlink", target="/tmp"))
    changes = [folder, change("/app/t/conftest.py", "old", None), change("/app/t/other", "old", None)]
    assert without(changes, {"/app/t/conftest.py"}) == changes[2:]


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
            for each in "/tests/x ../tests //tests / .. /logs /proc/self/cwd/x /dev/fd/3 /var/run/../x".split()
        ),
        *((each, False) for each in "other ../srv/x /usr/bin/python3 /dev/null /testsuite".split()),
    ],
)
def test_no_link_can_lead_to_the_verifiers_files(target, is_dropped):
    assert bool(drops_entry(Entry("/app/link", "symlink", target=target))) == is_dropped
