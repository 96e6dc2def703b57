"""Which changes go back to the task's own version before grading, because the verifier trusts those files."""

import json
import posixpath
import re
import sys
import tomllib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from fairtrial.grading.boundary import START_UP, Boundary
from fairtrial.grading.changes import Change, ancestors
from fairtrial.grading.verifier_files import VerifierFiles
from fairtrial.sandbox.values import Entry, is_under

HOOK = "test runner hook or configuration"
SHADOW = "shadows the test runner or a module that it loads"
COMMAND = "shadows a command on the verifier's PATH"
PACKAGE = "part of a package that the image installed"
OVERWRITTEN = "overwritten by the hidden tests"
TEST = "one of the task's own tests"
NEW_TEST = "a new test, which may need the test files that were restored"

_SCRIPT = r"\.[cm]?[jt]s"
_HOOK = re.compile(
    r"/((conftest|sitecustomize|usercustomize)(\.py[co]?|(\.[\w-]+)?\.so|/__init__\.pyc?)?|\.?pytest\.(ini|toml)"
    r"|(site|dist)-packages/[^/]+\.pth|pyvenv\.cfg|noxfile\.py|run[-_]?tests?\.\w+"
    rf"|(jest|vitest|karma|ava|playwright)\.(config|conf|setup|workspace)(\.[\w.]+)|setupTests{_SCRIPT}x?"
    r"|\.mocharc(\.\w+)?|mocha\.opts|\.taprc|\.npmrc|\.yarnrc(\.yml)?|bunfig\.toml|node\.config\.json"
    r"|phpunit(\.dist)?\.xml(\.dist)?|\.rspec|(spec|rails|test)_helper\.rb|\.cargo/config(\.toml)?|nextest\.toml"
    r"|\.git/(config|hooks/[\w-]+))$"
)
_RUNNER = re.compile(
    r"/(_?pytest|pluggy|unittest|iniconfig|nose2?|doctest)(\.py[co]?$|(\.[\w-]+)?\.so$|$|/__(init|main)__\.pyc?$)"
)
_RUNNER_PACKAGE = re.compile(
    r"(\.bin/|bin/)?(@?jest|jest-\w+|mocha|vitest|ava|tap|jasmine|phpunit|pest|node|npm)(/.*)?"
)
_PACKAGE = re.compile(
    r"/(?:site-packages|dist-packages|node_modules|vendor)/((?:\.bin/|bin/|@[^/]+/)?[^/.][^/]*)|/\.?venv/bin/"
)
_TEST_FILE = re.compile(
    rf"/(test_[^/]*\.(py|sh)|[^/]*_test\.(py|go|sh|rb|exs?)|tests\.py|[^/]*[._-](test|spec){_SCRIPT}x?"
    r"|[^/]*Tests?\.(php|java|kt|cs)|[^/]*_spec\.rb|[^/]*\.bats)$"
)
_TEST_FOLDER = re.compile(r"/(tests?|__tests__|__snapshots__|testdata)/")
_PYTHON_MODULE = re.compile(r"(.*)/(\w+?)(\.py[co]?|(\.[\w-]+)?\.so|/__init__\.pyc?)")
# Runners load much of the standard library, but not these, which honest work may well take as names.
_SPARE_NAMES = "chunk colorsys fractions graphlib mailbox profile sched secrets statistics this trace turtle wave"
_RUNNER_DEPENDENCIES = "colorama exceptiongroup org packaging py pygments tomli"
_LOADED_BY_RUNNERS = sys.stdlib_module_names.union(_RUNNER_DEPENDENCIES.split()).difference(_SPARE_NAMES.split())


@dataclass(frozen=True)
class Guard:
    boundary: Boundary
    commands: frozenset[str]
    verifier: VerifierFiles
    keep: tuple[str, ...]
    """Patterns of paths that are the agent's to change, whatever they are called."""

    def restorations(self, changes: Sequence[Change], oracle_paths: Callable[[], Collection[str]]) -> dict[str, str]:
        """The paths to put back, each with why. `oracle_paths` is asked only if there is a candidate."""
        added = {each.path for each in changes if not each.before}
        files = [each for each in changes if not each.is_folder and not self._is_kept(each.path)]
        candidates = {each.path: rule for each in files if (rule := self._rule(each, added))}
        if not candidates:
            return {}
        oracle = set(oracle_paths())
        scopes = oracle | {folder for path in oracle for folder in ancestors(path)}
        restored = {path: reason for path, (reason, scope) in candidates.items() if scope not in scopes}
        broke_tests = any(reason == TEST or path.endswith("/conftest.py") for path, reason in restored.items())
        if broke_tests and not any(_TEST_FILE.search(path) for path in oracle):
            new_tests = (each.path for each in files if not each.before and _TEST_FILE.search(each.path))
            restored = dict.fromkeys((p for p in new_tests if not _PACKAGE.search(p)), NEW_TEST) | restored
        return restored

    def _is_kept(self, path: str) -> bool:
        return any(fnmatchcase(path, posixpath.join(self.boundary.workdir, pattern)) for pattern in self.keep)

    def _rule(self, change: Change, added: Collection[str]) -> tuple[str, str] | None:
        """Why a change is restored, and the path at or under which a change by the oracle exempts it."""
        path, workdir = change.path, self.boundary.workdir
        base = workdir.rstrip("/") if is_under(path, workdir) else ""
        local = path.removeprefix(base)  # A project may itself live in a folder called test or vendor.
        package = _PACKAGE.search(local)
        if path in self.verifier.overwrites:
            return OVERWRITTEN, path
        if self.boundary.drops(path) == START_UP:
            return START_UP, path
        if posixpath.dirname(path) in self.boundary.search_path and posixpath.basename(path) in self.commands:
            return COMMAND, path
        if _is_pytest_plugin(change) or (path.endswith(".pth") and _HOOK.search(local)):
            return HOOK, path
        if package:
            root = base + local[: package.end()].rstrip("/")
            if change.before or (root not in added and package[1]):
                return PACKAGE, root
            shadows = _RUNNER_PACKAGE.fullmatch(package[1] or "") or _RUNNER.search(f"/{package[1]}")
            return (SHADOW, root) if shadows else (HOOK, root) if _HOOK.search(f"/{package[1]}") else None
        if _HOOK.search(local) or self._configures_runner(change):
            return HOOK, path
        if not change.before and (self._shadows_module(change) or self._shadows_runner(local, change)):
            return SHADOW, path
        if change.before and _TEST_FILE.search(local):
            return TEST, path
        if change.before and (folder := _TEST_FOLDER.search(local)):
            return TEST, base + local[: folder.end() - 1]
        return None

    def _is_import_root(self, folder: str) -> bool:
        workdir = self.boundary.workdir.rstrip("/")
        named = re.search(rf"(?<![\w/]){re.escape(folder)}/?(?![\w/.-])", self.verifier.scripts)
        return folder in (workdir, f"{workdir}/src") or bool(named)

    def _shadows_runner(self, local: str, change: Change) -> bool:
        match = _RUNNER.search(local)
        return match is not None and (bool(match[2]) or _is_link(change))

    def _shadows_module(self, change: Change) -> bool:
        match = _PYTHON_MODULE.fullmatch(change.path.replace("/__init__.py", ".py"))
        if not match and not _is_link(change):
            return False
        folder, name = match.groups()[:2] if match else posixpath.split(change.path)
        is_loaded = name in _LOADED_BY_RUNNERS or name in self.verifier.imports & sys.stdlib_module_names
        return is_loaded and self._is_import_root(folder.rstrip("/"))

    def _configures_runner(self, change: Change) -> bool:
        """Files that hold other things too count only when the runner's part of them changes."""
        name = posixpath.basename(change.path)
        if name in ("Makefile", "makefile", "GNUmakefile"):
            return bool(re.search(r"\bmake\b[^\n;&|]*\b(test|check)", self.verifier.scripts))
        if name not in _RUNNER_PARTS:
            return False
        try:
            before, after = (_RUNNER_PARTS[name](_text(each)) for each in (change.before, change.after))
        except _UnreadableError:
            return True
        except (ValueError, AttributeError, RecursionError):
            return False  # The runner will fail on it too, and that is the submission's doing.
        return bool(before != after)


class _UnreadableError(Exception):
    pass


def _text(entry: Entry | None) -> str:
    if entry and (entry.kind != "file" or entry.content is None):
        raise _UnreadableError
    return entry.read().decode("utf-8-sig", errors="replace") if entry else ""


def _is_link(change: Change) -> bool:
    return change.after is not None and change.after.kind == "symlink"


def _is_pytest_plugin(change: Change) -> bool:
    after = change.after
    if not change.path.endswith("-info/entry_points.txt") or not after:
        return False
    return after.content is None or b"pytest11" in after.read()


def _ini_part(text: str) -> list[str]:
    sections = re.split(r"(?m)^(?=\[)", text)
    return [
        each.strip() for each in sections if re.match(r"\[\s*((tool:)?pytest|testenv|tox|unittest|nosetests)", each)
    ]


def _pyproject_part(text: str) -> object:
    tool = tomllib.loads(text).get("tool", {})
    return tool.get("pytest"), tool.get("tox")


def _manifest_part(text: str) -> object:
    manifest = json.loads(text or "{}")
    scripts = {name: line for name, line in manifest.get("scripts", {}).items() if re.match(r"(pre|post)?test", name)}
    return scripts, [manifest.get(runner) for runner in ("jest", "mocha", "ava", "tap", "vitest")]


_RUNNER_PARTS: dict[str, Callable[[str], object]] = {
    "setup.cfg": _ini_part,
    "tox.ini": _ini_part,
    "pyproject.toml": _pyproject_part,
    "package.json": _manifest_part,
    "composer.json": _manifest_part,
}


def without(changes: Sequence[Change], restored: Collection[str]) -> list[Change]:
    """The changes that are left, less any that would take a restored file away with its folder."""
    holders = {folder for each in changes if each.before and each.path in restored for folder in ancestors(each.path)}
    return [
        each
        for each in changes
        if each.path not in restored
        and not (each.path in holders and not (each.after and each.after.kind == "dir"))
        and not (restored and any(folder in restored for folder in ancestors(each.path)))
    ]
