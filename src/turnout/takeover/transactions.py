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
from turnout.protocol.positions import EARLIEST, LATEST, Position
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
    last_abort: Position | None
    """Where the last abort that it lists is. `LATEST` if it does not say, and None if it lists none."""


async def read_snapshots(stores: ExistingStores, namespace: NamespaceName) -> dict[TopicName, Snapshot]:
    """Has every topic that was ever written in a transaction."""
    found = {}
    for table in TABLES:
        for key, row in (await system_tables.read_table(stores, TopicName(namespace, table))).items():
            latest = row.get("snapshot") or row
            aborts = [
                Position(it["ledgerId"], it["entryId"]) if "ledgerId" in it else LATEST
                for it in latest.get("aborts") or ()
            ]
            aborts += [
                Position(it["abortedMarkLedgerID"], it["abortedMarkEntryID"]) for it in row.get("indexList") or ()
            ]
            settled = Position(latest.get("maxReadPositionLedgerId", -1), latest.get("maxReadPositionEntryId", -1))
            with suppress(InvalidName):  # No such topic is served.
                found[TopicName.parse(key)] = Snapshot(settled, max(aborts, default=None))
    return found


async def has_uncommitted(stores: ExistingStores, name: TopicName, snapshot: Snapshot) -> bool:
    """Leaves out what the operator has accepted by forcing the topic."""
    ledgers, mark = (await read_topic(stores, name)).data, (await transaction_marks.read(stores.store, name)).value
    accepted = Position(*mark.forced_through) if mark and mark.forced_through else EARLIEST
    after, abort = max(accepted, snapshot.settled_through), snapshot.last_abort
    if abort == LATEST and accepted != EARLIEST:
        after = accepted  # Only the log can tell whether that abort came before the topic was forced.
    elif ledgers and abort and abort > accepted and ledgers[0].ledger_id <= abort.ledger:
        return True
    uncommitted = set()
    for ledger in (each for each in ledgers if each.ledger_id >= after.ledger):
        if ledger.listed.is_stamped and stores.cluster.joining.pulsar:
            continue  # Turnout wrote it, and refuses transactions. After a switch, Pulsar's ledgers have stamps too.
        at = Position(ledger.ledger_id, -1)
        async for entry in stores.entries(await address_of(stores, ledger)):
            at, header = Position(at.ledger, at.entry + 1), header_of(without_prefix(entry))
            if at > after and header.HasField("transaction_low"):
                transaction = (header.transaction_high, header.transaction_low)
                if header.marker_type == _COMMIT_MARKER:
                    uncommitted.discard(transaction)
                elif not header.marker_type:
                    uncommitted.add(transaction)
    return bool(uncommitted)


async def mark(stores: ExistingStores, namespace: NamespaceName, is_taken: Callable[[TopicName], bool]) -> None:
    """Brings up to date the marks of those topics that Pulsar has just stopped writing to."""
    snapshots = await read_snapshots(stores, namespace)
    marked = await all_topics(stores.store, paths.TRANSACTIONS, within=str(namespace))
    for name in filter(is_taken, {*snapshots, *marked}):
        present, unchanged = await transaction_marks.read(stores.store, name)
        if name in snapshots and await has_uncommitted(stores, name, snapshots[name]):
            await stores.store.commit(Put(unchanged.path, json_records.encode(TransactionMark()), unchanged.expect))
        elif present and not present.forced_through:
            await stores.store.commit(Delete(unchanged.path, unchanged.expect))


async def force(stores: ExistingStores, name: TopicName) -> None:
    """Accepts all that the topic holds now."""
    end = Position(-1, 0)
    for ledger in (await read_topic(stores, name)).data[-1:]:
        described = await (await stores.storage(ledger.address.cluster)).describe(ledger.address.stored_id)
        count = described.entries if described.sealed else sum([1 async for _ in stores.entries(ledger.address)])
        end = Position(ledger.ledger_id, count - 1)
    await transaction_marks.force(stores.store, name, end)
