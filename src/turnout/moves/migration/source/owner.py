"""The part of a topic's owner on blue: it seals the topic, commits, hands it over and sends the clients after it."""

from functools import partial
from typing import Final

from msgspec import Struct, field
from msgspec.structs import replace
from prometheus_client import Counter, Histogram

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc, RpcMethod
from turnout.cluster.topic_locations import Placement
from turnout.errors import Conflict, Unavailable
from turnout.log.migration.export_and_import import UnloadedLog, storages_in
from turnout.metadata.store import Check
from turnout.model.migration_types import LogMigrationState, MigrationMarker, MigrationMode, Scope, TopicMoved
from turnout.moves.handoff import hand_off
from turnout.moves.migration import inventory, rpc
from turnout.moves.migration.chunk_reassembly import ChunkReassembly
from turnout.moves.migration.rpc import AdoptTopic, ClusterRpc, PrepareTopic
from turnout.moves.migration.source.drain import TopicDrain
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.tasks import Tasks, shielded
from turnout.topics.client import Redirect, follows_migrations
from turnout.topics.handover_state import Handover
from turnout.topics.topic import Topic


class HandOffTopic(Struct, frozen=True):
    """Asks a partition's owner to commit its move with this marker."""

    topic: str
    mode: MigrationMode
    marker: MigrationMarker = field(name="passage")


class AdvanceDrain(Struct, frozen=True):
    """Asks a draining partition's owner for a step, and names what the operator has stopped waiting for."""

    topic: str
    forced_clusters: frozenset[str]
    forced_subscriptions: frozenset[str]
    migration: str = ""


class ScopeStats(Struct, frozen=True):
    """What one broker knows of the scope's loaded topics, and of clients that came for topics which have left."""

    old_clients: list[str]
    late_clients: dict[str, int]
    """By migration, since the broker started."""
    backlogs: dict[str, int]
    sizes: dict[str, int]


HAND_OFF_TOPIC: Final = RpcMethod("depart", HandOffTopic, type(None), timeout_s=180)
ADVANCE_DRAIN: Final = RpcMethod("urge-drain", AdvanceDrain, list[str])
"""Answers with what the topic waits for."""
SCOPE_STATS: Final = RpcMethod("census", str, ScopeStats, timeout_s=10)

_LATE: Final = Counter("turnout_migration_late_clients", "Clients that came here for a topic that has migrated.")
_PAUSE: Final = Histogram(
    "turnout_migration_pause_seconds",
    "From sealing a carried topic until its clients were told where to go.",
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30),
)


class MigrationSource:
    """Hands off the partitions that this broker owns, and resumes a drain whenever a draining log is loaded.

    Green is prepared before the commit and adopts after it. The commit is one write to the log's record, and fails
    unless the topic's record is still that of this migration. If the broker dies between commit and adoption, the
    leader's next call or a client's next request finishes the handoff.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc, cluster_rpc: ClusterRpc) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._read_log = partial(UnloadedLog.read, broker.cluster.ledger_services)
        self._cluster_rpc = cluster_rpc
        self._tasks = Tasks()
        self._unsent: dict[TopicName, Handover] = {}
        """The state in memory of each frozen log that green has yet to adopt."""
        self._late: dict[str, int] = {}
        self.last_late_client_s: float | None = None
        broker_rpc.serve(HAND_OFF_TOPIC, lambda request: self._tasks.run_uninterrupted(self._hand_off_topic(request)))
        broker_rpc.serve(ADVANCE_DRAIN, self._advance_drain)
        broker_rpc.serve(SCOPE_STATS, self._scope_stats)
        ChunkReassembly(broker, cluster_rpc, self._tasks)
        broker.on_loaded.append(self._resume_drain)

    async def finish_handoff(self, moved: TopicMoved, *, is_client: bool) -> None:
        """Before a request is passed on: finishes a handover that a crash cut short, so that it does not come back."""
        if is_client:
            self._late[moved.migration] = self._late.get(moved.migration, 0) + 1
            self.last_late_client_s = clock.monotonic()
            _LATE.inc()
        location = (await self._cluster.topic_locations.of(moved.topic)).value
        if location and not location.is_settled and location.migration == moved.migration:
            await self._send_log(moved.topic, await self._read_log(moved.topic))

    async def close(self) -> None:
        await self._tasks.stop()

    async def _hand_off_topic(self, request: HandOffTopic) -> None:
        name, remote = TopicName.parse(request.topic), request.marker.remote
        guard = await self._check_current(name, request.marker)
        try:
            topic = await self._broker.acquire(name)
        except TopicMoved:
            await self._send_log(name, await self._read_log(name))
            return
        if not topic.migration:
            await topic.await_chunked_messages()
            held = await topic.log.prepare_to_leave()
            storages = await inventory.storages(self._cluster, held if request.mode is MigrationMode.CARRY else set())
            cumulative = [
                each.name
                for each in topic.subscriptions.values()
                if each.cursor.durable and any(consumer.has_acked_cumulatively for consumer in each.consumers)
            ]
            local = self._cluster.settings.cluster_name
            prepare = PrepareTopic(request.topic, local, topic.log.last_ledger_id, storages, cumulative)
            await self._cluster_rpc.ask(remote.admin_url, rpc.PREPARE_TOPIC, prepare, name)
            async with self._broker.exclusively(name):
                if self._broker.topics.get(name) is not topic:
                    raise Unavailable(f"{name} was unloaded just as it was about to migrate")
                former = topic.log.migration_marker
                marker = replace(request.marker, drained=former.drained if former else frozenset())
                if request.mode is MigrationMode.CARRY:
                    await self._carry(topic, marker, guard)
                elif not topic.migration:
                    await self._begin_drain(topic, marker, guard)
        if isinstance(topic.migration, TopicDrain):
            await topic.migration.step()

    async def _check_current(self, name: TopicName, marker: MigrationMarker) -> Check:
        """A call may come late, when the topic is back or was never to go. The commit checks the same again."""
        location, unchanged = await self._cluster.topic_locations.of(name)
        if not location or (location.placement, location.generation) != (Placement.AWAY, marker.generation):
            raise Conflict(f"{name} is no longer being moved by migration {marker.migration}")
        return unchanged

    async def _carry(self, topic: Topic, marker: MigrationMarker, guard: Check) -> None:
        name = topic.name
        stored: UnloadedLog

        async def seal() -> list[Topic]:
            await self._broker.seal_and_remove(name)
            return [topic]

        async def commit(_: list[Topic]) -> None:
            nonlocal stored
            stored = await self._read_log(name)
            await stored.freeze(topic.log.last_ledger_id, marker, guard)
            self._unsent[name] = topic.handover()

        await hand_off(self._broker.incoming, _PAUSE, seal, commit, lambda: self._send_log(name, stored))

    async def _send_log(self, name: TopicName, stored: UnloadedLog) -> Redirect | None:
        if not (marker := stored.migration_marker) or marker.stage is not LogMigrationState.FROZEN:
            return None
        log = await stored.export()
        storages = await inventory.storages(self._cluster, await storages_in(log))
        adopt = AdoptTopic(str(name), marker.generation, -1, log, storages, self._unsent.get(name))
        owner = await self._cluster_rpc.ask(marker.remote.admin_url, rpc.ADOPT_TOPIC, adopt, name)
        self._unsent.pop(name, None)
        return owner.via_cluster(marker.remote)

    async def _begin_drain(self, topic: Topic, marker: MigrationMarker, guard: Check) -> None:
        topic.begin_drain(draining := TopicDrain(self._broker, self._cluster_rpc, topic, marker))
        try:
            await topic.stop_producers()
            if failure := topic.log.appender.failure:
                raise failure
            await topic.log.set_migration_marker(marker, [guard])
        except BaseException:
            await shielded(self._broker.seal_and_remove(topic.name))
            topic.release(None)
            raise
        self._tasks.spawn(draining.run())

    def _resume_drain(self, topic: Topic) -> None:
        if (marker := topic.log.migration_marker) and marker.stage is LogMigrationState.DRAINING:
            topic.begin_drain(draining := TopicDrain(self._broker, self._cluster_rpc, topic, marker))
            self._tasks.spawn(draining.run())

    async def _advance_drain(self, request: AdvanceDrain) -> list[str]:
        async def advance(topic: Topic) -> list[str]:
            draining = topic.migration
            if not isinstance(draining, TopicDrain) or request.migration not in ("", draining.marker.migration):
                return []  # What that drain left has been merged into a log that came back.
            forced = {
                "forced_clusters": request.forced_clusters | draining.marker.forced_clusters,
                "forced_subscriptions": request.forced_subscriptions | draining.marker.forced_subscriptions,
            }
            if (marker := replace(draining.marker, **forced)) != draining.marker:
                await topic.log.set_migration_marker(marker)
                draining.marker = marker
            try:
                await draining.step()
            except Unavailable as error:
                # The target may have migrated the topic onward, so it can answer although this step cannot end.
                if topic.is_closing:
                    raise
                if (target := marker.remote.name) not in marker.forced_clusters:
                    return [
                        f"{str(error).rstrip('.')}. If the cluster that now serves the topic is gone for good, run "
                        f"`turnout admin migrations force {marker.migration} --cluster {target}`"
                    ]
            return draining.waits_for()

        return await self._broker.with_topic(TopicName.parse(request.topic), False, advance)

    async def _scope_stats(self, scope: str) -> ScopeStats:
        topics, old = [topic for name, topic in self._broker.topics.items() if name in Scope(scope)], set()
        for topic in topics:
            for client in [each.client for each in topic.publishers] + [each.client for each in topic.consumers]:
                if not follows_migrations(client):
                    old.add(f"{client.version or 'a client'} at {client.address.lstrip('/')} on {topic.name}")
        backlogs = {str(topic.name): sum(each.backlog for each in topic.subscriptions.values()) for topic in topics}
        sizes = {str(topic.name): topic.log.index.size_bytes for topic in topics}
        return ScopeStats(sorted(old), self._late, backlogs, sizes)
