"""Lets a broker stop waiting for a storage cluster that has died or hangs.

Every call to a cluster passes through its tether. Cutting it fails whatever is waiting. Later calls still go out,
since the cluster may return, but each has a time limit, and after one that ran out the rest fail at once for a while.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Final, TypeVar
from weakref import WeakKeyDictionary

from turnout.errors import StorageError
from turnout.runtime import environment
from turnout.storage.ledger_storage import Confirm, LedgerDescription, LedgerStorage, LedgerWriter, Quorum

T = TypeVar("T")
_SILENCE_S: Final = 2.0


class StorageTimeout(StorageError):
    """As after a crash, the call may still take effect."""

    def __init__(self, cluster: str) -> None:
        super().__init__(f"storage cluster {cluster!r} does not answer")


class CircuitBreaker:
    def __init__(self, cluster: str) -> None:
        self.cluster = cluster
        self.timeout_s: float | None = None
        """None until it is cut."""
        self.appended_entries = self.read_entries = self.failures = 0
        self._silent_until = 0.0
        self._waits: dict[asyncio.Timeout, None] = {}
        self._writers: WeakKeyDictionary[_Writer, None] = WeakKeyDictionary()

    @property
    def is_tripped(self) -> bool:
        return self.timeout_s is not None

    def trip(self, timeout_s: float) -> None:
        if self.is_tripped:
            return
        self.timeout_s = timeout_s
        while self._waits:
            self._waits.popitem()[0].reschedule(0)
        for writer in list(self._writers):
            if writer.trip():
                self._fall_silent()

    def reset(self) -> None:
        self.timeout_s, self._silent_until = None, 0.0

    async def call(self, work: Callable[[], Awaitable[T]], timeout_s: float | None = None) -> T:
        """`timeout_s` replaces the usual limit, which holds only once the tether is cut."""
        if self.is_tripped and environment.monotonic() < self._silent_until:
            raise StorageTimeout(self.cluster)
        try:
            async with asyncio.timeout(self.timeout_s and (timeout_s or self.timeout_s)) as wait:
                if not self.is_tripped:
                    self._waits[wait] = None
                return await work()
        except TimeoutError:
            if not wait.expired():
                raise
            self._fall_silent()
            raise StorageTimeout(self.cluster) from None
        finally:
            self._waits.pop(wait, None)

    def hold(self, writer: LedgerWriter) -> LedgerWriter:
        self._writers[held := _Writer(self, writer)] = None
        return held

    def _fall_silent(self) -> None:
        self._silent_until = environment.monotonic() + _SILENCE_S


class _Writer(LedgerWriter):
    def __init__(self, breaker: CircuitBreaker, writer: LedgerWriter) -> None:
        self._breaker = breaker
        self._writer = writer
        self._unanswered: deque[Confirm] = deque()
        self._is_tripped = False

    def append(self, entries: list[bytes], confirm: Confirm) -> None:
        if self._is_tripped:
            asyncio.get_running_loop().call_soon(confirm, StorageTimeout(self._breaker.cluster))
            return
        self._breaker.appended_entries += len(entries)
        self._unanswered.append(confirm)
        self._writer.append(entries, self._confirm)

    async def seal(self) -> LedgerDescription:
        if self._is_tripped:
            raise StorageTimeout(self._breaker.cluster)
        return await self._breaker.call(self._writer.seal)

    def abandon(self) -> None:
        self._writer.abandon()

    def trip(self) -> bool:
        """Fails the appends that wait, whatever storage says of them later. Returns whether there were any."""
        self._is_tripped = True
        self._writer.abandon()
        unanswered, self._unanswered = self._unanswered, deque()
        for confirm in unanswered:
            self.append([], confirm)
        return bool(unanswered)

    def _confirm(self, error: StorageError | None) -> None:
        if not self._is_tripped:
            self._breaker.failures += error is not None
            self._unanswered.popleft()(error)


class GuardedStorage(LedgerStorage):
    def __init__(self, storage: LedgerStorage, breaker: CircuitBreaker) -> None:
        self.identity = storage.identity
        self._storage = storage
        self._breaker = breaker

    async def allocate_id(self) -> int:
        return await self._call(self._storage.allocate_id)

    async def next_id(self) -> int:
        return await self._call(self._storage.next_id)

    async def advance_ids(self, at_least: int) -> range:
        return await self._call(lambda: self._storage.advance_ids(at_least))

    async def create(self, ledger_id: int, metadata: Mapping[str, bytes], quorum: Quorum) -> LedgerWriter:
        return self._breaker.hold(await self._call(lambda: self._storage.create(ledger_id, metadata, quorum)))

    async def create_copy(self, ledger_id: int, metadata: Mapping[str, bytes], quorum: Quorum) -> None:
        await self._call(lambda: self._storage.create_copy(ledger_id, metadata, quorum))

    async def write_copy(self, ledger_id: int, entries: AsyncIterator[list[bytes]]) -> LedgerDescription:
        return await self._call(lambda: self._storage.write_copy(ledger_id, entries))

    async def describe(self, ledger_id: int) -> LedgerDescription:
        return await self._call(lambda: self._storage.describe(ledger_id))

    async def recover(self, ledger_id: int) -> LedgerDescription:
        return await self._call(lambda: self._storage.recover(ledger_id))

    async def read(self, ledger_id: int, first: int, last: int, max_bytes: int) -> list[bytes]:
        entries = await self._call(lambda: self._storage.read(ledger_id, first, last, max_bytes))
        self._breaker.read_entries += len(entries)
        return entries

    async def delete(self, ledger_id: int) -> None:
        await self._call(lambda: self._storage.delete(ledger_id))

    async def max_entry_bytes(self, wanted_bytes: int) -> int | None:
        return await self._call(lambda: self._storage.max_entry_bytes(wanted_bytes))

    async def close(self) -> None:
        closing = asyncio.ensure_future(self._storage.close())
        if (await asyncio.wait([closing], timeout=self._breaker.timeout_s))[0]:
            closing.result()

    async def _call(self, work: Callable[[], Awaitable[T]]) -> T:
        try:
            return await self._breaker.call(work)
        except StorageError:
            self._breaker.failures += 1
            raise
