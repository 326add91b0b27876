"""The ledgers that a topic's records refer to, read without loading the topic."""

from collections.abc import Iterator

from msgspec.structs import replace

from turnout.cluster import paths
from turnout.cluster.services import ClusterServices
from turnout.log import compacted_format, cursor_format, shadow_topics
from turnout.log.cursor import cursor_copies
from turnout.log.ledger_list import migration_marker_of, read_ledgers
from turnout.log.position_index import LedgerIndex
from turnout.metadata.store import ABSENT
from turnout.model import protobuf_records
from turnout.model.ledger_address import LedgerCopies, LedgerKind, LedgerReference
from turnout.model.migration import LogMigrationState
from turnout.protocol.names import TopicName
from turnout.protocol.pb.stored_pb2 import CursorRecord, LedgerList
from turnout.runtime.tasks import time_sliced


async def log_references(cluster: ClusterServices, topic: TopicName) -> list[LedgerReference]:
    """The last data ledger and every cursor ledger count as open: only their owner can replace them."""
    path, first = paths.log(topic), cluster.storage.first
    content = protobuf_records.parse(LedgerList, (await cluster.store.get(path)).value, path)
    if await shadow_topics.refusal(cluster, topic, content):
        return []  # Its data ledgers are its source's, and no owner will ever replace those of its cursors.
    await shadow_topics.drop_sources_ledgers(cluster, content)
    ledgers, marker = await read_ledgers(content, first), migration_marker_of(content, path)
    references = [
        LedgerReference(
            LedgerKind.DATA,
            str(topic),
            item.id,
            item.copies,
            item.entries,
            item.size_bytes,
            item is not ledgers[-1],
            item.is_gap,
        )
        async for item in time_sliced(ledgers)
    ]
    for name in await cluster.store.children(path):
        found = await cluster.store.get(f"{path}/{name}")
        if found.version != ABSENT:
            record = protobuf_records.parse(CursorRecord, found.value, f"{path}/{name}")
            if copies := cursor_copies(record, first):
                references.append(LedgerReference(LedgerKind.CURSOR, str(topic), record.ledger, copies, 0, 0, False))
            elif name == compacted_format.CURSOR:  # While it has a ledger, that says which is the compacted one.
                references += _compacted(record, topic, first)
    is_frozen = marker and marker.stage is LogMigrationState.FROZEN
    return [replace(each, is_frozen=True) async for each in time_sliced(references)] if is_frozen else references


def _compacted(record: CursorRecord, topic: TopicName, first: str) -> Iterator[LedgerReference]:
    """One whose length is not recorded counts as open, so that its owner is asked to record it."""
    kind, numbers = LedgerKind.COMPACTED, {number.key: number.value for number in record.numbers}
    if found := compacted_format.listed(record, numbers, first):
        entries = found.entries or 0
        yield LedgerReference(
            kind, str(topic), found.id, found.copies, entries, found.size_bytes, found.entries is not None
        )
    if unfinished := compacted_format.building(record):
        yield LedgerReference(kind, str(topic), unfinished.stored_id, LedgerCopies(unfinished), 0, 0, False)


async def stored_backlog(cluster: ClusterServices, topic: TopicName) -> int:
    """In entries, over all subscriptions. An estimate, since a record may trail its cursor and its last ledger."""
    path, index, backlog = paths.log(topic), LedgerIndex(), 0
    content = protobuf_records.parse(LedgerList, (await cluster.store.get(path)).value, path)
    for ledger in await read_ledgers(content, cluster.storage.first):
        index.append(ledger)
    for name in await cluster.store.children(path) if index.ledgers else ():
        if not name.startswith(("pulsar.", "__")) and (data := (await cluster.store.get(f"{path}/{name}")).value):
            backlog += cursor_format.decode(protobuf_records.parse(CursorRecord, data, path), index)[0].backlog(
                index.end
            )
    return backlog
