"""A topic's replicated subscriptions: each reports its position while it is consumed here, and else follows."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Final

import msgspec

from turnout.config.settings import Settings
from turnout.errors import MetadataError, NotAllowed, StorageError, TurnoutError
from turnout.protocol.names import InvalidName
from turnout.replication.inbound.deduplication import SourceRange
from turnout.replication.outbound.remote_producer import RemoteProducer
from turnout.replication.outbound.replicator import Replicator
from turnout.replication.subscriptions import position_sync
from turnout.replication.subscriptions.position_sync import PositionApplier, PositionReport, PositionReporter
from turnout.replication.subscriptions.pulsar_snapshots import PulsarSnapshots
from turnout.runtime.tasks import Tasks, wait_for_event
from turnout.topics.subscription import Subscription
from turnout.topics.topic import Topic

log = logging.getLogger(__name__)

_REPLICATED: Final = "pulsar.replicated.subscription"
_TURNED_OFF: Final = "turnout.unreplicated"
_LEADS: Final = "turnout.leads"
"""A region that only follows says nothing. Its echo could bring back a subscription that was deleted."""
_MAX_WAITING_REPORTS: Final = 10_000

_GetSourcePositions = Callable[[], dict[str, SourceRange]]
_Marker = tuple[int, bytes]
"""Its type and its payload."""


def is_replicated(subscription: Subscription) -> bool:
    return _REPLICATED in subscription.cursor.long_properties


class _ReplicatedSubscription:
    """One subscription's part. It leads once it has consumers or acks of its own, and follows after a report acks."""

    def __init__(self, topic: Topic, subscription: Subscription, source_positions: _GetSourcePositions) -> None:
        self.subscription = subscription
        self.reporter = PositionReporter(topic.log, subscription.cursor)
        self.applier = PositionApplier(topic.log, subscription)
        self.last_sent: dict[RemoteProducer, _Marker | None] = {}
        self._source_positions = source_positions
        self._acked = self._count_acked()
        subscription.on_reset = self._rewound

    @property
    def leads(self) -> bool:
        return _LEADS in self.subscription.cursor.long_properties

    async def follow(self) -> None:
        followed = await self.applier.follow()
        before, self._acked = self._acked, self._count_acked()
        if self.subscription.consumers or self._acked != before + followed:
            _set(self.subscription, _LEADS, True)
        elif followed:
            _set(self.subscription, _LEADS, False)

    def follow_to(self, offset: int) -> None:
        before = self._count_acked()
        self.subscription.ack_below(offset)
        if followed := self._count_acked() - before:
            self._acked += followed
            _set(self.subscription, _LEADS, False)

    def _rewound(self) -> None:
        self.reporter.rewound()
        self.applier.rewound(self._source_positions())

    def _count_acked(self) -> int:
        acks = self.subscription.cursor.acks
        return acks.floor + len(acks.above)


class ReplicatedSubscriptions:
    """One topic's replicated subscriptions: Pulsar's `ReplicatedSubscriptionsController`.

    One task applies the reports that have come and sends those that have changed. It starts only when there is a
    replicated subscription or a report. A report creates its subscription if that is missing, and is ignored if
    replication was turned off for it here.
    """

    def __init__(
        self,
        topic: Topic,
        settings: Settings,
        source_positions: _GetSourcePositions,
        replicators: Mapping[str, Replicator],
        shared_from: Callable[[str], int],
    ) -> None:
        """`shared_from` gives the offset before which the log holds nothing that a cluster can have."""
        self._topic = topic
        self._settings = settings
        self._source_positions = source_positions
        self._replicators = replicators
        self._snapshots = PulsarSnapshots(topic.log, settings.cluster_name, self._note)
        self._shared_from = shared_from
        self._subscriptions: dict[str, _ReplicatedSubscription] = {}
        self._reports: dict[tuple[str, str], PositionReport | int] = {}
        """The latest by cluster and subscription. Pulsar's is the offset below which all is acked."""
        self._wakeup = asyncio.Event()
        self._tasks = Tasks()
        self._failure = ""

    def start(self) -> None:
        for subscription in filter(is_replicated, self._topic.subscriptions.values()):
            self._replicated(subscription)

    def stop(self) -> None:
        self._tasks.cancel()

    def wake(self) -> None:
        self._wakeup.set()

    async def set(self, subscription: Subscription, replicated: bool) -> None:
        if not subscription.cursor.durable:
            raise NotAllowed(f"{subscription.name!r} is a reader's subscription, which cannot be replicated")
        was_replicated = is_replicated(subscription)
        for key, is_set in ((_REPLICATED, replicated), (_LEADS, replicated), (_TURNED_OFF, not replicated)):
            _set(subscription, key, is_set)
        if replicated:
            self._replicated(subscription)
        if replicated != was_replicated:
            await subscription.cursor.save()

    def on_marker(self, cluster: str, kind: int, payload: bytes) -> None:
        if kind != position_sync.MARKER:
            self._snapshots.on_marker(cluster, self._replicators.get(cluster), kind, payload)
        elif report := position_sync.decode(payload):
            self._note(cluster, report.subscription, report)

    def _note(self, cluster: str, name: str, report: PositionReport | int) -> None:
        if len(self._reports) < _MAX_WAITING_REPORTS:
            self._reports[cluster, name] = report
            self._keep_running()

    def _replicated(self, subscription: Subscription) -> _ReplicatedSubscription:
        replicated = self._subscriptions.get(subscription.name)
        if not replicated or replicated.subscription is not subscription:
            replicated = _ReplicatedSubscription(self._topic, subscription, self._source_positions)
            self._subscriptions[subscription.name] = replicated
            self._keep_running()
        return replicated

    def _keep_running(self) -> None:
        self._wakeup.set()
        if not self._tasks and not self._topic.is_closing:
            self._tasks.spawn(self._run())

    async def _run(self) -> None:
        while True:
            await wait_for_event(self._wakeup, self._settings.replicated_subscriptions_ms / 1000)
            for key in list(self._reports):
                await self._attempt(self._apply_report(key), key[1])
            for name, replicated in list(self._subscriptions.items()):
                subscription = replicated.subscription
                if self._topic.subscriptions.get(name) is subscription and is_replicated(subscription):
                    await self._attempt(self._sync(replicated), name)
                elif self._subscriptions.get(name) is replicated:
                    del self._subscriptions[name]

    async def _attempt(self, work: Awaitable[None], name: str) -> None:
        try:
            await work
        except (TurnoutError, InvalidName) as error:
            if not self._topic.is_closing and str(error) != self._failure:
                log.warning("cannot replicate subscription %r on %s yet: %s", name, self._topic.name, error)
            self._failure = str(error)

    async def _apply_report(self, key: tuple[str, str]) -> None:
        (cluster, name), report = key, self._reports.pop(key)
        try:
            subscription = await self._topic.ensure_subscription(name, self._shared_from(cluster), {})
        except (MetadataError, StorageError):
            self._reports.setdefault(key, report)
            raise
        if _TURNED_OFF not in subscription.cursor.long_properties:
            _set(subscription, _REPLICATED, True)
            if isinstance(report, PositionReport):
                self._replicated(subscription).applier.on_report(cluster, report.spans)
            else:
                self._replicated(subscription).follow_to(report)

    async def _sync(self, replicated: _ReplicatedSubscription) -> None:
        await replicated.follow()
        if not (replicated.leads and any(replicator.producer for replicator in self._replicators.values())):
            return
        report = await replicated.reporter.report(self._source_positions())
        subscription, last_sent, replicated.last_sent = replicated.subscription, replicated.last_sent, {}
        for replicator in self._replicators.values():
            if replicator.by_default and (producer := replicator.producer):
                marker = replicated.last_sent[producer] = self._marker(replicator, producer, subscription, report)
                if marker and marker != last_sent.get(producer):
                    producer.send_marker(*marker, self._settings.cluster_name)

    def _marker(
        self, replicator: Replicator, producer: RemoteProducer, subscription: Subscription, report: PositionReport
    ) -> _Marker | None:
        if producer.is_turnout:
            return position_sync.MARKER, msgspec.json.encode(report)
        # With a third cluster, Pulsar's log could hold entries that this one has yet to get.
        if len(self._replicators) > 1:
            return None
        self._snapshots.ask(replicator)
        return self._snapshots.update(subscription.name, subscription.cursor.acks.floor)


def _set(subscription: Subscription, key: str, is_set: bool) -> None:
    numbers = subscription.cursor.long_properties
    if is_set != (key in numbers):
        if is_set:
            numbers[key] = 1
        else:
            del numbers[key]
        subscription.cursor.changed()
