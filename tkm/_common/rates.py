"""Limits how often something happens."""

import time


class TokenBucket:
    def __init__(self, per_second: float, burst: int) -> None:
        self._rate, self._burst = per_second, burst
        self._tokens, self._counted_at = float(burst), time.monotonic()

    def take(self, cost: float = 1) -> float:
        """Takes `cost` tokens and returns 0, or else returns the seconds until there are that many."""
        now = time.monotonic()
        self._tokens, self._counted_at = min(self._tokens + (now - self._counted_at) * self._rate, self._burst), now
        if self._tokens < cost:
            return (cost - self._tokens) / self._rate
        self._tokens -= cost
        return 0

    def give_back(self) -> None:
        self._tokens += 1
