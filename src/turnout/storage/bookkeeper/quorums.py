"""The arithmetic of quorums. A slot is a place in the ensemble, whichever bookie has it.

A set of entries is the id of a first entry and a bitmap, in which bit n stands for the nth entry from there.
"""

from collections.abc import Set

from turnout.storage.ledger_storage import Quorum


def write_set(entry_id: int, quorum: Quorum) -> list[int]:
    return [(entry_id + offset) % quorum.ensemble for offset in range(quorum.write)]


def takes(slot: int, entry_id: int, quorum: Quorum) -> bool:
    return (slot - entry_id) % quorum.ensemble < quorum.write


def stripe(slot: int, first: int, count: int, quorum: Quorum) -> int:
    """The bitmap of those that a slot takes, of `count` entries from `first` on."""
    bitmap = sum(takes(slot, first + at, quorum) << at for at in range(quorum.ensemble))
    period = quorum.ensemble
    while period < count:
        bitmap, period = bitmap | bitmap << period, 2 * period
    return bitmap & (1 << count) - 1


def coverage(quorum: Quorum) -> int:
    """With this many of an entry's bookies fenced or without it, the rest cannot make up an ack quorum."""
    return quorum.write - quorum.ack + 1


def is_fenced(fenced_slots: Set[int], quorum: Quorum) -> bool:
    """Whether no further entry can be confirmed."""
    return all(
        len(fenced_slots & set(write_set(entry_id, quorum))) >= coverage(quorum) for entry_id in range(quorum.ensemble)
    )


class AckSet:
    """Which entries that are not yet confirmed each slot has stored. BookKeeper has one `AckSet` for each entry."""

    def __init__(self, slots: int, needed: int, confirmed: int) -> None:
        self._needed = needed
        self._first = confirmed + 1
        """Never falls. Every entry before it is on `needed` of the bookies that its segment names."""
        self._stored = [0] * slots
        """For each slot, a bitmap that starts at `_first`."""

    def note(self, slot: int, first: int, bitmap: int) -> None:
        ahead = first - self._first
        self._stored[slot] |= bitmap << ahead if ahead >= 0 else bitmap >> -ahead

    def forget(self, slot: int) -> None:
        """The slot has a new bookie, which holds none of the unconfirmed entries."""
        self._stored[slot] = 0

    def last_confirmable(self) -> int:
        """The last entry up to which each is on enough bookies."""
        on_at_least = [-1] + [0] * self._needed
        for bitmap in self._stored:
            for count in range(self._needed, 0, -1):
                on_at_least[count] |= on_at_least[count - 1] & bitmap
        enough = on_at_least[-1]
        return self._first - 1 + (enough & ~(enough + 1)).bit_length()

    def confirm(self, last: int) -> None:
        """Forgets the entries up to `last`, which must not be past `last_confirmable`."""
        if (count := last + 1 - self._first) > 0:
            self._first, self._stored = last + 1, [bitmap >> count for bitmap in self._stored]
