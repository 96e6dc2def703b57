"""A kit is a set of packages in one folder of the cache. It appears whole or not at all."""

import hashlib
import logging
import os
import platform
import shutil
import tempfile
from dataclasses import astuple, dataclass
from pathlib import Path

from fairtrial.locks import lock
from fairtrial.records.base import file_sha256, fingerprint
from fairtrial.sandbox.installs import installers

PINNED_AT = "2026-12-20T00:00:00+00:00"
"""Nothing published later is chosen as a dependency, so that the same kit has the same files on any day."""


@dataclass(frozen=True)
class PackageSet:
    name: str
    conda: tuple[str, ...] = ()
    """From conda-forge, at the top of the folder: the interpreter, and any tools."""
    npm: tuple[str, ...] = ()
    """Under `node_modules/`."""
    pypi: tuple[str, ...] = ()
    """In the site-packages of the kit's own Python."""
    pypi_pinned: bool = True
    prefix: str = "/opt/kit"
    """Where the folder will be seen. Only a few data files are looked for there; the programs run anywhere."""


@dataclass(frozen=True)
class Installation:
    folder: Path
    digest: str


_NPM = PackageSet("npm", conda=("nodejs=22",))
_UV = PackageSet("uv", conda=("uv",))


def ensure_installed(kit: PackageSet, cache: Path) -> Installation:
    key = fingerprint(astuple(kit), PINNED_AT, platform.system(), platform.machine())
    folder = cache / "kits" / f"{kit.name}-{key[:12]}"
    if not folder.is_dir():
        with lock(folder.with_name(f"{folder.name}.lock")):
            if not folder.is_dir():
                _install(kit, folder, cache)
    return Installation(folder, (folder / "DIGEST").read_text())


def _install(kit: PackageSet, folder: Path, cache: Path) -> None:
    logging.getLogger("fairtrial").info("installing %s into %s, once", kit.name, folder.parent)
    for abandoned in folder.parent.glob(f".{folder.name}-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}-") as scratch:
        draft = Path(scratch, "kit")
        draft.mkdir()
        if kit.conda:
            installers.from_conda(kit.conda, draft, kit.prefix, PINNED_AT, folder.parent / "conda")
        if kit.npm:
            installers.from_npm(kit.npm, draft, ensure_installed(_NPM, cache).folder)
        if kit.pypi:
            installers.from_pypi(
                kit.pypi, draft, ensure_installed(_UV, cache).folder, PINNED_AT if kit.pypi_pinned else None
            )
        (draft / "DIGEST").write_text(_seal(draft))
        os.sync()
        draft.rename(folder)


def _seal(folder: Path) -> str:
    """Let every user read the files, and hash those that do not name the place where they were installed."""
    digest = hashlib.sha256()
    for path in (folder, *sorted(folder.rglob("*"))):
        if path.is_symlink():
            continue
        path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
        if path.is_file() and path.suffix != ".pyc" and path.name != "RECORD" and path.parent != folder / "bin":
            digest.update(os.fsencode(f"{path.relative_to(folder)}\0{file_sha256(path)}\0"))
    return digest.hexdigest()
