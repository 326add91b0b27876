"""Deletes the subscriptions that no consumer has used for as long as the topic's policy says."""

import logging
from contextlib import suppress

from turnout.errors import ConsumerBusy, SubscriptionNotFound
from turnout.log.cursor import DurableCursor
from turnout.runtime import clock
from turnout.topics.subscription import Subscription
from turnout.topics.topic import Topic

log = logging.getLogger(__name__)


def is_due(topic: Topic) -> bool:
    """Whether `delete_expired` may find anything."""
    return any(_has_expired(topic, each, is_expected=False) for each in topic.subscriptions.values())


async def delete_expired(topic: Topic, *, is_expected: bool) -> None:
    """`is_expected` says that the topic's consumers are to come here from an Apache Pulsar."""
    for subscription in list(topic.subscriptions.values()):
        if _has_expired(topic, subscription, is_expected):
            with suppress(ConsumerBusy, SubscriptionNotFound):
                backlog = subscription.backlog
                await topic.delete_subscription(subscription.name, force=False)
                log.info(
                    "subscription %r on %s has expired, with a backlog of %d", subscription.name, topic.name, backlog
                )


async def save_last_active(topic: Topic) -> None:
    for subscription in list(topic.subscriptions.values()):
        if isinstance(cursor := subscription.cursor, DurableCursor):
            if subscription.consumers:
                cursor.note_active()
            await cursor.refresh_last_active()


def _has_expired(topic: Topic, subscription: Subscription, is_expected: bool) -> bool:
    """Never while its consumers may be on another cluster: in another region, or at either end of a drain."""
    cursor, minutes = subscription.cursor, topic.policies.subscription_expiry_minutes
    if not isinstance(cursor, DurableCursor) or subscription.consumers or topic.name.is_system or topic.migration:
        return False
    marker = topic.log.migration_marker
    if (is_expected or (marker and marker.has_earlier_parts)) and not cursor.has_been_active:
        return False
    is_old = 0 < minutes * 60_000 < clock.time_ms() - cursor.last_active_ms
    return is_old and not topic.replication.is_replicated(subscription)
