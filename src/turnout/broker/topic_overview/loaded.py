"""The figures of a topic that this broker has loaded. Taking them reads neither metadata nor storage."""

from collections.abc import Iterator

from turnout.broker.topic_overview.figures import (
    ClientFigures,
    Presence,
    SubscriptionFigures,
    TopicFigures,
    entries_by_storage,
)
from turnout.log.cursor import DurableCursor
from turnout.log.message_backlog import message_backlog
from turnout.runtime import clock
from turnout.topics.consumer import Consumer
from turnout.topics.producer import Producer
from turnout.topics.subscription import Subscription
from turnout.topics.topic import Topic


def topic_figures(topic: Topic, broker_id: str) -> TopicFigures:
    index, failure = topic.log.index, topic.log.appender.failure
    rate, throughput = topic.publish_path.meter.rates()
    return TopicFigures(
        str(topic.name),
        Presence.LOADED,
        [_subscription_figures(topic, each) for each in topic.subscriptions.values()],
        index.size_bytes,
        entries_by_storage(index.ledgers) if topic.name.persistent else {},
        [broker_id],
        producers=len(topic.publishers),
        msg_rate_in=rate,
        msg_throughput_in=throughput,
        problem=f"Writes are failing: {failure}" if failure else None,
    )


def producers_of(topic: Topic) -> Iterator[ClientFigures]:
    for each in topic.publishers:
        yield ClientFigures(each.name, topic.name.partition_index, *_connection(each))


def consumers_of(topic: Topic) -> Iterator[ClientFigures]:
    for subscription in topic.subscriptions.values():
        for each in subscription.consumers:
            progress = (subscription.name, each.unacked_messages, max(0, each.permits), each.is_blocked)
            yield ClientFigures(each.options.name, topic.name.partition_index, *_connection(each), *progress)


def _connection(end: Producer | Consumer) -> tuple[str, str, str, float]:
    return end.client.address, end.client.version, end.connected_since, end.meter.rates()[0]


def _subscription_figures(topic: Topic, subscription: Subscription) -> SubscriptionFigures:
    cursor, consumers = subscription.cursor, len(subscription.consumers)
    last_used_ms = cursor.last_used_ms if isinstance(cursor, DurableCursor) else cursor.last_active_ms
    return SubscriptionFigures(
        subscription.name,
        message_backlog(topic.log.index, cursor.acks),
        topic.log.index.bytes_from(cursor.acks.floor),
        clock.time_ms() if consumers else last_used_ms,
        None if subscription.type is None else subscription.type.name,
        cursor.durable,
        consumers,
        subscription.meter.rates()[0],
        subscription.unacked_messages,
        _problem(subscription),
    )


def _problem(subscription: Subscription) -> str | None:
    if subscription.dispatcher and (failure := subscription.dispatcher.read_failure):
        return f"Reads are failing: {failure}"
    if subscription.is_blocked:
        return "Delivery has stopped, because its consumers hold as many unacknowledged messages as the policy allows."
    return None
