"""Deciding when a trial may start calling its model."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fairtrial.agents.base import Agent
from fairtrial.errors import PostponedError
from fairtrial.gateway.budget import CostBudget
from fairtrial.gateway.providers import Endpoint
from fairtrial.records.ledger import Call

if TYPE_CHECKING:
    from fairtrial.gateway.server import Gateway, GatewayConnection

_FIRST_ANSWER_WAIT_SEC = 30


class Admission:
    """Connects a run's trials to the gateway, as long as the budget lasts and the provider accepts the key.

    The first trial to use an endpoint goes alone. The others wait a while for its first answer, so that a wrong key
    costs one trial and not all of them.
    """

    def __init__(self, agents: Sequence[Agent], budget: CostBudget, cancelled: threading.Event) -> None:
        self._budget = budget
        self._cancelled = cancelled
        self._lock = threading.Lock()
        self._wait_until: dict[Endpoint, float] = {}
        self._is_denied = False
        self._gateway: Gateway | None = None
        endpoints = {agent.model_config.endpoint for agent in agents if agent.model_config}
        if endpoints:
            from fairtrial.gateway import server

            self._gateway = server.Gateway(budget, endpoints)

    @contextmanager
    def admit(
        self, agent: Agent, ledger: Path, on_call: Callable[[Call], None]
    ) -> Iterator["GatewayConnection | None"]:
        """Yield the trial's connection, or None if its agent calls no model. Raise PostponedError if it must wait."""
        if not agent.model_config or not self._gateway:
            yield None
            return
        endpoint = agent.model_config.endpoint
        self._wait_for_first_answer(endpoint, self._gateway.reached[endpoint])
        self._budget.refresh()
        if self._budget.exhausted_reason:
            raise PostponedError(self._budget.exhausted_reason)
        if self._is_denied:
            raise PostponedError("the provider refuses the run")
        try:
            with closing(self._gateway.open(agent.model_config, ledger, on_call)) as connection:
                yield connection
        finally:
            self._wait_until[endpoint] = 0

    def deny(self) -> None:
        """Admit no more trials, because the provider has refused the key or the model."""
        self._is_denied = True

    def _wait_for_first_answer(self, endpoint: Endpoint, answered: threading.Event) -> None:
        with self._lock:
            if endpoint not in self._wait_until:
                self._wait_until[endpoint] = time.monotonic() + _FIRST_ANSWER_WAIT_SEC
                return
        while time.monotonic() < self._wait_until[endpoint] and not self._cancelled.is_set():
            if answered.wait(0.05):
                return

    def close(self) -> None:
        if self._gateway:
            self._gateway.close()
