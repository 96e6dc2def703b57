"""One request to the provider, with its reply passed on as it comes."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp import web
from yarl import URL

from fairtrial.gateway.protocols import Route, error_body
from fairtrial.gateway.provider_errors import classify
from fairtrial.gateway.providers import Endpoint
from fairtrial.gateway.replies import Reply, read_reply
from fairtrial.records.ledger import Outcome

# Named one by one, since proxies take orders from headers too.
_HEADERS = frozenset(
    "accept anthropic-beta anthropic-version conversation_id openai-beta originator session-id session_id user-agent"
    " x-app x-claude-code-session-id x-goog-api-client x-session-affinity".split()
)
_QUERY = {("alt", "sse"), ("beta", "true")}
_REPLY_HEADERS = ("content-type", "request-id", "x-request-id")
_SHORTEST_KEY_IN_ERRORS, _SHORTEST_KEY_IN_REPLIES = 6, 12
"""A shorter key is a placeholder such as `ollama`, which a model may well write."""


class Redactor:
    """Takes the real key out of a stream. It holds bytes back only while they could be the start of the key."""

    def __init__(self, key: str | None, shortest: int) -> None:
        self._key = key.encode() if key and len(key) >= shortest else b""
        self._held = b""

    def feed(self, chunk: bytes, *, is_last: bool = False) -> bytes:
        if not self._key:
            return chunk
        data = (self._held + chunk).replace(self._key, b"[redacted]")
        cut = len(data)
        if not is_last and not data.endswith(b"\n"):
            starts = range(max(0, cut - len(self._key)), cut)
            cut = next((start for start in starts if self._key.startswith(data[start:])), cut)
        self._held = data[cut:]
        return data[:cut]


@dataclass
class ProviderRequest:
    """Filled in as it goes, so that one that is cancelled can still be recorded."""

    endpoint: Endpoint
    route: Route
    request: web.BaseRequest
    body: bytes
    has_worked: bool
    """Whether this trial has had an answer on this path."""
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    began: float = field(default_factory=time.monotonic)
    heard_at: float = field(default_factory=time.monotonic)
    outcome: Outcome = "abandoned"
    detail: str | None = None
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    first_byte_sec: float | None = None
    is_unreachable: bool = False
    reply: Reply = field(default_factory=Reply)
    chunks: list[bytes] = field(default_factory=list)
    stream: web.StreamResponse | None = None
    """Once there is one, the agent has had part of the reply, and the request cannot be tried again."""

    @property
    def received(self) -> bytes:
        return b"".join(self.chunks)

    @property
    def is_billable(self) -> bool:
        began_well = self.status == 200 and (self.outcome == "ok" or self.stream is not None)
        return self.route.generates and (began_well or self.outcome == "abandoned")

    async def run(self, client: aiohttp.ClientSession) -> None:
        try:
            await self._send(client)
        except (aiohttp.ClientError, TimeoutError) as error:
            self.is_unreachable = isinstance(error, aiohttp.ClientConnectorError)
            cause = "the connection broke in mid-reply" if isinstance(error, aiohttp.ClientPayloadError) else str(error)
            self.outcome, self.detail = "cut" if self.stream is not None else "failed", cause or "it timed out"
        else:
            self.outcome, self.detail = "cut" if self.stream is not None else "failed", "the reply is not whole"
            if "html" in self.headers.get("content-type", ""):
                self.detail = "the reply is a web page, not a model's"
        finally:
            self._judge()

    async def _send(self, client: aiohttp.ClientSession) -> None:
        given = self.request.headers
        headers = {name: ",".join(given.getall(name)) for name in _HEADERS if name in given}
        headers |= {"content-type": "application/json", "accept-encoding": "identity"}
        query = urlencode(sorted(_QUERY.intersection(self.request.query.items())))
        url = URL(self.endpoint.url(quote(self.route.path, safe="/:@")) + f"?{query}" * bool(query), encoded=True)
        async with client.post(
            url,
            data=self.body,
            headers=headers | self.endpoint.credentials(self.route.protocol),
            allow_redirects=False,  # The key would follow.
            proxy=_proxy_for(self.endpoint.address),
        ) as response:
            self.status, self.headers = response.status, response.headers
            if response.status == 200 and response.content_type == "text/event-stream":
                await self._pass_on(response)
            else:
                shortest = _SHORTEST_KEY_IN_REPLIES if response.status == 200 else _SHORTEST_KEY_IN_ERRORS
                self.chunks.append(Redactor(self.endpoint.key, shortest).feed(await response.read(), is_last=True))
                self.first_byte_sec = time.monotonic() - self.began

    async def _pass_on(self, response: aiohttp.ClientResponse) -> None:
        redactor = Redactor(self.endpoint.key, _SHORTEST_KEY_IN_REPLIES)
        while chunk := await response.content.readany():
            await self._write(redactor.feed(chunk))
        if rest := redactor.feed(b"", is_last=True):
            await self._write(rest)

    async def _write(self, chunk: bytes) -> None:
        """If the agent has hung up we read on, or hanging up before the usage would make a call free."""
        self.chunks.append(chunk)
        self.heard_at = time.monotonic()
        with suppress(ConnectionError):
            if self.stream is None:
                self.first_byte_sec = time.monotonic() - self.began
                self.stream = web.StreamResponse(headers=self._reply_headers())
                await self.stream.prepare(self.request)
            await self.stream.write(chunk)

    def _judge(self) -> None:
        if self.status is None:
            return
        if self.status != 200:
            text = self.received.decode(errors="replace")
            moved = f" to {self.headers['location'].partition('?')[0]}" if "location" in self.headers else ""
            self.outcome = classify(self.status, text, has_worked=self.has_worked)
            self.detail = f"HTTP {self.status}{moved}: {text}"
            return
        self.reply = read_reply(self.route.protocol, self.received, streamed=self.stream is not None)
        if self.reply.error:
            self.outcome, self.detail = classify(None, self.reply.error), self.reply.error
        elif self.reply.is_whole or not self.route.generates:
            self.outcome, self.detail = "ok", None

    def _reply_headers(self) -> dict[str, str]:
        return {name: self.headers[name] for name in _REPLY_HEADERS if name in self.headers}

    def response(self) -> web.StreamResponse:
        """A stream that was cut is cut for the agent too, so that it cannot pass for a whole one."""
        if self.stream is not None:
            if self.outcome == "cut" and self.request.transport:
                self.request.transport.close()
            return self.stream
        if self.status and self.chunks and (self.status != 200 or self.outcome == "ok"):
            return web.Response(status=self.status, body=self.received, headers=self._reply_headers())
        return refusal(400 if self.outcome in ("overflow", "rejected") else 502, self.detail or "no reply")


def refusal(status: int, message: str) -> web.Response:
    return web.Response(status=status, body=json.dumps(error_body(status, message)), content_type="application/json")


@cache
def _proxy_for(address: str) -> str | None:
    """As HTTPS_PROXY and NO_PROXY say. aiohttp's own way would look again at every call, and read .netrc."""
    parts = urlsplit(address)
    is_direct = parts.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(parts.netloc)
    return None if is_direct else getproxies().get(parts.scheme)
