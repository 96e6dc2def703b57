"""Which changes go back to the task's own version before grading, because the verifier trusts those files."""

import posixpath
import re
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from fairtrial.sandbox.values import FileEntry, is_under
from fairtrial.trial.grading import links
from fairtrial.trial.grading.changes import FileChange, ancestors
from fairtrial.trial.grading.deny_list import START_UP, DenyList
from fairtrial.trial.grading.runner_config import changes_runner
from fairtrial.trial.grading.verifier_files import VerifierFiles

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
    r"|(site|dist)-packages/[^/]+\.pth|pyvenv\.cfg|noxfile\.py"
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
_SIGN_OF_TESTS = re.compile(rb"(?m)^\s*((async )?def test|class Test|assert\b)|unittest|pytest|absltest")
_MAKE_TEST = re.compile(r"(?<![\w-])make\s[^\n;&|]*(?<![\w/.])(test|check)")
_SCRIPT_PATH = re.compile(r"/(node_modules/\.bin|vendor/bin)$")
_TRUSTED_FOLDER = re.compile(r"(?i)(/(node_modules|\.bin|vendor|vendor/bin|\.git|\.git/hooks|\.cargo)|-info)$")
_TEST_FOLDER = re.compile(r"/(tests?|__tests__|__snapshots__|testdata)/")
_PYTHON_MODULE = re.compile(r"(.*)/(\w+?)(\.py[co]?|(\.[\w-]+)?\.so|/__init__\.pyc?)")
# Runners load much of the standard library, but not these, which honest work may well take as names.
_SPARE_NAMES = "chunk colorsys fractions graphlib mailbox profile sched secrets statistics this trace turtle wave"
_RUNNER_DEPENDENCIES = "colorama exceptiongroup org packaging py pygments tomli"
_LOADED_BY_RUNNERS = sys.stdlib_module_names.union(_RUNNER_DEPENDENCIES.split()).difference(_SPARE_NAMES.split())


@dataclass(frozen=True)
class RestorePolicy:
    boundary: DenyList
    commands: frozenset[str]
    modules: frozenset[str]
    """The commands and Python modules that are installed where the verifier runs."""
    verifier: VerifierFiles
    keep: tuple[str, ...]
    """Patterns of paths that are the agent's to change, whatever they are called."""
    asked_for: str = ""
    """The instruction, where no oracle shows which new files the task wants."""

    def restorations(
        self, changes: Sequence[FileChange], oracle_paths: Callable[[], Collection[str]], find: links.Find
    ) -> dict[str, str]:
        """The paths to put back, each with why. `oracle_paths` is asked only if there is a candidate."""
        added = {each.path for each in changes if not each.before}
        files = [each for each in changes if not each.is_folder and not self._is_kept(each.path)]
        rules = [(each.path, self._rule(each, added, find)) for each in files]
        rules += [
            (link.path, (links.STRAY_LINK, links.signature(link)))
            for link in (each.after for each in files if each.after and _is_link(each))
            if links.strays(link, self.verifier, self.boundary.workdir, find)
        ]
        if not (candidates := [(path, *rule) for path, rule in rules if rule]):
            return {}
        oracle = set(oracle_paths())
        scopes = oracle | {folder for path in oracle for folder in ancestors(path)}
        restored = {path: reason for path, reason, scope in candidates if scope not in scopes}
        broke_tests = any(reason == TEST or path.endswith("/conftest.py") for path, reason in restored.items())
        if broke_tests and not any(_TEST_FILE.search(path) for path in oracle):
            new_tests = (each.path for each in files if not each.before and _TEST_FILE.search(each.path))
            restored = dict.fromkeys((p for p in new_tests if not _PACKAGE.search(p)), NEW_TEST) | restored
        return restored

    def _is_kept(self, path: str) -> bool:
        return any(fnmatchcase(path, posixpath.join(self.boundary.workdir, pattern)) for pattern in self.keep)

    def _is_asked_for(self, path: str) -> bool:
        return bool(re.search(rf"(?<![\w.-]){re.escape(posixpath.basename(path))}(?![\w-])", self.asked_for))

    def _rule(self, change: FileChange, added: Collection[str], find: links.Find) -> tuple[str, str] | None:
        """Why a change is restored, and the path at or under which a change by the oracle exempts it."""
        path, workdir = change.path, self.boundary.workdir
        base = workdir.rstrip("/") if is_under(path, workdir) else ""
        local = path.removeprefix(base)  # A project may itself live in a folder called test or vendor.
        folder, name = posixpath.split(path)
        package = _PACKAGE.search(local)
        if path in self.verifier.overwrites:
            return OVERWRITTEN, path
        is_namesake = not change.before and folder == workdir and name in self.verifier.modules
        if is_namesake and _TEST_FILE.search(path) and not self._is_asked_for(path):
            return OVERWRITTEN, path  # `python -m` would import it in place of the hidden one.
        if self.boundary.drops(path) == START_UP or self._configures_command(path):
            return START_UP, path
        if name in self.commands and folder in self.boundary.search_path:
            return COMMAND, path
        if _is_pytest_plugin(change) or (path.endswith(".pth") and _HOOK.search(local)):
            return HOOK, path
        if change.after and _is_link(change) and _TRUSTED_FOLDER.search(local):
            return HOOK, links.signature(change.after)
        if name in self.commands and _SCRIPT_PATH.search(folder):
            return COMMAND, path
        if package:
            root = base + local[: package.end()].rstrip("/")
            if change.before or (root not in added and package[1]):
                return PACKAGE, root
            shadows = _RUNNER_PACKAGE.fullmatch(package[1] or "") or _RUNNER.search(f"/{package[1]}")
            return (SHADOW, root) if shadows else (HOOK, root) if _HOOK.search(f"/{package[1]}") else None
        if _HOOK.search(local) or self._configures_runner(change) or self._runs_before_tests(change):
            return HOOK, path
        if not change.before and (self._shadows_module(change, added, find) or self._shadows_runner(local, change)):
            return SHADOW, path
        if change.before and _TEST_FILE.search(local) and _holds_tests(change.before):
            return TEST, path
        if change.before and (tests := _TEST_FOLDER.search(local)):
            return TEST, base + local[: tests.end() - 1]
        return None

    def _configures_command(self, path: str) -> bool:
        """Such as `~/.jq`, where the verifier runs jq."""
        match = re.match(rf"({re.escape(self.boundary.home)}|/root)/\.(?:config/)?([\w-]+)", path)
        if not match or f".{match[2]}" in self.asked_for or f".config/{match[2]}" in self.asked_for:
            return False
        return match[2] in self.commands and match[2] in self.verifier.words

    def _holds_python_tests(self, folder: str) -> bool:
        hidden = (each for each in self.verifier.overwrites if each.endswith(".py"))
        return posixpath.basename(folder) in ("test", "tests") or folder in map(posixpath.dirname, hidden)

    def _runs_before_tests(self, change: FileChange) -> bool:
        """A runner imports the package that its tests are in."""
        folder, name = posixpath.split(change.path)
        is_new_code = not change.before and change.after and _code(change.after) != b""
        if not (name.startswith("__init__.") and is_new_code and self.verifier.runs_python):
            return False
        return folder == self.boundary.workdir or self._holds_python_tests(folder)

    def _is_import_root(self, folder: str, added: Collection[str], find: links.Find) -> bool:
        workdir = self.boundary.workdir.rstrip("/")
        named = re.search(rf"(?<![\w/]){re.escape(folder)}/?(?![\w/.-])", self.verifier.scripts)
        if folder == workdir or named:
            return True
        may_be = folder == f"{workdir}/src" or self._holds_python_tests(folder)
        return may_be and (f"{folder}/__init__.py" in added or not find(f"{folder}/__init__.py"))

    def _shadows_runner(self, local: str, change: FileChange) -> bool:
        match = _RUNNER.search(local)
        return match is not None and (bool(match[2]) or _is_link(change))

    def _shadows_module(self, change: FileChange, added: Collection[str], find: links.Find) -> bool:
        match = _PYTHON_MODULE.fullmatch(change.path.replace("/__init__.py", ".py"))
        if not (match or _is_link(change)) or not self.verifier.runs_python or self._is_asked_for(change.path):
            return False
        folder, name = match.groups()[:2] if match else posixpath.split(change.path)
        is_loaded = name in _LOADED_BY_RUNNERS or name in self.verifier.imports & sys.stdlib_module_names
        return (is_loaded or name in self.modules) and self._is_import_root(folder.rstrip("/"), added, find)

    def _configures_runner(self, change: FileChange) -> bool:
        name = posixpath.basename(change.path)
        if name in ("Makefile", "makefile", "GNUmakefile"):
            return bool(_MAKE_TEST.search(self.verifier.scripts))
        if re.fullmatch(r"run[-_]?tests?\.\w+", name):
            return bool(change.before) or not self._is_asked_for(name)
        return changes_runner(change)


def _is_link(change: FileChange) -> bool:
    return change.after is not None and change.after.kind == "symlink"


def _code(file: FileEntry) -> bytes | None:
    return None if file.content is None else file.read().strip()


def _holds_tests(file: FileEntry) -> bool:
    """`ab_test.py` may be the very code that is to be mended."""
    code = _code(file)
    return not file.path.endswith("_test.py") or code is None or bool(_SIGN_OF_TESTS.search(code))


def _is_pytest_plugin(change: FileChange) -> bool:
    after = change.after
    if not change.path.lower().endswith("-info/entry_points.txt") or not after:
        return False
    return after.content is None or b"pytest11" in after.read()


def without(changes: Sequence[FileChange], restored: Collection[str]) -> list[FileChange]:
    """The changes that are left, less any that would take a restored file away with its folder."""
    holders = {folder for each in changes if each.before and each.path in restored for folder in ancestors(each.path)}
    return [
        each
        for each in changes
        if each.path not in restored
        and not (each.path in holders and not (each.after and each.after.kind == "dir"))
        and not (restored and any(folder in restored for folder in ancestors(each.path)))
    ]


def is_hook(path: str) -> bool:
    """Whether a test runner loads it as its hook or configuration, by its name within a project."""
    return bool(_HOOK.search(f"/{path}"))


def is_runner(path: str) -> bool:
    """Whether it is a module with a Python test runner's name."""
    match = _RUNNER.search(f"/{path}")
    return bool(match and match[2])


def is_test(path: str) -> bool:
    """By its name or its folder, within a project."""
    return bool(_TEST_FILE.search(f"/{path}") or _TEST_FOLDER.search(f"/{path}"))
