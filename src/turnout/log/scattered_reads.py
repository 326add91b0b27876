"""Reads entries that lie far apart, such as delayed or redelivered ones, without all that is between them."""

from itertools import islice
from typing import Final

from pyroaring import BitMap64

from turnout.errors import StorageError, TurnoutError
from turnout.log.cache import CachedRange
from turnout.log.topic_log import READ_BYTES, TopicLog
from turnout.runtime.tasks import for_each

_MAX_ENTRIES: Final = 1000
_MAX_SPANS: Final = 64
_AT_ONCE: Final = 8
_NEAR_BYTES: Final = 2048
"""Entries with no more than this between them are read together."""
_MAX_KEPT_BYTES: Final = 4 * READ_BYTES


class ScatteredReads:
    """One subscription's. It keeps entries while they are wanted, outside the cache, since no one else needs them."""

    def __init__(self, log: TopicLog) -> None:
        self._log = log
        self._kept: dict[int, CachedRange] = {}

    def find(self, offset: int) -> CachedRange | None:
        return self._kept.get(offset)

    def clear(self) -> None:
        self._kept.clear()

    def plan(self, wanted: BitMap64) -> list[list[int]]:
        """Groups the lowest of the wanted offsets into spans, of about as many bytes in all as one ordinary read."""
        self._kept = {offset: run for offset, run in self._kept.items() if offset in wanted}
        if sum(len(run.entries[offset - run.start]) for offset, run in self._kept.items()) > _MAX_KEPT_BYTES:
            self._kept.clear()
        spans: list[list[int]] = []
        size_bytes = 0
        for offset in islice(wanted, _MAX_ENTRIES):
            if offset in self._kept:  # Those before it have come in front of an earlier read, which is still unused.
                break
            if self._log.cache.find(offset):
                continue
            ledger = self._log.index.ledger_at(offset)
            entry_bytes = ledger.size_bytes // max(1, ledger.entries)
            if spans and spans[-1][0] >= ledger.base and (offset - spans[-1][-1] - 1) * entry_bytes <= _NEAR_BYTES:
                size_bytes += (offset - spans[-1][-1]) * entry_bytes
                spans[-1].append(offset)
            else:
                size_bytes += entry_bytes
                spans.append([offset])
            if size_bytes >= READ_BYTES or len(spans) >= _MAX_SPANS:
                break
        return spans

    async def read(self, spans: list[list[int]]) -> None:
        """Fails only if the first span cannot be read. The others are read again when their turn comes."""

        async def read_one(span: list[int]) -> None:
            try:
                run = await self._read_span(span[0], span[-1])
            except TurnoutError:
                if span is spans[0]:
                    raise
            else:
                self._kept.update((offset, run) for offset in span if offset < run.end)

        await for_each(spans, read_one, _AT_ONCE)

    async def _read_span(self, first: int, last: int) -> CachedRange:
        ledger = self._log.index.ledger_at(first)
        if first < ledger.base:
            raise StorageError(f"an entry of {self._log.topic} was dropped while it was being read")
        entries = await self._log.reader.read(ledger, first - ledger.base, last - ledger.base, READ_BYTES)
        return CachedRange(first, ledger.id, first - ledger.base, entries)
