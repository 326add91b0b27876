"""A topic on blue that takes no more entries: each client goes as soon as that can lose or reorder nothing."""

import asyncio
import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Final, NamedTuple, NoReturn

from turnout.broker.broker import Broker
from turnout.errors import TurnoutError, Unavailable
from turnout.log.compaction_cursor import compacted_read_position
from turnout.log.migration.export_and_import import empty_successor
from turnout.model import internal_cursors
from turnout.model.effective_clusters import REPLICATOR_PREFIX
from turnout.model.migration_types import MigrationMarker, TopicMoved
from turnout.moves.migration import rpc
from turnout.moves.migration.rpc import ClusterRpc
from turnout.moves.migration.source.recall_for_due_messages import ConsumerRecall, leaves_only_delayed, next_due_ms
from turnout.moves.migration.source.stuck_entry_acker import StuckEntryAcker
from turnout.plurals import counted
from turnout.protocol.entries import header_of
from turnout.protocol.pb.wire_pb2 import MessageId, Subscribe
from turnout.protocol.positions import Position
from turnout.runtime import clock
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import wait_at_most
from turnout.topics import seek
from turnout.topics.client import Redirect
from turnout.topics.consumer import SubscriptionType
from turnout.topics.seek import StartPosition
from turnout.topics.stored_chunks import next_whole_message
from turnout.topics.subscription import Subscription
from turnout.topics.topic import Topic

log = logging.getLogger(__name__)

_REMIND_S: Final = 30.0
"""Green forgets a reader that it has not heard of for two minutes."""
_ASK_READER_S: Final = 0.5
_MAX_POLL_S: Final = 0.1
_SILENT_S: Final = 15.0
_RECONNECT_MS: Final = 5000
_LAST_DATE_S: Final = 253_402_300_799
"""The end of the year 9999. A producer may name any time."""
_IF_SILENT: Final = (
    ", which its consumer was sent but has not acked. If it has handled them, restart it or clear that backlog with "
    "`topics clear-backlog`"
)
"""A client drops what it once acked cumulatively, and never repeats that ack. Only some clients can be asked."""
_IF_SOUGHT: Final = (
    ", at which a seek has put it. A client drops that message unless its seek is inclusive. "
    "If it is not wanted, clear that backlog"
)


class DrainWait(NamedTuple):
    """A subscription, a reader or another region that a draining partition waits for."""

    name: str
    entries: int
    text: str
    is_cluster: bool = False
    is_stuck: bool = False
    """Whether no consumer is going to ack the backlog unless someone acts."""
    is_delayed: bool = False


class TopicDrain:
    """One load of a draining partition. It is the topic's `MigrationHook`, and does the job of Pulsar's
    `PersistentTopic.checkClusterMigration`.

    No client goes before green has adopted the partition, and keeps its entries for the subscriptions that are still
    here. Producers go once the replicators have sent their backlog, so that other regions get the messages in order. A
    subscription's consumers go once its backlog is acked, or only delayed messages are left. Only `marker` is stored,
    and the next load finds the rest again.
    """

    def __init__(self, broker: Broker, cluster_rpc: ClusterRpc, topic: Topic, marker: MigrationMarker) -> None:
        self.marker = marker
        self._membership = broker.membership
        self._hold_s = broker.cluster.settings.hold_ms / 1000
        self._cluster_rpc = cluster_rpc
        self._topic = topic
        self._log = topic.log
        self._index = topic.log.index
        self._to: Redirect | None = None
        """The topic's owner on green, once that has adopted it."""
        self._adopted = asyncio.Event()
        self._producers_may_go = asyncio.Event()
        self._wakeup = asyncio.Event()
        self._stepping = asyncio.Lock()
        self._stuck_backlog = StuckEntryAcker(topic)
        self._recalls = ConsumerRecall(broker, cluster_rpc, topic, marker)
        self._told: set[str] = set()
        """The subscriptions and readers for which green has been told to keep its entries."""
        self._told_at_s = 0.0
        self._asked_at_s: dict[str, float] = {}
        self._all_sent: dict[str, tuple[int, float]] = {}
        """For each subscription whose consumers have all of its backlog: its size, and since when."""

    @property
    def moved(self) -> TopicMoved:
        return TopicMoved(self._topic.name, self.marker.remote, self.marker.migration)

    async def redirect_producer(self, producer_name: str) -> NoReturn:
        """Another region's replicator never waits for ours, or two regions that both migrate would wait forever."""
        await self._redirect_when(
            self._adopted if producer_name.startswith(REPLICATOR_PREFIX) else self._producers_may_go
        )

    def wake(self) -> None:
        self._wakeup.set()

    async def admit(self, request: Subscribe, start: StartPosition) -> None:
        subscription = self._topic.subscriptions.get(request.subscription)
        is_back = subscription and not (request.durable or subscription.consumers or subscription.seek_pending)
        if subscription and is_back and await self._has_read_all(subscription, request.start_at):
            subscription.ack_below(self._index.end)
            subscription.forget_reader()
        if subscription:
            is_shared = request.type in (SubscriptionType.Shared, SubscriptionType.Key_Shared)
            is_too_early = is_shared and (next_due_ms(subscription) or 0) > clock.time_ms()
            has_backlog = subscription.backlog and not is_too_early
            compacted_at = compacted_read_position(subscription.cursor)
        else:
            has_backlog, compacted_at = start.offset < self._index.end, start.compacted_at
        if not has_backlog and not (request.read_compacted and await self._has_compacted_from(compacted_at)):
            await self._redirect_when(self._adopted)

    async def announce(self, subscription: str, properties: Mapping[str, str]) -> None:
        await self._wait_for(self._adopted)
        await self._ask_to_adopt({subscription: dict(properties)}, [])

    def waits_for(self) -> list[str]:
        return [each.text for each in self.waits()]

    def waits(self) -> list[DrainWait]:
        waits = [
            DrainWait(name, count, f"cluster {name!r} to take {counted(count, 'entry')}", is_cluster=True)
            for name, count in self._replicating().items()
        ]
        for each in self._topic.subscriptions.values():
            if each.backlog and self._is_awaited(each) and each.name not in self.marker.forced_subscriptions:
                kind = "subscription" if each.cursor.durable else "reader"
                why = ", with no consumer" if not each.consumers else _IF_SILENT if self._is_silent(each) else ""
                due_ms = 0 if each.consumers else next_due_ms(each) or 0
                if is_delayed := due_ms > clock.time_ms():
                    due = datetime.fromtimestamp(min(due_ms // 1000, _LAST_DATE_S), UTC).isoformat()
                    why = (
                        f", held back by delayed delivery. The next is due at {due}, and this cluster must run until "
                        "the last is due"
                    )
                elif each.cursor.durable and each.has_only_sought_entry:
                    why = _IF_SOUGHT
                text = f"{kind} {each.name!r} to ack {counted(each.backlog, 'entry')}{why}"
                is_idle = each.cursor.durable and clock.time_ms() - each.acks.last_ms > _RECONNECT_MS
                is_stuck = is_idle and not is_delayed and (not each.consumers or self._is_silent(each))
                waits.append(DrainWait(each.name, each.backlog, text, is_stuck=is_stuck, is_delayed=is_delayed))
        return waits

    async def run(self) -> None:
        retry, failure = Retry(0.002, _MAX_POLL_S), ""
        while not self._topic.is_closing:
            readers = any(each.consumers or not each.cursor.durable for each in self._topic.subscriptions.values())
            if not (readers or self._topic.producers or self._topic.replication.positions or self._wakeup.is_set()):
                await wait_at_most(min(_REMIND_S, self._recalls.wait_s()), self._wakeup.wait())
                self._recalls.ask()
                retry.reset()
                continue
            self._wakeup.clear()
            try:
                await self.step()
            except TurnoutError as error:
                if failure != (failure := str(error)) and not self._topic.is_closing:
                    log.warning(
                        "%s cannot redirect its clients to the migration's target yet: %s", self._topic.name, error
                    )
                await asyncio.sleep(_MAX_POLL_S * 5)
            await retry.wait()

    async def step(self) -> None:
        async with self._stepping:
            topic = self._topic
            awaited = {name: each for name, each in topic.subscriptions.items() if self._is_awaited(each)}
            is_stale = awaited and clock.monotonic() - self._told_at_s > _REMIND_S
            if not self._to or awaited.keys() - self._told or is_stale:
                await self._announce_to_green(awaited)
            if not self._replicating():
                self._producers_may_go.set()
            for name, producer in list(topic.producers.items()):
                if self._producers_may_go.is_set() or name.startswith(REPLICATOR_PREFIX):
                    topic.disconnect(producer, self._to)
            for subscription in awaited.values():
                self._stuck_backlog.review(subscription)
                await self._redirect_if_done(subscription)
            self._recalls.ask()
            for name, position in topic.replication.positions.items():
                if not position.backlog:
                    await topic.replication.retire(name.removeprefix(REPLICATOR_PREFIX))

    async def _announce_to_green(self, awaited: dict[str, Subscription]) -> None:
        topic = self._topic
        if topic.publish_path.deduplication:
            topic.publish_path.deduplication.snapshot()
        topic.replication.snapshot()
        new = {name: each for name, each in awaited.items() if name not in self._told or not each.cursor.durable}
        owner = await self._ask_to_adopt(
            {name: dict(each.cursor.properties) for name, each in new.items() if each.cursor.durable},
            [name for name, each in new.items() if not each.cursor.durable],
        )
        self._to = owner.via_cluster(self.marker.remote)
        self._told, self._told_at_s = set(awaited), clock.monotonic()
        self._adopted.set()

    async def _ask_to_adopt(self, subscriptions: dict[str, dict[str, str]], readers: list[str]) -> Redirect:
        name, last_id, successor = self._topic.name, self._log.last_ledger_id, empty_successor(self._log)
        request = rpc.AdoptTopic(
            str(name), self.marker.generation, last_id, successor, subscriptions=subscriptions, readers=readers
        )
        return await self._cluster_rpc.ask(self.marker.remote.admin_url, rpc.ADOPT_TOPIC, request, name)

    async def _redirect_if_done(self, subscription: Subscription) -> None:
        """A redirect empties the client's queue, so it waits for the acks, not for the deliveries."""
        backlog, since_s = self._all_sent.pop(subscription.name, (0, 0.0))
        if not (dispatcher := subscription.dispatcher):
            return
        has_sent_all = dispatcher.next_offset >= self._index.end and not subscription.delayed
        if subscription.cursor.durable and has_sent_all:
            since_s = since_s if backlog == subscription.backlog else clock.monotonic()
            self._all_sent[subscription.name] = (subscription.backlog, since_s)
        acks, is_compacted = subscription.cursor.acks, subscription.reads_compacted
        is_finished = await self._has_acked_compacted(subscription) if is_compacted else not subscription.backlog
        is_reader_at_end = has_sent_all and not subscription.cursor.durable and not is_finished
        must_reconnect = is_reader_at_end and (
            is_compacted or subscription.backlog == 1 or await self._may_not_ack(acks.floor)
        )
        if subscription.dispatcher is not dispatcher or subscription.cursor.acks is not acks:
            return
        if is_finished:
            if is_compacted:
                subscription.ack_below(self._index.end)
            await subscription.flush_acks()
            if not subscription.backlog and subscription.dispatcher is dispatcher:
                subscription.disconnect(self._to)
        elif subscription.delayed and await self._recalls.are_possible() and await leaves_only_delayed(subscription):
            subscription.disconnect(self._to)
        elif subscription.has_only_sought_entry and self._is_silent(subscription):
            subscription.disconnect(self._to)  # The entry stays in the backlog here.
        elif must_reconnect:
            # C++ and Python readers never ack their last batch. But one that reconnects says how far it has read.
            now_s = clock.monotonic()
            if now_s - self._asked_at_s.setdefault(subscription.name, now_s) > _ASK_READER_S:
                del self._asked_at_s[subscription.name]
                subscription.expect_reader()
                subscription.disconnect(Redirect.to(self._membership.me))

    async def _may_not_ack(self, floor: int) -> bool:
        """Whether a reader has only its last batch left, and chunks whose first or last one is missing."""
        first = await next_whole_message(self._log, floor)
        return first is None or (first == floor and await next_whole_message(self._log, floor + 1) is None)

    async def _has_read_all(self, subscription: Subscription, message: MessageId) -> bool:
        """For a reader that comes back, and names the last message that it has read."""
        if subscription.reads_compacted:
            last = await seek.last_id(self._log, subscription)
            if (message.ledger, message.entry) == (last.ledger, last.entry):
                return message.batch_index >= last.batch_index
        start = subscription.cursor.acks.floor
        if (offset := self._index.offset(message.ledger, message.entry)) is not None:
            header = header_of(await self._log.entry(offset))
            is_whole = not header.HasField("batch_size") or message.batch_index >= header.batch_size - 1
            start = offset + is_whole
        elif subscription.reads_compacted and await self._has_compacted_backlog(subscription):
            return False
        return await next_whole_message(self._log, start) is None

    async def _has_compacted_from(self, position: Position | None) -> bool:
        """Whether the compacted ledger has an entry from there on that the log has trimmed."""
        if not (position and (compaction := self._log.compaction)):
            return False
        last = await compaction.last_before(self._index.first)
        return last is not None and last.position >= position

    async def _has_acked_compacted(self, subscription: Subscription) -> bool:
        """The entries that compaction has dropped are never sent, so no ack for them will come."""
        last = await seek.last_id(self._log, subscription)
        offset = self._index.offset(last.ledger, last.entry)
        is_acked = offset is None or offset < subscription.cursor.acks.floor
        return is_acked and not await self._has_compacted_backlog(subscription)

    async def _has_compacted_backlog(self, subscription: Subscription) -> bool:
        return await self._has_compacted_from(compacted_read_position(subscription.cursor))

    async def _redirect_when(self, allowed: asyncio.Event) -> NoReturn:
        await self._wait_for(allowed)
        raise self.moved

    async def _wait_for(self, allowed: asyncio.Event) -> None:
        self._wakeup.set()
        waits = [asyncio.create_task(event.wait()) for event in (allowed, self._topic.released)]
        try:
            await asyncio.wait(waits, timeout=self._hold_s, return_when="FIRST_COMPLETED")
        finally:
            for wait in waits:
                wait.cancel()
        if not allowed.is_set():
            cause = next(iter(self.waits_for()), f"cluster {self.marker.remote.name!r} to answer")
            raise Unavailable(f"{self._topic.name} is migrating, and waits for {cause}")

    def _replicating(self) -> dict[str, int]:
        backlogs = self._topic.replication.backlogs
        return {name: count for name, count in backlogs.items() if name not in self.marker.forced_clusters}

    def _is_silent(self, subscription: Subscription) -> bool:
        backlog, since_s = self._all_sent.get(subscription.name, (0, 0.0))
        return backlog == subscription.backlog and clock.monotonic() - since_s > _SILENT_S

    def _is_awaited(self, subscription: Subscription) -> bool:
        is_own = subscription.name == internal_cursors.COMPACTION
        return not (is_own or subscription.is_abandoned) and bool(subscription.consumers or subscription.backlog)
