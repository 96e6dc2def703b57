"""Letting a trial at its model: only while there is money, and only one until the key is known to work."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fairtrial.agents.base import Agent
from fairtrial.errors import AccessError, PostponedError
from fairtrial.gateway.providers import Endpoint
from fairtrial.gateway.terms import Purse
from fairtrial.records.ledger import Call

if TYPE_CHECKING:
    from fairtrial.gateway.server import Gateway, Line

_PATIENCE_SEC = 30
"""How long other trials wait for the first one's first answer."""


class Admission:
    def __init__(self, agents: Sequence[Agent], purse: Purse, cancelled: threading.Event) -> None:
        self._purse = purse
        self._cancelled = cancelled
        self._guard = threading.Lock()
        self._held_until: dict[Endpoint, float] = {}
        self._is_denied = False
        self._gateway: Gateway | None = None
        if terms := [each.terms for each in agents if each.terms]:
            from fairtrial.gateway import server

            self._gateway = server.Gateway(purse, {each.endpoint for each in terms})

    @contextmanager
    def admit(self, agent: Agent, ledger: Path, on_call: Callable[[Call], None]) -> Iterator["Line | None"]:
        if not (agent.terms and self._gateway):
            yield None
            return
        endpoint = agent.terms.endpoint
        with self._guard:
            is_first = endpoint not in self._held_until
            self._held_until.setdefault(endpoint, time.monotonic() + _PATIENCE_SEC)
        while not is_first and time.monotonic() < self._held_until[endpoint] and not self._cancelled.is_set():
            if self._gateway.reached[endpoint].wait(0.05):
                break
        self._purse.settle()
        if reason := self._purse.exhaustion or ("the provider refuses the run" if self._is_denied else None):
            raise PostponedError(reason)
        try:
            with closing(self._gateway.open(agent.terms, ledger, on_call)) as line:
                yield line
        except AccessError:
            self._is_denied = True
            raise
        finally:
            self._held_until[endpoint] = 0

    def close(self) -> None:
        if self._gateway:
            self._gateway.close()
