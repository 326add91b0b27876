"""The client's side of the binary protocol, with no I/O: bytes go in, and events come out.

Replication (`client/connection.py`), Spark (`pipeline/remote/connection.py`) and the command line
(`cli/official_client.py`) each put a socket and timers around it:

    session = ClientSession(method, read_proof, is_tls)
    write(session.connect(version))                   ->  wire.Connected, or LoginRefused
    request_id, frame = session.request(lookup=...)   ->  Reply or Refusal, with that id
    a PING or an AUTH_CHALLENGE arrives               ->  Transmit, whose frame the caller writes

Producers and consumers write their SEND, FLOW and ACK frames themselves, and Spark decodes deliveries in bulk, so a
message costs nothing here but its receipt.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, Final, NamedTuple

from turnout.protocol.frames import PROTOCOL_VERSION, FrameParser, MalformedFrame, encode
from turnout.protocol.pb import wire_pb2 as wire

MAX_REDIRECTS: Final = 20
DEFAULT_MAX_MESSAGE_BYTES: Final = 5 * 2**20
"""What holds for a broker whose CONNECTED names no limit."""
PING: Final = encode(ping=wire.Empty())
_SEND_RECEIPT: Final = wire.Command.SEND_RECEIPT_FIELD_NUMBER
_FIELDS: Final = {field.number: field.name for field in wire.Command.DESCRIPTOR.fields if field.name != "type"}


class Transmit(NamedTuple):
    """The broker waits for this frame: a PONG, or the answer to an authentication challenge."""

    frame: bytes


class Reply(NamedTuple):
    request_id: int
    body: Any


class Refusal(NamedTuple):
    """An ERROR, or a response that holds an error."""

    request_id: int
    code: int
    reason: str


class LoginRefused(NamedTuple):
    """The broker has refused the CONNECT, or a renewed token. The connection is of no further use."""

    code: int
    reason: str


class Closed(NamedTuple):
    """The broker has closed a producer or a consumer."""

    id: int
    is_consumer: bool
    assigned_url: str
    """The topic's next owner (PIP-307), or empty. It uses TLS if this connection does."""


class Received(NamedTuple):
    """An entry for a consumer."""

    consumer_id: int
    id: wire.MessageId
    entry: bytes


class Migrated(NamedTuple):
    """The topic of a producer or a consumer has gone to another cluster (PIP-188)."""

    id: int
    is_consumer: bool
    url: str
    """It uses TLS if this connection does, and is empty if that cluster has no such port."""
    url_tls: str


Event = (
    wire.Connected | wire.SendReceipt | wire.SendError | Transmit | Reply | Refusal | LoginRefused | Closed | Migrated
)


class ClientSession:
    """The protocol state of one connection to a broker: the part of Pulsar's `ClientCnx` that needs no socket.

    No id is used twice, so a late answer matches nothing. `read_proof` is called for the CONNECT and again for each
    challenge, so a renewed token is picked up. A URL in an event never leads from TLS to a plain port.
    """

    def __init__(
        self, auth_method: str, read_proof: Callable[[], bytes], is_tls: bool, max_frame_bytes: int = 4 * 2**20
    ) -> None:
        self.is_tls = is_tls
        self.ids = itertools.count(1)
        """For requests and producers alike."""
        self._auth_method, self._read_proof = auth_method, read_proof
        self._parser = FrameParser(max_frame_bytes)
        self._is_connected = False

    @property
    def error(self) -> MalformedFrame | None:
        """Set once `receive` has met bytes that are not the protocol. The caller then closes the connection."""
        return self._parser.error

    def connect(self, version: str, features: wire.Features | None = None, proxied_broker: str | None = None) -> bytes:
        """Returns the first frame. `proxied_broker` is the `host:port` that a proxy should connect it to."""
        connect = wire.Connect(
            client_version=version,
            protocol_version=PROTOCOL_VERSION,
            proxy_to_broker_url=proxied_broker,
            auth_method=self._auth_method,
            auth_data=self._read_proof(),
            features=features,
        )
        return encode(connect=connect)

    def request(self, **command: Any) -> tuple[int, bytes]:
        """Gives the next id to one request, which is named by its field. Returns the id and the frame."""
        (body,) = command.values()
        body.request_id = next(self.ids)
        return body.request_id, encode(**command)

    def receive(self, data: bytes) -> Iterator[Event | Received]:
        """Takes bytes as they come from the socket."""
        for command, entry in self._parser.feed(data):
            if command.type == _SEND_RECEIPT:  # There may be one for each entry, so it takes the shortest way.
                yield command.send_receipt
            elif command.HasField("delivery"):
                yield Received(command.delivery.consumer_id, command.delivery.id, entry)
            elif event := self.interpret(command):
                yield event

    def interpret(self, command: wire.Command) -> Event | None:
        """For a caller that finds the frames itself. None for a command that asks nothing of a client."""
        if not (name := _FIELDS.get(command.type)):
            return None
        body = getattr(command, name)
        match name:
            case "send_receipt" | "send_error":
                return body  # type: ignore[no-any-return]
            case "ping":
                return Transmit(encode(pong=wire.Empty()))
            case "auth_challenge":
                proof = wire.AuthProof(method=self._auth_method, data=self._read_proof())
                return Transmit(encode(auth_response=wire.AuthResponse(proof=proof)))
            case "close_producer" | "close_consumer":
                url = body.assigned_url_tls if self.is_tls else body.assigned_url
                return Closed(body.id, name == "close_consumer", url)
            case "topic_migrated":
                return Migrated(body.id, body.is_consumer, body.url_tls if self.is_tls else body.url, body.url_tls)
            case "error" if body.code == wire.AUTHENTICATION or not self._is_connected:
                return LoginRefused(body.code, body.reason)
            case "connected" if not self._is_connected:
                self._is_connected = True
                return command.connected
        if not self._is_connected or not hasattr(body, "request_id"):
            return None
        return Refusal(body.request_id, body.code, body.reason) if _is_refusal(body) else Reply(body.request_id, body)


def _is_refusal(body: Any) -> bool:
    if getattr(body, "failed", False) or getattr(body, "answer", None) == wire.LookupResponse.FAILED:
        return True
    return hasattr(body, "code") and (body.HasField("code") or body.HasField("reason"))


class LookupStep(NamedTuple):
    """The broker that the answer to a LOOKUP names."""

    url: str
    """Empty if that broker has no port with the security of the connection that asked."""
    proxy_url: str | None
    """Where to connect in order to reach it, if it is behind a proxy."""
    is_owner: bool


class TopicLookup:
    """One search for a topic's owner, as in Pulsar's `BinaryProtoLookupService`.

    The caller sends each of `requests` to the broker that `follow` named last, beginning at `first_url`, until a step
    is the owner. If the requests run out, there were too many redirects.
    """

    def __init__(self, topic: str, first_url: str, is_tls: bool, listener: str = "") -> None:
        self._topic, self._first_url, self._is_tls, self._listener = topic, first_url, is_tls, listener or None
        self._is_authoritative = False

    def requests(self) -> Iterator[wire.Lookup]:
        for _ in range(MAX_REDIRECTS):
            yield wire.Lookup(topic=self._topic, authoritative=self._is_authoritative, listener=self._listener)

    def follow(self, answer: wire.LookupResponse) -> LookupStep:
        self._is_authoritative = answer.authoritative
        proxy_url = self._first_url if answer.through_service_url else None
        url = answer.url_tls if self._is_tls else answer.url
        return LookupStep(url, proxy_url, answer.answer == wire.LookupResponse.CONNECT)
