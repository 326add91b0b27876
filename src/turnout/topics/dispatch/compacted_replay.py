"""How far a consumer with `readCompacted` has got in the compacted ledger, which it reads in place of the log.

How far that reaches is fixed when the consumer starts. A later compaction could drop the tombstone of a key that the
consumer has already been sent, so what comes after that point is read from the log, which its cursor keeps.
"""

from collections import deque

from turnout.log.compacted_format import CompactedEntry
from turnout.log.compaction_cursor import (
    CompactedPage,
    CompactionCursor,
    compacted_read_position,
    set_compacted_read_position,
)
from turnout.log.cursor import Cursor
from turnout.log.offset_index import LedgerIndex
from turnout.protocol.positions import Position


class CompactedReplay:
    """The entries of the compacted ledger from one cursor's position up to the compaction horizon.

    Pulsar reads them through `CompactedTopic`. Entries that compaction dropped are never sent, so no ack comes for
    them. The replay acks them itself, but only after the consumer has acked something.
    """

    def __init__(self, source: CompactionCursor, cursor: Cursor, index: LedgerIndex, offset: int) -> None:
        compacted_at = compacted_read_position(cursor)
        self.source = source
        self.next = compacted_at if compacted_at and compacted_at < index.first else index.position(offset)
        self.horizon = source.acks.floor
        self.stop = index.position(self.horizon)
        self.is_over = self.next >= self.stop
        self.is_reading = False
        self.waiting: deque[CompactedEntry] = deque()
        """Read, and not yet sent."""
        self.unacked: dict[Position, None] = {}
        """Entries that the log has trimmed, and that were sent and are not acked, in order."""
        self._cursor = cursor
        self._index = index
        self._page: CompactedPage | None = None
        self._dropped: list[tuple[int, int]] = []
        """Ranges of the log that compaction dropped, and that are not acked yet."""
        self._has_acked = False

    @property
    def has_unread(self) -> bool:
        return bool(self.unacked) or (not self.is_over and self.next < self._index.first)

    @property
    def has_read_all(self) -> bool:
        return self._page is not None and not self._page.kept

    async def read_page(self) -> None:
        self._page = await self.source.page(self.next, self._page)
        self.waiting.extend(self._page.kept)

    def pass_over(self, start: int, stop: int) -> int:
        """Notes that compaction kept nothing between two offsets of the log. Returns the later one."""
        if start < stop:
            self._dropped.append((start, stop))
        return max(start, stop)

    def end(self, offset: int) -> int:
        """Takes the dispatcher's next offset, and returns the one from which it reads the log."""
        self.is_over, self._page = True, None
        self.waiting.clear()
        return self.pass_over(offset, self.horizon)

    def acked_trimmed(self, position: Position, cumulative: bool) -> None:
        self.unacked.pop(position, None)
        while cumulative and self.unacked and (first := next(iter(self.unacked))) < position:
            del self.unacked[first]
        if self._cursor.durable and compacted_read_position(self._cursor):
            set_compacted_read_position(self._cursor, next(iter(self.unacked), self.next))
        self.acked()

    def acked(self) -> None:
        self._has_acked = True
        self.ack_dropped()

    def ack_dropped(self) -> None:
        if self._has_acked and self._dropped:
            for start, stop in self._dropped:
                self._cursor.acks.add_range(start, stop)
            self._dropped.clear()
            self._cursor.changed()
