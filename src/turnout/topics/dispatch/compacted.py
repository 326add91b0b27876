"""An ordered subscription whose consumer may ask for the compacted ledger in place of the log that it covers.

How far that reaches is fixed when the consumer starts. A later compaction could drop the tombstone of a key that the
consumer has already been sent, so what comes after that point is read from the log, which its cursor keeps.
"""

import asyncio
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from turnout.errors import TurnoutError
from turnout.log.compacted_cursor import (
    CompactedPage,
    CompactionCursor,
    compacted_read_position,
    set_compacted_read_position,
)
from turnout.log.compacted_format import CompactedEntry
from turnout.protocol import bit_sets
from turnout.protocol.entries import header_of
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.protocol.positions import Position
from turnout.topics.consumer import Consumer
from turnout.topics.dispatch.base import NO_WORDS
from turnout.topics.dispatch.single_active import SingleDispatcher


@dataclass(eq=False)
class _Replay:
    source: CompactionCursor
    next: Position
    horizon: int
    stop: Position
    page: CompactedPage | None = None
    waiting: deque[CompactedEntry] = field(default_factory=deque)
    is_reading: bool = False
    is_over: bool = False
    held: dict[Position, None] = field(default_factory=dict)
    """Trimmed entries that were sent and are not acked, in order."""
    passed: list[tuple[int, int]] = field(default_factory=list)
    """Runs of the log that compaction dropped. They count as acked once the consumer acks anything."""
    has_acked: bool = False


class CompactedDispatcher(SingleDispatcher):
    _replay: _Replay | None = None

    @property
    def horizon(self) -> int | None:
        return self._replay.horizon if self._replay else None

    @property
    def has_unread_compacted(self) -> bool:
        if not (replay := self._replay):
            return False
        return bool(replay.held) or (not replay.is_over and replay.next < self._log.index.first)

    def acked_trimmed(self, position: Position, cumulative: bool) -> None:
        if replay := self._replay:
            replay.held.pop(position, None)
            while cumulative and replay.held and (first := next(iter(replay.held))) < position:
                del replay.held[first]
            if self._cursor.durable and compacted_read_position(self._cursor):
                set_compacted_read_position(self._cursor, next(iter(replay.held), replay.next))
            self.acked(())

    def acked(self, offsets: Iterable[int] | None) -> None:
        if replay := self._replay:
            replay.has_acked = True
            self._ack_passed(replay)

    def _rewind(self) -> None:
        super()._rewind()
        self._replay, source, index = None, self._log.compaction, self._log.index
        if self.active and self.active.options.read_compacted and source and source.ledger:
            compacted_at, horizon = compacted_read_position(self._cursor), source.acks.floor
            start = compacted_at if compacted_at and compacted_at < index.first else index.position(self.next_offset)
            self._replay = _Replay(source, start, horizon, stop := index.position(horizon), is_over=start >= stop)

    def _dispatch(self) -> None:
        if not (replay := self._replay) or replay.is_over:
            super()._dispatch()
        elif replay.source is not self._log.compaction:  # It was deleted, so the log is all that there is.
            self._replay = None
            self.wake()
        elif self.active and self.active.is_ready:
            if replay.waiting:
                self._send_waiting(replay, self.active)
            elif replay.page and not replay.page.kept:
                self._end(replay)
            elif not replay.is_reading:
                replay.is_reading = True
                self._reads.spawn(self._turn_page(replay))

    def _send_waiting(self, replay: _Replay, consumer: Consumer) -> None:
        parts: list[bytes] = []
        messages = size = 0
        while replay.waiting and messages < min(consumer.permits, self._room_messages) and size < self._room_bytes:
            position, entry = replay.waiting.popleft()
            if position >= replay.stop:
                self._end(replay)
                break
            replay.next = Position(position.ledger, position.entry + 1)
            if not consumer.wants(header := header_of(entry)):
                continue
            if (offset := self._log.index.offset(*position)) is not None:
                self._pass_to(replay, offset)
                self.next_offset = max(self.next_offset, offset + 1)
                if offset in self._cursor.acks:
                    continue
            elif self._cursor.durable:
                replay.held[position] = None
            count, words = self._due_part(offset, header)
            parts += (consumer.encoder.prefix(*position, len(entry), 0, words), entry)
            messages, size = messages + count, size + len(entry)
            if header.chunk_count > 1 and self._ends_dispatch(header):
                break
        consumer.permits -= messages
        self._send(consumer, parts, messages, size)
        self._ack_passed(replay)
        self.wake()

    def _due_part(self, offset: int | None, header: EntryHeader) -> tuple[int, Sequence[int]]:
        if offset is not None and offset in self._cursor.acks.partial:
            return self._unacked_part(offset, header.batch_size)
        # C++ and Python hand a batch's blanks to the application unless they are marked as acked. But then they
        # never ack that batch as a whole, which only a reader can do without.
        if header.kept_indexes and not self._cursor.durable:
            due = {index for index in header.kept_indexes if 0 <= index < min(header.batch_size, 2**20)}
            return len(due), bit_sets.to_words(sum(1 << index for index in due))
        return header.batch_size, NO_WORDS

    def _pass_to(self, replay: _Replay, offset: int) -> None:
        if self.next_offset < offset:
            replay.passed.append((self.next_offset, offset))
            self.next_offset = offset

    def _end(self, replay: _Replay) -> None:
        replay.is_over, replay.page = True, None
        replay.waiting.clear()
        self._pass_to(replay, replay.horizon)
        self._ack_passed(replay)
        self.wake()

    def _ack_passed(self, replay: _Replay) -> None:
        if replay.has_acked and replay.passed:
            for start, stop in replay.passed:
                self._cursor.acks.add_range(start, stop)
            replay.passed.clear()
            self._cursor.changed()

    async def _turn_page(self, replay: _Replay) -> None:
        try:
            replay.page = await replay.source.page(replay.next, replay.page)
            replay.waiting.extend(replay.page.kept)
            self.read_failure = None
        except TurnoutError as error:
            await asyncio.sleep(self._note_read_failure(error))
        replay.is_reading = False
        self.wake()
