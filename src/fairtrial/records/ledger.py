"""The record of model calls, and what they add up to."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from fairtrial.records.base import Record, Text

Protocol = Literal["messages", "responses", "chat", "gemini"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

Outcome = Literal["ok", "refused", "rejected", "overflow", "denied", "failed", "cut", "abandoned"]
"""Answered; stopped by the gateway; turned down as a bad request, as too long, or for its key or credit; failed at
the provider, before or in the reply; or still under way when the trial ended."""
PROVIDER_TROUBLE = ("denied", "failed", "cut")
Count = Annotated[int, Field(ge=0, lt=1 << 63)]


class Tokens(Record):
    """As the provider reported them. Input includes both kinds of cached tokens, and output includes reasoning."""

    input_tokens: Count | None = None
    cache_read_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    output_tokens: Count | None = None
    reasoning_tokens: Count | None = None


class Call(Tokens):
    """One request to the provider, or one that the gateway refused. Each retry is a call of its own."""

    number: int
    started_at: datetime
    path: Text
    outcome: Outcome
    detail: Text | None = None
    status: int | None = None
    model_asked: Text | None = None
    model_resolved: Text | None = None
    first_byte_sec: float | None = None
    latency_sec: float
    billable: bool = False
    """The model was set to work on it, as far as can be told."""
    cost_usd: float | None = None
    charge_usd: float = 0
    """What it counted for against a cap: its cost, or an estimate where the provider reported no usage."""


class Usage(Tokens):
    """A sum over calls. Tokens are those reported; the cost is None unless that of every billable call is known.

    Calls are counted from a ledger, which an imported trial lacks.
    """

    calls: int | None = None
    failed_calls: int | None = None
    refused_calls: int | None = None
    unmetered_calls: int | None = None
    """Billable, with tokens that were never or only partly reported."""
    unpriced_calls: int | None = None
    cost_usd: float | None = None
    known_cost_usd: float | None = None
    """A lower bound, from the calls whose cost is known."""

    @classmethod
    def of(cls, call: Call) -> "Usage":
        return cls(
            **{name: getattr(call, name) for name in Tokens.model_fields},
            calls=call.billable and call.outcome == "ok",
            failed_calls=call.outcome in PROVIDER_TROUBLE,
            refused_calls=call.outcome == "refused",
            unmetered_calls=call.billable and (call.output_tokens is None or call.outcome != "ok"),
            unpriced_calls=call.billable and call.cost_usd is None,
            cost_usd=call.cost_usd,
            known_cost_usd=call.cost_usd,
        )

    @classmethod
    def total(cls, parts: Iterable["Usage | None"]) -> "Usage | None":
        if not (given := [each for each in parts if each]):
            return None
        columns = {name: [v for each in given if (v := getattr(each, name)) is not None] for name in cls.model_fields}
        sums = {name: round(sum(values), 10) if values else None for name, values in columns.items()}
        is_priced = all(each.cost_usd is not None or each.unpriced_calls == 0 for each in given)
        return cls.model_validate({**sums, "cost_usd": sums["known_cost_usd"] if is_priced else None})
