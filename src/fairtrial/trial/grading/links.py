"""Recognises symbolic links in a submission that would pass off the verifier's expected output as the agent's."""

import posixpath
from collections.abc import Callable

from fairtrial.sandbox.values import FileEntry, is_under
from fairtrial.trial.grading.deny_list import VERIFIER_FOLDERS
from fairtrial.trial.grading.verifier_files import VerifierFiles

LINK = "link into the verifier's own files"
STRAY_LINK = "link that could lead to a file which the verifier supplies"
_SCRATCH_FOLDERS = ("/tmp", "/var/tmp", "/run", "/var/run", "/logs")

Find = Callable[[str], FileEntry | None]
"""Returns the entry that the verifier will find at a path, without its contents, or None if there is none."""


def destination(link: FileEntry) -> str:
    """Return the absolute path that a link points to, worked out from its text without following other links."""
    return "/" + posixpath.normpath(posixpath.join(posixpath.dirname(link.path), link.target)).lstrip("/")


def signature(link: FileEntry) -> str:
    """Return `PATH -> DESTINATION`, which is equal for two submissions that made the same link."""
    return f"{link.path} -> {destination(link)}"


def is_forbidden(link: FileEntry) -> bool:
    """Return whether a link points into one of the verifier's folders, /proc or /dev, or to a folder that contains one.

    /dev is forbidden because /dev/fd leads to open files, but harmless devices such as /dev/null are allowed. Every
    link is checked, so a chain of links cannot get there either.
    """
    target = destination(link)
    if target in ("/dev/null", "/dev/zero", "/dev/urandom"):
        return False
    forbidden = (*VERIFIER_FOLDERS, "/proc", "/dev")
    return any(is_under(target, folder) or is_under(folder, target) for folder in forbidden)


def may_reach_verifier_file(link: FileEntry, verifier: VerifierFiles, workdir: str, find: Find) -> bool:
    """Return whether a link points to a place where the verifier may later put a file of its own."""
    target = destination(link)
    if _has_unsafe_parent_step(link, find):
        return True
    if any(is_under(path, target) for path in (*verifier.overwrites, *verifier.writes)):
        return True
    if any(is_under(target, folder) and not is_under(link.path, folder) for folder in _SCRATCH_FOLDERS):
        return posixpath.basename(target) in verifier.words
    return verifier.has_own_image and (workdir == "/" or not is_under(target, workdir)) and not find(target)


def _has_unsafe_parent_step(link: FileEntry, find: Find) -> bool:
    """Return whether the link's target has a `..` after something that is not a real folder.

    `a/../b` is `b` only if `a` is a folder. If `a` is itself a link, the path could lead anywhere.
    """
    parts = [part for part in link.target.split("/") if part not in ("", ".")]
    path = "/" if link.target.startswith("/") else posixpath.dirname(link.path)
    for index, part in enumerate(parts):
        path = posixpath.normpath(posixpath.join(path, part))
        if part != ".." and ".." in parts[index:]:
            entry = find(path)
            if not entry or entry.kind != "dir":
                return True
    return False
