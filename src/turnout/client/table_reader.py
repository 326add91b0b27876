"""Follows a compacted topic as a table of keys and values, as Pulsar's `TableView` does."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Final

from turnout.client.connection import ClientConnection
from turnout.client.credentials import Credentials
from turnout.client.pool import ConnectionPool
from turnout.errors import Unavailable
from turnout.protocol import batches, entries
from turnout.protocol.compression import decompress
from turnout.protocol.frames import encode
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.protocol.positions import EARLIEST, Position
from turnout.runtime import randomness

_PERMITS: Final = 1000

OnRow = Callable[[str, bytes], None]
"""Takes a key and its new value, which is empty for a key that is deleted."""


def rows_of(entry: bytes) -> Iterator[tuple[str, bytes]]:
    """The keyed messages of an entry. Raises ValueError if it cannot be opened."""
    header = entries.header_of(entry)
    if header.marker_type:
        return
    if header.HasField("batch_size"):
        for item, stored in batches.members(header, entry):
            if item.HasField("key") and not item.compacted_out:
                yield item.key.decode(errors="replace"), stored[len(stored) - item.value_size :]
    elif header.HasField("key"):
        value = decompress(header.compression, entries.payload_of(entry), header.uncompressed_size)
        yield header.key.decode(errors="replace"), value


class TableReader:
    """One reading of a topic from its start. It never reconnects: after `failure` is set, the caller opens another."""

    def __init__(self, connection: ClientConnection, on_row: OnRow) -> None:
        self.failure: str | None = None
        self.connection = connection
        self._id = next(connection.session.ids)
        self._on_row = on_row
        self._position = EARLIEST
        self._changed = asyncio.Event()

    @classmethod
    async def open(
        cls, pool: ConnectionPool, url: str, credentials: Credentials, topic: TopicName, on_row: OnRow
    ) -> "TableReader":
        connection, _ = await pool.to(await pool.look_up(url, credentials, topic))
        reader = cls(connection, on_row)
        connection.consumers[reader._id] = reader
        request = wire.Subscribe(
            topic=str(topic),
            subscription=f"turnout-{randomness.random_hex(6)}",
            type=0,
            consumer_id=reader._id,
            durable=False,
            start_at=wire.MessageId(ledger=-1, entry=-1),
            read_compacted=True,
            may_create_topic=False,
        )
        try:
            await connection.ask(subscribe=request)
        except BaseException:
            reader.close()
            raise
        reader._allow(_PERMITS)
        return reader

    async def catch_up(self) -> None:
        """Returns once every row that was stored before the call has been passed on."""
        last = (await self.connection.ask(last_id=wire.LastId(consumer_id=self._id))).last
        if last.entry >= 0:
            await self.read_through(Position(last.ledger, last.entry))

    async def read_through(self, position: Position) -> None:
        while self._position < position:
            await self._next_change()

    async def wait_until_ended(self) -> None:
        """Raises `Unavailable` with the cause."""
        while True:
            await self._next_change()

    def close(self) -> None:
        self.ended("the reader is closed")
        if self.connection.consumers.pop(self._id, None):
            self.connection.write(self.connection.session.request(close_consumer=wire.Close(id=self._id))[1])

    def received(self, message_id: wire.MessageId, entry: bytes) -> None:
        if self.failure:
            return
        try:
            for key, value in rows_of(entry):
                self._on_row(key, value)
        except ValueError as error:
            self.ended(f"entry {message_id.ledger}:{message_id.entry} cannot be read: {error}")
            return
        self._position = Position(message_id.ledger, message_id.entry)
        # A reader's acks only keep it from showing a backlog, and from holding the topic's old ledgers.
        self.connection.write(encode(ack=wire.Ack(consumer_id=self._id, cumulative=True, ids=[message_id])))
        self._allow(entries.header_of(entry).batch_size)
        self._announce()

    def ended(self, failure: str | None) -> None:
        self.failure = self.failure or failure or f"{self.connection.url} has closed the reader"
        self._announce()

    def _allow(self, messages: int) -> None:
        self.connection.write(encode(flow=wire.Flow(consumer_id=self._id, permits=messages)))

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _next_change(self) -> None:
        if self.failure:
            raise Unavailable(self.failure)
        await self._changed.wait()
