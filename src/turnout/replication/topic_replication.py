"""One loaded topic's replication, out and in."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Final

from prometheus_client import Counter

from turnout.errors import Unavailable
from turnout.log.cursor import Cursor
from turnout.model.effective_clusters import REPLICATOR_PREFIX, NotServed, ReplicationClusters, listed
from turnout.model.policy_table import DispatchRate
from turnout.plurals import counted
from turnout.protocol.frames import MalformedFrame
from turnout.protocol.names import InvalidName, check_name
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.replication import cursor_start
from turnout.replication.inbound import deduplication
from turnout.replication.inbound.deduplication import SourcePositions, SourceRange
from turnout.replication.inbound.producer import InboundReplicaProducer
from turnout.replication.outbound.remote_clusters import RemoteClusters
from turnout.replication.outbound.remote_producer import LOG_KEY
from turnout.replication.outbound.replicator import Replicator
from turnout.replication.subscriptions import controller
from turnout.replication.topic_stats import replication_stats
from turnout.runtime import clock
from turnout.topics.client import Client
from turnout.topics.dispatch.rate_limiter import RateLimit
from turnout.topics.producer import Producer, ProducerOptions
from turnout.topics.subscription import Subscription
from turnout.topics.topic import Topic

log = logging.getLogger(__name__)

_WARN_EVERY_S: Final = 60.0
_MISADDRESSED: Final = Counter(
    "turnout_replication_disallowed_messages", "Messages that named a cluster they may not go to.", ["outcome"]
)


class TopicReplication:
    """A topic's replicators, source positions and replicated subscriptions. It is the topic's `ReplicationHook`.

    `refresh` does the job of Pulsar's `PersistentTopic.checkReplication`: it keeps one replicator, with one cursor, for
    each remote cluster that the policies name. The cursors of new replicators are added before those of former ones are
    deleted. If this cluster itself is taken off the lists, it stops serving the topic and keeps its data.
    """

    def __init__(self, remotes: RemoteClusters, topic: Topic) -> None:
        self._remotes = remotes
        self._policies = remotes.cluster.policies
        self._topic = topic
        self._log = topic.log
        self._clusters = ReplicationClusters.of(remotes.cluster.settings.cluster_name, {})
        self._is_applied = False
        self._rate = topic.policies.replicator_rate
        self._replicators: dict[str, Replicator] = {}
        self._retired: set[str | None] = set()
        self._source_positions: SourcePositions | None = None
        self._changing = asyncio.Lock()
        self._warned_at = -_WARN_EVERY_S
        self._subscriptions = controller.ReplicatedSubscriptions(
            topic, remotes.cluster.settings, self._spans, self._replicators, self._shared_from
        )
        for name, cursor in self._log.cursors.items():
            if name.startswith(REPLICATOR_PREFIX) and name != deduplication.CURSOR:
                self._add_replicator(cursor)

    @property
    def positions(self) -> Mapping[str, Subscription]:
        return {each.position.name: each.position for each in self._replicators.values()}

    @property
    def replicators(self) -> list[Replicator]:
        return list(self._replicators.values())

    @property
    def clusters(self) -> ReplicationClusters:
        """As they were last applied."""
        return self._clusters

    @property
    def backlogs(self) -> dict[str, int]:
        return {remote: each.backlog for remote, each in self._replicators.items() if each.backlog}

    async def refresh(self) -> None:
        clusters = await self._policies.topic_clusters(self._topic.name)
        # What Apache Pulsar left in a system topic is its own, and means nothing to another cluster.
        if (self._is_applied and clusters == self._clusters) or self._topic.name.is_system:
            return
        if deduplication.CURSOR in self._log.cursors:
            await self.expect_replicator()
        async with self._changing:
            self._clusters, self._is_applied = clusters, False
            if clusters.is_served:
                await self._update_replicators(clusters)
            else:
                self._stop_serving()
            self._subscriptions.start()
            self._is_applied = True

    def set_rate(self, rate: DispatchRate) -> None:
        self._rate = rate
        for replicator in self._replicators.values():
            replicator.rate.set(rate)

    async def retire(self, cluster: str | None = None) -> None:
        async with self._changing:
            self._retired.add(cluster)
            for remote in [remote for remote in self._replicators if cluster in (None, remote)]:
                await self._delete(remote)

    def check_served(self) -> None:
        if not self._clusters.is_served:
            raise NotServed(self._topic.name.namespace, self._clusters)

    def unreachable(self, header: EntryHeader, may_refuse: bool) -> str | None:
        if header.replicated_from or all(map(self._clusters.reaches, header.replicate_to)):
            return None
        beyond = {str(cluster) for cluster in header.replicate_to if not self._clusters.reaches(cluster)}
        reason = f"a message names {listed(beyond)}, which {self._topic.name.namespace} is not allowed on"
        if may_refuse and self._clusters.is_limited:
            _MISADDRESSED.labels("refused").inc(header.batch_size)
            return reason
        _MISADDRESSED.labels("withheld").inc(header.batch_size)
        if clock.monotonic() - self._warned_at >= _WARN_EVERY_S:
            self._warned_at = clock.monotonic()
            log.warning("on %s, %s. It is stored, and not sent there", self._topic.name, reason)
        return None

    async def expect_replicator(self) -> None:
        async with self._changing:
            self._source_positions = self._source_positions or await SourcePositions.load(self._log)

    def replica_producer(self, client: Client, options: ProducerOptions) -> Producer:
        if not self._source_positions:
            raise Unavailable(f"{self._topic.name} is not ready for a replicator")
        present, source = self._topic.producers.get(options.name), options.metadata.get(LOG_KEY, "")
        if present and present.options.metadata.get(LOG_KEY, "") != source:
            # Two logs under one cluster's name, as while blue drains and green has begun.
            options = replace(options, name=f"{options.name}#{source[:32]}")
        # The source topic has moved, and its former broker's connection may linger. Deduplication makes both safe.
        if present := self._topic.producers.get(options.name):
            self._topic.disconnect(present)
        path = self._topic.publish_path
        return InboundReplicaProducer(client, options, path, self._source_positions, self._on_marker)

    def is_replicated(self, subscription: Subscription) -> bool:
        return controller.is_replicated(subscription)

    async def set_replicated(self, subscription: Subscription, replicated: bool) -> None:
        await self._subscriptions.set(subscription, replicated)

    async def stats(self) -> dict[str, dict[str, Any]]:
        inbound = [each for each in self._topic.producers.values() if isinstance(each, InboundReplicaProducer)]
        return await replication_stats([each for each in self._replicators.values() if each.is_in_use], inbound)

    def wake(self) -> None:
        for replicator in self._replicators.values():
            replicator.wake()

    def snapshot(self) -> None:
        if self._source_positions:
            self._source_positions.snapshot()

    async def stop_gracefully(self) -> None:
        if self._replicators:
            await asyncio.gather(*(replicator.stop_gracefully() for replicator in self._replicators.values()))
        self.stop()

    def stop(self) -> None:
        self._subscriptions.stop()
        for replicator in self._replicators.values():
            replicator.stop()
            replicator.position.stop()

    async def _update_replicators(self, clusters: ReplicationClusters) -> None:
        wanted = set() if None in self._retired else clusters.remotes - self._retired
        leaving = sorted(self._replicators.keys() - wanted)
        # A cluster that takes another's place in one change takes its backlog too, as when a region is renamed.
        starts = [self._replicators[remote].position.cursor.acks.floor for remote in leaving]
        from_earliest = self._remotes.cluster.settings.replication_start == "earliest"
        starts.append(self._log.index.start if from_earliest else self._log.index.end)
        for remote in sorted(wanted - self._replicators.keys()):
            cursor = await cursor_start.add_cursor(self._log, REPLICATOR_PREFIX + remote, min(starts))
            self._add_replicator(cursor)
        for remote in sorted(wanted):
            if not self._topic.is_closing:
                self._replicators[remote].start(by_default=remote in clusters.by_default)
        for remote in leaving:
            await self._delete(remote)

    def _stop_serving(self) -> None:
        """The cursors stay, so that what was not sent is still here if this cluster is added again."""
        for replicator in self._replicators.values():
            replicator.stop()
            replicator.failure = str(NotServed(self._topic.name.namespace, self._clusters))
        for producer in list(self._topic.producers.values()):
            producer.stop()
            producer.when_drained(partial(self._topic.disconnect, producer))
        for subscription in self._topic.subscriptions.values():
            subscription.disconnect()

    def _add_replicator(self, cursor: Cursor) -> None:
        replicator = Replicator(self._remotes, self._log, cursor, RateLimit(self._topic.publish_path.meter))
        replicator.rate.set(self._rate)
        self._replicators[replicator.remote] = replicator
        replicator.on_connected = self._subscriptions.wake

    async def _delete(self, remote: str) -> None:
        (replicator := self._replicators[remote]).stop()
        if replicator.backlog:
            log.warning(
                "%s stops replicating to %r with %s unsent",
                self._topic.name,
                remote,
                counted(replicator.backlog, "entry"),
            )
        await self._log.delete_cursor(replicator.position.cursor)
        del self._replicators[remote]

    def _on_marker(self, cluster: str, kind: int, payload: bytes) -> None:
        try:
            check_name("cluster", cluster)
        except InvalidName as error:
            raise MalformedFrame(f"its marker has an {error}") from None
        self._subscriptions.on_marker(cluster, kind, payload)

    def _spans(self) -> dict[str, SourceRange]:
        return self._source_positions.stored if self._source_positions else {}

    def _shared_from(self, cluster: str) -> int:
        cursors = (self._log.cursors.get(name) for name in (deduplication.CURSOR, REPLICATOR_PREFIX + cluster))
        starts = (cursor_start.began_at(self._log, cursor) for cursor in cursors if cursor)
        return min(starts, default=self._log.index.start)
