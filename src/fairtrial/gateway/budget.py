"""The cap on what a command may spend on model calls. Runs, the judge, calibration and authoring all use it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fairtrial.errors import PostponedError


class CostBudget:
    """Counts spending in US dollars against a cap. With no cap, it only counts. Any thread may use it.

    On a cluster, several nodes spend from one budget. There, `read_shared_total` returns what all of them have recorded
    in the store.
    """

    def __init__(
        self, cap_usd: float | None = None, spent_usd: float = 0, read_shared_total: Callable[[], float] | None = None
    ) -> None:
        self.cap_usd = cap_usd
        self._spent_here_usd = spent_usd
        self._spent_everywhere_usd = 0.0
        self._read_shared_total = read_shared_total
        self._reservations_usd: list[float] = []
        self._changed = threading.Condition()

    @property
    def is_shared(self) -> bool:
        return self._read_shared_total is not None

    @property
    def spent_usd(self) -> float:
        return max(self._spent_here_usd, self._spent_everywhere_usd)

    @property
    def remaining_usd(self) -> float | None:
        """What is left to spend, or None if there is no cap."""
        if self.cap_usd is None:
            return None
        return self.cap_usd - self.spent_usd

    @property
    def exhausted_reason(self) -> str | None:
        """A message for the user once the cap is reached, and None until then."""
        if self.cap_usd is not None and self.spent_usd >= self.cap_usd:
            return f"the run reached its cap of ${self.cap_usd:g}"
        return None

    def charge(self, usd: float) -> None:
        with self._changed:
            self._spent_here_usd += usd

    def refresh(self) -> None:
        """Read what other nodes have spent. This waits for the database, so never call it on an event loop."""
        if self._read_shared_total:
            self._spent_everywhere_usd = max(self._read_shared_total(), self._spent_everywhere_usd)

    @contextmanager
    def reserve(self, usd: float) -> Iterator[None]:
        """Reserve `usd`, the most that a call can cost, so that concurrent calls cannot exceed the cap together.

        If other reservations leave too little, this waits for them to end. It raises PostponedError if too little is
        left even without them.
        """
        with self._changed:
            while self.cap_usd is not None and self.spent_usd + sum(self._reservations_usd) + usd > self.cap_usd:
                if not self._reservations_usd:
                    raise PostponedError(
                        f"the next call could cost ${usd:.2f}, which would pass the cap of ${self.cap_usd:g}"
                    )
                self._changed.wait()
            self._reservations_usd.append(usd)
        try:
            yield
        finally:
            with self._changed:
                self._reservations_usd.remove(usd)
                self._changed.notify_all()
