"""The policies that refuse a producer, a consumer, a subscription or a message."""

from typing import TYPE_CHECKING, Final

from turnout.errors import ConsumerBusy, NotAllowed, ProducerBusy, SubscriptionNotFound
from turnout.model.policy_table import Policies
from turnout.model.replication_clusters import REPLICATOR_PREFIX
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.topics.consumer import ConsumerOptions, SubscriptionType
from turnout.topics.dispatch.hash_ranges import slots_in
from turnout.topics.subscription import Subscription

if TYPE_CHECKING:
    from turnout.topics.attendance import Attendance

_ORDERED: Final = (SubscriptionType.Exclusive, SubscriptionType.Failover)


def check_new_producer(topic: "Attendance") -> None:
    if (limit := topic.policies.max_producers) and len(topic.publishers) >= limit:
        raise ProducerBusy(f"Topic '{topic.name}' reached max producers limit of {limit}")


def lacks_encryption(policies: Policies, producer_name: str, is_encrypted: bool) -> bool:
    """A replicator passes on what another cluster has accepted, encrypted or not."""
    return policies.encryption_required and not is_encrypted and not producer_name.startswith(REPLICATOR_PREFIX)


def check_encryption(topic: "Attendance", producer_name: str, is_encrypted: bool) -> None:
    if lacks_encryption(topic.policies, producer_name, is_encrypted):
        raise NotAllowed(f"Encryption is required in {topic.name}. Give the producer an encryption key")


def check_new_subscription(topic: "Attendance") -> None:
    if (limit := topic.policies.max_subscriptions) and len(topic.subscriptions) >= limit:
        raise NotAllowed(f"Exceed the maximum number of subscriptions of the topic: {topic.name} may have {limit}")


def check_subscribing(topic: "Attendance", name: str, options: ConsumerOptions, durable: bool) -> None:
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
        check_auto_creation(topic, name, SubscriptionNotFound)
    if name not in topic.subscriptions:
        check_new_subscription(topic)
    check_new_consumer(topic, topic.subscriptions.get(name))


def check_auto_creation(topic: "Attendance", name: str, refusal: type[Exception]) -> None:
    if name not in topic.subscriptions and not topic.policies.auto_subscription.allowed:
        raise refusal(
            f"Subscription does not exist: {topic.name} has no subscription {name!r}. "
            "Add it with `topics create-subscription`"
        )


def check_new_consumer(topic: "Attendance", subscription: Subscription | None) -> None:
    if (limit := topic.policies.max_consumers) and sum(len(s.consumers) for s in topic.subscriptions.values()) >= limit:
        raise ConsumerBusy(f"Topic reached max consumers limit: {topic.name} may have {limit}")
    if subscription and 0 < (limit := topic.policies.max_consumers_per_subscription) <= len(subscription.consumers):
        raise ConsumerBusy(f"Subscription reached max consumers limit: {subscription.name!r} may have {limit}")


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
