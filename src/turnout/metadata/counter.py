"""A durable counter that never hands out a number twice."""

import asyncio

from turnout.errors import MetadataError
from turnout.metadata.store import ABSENT, MetadataStore, Put, Record, retry_on_conflict


class Counter:
    """Hands out rising numbers to any number of processes. The record holds the next number, in decimal.

    A number is returned only after the record has been moved past it, so a crash can skip numbers but never repeat one.
    Callers that wait together share one write.
    """

    def __init__(self, store: MetadataStore, path: str) -> None:
        self._store = store
        self._path = path
        self._lock = asyncio.Lock()
        self._waiting = 0
        self._taken = range(0)
        self._writes = 0

    async def peek(self) -> int:
        return self._number(await self._store.get(self._path))

    async def take(self, at_least: int = 0) -> int:
        self._waiting += 1
        writes_before = self._writes
        try:
            async with self._lock:
                # Numbers taken before this call began may be below one that another process has since handed out.
                if self._writes == writes_before or not self._taken or self._taken.start < at_least:
                    self._writes, self._taken = self._writes + 1, range(0)
                    _, self._taken = await self._move(at_least, self._waiting)
                number, self._taken = self._taken.start, self._taken[1:]
                return number
        finally:
            self._waiting -= 1

    async def advance(self, to: int) -> range:
        """Makes the next number at least `to`. Returns the numbers that this call skipped."""
        before, taken = await self._move(to, 0)
        return range(before, taken.start)

    async def _move(self, at_least: int, count: int) -> tuple[int, range]:
        async def attempt() -> tuple[int, range]:
            record = await self._store.get(self._path)
            before = self._number(record)
            start = max(before, at_least)
            # A lost reply stays an error: another process may have written the very same value.
            await self._store.commit(Put(self._path, b"%d" % (start + count), record.version))
            return before, range(start, start + count)

        return await retry_on_conflict(attempt)

    def _number(self, record: Record) -> int:
        if record.version != ABSENT and not record.value.isdigit():
            raise MetadataError(f"the record {self._path} is damaged: it does not hold a number")
        return int(record.value or 0)
