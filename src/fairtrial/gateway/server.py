"""The gateway of one run: an event loop on a thread of its own, and a line for each trial."""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
from aiohttp import web

from fairtrial.gateway import prices
from fairtrial.gateway.budget import CostBudget
from fairtrial.gateway.ledger import Ledger
from fairtrial.gateway.model_config import ModelConfig
from fairtrial.gateway.providers import Endpoint
from fairtrial.gateway.session import GatewaySession
from fairtrial.records.ledger import Call

T = TypeVar("T")
MAX_CONNECTIONS = 64
_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=900)
_CLOSING_PATIENCE_SEC = 2
# An agent can send any bytes, and each malformed request would be a traceback on the user's terminal.
_QUIET = logging.Logger("gateway", logging.CRITICAL)


class Gateway:
    def __init__(self, budget: CostBudget, endpoints: Collection[Endpoint]) -> None:
        self._budget = budget
        self.reached = {each: threading.Event() for each in endpoints}
        for each in endpoints:
            prices.has_price(each)  # Loads the table now, while no stream waits for it.
        self._writer = ThreadPoolExecutor(1)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._client = self.wait_for(_client())

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def open(
        self, model_config: ModelConfig, ledger_path: Path, on_call: Callable[[Call], None]
    ) -> "GatewayConnection":
        ledger = Ledger(ledger_path, self._writer, on_call)
        reached = self.reached.setdefault(model_config.endpoint, threading.Event())
        return GatewayConnection(self, GatewaySession(model_config, ledger, self._budget, self._client, reached))

    def close(self) -> None:
        self.wait_for(self._client.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._writer.shutdown()


async def _client() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT, cookie_jar=aiohttp.DummyCookieJar())


class GatewayConnection:
    """A session with the sockets that lead to it. No other trial's socket does, so its key works nowhere else."""

    def __init__(self, gateway: Gateway, session: GatewaySession) -> None:
        self.session = session
        self._gateway = gateway
        self._doors: list[tuple[asyncio.Server, web.Server]] = []

    def serve(self, listener: socket.socket) -> None:
        async def start() -> None:
            server = web.Server(self.session.handle, logger=_QUIET, access_log=None)

            def connect() -> asyncio.BaseProtocol:
                return server() if len(server.connections) < MAX_CONNECTIONS else _HangUp()

            self._doors.append((await asyncio.get_running_loop().create_server(connect, sock=listener), server))

        self._gateway.wait_for(start())

    def serve_on_host(self) -> int:
        """For an agent that runs outside the sandbox. Returns a port on this machine's loopback."""
        self.serve(listener := socket.create_server(("127.0.0.1", 0)))
        return int(listener.getsockname()[1])

    def close(self) -> None:
        """Returns when the ledger is complete."""

        async def stop() -> None:
            for door, _ in self._doors:
                door.close()
            await self.session.close(_CLOSING_PATIENCE_SEC)
            while self._doors:
                _, server = self._doors.pop()
                for connection in server.connections:
                    if connection.transport:
                        connection.transport.abort()
                await server.shutdown(0.1)

        self._gateway.wait_for(stop())
        self.session.ledger.wait()


class _HangUp(asyncio.Protocol):
    """One agent must not use up the files that every trial of this process shares."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()
