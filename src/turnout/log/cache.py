"""Entries in memory, under one bound in bytes for all topics."""

from bisect import bisect_right
from collections import OrderedDict
from typing import Final

from turnout.kernels.entry_range import EntryRange

_JOINED_BYTES: Final = 16 * 1024
"""Ranges are joined up to this size. That copies them, but a reader then takes many entries in each step."""
_RUN_OVERHEAD_BYTES: Final = 500
_SHRINK_STEP_BYTES: Final = 2**20


class CachedRange:
    """Consecutive entries of one ledger, with their headers read. One that is in a cache may grow at its end."""

    __slots__ = ("cost_bytes", "end", "entries", "first_entry", "ledger_id", "start")

    def __init__(self, start: int, ledger_id: int, first_entry: int, entries: EntryRange) -> None:
        self.start = start
        self.end = start + entries.length
        self.ledger_id = ledger_id
        self.first_entry = first_entry
        self.entries = entries
        self.cost_bytes = 0


class CacheBudget:
    """The one bound on all topics' caches: Pulsar's `RangeEntryCacheManagerImpl`. It evicts the oldest range of any
    topic.
    """

    def __init__(self, capacity_bytes: int) -> None:
        self.capacity_bytes = capacity_bytes
        self.used_bytes = 0
        self.runs: OrderedDict[CachedRange, EntryCache] = OrderedDict()

    def shrink_toward(self, capacity_bytes: int) -> None:
        """Takes one short step, or grows at once. Evicting all in one go would hold up the event loop."""
        self.capacity_bytes = max(capacity_bytes, self.used_bytes - _SHRINK_STEP_BYTES)
        self._evict_excess()

    def charge(self, run: CachedRange, cost_bytes: int) -> None:
        run.cost_bytes += cost_bytes
        self.used_bytes += cost_bytes
        if self.used_bytes > self.capacity_bytes:
            self._evict_excess()

    def _evict_excess(self) -> None:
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

    def add(self, run: CachedRange) -> None:
        entries = run.entries.compact()
        cost = len(entries.data) + len(entries.rows)
        at = bisect_right(self._starts, run.start)
        if at:
            before = self._runs[at - 1]
            if before.start == run.start:
                return
            is_next = before.end == run.start and before.ledger_id == run.ledger_id
            if is_next and before.cost_bytes + cost <= _JOINED_BYTES:
                before.entries, before.end = before.entries.followed_by(entries), run.end
                self._budget.charge(before, cost)
                return
        own = CachedRange(run.start, run.ledger_id, run.first_entry, entries)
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
