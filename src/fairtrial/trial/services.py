"""Bringing a sandbox's environment up: its ENTRYPOINT, then its healthcheck."""

import threading
import time

from fairtrial.errors import TaskError
from fairtrial.sandbox.base import Sandbox, last_lines, must
from fairtrial.sandbox.values import Command
from fairtrial.tasks.config import Healthcheck
from fairtrial.trial.stage import Side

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


def bring_up(sandbox: Sandbox, side: Side, cancelled: threading.Event) -> None:
    owner = side.survey.accounts.user(side.image.user)
    if side.image.entrypoint:
        tries = "5" if side.healthcheck else "250"
        command = side.shell(_ENTRYPOINT, tries, *side.image.entrypoint, user=owner, timeout_sec=60)
        must(sandbox.exec(command), "the image's ENTRYPOINT")
    if check := side.healthcheck:
        _await_health(sandbox, side.shell(check.command, user=owner, timeout_sec=check.timeout_sec), check, cancelled)


def _await_health(sandbox: Sandbox, command: Command, check: Healthcheck, cancelled: threading.Event) -> None:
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
