"""What a trial may do with a model, and what a run may spend."""

from collections.abc import Callable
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
    shared_total: Callable[[], float] | None = None
    """Where other nodes spend from it too: what all have recorded. It blocks, so it is asked off the gateway's loop."""
    recorded_usd: float = 0

    def settle(self) -> None:
        if self.shared_total:
            self.recorded_usd = max(self.shared_total(), self.recorded_usd)

    @property
    def exhaustion(self) -> str | None:
        if self.cap_usd is not None and max(self.spent_usd, self.recorded_usd) >= self.cap_usd:
            return f"the run reached its cap of ${self.cap_usd:g}"
        return None
