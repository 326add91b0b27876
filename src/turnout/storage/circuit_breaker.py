"""Lets a broker stop waiting for a storage cluster that has died or hangs.

Every call to a cluster passes through its `CircuitBreaker`. Unlike most circuit breakers, it does not trip by itself
after failures. The router trips it when the cluster is abandoned, which is an operator's decision.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Final, TypeVar
from weakref import WeakKeyDictionary

from prometheus_client import Histogram

from turnout.errors import StorageError
from turnout.runtime import clock
from turnout.storage.ledger_storage import Confirm, LedgerDescription, LedgerStorage, LedgerWriter, Quorum

T = TypeVar("T")
_FAIL_FAST_S: Final = 2.0
_READ_LATENCY: Final = Histogram(
    "turnout_storage_read_latency_seconds",
    "How long the storage cluster took for a read that succeeded. One read brings many entries.",
    ["bookie_cluster"],
    buckets=(0.0005, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 1, 5),
)


class StorageTimeout(StorageError):
    """An abandoned cluster has not answered in time. As after a crash, the call may still take effect."""

    def __init__(self, cluster: str) -> None:
        super().__init__(f"storage cluster {cluster!r} does not answer")


class CircuitBreaker:
    """Tracks one storage cluster's calls and writers so that it can fail them, and counts its traffic.

    Until it is tripped, it puts no time limit on a call. Tripping it fails every call and append that waits, and ends
    its open writers for good. Later calls still go out, since the cluster may return, but each has a time limit. After
    one has run out, calls fail at once for `_FAIL_FAST_S`.
    """

    def __init__(self, cluster: str) -> None:
        self.cluster = cluster
        self.timeout_s: float | None = None
        """The limit on each call. None until the breaker is tripped."""
        self.appended_entries = self.read_entries = self.failures = 0
        self._fail_fast_until = 0.0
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
                self._start_failing_fast()

    def reset(self) -> None:
        self.timeout_s, self._fail_fast_until = None, 0.0

    async def call(self, work: Callable[[], Awaitable[T]], timeout_s: float | None = None) -> T:
        """`timeout_s` replaces the usual limit, which holds only once the breaker is tripped."""
        if self.is_tripped and clock.monotonic() < self._fail_fast_until:
            raise StorageTimeout(self.cluster)
        try:
            async with asyncio.timeout(self.timeout_s and (timeout_s or self.timeout_s)) as wait:
                if not self.is_tripped:
                    self._waits[wait] = None
                return await work()
        except TimeoutError:
            if not wait.expired():
                raise
            self._start_failing_fast()
            raise StorageTimeout(self.cluster) from None
        finally:
            self._waits.pop(wait, None)

    def guard(self, writer: LedgerWriter) -> LedgerWriter:
        self._writers[guarded := _Writer(self, writer)] = None
        return guarded

    def _start_failing_fast(self) -> None:
        self._fail_fast_until = clock.monotonic() + _FAIL_FAST_S


class _Writer(LedgerWriter):
    """A writer that its breaker can end. Each append is answered once: by storage, or with `StorageTimeout`."""

    def __init__(self, breaker: CircuitBreaker, writer: LedgerWriter) -> None:
        self._breaker = breaker
        self._writer = writer
        self._unanswered: deque[Confirm] = deque()
        self._is_tripped = False

    def append(self, entries: Sequence[bytes], confirm: Confirm) -> None:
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
    """A client whose calls and writers all go through a breaker. It is what the router hands out."""

    def __init__(self, storage: LedgerStorage, breaker: CircuitBreaker) -> None:
        self.identity = storage.identity
        self._storage = storage
        self._breaker = breaker
        self._read_latency = _READ_LATENCY.labels(breaker.cluster)

    async def allocate_id(self) -> int:
        return await self._call(self._storage.allocate_id)

    async def next_id(self) -> int:
        return await self._call(self._storage.next_id)

    async def advance_ids(self, at_least: int) -> range:
        return await self._call(lambda: self._storage.advance_ids(at_least))

    async def create(self, ledger_id: int, metadata: Mapping[str, bytes], quorum: Quorum) -> LedgerWriter:
        return self._breaker.guard(await self._call(lambda: self._storage.create(ledger_id, metadata, quorum)))

    async def create_copy(self, ledger_id: int, metadata: Mapping[str, bytes], quorum: Quorum) -> None:
        await self._call(lambda: self._storage.create_copy(ledger_id, metadata, quorum))

    async def write_copy(self, ledger_id: int, entries: AsyncIterator[Sequence[bytes]]) -> LedgerDescription:
        return await self._call(lambda: self._storage.write_copy(ledger_id, entries))

    async def describe(self, ledger_id: int) -> LedgerDescription:
        return await self._call(lambda: self._storage.describe(ledger_id))

    async def recover(self, ledger_id: int) -> LedgerDescription:
        return await self._call(lambda: self._storage.recover(ledger_id))

    async def read(self, ledger_id: int, first: int, last: int, max_bytes: int) -> Sequence[bytes]:
        began_s = clock.monotonic()
        entries = await self._call(lambda: self._storage.read(ledger_id, first, last, max_bytes))
        self._read_latency.observe(clock.monotonic() - began_s)
        self._breaker.read_entries += len(entries)
        return entries

    async def read_unconfirmed(self, ledger_id: int, only_last: bool = False) -> AsyncIterator[bytes]:
        entries = self._storage.read_unconfirmed(ledger_id, only_last)
        while (entry := await self._call(lambda: anext(entries, None))) is not None:
            yield entry

    async def delete(self, ledger_id: int) -> None:
        await self._call(lambda: self._storage.delete(ledger_id))

    async def max_entry_bytes(self, wanted_bytes: int) -> int | None:
        return await self._call(lambda: self._storage.max_entry_bytes(wanted_bytes))

    async def disk_space(self) -> tuple[int, int] | None:
        return await self._call(self._storage.disk_space)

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
