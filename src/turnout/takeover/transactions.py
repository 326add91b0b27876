"""Finds the topics in which Apache Pulsar has left messages of transactions that were not committed.

Pulsar stores such messages in the log, and passes over them when it dispatches. Before a topic's first transaction it
writes a snapshot for the topic, and later ones list the aborted transactions up to some position. What came after that
position is known only from the log itself, so that is read, as Pulsar's `TopicTransactionBuffer` does on a load.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Final, NamedTuple

from turnout.cluster import paths, transaction_marks
from turnout.cluster.topic_catalog import all_topics
from turnout.cluster.transaction_marks import TransactionMark
from turnout.metadata.store import Delete, Put
from turnout.model import json_records
from turnout.protocol.entries import header_of, without_prefix
from turnout.protocol.names import InvalidName, NamespaceName, TopicName
from turnout.protocol.positions import LATEST, Position
from turnout.takeover import system_tables
from turnout.takeover.inventory import read_topic
from turnout.takeover.ledger_locations import address_of
from turnout.takeover.stores import ExistingStores

TABLES: Final = ("__transaction_buffer_snapshot", "__transaction_buffer_snapshot_indexes")
"""The second is used with `transactionBufferSegmentedSnapshotEnabled`."""
_COMMIT_MARKER: Final = 21


class Snapshot(NamedTuple):
    settled_through: Position
    """Every transaction up to here has ended."""
    last_abort_ledger: int
    """No abort that the snapshot lists is in a later ledger. -1 if it lists none."""


async def read_snapshots(stores: ExistingStores, namespace: NamespaceName) -> dict[TopicName, Snapshot]:
    """Has every topic that was ever written in a transaction."""
    found = {}
    for table in TABLES:
        for key, row in (await system_tables.read_table(stores, TopicName(namespace, table))).items():
            latest = row.get("snapshot") or row
            aborts = [each.get("ledgerId", LATEST.ledger) for each in latest.get("aborts") or ()]
            aborts += [each["abortedMarkLedgerID"] for each in row.get("indexList") or ()]
            settled = Position(latest.get("maxReadPositionLedgerId", -1), latest.get("maxReadPositionEntryId", -1))
            with suppress(InvalidName):  # No such topic is served.
                found[TopicName.parse(key)] = Snapshot(settled, max(aborts, default=-1))
    return found


async def has_uncommitted(stores: ExistingStores, name: TopicName, snapshot: Snapshot) -> bool:
    ledgers = (await read_topic(stores, name)).data
    if ledgers and ledgers[0].ledger_id <= snapshot.last_abort_ledger:
        return True
    uncommitted = set()
    for ledger in (each for each in ledgers if each.ledger_id >= snapshot.settled_through.ledger):
        at = Position(ledger.ledger_id, -1)
        async for entry in stores.entries(await address_of(stores, ledger)):
            at, header = Position(at.ledger, at.entry + 1), header_of(without_prefix(entry))
            if at > snapshot.settled_through and header.HasField("transaction_low"):
                transaction = (header.transaction_high, header.transaction_low)
                if header.marker_type == _COMMIT_MARKER:
                    uncommitted.discard(transaction)
                elif not header.marker_type:
                    uncommitted.add(transaction)
    return bool(uncommitted)


async def mark(
    stores: ExistingStores, namespace: NamespaceName, is_taken: Callable[[TopicName], bool], *, keep_forced: bool
) -> None:
    """Brings up to date the marks of those topics that Pulsar has just stopped writing to."""
    snapshots = await read_snapshots(stores, namespace)
    marked = await all_topics(stores.store, paths.TRANSACTIONS, within=str(namespace))
    for name in filter(is_taken, {*snapshots, *marked}):
        present, unchanged = await transaction_marks.read(stores.store, name)
        if present and present.is_forced and keep_forced:
            continue
        if name in snapshots and await has_uncommitted(stores, name, snapshots[name]):
            await stores.store.commit(Put(unchanged.path, json_records.encode(TransactionMark()), unchanged.expect))
        elif present:
            await stores.store.commit(Delete(unchanged.path, unchanged.expect))
