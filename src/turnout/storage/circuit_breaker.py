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
        self.patience_s: float | None = None
        """None until it is cut."""
        self.appended_entries = self.read_entries = self.failures = 0
        self._silent_until = 0.0
        self._waits: dict[asyncio.Timeout, None] = {}
        self._writers: WeakKeyDictionary[_Writer, None] = WeakKeyDictionary()

    @property
    def is_cut(self) -> bool:
        return self.patience_s is not None

    def cut(self, patience_s: float) -> None:
        if self.is_cut:
            return
        self.patience_s = patience_s
        while self._waits:
            self._waits.popitem()[0].reschedule(0)
        for writer in list(self._writers):
            if writer.cut():
                self._fall_silent()

    def mend(self) -> None:
        self.patience_s, self._silent_until = None, 0.0

    async def call(self, work: Callable[[], Awaitable[T]], patience_s: float | None = None) -> T:
        """`patience_s` replaces the usual limit, which holds only once the tether is cut."""
        if self.is_cut and environment.monotonic() < self._silent_until:
            raise StorageTimeout(self.cluster)
        try:
            async with asyncio.timeout(self.patience_s and (patience_s or self.patience_s)) as wait:
                if not self.is_cut:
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
    def __init__(self, tether: CircuitBreaker, writer: LedgerWriter) -> None:
        self._tether = tether
        self._writer = writer
        self._unanswered: deque[Confirm] = deque()
        self._is_cut = False

    def append(self, entries: list[bytes], confirm: Confirm) -> None:
        if self._is_cut:
            asyncio.get_running_loop().call_soon(confirm, StorageTimeout(self._tether.cluster))
            return
        self._tether.appended_entries += len(entries)
        self._unanswered.append(confirm)
        self._writer.append(entries, self._confirm)

    async def seal(self) -> LedgerDescription:
        if self._is_cut:
            raise StorageTimeout(self._tether.cluster)
        return await self._tether.call(self._writer.seal)

    def abandon(self) -> None:
        self._writer.abandon()

    def cut(self) -> bool:
        """Fails the appends that wait, whatever storage says of them later. Returns whether there were any."""
        self._is_cut = True
        self._writer.abandon()
        unanswered, self._unanswered = self._unanswered, deque()
        for confirm in unanswered:
            self.append([], confirm)
        return bool(unanswered)

    def _confirm(self, error: StorageError | None) -> None:
        if not self._is_cut:
            self._tether.failures += error is not None
            self._unanswered.popleft()(error)


class GuardedStorage(LedgerStorage):
    def __init__(self, storage: LedgerStorage, tether: CircuitBreaker) -> None:
        self.identity = storage.identity
        self._storage = storage
        self._tether = tether

    async def allocate_id(self) -> int:
        return await self._call(self._storage.allocate_id)

    async def next_id(self) -> int:
        return await self._call(self._storage.next_id)

    async def advance_ids(self, at_least: int) -> range:
        return await self._call(lambda: self._storage.advance_ids(at_least))

    async def create(self, ledger_id: int, metadata: Mapping[str, bytes], quorum: Quorum) -> LedgerWriter:
        return self._tether.hold(await self._call(lambda: self._storage.create(ledger_id, metadata, quorum)))

    async def claim(self, ledger_id: int, metadata: Mapping[str, bytes], quorum: Quorum) -> None:
        await self._call(lambda: self._storage.claim(ledger_id, metadata, quorum))

    async def fill(self, ledger_id: int, entries: AsyncIterator[list[bytes]]) -> LedgerDescription:
        return await self._call(lambda: self._storage.fill(ledger_id, entries))

    async def describe(self, ledger_id: int) -> LedgerDescription:
        return await self._call(lambda: self._storage.describe(ledger_id))

    async def recover(self, ledger_id: int) -> LedgerDescription:
        return await self._call(lambda: self._storage.recover(ledger_id))

    async def read(self, ledger_id: int, first: int, last: int, max_bytes: int) -> list[bytes]:
        entries = await self._call(lambda: self._storage.read(ledger_id, first, last, max_bytes))
        self._tether.read_entries += len(entries)
        return entries

    async def delete(self, ledger_id: int) -> None:
        await self._call(lambda: self._storage.delete(ledger_id))

    async def max_entry_bytes(self, wanted_bytes: int) -> int | None:
        return await self._call(lambda: self._storage.max_entry_bytes(wanted_bytes))

    async def close(self) -> None:
        closing = asyncio.ensure_future(self._storage.close())
        if (await asyncio.wait([closing], timeout=self._tether.patience_s))[0]:
            closing.result()

    async def _call(self, work: Callable[[], Awaitable[T]]) -> T:
        try:
            return await self._tether.call(work)
        except StorageError:
            self._tether.failures += 1
            raise
