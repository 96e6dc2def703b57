"""Taking the submission out of the agent's sandbox: what it changed, what is withheld, and what crosses."""

import os
import posixpath
import tarfile
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from fairtrial.records.trial import ChangedPath, SubmissionRecord, WithheldFile
from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.uploads import add_to_tar
from fairtrial.sandbox.values import HARNESS_FOLDER, FileEntry, Spool, is_under
from fairtrial.tasks.compose import MAIN
from fairtrial.tasks.config import Artifact
from fairtrial.trial.grading import deny_list, links, patches
from fairtrial.trial.grading.changes import FileChange, ancestors, compare
from fairtrial.trial.grading.diff import is_generated
from fairtrial.trial.grading.restore import HOOK, without
from fairtrial.trial.grading.runner_config import with_runner_restored
from fairtrial.trial.redaction import SecretRedactor
from fairtrial.trial.setup import TrialSetup

MAX_SUBMISSION_BYTES = 2 << 30
MAX_SUBMISSION_FILES = 250_000
DELETED = {"comment": "deleted"}
"""The header that tells a deletion in the tar from a file that the agent named like one."""
_LISTED = 1000

OraclePaths = Callable[[], Collection[str]]
"""What the oracle changes, worked out when first needed."""


@dataclass
class Submission:
    changes: list[FileChange] = field(default_factory=list)
    """All that the agent changed, less the deny-list."""
    patched: list[FileChange] = field(default_factory=list)
    """The changes inside patch artifacts."""
    dropped: dict[str, str] = field(default_factory=dict)
    restored: dict[str, str] = field(default_factory=dict)
    redacted: list[str] = field(default_factory=list)
    """Files that are stored without a secret that they held. The verifier gets them as they were."""
    remove: list[str] = field(default_factory=list)
    put: list[FileEntry] = field(default_factory=list)
    """With `remove`, what is done to the verifier's sandbox."""

    @property
    def paths(self) -> list[str]:
        """With the signature of each link."""
        files = [each for each in (*self.changes, *self.patched) if not each.is_folder]
        made = [each.after for each in files if each.after and each.after.kind == "symlink"]
        return [*(each.path for each in files), *map(links.signature, made)]

    def record(self) -> SubmissionRecord:
        files = sorted((each for each in self.changes if not each.is_folder), key=lambda each: is_generated(each.path))
        dropped = sorted(
            self.dropped.items(), key=lambda item: item[1] in deny_list.BY_PRODUCTS or is_generated(item[0])
        )
        return SubmissionRecord(
            changed=tuple(ChangedPath(path=each.path, change=each.kind) for each in files[:_LISTED]),
            changed_count=len(files),
            dropped=tuple(WithheldFile(path=path, reason=reason) for path, reason in dropped[:_LISTED]),
            dropped_count=len(dropped),
            restored=tuple(WithheldFile(path=path, reason=why) for path, why in list(self.restored.items())[:_LISTED]),
            restored_count=len(self.restored),
        )

    def save(self, path: Path, secrets: SecretRedactor) -> None:
        """A tar of the changes, at their paths from `/`. As in an image layer, `.wh.NAME` marks a deletion."""
        with tarfile.open(path, "w") as archive:
            for each in self.changes:
                folder, name = posixpath.split(each.path)
                entry = each.after or FileEntry(f"{folder}/.wh.{name}", "file", content=b"")
                add_to_tar(archive, self._without(secrets, entry), None if each.after else DELETED)

    def _without(self, secrets: SecretRedactor, entry: FileEntry) -> FileEntry:
        if not secrets:
            return entry
        parts = [os.fsencode(entry.path), os.fsencode(entry.target), entry.read() if entry.kind == "file" else b""]
        path, target, content = cleaned = [secrets.from_bytes(each) for each in parts]
        if cleaned != parts:
            self.redacted.append(os.fsdecode(path))
        return replace(entry, path=os.fsdecode(path), target=os.fsdecode(target), content=content)


def take_submission(sandbox: Sandbox, setup: TrialSetup, folder: Path, oracle_paths: OraclePaths | None) -> Submission:
    """Without `oracle_paths` nothing is restored: the agent is the oracle."""
    taker = _Taker(sandbox, setup, folder, oracle_paths)
    if setup.task.config.verifier.separate:
        return taker.declared_artifacts()
    return taker.in_place() if setup.shared else taker.everything()


def workspace_changes(sandbox: Sandbox, setup: TrialSetup, folder: Path) -> list[FileChange]:
    """All that has changed outside the deny-list, whether or not the verifier would get it."""
    return _Taker(sandbox, setup, folder, None).everything().changes


def read_saved(path: Path) -> tuple[list[FileEntry], list[str]]:
    """What a `submission.tar` puts, and what it removes."""
    put, remove = [], []
    with tarfile.open(path) as archive:
        for member in archive:
            name = posixpath.normpath(f"/{member.name}")
            entry = FileEntry(name, "dir", member.mode, member.uid, member.gid, member.mtime)
            if DELETED.items() <= member.pax_headers.items():
                remove.append(posixpath.join(posixpath.dirname(name), posixpath.basename(name).removeprefix(".wh.")))
            elif member.isfile() and (content := archive.extractfile(member)):
                put.append(replace(entry, kind="file", size=member.size, content=content.read()))
            else:
                put.append(replace(entry, kind="symlink", target=member.linkname) if member.issym() else entry)
    return put, remove


class _Taker:
    def __init__(self, sandbox: Sandbox, setup: TrialSetup, folder: Path, oracle_paths: OraclePaths | None) -> None:
        self._sandbox = sandbox
        self._setup = setup
        self._oracle_paths = oracle_paths
        self._drops = setup.guard.boundary.drops
        self._new = Spool(tempfile.mkdtemp(dir=folder), MAX_SUBMISSION_BYTES, MAX_SUBMISSION_FILES)
        self._old = Spool(tempfile.mkdtemp(dir=folder), MAX_SUBMISSION_BYTES, 8 * MAX_SUBMISSION_FILES, strict=False)
        self._result = Submission()
        self._touched = [path for path in sandbox.touched() if not is_under(path, HARNESS_FOLDER)]
        self._touched += setup.given.keys() - set(self._touched)
        self._parents = {posixpath.dirname(path) for path in self._touched}

    def everything(self) -> Submission:
        """For a fresh copy of the same image."""
        result = self._result
        result.changes = self._changes(self._sift(self._drops))
        crossing = without(result.changes, self._restore(result.changes))
        gone = {each.path for each in crossing if not each.after}
        result.remove = [path for path in sorted(gone) if posixpath.dirname(path) not in gone]
        given, changed = self._setup.given, {each.path for each in crossing}
        result.remove += [path for path, each in given.items() if not each]
        put = [each for path, each in given.items() if each and path not in changed]
        put = sorted([*put, *(each.after for each in crossing if each.after)], key=lambda each: each.path)
        result.put = put + self._partly_restored()
        return result

    def in_place(self) -> Submission:
        """For the live sandbox, where nothing has to cross, and what is withheld has to be undone."""
        result = self._result
        left_alone = (deny_list.SYSTEM, deny_list.VERIFIER, deny_list.HARNESS, deny_list.CACHE)
        changes = self._changes([path for path in self._touched if self._drops(path) not in left_alone])
        result.dropped |= {
            each.path: deny_list.BYTECODE for each in changes if self._drops(each.path) == deny_list.BYTECODE
        }
        result.changes = [each for each in changes if each.path not in result.dropped]
        result.remove = [
            path for path, reason in result.dropped.items() if reason not in (deny_list.SPECIAL, deny_list.SCRATCH)
        ]
        kept = {each.path for each in without(result.changes, self._restore(result.changes))}
        undone = [each for each in result.changes if each.path not in kept]
        result.remove += [each.path for each in undone if not each.before]
        result.put = [each.before for each in undone if each.before] + self._partly_restored()
        return result

    def declared_artifacts(self) -> Submission:
        """For a separate verifier: whole artifacts, changed or not. A folder replaces the one that is there."""
        result, workdir = self._result, self._setup.agent.facts.workdir
        declared = {"/logs/artifacts": Artifact(source="/logs/artifacts")} | {
            posixpath.normpath(posixpath.join(workdir, each.source)): each
            for each in self._setup.task.config.artifacts
            if each.service in (None, MAIN)
        }

        def drops(path: str) -> str | None:
            reason = self._drops(path)
            source = next((each for each in declared if is_under(path, each)), None)
            if source and not _is_excluded(path, source, declared[source]):
                return reason if reason in (deny_list.VERIFIER, deny_list.BYTECODE) else None
            return reason if reason in deny_list.BY_PRODUCTS else deny_list.UNDECLARED

        self._sift(drops)
        after, before = (
            [
                each
                for each in self._sandbox.read(list(declared), spool, deep=True, original=old)
                if not drops(each.path)
            ]
            for spool, old in ((self._new, False), (self._old, True))
        )
        before = self._as_given(before, lambda path: not drops(path))
        result.changes = self._screened(compare(before, after))
        sections = {
            e.path: patches.split(e.read()) for e in after if e.kind == "file" and e.path.endswith(patches.SUFFIXES)
        }
        sections = {path: parts for path, parts in sections.items() if not is_under(path, workdir) or path in declared}
        result.patched = self._patch_changes([each for parts in sections.values() for each in parts])
        restored = self._restore([*(each for each in result.changes if each.path not in declared), *result.patched])
        files = {each.path: each for each in before}
        for change in without(result.changes, restored):
            files.pop(change.path, None)
            files |= {change.path: change.after} if change.after else {}
        files |= {each.path: each for each in self._partly_restored()}
        for path in sections.keys() & files.keys():
            kept = [each for each in sections[path] if not self._is_withheld(each)]
            if len(kept) < len(sections[path]):
                files[path] = replace(files[path], content=b"".join(line for each in kept for line in each.lines))
        result.put = [files[path] for path in sorted(files)]
        result.remove = [path for path in declared if path in files and files[path].kind == "dir"]
        return result

    def _sift(self, drops: Callable[[str], str | None]) -> list[str]:
        """The touched paths that may cross. Of the others, the folders that only lead to something are not listed."""
        kept = []
        for path in self._touched:
            if not (reason := drops(path)):
                kept.append(path)
            elif path not in self._parents and not is_under(path, "/solution"):
                self._result.dropped[path] = reason
        return kept

    def _changes(self, paths: Sequence[str]) -> list[FileChange]:
        workdir = self._setup.agent.facts.workdir
        scratch = {
            path for path in paths if is_under(path, "/tmp") and not (workdir != "/" and is_under(path, workdir))
        }
        after = self._sandbox.read([path for path in paths if path not in scratch], self._new)
        after += self._sandbox.read(sorted(scratch), replace(self._new, strict=False))
        before = self._sandbox.read(paths, self._old, original=True)
        before = self._as_given(before, set(paths).__contains__)
        still_folders = {each.path for each in after if each.kind == "dir"}
        gone = [each.path for each in before if each.kind == "dir" and each.path not in still_folders]
        before += self._sandbox.read(gone, self._old, deep=True, original=True)
        return self._screened(compare(before, after))

    def _as_given(self, originals: list[FileEntry], is_wanted: Callable[[str], bool]) -> list[FileEntry]:
        given = self._setup.given
        own = [each for path, each in given.items() if each and is_wanted(path)]
        return [each for each in originals if each.path not in given] + own

    def _screened(self, changes: Iterable[FileChange]) -> list[FileChange]:
        kept = []
        for change in changes:
            if change.after and (reason := _drops_entry(change.after)):
                self._result.dropped[change.path] = reason
                change = replace(change, after=None)
            if change.before or change.after:
                kept.append(change)
        return kept

    def _restore(self, changes: Sequence[FileChange]) -> dict[str, str]:
        changed = {each.path: each.after for each in changes}

        @cache
        def find(path: str) -> FileEntry | None:
            if path in changed:
                return changed[path]
            return next(iter(self._sandbox.read([path], Spool.names_only(), original=True)), None)

        if self._oracle_paths:
            self._result.restored = self._setup.guard.restorations(changes, self._oracle_paths, find)
        return self._result.restored

    def _partly_restored(self) -> list[FileEntry]:
        hooks = (each for each in self._result.changes if self._result.restored.get(each.path) == HOOK)
        return list(filter(None, map(with_runner_restored, hooks)))

    def _paths_of(self, section: patches.PatchSection) -> list[str]:
        return [posixpath.normpath(posixpath.join(self._setup.agent.facts.workdir, name)) for name in section.names]

    def _is_withheld(self, section: patches.PatchSection) -> bool:
        result = self._result
        return any(p in result.restored or result.dropped.get(p) in _NEVER_PATCHED for p in self._paths_of(section))

    def _patch_changes(self, sections: Sequence[patches.PatchSection]) -> list[FileChange]:
        paths = sorted({path for each in sections for path in self._paths_of(each)})
        originals = {each.path: each for each in self._sandbox.read(paths, self._old, original=True)}
        changes = []
        for section in sections:
            for path in self._paths_of(section):
                before = originals.get(path)
                old = b"" if not before else before.read() if before.content else before.target.encode()
                content = section.apply(old)
                after = FileEntry(path, "file", content=content)
                if section.is_symlink:  # Where it leads cannot be told, it is taken to lead anywhere.
                    after = FileEntry(path, "symlink", target=os.fsdecode(content or b"/"))
                if reason := (section.is_symlink and _drops_entry(after)) or self._drops(path):
                    self._result.dropped[path] = reason
                changes.append(FileChange(path, before, None if section.deletes and before else after))
        return changes


_NEVER_PATCHED = (links.LINK, deny_list.BYTECODE, deny_list.VERIFIER)


def _drops_entry(entry: FileEntry) -> str | None:
    """Why something does not cross wherever it is."""
    if entry.kind == "special":
        return deny_list.SPECIAL
    if entry.kind == "file" and entry.content is None:
        return deny_list.SCRATCH
    return links.LINK if entry.kind == "symlink" and links.is_forbidden(entry) else None


def crosses_from_service(entry: FileEntry, artifact: Artifact) -> bool:
    is_verifiers = is_under(entry.path, "/tests") or is_under(entry.path, "/logs/verifier")
    source = posixpath.normpath(artifact.source)
    return not (is_verifiers or _drops_entry(entry) or _is_excluded(entry.path, source, artifact))


def _is_excluded(path: str, source: str, artifact: Artifact) -> bool:
    """As tar's --exclude: a pattern may match any run of whole names, and excludes what lies under it."""
    relative = path.removeprefix(source)
    patterns = [each.removeprefix("./").strip("/") for each in artifact.exclude]
    return any(fnmatchcase(each, f"*/{pattern}") for pattern in patterns for each in (relative, *ancestors(relative)))
