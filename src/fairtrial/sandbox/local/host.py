"""Layers that make this machine's system folders stand in for a base image.

`/usr` is shown as it is. Of `/etc` only what toolchains need is copied, since the rest may hold secrets.
"""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from fairtrial.records.base import fingerprint
from fairtrial.sandbox.local.daemon.tree import OPAQUE

EMPTIED = ("/usr/src", "/usr/local/src", "/usr/local/etc")
_SHOWN = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/var/lib/dpkg")
_FROM_ETC = (
    "alternatives apt/apt.conf.d apt/keyrings apt/sources.list* apt/trusted.gpg* bash.bashrc ca-certificates*"
    " crypto-policies debconf.conf debian_version default/useradd dpkg fonts host.conf java* ld.so.* localtime"
    " login.defs mime.types nsswitch.conf os-release pam.d perl php pki/ca-trust pki/tls/cert* profile protocols"
    " python3* security services shells skel ssl/cert* ssl/openssl.cnf terminfo timezone"
)
_FOLDERS = (
    "dev etc home mnt opt proc root run srv sys tmp var/cache/apt/archives/partial var/cache/debconf"
    " var/lib/apt/lists/partial var/log var/mail var/tmp"
)
_SIGNS_OF_CHANGE = ("/var/lib/dpkg/status", "/etc/ld.so.cache", "/usr/bin", "/usr/local/bin", "/usr/local/lib")
_FORMAT = 1


def host_folders() -> tuple[str, ...]:
    """The folders to lay overlays on. One with a mount inside it cannot be a layer, so its children are."""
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

    return tuple(each for top in _SHOWN for each in split(Path(top)))


def host_key(folders: tuple[str, ...]) -> str:
    """Changes when the host's packages do."""
    signs = [Path(each) for each in _SIGNS_OF_CHANGE] + sorted(Path("/usr/local/lib").glob("python*/*-packages"))
    return fingerprint(_FORMAT, folders, [(each, each.stat().st_mtime_ns) for each in signs if each.exists()])


class HostLayer:
    """A layer being made in `folder`, addressed by the paths that a sandbox will see."""

    def __init__(self, folder: Path, folders: tuple[str, ...]) -> None:
        self._folder = folder
        self._folders = folders

    def _at(self, path: str | Path) -> Path:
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
        """Only what every user of the host may read."""
        status = source.lstat()
        if stat.S_ISLNK(status.st_mode):
            self._at(source).symlink_to(source.readlink())
        elif stat.S_ISREG(status.st_mode) and status.st_mode & 0o004:
            shutil.copy(source, self._at(source))
        elif stat.S_ISDIR(status.st_mode) and status.st_mode & 0o004 and deep:
            self._at(source).mkdir(exist_ok=True)
            for child in source.iterdir():
                self._copy(child)

    def _finish(self) -> None:
        for parent, _, _ in os.walk(self._folder):
            os.chmod(parent, 0o755)

    def base(self) -> None:
        root = self._folder / "0"
        for name in [*_FOLDERS.split(), *(each[1:] for each in self._folders)]:
            (root / name).mkdir(parents=True, exist_ok=True)
        for top in map(Path, _SHOWN):
            if top.is_symlink() or (top.is_dir() and str(top) not in self._folders):
                self._copy_around_mounts(top)
        for pattern in _FROM_ETC.split():
            for source in Path("/etc").glob(pattern):
                self._copy(source)
        self._accounts()
        self._command_names()
        self._at("/var/run").symlink_to("/run")
        for path in EMPTIED:
            self._at(path).mkdir(exist_ok=True)
            os.setxattr(self._at(path), OPAQUE, b"y")
        if Path("/var/lib/dpkg").is_dir():  # dpkg rewrites these in place, which takes owning them.
            for source in Path("/var/lib/dpkg").iterdir():
                self._copy(source, deep=False)
            for name in ("lock", "lock-frontend", "triggers/Lock"):
                self._at(f"/var/lib/dpkg/{name}").touch()
        self._finish()
        for name, mode in (("tmp", 0o1777), ("var/tmp", 0o1777), ("root", 0o700)):
            (root / name).chmod(mode)

    def _copy_around_mounts(self, path: Path) -> None:
        if path.is_symlink() or not path.is_dir():
            self._copy(path)
        elif str(path) not in (*self._folders, *EMPTIED):
            for child in path.iterdir():
                self._copy_around_mounts(child)

    def _accounts(self) -> None:
        """System accounts, which packages expect; none of a person's."""
        for name in ("passwd", "group"):
            rows = [line.split(":") for line in Path("/etc", name).read_text(errors="replace").splitlines()]
            system = [r for r in rows if len(r) > 3 and r[2].isdigit() and (int(r[2]) < 1000 or r[2] == "65534")]
            lines = (":".join([row[0], "*", row[2], *(row[3:] if name == "passwd" else [""])]) for row in system)
            self._at(f"/etc/{name}").write_text("".join(f"{line}\n" for line in lines))
            self._at(f"/etc/{name}").chmod(0o644)

    def _command_names(self) -> None:
        """The official images have their interpreters in /usr/local/bin, and scripts call them there."""
        aliases = {"python": "python3", "python3": "python3", "pip": "pip3", "node": "node", "php": "php"}
        for alias, name in aliases.items():
            found = shutil.which(name, path="/usr/local/bin:/usr/bin")
            if found and not os.path.lexists(f"/usr/local/bin/{alias}"):
                self._at(f"/usr/local/bin/{alias}").symlink_to(found)

    def own_folders(self) -> None:
        """For an ordinary user: every folder again, as that user's, so that a build can add files to them."""
        for top in self._folders:
            for parent, children, _ in os.walk(top):
                readable = (n for n in children if os.access(f"{parent}/{n}", os.R_OK | os.X_OK))
                children[:] = [name for name in readable if f"{parent}/{name}" not in EMPTIED]
                self._at(parent).mkdir(exist_ok=True)
        self._finish()
