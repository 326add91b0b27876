"""Shared subscriptions: each entry goes to one of the consumers, and comes back if that one does not ack it."""

import asyncio
import heapq
import math
from collections.abc import Iterable
from itertools import count
from typing import Final

from pyroaring import BitMap64

from turnout.log.cursor import Cursor
from turnout.log.topic_log import TopicLog
from turnout.protocol.entries import header_of
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.runtime import clock
from turnout.runtime.rates import Meter
from turnout.topics.consumer import Consumer
from turnout.topics.dispatch.base import ENTRIES_PER_TURN, NO_WORDS, Dispatcher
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
    """

    def __init__(self, topic_log: TopicLog, cursor: Cursor, meter: Meter, redeliveries: dict[int, int]) -> None:
        super().__init__(topic_log, cursor, meter, redeliveries)
        self._ready = ReadyConsumers()
        self._pending_acks: dict[int, Consumer] = {}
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
        self._take_back(consumer, list(consumer.unacked))

    def redeliver(self, consumer: Consumer, offsets: Iterable[int] | None) -> None:
        held = list(consumer.unacked) if offsets is None else list(consumer.unacked.keys() & offsets)
        consumer.redeliveries.add(sum(map(consumer.unacked.__getitem__, held)), 0)
        for offset in held:
            self._redeliveries[offset] = self._redeliveries.get(offset, 0) + 1
        self._take_back(consumer, held)

    def acked(self, offsets: Iterable[int] | None) -> None:
        acks, released = self._cursor.acks, dict[Consumer, list[int]]()
        if offsets is None:
            self._delayed.drop_acked(acks)
            self._redelivery_queue.remove_range(0, acks.floor)
            self._choose_all_again()
        for offset in self._pending_acks if offsets is None else dict.fromkeys(offsets):
            if not (holder := self._pending_acks.get(offset)):
                if offset in acks:
                    self._delayed.offsets.discard(offset)
            elif offset in acks:
                released.setdefault(holder, []).append(offset)
            elif offset in acks.partial and (fewer := holder.unacked[offset] - acks.partial[offset].bit_count()) > 0:
                holder.unacked[offset] -= fewer
                self._count_unacked(holder, -fewer)
                self.note_ready(holder)
        for holder, held in released.items():
            self._release(holder, held)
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
        self._pending_acks[offset] = consumer
        consumer.unacked[offset] = messages
        self._count_unacked(consumer, messages)

    def _release(self, consumer: Consumer, offsets: list[int]) -> None:
        for offset in offsets:
            del self._pending_acks[offset]
        self._count_unacked(consumer, -sum(map(consumer.unacked.pop, offsets)))
        self.note_ready(consumer)

    def _count_unacked(self, consumer: Consumer, messages: int) -> None:
        consumer.unacked_messages += messages
        self.unacked_messages += messages

    def _take_back(self, consumer: Consumer, offsets: list[int]) -> None:
        self._release(consumer, offsets)
        self._redelivery_queue.update(offsets)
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
        acks, end, ready, run = self._cursor.acks, self._log.index.end, self._ready, None
        outgoing: dict[Consumer, tuple[list[bytes], list[int]]] = {}
        now_ms = clock.time() * 1000 if self.rules.honours_delays else math.inf
        size, room = 0, self._room_messages
        if self.rules.max_unacked and (room := min(room, self.rules.max_unacked - self.unacked_messages)) <= 0:
            return
        for _ in range(ENTRIES_PER_TURN):
            if not (next_in_turn := ready.first()) or (self._finishing and not self._chunk_takers):
                break
            if size >= self._room_bytes or room <= 0:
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
                self.next_offset += 1
            else:
                queue.remove(offset)
                if blocked_for:
                    self._blocked_count -= 1
                    self._note_unblocked(blocked_for)
            if is_acked or not run:
                continue
            header = header_of(entry := run.entries[offset - run.start])
            if header.marker_type:
                self._skip(offset)
            elif header.deliver_at_ms > now_ms:
                self._delay(offset, header.deliver_at_ms)
            elif not (consumer := self._choose(offset, header, next_in_turn)):
                self._blocked_count += 1
            elif consumer is not next_in_turn and not ready.has(consumer):
                self._blocked.setdefault(consumer, BitMap64()).add(offset)
                self._blocked_count += 1
            else:
                messages, words = header.batch_size, NO_WORDS
                if offset in acks.partial:
                    messages, words = self._unacked_part(offset, messages)
                entry_id, redeliveries = offset - run.start + run.first_entry, self._redeliveries.get(offset, 0)
                parts, totals = outgoing.get(consumer) or outgoing.setdefault(consumer, ([], [0, 0]))
                parts += (consumer.encoder.prefix(run.ledger_id, entry_id, len(entry), redeliveries, words), entry)
                totals[0] += messages
                totals[1] += len(entry)
                size += len(entry)
                consumer.permits -= messages
                room -= messages
                self._hold(consumer, offset, header, messages)
                ready.end_turn(consumer)
        else:
            self.wake()
        if not self._redelivery_queue:
            self._scattered.clear()
        for consumer, (parts, totals) in outgoing.items():
            self._send(consumer, parts, *totals)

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
