"""The delayed entries of one subscription, by when they are due: Pulsar's `DelayedDeliveryTracker`. No I/O."""

import heapq
from array import array
from collections.abc import Iterator
from typing import Final

from pyroaring import BitMap64

from turnout.log.ack_state import AckState

_PACKED_AT: Final = 8192
_STEP: Final = 5000
"""The most entries that one call takes out, so that very many which fall due together do not hold up the loop."""

_Later = Iterator[tuple[int, int]]


class DelayedEntries:
    """An entry is delayed exactly while it is in `offsets`.

    Due times are kept in a heap. A full heap is sorted and packed into arrays of 16 bytes an entry, and the packed runs
    are merged as they fall due. The time of an entry that was acked meanwhile is dropped when its turn comes.
    """

    def __init__(self) -> None:
        self.offsets = BitMap64()
        self._recent: list[tuple[int, int]] = []
        self._packed: list[tuple[tuple[int, int], int, _Later]] = []
        """A heap of runs: each one's first due time and offset, its number, and the rest of it."""
        self._runs = 0

    def add(self, offset: int, due_ms: int) -> None:
        self.offsets.add(offset)
        heapq.heappush(self._recent, (due_ms, offset))
        if len(self._recent) >= _PACKED_AT:
            times, offsets = zip(*sorted(self._recent), strict=True)
            run, self._recent, self._runs = zip(array("q", times), array("q", offsets), strict=True), [], self._runs + 1
            heapq.heappush(self._packed, (next(run), self._runs, run))

    def drop_acked(self, acks: AckState) -> None:
        self.offsets.remove_range(0, acks.floor)
        self.offsets -= acks.above

    def next_due_ms(self) -> int | None:
        """Never later than the true time. It is earlier for a while after very many entries were acked at once."""
        if not self.offsets:
            self._recent, self._packed = [], []
        for _ in range(_STEP):
            if not (first := self._first()) or first[1] in self.offsets:
                break
            self._pop(first)
        return first[0] if first else None

    def take_due(self, now_ms: float) -> list[int]:
        due = []
        for _ in range(_STEP):
            if not (first := self._first()) or first[0] > now_ms:
                break
            self._pop(first)
            if first[1] in self.offsets:
                self.offsets.remove(first[1])
                due.append(first[1])
        return due

    def _first(self) -> tuple[int, int] | None:
        if self._packed and not (self._recent and self._recent[0] < self._packed[0][0]):
            return self._packed[0][0]
        return self._recent[0] if self._recent else None

    def _pop(self, first: tuple[int, int]) -> None:
        if self._recent and first is self._recent[0]:
            heapq.heappop(self._recent)
        elif following := next(self._packed[0][2], None):
            heapq.heapreplace(self._packed, (following, *self._packed[0][1:]))
        else:
            heapq.heappop(self._packed)
