"""Holds appends back to a topic's publish rate.

Their receipts wait with them, which slows the producer. Its connection is still read, so other topics on it flow on.
"""

import asyncio
from collections import deque
from collections.abc import Callable

from turnout.kernels import core
from turnout.kernels.entry_range import EntryRange
from turnout.kernels.rows import NO_LIMIT
from turnout.log.cache import CachedRange
from turnout.runtime.rates import TokenBucket

Stored = Callable[[CachedRange], None]
"""Told of entries that are durable. An append may be told in parts."""


class PublishRateLimiter:
    """Pulsar's `PublishRateLimiter`, but it queues appends where that one stops reading connections. Their order is
    kept.
    """

    def __init__(self, write: Callable[[EntryRange, Stored], None]) -> None:
        self._write = write
        self._bucket = TokenBucket()
        self._waiting: deque[tuple[EntryRange, Stored]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self.times_limited = 0

    @property
    def is_holding(self) -> bool:
        return bool(self._waiting)

    def set_rate(self, messages: int, size_bytes: int) -> None:
        self._bucket.set(messages, size_bytes)
        self._release()

    def append(self, entries: EntryRange, stored: Stored) -> None:
        if not (self._bucket.is_limited or self._waiting):
            self._write(entries, stored)
            return
        self._waiting.append((entries, stored))
        if not self._timer:
            self._release()
            self.times_limited += bool(self._waiting)

    def release_all(self) -> None:
        """A move must not wait for a rate."""
        while self._waiting:
            self._write(*self._waiting.popleft())
        self._release()  # Ends the timer, behind which the flush's own marker would wait.

    def clear(self) -> None:
        self._waiting.clear()

    def _release(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._waiting:
            entries, stored = self._waiting[0]
            room_messages, room_bytes = (int(min(room, NO_LIMIT)) for room in self._bucket.room())
            count, messages, size_bytes = core.measure(entries.rows, 0, len(entries), 0, 0, room_messages, room_bytes)
            self._bucket.spend(messages, size_bytes)
            if count == len(entries):
                self._write(*self._waiting.popleft())
                continue
            self._timer = asyncio.get_running_loop().call_later(self._bucket.wait_s(), self._release)
            if count:
                self._waiting[0] = (entries[count:], stored)
                self._write(entries[:count], stored)
            return
