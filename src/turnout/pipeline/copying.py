"""What an executor does in the copy job: it moves whole entries, reads them back and compares digests."""

import asyncio
import hashlib
import time
from array import array
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack
from typing import Final

from turnout.model.errors import TurnoutError
from turnout.model.jobs import CopyOutcome, LedgerCopy, StorageLocation
from turnout.model.tasks import for_each
from turnout.storage.ledgers import Damaged, LedgerStorage
from turnout.storage.uris import open_storage

_READ_BYTES: Final = 4 * 2**20
_LEDGERS_AT_ONCE: Final = 4


class Digest:
    """Of entries, their order and their boundaries, however they are grouped."""

    def __init__(self) -> None:
        self._content, self._sizes = hashlib.sha256(), hashlib.sha256()

    def add(self, entries: list[bytes]) -> None:
        self._content.update(b"".join(entries))
        self._sizes.update(array("Q", map(len, entries)))

    @property
    def value(self) -> bytes:
        return self._content.digest() + self._sizes.digest()


class Pace:
    def __init__(self, bytes_per_second: float | None) -> None:
        self._bytes_per_second = bytes_per_second
        self._due = time.monotonic()
        self.read_bytes = min(_READ_BYTES, int((bytes_per_second or 10 * _READ_BYTES) / 10) + 1)

    async def wait_after(self, entries: list[bytes]) -> None:
        if self._bytes_per_second:
            self._due = max(self._due, time.monotonic() - 0.1) + sum(map(len, entries)) / self._bytes_per_second
            await asyncio.sleep(self._due - time.monotonic())


async def copy_ledgers(
    source_at: StorageLocation,
    target_at: StorageLocation,
    ledgers: Sequence[LedgerCopy],
    bytes_per_second: float | None,
) -> list[CopyOutcome]:
    """Safe to repeat, or to run twice at once, as Spark may."""
    pace = Pace(bytes_per_second)

    async def attempt(ledger: LedgerCopy) -> CopyOutcome:
        try:
            await _copy(source, target, ledger, pace)
        except TurnoutError as error:
            return CopyOutcome(ledger.source_id, str(error))
        return CopyOutcome(ledger.source_id, None)

    async with AsyncExitStack() as exits:
        try:
            source = await open_storage(source_at.uri, identity=source_at.identity)
            exits.push_async_callback(source.close)
            target = await open_storage(target_at.uri, identity=target_at.identity)
            exits.push_async_callback(target.close)
        except TurnoutError as error:
            return [
                CopyOutcome(each.source_id, f"a Spark executor cannot reach the storage: {error}") for each in ledgers
            ]
        return await for_each(ledgers, attempt, _LEDGERS_AT_ONCE)


async def _copy(source: LedgerStorage, target: LedgerStorage, ledger: LedgerCopy, pace: Pace) -> None:
    original, copy = Digest(), Digest()

    async def read_source() -> AsyncIterator[list[bytes]]:
        async for entries in source.scan(ledger.source_id, ledger.entries, pace.read_bytes):
            original.add(entries)
            yield entries
            await pace.wait_after(entries)

    await target.fill(ledger.target_id, unread := read_source())
    async for _ in unread:  # A target that was sealed already took none of it.
        pass
    async for entries in target.scan(ledger.target_id, ledger.entries):
        copy.add(entries)
    if copy.value != original.value:
        raise Damaged(f"the copy of ledger {ledger.source_id} reads back differently from its source")
