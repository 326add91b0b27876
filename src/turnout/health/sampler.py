"""Fetches a fact that may be slow or costly to get, for any number of callers, each of whom has a deadline."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Final, Generic, TypeVar

from turnout.errors import TurnoutError, Unavailable
from turnout.runtime import clock
from turnout.runtime.tasks import Tasks

T = TypeVar("T")
_GRACE_S: Final = 0.05
"""After a stall of this broker's own, timers run before sockets are read."""


class Overdue(Unavailable):
    """The fetch is still under way."""

    def __init__(self, waited_s: float) -> None:
        super().__init__(f"it has not answered for {waited_s:.0f} s")


class Sampler(Generic[T]):
    """At most one fetch is under way, and it goes on when its callers give up. So work never piles up behind something
    that hangs, and once a fetch is overdue, later callers hear that at once.

    A caller may accept an earlier value, for a time that grows with what the value cost. A failure is never kept.
    """

    def __init__(self, tasks: Tasks, fetch: Callable[[], Awaitable[T]]) -> None:
        self._tasks = tasks
        self._fetch = fetch
        self._running: asyncio.Task[T | TurnoutError] | None = None
        self._started_s = self._ended_s = self._took_s = 0.0
        self._has_failed = False
        self.last: T | None = None
        """The value of the last fetch that succeeded."""

    async def get(self, deadline_s: float, *, rest: float = 0, longest_rest_s: float = 600) -> T:
        """Raises `Overdue` when the fetch has taken `deadline_s`. A value lasts `rest` times as long as it took."""
        is_recent = clock.monotonic() - self._ended_s < min(rest * self._took_s, longest_rest_s)
        if self.last is not None and is_recent and not self._has_failed:
            return self.last
        if not self._running or self._running.done():
            self._started_s, self._running = clock.monotonic(), self._tasks.spawn(self._run())
        running, started_s = self._running, self._started_s
        await asyncio.wait([running], timeout=max(0, started_s + deadline_s - clock.monotonic()))
        if not running.done():
            await asyncio.wait([running], timeout=_GRACE_S)
        if not running.done() or running.cancelled():
            raise Overdue(clock.monotonic() - started_s)
        if isinstance(outcome := running.result(), TurnoutError):
            raise outcome
        return outcome

    async def or_error(self, deadline_s: float, *, rest: float = 0, longest_rest_s: float = 600) -> T | TurnoutError:
        try:
            return await self.get(deadline_s, rest=rest, longest_rest_s=longest_rest_s)
        except TurnoutError as error:
            return error

    async def or_last(self, deadline_s: float, *, rest: float = 0) -> T | None:
        """For a figure that is better old than missing."""
        await self.or_error(deadline_s, rest=rest)
        return self.last

    async def _run(self) -> T | TurnoutError:
        try:
            value = await self._fetch()
        except TurnoutError as error:
            self._has_failed = True
            return error
        self.last, self._has_failed, self._ended_s = value, False, clock.monotonic()
        self._took_s = self._ended_s - self._started_s
        return value


class Samplers(Generic[T]):
    """A `Sampler` for each name. One that nobody has asked for in a while is dropped, so names may come and go."""

    _IDLE_S: Final = 900.0

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._known: dict[object, tuple[Sampler[T], float]] = {}
        """With the time of each one's last use, and in that order."""

    def of(self, name: object, fetch: Callable[[], Awaitable[T]]) -> Sampler[T]:
        """`fetch` is used only if the name is new."""
        now_s = clock.monotonic()
        sampler = self._known.pop(name)[0] if name in self._known else Sampler(self._tasks, fetch)
        self._known[name] = (sampler, now_s)
        while now_s - self._known[oldest := next(iter(self._known))][1] > self._IDLE_S:
            del self._known[oldest]
        return sampler
