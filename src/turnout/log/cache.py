"""Entries in memory, under one bound in bytes for all topics."""

from bisect import bisect_right
from collections import OrderedDict
from dataclasses import dataclass
from typing import Final

_RUN_BYTES: Final = 256 * 1024
_ENTRY_OVERHEAD_BYTES: Final = 48
_RUN_OVERHEAD_BYTES: Final = 400


@dataclass(slots=True, eq=False)
class CachedRange:
    """Consecutive entries of one ledger."""

    start: int
    ledger_id: int
    first_entry: int
    entries: list[bytes]
    cost_bytes: int = 0

    @property
    def end(self) -> int:
        return self.start + len(self.entries)


class CacheBudget:
    """The one bound on all topics' caches: Pulsar's `RangeEntryCacheManagerImpl`. It evicts the oldest range of any
    topic.
    """

    def __init__(self, capacity_bytes: int) -> None:
        self.capacity_bytes = capacity_bytes
        self.used_bytes = 0
        self.runs: OrderedDict[CachedRange, EntryCache] = OrderedDict()

    def charge(self, run: CachedRange, cost_bytes: int) -> None:
        run.cost_bytes += cost_bytes
        self.used_bytes += cost_bytes
        while self.used_bytes > self.capacity_bytes:
            oldest, cache = next(iter(self.runs.items()))
            cache.evict(oldest)


class EntryCache:
    """One topic's cached ranges, in the order of their offsets: Pulsar's `RangeEntryCacheImpl`."""

    def __init__(self, budget: CacheBudget) -> None:
        self._budget = budget
        self._starts: list[int] = []
        self._runs: list[CachedRange] = []

    def find(self, offset: int) -> CachedRange | None:
        at = bisect_right(self._starts, offset) - 1
        return self._runs[at] if at >= 0 and offset < self._runs[at].end else None

    def next_start(self, offset: int) -> int | None:
        at = bisect_right(self._starts, offset)
        return self._starts[at] if at < len(self._starts) else None

    def add(self, run: CachedRange, size_bytes: int) -> None:
        cost = size_bytes + _ENTRY_OVERHEAD_BYTES * len(run.entries)
        at = bisect_right(self._starts, run.start)
        if at:
            before = self._runs[at - 1]
            if before.start == run.start:
                return
            if before.end == run.start and before.ledger_id == run.ledger_id and before.cost_bytes < _RUN_BYTES:
                before.entries += run.entries
                self._budget.charge(before, cost)
                return
        own = CachedRange(run.start, run.ledger_id, run.first_entry, list(run.entries))
        self._starts.insert(at, own.start)
        self._runs.insert(at, own)
        self._budget.runs[own] = self
        self._budget.charge(own, cost + _RUN_OVERHEAD_BYTES)

    def evict(self, run: CachedRange) -> None:
        at = bisect_right(self._starts, run.start) - 1
        del self._starts[at], self._runs[at], self._budget.runs[run]
        self._budget.used_bytes -= run.cost_bytes

    def drop_below(self, offset: int) -> None:
        while self._runs and self._runs[0].end <= offset:
            self.evict(self._runs[0])
