"""Latencies in the two shapes that Pulsar reports and that Prometheus's client library lacks.

Neither needs a timer. Time is cut into periods, and a period is put aside by the first call that comes after its end.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import Final, NamedTuple

_QUANTILE_PERIOD_S: Final = 60.0
_QUANTILE_BOUNDS_S: Final = tuple(1e-6 * 1.05**step for step in range(440))
"""From a microsecond to half an hour, each 5% above the one before."""


class BucketCounts(NamedTuple):
    counts: Sequence[int]
    """One for each bound, and a last one for what exceeded them all. A latency is counted in one bucket only."""
    sum_s: float


class LatencyBuckets:
    """Counts latencies by period, like Pulsar's `StatsBuckets`. It holds the present period and the one before."""

    __slots__ = ("_bounds_s", "_counts", "_ends_s", "_last", "_period_s", "_sum_s")

    def __init__(self, bounds_s: Sequence[float], period_s: float) -> None:
        self._bounds_s = bounds_s
        self._period_s = period_s
        self._ends_s = -math.inf
        self._counts: list[int] = []
        """Empty until the period's first latency, so that an idle topic holds no list."""
        self._sum_s = 0.0
        self._last: BucketCounts | None = None

    def add(self, now_s: float, latency_s: float, count: int) -> None:
        if now_s >= self._ends_s:
            self._begin_period(now_s)
        if not self._counts:
            self._counts = [0] * (len(self._bounds_s) + 1)
        self._counts[bisect_left(self._bounds_s, latency_s)] += count
        self._sum_s += latency_s * count

    def last_period(self, now_s: float) -> BucketCounts | None:
        """The latest period that has ended, or None if nothing was counted in it."""
        if now_s >= self._ends_s:
            self._begin_period(now_s)
        return self._last

    def recent_counts(self, now_s: float) -> list[int]:
        """Over the last period and the present one. The list is empty if nothing was counted in either."""
        last = self.last_period(now_s)
        return [sum(each) for each in zip(*filter(None, (last and last.counts, self._counts)), strict=True)]

    def _begin_period(self, now_s: float) -> None:
        is_next = now_s < self._ends_s + self._period_s
        self._last = BucketCounts(self._counts, self._sum_s) if is_next and self._counts else None
        self._counts, self._sum_s = [], 0.0
        self._ends_s = (now_s // self._period_s + 1) * self._period_s


class LatencySummary:
    """A count and a sum that only rise, and the quantiles of the last one to two minutes: Pulsar's `Summary`."""

    def __init__(self) -> None:
        self.count, self.sum_s = 0, 0.0
        self._buckets = LatencyBuckets(_QUANTILE_BOUNDS_S, _QUANTILE_PERIOD_S)

    def add(self, now_s: float, latency_s: float, count: int) -> None:
        self.count += count
        self.sum_s += latency_s * count
        self._buckets.add(now_s, latency_s, count)

    def quantiles_s(self, now_s: float, quantiles: Sequence[float]) -> list[float]:
        """Each is at most 5% too high. They are NaN if there was no latency of late."""
        ranks, bounds_s = list(accumulate(self._buckets.recent_counts(now_s))), (*_QUANTILE_BOUNDS_S, math.inf)
        return [bounds_s[bisect_left(ranks, max(1, each * ranks[-1]))] if ranks else math.nan for each in quantiles]
