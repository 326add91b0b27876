"""The rules for admitting a producer, a consumer or a message to a topic, in the order in which they are applied.

Pulsar spreads them over `ServerCnx.handleProducer`, `ServerCnx.handleSubscribe` and `PersistentTopic`. Admission waits
several times, and meanwhile the client may give up or the topic may close. So the last step, which adds the client,
never waits, and it comes directly after `still_wanted`, which raises if the client has given up.
"""

from collections.abc import Callable
from typing import Final, NamedTuple

from turnout.errors import NotAllowed, SubscriptionNotFound
from turnout.log.compaction_cursor import set_compacted_read_position
from turnout.model.effective_clusters import REPLICATOR_PREFIX
from turnout.model.policy_table import Policies
from turnout.protocol.client_quirks import quirks_of
from turnout.protocol.names import as_text, check_free_name
from turnout.protocol.pb import wire_pb2 as wire
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.protocol.positions import EARLIEST, Position
from turnout.runtime import clock
from turnout.schemas.registry import SchemaRegistry
from turnout.topics import backlog_quota, seek
from turnout.topics.client import Client
from turnout.topics.consumer import Consumer, ConsumerOptions, SubscriptionType
from turnout.topics.deduplication import SequenceResetDetector
from turnout.topics.dispatch.hash_ranges import slots_in
from turnout.topics.producer import AccessMode, Producer, ProducerOptions
from turnout.topics.request_fields import pairs, schema_of
from turnout.topics.subscription import Subscription
from turnout.topics.topic import Topic

_ORDERED: Final = (SubscriptionType.Exclusive, SubscriptionType.Failover)


_SEQUENCE_GAP: Final = 2**32
"""More sends than a client can have pending."""
_LATEST: Final = 2**63 - 1


class AdmittedProducer(NamedTuple):
    """A producer that has been added to its topic, with the version under which its schema is registered."""

    topic: Topic
    producer: Producer
    schema_version: int | None


class AdmittedConsumer(NamedTuple):
    """A consumer that has been added to its subscription."""

    topic: Topic
    subscription: Subscription
    consumer: Consumer


async def admit_producer(
    topic: Topic,
    schemas: SchemaRegistry,
    client: Client,
    request: wire.Producer,
    default_name: str,
    still_wanted: Callable[[], None],
    on_queued: Callable[[str], None],
) -> AdmittedProducer:
    """`on_queued` is called with the producer's name if it must wait for exclusive access."""
    name = as_text(request.name)
    if topic.migration:
        await topic.migration.redirect_producer(name)
    await topic.refresh_policies()
    topic.replication.check_served()
    topic.check_writable()
    is_replicator = name.startswith(REPLICATOR_PREFIX)  # It passes on what another cluster has accepted.
    if topic.policies.encryption_required and not (request.is_encrypted or is_replicator):
        raise NotAllowed(f"Encryption is required in {topic.name}. Give the producer an encryption key")
    await backlog_quota.check_producing(topic)
    schema, version = schema_of(request), None
    if is_replicator:
        await topic.replication.expect_replicator()
    if schema or not is_replicator:  # A replicator brings each schema with the first entry that needs it.
        version = await schemas.admit_producer(topic.name, schema, topic.policies)
    if request.initial_subscription:
        _check_auto_creation(topic, request.initial_subscription, NotAllowed)
        await topic.ensure_subscription(request.initial_subscription, topic.log.index.start, {})
    options = ProducerOptions(
        id=request.producer_id,
        name=request.name or default_name,
        named_by_user=request.named_by_user,
        attempt=request.attempt,
        metadata=pairs(request.metadata),
        access=AccessMode.Shared if is_replicator else AccessMode(request.access_mode),
        is_encrypted=request.is_encrypted,
    )
    if options.access:
        check_free_name("producer", options.name)
        still_wanted()
        epoch = request.topic_epoch if request.HasField("topic_epoch") else None
        await topic.access.claim(options, epoch, still_wanted, lambda: on_queued(options.name))
    try:
        if (deduplication := topic.publish_path.deduplication) and deduplication.is_storing(request.name):
            await topic.log.appender.flush()  # The answer says where to resume, which its last sends still change.
        if topic.migration:  # It began to drain meanwhile.
            await topic.migration.redirect_producer(name)
        still_wanted()
        admitted = AdmittedProducer(topic, topic.add_producer(client, options), version)
    except BaseException:
        if options.access:
            topic.access.left(options.name)
        raise
    if request.attempt and quirks_of(client.version).renumbers_sends and not is_replicator:
        deduplication = topic.publish_path.deduplication
        until_ms = deduplication.stored_until_ms(admitted.producer.name) if deduplication else 0
        admitted.producer.restarts = SequenceResetDetector(
            request.attempt, last_sequence_id(admitted, request), until_ms
        )
    return admitted


def last_sequence_id(admitted: AdmittedProducer, request: wire.Producer) -> int:
    if not (deduplication := admitted.topic.publish_path.deduplication):
        return -1
    last = deduplication.last_sequence_id(admitted.producer.name)
    # A C++ or Python producer that reconnects before its first receipt numbers its next messages from this answer,
    # and ids that its pending sends already have would be dropped as duplicates. An application cannot resume by
    # a name that a broker made up, so for such a name the answer is free to jump past them.
    is_returning = bool(request.name) and not request.named_by_user
    return min(last + _SEQUENCE_GAP, max(last, 2**62)) if is_returning else last


async def admit_consumer(
    topic: Topic,
    schemas: SchemaRegistry,
    client: Client,
    request: wire.Subscribe,
    options: ConsumerOptions,
    still_wanted: Callable[[], None],
) -> AdmittedConsumer:
    index, durable = topic.log.index, request.durable and topic.name.persistent
    _check_subscribing(topic, request.subscription, options, durable)
    topic.replication.check_served()
    if schema := schema_of(request):
        is_unused = not topic.publishers and all(each.options.takes_any_schema for each in topic.consumers)
        is_idle = is_unused and index.start == index.end
        await schemas.admit_consumer(topic.name, schema, topic.policies, is_idle)
    if request.start_seconds_ago:
        since_ms = int((clock.time() - request.start_seconds_ago) * 1000)
        start, compacted_at = await seek.at_time(topic.log, since_ms)
    elif request.HasField("start_at") and not request.durable:
        # The entry itself is always sent. The client drops it, or part of its batch, if it starts after it.
        start, compacted_at = seek.at_position(topic.log, Position(request.start_at.ledger, request.start_at.entry))
    else:
        start, compacted_at = seek.at_position(topic.log, EARLIEST) if request.from_earliest else (index.end, None)
    if topic.migration:
        await topic.migration.admit(request, seek.StartPosition(start, compacted_at))
    if durable:
        if request.start_seconds_ago and (present := topic.subscriptions.get(request.subscription)):
            raise NotAllowed(
                f"subscription {present.name!r} exists, so it cannot be given a start time. Seek to that time instead"
            )
        subscription = await topic.ensure_subscription(
            request.subscription, start, pairs(request.properties), compacted_at=compacted_at
        )
        if request.replicated:
            await topic.replication.set_replicated(subscription, True)
        still_wanted()
    else:
        still_wanted()
        subscription = topic.ensure_reader(request.subscription, start, compacted_at)
        subscription.cursor.offer_properties(pairs(request.properties))
        # A reader that comes back after a move may have read further than it had acked.
        knows_its_place = request.HasField("start_at") and request.start_at.ledger != _LATEST
        if knows_its_place and not (request.start_seconds_ago or subscription.seek_pending or subscription.consumers):
            subscription.ack_below(start)
            set_compacted_read_position(subscription.cursor, compacted_at)
    consumer = topic.add_consumer(subscription, client, options)
    if topic.migration:
        topic.migration.wake()
    return AdmittedConsumer(topic, subscription, consumer)


def _check_subscribing(topic: Topic, name: str, options: ConsumerOptions, durable: bool) -> None:
    """Before anything is created for a consumer, so that a refusal leaves no subscription behind."""
    policies, kind = topic.policies, options.type
    if options.read_compacted and not (topic.name.persistent and kind in _ORDERED):
        raise NotAllowed(
            "readCompacted only allowed on failover or exclusive subscriptions: "
            "only an Exclusive or Failover subscription of a persistent topic can read it compacted"
        )
    if options.sticky_ranges and kind in (SubscriptionType.Shared, SubscriptionType.Failover):
        raise NotAllowed(f"a {kind.name} subscription takes no key hash ranges. Use Key_Shared, or a reader")
    if options.sticky_ranges is not None:
        slots_in(options.sticky_ranges)
    if kind.name not in policies.subscription_types:
        raise NotAllowed(
            f"Topic[{{{topic.name}}}] doesn't support {kind.name} sub type! "
            f"It allows only these types of subscription: {', '.join(policies.subscription_types)}"
        )
    if durable:
        _check_auto_creation(topic, name, SubscriptionNotFound)
    if name not in topic.subscriptions:
        topic.check_room_for_subscription()
    topic.check_room_for_consumer(topic.subscriptions.get(name))


def _check_auto_creation(topic: Topic, name: str, refusal: type[Exception]) -> None:
    if name not in topic.subscriptions and not topic.policies.auto_subscription.allowed:
        raise refusal(
            f"Subscription does not exist: {topic.name} has no subscription {name!r}. "
            "Add it with `topics create-subscription`"
        )


def why_refused(policies: Policies, header: EntryHeader, entry: bytes) -> str | None:
    """What another cluster has accepted is never refused, since nothing could be replicated past it."""
    if header.replicated_from:
        return None
    if policies.encryption_required and not header.encryption_keys:
        return "Messages must be encrypted, since the namespace has encryptionRequired"
    if 0 < policies.max_message_bytes < len(entry) and header.chunk_count <= 1:
        return f"the message has {len(entry)} bytes, and the topic's maxMessageSize is {policies.max_message_bytes}"
    if policies.delays.active and 0 < policies.delays.longest_ms < header.deliver_at_ms - header.publish_time_ms:
        return f"the message is delayed by more than the topic's limit of {policies.delays.longest_ms} ms"
    return None
