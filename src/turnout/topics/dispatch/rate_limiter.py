"""What policies say about how much a subscription is sent, and when."""

import math
from dataclasses import dataclass
from typing import Final

from turnout.model.policy_table import DispatchRate, Policies
from turnout.runtime import randomness
from turnout.runtime.rates import Meter, TokenBucket

_LONGEST_WAIT_S: Final = 0.5
"""A rate may be raised meanwhile."""


class RateLimit:
    """A dispatch rate. One that is relative to the publish rate gets back whatever is published."""

    def __init__(self, published: Meter) -> None:
        self.bucket = TokenBucket()
        self._published = published
        self._credited: tuple[int, int] | None = None

    def set(self, rate: DispatchRate) -> None:
        self.bucket.set(rate.messages, rate.size_bytes, rate.period_s)
        self._credited = (self._published.messages, self._published.bytes) if rate.is_relative else None

    def room(self) -> tuple[float, float]:
        if credited := self._credited:
            self._credited = (self._published.messages, self._published.bytes)
            self.bucket.spend(credited[0] - self._credited[0], credited[1] - self._credited[1])
        return self.bucket.room()


@dataclass
class DispatchRateLimiter:
    """The limits on what one subscription is sent. Its rates are Pulsar's `DispatchRateLimiter`s."""

    rates: tuple[RateLimit, ...] = ()
    """Those that set a limit: the topic's, which its subscriptions share, and the subscription's own."""
    max_unacked: int = 0
    honours_delays: bool = True
    _own: RateLimit | None = None

    def follow(self, policies: Policies, of_topic: RateLimit, published: Meter) -> None:
        self._own = self._own or RateLimit(published)
        of_topic.set(policies.dispatch_rate)
        self._own.set(policies.subscription_rate)
        self.rates = tuple(rate for rate in (of_topic, self._own) if rate.bucket.is_limited)
        self.max_unacked, self.honours_delays = policies.max_unacked_per_subscription, policies.delays.active

    def room(self) -> tuple[float, float]:
        rooms = [(math.inf, math.inf), *(rate.room() for rate in self.rates)]
        return min(messages for messages, _ in rooms), min(size for _, size in rooms)

    def wait_s(self) -> float:
        # Subscriptions that wait for one bucket would otherwise always wake in one order, and the first take all.
        wait_s = min(_LONGEST_WAIT_S, max(rate.bucket.wait_s() for rate in self.rates))
        return wait_s * randomness.random().uniform(1, 1.3)

    def spend(self, messages: int, size_bytes: int) -> None:
        for rate in self.rates:
            rate.bucket.spend(messages, size_bytes)
