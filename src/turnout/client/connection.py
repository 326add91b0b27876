"""One outbound connection in the binary protocol, to a broker of another cluster."""

import asyncio
import itertools
from typing import Any, Final, Protocol, cast

from turnout import __version__
from turnout.client.credentials import Credentials
from turnout.errors import TurnoutError, Unavailable
from turnout.protocol.frames import PROTOCOL_VERSION, FrameParser, encode
from turnout.protocol.pb import wire_pb2 as wire

REQUEST_TIMEOUT_S: Final = 30.0
_FIELDS: Final = {field.number: field.name for field in wire.Command.DESCRIPTOR.fields if field.name != "type"}
_MAX_REPLY_BYTES: Final = 4 * 2**20
_WRITE_BUFFER_BYTES: Final = 2**20


class Refused(TurnoutError):
    """The other broker's answer to a request."""

    def __init__(self, remote_code: int, reason: object) -> None:
        super().__init__(str(reason)[:1000])
        self.remote_code = remote_code


class ProducerHandler(Protocol):
    """A producer on the link."""

    def confirmed(self, receipt: wire.SendReceipt) -> None: ...

    def migrated(self, service_url: str) -> None: ...

    def ended(self, failure: str | None, assigned_url: str = "") -> None:
        """With no failure, the broker closed it on purpose."""

    def wake(self) -> None:
        """The link is writable again."""


class ClientConnection(asyncio.Protocol):
    def __init__(self, url: str, proxied_broker: str | None, keep_alive_s: float, credentials: Credentials) -> None:
        self.url = url
        self.is_secure = url.startswith("pulsar+ssl:")
        self.credentials = credentials
        self.address = ""
        self.connected: asyncio.Future[wire.Connected | None] = asyncio.get_running_loop().create_future()
        """None if the link failed first."""
        self.failure: str | None = None
        self.writable = True
        self.listeners: dict[int, ProducerHandler] = {}
        self.ids = itertools.count(1)
        """For requests and producers alike. None is used twice, so a late frame finds no one."""
        self._proxied_broker = proxied_broker
        self._keep_alive_s = keep_alive_s
        self._parser = FrameParser(_MAX_REPLY_BYTES)
        self._requests: dict[int, asyncio.Future[Any]] = {}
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
        connect = wire.Connect(
            client_version=f"Turnout {__version__}",
            protocol_version=PROTOCOL_VERSION,
            proxy_to_broker_url=self._proxied_broker,
            auth_method=self.credentials.method,
            auth_data=self._proof(),
            features=wire.Features(auth_refresh=True, metadata_without_creation=True, replication_by_position=True),
        )
        self.write(encode(connect=connect))
        self._check_alive()

    def connection_lost(self, exc: Exception | None) -> None:
        self.fail(f"the connection to {self.url} was lost")

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.writable = True
        for listener in self.listeners.values():
            listener.wake()

    def data_received(self, data: bytes) -> None:
        self._silent_checks = 0
        for command, _ in self._parser.feed(data):
            if name := _FIELDS.get(command.type):
                self._handle(name, getattr(command, name))
        if self._parser.error:
            self.fail(f"{self.url} does not speak Pulsar's binary protocol: {self._parser.error}")

    def write(self, data: bytes) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(data)

    async def ask(self, **command: Any) -> Any:
        """Sends one request, named by its field, and returns the answer's body."""
        if self.failure:
            raise Unavailable(self.failure)
        (request,) = command.values()
        request.request_id, self._idle_checks = next(self.ids), 0
        answer = self._requests[request.request_id] = asyncio.get_running_loop().create_future()
        self.write(encode(**command))
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT_S):
                body = await answer
        except TimeoutError:
            raise Unavailable(f"{self.url} gave no answer in {REQUEST_TIMEOUT_S:g} s") from None
        finally:
            del self._requests[request.request_id]
        if body is None:
            raise Unavailable(self.failure)
        if "code" in body.DESCRIPTOR.fields_by_name and (body.HasField("code") or body.HasField("reason")):
            raise Refused(body.code, body.reason)
        return body

    def fail(self, reason: str) -> None:
        if self.failure:
            return
        self.failure = reason
        if self._timer:
            self._timer.cancel()
        if self._transport:
            self._transport.abort()
        for waiting in (self.connected, *self._requests.values()):
            if not waiting.done():
                waiting.set_result(None)
        for listener in list(self.listeners.values()):
            listener.ended(reason)

    def _handle(self, name: str, body: Any) -> None:
        if name == "send_receipt":
            if listener := self.listeners.get(body.producer_id):
                listener.confirmed(body)
        elif name == "send_error":
            if listener := self.listeners.get(body.producer_id):
                listener.ended(f"{self.url} refused an entry: {body.reason[:1000]}")
        elif name == "close_producer":
            if listener := self.listeners.get(body.id):
                listener.ended(None, body.assigned_url_tls if self.is_secure else body.assigned_url)
        elif name == "topic_migrated":
            url = body.url_tls if self.is_secure else body.url or body.url_tls
            if not body.is_consumer and url and (listener := self.listeners.get(body.id)):
                listener.migrated(url)
        elif name == "auth_challenge":
            proof = wire.AuthProof(method=self.credentials.method, data=self._proof())
            self.write(encode(auth_response=wire.AuthResponse(proof=proof)))
        elif name == "ping":
            self.write(encode(pong=wire.Empty()))
        elif name == "error" and (body.code == wire.AUTHENTICATION or not self.connected.done()):
            self.fail(f"{self.url} refused the connection: {body.reason[:1000]}")
        elif not self.connected.done():
            if name == "connected":
                self.connected.set_result(body)
        elif (answer := self._requests.get(getattr(body, "request_id", 0))) and not answer.done():
            answer.set_result(body)

    def _proof(self) -> bytes:
        try:
            return self.credentials.proof()
        except TurnoutError as error:
            self.fail(f"cannot log in to {self.url}: {error}")
            return b""

    def _check_alive(self) -> None:
        if not self._keep_alive_s:
            return
        self._silent_checks += 1
        self._idle_checks = 0 if self.listeners or self._requests else self._idle_checks + 1
        if self._silent_checks > 2:
            self.fail(f"{self.url} has been silent for {2 * self._keep_alive_s:g} s")
        elif self._idle_checks > 2:
            self.fail(f"the connection to {self.url} was closed as unused")
        else:
            if self._silent_checks == 2 and self.connected.done():
                self.write(encode(ping=wire.Empty()))
            self._timer = asyncio.get_running_loop().call_later(self._keep_alive_s, self._check_alive)
