"""Retrying through temporary outages, such as a server that restarts or a disk that is full."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from fairtrial.errors import InputError

T = TypeVar("T")
PATIENCE_VARIABLE = "FAIRTRIAL_PATIENCE_SEC"
_DEFAULT_SEC = 300
_WARN_EVERY_SEC = 60


def patience_sec() -> float:
    """Return how many seconds an outage is waited out, which FAIRTRIAL_PATIENCE_SEC sets."""
    value = os.environ.get(PATIENCE_VARIABLE) or str(_DEFAULT_SEC)
    if not value.strip().isdecimal():
        raise InputError(f'{PATIENCE_VARIABLE} must be a whole number of seconds, not "{value}"')
    return int(value)


class RetryPolicy:
    """Retries calls to one service during an outage, until a time limit.

    Nothing is retried until one call has worked, because a first failure is more likely a wrong setting than an outage.
    Once a call has run out of time, later calls are not retried either.
    """

    def __init__(self, *, has_worked: bool = False) -> None:
        self.has_worked = has_worked
        self._seconds = patience_sec()
        self._ended = threading.Event()
        self._warned_at = -math.inf

    def end(self) -> None:
        """Stop retrying: calls that are waiting fail now, and later calls are tried only once."""
        self._ended.set()

    def call(self, attempt: Callable[[], T], describe_outage: Callable[[Exception], str | None]) -> T:
        """Call `attempt` until it succeeds, with growing pauses, and return its result.

        `describe_outage` returns a message for an error that is worth retrying, and None for one to raise at once.
        """
        deadline = math.inf
        pause = 0.05
        while True:
            try:
                result = attempt()
            except Exception as error:
                if not self.has_worked:
                    raise
                outage = describe_outage(error)
                if not outage:
                    raise
                now = time.monotonic()
                deadline = min(deadline, now + self._seconds)
                if now >= deadline:
                    self.end()
                if self._ended.wait(pause):
                    raise
                if pause > 0.5 and now > self._warned_at + _WARN_EVERY_SEC:
                    self._warned_at = now
                    plan = f"trying again for up to {deadline - now:.0f} s ({PATIENCE_VARIABLE})"
                    logging.getLogger("fairtrial").info("warning: %s; %s", outage, plan)
                pause = min(2 * pause, 1)
            else:
                self.has_worked = True
                return result
