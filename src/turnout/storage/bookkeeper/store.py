"""`LedgerStorage` on a BookKeeper cluster."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Final, Self
from weakref import WeakSet

from turnout.config.store_access import PLAIN_STORAGE, StorageAccess
from turnout.errors import StorageError
from turnout.metadata.zookeeper.store import ZooKeeperMetadataStore
from turnout.runtime.tasks import Tasks
from turnout.storage.bookkeeper import admission, ledger_manager, protocol, recovery, writer
from turnout.storage.bookkeeper.bookie_watcher import BookieWatcher
from turnout.storage.bookkeeper.channel_pool import ChannelPool
from turnout.storage.bookkeeper.context import ClientContext, as_storage_errors
from turnout.storage.bookkeeper.handshake import BookieConnector
from turnout.storage.bookkeeper.id_generator import IdGenerator
from turnout.storage.bookkeeper.ledger_manager import LedgerManager
from turnout.storage.bookkeeper.ledger_metadata import COPY_LABEL, LedgerMetadata
from turnout.storage.bookkeeper.pending_adds import LedgerEnd, PendingAdds
from turnout.storage.bookkeeper.reader import BookieReader
from turnout.storage.bookkeeper.writer import BookieWriter
from turnout.storage.ledger_storage import LedgerDescription, LedgerStorage, LedgerWriter, NoSuchLedger, Quorum

BOOKIE_TIMEOUT_S: Final = 10.0
"""Well inside a client's send timeout of 30 s, so that a stalled bookie is replaced before any send fails."""
_FIRST_MEASUREMENT_S: Final = 3.0


class BookieStorage(LedgerStorage):
    """A client of one BookKeeper cluster: the Java client's `BookKeeper`. Its identity is the cluster's `INSTANCEID`.

    It reads a closed ledger by its record. It reads an open one only if it is that ledger's writer, and only as far as
    the last confirmed entry. ZooKeeper's failures reach the caller as `StorageError`.
    """

    def __init__(
        self,
        store: ZooKeeperMetadataStore,
        root: str,
        name: str,
        identity: str,
        connector: BookieConnector,
        timeout_s: float,
    ) -> None:
        self.identity = identity
        self.metadata = store
        watcher = BookieWatcher(store, root, name, self._given_racks)
        self._ledgers = LedgerManager(store, name)
        self._context = ClientContext(name, self._ledgers, watcher, ChannelPool(watcher, connector, timeout_s), Tasks())
        self._ids = IdGenerator(store, root, self._context.tasks)
        self._reader = BookieReader(self._context)
        self._open: dict[int, PendingAdds] = {}
        self._writing: WeakSet[PendingAdds] = WeakSet()
        """Also those that were let go of with appends in flight."""
        self._frame_limit: int | None = None
        """The lowest of the writable bookies', as last measured."""

    @classmethod
    async def open(cls, uri: str, timeout_s: float = BOOKIE_TIMEOUT_S, access: StorageAccess = PLAIN_STORAGE) -> Self:
        address = ledger_manager.parse_uri(uri)
        name = f"BookKeeper at {address.hosts}{address.root}"
        connector = BookieConnector(access.bookies)
        with as_storage_errors():
            store = await ZooKeeperMetadataStore.open(
                address, None, access.zookeeper, is_creator_only=access.is_creator_only
            )
            try:
                ledger_manager.check_layout((await store.get(ledger_manager.LAYOUT)).value, name)
                if not (identity := (await store.get(ledger_manager.IDENTITY)).value.decode(errors="replace").strip()):
                    raise StorageError(
                        f"there is no {name}: that path has no INSTANCEID. "
                        "Check the path, or run `bookkeeper shell initnewcluster` and start the bookies"
                    )
            except BaseException:
                await store.close()
                raise
        return cls(store, address.root, name, identity, connector, timeout_s)

    async def check_admission(self) -> None:
        """Raises `StorageAccessDenied` if the bookies turn this client away, or if their nodes are closed to it."""
        with as_storage_errors():
            await self._ids.peek()
            for bookie in list(await self._context.bookie_watcher.writable())[:1]:
                await self.metadata.get(f"{ledger_manager.WRITABLE}/{bookie}")  # Even a new cluster has this node.
            await admission.check(self._context, BOOKIE_TIMEOUT_S)

    async def allocate_id(self) -> int:
        with as_storage_errors():
            return await self._ids.allocate()

    async def next_id(self) -> int:
        with as_storage_errors():
            return await self._ids.peek()

    async def advance_ids(self, at_least: int) -> range:
        with as_storage_errors():
            return await self._ids.advance(at_least)

    async def create(self, ledger_id: int, metadata: Mapping[str, bytes], quorum: Quorum) -> LedgerWriter:
        ledger = await self._add(ledger_id, metadata, quorum)
        writer = BookieWriter(self._context, ledger, released=lambda: self._open.pop(ledger_id, None))
        self._open[ledger_id] = writer.adds
        self._writing.add(writer.adds)
        return writer

    async def create_copy(self, ledger_id: int, metadata: Mapping[str, bytes], quorum: Quorum) -> None:
        await self._add(ledger_id, {**metadata, COPY_LABEL: b""}, quorum)

    async def write_copy(self, ledger_id: int, entries: AsyncIterator[Sequence[bytes]]) -> LedgerDescription:
        return (await writer.write_copy(self._context, ledger_id, entries)).describe()

    async def describe(self, ledger_id: int) -> LedgerDescription:
        with as_storage_errors():
            return (await self._ledgers.get(ledger_id)).describe()

    async def recover(self, ledger_id: int) -> LedgerDescription:
        with as_storage_errors():
            ledger = await recovery.recover(self._context, self._reader, ledger_id)
        self._open.pop(ledger_id, None)
        return ledger.describe()

    async def read(self, ledger_id: int, first: int, last: int, max_bytes: int) -> Sequence[bytes]:
        with as_storage_errors():
            ledger, end = await self._readable(ledger_id)
            if not 0 <= first <= min(last, end.last_entry):
                raise StorageError(f"{self._context.title(ledger_id)} has no entry {first}")
            span = (first, min(last, end.last_entry), max_bytes, end.size_bytes // (end.last_entry + 1))
            try:
                return await self._reader.read(ledger, *span)
            except StorageError:
                if not (moved := await self._if_moved(ledger, first)):
                    raise
                return await self._reader.read(moved, *span)

    async def scan(self, ledger_id: int, entries: int, max_bytes: int = 2**22) -> AsyncIterator[Sequence[bytes]]:
        """A bookie fetches the next group while the caller works on this one."""

        def read_from(first: int) -> asyncio.Task[Sequence[bytes]] | None:
            return asyncio.create_task(self.read(ledger_id, first, entries - 1, max_bytes)) if first < entries else None

        first, reading = 0, read_from(0)
        try:
            while reading:
                group = await reading
                reading = read_from(first := first + len(group))
                yield group
        finally:
            if reading and not reading.cancel() and not reading.cancelled():
                reading.exception()

    async def read_unconfirmed(self, ledger_id: int, only_last: bool = False) -> AsyncIterator[bytes]:
        with as_storage_errors():
            ledger = await self._ledgers.get(ledger_id)
        last = await recovery.last_stored(self._context, ledger)
        first = max(0, last) if only_last else 0
        while first <= last:
            for entry in await self._reader.read(ledger, first, last, 2**20, 2**10):
                first += 1
                yield entry

    async def delete(self, ledger_id: int) -> None:
        with as_storage_errors():
            await self._ledgers.remove(ledger_id)
        if adds := self._open.pop(ledger_id, None):
            adds.refuse_more(NoSuchLedger(f"{self._context.title(ledger_id)} was deleted"))

    async def max_entry_bytes(self, wanted_bytes: int) -> int | None:
        """Waits only for the first measurement, and not for long. Bookies that come later are measured meanwhile."""
        bookie_watcher, limits = self._context.bookie_watcher, self._context.channels.frame_limits
        frame_bytes = wanted_bytes + protocol.MAX_ADD_OVERHEAD_BYTES
        with as_storage_errors():
            bookies = bookie_watcher.last_writable or await bookie_watcher.writable()
        searches = limits.measure(bookies - bookie_watcher.quarantined.current(), frame_bytes)
        if searches and self._frame_limit is None:
            await asyncio.wait(searches, timeout=_FIRST_MEASUREMENT_S)
        known = list(filter(None, map(limits.measured, bookies)))
        if not (known and all(search.done() for search in searches)):
            # Too high a guess would let in entries that cannot be stored.
            known.append(self._frame_limit or protocol.USUAL_FRAME_LIMIT_BYTES)
        self._frame_limit = min(known)
        return self._frame_limit - protocol.MAX_ADD_OVERHEAD_BYTES if self._frame_limit < frame_bytes else None

    async def close(self) -> None:
        for adds in self._writing:
            adds.fail(StorageError(f"the client of {self._context.name} is closed"))
        await self._context.tasks.stop()
        await self._context.channels.close()
        await self.metadata.close()
        await self._context.tasks.join()

    async def _given_racks(self) -> bytes | None:
        return await self.racks() if self.racks else None

    async def _add(self, ledger_id: int, labels: Mapping[str, bytes], quorum: Quorum) -> LedgerMetadata:
        if not quorum.ensemble >= quorum.write >= quorum.ack >= 1:
            raise StorageError(
                "the ensemble, write quorum and ack quorum must each be at least 1 and no larger than the one before, "
                f"but are {quorum}"
            )
        with as_storage_errors():
            bookies = await self._context.bookie_watcher.place([None] * quorum.ensemble, quorum)
            ledger = LedgerMetadata.new(
                ledger_id, quorum, bookies, labels, time.time_ns() // 10**6, secrets.randbits(63)
            )
            await self._ledgers.add(ledger)
        return ledger

    async def _readable(self, ledger_id: int) -> tuple[LedgerMetadata, LedgerEnd]:
        ledger = self._ledgers.cached(ledger_id)
        if not ledger and (adds := self._open.get(ledger_id)):
            return adds.ledger, adds.confirmed
        ledger = ledger or await self._ledgers.get(ledger_id)
        if not ledger.closed:
            raise StorageError(f"{self._context.title(ledger_id)} must be recovered before it is read")
        return ledger, LedgerEnd(ledger.last_entry, ledger.size_bytes)

    async def _if_moved(self, ledger: LedgerMetadata, entry_id: int) -> LedgerMetadata | None:
        """AutoRecovery moves entries to other bookies. Raises `NoSuchLedger` if the ledger is gone altogether."""
        fresh = await self._ledgers.get(ledger.id)
        return fresh if fresh.holders(entry_id) != ledger.holders(entry_id) else None
