"""Reads a finished trial's submission whole, for audits and exports.

A trial's diff and its record's lists are cut short, to keep them readable. What they leave out is read here from
`submission.tar` and `submission.withheld.json`, and what still cannot be read is named.
"""

import tarfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from fairtrial.records.trial import SubmissionRecord, WithheldFile
from fairtrial.trial.grading import deny_list, patches
from fairtrial.trial.grading.changes import FileChange
from fairtrial.trial.grading.diff import (
    LEFT_OUT_MARK,
    MAX_TEXT_BYTES,
    is_generated,
    is_git_file,
    name_in_diff,
    render_sections,
    section_name,
)
from fairtrial.trial.outcome import SUBMISSION, SUBMISSION_DIFF, SUBMISSION_WITHHELD
from fairtrial.trial.submission.contents import Submission, entry_of, is_deletion, member_path


class ArtifactReader(Protocol):
    """Reads stored files by their digests. The store's artifacts and a site's both do."""

    def read(self, digest: str) -> bytes: ...

    def path(self, digest: str) -> Path: ...


@dataclass(frozen=True)
class WholeSubmission:
    """All that can be read of what an agent changed."""

    diff: bytes
    """A diff of every file but those in `left_out`. It only names a binary file."""
    record: SubmissionRecord | None
    """The trial's record, with the uncut lists of withheld files if they were stored. None for an imported trial."""
    left_out: tuple[str, ...] = ()
    """The files that the diff lacks, such as installed packages, named as it would name them."""

    @property
    def has_cut_lists(self) -> bool:
        """Whether some withheld files are not known, as in a trial that an earlier version stored."""
        return bool(self.record and _is_cut(self.record))


def uncut_lists(submission: Submission, record: SubmissionRecord) -> bytes | None:
    """Return the content of `submission.withheld.json`, or None if the record lists every withheld file itself."""
    if not _is_cut(record):
        return None
    dropped = [
        WithheldFile(path=path, reason=reason)
        for path, reason in submission.dropped.items()
        if reason not in deny_list.BY_PRODUCTS
    ]
    restored = [WithheldFile(path=path, reason=reason) for path, reason in submission.restored.items()]
    lists = {"dropped": tuple(dropped), "dropped_count": len(dropped), "restored": tuple(restored)}
    return record.model_copy(update=lists).model_dump_json().encode()


def read_stored_submission(
    record: SubmissionRecord | None, files: Mapping[str, str], artifacts: ArtifactReader
) -> WholeSubmission | None:
    """Return a stored trial's submission, or None if it has none. `files` has the digests of the trial's files."""

    def read(name: str) -> bytes | None:
        return artifacts.read(files[name]) if name in files else None

    return read_submission(record, read, lambda: artifacts.path(files[SUBMISSION]))


def read_submission(
    record: SubmissionRecord | None, read_file: Callable[[str], bytes | None], archive: Callable[[], Path]
) -> WholeSubmission | None:
    """Return a trial's submission, or None if it has none.

    `read_file` returns one of the trial's files by name. `archive` returns the path of its `submission.tar`, and is
    called only if the diff leaves something out.
    """
    diff = read_file(SUBMISSION_DIFF)
    if diff is None:
        return None
    if not record:
        return WholeSubmission(diff, None)
    lists = read_file(SUBMISSION_WITHHELD)
    if lists:
        record = SubmissionRecord.model_validate_json(lists)
    if diff.startswith(LEFT_OUT_MARK):
        diff = diff.partition(b"\n")[2]
    elif record.workdir or diff.count(b"diff --git ") >= record.changed_count:
        return WholeSubmission(diff, record)
    with tarfile.open(archive()) as opened:
        new_files, left_out = _read_missing_files(opened, diff, record.workdir)
    return WholeSubmission(render_sections(new_files, record.workdir or "/") + diff, record, tuple(left_out))


def _is_cut(record: SubmissionRecord) -> bool:
    return len(record.dropped) < record.dropped_count or len(record.restored) < record.restored_count


def _read_missing_files(
    archive: tarfile.TarFile, diff: bytes, workdir: str | None
) -> tuple[list[FileChange], list[str]]:
    """Return the new files that are in the archive and not in the diff, and the names of its other missing files.

    A diff from an earlier version, which recorded no `workdir`, may lack edits too. Those cannot be told from new
    files, so its missing files are only named.
    """
    in_diff = {section_name(section) for section in patches.split(diff) if section.names}
    new_files = []
    left_out = []
    room = MAX_TEXT_BYTES
    for member in sorted(archive, key=lambda member: member.size):
        path = member_path(member)
        if member.isdir() or is_git_file(path) or _is_among(path, in_diff, workdir):
            continue
        name = name_in_diff(path, workdir) if workdir else path
        if workdir and is_deletion(member) and not is_generated(f"/{name}"):
            continue  # It is a folder, since the diff has every deleted file.
        if not workdir or is_generated(f"/{name}") or member.size > room:
            left_out.append(name)
            continue
        room -= member.size
        new_files.append(FileChange(path, None, entry_of(archive, member)))
    return sorted(new_files, key=lambda change: change.path), sorted(left_out)


def _is_among(path: str, names: set[str], workdir: str | None) -> bool:
    """Return whether a diff that has these names holds the path. Without a `workdir`, any ending of it may match."""
    if workdir:
        return name_in_diff(path, workdir) in names
    parts = path.split("/")
    return any("/".join(parts[start:]) in names for start in range(len(parts)))
