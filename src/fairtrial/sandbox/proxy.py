"""An HTTP proxy that lets a sandbox reach only its task's allowed hosts. The sandbox has no other route out."""

import asyncio
import ipaddress
import re
import socket
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from urllib.parse import urlsplit

_MAX_CONNECTIONS = 128
_MAX_REFUSED = 50
_CONNECT_TIMEOUT_SEC = 30
# A whole header line that is meant for the proxy, or that the proxy writes anew.
_HOP_HEADERS = re.compile(rb"(?im)^(connection|proxy-[\w-]+|keep-alive|host):[^\r]*\r\n")


class _RefusedError(Exception):
    """The sandbox asked for a host that is not allowed. The message is the host's name."""


class Proxy:
    """Serves proxy requests on `listener`, in a thread of its own, until it is closed.

    `hosts` is the allowlist: names, `*.` wildcards, IP addresses and CIDR ranges. The keys of `refused` are the hosts
    that were denied, in order, up to _MAX_REFUSED of them.
    """

    def __init__(self, listener: socket.socket, hosts: Sequence[str]) -> None:
        self._hosts = [host.lower().rstrip(".") for host in hosts]
        self._networks = []
        for host in hosts:
            with suppress(ValueError):
                self._networks.append(ipaddress.ip_network(host, strict=False))
        self.refused: dict[str, None] = {}
        self._open_connections = 0
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=(listener,), daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop serving, and end the connections that are still open."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def allows_exactly(self, host: str) -> bool:
        """Return whether a host is allowed by its exact name or by its IP address. Wildcards do not count."""
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            return host in self._hosts
        return any(address in network for network in self._networks)

    def _run(self, listener: socket.socket) -> None:
        async def serve() -> None:
            with closing(await asyncio.start_server(self._handle_connection, sock=listener)):
                await self._closing.wait()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._open_connections += 1
        try:
            if self._open_connections <= _MAX_CONNECTIONS:
                await self._relay(reader, writer)
        except _RefusedError as error:
            if len(self.refused) < _MAX_REFUSED:
                self.refused[str(error)] = None
            writer.write(b"HTTP/1.1 403 Not among the task's allowed hosts\r\nContent-Length: 0\r\n\r\n")
        except (OSError, ValueError, EOFError, asyncio.LimitOverrunError):
            writer.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
        except asyncio.CancelledError:
            writer.transport.abort()
        finally:
            self._open_connections -= 1
            writer.close()

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Read one request, connect to its host, and copy bytes both ways until the host has finished."""
        async with asyncio.timeout(_CONNECT_TIMEOUT_SEC):
            line, _, headers = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")
            method, target, version = line.decode("ascii").split(" ")
            url = urlsplit(f"//{target}" if method == "CONNECT" else target)
            default_port = 443 if method == "CONNECT" else 80
            upstream_reader, upstream_writer = await self._connect(url.hostname or "", url.port or default_port)
        with closing(upstream_writer):
            if method == "CONNECT":
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                path = url._replace(scheme="", netloc="").geturl() or "/"
                host = url.netloc.rpartition("@")[2]
                upstream_writer.write(f"{method} {path} {version}\r\nHost: {host}\r\nConnection: close\r\n".encode())
                upstream_writer.write(_HOP_HEADERS.sub(b"", headers))
            sending = asyncio.create_task(_copy(reader, upstream_writer))
            await _copy(upstream_reader, writer)
            sending.cancel()

    async def _connect(self, host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connect to a host if it is allowed. No other name is even looked up, since a DNS query can carry data."""
        host = host.rstrip(".")
        if self.allows_exactly(host):
            return await asyncio.open_connection(host, port)
        if any(pattern.startswith("*.") and host.endswith(pattern[1:]) for pattern in self._hosts):
            # Anyone may own a name under a wildcard, and point it at this machine, so private addresses are skipped.
            for *_, (address, *_) in await self._loop.getaddrinfo(host, port, type=socket.SOCK_STREAM):
                ip = ipaddress.ip_address(address)
                if ip.is_global or any(ip in network for network in self._networks):
                    with suppress(OSError):
                        return await asyncio.open_connection(str(ip), port)
        raise _RefusedError(host[:100])


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
