"""The records that describe a cluster as a whole. Their number does not grow with that of its topics."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Final

from turnout.broker.broker import Broker
from turnout.cluster import green_record, paths
from turnout.cluster.ledgers import deletion_holds
from turnout.cluster.ledgers.listed_copy_changes import FailedRead
from turnout.cluster.ledgers.storage_registry import ActiveStorage, StorageCluster
from turnout.cluster.membership import BrokerInfo, BrokerStart
from turnout.cluster.resources import Resources
from turnout.errors import NotFound
from turnout.model.ledger_address import LedgerAddress
from turnout.moves.backup import restore_record
from turnout.moves.backup.backup_service import LastBackups
from turnout.moves.backup.restore_record import RestoreRecord
from turnout.moves.migration.state import AT_REST, Migration, MigrationProgress, all_migrations, read_progress_of
from turnout.moves.migration.target.incoming_migrations import IncomingMigration, IncomingMigrations
from turnout.moves.offload.service import OffloadStatus
from turnout.moves.service import MoveServices
from turnout.moves.switch.repair import failed_reads
from turnout.moves.switch.state import SwitchRecord
from turnout.moves.switch.status import Outage, SwitchProgress, read_outage, read_progress
from turnout.runtime.tasks import for_each

_ELECTION_S: Final = 0.5


@dataclass(frozen=True, kw_only=True)
class ClusterRecords:
    """They are read one after another, so they are not all of one instant."""

    active: ActiveStorage
    live: list[BrokerInfo] = field(default_factory=list)
    leader: str | None = None
    starts: dict[str, BrokerStart] = field(default_factory=dict)
    """Of each broker that has started and not stopped cleanly. One that is not among the live has died."""
    storages: list[StorageCluster] = field(default_factory=list)
    switch: SwitchRecord = field(default_factory=SwitchRecord)
    switch_progress: SwitchProgress = field(default_factory=SwitchProgress)
    outage: Outage = field(default_factory=Outage)
    failed_reads: dict[LedgerAddress, FailedRead] = field(default_factory=dict)
    offload: OffloadStatus | None = None
    migrations: list[Migration] = field(default_factory=list)
    incoming: list[IncomingMigration] = field(default_factory=list)
    migration_progress: dict[str, MigrationProgress] = field(default_factory=dict)
    """Of the migrations from this cluster that have not ended."""
    expected_from_pulsar: dict[str, green_record.Source] = field(default_factory=dict)
    backups: list[LastBackups] = field(default_factory=list)
    running_backups: dict[str, str] = field(default_factory=dict)
    """The scope of each, by its id."""
    restores: list[RestoreRecord] = field(default_factory=list)
    cluster_urls: dict[str, str | None] = field(default_factory=dict)
    """The admin URL of each cluster that this one knows."""
    arrivals: int = 0
    """It changes when ledgers come to a storage cluster that is not the active one."""

    @property
    def dead(self) -> list[str]:
        return sorted(self.starts.keys() - {each.ref.id for each in self.live})

    @property
    def placement(self) -> tuple[object, ...]:
        """While this stays the same, no storage cluster but the active one gains a ledger."""
        phases = [(each.id, each.phase) for each in self.migrations]
        return self.active.epoch, self.switch.run, self.switch.phase, self.arrivals, *phases, *self.incoming


async def read_records(broker: Broker, moves: MoveServices) -> ClusterRecords:
    cluster, store, membership = broker.cluster, broker.cluster.store, broker.membership
    if not (leader := await membership.leader()):
        await asyncio.sleep(_ELECTION_S)
        leader = await membership.leader()
    before, live = await membership.starts(), await membership.live()
    # A broker that stops cleanly between those two reads would seem to have died.
    after = await membership.starts() if before.keys() - {each.ref.id for each in live} else before
    switch, migrations = (await moves.switch.driver.read()).value, await all_migrations(store)
    unfinished = [each.id for each in migrations if each.phase not in AT_REST]
    progress = await for_each(unfinished, lambda name: read_progress_of(store, name))
    return ClusterRecords(
        active=(await cluster.storage.epoch()).value,
        live=live,
        leader=leader.ref.id if leader else None,
        starts={name: start for name, start in before.items() if after.get(name) == start},
        storages=await cluster.storage.clusters(),
        switch=switch,
        switch_progress=await read_progress(store, switch.run),
        outage=await read_outage(store),
        failed_reads={copy: failed for copy, (failed, _) in (await failed_reads(store)).items()},
        offload=await moves.offloads.status(),
        migrations=migrations,
        incoming=await IncomingMigrations(store).all(),
        migration_progress=dict(zip(unfinished, progress, strict=True)),
        expected_from_pulsar=(await green_record.read(store)).expected,
        backups=await moves.backups.last_backups(),
        running_backups={name: hold.scope for name, hold in (await deletion_holds.in_force(store)).items()},
        restores=[each.value for each in await restore_record.read_all(store)],
        cluster_urls=await _cluster_urls(cluster.resources),
        arrivals=(await store.get(paths.STORAGE_ARRIVALS)).version,
    )


async def _cluster_urls(resources: Resources) -> dict[str, str | None]:
    urls = {}
    for name in await resources.clusters():
        with suppress(NotFound):
            record = await resources.cluster(name)
            urls[name] = record.get("serviceUrlTls") or record.get("serviceUrl")
    return urls
