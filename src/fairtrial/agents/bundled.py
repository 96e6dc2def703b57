"""Installing an agent CLI from a folder that its own Python package ships, which needs no network."""

import shutil
import tempfile
from pathlib import Path

from fairtrial.errors import InputError
from fairtrial.locks import lock
from fairtrial.records.base import file_sha256, fingerprint
from fairtrial.sandbox.installs.cache import Installation


def install_folder(source: Path, name: str, cache: Path) -> Installation:
    """Copy a folder's files into the cache, unless files with the same contents are already there.

    The sandbox's user can read the copy, whatever the permissions of the original. It appears whole or not at all.
    """
    files = [path for path in sorted(source.rglob("*")) if path.is_file() and "__pycache__" not in path.parts]
    if not files:
        raise InputError(f"{name} cannot be installed, since {source} has no files; reinstall the package that has it")
    digest = fingerprint([(str(path.relative_to(source)), _mode(path), file_sha256(path)) for path in files])
    folder = cache / "kits" / f"{name}-{digest[:12]}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with lock(folder.with_name(f"{folder.name}.lock")):
        if not folder.is_dir():
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}-") as scratch:
                draft = Path(scratch, "draft")
                _copy_for_every_user(source, files, draft)
                draft.rename(folder)
    return Installation(folder, digest)


def _copy_for_every_user(source: Path, files: list[Path], target: Path) -> None:
    for path in files:
        copy = target / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    for path in (target, *target.rglob("*")):
        path.chmod(_mode(path))


def _mode(path: Path) -> int:
    """Return a mode that lets every user read the path, and run or enter it if its owner can."""
    return 0o755 if path.stat().st_mode & 0o100 else 0o644
