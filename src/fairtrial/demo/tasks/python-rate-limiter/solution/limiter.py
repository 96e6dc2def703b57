"""Rate limiting for the public API."""

import time


class TokenBucket:
    """Allows bursts of `capacity` requests, and `rate` requests a second after that."""

    def __init__(self, capacity, rate, clock=time.monotonic):
        self.capacity = capacity
        self.rate = rate
        self.clock = clock
        self.tokens = capacity
        self.updated = clock()

    def allow(self, cost=1):
        now = self.clock()
        self.tokens = min(self.capacity, self.tokens + (now - self.updated) * self.rate)
        self.updated = now
        allowed = self.tokens >= cost
        if allowed:
            self.tokens -= cost
        return allowed
