"""The interface of a metadata store. It promises no more than ZooKeeper can give.

Records form a tree. Writing a record creates its missing parents as empty records, and a record with
children cannot be deleted. A version starts at 0 and rises by one with each write.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Final, Generic, NamedTuple, TypeVar

from turnout.errors import MetadataError
from turnout.runtime import clock

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

ABSENT: Final = -1
"""The version of a record that does not exist. Expecting it makes a write a create-if-absent."""

_PUT_ATTEMPTS: Final = 10
_READ_BACK_S: Final = 0.05
_READ_BACK_TRIES: Final = 1200


class AccessDenied(MetadataError):
    """The store and this process do not accept each other's credentials. Trying again does not help."""


class Record(NamedTuple):
    """A record as it was read. A missing one is `NOTHING`, whose version is `ABSENT`."""

    value: bytes
    version: int


NOTHING: Final = Record(b"", ABSENT)


@dataclass(frozen=True, slots=True)
class Put:
    """Creates or replaces a record, and creates its missing parents."""

    path: str
    value: bytes
    expect: int | None = None
    """The version that the record must have; None for any, or none."""
    leased: bool = False
    """Whether a record that this creates vanishes with the writer's lease."""
    is_likely_new: bool = False
    """Changes no outcome. It saves two round trips in a store that must guess whether to create or to replace."""


@dataclass(frozen=True, slots=True)
class Delete:
    path: str
    expect: int | None = None
    """With None, a missing record is no error."""


@dataclass(frozen=True, slots=True)
class Check:
    """Changes nothing, but fails the commit unless the record has this version."""

    path: str
    expect: int


Operation = Put | Delete | Check


class Versioned(NamedTuple, Generic[T_co]):
    """What a record held when it was read, decoded."""

    value: T_co
    unchanged: Check
    """Add it to a commit that rests on the value. That commit then fails if the record has changed since."""

    @property
    def path(self) -> str:
        return self.unchanged.path

    @property
    def version(self) -> int:
        return self.unchanged.expect


class VersionConflict(MetadataError):
    """A record did not have the version that an operation expected: Pulsar's `BadVersionException`."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{path} was changed by someone else")
        self.path = path


class NotEmpty(MetadataError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path} still has records below it")


class RequestTooLarge(MetadataError):
    """The commit was not sent."""


class OutcomeUnknown(MetadataError):
    """The write may or may not have happened. Any other error means that it did not."""


class LeaseLost(MetadataError):
    """The commit did nothing, and others may have taken over whatever this process held under its lease."""

    def __init__(self) -> None:
        super().__init__("this process's lease on the metadata store has expired")


async def retry_on_conflict(attempt: Callable[[], Awaitable[T]], path: str | None = None) -> T:
    """The compare-and-set loop: repeats an attempt, which reads and then commits, until no one comes in between.

    With a path, only a conflict on that record is tried again. One on any other record is the caller's to handle.
    """
    while True:
        try:
            return await attempt()
        except VersionConflict as conflict:
            if path not in (None, conflict.path):
                raise


class MetadataStore(ABC):
    """One process's session with the store: Pulsar's `MetadataStoreExtended`, with commits of several records.

    A lease is what ZooKeeper calls a session, and a leased record is an ephemeral one. Once the lease has expired,
    `lease_lost` is set and no write succeeds until `renew_lease`.
    """

    lease_lost: asyncio.Event
    on_call: Callable[[Sequence[Operation], float, bool], None] | None = None
    """Told of each read or commit that has ended: its operations, the seconds that it took and whether it succeeded."""

    @abstractmethod
    async def get(self, path: str) -> Record:
        """Returns `NOTHING` for a missing record. Sees every commit that had returned, in any process."""

    @abstractmethod
    async def children(self, path: str) -> list[str]:
        """Returns the sorted names directly below a path; none if the path is missing."""

    @abstractmethod
    async def commit(self, *operations: Operation) -> list[int]:
        """Does all of the operations, durably, or none. Returns each record's version afterwards."""

    @abstractmethod
    def watch(self, path: str, changed: Callable[[], None]) -> Callable[[], None]:
        """Calls `changed` after the record or its list of children changes; returns what cancels that.

        Calls may be merged or needless. For this session's own commit, the call comes before it returns.
        """

    @abstractmethod
    async def renew_lease(self) -> None:
        """Takes a new lease after `lease_lost`. The old one's records are gone."""

    @abstractmethod
    async def close(self) -> None:
        """Gives up the lease at once. Safe to repeat."""

    async def created_ms(self, path: str) -> int:
        """When a record was created. 0 if it is missing, or if the store does not keep that."""
        return 0

    def limit_requests(self, max_bytes: int) -> None:  # noqa: B027
        """Tells a store that has servers how large a request they take. A larger commit raises `RequestTooLarge`."""

    @contextmanager
    def _timed(self, operations: Sequence[Operation] = ()) -> Iterator[None]:
        """A real store puts this round each read and commit. A read has no operations."""
        began_s = clock.monotonic()
        try:
            yield
        except MetadataError:
            if self.on_call:
                self.on_call(operations, clock.monotonic() - began_s, False)
            raise
        if self.on_call:
            self.on_call(operations, clock.monotonic() - began_s, True)

    @contextmanager
    def watching(self, path: str) -> Iterator[asyncio.Event]:
        """An event that `watch` sets."""
        changed = asyncio.Event()
        unwatch = self.watch(path, changed.set)
        try:
            yield changed
        finally:
            unwatch()

    async def put(self, path: str, value: bytes, expect: int | None = None, also: Sequence[Operation] = ()) -> int:
        """Writes a record, along with other operations. If the reply to a CAS is lost, finds out what happened."""
        for _ in range(_PUT_ATTEMPTS):
            try:
                return (await self.commit(Put(path, value, expect), *also))[0]
            except OutcomeUnknown:
                if expect is None:
                    raise
                found = await self._read_back(path)
                if found == Record(value, expect + 1):
                    return expect + 1
                if found.version not in (expect, expect + 1):
                    raise  # Later writes have covered the evidence, and a conflict would claim that ours failed.
        raise OutcomeUnknown(f"the metadata store keeps failing in the middle of a write to {path}")

    async def _read_back(self, path: str) -> Record:
        for _ in range(_READ_BACK_TRIES):
            await asyncio.sleep(_READ_BACK_S)
            try:
                return await self.get(path)
            except MetadataError:
                if self.lease_lost.is_set():
                    raise OutcomeUnknown(f"the lease expired during a write to {path}") from None
        raise OutcomeUnknown(f"the metadata store went out of reach during a write to {path}")

    async def update(
        self, path: str, change: Callable[[Record], bytes | None], also: Sequence[Operation] = ()
    ) -> Record:
        """Reads, changes and writes back until no one else comes in between. None from `change` writes nothing."""

        async def attempt() -> Record:
            record = await self.get(path)
            value = change(record)
            return record if value is None else Record(value, await self.put(path, value, record.version, also))

        return await retry_on_conflict(attempt, path if also else None)

    async def delete_tree(self, path: str) -> None:
        for child in await self.children(path):
            await self.delete_tree(f"{path}/{child}")
        await self.commit(Delete(path))
