"""Waiting out trouble that may pass: a server that restarts, a disk that is full."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from fairtrial.errors import InputError

T = TypeVar("T")
VARIABLE = "FAIRTRIAL_PATIENCE_SEC"
_DEFAULT_SEC = 300
_QUIET_SEC = 60


def patience_sec() -> float:
    written = os.environ.get(VARIABLE) or str(_DEFAULT_SEC)
    if not written.strip().isdecimal():
        raise InputError(f'{VARIABLE} must be a whole number of seconds, not "{written}"')
    return int(written)


class RetryPolicy:
    """What has never worked is not waited for, since that is more likely a mistake than an outage."""

    def __init__(self, *, has_worked: bool = False) -> None:
        self.has_worked = has_worked
        self._seconds = patience_sec()
        self._ended = threading.Event()
        self._told_at = -math.inf

    def end(self) -> None:
        """From now on, everything is tried once."""
        self._ended.set()

    def call(self, attempt: Callable[[], T], trouble: Callable[[Exception], str | None]) -> T:
        """`trouble` describes an error that may pass, and gives None for any other."""
        deadline, pause = math.inf, 0.05
        while True:
            try:
                result = attempt()
            except Exception as error:
                if not (self.has_worked and (said := trouble(error))):
                    raise
                deadline = min(deadline, (now := time.monotonic()) + self._seconds)
                if now >= deadline:
                    self.end()
                if self._ended.wait(pause):
                    raise
                if pause > 0.5 and now > self._told_at + _QUIET_SEC:
                    self._told_at = now
                    left = f"trying again for up to {deadline - now:.0f} s ({VARIABLE})"
                    logging.getLogger("fairtrial").info("warning: %s; %s", said, left)
                pause = min(2 * pause, 1)
            else:
                self.has_worked = True
                return result
