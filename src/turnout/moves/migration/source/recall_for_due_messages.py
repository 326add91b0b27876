"""Brings consumers back to a drained log, for a delayed message that has come due or a cursor that was reset.

Such a message stays on blue under its own id, and its subscription's consumers go on to green meanwhile. When it is
due, green sends one of them back. That one gets the message, acks it, and is sent on again.
"""

import asyncio
import logging
import math
from typing import Final

from turnout.broker.broker import Broker
from turnout.errors import TurnoutError
from turnout.model.internal_cursors import NEXT_DUE
from turnout.model.migration_types import MigrationMarker
from turnout.moves.migration import inventory, rpc
from turnout.moves.migration.rpc import ClusterRpc, is_unknown_call
from turnout.runtime import clock
from turnout.runtime.tasks import Tasks
from turnout.topics.client import Redirect
from turnout.topics.dispatch.shared import SharedDispatcher
from turnout.topics.subscription import Subscription
from turnout.topics.topic import Topic

log = logging.getLogger(__name__)

_INTERVAL_S: Final = 1.0
"""Between two recalls, so that delayed messages which come due one after another do not hold up green's."""
_ACK_WAIT_S: Final = 10.0
_POLL_S: Final = 0.02
_UPGRADE_POLL_S: Final = 30.0
_NO_ONE: Final = ""
"""No subscription has this name."""


def next_due_ms(subscription: Subscription) -> int | None:
    """Of a subscription whose consumers have gone on, and whose backlog is all delayed."""
    return (
        subscription.cursor.long_properties.get(NEXT_DUE)
        if subscription.backlog and not subscription.seek_pending
        else None
    )


async def leaves_only_delayed(subscription: Subscription) -> bool:
    """Whether its consumers have nothing more to get here for now. If so, saves when they must be back."""

    def due_ms() -> int | None:
        dispatcher = subscription.dispatcher
        if isinstance(dispatcher, SharedDispatcher) and 0 < subscription.backlog == dispatcher.delayed_entries:
            return dispatcher.next_due_ms
        return None

    if not subscription.cursor.durable or (first_ms := due_ms()) is None:
        return False
    subscription.cursor.long_properties = subscription.cursor.long_properties | {NEXT_DUE: first_ms}
    await subscription.cursor.save()
    return due_ms() == first_ms


class ConsumerRecall:
    """Blue's part, for one drained log."""

    def __init__(self, broker: Broker, cluster_rpc: ClusterRpc, topic: Topic, marker: MigrationMarker) -> None:
        self._broker = broker
        self._cluster_rpc = cluster_rpc
        self._topic = topic
        self._marker = marker
        self._not_before_s: dict[str, float] = {}
        self._is_known = False
        self._tasks = Tasks()

    def wait_s(self) -> float:
        """Until `ask` has something to do."""
        return min(map(self._wait_s, self._topic.subscriptions.values()), default=math.inf)

    async def are_possible(self) -> bool:
        """Not if green runs the first release. The consumers then stay here."""
        if not self._is_known and clock.monotonic() >= self._not_before_s.get(_NO_ONE, 0):
            try:
                await self._call(_NO_ONE)
                self._is_known = True
            except TurnoutError as error:
                pause_s = _UPGRADE_POLL_S if is_unknown_call(error) else _INTERVAL_S
                self._not_before_s[_NO_ONE] = clock.monotonic() + pause_s
        return self._is_known

    def ask(self) -> None:
        for subscription in self._topic.subscriptions.values():
            if self._wait_s(subscription) <= 0:
                self._not_before_s[subscription.name] = clock.monotonic() + rpc.RECALL_CONSUMERS.timeout_s
                self._tasks.spawn(self._ask(subscription.name))

    def _wait_s(self, subscription: Subscription) -> float:
        if subscription.consumers or not (subscription.cursor.durable and subscription.backlog):
            return math.inf
        due_ms = 0 if subscription.seek_pending else next_due_ms(subscription)
        if due_ms is None:
            return math.inf
        rest_s = min(_INTERVAL_S, self._not_before_s.get(subscription.name, 0) - clock.monotonic())
        return max(due_ms / 1000 - clock.time(), rest_s)

    async def _ask(self, name: str) -> None:
        try:
            await self._call(name)
        except TurnoutError as error:
            log.debug(
                "cannot bring the consumers of %r on %s back for their delayed messages yet: %s",
                name,
                self._topic.name,
                error,
            )
        finally:
            self._not_before_s[name] = clock.monotonic() + _INTERVAL_S

    async def _call(self, name: str) -> None:
        here = Redirect.to(self._broker.membership.me).via_cluster(await inventory.own_description(self._broker))
        request = rpc.RecallConsumers(str(self._topic.name), self._marker.generation, name, here)
        await self._cluster_rpc.ask(self._marker.remote.admin_url, rpc.RECALL_CONSUMERS, request, self._topic.name)


async def send_back(topic: Topic, subscription: Subscription, to: Redirect) -> None:
    """Green's part. A redirect empties a consumer's queue, so a shared one is first given time to ack what it has."""
    if not isinstance(subscription.dispatcher, SharedDispatcher):
        subscription.disconnect(to)
        return
    consumer = min(subscription.consumers, key=lambda each: len(each.unacked))
    consumer.stop_deliveries()
    deadline_s = clock.monotonic() + _ACK_WAIT_S
    try:
        while consumer.unacked and not topic.is_closing and clock.monotonic() < deadline_s:
            await asyncio.sleep(_POLL_S)
    finally:
        if consumer in subscription.consumers and not topic.is_closing:
            consumer.client.close_consumer(consumer.options.id, to)
            topic.remove_consumer(subscription, consumer)
