"""What an operator, or another cluster, can ask of migrations. A request has changed the phase when it returns."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Final

from msgspec.structs import replace

from turnout.broker import peer_lookup
from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc
from turnout.cluster import paths
from turnout.cluster.membership import BrokerInfo
from turnout.cluster.topic_locations import Placement, ScopeRedirects, TopicMigrationState, state_of
from turnout.errors import Conflict, NotFound, TurnoutError, Unavailable
from turnout.metadata.store import ABSENT, Check, Put, VersionConflict, retry_on_conflict
from turnout.model import json_records
from turnout.model.migration_types import MigrationMode, RemoteCluster, Scope, TopicMoved
from turnout.moves.migration import inventory, provisioning, rpc, stale_rename_guard
from turnout.moves.migration.deletion_guard import DeletionGuard
from turnout.moves.migration.new_topic_placement import NewTopicPlacement
from turnout.moves.migration.precheck import MigrationPlan, MigrationPlanner
from turnout.moves.migration.rpc import ClusterRpc
from turnout.moves.migration.source.coordinator import MigrationCoordinator
from turnout.moves.migration.source.owner import SCOPE_STATS, MigrationSource
from turnout.moves.migration.state import (
    AT_REST,
    CANCELLABLE,
    MOVING,
    Migration,
    MigrationPhase,
    MigrationProgress,
    all_migrations,
    driver_of,
    read_progress_of,
)
from turnout.moves.migration.target import source_storage
from turnout.moves.migration.target.incoming_migrations import IncomingMigration, IncomingMigrations
from turnout.moves.migration.target.receiver import MigrationTarget
from turnout.moves.switch.service import SwitchService
from turnout.protocol.names import TopicName
from turnout.runtime import clock, randomness
from turnout.runtime.tasks import Tasks, for_each, wait_for_event

_POLL_S: Final = 30.0


class MigrationService:
    """Starts, cancels, rolls back and forces migrations, and makes this broker's parts as blue and as green.

    Any broker takes a request, and writes the migration's record by compare-and-set. The leader runs a
    `MigrationCoordinator` for each record. A start or a rollback is refused while another migration of an overlapping
    scope is under way, in either direction.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc, switch: SwitchService) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._store = broker.cluster.store
        self._broker_rpc = broker_rpc
        self.cluster_rpc = cluster_rpc = ClusterRpc(broker, broker_rpc)
        self.source = MigrationSource(broker, broker_rpc, cluster_rpc)
        self.new_topics = NewTopicPlacement(broker, cluster_rpc)
        self.deletion_guard = DeletionGuard(broker, cluster_rpc)
        self._incoming = IncomingMigrations(self._store)
        self._switch = switch
        self._target = MigrationTarget(broker, broker_rpc, cluster_rpc)
        self._planner = MigrationPlanner(broker, broker_rpc, cluster_rpc)
        cluster_rpc.serve(rpc.NOTE_END, lambda request: self._incoming.note_end(*request))
        cluster_rpc.serve(rpc.EVACUATE, self._evacuate)
        cluster_rpc.serve(rpc.RENAME_CLUSTER, self._rename_cluster)
        cluster_rpc.serve(rpc.START_ROLLBACK, self._start_rollback)
        cluster_rpc.serve(rpc.COUNT_PARTITIONS, self._count_partitions)
        broker.remote_partition_count = self._remote_partition_count

    async def plan(self, target: RemoteCluster, mode: MigrationMode, scope: Scope) -> MigrationPlan:
        return (await self._planner.plan(Migration(mode=mode, scope=scope.text, target=target)))[0]

    async def start(self, target: RemoteCluster, mode: MigrationMode, scope: Scope) -> Migration:
        """Of the target, only the admin URL is needed. Other URLs that are given outrank what it says of itself."""
        return await self._start(Migration(id=randomness.random_hex(4), mode=mode, scope=scope.text, target=target))

    async def get(self, migration_id: str) -> Migration:
        if migration_id not in await self._store.children(paths.MIGRATIONS):
            if arrived := next((each for each in await self._incoming.all() if each.id == migration_id), None):
                raise NotFound(
                    f"migration {arrived.id} is run by its source, which is cluster {arrived.source.name!r}. "
                    f"Repeat the command with --admin-url {arrived.source.admin_url}"
                )
            raise NotFound(f"there is no migration {migration_id[:80]!r}. `turnout admin migrations list` shows them")
        return (await driver_of(self._store, migration_id).read()).value

    async def cancel(self, migration_id: str) -> None:
        async def change(migration: Migration) -> Migration:
            if migration.phase in CANCELLABLE or (migration.gives_up_target and migration.phase not in AT_REST):
                return migration.to(MigrationPhase.CANCEL)
            if migration.phase is MigrationPhase.ROLLBACK:
                return migration.to(MigrationPhase.ROLLBACK, is_rollback_cancelled=True)
            if migration.phase is MigrationPhase.CANCEL:
                raise Conflict(
                    f"migration {migration.id} is being cancelled already. If its target is gone for good, run "
                    f"`turnout admin migrations force {migration.id} --cluster {migration.target.name}`"
                )
            cure = (
                ""
                if migration.phase is MigrationPhase.ROLLED_BACK
                else f" To undo the migration, run `turnout admin migrations rollback {migration.id}`"
            )
            raise Conflict(f"cannot cancel: the migration is in {migration.phase}, so no topic is left to move.{cure}")

        await self._change(migration_id, change)

    async def roll_back(self, migration_id: str) -> None:
        async def change(migration: Migration) -> Migration:
            if migration.phase in (MigrationPhase.ROLLBACK, MigrationPhase.ROLLED_BACK):
                raise Conflict(f"cannot roll back: migration {migration.id} is in {migration.phase} already")
            if reasons := await self._incoming.overlapping(migration.scope, besides=migration.id):
                raise Conflict(f"cannot roll back: {reasons[0]}")
            await self._check_target_can_give_back(migration)
            is_partly_moved = migration.phase in MOVING or migration.is_unfinished
            return migration.to(
                MigrationPhase.ROLLBACK,
                rollbacks=migration.rollbacks + 1,
                rolled_back_from=MigrationPhase.CANCEL if is_partly_moved else migration.phase,
                is_rollback_cancelled=False,
                is_unfinished=False,
                remark=None,
            )

        await self._change(migration_id, change, begins_to_move=True)

    async def force(self, migration_id: str, clusters: set[str], subscriptions: set[str]) -> None:
        async def change(migration: Migration) -> Migration:
            if migration.phase in AT_REST:
                raise Conflict(f"cannot force: migration {migration.id} is {migration.phase}, and waits for nothing")
            reasons = [reason for each in (await self.progress(migration)).topics.values() for reason in each]
            for name in sorted(clusters - {migration.target.name} - migration.forced_clusters):
                if not any(source_storage.moved_on(name) in reason for reason in reasons):
                    await self._cluster.resources.cluster(name)
            return migration.to(
                migration.phase,
                forced_clusters=migration.forced_clusters | clusters,
                forced_subscriptions=migration.forced_subscriptions | subscriptions,
            )

        await self._change(migration_id, change)

    async def give_up_source(self, migration_id: str, cluster: str) -> IncomingMigration | None:
        """On the target of a migration whose source is gone. None if no such migration comes from that cluster."""
        if migration_id in await self._store.children(paths.INCOMING_MIGRATIONS):
            incoming, _ = await self._incoming.get(migration_id)
            if incoming and incoming.source.name == cluster:
                await self._incoming.close(migration_id)
                return incoming
        return None

    async def progress(self, migration: Migration) -> MigrationProgress:
        progress = await read_progress_of(self._store, migration.id)
        return MigrationProgress() if migration.phase in AT_REST else progress

    async def topic_states(self, migration: Migration) -> dict[TopicName, str]:
        states = {}
        for topic, (found, _) in (await inventory.topics_in(self._cluster, Scope(migration.scope))).items():
            is_here = not found or found.placement is Placement.HERE
            if found and (found.placement, found.migration) == (Placement.AWAY, migration.id):
                states[topic] = "moved" if state_of(found) is TopicMigrationState.MIGRATED else "moving"
            elif found and found.migration.startswith(f"{migration.id}-back"):
                states[topic] = "back" if found.placement is Placement.HERE else "returning"
            elif found and found.placement is Placement.EXPECTED and migration.takes(topic):
                states[topic] = "never arrived" if migration.phase not in MOVING else "pending"
            elif is_here and migration.takes(topic) and migration.phase is not MigrationPhase.DONE:
                states[topic] = "pending" if migration.phase in CANCELLABLE else "stayed"
        return states

    async def late_clients(self, migration: Migration) -> int:
        async def count(broker: BrokerInfo) -> int:
            with suppress(Unavailable):
                return (await self._broker_rpc.to(broker, SCOPE_STATS, migration.scope)).late_clients.get(
                    migration.id, 0
                )
            return 0

        return sum(await for_each(await self._broker.membership.live(), count))

    async def lead(self) -> None:
        """A duty of the leader."""
        drivers, driven = Tasks(), set[str]()
        coordinator_of = partial(
            MigrationCoordinator, self._broker, self._broker_rpc, self.cluster_rpc, self.new_topics
        )
        try:
            with self._store.watching(paths.MIGRATIONS) as changed:
                while True:
                    with suppress(TurnoutError):
                        for name in sorted(set(await self._store.children(paths.MIGRATIONS)) - driven):
                            driven.add(name)
                            drivers.spawn(coordinator_of(name).run())
                    await wait_for_event(changed, _POLL_S)
        finally:
            await drivers.stop()

    async def _start(self, draft: Migration, guards: Sequence[Check] = ()) -> Migration:
        no_new_migration = await self._incoming.no_new_migration()
        plan, migration = await self._planner.plan(draft)
        if plan.blockers:
            raise Conflict(f"cannot migrate {Scope(draft.scope)}: {'; '.join(plan.blockers)}")
        migration = migration.to(MigrationPhase.PREPARE, started_ms=clock.time_ms())
        record = Put(f"{paths.MIGRATIONS}/{migration.id}", json_records.encode(migration), ABSENT)
        try:
            await self._store.commit(no_new_migration, record, *guards)
        except VersionConflict as conflict:
            if conflict.path != paths.MIGRATIONS:
                raise
            return await self._start(draft, guards)
        return migration

    async def _change(
        self, migration_id: str, change: Callable[[Migration], Awaitable[Migration]], *, begins_to_move: bool = False
    ) -> None:
        await self.get(migration_id)
        driver = driver_of(self._store, migration_id)

        async def attempt() -> None:
            current, also = await driver.read(), [await self._incoming.no_new_migration()] if begins_to_move else []
            await driver.advance(current, await change(current.value), also)

        await retry_on_conflict(attempt)

    async def _check_target_can_give_back(self, migration: Migration) -> None:
        """If green does not answer now, the rollback waits for it, and says at its end what did not come back."""
        url, origin = migration.target.admin_url, rpc.MigrationOrigin.of(migration)
        try:
            moved_on = await self.cluster_rpc.ask(url, rpc.LIST_MIGRATED_ONWARD, origin)
            describe = rpc.DescribeTarget(migration.scope, [], undoes=migration.id)
            busy = (await self.cluster_rpc.ask(url, rpc.DESCRIBE_TARGET, describe)).busy
        except TurnoutError:
            return
        states = await self.topic_states(migration) if moved_on else {}
        for topic, where in moved_on.items():
            if states.get(TopicName.parse(topic)) in ("moved", "moving"):
                raise Conflict(f"cannot roll back: {topic} {where}. Roll that back on {migration.target.name!r} first")
        if busy:
            raise Conflict(f"cannot roll back: on {migration.target.name!r}, {busy[0]}")

    async def _evacuate(self, request: rpc.Evacuate) -> dict[str, str]:
        if request.origin:
            await self._incoming.admit(request.origin, brings_topics=False)
        return await source_storage.evacuate(self._broker, self._broker_rpc, self._switch, request)

    async def _start_rollback(self, request: rpc.StartRollback) -> tuple[MigrationPhase, str]:
        guards = await self._incoming.admit(request.origin, brings_topics=False) if request.origin else []
        if request.id not in await self._store.children(paths.MIGRATIONS):
            cluster, scope = self._cluster, Scope.parse(request.scope)
            if request.is_cancelled:
                return MigrationPhase.CANCELLED, ""
            if not (await inventory.topics_in(cluster, scope) or await inventory.namespaces_in(cluster, scope)):
                return MigrationPhase.DONE, ""  # Nothing of the scope ever came here.
            undoes = request.origin.migration if request.origin else request.id.removesuffix("-back")
            draft = Migration(
                id=request.id, scope=scope.text, target=request.to, excepted=request.excepted, undoes=undoes
            )
            await self._start(draft, guards)
        migration = await self.get(request.id)
        known = request.forced_clusters.intersection(await self._cluster.resources.clusters()) - {migration.target.name}
        if known - migration.forced_clusters:
            with suppress(Conflict):
                await self.force(request.id, set(known), set())
        if request.is_cancelled and migration.phase in CANCELLABLE:
            with suppress(Conflict):
                await self.cancel(request.id)
        progress = await self.progress(migration)
        example = [f", such as {topic}: {reasons[0]}" for topic, reasons in islice(progress.topics.items(), 1)]
        return migration.phase, (progress.waiting_for or "") + "".join(example)

    async def _rename_cluster(self, request: rpc.RenameCluster) -> None:
        """A region that has itself migrated passes this on."""

        def drop_alias(scopes: ScopeRedirects) -> None:
            if request.new == self._cluster.settings.cluster_name:
                scopes.aliases.pop(request.scope, None)

        if not await stale_rename_guard.is_current(self._cluster.stores.configuration, request):
            return
        await provisioning.rename(self._cluster, request)
        await self._cluster.topic_locations.change_scopes(drop_alias)
        scope = Scope.parse(request.scope)
        for other in await all_migrations(self._store) if not request.hops else ():
            overlaps = scope.overlaps(Scope(other.scope))
            is_in_use = other.phase is not MigrationPhase.ROLLED_BACK and not other.is_unfinished
            if overlaps and is_in_use and other.target.name not in (request.old, request.new):
                await self.cluster_rpc.ask(other.target.admin_url, rpc.RENAME_CLUSTER, replace(request, hops=1))

    async def _count_partitions(self, request: rpc.CountPartitions) -> int:
        topic = TopicName.parse(request.topic)
        return await peer_lookup.describe(self._broker, topic, may_create=request.may_create, hops=request.hops)

    async def _remote_partition_count(self, moved: TopicMoved, may_create: bool, hops: int) -> int:
        if hops >= rpc.MAX_HOPS:
            raise Unavailable(f"{moved.topic} is between two clusters, as it is being migrated. Try again")
        request = rpc.CountPartitions(str(moved.topic), may_create, hops + 1)
        return await self.cluster_rpc.ask(moved.remote.admin_url, rpc.COUNT_PARTITIONS, request)
