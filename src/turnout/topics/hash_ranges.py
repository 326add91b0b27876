"""Which consumer of a Key_Shared subscription owns which key hashes. No I/O."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import Final, Generic, NamedTuple, TypeVar

import mmh3

from turnout.model.errors import BadHashRanges

SLOTS: Final = 65536
Owner = TypeVar("Owner")


def slot_of(key: bytes) -> int:
    """As Pulsar computes it, since sticky consumers name their ranges by it."""
    return mmh3.hash(key, 0) & 0x7FFFFFFF & (SLOTS - 1)


class _Range(NamedTuple, Generic[Owner]):
    first: int
    last: int
    owner: Owner


class HashRanges(Generic[Owner]):
    def __init__(self) -> None:
        self._ranges: list[_Range[Owner]] = []
        self._firsts: list[int] = []

    def owner_of(self, slot: int) -> Owner | None:
        at = bisect_right(self._firsts, slot) - 1
        return self._ranges[at].owner if at >= 0 and slot <= self._ranges[at].last else None

    def ranges_of(self, owner: Owner) -> list[tuple[int, int]]:
        return [(first, last) for first, last, each in self._ranges if each == owner]

    def claim(self, owner: Owner, ranges: Sequence[tuple[int, int]]) -> None:
        if not ranges or not all(0 <= first <= last < SLOTS for first, last in ranges):
            raise BadHashRanges(f"a sticky consumer needs hash ranges, each rising and within 0 to {SLOTS - 1}")
        merged = sorted([*self._ranges, *(_Range(first, last, owner) for first, last in ranges)], key=lambda r: r.first)
        for before, after in pairwise(merged):
            if after.first <= before.last:
                raise BadHashRanges(f"hash range {after.first}-{after.last} overlaps {before.first}-{before.last}")
        self._set(merged)

    def release(self, owner: Owner) -> None:
        self._set([each for each in self._ranges if each.owner != owner])

    def rebalance(self, owners: Sequence[Owner]) -> None:
        """Gives each owner an equal share, and moves no slot that need not move."""
        if not owners:
            self._set([])
            return
        room = {owner: SLOTS // len(owners) + (at < SLOTS % len(owners)) for at, owner in enumerate(owners)}
        kept: list[_Range[Owner]] = []
        free = [] if self._ranges else [(0, SLOTS - 1)]
        for first, last, owner in self._ranges:
            if size := min(last - first + 1, room.get(owner, 0)):
                kept.append(_Range(first, first + size - 1, owner))
                room[owner] -= size
            if first + size <= last:
                free.append((first + size, last))
        for owner, wanted in room.items():
            while wanted:
                first, last = free.pop()
                size = min(wanted, last - first + 1)
                kept.append(_Range(last - size + 1, last, owner))
                wanted -= size
                if last - size >= first:
                    free.append((first, last - size))
        joined: list[_Range[Owner]] = []
        for each in sorted(kept, key=lambda r: r.first):
            joins = joined and joined[-1].owner == each.owner
            joined.append(_Range(joined.pop().first, each.last, each.owner) if joins else each)
        self._set(joined)

    def _set(self, ranges: list[_Range[Owner]]) -> None:
        self._ranges, self._firsts = ranges, [each.first for each in ranges]
