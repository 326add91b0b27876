"""A durable counter that never hands out a number twice."""

import asyncio

from turnout.metadata.store import ABSENT, MetadataStore, Put, VersionConflict


class Counter:
    """The record holds the next number, in decimal. Callers that come together share one write."""

    def __init__(self, store: MetadataStore, path: str) -> None:
        self._store = store
        self._path = path
        self._lock = asyncio.Lock()
        self._waiting = 0
        self._taken = range(0)

    async def peek(self) -> int:
        record = await self._store.get(self._path)
        return 0 if record.version == ABSENT else int(record.value)

    async def take(self, at_least: int = 0) -> int:
        self._waiting += 1
        try:
            async with self._lock:
                if not self._taken or self._taken.start < at_least:
                    _, self._taken = await self._move(at_least, self._waiting)
                number, self._taken = self._taken.start, self._taken[1:]
                return number
        finally:
            self._waiting -= 1
            if not self._waiting:
                self._taken = range(0)  # Kept for later, these would come after higher numbers from other processes.

    async def advance(self, to: int) -> range:
        """Makes the next number at least `to`. Returns the numbers that this call skipped."""
        before, taken = await self._move(to, 0)
        return range(before, taken.start)

    async def _move(self, at_least: int, count: int) -> tuple[int, range]:
        while True:
            record = await self._store.get(self._path)
            before = 0 if record.version == ABSENT else int(record.value)
            start = max(before, at_least)
            try:
                # A lost reply stays an error: another process may have written the very same value.
                await self._store.commit(Put(self._path, b"%d" % (start + count), record.version))
            except VersionConflict:
                continue
            return before, range(start, start + count)
