"""A loaded topic's life: it is opened, follows its policies, and is sealed, halted or deleted."""

from collections.abc import Callable, Mapping, Sequence
from typing import Self

from turnout.cluster.ledgers.factory import NewLedger
from turnout.cluster.services import ClusterServices
from turnout.log.cache import CacheBudget
from turnout.log.fenced_record import WriteFence
from turnout.log.non_persistent import NonPersistentLog
from turnout.log.topic_log import TopicLog
from turnout.metadata.store import Operation
from turnout.model.policy_table import Policies
from turnout.protocol.names import TopicName
from turnout.protocol.positions import Position
from turnout.runtime import environment
from turnout.topics import deduplication
from turnout.topics.attendance import Attendance
from turnout.topics.client import Redirect
from turnout.topics.compaction import Compaction
from turnout.topics.deduplication import Deduplication
from turnout.topics.handover_state import Handover
from turnout.topics.hooks import MigrationHook, ReplicationHook
from turnout.topics.stopping import stop_between_messages
from turnout.topics.subscription import Subscription


class Topic(Attendance):
    def __init__(
        self,
        cluster: ClusterServices,
        log: TopicLog,
        policies: Policies,
        replicate: Callable[["Topic"], ReplicationHook],
    ) -> None:
        super().__init__(log, policies)
        self.migration: MigrationHook | None = None
        """Set once it drains to another cluster."""
        self.compaction = Compaction(log, cluster.settings, cluster.compaction_turns)
        self._cluster = cluster
        log.appender.on_appended = self._wake_subscriptions
        log.on_trimmed = self._pass_trimmed
        self.replication = replicate(self)

    @classmethod
    async def open(
        cls,
        cluster: ClusterServices,
        name: TopicName,
        budget: CacheBudget,
        write_fence: WriteFence,
        replicate: Callable[["Topic"], ReplicationHook],
        prepared: NewLedger | None = None,
        handover: Handover | None = None,
    ) -> Self:
        policies = await cluster.policies.resolve(name)
        if name.persistent:
            topic = cls(cluster, await TopicLog.open(cluster, name, budget, write_fence, prepared), policies, replicate)
        else:
            topic = cls(cluster, NonPersistentLog(cluster, name, budget, write_fence), policies, replicate)
        try:
            if handover and handover.last_ledger == topic.log.opened_after:
                topic._take_over(handover)
            await topic.refresh_policies()
        except BaseException:
            topic.abandon(f"{name} could not be loaded")
            raise
        return topic

    async def ensure_subscription(
        self,
        name: str,
        start: int,
        properties: Mapping[str, str],
        *,
        must_be_new: bool = False,
        compacted_at: Position | None = None,
    ) -> Subscription:
        """One that is created on a drained log exists where the topic has gone before anyone is told of it."""
        is_new, was_draining = name not in self.subscriptions, self.migration
        if is_new and self.migration:
            self._check_subscription_name(name)
            await self.migration.announce(name, properties)
        subscription = await super().ensure_subscription(
            name, start, properties, must_be_new=must_be_new, compacted_at=compacted_at
        )
        if is_new and self.migration and not was_draining:
            await self.migration.announce(name, properties)
        return subscription

    async def refresh_policies(self) -> None:
        async with self._changing:
            self._closing.check()
            policies = await self._cluster.policies.resolve(self.name)
            if policies.deduplication and not self.publish_path.deduplication:
                capacity = self._cluster.settings.deduplication_producers
                self.publish_path.deduplication = await Deduplication.load(self.log, self.producers, capacity)
            elif not policies.deduplication and (cursor := self.log.cursors.get(deduplication.CURSOR)):
                self.publish_path.deduplication = None
                await self.log.delete_cursor(cursor)
            if policies.compaction_bytes:
                await self.compaction.cursor()
            await self.replication.refresh()
            self.replication.set_rate(policies.replicator_rate)
            self._closing.check()
            self.policies, self.log.retention = policies, policies.retention
            self.log.appender.rate_limiter.set_rate(policies.publish_rate.messages, policies.publish_rate.size_bytes)
            for subscription in self.subscriptions.values():
                subscription.rules.follow(policies, self._dispatch_rate, self.publish_path.meter)
                for consumer in subscription.consumers:
                    consumer.max_unacked = policies.max_unacked_per_consumer
                subscription.wake(*subscription.consumers)
            for producer in self.publishers if policies.encryption_required else ():
                if not producer.options.is_encrypted:
                    self.have_resent(producer)  # It is refused when it comes back, and so learns why.
            self.log.trim_soon()

    async def forget_compacted(self, below: int = 0) -> None:
        """With a threshold, compaction starts anew at once, so that no later message is trimmed uncompacted."""
        await self.compaction.forget(below if self.policies.compaction_bytes else None)

    def run_maintenance(self) -> None:
        """Does what falls due with time and not with traffic."""
        self.log.appender.roll_if_due()
        if self.publish_path.deduplication:
            self.publish_path.deduplication.snapshot_if_due(self.policies.deduplication_snapshot_s)
        self.replication.snapshot()
        for subscription in list(self.subscriptions.values()):
            self._drop_if_abandoned(subscription)
        self.log.trim_soon()

    async def apply_ttl(self) -> None:
        for subscription in (*self.subscriptions.values(), *self.replication.positions.values()):
            if self.policies.ttl_s and subscription.backlog and not self._closing.revoked:
                await subscription.expire(int((environment.time() - self.policies.ttl_s) * 1000))

    async def seal(self) -> None:
        """Gives every accepted send its receipt and saves every ack. The clients stay connected until `release`."""
        try:
            self._closing.revoked = f"{self.name} is being unloaded"
            await stop_between_messages(self.log, list(self.producers.values()), list(self.subscriptions.values()))
            async with self._changing:
                await self.log.appender.flush()
                if self.publish_path.deduplication:
                    self.publish_path.deduplication.snapshot()
                await self.replication.stop_gracefully()
                self.replication.snapshot()
                await self.log.close()
        finally:
            self.fence(f"{self.name} is being unloaded")

    def fence(self, reason: str) -> None:
        """Stops at once, and stores nothing more."""
        self._closing.revoked = reason
        for producer in self.producers.values():
            producer.stop()
        for subscription in self.subscriptions.values():
            subscription.stop()
        self.compaction.stop()
        self.replication.stop()
        self.log.abandon(reason)

    def handover(self) -> Handover:
        states = [each.hand_over() for each in self.subscriptions.values() if not each.is_abandoned]
        return Handover(
            str(self.name),
            self.log.last_ledger_id,
            states,
            self.access.to_hand_over(),
            self.access.exclusive_producer,
            self.compaction.is_running,
        )

    def release(self, to: Redirect | None) -> None:
        """Sends a sealed or halted topic's clients away."""
        self._disconnect_all(to)
        self.released.set()
        self.access.wake_all()
        for producer in list(self.publish_path.busy):
            producer.forget_unstored()

    async def delete(self, check: Callable[["Topic"], None], also: Sequence[Operation]) -> None:
        """`check` may refuse, at the last moment at which a client could have come."""
        async with self._changing:
            self._closing.check()
            check(self)
            self._closing.revoked = f"{self.name} is being deleted"
            self.replication.stop()
            self._disconnect_all()
            try:
                await self.log.delete(also)
            finally:
                self.abandon(f"{self.name} is being deleted")

    def abandon(self, reason: str) -> None:
        self.fence(reason)
        self.release(None)

    def _take_over(self, handover: Handover) -> None:
        self.access.expect(handover.producers, handover.sole_producer)
        if handover.was_compacting:
            self.compaction.start()
        for state in handover.subscriptions:
            if state.reader_at and state.name not in self.log.cursors:
                self.ensure_reader(state.name, self.log.index.offset_from(*state.reader_at))
            if subscription := self.subscriptions.get(state.name):
                subscription.take_over(state)

    def _pass_trimmed(self) -> None:
        for subscription in self.subscriptions.values():
            subscription.pass_trimmed()

    def _wake_subscriptions(self) -> None:
        self.replication.wake()
        for subscription in self.subscriptions.values():
            subscription.wake()
