"""A codebase's own files, without its history or anything built from it."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from fairtrial.errors import InputError
from fairtrial.tasks.text import read_script
from fairtrial.trial.grading import restore
from fairtrial.version import git_output


class File(NamedTuple):
    content: bytes
    runs: bool = False


Tree = dict[str, File]
MAX_BYTES = 512 << 20
_NEVER = re.compile(
    r"(^|/)(\.(git|hg|svn|tox|nox|venv|cache|idea|vscode|history|nyc_output|next|\w+_cache|phpunit\.(result\.)?cache)|venv"
    r"|__pycache__|node_modules|[^/]+\.egg-info|htmlcov|\.DS_Store|\.coverage|\.dockerignore|\.harborignore)(/|$)"
    r"|\.(py[co]|orig|rej|bak|sw[op]|whl|egg|phar|[cm]?js\.map|tsbuildinfo)$|~$"
)
_BUILT = re.compile(r"(dist|build|out|coverage|vendor|_site|docs/_build)/|.*\.min\.js$")
_SPEC = re.compile(r"(^|/)(specs?/|tests?\.\w+$|test[-_][^/]*$|conftest\.py$)")


def is_test(path: str) -> bool:
    return restore.is_test(path) or bool(_SPEC.search(path))


def read_codebase(folder: Path, exclude: Sequence[str], wanted: Sequence[str], warn: Callable[[str], None]) -> Tree:
    """As it is on the disk, less what git ignores. A folder of build output stays only if a `wanted` file is in it."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    tree, size, built = {}, 0, set()
    sources = {each.partition("/")[0] for each in wanted}
    for name in sorted(_names(folder)):
        path = folder / name
        if _NEVER.search(name) or any(fnmatchcase(name, e) or fnmatchcase(name, f"{e.rstrip('/')}/*") for e in exclude):
            continue
        if _BUILT.match(name) and name.partition("/")[0] not in sources:
            built.add(name.partition("/")[0])
        elif path.is_symlink() and not (path.is_file() and path.resolve().is_relative_to(folder.resolve())):
            warn(f"{name} is a link to a folder or out of the codebase, and is left out")
        elif path.is_file():
            if (size := size + path.stat().st_size) > MAX_BYTES:
                raise InputError(f"{folder} is past {MAX_BYTES >> 20} MiB at {name}; leave data out with --exclude")
            tree[name] = File(path.read_bytes(), os.access(path, os.X_OK))
    if built:
        warn(f"left out as build output, which may hold the answer: {', '.join(sorted(built))}")
    return tree


def _names(folder: Path) -> set[str]:
    """An unpacked archive is in no repository, so an empty one reads its ignore files."""
    listing = ("-c", "core.fsmonitor=", "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if not (listed := git_output(folder, *listing)):
        with tempfile.TemporaryDirectory() as empty:
            if git_output(Path(empty), "init", "--bare") is None:
                raise InputError("reading a codebase needs git; install it")
            listed = git_output(folder, f"--git-dir={empty}", "--work-tree=.", *listing) or ""
    names = set(filter(None, listed.split("\0")))
    # Tasks that were made from it hold its answers.
    tasks = tuple(e.removesuffix("tests/passes.awk") for e in names if e.endswith("/tests/passes.awk"))
    return {each for each in names if not each.startswith(tasks)}


def write_tree(tree: Mapping[str, File], folder: Path) -> None:
    for name, file in tree.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file.content)
        path.chmod(0o755 if file.runs else 0o644)


def patched(tree: Tree, patch: Path) -> Tree:
    with tempfile.TemporaryDirectory() as scratch:
        write_tree(tree, folder := Path(scratch))
        env = {
            "PATH": os.environ.get("PATH", ""),
            "GIT_CEILING_DIRECTORIES": str(folder.parent),
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        text = read_script(patch).removeprefix(b"\xef\xbb\xbf")
        if text.partition(b"\n")[0].endswith(b"\r"):
            text = text.replace(b"\r\n", b"\n")
        command = ["git", "apply", "--ignore-whitespace", "-"]
        done = subprocess.run(
            command,
            input=text + b"\n" * (not text.endswith(b"\n")),
            cwd=folder,
            env=env,
            capture_output=True,
            check=False,
        )
        if done.returncode:
            cause = " ".join(done.stderr.decode(errors="replace").split())
            raise InputError(
                f"{patch} does not apply to the codebase, which must be as it was before the change: {cause}"
            )
        files = (each for each in sorted(folder.rglob("*")) if each.is_file() and not each.is_symlink())
        return {e.relative_to(folder).as_posix(): File(e.read_bytes(), os.access(e, os.X_OK)) for e in files}


def looks_public(tree: Tree) -> bool | None:
    """By an open licence. The lack of one shows nothing."""
    texts = (each.content for name, each in tree.items() if re.match(r"(?i)(licen[cs]e|copying)", name))
    return (
        any(
            re.search(rb"(?i)permission is hereby granted|apache|gnu|redistribution and use|mozilla|\bMIT\b|\bISC\b", e)
            for e in texts
        )
        or None
    )


def is_byproduct(path: str) -> bool:
    return bool(_NEVER.search(path) or _BUILT.match(path))
