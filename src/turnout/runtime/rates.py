"""Rates of messages and bytes: a token bucket that limits them, and a meter that measures them."""

import math
from typing import Final

from turnout.runtime import clock

_SHORTEST_WAIT_S: Final = 0.01
_WINDOW_S: Final = 10.0


class TokenBucket:
    """Limits the messages and bytes in each period, like a pair of Pulsar's `AsyncTokenBucket`.

    It refills steadily, up to one period's worth. A batch is never split, so spending may take it below zero. Nothing
    more may go until it has refilled to at least 1.
    """

    def __init__(self) -> None:
        self._limits = self._left = (math.inf, math.inf)
        self._period_s = 1.0
        self._filled_at = 0.0
        self.is_limited = False

    def set(self, messages: int, size_bytes: int, period_s: float = 1) -> None:
        """A limit of 0 or less is none."""
        limits = (messages if messages > 0 else math.inf, size_bytes if size_bytes > 0 else math.inf)
        if (limits, max(1, period_s)) != (self._limits, self._period_s):
            self._limits = self._left = limits
            self._period_s, self._filled_at = max(1, period_s), clock.monotonic()
            self.is_limited = min(limits) < math.inf

    def room(self) -> tuple[float, float]:
        """The messages and bytes that may go now. Nothing may unless both are at least 1."""
        now = clock.monotonic()
        if (periods := (now - self._filled_at) / self._period_s) > 0:
            pairs = zip(self._left, self._limits, strict=True)
            messages, size = (max(left, min(limit, left + limit * periods)) for left, limit in pairs)
            self._left, self._filled_at = (messages, size), now
        return self._left

    def spend(self, messages: int, size_bytes: int) -> None:
        self._left = (self._left[0] - messages, self._left[1] - size_bytes)

    def wait_s(self) -> float:
        """How long until something may go; 0 if it may now."""
        periods = [(1 - left) / limit for left, limit in zip(self.room(), self._limits, strict=True) if left < 1]
        return max(_SHORTEST_WAIT_S, max(periods) * self._period_s) if periods else 0


class Meter:
    """Counts messages and bytes, and gives their recent rates, like Pulsar's `Rate`.

    It needs no timer: `add` keeps two earlier readings of the totals, and `rates` compares the present ones with those.
    """

    __slots__ = ("_last_s", "_newer", "_older", "bytes", "messages")

    def __init__(self) -> None:
        self.messages = self.bytes = 0
        self._older = self._newer = (clock.monotonic(), 0, 0)
        self._last_s = 0.0

    @property
    def last_ms(self) -> int:
        """The time of the last message; 0 if there was none."""
        return int((clock.time() - (clock.monotonic() - self._last_s)) * 1000) if self.messages else 0

    @property
    def average_bytes(self) -> float:
        return self.bytes / max(1, self.messages)

    def add(self, messages: int, size_bytes: int) -> None:
        now = clock.monotonic()
        if (age := now - self._newer[0]) >= _WINDOW_S:
            # After a silence, the window opens just before now and not when the silence began.
            self._older = self._newer if age < 2 * _WINDOW_S else (now - _WINDOW_S, self.messages, self.bytes)
            self._newer = (now, self.messages, self.bytes)
        self.messages += messages
        self.bytes += size_bytes
        if messages:
            self._last_s = now

    def rates(self) -> tuple[float, float]:
        """Messages and bytes a second, over the last 10 to 20 seconds."""
        now = clock.monotonic()
        if now - self._newer[0] >= 2 * _WINDOW_S:
            return 0.0, 0.0
        since, messages, size_bytes = self._newer if now - self._newer[0] >= _WINDOW_S else self._older
        span = max(1.0, now - since)
        return (self.messages - messages) / span, (self.bytes - size_bytes) / span
