"""One loaded topic's log: its ledgers, cursors and cache."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Final, Self

from turnout.cluster.ledgers.deletion_rule import Consumed, Discarded, Unused
from turnout.cluster.ledgers.factory import NewLedger
from turnout.cluster.ledgers.listed_copy_changes import AddressChange
from turnout.cluster.ledgers.services import LedgerServices
from turnout.cluster.services import ClusterServices
from turnout.errors import StorageError
from turnout.log import compacted_format
from turnout.log.ack_state import AckState
from turnout.log.appender import Appender
from turnout.log.cache import CacheBudget, CachedRange, EntryCache
from turnout.log.compaction_cursor import CompactionCursor
from turnout.log.cursor import Cursor, DurableCursor, cursor_records
from turnout.log.fenced_record import WriteFence
from turnout.log.ledger_list import TOPIC_DELETED, TopicLedgers
from turnout.log.offset_index import Ledger
from turnout.log.reader import LedgerReader
from turnout.log.retention import droppable
from turnout.metadata.store import Operation
from turnout.model.migration_types import MigrationMarker
from turnout.model.policy_table import Retention
from turnout.protocol.entries import header_of
from turnout.protocol.names import TopicName
from turnout.protocol.pb import stored_pb2 as stored
from turnout.runtime import clock
from turnout.runtime.tasks import Tasks, for_each, time_sliced

READ_BYTES: Final = 512 * 1024


def _kind(cursor_name: str) -> type[DurableCursor]:
    return CompactionCursor if cursor_name == compacted_format.CURSOR else DurableCursor


def _as_consumed(needed_from: int, ledger: Ledger) -> Consumed:
    return Consumed(None if ledger.is_gap else ledger.end, needed_from)


class TopicLog:
    """A topic's ledgers and cursors: Pulsar's `ManagedLedger`.

    Only the last ledger is open, and ledger ids only rise. Only confirmed entries can be read. A ledger is trimmed only
    when every cursor has saved a position past it, and retention lets it go. After `close` or `abandon` it writes
    nothing more.
    """

    def __init__(
        self, services: LedgerServices, topic: TopicName, ledgers: TopicLedgers, budget: CacheBudget, fence: WriteFence
    ) -> None:
        self.topic = topic
        self.write_fence = fence
        self.index = ledgers.index
        self.opened_after = ledgers.last_id
        """The last ledger of the load before this one."""
        self.cache = EntryCache(budget)
        self.appender = Appender(services.factory, services.settings, topic, ledgers, self.cache, fence)
        self.reader = LedgerReader(services.storage.router, self.change_addresses)
        self.is_terminated = ledgers.content.HasField("terminated_at")
        self.cursors: dict[str, Cursor] = {}
        self.retention: Retention | None = None
        """Nothing is trimmed until this is known."""
        self.on_trimmed: Callable[[], None] = lambda: None
        self._services = services
        self._ledgers = ledgers
        self._tasks = Tasks()
        self._trimming: asyncio.Task[None] | None = None
        self._trim_pauses = 0

    @classmethod
    async def open(
        cls,
        cluster: ClusterServices,
        topic: TopicName,
        budget: CacheBudget,
        fence: WriteFence,
        prepared: NewLedger | None,
    ) -> Self:
        """Fences any former writer, and continues on a new ledger."""
        services = cluster.ledger_services
        log = cls(services, topic, await TopicLedgers.load(cluster, topic, fence), budget, fence)
        # The roll succeeds only if no one else has loaded the topic since its list was read, just before these.
        refusal, records = await asyncio.gather(
            log.appender.roll(prepared=prepared), cursor_records(cluster.store, topic), return_exceptions=True
        )
        if refusal:
            raise refusal
        try:
            if isinstance(records, BaseException):
                raise records
            cursors = await for_each(
                records.items(), lambda each: _kind(each[0]).load(services, topic, *each, log.index, fence)
            )
        except BaseException:
            log.abandon(f"{topic} could not be loaded")
            raise
        for cursor in cursors:
            log._adopt(cursor)
        log.appender.on_rolled = log.trim_soon
        return log

    @property
    def identity(self) -> str:
        return self._ledgers.identity

    def identity_of(self, ledger_id: int) -> str:
        """That of the log in which a ledger was written. Other regions deduplicate by it."""
        return (ledger.log_id if (ledger := self.index.by_id.get(ledger_id)) else "") or self.identity

    @property
    def content(self) -> stored.LedgerList:
        return self._ledgers.content

    @property
    def migration_marker(self) -> MigrationMarker | None:
        return self._ledgers.migration_marker

    @property
    def last_ledger_id(self) -> int:
        return self._ledgers.last_id

    @property
    def storage_in_use(self) -> str:
        """The name of the storage cluster that has the open ledger."""
        return self.index.ledgers[-1].copies.live.cluster

    @property
    def durable_cursors(self) -> list[DurableCursor]:
        return [cursor for cursor in self.cursors.values() if isinstance(cursor, DurableCursor)]

    @property
    def compaction(self) -> CompactionCursor | None:
        cursor = self.cursors.get(compacted_format.CURSOR)
        return cursor if isinstance(cursor, CompactionCursor) else None

    @property
    def properties(self) -> dict[str, str]:
        return {item.key: item.value for item in self._ledgers.content.properties}

    async def set_properties(self, changes: Mapping[str, str | None]) -> None:
        """None removes one."""

        def change(content: stored.LedgerList) -> None:
            merged = {**self.properties, **changes}
            del content.properties[:]
            content.properties.extend(stored.Property(key=k, value=v) for k, v in merged.items() if v is not None)

        await self._tasks.run_uninterrupted(self._ledgers.edit(change))

    async def terminate(self) -> None:
        """The caller has stopped every producer."""

        def change(content: stored.LedgerList) -> None:
            content.terminated_at.ledger, content.terminated_at.entry = self.index.position(self.index.end - 1)

        async def record() -> None:
            await self._ledgers.edit(change)
            self.is_terminated = True

        if not self.is_terminated:
            await self._tasks.run_uninterrupted(record())

    async def add_cursor(self, name: str, start: int, properties: Mapping[str, str]) -> DurableCursor:
        cursor = _kind(name)(self._services, self.topic, name, self.index, self.write_fence)
        cursor.acks = AckState(max(start, self.index.start))
        self._adopt(cursor)  # From now on it holds back trimming.
        try:
            await cursor.set_properties(properties)
        except BaseException:
            del self.cursors[name]
            raise
        return cursor

    def add_reader(self, name: str, start: int) -> Cursor:
        cursor = self.cursors[name] = Cursor(name, AckState(max(start, self.index.start)))
        return cursor

    async def delete_cursor(self, cursor: Cursor) -> None:
        if isinstance(cursor, DurableCursor):
            await self._tasks.run_uninterrupted(cursor.delete())
        self.forget_cursor(cursor)

    def forget_cursor(self, cursor: Cursor) -> None:
        if self.cursors.get(cursor.name) is cursor:
            del self.cursors[cursor.name]
            self.trim_soon()

    async def read(self, offset: int, max_bytes: int = READ_BYTES) -> CachedRange:
        """Returns a run that holds the entry at `offset`."""
        if run := self.cache.find(offset):
            return run
        ledger = self.index.ledger_at(offset)
        if not ledger.base <= offset < ledger.end:
            raise StorageError(f"an entry of {self.topic} was dropped while it was being read")
        stop = min(ledger.end, self.cache.next_start(offset) or ledger.end)
        entries = await self.reader.read(ledger, offset - ledger.base, stop - 1 - ledger.base, max_bytes)
        run = CachedRange(offset, ledger.id, offset - ledger.base, entries)
        if max_bytes >= READ_BYTES and not self.write_fence.revoked:
            self.cache.add(run)
        return run

    async def read_unless_abandoned(self, offset: int) -> CachedRange | None:
        """For loading, which must not wait for storage that was abandoned. None if the entry is out of reach."""
        if (ledger := self.index.ledger_at(offset)).is_gap:
            return None
        router = self._services.storage.router
        return await router.unless_abandoned(ledger.copies.live.cluster, lambda: self.read(offset))

    async def entry(self, offset: int) -> bytes:
        run = await self.read(offset, max_bytes=1)
        return run.entries[offset - run.start]

    async def published_by_ms(self, offset: int) -> int:
        """An entry's publish time, for those who must not wait for an archive. There, it is its ledger's end."""
        ledger = self.index.ledger_at(offset)
        if not self.cache.find(offset) and await self._is_archive(ledger.copies.live.cluster):
            return ledger.sealed_at_ms
        return header_of(await self.entry(offset)).publish_time_ms

    async def has_archived_ledgers(self) -> bool:
        """Those that are still read from a backup count too."""
        clusters = {ledger.copies.live.cluster for ledger in self.index.ledgers}
        return any([await self._is_archive(name) for name in sorted(clusters)])

    async def _is_archive(self, cluster: str) -> bool:
        return cluster != self.storage_in_use and await self._services.storage.kind_of(cluster) is not None

    async def find_time(self, publish_time_ms: int) -> int:
        """The first offset published at or after a time, taking producers' clocks to agree."""
        low, high = self.index.start, self.index.end
        while (low := max(low, self.index.start)) < high:
            middle = (low + high) // 2
            if header_of(await self.entry(middle)).publish_time_ms < publish_time_ms:
                low = middle + 1
            else:
                high = middle
        return low

    async def find_unexpired(self, start: int, cutoff_ms: int) -> int:
        """Like `find_time`, but passes no entry unseen: one producer's slow clock must not expire another's."""
        offset = start
        while (offset := max(offset, self.index.start)) < self.index.end:
            ledger = self.index.ledger_at(offset)
            if ledger.is_gap:
                break
            if 0 < ledger.sealed_at_ms < cutoff_ms:
                offset = ledger.end
                continue
            run = await self.read(offset)
            for entry in run.entries[offset - run.start :]:
                if header_of(entry).publish_time_ms >= cutoff_ms:
                    return offset
                offset += 1
            await asyncio.sleep(0)
        return offset

    def trim_soon(self) -> None:
        if not self._trimming and self._droppable():
            self._trimming = self._tasks.spawn(self._trim())

    @contextmanager
    def not_trimming(self) -> Iterator[None]:
        """A trim that has been decided on still ends, but that rests on what the cursors had saved before."""
        self._trim_pauses += 1
        try:
            yield
        finally:
            self._trim_pauses -= 1
            self.trim_soon()

    async def trim(self) -> None:
        await self._tasks.run_uninterrupted(self._trim())

    async def drop_below(self, offset: int) -> None:
        """Drops the sealed ledgers that end by there, whatever cursors and retention would keep."""

        async def drop() -> None:
            while True:
                async with self._ledgers.changing:
                    ledgers = self.index.ledgers
                    if count := bisect_right(ledgers, offset, hi=len(ledgers) - 1, key=lambda ledger: ledger.end):
                        await self._ledgers.drop_first(count, lambda _: Discarded("its topic was truncated"))
                self._follow_trim()
                if not count:
                    return

        await self._tasks.run_uninterrupted(drop())

    async def move_to_active_storage(self) -> None:
        """Afterwards no ledger that is still written to, data or cursor, is on another storage cluster."""
        active = (await self._services.storage.epoch()).value.active
        await self.appender.roll(unless=lambda: self.storage_in_use == active)
        await for_each(self.durable_cursors, lambda cursor: cursor.leave_ledger_unless_on(active))

    async def prepare_to_leave(self) -> set[str]:
        """Before a migration: records the compacted ledger, and returns the storage clusters that hold entries."""
        held = {ledger.copies.live.cluster for ledger in self.index.ledgers}
        if compaction := self.compaction:
            await compaction.leave_ledger_unless_on(self.storage_in_use)
            held |= {compaction.ledger.copies.live.cluster} if compaction.ledger else set()
        return held

    async def change_addresses(self, change: AddressChange) -> None:
        async def apply() -> None:
            async with self._ledgers.changing:
                sealed = {ledger.id: ledger.copies for ledger in self.index.ledgers[:-1]}
                changes, also = self.reader.fallbacks.sparing(change).apply(self.topic, sealed)
                if changes:
                    await self._ledgers.change_addresses(changes, also)
            if self.compaction:
                await self.compaction.change_addresses(change)

        await self._tasks.run_uninterrupted(apply())

    async def set_ledger_end(self, ledger_id: int, entries: int, size_bytes: int, *, is_recovered: bool) -> bool:
        """Ends a gap as it was recovered, or else gives up a sealed ledger. True if the topic must be reloaded."""

        async def apply() -> bool:
            async with self._ledgers.changing:
                ledger = self.index.by_id.get(ledger_id)
                if not ledger or ledger is self.index.ledgers[-1] or ((entries or is_recovered) and not ledger.is_gap):
                    return False
                found_empty = Unused("a ledger that was recovered with no entry", entries)
                if_empty = found_empty if is_recovered else Discarded("it was unreadable, and an operator skipped it")
                await self._ledgers.set_ledger_end(ledger, entries, size_bytes, if_empty)
                self.retention = None
                return True

        return await self._tasks.run_uninterrupted(apply())

    async def set_migration_marker(self, marker: MigrationMarker, also: Sequence[Operation] = ()) -> None:
        async def mark() -> None:
            async with self._ledgers.changing:
                await self._ledgers.mark(marker, also)

        await self._tasks.run_uninterrupted(mark())

    async def close(self) -> None:
        """Stores every append and ack that has come in, and leaves the log ready for its next owner."""
        self.retention = None
        try:
            await for_each([self.appender.close, *(cursor.close for cursor in self.durable_cursors)], lambda end: end())
        finally:
            self.abandon(f"{self.topic} is being unloaded")
            await self._tasks.join()

    def abandon(self, reason: str) -> None:
        """Stops at once and writes nothing more. The next owner recovers, as after a crash."""
        self.write_fence.revoked = self.write_fence.revoked or reason
        self.retention = None
        self.appender.abandon()
        for cursor in self.durable_cursors:
            cursor.release_ledger()
        self.cache.drop_below(self.index.end)

    async def delete(self, also: Sequence[Operation] = ()) -> None:
        """Removes the records and queues the ledgers for deletion. `also` goes into the last commit."""
        self.write_fence.check()
        self.abandon(f"{self.topic} is being deleted")
        await asyncio.gather(self.appender.join(), self._tasks.join())
        async for cursor in time_sliced(self.durable_cursors):
            await cursor.abandon()
        cursors = (cursor.deletion(TOPIC_DELETED) for cursor in self.durable_cursors)
        await self._ledgers.delete(self._services, cursors, also)

    def _adopt(self, cursor: DurableCursor) -> None:
        self.cursors[cursor.name] = cursor
        cursor.on_saved = self.trim_soon

    def _droppable(self) -> int:
        if not self.retention or self._trim_pauses or len(self.index.ledgers) == 1:
            return 0
        return droppable(self.index.ledgers, self._needed_from(), self.retention, clock.time_ms())

    def _needed_from(self) -> int:
        return min((cursor.saved_floor for cursor in self.cursors.values()), default=self.index.end)

    async def _trim(self) -> None:
        try:
            while True:
                async with self._ledgers.changing:
                    if not (count := self._droppable()):
                        return
                    await self._ledgers.drop_first(count, partial(_as_consumed, self._needed_from()))
                self._follow_trim()
        finally:
            self._trimming = None

    def _follow_trim(self) -> None:
        # A cursor may have been created or rewound while the CAS was under way.
        self.on_trimmed()
        for cursor in self.cursors.values():
            cursor.acks.add_range(0, self.index.start)
        self.cache.drop_below(self.index.start)
