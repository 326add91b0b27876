"""Whether a storage cluster, an archive or a whole cluster can be turned off, and why not. No I/O.

A verdict is safe only on evidence. While something has not been counted, it says so and is not safe.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Final, Self

import msgspec

from turnout import amounts
from turnout.cluster.ledgers.storage_registry import StorageCluster
from turnout.health.broker_findings import some_of
from turnout.health.census import Holdings
from turnout.health.findings import admin_command
from turnout.health.moves.of_migrations import ARRIVED
from turnout.health.moves.status import MoveStatus
from turnout.health.records import ClusterRecords
from turnout.health.survey import Survey
from turnout.model.archives import ArchiveKind
from turnout.model.migration_types import MigrationMode
from turnout.moves.switch.state import AT_REST, SwitchPhase
from turnout.plurals import counted

LATE_CLIENTS_S: Final = 600.0
"""A cluster is still in use for this long after a client has come to it for a topic that has migrated."""


class ReasonToKeep(msgspec.Struct, frozen=True):
    cause: str
    cure: str
    command: str | None = None


class TurnOffVerdict(msgspec.Struct, frozen=True):
    safe: bool
    summary: str
    reasons: list[ReasonToKeep]

    @classmethod
    def of(cls, reasons: Sequence[ReasonToKeep], if_safe: str) -> Self:
        return cls(not reasons, f"Keep it running. {reasons[0].cause}" if reasons else if_safe, list(reasons))


_UNCOUNTED: Final = ReasonToKeep("What it holds is still being counted.", "Ask again in a moment.")


def holdings_of(storage: str, survey: Survey) -> Holdings | None:
    """With the sizes of open ledgers, which only their brokers know."""
    if not survey.census:
        return None
    held = survey.census.holdings[storage]
    open_bytes = sum(report.totals.open_bytes.get(storage, 0) for _, report in survey.reports)
    return dataclasses.replace(held, bytes=held.bytes + open_bytes)


def of_storage(storage: StorageCluster, survey: Survey, records: ClusterRecords) -> TurnOffVerdict:
    reasons = list(_reasons_for_storage(storage, holdings_of(storage.name, survey) or Holdings(), records))
    if not reasons and not _is_counted(survey, records):
        reasons = [_UNCOUNTED]
    command = admin_command("bookie-clusters", "unregister", "--name", storage.name)
    if not reasons:
        reasons = list(_other_users_of(storage, survey, records, command))
    unless = "It" if storage.deprecated else "Unless you mean to switch to it, it"
    if_safe = f"This cluster needs nothing on it. {unless} can be turned off after `{command}`."
    # Storage that an operator registered before a carry does not have the name that would show where it came from.
    if sources := sorted({each.source.name for each in records.incoming if each.mode is not MigrationMode.DRAIN}):
        if_safe += f" First make sure that {' or '.join(map(repr, sources))}, where topics came from, does not use it."
    return TurnOffVerdict.of(reasons, if_safe)


def of_this_cluster(survey: Survey, records: ClusterRecords, moves: Sequence[MoveStatus]) -> TurnOffVerdict:
    reasons, census = list(_reasons_for_cluster(survey, moves)), survey.census
    # Unlike a storage cluster that is not active, a cluster can gain topics at any time.
    if not reasons and (survey.is_census_stale or not _is_counted(survey, records)):
        reasons = [_UNCOUNTED]
    if_safe = "It serves no topic, and no migration needs it, so it can be turned off."
    if records.migrations:
        if_safe += " First point every client at the new cluster, because this one will no longer redirect them."
    if any(each.mode is MigrationMode.CARRY for each in records.migrations):
        if_safe += " Keep its storage running for as long as the new cluster has it registered."
    if census and census.left_bytes:
        if_safe += f" The acked history that a drain has left here ({amounts.size(census.left_bytes)}) goes with it."
    return TurnOffVerdict.of(reasons, if_safe)


def of_other_cluster(name: str, replicators: int, survey: Survey, moves: Sequence[MoveStatus]) -> TurnOffVerdict:
    """It goes only by what this cluster needs of the other."""
    reasons = []
    for each in (each for each in moves if each.kind == "migration"):
        if not each.has_ended and name == (each.source if each.direction == "incoming" else each.target):
            reasons.append(_unfinished(each))
        elif each.direction == "incoming" and each.source == name and each.phase == ARRIVED:
            cause = f"It does not say whether migration {each.id} has ended, and may hold its history or a backlog."
            command = admin_command("--admin-url", each.peer_admin_url, "migrations", "status", each.id)
            reasons.append(ReasonToKeep(cause, f"Ask that cluster with `{command}`.", command))
        elif each.direction == "outgoing" and each.target == name and each.phase in ("DONE", "CANCELLED"):
            cause = f"It has served {each.scope or 'all topics'} since migration {each.id}, unless they have moved on."
            if each.phase == "CANCELLED":
                cause = f"It has kept any topic that had moved before migration {each.id} was cancelled."
            reasons.append(ReasonToKeep(cause, "Ask that cluster whether it still serves any topic."))
    if replicators:
        cause = f"Replication to it is set for {counted(replicators, 'loaded topic')}."
        reasons.append(ReasonToKeep(cause, "Take it off the replication clusters of their namespaces first."))
    reasons += _unreported(survey, "replicators")
    return TurnOffVerdict.of(reasons, "This cluster does not need it. Ask that cluster whether it serves any topic.")


def _is_counted(survey: Survey, records: ClusterRecords) -> bool:
    return survey.census is not None and survey.census.placement == records.placement


def _ledgers(count: int, size_bytes: int) -> str:
    return f"{counted(count, 'ledger')} ({amounts.size(size_bytes)})"


def _reasons_for_storage(storage: StorageCluster, held: Holdings, records: ClusterRecords) -> Iterator[ReasonToKeep]:
    name, switch = storage.name, records.switch
    if name == records.active.active:
        cause = (
            f"It is the active storage, which takes all new messages. It holds {_ledgers(held.ledgers, held.bytes)}."
        )
        yield ReasonToKeep(cause, "Register other storage and switch to that. Then evacuate this one.")
    elif switch.phase not in AT_REST and name == switch.source:
        only = f", and it still holds the only copy of {_ledgers(held.ledgers, held.bytes)}" if held.ledgers else ""
        command = admin_command("bookie-clusters", "status", "--watch")
        yield ReasonToKeep(
            f"A storage {switch.activity} from it is under way{only}.", f"Wait with `{command}`.", command
        )
    elif held.ledgers:
        command = admin_command("bookie-clusters", "evacuate", "--source", name, "--wait")
        cause = f"It holds the only copy of {_ledgers(held.ledgers, held.bytes)}."
        if held.duplicated_ledgers:
            cause = f"Topics read {_ledgers(held.ledgers, held.bytes)} from it."
        if storage.kind is ArchiveKind.BACKUPS:
            cause = f"Restored topics still read {_ledgers(held.ledgers, held.bytes)} from it."
        yield ReasonToKeep(
            cause, f"To retire it, first copy its ledgers to the active storage with `{command}`.", command
        )
    elif storage.kind is ArchiveKind.ARCHIVE and not storage.deprecated:
        command = admin_command("bookie-clusters", "evacuate", "--source", name, "--wait")
        cause = "It is empty, but ledgers may be offloaded to it at any time."
        yield ReasonToKeep(cause, f"To retire it, first stop that with `{command}`.", command)
    if held.lent_ledgers:
        cause = f"Another cluster still reads {_ledgers(held.lent_ledgers, held.lent_bytes)} of carried topics from it."
        yield ReasonToKeep(cause, "Wait until their migration is done.")
    if (held.retired_ledgers or name == switch.previous) and name != records.active.active:
        command = admin_command("bookie-clusters", "cleanup", "--force")
        cause = "It is kept for a rollback"
        if held.retired_ledgers:
            cause += f", with old copies of {_ledgers(held.retired_ledgers, held.retired_bytes)}"
        if switch.phase is SwitchPhase.ROLLBACK_WINDOW and switch.window_ends_ms:
            cause += f", until {amounts.moment(switch.window_ends_ms)}"
        yield ReasonToKeep(f"{cause}.", f"To give up the rollback, run `{command}`.", command)
    if records.running_backups and storage.deprecated:
        cause = f"Backup {min(records.running_backups)} is running, and may still copy from it."
        yield ReasonToKeep(cause, "Wait until that backup has ended.")


def _other_users_of(
    storage: StorageCluster, survey: Survey, records: ClusterRecords, unregister: str
) -> Iterator[ReasonToKeep]:
    """For storage on which this cluster has no ledger just now, but which a restore or a carry has registered."""
    for restore in records.restores:
        if restore.identity == storage.identity and (restore.unfinished or restore.adopting_until_ms > survey.now_ms):
            cause, command = "A restore from it has not created all of its topics.", admin_command("backups", "status")
            yield ReasonToKeep(cause, f"See what it is waiting for with `{command}`.")
    carries = [
        each
        for each in records.incoming
        if storage.deprecated
        and each.mode is not MigrationMode.DRAIN
        and storage.name.startswith(f"{each.source.name}-")
    ]
    if unfinished := next((each for each in carries if each.is_open), None):
        yield ReasonToKeep(f"Migration {unfinished.id} may bring more topics that it holds.", "Wait until it is done.")
    elif carries:
        owner = carries[0].source.name
        cause = f"This cluster needs nothing on it, but it came from cluster {owner!r}, which may still use it."
        cure = f"You can run `{unregister}` here. Turn it off only when {owner!r} no longer needs it either."
        yield ReasonToKeep(cause, cure, unregister)


def _unreported(survey: Survey, what: str) -> Iterator[ReasonToKeep]:
    if names := survey.unreported:
        cure = f"See `{admin_command('health')}`. A broker of an earlier release cannot tell until it is upgraded."
        yield ReasonToKeep(f"The {what} of {some_of(names)} are unknown.", cure)


def _reasons_for_cluster(survey: Survey, moves: Sequence[MoveStatus]) -> Iterator[ReasonToKeep]:
    yield from (_unfinished(each) for each in moves if each.kind in ("migration", "takeover") and not each.has_ended)
    if census := survey.census:
        if census.served_topics:
            cause = f"It serves {counted(census.served_topics, 'topic')}."
            yield ReasonToKeep(cause, "Migrate its topics to another cluster, or delete them.")
        lent = [each for each in census.holdings.values() if each.lent_ledgers]
        if lent:
            total = _ledgers(sum(each.lent_ledgers for each in lent), sum(each.lent_bytes for each in lent))
            cause = f"Another cluster still reads {total} of carried topics from its storage."
            yield ReasonToKeep(cause, "Wait until their migration is done.")
        if census.left_backlog:
            cause = f"A drain has left a backlog of {counted(census.left_backlog, 'entry')} here, and nowhere else."
            yield ReasonToKeep(cause, "Consume or clear the backlogs that it did not wait for.")
    clients = sum(report.totals.producers + report.totals.consumers for _, report in survey.reports)
    if clients and not (census and census.served_topics):  # They use non-persistent topics, or what a drain has left.
        cause = f"It still has {counted(clients, 'connected client')}."
        yield ReasonToKeep(cause, "Stop those producers and consumers, or point them at another cluster.")
    ages_s = [report.late_client_age_s for _, report in survey.reports if report.late_client_age_s is not None]
    if ages_s and min(ages_s) < LATE_CLIENTS_S:
        cause = f"A client came here for a migrated topic {amounts.duration(int(min(ages_s) * 1000))} ago."
        cure = (
            "Change the clients' service URL to the new cluster. This reason ends ten minutes after the last of them."
        )
        yield ReasonToKeep(cause, cure)
    yield from _unreported(survey, "clients")


def _unfinished(move: MoveStatus) -> ReasonToKeep:
    words = ("migrations", "status", move.id) if move.kind == "migration" else ("takeover", "status")
    command = admin_command(*words)
    cure = "To see what it is waiting for" if move.reason else "Wait until it is done. To see how far it is"
    return ReasonToKeep(f"{move.title} has not ended.", f"{cure}, run `{command}`.", command)
