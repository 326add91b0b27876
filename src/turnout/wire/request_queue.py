"""Paces the requests of one connection, such as lookups and subscribes, without ever ceasing to read it."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Final

from turnout.errors import TurnoutError
from turnout.protocol.pb import wire_pb2 as wire
from turnout.runtime.tasks import Tasks

MAX_PENDING: Final = 50_000
MAX_PENDING_BYTES: Final = 32 * 2**20
_AT_ONCE: Final = 64
_SLOW_S: Final = 0.2

Work = Callable[[], Coroutine[Any, Any, None]]


class TooManyRequests(TurnoutError):
    code = wire.TOO_MANY_REQUESTS


class RequestQueue:
    """Starts requests in the order in which they came, a few at a time.

    A request may wait for something that the same client has yet to send: a pong, new credentials, or the close of an
    exclusive producer. So the connection is always read, a slow request gives up its place to the next, and a request
    beyond the limits is refused.
    """

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._waiting: deque[tuple[Work, int]] = deque()
        self._recent: set[asyncio.Task[None]] = set()
        """Those under way that still hold a place."""
        self._pending = self._pending_bytes = 0
        """Of those that wait or are under way."""
        self._timer: asyncio.TimerHandle | None = None

    def submit(self, work: Work, size_bytes: int) -> None:
        if self._pending >= MAX_PENDING or (self._pending and self._pending_bytes + size_bytes > MAX_PENDING_BYTES):
            raise TooManyRequests(
                f"a connection may have {MAX_PENDING} requests pending, of {MAX_PENDING_BYTES >> 20} MiB in all. "
                "Wait for answers before sending more"
            )
        self._pending += 1
        self._pending_bytes += size_bytes
        self._waiting.append((work, size_bytes))
        self._start_next()

    def clear(self) -> None:
        """Drops the requests that have not started, for a connection that has ended."""
        self._waiting.clear()

    def _start_next(self) -> None:
        while self._waiting and len(self._recent) < _AT_ONCE:
            self._start(*self._waiting.popleft())
        if self._waiting and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_SLOW_S, self._pass_slow, set(self._recent))

    def _start(self, work: Work, size_bytes: int) -> None:
        def finished(task: asyncio.Task[None]) -> None:
            self._pending -= 1
            self._pending_bytes -= size_bytes
            self._recent.discard(task)
            self._start_next()

        self._recent.add(task := self._tasks.spawn(work()))
        task.add_done_callback(finished)

    def _pass_slow(self, started_earlier: set[asyncio.Task[None]]) -> None:
        self._timer = None
        self._recent -= started_earlier
        self._start_next()
