"""The hash slots of the entries that a Key_Shared subscription's consumers hold. No I/O."""

from itertools import compress
from typing import Final

from pyroaring import BitMap64

_SPARE_ENTRIES: Final = 16_384
_RANGE_COST_ENTRIES: Final = 64
_SPARSE: Final = 32
"""A range is no longer worth keeping whole if fewer than one in this many of its entries are held."""


class HeldSlots:
    """They are needed only when a consumer joins. So they are kept as they came, in ranges, and an ack costs nothing.

    It may remember entries that are no longer held, and drops those whenever it has doubled in size.
    """

    def __init__(self) -> None:
        self._ranges: list[tuple[int, memoryview]] = []
        """Each one's first offset, and its slots. No key has the slot 0, which stands for an entry in `_single`."""
        self._single: dict[int, int] = {}
        self._cost = 0
        self._prune_at = _SPARE_ENTRIES

    def add_range(self, start: int, slots: memoryview, held: BitMap64) -> None:
        """Call it after the entries have been added to `held`."""
        self._ranges.append((start, memoryview(slots.tobytes()).cast("H")))
        self._grow(len(slots) + _RANGE_COST_ENTRIES, held)

    def add(self, offset: int, slot: int, held: BitMap64) -> None:
        self._single[offset] = slot
        self._grow(1, held)

    def find(self, is_wanted: bytearray, held: BitMap64) -> dict[int, int]:
        """The held offsets whose slots are marked in the table, each with its slot."""
        found = {offset: slot for offset, slot in self._single.items() if is_wanted[slot] and offset in held}
        for start, slots in self._ranges:
            if held.range_cardinality(start, stop := start + len(slots)):
                wanted = BitMap64(compress(range(start, stop), map(is_wanted.__getitem__, slots)))
                found.update((offset, slots[offset - start]) for offset in wanted & held if slots[offset - start])
        return found

    def _grow(self, cost: int, held: BitMap64) -> None:
        self._cost += cost
        if self._cost < self._prune_at:
            return
        self._single = {offset: slot for offset, slot in self._single.items() if offset in held}
        ranges, self._ranges = self._ranges, []
        for start, slots in ranges:
            count = held.range_cardinality(start, start + len(slots))
            if count * _SPARSE >= len(slots) + _RANGE_COST_ENTRIES:
                self._ranges.append((start, slots))
            elif count:
                left = held & BitMap64(range(start, start + len(slots)))
                self._single.update((offset, slots[offset - start]) for offset in left if slots[offset - start])
        self._cost = len(self._single) + sum(len(slots) + _RANGE_COST_ENTRIES for _, slots in self._ranges)
        self._prune_at = 2 * self._cost + _SPARE_ENTRIES
