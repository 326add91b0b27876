"""Producers or consumers that a client has asked for and does not have yet."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from turnout.model.errors import NotAllowed


class Openings:
    def __init__(self) -> None:
        self._under_way: dict[int, asyncio.Event] = {}
        self._cancelled: set[int] = set()
        self._all_cancelled = False

    @asynccontextmanager
    async def begin(self, handle: int) -> AsyncIterator[Callable[[], None]]:
        """Waits for an earlier request for the same id. Yields a check that the client still wants this one."""

        def still_wanted() -> None:
            if self._all_cancelled or handle in self._cancelled:
                raise NotAllowed("the client closed it before it was ready")

        while earlier := self._under_way.get(handle):
            await earlier.wait()
        done = self._under_way[handle] = asyncio.Event()
        try:
            yield still_wanted
        finally:
            del self._under_way[handle]
            self._cancelled.discard(handle)
            done.set()

    def cancel(self, handle: int) -> None:
        if handle in self._under_way:
            self._cancelled.add(handle)

    def cancel_all(self) -> None:
        self._all_cancelled = True
