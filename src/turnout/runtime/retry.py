"""When to try again after a failure, and when to give up: Pulsar's `Backoff`, with a time limit."""

import asyncio
import math
import time
from typing import Final

from turnout.errors import Unavailable
from turnout.runtime import clock, randomness

_JITTER: Final = 0.25
"""A delay is shortened by up to this share, so that those who failed together do not all come back together."""


class Retry:
    """The delays between the tries of one piece of work. They double from `first_s`, and never exceed `longest_s`.

    `timeout_s` counts from the first failure since the last `reset`. With `from_now`, it includes the first try.
    """

    def __init__(
        self, first_s: float = 0.02, longest_s: float = 1.0, timeout_s: float = math.inf, *, from_now: bool = False
    ) -> None:
        self._first_s, self._longest_s, self._timeout_s = first_s, longest_s, timeout_s
        self._delay_s = first_s
        self._since_s = clock.monotonic() if from_now else None
        self.waits = 0
        """The delays that it has given since the last `reset`."""

    def reset(self) -> None:
        """The work has made progress, so the next failure counts as the first."""
        self._delay_s, self._since_s, self.waits = self._first_s, None, 0

    def has_timed_out(self) -> bool:
        """Ask after each failure."""
        if self._since_s is None:
            self._since_s = clock.monotonic()
        return clock.monotonic() - self._since_s >= self._timeout_s

    def next_delay_s(self) -> float:
        delay_s, self._delay_s = self._delay_s, min(self._longest_s, self._delay_s * 2)
        self.waits += 1
        return delay_s * (1 - _JITTER * randomness.random().random())

    async def wait(self) -> None:
        await asyncio.sleep(self.next_delay_s())

    def block_after(self, error: Exception, doing: str) -> None:
        """For code with no event loop, such as a Spark task. It sleeps, or raises once the time is up."""
        if self.has_timed_out():
            raise Unavailable(f"cannot {doing}, after trying for {self._timeout_s:g} s: {error}") from None
        time.sleep(self.next_delay_s())
