"""Which consumer owns which key hashes: by consistent hashing, or by the ranges that consumers claim. No I/O."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import count, pairwise
from typing import Final, Generic, TypeVar

from pyroaring import BitMap

from turnout.errors import BadHashRanges
from turnout.protocol.entries import SLOTS, slot_of

POINTS_PER_OWNER: Final = 100
Owner = TypeVar("Owner")
Range = tuple[int, int]
"""The first slot and the last."""


def slots_in(ranges: Sequence[Range]) -> BitMap:
    if not ranges or not all(0 <= first <= last < SLOTS for first, last in ranges):
        raise BadHashRanges(
            f"a sticky consumer needs hash ranges, each with its start at or below its end, and within 0 to {SLOTS - 1}"
        )
    slots = BitMap()
    for first, last in ranges:
        slots.add_range(first, last + 1)
    return slots


class HashRing(Generic[Owner]):
    """Consistent hashing: each owner has points on a ring, and a slot belongs to the first point at or after it.

    An owner that comes takes slots only for itself, and one that goes gives up only its own. Points follow from the
    owner's name, so a consumer that reconnects gets its keys back. A point that two owners have serves the earlier one.
    """

    def __init__(self) -> None:
        self._points = BitMap()
        self._owners: dict[int, list[Owner]] = {}
        """By point."""
        self._members: dict[Owner, tuple[str, BitMap]] = {}
        """Each owner's unique name and points."""
        self._names: set[str] = set()

    def owner_of(self, slot: int) -> Owner | None:
        if not self._owners:
            return None
        return self._owners[self._points.next_set_bit(slot if slot <= self._points.max() else 0)][0]

    def table(self) -> list[tuple[int, Owner | None]]:
        """All slots in ranges, rising: each range's last slot, and its owner."""
        table: list[tuple[int, Owner | None]] = [(point, self._owners[point][0]) for point in self._points]
        return [*table, (SLOTS - 1, self.owner_of(SLOTS - 1))]

    def ranges_of(self, owner: Owner) -> list[Range]:
        ranges, points = [], self._points
        for point in self._members[owner][1]:
            if self._owners[point][0] == owner:
                below = points.rank(point) - 1
                ranges.append((points[below - 1] + 1 if below else 0, point))
        if self._owners[points.min()][0] == owner and points.max() < SLOTS - 1:
            ranges.append((points.max() + 1, SLOTS - 1))
        return ranges

    def add(self, owner: Owner, name: str) -> None:
        unique = next(each for number in count() if (each := f"{name}\0{number}") not in self._names)
        points = BitMap(slot_of(f"{unique}\0{number}".encode()) for number in range(POINTS_PER_OWNER))
        self._names.add(unique)
        self._members[owner] = (unique, points)
        self._points |= points
        for point in points:
            self._owners.setdefault(point, []).append(owner)

    def remove(self, owner: Owner) -> None:
        unique, points = self._members.pop(owner)
        self._names.remove(unique)
        for point in points:
            self._owners[point].remove(owner)
            if not self._owners[point]:
                del self._owners[point]
                self._points.remove(point)


class HashRanges(Generic[Owner]):
    """The ranges that sticky consumers have claimed. None overlaps another, and a slot may have no owner."""

    def __init__(self) -> None:
        self._firsts: list[int] = []
        self._by_first: dict[int, tuple[int, Owner]] = {}
        self._by_owner: dict[Owner, list[Range]] = {}

    def owner_of(self, slot: int) -> Owner | None:
        if not (at := bisect_right(self._firsts, slot)):
            return None
        last, owner = self._by_first[self._firsts[at - 1]]
        return owner if slot <= last else None

    def table(self) -> list[tuple[int, Owner | None]]:
        """As that of a `HashRing`."""
        lasts = {SLOTS - 1, *(first - 1 for first in self._firsts if first), *(it[0] for it in self._by_first.values())}
        return [(last, self.owner_of(last)) for last in sorted(lasts)]

    def ranges_of(self, owner: Owner) -> list[Range]:
        return self._by_owner[owner]

    def claim(self, owner: Owner, ranges: Sequence[Range]) -> None:
        slots_in(ranges := sorted(ranges))
        for earlier, later in pairwise(ranges):
            _check_apart(earlier, later)
        for claimed in ranges:
            if at := bisect_right(self._firsts, claimed[1]):
                _check_apart((first := self._firsts[at - 1], self._by_first[first][0]), claimed)
        self._by_owner[owner] = ranges
        self._by_first.update((first, (last, owner)) for first, last in ranges)
        self._firsts = sorted(self._by_first)

    def remove(self, owner: Owner) -> None:
        for first, _ in self._by_owner.pop(owner):
            del self._by_first[first]
        self._firsts = sorted(self._by_first)


def _check_apart(one: Range, other: Range) -> None:
    if one[0] <= other[1] and other[0] <= one[1]:
        raise BadHashRanges(f"hash range {other[0]}-{other[1]} overlaps {one[0]}-{one[1]}")
