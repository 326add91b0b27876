"""A log's stored records on their way to another cluster: frozen and read out at one end, written at the other."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Final

import msgspec

from turnout.cluster import paths
from turnout.cluster.ledgers.deletion_rule import Copied, Discarded, enqueue_deletion
from turnout.cluster.ledgers.services import LedgerServices
from turnout.errors import Unavailable
from turnout.log import compacted_format, ledger_list, references
from turnout.log.deletion import discard_log, remove_records
from turnout.log.ledger_list import migration_marker_of, migration_state_of, read_ledgers, set_migration_marker
from turnout.log.migration.merge_writer import LogRecords, MergeWriter
from turnout.log.topic_log import TopicLog
from turnout.metadata.commit_splitting import MAX_OPERATIONS, Step, commit_first, in_commits
from turnout.metadata.store import ABSENT, Check, Delete, Operation, Put, VersionConflict
from turnout.model import internal_cursors, protobuf_records
from turnout.model.ledger_address import LedgerAddress, LedgerCopies, LedgerKind
from turnout.model.migration_types import LogMigrationState, MigrationMarker
from turnout.protocol.names import TopicName, decode_segment
from turnout.protocol.pb.stored_pb2 import CursorRecord, LedgerList
from turnout.runtime.tasks import time_sliced

_PAST_EVERY_ENTRY: Final = 2**62
LEFT: Final = (LogMigrationState.FROZEN, LogMigrationState.DRAINING)


class LogSnapshot(msgspec.Struct, frozen=True):
    """Every ledger in it is stamped, with the source's name for its storage cluster."""

    ledgers: bytes
    cursors: dict[str, bytes]


class UnloadedLog:
    """One log's records, read and changed with no topic loaded, as a migration needs.

    It holds the list of ledgers as it was read. Every write checks that version, so it fails if the log has been loaded
    or changed since.
    """

    def __init__(self, services: LedgerServices, topic: TopicName, content: LedgerList, version: int) -> None:
        self._services = services
        self._store = services.store
        self._topic = topic
        self._path = paths.log(topic)
        self._content = content
        self._version = version

    @classmethod
    async def read(cls, services: LedgerServices, topic: TopicName) -> "UnloadedLog":
        found = await references.read_log(services.store, topic)
        return cls(services, topic, found.value, found.version)

    @property
    def state(self) -> LogMigrationState:
        return migration_state_of(self._content, self._path)

    @property
    def migration_marker(self) -> MigrationMarker | None:
        return migration_marker_of(self._content, self._path)

    @property
    def unchanged(self) -> Check:
        return Check(self._path, self._version)

    def has_left(self, generation: int) -> bool:
        """Whether the migration of that generation, or a later one, has been committed here."""
        return bool((marker := self.migration_marker) and marker.stage in LEFT and marker.generation >= generation)

    async def freeze(self, last_ledger_id: int, marker: MigrationMarker, guard: Check) -> None:
        """The commit of a carry. Old copies that a switch has kept stay listed here, until `release`."""
        ledgers = self._content.ledgers
        if not ledgers or ledgers[-1].id != last_ledger_id or not ledgers[-1].sealed_at_ms:
            raise Unavailable(f"{self._topic} was not sealed cleanly, and must be recovered before it is carried")
        cursors, version = await self._compaction()
        async for each in self._walk(self._content, cursors):
            if each.reference.is_gap:
                raise Unavailable(
                    f"{self._topic} has a ledger whose end is unknown. `turnout admin bookie-clusters status` says more"
                )
            if each.reference.kind is not LedgerKind.CURSOR:
                self._check_not_in_doubt(each.copies)
                each.stamp(each.copies, None)
        also: list[Operation] = [guard]
        also += (Put(paths.cursor(self._topic, name), it.SerializeToString(), version) for name, it in cursors.items())
        set_migration_marker(self._content, marker)
        await self._store.put(self._path, protobuf_records.packed(self._content), self._version, also)

    async def export(self) -> LogSnapshot:
        """With the live copies only."""
        content, cursors = protobuf_records.clone(self._content), await self._cursors()
        async for each in self._walk(content, cursors):
            each.stamp(each.copies.only_live(), None)
        return LogSnapshot(content.SerializeToString(), {n: c.SerializeToString() for n, c in cursors.items()})

    async def old_copies(self) -> list[LedgerCopies]:
        """Of each ledger that has any."""
        cursors, _ = await self._compaction()
        return [each.copies async for each in self._walk(self._content, cursors) if each.copies.retired]

    async def release(self, returning: LogRecords | None = None) -> None:
        """Forgets a frozen log. Its live copies are the other cluster's to delete, and the old ones go now.

        A ledger that returns at the same address has not been copied there, so it gets its old copies back.
        """
        old = {copies.live: copies for copies in await self.old_copies()}
        for live in await _restore_old_copies(returning, old) if returning else ():
            del old[live]
        await self._drop_old_copies(old)
        cursors = await self._cursor_deletions(lambda *_: [])
        await remove_records(self._store, self.unchanged, cursors, [*chain(*map(self._as_copied, old.values()))])
        self._content, self._version = LedgerList(), ABSENT

    async def discard(self) -> None:
        """Deletes what a drain left here, of a topic that has since been deleted where it went."""
        evidence = Discarded("its topic was deleted on the cluster that it had migrated to")

        def queued(name: str, cursor: CursorRecord) -> list[Put]:
            listed = references.walk(str(self._topic), LedgerList(), {name: cursor}, self._services.storage.first)
            return enqueue_deletion(self._topic, [copy for each in listed for copy in each.copies.all], evidence)

        cursors = await self._cursor_deletions(queued)
        await discard_log(self._services, self._topic, self._content, self._version, evidence, cursors)
        self._content, self._version = LedgerList(), ABSENT

    async def install(
        self, carried: LogSnapshot, storages: Mapping[str, str], marker: MigrationMarker, guards: Sequence[Operation]
    ) -> None:
        """Puts an arriving log in this one's place. What a drain has left here is merged into it."""
        before = self.migration_marker
        if self._version != ABSENT and self.state in (LogMigrationState.UNMARKED, LogMigrationState.ADOPTED):
            raise VersionConflict(self._path)
        log = await _readdressed(carried, storages)
        if self.state is LogMigrationState.FROZEN:  # The arriving log lists whatever is left of its ledgers.
            await self.release(log)
        drained = _drains_before(log.content, marker)
        if self._content.ledgers:
            left_behind = LogRecords(self._content, await self._cursors())
            log = await MergeWriter(self._services, self._topic, left_behind, log).merged()
            drained -= {before.generation} if before and before.stage is LogMigrationState.DRAINING else set()
        set_migration_marker(log.content, msgspec.structs.replace(marker, drained=drained))
        await self._write(log, marker, guards)

    async def _write(self, log: LogRecords, marker: MigrationMarker, guards: Sequence[Operation]) -> None:
        """Cursors that do not fit one commit go first. Merging again with some of them written gives the same."""
        store, version = self._store, self._version
        present = [] if version == ABSENT else map(decode_segment, await store.children(self._path))
        changes: list[Step] = [
            [Delete(paths.cursor(self._topic, name))] async for name in time_sliced(present) if name not in log.cursors
        ]
        async for name in time_sliced(sorted(log.cursors, key=lambda name: name == compacted_format.CURSOR)):
            changes.append([Put(paths.cursor(self._topic, name), log.cursors[name].SerializeToString())])
        *earlier, last = in_commits(changes)
        if earlier:
            set_migration_marker(self._content, msgspec.structs.replace(marker, stage=LogMigrationState.ARRIVING))
            version = await store.put(self._path, protobuf_records.packed(self._content), version, guards)
            for group in earlier:
                await store.commit(Check(self._path, version), *group)
        # A merge that is repeated reads the ledgers that it replaces, so none may be queued before the list is
        # written. Those that do not fit that commit follow it, and a crash just then wastes their space.
        checks = [each for each in log.also if isinstance(each, Check)]
        queued, *later = in_commits([each] for each in log.also if not isinstance(each, Check))
        await store.put(self._path, protobuf_records.packed(log.content), version, [*guards, *checks, *queued, *last])
        for group in later:
            await store.commit(*group)

    async def _drop_old_copies(self, old: dict[LedgerAddress, LedgerCopies]) -> None:
        """Unlists and queues old copies, and takes them out of `old`, until the others fit the last commit."""
        ledgers = await read_ledgers(self._content, self._services.storage.first)
        due = [(at, ledger.copies) for at, ledger in enumerate(ledgers) if ledger.copies.live in old]

        async def unlist(count: int, queued: list[Operation]) -> None:
            content = protobuf_records.clone(self._content)
            for at, copies in due[:count]:
                copies.only_live().stamp(content.ledgers[at].id, content.ledgers[at].properties)
            self._version = await self._store.put(self._path, protobuf_records.packed(content), self._version, queued)
            self._content = content
            for _, copies in due[:count]:
                del old[copies.live]
            del due[:count]

        while len(due) > MAX_OPERATIONS // 2:
            await commit_first((self._as_copied(copies) for _, copies in due), unlist)

    def _as_copied(self, copies: LedgerCopies) -> list[Put]:
        return enqueue_deletion(self._topic, copies.retired, Copied(copies))

    async def _cursor_deletions(self, queued: Callable[[str, CursorRecord], list[Put]]) -> Iterator[Step]:
        """That of `__compaction` comes last, and so shares a commit with the log's own."""
        cursors = await self._cursors()
        names = sorted(cursors, key=lambda name: name == compacted_format.CURSOR)
        return ([Delete(paths.cursor(self._topic, name)), *queued(name, cursors[name])] for name in names)

    def _check_not_in_doubt(self, copies: LedgerCopies) -> None:
        if copies.is_in_doubt:
            raise Unavailable(
                f"ledger {copies.live} of {self._topic} has failed a read, so it needs its older copy. Run `turnout "
                "admin bookie-clusters retry` to repair it, or give it up with `turnout admin bookie-clusters skip`"
            )

    async def _cursors(self) -> dict[str, CursorRecord]:
        return await references.read_cursors(self._store, self._topic)

    async def _compaction(self) -> tuple[dict[str, CursorRecord], int]:
        """Only the cursor `__compaction`, if there is one, and its record's version."""
        found = await self._store.get(path := paths.cursor(self._topic, compacted_format.CURSOR))
        if not found.value:
            return {}, ABSENT
        return {compacted_format.CURSOR: protobuf_records.parse(CursorRecord, found.value, path)}, found.version

    def _walk(self, content: LedgerList, cursors: Mapping[str, CursorRecord]) -> AsyncIterator[references.ListedLedger]:
        return time_sliced(references.walk(str(self._topic), content, cursors, self._services.storage.first))


def empty_successor(log: TopicLog) -> LogSnapshot:
    """For a drain: a log with no entries and a new identity, whose cursors keep all but their positions.

    It keeps the topic's labels and its termination. An empty `__compaction` makes it keep what has not been compacted.
    """
    content, carried = protobuf_records.clone(log.content), {}
    del content.ledgers[:]
    content.ClearField("trimmed_through")
    for item in [item for item in content.properties if item.key == ledger_list.IDENTITY]:
        content.properties.remove(item)
    for cursor in log.durable_cursors:
        record = CursorRecord(ledger=-1, mark_ledger=log.last_ledger_id, mark_entry=_PAST_EVERY_ENTRY)
        for key, number in cursor.long_properties.items():
            if key not in (compacted_format.LEDGER, internal_cursors.NEXT_DUE):
                record.numbers.add(key=key, value=number)
        for key, value in cursor.properties.items():
            record.properties.add(key=key, value=value)
        carried[cursor.name] = record.SerializeToString()
    return LogSnapshot(content.SerializeToString(), carried)


async def _parsed(carried: LogSnapshot) -> LogRecords:
    cursors = {
        name: protobuf_records.parse(CursorRecord, data, "a carried cursor")
        async for name, data in time_sliced(carried.cursors.items())
    }
    return LogRecords(protobuf_records.parse(LedgerList, carried.ledgers, "a carried log"), cursors)


def _walk_carried(log: LogRecords) -> AsyncIterator[references.ListedLedger]:
    """Every ledger of a carried log is stamped, so no storage cluster need be named as the first."""
    return time_sliced(references.walk("", log.content, log.cursors, first=""))


async def storages_in(carried: LogSnapshot) -> set[str]:
    return {each.copies.live.cluster async for each in _walk_carried(await _parsed(carried))}


async def _readdressed(carried: LogSnapshot, storages: Mapping[str, str]) -> LogRecords:
    """Under this cluster's names for the storage clusters."""
    async for each in _walk_carried(log := await _parsed(carried)):
        live = each.copies.live
        each.stamp(each.copies.only_live(LedgerAddress(storages[live.cluster], live.stored_id)), None)
    return log


async def _restore_old_copies(log: LogRecords, old: Mapping[LedgerAddress, LedgerCopies]) -> list[LedgerAddress]:
    """Returns the live copies that the log lists."""
    restored = []
    async for each in _walk_carried(log):
        if copies := old.get(each.copies.live):
            each.stamp(copies, None)
            restored.append(copies.live)
    return restored


def _drains_before(content: LedgerList, adopted: MigrationMarker) -> frozenset[int]:
    left = migration_marker_of(content, "a carried log")
    return (left.drained if left else frozenset()) | ({adopted.generation} if not content.ledgers else set())
