"""The one way from a storage cluster's name to a client of it."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from typing import Final, NamedTuple, TypeVar

from turnout.errors import StorageError
from turnout.storage.circuit_breaker import CircuitBreaker, GuardedStorage
from turnout.storage.ledger_storage import LedgerStorage, OpenStorage, Racks

T = TypeVar("T")
_OPTIONAL_CALL_TIMEOUT_S: Final = 1.0


class Location(NamedTuple):
    """Where a registered storage cluster is, and the identity that it must have there."""

    uri: str
    identity: str


class _Opened(NamedTuple):
    location: Location
    storage: LedgerStorage


class StorageRouter:
    """A broker's clients of storage clusters, by name.

    It opens a cluster on first use, so one that nothing refers to may be gone. There is at most one client for a name,
    which is replaced if the name's location changes. A name's breaker outlives its clients.
    """

    def __init__(
        self, open_storage: OpenStorage, locate: Callable[[str], Awaitable[Location]], racks: Racks | None = None
    ) -> None:
        self._open_storage = open_storage
        self._locate = locate
        self._racks = racks
        self._open: dict[str, _Opened] = {}
        self._opening: dict[str, asyncio.Task[_Opened]] = {}
        """One at a time, and never cancelled, so that a cluster which hangs does not gather them."""
        self.breakers: dict[str, CircuitBreaker] = {}

    @property
    def open_names(self) -> list[str]:
        return list(self._open)

    async def get(self, name: str) -> LedgerStorage:
        location, opened = await self._locate(name), self._open.get(name)
        while not opened or opened.location != location:
            opened = await self._breaker(name).call(lambda: asyncio.shield(self._start_opening(name, location)))
        return opened.storage

    def abandon(self, names: Collection[str], timeout_s: float) -> None:
        """Stops waiting for these clusters. Any other is waited for again."""
        for name in sorted({*names, *self.breakers}):
            if name in names:
                self._breaker(name).trip(timeout_s)
            else:
                self._breaker(name).reset()

    def is_abandoned(self, name: str) -> bool:
        return self._breaker(name).is_tripped

    async def unless_abandoned(self, name: str, work: Callable[[], Awaitable[T]]) -> T | None:
        """For what a topic can be loaded without. None if the cluster is abandoned, and fails or is slow."""
        try:
            return await self._breaker(name).call(work, _OPTIONAL_CALL_TIMEOUT_S)
        except StorageError:
            if self.is_abandoned(name):
                return None
            raise

    async def release(self, name: str) -> None:
        if opening := self._opening.get(name):
            await asyncio.wait([opening], timeout=self._breaker(name).timeout_s)
        if opened := self._open.pop(name, None):
            await opened.storage.close()

    async def close(self) -> None:
        for name in sorted({*self._open, *self._opening}):
            await self.release(name)

    def _breaker(self, name: str) -> CircuitBreaker:
        if name not in self.breakers:
            self.breakers[name] = CircuitBreaker(name)
        return self.breakers[name]

    def _start_opening(self, name: str, location: Location) -> asyncio.Task[_Opened]:
        async def open_it() -> _Opened:
            try:
                if former := self._open.pop(name, None):
                    await former.storage.close()
                storage = await self._open_storage(location.uri, identity=location.identity)
                storage.racks = self._racks
                self._open[name] = _Opened(location, GuardedStorage(storage, self._breaker(name)))
                return self._open[name]
            finally:
                del self._opening[name]

        if name not in self._opening:
            self._opening[name] = asyncio.create_task(open_it())
            # Whoever waited may have given up by the time it fails.
            self._opening[name].add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._opening[name]
