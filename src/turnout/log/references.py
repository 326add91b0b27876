"""The one walk over the ledgers that a topic's records list, without loading the topic.

A storage switch copies and deletes by it, a migration rewrites addresses by it, and a takeover checks by it. So a new
kind of ledger needs to be added only here.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from turnout.cluster import paths
from turnout.cluster.ledgers.services import LedgerServices
from turnout.cluster.services import ClusterServices
from turnout.log import compacted_format, cursor_format, shadow_topics
from turnout.log.compacted_format import CompactedLedger
from turnout.log.cursor import cursor_copies
from turnout.log.ledger_list import listed_ledgers, migration_state_of, read_ledgers
from turnout.log.offset_index import LedgerIndex
from turnout.metadata.store import ABSENT, Check, MetadataStore, Versioned
from turnout.model import protobuf_records
from turnout.model.ledger_address import LedgerCopies, LedgerKind, LedgerReference, Properties, is_stamped
from turnout.model.migration_types import LogMigrationState
from turnout.protocol.names import TopicName, decode_segment
from turnout.protocol.pb.stored_pb2 import CursorRecord, CursorSnapshot, LedgerList
from turnout.runtime.tasks import for_each, time_sliced
from turnout.storage.ledger_storage import LedgerDescription


class ListedLedger(NamedTuple):
    """A ledger as one record lists it."""

    reference: LedgerReference
    cursor: str | None
    """The cursor whose record lists it, or None for the log's own record."""
    is_stamped: bool
    """Whether the record says where it is. Apache Pulsar stamps nothing."""
    stamp: Callable[[LedgerCopies, LedgerDescription | None], None]
    """Changes the record, in memory, to list other copies. A compacted ledger's length is set from the description."""

    @property
    def copies(self) -> LedgerCopies:
        return self.reference.copies


def stamped_in(reference: LedgerReference, cursor: str | None, *places: Properties) -> ListedLedger:
    """For a ledger whose address is in these properties."""

    def stamp(copies: LedgerCopies, _: LedgerDescription | None) -> None:
        for properties in places:
            copies.stamp(reference.ledger_id, properties)

    return ListedLedger(reference, cursor, is_stamped(places[0]), stamp)


def walk(topic: str, content: LedgerList, cursors: Mapping[str, CursorRecord], first: str) -> Iterator[ListedLedger]:
    """The last data ledger and every cursor ledger count as open: only their owner can replace them.

    `first` is the storage cluster of the ledgers that have no stamp.
    """
    for number, (item, it) in enumerate(zip(content.ledgers, listed_ledgers(content, first), strict=True), 1):
        sealed = number < len(content.ledgers)
        listed = (it.id, it.copies, it.entries, it.size_bytes)
        data = LedgerReference(LedgerKind.DATA, topic, *listed, sealed, it.is_gap, sealed_at_ms=it.sealed_at_ms)
        yield stamped_in(data, None, item.properties)
    for name, record in cursors.items():
        if copies := cursor_copies(record, first):
            own = LedgerReference(LedgerKind.CURSOR, topic, record.ledger, copies, 0, 0, False)
            yield stamped_in(own, name, record.properties)
        if name == compacted_format.CURSOR:
            yield from filter(None, [compacted(topic, record, record, first), _unfinished(topic, record, first)])


def compacted(
    topic: str, record: CursorRecord, state: CursorRecord | CursorSnapshot, first: str
) -> ListedLedger | None:
    """`state` names the ledger. One whose length is not recorded counts as open, so that its owner records it."""
    if not (found := compacted_format.listed(record, compacted_format.numbers_of(state), first)):
        return None

    def stamp(copies: LedgerCopies, stored: LedgerDescription | None) -> None:
        length = (stored.entries, stored.size_bytes) if stored else (found.entries, found.size_bytes)
        unfinished = compacted_format.building(record)
        compacted_format.write_into(record, CompactedLedger(found.id, copies, *length), unfinished)

    kind, is_known = LedgerKind.COMPACTED, found.entries is not None
    reference = LedgerReference(kind, topic, found.id, found.copies, found.entries or 0, found.size_bytes, is_known)
    return ListedLedger(reference, compacted_format.CURSOR, is_known, stamp)


def _unfinished(topic: str, record: CursorRecord, first: str) -> ListedLedger | None:
    if not (at := compacted_format.building(record)):
        return None

    def stamp(copies: LedgerCopies, _: LedgerDescription | None) -> None:
        finished = compacted_format.listed(record, compacted_format.numbers_of(record), first)
        compacted_format.write_into(record, finished, copies.live)

    reference = LedgerReference(LedgerKind.COMPACTED, topic, at.stored_id, LedgerCopies(at), 0, 0, False)
    return ListedLedger(reference, compacted_format.CURSOR, True, stamp)


async def read_log(store: MetadataStore, topic: TopicName) -> Versioned[LedgerList]:
    """A log that does not exist reads as an empty one."""
    found = await store.get(path := paths.log(topic))
    return Versioned(protobuf_records.parse(LedgerList, found.value, path), Check(path, found.version))


async def read_cursors(store: MetadataStore, topic: TopicName) -> dict[str, CursorRecord]:
    names = await store.children(path := paths.log(topic))
    found = await for_each(names, lambda name: store.get(f"{path}/{name}"))
    return {
        decode_segment(name): protobuf_records.parse(CursorRecord, record.value, f"{path}/{name}")
        async for name, record in time_sliced(zip(names, found, strict=True))
        if record.version != ABSENT
    }


async def log_references(cluster: ClusterServices, topic: TopicName) -> list[LedgerReference]:
    content, unchanged = await read_log(cluster.store, topic)
    if await shadow_topics.refusal(cluster, topic, content):
        return []  # Its data ledgers are its source's, and no owner will ever replace those of its cursors.
    await shadow_topics.drop_sources_ledgers(cluster, content)
    cursors = await read_cursors(cluster.store, topic)
    is_frozen = migration_state_of(content, unchanged.path) is LogMigrationState.FROZEN
    return [
        replace(reference, is_frozen=True) if is_frozen else reference
        async for reference, cursor, _, _ in time_sliced(walk(str(topic), content, cursors, cluster.storage.first))
        # While `__compaction` has a ledger of its own, that one says which is the compacted ledger.
        if not (reference.kind is LedgerKind.COMPACTED and cursor and cursors[cursor].ledger >= 0)
    ]


async def stored_backlog(services: LedgerServices, topic: TopicName) -> int:
    """In entries, over all subscriptions. An estimate, since a record may trail its cursor and its last ledger."""
    index = LedgerIndex()
    for ledger in await read_ledgers((await read_log(services.store, topic)).value, services.storage.first):
        index.append(ledger)
    cursors = await read_cursors(services.store, topic) if index.ledgers else {}
    subscriptions = (record for name, record in cursors.items() if not name.startswith(("pulsar.", "__")))
    return sum([cursor_format.decode(each, index)[0].backlog(index.end) async for each in time_sliced(subscriptions)])
