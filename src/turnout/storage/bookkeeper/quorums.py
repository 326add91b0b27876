"""The arithmetic of quorums. A slot is a place in the ensemble, whichever bookie has it."""

from collections.abc import Set

from turnout.storage.ledger_storage import Quorum


def write_set(entry_id: int, quorum: Quorum) -> list[int]:
    return [(entry_id + offset) % quorum.ensemble for offset in range(quorum.write)]


def takes(slot: int, entry_id: int, quorum: Quorum) -> bool:
    return (slot - entry_id) % quorum.ensemble < quorum.write


def coverage(quorum: Quorum) -> int:
    """With this many of an entry's bookies fenced or without it, the rest cannot make up an ack quorum."""
    return quorum.write - quorum.ack + 1


def is_fenced(fenced_slots: Set[int], quorum: Quorum) -> bool:
    """Whether no further entry can be confirmed."""
    return all(
        len(fenced_slots & set(write_set(entry_id, quorum))) >= coverage(quorum) for entry_id in range(quorum.ensemble)
    )


class AckSet:
    """Which slots have stored each entry that is not yet confirmed. BookKeeper has one `AckSet` for each entry."""

    def __init__(self, needed: int, confirmed: int) -> None:
        self._needed = needed
        self.confirmed = confirmed
        """Never falls. Every entry up to it is on `needed` of the bookies that its segment names."""
        self._slots: dict[int, int] = {}
        """A bit for each slot."""
        self._counted = confirmed
        """Entries up to here have enough, unless a slot is forgotten."""

    def note(self, slot: int, entry_id: int) -> None:
        if entry_id > self.confirmed:
            self._slots[entry_id] = self._slots.get(entry_id, 0) | 1 << slot

    def forget(self, slot: int) -> None:
        """The slot has a new bookie, which holds none of the unconfirmed entries."""
        self._slots = {entry_id: slots & ~(1 << slot) for entry_id, slots in self._slots.items()}
        self._counted = self.confirmed

    def confirm(self, last: int) -> bool:
        """Confirms every entry up to `last`, or none."""
        for entry_id in range(self._counted + 1, last + 1):
            if self._slots.get(entry_id, 0).bit_count() < self._needed:
                self._counted = entry_id - 1
                return False
        for entry_id in range(self.confirmed + 1, last + 1):
            del self._slots[entry_id]
        self.confirmed = max(self.confirmed, last)
        self._counted = max(self._counted, last)
        return True
