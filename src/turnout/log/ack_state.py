"""What a cursor has acked, by offset. No I/O."""

from collections.abc import Iterator
from itertools import islice

from pyroaring import BitMap64


class AckState:
    """A set of acked offsets: everything below a floor, a bitmap above it, and batches that are acked in part.

    The floor itself is never acked, since it rises past every acked offset that it meets. An offset is in at most one
    of `above` and `partial`.
    """

    def __init__(self, floor: int) -> None:
        self.floor = floor
        """The first offset that is not acked. Pulsar's mark-delete position is the entry before it."""
        self.above = BitMap64()
        """Acked offsets, all of them above the floor: Pulsar's `individualDeletedMessages`."""
        self.partial: dict[int, int] = {}
        """For a batch that is acked in part: a set bit for each of its messages that is not, as in an `ack_set`."""
        self._changed = BitMap64()
        """The offsets above the floor, and of partly acked batches, that have changed since `take_changes`."""
        self.mark_in_gap: tuple[int, int] | None = None
        """The last acked position, if that is inside the gap at which the floor waits."""

    def __contains__(self, offset: int) -> bool:
        return offset < self.floor or offset in self.above

    def add(self, offset: int) -> None:
        if self.partial:
            self.partial.pop(offset, None)
        if offset == self.floor:
            self._raise_floor(offset + 1)
        elif offset > self.floor:
            self.above.add(offset)
            self._changed.add(offset)

    def add_range(self, start: int, stop: int) -> None:
        if stop <= max(start, self.floor):
            return
        if self.partial:
            self.partial = {offset: bits for offset, bits in self.partial.items() if not start <= offset < stop}
        if start <= self.floor:
            self._raise_floor(stop)
        else:
            self.above.add_range(start, stop)
            self._changed.add_range(start, stop)

    def add_many(self, offsets: BitMap64) -> None:
        """There must be at least one."""
        if self.partial:
            for offset in offsets:
                self.partial.pop(offset, None)
        lowest, stop = offsets.min(), offsets.max() + 1
        if lowest <= self.floor < stop and len(offsets) == stop - lowest:
            self._raise_floor(stop)
            return
        self.above |= offsets
        self._changed |= offsets
        if lowest <= self.floor:
            self.above.remove_range(lowest, self.floor)
            self._changed.remove_range(lowest, self.floor)
            self._raise_floor(self.floor)

    def add_all(self, offsets: BitMap64) -> None:
        """For a cursor that is being loaded, and has no partly acked batch yet."""
        self.above |= offsets
        self.above.remove_range(0, self.floor)
        self._raise_floor(self.floor)

    def add_part(self, offset: int, unacked_bits: int) -> None:
        if offset not in self:
            self.partial[offset] = self.partial.get(offset, unacked_bits) & unacked_bits
            self._changed.add(offset)
            if not self.partial[offset]:
                self.add(offset)

    def take_changes(self) -> "AckState":
        """The floor, and what has been acked above it since the last call. Its cost does not grow with the holes."""
        changes, changed, self._changed = AckState(self.floor), self._changed, BitMap64()
        changes.above, changes.mark_in_gap = changed & self.above, self.mark_in_gap
        if self.partial:
            changes.partial = {each: self.partial[each] for each in changed - changes.above if each in self.partial}
        return changes

    def copy(self) -> "AckState":
        copied = AckState(self.floor)
        copied.above, copied.partial, copied.mark_in_gap = self.above.copy(), dict(self.partial), self.mark_in_gap
        return copied

    def has_more_parts_than(self, count: int) -> bool:
        """Whether its acked runs above the floor, and its partly acked batches, are more than that together."""
        if (room := count - len(self.partial)) < 0:
            return True
        return len(self.above) > room and next(islice(self.ranges(), room, None), None) is not None

    def next_unacked(self, offset: int) -> int:
        """The first offset at or after this one that is not acked."""
        offset = max(offset, self.floor)
        if offset not in self.above:
            return offset
        step = 1
        while self.above.contains_range(offset, offset + step):
            offset, step = offset + step, step * 2
        while step := step // 2:
            if self.above.contains_range(offset, offset + step):
                offset += step
        return offset

    def among(self, offsets: BitMap64) -> BitMap64:
        """Those of the offsets that are acked."""
        unacked = offsets - self.above
        unacked.remove_range(0, self.floor)
        return offsets - unacked

    def next_acked(self, offset: int, stop: int) -> int:
        """The first offset from an unacked one on that is acked, or `stop` if none before that is."""
        return min(stop, self.above.next_set_bit(offset)) if self.above and offset <= self.above.max() else stop

    def last_unacked(self, end: int) -> int | None:
        """The last offset before `end` that is not acked."""
        low, high = self.floor, end - 1
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (low, middle - 1) if self.above.contains_range(middle, end) else (middle, high)
        return low if low < end else None

    def ranges(self) -> Iterator[tuple[int, int]]:
        """The acked runs above the floor, each as start and stop."""
        stop, last = self.floor, self.above.max() if self.above else -1
        while stop <= last:
            start = self.above.next_set_bit(stop)
            stop = self.next_unacked(start)
            yield start, stop

    def backlog(self, end: int) -> int:
        return end - self.floor - len(self.above)

    def _raise_floor(self, to: int) -> None:
        before, self.floor = self.floor, to
        if self.above:
            self.floor = self.next_unacked(to)
            self.above.remove_range(before, self.floor)
        if self._changed:
            self._changed.remove_range(before, self.floor)
