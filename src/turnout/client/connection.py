"""A broker's connection to a broker of another cluster: a `ClientSession` on an asyncio transport."""

import asyncio
from typing import Any, Final, Protocol, cast

from turnout import __version__
from turnout.client.credentials import Credentials
from turnout.errors import TurnoutError, Unavailable
from turnout.net.urls import uses_tls
from turnout.protocol import client_session
from turnout.protocol.client_session import (
    ClientSession,
    Closed,
    LoginRefused,
    Migrated,
    Received,
    Refusal,
    Reply,
    Transmit,
)
from turnout.protocol.pb import wire_pb2 as wire

REQUEST_TIMEOUT_S: Final = 30.0
_WRITE_BUFFER_BYTES: Final = 2**20
_FEATURES: Final = wire.Features(auth_refresh=True, metadata_without_creation=True, replication_by_position=True)


class Refused(TurnoutError):
    """The other broker has refused a request."""

    def __init__(self, remote_code: int, reason: object) -> None:
        super().__init__(str(reason)[:1000])
        self.remote_code = remote_code


class ProducerHandler(Protocol):
    """What a connection tells one of its producers."""

    def confirmed(self, receipt: wire.SendReceipt) -> None: ...

    def migrated(self, service_url: str) -> None: ...

    def ended(self, failure: str | None, assigned_url: str = "") -> None:
        """With no failure, the broker closed it on purpose."""

    def wake(self) -> None:
        """The connection is writable again."""


class ConsumerHandler(Protocol):
    """What a connection tells one of its consumers."""

    def received(self, message_id: wire.MessageId, entry: bytes) -> None: ...

    def ended(self, failure: str | None) -> None:
        """With no failure, the broker closed it on purpose."""


class ClientConnection(asyncio.Protocol):
    """Carries many producers, consumers and requests at once: Pulsar's `ClientCnx`.

    It never reconnects. Once `failure` is set, every request has ended and every handler has been told. It fails
    itself after two keep-alive intervals in which the broker was silent, or in which nothing used it.
    """

    def __init__(self, url: str, proxied_broker: str | None, keep_alive_s: float, credentials: Credentials) -> None:
        self.url = url
        self.credentials = credentials
        self.session = ClientSession(credentials.method, self._read_proof, uses_tls(url))
        self.address = ""
        self.connected: asyncio.Future[wire.Connected | None] = asyncio.get_running_loop().create_future()
        """None if the connection failed first."""
        self.failure: str | None = None
        self.writable = True
        self.producers: dict[int, ProducerHandler] = {}
        self.consumers: dict[int, ConsumerHandler] = {}
        self._proxied_broker = proxied_broker
        self._keep_alive_s = keep_alive_s
        self._requests: dict[int, asyncio.Future[Reply | Refusal | None]] = {}
        self._transport: asyncio.Transport | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._silent_checks = 0
        self._idle_checks = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self.failure:
            self._transport.abort()
            return
        self._transport.set_write_buffer_limits(_WRITE_BUFFER_BYTES)
        self.address = "/{}:{}".format(*(transport.get_extra_info("sockname") or ("", 0)))
        self.write(self.session.connect(f"Turnout {__version__}", _FEATURES, self._proxied_broker))
        self._check_alive()

    def connection_lost(self, exc: Exception | None) -> None:
        self.fail(f"the connection to {self.url} was lost")

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.writable = True
        for producer in self.producers.values():
            producer.wake()

    def data_received(self, data: bytes) -> None:
        self._silent_checks = 0
        for event in self.session.receive(data):
            match event:
                case wire.SendReceipt() if producer := self.producers.get(event.producer_id):
                    producer.confirmed(event)
                case wire.SendError() if producer := self.producers.get(event.producer_id):
                    producer.ended(f"{self.url} refused an entry: {event.reason[:1000]}")
                case Closed(is_consumer=False) if producer := self.producers.get(event.id):
                    producer.ended(None, event.assigned_url)
                case Received() if consumer := self.consumers.get(event.consumer_id):
                    consumer.received(event.id, event.entry)
                case Closed(is_consumer=True) if consumer := self.consumers.get(event.id):
                    consumer.ended(None)
                case Migrated(is_consumer=False) if producer := self.producers.get(event.id):
                    if url := event.url or event.url_tls:
                        producer.migrated(url)
                case Reply() | Refusal() if (answer := self._requests.get(event.request_id)) and not answer.done():
                    answer.set_result(event)
                case Transmit(frame):
                    self.write(frame)
                case wire.Connected() if not self.connected.done():
                    self.connected.set_result(event)
                case LoginRefused():
                    self.fail(f"{self.url} refused the connection: {event.reason[:1000]}")
        if self.session.error:
            self.fail(f"{self.url} does not speak Pulsar's binary protocol: {self.session.error}")

    def write(self, data: bytes) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(data)

    async def ask(self, **command: Any) -> Any:
        """Sends one request, named by its field, and returns the answer's body."""
        if self.failure:
            raise Unavailable(self.failure)
        (request_id, frame), self._idle_checks = self.session.request(**command), 0
        waiting = self._requests[request_id] = asyncio.get_running_loop().create_future()
        self.write(frame)
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT_S):
                answer = await waiting
        except TimeoutError:
            raise Unavailable(f"{self.url} gave no answer in {REQUEST_TIMEOUT_S:g} s") from None
        finally:
            del self._requests[request_id]
        if answer is None:
            raise Unavailable(self.failure)
        if isinstance(answer, Refusal):
            raise Refused(answer.code, answer.reason)
        return answer.body

    def fail(self, reason: str) -> None:
        if self.failure:
            return
        self.failure = reason
        if self._timer:
            self._timer.cancel()
        if self._transport:
            self._transport.abort()
        futures: list[asyncio.Future[Any]] = [self.connected, *self._requests.values()]
        for waiting in futures:
            if not waiting.done():
                waiting.set_result(None)
        for producer in list(self.producers.values()):
            producer.ended(reason)
        for consumer in list(self.consumers.values()):
            consumer.ended(reason)

    def _read_proof(self) -> bytes:
        try:
            return self.credentials.proof()
        except TurnoutError as error:
            self.fail(f"cannot log in to {self.url}: {error}")
            return b""

    def _check_alive(self) -> None:
        if not self._keep_alive_s:
            return
        self._silent_checks += 1
        self._idle_checks = 0 if self.producers or self.consumers or self._requests else self._idle_checks + 1
        if self._silent_checks > 2:
            self.fail(f"{self.url} has been silent for {2 * self._keep_alive_s:g} s")
        elif self._idle_checks > 2:
            self.fail(f"the connection to {self.url} was closed as unused")
        else:
            if self._silent_checks == 2 and self.connected.done():
                self.write(client_session.PING)
            self._timer = asyncio.get_running_loop().call_later(self._keep_alive_s, self._check_alive)
