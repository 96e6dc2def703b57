"""One trial's line to its model: its key, its limits, and what has gone wrong. It lives on the gateway's loop."""

import asyncio
import json
import secrets
import threading
import time
from datetime import UTC, datetime

import aiohttp
from aiohttp import web

from fairtrial.errors import ProviderAccessError, ProviderError
from fairtrial.gateway import prices
from fairtrial.gateway.budget import CostBudget
from fairtrial.gateway.ledger import Ledger
from fairtrial.gateway.model_config import ModelConfig
from fairtrial.gateway.policy import objection
from fairtrial.gateway.protocols import Route, find_route, settle_request
from fairtrial.gateway.provider_errors import retry_delay_sec
from fairtrial.gateway.provider_request import ProviderRequest, refusal
from fairtrial.records.ledger import PROVIDER_TROUBLE, Call

MAX_REQUEST_BYTES = 64 << 20
MAX_CALLS_AT_ONCE = 8
MAX_REFUSALS = 100
ATTEMPTS, ATTEMPTS_AT_A_NEW_ADDRESS = 6, 3
FAILED_REQUESTS_IN_A_ROW = 3
MAX_WAIT_SEC, MAX_TOTAL_WAIT_SEC = 120, 1800
_SETTLING_SEC = 0.25


class GatewaySession:
    def __init__(
        self,
        model_config: ModelConfig,
        ledger: Ledger,
        budget: CostBudget,
        client: aiohttp.ClientSession,
        reached: threading.Event,
    ) -> None:
        """`reached` is set once any trial has had an answer from this endpoint."""
        self.model_config = model_config
        self.ledger = ledger
        self.key = f"sk-trial-{secrets.token_hex(20)}"
        self.answered = 0
        self.over_budget: str | None = None
        self.trouble: ProviderError | None = None
        """The provider's failure on the latest request, until a later one succeeds."""
        self.last_rejection: Call | None = None
        self.waited_sec = 0.0
        """Spent waiting to retry, or for the store, which is not the agent's time."""
        self.used_tools: set[str] = set()
        self.silence_sec = 0.0
        """How long a call that was abandoned had gone without a byte."""
        self._worked: set[str] = set()
        self._budget = budget
        self._client = client
        self._reached = reached
        self._slots = asyncio.Semaphore(MAX_CALLS_AT_ONCE)
        self._handlers: set[asyncio.Task[object]] = set()
        self._turns = self._refusals = self._strikes = 0
        self._spent_usd = self._not_before = 0.0
        self._is_closed = False

    @property
    def is_over(self) -> bool:
        """Whether the agent is to be ended."""
        return bool(self.over_budget) or self._strikes >= FAILED_REQUESTS_IN_A_ROW

    @property
    def is_cut_by_run(self) -> bool:
        return bool(self.over_budget) and self.over_budget == self._budget.exhausted_reason

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        task = asyncio.current_task()
        assert task
        self._handlers.add(task)
        try:
            async with self._slots:
                return await self._answer(request)
        finally:
            self._handlers.discard(task)

    async def close(self, patience_sec: float) -> None:
        """The key is dead from here on. A reply that is nearly through gets a moment to report its usage."""
        self._is_closed = True
        if self._handlers:
            await asyncio.wait(self._handlers, timeout=patience_sec)
        for task in (left := list(self._handlers)):
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        endpoint, settings = self.model_config.endpoint, self.model_config.settings
        if self._is_closed or self.is_over:
            return refusal(401, "this trial has ended")
        route = find_route(request.path) if request.method == "POST" else None
        if not route or not endpoint.speaks(route.protocol):
            return self._refuse(request, 404, f"{request.method} {request.path[:200]} is not an inference path here")
        if not self._has_key(request):
            return self._refuse(request, 401, "the key is not this trial's")
        try:
            body = json.loads(await request.clone(client_max_size=MAX_REQUEST_BYTES).read())
        except web.HTTPRequestEntityTooLarge:
            return self._refuse(request, 413, f"a request can have at most {MAX_REQUEST_BYTES >> 20} MiB")
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            return self._refuse(request, 400, "the body is not a JSON object")
        if reason := objection(route, body, endpoint.model):
            return self._refuse(request, 400, reason, _encoded(body), str(route.model or body.get("model"))[:200])
        settle_request(route, body, settings.temperature, settings.effort)
        # What is sent is what was checked, written anew: another parser might read the original differently.
        if not route.generates:
            exchange = await self._try(route, request, _encoded(body))
            return exchange.response()
        if reason := await self._unsettled() or self._spent():
            self.over_budget = reason
            return refusal(400, reason)
        self._turns += 1
        exchange = await self._insist(route, request, _encoded(body))
        self._turns -= exchange.outcome != "ok"
        return exchange.response()

    def _has_key(self, request: web.BaseRequest) -> bool:
        given = [request.headers.get(name, "") for name in ("x-api-key", "x-goog-api-key", "authorization")]
        return any(
            each.isascii() and secrets.compare_digest(each.removeprefix("Bearer "), self.key)
            for each in (*given, request.query.get("key", ""))
        )

    async def _unsettled(self) -> str | None:
        """Learn what other nodes have spent. No call is made until that is known, and the wait is not the agent's."""
        if not self._budget.is_shared:
            return None
        done = asyncio.wrap_future(self.ledger.afterwards(self._budget.refresh))
        while not (await asyncio.wait([done], timeout=_SETTLING_SEC))[0]:
            self.waited_sec += _SETTLING_SEC
        return "what the run has spent is not known" if done.exception() else None

    def _spent(self) -> str | None:
        settings = self.model_config.settings
        if settings.max_turns is not None and self._turns >= settings.max_turns:
            return f"it used all {settings.max_turns} turns"
        if settings.max_cost_usd is not None and self._spent_usd >= settings.max_cost_usd:
            return f"it reached the trial's cap of ${settings.max_cost_usd:g}"
        return self._budget.exhausted_reason

    async def _insist(self, route: Route, request: web.BaseRequest, body: bytes) -> ProviderRequest:
        """Retry here, once. A request that follows a failed one is the harness's own retry, and gets one attempt."""
        attempts = 1 if self._strikes else ATTEMPTS
        for attempt in range(1, attempts + 1):
            if (pause := self._not_before - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            exchange = await self._try(route, request, body)
            if exchange.outcome not in PROVIDER_TROUBLE:
                break
            self.trouble = ProviderError(f"the provider failed: {_brief(exchange)}")
            if exchange.is_unreachable and not self._reached.is_set() and attempt >= ATTEMPTS_AT_A_NEW_ADDRESS:
                exchange.outcome = "denied"
            if exchange.outcome != "failed" or exchange.stream is not None or not self._hold_off(exchange, attempt):
                break
            if self._is_closed or not request.transport:
                break
        self._note(exchange)
        return exchange

    def _hold_off(self, exchange: ProviderRequest, attempt: int) -> bool:
        """Have every call of this trial wait as asked. If that is too long, give up."""
        now = time.monotonic()
        delay = retry_delay_sec(exchange.headers, exchange.detail or "", attempt if attempt < ATTEMPTS else 1)
        more = max(0, now + delay - max(now, self._not_before))
        if delay > MAX_WAIT_SEC or self.waited_sec + more > MAX_TOTAL_WAIT_SEC:
            self.trouble = ProviderError(f"{self.trouble}; another wait, of {delay:.0f} s, is past the limit")
            self._strikes = FAILED_REQUESTS_IN_A_ROW
            return False
        self.waited_sec += more
        self._not_before = max(self._not_before, now + delay)
        return True

    def _note(self, exchange: ProviderRequest) -> None:
        # Until the first answer the agent has done nothing, so it cannot be what provoked a refusal.
        is_misdirected = exchange.status in (403, 404, 405) or 300 <= (exchange.status or 0) < 400
        if not self.answered and (exchange.outcome == "denied" or is_misdirected):
            address = self.model_config.endpoint.address
            self.trouble = ProviderAccessError(f"{address} cannot be used with this key and model: {_brief(exchange)}")
            self._strikes = FAILED_REQUESTS_IN_A_ROW
        elif exchange.outcome in PROVIDER_TROUBLE:
            self._strikes += 1
        elif not self.is_over:
            self.trouble, self._strikes = None, 0
            self.last_rejection = None if exchange.outcome == "ok" else self.ledger.calls[-1]
        if exchange.outcome == "ok":
            self.answered += 1
            self._worked.add(exchange.route.path)
            self._reached.set()

    async def _try(self, route: Route, request: web.BaseRequest, body: bytes) -> ProviderRequest:
        exchange = ProviderRequest(self.model_config.endpoint, route, request, body, route.path in self._worked)
        try:
            await exchange.run(self._client)
        finally:
            self._record(exchange)
        return exchange

    def _record(self, exchange: ProviderRequest) -> None:
        endpoint, reply, received = self.model_config.endpoint, exchange.reply, exchange.received
        latency_sec = time.monotonic() - exchange.began
        cost = prices.cost_usd(endpoint, reply) if exchange.is_billable and exchange.outcome == "ok" else None
        charge = cost or 0
        if cost is None and exchange.is_billable:
            charge = prices.estimate_usd(endpoint, len(exchange.body), len(received))
        if exchange.outcome == "abandoned":
            self.silence_sec = max(self.silence_sec, time.monotonic() - exchange.heard_at)
        self._spent_usd += charge
        self._budget.charge(charge)
        self.used_tools.update([reply.used_tool] if reply.used_tool else [])
        call = Call(
            number=len(self.ledger.calls) + 1,
            started_at=exchange.started_at,
            path=exchange.route.path,
            outcome=exchange.outcome,
            detail=exchange.detail and _brief(exchange),
            status=exchange.status,
            model_asked=endpoint.model,
            model_resolved=reply.model,
            first_byte_sec=exchange.first_byte_sec and round(exchange.first_byte_sec, 4),
            latency_sec=round(latency_sec, 4),
            billable=exchange.is_billable,
            cost_usd=cost,
            charge_usd=charge,
            **dict(reply.tokens if exchange.route.generates else {}),
        )
        self.ledger.add(call, exchange.body, received)

    def _refuse(
        self, request: web.BaseRequest, status: int, reason: str, body: bytes = b"", model: str | None = None
    ) -> web.Response:
        call = Call(
            number=len(self.ledger.calls) + 1,
            started_at=datetime.now(UTC),
            path=request.path[:200],
            outcome="refused",
            detail=reason,
            status=status,
            model_asked=model,
            latency_sec=0,
        )
        self.ledger.add(call, body, b"")
        self._refusals += 1
        if self._refusals >= MAX_REFUSALS:
            self.over_budget = f"the gateway refused {MAX_REFUSALS} of its requests"
        return refusal(status, reason)


def _encoded(body: object) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


def _brief(exchange: ProviderRequest) -> str:
    return " ".join((exchange.detail or "")[:2000].split())[:500]
