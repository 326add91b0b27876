"""Acks what would hold up a drain for ever, although no application is waiting for it.

There are two kinds. One is the first chunks of a message whose last never came. The other is what a consumer acked
cumulatively, if that ack was lost in a crash or a broken connection: its client drops those entries when they come
again, and never repeats the ack. Silence proves nothing, since the application may be slow, so the client is asked.
"""

import logging
import math
from dataclasses import dataclass
from typing import Final

from turnout.errors import TurnoutError
from turnout.model import internal_cursors
from turnout.model.migration_types import LogMigrationState
from turnout.moves.migration.source.lost_ack_probe import AckProbe, ProbeAnswer
from turnout.protocol.client_quirks import answers_ack_probes
from turnout.protocol.entries import header_of
from turnout.protocol.positions import Position
from turnout.runtime import clock
from turnout.runtime.tasks import Tasks
from turnout.topics.consumer import Consumer
from turnout.topics.dispatch.single_active import SingleActiveDispatcher
from turnout.topics.stored_chunks import ack_orphan_chunks
from turnout.topics.subscription import Subscription
from turnout.topics.topic import Topic

log = logging.getLogger(__name__)

SILENCE_S: Final = 3.0
"""How long a consumer that has all of its backlog acks nothing, before it is asked."""
_RETRY_S: Final = 30.0
_ENTRIES_PER_ROUND: Final = 1000


@dataclass
class _Watch:
    """One subscription, for as long as its last unacked entry and its active consumer stay the same."""

    last_unacked: int
    consumer: Consumer | None
    backlog: int = 0
    """As last seen with all of it sent."""
    silent_since_s: float = 0.0
    look_at_s: float = 0.0
    """For orphan chunks."""
    probe_at_s: float = 0.0


class StuckEntryAcker:
    """Watches the subscriptions of one draining topic, with at most one check under way for each.

    A consumer that has answered is not asked again: an ack that it sends later is lost only with its connection, or
    with this load.
    """

    def __init__(self, topic: Topic) -> None:
        self._topic = topic
        self._log = topic.log
        self._watches: dict[str, _Watch] = {}
        self._busy: set[str] = set()
        self._tasks = Tasks()

    def review(self, subscription: Subscription) -> None:
        """To be called again and again. It never waits, so that no client or storage holds up another subscription."""
        name, now_s, marker = subscription.name, clock.monotonic(), self._log.migration_marker
        if name in self._busy or not marker or marker.stage is not LogMigrationState.DRAINING:
            return
        if (last_unacked := subscription.last_unacked) is None:
            self._watches.pop(name, None)
            return
        watch, consumer = self._watches.get(name), _active(subscription)
        if not watch or (watch.last_unacked, watch.consumer) != (last_unacked, consumer):
            watch = self._watches[name] = _Watch(last_unacked, consumer)
        if watch.backlog != (backlog := subscription.backlog if self._has_sent_all(subscription) else 0):
            watch.backlog, watch.silent_since_s = backlog, now_s
        if now_s >= watch.look_at_s:
            self._busy.add(name)
            self._tasks.spawn(self._ack_orphans(subscription, watch))
        elif consumer and backlog and now_s >= max(watch.probe_at_s, watch.silent_since_s + SILENCE_S):
            self._busy.add(name)
            self._tasks.spawn(self._ask(subscription, consumer, watch))

    async def _ack_orphans(self, subscription: Subscription, watch: _Watch) -> None:
        watch.look_at_s = clock.monotonic() + _RETRY_S
        try:
            await ack_orphan_chunks(self._log, subscription, self._keep_log)
            watch.look_at_s = math.inf
        except TurnoutError as error:
            log.debug("%s cannot look for orphan chunks yet: %s", self._topic.name, error)
        finally:
            self._busy.remove(subscription.name)

    def _keep_log(self) -> None:
        """Green copies the chunks from here if their producer comes back, so they must not be trimmed."""
        if internal_cursors.ORPHAN_CHUNKS not in self._log.cursors:
            self._log.add_reader(internal_cursors.ORPHAN_CHUNKS, self._log.index.start)

    async def _ask(self, subscription: Subscription, consumer: Consumer, watch: _Watch) -> None:
        def is_active() -> bool:  # A seek disconnects the consumer, too.
            return consumer is _active(subscription) and not subscription.is_stopped

        last, before = self._log.index.position(self._log.index.end - 1), subscription.backlog
        probe = AckProbe(consumer, Position(last.ledger, last.entry + 1), is_active)
        try:
            answer = await self._recover(subscription, probe)
            watch.probe_at_s = math.inf if answer is ProbeAnswer.NOT_ACKED else clock.monotonic() + _RETRY_S
            if answer is ProbeAnswer.ACKED:
                log.info("%s has recovered lost acks (entries: %d) for %r", self._topic.name, before, subscription.name)
            elif subscription.backlog and consumer in subscription.consumers:
                probe.restart_ack_timeout()
                if probe.may_have_hidden_request:
                    subscription.redeliver(consumer, None)
                subscription.wake()
        except TurnoutError as error:
            watch.probe_at_s = clock.monotonic() + _RETRY_S
            log.debug("%s cannot ask for lost acks yet: %s", self._topic.name, error)
        finally:
            self._busy.remove(subscription.name)

    async def _recover(self, subscription: Subscription, probe: AckProbe) -> ProbeAnswer:
        """Acks only entries that the client was asked about: the last, the first, and then those between."""
        acks, position = subscription.cursor.acks, self._log.index.position
        if (last := subscription.last_unacked) is None:
            return ProbeAnswer.UNCLEAR
        for offset in dict.fromkeys((last, acks.floor)):
            header = header_of(await self._log.entry(offset))
            is_one_message = not header.HasField("batch_size") and header.chunk_count <= 1
            if (answer := await probe.ask(position(offset), is_one_message)) is not ProbeAnswer.ACKED:
                return answer
            subscription.ack_offsets([offset])
        while subscription.backlog:
            offsets = [acks.floor]
            while len(offsets) < min(subscription.backlog, _ENTRIES_PER_ROUND):
                offsets.append(acks.next_unacked(offsets[-1] + 1))
            if not await probe.are_acked([position(offset) for offset in offsets]):
                return ProbeAnswer.UNCLEAR
            subscription.ack_offsets(offsets)
        return ProbeAnswer.ACKED

    def _has_sent_all(self, subscription: Subscription) -> bool:
        return bool(subscription.dispatcher and subscription.dispatcher.next_offset >= self._log.index.end)


def _active(subscription: Subscription) -> Consumer | None:
    """The one consumer that can ack cumulatively, if it can be asked. A reader says where it is when it reconnects."""
    dispatcher = subscription.dispatcher
    if not (subscription.cursor.durable and isinstance(dispatcher, SingleActiveDispatcher)):
        return None
    consumer = dispatcher.active
    return consumer if consumer and answers_ack_probes(consumer.client.version) else None
