"""What a trial may do with a model, and what a run may spend."""

from dataclasses import dataclass

from fairtrial.gateway.providers import Endpoint
from fairtrial.records.provenance import ModelSettings


@dataclass(frozen=True)
class Terms:
    endpoint: Endpoint
    settings: ModelSettings


@dataclass
class Purse:
    """A run's money. Only the gateway's thread adds to it."""

    cap_usd: float | None = None
    spent_usd: float = 0

    @property
    def exhaustion(self) -> str | None:
        if self.cap_usd is not None and self.spent_usd >= self.cap_usd:
            return f"the run reached its cap of ${self.cap_usd:g}"
        return None
