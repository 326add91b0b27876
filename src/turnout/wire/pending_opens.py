"""Producers or consumers that a client has asked for and does not have yet."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from turnout.errors import NotAllowed


@dataclass(eq=False)
class _Request:
    done: asyncio.Event = field(default_factory=asyncio.Event)
    cancelled: bool = False


class PendingOpens:
    """Runs the requests for one producer id or consumer id one after another, and lets a close cancel them."""

    def __init__(self) -> None:
        self._requests: dict[int, list[_Request]] = {}
        """By the client's id for the producer or consumer. The first is under way, and the rest wait."""
        self._all_cancelled = False

    @asynccontextmanager
    async def begin(self, handle: int) -> AsyncIterator[Callable[[], None]]:
        """Waits for earlier requests for the same id. Yields a check that the client still wants this one."""

        def still_wanted() -> None:
            if self._all_cancelled or request.cancelled:
                raise NotAllowed("the client closed it before it was ready")

        queue = self._requests.setdefault(handle, [])
        queue.append(request := _Request())
        try:
            while queue[0] is not request:
                await queue[queue.index(request) - 1].done.wait()
            yield still_wanted
        finally:
            queue.remove(request)
            request.done.set()
            if not queue:
                del self._requests[handle]

    def cancel(self, handle: int) -> None:
        for request in self._requests.get(handle, ()):
            request.cancelled = True

    def cancel_all(self) -> None:
        self._all_cancelled = True
