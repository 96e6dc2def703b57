"""Letting a trial at its model: only while there is money, and only one until the key is known to work."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fairtrial.agents.base import Agent
from fairtrial.errors import PostponedError, ProviderAccessError
from fairtrial.gateway.budget import CostBudget
from fairtrial.gateway.providers import Endpoint
from fairtrial.records.ledger import Call

if TYPE_CHECKING:
    from fairtrial.gateway.server import Gateway, GatewayConnection

_PATIENCE_SEC = 30
"""How long other trials wait for the first one's first answer."""


class Admission:
    def __init__(self, agents: Sequence[Agent], budget: CostBudget, cancelled: threading.Event) -> None:
        self._budget = budget
        self._cancelled = cancelled
        self._guard = threading.Lock()
        self._held_until: dict[Endpoint, float] = {}
        self._is_denied = False
        self._gateway: Gateway | None = None
        if model_config := [each.model_config for each in agents if each.model_config]:
            from fairtrial.gateway import server

            self._gateway = server.Gateway(budget, {each.endpoint for each in model_config})

    @contextmanager
    def admit(
        self, agent: Agent, ledger: Path, on_call: Callable[[Call], None]
    ) -> Iterator["GatewayConnection | None"]:
        if not (agent.model_config and self._gateway):
            yield None
            return
        endpoint = agent.model_config.endpoint
        with self._guard:
            is_first = endpoint not in self._held_until
            self._held_until.setdefault(endpoint, time.monotonic() + _PATIENCE_SEC)
        while not is_first and time.monotonic() < self._held_until[endpoint] and not self._cancelled.is_set():
            if self._gateway.reached[endpoint].wait(0.05):
                break
        self._budget.refresh()
        if reason := self._budget.exhausted_reason or ("the provider refuses the run" if self._is_denied else None):
            raise PostponedError(reason)
        try:
            with closing(self._gateway.open(agent.model_config, ledger, on_call)) as line:
                yield line
        except ProviderAccessError:
            self._is_denied = True
            raise
        finally:
            self._held_until[endpoint] = 0

    def close(self) -> None:
        if self._gateway:
            self._gateway.close()
