"""Proves that backups can be restored: it reads every object that they refer to, and checks each checksum."""

from contextlib import aclosing

import msgspec

from turnout.errors import NotFound
from turnout.model.backups import BackupLedger
from turnout.model.copy_job import LedgerCopy
from turnout.pipeline.backup.environment import BackupEnvironment
from turnout.pipeline.backup.location import BackupLocation
from turnout.plurals import counted
from turnout.runtime.tasks import for_each
from turnout.storage.archive.layout import NewerObject
from turnout.storage.ledger_storage import Damaged, NoSuchLedger


class BackupFault(msgspec.Struct, frozen=True, rename="camel"):
    backups: list[str]
    """All that it spoils, since backups share ledgers."""
    topic: str | None
    """None if it spoils the whole backup."""
    ledger_id: int | None
    reason: str


class BackupsVerified(msgspec.Struct, frozen=True, rename="camel"):
    backups: list[str]
    ledgers: int
    size_bytes: int = msgspec.field(name="bytes")
    faults: list[BackupFault]


async def verify_backups(environment: BackupEnvironment, url: str, only: str | None = None) -> BackupsVerified:
    """It changes nothing. A ledger that several backups share is read once."""
    location = await BackupLocation.open(environment.open_objects, url)
    manifests, unreadable = await location.listing()
    known = [*(each.id for each in manifests), *unreadable]
    if not (backups := sorted(each for each in known if only in (None, each))):
        raise NotFound(f"there is no {f'backup {only}' if only else 'finished backup'} at {location.url}")
    faults = [BackupFault([backup], None, None, reason) for backup, reason in unreadable.items() if backup in backups]
    ledgers: dict[int, tuple[BackupLedger, str, list[str]]] = {}
    for manifest in (each for each in manifests if each.id in backups):
        try:
            contents = await location.contents(manifest)
        except (Damaged, NewerObject) as error:
            faults.append(BackupFault([manifest.id], None, None, str(error)))
            continue
        for log in (log for topic in contents.topics for log in topic.logs):
            for ledger in log.ledgers:
                ledgers.setdefault(ledger.stored_id, (ledger, log.name, []))[2].append(manifest.id)
    errors = await _read_all(environment, location, {stored_id: each[0] for stored_id, each in ledgers.items()})
    for stored_id, reason in sorted(errors.items()):
        ledger, topic, spoiled = ledgers[stored_id]
        faults.append(BackupFault(spoiled, topic, ledger.ledger_id, reason))
    if faults:  # A backup that was pruned meanwhile is not damaged.
        manifests, unreadable = await location.listing()
        left = {*(each.id for each in manifests), *unreadable}
        faults = [each for each in faults if left.intersection(each.backups)]
    return BackupsVerified(backups, len(ledgers), sum(each[0].size_bytes for each in ledgers.values()), faults)


async def _read_all(
    environment: BackupEnvironment, location: BackupLocation, ledgers: dict[int, BackupLedger]
) -> dict[int, str]:
    errors, sizes = dict[int, str](), await location.ledgers.stored_sizes()

    async def check_objects(it: BackupLedger) -> None:
        try:
            if (
                found := await location.ledgers.check_objects(it.stored_id, sizes.get(it.stored_id, {}))
            ).entries != it.entries:
                errors[it.stored_id] = (
                    f"its copy {it.stored_id} has {counted(found.entries, 'entry')}, and not {it.entries}"
                )
        except (Damaged, NoSuchLedger, NewerObject) as error:
            errors[it.stored_id] = str(error)

    await for_each(ledgers.values(), check_objects)
    tasks = [
        LedgerCopy(-1, it.stored_id, it.entries, it.size_bytes) for it in ledgers.values() if it.stored_id not in errors
    ]
    if tasks:
        environment.report(
            f"Reading {counted(len(tasks), 'ledger')} ({sum(each.size_bytes for each in tasks):,} bytes)."
        )
        async with aclosing(environment.copy_ledgers(None, location.for_spark, tasks)) as job:
            async for outcomes in job:
                errors |= {each.target_id: each.error for each in outcomes if each.error}
    return errors
