"""Topics of many ledgers, written straight into the stores. Rolling that many over would take minutes."""

import asyncio

from turnout.cluster import paths
from turnout.cluster.ledgers import ledger_labels
from turnout.metadata.backends import open_metadata
from turnout.metadata.commit_splitting import in_commits
from turnout.metadata.store import Put
from turnout.model import protobuf_records
from turnout.model.ledger_address import LedgerAddress, LedgerCopies
from turnout.protocol.names import TopicName
from turnout.protocol.pb.stored_pb2 import CursorRecord, LedgerList
from turnout.runtime.tasks import for_each
from turnout.storage.backends import open_storage
from turnout.storage.ledger_storage import Quorum, append_and_wait


def in_store(cluster, work):
    async def opened():
        store = await open_metadata(cluster.settings["metadataStoreUrl"], None)
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(opened())


def queued(cluster):
    return in_store(cluster, lambda store: store.children(paths.DELETION_QUEUE))


def listing(ledger_ids, old_copies=False):
    content = LedgerList()
    for each in ledger_ids:
        item = content.ledgers.add(id=each, entries=1, size=100, sealed_at_ms=1_700_000_000_000 + each)
        retired = (LedgerAddress("default", 2**40 + each),) if old_copies else ()
        LedgerCopies(LedgerAddress("default", each), retired).stamp(each, item.properties)
    return content


def write_topic(cluster, name, ledgers, *, entry=None, cursors=("keep",), old_copies=False):
    """Returns the ledgers' ids. Each holds `entry`. Without one they are listed, and missing from storage."""
    topic = TopicName.parse(name)
    labels = {key: value.encode() for key, value in ledger_labels.of_log(topic).items()}
    at_start = CursorRecord(ledger=-1, mark_ledger=-1, mark_entry=-1).SerializeToString()

    async def write(store):
        async def write_ledger(ledger_id):
            await append_and_wait(writer := await storage.create(ledger_id, labels, Quorum(1, 1, 1)), entry)
            await writer.seal()

        storage = await open_storage(cluster.settings["bookkeeperMetadataServiceUri"])
        try:
            ids = sorted(await for_each(range(ledgers), lambda _: storage.allocate_id()))
            await for_each(ids if entry else (), write_ledger)
        finally:
            await storage.close()
        await store.put(paths.log(topic), protobuf_records.packed(listing(ids, old_copies)))
        for group in in_commits([Put(paths.cursor(topic, each), at_start)] for each in cursors):
            await store.commit(*group)
        return ids

    return in_store(cluster, write)
