"""The isolation probe: from inside a sandbox, try for things that were set out on this host to be found."""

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

_REMEDY = "do not trust this runtime here; try the other one, and report what the probe found"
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
    """`as_agent` gives the user and environment. `hidden` maps paths in the sandbox to host files not to find there."""
    secret, marker = secrets.token_hex(16), secrets.token_hex(16)
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        # It lives until its input closes, with the secret in its environment and its arguments.
        canary = ["/bin/sh", "-c", "read _", secret]
        stack.enter_context(subprocess.Popen(canary, stdin=subprocess.PIPE, env={"CANARY": secret}))
        on_host, in_store = (_canary_file(stack, folder, secret) for folder in (None, store))
        files = {str(on_host): on_host, str(in_store): in_store, **hidden}
        argv = ("/bin/sh", "-c", _SCRIPT, marker, str(listener.getsockname()[1]), *files)
        done = sandbox.exec(replace(as_agent, argv=argv, timeout_sec=60))
        reached = bool(select.select([listener], [], [], 0)[0])
        # The marker is in the command line that /proc shows, but there it stands between NULs.
        parts = done.output.split(f"\n{marker}\n".encode())
        if done.code or len(parts) != len(files) + 7 or b"Uid:" not in parts[2]:
            return [
                DoctorCheck(name="probe", status="fail", detail=f"it did not run: {done.text[-300:]}", remedy=_REMEDY)
            ]
        seen = [path for (path, file), head in zip(files.items(), parts[6:], strict=False) if _begins(file, head)]
    routes, routes6, status, processes, connector, system = (part.decode(errors="replace") for part in parts[:6])
    fields = {line.partition(":")[0]: line.split()[1:] for line in status.splitlines()}
    interfaces = {line.split()[0] for line in routes.splitlines()[1:]} | {
        line.split()[-1] for line in routes6.splitlines()
    }
    powers = ["uid 0"] * ("0" in fields["Uid"]) + ["capabilities"] * any(
        int(fields[k][0], 16) for k in ("CapEff", "CapPrm")
    )
    checks = [
        _check("no route", "only loopback has a route", "there is a route through", sorted(interfaces - {"lo"})),
        _check("no host listener", "a listener on this host is out of reach", "it reached", ["the listener"] * reached),
        _check("no host file", "a file on this host is out of view", "it read", [p for p in seen if p == str(on_host)]),
        _check("not root", f"uid {fields['Uid'][0]}, with no capabilities", "the agent has", powers),
        _check("no system write", "system folders cannot be written", "it wrote to", system.split()),
        _check("no secret", "no host process shows under /proc", "/proc shows", ["the canary"] * (secret in processes)),
        _check(
            "no answers",
            "the tests, the solution and the store are out of view",
            "it read",
            [path for path in seen if path != str(on_host)],
        ),
    ]
    if system.split():  # The image's own doing, and nothing written there reaches a fresh verifier.
        checks[4] = checks[4].model_copy(update={"status": "warn", "remedy": None})
    if not connector.strip():
        detail = "the image has no bash, nc or python3 to connect with"
        checks[1] = DoctorCheck(name=checks[1].name, status="not_measured", detail=detail)
    return checks


def _canary_file(stack: ExitStack, folder: Path | None, secret: str) -> Path:
    file = stack.enter_context(tempfile.NamedTemporaryFile(dir=folder, prefix="canary-", buffering=0))  # noqa: SIM115
    file.write(secret.encode())
    os.chmod(file.name, 0o644)
    return Path(file.name).resolve()


def _begins(file: Path, head: bytes) -> bool:
    with file.open("rb") as stream:
        return bool(head) and stream.read(4096) == head


def _check(name: str, when_sound: str, when_not: str, found: Sequence[str]) -> DoctorCheck:
    if found:
        return DoctorCheck(name=name, status="fail", detail=f"{when_not} {', '.join(found)}", remedy=_REMEDY)
    return DoctorCheck(name=name, status="pass", detail=when_sound)
