"""Key_Shared subscriptions: a key's messages are with one consumer at a time, in order.

When a key moves to another consumer, its next messages wait until the former one has acked, or given back,
all that it holds of that key. Other keys flow on.
"""

from pyroaring import BitMap64

from turnout.errors import ConsumerBusy
from turnout.log.cursor import Cursor
from turnout.log.topic_log import TopicLog
from turnout.protocol.entries import ordering_key
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.runtime.rates import Meter
from turnout.topics.consumer import Consumer
from turnout.topics.dispatch.hash_ranges import HashRanges, HashRing, slot_of
from turnout.topics.dispatch.shared import SharedDispatcher


class KeySharedDispatcher(SharedDispatcher):
    """Pulsar's `PersistentStickyKeyDispatcherMultipleConsumers`.

    Keys are hashed into slots. Unless out-of-order delivery is allowed, all unacked entries of a slot are with one
    consumer, which is what Pulsar's `DrainingHashesTracker` ensures.
    """

    def __init__(self, topic_log: TopicLog, cursor: Cursor, meter: Meter, redeliveries: dict[int, int]) -> None:
        super().__init__(topic_log, cursor, meter, redeliveries)
        self._ring: HashRing[Consumer] = HashRing()
        self._claims: HashRanges[Consumer] = HashRanges()
        self.ranges: HashRing[Consumer] | HashRanges[Consumer] = self._ring
        """Whichever of the two its consumers have asked for."""
        self._slots: dict[int, int] = {}
        """The slot of each entry that a consumer holds."""
        self._held: dict[int, tuple[Consumer, int]] = {}
        """For each slot with unacked entries: who holds them, and how many."""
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
        self._choose_all_again()

    def remove(self, consumer: Consumer) -> None:
        self.ranges.remove(consumer)
        self._choose_waiting_again()  # A slot may have gone back to the consumer that it was draining from.
        super().remove(consumer)

    def _choose(self, offset: int, header: EntryHeader, next_in_turn: Consumer) -> Consumer | None:
        slot = self._chosen_slot = slot_of(ordering_key(header))
        if header.chunk_count > 1 and (taker := self._chunk_takers.get(header.chunk_uuid)):
            return taker  # It has the first chunks, and can let go of the key only once it has them all.
        owner, held = self.ranges.owner_of(slot), self._held.get(slot)
        if owner and (not held or held[0] is owner or owner.options.allow_out_of_order):
            return owner
        self._waiting.setdefault(slot, BitMap64()).add(offset)
        return None

    def _hold(self, consumer: Consumer, offset: int, header: EntryHeader, messages: int) -> None:
        super()._hold(consumer, offset, header, messages)
        slot = self._slots[offset] = self._chosen_slot
        held = self._held.get(slot)
        self._held[slot] = (consumer, held[1] + 1 if held else 1)

    def _release(self, consumer: Consumer, offsets: list[int]) -> None:
        super()._release(consumer, offsets)
        for slot in map(self._slots.pop, offsets):
            holder, count = self._held.pop(slot)
            if count > 1:
                self._held[slot] = (holder, count - 1)
            elif self._waiting:
                self._choose_again(self._waiting.pop(slot, None))

    def _choose_all_again(self) -> None:
        self._choose_waiting_again()
        super()._choose_all_again()

    def _choose_waiting_again(self) -> None:
        for waiting in self._waiting.values():
            self._choose_again(waiting)
        self._waiting = {}
