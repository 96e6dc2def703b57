"""An estimated rate with its confidence interval."""

from fairtrial.records.base import Record


class Rate(Record):
    """An estimate with its 95% confidence interval. All three fields are None if nothing was measured."""

    rate: float | None = None
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        if self.rate is None:
            return "not measured"
        return f"{self.rate:.1%} ({self.low:.1%} to {self.high:.1%})"
