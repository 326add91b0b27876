"""Who uses a loaded topic: its producers, subscriptions and consumers, as they come and go."""

import asyncio
from collections.abc import Mapping
from typing import Final

from turnout.errors import (
    Conflict,
    ConsumerBusy,
    NotAllowed,
    ProducerBusy,
    StorageError,
    SubscriptionNotFound,
    TopicTerminated,
)
from turnout.log.compacted_cursor import set_compacted_read_position
from turnout.log.fenced_record import WriteFence
from turnout.log.topic_log import TopicLog
from turnout.model.internal_cursors import is_brokers_own
from turnout.model.policy_table import Policies
from turnout.model.replication_clusters import REPLICATOR_PREFIX
from turnout.protocol.names import check_free_name
from turnout.protocol.positions import Position
from turnout.runtime import environment
from turnout.topics import admission
from turnout.topics.client import Client, Redirect
from turnout.topics.consumer import Consumer, ConsumerOptions
from turnout.topics.dispatch.rate_limiter import RateLimit
from turnout.topics.hooks import ReplicationHook
from turnout.topics.producer import Producer, ProducerOptions, PublishPath
from turnout.topics.producer_access import ProducerAccess
from turnout.topics.subscribe_rate_limiter import SubscribeRateLimiter
from turnout.topics.subscription import Subscription

_PLACE_KEPT_S: Final = 5.0
_SHARED_UNSUBSCRIBE: Final = "Unconnected or shared consumer attempting to unsubscribe while others are connected"


class Attendance:
    replication: ReplicationHook

    def __init__(self, log: TopicLog, policies: Policies) -> None:
        self.name = log.topic
        self.log = log
        self.policies = policies
        self.publish_path = PublishPath(log.appender)
        self.producers: dict[str, Producer] = {}
        self.subscriptions = {
            name: Subscription(log, cursor) for name, cursor in log.cursors.items() if not is_brokers_own(name)
        }
        self.released = asyncio.Event()
        self.access = ProducerAccess(self)
        self.terminations = 0
        """Those under way."""
        self.used_at = environment.monotonic()
        self.subscribe_limiter = SubscribeRateLimiter()
        self._dispatch_rate = RateLimit(self.publish_path.meter)
        self._changing = asyncio.Lock()
        """Held while subscriptions or policies change."""
        self._closing = WriteFence()
        """Revoked before the log's own, so that clients are turned away while the log still saves."""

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

    def check_writable(self) -> None:
        self._closing.check()
        if self.log.is_terminated or self.terminations:
            raise TopicTerminated(
                f"Topic was already terminated: {self.name} was terminated, and takes no more messages"
            )

    def add_producer(self, client: Client, options: ProducerOptions) -> Producer:
        self.check_writable()
        if failure := self.log.appender.failure:
            raise StorageError(f"{self.name} cannot be written to: {failure}")
        self.replication.check_served()
        if check_free_name("producer", options.name).startswith(REPLICATOR_PREFIX):
            replica_producer = self.replication.replica_producer(client, options)
            self.producers[replica_producer.name] = replica_producer
            return replica_producer
        if (present := self.producers.get(options.name)) and present.is_returning_as(options):
            producer = self.producers[options.name] = Producer(client, options, self.publish_path)
            return producer
        if present:
            # Only a name that a broker made up proves that this is the same producer, on a new connection.
            if options.named_by_user or options.attempt <= present.options.attempt:
                raise ProducerBusy(f"Producer with name '{options.name}' is already connected to topic '{self.name}'")
            self.disconnect(present)
        admission.check_new_producer(self)
        self.access.check(options)
        producer = self.producers[options.name] = Producer(client, options, self.publish_path)
        return producer

    def remove_producer(self, producer: Producer) -> None:
        if self.producers.get(producer.name) is producer:
            del self.producers[producer.name]
            self.used_at = environment.monotonic()
            self.access.left(producer.name)

    def disconnect(self, producer: Producer, to: Redirect | None = None) -> None:
        self.remove_producer(producer)
        if producer.attached:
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
            if keeps_place and producer.attached:
                producer.client.close_producer(producer.options.id)
                asyncio.get_running_loop().call_later(_PLACE_KEPT_S, self.remove_producer, producer)
            else:
                self.disconnect(producer)

        if not producer.stopped:
            producer.stop()
            producer.when_drained(disconnect)

    def subscription(self, name: str) -> Subscription:
        self._closing.check()
        if subscription := self.subscriptions.get(name):
            return subscription
        raise SubscriptionNotFound(
            f"Subscription {name} not found for topic {self.name}: it has no subscription {name!r}"
        )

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
        compacted_at: Position | None = None,
    ) -> Subscription:
        async with self._changing:
            self._check_subscription_name(name)
            if name not in self.subscriptions:
                admission.check_new_subscription(self)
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
            self.subscriptions[name].cursor.last_active_ms = environment.time_ms()  # It must not expire now.
            return self.subscriptions[name]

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
        self._closing.check()
        consumer = Consumer(client, options, self.name.partition_index, self.policies.max_unacked_per_consumer)
        try:
            admission.check_new_consumer(self, subscription)
            subscription.rules.follow(self.policies, self._dispatch_rate, self.publish_path.meter)
            subscription.add(consumer)
        finally:
            self._drop_if_abandoned(subscription)
        return consumer

    def remove_consumer(self, subscription: Subscription, consumer: Consumer) -> None:
        subscription.remove(consumer)
        self.used_at = environment.monotonic()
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

    def _check_subscription_name(self, name: str) -> None:
        self._closing.check()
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
