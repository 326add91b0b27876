"""A storage cluster in one process's memory, for the simulator. It keeps the same contract as the real ones."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from turnout.errors import StorageError
from turnout.storage.ledger_storage import (
    Confirm,
    Damaged,
    Fenced,
    LedgerDescription,
    LedgerExists,
    LedgerStorage,
    LedgerWriter,
    NoSuchLedger,
    Quorum,
)

T = TypeVar("T")
Reply = Callable[[Any, StorageError | None], None]


@dataclass(eq=False)
class MemoryLedger:
    metadata: Mapping[str, bytes]
    quorum: Quorum
    entries: list[bytes] = field(default_factory=list)
    sealed: bool = False
    damaged: set[int] = field(default_factory=set)
    """The entries that no longer match their checksums."""

    def describe(self) -> LedgerDescription:
        entries = self.entries if self.sealed else []
        return LedgerDescription(self.sealed, len(entries), sum(map(len, entries)), self.metadata, self.quorum)


class MemoryLedgers:
    """The ledgers that all clients share, and which outlive them. It plays the part of the bookies.

    Each call is atomic. Sealing a ledger also fences it, so no append can come in between.
    """

    def __init__(self, identity: str) -> None:
        self.identity = identity
        self.ledgers: dict[int, MemoryLedger] = {}
        self.next_id = 0

    def take_ids(self, stop: int) -> range:
        taken = range(self.next_id, max(self.next_id, stop))
        self.next_id = taken.stop
        return taken

    def create(self, ledger_id: int, metadata: Mapping[str, bytes], quorum: Quorum) -> None:
        if ledger_id in self.ledgers:
            raise LedgerExists(f"ledger {ledger_id} exists already")
        self.ledgers[ledger_id] = MemoryLedger(dict(metadata), quorum)

    def get(self, ledger_id: int) -> MemoryLedger:
        if ledger := self.ledgers.get(ledger_id):
            return ledger
        raise NoSuchLedger(f"there is no ledger {ledger_id}")

    def append(self, ledger_id: int, entries: Sequence[bytes]) -> None:
        if not (ledger := self.ledgers.get(ledger_id)) or ledger.sealed:
            raise Fenced(f"ledger {ledger_id} takes no more entries")
        ledger.entries += entries

    def seal(self, ledger_id: int) -> LedgerDescription:
        (ledger := self.get(ledger_id)).sealed = True
        return ledger.describe()

    def read(self, ledger_id: int, first: int, last: int, max_bytes: int) -> list[bytes]:
        ledger, found = self.get(ledger_id), []
        for number, entry in enumerate(ledger.entries[first : last + 1], first):
            if number in ledger.damaged:
                break
            found.append(entry)
            if (max_bytes := max_bytes - len(entry)) <= 0:
                break
        if not found:
            raise Damaged(f"entry {first} of ledger {ledger_id} is missing, or does not match its checksum")
        return found

    def delete(self, ledger_id: int) -> None:
        self.ledgers.pop(ledger_id, None)


class MemoryStorage(LedgerStorage):
    """One client of `MemoryLedgers`. Every call goes through `send`, which the simulator overrides to add a network."""

    def __init__(self, cluster: MemoryLedgers) -> None:
        self.cluster = cluster
        self.identity = cluster.identity
        self._is_closed = False

    def send(self, work: Callable[[], object], reply: Reply) -> None:
        """Runs work at the ledgers and replies, both later, and in the order of the calls."""
        asyncio.get_running_loop().call_soon(lambda: reply(*self.attempt(work)))

    def attempt(self, work: Callable[[], object]) -> tuple[object, StorageError | None]:
        try:
            if self._is_closed:
                raise StorageError("this client of the storage cluster has been closed")
            return work(), None
        except StorageError as error:
            return None, error

    async def call(self, work: Callable[[], T]) -> T:
        def reply(result: T, error: StorageError | None) -> None:
            if not outcome.done():
                outcome.set_result((result, error))

        outcome: asyncio.Future[tuple[T, StorageError | None]] = asyncio.get_running_loop().create_future()
        self.send(work, reply)
        result, error = await outcome
        if error:
            raise error
        return result

    async def allocate_id(self) -> int:
        return await self.call(lambda: self.cluster.take_ids(self.cluster.next_id + 1).start)

    async def next_id(self) -> int:
        return await self.call(lambda: self.cluster.next_id)

    async def advance_ids(self, at_least: int) -> range:
        return await self.call(lambda: self.cluster.take_ids(at_least))

    async def create(self, ledger_id: int, metadata: Mapping[str, bytes], quorum: Quorum) -> LedgerWriter:
        await self.create_copy(ledger_id, metadata, quorum)
        return _Writer(self, ledger_id)

    async def create_copy(self, ledger_id: int, metadata: Mapping[str, bytes], quorum: Quorum) -> None:
        await self.call(lambda: self.cluster.create(ledger_id, metadata, quorum))

    async def write_copy(self, ledger_id: int, entries: AsyncIterator[Sequence[bytes]]) -> LedgerDescription:
        def write() -> LedgerDescription:
            if not self.cluster.get(ledger_id).sealed:
                self.cluster.append(ledger_id, whole)
            return self.cluster.seal(ledger_id)

        whole = [] if (await self.describe(ledger_id)).sealed else [each async for some in entries for each in some]
        return await self.call(write)

    async def describe(self, ledger_id: int) -> LedgerDescription:
        return await self.call(lambda: self.cluster.get(ledger_id).describe())

    async def recover(self, ledger_id: int) -> LedgerDescription:
        return await self.call(lambda: self.cluster.seal(ledger_id))

    async def read(self, ledger_id: int, first: int, last: int, max_bytes: int) -> list[bytes]:
        return await self.call(lambda: self.cluster.read(ledger_id, first, last, max_bytes))

    async def delete(self, ledger_id: int) -> None:
        await self.call(lambda: self.cluster.delete(ledger_id))

    async def close(self) -> None:
        self._is_closed = True


class _Writer(LedgerWriter):
    def __init__(self, storage: MemoryStorage, ledger_id: int) -> None:
        self._storage = storage
        self._id = ledger_id
        self._failure: StorageError | None = None

    def append(self, entries: Sequence[bytes], confirm: Confirm) -> None:
        def write() -> None:
            if not self._failure:
                self._storage.cluster.append(self._id, entries)

        def reply(_: object, error: StorageError | None) -> None:
            self._failure = self._failure or error
            confirm(self._failure)

        self._storage.send(write, reply)

    async def seal(self) -> LedgerDescription:
        return await self._storage.recover(self._id)

    def abandon(self) -> None:
        """It holds nothing that could be let go."""
