"""Builds the layers that let this machine's system folders stand in for a task's base image.

`/usr` is shown as it is. From `/etc`, only what toolchains need is copied, since the rest may hold secrets.
"""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from fairtrial.languages.registry import collect, merge
from fairtrial.records.base import fingerprint
from fairtrial.sandbox.local.daemon.tree import OPAQUE

EMPTIED = ("/usr/src", "/usr/local/src", "/usr/local/etc")
"""Folders under /usr that a sandbox sees as empty."""
_SHOWN = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/var/lib/dpkg")
_FROM_ETC = (
    "alternatives apt/apt.conf.d apt/keyrings apt/sources.list* apt/trusted.gpg* bash.bashrc ca-certificates*"
    " crypto-policies debconf.conf debian_version default/useradd dpkg fonts host.conf ld.so.* localtime"
    " login.defs mime.types nsswitch.conf os-release pam.d pki/ca-trust pki/tls/cert* profile protocols"
    " security services shells skel ssl/cert* ssl/openssl.cnf terminfo timezone"
)
_FOLDERS = (
    "dev etc home mnt opt proc root run srv sys tmp var/cache/apt/archives/partial var/cache/debconf"
    " var/lib/apt/lists/partial var/log var/mail var/tmp"
)
_CHANGED_BY_INSTALLS = ("/var/lib/dpkg/status", "/etc/ld.so.cache", "/usr/bin", "/usr/local/bin", "/usr/local/lib")
_FORMAT = 1


def host_folders() -> tuple[str, ...]:
    """Return the host's system folders that go under an image's layers.

    A folder with a mount inside it cannot be part of an overlay, so its subfolders are listed instead.
    """
    lines = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    mounts = [line.split()[4] for line in lines]

    def split(folder: Path) -> Iterator[str]:
        if folder.is_symlink() or not folder.is_dir() or not re.fullmatch(r"[\w/.+-]+", str(folder)):
            return
        if any(mount.startswith(f"{folder}/") for mount in mounts):
            for child in sorted(folder.iterdir()):
                yield from split(child)
        elif str(folder) not in EMPTIED:
            yield str(folder)

    folders: list[str] = []
    for top in _SHOWN:
        folders += split(Path(top))
    return tuple(folders)


def host_key(folders: tuple[str, ...]) -> str:
    """Return a hash that changes when packages are installed on the host or removed from it."""
    paths = [Path(path) for path in _CHANGED_BY_INSTALLS] + sorted(Path("/usr/local/lib").glob("python*/*-packages"))
    return fingerprint(_FORMAT, folders, [(path, path.stat().st_mtime_ns) for path in paths if path.exists()])


class HostLayer:
    """Fills `folder` with a layer that goes on top of the host's `folders`. Paths are given as a sandbox sees them."""

    def __init__(self, folder: Path, folders: tuple[str, ...]) -> None:
        self._folder = folder
        self._folders = folders

    def _place_of(self, path: str | Path) -> Path:
        """Return where a sandbox's path is stored in the layer, and create its parent folders."""
        path = Path(path)
        for index, top in enumerate(self._folders, start=1):
            if path.is_relative_to(top):
                place = self._folder / str(index) / path.relative_to(top)
                break
        else:
            place = self._folder / "0" / path.relative_to("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def _copy(self, source: Path, *, deep: bool = True) -> None:
        """Copy a host path into the layer, leaving out whatever not every user of the host may read."""
        status = source.lstat()
        if stat.S_ISLNK(status.st_mode):
            self._place_of(source).symlink_to(source.readlink())
        elif stat.S_ISREG(status.st_mode) and status.st_mode & 0o004:
            shutil.copy(source, self._place_of(source))
        elif stat.S_ISDIR(status.st_mode) and status.st_mode & 0o004 and deep:
            self._place_of(source).mkdir(exist_ok=True)
            for child in source.iterdir():
                self._copy(child)

    def _open_folders(self) -> None:
        for parent, _, _ in os.walk(self._folder):
            os.chmod(parent, 0o755)

    def fill_base(self) -> None:
        """Add what a root filesystem needs besides the host's folders: standard folders, parts of /etc, and users."""
        root = self._folder / "0"
        for name in [*_FOLDERS.split(), *(folder[1:] for folder in self._folders)]:
            (root / name).mkdir(parents=True, exist_ok=True)
        for top in map(Path, _SHOWN):
            if top.is_symlink() or (top.is_dir() and str(top) not in self._folders):
                self._copy_around_mounts(top)
        for pattern in (*_FROM_ETC.split(), *collect(lambda language: language.installation.etc_files)):
            for source in Path("/etc").glob(pattern):
                self._copy(source)
        self._write_accounts()
        self._link_interpreters()
        self._place_of("/var/run").symlink_to("/run")
        for path in EMPTIED:
            self._place_of(path).mkdir(exist_ok=True)
            os.setxattr(self._place_of(path), OPAQUE, b"y")
        if Path("/var/lib/dpkg").is_dir():  # dpkg edits these files in place, so a build needs its own copies.
            for source in Path("/var/lib/dpkg").iterdir():
                self._copy(source, deep=False)
            for name in ("lock", "lock-frontend", "triggers/Lock"):
                self._place_of(f"/var/lib/dpkg/{name}").touch()
        self._open_folders()
        for name, mode in (("tmp", 0o1777), ("var/tmp", 0o1777), ("root", 0o700)):
            (root / name).chmod(mode)

    def _copy_around_mounts(self, path: Path) -> None:
        """Copy a host path into the layer, skipping subfolders that get their own overlay or are in EMPTIED.

        A folder with a mount inside it cannot be part of an overlay, so the files directly in it have to be copied.
        """
        if path.is_symlink() or not path.is_dir():
            self._copy(path)
        elif str(path) not in (*self._folders, *EMPTIED):
            for child in path.iterdir():
                self._copy_around_mounts(child)

    def _write_accounts(self) -> None:
        """Write /etc/passwd and /etc/group with the host's system accounts, which packages expect, but no person's."""
        for name in ("passwd", "group"):
            text = ""
            for line in Path("/etc", name).read_text(errors="replace").splitlines():
                row = line.split(":")
                if len(row) > 3 and row[2].isdigit() and (int(row[2]) < 1000 or row[2] == "65534"):
                    rest = row[3:] if name == "passwd" else [""]  # A group's members are dropped.
                    text += ":".join([row[0], "*", row[2], *rest]) + "\n"
            self._place_of(f"/etc/{name}").write_text(text)
            self._place_of(f"/etc/{name}").chmod(0o644)

    def _link_interpreters(self) -> None:
        """Link the interpreters into /usr/local/bin, where the official images have them and scripts call them."""
        aliases = merge(lambda language: language.installation.command_aliases)
        for alias, name in aliases.items():
            found = shutil.which(name, path="/usr/local/bin:/usr/bin")
            if found and not os.path.lexists(f"/usr/local/bin/{alias}"):
                self._place_of(f"/usr/local/bin/{alias}").symlink_to(found)

    def fill_owned_folders(self) -> None:
        """Add an empty copy of every system folder to the layer, for when fairtrial does not run as root.

        The copies belong to the current user, so a build can add files to folders that root owns on the host.
        """
        for top in self._folders:
            for parent, children, _ in os.walk(top):
                readable = (name for name in children if os.access(f"{parent}/{name}", os.R_OK | os.X_OK))
                children[:] = [name for name in readable if f"{parent}/{name}" not in EMPTIED]
                self._place_of(parent).mkdir(exist_ok=True)
        self._open_folders()
