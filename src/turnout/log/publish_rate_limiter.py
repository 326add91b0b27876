"""Holds appends back to a topic's publish rate.

Their receipts wait with them, which slows the producer. Its connection is still read, so other topics on it flow on.
"""

import asyncio
from collections import deque
from collections.abc import Callable

from turnout.log.cache import CachedRange
from turnout.protocol.entries import header_of
from turnout.runtime.rates import TokenBucket

Stored = Callable[[CachedRange, int], None]
"""Told of entries that are durable, and their size. An append may be told in parts."""


class PublishRateLimiter:
    """Pulsar's `PublishRateLimiter`, but it queues appends where that one stops reading connections. Their order is
    kept.
    """

    def __init__(self, write: Callable[[list[bytes], Stored], None]) -> None:
        self._write = write
        self._bucket = TokenBucket()
        self._waiting: deque[tuple[list[bytes], Stored]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self.times_limited = 0

    @property
    def is_holding(self) -> bool:
        return bool(self._waiting)

    def set_rate(self, messages: int, size_bytes: int) -> None:
        self._bucket.set(messages, size_bytes)
        self._release()

    def append(self, entries: list[bytes], stored: Stored) -> None:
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
            count = 0
            while count < len(entries) and not self._bucket.wait_s():
                self._bucket.spend(header_of(entries[count]).batch_size, len(entries[count]))
                count += 1
            if count == len(entries):
                self._write(*self._waiting.popleft())
                continue
            self._timer = asyncio.get_running_loop().call_later(self._bucket.wait_s(), self._release)
            if count:
                self._waiting[0] = (entries[count:], stored)
                self._write(entries[:count], stored)
            return
