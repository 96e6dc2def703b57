"""List prices, from the table that genai-prices ships. Nothing is fetched."""

from contextlib import suppress
from functools import lru_cache

import genai_prices

from fairtrial.gateway.providers import Endpoint
from fairtrial.gateway.replies import Reply
from fairtrial.records.ledger import Tokens

_PRICE_LISTS = {"xai": "x-ai"}


def has_price(endpoint: Endpoint) -> bool:
    return _listing(endpoint.provider, endpoint.model, bool(endpoint.base_url)) is not None


def cost_usd(endpoint: Endpoint, reply: Reply) -> float | None:
    """At the price of the model that answered, or failing that of the one that was asked for."""
    tokens = reply.tokens
    if endpoint.provider == "openrouter" and reply.stated_cost is not None:
        return reply.stated_cost
    if tokens.input_tokens is None or tokens.output_tokens is None:
        return None
    usage = genai_prices.Usage(
        **tokens.model_dump(exclude={"reasoning_tokens"}), cache_write_1h_tokens=reply.hour_cache_tokens
    )
    for model in filter(None, (reply.model, endpoint.model)):
        if listing := _listing(endpoint.provider, model, bool(endpoint.base_url)):
            with suppress(ValueError):  # Counts that contradict one another.
                return float(listing.model.calc_price(usage, listing.provider).total_price)
    return None


def estimate_usd(endpoint: Endpoint, sent_bytes: int, received_bytes: int) -> float:
    """For a cap only, so that a call with no usage is not free. It errs high: three bytes a token, nothing cached."""
    tokens = Tokens(input_tokens=sent_bytes // 3, output_tokens=min(received_bytes // 3, 32_000))
    return cost_usd(endpoint, Reply(tokens=tokens)) or 0


@lru_cache(256)
def _listing(provider: str, model: str, is_proxied: bool) -> genai_prices.types.PriceCalculation | None:
    """A proxy may serve any maker's model."""
    for price_list in (_PRICE_LISTS.get(provider, provider), *[None] * is_proxied):
        with suppress(LookupError):
            found = genai_prices.calc_price(genai_prices.Usage(input_tokens=1000), model, provider_id=price_list)
            return found if found.total_price or model.endswith(":free") else None
    return None
