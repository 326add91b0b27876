"""Shared subscriptions: each entry goes to one of the consumers, and comes back if that one does not ack it."""

import asyncio
import heapq
import math
from array import array
from collections.abc import Iterable
from itertools import chain, count, repeat
from typing import Final

from pyroaring import BitMap64

from turnout.kernels import core
from turnout.kernels.rows import CHUNK, DELAYED, MARKER, UNREAD
from turnout.log.cache import CachedRange
from turnout.log.cursor import Cursor
from turnout.log.topic_log import TopicLog
from turnout.protocol.entries import header_of
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.runtime import clock
from turnout.runtime.rates import Meter
from turnout.topics.consumer import Consumer
from turnout.topics.dispatch.base import ENTRIES_PER_TURN, Dispatcher, first_among
from turnout.topics.dispatch.delayed_delivery import DelayedEntries
from turnout.topics.dispatch.ready_consumers import ReadyConsumers

MAX_BLOCKED: Final = 50_000
"""Entries that wait for a particular consumer. At this many, no new ones are read."""
MAX_DELAYED: Final = 10_000_000
_MAX_CHUNKED_MESSAGES: Final = 10_000
_LONGEST_DELAY_TIMER_S: Final = 60.0
"""The clock may be set meanwhile."""


class SharedDispatcher(Dispatcher):
    """Pulsar's `PersistentDispatcherMultipleConsumers`.

    It always takes the lowest offset that can be sent, which is what keeps a key's messages in order. An unacked entry
    below `next_offset` is in exactly one place: pending at a consumer, in the redelivery queue, blocked until a
    particular consumer can take it, or delayed. The work for one entry does not grow with the number of consumers.

    Ordinary entries that are sent for the first time go out in ranges, and all others one by one.
    """

    _unusual = MARKER | CHUNK | DELAYED | UNREAD
    """The flags of entries that must be looked at one by one."""

    def __init__(self, topic_log: TopicLog, cursor: Cursor, meter: Meter, redeliveries: dict[int, int]) -> None:
        super().__init__(topic_log, cursor, meter, redeliveries)
        self._ready = ReadyConsumers()
        self._pending_acks = BitMap64()
        """What all of its consumers hold."""
        self._batch_sizes: dict[int, int] = {}
        """How many unacked messages a held entry counts as. One that is not here counts as one."""
        self._redelivery_queue = BitMap64()
        self._blocked: dict[Consumer, BitMap64] = {}
        """Entries that must go to a consumer which cannot take them yet."""
        self._unblocked: list[tuple[int, int, Consumer]] = []
        """A heap with the lowest blocked offset of each consumer that is ready, among others that no longer hold."""
        self._tie_breakers = count()
        self._blocked_count = 0
        self._delayed = DelayedEntries()
        self._delay_timer: asyncio.TimerHandle | None = None
        self._delay_timer_ms = math.inf
        self._chunk_takers: dict[str, Consumer] = {}
        self._share = 0
        """How many new entries each ready consumer gets in this round."""
        self._shares_left = 0
        """How many consumers have not had their share in this round."""
        self._share_taker: Consumer | None = None
        self._share_end = 0
        """Where that consumer's share ends. It may lie in several cached ranges."""

    @property
    def delayed_entries(self) -> int:
        return len(self._delayed.offsets)

    @property
    def next_due_ms(self) -> int | None:
        return self._delayed.next_due_ms()

    @property
    def is_mid_message(self) -> bool:
        return bool(self._chunk_takers) and bool(
            self.next_offset < self._log.index.end or self._blocked_count or self._redelivery_queue
        )

    def add(self, consumer: Consumer) -> None:
        self.consumers.append(consumer)

    def remove(self, consumer: Consumer) -> None:
        self.consumers.remove(consumer)
        consumer.stop_deliveries()
        self._ready.discard(consumer)
        self._chunk_takers = {uuid: taker for uuid, taker in self._chunk_takers.items() if taker is not consumer}
        self._choose_again(self._blocked.pop(consumer, None))
        self._take_back(consumer, consumer.unacked.copy())

    def redeliver(self, consumer: Consumer, offsets: Iterable[int] | None) -> None:
        held = consumer.unacked.copy() if offsets is None else consumer.unacked & BitMap64(offsets)
        consumer.redeliveries.add(sum(map(self._batch_sizes.get, held, repeat(1))), 0)
        for offset in held:
            self._redeliveries[offset] = self._redeliveries.get(offset, 0) + 1
        self._take_back(consumer, held)

    def acked(self, offsets: BitMap64 | None, by: Consumer | None) -> None:
        acks = self._cursor.acks
        if offsets is None:
            self._delayed.drop_acked(acks)
            self._redelivery_queue.remove_range(0, acks.floor)
            self._choose_all_again()
        elif self._delayed.offsets:
            self._delayed.offsets -= acks.among(offsets)
        held = self._pending_acks.copy() if offsets is None else offsets & self._pending_acks
        for holder in chain([by] if by else [], self.consumers):  # Nearly always, a consumer acks only what it holds.
            if not held:
                break
            if own := held & holder.unacked:
                held -= own
                if whole := acks.among(own) if offsets is None or acks.partial else own:
                    self._release(holder, whole)
                for offset in own - whole if whole is not own else ():
                    self._count_part_acked(holder, offset)
        self.wake()

    def note_ready(self, consumer: Consumer) -> None:
        if self._ready.add(consumer):
            self._note_unblocked(consumer)

    def wake(self) -> None:
        if not self.rules.honours_delays and self._delayed.offsets:
            self._redelivery_queue |= self._delayed.offsets
            self._delayed = DelayedEntries()
        super().wake()

    def stop(self) -> None:
        super().stop()
        if self._delay_timer:
            self._delay_timer.cancel()

    def _choose(self, offset: int, header: EntryHeader, next_in_turn: Consumer) -> Consumer | None:
        """Returns who must get the entry, ready or not; or None after blocking it."""
        return (header.chunk_count > 1 and self._chunk_takers.get(header.chunk_uuid)) or next_in_turn

    def _hold(self, consumer: Consumer, offset: int, header: EntryHeader, messages: int) -> None:
        if header.chunk_count > 1:
            self._chunk_takers.pop(header.chunk_uuid, None)
            if header.chunk_id + 1 < header.chunk_count:
                self._chunk_takers[header.chunk_uuid] = consumer
                messages = 0  # The consumer cannot ack before the last chunk, so these must not block it.
                if len(self._chunk_takers) > _MAX_CHUNKED_MESSAGES:
                    del self._chunk_takers[next(iter(self._chunk_takers))]
        self._pending_acks.add(offset)
        consumer.unacked.add(offset)
        if messages != 1:
            self._batch_sizes[offset] = messages
        self._count_unacked(consumer, messages)

    def _release(self, consumer: Consumer, offsets: BitMap64) -> None:
        self._pending_acks -= offsets
        consumer.unacked -= offsets
        messages = sum(map(self._batch_sizes.pop, offsets, repeat(1))) if self._batch_sizes else len(offsets)
        self._count_unacked(consumer, -messages)
        self.note_ready(consumer)

    def _count_part_acked(self, holder: Consumer, offset: int) -> None:
        if unacked_bits := self._cursor.acks.partial.get(offset):
            left = unacked_bits.bit_count()
            if (fewer := self._batch_sizes.get(offset, 1) - left) > 0:
                self._batch_sizes[offset] = left
                self._count_unacked(holder, -fewer)
                self.note_ready(holder)

    def _count_unacked(self, consumer: Consumer, messages: int) -> None:
        consumer.unacked_messages += messages
        self.unacked_messages += messages

    def _take_back(self, consumer: Consumer, offsets: BitMap64) -> None:
        self._release(consumer, offsets)
        self._redelivery_queue |= offsets
        self.wake()

    def _choose_again(self, blocked: BitMap64 | None) -> None:
        if blocked:
            self._redelivery_queue |= blocked
            self._blocked_count -= len(blocked)
            self.wake()

    def _choose_all_again(self) -> None:
        for blocked in self._blocked.values():
            self._choose_again(blocked)
        self._blocked, self._unblocked = {}, []

    def _note_unblocked(self, consumer: Consumer) -> None:
        if blocked := self._blocked.get(consumer):
            heapq.heappush(self._unblocked, (blocked.min(), next(self._tie_breakers), consumer))

    def _lowest_waiting(self) -> tuple[BitMap64 | None, Consumer | None]:
        """The queue with the lowest offset that can be sent, and the consumer for which it was blocked, if any."""
        while self._unblocked:
            offset, _, consumer = self._unblocked[0]
            if (blocked := self._blocked.get(consumer)) and blocked.min() == offset and self._ready.has(consumer):
                if self._redelivery_queue and self._redelivery_queue.min() < offset:
                    break
                return blocked, consumer
            heapq.heappop(self._unblocked)
        return self._redelivery_queue or None, None

    def _dispatch(self) -> None:
        acks, end, run = self._cursor.acks, self._log.index.end, None
        self._shares_left, self._share_taker = 0, None
        if self.rules.max_unacked:
            self._room_messages = min(self._room_messages, self.rules.max_unacked - self.unacked_messages)
            if self._room_messages <= 0:
                return
        for _ in range(ENTRIES_PER_TURN):
            if not (next_in_turn := self._ready.first()) or (self._finishing and not self._chunk_takers):
                break
            if self._room_bytes <= 0 or self._room_messages <= 0:
                self.wake()
                break
            queue, blocked_for = self._lowest_waiting()
            if queue:
                offset = queue.min()
            else:
                offset = self.next_offset = acks.next_unacked(self.next_offset)
                if offset >= end or self._blocked_count >= MAX_BLOCKED or self.delayed_entries >= MAX_DELAYED:
                    break
            is_acked = queue is not None and offset in acks
            scattered = None if blocked_for else queue  # What is blocked lies among what other consumers wait for.
            if not (is_acked or (run and run.start <= offset < run.end) or (run := self._run_at(offset, scattered))):
                break
            if queue is None:
                if run and self._dispatch_new(run, next_in_turn):
                    continue
                self.next_offset += 1
            elif blocked_for and run and not is_acked and self._dispatch_blocked(run, queue, blocked_for):
                continue
            else:
                queue.remove(offset)
                if blocked_for:
                    self._blocked_count -= 1
                    self._note_unblocked(blocked_for)
            if run and not is_acked:
                self._dispatch_one(run, offset, next_in_turn)
        else:
            self.wake()
        if not self._redelivery_queue:
            self._scattered.clear()

    def _dispatch_new(self, run: CachedRange, next_in_turn: Consumer) -> bool:
        """Sends ordinary entries from `next_offset` on. False if the entry there is not one."""
        start, taker = self.next_offset, self._share_taker
        if not (taker and start < self._share_end and self._ready.has(taker)):
            taker = self._share_taker = next_in_turn
            self._share_end = start + self._next_share(taker)
        stop = self._ordinary_until(run, start, min(run.end, self._share_end, start + taker.permits))
        self.next_offset += self._send_and_hold(taker, run, range(start, stop))
        return self.next_offset > start

    def _next_share(self, taker: Consumer) -> int:
        """Shares are rounded down, and the rest is handed out in a further round. So each consumer gets as many as it
        would if entries were handed out one at a time.
        """
        if not self._shares_left:
            self._shares_left = self._ready.count_equals(taker)
            waiting = min(self._log.index.end - self.next_offset, self._room_messages)
            self._share = max(1, waiting // self._shares_left)
        self._shares_left -= 1
        return self._share

    def _dispatch_blocked(self, run: CachedRange, blocked: BitMap64, consumer: Consumer) -> bool:
        """Sends ordinary entries that have waited for the consumer. Only Key_Shared has such."""
        return False

    def _dispatch_one(self, run: CachedRange, offset: int, next_in_turn: Consumer) -> None:
        header = header_of(run.entries[offset - run.start])
        if header.marker_type:
            self._skip(offset)
        elif self.rules.honours_delays and header.deliver_at_ms > clock.time() * 1000:
            self._delay(offset, header.deliver_at_ms)
        elif not (consumer := self._choose(offset, header, next_in_turn)):
            return
        elif consumer is not next_in_turn and not self._ready.has(consumer):
            self._blocked.setdefault(consumer, BitMap64()).add(offset)
            self._blocked_count += 1
        else:
            messages = self._send_one(consumer, run, offset, header.batch_size, self._redeliveries.get(offset, 0))
            self._hold(consumer, offset, header, messages)
            self._ready.end_turn(consumer)

    def _ordinary_until(self, run: CachedRange, start: int, stop: int) -> int:
        """Where the ordinary entries end that are not acked, not given back before, and within this turn's room."""
        acks, base = self._cursor.acks, run.start
        stop = acks.next_acked(start, stop)
        room = (self._room_messages, self._room_bytes)
        stop = start + core.measure(run.entries.rows, start - base, stop - base, self._unusual, 0, *room)[0]
        if acks.partial:
            stop = first_among(acks.partial, start, stop)
        return first_among(self._redeliveries, start, stop) if self._redeliveries else stop

    def _send_and_hold(self, consumer: Consumer, run: CachedRange, offsets: "range | array[int]") -> int:
        """Sends as many of these ordinary entries as a ready consumer can take, and returns their number."""
        room = consumer.max_unacked - consumer.unacked_messages if consumer.max_unacked > 0 else consumer.permits
        sent, messages = self._send_ordinary(consumer, run, offsets, self._unusual, room)
        if sent:
            held = BitMap64(offsets := offsets[:sent])
            self._pending_acks |= held
            consumer.unacked |= held
            if messages != sent:
                sizes = map(run.entries.message_counts.__getitem__, map(run.start.__rsub__, offsets))
                self._batch_sizes.update(zip(offsets, sizes, strict=True))
            self._count_unacked(consumer, messages)
            self._ready.end_turn(consumer)
        return sent

    def _delay(self, offset: int, due_ms: int) -> None:
        self._delayed.add(offset, due_ms)
        if due_ms < self._delay_timer_ms:
            self._set_delay_timer(due_ms)

    def _set_delay_timer(self, due_ms: int | None) -> None:
        if self._delay_timer:
            self._delay_timer.cancel()
        self._delay_timer, self._delay_timer_ms = None, math.inf
        if due_ms is not None:
            wait_s = max(0.001, min(_LONGEST_DELAY_TIMER_S, due_ms / 1000 - clock.time()))
            self._delay_timer, self._delay_timer_ms = self._loop.call_later(wait_s, self._release_due), due_ms

    def _release_due(self) -> None:
        self._redelivery_queue.update(self._delayed.take_due(clock.time() * 1000))
        self._set_delay_timer(self._delayed.next_due_ms())
        self.wake()
