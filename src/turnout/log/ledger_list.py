"""A topic's list of ledgers, Pulsar's `ManagedLedgerInfo`: the record in metadata, and the index that mirrors it.

A gap is a ledger that was open on a storage cluster when that was abandoned, with no owner to say where it ends. The
list marks it, and goes on with the next ledger. In memory it is one entry that can be neither read nor acked, so every
cursor waits there. Once its end is known, or an operator gives it up, the topic is loaded afresh.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Final, Self

from turnout import errors
from turnout.cluster import paths
from turnout.cluster.ledgers.deletion_rule import Discarded, Evidence, Unused, enqueue_deletion
from turnout.cluster.ledgers.factory import NewLedger
from turnout.cluster.ledgers.services import LedgerServices
from turnout.cluster.services import ClusterServices
from turnout.cluster.topic_catalog import CREATED_AT
from turnout.log import shadow_topics
from turnout.log.deletion import discard_log
from turnout.log.fenced_record import FencedRecord, WriteFence
from turnout.log.offset_index import Ledger, LedgerIndex
from turnout.metadata.commit_splitting import Step, commit_first
from turnout.metadata.store import ABSENT, Operation, Put
from turnout.model import json_records, protobuf_records
from turnout.model.ledger_address import LedgerCopies, Properties
from turnout.model.migration_types import LOG_MIGRATION_TRANSITIONS, LogMigrationState, MigrationMarker, TopicMoved
from turnout.protocol.names import TopicName
from turnout.protocol.pb import stored_pb2 as stored
from turnout.protocol.positions import Position
from turnout.runtime import clock, randomness
from turnout.runtime.state_machine import advance
from turnout.runtime.tasks import time_sliced
from turnout.storage.ledger_storage import LedgerDescription

IDENTITY: Final = "turnout.logId"
_MIGRATION_MARKER: Final = "turnout.passage"
TOPIC_DELETED: Final = Discarded("its topic was deleted")
_END_UNKNOWN: Final = "_pulsar.endUnknown"


def is_gap(item: stored.LedgerList.Ledger) -> bool:
    return any(each.key == _END_UNKNOWN for each in item.properties)


def open_gap(item: stored.LedgerList.Ledger) -> None:
    item.entries = item.size = 0
    item.ClearField("messages")
    if not is_gap(item):
        item.properties.add(key=_END_UNKNOWN, value="true")


def close_gap(item: stored.LedgerList.Ledger, entries: int, size_bytes: int) -> None:
    item.entries, item.size = entries, size_bytes
    item.ClearField("messages")
    for each in [each for each in item.properties if each.key == _END_UNKNOWN]:
        item.properties.remove(each)


def listed_ledgers(record: stored.LedgerList, first_cluster: str) -> Iterator[Ledger]:
    """A `sealed_at_ms` of 0 marks the one ledger whose end only storage knows."""
    for number, item in enumerate(record.ledgers, 1):
        yield Ledger(
            item.id,
            LedgerCopies.read(item.id, item.properties, first_cluster),
            1 if is_gap(item) else item.entries,
            item.size,
            item.sealed_at_ms or (clock.time_ms() if number < len(record.ledgers) else 0),
            is_gap=is_gap(item),
            log_id=identity_in(item.properties),
            messages=item.messages,
        )


async def read_ledgers(record: stored.LedgerList, first_cluster: str) -> list[Ledger]:
    """All of `listed_ledgers`, without holding the event loop."""
    return [ledger async for ledger in time_sliced(listed_ledgers(record, first_cluster))]


def as_empty(ledger: Ledger) -> Unused:
    is_known = not ledger.is_gap
    return Unused("a ledger that ended with no entry", ledger.entries if is_known else None)


def identity_in(properties: Properties) -> str:
    """Of a log. A ledger has its own if it was written as part of another log, which was then merged into this one."""
    return next((item.value for item in properties if item.key == IDENTITY), "")


def migration_marker_of(record: stored.LedgerList, path: str) -> MigrationMarker | None:
    texts = [item.value for item in record.properties if item.key == _MIGRATION_MARKER]
    return json_records.decode(texts[0].encode(), MigrationMarker, path) if texts else None


def migration_state_of(record: stored.LedgerList, path: str) -> LogMigrationState:
    return marker.stage if (marker := migration_marker_of(record, path)) else LogMigrationState.UNMARKED


def set_migration_marker(record: stored.LedgerList, marker: MigrationMarker) -> None:
    advance(LOG_MIGRATION_TRANSITIONS, migration_state_of(record, "of a log"), marker.stage)
    item = next((item for item in record.properties if item.key == _MIGRATION_MARKER), None)
    (item or record.properties.add(key=_MIGRATION_MARKER)).value = json_records.encode(marker).decode()


def erase_migration_marker(record: stored.LedgerList) -> None:
    """For a copy of the record that leaves the migrations of its cluster behind."""
    for item in [item for item in record.properties if item.key == _MIGRATION_MARKER]:
        record.properties.remove(item)


class TopicLedgers:
    """The owner's copy of one log's record.

    Every change is one compare-and-set, so a former owner cannot make one, and it reaches the index only after that
    has succeeded. Ledger ids only rise. A ledger is queued for deletion in the very commit that takes it off the list.
    """

    def __init__(
        self, topic: TopicName, record: FencedRecord, content: stored.LedgerList, ledgers: list[Ledger]
    ) -> None:
        self._topic = topic
        self._record = record
        self._content = content
        self.migration_marker = migration_marker_of(content, record.path)
        self.changing = asyncio.Lock()
        """Held around each change, and around whatever decided on it."""
        self.index = LedgerIndex()
        if content.HasField("trimmed_through"):
            self.index.trimmed_through = Position(content.trimmed_through.ledger, content.trimmed_through.entry)
        for ledger in ledgers:
            self.index.append(ledger)

    @classmethod
    async def load(cls, cluster: ClusterServices, topic: TopicName, fence: WriteFence) -> Self:
        """Fences the former writer. Nothing may be served until `extend` has confirmed the end that this finds."""
        found = await cluster.store.get(path := paths.log(topic))
        if found.version == ABSENT:
            await cluster.topic_locations.guard_creation(topic)  # A frozen log may have been released just now.
            raise errors.no_topic(topic)
        content = protobuf_records.parse(stored.LedgerList, found.value, path)
        marker = migration_marker_of(content, path)
        if marker and marker.stage in (LogMigrationState.FROZEN, LogMigrationState.ARRIVING):
            raise TopicMoved(topic, marker.remote, marker.migration)
        if refusal := await shadow_topics.refusal(cluster, topic, content):
            raise refusal
        await shadow_topics.drop_sources_ledgers(cluster, content)
        ledgers = await read_ledgers(content, cluster.storage.first)
        # A drain's commit ends the last ledger with entries, so a later one is empty, even on dead storage.
        is_drained = marker and marker.stage is LogMigrationState.DRAINING
        if ledgers and not (last := ledgers[-1]).sealed_at_ms and not is_drained:
            router, at = cluster.storage.router, last.copies.live

            async def recover() -> LedgerDescription:
                return await (await router.get(at.cluster)).recover(at.stored_id)

            if recovered := await router.unless_abandoned(at.cluster, recover):
                last.entries, last.size_bytes, last.readable_at = recovered.entries, recovered.size_bytes, at
            else:
                last.entries, last.is_gap = 1, True
        return cls(topic, FencedRecord(cluster.store, path, found.version, fence), content, ledgers)

    @property
    def identity(self) -> str:
        """Given with the first ledger. It goes wherever this record goes, and a topic that is made anew has another."""
        return identity_in(self._content.properties)

    @property
    def content(self) -> stored.LedgerList:
        return self._content

    @property
    def last_id(self) -> int:
        listed = self.index.ledgers[-1].id if self.index.ledgers else -1
        return max(listed, self.migration_marker.last_ledger_id) if self.migration_marker else listed

    async def extend(self, new: NewLedger) -> Ledger:
        """Ends the last ledger at its confirmed entries, or drops it if it has none, and lists the new one."""
        content, dropped = protobuf_records.clone(self._content), list[Put]()
        if content.ledgers:
            self._end_last(content)
            if not (last := self.index.ledgers[-1]).entries:
                del content.ledgers[-1]
                dropped = enqueue_deletion(self._topic, last.copies.all, as_empty(last))
        if not (self._content.ledgers or self.identity or any(item.key == CREATED_AT for item in content.properties)):
            content.properties.add(key=CREATED_AT, value=str(clock.time_ms()))  # A drain has made this log.
        if not self.identity:
            content.properties.add(key=IDENTITY, value=randomness.random_hex(8))
        new.copies.stamp(new.id, content.ledgers.add(id=new.id, sealed_at_ms=0).properties)
        await self._save(content, [new.epoch_unchanged, *dropped])
        if self.index.ledgers:
            self.index.ledgers[-1].sealed_at_ms = self.index.ledgers[-1].sealed_at_ms or clock.time_ms()
        self.index.append(ledger := Ledger(new.id, new.copies, readable_at=new.copies.live))
        return ledger

    async def end(self) -> None:
        """Records where the last ledger ends, so that the next owner need not ask storage."""
        self._end_last(content := protobuf_records.clone(self._content))
        await self._save(content, [])

    async def mark(self, marker: MigrationMarker, also: Sequence[Operation]) -> None:
        """The commit of a drain. It also records where the last ledger ends, as nothing is appended after it."""
        self._end_last(content := protobuf_records.clone(self._content))
        set_migration_marker(content, marker)
        await self._save(content, also)
        self.migration_marker = marker

    async def drop_first(self, count: int, evidence_for: Callable[[Ledger], Evidence]) -> None:
        """Drops as many of the first `count` ledgers as one commit takes."""

        async def drop(count: int, queued: list[Operation]) -> None:
            last, content = self.index.ledgers[count - 1], protobuf_records.clone(self._content)
            del content.ledgers[: next(at for at, item in enumerate(content.ledgers, 1) if item.id == last.id)]
            content.trimmed_through.ledger, content.trimmed_through.entry = last.id, last.entries - 1
            await self._save(content, queued)
            self.index.drop_first(count)

        ledgers = self.index.ledgers[:count]
        await commit_first((enqueue_deletion(self._topic, it.copies.all, evidence_for(it)) for it in ledgers), drop)

    async def change_addresses(self, changes: dict[int, LedgerCopies], also: Sequence[Operation]) -> None:
        content = protobuf_records.clone(self._content)
        async for item in time_sliced(content.ledgers):
            if item.id in changes:
                changes[item.id].stamp(item.id, item.properties)
        await self._save(content, also)
        for ledger_id, copies in changes.items():
            self.index.by_id[ledger_id].copies = copies

    async def set_ledger_end(self, ledger: Ledger, entries: int, size_bytes: int, if_empty: Evidence) -> None:
        """Ends a gap; with no entries, drops the ledger. The index cannot follow, so the topic must be reloaded."""
        content = protobuf_records.clone(self._content)
        if item := next((item for item in content.ledgers if item.id == ledger.id), None):
            close_gap(item, entries, size_bytes)
            if not entries:
                content.ledgers.remove(item)
            await self._save(content, enqueue_deletion(self._topic, () if entries else ledger.copies.all, if_empty))

    async def edit(self, change: Callable[[stored.LedgerList], None]) -> None:
        """For what the record holds beside its ledgers."""
        async with self.changing:
            change(content := protobuf_records.clone(self._content))
            await self._save(content, [])

    async def delete(self, services: LedgerServices, cursors: Iterable[Step], also: Sequence[Operation]) -> None:
        """The index does not follow, so the log must have been abandoned."""
        await discard_log(services, self._topic, self._content, self._record.version, TOPIC_DELETED, cursors, also)

    def _end_last(self, content: stored.LedgerList) -> None:
        item, last = content.ledgers[-1], self.index.ledgers[-1]
        item.entries, item.size = last.entries, last.size_bytes
        item.sealed_at_ms = last.sealed_at_ms or clock.time_ms()
        if last.messages:
            item.messages = last.messages
        if last.is_gap:
            open_gap(item)

    async def _save(self, content: stored.LedgerList, also: Sequence[Operation]) -> None:
        await self._record.save(protobuf_records.packed(content), also)
        self._content = content
