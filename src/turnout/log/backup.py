"""A log's records on their way into a backup, and out of one."""

from collections.abc import Sequence
from typing import Final

from turnout.cluster import paths
from turnout.cluster.ledgers.services import LedgerServices
from turnout.errors import Conflict, StorageError, Unavailable
from turnout.log import compacted_format, cursor_format, ledger_list, references
from turnout.log.cursor import new_cursor_ledger
from turnout.log.topic_log import TopicLog
from turnout.metadata.commit_splitting import Step, in_commits
from turnout.metadata.store import ABSENT, Check, Operation, Put
from turnout.model import protobuf_records
from turnout.model.backups import IN_BACKUP, BackupLedger, CursorBackup, LogBackup, id_in_backup
from turnout.model.ledger_address import LedgerAddress, LedgerCopies, LedgerKind
from turnout.protocol.names import TopicName
from turnout.protocol.pb.stored_pb2 import CursorRecord, CursorSnapshot, LedgerList
from turnout.runtime.tasks import time_sliced

RESTORED_FROM: Final = "turnout.restoredFrom"
"""A property of a restored log: the backup's id."""


async def export_log(log: TopicLog, services: LedgerServices) -> tuple[LogBackup, dict[int, LedgerAddress]]:
    """Of a log that is in use. Also returns where each ledger is now, by its id in the backup.

    The cursors are taken first, and then the open ledger is sealed, while nothing is trimmed. So no cursor is past the
    backup's last entry, which for deduplication would drop a resend of a message that the backup lacks.
    """
    with log.not_trimming():
        await log.prepare_to_leave()
        cursors = {each.name: await each.export() async for each in time_sliced(log.durable_cursors)}
        end = log.index.end
        await log.appender.roll(unless=lambda: log.index.ledgers[-1].base >= end)
        if log.index.ledgers[-1].base < end:
            raise Unavailable(f"{log.topic} is being unloaded")
        content = protobuf_records.clone(log.content)
    ledger_list.erase_migration_marker(content)
    _set_origin(content, None)
    del content.ledgers[-1]
    records = {name: record for name, (record, _) in cursors.items()}
    items = {item.id: item for item in content.ledgers}
    ledgers, sources = [], {}
    async for listed in time_sliced(references.walk(str(log.topic), content, records, services.storage.first)):
        it, live = listed.reference, listed.copies.live
        if it.is_gap:
            raise StorageError(
                f"the end of its ledger {it.ledger_id} is unknown. `turnout admin bookie-clusters status` says more"
            )
        # Neither a switch nor an offload changes these facts of a data ledger, so neither has it copied again.
        if it.kind is LedgerKind.DATA:
            own: tuple[object, ...] = (items[it.ledger_id].sealed_at_ms,)
        else:
            horizon = records[compacted_format.CURSOR]
            own = (horizon.mark_ledger, horizon.mark_entry)
        stored_id = id_in_backup(it.topic, log.identity, it.kind, it.ledger_id, it.entries, it.size_bytes, *own)
        listed.stamp(LedgerCopies(LedgerAddress(IN_BACKUP, stored_id)), None)
        ledgers.append(BackupLedger(it.kind, it.ledger_id, stored_id, it.entries, it.size_bytes))
        sources[stored_id] = live
    stored = {
        name: CursorBackup(record.SerializeToString(), acks.SerializeToString() if acks else None)
        async for name, (record, acks) in time_sliced(cursors.items())
    }
    return LogBackup(str(log.topic), content.SerializeToString(), stored, ledgers), sources


def restored_from(content: LedgerList) -> str | None:
    return next((item.value for item in content.properties if item.key == RESTORED_FROM), None)


async def import_log(
    services: LedgerServices, backup: LogBackup, backup_id: str, storage: str, guards: Sequence[Operation]
) -> None:
    """Writes the log's records, with its ledgers on the storage cluster of that name. It is safe to repeat.

    The caller keeps the topic from being loaded. The list of ledgers is written last, and only over one that is empty.
    """
    store, topic = services.store, TopicName.parse(backup.name)
    present, unchanged = await references.read_log(store, topic)
    if restored_from(present) == backup_id:
        return
    if present.ledgers:
        raise Conflict(f"{topic} has been created and used meanwhile")
    content = protobuf_records.parse(LedgerList, backup.record, f"the backup of {topic}")
    cursors = {
        name: protobuf_records.parse(CursorRecord, each.record, f"the backup of cursor {name!r} on {topic}")
        async for name, each in time_sliced(backup.cursors.items())
    }
    async for listed in time_sliced(references.walk(backup.name, content, cursors, IN_BACKUP)):
        listed.stamp(LedgerCopies(LedgerAddress(storage, listed.copies.live.stored_id)), None)
    _set_origin(content, backup_id)
    changes: list[Step] = []
    for name, record in cursors.items():
        also = await _save_acks(services, topic, name, record, acks) if (acks := backup.cursors[name].snapshot) else []
        changes.append([Put(paths.cursor(topic, name), record.SerializeToString()), *also])
    *earlier, last = in_commits(changes)
    version = unchanged.expect
    if earlier and version == ABSENT:
        version = await store.put(unchanged.path, b"", ABSENT, guards)
    for group in earlier:
        await store.commit(Check(unchanged.path, version), *guards, *group)
    await store.put(unchanged.path, protobuf_records.packed(content), version, [*guards, *last])


async def _save_acks(
    services: LedgerServices, topic: TopicName, name: str, record: CursorRecord, acks: bytes
) -> list[Check]:
    """Lists a new ledger in the record, and returns what to commit with it."""
    snapshot = protobuf_records.parse(CursorSnapshot, acks, f"the backup of cursor {name!r} on {topic}")
    new = await new_cursor_ledger(services, topic, name, snapshot)
    await new.writer.seal()
    cursor_format.write_into(record, snapshot)
    record.ledger = new.id
    new.copies.stamp(new.id, record.properties)
    return [new.epoch_unchanged]


def _set_origin(content: LedgerList, backup_id: str | None) -> None:
    for item in [item for item in content.properties if item.key == RESTORED_FROM]:
        content.properties.remove(item)
    if backup_id:
        content.properties.add(key=RESTORED_FROM, value=backup_id)
