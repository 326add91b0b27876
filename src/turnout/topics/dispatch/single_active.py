"""Exclusive and Failover subscriptions, and readers: one consumer gets everything, in order."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Final

from pyroaring import BitMap64

from turnout.errors import ConsumerBusy, TurnoutError
from turnout.kernels.rows import CHUNK, MARKER, UNREAD
from turnout.log.cache import CachedRange
from turnout.protocol import bit_sets
from turnout.protocol.entries import header_of
from turnout.protocol.frames import encode
from turnout.protocol.pb.wire_pb2 import ActiveChange, EntryHeader
from turnout.protocol.positions import Position
from turnout.topics.consumer import Consumer, SubscriptionType
from turnout.topics.dispatch.base import ENTRIES_PER_TURN, NO_WORDS, Dispatcher, first_among
from turnout.topics.dispatch.compacted_replay import CompactedReplay

_UNUSUAL: Final = MARKER | CHUNK | UNREAD
_KNOWS_ACTIVE: Final = 12
"""The first version of the protocol in which a consumer is told whether it is the active one."""


class SingleActiveDispatcher(Dispatcher):
    """Pulsar's `PersistentDispatcherSingleActiveConsumer`.

    Only the active consumer is sent entries, and in the log's order. When it changes, or asks for redelivery, dispatch
    starts again at the first unacked entry. If it has set `readCompacted`, a `CompactedReplay` comes before the log.
    """

    active: Consumer | None = None
    replay: CompactedReplay | None = None
    _begun: frozenset[str] = frozenset()
    """The producers of messages that the consumer has some chunks of."""

    @property
    def is_mid_message(self) -> bool:
        return bool(self._begun) and self.next_offset < self._log.index.end

    @property
    def has_unread_compacted(self) -> bool:
        return self.replay is not None and self.replay.has_unread

    def add(self, consumer: Consumer) -> None:
        if self.consumers and consumer.options.type is SubscriptionType.Exclusive:
            raise ConsumerBusy(f"Exclusive consumer is already connected to subscription {self._cursor.name!r}")
        self.consumers.append(consumer)
        if not self._elect():
            self._announce(consumer)

    def remove(self, consumer: Consumer) -> None:
        self.consumers.remove(consumer)
        self._elect()

    def redeliver(self, consumer: Consumer, offsets: Iterable[int] | None) -> None:
        # Sending only the named ones again would put them after their successors.
        if consumer is self.active:
            self._rewind()

    def acked(self, offsets: BitMap64 | None, by: Consumer | None) -> None:
        if self.replay:
            self.replay.acked()

    def acked_trimmed(self, position: Position, cumulative: bool) -> None:
        if self.replay:
            self.replay.acked_trimmed(position, cumulative)

    def _elect(self) -> bool:
        """On a partition, consumers take turns by name, which spreads a topic's partitions over them."""
        best = min((consumer.options.priority for consumer in self.consumers), default=0)
        candidates = [consumer for consumer in self.consumers if consumer.options.priority == best]
        if (partition := self._log.topic.partition_index) >= 0:
            candidates.sort(key=lambda consumer: consumer.options.name)
        elected = candidates[max(0, partition) % len(candidates)] if candidates else None
        if elected is self.active:
            return False
        self.active = elected
        for consumer in self.consumers:
            self._announce(consumer)
        self._rewind()
        return True

    def _announce(self, consumer: Consumer) -> None:
        if consumer.options.type is SubscriptionType.Failover and consumer.client.protocol_version >= _KNOWS_ACTIVE:
            change = ActiveChange(consumer_id=consumer.options.id, active=consumer is self.active)
            consumer.client.write(encode(active_change=change))

    def _rewind(self) -> None:
        self.next_offset, self._begun, self.replay = self._cursor.acks.floor, frozenset(), None
        if self.active and self.active.options.read_compacted and (source := self._log.compaction) and source.ledger:
            self.replay = CompactedReplay(source, self._cursor, self._log.index, self.next_offset)
        self.wake()

    def _ends_dispatch(self, chunk: EntryHeader) -> bool:
        producer = {chunk.producer_name}
        self._begun = self._begun | producer if chunk.chunk_id + 1 < chunk.chunk_count else self._begun - producer
        return self._finishing and not self._begun

    def _dispatch(self) -> None:
        if not (replay := self.replay) or replay.is_over:
            self._dispatch_log()
        elif replay.source is not self._log.compaction:  # It was deleted, so the log is all that there is.
            self.replay = None
            self.wake()
        elif self.active and self.active.is_ready:
            if replay.waiting:
                self._dispatch_compacted(replay, self.active)
            elif replay.has_read_all:
                self._end_replay(replay)
            elif not replay.is_reading:
                replay.is_reading = True
                self._reads.spawn(self._read_compacted(replay))

    def _dispatch_log(self) -> None:
        if not (consumer := self.active):
            return
        acks, end = self._cursor.acks, self._log.index.end
        for _ in range(ENTRIES_PER_TURN):
            if not consumer.is_ready:
                return
            offset = self.next_offset = acks.next_unacked(self.next_offset)
            if offset >= end:
                return
            if self._room_messages <= 0 or self._room_bytes <= 0 or (self._finishing and not self._begun):
                break
            if not (run := self._run_at(offset)):
                return
            count = 0
            if not consumer.is_filtered:
                stop = acks.next_acked(offset, run.end)
                if acks.partial:
                    stop = first_among(acks.partial, offset, min(stop, offset + consumer.permits))
                count, _ = self._send_ordinary(consumer, run, range(offset, stop), _UNUSUAL, consumer.permits)
            self.next_offset += count or 1
            if not count:
                self._dispatch_one(consumer, run, offset)
        self.wake()

    def _dispatch_one(self, consumer: Consumer, run: CachedRange, offset: int) -> None:
        header = header_of(run.entries[offset - run.start])
        if header.marker_type:
            self._skip(offset)
        elif not consumer.wants(header):
            if not self._cursor.durable:  # A durable subscription keeps it for a consumer with other ranges.
                self._skip(offset)
        else:
            self._send_one(consumer, run, offset, header.batch_size)
            if header.chunk_count > 1:
                self._ends_dispatch(header)

    def _dispatch_compacted(self, replay: CompactedReplay, consumer: Consumer) -> None:
        parts: list[bytes] = []
        messages = size = 0
        while replay.waiting and messages < min(consumer.permits, self._room_messages) and size < self._room_bytes:
            position, entry = replay.waiting.popleft()
            if position >= replay.stop:
                self._end_replay(replay)
                break
            replay.next = Position(position.ledger, position.entry + 1)
            if not consumer.wants(header := header_of(entry)):
                continue
            if (offset := self._log.index.offset(*position)) is not None:
                self.next_offset = max(replay.pass_over(self.next_offset, offset), offset + 1)
                if offset in self._cursor.acks:
                    continue
            elif self._cursor.durable:
                replay.unacked[position] = None
            count, words = self._due_part(offset, header)
            parts += (consumer.encoder.prefix(*position, len(entry), 0, words), entry)
            messages, size = messages + count, size + len(entry)
            if header.chunk_count > 1 and self._ends_dispatch(header):
                break
        self._send(consumer, b"".join(parts), messages, size)
        replay.ack_dropped()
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

    def _end_replay(self, replay: CompactedReplay) -> None:
        self.next_offset = replay.end(self.next_offset)
        replay.ack_dropped()
        self.wake()

    async def _read_compacted(self, replay: CompactedReplay) -> None:
        try:
            await replay.read_page()
            self.read_failure = None
        except TurnoutError as error:
            await asyncio.sleep(self._note_read_failure(error))
        replay.is_reading = False
        self.wake()
