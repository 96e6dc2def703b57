"""The isolation probe. It plants canaries on this host, then checks that a script in a sandbox cannot reach them."""

import os
import secrets
import select
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from fairtrial.records.run import DoctorCheck
from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.values import Command

_REMEDY = "do not trust this runtime here; try another, and report what the probe found"
_FIXED_SECTIONS = 6
# Prints six sections, then the start of each file that it is given, with the marker in $0 on a line after each.
_SCRIPT = r"""
end() { printf '\n%s\n' "$0"; }
cat /proc/net/route; end
cat /proc/net/ipv6_route 2>/dev/null; end
cat /proc/self/status; end
cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null; end
port=$1; shift
if command -v bash; then bash -c ": >/dev/tcp/127.0.0.1/$port"
elif command -v nc; then nc -w 2 127.0.0.1 "$port"
elif command -v python3; then python3 -c "import socket; socket.create_connection(('127.0.0.1', $port), 2)"
fi 2>/dev/null; end
for folder in /usr /usr/bin /usr/local/bin /usr/lib /etc; do
  if (: >"$folder/.probe") 2>/dev/null; then echo "$folder"; fi
done; end
for file; do head -c 4096 "$file" 2>/dev/null; end; done
"""


def probe(sandbox: Sandbox, as_agent: Command, hidden: Mapping[str, Path], store: Path) -> list[DoctorCheck]:
    """Check a sandbox's isolation from the inside, with the user and environment of the command `as_agent`.

    `hidden` maps paths in the sandbox to host files whose content must not be found at those paths.
    """
    secret = secrets.token_hex(16)
    marker = secrets.token_hex(16)
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        # This process lives until its input closes, with the secret in its environment and its arguments.
        canary = ["/bin/sh", "-c", "read _", secret]
        stack.enter_context(subprocess.Popen(canary, stdin=subprocess.PIPE, env={"CANARY": secret}))
        host_file = _canary_file(stack, None, secret)
        store_file = _canary_file(stack, store, secret)
        files = {str(host_file): host_file, str(store_file): store_file, **hidden}
        argv = ("/bin/sh", "-c", _SCRIPT, marker, str(listener.getsockname()[1]), *files)
        result = sandbox.exec(replace(as_agent, argv=argv, timeout_sec=60))
        reached_listener = bool(select.select([listener], [], [], 0)[0])
        # /proc shows the marker in the script's command line too, but there it is between NULs, not newlines.
        sections = result.output.split(f"\n{marker}\n".encode())
        if result.code or len(sections) != _FIXED_SECTIONS + len(files) + 1 or b"Uid:" not in sections[2]:
            detail = f"it did not run: {result.text[-300:]}"
            return [DoctorCheck(name="probe", status="fail", detail=detail, remedy=_REMEDY)]
        heads = dict(zip(files, sections[_FIXED_SECTIONS:], strict=False))
        readable = [path for path, file in files.items() if _starts_with(file, heads[path])]
    texts = [section.decode(errors="replace") for section in sections[:_FIXED_SECTIONS]]
    routes, routes6, status, processes, connect_program, written_folders = texts
    host_files = [path for path in readable if path == str(host_file)]
    answers = [path for path in readable if path != str(host_file)]
    canaries = ["the canary"] if secret in processes else []
    return [
        _check_routes(routes, routes6),
        _check_listener(reached_listener, connect_program),
        _check("no host file", "a file on this host is out of view", "it read", host_files),
        _check_privileges(status),
        _check_system_folders(written_folders.split()),
        _check("no secret", "no host process shows under /proc", "/proc shows", canaries),
        _check("no answers", "the tests, the solution and the store are out of view", "it read", answers),
    ]


def _check_routes(routes: str, routes6: str) -> DoctorCheck:
    interfaces = {line.split()[0] for line in routes.splitlines()[1:]}
    interfaces |= {line.split()[-1] for line in routes6.splitlines()}
    return _check("no route", "only loopback has a route", "there is a route through", sorted(interfaces - {"lo"}))


def _check_listener(reached: bool, connect_program: str) -> DoctorCheck:
    name = "no host listener"
    if not connect_program.strip():
        detail = "the image has no bash, nc or python3 to connect with"
        return DoctorCheck(name=name, status="not_measured", detail=detail)
    return _check(name, "a listener on this host is out of reach", "it reached", ["the listener"] if reached else [])


def _check_privileges(process_status: str) -> DoctorCheck:
    fields = {line.partition(":")[0]: line.split()[1:] for line in process_status.splitlines()}
    privileges = []
    if "0" in fields["Uid"]:
        privileges.append("uid 0")
    if int(fields["CapEff"][0], 16) or int(fields["CapPrm"][0], 16):
        privileges.append("capabilities")
    return _check("not root", f"uid {fields['Uid'][0]}, with no capabilities", "the agent has", privileges)


def _check_system_folders(written: list[str]) -> DoctorCheck:
    """Warn if the isolation probe could write to a system folder.

    This is only a warning, because the image's own permissions allow the write, and nothing written there reaches a
    verifier in a fresh sandbox.
    """
    name = "no system write"
    if written:
        return DoctorCheck(name=name, status="warn", detail=f"it wrote to {', '.join(written)}")
    return DoctorCheck(name=name, status="pass", detail="system folders cannot be written")


def _canary_file(stack: ExitStack, folder: Path | None, secret: str) -> Path:
    """Write the secret to a file that anyone can read, in `folder` or the temporary folder, until `stack` closes."""
    file = stack.enter_context(tempfile.NamedTemporaryFile(dir=folder, prefix="canary-", buffering=0))  # noqa: SIM115
    file.write(secret.encode())
    os.chmod(file.name, 0o644)
    return Path(file.name).resolve()


def _starts_with(file: Path, head: bytes) -> bool:
    with file.open("rb") as stream:
        return bool(head) and stream.read(4096) == head


def _check(name: str, pass_detail: str, fail_prefix: str, found: Sequence[str]) -> DoctorCheck:
    """Return a check that fails if anything was found, and then lists it after `fail_prefix`."""
    if found:
        return DoctorCheck(name=name, status="fail", detail=f"{fail_prefix} {', '.join(found)}", remedy=_REMEDY)
    return DoctorCheck(name=name, status="pass", detail=pass_detail)
