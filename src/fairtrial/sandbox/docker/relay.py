"""A port inside a container that has no network: socat, in the container, leads from it to a socket that is mounted."""

import os
import secrets
import socket
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fairtrial.errors import SandboxError
from fairtrial.sandbox.base import SandboxSpec, last_lines
from fairtrial.sandbox.installs.cache import PackageSet, ensure_installed
from fairtrial.sandbox.values import HARNESS_FOLDER, ExecResult

RELAY = PackageSet("relay", conda=("socat",))
_PROGRAMS, _DOOR = f"{HARNESS_FOLDER}/relay", f"{HARNESS_FOLDER}/door"
_START = f"""
log=/dev/shm/.relay-$name
{_PROGRAMS}/bin/socat -d -d -b 65536 TCP4-LISTEN:0,bind=127.0.0.1,fork,nodelay,backlog=128 UNIX-CONNECT:{_DOOR}/$name \
  >$log 2>&1 &
until grep -s 'listening on' $log; do kill -0 $! 2>/dev/null || {{ cat $log; exit 1; }}; sleep 0.01; done
"""


def fitted(spec: SandboxSpec, cache: Path, scratch: Path) -> SandboxSpec:
    door = Path(tempfile.mkdtemp(dir=scratch))
    door.chmod(0o755)
    return replace(spec, mounts={**spec.mounts, _PROGRAMS: ensure_installed(RELAY, cache).folder, _DOOR: door})


def listen(spec: SandboxSpec, run_as_root: Callable[[str], ExecResult]) -> tuple[int, socket.socket]:
    name = secrets.token_hex(4)
    if (done := run_as_root(f"name={name}{_START}")).code:
        raise SandboxError(f"the relay to the gateway does not run in this image: {last_lines(done.text, 3)}")
    folder = os.open(spec.mounts[_DOOR], os.O_PATH)
    try:  # A socket's own path can have only about a hundred bytes.
        listener = socket.create_server(f"/proc/self/fd/{folder}/{name}", family=socket.AF_UNIX)
    finally:
        os.close(folder)
    (spec.mounts[_DOOR] / name).chmod(0o666)
    return int(done.text.split(":")[-1]), listener
