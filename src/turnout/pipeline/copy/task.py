"""What an executor does in the copy job: it moves whole entries, reads them back and compares digests."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Final

import numpy as np

from turnout.errors import TurnoutError
from turnout.kernels.entry_range import EntryRange
from turnout.kernels.rows import ROW
from turnout.model.archives import ArchiveKind
from turnout.model.copy_job import CopyOutcome, LedgerCopy, StorageLocation
from turnout.runtime.tasks import for_each
from turnout.storage.backends import open_storage
from turnout.storage.ledger_storage import Damaged, LedgerStorage, NoSuchLedger, OpenStorage

_READ_BYTES: Final = 4 * 2**20
_PACED_READ_BYTES: Final = 512 * 1024
"""A limit is asked for to spare clients, who feel the size of each burst more than the mean."""
_LEDGERS_AT_ONCE: Final = 4


class _SourceDamaged(Damaged):
    pass


class Digest:
    """Of entries, their order and their boundaries, however they are grouped."""

    def __init__(self) -> None:
        self._content, self._sizes = hashlib.sha256(), hashlib.sha256()

    def add(self, entries: Sequence[bytes]) -> None:
        """Storage keeps the entries of one append side by side, so each such run is hashed where it lies."""
        found = EntryRange.of(entries)
        starts, sizes = np.frombuffer(found.rows, np.uint32).reshape(-1, ROW.size // 4)[:, :2].T.astype(np.uint64)
        ends, data = starts + sizes, memoryview(found.data)
        gaps = np.flatnonzero(starts[1:] != ends[:-1])
        firsts, lasts = np.append(starts[:1], starts[gaps + 1]), np.append(ends[gaps], ends[-1:])
        for start, end in zip(firsts.tolist(), lasts.tolist(), strict=True):
            self._content.update(data[start:end])
        self._sizes.update(sizes.tobytes())

    @property
    def value(self) -> bytes:
        return self._content.digest() + self._sizes.digest()


class CopyThrottle:
    """Holds a task's reads to a rate. It makes up for at most a tenth of a second of lost time."""

    def __init__(self, bytes_per_second: float | None) -> None:
        self._bytes_per_second = bytes_per_second
        self._due = time.monotonic()
        self.read_bytes = min(_PACED_READ_BYTES, int(bytes_per_second / 10) + 1) if bytes_per_second else _READ_BYTES

    async def wait_after(self, entries: Sequence[bytes]) -> None:
        if self._bytes_per_second:
            self._due = (
                max(self._due, time.monotonic() - 0.1) + EntryRange.of(entries).size_bytes / self._bytes_per_second
            )
            await asyncio.sleep(self._due - time.monotonic())


async def copy_ledgers(
    source_at: StorageLocation | None,
    target_at: StorageLocation,
    ledgers: Sequence[LedgerCopy],
    bytes_per_second: float | None,
    open_instead: OpenStorage | None = None,
) -> list[CopyOutcome]:
    """With no source, only reads the copies back. Safe to repeat, or to run twice at once, as Spark may."""
    # A copy moves each byte three times: it reads, writes and reads back. A check may make the same traffic.
    throttle = CopyThrottle(bytes_per_second and bytes_per_second * (1 if source_at else 3))

    async def attempt(ledger: LedgerCopy) -> CopyOutcome:
        try:
            if not source:
                return await _read_back(target, ledger, ledger.digest, throttle)
            return await _read_back(target, ledger, await _copy(source, target, ledger, throttle), CopyThrottle(None))
        except TurnoutError as error:
            return CopyOutcome(ledger.target_id, str(error), is_source_damaged=isinstance(error, _SourceDamaged))

    # A backup is not run by a broker. It leaves the source's upkeep to those, and is alone in writing where it goes.
    is_backup = bool(source_at) and ArchiveKind.of(target_at.identity) is ArchiveKind.BACKUPS

    async def opened(location: StorageLocation) -> LedgerStorage:
        is_target = location is target_at
        opener = open_instead or partial(open_storage, access=location.access, read_only=is_backup and not is_target)
        storage = await opener(location.uri, identity=location.identity, may_create=is_backup and is_target)
        exits.push_async_callback(storage.close)
        return storage

    async with AsyncExitStack() as exits:
        try:
            source, target = await opened(source_at) if source_at else None, await opened(target_at)
        except TurnoutError as error:
            return [
                CopyOutcome(each.target_id, f"a Spark executor cannot reach the storage: {error}") for each in ledgers
            ]
        return await for_each(ledgers, attempt, _LEDGERS_AT_ONCE)


async def _copy(source: LedgerStorage, target: LedgerStorage, ledger: LedgerCopy, throttle: CopyThrottle) -> bytes:
    """Returns the source's digest."""
    original = Digest()

    async def read_source() -> AsyncIterator[Sequence[bytes]]:
        try:
            async for entries in source.scan(ledger.source_id, ledger.entries, throttle.read_bytes):
                original.add(entries)
                yield entries
                await throttle.wait_after(entries)
        except (Damaged, NoSuchLedger) as error:
            raise _SourceDamaged(str(error)) from None

    await target.write_copy(ledger.target_id, unread := read_source())
    async for _ in unread:  # A target that was sealed already took none of it.
        pass
    return original.value


async def _read_back(
    target: LedgerStorage, ledger: LedgerCopy, expected: bytes | None, throttle: CopyThrottle
) -> CopyOutcome:
    found = Digest()
    try:
        async for entries in target.scan(ledger.target_id, ledger.entries, throttle.read_bytes):
            found.add(entries)
            await throttle.wait_after(entries)
    except (Damaged, NoSuchLedger) as error:
        return CopyOutcome(ledger.target_id, f"its copy is damaged: {error}", is_corrupt=True)
    if expected not in (None, found.value):
        return CopyOutcome(ledger.target_id, "its copy reads back differently from its source", is_corrupt=True)
    return CopyOutcome(ledger.target_id, digest=found.value)
