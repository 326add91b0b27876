"""A log's stored records on their way to another cluster: frozen and read out at one end, written at the other."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Final

import msgspec

from turnout.cluster import paths
from turnout.cluster.context import Cluster
from turnout.cluster.deletions import doom
from turnout.log import compacted_format, gaps
from turnout.log.cursor import DurableCursor, cursor_copies
from turnout.log.ledger_list import passage_of, set_passage
from turnout.metadata.store import ABSENT, Check, Delete, Operation, Put, VersionConflict
from turnout.model import protos
from turnout.model.addresses import Address, Copies, Properties
from turnout.model.errors import Unavailable
from turnout.model.passage import Passage, Stage
from turnout.protocol.names import TopicName, decode_segment
from turnout.protocol.pb.stored_pb2 import CursorRecord, LedgerList

_COMMIT_BYTES: Final = 512 * 1024
"""ZooKeeper takes a megabyte in one transaction."""
_PAST_EVERY_ENTRY: Final = 2**62


class CarriedLog(msgspec.Struct, frozen=True):
    """Every ledger in it is stamped, with the source's name for its storage cluster."""

    ledgers: bytes
    cursors: dict[str, bytes]


class StoredLog:
    def __init__(self, cluster: Cluster, topic: TopicName, content: LedgerList, version: int) -> None:
        self._cluster = cluster
        self._topic = topic
        self._path = paths.log(topic)
        self._content = content
        self._version = version

    @classmethod
    async def read(cls, cluster: Cluster, topic: TopicName) -> "StoredLog":
        found = await cluster.store.get(path := paths.log(topic))
        return cls(cluster, topic, protos.parse(LedgerList, found.value, path), found.version)

    @property
    def passage(self) -> Passage | None:
        return passage_of(self._content, self._path)

    async def freeze(self, last_ledger_id: int, passage: Passage) -> None:
        """The commit of a carry. Copies that were kept for a switch's rollback go with it, as the topic has."""
        ledgers = self._content.ledgers
        if not ledgers or ledgers[-1].id != last_ledger_id or not ledgers[-1].sealed_at_ms:
            raise Unavailable(f"{self._topic} was not sealed cleanly, and must be recovered before it is carried")
        if any(map(gaps.is_gap, ledgers)):
            raise Unavailable(f"{self._topic} has a ledger whose end is unknown. `bookie-clusters status` says more")
        retired: list[Address] = []
        for item in ledgers:
            copies = Copies.read(item.id, item.properties, self._cluster.storage.first)
            Copies(copies.live).stamp(item.id, item.properties)
            retired += copies.retired
        set_passage(self._content, passage)
        also = [*doom(retired), *await self._drop_retired_compacted()]
        await self._cluster.store.put(self._path, self._content.SerializeToString(), self._version, also)

    async def export(self) -> CarriedLog:
        cursors = await self._cursors()
        for cursor in cursors.values():
            if copies := cursor_copies(cursor, self._cluster.storage.first):
                copies.stamp(cursor.ledger, cursor.properties)
        return CarriedLog(self._content.SerializeToString(), {n: c.SerializeToString() for n, c in cursors.items()})

    async def release(self) -> None:
        """Forgets a frozen log. Its ledgers are the other cluster's to delete."""
        for name in await self._cluster.store.children(self._path):
            await self._cluster.store.commit(Check(self._path, self._version), Delete(f"{self._path}/{name}"))
        await self._cluster.store.commit(Delete(self._path, self._version))

    async def install(self, carried: CarriedLog, storages: Mapping[str, str], passage: Passage, guard: Check) -> None:
        """Puts an arriving log in this one's place. What a drain left behind here comes before it."""
        content, before = protos.parse(LedgerList, carried.ledgers, "a carried log"), self.passage
        if self._version != ABSENT and (not before or before.stage is Stage.ADOPTED):
            raise VersionConflict(self._path)
        cursors = {name: protos.parse(CursorRecord, data, "a carried cursor") for name, data in carried.cursors.items()}
        for ledger_id, properties in _stamps(content, cursors.values()):
            live = Copies.read(ledger_id, properties, "").live
            Copies(Address(storages[live.cluster], live.stored_id)).stamp(ledger_id, properties)
        if compaction := cursors.get(compacted_format.CURSOR):
            compacted_format.readdress(compaction, lambda at: Address(storages[at.cluster], at.stored_id))
        changes: list[Operation] = []
        present = {} if self._version == ABSENT else await self._cursors()
        for name, cursor in present.items():
            if before and name in before.forced_subscriptions:  # Its backlog is here, and was never acked.
                cursors.pop(name, None)
                continue
            if name == compacted_format.CURSOR and before and before.stage is Stage.DRAINING:
                if name not in cursors:  # It covers the history that stayed here.
                    continue
                changes += doom(compacted_format.addresses(cursor, self._cluster.storage.first))
            copies = cursor_copies(cursor, self._cluster.storage.first)
            changes += [] if name in cursors else [Delete(paths.cursor(self._topic, name))]
            changes += doom(copies.all) if copies and before and before.stage is Stage.DRAINING else []
        changes += [Put(paths.cursor(self._topic, name), each.SerializeToString()) for name, each in cursors.items()]
        if before and before.stage is Stage.FROZEN:
            self._content = LedgerList()
        history = [item for item in self._content.ledgers if item.entries]
        empty = [item for item in self._content.ledgers if not item.entries]
        first = self._cluster.storage.first
        doomed = doom(copy for item in empty for copy in Copies.read(item.id, item.properties, first).all)
        whole = protos.clone(content)
        del whole.ledgers[:]
        whole.ledgers.extend([*history, *content.ledgers])
        set_passage(whole, passage)
        await self._write(whole, passage, _in_commits(changes), [guard, *doomed])

    async def _write(
        self, whole: LedgerList, passage: Passage, groups: list[list[Operation]], also: Sequence[Operation]
    ) -> None:
        store, version = self._cluster.store, self._version
        if len(groups) > 1:
            forced = self.passage.forced_subscriptions if self.passage else frozenset()
            set_passage(
                self._content, msgspec.structs.replace(passage, stage=Stage.ARRIVING, forced_subscriptions=forced)
            )
            version = await store.put(self._path, self._content.SerializeToString(), version, also[:1])
            for group in groups[:-1]:
                await store.commit(Check(self._path, version), *group)
        await store.put(self._path, whole.SerializeToString(), version, [*also, *groups[-1]])

    async def _drop_retired_compacted(self) -> list[Operation]:
        found = await self._cluster.store.get(path := paths.cursor(self._topic, compacted_format.CURSOR))
        if found.version == ABSENT:
            return []
        record, first = protos.parse(CursorRecord, found.value, path), self._cluster.storage.first
        before = set(compacted_format.addresses(record, first))
        compacted_format.readdress(record, lambda at: at, first)
        retired = before - set(compacted_format.addresses(record, first))
        return [Put(path, record.SerializeToString(), found.version), *doom(retired)]

    async def _cursors(self) -> dict[str, CursorRecord]:
        store = self._cluster.store
        names = await store.children(self._path)
        found = await asyncio.gather(*(store.get(f"{self._path}/{name}") for name in names))
        return {
            decode_segment(name): protos.parse(CursorRecord, record.value, f"{self._path}/{name}")
            for name, record in zip(names, found, strict=True)
            if record.version != ABSENT
        }


def continuation(cursors: Iterable[DurableCursor], last_ledger_id: int) -> CarriedLog:
    """For a drain: a log with no entries and a new identity, whose cursors keep all but their positions."""
    carried = {}
    for cursor in cursors:
        record = CursorRecord(ledger=-1, mark_ledger=last_ledger_id, mark_entry=_PAST_EVERY_ENTRY)
        for key, number in cursor.numbers.items():
            record.numbers.add(key=key, value=number)
        for key, value in cursor.properties.items():
            record.properties.add(key=key, value=value)
        carried[cursor.name] = record.SerializeToString()
    return CarriedLog(b"", carried)


def storages_in(carried: CarriedLog) -> set[str]:
    cursors = [CursorRecord.FromString(data) for data in carried.cursors.values()]
    compacted = {address.cluster for cursor in cursors for address in compacted_format.addresses(cursor, "")}
    stamps = _stamps(LedgerList.FromString(carried.ledgers), cursors)
    return compacted | {Copies.read(ledger_id, properties, "").live.cluster for ledger_id, properties in stamps}


def _stamps(content: LedgerList, cursors: Iterable[CursorRecord]) -> Iterator[tuple[int, Properties]]:
    yield from ((item.id, item.properties) for item in content.ledgers)
    yield from ((cursor.ledger, cursor.properties) for cursor in cursors if cursor.ledger >= 0)


def _in_commits(operations: Iterable[Operation]) -> list[list[Operation]]:
    groups, size = [list[Operation]()], 0
    for operation in operations:
        cost = len(operation.path) + (len(operation.value) if isinstance(operation, Put) else 0)
        if size and size + cost > _COMMIT_BYTES // 2:
            groups, size = [*groups, []], 0
        groups[-1].append(operation)
        size += cost
    return groups
