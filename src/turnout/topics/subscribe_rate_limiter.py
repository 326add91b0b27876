"""Limits how often one consumer may subscribe to a topic, which slows a client that reconnects in a loop. No I/O."""

from typing import Final

from turnout.errors import NotAllowed
from turnout.model.policy_table import SubscribeRate
from turnout.plurals import counted
from turnout.runtime.rates import TokenBucket
from turnout.topics.consumer import ConsumerOptions

_REMEMBERED: Final = 10_000


class SubscribeRateLimiter:
    """As in Pulsar, a consumer is known by its host, its name and its id. Those that came last are remembered."""

    def __init__(self) -> None:
        self._buckets: dict[tuple[str, str, int], TokenBucket] = {}

    def check(self, rate: SubscribeRate, host: str, options: ConsumerOptions) -> None:
        if min(rate.count, rate.period_s) <= 0:
            self._buckets.clear()
            return
        key = (host, options.name[:200], options.id)
        bucket = self._buckets[key] = self._buckets.pop(key, TokenBucket())
        if len(self._buckets) > _REMEMBERED:
            del self._buckets[next(iter(self._buckets))]
        bucket.set(rate.count, 0, rate.period_s)
        if bucket.wait_s():
            raise NotAllowed(
                "Subscribe limited by subscribe rate limit per consumer: it may subscribe "
                f"{counted(rate.count, 'time')} in {rate.period_s} s. Wait, or raise the subscribeRate policy"
            )
        bucket.spend(1, 0)
