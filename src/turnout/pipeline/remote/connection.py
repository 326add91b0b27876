"""A blocking connection to one broker: a `ClientSession` on a socket, for Spark's drivers and tasks.

The official client hands over a message at a time. Jobs need whole entries, by the megabyte.
"""

import select
import socket
import ssl
import struct
import time
from array import array
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Final, Self, TypeVar

from google.protobuf.message import DecodeError

from turnout import __version__
from turnout.client.credentials import Credentials, connect_failure
from turnout.errors import BadRequest, TurnoutError, Unavailable
from turnout.kernels import core
from turnout.net.urls import SERVICE_SCHEMES, HostAddress, first_to_answer, parse_url, split_hosts, uses_tls
from turnout.pipeline.remote.admin_endpoint import Endpoint, topic_path
from turnout.protocol import client_session
from turnout.protocol.client_session import ClientSession, Closed, Event, LoginRefused, Migrated, Refusal, Reply
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire

E = TypeVar("E", bound=Event)
_CONNECT_S: Final = 10.0
_READ_BYTES: Final = 2**20
_MAX_FRAME_BYTES: Final = 2**30
_SIZE: Final = struct.Struct(">I")
_TRANSIENT: Final = frozenset(
    {wire.UNKNOWN, wire.METADATA, wire.PERSISTENCE, wire.SERVICE_NOT_READY, wire.TOO_MANY_REQUESTS, wire.PRODUCER_BUSY}
)


class Interrupted(Unavailable):
    """Connecting again may work: at `moved_to`, if the topic has gone to another cluster."""

    def __init__(self, reason: str, moved_to: str | None = None) -> None:
        super().__init__(reason)
        self.moved_to = moved_to


class RemoteRefused(TurnoutError):
    """The broker has refused, and asking again would not help."""

    def __init__(self, reason: str, error_code: int = wire.UNKNOWN) -> None:
        super().__init__(reason)
        self.error_code = error_code


class BlockingConnection:
    """Carries one request, producer or consumer at a time. Pulsar's `ClientCnx` carries many.

    Any refusal raises, whichever request it names. It never reconnects: after `Interrupted`, the caller opens another.
    It finds the frames itself, so that `next_frames` can hand over many deliveries in one buffer.
    """

    def __init__(self, url: str, credentials: Credentials, timeout_s: float, proxied_broker: str | None = None) -> None:
        self.url = url
        self._timeout_s = timeout_s
        self._unread = b""
        self._at = 0
        address = _parse(url)
        self.session = ClientSession(credentials.method, credentials.proof, address.is_tls)
        connect = self.session.connect(f"Turnout-Spark-{__version__}", wire.Features(auth_refresh=True), proxied_broker)
        self._socket = _open_socket(url, address, credentials)
        try:
            self._socket.settimeout(timeout_s)
            self.send(connect)
            self.connected = self.expect(wire.Connected, min(timeout_s, 3 * _CONNECT_S))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def send(self, data: bytes) -> None:
        try:
            self._socket.sendall(data)
        except OSError as error:
            raise Interrupted(f"the connection to {self.url} broke: {error}") from None

    def ask(self, **command: Any) -> Any:
        """Sends one request, named by its field, and returns the answer's body."""
        request_id, frame = self.session.request(**command)
        self.send(frame)
        while (reply := self.expect(Reply)).request_id != request_id:
            pass
        return reply.body

    def expect(self, kind: type[E], timeout_s: float | None = None) -> E:
        """Passes over events of other kinds."""
        deadline = time.monotonic() + (timeout_s := timeout_s or self._timeout_s)
        while event := self.next_event(deadline - time.monotonic()):
            if isinstance(event, kind):
                return event
        raise Interrupted(f"{self.url} gave no answer in {timeout_s:g} s")

    def next_event(self, wait_s: float) -> Event | None:
        while True:
            data, at = self._unread, self._at
            if len(data) - at >= 8 and (end := at + 4 + self._frame_size(data, at)) <= len(data):
                self._at = end
                if event := self.interpret(data[at + 8 : at + 8 + _SIZE.unpack_from(data, at + 4)[0]]):
                    return event
            elif more := self._receive(wait_s):
                self._unread, self._at = data[at:] + more, 0
            else:
                return None

    def next_frames(self, wait_s: float, linger_s: float, enough_bytes: int) -> tuple[bytes, Sequence[int]]:
        """A buffer, and where each whole frame in it starts and the last one ends. It gathers while more comes."""
        parts = [self._unread[self._at :]]
        size_bytes = len(parts[0])
        if size_bytes >= 4:
            enough_bytes = max(enough_bytes, 4 + self._frame_size(parts[0], 0))
        while size_bytes < enough_bytes:
            try:
                more = self._receive(linger_s if len(parts) > 1 else wait_s)
            except Interrupted:
                if len(parts) == 1:
                    raise
                break  # What has come is good, and the next call fails again.
            if not more:
                break
            parts.append(more)
            size_bytes += len(more)
        bounds = array("q", core.find_frames(data := b"".join(parts)))
        self._unread, self._at = data, bounds[-1]
        return data, bounds

    def interpret(self, command: bytes) -> Event | None:
        """Answers a ping or a challenge, and raises for a command that ends what this connection was doing."""
        try:
            event = self.session.interpret(wire.Command.FromString(command))
        except DecodeError:
            raise Interrupted(f"{self.url} does not speak Pulsar's protocol") from None
        match event:
            case wire.SendReceipt():  # First, since there is one for each entry.
                pass
            case client_session.Transmit(frame):
                with suppress(Interrupted):  # What the broker sent before it hung up must still be read.
                    self.send(frame)
            case Refusal() | LoginRefused() | wire.SendError():
                raise Interrupted(event.reason) if event.code in _TRANSIENT else RemoteRefused(event.reason, event.code)
            case Closed():
                raise Interrupted(f"{self.url} no longer serves the topic")
            case Migrated():
                raise Interrupted("the topic has moved to another cluster", event.url)
        return event

    def _frame_size(self, data: bytes, at: int) -> int:
        if not 4 <= (size := int(_SIZE.unpack_from(data, at)[0])) <= _MAX_FRAME_BYTES:
            raise Interrupted(f"{self.url} does not speak Pulsar's protocol: is it the web port?")
        return size

    def _receive(self, wait_s: float) -> bytes:
        try:
            if not (isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()):
                waiter = select.poll()
                waiter.register(self._socket, select.POLLIN)
                if not waiter.poll(max(0.0, wait_s) * 1000):
                    return b""
            if data := self._socket.recv(_READ_BYTES):
                return data
        except OSError as error:
            raise Interrupted(f"the connection to {self.url} broke: {error}") from None
        raise Interrupted(f"{self.url} closed the connection")


def _parse(url: str) -> HostAddress:
    if not (address := parse_url(url, SERVICE_SCHEMES)):
        raise BadRequest("invalid service URL: write it as pulsar://host:port")
    return address


def _open_socket(url: str, address: HostAddress, credentials: Credentials) -> socket.socket:
    try:
        plain = socket.create_connection((address.host, address.port), _CONNECT_S)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return credentials.context().wrap_socket(plain, server_hostname=address.host) if address.is_tls else plain
    except ssl.SSLCertVerificationError as error:
        raise RemoteRefused(
            f"cannot trust {url}: {error.verify_message}. Name the certificate of the authority that signed it as a "
            "trusted one"
        ) from None
    except ConnectionRefusedError:
        raise Interrupted(f"nothing listens at {url}") from None
    except (OSError, UnicodeError) as error:
        raise Interrupted(f"cannot reach {url}: {connect_failure(error)}") from None


def connect_to_any(service_url: str, credentials: Credentials, timeout_s: float) -> BlockingConnection:
    hosts = split_hosts(service_url)
    return first_to_answer(hosts, lambda url: BlockingConnection(url, credentials, timeout_s), Interrupted)


def connect_to_owner(endpoint: Endpoint, topic: TopicName, service_url: str | None = None) -> BlockingConnection:
    """Looks the topic up, and returns a connection to the broker that serves it."""
    if not (service_url := service_url or endpoint.service_url):
        found = endpoint.get(f"/lookup/v2/topic{topic_path(topic)}")
        # A caller who chose TLS for the admin API must not have its token sent in the clear.
        if not (service_url := found.get("brokerUrlTls" if uses_tls(endpoint.admin_url) else "brokerUrl")):
            raise BadRequest(
                f"{endpoint.admin_url} names no service URL with the same security: TLS for https, and plain for "
                "http. Give one with --service-url, or with the option service.url"
            )
    credentials, timeout_s = endpoint.credentials, endpoint.timeout_s
    connection = connect_to_any(service_url, credentials, timeout_s)
    lookup = client_session.TopicLookup(str(topic), connection.url, connection.session.is_tls)
    try:
        for request in lookup.requests():
            step = lookup.follow(connection.ask(lookup=request))
            if step.proxy_url or step.url != connection.url:
                connection.close()
                behind = _parse(step.url).authority if step.proxy_url else None
                connection = BlockingConnection(step.proxy_url or step.url, credentials, timeout_s, behind)
            if step.is_owner:
                return connection
        raise Interrupted(f"the lookup of {topic} was redirected {client_session.MAX_REDIRECTS} times")
    except BaseException:
        connection.close()
        raise
