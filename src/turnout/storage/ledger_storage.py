"""The interface of a storage cluster. It promises no more than BookKeeper can give.

A ledger is a run of entries numbered from 0. It has one writer until it is sealed, and then never changes.
An id must never be created twice in one cluster, not even after a delete; callers see to that.

Entries may be given and returned as any sequence. An `EntryRange` passes through with no object made for each entry.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final, Protocol

import msgspec

from turnout.errors import StorageError

PROBE_IDS: Final = range(2**62, 2**63)
"""No generator gets this far, so a probe can choose one of these at random and spend nothing."""


class Quorum(msgspec.Struct, frozen=True):
    """Over how many bookies a ledger is spread, how many get each entry, and how many must store it for a receipt."""

    ensemble: int
    write: int
    ack: int


@dataclass(frozen=True, slots=True)
class LedgerDescription:
    """What any storage cluster can say of a ledger. `metadata` is BookKeeper's custom metadata."""

    sealed: bool
    entries: int
    """Known once sealed; 0 until then. So is the size."""
    size_bytes: int
    metadata: Mapping[str, bytes]
    quorum: Quorum


class StorageAccessDenied(StorageError):
    """The cluster and this process do not accept each other's credentials, or those cannot be read."""


class NoSuchLedger(StorageError):
    """The ledger was never created in this cluster, or has been deleted."""


class LedgerExists(StorageError):
    """The cluster already has a ledger with this id."""


class TooFewBookies(StorageError):
    """The cluster answers, but cannot meet a new ledger's quorums."""


class EntryTooLarge(StorageError):
    """The entry was not sent. Another ledger on the same bookies would refuse it too."""


class Fenced(StorageError):
    """Someone has begun to recover the ledger, so its writer will get nothing more confirmed."""


class Damaged(StorageError):
    """Stored bytes are missing or do not match their checksum."""


Racks = Callable[[], Awaitable[bytes]]
"""Gives the record in which Pulsar keeps the bookies' racks."""

Confirm = Callable[[StorageError | None], None]


class LedgerWriter(ABC):
    """The one writer of an open ledger: the writing half of BookKeeper's `LedgerHandle`."""

    @abstractmethod
    def append(self, entries: Sequence[bytes], confirm: Confirm) -> None:
        """Calls `confirm` later, once, and in order: with None when the entries are durable.

        After an error every later append fails too. A failed append has an unknown outcome: recovery may
        still find it. With no entries, it only waits for the appends before it.
        """

    @abstractmethod
    async def seal(self) -> LedgerDescription:
        """Waits for the appends in flight, and ends the ledger there. If a recovery ended it first, that holds."""

    @abstractmethod
    def abandon(self) -> None:
        """Lets go of the ledger without sealing it. It must be recovered before it is read."""


async def append_and_wait(writer: LedgerWriter, *entries: bytes) -> None:
    outcome: asyncio.Future[StorageError | None] = asyncio.get_running_loop().create_future()
    writer.append(list(entries), outcome.set_result)
    if error := await asyncio.shield(outcome):
        raise error


class LedgerStorage(ABC):
    """A client of one storage cluster: BookKeeper's `BookKeeper` class, and the reading half of its `LedgerHandle`.

    Any number of clients, in any processes, may use one cluster at once. A failure of the cluster is a `StorageError`.
    What BookKeeper calls a closed ledger is called a sealed one here.
    """

    identity: str
    """Stored in the cluster itself, so it tells when two URIs are one cluster, or one URI has become another."""

    racks: Racks | None = None
    """For storage that chooses between machines."""

    @abstractmethod
    async def allocate_id(self) -> int:
        """Returns an id that the generator has never issued."""

    @abstractmethod
    async def next_id(self) -> int:
        """Returns a number above every id issued so far, and no higher than the next. Spends nothing."""

    @abstractmethod
    async def advance_ids(self, at_least: int) -> range:
        """Lifts the generator for good. Returns ids that it has never issued and now never will."""

    @abstractmethod
    async def create(self, ledger_id: int, metadata: Mapping[str, bytes], quorum: Quorum) -> LedgerWriter:
        """Raises `LedgerExists` if the id is taken."""

    @abstractmethod
    async def create_copy(self, ledger_id: int, metadata: Mapping[str, bytes], quorum: Quorum) -> None:
        """As `create`, for a ledger that `write_copy` will write, perhaps from another process."""

    @abstractmethod
    async def write_copy(self, ledger_id: int, entries: AsyncIterator[Sequence[bytes]]) -> LedgerDescription:
        """Writes a ledger that `create_copy` made, from entry 0, and seals it.

        Safe to repeat, or run twice at once, with the same entries. Leaves a sealed ledger as it is.
        """

    @abstractmethod
    async def describe(self, ledger_id: int) -> LedgerDescription: ...

    @abstractmethod
    async def recover(self, ledger_id: int) -> LedgerDescription:
        """Fences the writer and seals the ledger, with at least every entry that was confirmed."""

    @abstractmethod
    async def read(self, ledger_id: int, first: int, last: int, max_bytes: int) -> Sequence[bytes]:
        """Returns entry `first` and those that follow, up to `last` and roughly `max_bytes`.

        The ledger must be sealed, or the entries confirmed to a writer of this very object.
        """

    @abstractmethod
    async def delete(self, ledger_id: int) -> None:
        """Deleting what is not there is no error."""

    @abstractmethod
    async def close(self) -> None: ...

    async def max_entry_bytes(self, wanted_bytes: int) -> int | None:
        """The size of the largest entry that a new ledger takes, if that is less than is wanted."""
        return None

    async def disk_space(self) -> tuple[int, int] | None:
        """The free and the total bytes, for storage that is on one disk."""
        return None

    async def read_unconfirmed(self, ledger_id: int, only_last: bool = False) -> AsyncIterator[bytes]:
        """Yields what an open ledger holds just now, and leaves its writer alone. The tail may be unconfirmed.

        It is for reading beside Apache Pulsar, so storage that Pulsar cannot use yields nothing.
        """
        for entry in list[bytes]():
            yield entry

    async def scan(self, ledger_id: int, entries: int, max_bytes: int = 2**22) -> AsyncIterator[Sequence[bytes]]:
        """Yields a ledger's first `entries` entries."""
        first = 0
        while first < entries:
            group = await self.read(ledger_id, first, entries - 1, max_bytes)
            first += len(group)
            yield group


class ReadableStorage(Protocol):
    """The part of `LedgerStorage` that changes nothing, for readers that are not brokers."""

    async def describe(self, ledger_id: int) -> LedgerDescription: ...

    async def read(self, ledger_id: int, first: int, last: int, max_bytes: int) -> Sequence[bytes]: ...

    async def close(self) -> None: ...


class OpenStorage(Protocol):
    """Opens a client by URI. A real broker has `backends.open_storage`, and the simulator has its own."""

    async def __call__(self, uri: str, *, may_create: bool = False, identity: str | None = None) -> LedgerStorage:
        """With `identity`, refuses whatever other cluster may now be at the URI."""
