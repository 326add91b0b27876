"""A loaded topic: its producers and subscriptions, its policies, and how it closes. `state.py` has its states."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Final, Self

from turnout.cluster.ledgers.factory import NewLedger
from turnout.cluster.services import ClusterServices
from turnout.errors import (
    Conflict,
    ConsumerBusy,
    NotAllowed,
    ProducerBusy,
    StorageError,
    SubscriptionNotFound,
    TopicTerminated,
)
from turnout.log.cache import CacheBudget
from turnout.log.compaction_cursor import set_compacted_read_position
from turnout.log.fenced_record import OwnershipLost, WriteFence
from turnout.log.non_persistent import NonPersistentLog
from turnout.log.topic_log import TopicLog
from turnout.metadata.store import Operation
from turnout.model import internal_cursors
from turnout.model.effective_clusters import REPLICATOR_PREFIX
from turnout.model.internal_cursors import is_brokers_own
from turnout.model.policy_table import Policies
from turnout.protocol.names import TopicName, check_free_name
from turnout.protocol.positions import Position
from turnout.runtime import clock
from turnout.runtime.state_machine import advance
from turnout.topics import deduplication, quiesce
from turnout.topics.client import Client, Redirect
from turnout.topics.compaction import Compaction
from turnout.topics.consumer import Consumer, ConsumerOptions
from turnout.topics.deduplication import Deduplication
from turnout.topics.dispatch.rate_limiter import RateLimit
from turnout.topics.handover_state import Handover
from turnout.topics.hooks import MigrationHook, ReplicationHook
from turnout.topics.producer import Producer, ProducerOptions, PublishPath
from turnout.topics.producer_access import ProducerAccess
from turnout.topics.state import CLOSING, TOPIC_TRANSITIONS, TopicState
from turnout.topics.stored_chunks import ack_orphan_chunks
from turnout.topics.subscribe_rate_limiter import SubscribeRateLimiter
from turnout.topics.subscription import Subscription

_PLACE_KEPT_S: Final = 5.0
_SHARED_UNSUBSCRIBE: Final = "Unconnected or shared consumer attempting to unsubscribe while others are connected"

Replicate = Callable[["Topic"], ReplicationHook]


class Topic:
    """One load of one topic or partition on this broker: Pulsar's `PersistentTopic`.

    `state` changes only as `TOPIC_TRANSITIONS` allows. Once the topic is closing, it admits no client and refuses
    every change with `Unavailable`, on which callers acquire it again. It closes before its log does, so the log can
    still store what was accepted. Producers' names are unique, and each subscription has one cursor in the log.
    """

    def __init__(self, log: TopicLog, policies: Policies, cluster: ClusterServices, replicate: Replicate) -> None:
        self.state = TopicState.LOADING
        self.name = log.topic
        self.log = log
        self.policies = policies
        self.publish_path = PublishPath(log.appender)
        self.producers: dict[str, Producer] = {}
        self.subscriptions = {
            name: Subscription(log, cursor) for name, cursor in log.cursors.items() if not is_brokers_own(name)
        }
        self.access = ProducerAccess(self)
        self.compaction = Compaction(log, cluster.settings, cluster.compaction_turns)
        self.migration: MigrationHook | None = None
        """Set on entering DRAINING, and kept while the topic closes."""
        self.released = asyncio.Event()
        """Set on entering RELEASED."""
        self.used_at = self.closing_since_s = clock.monotonic()
        self.oldest_backlog = (-1, 0)
        """The offset and the publish time of the oldest unacked entry, when an age quota last looked at it."""
        self.subscribe_limiter = SubscribeRateLimiter()
        self._why_closing = ""
        self._policy_store = cluster.policies
        self._dedup_capacity = cluster.settings.deduplication_producers
        self._dispatch_rate = RateLimit(self.publish_path.meter)
        self._changing = asyncio.Lock()
        """Held while subscriptions or policies change."""
        self._terminating = asyncio.Lock()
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
        replicate: Replicate,
        prepared: NewLedger | None = None,
        handover: Handover | None = None,
    ) -> Self:
        policies = await cluster.policies.resolve(name)
        if name.persistent:
            log = await TopicLog.open(cluster, name, budget, write_fence, prepared)
        else:
            log = NonPersistentLog(cluster.ledger_services, name, budget, write_fence)
        topic = cls(log, policies, cluster, replicate)
        try:
            if handover and handover.last_ledger == log.opened_after:
                topic._take_over(handover)
            await topic.refresh_policies()
        except BaseException:
            topic.abort(f"{name} could not be loaded")
            raise
        topic._enter(TopicState.OPEN)
        return topic

    @property
    def is_closing(self) -> bool:
        return self.state in CLOSING

    @property
    def publishers(self) -> list[Producer]:
        """The producers, but for other clusters' replicators."""
        return [producer for producer in self.producers.values() if not producer.is_replicator]

    @property
    def consumers(self) -> list[Consumer]:
        return [consumer for subscription in self.subscriptions.values() for consumer in subscription.consumers]

    @property
    def has_clients(self) -> bool:
        return bool(self.publishers) or any(subscription.consumers for subscription in self.subscriptions.values())

    def check_writable(self) -> None:
        self._check_not_closing()
        if self.log.is_terminated or self.state is TopicState.TERMINATING:
            raise TopicTerminated(
                f"Topic was already terminated: {self.name} was terminated, and takes no more messages"
            )

    def add_producer(self, client: Client, options: ProducerOptions) -> Producer:
        self.check_writable()
        if failure := self.log.appender.failure:
            raise StorageError(f"{self.name} cannot be written to: {failure}")
        self.replication.check_served()
        if check_free_name("producer", options.name).startswith(REPLICATOR_PREFIX):
            producer = self.replication.replica_producer(client, options)
            self.producers[producer.name] = producer
            return producer
        if (present := self.producers.get(options.name)) and present.is_returning_as(options):
            producer = self.producers[options.name] = Producer(client, options, self.publish_path)
            return producer
        if present:
            # Only a name that a broker made up proves that this is the same producer, on a new connection.
            if options.named_by_user or options.attempt <= present.options.attempt:
                raise ProducerBusy(f"Producer with name '{options.name}' is already connected to topic '{self.name}'")
            self.disconnect(present)
        if (limit := self.policies.max_producers) and len(self.publishers) >= limit:
            raise ProducerBusy(f"Topic '{self.name}' reached max producers limit of {limit}")
        self.access.check(options)
        producer = self.producers[options.name] = Producer(client, options, self.publish_path)
        return producer

    def remove_producer(self, producer: Producer) -> None:
        if self.producers.get(producer.name) is producer:
            del self.producers[producer.name]
            self.used_at = clock.monotonic()
            self.access.left(producer.name)

    def disconnect(self, producer: Producer, to: Redirect | None = None) -> None:
        self.remove_producer(producer)
        if not producer.is_closed:
            producer.client.close_producer(producer.options.id, to)

    def have_resent(self, producer: Producer, *, keeps_place: bool = False) -> None:
        """Drops its later sends, and closes it once the earlier ones have their receipts.

        The protocol has no flow control for one producer. But a client that is closed keeps what has no receipt, comes
        back, and sends that again in order. With `keeps_place` it counts as connected for a while, so that no other
        producer can take its name, its share of a limit or the whole topic meanwhile.
        """

        def disconnect() -> None:
            if self.is_closing:  # It is about to be told where the topic has gone.
                return
            if keeps_place and not producer.is_closed:
                producer.client.close_producer(producer.options.id)
                asyncio.get_running_loop().call_later(_PLACE_KEPT_S, self.remove_producer, producer)
            else:
                self.disconnect(producer)

        if not producer.is_stopped:
            producer.stop()
            producer.when_drained(disconnect)

    def subscription(self, name: str) -> Subscription:
        self._check_not_closing()
        if subscription := self.subscriptions.get(name):
            return subscription
        raise SubscriptionNotFound(
            f"Subscription {name} not found for topic {self.name}: it has no subscription {name!r}"
        )

    def backlog_of(self, name: str) -> Subscription:
        """A subscription, or a replicator's position."""
        self._check_not_closing()
        return self.replication.positions.get(name) or self.subscription(name)

    def check_room_for_subscription(self) -> None:
        if (limit := self.policies.max_subscriptions) and len(self.subscriptions) >= limit:
            raise NotAllowed(f"Exceed the maximum number of subscriptions of the topic: {self.name} may have {limit}")

    def check_room_for_consumer(self, subscription: Subscription | None) -> None:
        if (limit := self.policies.max_consumers) and len(self.consumers) >= limit:
            raise ConsumerBusy(f"Topic reached max consumers limit: {self.name} may have {limit}")
        if subscription and 0 < (limit := self.policies.max_consumers_per_subscription) <= len(subscription.consumers):
            raise ConsumerBusy(f"Subscription reached max consumers limit: {subscription.name!r} may have {limit}")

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
        async with self._changing:
            self._check_subscription_name(name)
            if name not in self.subscriptions:
                self.check_room_for_subscription()
                cursor = await self.log.add_cursor(name, start, properties)
                self.subscriptions[name] = Subscription(self.log, cursor)
                if compacted_at:
                    set_compacted_read_position(cursor, compacted_at)
                    await cursor.save()
            elif must_be_new:
                raise Conflict(
                    f"Subscription already exists for topic: {self.name} already has a subscription {name!r}"
                )
            elif not self.subscriptions[name].cursor.durable:
                raise NotAllowed(
                    "NonDurable subscription with the same name already exists: "
                    f"a reader of {self.name} uses the subscription name {name!r}"
                )
            subscription = self.subscriptions[name]
            subscription.cursor.last_active_ms = clock.time_ms()  # It must not expire now.
        if is_new and self.migration and not was_draining:
            await self.migration.announce(name, properties)
        return subscription

    def ensure_reader(self, name: str, start: int, compacted_at: Position | None = None) -> Subscription:
        self._check_subscription_name(name)
        if name not in self.log.cursors:
            self.subscriptions[name] = Subscription(self.log, self.log.add_reader(name, start))
            set_compacted_read_position(self.log.cursors[name], compacted_at)
        if self.log.cursors[name].durable:
            raise NotAllowed(
                "Durable subscription with the same name already exists: "
                f"{self.name} has a durable subscription {name!r}, so a reader cannot use that name"
            )
        return self.subscriptions[name]

    def add_consumer(self, subscription: Subscription, client: Client, options: ConsumerOptions) -> Consumer:
        self._check_not_closing()
        consumer = Consumer(client, options, self.name.partition_index, self.policies.max_unacked_per_consumer)
        try:
            self.check_room_for_consumer(subscription)
            subscription.rules.follow(self.policies, self._dispatch_rate, self.publish_path.meter)
            subscription.add(consumer)
        finally:
            self._drop_if_abandoned(subscription)
        return consumer

    def remove_consumer(self, subscription: Subscription, consumer: Consumer) -> None:
        subscription.remove(consumer)
        self.used_at = clock.monotonic()
        self._drop_if_abandoned(subscription)

    async def delete_subscription(self, name: str, *, force: bool, asked_by: Consumer | None = None) -> None:
        async with self._changing:
            subscription = self.subscription(name)
            if not force and any(consumer is not asked_by for consumer in subscription.consumers):
                opening = _SHARED_UNSUBSCRIBE if asked_by else "Subscription has active connected consumers"
                raise ConsumerBusy(f"{opening}: cannot delete subscription {name!r} on {self.name}. Close them first")
            await self.log.delete_cursor(subscription.cursor)
            self.subscriptions.pop(name, None)
            if asked_by:
                subscription.remove(asked_by)
            subscription.disconnect()

    async def refresh_policies(self) -> None:
        async with self._changing:
            self._check_not_closing()
            policies = await self._policy_store.resolve(self.name)
            if policies.deduplication and not self.publish_path.deduplication:
                self.publish_path.deduplication = await Deduplication.load(
                    self.log, self.producers, self._dedup_capacity
                )
            elif not policies.deduplication and (cursor := self.log.cursors.get(deduplication.CURSOR)):
                self.publish_path.deduplication = None
                await self.log.delete_cursor(cursor)
            if policies.compaction_bytes:
                await self.compaction.cursor()
            await self.replication.refresh()
            self.replication.set_rate(policies.replicator_rate)
            self._check_not_closing()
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

    async def save_deduplication(self) -> None:
        """Afterwards a load, even after a crash, reads none of the entries that the log has now."""
        if self.publish_path.deduplication:
            self.publish_path.deduplication.snapshot()
        self.replication.snapshot()
        for cursor in self.log.durable_cursors:
            if internal_cursors.keeps_only_properties(cursor.name) and cursor.saved_floor < cursor.acks.floor:
                await cursor.save()

    async def apply_ttl(self) -> None:
        for subscription in (*self.subscriptions.values(), *self.replication.positions.values()):
            if self.policies.ttl_s and subscription.backlog and not self.is_closing:
                await subscription.expire(int((clock.time() - self.policies.ttl_s) * 1000))

    async def await_chunked_messages(self) -> None:
        """Call it before a stop that should cut no chunked message in two."""
        await quiesce.await_chunked_messages(self.log, list(self.producers.values()))

    async def stop_producers(self) -> None:
        """Returns once every send that was accepted has its receipt, unless storage is failing."""
        await quiesce.stop_between_messages(self.log, list(self.producers.values()), [])

    def begin_drain(self, migration: MigrationHook) -> None:
        self._enter(TopicState.DRAINING)
        self.migration = migration

    async def terminate(self) -> Position:
        """Ends the log for good, and returns its last entry's position. Every earlier send has its receipt."""
        if not self.migration:
            await self.await_chunked_messages()
        async with self._terminating:
            if self.migration:
                raise self.migration.moved
            self._check_not_closing()
            self._enter(TopicState.TERMINATING)
            try:
                await self.stop_producers()
                if (appender := self.log.appender).pending_entries:
                    raise StorageError(f"cannot terminate {self.name} while sends wait for storage: {appender.failure}")
                await self.log.terminate()
            finally:
                if self.state is TopicState.TERMINATING:
                    self._enter(TopicState.OPEN)
                if not self.is_closing:
                    for producer in list(self.producers.values()):
                        self.disconnect(producer)
        self.access.wake_all()
        for subscription in list(self.subscriptions.values()):
            with suppress(StorageError):  # Its consumers wait at that entry too, and say why.
                await ack_orphan_chunks(self.log, subscription)
            subscription.wake()
        return self.log.index.position(self.log.index.end - 1)

    async def seal(self) -> None:
        """Gives every accepted send its receipt and saves every ack. The clients stay connected until `release`."""
        reason = f"{self.name} is being unloaded"
        try:
            if not self.is_closing:  # It may have been fenced since the caller decided on this.
                self._enter(TopicState.SEALING, reason)
            await quiesce.stop_between_messages(self.log, [*self.producers.values()], [*self.subscriptions.values()])
            async with self._changing:
                await self.log.appender.flush()
                if self.publish_path.deduplication:
                    self.publish_path.deduplication.snapshot()
                await self.replication.stop_gracefully()
                self.replication.snapshot()
                await self.log.close()
            if self.state is TopicState.SEALING:
                self._enter(TopicState.SEALED)
        finally:
            self.fence(reason)

    def fence(self, reason: str) -> None:
        """Stops at once, and stores nothing more. It may be called in any state."""
        self._enter(self.state if self.state in (TopicState.SEALED, TopicState.RELEASED) else TopicState.FENCED, reason)
        for producer in self.producers.values():
            producer.stop()
        for subscription in self.subscriptions.values():
            subscription.stop()
        self.compaction.stop()
        self.replication.stop()
        self.log.abandon(reason)

    def handover(self) -> Handover:
        states = [each.hand_over() for each in self.subscriptions.values() if not each.is_abandoned]
        awaited, exclusive = self.access.to_hand_over(), self.access.exclusive_producer
        return Handover(str(self.name), self.log.last_ledger_id, states, awaited, exclusive, self.compaction.is_running)

    def release(self, to: Redirect | None) -> None:
        """Closes the clients of a sealed or fenced topic. With no redirect, they look the topic up again."""
        self._enter(TopicState.RELEASED)
        self._disconnect_all(to)
        self.released.set()
        self.access.wake_all()
        for producer in list(self.publish_path.busy):
            producer.forget_unstored()

    async def delete(self, check: Callable[["Topic"], None], also: Sequence[Operation]) -> None:
        """`check` may refuse, at the last moment at which a client could have come."""
        async with self._changing:
            self._check_not_closing()
            check(self)
            self._enter(TopicState.DELETING, f"{self.name} is being deleted")
            self.replication.stop()
            self._disconnect_all()
            try:
                await self.log.delete(also)
            finally:
                self.abort(f"{self.name} is being deleted")

    def abort(self, reason: str) -> None:
        """Closes the topic at once, with its clients."""
        self.fence(reason)
        self.release(None)

    def _enter(self, state: TopicState, why_closing: str = "") -> None:
        if not self.is_closing:
            self.closing_since_s = clock.monotonic()
        self.state = advance(TOPIC_TRANSITIONS, self.state, state)
        self._why_closing = why_closing or self._why_closing

    def _check_not_closing(self) -> None:
        if self.is_closing:
            raise OwnershipLost(self._why_closing)

    def _check_subscription_name(self, name: str) -> None:
        self._check_not_closing()
        if is_brokers_own(check_free_name("subscription", name)):
            raise NotAllowed(f"Subscription with reserved subscription name attempted: {name!r} is reserved")

    def _disconnect_all(self, to: Redirect | None = None) -> None:
        for producer in list(self.producers.values()):
            self.disconnect(producer, to)
        for subscription in self.subscriptions.values():
            subscription.disconnect(to)

    def _drop_if_abandoned(self, subscription: Subscription) -> None:
        if subscription.is_abandoned and self.subscriptions.get(subscription.name) is subscription:
            del self.subscriptions[subscription.name]
            self.log.forget_cursor(subscription.cursor)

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
