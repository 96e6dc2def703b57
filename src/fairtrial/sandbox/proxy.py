"""The way out for a sandbox with a list of allowed hosts: it has no route, and this HTTP proxy knows the list."""

import asyncio
import ipaddress
import re
import socket
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from urllib.parse import urlsplit

_MAX_CONNECTIONS, _MAX_REFUSED, _PATIENCE_SEC = 128, 50, 30
_HOP = re.compile(rb"(?im)^(connection|proxy-[\w-]+|keep-alive|host):[^\r]*\r\n")


class _RefusedError(Exception):
    pass


class Proxy:
    def __init__(self, listener: socket.socket, hosts: Sequence[str]) -> None:
        self._hosts = [each.lower().rstrip(".") for each in hosts]
        self._ranges = []
        for each in hosts:
            with suppress(ValueError):
                self._ranges.append(ipaddress.ip_network(each, strict=False))
        self.refused: dict[str, None] = {}
        self._open = 0
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=(listener,), daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Ends the connections that are open, too."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def lists(self, host: str) -> bool:
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            return host in self._hosts
        return any(address in each for each in self._ranges)

    def _run(self, listener: socket.socket) -> None:
        async def serve() -> None:
            with closing(await asyncio.start_server(self._connection, sock=listener)):
                await self._closing.wait()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())

    async def _connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._open += 1
        try:
            if self._open <= _MAX_CONNECTIONS:
                await self._relay(reader, writer)
        except _RefusedError as error:
            self.refused |= {str(error): None} if len(self.refused) < _MAX_REFUSED else {}
            writer.write(b"HTTP/1.1 403 Not among the task's allowed hosts\r\nContent-Length: 0\r\n\r\n")
        except (OSError, ValueError, EOFError, asyncio.LimitOverrunError):
            writer.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
        except asyncio.CancelledError:
            writer.transport.abort()
        finally:
            self._open -= 1
            writer.close()

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async with asyncio.timeout(_PATIENCE_SEC):
            line, _, headers = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")
            method, target, version = line.decode("ascii").split(" ")
            url = urlsplit(f"//{target}" if method == "CONNECT" else target)
            theirs, onward = await self._connect(url.hostname or "", url.port or (443 if method == "CONNECT" else 80))
        with closing(onward):
            if method == "CONNECT":
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                path, host = url._replace(scheme="", netloc="").geturl() or "/", url.netloc.rpartition("@")[2]
                onward.write(f"{method} {path} {version}\r\nHost: {host}\r\nConnection: close\r\n".encode())
                onward.write(_HOP.sub(b"", headers))
            sending = asyncio.create_task(_copy(reader, onward))
            await _copy(theirs, writer)
            sending.cancel()

    async def _connect(self, host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """A name is looked up only if it is allowed, since a lookup is itself a message."""
        host = host.rstrip(".")
        if self.lists(host):
            return await asyncio.open_connection(host, port)
        if any(each.startswith("*.") and host.endswith(each[1:]) for each in self._hosts):
            # Anyone may own a name under a wildcard, and point it at this machine.
            for *_, (address, *_) in await self._loop.getaddrinfo(host, port, type=socket.SOCK_STREAM):
                if (ip := ipaddress.ip_address(address)).is_global or any(ip in each for each in self._ranges):
                    with suppress(OSError):
                        return await asyncio.open_connection(str(ip), port)
        raise _RefusedError(host[:100])


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
