"""A blocking connection to one broker.

The official client hands over a message at a time. Jobs need whole entries, by the megabyte.
"""

import itertools
import select
import socket
import ssl
import struct
import time
from contextlib import suppress
from typing import Any, Final, Self
from urllib.parse import urlsplit

from google.protobuf.message import DecodeError

from turnout import __version__
from turnout.client.credentials import Credentials, tls_failure
from turnout.errors import BadRequest, TurnoutError, Unavailable
from turnout.pipeline.remote.endpoint import Endpoint, each_url, topic_path
from turnout.protocol.frames import PROTOCOL_VERSION, encode
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire

_PORTS: Final = {"pulsar": 6650, "pulsar+ssl": 6651}
_CONNECT_S: Final = 10.0
_READ_BYTES: Final = 2**20
_MAX_FRAME_BYTES: Final = 2**30
_MAX_REDIRECTS: Final = 20
_SIZE: Final = struct.Struct(">I")
_PONG: Final = encode(pong=wire.Empty())
_PASSING: Final = frozenset(
    {wire.UNKNOWN, wire.METADATA, wire.PERSISTENCE, wire.SERVICE_NOT_READY, wire.TOO_MANY_REQUESTS, wire.PRODUCER_BUSY}
)


class Interrupted(Unavailable):
    """Connecting again may work: at `moved_to`, if the topic has gone to another cluster."""

    def __init__(self, reason: str, moved_to: str | None = None) -> None:
        super().__init__(reason)
        self.moved_to = moved_to


class RemoteRefused(TurnoutError):
    def __init__(self, reason: str, error_code: int = wire.UNKNOWN) -> None:
        super().__init__(reason)
        self.error_code = error_code


def failure(code: int, reason: str) -> TurnoutError:
    return Interrupted(reason) if code in _PASSING else RemoteRefused(reason, code)


class BlockingConnection:
    def __init__(self, url: str, credentials: Credentials, timeout_s: float, behind_proxy: str | None = None) -> None:
        self.url = url
        self._timeout_s = timeout_s
        self._unread = b""
        self._at = 0
        self._request_ids = itertools.count(1)
        self._credentials = credentials
        proof = credentials.proof()
        self._socket = _connect(url, credentials)
        connected = wire.Connect(
            client_version=f"Turnout-Spark-{__version__}",
            protocol_version=PROTOCOL_VERSION,
            proxy_to_broker_url=behind_proxy,
            auth_method=credentials.method,
            auth_data=proof,
            features=wire.Features(auth_refresh=True),
        )
        try:
            self._socket.settimeout(timeout_s)
            self.send(encode(connect=connected))
            self.connected: wire.Connected = self.expect("connected", min(timeout_s, 3 * _CONNECT_S))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    @property
    def is_tls(self) -> bool:
        return isinstance(self._socket, ssl.SSLSocket)

    def send(self, data: bytes) -> None:
        try:
            self._socket.sendall(data)
        except OSError as error:
            raise Interrupted(f"the connection to {self.url} broke: {error}") from None

    def ask(self, answer: str, **request: Any) -> Any:
        """Sends one request, with the next request id, and returns the body of the command named `answer`."""
        next(iter(request.values())).request_id = next(self._request_ids)
        self.send(encode(**request))
        return self.expect(answer)

    def expect(self, name: str, timeout_s: float | None = None) -> Any:
        deadline = time.monotonic() + (timeout_s := timeout_s or self._timeout_s)
        while command := self.next_command(deadline - time.monotonic()):
            if command.HasField(name):  # type: ignore[arg-type, unused-ignore]
                return getattr(command, name)
        raise Interrupted(f"{self.url} gave no answer in {timeout_s:g} s")

    def next_command(self, wait_s: float) -> wire.Command | None:
        while True:
            data, at = self._unread, self._at
            if len(data) - at >= 8 and (end := at + 4 + self._frame_size(data, at)) <= len(data):
                self._at = end
                return self.interpret(data[at + 8 : at + 8 + _SIZE.unpack_from(data, at + 4)[0]])
            if not (more := self._receive(wait_s)):
                return None
            self._unread, self._at = data[at:] + more, 0

    def next_frames(self, wait_s: float, linger_s: float, enough_bytes: int) -> tuple[bytes, list[int]]:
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
        data, at, bounds, size_at = b"".join(parts), 0, [0], _SIZE.unpack_from
        while at + 4 <= size_bytes and (at := at + 4 + size_at(data, at)[0]) <= size_bytes:
            bounds.append(at)
        self._unread, self._at = data, bounds[-1]
        return data, bounds

    def interpret(self, data: bytes) -> wire.Command:
        """Answers a ping, and raises for a command that ends what this connection was doing."""
        try:
            command = wire.Command.FromString(data)
        except DecodeError:
            raise Interrupted(f"{self.url} does not speak Pulsar's protocol") from None
        match command.type:
            case wire.Command.PING_FIELD_NUMBER:
                with suppress(Interrupted):  # What the broker sent before it hung up must still be read.
                    self.send(_PONG)
            case wire.Command.AUTH_CHALLENGE_FIELD_NUMBER:
                proof = wire.AuthProof(method=self._credentials.method, data=self._credentials.proof())
                with suppress(Interrupted):
                    self.send(encode(auth_response=wire.AuthResponse(proof=proof)))
            case wire.Command.ERROR_FIELD_NUMBER:
                raise failure(command.error.code, command.error.reason)
            case wire.Command.SEND_ERROR_FIELD_NUMBER:
                raise failure(command.send_error.code, command.send_error.reason)
            case wire.Command.CLOSE_PRODUCER_FIELD_NUMBER | wire.Command.CLOSE_CONSUMER_FIELD_NUMBER:
                raise Interrupted(f"{self.url} no longer serves the topic")
            case wire.Command.TOPIC_MIGRATED_FIELD_NUMBER:
                moved = command.topic_migrated
                raise Interrupted("the topic has moved to another cluster", moved.url_tls if self.is_tls else moved.url)
        return command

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


def _connect(url: str, credentials: Credentials) -> socket.socket:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port or _PORTS[parts.scheme]
    except (ValueError, KeyError):
        host = ""
    if not host or parts.scheme not in _PORTS or parts.username is not None:
        raise BadRequest("invalid service URL: write it as pulsar://host:port")
    try:
        plain = socket.create_connection((host, port), _CONNECT_S)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return plain if parts.scheme == "pulsar" else credentials.context().wrap_socket(plain, server_hostname=host)
    except ssl.SSLCertVerificationError as error:
        raise RemoteRefused(f"cannot trust {url}: {error.verify_message}. Name its authority's certificate") from None
    except ConnectionRefusedError:
        raise Interrupted(f"nothing listens at {url}") from None
    except (OSError, UnicodeError) as error:
        raise Interrupted(
            f"cannot reach {url}: {tls_failure(error) or getattr(error, 'strerror', None) or error}"
        ) from None


def dial(service_url: str, credentials: Credentials, timeout_s: float) -> BlockingConnection:
    """Any of the URL's hosts."""
    *others, last = each_url(service_url)
    for url in others:
        with suppress(Interrupted):
            return BlockingConnection(url, credentials, timeout_s)
    return BlockingConnection(last, credentials, timeout_s)


def dial_owner(endpoint: Endpoint, topic: TopicName, service_url: str | None = None) -> BlockingConnection:
    """The broker that serves the topic."""
    if not (service_url := service_url or endpoint.service_url):
        found = endpoint.get(f"/lookup/v2/topic{topic_path(topic)}")
        # A caller who chose TLS for the admin API must not have its token sent in the clear.
        if not (service_url := found.get("brokerUrlTls" if endpoint.admin_url.startswith("https") else "brokerUrl")):
            raise BadRequest(f"{endpoint.admin_url} names no service URL with the same security. Give one")
    link, is_authoritative = dial(service_url, endpoint.credentials, endpoint.timeout_s), False
    entrance = link.url
    for _ in range(_MAX_REDIRECTS):
        try:
            answer = link.ask("lookup_response", lookup=wire.Lookup(topic=str(topic), authoritative=is_authoritative))
            if answer.answer == wire.LookupResponse.FAILED:
                raise failure(answer.code, answer.reason)
        except BaseException:
            link.close()
            raise
        url, is_owner = answer.url_tls if link.is_tls else answer.url, answer.answer == wire.LookupResponse.CONNECT
        if answer.through_service_url or url != link.url:
            link.close()
            target = urlsplit(url).netloc if answer.through_service_url else None
            link = BlockingConnection(entrance if target else url, endpoint.credentials, endpoint.timeout_s, target)
        if is_owner:
            return link
        is_authoritative = answer.authoritative
    link.close()
    raise Interrupted(f"the lookup of {topic} was redirected {_MAX_REDIRECTS} times")
