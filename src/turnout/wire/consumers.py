"""The consumers and readers of one connection."""

import logging
from array import array
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, Final

from turnout.broker.broker import Broker
from turnout.errors import ConsumerNotFound, NotAllowed, TurnoutError
from turnout.kernels.rows import AckGroup
from turnout.protocol import bit_sets
from turnout.protocol.frames import encode
from turnout.protocol.names import TopicName, as_text
from turnout.protocol.pb import wire_pb2 as wire
from turnout.protocol.positions import Position
from turnout.topics import seek
from turnout.topics.admission import AdmittedConsumer, admit_consumer
from turnout.topics.client import Client
from turnout.topics.consumer import ConsumerOptions, SubscriptionType
from turnout.topics.request_fields import AUTO_CONSUME, pairs
from turnout.topics.subscription import Subscription
from turnout.topics.topic import Topic
from turnout.wire.liveness_check import past_dead_clients
from turnout.wire.lookup import NO_TRANSACTIONS
from turnout.wire.pending_opens import PendingOpens
from turnout.wire.replies import ack_response, success

log = logging.getLogger(__name__)

_MAX_HASH_RANGES: Final = 10_000


class ConsumerCommands:
    """The handlers of one connection's consumer commands, and its consumers by the client's ids.

    A consumer is in `attached` from its admission until the client or the broker closes it.
    """

    def __init__(self, broker: Broker, client: Client) -> None:
        self._broker = broker
        self._client = client
        self._settings = broker.cluster.settings
        self.attached: dict[int, AdmittedConsumer] = {}
        self._pending_opens = PendingOpens()
        self.requests: dict[str, Callable[[Any], Awaitable[bytes]]] = {
            "subscribe": self.open,
            "close_consumer": self.close,
            "unsubscribe": self.unsubscribe,
            "seek": self.seek,
            "last_id": self.last_id,
            "consumer_stats": self.stats,
        }

    async def open(self, request: wire.Subscribe) -> bytes:
        name, options = TopicName.parse_any(request.topic), _options(request)

        async def attach(topic: Topic) -> None:
            if self._client.host:  # One that another broker forwards is counted when it connects here.
                topic.subscribe_limiter.check(topic.policies.subscribe_rate, self._client.host, options)
            admit = partial(admit_consumer, topic, self._broker.schemas, self._client, request, options, still_wanted)
            holders = partial(_holders, topic, request.subscription)
            self.attached[options.id] = await past_dead_clients(self._settings, self._client, admit, holders)

        async with self._pending_opens.begin(request.consumer_id) as still_wanted:
            if attached := self.attached.get(request.consumer_id):  # The client asked again before our answer.
                if (attached.topic.name, attached.subscription.name) != (name, request.subscription):
                    raise NotAllowed(f"consumer id {request.consumer_id} is in use for {attached.topic.name}")
            else:
                await self._broker.with_topic(name, request.may_create_topic, attach)
        return success(request.request_id)

    def flow(self, flow: wire.Flow) -> None:
        if attached := self.attached.get(flow.consumer_id):
            attached.subscription.flow(attached.consumer, flow.permits)

    def ack(self, ack: wire.Ack) -> None:
        try:
            subscription = self.apply_ack(ack)
        except TurnoutError as error:
            if ack.HasField("request_id"):
                self._client.write(ack_response(ack, error))
            elif isinstance(error, NotAllowed):
                self._log_once(ack, f"was refused an ack: {error}")
        else:
            if ack.HasField("validation_error"):
                self._log_once(ack, "has discarded a message that it could not check, decompress or decrypt")
            if ack.HasField("request_id"):
                self._confirm_when_saved(subscription, ack.consumer_id, ack.request_id)

    def ack_all(self, acks: AckGroup) -> None:
        attached = self.attached.get(acks.consumer_id)
        if not (attached and attached.subscription.ack_all(attached.consumer, acks)):
            self.ack(as_command(acks))
        elif acks.request_id is not None:
            self._confirm_when_saved(attached.subscription, acks.consumer_id, acks.request_id)

    def apply_ack(self, ack: wire.Ack) -> Subscription:
        if ack.transaction_low or ack.transaction_high:
            raise NotAllowed(NO_TRANSACTIONS)
        _, subscription, consumer = self._get(ack.consumer_id)
        subscription.ack(consumer, ack.ids, ack.cumulative)
        return subscription

    def redeliver(self, request: wire.Redeliver) -> None:
        if (attached := self.attached.get(request.consumer_id)) and not attached.consumer.takes_as_probe_answer():
            if request.HasField("consumer_epoch"):
                attached.consumer.set_epoch(request.consumer_epoch)
            attached.subscription.redeliver(attached.consumer, request.ids or None)

    async def seek(self, request: wire.Seek) -> bytes:
        # Clients empty their queue on this answer, so the consumer must not be back and receiving before it.
        async with self._pending_opens.begin(request.consumer_id):
            topic, subscription, consumer = self._get(request.consumer_id)
            if request.HasField("id"):
                seek.check_seekable(topic.log, position := Position(request.id.ledger, request.id.entry))
                place = seek.at_position(topic.log, position)
            elif request.HasField("publish_time_ms"):
                place = await seek.at_time(topic.log, request.publish_time_ms)
            else:
                raise NotAllowed("a seek needs a message id or a time")
            if topic.migration and consumer not in subscription.consumers:
                raise NotAllowed(f"cannot seek: the consumer has just been redirected, since {topic.migration.moved}")
            await subscription.reset(*place, bit_sets.from_words(request.id.unacked_bits))
        return success(request.request_id)

    async def last_id(self, request: wire.LastId) -> bytes:
        topic, subscription, _ = self._get(request.consumer_id)
        last = await seek.last_id(topic.log, subscription)
        acked = seek.acked_through(topic.log, subscription, last)
        return encode(
            last_id_response=wire.LastIdResponse(request_id=request.request_id, last=last, acked_through=acked)
        )

    async def stats(self, request: wire.ConsumerStats) -> bytes:
        _, subscription, consumer = self._get(request.consumer_id)
        message_rate, byte_rate = consumer.meter.rates()
        answer = wire.ConsumerStatsResponse(
            request_id=request.request_id,
            message_rate=message_rate,
            byte_rate=byte_rate,
            redelivery_rate=consumer.redeliveries.rates()[0],
            consumer_name=consumer.options.name,
            permits=max(0, consumer.permits),
            unacked=consumer.unacked_messages,
            blocked=consumer.is_blocked,
            address=self._client.address,
            connected_since=consumer.connected_since,
            type=consumer.options.type.name,
            expiry_rate=subscription.expiries.rates()[0],
            backlog=subscription.backlog,
        )
        return encode(consumer_stats_response=answer)

    async def unsubscribe(self, request: wire.Unsubscribe) -> bytes:
        topic, subscription, consumer = self._get(request.consumer_id)
        await past_dead_clients(
            self._settings,
            self._client,
            partial(topic.delete_subscription, subscription.name, force=request.force, asked_by=consumer),
            lambda: [each.client for each in subscription.consumers],
        )
        self.attached.pop(request.consumer_id, None)
        return success(request.request_id)

    async def close(self, request: wire.Close) -> bytes:
        if attached := self.cancel(request.id):
            await attached.subscription.flush_acks()
        return success(request.request_id)

    def cancel(self, consumer_id: int) -> AdmittedConsumer | None:
        self._pending_opens.cancel(consumer_id)
        if attached := self.attached.pop(consumer_id, None):
            attached.topic.remove_consumer(attached.subscription, attached.consumer)
        return attached

    def wake_all(self) -> None:
        for attached in self.attached.values():
            attached.subscription.wake(attached.consumer)

    def forget(self, consumer_id: int) -> bool:
        """The broker has closed the consumer. Returns whether the client has yet to hear of that."""
        return self.attached.pop(consumer_id, None) is not None

    def close_all(self) -> None:
        for _ in self.close_one_by_one():
            pass

    def close_one_by_one(self) -> Iterator[None]:
        """Other work may come between two, since each may give back very many messages."""
        self._pending_opens.cancel_all()
        closing, self.attached = self.attached, {}
        for topic, subscription, consumer in closing.values():
            topic.remove_consumer(subscription, consumer)
            yield

    def _confirm_when_saved(self, subscription: Subscription, consumer_id: int, request_id: int) -> None:
        asked = wire.Ack(consumer_id=consumer_id, request_id=request_id)
        subscription.cursor.when_saved(lambda error: self._client.write(ack_response(asked, error)))

    def _log_once(self, ack: wire.Ack, what: str) -> None:
        if (attached := self.attached.get(ack.consumer_id)) and attached.consumer.is_first_bad_ack():
            name, topic = attached.subscription.name, attached.topic.name
            log.warning("a consumer of %r on %s at %s %s", name, topic, self._client.address, what)

    def _get(self, consumer_id: int) -> AdmittedConsumer:
        if attached := self.attached.get(consumer_id):
            return attached
        raise ConsumerNotFound(f"Consumer not found: this connection has no consumer {consumer_id}")


def as_command(acks: AckGroup) -> wire.Ack:
    ids = [wire.MessageId(ledger=acks.ledger_id, entry=entry_id) for entry_id in array("Q", acks.entry_ids)]
    return wire.Ack(consumer_id=acks.consumer_id, cumulative=False, ids=ids, request_id=acks.request_id)


def _holders(topic: Topic, name: str) -> list[Client]:
    """The clients because of which a consumer may have been refused."""
    subscriptions = (each for each in topic.subscriptions.values() if each.name == name or topic.policies.max_consumers)
    return [consumer.client for subscription in subscriptions for consumer in subscription.consumers]


def _options(request: wire.Subscribe) -> ConsumerOptions:
    try:
        kind = SubscriptionType(request.type)
    except ValueError:
        raise NotAllowed(f"there is no subscription type {request.type}") from None
    shared = request.key_shared
    if len(shared.ranges) > _MAX_HASH_RANGES:
        raise NotAllowed(f"a consumer may name at most {_MAX_HASH_RANGES} key hash ranges")
    is_sticky = shared.sticky if kind is SubscriptionType.Key_Shared else bool(shared.ranges)
    return ConsumerOptions(
        id=request.consumer_id,
        name=as_text(request.consumer_name),
        type=kind,
        priority=request.priority,
        epoch=request.consumer_epoch if request.HasField("consumer_epoch") else None,
        metadata=pairs(request.metadata),
        sticky_ranges=tuple((each.first, each.last) for each in shared.ranges) if is_sticky else None,
        allow_out_of_order=shared.allow_out_of_order,
        read_compacted=request.read_compacted,
        takes_any_schema=request.schema.type == AUTO_CONSUME,
    )
