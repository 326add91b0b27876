"""How blue's leader takes one topic across, with all of its partitions.

Its tombstone is written first, guarded by the migration's record, so a cancel either comes before or lets the whole
topic go. From then on its schemas and partitions cannot change here, and green's copy of them is the one that counts.
"""

from contextlib import suppress
from itertools import islice
from typing import Final

from msgspec.structs import replace

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc
from turnout.cluster.topic_locations import (
    Placement,
    ScopeRedirect,
    StoredLocation,
    TopicLocation,
    TopicMigrationState,
    state_of,
)
from turnout.errors import Conflict, NotFound, TurnoutError
from turnout.log.migration.export_and_import import UnloadedLog
from turnout.metadata.store import Versioned
from turnout.model import offload_policies
from turnout.model.migration_types import LogMigrationState, MigrationMarker, MigrationMode, Scope
from turnout.moves.migration import inventory, new_topic_placement, other_region_records, permissions, rpc
from turnout.moves.migration.rpc import ClusterRpc, is_unknown_call
from turnout.moves.migration.source.owner import HAND_OFF_TOPIC, HandOffTopic
from turnout.moves.migration.state import Migration
from turnout.moves.migration.target.incoming_migrations import IncomingMigrations
from turnout.moves.switch.precheck import next_id_on
from turnout.protocol.names import TopicName
from turnout.runtime.tasks import for_each

_TOPICS_AT_ONCE: Final = 4
_PARTITIONS_AT_ONCE: Final = 4
"""Few, because the pause of each grows with the number that are sealed at one time."""
_RESERVED_PER_CALL: Final = 500

Waiting = dict[str, list[str]]
"""By topic, what it waits for."""


class TopicMover:
    """Moves the topics of a migration, under one version of its record. It keeps no state of its own.

    A topic is reserved on green before it becomes LEAVING here, and becomes MIGRATED only after green has made it
    LOCAL.
    """

    def __init__(
        self, broker: Broker, broker_rpc: BrokerRpc, cluster_rpc: ClusterRpc, current: Versioned[Migration]
    ) -> None:
        self._schemas = broker.schemas
        self._cluster = broker.cluster
        self._registry = broker.cluster.topic_locations
        self._broker_rpc = broker_rpc
        self._cluster_rpc = cluster_rpc
        self._migration = migration = current.value
        self._guard = current.unchanged
        self._green = migration.target.admin_url
        self._scope = Scope(migration.scope)
        origin = rpc.MigrationOrigin.of(migration)
        self.origin = replace(origin, version=current.version, generation=migration.generation, undoes=migration.undoes)

    async def provision(self) -> None:
        resources, scope = self._cluster.resources, self._scope
        namespaces = await inventory.namespaces_in(self._cluster, scope)
        tenants = {name.tenant for name in namespaces}
        tenants |= {each for each in await resources.tenants() if scope.covers(Scope(each)) and each != "pulsar"}
        documents = {name: await resources.tenant(name) for name in sorted(tenants)}
        request = rpc.Provision(
            self.origin,
            await other_region_records.to_send(self._cluster, scope, documents, namespaces),
            documents,
            {str(name): policies for name, policies in namespaces.items()},
            redirected_scopes=new_topic_placement.redirected_within(await self._registry.scopes(), scope),
            target=self._migration.target,
        )
        await permissions.note_sent(self._cluster, request)
        await self._cluster_rpc.ask(self._green, rpc.PROVISION, request)

    async def pending(self) -> dict[TopicName, StoredLocation]:
        """The topics that have yet to begin, or to finish.

        One that is reserved here for a source that was given up stays reserved, because that source may return.
        """
        known = await inventory.topics_in(self._cluster, self._scope)
        given_up = {each.id for each in await IncomingMigrations(self._cluster.store).all() if not each.is_open}
        return {
            topic: found
            for topic, found in known.items()
            if self._migration.takes(topic)
            and (self._is_begun(found) or not found.value or found.value.placement is not Placement.AWAY)
            and not ((it := found.value) and it.placement is Placement.EXPECTED and it.migration in given_up)
        }

    async def logs_left(self) -> list[TopicName]:
        """What the topics that went have left here."""
        found = await for_each(await self.still_away(), lambda topic: inventory.leftovers_of(self._cluster, topic))
        return [name for names in found for name in names]

    async def reserve(self, topics: dict[TopicName, StoredLocation]) -> rpc.Reservations:
        local_topics = (
            (str(topic), found.value.generation if found.value else 0)
            for topic, found in topics.items()
            if inventory.is_local(found)
        )
        answers: rpc.Reservations = {}
        while some := dict(islice(local_topics, _RESERVED_PER_CALL)):
            answers |= await self._cluster_rpc.ask(
                self._green, rpc.RESERVE_TOPICS, rpc.ReserveTopics(self.origin, some)
            )
        return answers

    async def move_all(self) -> Waiting:
        """Returns what each topic that could not be moved waits for. Empty once a fresh look finds none left."""
        while topics := await self.pending():
            if waiting := await self._move(topics, await self.reserve(topics)):
                await self.provision()  # A namespace may have been made since.
                return waiting
        return {}

    async def copy_tombstones(self) -> list[str]:
        """Tells green of the scope's topics that are on third clusters. Returns those that it will not send there."""
        known, green = await inventory.topics_in(self._cluster, self._scope), self._migration.target
        elsewhere = (
            (str(topic), ScopeRedirect(it.remote, it.migration))
            for topic, (it, _) in known.items()
            if it and state_of(it) is TopicMigrationState.MIGRATED and it.remote.id != green.id
        )
        left_out: list[str] = []
        while some := dict(islice(elsewhere, _RESERVED_PER_CALL)):
            try:
                request = rpc.CopyTombstones(self.origin, some)
                left_out += await self._cluster_rpc.ask(self._green, rpc.COPY_TOMBSTONES, request)
            except TurnoutError as error:
                if not is_unknown_call(error):
                    raise
                left_out += some
        return left_out

    async def finish_begun(self) -> Waiting:
        return await self._move({topic: it for topic, it in (await self.pending()).items() if self._is_begun(it)}, {})

    async def take_back_begun(self) -> None:
        """Without green: a topic of which no partition has been committed is this cluster's again."""
        for topic, found in (await self.pending()).items():
            if (location := found.value) and self._is_begun(found):
                names = await inventory.logs_of(self._cluster, topic)
                logs = [await UnloadedLog.read(self._cluster.ledger_services, name) for name in names]
                if not any(each.has_left(location.generation) for each in logs):
                    here = replace(location, placement=Placement.HERE, is_settled=True)
                    await self._registry.write(found, here, [self._guard, *(each.unchanged for each in logs)])

    async def still_away(self) -> list[TopicName]:
        known, ours = await inventory.topics_in(self._cluster, self._scope), (Placement.AWAY, self._migration.id)
        return [topic for topic, (it, _) in known.items() if it and (it.placement, it.migration) == ours]

    async def _move(self, topics: dict[TopicName, StoredLocation], reserved: rpc.Reservations) -> Waiting:
        async def move(topic: TopicName) -> list[str]:
            try:
                found = topics[topic]
                await self._finish(topic, found if self._is_begun(found) else await self._begin(topic, found, reserved))
            except TurnoutError as error:
                return [str(error)]
            return []

        outcomes = await for_each(topics, move, _TOPICS_AT_ONCE)
        return {str(topic): reasons for topic, reasons in zip(topics, outcomes, strict=True) if reasons}

    async def _begin(self, topic: TopicName, found: StoredLocation, reserved: rpc.Reservations) -> StoredLocation:
        migration, generation = self._migration, reserved.get(str(topic))
        if not isinstance(generation, int):
            raise Conflict(
                f"{migration.target.name} cannot reserve it: {generation}"
                if generation
                else "it is still arriving here"
            )
        away = TopicLocation(Placement.AWAY, generation, migration.id, migration.mode, migration.target)
        await self._registry.write(found, away, [self._guard])
        return await self._registry.of(topic)

    async def _finish(self, topic: TopicName, found: StoredLocation) -> None:
        if not (location := found.value):
            raise Conflict(f"the record of where {topic} has migrated to is missing")
        partitioned, namespace = await self._cluster.catalog.fence_growth(topic), {}
        partitions, logs = partitioned.get("partitions", 0), await inventory.logs_of(self._cluster, topic)
        with suppress(NotFound):  # Only the record of where the topic is may be left.
            namespace = (await self._cluster.resources.fresh_namespace(topic.namespace)).value
        sync = rpc.SyncTopic(
            str(topic),
            location.generation,
            partitioned or None,
            await self._cluster.policies.fresh_of_topic(topic),
            offload_policies.without_credentials(namespace),
            await self._schemas.history(topic),
            self._migration.shares_configuration,
            ids_from=await self._above_all_shown() if len(logs) < max(1, partitions) and location.generation > 1 else 0,
        )
        await self._cluster_rpc.ask(self._green, rpc.SYNC_TOPIC, sync)
        stage = LogMigrationState.FROZEN if location.mode is MigrationMode.CARRY else LogMigrationState.DRAINING
        marker = MigrationMarker(stage, location.generation, location.remote, location.migration)

        async def hand_off(name: TopicName) -> None:
            try:
                await self._broker_rpc.to_owner(name, HAND_OFF_TOPIC, HandOffTopic(str(name), location.mode, marker))
            except NotFound:
                if await self._cluster.catalog.exists(name):
                    raise

        await for_each(logs, hand_off, _PARTITIONS_AT_ONCE)
        await self._cluster_rpc.ask(self._green, rpc.COMPLETE_TOPIC, (str(topic), location.generation))
        await self._registry.write(found, replace(location, is_settled=True, partitions=partitions))

    async def _above_all_shown(self) -> int:
        """If the topic is made anew and comes to where an old part of it lies, the two must not share an id."""
        storage, factory = self._cluster.storage, self._cluster.ledgers
        return max(await next_id_on(storage.router, await storage.active()), await factory.visible_ids.peek())

    def _is_begun(self, found: StoredLocation) -> bool:
        is_ours = found.value is not None and found.value.migration == self._migration.id
        return is_ours and state_of(found.value) is TopicMigrationState.LEAVING
