"""A subscription: a cursor, and the dispatcher that its present consumers call for."""

from array import array
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Final

from pyroaring import BitMap64

from turnout.errors import ConsumerBusy, NotAllowed, TurnoutError, Unavailable
from turnout.kernels.rows import AckGroup
from turnout.log.ack_state import AckState
from turnout.log.compaction_cursor import compacted_read_position, set_compacted_read_position
from turnout.log.cursor import Cursor
from turnout.log.topic_log import TopicLog
from turnout.protocol import bit_sets
from turnout.protocol.frames import encode
from turnout.protocol.pb.wire_pb2 import EndOfTopic, MessageId
from turnout.protocol.positions import Position
from turnout.runtime import clock
from turnout.runtime.rates import Meter
from turnout.topics.client import Redirect
from turnout.topics.consumer import Consumer, SubscriptionType
from turnout.topics.dispatch.base import Dispatcher
from turnout.topics.dispatch.key_shared import KeySharedDispatcher
from turnout.topics.dispatch.rate_limiter import DispatchRateLimiter
from turnout.topics.dispatch.shared import SharedDispatcher
from turnout.topics.dispatch.single_active import SingleActiveDispatcher
from turnout.topics.handover_state import MAX_REDELIVERY_COUNTS, SubscriptionState

_DISPATCHERS: Final[dict[SubscriptionType, type[SingleActiveDispatcher | SharedDispatcher]]] = {
    SubscriptionType.Exclusive: SingleActiveDispatcher,
    SubscriptionType.Failover: SingleActiveDispatcher,
    SubscriptionType.Shared: SharedDispatcher,
    SubscriptionType.Key_Shared: KeySharedDispatcher,
}
_MAX_PERMITS: Final = 2**31
_READER_GRACE_S: Final = 120.0


class Subscription:
    """A cursor with its consumers: Pulsar's `PersistentSubscription`. A reader has one too, whose cursor is not
    durable.

    All of its consumers are of one type, and it has a dispatcher exactly while it has any. Acks change the cursor at
    once, and the cursor saves itself soon after. Once it is stopped, it refuses acks and seeks, which are then
    forwarded to the topic's next owner.
    """

    def __init__(self, log: TopicLog, cursor: Cursor) -> None:
        self.name = cursor.name
        self.cursor = cursor
        self.type: SubscriptionType | None = None
        self.dispatcher: Dispatcher | None = None
        """Only while it has consumers."""
        self.meter = Meter()
        self.drops = Meter()
        """Of a non-persistent topic: entries that no consumer could take."""
        self.rules = DispatchRateLimiter()
        self.reads_compacted = False
        self.acks = Meter()
        self.expiries = Meter()
        self._log = log
        self._redeliveries: dict[int, int] = {}
        """How often each unacked entry was given back. It outlives the consumers, whose dead letters go by it."""
        self._kept_until = 0.0
        self._sought: int | None = None
        """The offset at which it was last reset."""
        self.was_reset = False
        """Since the topic was loaded."""
        self.seek_pending = False
        """It was reset, and no consumer has asked for messages since."""
        self.is_stopped = False
        self.on_reset: Callable[[], None] = lambda: None

    @property
    def consumers(self) -> list[Consumer]:
        return self.dispatcher.consumers if self.dispatcher else []

    @property
    def backlog(self) -> int:
        """In entries."""
        return self.cursor.acks.backlog(self._log.index.end)

    @property
    def last_unacked(self) -> int | None:
        return self.cursor.acks.last_unacked(self._log.index.end)

    @property
    def has_only_sought_entry(self) -> bool:
        return self.backlog == 1 and self.cursor.acks.floor == self._sought

    @property
    def delayed(self) -> int:
        return self.dispatcher.delayed_entries if isinstance(self.dispatcher, SharedDispatcher) else 0

    @property
    def unacked_messages(self) -> int:
        return self.dispatcher.unacked_messages if self.dispatcher else 0

    @property
    def is_blocked(self) -> bool:
        return 0 < self.rules.max_unacked <= self.unacked_messages

    @property
    def redelivery_rate(self) -> float:
        return sum((consumer.redeliveries.rates()[0] for consumer in self.consumers), 0.0)

    @property
    def is_abandoned(self) -> bool:
        """A reader's subscription goes with its reader, unless we sent the reader away and expect it back."""
        return not self.cursor.durable and not self.dispatcher and clock.monotonic() >= self._kept_until

    def expect_reader(self) -> None:
        self._kept_until = clock.monotonic() + _READER_GRACE_S

    def forget_reader(self) -> None:
        self._kept_until = 0.0

    def hand_over(self) -> SubscriptionState:
        index, acks = self._log.index, self.cursor.acks
        counts = islice(((o, count) for o, count in self._redeliveries.items() if o not in acks), MAX_REDELIVERY_COUNTS)
        reader_at = None if self.cursor.durable else index.position(acks.floor)
        redeliveries = [(*index.position(offset), count) for offset, count in counts]
        compacted = (self.reads_compacted, compacted_read_position(self.cursor))
        return SubscriptionState(self.name, self.type, reader_at, self.seek_pending, redeliveries, *compacted)

    def take_over(self, state: SubscriptionState) -> None:
        self.type, self.seek_pending = state.type, state.seek_pending
        self.reads_compacted = state.reads_compacted
        if state.reader_at and state.compacted_at:
            set_compacted_read_position(self.cursor, Position(*state.compacted_at))
        self.expect_reader()
        for ledger, entry, count in state.redeliveries:
            if (offset := self._log.index.offset(ledger, entry)) is not None:
                self._redeliveries[offset] = count

    def add(self, consumer: Consumer) -> None:
        kind = consumer.options.type
        if self.dispatcher and self.type is not None and self.type is not kind:
            raise ConsumerBusy(
                f"Subscription is of different type: {self.name!r} is in use as {self.type.name}, not as {kind.name}"
            )
        dispatcher = self.dispatcher or _DISPATCHERS[kind](self._log, self.cursor, self.meter, self._redeliveries)
        dispatcher.rules, dispatcher.on_skipped = self.rules, self._tell_of_end
        dispatcher.add(consumer)
        self.reads_compacted = isinstance(dispatcher, SingleActiveDispatcher) and any(
            each.options.read_compacted for each in dispatcher.consumers
        )
        self.cursor.note_active()
        self.dispatcher, self.type, self._kept_until = dispatcher, kind, 0.0

    def remove(self, consumer: Consumer) -> None:
        if self.dispatcher and consumer in self.dispatcher.consumers:
            self.dispatcher.remove(consumer)
            if not self.dispatcher.consumers:
                self._end_dispatch()

    def disconnect(self, to: Redirect | None = None) -> None:
        for consumer in self.consumers:
            consumer.client.close_consumer(consumer.options.id, to)
        self._end_dispatch()

    def stop(self) -> None:
        self.is_stopped = True
        if self.dispatcher:
            self.cursor.note_active()
            self.dispatcher.stop()

    def wake(self, *maybe_ready: Consumer) -> None:
        """Name the consumers that could not take messages before, and perhaps can now."""
        if self.dispatcher:
            for consumer in maybe_ready:
                self.dispatcher.note_ready(consumer)
            self.dispatcher.wake()
            self._tell_of_end()

    def flow(self, consumer: Consumer, permits: int) -> None:
        consumer.permits = min(_MAX_PERMITS, consumer.permits + permits)
        consumer.queue_size = consumer.queue_size or permits
        self.seek_pending = False
        self.wake(consumer)

    def ack(self, consumer: Consumer, ids: Iterable[MessageId], cumulative: bool) -> None:
        """Ids that the log does not hold are ignored: they were trimmed, or belong to another log."""
        acks, offset_of, offsets = self.cursor.acks, self._log.index.offset, []
        self._check_running()
        if cumulative and self.type in (SubscriptionType.Shared, SubscriptionType.Key_Shared):
            raise NotAllowed(
                "a cumulative ack on a shared subscription would also ack messages that other consumers hold. Ack "
                "each message by itself"
            )
        consumer.has_acked_cumulatively |= cumulative
        for message in ids:
            if (offset := offset_of(message.ledger, message.entry)) is None:
                self._ack_trimmed(message, cumulative)
                continue
            if cumulative:
                acks.add_range(0, offset)
            if message.unacked_bits:
                acks.add_part(offset, bit_sets.from_words(message.unacked_bits))
            else:
                acks.add(offset)
            offsets.append(offset)
        if offsets:
            self._acked_by(consumer, BitMap64(offsets), cumulative)

    def ack_all(self, consumer: Consumer, acks: AckGroup) -> bool:
        """Acks whole entries of one ledger. False, with nothing done, if they must go through `ack`."""
        ledger, listed = self._log.index.by_id.get(acks.ledger_id), array("Q", acks.entry_ids)
        ids = BitMap64(range(listed[0], listed[-1] + 1) if acks.is_consecutive else listed)
        if self.is_stopped or not ledger or ledger.is_gap or ids.max() >= ledger.entries:
            return False
        self.cursor.acks.add_many(offsets := ids.shift(ledger.base) if ledger.base else ids)
        self._acked_by(consumer, offsets, cumulative=False)
        return True

    def ack_offsets(self, offsets: list[int]) -> None:
        self._check_running()
        for offset in offsets:
            self.cursor.acks.add(offset)
        if offsets:
            self._changed(BitMap64(offsets))

    def ack_below(self, offset: int) -> None:
        self._check_running()
        set_compacted_read_position(self.cursor, None)
        self.cursor.acks.add_range(0, offset)
        self._changed(None)

    def pass_trimmed(self) -> None:
        """For a cursor that was created or rewound into ledgers just as they were dropped."""
        if self.cursor.acks.floor < self._log.index.start:
            self.cursor.acks.add_range(0, self._log.index.start)
            self._changed(None)

    def skip(self, entries: int) -> None:
        """Acks the oldest entries of the backlog."""
        self.ack_below(min(self.offset_after(entries), self._log.index.end))

    def offset_after(self, entries: int) -> int:
        """Of the unacked entry that has this many before it."""
        offset = self.cursor.acks.floor + entries
        for start, end in self.cursor.acks.ranges():
            if start > offset:
                break
            offset += end - start
        return offset

    def redeliver(self, consumer: Consumer, ids: Iterable[MessageId] | None) -> None:
        if self.dispatcher:
            found = None if ids is None else (self._log.index.offset(each.ledger, each.entry) for each in ids)
            self.dispatcher.redeliver(consumer, None if found is None else [o for o in found if o is not None])

    async def reset(self, offset: int, compacted_at: Position | None = None, unacked_bits: int = 0) -> None:
        """Makes `offset` the next entry. Consumers reconnect, which empties their queues."""
        self._check_running()
        self.expect_reader()
        self.disconnect()
        self.was_reset = self.seek_pending = True
        self._redeliveries.clear()
        set_compacted_read_position(self.cursor, compacted_at)
        self.cursor.acks = AckState(min(max(offset, self._log.index.start), self._log.index.end))
        self._sought = self.cursor.acks.floor
        if unacked_bits and self.cursor.acks.floor == offset < self._log.index.end:
            self.cursor.acks.add_part(offset, unacked_bits)
        self.cursor.last_active_ms = clock.time_ms()
        self.on_reset()
        await self.cursor.save()

    async def expire(self, cutoff_ms: int) -> bool:
        """Acks what was published before the cutoff. Returns whether there was any."""
        acks = self.cursor.acks
        unexpired = await self._log.find_unexpired(acks.floor, cutoff_ms)
        if self.cursor.acks is not acks or unexpired <= acks.floor:
            return False
        self.expire_below(unexpired)
        return True

    def expire_below(self, offset: int) -> None:
        before = self.backlog
        self.ack_below(offset)
        self.expiries.add(before - self.backlog, 0)

    async def flush_acks(self) -> None:
        """Saves the acks so far, if it can: an application expects them kept once its consumer has closed."""
        if self.cursor.is_unsaved and not self.is_stopped:
            with suppress(TurnoutError):
                await self.cursor.save()

    def _acked_by(self, consumer: Consumer, offsets: BitMap64, cumulative: bool) -> None:
        self.acks.add(len(offsets), 0)
        if self.cursor.long_properties and (
            cumulative or (self.dispatcher and not self.dispatcher.has_unread_compacted)
        ):
            set_compacted_read_position(self.cursor, None)
        self._changed(offsets, consumer)

    def _ack_trimmed(self, message: MessageId, cumulative: bool) -> None:
        position = Position(message.ledger, message.entry)
        if (compacted_at := compacted_read_position(self.cursor)) and position < self._log.index.first:
            if cumulative:
                set_compacted_read_position(
                    self.cursor, max(compacted_at, Position(message.ledger, message.entry + (not message.unacked_bits)))
                )
            if self.dispatcher and not message.unacked_bits:
                self.dispatcher.acked_trimmed(position, cumulative)
                self.wake()

    def _tell_of_end(self) -> None:
        if self._log.is_terminated and self.dispatcher and not (self.backlog or self.dispatcher.has_unread_compacted):
            for consumer in self.consumers:
                if consumer.awaits_end:
                    consumer.awaits_end = False
                    consumer.client.write(encode(end_of_topic=EndOfTopic(consumer_id=consumer.options.id)))

    def _check_running(self) -> None:
        if self.is_stopped:
            raise Unavailable(f"{self._log.topic} is being unloaded")

    def _changed(self, offsets: BitMap64 | None, by: Consumer | None = None) -> None:
        self.cursor.changed()
        if self._redeliveries:
            for offset in list(self._redeliveries) if offsets is None else self._redeliveries.keys() & offsets:
                if offset in self.cursor.acks:
                    self._redeliveries.pop(offset, None)
        if self.dispatcher:
            self.dispatcher.acked(offsets, by)
            self._tell_of_end()

    def _end_dispatch(self) -> None:
        if self.dispatcher:
            self.cursor.note_active()
            self.dispatcher.stop()
            self.dispatcher = None
