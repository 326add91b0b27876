"""Takes one safeguard out of the brokers, to show that the simulator notices."""

import asyncio
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest import mock

import msgspec

from turnout.cluster.ledgers.deletion_holds import DeletionHold
from turnout.cluster.ledgers.deletion_rule import Superseded, enqueue_deletion
from turnout.cluster.ledgers.listed_copy_changes import AddressChange
from turnout.cluster.ledgers.read_fallback import ReadFallback
from turnout.cluster.ledgers.storage_registry import StorageRegistry
from turnout.cluster.topic_catalog import TopicCatalog
from turnout.cluster.topic_locations import renamed
from turnout.log import backup as log_backup
from turnout.log import compacted_format
from turnout.log.migration import merge_writer
from turnout.log.migration.export_and_import import UnloadedLog
from turnout.log.migration.merge_plan import merge
from turnout.model.archives import ArchiveKind
from turnout.model.effective_clusters import ALLOWED, REPLICATION
from turnout.moves.backup import backup_service, restore_service
from turnout.moves.backup.restore_namespaces import RestoredNamespaces
from turnout.moves.migration.deletion_guard import DeletionGuard
from turnout.moves.migration.service import MigrationService
from turnout.moves.migration.source import drain
from turnout.moves.migration.source.owner import MigrationSource
from turnout.moves.migration.source.topic_mover import TopicMover
from turnout.moves.migration.state import Migration
from turnout.moves.migration.target.incoming_migrations import IncomingMigrations
from turnout.moves.migration.target.receiver import MigrationTarget
from turnout.moves.offload.offloader import Offloader
from turnout.moves.switch.pending_copies import CopyList
from turnout.pipeline.backup import prune
from turnout.protocol.pb.stored_pb2 import LedgerList
from turnout.storage.archive.store import ArchiveStorage

SAFEGUARDS = {}


def safeguard(patches):
    SAFEGUARDS[patches.__name__.replace("_", "-")] = patches
    return patches


@contextmanager
def without(name):
    with ExitStack() as stack:
        for owner, attribute, value in SAFEGUARDS[name]() if name else ():
            stack.enter_context(mock.patch.object(owner, attribute, value))
        yield


def _answering(value):
    async def answer(*_, **__):
        return value

    return answer


def _forgetting_backlogs(*, in_rollbacks):
    """The arriving cursors replace those that a drain left, in rollbacks or in all other migrations."""
    install, forgetting = UnloadedLog.install, set()

    async def noting_install(log, carried, storages, marker, guards):
        (forgetting.add if ("-back" in marker.migration) == in_rollbacks else forgetting.discard)(log._topic)
        await install(log, carried, storages, marker, guards)

    async def part(merger, side, part=merge_writer.MergeWriter._part):
        found = await part(merger, side)
        if side is merger._sides[0] and merger._topic in forgetting:
            return replace(
                found, cursors={name: it for name, it in found.cursors.items() if name == compacted_format.CURSOR}
            )
        return found

    return [(UnloadedLog, "install", noting_install), (merge_writer.MergeWriter, "_part", part)]


@safeguard
def backlog_in_reverse_migration():
    """A migration may come back while a drain waits, and its cursors win."""

    async def overlapping(incoming, scope, *, besides="", real=IncomingMigrations.overlapping):
        return [reason for reason in await real(incoming, scope, besides=besides) if "is in DRAIN" not in reason]

    return [(IncomingMigrations, "overlapping", overlapping), *_forgetting_backlogs(in_rollbacks=False)]


@safeguard
def compacted_ledger_in_merge():
    """The compacted ledger that a drain left is deleted when its log comes back."""

    async def merged(merger, real=merge_writer.MergeWriter.merged):
        if own := merger._sides[0].cursors.pop(compacted_format.CURSOR, None):
            merger._also += enqueue_deletion(
                merger._topic, compacted_format.addresses(own, merger._first), Superseded(None)
            )
        return await real(merger)

    return [(merge_writer.MergeWriter, "merged", merged)]


@safeguard
def backlog_in_rollback():
    """What a forced subscription or region had left is forgotten in a rollback."""
    return _forgetting_backlogs(in_rollbacks=True)


@safeguard
def shared_records():
    """A deletion on the cluster that a topic has left takes the shared records with it."""

    async def are_needed_elsewhere(guard, name, real=DeletionGuard.are_needed_elsewhere):
        return not await guard._cluster.store.children("/turnout/migrations") and await real(guard, name)

    return [(DeletionGuard, "are_needed_elsewhere", are_needed_elsewhere)]


@safeguard
def failed_reads():
    """A read falls back to the old copy, and nothing is recorded."""

    async def read(fallbacks, copies, error, read, change, real=ReadFallback.read):
        return await real(fallbacks, copies, error, read, _answering(None))

    return [(ReadFallback, "read", read)]


@safeguard
def delayed_messages():
    """Consumers stay on a drained log until its last delayed message is due."""
    return [(drain, "leaves_only_delayed", _answering(False))]


@safeguard
def whole_growth():
    """Adding partitions to a migrating topic fails after it has grown, and they lack the subscriptions."""

    async def grow(catalog, topic, count, *, everywhere=True, real=TopicCatalog.grow):
        await real(catalog, topic, count, everywhere=everywhere)
        await catalog.create_partitions(topic)

    return [(TopicCatalog, "grow", grow)]


@safeguard
def deleted_topics():
    """A topic that was deleted on green comes back, and blue keeps what it had left."""
    return [(MigrationTarget, "_is_leftover", _answering(False))]


@safeguard
def giving_up_the_target():
    """A cancel always waits for green."""
    return [(Migration, "gives_up_target", False)]


@safeguard
def arrivals_against_unregister():
    """An adoption does not compete with `unregister`."""
    return [(StorageRegistry, "arrival_on", _answering([]))]


@safeguard
def stale_departures():
    """A late `HAND_OFF_TOPIC` is obeyed."""

    async def check_current(source, name, marker):
        return (await source._cluster.topic_locations.of(name)).unchanged

    return [(MigrationSource, "_check_current", check_current)]


@safeguard
def stale_reservations():
    """A late `RESERVE_TOPICS` is obeyed."""

    async def reserve(target, request, real=MigrationTarget._reserve):
        origin = msgspec.structs.replace(request.origin, version=None)
        return await real(target, msgspec.structs.replace(request, origin=origin))

    return [(MigrationTarget, "_reserve", reserve)]


@safeguard
def ledger_order():
    """What a drain left comes before the arriving log, whatever their ids."""

    def unsorted(left_behind, arriving):
        merged, left = merge(left_behind, arriving), {each.id for each in left_behind.ledgers}
        return replace(merged, ledgers=sorted(merged.ledgers, key=lambda each: each.id not in left))

    return [(merge_writer, "merge", unsorted)]


@safeguard
def honest_rollback():
    """A rollback is taken, and called complete, although its topics have moved on."""

    async def still_away(mover, real=TopicMover.still_away):
        return [] if mover._migration.phase == "ROLLBACK" else await real(mover)

    return [(MigrationService, "_check_target_can_give_back", _answering(None)), (TopicMover, "still_away", still_away)]


@safeguard
def deletion_hold():
    """The deletion queue does not wait for a running backup."""
    return [(DeletionHold, "covers", lambda *_: False)]


@safeguard
def roll_before_export():
    """A backup takes the ledgers that are sealed already, and the cursors as they are now."""

    async def export_log(log, services):
        open_id = log.last_ledger_id
        backup, sources = await log_backup.export_log(log, services)
        record = LedgerList.FromString(backup.record)
        if record.ledgers and record.ledgers[-1].id == open_id:
            del record.ledgers[-1]
        ledgers = [each for each in backup.ledgers if (each.kind, each.ledger_id) != ("data", open_id)]
        return msgspec.structs.replace(backup, record=record.SerializeToString(), ledgers=ledgers), sources

    return [(backup_service, "export_log", export_log)]


@safeguard
def cursors_before_ledgers():
    """A backup takes the cursors a moment after the ledgers, so they may be ahead of those."""

    async def export_log(log, services):
        backup, sources = await log_backup.export_log(log, services)
        await asyncio.sleep(0.3)
        later = (await log_backup.export_log(log, services))[0].cursors
        own = {name: each for name, each in backup.cursors.items() if name == compacted_format.CURSOR}
        return msgspec.structs.replace(backup, cursors=later | own), sources

    return [(backup_service, "export_log", export_log)]


@safeguard
def ids_after_restore():
    """A restored cluster's ids go on just above the backup's, and not above all that the lost one has issued."""
    return [(restore_service, "first_id_after_restore", lambda origin, now_ms: origin.ids_above)]


@safeguard
def check_before_old_copy_goes():
    """An offloaded ledger's old copy is deleted after the lag, and the archive's is not read again."""

    async def clean_up(offloader, guard, archive, ledgers):
        await offloader._context.change_addresses(
            ledgers,
            lambda some: AddressChange(guard.expect, enqueue_retired_of=frozenset(it.copies.live for it in some)),
        )

    return [(Offloader, "_clean_up", clean_up)]


@safeguard
def unfinished_uploads():
    """A copy in an archive that is never promoted is forgotten, and not deleted."""

    async def discard(copies, listed, *, is_foreign=False, real=CopyList.discard):
        is_archived = await copies._services.storage.kind_of(listed.copy.target.cluster)
        await real(copies, listed, is_foreign=is_foreign or bool(is_archived))

    return [(CopyList, "discard", discard)]


@safeguard
def read_only_backups():
    """A cluster deletes a restored ledger from its backup, once it has copied or trimmed it."""

    async def kind_of(registry, name, real=StorageRegistry.kind_of):
        return await real(registry, name) and ArchiveKind.ARCHIVE

    return [(StorageRegistry, "kind_of", kind_of), (ArchiveStorage, "_check_writable", lambda _: None)]


@safeguard
def quiet_rehearsals():
    """A restored namespace replicates as it did, although no one has asked for that."""

    def as_restored(namespaces, record, real=RestoredNamespaces._as_restored):
        kept = renamed(record, namespaces._source.origin.name, namespaces._local)
        return real(namespaces, record) | {key: kept[key] for key in (REPLICATION, ALLOWED) if key in kept}

    return [(RestoredNamespaces, "_as_restored", as_restored)]


@safeguard
def backups_in_use():
    """A prune does not ask whether a cluster is still restoring a backup."""
    return [(prune, "restores_of", _answering(None))]
