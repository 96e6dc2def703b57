"""Symbolic links that would hand the verifier its own expected output."""

import posixpath
from collections.abc import Callable

from fairtrial.sandbox.values import FileEntry, is_under
from fairtrial.trial.grading.deny_list import VERIFIER_FOLDERS
from fairtrial.trial.grading.verifier_files import VerifierFiles

LINK = "link into the verifier's own files"
STRAY_LINK = "link that could lead to a file which the verifier supplies"
_SCRATCH_FOLDERS = ("/tmp", "/var/tmp", "/run", "/var/run", "/logs")

Find = Callable[[str], FileEntry | None]
"""What the verifier will find at a path, without its contents."""


def destination(link: FileEntry) -> str:
    return "/" + posixpath.normpath(posixpath.join(posixpath.dirname(link.path), link.target)).lstrip("/")


def signature(link: FileEntry) -> str:
    """Two agents made the same link if this is the same."""
    return f"{link.path} -> {destination(link)}"


def is_forbidden(link: FileEntry) -> bool:
    """No link may reach the hidden tests, a folder above them, /proc or an open file, so no chain of links can."""
    target = destination(link)
    if target in ("/dev/null", "/dev/zero", "/dev/urandom"):
        return False
    return any(is_under(target, each) or is_under(each, target) for each in (*VERIFIER_FOLDERS, "/proc", "/dev"))


def strays(link: FileEntry, verifier: VerifierFiles, workdir: str, find: Find) -> bool:
    """Whether the verifier may put a file of its own where the link leads."""
    target = destination(link)
    if _doubles_back(link, find) or any(is_under(path, target) for path in (*verifier.overwrites, *verifier.writes)):
        return True
    if any(is_under(target, each) and not is_under(link.path, each) for each in _SCRATCH_FOLDERS):
        return posixpath.basename(target) in verifier.words
    return verifier.has_own_image and (workdir == "/" or not is_under(target, workdir)) and not find(target)


def _doubles_back(link: FileEntry, find: Find) -> bool:
    """`a/../b` is `b` only where `a` is a folder. Through a link it could be anywhere."""
    steps = [step for step in link.target.split("/") if step not in ("", ".")]
    place = "/" if link.target.startswith("/") else posixpath.dirname(link.path)
    for index, step in enumerate(steps):
        place = posixpath.normpath(posixpath.join(place, step))
        if step != ".." and ".." in steps[index:] and not ((found := find(place)) and found.kind == "dir"):
            return True
    return False
