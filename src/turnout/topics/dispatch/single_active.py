"""Exclusive and Failover subscriptions, and readers: one consumer gets everything, in order."""

from collections.abc import Iterable
from itertools import islice
from typing import Final

from turnout.errors import ConsumerBusy
from turnout.protocol.entries import header_of
from turnout.protocol.frames import encode
from turnout.protocol.pb.wire_pb2 import ActiveChange, EntryHeader
from turnout.topics.consumer import Consumer, SubscriptionType
from turnout.topics.dispatch.base import ENTRIES_PER_TURN, NO_WORDS, Dispatcher

_KNOWS_ACTIVE: Final = 12
"""The first version of the protocol in which a consumer is told whether it is the active one."""


class SingleDispatcher(Dispatcher):
    active: Consumer | None = None
    _begun: frozenset[str] = frozenset()
    """The producers of messages that the consumer has some chunks of."""

    @property
    def is_mid_message(self) -> bool:
        return bool(self._begun) and self.next_offset < self._log.index.end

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

    def acked(self, offsets: Iterable[int] | None) -> None:
        pass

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
        self.next_offset, self._begun = self._cursor.acks.floor, frozenset()
        self.wake()

    def _ends_dispatch(self, chunk: EntryHeader) -> bool:
        producer = {chunk.producer_name}
        self._begun = self._begun | producer if chunk.chunk_id + 1 < chunk.chunk_count else self._begun - producer
        return self._finishing and not self._begun

    def _dispatch(self) -> None:
        consumer, acks = self.active, self._cursor.acks
        if not consumer or not consumer.is_ready:
            return
        offset = self.next_offset = acks.next_unacked(self.next_offset)
        if offset >= self._log.index.end or not (run := self._run_at(offset)):
            return
        parts: list[bytes] = []
        messages = size = 0
        prefix, ledger, shift = consumer.encoder.prefix, run.ledger_id, run.first_entry - run.start
        has_holes, partial, permits = bool(acks.above), acks.partial, min(consumer.permits, self._room_messages)
        is_filtered = consumer.is_filtered
        for entry in islice(run.entries, offset - run.start, offset - run.start + ENTRIES_PER_TURN):
            if not (has_holes and offset in acks):
                header = header_of(entry)
                if header.marker_type:
                    self._skip(offset)
                elif is_filtered and not consumer.wants(header):
                    if not self._cursor.durable:  # A durable subscription keeps it for a consumer with other ranges.
                        self._skip(offset)
                else:
                    count, words = header.batch_size, NO_WORDS
                    if offset in partial:
                        count, words = self._unacked_part(offset, count)
                    parts += (prefix(ledger, offset + shift, len(entry), 0, words), entry)
                    messages += count
                    size += len(entry)
                    if header.chunk_count > 1 and self._ends_dispatch(header):
                        permits = 0
            offset += 1
            if messages >= permits or size >= self._room_bytes:
                break
        self.next_offset = offset
        consumer.permits -= messages
        self._send(consumer, parts, messages, size)
        if offset < self._log.index.end:
            self.wake()
