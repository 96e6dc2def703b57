"""What a verifier fetched, taken out of its sandbox as archives."""

import ipaddress
import socket
import tarfile
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from fairtrial.sandbox.base import Sandbox, require_success
from fairtrial.sandbox.uploads import add_to_tar
from fairtrial.sandbox.values import HARNESS_FOLDER, FileEntry, Spool, is_under
from fairtrial.tasks.files import MAX_TASK_BYTES, MAX_TASK_FILES
from fairtrial.trial.setup import TrialSetup

STORE = "/var/tmp/fairtrial-offline"
_NOT_KEPT = tuple(f"{STORE}/{each}" for each in "bin pip.log npm/_logs apt/lists/partial apt/archives/partial".split())
_NOT_INSTALLED = (
    STORE,
    HARNESS_FOLDER,
    "/logs",
    "/tests",
    "/var/log",
    "/var/cache",
    "/run",
    "/etc/hosts",
    "/etc/resolv.conf",
)
# pip has no offline cache, but its log says what it fetched.
_WHEELS = r"""
import re, sys, urllib.parse, urllib.request
log = open(sys.argv[1] + "/pip.log", errors="replace").read()
links = {url.rpartition("/")[2]: url for url in re.findall(r"Found link (https?://[^\s#]+)", log)}
for shown in set(re.findall(r"Downloading (\S+\.(?:whl|tar\.gz|zip))(?!\S)", log)):
    name = shown.rpartition("/")[2]
    url = shown if "://" in shown else links[name]
    urllib.request.urlretrieve(url, sys.argv[1] + "/wheels/" + urllib.parse.unquote(name))
"""


@dataclass(frozen=True)
class Recording:
    downloads: Path
    installed: Path | None
    """All else that the verifier wrote outside the workspace."""
    count: int


def take_recording(sandbox: Sandbox, setup: TrialSetup, folder: Path, submitted: Iterable[str]) -> Recording:
    side, folder = setup.verifier, Path(tempfile.mkdtemp(dir=folder))
    command = side.shell(f'[ ! -f {STORE}/pip.log ] || python3 -c "$0" {STORE}', _WHEELS)
    require_success(
        sandbox.exec(replace(command, env={**command.env, **setup.verifier_env})), "keeping what pip fetched"
    )
    spool = Spool(tempfile.mkdtemp(dir=folder), MAX_TASK_BYTES, MAX_TASK_FILES)
    entries = [
        e for e in sandbox.read([STORE], spool, deep=True)[1:] if not any(is_under(e.path, n) for n in _NOT_KEPT)
    ]
    own = {
        each.path.removesuffix(".url")
        for each in entries
        if each.path.startswith(f"{STORE}/files/")
        and each.path.endswith(".url")
        and _is_own_server(each.read().decode())
    }
    entries = [each for each in entries if each.path not in own and not each.path.endswith(".url")]
    workdir, theirs = side.facts.workdir, set(submitted)
    skipped = (*_NOT_INSTALLED, *([] if workdir == "/" else [workdir]))
    paths = [p for p in sandbox.touched() if p not in theirs and not any(is_under(p, each) for each in skipped)]
    installed = [each for each in sandbox.read(paths, spool) if each.kind != "dir" and not each.path.endswith(".pyc")]
    return Recording(
        _packed(folder / "downloads.tar.gz", (replace(each, path=each.path.removeprefix(STORE)) for each in entries)),
        _packed(folder / "installed.tar.gz", installed) if installed else None,
        sum(each.kind == "file" for each in entries),
    )


def _is_own_server(url: str) -> bool:
    """A loopback address that does not answer out here was served inside the sandbox, by the code under test."""
    parts = urlsplit(url)
    with suppress(ValueError):
        if (
            parts.hostname == "localhost"
            or (at := ipaddress.ip_address(parts.hostname or "")).is_loopback
            or at.is_unspecified
        ):
            with suppress(OSError), socket.create_connection((parts.hostname, parts.port or 80), timeout=2):
                return False
            return True
    return False


def _packed(path: Path, entries: Iterable[FileEntry]) -> Path:
    with tarfile.open(path, "w:gz", compresslevel=3) as archive:
        for each in (each for each in entries if each.kind != "special"):
            add_to_tar(archive, each)
    return path
