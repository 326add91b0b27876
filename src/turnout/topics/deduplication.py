"""Remembers each producer's highest sequence id, so that a resent message is stored once.

The marks are saved with the cursor `pulsar.dedup`. Whatever the log holds after that cursor is read again on load.
"""

from collections.abc import Container
from typing import Final, Self

from turnout.log.cursor import Cursor
from turnout.log.topic_log import TopicLog
from turnout.protocol.entries import header_of
from turnout.protocol.pb.wire_pb2 import EntryHeader

CURSOR: Final = "pulsar.dedup"
_SNAPSHOT_ENTRIES: Final = 1000


def _completes_message(header: EntryHeader) -> bool:
    """A message's chunks share one sequence id, which counts as stored only with the last."""
    return header.chunk_id + 1 >= header.chunk_count


class Deduplication:
    def __init__(self, log: TopicLog, cursor: Cursor, connected: Container[str], capacity: int) -> None:
        self.cursor = cursor
        self._log = log
        self._connected = connected
        self._capacity = capacity
        self._stored = dict(cursor.numbers)
        """In the order of last use."""
        self._accepted = dict(cursor.numbers)
        """Stored or on the way. An accepted send never fails alone, so this needs no rolling back."""

    @classmethod
    async def load(cls, log: TopicLog, connected: Container[str], capacity: int) -> Self:
        """Returns with every stored entry counted, so the caller must not await before it starts to `note` more."""
        cursor = log.cursors.get(CURSOR) or await log.add_cursor(CURSOR, log.index.end, {})
        loaded, offset = cls(log, cursor, connected, capacity), cursor.acks.floor
        while offset < log.index.end:
            run = await log.read(offset)
            for entry in run.entries[offset - run.start :]:
                header = header_of(entry)
                loaded._note(header.producer_name, header)
            offset = run.end
        return loaded

    def last_sequence_id(self, producer: str) -> int:
        return self._accepted.get(producer, -1)

    def accept(self, producer: str, header: EntryHeader) -> bool:
        """False for a duplicate. A batch with any new message in it is accepted, so that none is lost."""
        highest = max(header.sequence_id, header.highest_sequence_id)
        if highest <= self._accepted.get(producer, -1):
            return False
        if _completes_message(header):
            self._accepted[producer] = highest
        return True

    def note_stored(self, producer: str, entries: list[bytes]) -> None:
        for entry in reversed(entries):
            if self._note(producer, header_of(entry)):
                break
        if self._log.index.end - self.cursor.acks.floor >= _SNAPSHOT_ENTRIES:
            self.snapshot()

    def snapshot(self) -> None:
        if self.cursor.acks.floor == self._log.index.end:
            return
        if (excess := len(self._stored) - self._capacity) > 0:
            for producer in [name for name in self._stored if name not in self._connected][:excess]:
                del self._stored[producer], self._accepted[producer]
        self.cursor.numbers = dict(self._stored)
        self.cursor.acks.add_range(0, self._log.index.end)
        self.cursor.changed()

    def _note(self, producer: str, header: EntryHeader) -> bool:
        if not _completes_message(header):
            return False
        highest = max(header.sequence_id, header.highest_sequence_id, self._stored.pop(producer, -1))
        self._stored[producer] = highest
        self._accepted[producer] = max(highest, self._accepted.get(producer, -1))
        return True
