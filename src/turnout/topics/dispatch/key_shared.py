"""Key_Shared subscriptions: a key's messages are with one consumer at a time, in order.

When a key moves to another consumer, its next messages wait until the former one has acked, or given back,
all that it holds of that key. Other keys flow on.
"""

from array import array
from itertools import takewhile
from typing import NamedTuple

from pyroaring import BitMap64

from turnout.errors import ConsumerBusy
from turnout.kernels import core
from turnout.kernels.rows import NO_SLOT
from turnout.log.cache import CachedRange
from turnout.log.cursor import Cursor
from turnout.log.topic_log import TopicLog
from turnout.protocol.entries import SLOTS, ordering_key, slot_of
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.runtime.rates import Meter
from turnout.topics.consumer import Consumer
from turnout.topics.dispatch.hash_ranges import HashRanges, HashRing
from turnout.topics.dispatch.held_slots import HeldSlots
from turnout.topics.dispatch.shared import MAX_BLOCKED, SharedDispatcher


class _Routes(NamedTuple):
    """Who owns which slots, in the form that the kernel takes."""

    last_slots: bytes
    numbers: bytes
    owners: list[Consumer | None]
    """By number."""


def _routes_of(table: list[tuple[int, Consumer | None]]) -> _Routes:
    numbers = {owner: number for number, owner in enumerate(dict.fromkeys(owner for _, owner in table))}
    last_slots, in_order = array("H", [last for last, _ in table]), array("I", [numbers[owner] for _, owner in table])
    return _Routes(last_slots.tobytes(), in_order.tobytes(), list(numbers))


class KeySharedDispatcher(SharedDispatcher):
    """Pulsar's `PersistentStickyKeyDispatcherMultipleConsumers`.

    Keys are hashed into slots. Unless out-of-order delivery is allowed, all unacked entries of a slot are with one
    consumer, which is what Pulsar's `DrainingHashesTracker` ensures.
    """

    _unusual = SharedDispatcher._unusual | NO_SLOT

    def __init__(self, topic_log: TopicLog, cursor: Cursor, meter: Meter, redeliveries: dict[int, int]) -> None:
        super().__init__(topic_log, cursor, meter, redeliveries)
        self._ring: HashRing[Consumer] = HashRing()
        self._claims: HashRanges[Consumer] = HashRanges()
        self.ranges: HashRing[Consumer] | HashRanges[Consumer] = self._ring
        """Whichever of the two its consumers have asked for."""
        self._routes: _Routes | None = None
        """Made when it is next needed, after the consumers have changed."""
        self._slots = HeldSlots()
        self._draining: dict[int, tuple[Consumer, int]] = {}
        """For each slot with unacked entries at a consumer that does not own it: who that is, and how many."""
        self._draining_slots: dict[int, int] = {}
        """The slot of each of those entries."""
        self._joined: dict[Consumer, None] = {}
        """Consumers whose slots have not yet been checked for entries that others hold."""
        self._waiting: dict[int, BitMap64] = {}
        """By slot: entries that wait for it to drain, or for a sticky consumer to claim it."""
        self._chosen_slot = 0

    def add(self, consumer: Consumer) -> None:
        options = consumer.options
        if self.consumers:
            first = self.consumers[0].options
            if (first.sticky_ranges is None) != (options.sticky_ranges is None):
                raise ConsumerBusy(f"subscription {self._cursor.name!r} cannot mix sticky and auto-split consumers")
            if first.allow_out_of_order != options.allow_out_of_order:
                raise ConsumerBusy(
                    f"consumers of subscription {self._cursor.name!r} must agree on out-of-order delivery"
                )
        if options.sticky_ranges is None:
            self._ring.add(consumer, options.name)
        else:
            self._claims.claim(consumer, options.sticky_ranges)
            self.ranges = self._claims
        super().add(consumer)
        self._routes = self._joined[consumer] = None
        self._choose_all_again()

    def remove(self, consumer: Consumer) -> None:
        self.ranges.remove(consumer)
        self._joined.pop(consumer, None)
        self._routes = None
        self._choose_waiting_again()  # A slot may have gone back to the consumer that it was draining from.
        super().remove(consumer)

    def _dispatch(self) -> None:
        if self._joined:
            self._find_draining()
        super()._dispatch()

    def _dispatch_new(self, run: CachedRange, next_in_turn: Consumer) -> bool:
        start = self.next_offset
        stop = min(run.end, start + MAX_BLOCKED - self._blocked_count)
        if not self._routes and stop - start < len(self.consumers):  # Making the table would cost more than it saves.
            return False
        stop = self._ordinary_until(run, start, stop)
        if stop == start:
            return False
        slots = run.entries.slots[start - run.start : stop - run.start]
        routes = self._routes = self._routes or _routes_of(self.ranges.table())
        routed = core.route_keys(run.entries.rows, run.start, start, stop, routes.last_slots, routes.numbers)
        self.next_offset = stop
        for number, packed in routed.items():
            owner, offsets = routes.owners[number], array("Q", packed)
            if self._draining or not owner:
                offsets = array("Q", (it for it in offsets if not self._must_wait(it, slots[it - start], owner)))
            if owner and offsets:
                sent = self._send_and_hold(owner, run, offsets) if self._ready.has(owner) else 0
                if sent < len(offsets):
                    self._block(owner, offsets[sent:])
        self._slots.add_range(start, slots, self._pending_acks)
        return True

    def _dispatch_blocked(self, run: CachedRange, blocked: BitMap64, consumer: Consumer) -> bool:
        start = blocked.min()
        stop = min(run.end, self._redelivery_queue.min()) if self._redelivery_queue else run.end
        offsets, acks = blocked & BitMap64(range(start, stop)), self._cursor.acks
        if acked := acks.among(offsets):
            offsets.remove_range(acked.min(), stop)
        listed = offsets.to_array()[: consumer.permits]
        if acks.partial or self._redeliveries:
            listed = array("Q", takewhile(lambda it: it not in acks.partial and it not in self._redeliveries, listed))
        if not (sent := self._send_and_hold(consumer, run, listed)):
            return False
        stop = listed[sent - 1] + 1
        self._slots.add_range(start, run.entries.slots[start - run.start : stop - run.start], self._pending_acks)
        blocked.remove_range(start, stop)
        self._blocked_count -= sent
        self._note_unblocked(consumer)
        return True

    def _block(self, owner: Consumer, offsets: "array[int]") -> None:
        self._blocked.setdefault(owner, BitMap64()).update(offsets)
        self._blocked_count += len(offsets)
        if self._ready.has(owner):
            self._note_unblocked(owner)

    def _choose(self, offset: int, header: EntryHeader, next_in_turn: Consumer) -> Consumer | None:
        slot = self._chosen_slot = slot_of(ordering_key(header))
        if header.chunk_count > 1 and (taker := self._chunk_takers.get(header.chunk_uuid)):
            return taker  # It has the first chunks, and can let go of the key only once it has them all.
        owner = self.ranges.owner_of(slot)
        return None if self._must_wait(offset, slot, owner) else owner

    def _must_wait(self, offset: int, slot: int, owner: Consumer | None) -> bool:
        """Blocks the entry if its slot has no owner, or is still draining from another consumer."""
        draining = self._draining.get(slot)
        if owner and (not draining or draining[0] is owner or owner.options.allow_out_of_order):
            return False
        self._waiting.setdefault(slot, BitMap64()).add(offset)
        self._blocked_count += 1
        return True

    def _hold(self, consumer: Consumer, offset: int, header: EntryHeader, messages: int) -> None:
        super()._hold(consumer, offset, header, messages)
        self._slots.add(offset, self._chosen_slot, self._pending_acks)
        if header.chunk_count > 1 and self.ranges.owner_of(self._chosen_slot) is not consumer:
            self._note_draining(consumer, offset, self._chosen_slot)

    def _release(self, consumer: Consumer, offsets: BitMap64) -> None:
        super()._release(consumer, offsets)
        for offset in self._draining_slots.keys() & offsets if self._draining_slots else ():
            holder, count = self._draining.pop(slot := self._draining_slots.pop(offset))
            if count > 1:
                self._draining[slot] = (holder, count - 1)
            else:
                self._choose_again(self._waiting.pop(slot, None))

    def _find_draining(self) -> None:
        joined, self._joined = self._joined, {}
        if not self._pending_acks or self.consumers[0].options.allow_out_of_order:
            return
        has_moved = bytearray(SLOTS)
        for first, last in (each for consumer in joined for each in self.ranges.ranges_of(consumer)):
            has_moved[first : last + 1] = b"\1" * (last + 1 - first)
        slots = self._slots.find(has_moved, self._pending_acks)
        moved = BitMap64(slots.keys() - self._draining_slots.keys())
        for holder in self.consumers:
            for offset in moved & holder.unacked:
                self._note_draining(holder, offset, slots[offset])

    def _note_draining(self, holder: Consumer, offset: int, slot: int) -> None:
        self._draining_slots[offset] = slot
        self._draining[slot] = (holder, self._draining.get(slot, (holder, 0))[1] + 1)

    def _choose_all_again(self) -> None:
        self._choose_waiting_again()
        super()._choose_all_again()

    def _choose_waiting_again(self) -> None:
        for waiting in self._waiting.values():
            self._choose_again(waiting)
        self._waiting = {}
