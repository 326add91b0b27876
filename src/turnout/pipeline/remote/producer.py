"""A producer of ready-made entries, with many in flight."""

from collections import deque
from contextlib import suppress
from typing import Final, Self

from turnout.pipeline.remote.admin_endpoint import Endpoint
from turnout.pipeline.remote.connection import BlockingConnection, Interrupted, RemoteRefused, connect_to_owner
from turnout.protocol.client_session import DEFAULT_MAX_MESSAGE_BYTES
from turnout.protocol.entries import build
from turnout.protocol.frames import FRAME_PADDING_BYTES, encode
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.protocol.positions import EARLIEST, Position

_PRODUCER: Final = 1
_IN_FLIGHT_BYTES: Final = 8 * 2**20
_IN_FLIGHT_ENTRIES: Final = 1000
"""Their receipts fit the socket's buffer, so a broker never waits for us while we wait for it."""
_WRITE_BYTES: Final = 256 * 2**10


class EntryProducer:
    """A producer on one partition, as Pulsar's `ProducerImpl` is, but with no batching of its own.

    It keeps each frame until its receipt, and receipts must come in the order of sending. With `resends`, it reconnects
    and sends again what has no receipt. Without, a broken connection raises `Interrupted`.
    """

    def __init__(
        self, endpoint: Endpoint, topic: TopicName, name: str, schema: wire.Schema | None, *, resends: bool = True
    ) -> None:
        self.name = name
        self.last_stored = EARLIEST
        self.duplicates = 0
        """Entries that the broker's deduplication dropped."""
        self._endpoint, self._topic, self._schema, self._resends = endpoint, topic, schema, resends
        self._moved_to: str | None = None
        self._retry = endpoint.retry()
        self._in_flight: deque[tuple[int, int, bytes]] = deque()
        """The first and the highest sequence id of each frame."""
        self._in_flight_bytes = 0
        self._unsent = bytearray()
        self._connection, opened = self._open()
        self.last_sequence_id: int = opened.last_sequence_id
        """When it was first opened; -1 where deduplication is off."""
        self._confirmed = self.last_sequence_id
        self.schema_version: bytes | None = opened.schema_version or None
        self.max_message_bytes: int = self._connection.connected.max_message_size or DEFAULT_MAX_MESSAGE_BYTES

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            if kind is None:
                self.flush()
                with suppress(Interrupted):  # All is stored. This only frees the name at once.
                    self._connection.ask(close_producer=wire.Close(id=_PRODUCER))
        finally:
            self._connection.close()

    def send(self, header: wire.EntryHeader, payload: bytes) -> None:
        command = wire.Send(producer_id=_PRODUCER, sequence_id=header.sequence_id, message_count=header.batch_size)
        if header.HasField("highest_sequence_id"):
            command.highest_sequence_id = header.highest_sequence_id
        if header.chunk_count > 1:
            command.is_chunk = True
        frame = encode(build(header, payload), send=command)
        if len(frame) > self.max_message_bytes + FRAME_PADDING_BYTES:
            raise RemoteRefused(
                f"cannot write {len(frame)} bytes at once to {self._topic}: "
                f"its broker's maxMessageSize is {self.max_message_bytes}"
            )
        self._in_flight.append((header.sequence_id, max(header.sequence_id, header.highest_sequence_id), frame))
        self._in_flight_bytes += len(frame)
        self._unsent += frame
        if len(self._unsent) >= _WRITE_BYTES or len(self._in_flight) >= _IN_FLIGHT_ENTRIES:
            self._send_and_wait(_IN_FLIGHT_ENTRIES // 2, _IN_FLIGHT_BYTES)

    def flush(self) -> None:
        self._send_and_wait(0, 0)

    def _send_and_wait(self, entries_left: int, bytes_left: int) -> None:
        while True:
            try:
                self._write_unsent()
                while len(self._in_flight) > entries_left or self._in_flight_bytes > bytes_left:
                    self._received(self._connection.expect(wire.SendReceipt))
                return
            except RemoteRefused as error:
                raise RemoteRefused(f"cannot write to {self._topic}: {error}", error.error_code) from None
            except Interrupted as error:
                if not self._resends:
                    raise
                self._connection.close()
                self._wait_after(error)
                self._reopen()

    def _reopen(self) -> None:
        self._connection, opened = self._open()
        stored = opened.last_sequence_id
        # Deduplication would drop ours in favour of whatever that one sent.
        if stored > self._confirmed and all(stored != highest for _, highest, _ in self._in_flight):
            raise RemoteRefused(f"another producer named {self.name!r} has written to {self._topic} meanwhile")
        self._unsent = bytearray().join(frame for _, _, frame in self._in_flight)

    def _write_unsent(self) -> None:
        data, self._unsent = bytes(self._unsent), bytearray()
        try:
            self._connection.send(data)
        except Interrupted:
            # Receipts that came before the break say what must not be sent again.
            while event := self._connection.next_event(0):
                if isinstance(event, wire.SendReceipt):
                    self._received(event)
            raise

    def _received(self, receipt: wire.SendReceipt) -> None:
        if not self._in_flight or receipt.sequence_id != self._in_flight[0][0]:
            raise Interrupted(f"the receipt for sequence id {receipt.sequence_id} came out of turn")
        _, highest, frame = self._in_flight.popleft()
        self._in_flight_bytes -= len(frame)
        self._confirmed = max(self._confirmed, highest)
        if receipt.id.ledger < 0:
            self.duplicates += 1
        else:
            self.last_stored = Position(receipt.id.ledger, receipt.id.entry)
        self._retry.reset()

    def _open(self) -> tuple[BlockingConnection, wire.ProducerSuccess]:
        while True:
            connection = None
            try:
                connection = connect_to_owner(self._endpoint, self._topic, self._moved_to)
                request = wire.Producer(
                    topic=str(self._topic), producer_id=_PRODUCER, name=self.name, schema=self._schema
                )
                return connection, connection.ask(producer=request)
            except (Interrupted, RemoteRefused) as error:
                if connection:
                    connection.close()
                if isinstance(error, RemoteRefused):
                    raise RemoteRefused(f"cannot write to {self._topic}: {error}", error.error_code) from None
                self._wait_after(error)

    def _wait_after(self, error: Interrupted) -> None:
        self._moved_to = error.moved_to or self._moved_to
        self._retry.block_after(error, f"write to {self._topic}")
