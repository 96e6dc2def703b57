"""A workspace's git history, and what in it lies outside the ancestry of HEAD.

It is read on the host, since an image may have a repository and no git. Only objects, refs and logs are copied out:
a repository's configuration and hooks can run programs.
"""

import os
import posixpath
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from fairtrial.errors import SandboxError
from fairtrial.records.base import fingerprint, printable
from fairtrial.sandbox.base import BUILD_LIMITS, Runtime, Sandbox, last_lines
from fairtrial.sandbox.values import ROOT, Spool, is_under
from fairtrial.trial.grading.deny_list import SYSTEM_FOLDERS
from fairtrial.trial.setup import TrialSetup

REMEDY = (
    "Run `fairtrial task harden`, or if the task is about that history, list its .git under `exposed` in"
    " [metadata.fairtrial]"
)
_FIND = r"""
for folder in "$@"; do
  while :; do
    [ -e "$folder/.git" ] && printf '%s\0' "$folder/.git"
    [ "$folder" ] || break
    folder=${folder%/*}
  done
done
find . -maxdepth 4 -name .git -print0 -prune -o \( -name '.?*' -o -name node_modules $0 \) -prune 2>/dev/null
"""
_COPIED = re.compile(r"HEAD|packed-refs|shallow|(shared)?index(\.\w+)?|(refs|logs|reftable|objects/(\w\w|pack))/.+")
_FORMAT = re.compile(rb"(?im)^\s*(objectformat|refstorage)\s*=\s*(\w+)")
_EMPTY_TREES = {"4b825dc642cb6eb9a060e54bf8d69288fbee4904"}


def git_command(folder: Path, *arguments: str) -> dict[str, object]:
    """For `subprocess`: the host's git on a folder that we made, with none of the user's settings."""
    if not (program := shutil.which("git")):
        raise SandboxError("reading a task's git history takes git on this machine; install it")
    env = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_NO_REPLACE_OBJECTS": "1", "GIT_DIR": str(folder), "LC_ALL": "C"}
    return {"args": [program, *arguments], "env": env, "cwd": folder}


def empty_repository(folder: Path, extensions: Collection[tuple[bytes, bytes]] = ()) -> None:
    for name in ("objects/pack", "refs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    if not (folder / "HEAD").exists():
        (folder / "HEAD").write_text("ref: refs/heads/main\n")
    settings = b"[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\n"
    (folder / "config").write_bytes(settings + b"".join(b"%s = %s\n" % each for each in extensions))


@dataclass(frozen=True)
class FutureObject:
    """Something outside HEAD's ancestry, and an object that shows it."""

    what: str
    object_id: str


@dataclass(frozen=True)
class Repository:
    tree: str
    """Its working tree in the sandbox."""
    copy: Path
    remotes: tuple[str, ...]

    @property
    def path(self) -> str:
        return posixpath.join(self.tree, ".git")

    def git(self, *arguments: str, may_fail: bool = False) -> list[str]:
        done = subprocess.run(**git_command(self.copy, *arguments), capture_output=True, check=False)  # type: ignore[call-overload]
        if done.returncode and not may_fail:
            raise SandboxError(f"{self.path} cannot be read: {last_lines(os.fsdecode(done.stderr), 2)}")
        return printable(os.fsdecode(done.stdout)).splitlines()

    def _reachable(self, *starts: str) -> set[str]:
        return set(self.git("rev-list", "--objects", "--no-object-names", "--missing=allow-any", *starts))

    @cached_property
    def ancestry(self) -> set[str]:
        """With what is staged, which the agent sees as its workspace."""
        head = self.git("rev-parse", "--quiet", "--verify", "HEAD^{commit}", may_fail=True)
        return self._reachable(*head, "--indexed-objects") | _EMPTY_TREES

    def strays(self) -> Iterator[FutureObject]:
        present = dict(each.split()[:2] for each in self.git("cat-file", "--batch-all-objects", "--batch-check"))
        named = set()
        for name, own, *peeled in map(str.split, self.git("for-each-ref", _REF_FORMAT, may_fail=True)):
            named.add(own)
            if (target := (peeled or [own])[0]) not in self.ancestry:
                yield FutureObject("the stash (refs/stash)" if name == "refs/stash" else f"the ref {name}", target)
        for log in sorted(path for path in (self.copy / "logs").rglob("*") if path.is_file()):
            ids = dict.fromkeys(
                word for line in log.read_bytes().splitlines() for word in line.decode("latin-1").split()[:2]
            )
            if later := [each for each in ids if each.strip("0") and each not in self.ancestry]:
                yield FutureObject(f"the reflog of {printable(str(log.relative_to(self.copy / 'logs')))}", later[0])
        if rest := present.keys() - self.ancestry - named:
            rest -= self._reachable("--ignore-missing", "--all", "--reflog")
        if rest:
            first = min(rest, key=lambda each: (present[each] != "commit", present[each] != "blob", each))
            yield FutureObject(f"{len(rest)} unreachable object{'s' * (len(rest) > 1)}", first)

    def whereabouts(self, blob: str) -> str:
        commits = self.git(
            "log", "--all", "--reflog", "-m", "-s", f"--find-object={blob}", "--format=%H", may_fail=True
        )
        if not commits:
            return "staged" if blob in self.ancestry else "unreachable"
        commit = commits[-1]
        if commit in self.ancestry:
            return f"in the history of HEAD, since the commit {commit[:10]}"
        refs = self.git("for-each-ref", "--format=%(refname)", f"--contains={commit}", may_fail=True)
        return f"in the commit {commit[:10]}, held by {', '.join(refs[:4]) or 'the reflog'}"


_REF_FORMAT = "--format=%(refname) %(objectname) %(*objectname)"


def find_repositories(sandbox: Sandbox, setup: TrialSetup, changed: Collection[str], folder: Path) -> list[Repository]:
    """Those that hold the working directory or a changed path, or lie a little way below the first."""
    workdir = setup.agent.facts.workdir
    starts = sorted({posixpath.dirname(each) for each in changed if each.startswith("/") and "/.git/" not in each})[
        :200
    ]
    pruned = "".join(f" -o -path .{each}" for each in sorted(SYSTEM_FOLDERS)) if workdir == "/" else " "
    found = sandbox.exec(
        setup.agent.shell(_FIND, pruned, *(each.rstrip("/") for each in (workdir, *starts)), user=ROOT)
    )
    paths = {posixpath.normpath(posixpath.join(workdir, each)) for each in os.fsdecode(found.output).split("\0")[:-1]}
    copies = (_copy_out(sandbox, path, folder) for path in sorted(paths) if not is_exposed(setup, path))
    return list(filter(None, copies))


def is_exposed(setup: TrialSetup, path: str) -> bool:
    """Whether the task says that the agent is meant to see a path."""
    patterns = (posixpath.join(setup.agent.facts.workdir, e) for e in setup.task.config.metadata.fairtrial.exposed)
    return any(fnmatchcase(path, each) or fnmatchcase(path, f"{each.rstrip('/')}/*") for each in patterns)


def is_worked_in(repository: Repository, setup: TrialSetup, changed: Collection[str]) -> bool:
    """Otherwise it is a dependency's clone, whose other branches are unlikely to hold the answer."""
    places = (setup.agent.facts.workdir, *changed)
    return not setup.task.has_oracle or any(is_under(each, repository.tree) for each in places)


def _copy_out(sandbox: Sandbox, path: str, folder: Path) -> Repository | None:
    copy = Path(tempfile.mkdtemp(dir=folder))
    spool = Spool(tempfile.mkdtemp(dir=folder), BUILD_LIMITS.disk_mb << 20, 1 << 24)
    config = b""
    seen: set[str] = set()
    pending = [(path, "")]
    while pending and len(seen) < 16:
        source, prefix = pending.pop()
        seen.add(source)
        for entry in sandbox.read([source], spool, deep=True):
            name = (prefix + entry.path.removeprefix(source)).lstrip("/")
            elsewhere: list[tuple[str, str, str]] = []
            if entry.kind == "symlink" and entry.path == source:
                elsewhere = [(posixpath.dirname(source), entry.target, prefix)]
            elif not isinstance(entry.content, str):
                continue
            elif name in ("", "commondir"):  # A submodule's or a linked working tree's.
                target = os.fsdecode(entry.read()).removeprefix("gitdir:").strip()
                elsewhere = [(posixpath.dirname(entry.path), target, "")]
            elif name == "objects/info/alternates":
                base = posixpath.dirname(posixpath.dirname(entry.path))
                elsewhere = [(base, line, "objects") for line in os.fsdecode(entry.read()).splitlines() if line]
            elif name == "config":
                config = entry.read()
            elif _COPIED.fullmatch(name) and "multi-pack" not in name and not (copy / name).exists():
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                os.rename(entry.content, copy / name)
            places = ((posixpath.normpath(posixpath.join(base, to)), kind) for base, to, kind in elsewhere)
            pending += [each for each in places if each[0] not in seen and each[0] != "/"]
    if not (copy / "HEAD").exists() and not (copy / "objects").exists():
        return None
    empty_repository(copy, _FORMAT.findall(config))
    remotes = tuple(printable(os.fsdecode(each)) for each in re.findall(rb'(?m)^\s*\[remote "(.*)"\]', config))
    return Repository(posixpath.dirname(path), copy, remotes)


def history_problem(runtime: Runtime, setup: TrialSetup, oracle_paths: Callable[[], Collection[str]]) -> str | None:
    """Why no model should be called on this image, if its history is a reason. A clean one is remembered."""
    mark = runtime.cache / "histories" / fingerprint(setup.key)
    if mark.exists():
        return None
    changed = oracle_paths()
    with (
        tempfile.TemporaryDirectory(dir=runtime.scratch) as folder,
        closing(runtime.start(setup.agent.spec)) as sandbox,
    ):
        for each in find_repositories(sandbox, setup, changed, Path(folder)):
            if is_worked_in(each, setup, changed) and (strays := [stray.what for stray in each.strays()]):
                listed = ", ".join(strays[:5]) + " and more" * (len(strays) > 5)
                return f"{each.path} may hold the answer, outside the ancestry of HEAD: {listed}. {REMEDY}"
    mark.parent.mkdir(exist_ok=True)
    mark.touch()
    return None
