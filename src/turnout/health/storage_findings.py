"""What needs attention in storage, and among the backups. No I/O."""

import shlex
from collections.abc import Iterator
from typing import Final

from turnout import amounts
from turnout.cluster.ledgers.storage_registry import StorageCluster
from turnout.health import verdicts
from turnout.health.broker_findings import some_of
from turnout.health.broker_report import StorageCheck, StorageFault
from turnout.health.findings import ConsoleLink, FindingKind, HealthFinding, Severity, admin_command, as_sentence
from turnout.health.records import ClusterRecords
from turnout.health.survey import Survey
from turnout.model.migration_types import Scope
from turnout.moves.backup.backup_service import LastBackups
from turnout.moves.switch.state import AT_REST
from turnout.moves.switch.status import UnreadableLedger
from turnout.plurals import counted
from turnout.protocol.names import TopicName

_LOW_SHARE: Final = 0.05
_LOW_BYTES: Final = 2 * 2**30
"""A disk is nearly full when it is below both of these."""
_MAKE_ROOM: Final = "Free some space on that disk, or enlarge it. Consuming or clearing backlogs frees space too."


def of_storage(survey: Survey) -> Iterator[HealthFinding]:
    if not (records := survey.records):
        return
    for each in records.storages:
        if each.name == records.active.active:
            yield from _of_active(each.name, survey, records)
        elif reason := survey.fault_of(each.name) or _reported_by_leader(each.name, records):
            yield _of_other(each, reason, survey, records)
    yield from map(_unreadable, records.outage.ledgers)
    given_up = [each for each in records.failed_reads.values() if each.was_retried]
    if given_up and records.switch.phase in AT_REST and not records.switch.failed and _is_repair_over(survey, records):
        command = admin_command("bookie-clusters", "retry", "--wait")
        cause = (
            f"The broker could not repair {counted(len(given_up), 'ledger')} of which one copy has failed a read. "
            f"For {given_up[0].topic}: {as_sentence(given_up[0].reason)}"
        )
        cure = f"Mend the storage that the cause names, and run `{command}`."
        link = ConsoleLink("move", "storage")
        yield HealthFinding(
            Severity.WARNING, FindingKind.REPAIR_FAILED, "damaged copies", cause, cure, command, link=link
        )


def of_backups(backups: list[LastBackups], now_ms: int, max_age_ms: int, admin_url: str) -> Iterator[HealthFinding]:
    """With a `max_age_ms` of 0, no backup is too old."""
    for each in backups:
        latest = each.latest
        scope = ["--scope", latest.scope] if latest.scope else []
        command = shlex.join(["turnout", "pipeline", "backup", "--source", admin_url, *scope, "--to", latest.location])
        forget = admin_command("backups", "forget", "--at", latest.location, *scope)
        age_ms = now_ms - each.complete.started_at_ms if each.complete else None
        last = (
            "None has been complete" if age_ms is None else f"The last complete one is {amounts.duration(age_ms)} old"
        )
        if latest.missing_topics:
            kind = FindingKind.BACKUP_INCOMPLETE
            cause = f"Backup {latest.id} lacks {counted(latest.missing_topics, 'topic')}. {last}."
            cure = f"The output of that backup says why. Mend that, and run `{command}`."
        elif age_ms is not None and 0 < max_age_ms < age_ms:
            kind, cause = FindingKind.BACKUP_OLD, f"{last}, which is more than backupMaxAgeHours allows."
            cure = f"Check the job that takes these backups, and run `{command}`."
        else:
            continue
        cure += f" If these backups are no longer taken, run `{forget}`."
        subject, link = f"backups of {Scope(latest.scope)} at {latest.location}", ConsoleLink("backup", latest.location)
        yield HealthFinding(Severity.WARNING, kind, subject, cause, cure, command, link=link)


def _is_repair_over(survey: Survey, records: ClusterRecords) -> bool:
    """After a repair that succeeded, the leader needs a moment to delete the records of the failures."""
    return survey.now_ms - records.switch_progress.changed_at_ms > 10_000


def _of_active(name: str, survey: Survey, records: ClusterRecords) -> Iterator[HealthFinding]:
    checks = survey.checks_of(name)
    if faults := {broker: check.fault for broker, check in checks.items() if check.fault}:
        yield _unwritable(name, faults, len(faults) == len(checks), survey, records)
    elif low := next(filter(_is_nearly_full, checks.values()), None):
        free, total = amounts.size(low.free_bytes or 0), amounts.size(low.total_bytes or 0)
        cause = f"Its disk is nearly full, with {free} of {total} left. Producers will wait once it is full."
        yield _about(name, Severity.WARNING, FindingKind.DISK_FULL, cause, _MAKE_ROOM)


def _is_nearly_full(check: StorageCheck) -> bool:
    return check.free_bytes is not None and check.free_bytes < min(_LOW_BYTES, _LOW_SHARE * (check.total_bytes or 0))


def _unwritable(
    name: str, faults: dict[str, StorageFault], is_for_all: bool, survey: Survey, records: ClusterRecords
) -> HealthFinding:
    fault = next(iter(faults.values()))
    cause = f"It is the active storage, and cannot be written from {some_of(list(faults))}: {as_sentence(fault.reason)}"
    if fault.is_full:
        return _about(name, Severity.CRITICAL, FindingKind.DISK_FULL, cause, _MAKE_ROOM)
    if fault.lacks_bookies:
        cure = "Start the bookies that are down. A bookie also stops taking writes when its disk is full."
        return _about(name, Severity.CRITICAL, FindingKind.TOO_FEW_BOOKIES, cause, cure)
    cure, command = "Bring it back, and the brokers go on by themselves.", None
    spares = [each for each in records.storages if each.name != name and not each.kind]
    spares = sorted((each for each in spares if not survey.fault_of(each.name)), key=lambda each: each.deprecated)
    if not is_for_all:
        cure = "Other brokers can write to it, so check the network, the mounts and the credentials of those named."
    elif spares:
        command = admin_command("bookie-clusters", "switch", "--target", spares[0].name, "--force")
        cure += f" If that will take too long, run `{command}`. Its ledgers stay out of reach until it returns."
    else:
        cure += " If that will take too long, register other storage, and this finding will say how to switch to it."
    return _about(name, Severity.CRITICAL, FindingKind.STORAGE_UNAVAILABLE, cause, cure, command)


def _reported_by_leader(name: str, records: ClusterRecords) -> str | None:
    return next((each.reason for each in records.outage.clusters if each.name == name), None)


def _of_other(storage: StorageCluster, reason: str, survey: Survey, records: ClusterRecords) -> HealthFinding:
    name, cause = storage.name, f"It cannot be read: {as_sentence(reason)}"
    held, verdict = verdicts.holdings_of(name, survey), verdicts.of_storage(storage, survey, records)
    if verdict.safe:
        command = admin_command("bookie-clusters", "unregister", "--name", name)
        cure = f"Nothing needs it. If it was turned off on purpose, run `{command}`."
        return _about(name, Severity.WARNING, FindingKind.STORAGE_UNAVAILABLE, cause, cure, command)
    cause, cure = f"{cause} {verdict.reasons[0].cause}", "Bring it back, and the brokers go on by themselves."
    if held and not held.ledgers + held.lent_ledgers:
        if command := verdict.reasons[0].command or "":
            cure += f" If it is gone for good, run `{command}`."
        return _about(name, Severity.WARNING, FindingKind.STORAGE_UNAVAILABLE, cause, cure, command or None)
    cure += (
        f" If it is gone for good, `{admin_command('bookie-clusters', 'evacuate', '--source', name, '--wait')}` lists "
        "the ledgers that are lost with it, each of which must then be skipped."
    )
    return _about(name, Severity.CRITICAL, FindingKind.STORAGE_UNAVAILABLE, cause, cure)


def _unreadable(ledger: UnreadableLedger) -> HealthFinding:
    where = f"Ledger {ledger.ledger_id}, on storage {ledger.bookie_cluster!r},"
    if ledger.end_unknown:
        kind, what = FindingKind.LEDGER_GAP, "was open when that storage was given up, so its end is unknown"
    else:
        kind, what = FindingKind.LEDGER_UNREADABLE, "cannot be read"
    command = admin_command("bookie-clusters", "skip", "--topic", ledger.topic, "--ledger", ledger.ledger_id)
    cause = f"{where} {what}. Consumers wait when they reach it: {as_sentence(ledger.reason)}"
    cure = (
        "Bring that storage back, or restore the ledger's files, and consumers go on by themselves. "
        f"If the ledger is lost for good, give up its messages with `{command}`."
    )
    link, tenant = ConsoleLink("topic", ledger.topic), TopicName.parse(ledger.topic).namespace.tenant
    return HealthFinding(Severity.CRITICAL, kind, f"topic {ledger.topic}", cause, cure, command, True, link, tenant)


def _about(
    name: str, severity: Severity, kind: FindingKind, cause: str, cure: str, command: str | None = None
) -> HealthFinding:
    return HealthFinding(severity, kind, f"storage {name}", cause, cure, command, link=ConsoleLink("storage", name))
