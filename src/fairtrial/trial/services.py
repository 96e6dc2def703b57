"""Bringing a sandbox's environment up: its ENTRYPOINT, then its healthcheck."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from fairtrial.errors import TaskError
from fairtrial.sandbox.base import Sandbox, last_lines, require_success
from fairtrial.sandbox.values import User
from fairtrial.tasks.config import Healthcheck
from fairtrial.trial.setup import SandboxConfig

# As on Harbor, the entrypoint is handed a command that sleeps. Reaching that command, or ending, means that it is
# done setting up; one that does neither is given five seconds, or left to the healthcheck.
_ENTRYPOINT = """
"$@" sh -c ': >/dev/shm/.started; exec sleep 2147483647' >/dev/shm/.entrypoint 2>&1 &
tries=$0
while [ "$tries" -gt 0 ] && [ ! -e /dev/shm/.started ]; do
  if ! kill -0 $! 2>/dev/null; then wait $!; code=$?; cat /dev/shm/.entrypoint; exit $code; fi
  sleep 0.02; tries=$((tries - 1))
done
"""


def start_environment(sandbox: Sandbox, side: SandboxConfig, cancelled: threading.Event) -> None:
    owner = side.facts.accounts.user(side.image.user)
    if side.image.entrypoint:
        tries = "5" if side.healthcheck else "250"
        command = side.shell(_ENTRYPOINT, tries, *side.image.entrypoint, user=owner, timeout_sec=60)
        require_success(sandbox.exec(command), "the image's ENTRYPOINT")
    if check := side.healthcheck:
        await_health(sandbox, side, owner, check, cancelled)


def await_health(
    sandbox: Sandbox, side: SandboxConfig, user: User, check: Healthcheck, cancelled: threading.Event
) -> None:
    command = side.shell(check.command, user=user, timeout_sec=check.timeout_sec)
    grace_ends = time.monotonic() + check.start_period_sec
    failures = 0
    while True:
        starting = time.monotonic() < grace_ends
        if (done := sandbox.exec(command)).code == 0:
            return
        failures += not starting
        if failures >= max(1, check.retries):
            raise TaskError(f"the healthcheck `{check.command}` failed {failures} times: {last_lines(done.text)}")
        cancelled.wait(check.start_interval_sec if starting else check.interval_sec)


@contextmanager
def allowlist_proxy(sandbox: Sandbox, side: SandboxConfig, refused: dict[str, None]) -> Iterator[SandboxConfig]:
    """The side with a proxy to its allowed hosts, if it has a list. `refused` gains the others that it asks for."""
    if side.hosts is None:
        yield side
        return
    from fairtrial.sandbox.proxy import Proxy

    port, listener = sandbox.listen()
    with closing(Proxy(listener, side.hosts)) as proxy:
        own = [each for each in ("localhost", "127.0.0.1") if not proxy.lists(each)]
        env = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{port}")
        env["no_proxy"] = ",".join([*own, *(name for each in side.spec.services for name in each.names)])
        yield replace(side, env={**side.env, **env, **{name.upper(): value for name, value in env.items()}})
    refused |= proxy.refused
