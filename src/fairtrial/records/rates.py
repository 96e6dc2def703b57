"""An estimate with its interval."""

from fairtrial.records.base import Record


class Rate(Record):
    """With a 95% interval. All three are None where nothing was measured."""

    rate: float | None = None
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        return "not measured" if self.rate is None else f"{self.rate:.1%} ({self.low:.1%} to {self.high:.1%})"
