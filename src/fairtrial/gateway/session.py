"""Handling one trial's model calls: checking them, enforcing its limits, retrying, and recording them."""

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
from fairtrial.gateway.policy import refusal_reason
from fairtrial.gateway.protocols import Route, apply_settings, find_route
from fairtrial.gateway.provider_errors import retry_delay_sec
from fairtrial.gateway.provider_request import ProviderRequest, error_response
from fairtrial.records.ledger import PROVIDER_FAILURES, Call

MAX_REQUEST_BYTES = 64 << 20
MAX_CALLS_AT_ONCE = 8
MAX_REFUSALS = 100
ATTEMPTS = 6
ATTEMPTS_AT_A_NEW_ADDRESS = 3
"""An address that has never answered gets this many attempts in place of ATTEMPTS, since it is probably wrong."""
FAILED_REQUESTS_IN_A_ROW = 3
MAX_WAIT_SEC = 120
MAX_TOTAL_WAIT_SEC = 1800
_BUDGET_POLL_SEC = 0.25


class GatewaySession:
    """The gateway's state for one trial: its key, what it has spent, and how its calls have gone.

    Its methods run on the gateway's event loop. The trial reads its attributes to learn how the agent ended.
    """

    def __init__(
        self,
        model_config: ModelConfig,
        ledger: Ledger,
        budget: CostBudget,
        client: aiohttp.ClientSession,
        reached: threading.Event,
    ) -> None:
        """`reached` is shared between trials. It is set once any of them has had an answer from this endpoint."""
        self.model_config = model_config
        self.ledger = ledger
        self.key = f"sk-trial-{secrets.token_hex(20)}"
        self.answered = 0
        """The number of calls that the model answered."""
        self.over_budget: str | None = None
        """Which limit the trial has reached, if any, as a message for the user."""
        self.provider_error: ProviderError | None = None
        """The provider's failure on the latest request. It is cleared when a later request does not fail."""
        self.last_rejection: Call | None = None
        """The latest call, if the provider turned it down as a bad request or as too long."""
        self.waited_sec = 0.0
        """The time spent waiting to retry, or for the store. It does not count against the agent's time limit."""
        self.used_tools: set[str] = set()
        """The tools that the provider's replies show it ran on its own servers, such as web search."""
        self.silence_sec = 0.0
        """The longest wait for the provider's next byte that any call was in when it was abandoned."""
        self._working_paths: set[str] = set()
        self._budget = budget
        self._client = client
        self._reached = reached
        self._slots = asyncio.Semaphore(MAX_CALLS_AT_ONCE)
        self._handlers: set[asyncio.Task[object]] = set()
        self._turns = self._refusals = self._failures_in_a_row = 0
        self._spent_usd = self._not_before = 0.0
        self._is_closed = False

    @property
    def is_over(self) -> bool:
        """Whether the agent must be stopped, because it reached a limit or the provider keeps failing."""
        return bool(self.over_budget) or self._failures_in_a_row >= FAILED_REQUESTS_IN_A_ROW

    @property
    def is_stopped_by_run_cap(self) -> bool:
        """Whether it was the whole run's cost cap that stopped the agent, and not a limit of this trial's."""
        return bool(self.over_budget) and self.over_budget == self._budget.exhausted_reason

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Answer one HTTP request from the agent. Requests beyond MAX_CALLS_AT_ONCE wait their turn."""
        task = asyncio.current_task()
        assert task
        self._handlers.add(task)
        try:
            async with self._slots:
                return await self._answer(request)
        finally:
            self._handlers.discard(task)

    async def close(self, grace_sec: float) -> None:
        """Refuse all new requests, and cancel those under way after `grace_sec`.

        The wait lets a reply that is nearly complete report its usage.
        """
        self._is_closed = True
        if self._handlers:
            await asyncio.wait(self._handlers, timeout=grace_sec)
        unfinished = list(self._handlers)
        for task in unfinished:
            task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        endpoint = self.model_config.endpoint
        settings = self.model_config.settings
        if self._is_closed or self.is_over:
            return error_response(401, "this trial has ended")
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
        reason = refusal_reason(route, body, endpoint.model)
        if reason:
            return self._refuse(request, 400, reason, _encode_json(body), str(route.model or body.get("model"))[:200])
        apply_settings(route, body, settings.temperature, settings.effort)
        # The checked body is encoded again and sent, since the provider might parse the original bytes differently.
        if not route.generates:
            upstream = await self._send_once(route, request, _encode_json(body))
            return upstream.response()
        reason = await self._refresh_shared_budget() or self._limit_reached()
        if reason:
            self.over_budget = reason
            return error_response(400, reason)
        # The turn is counted before the call, so that calls made at the same time cannot pass the limit together.
        self._turns += 1
        upstream = await self._send_with_retries(route, request, _encode_json(body))
        if upstream.outcome != "ok":
            self._turns -= 1
        return upstream.response()

    def _has_key(self, request: web.BaseRequest) -> bool:
        """Return whether a request has this trial's key in any of the places where the four protocols put one."""
        candidates = [request.headers.get(name, "") for name in ("x-api-key", "x-goog-api-key", "authorization")]
        candidates.append(request.query.get("key", ""))
        return any(
            value.isascii() and secrets.compare_digest(value.removeprefix("Bearer "), self.key) for value in candidates
        )

    async def _refresh_shared_budget(self) -> str | None:
        """Read what other nodes of a cluster have spent. If that fails, return why the call must not be made.

        The wait does not count against the agent's time limit.
        """
        if not self._budget.is_shared:
            return None
        refresh = asyncio.wrap_future(self.ledger.run_after_writes(self._budget.refresh))
        while True:
            finished, _ = await asyncio.wait([refresh], timeout=_BUDGET_POLL_SEC)
            if finished:
                break
            self.waited_sec += _BUDGET_POLL_SEC
        if refresh.exception():
            return "what the run has spent is not known"
        return None

    def _limit_reached(self) -> str | None:
        """Return a message if the trial has used up its turns or its money, or the run its money."""
        settings = self.model_config.settings
        if settings.max_turns is not None and self._turns >= settings.max_turns:
            return f"it used all {settings.max_turns} turns"
        if settings.max_cost_usd is not None and self._spent_usd >= settings.max_cost_usd:
            return f"it reached the trial's cap of ${settings.max_cost_usd:g}"
        return self._budget.exhausted_reason

    async def _send_with_retries(self, route: Route, request: web.BaseRequest, body: bytes) -> ProviderRequest:
        """Send a request, retry it while the provider fails, and return the last attempt.

        A request that follows a failed one is the harness's own retry. It gets a single attempt, so that our retries
        and the harness's do not multiply.
        """
        attempts = 1 if self._failures_in_a_row else ATTEMPTS
        for attempt in range(1, attempts + 1):
            pause = self._not_before - time.monotonic()
            if pause > 0:
                await asyncio.sleep(pause)
            upstream = await self._send_once(route, request, body)
            if upstream.outcome not in PROVIDER_FAILURES:
                break
            self.provider_error = ProviderError(f"the provider failed: {_short_detail(upstream)}")
            if upstream.is_unreachable and not self._reached.is_set() and attempt >= ATTEMPTS_AT_A_NEW_ADDRESS:
                upstream.outcome = "denied"
            can_retry = upstream.outcome == "failed" and upstream.stream is None
            if not can_retry or not self._schedule_retry(upstream, attempt):
                break
            if self._is_closed or not request.transport:
                break
        self._update_health(upstream)
        return upstream

    def _schedule_retry(self, upstream: ProviderRequest, attempt: int) -> bool:
        """Make all of this trial's calls wait as long as the provider asked, and return True.

        If that would pass a limit on waiting, end the trial and return False.
        """
        now = time.monotonic()
        delay = retry_delay_sec(upstream.headers, upstream.detail or "", attempt if attempt < ATTEMPTS else 1)
        added_sec = max(0, now + delay - max(now, self._not_before))
        if delay > MAX_WAIT_SEC or self.waited_sec + added_sec > MAX_TOTAL_WAIT_SEC:
            self.provider_error = ProviderError(
                f"{self.provider_error}; another wait, of {delay:.0f} s, is past the limit"
            )
            self._failures_in_a_row = FAILED_REQUESTS_IN_A_ROW
            return False
        self.waited_sec += added_sec
        self._not_before = max(self._not_before, now + delay)
        return True

    def _update_health(self, upstream: ProviderRequest) -> None:
        """Update the counts of answers and failures, which decide whether the trial goes on, after a request."""
        # Before its first answer the agent has done nothing, so a denial then means a wrong key, model or address.
        is_misdirected = upstream.status in (403, 404, 405) or 300 <= (upstream.status or 0) < 400
        if not self.answered and (upstream.outcome == "denied" or is_misdirected):
            address = self.model_config.endpoint.address
            self.provider_error = ProviderAccessError(
                f"{address} cannot be used with this key and model: {_short_detail(upstream)}"
            )
            self._failures_in_a_row = FAILED_REQUESTS_IN_A_ROW
        elif upstream.outcome in PROVIDER_FAILURES:
            self._failures_in_a_row += 1
        elif not self.is_over:
            self.provider_error = None
            self._failures_in_a_row = 0
            self.last_rejection = None if upstream.outcome == "ok" else self.ledger.calls[-1]
        if upstream.outcome == "ok":
            self.answered += 1
            self._working_paths.add(upstream.route.path)
            self._reached.set()

    async def _send_once(self, route: Route, request: web.BaseRequest, body: bytes) -> ProviderRequest:
        """Make one attempt at a request, and record it even if it is cancelled."""
        upstream = ProviderRequest(self.model_config.endpoint, route, request, body, route.path in self._working_paths)
        try:
            await upstream.run(self._client)
        finally:
            self._record(upstream)
        return upstream

    def _record(self, upstream: ProviderRequest) -> None:
        """Charge an attempt to the budgets, at an estimate if its cost is not known, and add it to the ledger."""
        endpoint = self.model_config.endpoint
        reply = upstream.reply
        received = upstream.received
        latency_sec = time.monotonic() - upstream.began
        cost = prices.cost_usd(endpoint, reply) if upstream.is_billable and upstream.outcome == "ok" else None
        charge = cost or 0
        if cost is None and upstream.is_billable:
            charge = prices.estimate_usd(endpoint, len(upstream.body), len(received))
        if upstream.outcome == "abandoned":
            self.silence_sec = max(self.silence_sec, time.monotonic() - upstream.last_byte_at)
        self._spent_usd += charge
        self._budget.charge(charge)
        if reply.used_tool:
            self.used_tools.add(reply.used_tool)
        first_byte_sec = upstream.first_byte_sec
        if first_byte_sec is not None:
            first_byte_sec = round(first_byte_sec, 4)
        call = Call(
            number=len(self.ledger.calls) + 1,
            started_at=upstream.started_at,
            path=upstream.route.path,
            outcome=upstream.outcome,
            detail=None if upstream.detail is None else _short_detail(upstream),
            status=upstream.status,
            model_asked=endpoint.model,
            model_resolved=reply.model,
            first_byte_sec=first_byte_sec,
            latency_sec=round(latency_sec, 4),
            billable=upstream.is_billable,
            cost_usd=cost,
            charge_usd=charge,
            **dict(reply.tokens if upstream.route.generates else {}),
        )
        self.ledger.add(call, upstream.body, received)

    def _refuse(
        self, request: web.BaseRequest, status: int, reason: str, body: bytes = b"", model: str | None = None
    ) -> web.Response:
        """Record a request that the gateway will not send on, and return the error for the agent."""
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
        return error_response(status, reason)


def _encode_json(body: object) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


def _short_detail(upstream: ProviderRequest) -> str:
    """Return the start of an attempt's error text, on one line."""
    return " ".join((upstream.detail or "")[:2000].split())[:500]
