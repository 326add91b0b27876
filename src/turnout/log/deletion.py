"""Removes a log's records, and queues their ledgers for deletion.

An ordinary log goes in one commit. A larger one first loses its oldest ledgers, as in a truncation, and then its
cursors. Each commit queues exactly the ledgers that it unlists, so a crash leaves a sound log to delete again.
"""

from collections.abc import Iterable, Sequence

from turnout.cluster import paths
from turnout.cluster.ledgers.deletion_rule import Discarded, enqueue_deletion
from turnout.cluster.ledgers.services import LedgerServices
from turnout.metadata.commit_splitting import MAX_OPERATIONS, Step, commit_first, in_commits
from turnout.metadata.store import Check, Delete, MetadataStore, Operation
from turnout.model import protobuf_records
from turnout.model.ledger_address import LedgerCopies
from turnout.protocol.names import TopicName
from turnout.protocol.pb.stored_pb2 import LedgerList


async def discard_log(
    services: LedgerServices,
    topic: TopicName,
    content: LedgerList,
    version: int,
    evidence: Discarded,
    cursors: Iterable[Step],
    also: Sequence[Operation] = (),
) -> None:
    """Each of `cursors` deletes one cursor's record and queues its ledgers. `also` goes into the last commit."""
    store, path, first = services.store, paths.log(topic), services.storage.first

    def queued(items: Iterable[LedgerList.Ledger]) -> Iterable[Step]:
        return (enqueue_deletion(topic, LedgerCopies.read(it.id, it.properties, first).all, evidence) for it in items)

    async def drop_first(count: int, deletions: list[Operation]) -> None:
        nonlocal content, version
        shorter, last = protobuf_records.clone(content), content.ledgers[count - 1]
        del shorter.ledgers[:count]
        shorter.trimmed_through.ledger, shorter.trimmed_through.entry = last.id, last.entries - 1
        content, version = shorter, await store.put(path, protobuf_records.packed(shorter), version, deletions)

    while len(content.ledgers) > MAX_OPERATIONS // 2:
        await commit_first(queued(content.ledgers[: min(MAX_OPERATIONS, len(content.ledgers) - 1)]), drop_first)
    last_ledgers = [operation for step in queued(content.ledgers) for operation in step]
    await remove_records(store, Check(path, version), cursors, [*last_ledgers, *also])


async def remove_records(store: MetadataStore, log: Check, cursors: Iterable[Step], also: Sequence[Operation]) -> None:
    """Deletes the cursors' records, and with the last of them the log's, which must stay unchanged throughout."""
    commits = in_commits(cursors)
    last = next(commits)
    for following in commits:
        await store.commit(log, *last)
        last = following
    await store.commit(*last, Delete(log.path, log.expect), *also)
