"""Green's part: it reserves a topic, takes its schemas, adopts each partition, and only then calls it its own."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from turnout.broker.broker import Broker, NotOwner
from turnout.broker.rpc import BrokerRpc, RpcMethod
from turnout.cluster import paths
from turnout.cluster.topic_locations import Placement, StoredLocation, TopicLocation, TopicMigrationState, state_of
from turnout.config.settings import Settings
from turnout.errors import Conflict, NotFound, TurnoutError
from turnout.log.migration.export_and_import import LEFT, UnloadedLog
from turnout.metadata.store import ABSENT, Check, Delete, Put, VersionConflict
from turnout.model import json_records
from turnout.model.migration_types import LogMigrationState, MigrationMarker, Scope, TopicMoved
from turnout.model.policy_table import POLICIES
from turnout.moves.migration import (
    inventory,
    new_topic_placement,
    other_region_records,
    provisioning,
    quorum_check,
    rpc,
)
from turnout.moves.migration.rpc import AdoptTopic, ClusterRpc, MigrationOrigin, RecallConsumers
from turnout.moves.migration.security_check import SecurityProfile
from turnout.moves.migration.source import recall_for_due_messages
from turnout.moves.migration.target import log_preparation, source_storage
from turnout.moves.migration.target.incoming_migrations import IncomingMigrations
from turnout.plurals import counted
from turnout.protocol.names import TopicName
from turnout.runtime.tasks import Tasks, for_each
from turnout.topics.client import Redirect
from turnout.topics.topic import Topic

_CHECK_STORAGE = RpcMethod("reach-storage", list[rpc.SourceStorage], list[str], timeout_s=20)

_DROP_LEFTOVER = RpcMethod("drop-leftover", tuple[str, int], type(None))

_Onward = TypeVar("_Onward", AdoptTopic, RecallConsumers)


def defaults_of(settings: Settings) -> rpc.Json:
    return {policy.key: msgspec.to_builtins(policy.default(settings)) for policy in POLICIES}


class MigrationTarget:
    """Answers blue's calls, and takes each topic through RESERVED and ARRIVING to LOCAL.

    A call about a topic carries its generation. One that was never reserved is refused, and one that is over installs
    nothing. A log is installed by its owner, under the topic's lock, and only if the topic's record is unchanged.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc, cluster_rpc: ClusterRpc) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._storage = broker.cluster.storage
        self._visible_ids = broker.cluster.ledgers.visible_ids
        self._registry = broker.cluster.topic_locations
        self._broker_rpc = broker_rpc
        self._cluster_rpc = cluster_rpc
        self._incoming = IncomingMigrations(broker.cluster.store)
        self._read_log = partial(UnloadedLog.read, broker.cluster.ledger_services)
        self._tasks = Tasks()
        log_preparation.serve(broker, broker_rpc)
        broker_rpc.serve(_CHECK_STORAGE, lambda storages: source_storage.unreachable(broker.cluster, storages))
        broker_rpc.serve(_DROP_LEFTOVER, lambda request: self._tasks.run_uninterrupted(self._drop_leftover(request)))
        cluster_rpc.serve(rpc.DESCRIBE_TARGET, self._describe_target)
        cluster_rpc.serve(quorum_check.CHECK_QUORUMS, partial(quorum_check.unmet, broker.cluster))
        cluster_rpc.serve(other_region_records.CHECK_LOGINS, partial(other_region_records.missing_logins, broker))
        cluster_rpc.serve(rpc.PROVISION, self._provision)
        cluster_rpc.serve(rpc.RESERVE_TOPICS, self._reserve)
        cluster_rpc.serve(rpc.SYNC_TOPIC, self._sync_topic)
        cluster_rpc.serve(rpc.PREPARE_TOPIC, self._prepare_topic)
        cluster_rpc.serve(rpc.ADOPT_TOPIC, lambda request: self._tasks.run_uninterrupted(self._adopt_topic(request)))
        cluster_rpc.serve(rpc.COMPLETE_TOPIC, self._complete_topic)
        cluster_rpc.serve(rpc.RECALL_CONSUMERS, self._recall_consumers)
        cluster_rpc.serve(rpc.CANCEL, self._cancel)
        cluster_rpc.serve(rpc.FINISH_MIGRATION, self._finish_migration)
        cluster_rpc.serve(rpc.LIST_MIGRATED_ONWARD, self._list_migrated_onward)

    async def _describe_target(self, request: rpc.DescribeTarget) -> rpc.TargetDescription:
        scope, problems = Scope.parse(request.scope), []
        for broker in await self._broker.membership.live() if request.storages else ():
            found = await self._broker_rpc.to(broker, _CHECK_STORAGE, request.storages)
            problems += [f"for broker {broker.ref.id}, {problem}" for problem in found]
        known = await inventory.topics_in(self._cluster, scope)
        expected = [topic for topic, (found, _) in known.items() if found and found.placement is Placement.EXPECTED]
        return rpc.TargetDescription(
            await inventory.own_description(self._broker),
            await inventory.configuration_id(self._cluster),
            list(map(str, await inventory.served_in(self._cluster, scope) + expected)),
            defaults_of(self._cluster.settings),
            {str(name): json for name, json in (await inventory.namespaces_in(self._cluster, scope)).items()},
            problems,
            SecurityProfile.of(self._cluster.settings, self._cluster.authenticator.keys),
            generation=await self._incoming.highest_generation(),
            busy=await self._incoming.overlapping(scope.text, besides=request.undoes),
        )

    async def _provision(self, request: rpc.Provision) -> None:
        admitted = await self._incoming.admit(request.origin, brings_topics=True)
        await new_topic_placement.accept_scope(self._cluster, request, admitted)
        await provisioning.provision(self._cluster, request)

    async def _reserve(self, request: rpc.ReserveTopics) -> rpc.Reservations:
        async def reserve(name: str) -> int | str:
            topic, origin = TopicName.parse(name), request.origin
            found = await self._registry.of(topic)
            former = found.value
            if former and former.placement is Placement.EXPECTED:
                is_ours = (former.migration, former.remote.id) == (origin.migration, origin.remote.id)
                return former.generation if is_ours else f"migration {former.migration} has reserved it there"
            guards = [Check(paths.log(each), ABSENT) for each in (topic, topic.partition(0))]
            if former and state_of(former) is TopicMigrationState.LEAVING:
                return f"it is still leaving there, under migration {former.migration}"
            if state_of(former) is TopicMigrationState.MIGRATED:
                guards = []
            elif await inventory.logs_of(self._cluster, topic):
                return "it exists there already. Delete one of the two, or cancel the migration"
            generation = 1 + max(request.generations[name], former.generation if former else 0)
            reserved = TopicLocation(Placement.EXPECTED, generation, origin.migration, origin.mode, origin.remote)
            if former:
                reserved = replace(reserved, former=former, partitions=former.partitions)
            try:
                await self._registry.write(found, reserved, [*guards, *admitted])
            except VersionConflict as conflict:
                if any(conflict.path == each.path for each in admitted):
                    raise
                return await reserve(name)
            return generation

        admitted = await self._incoming.admit(request.origin, brings_topics=True)
        return dict(zip(request.generations, await for_each(request.generations, reserve), strict=True))

    async def _cancel(self, origin: MigrationOrigin) -> list[str]:
        """Blue has finished every topic that it began, so what is still reserved will never come."""
        await self._drop_reservations(origin)
        return list(map(str, await inventory.served_in(self._cluster, Scope.parse(origin.scope))))

    async def _finish_migration(self, request: rpc.FinishMigration) -> None:
        """A topic that was deleted on blue before its turn is still reserved, even if nothing was cancelled."""
        admitted = await self._drop_reservations(request.origin)
        if request.is_undone:
            await new_topic_placement.restore_redirects(self._cluster, request.origin, admitted)
        await self._incoming.close(request.origin.migration)

    async def _drop_reservations(self, origin: MigrationOrigin) -> list[Check]:
        admitted = await self._incoming.admit(origin, brings_topics=False)
        for found in (await inventory.topics_in(self._cluster, Scope.parse(origin.scope))).values():
            if (it := found.value) and it.placement is Placement.EXPECTED and it.migration == origin.migration:
                await self._registry.write(found, it.former, admitted)
        return admitted

    async def _list_migrated_onward(self, origin: MigrationOrigin) -> dict[str, str]:
        return {
            str(topic): f"has moved on to {it.remote.name!r}, under migration {it.migration}"
            for topic, (it, _) in (await inventory.topics_in(self._cluster, Scope.parse(origin.scope))).items()
            if it and it.placement is Placement.AWAY and it.remote.id != origin.remote.id
        }

    async def _sync_topic(self, request: rpc.SyncTopic) -> None:
        topic = TopicName.parse(request.topic)
        found = await self._expected(topic, request.generation)
        if not found or not found.value or state_of(found.value) is TopicMigrationState.ARRIVING:
            return
        await provisioning.take_policies(self._cluster, request, found.value.remote.name)
        await self._broker.schemas.become(topic, request.schemas, found.unchanged)
        if request.ids_from:
            await self._visible_ids.advance(request.ids_from)
        most = max(found.value.partitions, await self._cluster.catalog.partitions(topic))
        if not request.shares_configuration:
            path = paths.partitioned(topic)
            change = Put(path, json_records.encode(request.partitioned)) if request.partitioned else Delete(path)
            stores = self._cluster.stores
            await stores.commit((stores.local, [found.unchanged]), (stores.configuration, [change]))
        await self._registry.write(found, replace(found.value, is_settled=True, partitions=most))

    async def _prepare_topic(self, request: rpc.PrepareTopic) -> None:
        """All that can fail or take long, before blue commits."""
        topic = TopicName.parse(request.topic)
        for name in (await source_storage.local_names(self._cluster, request.source_name, request.storages)).values():
            await self._storage.router.get(name)
        await self._check_no_backlog_is_hidden(topic, request.cumulative)
        await self._broker.schemas.versions(topic)
        await self._broker.incoming.prepare(topic, request.last_ledger_id)

    async def _check_no_backlog_is_hidden(self, name: TopicName, cumulative: list[str]) -> None:
        """A client drops all that is below its last cumulative ack, and its next one would then ack that too."""

        async def check(topic: Topic) -> None:
            for each in filter(None, map(topic.subscriptions.get, cumulative)):
                if each.backlog:
                    raise Conflict(
                        f"a consumer of subscription {each.name!r} has acked cumulatively, so its client would drop "
                        f"the {counted(each.backlog, 'older entry')} that a drain left on cluster {local!r}. Stop "
                        "that consumer until the topic has moved, or clear that backlog"
                    )

        local = self._cluster.settings.cluster_name
        if cumulative and (await self._read_log(name)).state is LogMigrationState.DRAINING:
            await self._broker.with_topic(name, False, check)

    async def _adopt_topic(self, request: AdoptTopic) -> Redirect:
        name, here = TopicName.parse(request.topic), Redirect.to(self._broker.membership.me)
        async with self._broker.exclusively(name):
            if (found := await self._expected(name, request.generation)) and found.value:
                await self._install(name, request, found.value, found.unchanged)
        if request.subscriptions or request.readers:
            await self._await_consumers(name, request)
        else:  # It loads while its clients are on the way.
            self._tasks.spawn(self._load(name))
        return here

    async def _install(self, name: TopicName, request: AdoptTopic, location: TopicLocation, guard: Check) -> None:
        stored = await self._read_log(name)
        present = stored.migration_marker
        if present and present.generation >= request.generation and present.stage is not LogMigrationState.ARRIVING:
            return
        if await self._unload_leftover(name):
            stored = await self._read_log(name)
        storages = await source_storage.local_names(self._cluster, location.remote.name, request.storages)
        adopted = MigrationMarker(
            LogMigrationState.ADOPTED, request.generation, location.remote, location.migration, request.last_ledger_id
        )
        with_old_copies = {copy.cluster for each in await stored.old_copies() for copy in each.retired}
        still_registered = await self._storage.arrival_on(sorted({*storages.values(), *with_old_copies}))
        await stored.install(request.log, storages, adopted, [guard, *still_registered])
        if request.handover:
            self._broker.incoming.expect(request.handover)

    async def _load(self, name: TopicName) -> None:
        with suppress(NotOwner, NotFound):
            await self._broker.acquire(name)

    async def _complete_topic(self, request: tuple[str, int]) -> None:
        topic = TopicName.parse(request[0])
        if (found := await self._expected(topic, request[1])) and found.value:
            for name in await inventory.logs_of(self._cluster, topic, found.value.partitions):
                if await self._is_leftover(name, request[1]):
                    await self._broker_rpc.to_owner(name, _DROP_LEFTOVER, (str(name), request[1]))
            await self._registry.write(found, replace(found.value, placement=Placement.HERE, former=None))
        with suppress(TurnoutError):  # A partition that is left out is created on first use.
            await self._cluster.catalog.create_partitions(topic)

    async def _is_leftover(self, name: TopicName, generation: int) -> bool:
        marker = (await self._read_log(name)).migration_marker
        return bool(marker and marker.stage in LEFT and marker.generation < generation)

    async def _drop_leftover(self, request: tuple[str, int]) -> None:
        """The topic has come back without this log, which was therefore deleted where it had gone."""
        name = TopicName.parse(request[0])
        async with self._broker.exclusively(name):
            if await self._expected(name, request[1]) and await self._is_leftover(name, request[1]):
                await self._unload_leftover(name)
                stored = await self._read_log(name)
                await (stored.release() if stored.state is LogMigrationState.FROZEN else stored.discard())

    async def _unload_leftover(self, name: TopicName) -> bool:
        if drained := await self._broker.seal_and_remove(name):
            drained.release(Redirect.to(self._broker.membership.me))
        return drained is not None

    async def _await_consumers(self, name: TopicName, request: AdoptTopic) -> None:
        """Keeps the entries for those that are still on the drained log, wherever the topic has gone since."""

        async def keep_entries(topic: Topic) -> None:
            if not (marker := topic.log.migration_marker) or not marker.continues(request.generation):
                return
            start = topic.log.index.offset_from(marker.last_ledger_id + 1, 0)
            for subscription, properties in request.subscriptions.items():
                await topic.ensure_subscription(subscription, start, properties)
            for reader in request.readers:
                topic.ensure_reader(reader, start).expect_reader()
            if topic.migration:
                raise TopicMoved(name, marker.remote, marker.migration)

        await self._here_or_onward(name, keep_entries, rpc.ADOPT_TOPIC, request)

    async def _recall_consumers(self, request: RecallConsumers) -> None:
        async def send_back(topic: Topic) -> None:
            if (marker := topic.log.migration_marker) and marker.continues(request.generation):
                if (subscription := topic.subscriptions.get(request.subscription)) and subscription.consumers:
                    await recall_for_due_messages.send_back(topic, subscription, request.to)
                elif topic.migration:
                    raise TopicMoved(topic.name, marker.remote, marker.migration)

        await self._here_or_onward(TopicName.parse(request.topic), send_back, rpc.RECALL_CONSUMERS, request)

    async def _here_or_onward(
        self, name: TopicName, use: Callable[[Topic], Awaitable[None]], call: RpcMethod[_Onward, Any], request: _Onward
    ) -> None:
        try:
            await self._broker.with_topic(name, False, use)
        except TopicMoved as moved:
            if request.hops < rpc.MAX_HOPS and not moved.is_new:
                await self._cluster_rpc.ask(moved.remote.admin_url, call, replace(request, hops=request.hops + 1), name)
        except NotFound:
            pass

    async def _expected(self, topic: TopicName, generation: int) -> StoredLocation | None:
        """None if that migration of the topic is over."""
        found = await self._registry.of(topic)
        if not found.value or found.value.generation < generation:
            raise Conflict(f"{topic.base} is not reserved on cluster {self._cluster.settings.cluster_name!r}")
        return found if (found.value.placement, found.value.generation) == (Placement.EXPECTED, generation) else None
