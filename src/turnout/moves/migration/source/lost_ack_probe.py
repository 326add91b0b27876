"""Asks a C++ or Python client whether its application has acked an entry. The application sees nothing of it.

A probe is a delivery under the entry's id, whose redelivery count is above any dead letter limit. The client first
looks the id up in its ack tracker, and drops the delivery if it is there. If not, it drops it for its count, and on an
ordered subscription answers with a request for redelivery. Either way it returns the permit. It handles frames in
order, so all its answers come before its pong to the next ping.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Final

from turnout.protocol import entries
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.protocol.positions import Position
from turnout.runtime import clock
from turnout.topics.consumer import Consumer

_REDELIVERIES: Final = 2**32 - 1
"""The client's limit is a signed 32-bit number."""
_PAYLOAD: Final = bytes(8)
"""An empty key and value, since a client with a KeyValue schema parses the payload before it looks at the count."""
_MAX_QUEUE_SIZE: Final = 50_000


class ProbeAnswer(Enum):
    ACKED = auto()
    NOT_ACKED = auto()
    UNCLEAR = auto()


class AckProbe:
    """`ACKED` needs evidence from the client at every step. Anything that is missing or late gives another answer."""

    def __init__(self, consumer: Consumer, unused: Position, is_active: Callable[[], bool]) -> None:
        """No entry has the id `unused`, and it is above all that the consumer was sent."""
        self.may_have_hidden_request = False
        """Whether a request for redelivery that was taken as an answer may have been the application's own."""
        self._consumer = consumer
        self._unused = unused
        self._is_active = is_active
        self._has_answered = False

    async def ask(self, position: Position, is_one_message: bool) -> ProbeAnswer:
        """A client also drops the entry at which a seek has put it. If that is one message, it counts as acked."""
        # Two probes, so that a request of the application's own does not look like the answer.
        if (requests := await self._count_requests([position] * 2, expected=2)) == 2:
            return ProbeAnswer.NOT_ACKED
        is_acked = requests == 0 and (is_one_message or await self._returns_permits(position))
        return ProbeAnswer.ACKED if is_acked and await self._is_answering() else ProbeAnswer.UNCLEAR

    async def are_acked(self, positions: Sequence[Position]) -> bool:
        """For entries between two that `ask` found acked. The tracker also holds individual acks that are unsent."""
        return await self._count_requests([*positions, *positions]) == 0 and await self._is_answering()

    def restart_ack_timeout(self) -> None:
        """Answering clears the client's ack timeouts. It starts one for a chunk that it cannot place, and drops it."""
        if self._has_answered:
            self._send([self._unused], 0, _header(chunk_uuid="turnout-ack-probe", chunk_id=1, chunk_count=3))

    async def _returns_permits(self, position: Position) -> bool:
        """After a seek into a batch, the client drops a probe of that entry in silence too, but keeps the permit."""
        consumer = self._consumer
        if consumer.queue_size > _MAX_QUEUE_SIZE:
            return False
        count = max(0, consumer.permits) + 2 * consumer.queue_size  # More than the application's own reads can return.
        if await self._count_requests([position] * count) != 0:
            return False
        if consumer.permits <= 0:
            consumer.permits += count
            return False
        return True

    async def _is_answering(self) -> bool:
        """A consumer that is closing drops every delivery in silence."""
        return await self._count_requests([self._unused], expected=1) == 1

    async def _count_requests(self, positions: Sequence[Position], expected: int = 0) -> int | None:
        """None if the consumer has left or is no longer the active one."""
        consumer = self._consumer
        if not self._is_active():
            return None
        consumer.probe_answers = 0
        try:
            self._send(positions, _REDELIVERIES, _header())
            await consumer.client.round_trip()
            requests = consumer.probe_answers
        finally:
            consumer.probe_answers = None
        self._has_answered |= requests > 0
        self.may_have_hidden_request |= requests not in (0, expected)
        return requests if self._is_active() else None

    def _send(self, positions: Sequence[Position], redeliveries: int, header: EntryHeader) -> None:
        consumer, entry = self._consumer, entries.build(header, _PAYLOAD)
        consumer.permits -= len(positions)
        frames = (consumer.encoder.prefix(*position, len(entry), redeliveries) + entry for position in positions)
        consumer.client.write(b"".join(frames))


def _header(chunk_uuid: str | None = None, chunk_id: int | None = None, chunk_count: int | None = None) -> EntryHeader:
    return EntryHeader(
        producer_name="turnout-ack-probe",
        sequence_id=0,
        publish_time_ms=clock.time_ms(),
        chunk_uuid=chunk_uuid,
        chunk_id=chunk_id,
        chunk_count=chunk_count,
    )
