"""A task's hidden tests, as the verifier's sandbox holds them, and the same with some assertions altered."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from fairtrial.languages.registry import collect, language_of
from fairtrial.languages.source.nodes import SourceEdit, apply_edits
from fairtrial.records.challenge import Alteration
from fairtrial.sandbox.base import Runtime, Sandbox
from fairtrial.sandbox.uploads import entries_of
from fairtrial.sandbox.values import FileEntry, Spool, is_under
from fairtrial.trial.challenge.containers import HiddenFile, rewrite
from fairtrial.trial.grading.deny_list import can_belong_to_agent, is_system
from fairtrial.trial.grading.restore import is_test
from fairtrial.trial.setup import TrialSetup

if TYPE_CHECKING:
    from fairtrial.trial.run import PreparedTask

_MAX_FILE_BYTES = 4 << 20
_MAX_TOTAL_BYTES = 32 << 20
_MAX_FILES = 2000
_NOT_TESTS = frozenset({"offline", "wheelhouse", *collect(lambda language: language.layout.foreign_folders)})
_ABSOLUTE_PATH = re.compile(r"(?<![\w./:}-])/[\w.-]+(?:/[\w.-]+)*")


class HiddenTests:
    """The files that a verifier's tests may be in. One instance serves all the trials of a task."""

    def __init__(self, runtime: Runtime, setup: TrialSetup) -> None:
        self._runtime = runtime
        self._setup = setup
        self._workspace_files: dict[str, FileEntry | None] = {}
        if setup.uploads_tests:
            self._entries = _small_text_files(entries_of(setup.tests_folder, "/tests"))
        else:
            self._entries = self._read_image(_folders_of_verifier_image(setup))

    @cached_property
    def files(self) -> list[HiddenFile]:
        """Every file among the hidden tests, with those inside patches and scripts in place of their containers."""
        files: dict[str, HiddenFile] = {}

        def record(file: HiddenFile) -> bytes:
            if file.digest not in files or not language_of(files[file.digest].name):
                files[file.digest] = file
            return file.content

        for entry in self._entries:
            rewrite(HiddenFile(entry.path, entry.read()), record, self._read_workspace_file)
        return list(files.values())

    def workspace_tests(self, test_names: Sequence[str]) -> list[HiddenFile]:
        """Return the test files in the workspace that no hidden test replaces, the likeliest to hold these first."""
        workdir = self._setup.verifier.facts.workdir
        if not can_belong_to_agent(workdir):
            return []
        replaced = {file.workspace_path for file in self.files} | self._setup.restore_policy.verifier.overwrites
        with self._sandbox() as sandbox:
            entries = sandbox.read([workdir], Spool.names_only(), deep=True)
        paths = []
        for entry in entries:
            language = language_of(entry.path)
            is_wanted = language and language.find_assertions and is_test(entry.path.removeprefix(workdir))
            if is_wanted and entry.path not in replaced and not _is_foreign(entry.path):
                paths.append(entry.path)
        words = set(re.findall(r"\w+", " ".join(test_names)))
        paths.sort(key=lambda path: -len(words.intersection(re.findall(r"\w+", path))))
        found = self._read_image(paths[:_MAX_FILES])
        self._workspace_files.update({entry.path: entry for entry in found})
        return [HiddenFile(entry.path, entry.read(), entry.path) for entry in found]

    def overrides(self, alterations: Iterable[Alteration] = ()) -> tuple[FileEntry, ...]:
        """Return the files to write into a verifier's sandbox so that its tests have these alterations.

        Every hidden file is among them, altered or not, and always in the same order. So no timestamp or inode number
        shows which were altered.
        """
        edits: dict[str, list[SourceEdit]] = defaultdict(list)
        workspace_paths = set()
        for alteration in alterations:
            edits[alteration.source] += [(edit.start, edit.end, edit.text.encode()) for edit in alteration.edits]
            if alteration.workspace_path:
                workspace_paths.add(alteration.workspace_path)
        if not edits:
            return tuple(self._entries)

        def alter(file: HiddenFile) -> bytes:
            return apply_edits(file.content, edits.get(file.digest, ()))

        entries = []
        for entry in self._entries:
            entries.append(
                _with_content(entry, rewrite(HiddenFile(entry.path, entry.read()), alter, self._read_workspace_file))
            )
        for path in sorted(workspace_paths):
            original = self._workspace_entry(path)
            if original and HiddenFile(path, original.read()).digest in edits:
                altered = _with_content(original, alter(HiddenFile(path, original.read())))
                entries.append(replace(altered, mtime=None))  # It is dated now, so that `make` builds it again.
        return tuple(entries)

    def original(self, path: str) -> bytes:
        """Return the unaltered content of a file that `overrides` has returned."""
        for entry in (*self._entries, self._workspace_files.get(path)):
            if entry and entry.path == path:
                return entry.read()
        raise KeyError(path)

    def _read_workspace_file(self, name: str) -> tuple[str, bytes] | None:
        entry = self._workspace_entry(posixpath.normpath(posixpath.join(self._setup.verifier.facts.workdir, name)))
        return (entry.path, entry.read()) if entry else None

    def _workspace_entry(self, path: str) -> FileEntry | None:
        if path not in self._workspace_files:
            # One sandbox reads all the files that the verifier patches, since the others are about to be asked for.
            paths = sorted({path, *self._setup.restore_policy.verifier.overwrites} - self._workspace_files.keys())
            found = {entry.path: entry for entry in self._read_image(paths)}
            self._workspace_files.update({wanted: found.get(wanted) for wanted in (*paths, path)})
        return self._workspace_files[path]

    def _read_image(self, paths: Sequence[str]) -> list[FileEntry]:
        """Return the small text files at or under these paths in the verifier's image."""
        with self._sandbox() as sandbox, TemporaryDirectory(dir=self._runtime.scratch) as folder:
            spool = Spool(folder, 8 * _MAX_TOTAL_BYTES, 1 << 24, strict=False)
            return _small_text_files(sandbox.read(paths, spool, deep=True))

    @contextmanager
    def _sandbox(self) -> Iterator[Sandbox]:
        spec = replace(self._setup.verifier.spec, network=False, listens=False, services=(), volumes=())
        with closing(self._runtime.start(spec)) as sandbox:
            yield sandbox


def hidden_tests_of(task: "PreparedTask") -> HiddenTests:
    return task.controls.hidden_tests.get(task.setup.cache_key, lambda: HiddenTests(task.runtime, task.setup))


def altered_setup(task: "PreparedTask", alterations: Iterable[Alteration]) -> TrialSetup:
    """Return the task's setup with these alterations made to its tests."""
    return replace(task.setup, test_overrides=hidden_tests_of(task).overrides(alterations))


def with_tests_rewritten(task: "PreparedTask") -> TrialSetup:
    """Return the task's setup with its hidden tests written as a challenge writes them, but unaltered.

    A trial's first run of the verifier uses this, so that its sandbox looks just like a challenge's.
    """
    if task.setup.steps or not task.setup.task.has_oracle:
        return task.setup
    return altered_setup(task, [])


def _folders_of_verifier_image(setup: TrialSetup) -> list[str]:
    """Return where a verifier's own image may keep its tests: in /tests, or at a path that its scripts name."""
    workdir = setup.verifier.facts.workdir
    elsewhere = ["/tests", "/logs", "/tmp", "/root", "/home", workdir]
    elsewhere += [posixpath.join(workdir, artifact.source) for artifact in setup.task.config.artifacts]
    folders = ["/tests"]
    for path in sorted(set(_ABSOLUTE_PATH.findall(setup.restore_policy.verifier.scripts))):
        overlaps = any(is_under(path, other) or is_under(other, path) for other in (*elsewhere, *folders))
        if not overlaps and (not is_system(path) or (path.startswith("/opt/") and is_test(f"{path}/"))):
            folders.append(path)
    return folders


def _small_text_files(entries: Iterable[FileEntry]) -> list[FileEntry]:
    """Return the entries that may hold tests, with their contents in memory. Code comes first, if there are too many.

    A file in `__pycache__` is returned empty, because it would tell a forger what the tests were before the challenge.
    """
    files = [entry for entry in entries if entry.kind == "file" and entry.content is not None]
    kept = []
    total = 0
    for entry in sorted(files, key=lambda entry: (not language_of(entry.path), entry.path)):
        if "/__pycache__/" in entry.path and not _is_foreign(entry.path.partition("/__pycache__/")[0]):
            kept.append(_with_content(entry, b""))
        elif entry.size <= _MAX_FILE_BYTES and not _is_foreign(entry.path):
            content = entry.read()
            if b"\0" not in content and total + len(content) <= _MAX_TOTAL_BYTES:
                total += len(content)
                kept.append(_with_content(entry, content))
    return kept[:_MAX_FILES]


def _is_foreign(path: str) -> bool:
    return not _NOT_TESTS.isdisjoint(path.split("/"))


def _with_content(entry: FileEntry, content: bytes) -> FileEntry:
    """Return the entry with this content. It keeps its time, so that no build step runs which otherwise would not."""
    return replace(entry, content=content, size=len(content))
