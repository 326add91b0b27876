"""A loaded topic: its log, with the producers and subscriptions that use it."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Self

from turnout.cluster.context import Cluster
from turnout.cluster.new_ledgers import NewLedger
from turnout.log import compacted_format
from turnout.log.cache import CacheBudget
from turnout.log.index import Position
from turnout.log.memory_log import MemoryLog
from turnout.log.owned_record import Authority
from turnout.log.topic_log import TopicLog
from turnout.metadata.store import Operation
from turnout.model.errors import (
    Conflict,
    ConsumerBusy,
    NotAllowed,
    ProducerBusy,
    StorageError,
    SubscriptionNotFound,
    TopicTerminated,
)
from turnout.model.policies import Policies
from turnout.model.reach import REPLICATOR_PREFIX
from turnout.protocol.names import TopicName, check_free_name
from turnout.topics import deduplication, limits
from turnout.topics.access import Access
from turnout.topics.client import Client, Redirect
from turnout.topics.compaction import Compaction
from turnout.topics.consumer import Consumer, ConsumerOptions
from turnout.topics.deduplication import Deduplication
from turnout.topics.dispatch_rules import Rate
from turnout.topics.exit import Exit
from turnout.topics.handover import Handover
from turnout.topics.owed import set_owed
from turnout.topics.producer import Intake, Producer, ProducerOptions
from turnout.topics.replication import Replication
from turnout.topics.stopping import stop_between_messages
from turnout.topics.subscription import Subscription


class Topic:
    def __init__(
        self, cluster: Cluster, log: TopicLog, policies: Policies, replicate: Callable[["Topic"], Replication]
    ) -> None:
        self.name = log.topic
        self.log = log
        self.policies = policies
        self.intake = Intake(log.appender)
        self.producers: dict[str, Producer] = {}
        self.subscriptions = {
            name: Subscription(log, cursor) for name, cursor in log.cursors.items() if not _is_reserved(name)
        }
        self.released = asyncio.Event()
        self.exit: Exit | None = None
        """Set once it drains to another cluster."""
        self.access = Access(self)
        self.compaction = Compaction(log, cluster.settings)
        self.terminations = 0
        """Those under way."""
        self.used_at = time.monotonic()
        self._dispatch_rate = Rate(self.intake.meter)
        self._cluster = cluster
        self._changing = asyncio.Lock()
        """Held while subscriptions or policies change."""
        self._closing = Authority()
        """Revoked before the log's own, so that clients are turned away while the log still saves."""
        log.appender.on_appended = self._wake_subscriptions
        log.on_trimmed = self._pass_trimmed
        self.replication = replicate(self)

    @classmethod
    async def open(
        cls,
        cluster: Cluster,
        name: TopicName,
        budget: CacheBudget,
        authority: Authority,
        replicate: Callable[["Topic"], Replication],
        prepared: NewLedger | None = None,
        handover: Handover | None = None,
    ) -> Self:
        policies = await cluster.policies.resolve(name)
        if name.persistent:
            topic = cls(cluster, await TopicLog.open(cluster, name, budget, authority, prepared), policies, replicate)
        else:
            topic = cls(cluster, MemoryLog(cluster, name, budget, authority), policies, replicate)
        try:
            if handover and handover.last_ledger == topic.log.opened_after:
                topic._take_over(handover)
            await topic.refresh_policies()
        except BaseException:
            topic.abandon(f"{name} could not be loaded")
            raise
        return topic

    @property
    def is_closing(self) -> bool:
        return self._closing.revoked is not None

    @property
    def publishers(self) -> list[Producer]:
        """The producers, but for other clusters' replicators."""
        return [producer for name, producer in self.producers.items() if not name.startswith(REPLICATOR_PREFIX)]

    @property
    def has_clients(self) -> bool:
        return bool(self.publishers) or any(subscription.consumers for subscription in self.subscriptions.values())

    async def refresh_policies(self) -> None:
        async with self._changing:
            self._closing.check()
            policies = await self._cluster.policies.resolve(self.name)
            if policies.deduplication and not self.intake.deduplication:
                capacity = self._cluster.settings.deduplication_producers
                self.intake.deduplication = await Deduplication.load(self.log, self.producers, capacity)
            elif not policies.deduplication and (cursor := self.log.cursors.get(deduplication.CURSOR)):
                self.intake.deduplication = None
                await self.log.delete_cursor(cursor)
            if policies.compaction_bytes:
                await self.compaction.cursor()
            await self.replication.refresh()
            self._closing.check()
            self.policies, self.log.retention = policies, policies.retention
            self.log.appender.pacer.set_rate(policies.publish_rate.messages, policies.publish_rate.size_bytes)
            for subscription in self.subscriptions.values():
                subscription.rules.follow(policies, self._dispatch_rate, self.intake.meter)
                for consumer in subscription.consumers:
                    consumer.max_unacked = policies.max_unacked_per_consumer
                subscription.wake()
            self.log.trim_soon()

    def check_writable(self) -> None:
        self._closing.check()
        if self.log.is_terminated or self.terminations:
            raise TopicTerminated(f"{self.name} was terminated, and takes no more messages")

    def add_producer(self, client: Client, options: ProducerOptions) -> Producer:
        self.check_writable()
        if failure := self.log.appender.failure:
            raise StorageError(f"{self.name} cannot be written to: {failure}")
        self.replication.check_served()
        if check_free_name("producer", options.name).startswith(REPLICATOR_PREFIX):
            inlet = self.replication.inlet(client, options)
            self.producers[inlet.name] = inlet
            return inlet
        if present := self.producers.get(options.name):
            # Only a name that a broker made up proves that this is the same producer, on a new connection.
            if options.named_by_user or options.attempt <= present.options.attempt:
                raise ProducerBusy(f"a producer named {options.name!r} is already connected to {self.name}")
            self.disconnect(present)
        limits.check_new_producer(self)
        self.access.check(options)
        producer = self.producers[options.name] = Producer(client, options, self.intake)
        return producer

    def remove_producer(self, producer: Producer) -> None:
        if self.producers.get(producer.name) is producer:
            del self.producers[producer.name]
            self.used_at = time.monotonic()
            self.access.left(producer.name)

    def disconnect(self, producer: Producer, to: Redirect | None = None) -> None:
        self.remove_producer(producer)
        if producer.attached:
            producer.client.close_producer(producer.options.id, to)

    def subscription(self, name: str) -> Subscription:
        self._closing.check()
        if subscription := self.subscriptions.get(name):
            return subscription
        raise SubscriptionNotFound(f"{self.name} has no subscription {name!r}")

    def backlog_of(self, name: str) -> Subscription:
        """A subscription, or a replicator's position."""
        self._closing.check()
        return self.replication.positions.get(name) or self.subscription(name)

    async def ensure_subscription(
        self,
        name: str,
        start: int,
        properties: Mapping[str, str],
        *,
        must_be_new: bool = False,
        owed: Position | None = None,
    ) -> Subscription:
        async with self._changing:
            self._check_subscription_name(name)
            if name not in self.subscriptions:
                limits.check_new_subscription(self)
                cursor = await self.log.add_cursor(name, start, properties)
                self.subscriptions[name] = Subscription(self.log, cursor)
                if owed:
                    set_owed(cursor, owed)
                    await cursor.save()
            elif must_be_new:
                raise Conflict(f"{self.name} already has a subscription {name!r}")
            elif not self.subscriptions[name].cursor.durable:
                raise NotAllowed(f"a reader of {self.name} uses the subscription name {name!r}")
            return self.subscriptions[name]

    def ensure_reader(self, name: str, start: int, owed: Position | None = None) -> Subscription:
        self._check_subscription_name(name)
        if name not in self.log.cursors:
            self.subscriptions[name] = Subscription(self.log, self.log.add_reader(name, start))
            set_owed(self.log.cursors[name], owed)
        if self.log.cursors[name].durable:
            raise NotAllowed(f"{self.name} has a durable subscription {name!r}, so a reader cannot use that name")
        return self.subscriptions[name]

    def add_consumer(self, subscription: Subscription, client: Client, options: ConsumerOptions) -> Consumer:
        self._closing.check()
        consumer = Consumer(client, options, self.name.partition_index, self.policies.max_unacked_per_consumer)
        try:
            limits.check_new_consumer(self, subscription)
            subscription.rules.follow(self.policies, self._dispatch_rate, self.intake.meter)
            subscription.add(consumer)
        finally:
            self._drop_if_abandoned(subscription)
        return consumer

    def remove_consumer(self, subscription: Subscription, consumer: Consumer) -> None:
        subscription.remove(consumer)
        self.used_at = time.monotonic()
        self._drop_if_abandoned(subscription)

    async def delete_subscription(self, name: str, *, force: bool, asked_by: Consumer | None = None) -> None:
        async with self._changing:
            subscription = self.subscription(name)
            if not force and any(consumer is not asked_by for consumer in subscription.consumers):
                raise ConsumerBusy(f"cannot delete subscription {name!r} on {self.name}: it has connected consumers")
            await self.log.delete_cursor(subscription.cursor)
            self.subscriptions.pop(name, None)
            if asked_by:
                subscription.remove(asked_by)
            subscription.disconnect()

    def tidy(self) -> None:
        """Does what falls due with time and not with traffic."""
        self.log.appender.roll_if_due()
        if self.intake.deduplication:
            self.intake.deduplication.snapshot()
        self.replication.snapshot()
        for subscription in list(self.subscriptions.values()):
            self._drop_if_abandoned(subscription)
        self.log.trim_soon()

    async def apply_ttl(self) -> None:
        for subscription in (*self.subscriptions.values(), *self.replication.positions.values()):
            if self.policies.ttl_s and subscription.backlog and not self._closing.revoked:
                await subscription.expire(int((time.time() - self.policies.ttl_s) * 1000))

    async def seal(self) -> None:
        """Gives every accepted send its receipt and saves every ack. The clients stay connected until `release`."""
        try:
            self._closing.revoked = f"{self.name} is being unloaded"
            await stop_between_messages(self.log, list(self.producers.values()), list(self.subscriptions.values()))
            async with self._changing:
                await self.log.appender.flush()
                if self.intake.deduplication:
                    self.intake.deduplication.snapshot()
                await self.replication.settle()
                self.replication.snapshot()
                await self.log.close()
        finally:
            self.halt(f"{self.name} is being unloaded")

    def halt(self, reason: str) -> None:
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
            self.access.holder,
            self.compaction.is_running,
        )

    def release(self, to: Redirect | None) -> None:
        """Sends a sealed or halted topic's clients away."""
        self._disconnect_all(to)
        self.released.set()
        self.access.wake_all()
        for producer in list(self.intake.busy):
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
        self.halt(reason)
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

    def _check_subscription_name(self, name: str) -> None:
        self._closing.check()
        if _is_reserved(check_free_name("subscription", name)):
            raise NotAllowed(f"the subscription name {name!r} is reserved")

    def _disconnect_all(self, to: Redirect | None = None) -> None:
        for producer in list(self.producers.values()):
            self.disconnect(producer, to)
        for subscription in self.subscriptions.values():
            subscription.disconnect(to)

    def _drop_if_abandoned(self, subscription: Subscription) -> None:
        if subscription.is_abandoned and self.subscriptions.get(subscription.name) is subscription:
            del self.subscriptions[subscription.name]
            self.log.forget_cursor(subscription.cursor)

    def _pass_trimmed(self) -> None:
        for subscription in self.subscriptions.values():
            subscription.pass_trimmed()

    def _wake_subscriptions(self) -> None:
        self.replication.wake()
        for subscription in self.subscriptions.values():
            subscription.wake()


def _is_reserved(cursor_name: str) -> bool:
    return cursor_name in (deduplication.CURSOR, compacted_format.CURSOR) or cursor_name.startswith(REPLICATOR_PREFIX)
