"""The one way from a storage cluster's name to a client of it."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from turnout.storage.ledgers import LedgerStorage, Racks
from turnout.storage.uris import open_storage


class Location(NamedTuple):
    uri: str
    identity: str


class StorageRouter:
    """Opens a cluster on first use, so one that nothing refers to may be gone."""

    def __init__(self, locate: Callable[[str], Awaitable[Location]], racks: Racks | None = None) -> None:
        self._locate = locate
        self._racks = racks
        self._open: dict[str, tuple[Location, LedgerStorage]] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def open_names(self) -> list[str]:
        return list(self._open)

    async def get(self, name: str) -> LedgerStorage:
        location = await self._locate(name)
        async with self._locks[name]:
            if name in self._open and self._open[name][0] != location:
                await self._open.pop(name)[1].close()
            if name not in self._open:
                self._open[name] = (location, await open_storage(location.uri, identity=location.identity))
                self._open[name][1].racks = self._racks
            return self._open[name][1]

    async def release(self, name: str) -> None:
        async with self._locks[name]:
            if name in self._open:
                await self._open.pop(name)[1].close()

    async def close(self) -> None:
        for name in list(self._locks):  # Includes any cluster that is still being opened.
            await self.release(name)
