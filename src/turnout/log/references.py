"""The ledgers that a topic's records refer to, read without loading the topic."""

from turnout.cluster import paths
from turnout.cluster.context import Cluster
from turnout.log.cursor import cursor_copies
from turnout.log.ledger_list import listed_ledgers
from turnout.metadata.store import ABSENT
from turnout.model import protos
from turnout.model.addresses import LedgerKind, LedgerReference
from turnout.protocol.names import TopicName
from turnout.protocol.pb.stored_pb2 import CursorRecord, LedgerList


async def log_references(cluster: Cluster, topic: TopicName) -> list[LedgerReference]:
    """The last data ledger and every cursor ledger count as open: only their owner can replace them."""
    path, first = paths.log(topic), cluster.storage.first
    ledgers = listed_ledgers(protos.parse(LedgerList, (await cluster.store.get(path)).value, path), first)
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
        for item in ledgers
    ]
    for name in await cluster.store.children(path):
        found = await cluster.store.get(f"{path}/{name}")
        if found.version != ABSENT:
            record = protos.parse(CursorRecord, found.value, f"{path}/{name}")
            if copies := cursor_copies(record, first):
                references.append(LedgerReference(LedgerKind.CURSOR, str(topic), record.ledger, copies, 0, 0, False))
    return references
