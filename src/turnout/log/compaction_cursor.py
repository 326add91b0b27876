"""The cursor `__compaction`, which lists a topic's compacted ledger, and other cursors' places in that ledger.

Acks go by offsets, which trimmed entries do not have. So a cursor's place in the compacted ledger is one position that
is kept beside its acks, and saved with them.
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property, partial
from typing import Final, NamedTuple, TypeVar

from turnout.cluster.ledgers import ledger_labels
from turnout.cluster.ledgers.deletion_rule import Discarded, Superseded, Unused, enqueue_deletion
from turnout.cluster.ledgers.factory import NewLedger
from turnout.cluster.ledgers.listed_copy_changes import AddressChange
from turnout.cluster.ledgers.read_fallback import ReadFallback
from turnout.errors import Conflict, StorageError, Unavailable
from turnout.log import compacted_format, cursor_format
from turnout.log.ack_state import AckState
from turnout.log.compacted_format import LEDGER, CompactedEntry, CompactedLedger
from turnout.log.cursor import Cursor, DurableCursor
from turnout.metadata.store import Operation
from turnout.model import internal_cursors, protobuf_records
from turnout.model.ledger_address import LedgerAddress, LedgerCopies, erase_stamp
from turnout.protocol.entries import header_of, without_prefixes
from turnout.protocol.pb.stored_pb2 import CursorRecord, CursorSnapshot
from turnout.protocol.pb.wire_pb2 import MessageId
from turnout.protocol.positions import Position

T = TypeVar("T")
_PAGE_BYTES: Final = 512 * 1024
UNFINISHED: Final = Unused("a compacted ledger that was never finished")
_LEDGER: Final = internal_cursors.COMPACTED_READ_LEDGER
_ENTRY: Final = internal_cursors.COMPACTED_READ_ENTRY


def compacted_read_position(cursor: Cursor) -> Position | None:
    """The first position from which compacted entries are still due to it."""
    return (
        Position(cursor.long_properties[_LEDGER], cursor.long_properties[_ENTRY])
        if _LEDGER in cursor.long_properties
        else None
    )


def set_compacted_read_position(cursor: Cursor, position: Position | None) -> None:
    if position != compacted_read_position(cursor):
        others = {key: number for key, number in cursor.long_properties.items() if key not in (_LEDGER, _ENTRY)}
        cursor.long_properties = others | ({_LEDGER: position.ledger, _ENTRY: position.entry} if position else {})
        cursor.changed()


class CompactedPage(NamedTuple):
    """The entries of one read of a compacted ledger, and where the next read goes on."""

    kept: list[CompactedEntry]
    """Empty at the end of the ledger."""
    ledger_id: int
    next_index: int


class CompactionAborted(Conflict):
    """A storage switch began, so the ledger that was being built has been given up."""


class CompactionCursor(DurableCursor):
    """Reads and replaces a topic's compacted ledger: Pulsar's `PulsarCompactorSubscription` and `CompactedTopic`.

    Its floor is the compaction horizon. The floor and the ledger change together, in one compare-and-set. A ledger that
    is being built is listed from its creation, so a crash never leaves one behind.
    """

    _opened: tuple[LedgerAddress, int] | None = None
    """The copy that is known to be sealed, and its number of entries."""
    _new: NewLedger | None = None

    @cached_property
    def _fallbacks(self) -> ReadFallback:
        return ReadFallback()

    @property
    def ledger(self) -> CompactedLedger | None:
        return compacted_format.listed(self._content, self.long_properties, self._services.storage.first)

    @property
    def unfinished(self) -> LedgerAddress | None:
        return compacted_format.building(self._content)

    async def page(self, start: Position, after: CompactedPage | None = None) -> CompactedPage:
        """Entries from `start` on. The page before saves a search, unless a compaction has come between."""

        async def read(ledger: CompactedLedger, entries: int) -> CompactedPage:
            if after and after.ledger_id == ledger.id:
                first = after.next_index
            else:
                first = 0 if start.ledger < 0 else await self._search(ledger, entries, lambda k: k.position < start)
            kept = await self._read(ledger, first, entries - 1) if first < entries else []
            return CompactedPage(kept, ledger.id, first + len(kept))

        return await self._reading(read) or CompactedPage([], -1, 0)

    async def last_before(self, stop: Position) -> CompactedEntry | None:
        async def read(ledger: CompactedLedger, entries: int) -> CompactedEntry | None:
            if entries and (last := await self._one(ledger, entries - 1)).position < stop:
                return last
            count = await self._search(ledger, entries, lambda kept: kept.position < stop)
            return await self._one(ledger, count - 1) if count else None

        return await self._reading(read)

    async def find_time(self, time_ms: int) -> Position | None:
        """Of the first entry that was published at or after a time."""

        async def read(ledger: CompactedLedger, entries: int) -> Position | None:
            at = await self._search(ledger, entries, lambda kept: header_of(kept.entry).publish_time_ms < time_ms)
            return (await self._one(ledger, at)).position if at < entries else None

        return await self._reading(read)

    async def begin(self, horizon: int) -> NewLedger:
        """Creates the ledger that is to take the present one's place."""
        ledger_id, entry = self._index.position(horizon - 1)
        labels = ledger_labels.of_compacted(self._topic)
        reached = {"pulsar/compactedTo": MessageId(ledger=ledger_id, entry=entry).SerializeToString()}

        async def create() -> NewLedger:
            new = await self._services.factory.create(labels | reached, topic=self._topic)
            try:
                async with self._writing:
                    await self._commit(self.ledger, self.acks.floor, new.copies.live, [new.epoch_unchanged])
            except BaseException as error:
                new.writer.abandon()
                if not isinstance(error, Unavailable):  # Else the outcome may be unknown.
                    await new.discard()
                raise
            self._new = new
            return new

        return await self._tasks.run_uninterrupted(create())

    def check_building(self, new: NewLedger) -> None:
        if self.unfinished != new.copies.live:
            raise CompactionAborted(f"storage was switched while {self._topic} was being compacted")

    async def finish(self, new: NewLedger, horizon: int) -> None:
        sealed = await new.writer.seal()

        async def swap() -> None:
            async with self._writing:
                self.check_building(new)
                old, ledger = self.ledger, CompactedLedger(new.id, new.copies, sealed.entries, sealed.size_bytes)
                replaced = enqueue_deletion(self._topic, old.copies.all if old else (), Superseded(new.copies.live))
                await self._commit(ledger, horizon, None, [new.epoch_unchanged, *replaced])
            self.on_saved()

        await self._tasks.run_uninterrupted(swap())

    async def give_up(self) -> None:
        async def drop() -> None:
            async with self._writing:
                if self.unfinished:
                    await self._commit(self.ledger, self.acks.floor, None)

        await self._tasks.run_uninterrupted(drop())

    async def leave_ledger_unless_on(self, cluster: str) -> None:
        """Also records the length of a ledger that Pulsar wrote, which a copy needs."""

        async def record() -> None:
            async with self._writing:
                ledger, unfinished = self.ledger, self.unfinished
                if ledger and ledger.entries is None:
                    storage = await self._services.storage.router.get(ledger.copies.live.cluster)
                    found = await storage.recover(ledger.copies.live.stored_id)
                    ledger = ledger._replace(entries=found.entries, size_bytes=found.size_bytes)
                stays = unfinished if unfinished and unfinished.cluster == cluster else None
                if self.copies or (ledger, stays) != (self.ledger, unfinished):
                    await self._commit(ledger, self.acks.floor, stays)

        await self._tasks.run_uninterrupted(record())

    async def export(self) -> tuple[CursorRecord, CursorSnapshot | None]:
        """Without the ledger that is being built."""
        ledger, (content, acks) = self.ledger, await super().export()
        compacted_format.write_into(content, ledger, None)
        return content, acks

    async def change_addresses(self, change: AddressChange) -> None:
        async with self._writing:
            if (ledger := self.ledger) and ledger.entries is not None:
                changes, also = self._fallbacks.sparing(change).apply(self._topic, {ledger.id: ledger.copies})
                if changes:
                    moved = ledger._replace(copies=changes[ledger.id])
                    await self._commit(moved, self.acks.floor, self.unfinished, also)

    def release_ledger(self) -> None:
        super().release_ledger()
        self._stop_building()

    def deletion(self, evidence: Discarded) -> list[Operation]:
        listed = compacted_format.addresses(self._content, self._services.storage.first, self.long_properties)
        return [*super().deletion(evidence), *enqueue_deletion(self._topic, listed, evidence)]

    def _stop_building(self) -> None:
        if self._new:
            self._new.writer.abandon()
            self._new = None

    async def _commit(
        self,
        ledger: CompactedLedger | None,
        floor: int,
        unfinished: LedgerAddress | None,
        also: Sequence[Operation] = (),
    ) -> None:
        """Queues for deletion the cursor's own ledger, if Pulsar left one, and an unfinished one that is unlisted."""
        if self._closed:
            raise Unavailable(f"{self._topic} is being unloaded")
        numbers, content = (
            self.long_properties | ({LEDGER: ledger.id} if ledger else {}),
            protobuf_records.clone(self._content),
        )
        cursor_format.write_into(content, cursor_format.encode(AckState(floor), numbers, self._index))
        content.ledger = -1
        erase_stamp(content.properties)
        compacted_format.write_into(content, ledger, unfinished)
        queued = self._unlisting(Superseded(None))
        if (before := self.unfinished) and before not in (unfinished, ledger and ledger.copies.live):
            queued += enqueue_deletion(self._topic, [before], UNFINISHED)
        await self._record.save(content.SerializeToString(), [*also, *queued])
        if before != unfinished:
            self._stop_building()
        self._content, self.long_properties, self._saved_floor = content, numbers, floor
        self.acks.add_range(0, floor)
        self._use(None)

    async def _reading(self, read: Callable[[CompactedLedger, int], Awaitable[T]]) -> T | None:
        async def read_at(ledger: CompactedLedger, address: LedgerAddress) -> T:
            if not (opened := self._opened) or opened[0] != address:
                storage = await self._services.storage.router.get(address.cluster)
                opened = self._opened = (address, (await storage.recover(address.stored_id)).entries)
            entries = opened[1] if ledger.entries is None else ledger.entries
            return await read(ledger._replace(copies=LedgerCopies(address)), entries)

        def change_addresses(change: AddressChange) -> Awaitable[None]:
            return self._tasks.run_uninterrupted(self.change_addresses(change))

        while ledger := self.ledger:
            try:
                return await read_at(ledger, ledger.copies.live)
            except StorageError as error:
                self._opened = None
                if self.ledger == ledger:  # Else it was replaced, or copied and cleaned up, under this read.
                    return await self._fallbacks.read(ledger.copies, error, partial(read_at, ledger), change_addresses)
        return None

    async def _read(self, ledger: CompactedLedger, first: int, last: int) -> list[CompactedEntry]:
        storage = await self._services.storage.router.get(ledger.copies.live.cluster)
        stored = await storage.read(ledger.copies.live.stored_id, first, last, _PAGE_BYTES)
        positions, entries = zip(*map(compacted_format.unpack, stored), strict=True)
        return list(map(CompactedEntry, positions, without_prefixes(list(entries))))

    async def _one(self, ledger: CompactedLedger, index: int) -> CompactedEntry:
        return (await self._read(ledger, index, index))[0]

    async def _search(self, ledger: CompactedLedger, entries: int, is_before: Callable[[CompactedEntry], bool]) -> int:
        low, high = 0, entries
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if is_before(await self._one(ledger, middle)) else (low, middle)
        return low
