"""One client's connection: the handshake, and which handler takes each command."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Final

from turnout import __version__
from turnout.broker.gate import Broker
from turnout.model.tasks import Tasks
from turnout.protocol.frames import PROTOCOL_VERSION, MalformedFrame, encode
from turnout.protocol.pb import wire_pb2 as wire
from turnout.wire import queries
from turnout.wire.connection import Connection, PublishBuffer
from turnout.wire.consumers import Consumers
from turnout.wire.producers import Producers
from turnout.wire.replies import refusal

_FIELDS: Final = {field.number: field.name for field in wire.Command.DESCRIPTOR.fields if field.name != "type"}
_SEND: Final = wire.Command.SEND_FIELD_NUMBER
_PONG: Final = encode(pong=wire.Empty())
_NO_REQUEST: Final = 2**64 - 1
_MAX_REQUESTS: Final = 1000
"""With this many under way, the connection is not read."""


class Session(Connection):
    def __init__(self, broker: Broker, buffer: PublishBuffer, open_connections: set[Connection]) -> None:
        super().__init__(broker.cluster.settings.max_message_bytes, buffer, open_connections)
        self.version = ""
        self._broker = broker
        self._producers = Producers(broker, self)
        self._consumers = Consumers(broker, self)
        self._under_way = Tasks()
        self._notices: dict[str, Callable[[Any], None]] = {
            "ack": self._consumers.ack,
            "flow": self._consumers.flow,
            "redeliver": self._consumers.redeliver,
            "ping": lambda _: self.write(_PONG),
            "pong": lambda _: None,
        }
        self._requests: dict[str, Callable[[Any], Awaitable[bytes]]] = {
            "producer": self._producers.open,
            "close_producer": self._producers.close,
            "subscribe": self._consumers.open,
            "close_consumer": self._consumers.close,
            "unsubscribe": self._consumers.unsubscribe,
            "seek": self._consumers.seek,
            "last_id": self._consumers.last_id,
            "consumer_stats": self._consumers.stats,
            "lookup": partial(queries.lookup, broker),
            "partitions": partial(queries.partitions, broker),
            "list_topics": partial(queries.list_topics, broker),
            "get_schema": partial(queries.get_schema, broker),
            "add_schema": partial(queries.add_schema, broker),
            "new_transaction": partial(queries.refuse_transactions, broker),
            "coordinator_connect": partial(queries.refuse_transactions, broker),
            "watch_topics": partial(queries.refuse_watchers, broker),
        }

    def close_producer(self, producer_id: int) -> None:
        if self._producers.forget(producer_id):
            self.write(encode(close_producer=wire.Close(id=producer_id, request_id=_NO_REQUEST)))

    def close_consumer(self, consumer_id: int) -> None:
        if self._consumers.forget(consumer_id):
            self.write(encode(close_consumer=wire.Close(id=consumer_id, request_id=_NO_REQUEST)))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._producers.close_all()
        self._consumers.close_all()

    def _became_writable(self) -> None:
        self._consumers.wake_all()

    def _handle(self, frames: list[tuple[wire.Command, bytes]]) -> None:
        send = self._producers.send
        try:
            for command, entry in frames:
                if command.type == _SEND and command.HasField("send"):
                    send(command.send, entry)
                else:
                    self._handle_other(command)
        finally:
            self._producers.flush()

    def _handle_other(self, command: wire.Command) -> None:
        name: Any = _FIELDS.get(command.type)
        is_known = name in self._notices or name in self._requests or name == "connect"
        if not is_known:
            raise MalformedFrame(f"it sent command {command.type}, which Turnout does not take")
        if not command.IsInitialized() or not (command.HasField(name) or name in ("ping", "pong")):
            raise MalformedFrame(f"its {name} command lacks a required field")
        if self._greeted == (name == "connect"):
            raise MalformedFrame("it sent a second CONNECT" if self._greeted else "it did not begin with CONNECT")
        body = getattr(command, name)
        if name == "connect":
            self._greet(body)
        elif name in self._notices:
            self._notices[name](body)
        else:
            self._under_way.spawn(self._answer(name, body))
            if len(self._under_way) >= _MAX_REQUESTS:
                self._pause("requests")

    def _greet(self, connect: wire.Connect) -> None:
        self._greeted, self.version = True, queries.text(connect.client_version)[:200]
        answer = wire.Connected(
            server_version=f"Turnout {__version__}",
            protocol_version=max(0, min(connect.protocol_version, PROTOCOL_VERSION)),
            max_message_size=self._broker.cluster.settings.max_message_bytes,
            features=wire.Features(metadata_without_creation=True),
        )
        self.write(encode(connected=answer))

    async def _answer(self, name: str, request: Any) -> None:
        try:
            self.write(await self._requests[name](request))
        except Exception as error:
            self.write(refusal(name, request.request_id, error))
        if len(self._under_way) <= _MAX_REQUESTS // 2:
            self._resume("requests")
