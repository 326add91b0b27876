"""Positions and offsets. No I/O.

Clients and stored records name an entry by position: a ledger id and an entry id. In memory an entry has
an offset, its number in the whole log. Offsets have no gaps, so a backlog is a subtraction and a cursor is a
number and a bitmap. They hold only while the log is loaded, and are never stored or shown.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Final

from turnout.model.ledger_address import LedgerAddress, LedgerCopies
from turnout.protocol.positions import Position

_ID: Final = attrgetter("id")
_BASE: Final = attrgetter("base")


@dataclass(slots=True)
class Ledger:
    """One ledger of a loaded log: Pulsar's `LedgerInfo`, with its addresses and its place among the offsets."""

    id: int
    copies: LedgerCopies
    entries: int = 0
    """Confirmed entries. Storage may hold more, from appends that failed; this count outranks it."""
    size_bytes: int = 0
    sealed_at_ms: int = 0
    base: int = 0
    """The offset of entry 0."""
    readable_at: LedgerAddress | None = None
    """The copy that is known to be sealed, or to be written by this process."""
    is_gap: bool = False
    """Whether its end is unknown. `ledger_list` says how that comes about."""
    log_id: str = ""
    """The identity under which other regions know its entries, if that is not the log's own."""
    bytes_before: int = field(default=0, compare=False)
    """The sizes of the ledgers before it, added up as `base` adds up their entries."""
    messages: int = field(default=0, compare=False)
    """In its entries, where a batch holds many. 0 if they were not counted: Pulsar wrote it, or its writer died."""
    messages_before: int = field(default=0, compare=False)
    uncounted_before: int = field(default=0, compare=False)
    """The entries of those ledgers before it whose messages were not counted."""

    @property
    def end(self) -> int:
        return self.base + self.entries

    @property
    def messages_through(self) -> int:
        return self.messages_before + self.messages

    @property
    def uncounted_through(self) -> int:
        return self.uncounted_before + (0 if self.messages else self.entries)


class LedgerIndex:
    """Only the last ledger may be empty or grow."""

    def __init__(self) -> None:
        self.ledgers: list[Ledger] = []
        self.by_id: dict[int, Ledger] = {}
        self.trimmed_through: Position | None = None

    @property
    def start(self) -> int:
        return self.ledgers[0].base

    @property
    def first(self) -> Position:
        return Position(self.ledgers[0].id, 0)

    @property
    def end(self) -> int:
        return self.ledgers[-1].end

    @property
    def size_bytes(self) -> int:
        return self._end_bytes - self.ledgers[0].bytes_before if self.ledgers else 0

    @property
    def _end_bytes(self) -> int:
        return self.ledgers[-1].bytes_before + self.ledgers[-1].size_bytes

    def append(self, ledger: Ledger) -> None:
        if self.ledgers:
            ledger.base, ledger.bytes_before = self.end, self._end_bytes
            last = self.ledgers[-1]
            ledger.messages_before, ledger.uncounted_before = last.messages_through, last.uncounted_through
            if not self.ledgers[-1].entries:
                del self.by_id[self.ledgers.pop().id]
        self.ledgers.append(ledger)
        self.by_id[ledger.id] = ledger

    def drop_first(self, count: int) -> None:
        for ledger in self.ledgers[:count]:
            del self.by_id[ledger.id]
            self.trimmed_through = Position(ledger.id, ledger.entries - 1)
        del self.ledgers[:count]

    def ledger_at(self, offset: int) -> Ledger:
        return self.ledgers[max(0, bisect_right(self.ledgers, offset, key=_BASE) - 1)]

    def position(self, offset: int) -> Position:
        """Of an entry, or of the next one to come. Just before the start, the entry id is -1."""
        ledger = self.ledger_at(offset)
        return Position(ledger.id, max(-1, offset - ledger.base))

    def offset(self, ledger_id: int, entry: int) -> int | None:
        """None if the log has no such entry."""
        ledger = self.by_id.get(ledger_id)
        return ledger.base + entry if ledger and 0 <= entry < ledger.entries and not ledger.is_gap else None

    def offset_from(self, ledger_id: int, entry: int) -> int:
        """The offset of the first entry at or after any position, real or not."""
        at = bisect_left(self.ledgers, ledger_id, key=_ID)
        if at == len(self.ledgers):
            return self.end
        ledger = self.ledgers[at]
        is_inside = ledger.id == ledger_id and not ledger.is_gap
        return ledger.base + (min(max(entry, 0), ledger.entries) if is_inside else 0)

    def bytes_from(self, offset: int) -> int:
        """An estimate, which takes the entries of a ledger to be of one size."""
        if not self.ledgers or offset >= (ledger := self.ledger_at(offset)).end or not ledger.entries:
            return 0
        inside = ledger.size_bytes * (ledger.end - max(offset, ledger.base)) // ledger.entries
        return inside + self._end_bytes - ledger.bytes_before - ledger.size_bytes
