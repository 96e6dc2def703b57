"""Patches and diffs, checked against git itself."""

import shlex
import subprocess

from fairtrial.sandbox.values import FileEntry
from fairtrial.trial.grading import patches
from fairtrial.trial.grading.changes import FileChange
from fairtrial.trial.grading.diff import render_diff
from tests.support.tasks import GIT, write_files

BEFORE = {"a b.txt": b"1\n-- two\n3", "café.py": b"x\r\n", "gone": b"bye\n", "old": b"same\n" * 9, "bin": b"\0"}
AFTER = {
    "a b.txt": b"1\n++ conftest.py\n3\n4",
    "café.py": b"y\r\n",
    "new/file": b"hi\n",
    "moved": b"same\n" * 9,
    "bin": b"\0\1",
}


def git(folder, *arguments, **options):
    return subprocess.run(
        [*shlex.split(GIT), *arguments], cwd=folder, capture_output=True, check=True, **options
    ).stdout


def test_a_git_patch_splits_into_its_files_and_each_applies(tmp_path):
    write_files(tmp_path, BEFORE)
    for command in (["init"], ["add", "-A"], ["commit", "-m", "x"], ["rm", "-r", "."]):
        git(tmp_path, *command)
    git(write_files(tmp_path, AFTER), "add", "-A")
    patch = git(tmp_path, "diff", "--cached", "--binary")
    sections = {tuple(each.names): each for each in patches.split(patch)}
    assert b"".join(line for each in sections.values() for line in each.lines) == patch
    assert set(sections) == {("a b.txt",), ("bin",), ("café.py",), ("gone",), ("old", "moved"), ("new/file",)}
    for name in ("a b.txt", "café.py", "new/file"):
        assert sections[name,].apply(BEFORE.get(name, b"")) == AFTER[name]
    assert (
        sections["gone",].deletes and sections["bin",].apply(b"\0") is None and sections["a b.txt",].apply(b"?") is None
    )


def test_a_plain_diff_cannot_hide_a_file_behind_another():
    patch = b"--- a/ok\n+++ b/ok\n@@ -0,0 +1 @@\n+x\n--- /dev/null\n+++ b/conftest.py\t2020\n@@ -0,0 +1 @@\n+y\n"
    assert [each.names for each in patches.split(patch)] == [["ok"], ["conftest.py"]]


def test_git_applies_our_diff(tmp_path):
    def entry(files, name):
        return FileEntry(f"/app/{name}", "file", content=files[name]) if name in files else None

    names = sorted((BEFORE.keys() | AFTER.keys()) - {"bin"})
    diff = render_diff([FileChange(f"/app/{name}", entry(BEFORE, name), entry(AFTER, name)) for name in names], "/app")
    git(write_files(tmp_path, BEFORE), "apply", input=diff)
    assert {name: (tmp_path / name).read_bytes() for name in names if (tmp_path / name).exists()} == {
        name: content for name, content in AFTER.items() if name != "bin"
    }
