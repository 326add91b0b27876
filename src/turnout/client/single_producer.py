"""A producer that sends one message at a time, for the records that a broker writes to Apache Pulsar's own topics."""

import asyncio
from collections.abc import Sequence

from turnout.client.connection import REQUEST_TIMEOUT_S, ClientConnection
from turnout.client.credentials import Credentials
from turnout.client.pool import ConnectionPool
from turnout.errors import Unavailable
from turnout.protocol import entries
from turnout.protocol.frames import encode
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.protocol.positions import Position
from turnout.runtime import clock


class SingleProducer:
    """It never reconnects and never resends. After `failure` is set, the caller closes it and opens another."""

    def __init__(self, connection: ClientConnection) -> None:
        self.failure: str | None = None
        self._connection = connection
        self._id = next(connection.session.ids)
        self._opened = wire.ProducerSuccess()
        self._sequence_id = -1
        self._receipt: asyncio.Future[wire.SendReceipt | None] | None = None
        self._sending = asyncio.Lock()

    @classmethod
    async def open(
        cls, pool: ConnectionPool, url: str, credentials: Credentials, topic: TopicName, schema: wire.Schema | None
    ) -> "SingleProducer":
        connection, _ = await pool.to(await pool.look_up(url, credentials, topic))
        producer = cls(connection)
        connection.producers[producer._id] = producer
        request = wire.Producer(topic=str(topic), producer_id=producer._id, named_by_user=False, schema=schema)
        try:
            producer._opened = await connection.ask(producer=request)
        except BaseException:
            producer.close()
            raise
        return producer

    async def send(self, key: str, value: bytes | None, replicate_to: Sequence[str] = ()) -> Position:
        """`Unavailable` leaves open whether the message was stored."""
        async with self._sending:
            if self.failure:
                raise Unavailable(self.failure)
            self._sequence_id += 1
            header = wire.EntryHeader(
                producer_name=self._opened.name,
                sequence_id=self._sequence_id,
                publish_time_ms=clock.time_ms(),
                key=key.encode(),
                replicate_to=replicate_to,
                uncompressed_size=len(value or b""),
                schema_version=self._opened.schema_version or None,
                value_is_null=value is None or None,
            )
            self._receipt = asyncio.get_running_loop().create_future()
            send = wire.Send(producer_id=self._id, sequence_id=self._sequence_id)
            self._connection.write(encode(entries.build(header, value or b""), send=send))
            try:
                await asyncio.wait([self._receipt], timeout=REQUEST_TIMEOUT_S)
            finally:
                if not self._receipt.done():
                    self.ended(f"{self._connection.url} gave no receipt in time")
            if not (receipt := self._receipt.result()):
                raise Unavailable(self.failure)
            return Position(receipt.id.ledger, receipt.id.entry)

    def close(self) -> None:
        self.ended("the producer is closed")
        if self._connection.producers.pop(self._id, None):
            self._connection.write(self._connection.session.request(close_producer=wire.Close(id=self._id))[1])

    def confirmed(self, receipt: wire.SendReceipt) -> None:
        if self._receipt and not self._receipt.done():
            self._receipt.set_result(receipt)

    def ended(self, failure: str | None, assigned_url: str = "") -> None:
        self.failure = self.failure or failure or f"{self._connection.url} has closed the producer"
        if self._receipt and not self._receipt.done():
            self._receipt.set_result(None)

    def migrated(self, service_url: str) -> None:
        """A close follows."""

    def wake(self) -> None:
        """One message never fills the connection's buffer."""
