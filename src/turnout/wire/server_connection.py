"""One client's connection: the handshake, and which handler takes each command."""

import logging
import struct
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import Any, Final

from google.protobuf.message import DecodeError

from turnout import __version__
from turnout.auth.authenticator import Authenticator
from turnout.auth.principals import Access, RequiredPermission
from turnout.broker.broker import Broker, NotOwner
from turnout.broker.rpc import BrokerRpc
from turnout.errors import NotAllowed, Unavailable
from turnout.kernels.rows import AckGroup, SendGroup
from turnout.model.migration_types import TopicMoved
from turnout.protocol.client_quirks import quirks_of
from turnout.protocol.entries import header_of
from turnout.protocol.frames import (
    FRAME_PADDING_BYTES,
    NOT_PROTOBUF,
    PROTOCOL_VERSION,
    MalformedFrame,
    encode,
)
from turnout.protocol.names import TopicName, as_text
from turnout.protocol.pb import wire_pb2 as wire
from turnout.runtime.tasks import Tasks
from turnout.topics.client import Redirect, follows_migrations
from turnout.wire import lookup, schemas
from turnout.wire.authentication import ConnectionAuth, is_proxied, need_of_producer
from turnout.wire.command_forwarding.sender import FORWARDED, OPENED_AT_OWNER, Forwarder, consumer_of
from turnout.wire.connection_limits import ConnectionLimits
from turnout.wire.consumers import ConsumerCommands, as_command
from turnout.wire.frame_transport import FrameTransport, PublishBuffer
from turnout.wire.producers import ProducerCommands
from turnout.wire.proxied_redirects import through_proxy
from turnout.wire.replies import close, refusal
from turnout.wire.request_queue import RequestQueue, TooManyRequests
from turnout.wire.topic_list_cache import TopicLists
from turnout.wire.topic_watchers import TopicWatchers

log = logging.getLogger(__name__)

_FIELDS: Final = {field.number: field.name for field in wire.Command.DESCRIPTOR.fields if field.name != "type"}
_SEND: Final = wire.Command.SEND_FIELD_NUMBER
_PONG: Final = encode(pong=wire.Empty())
_HEADER_BYTES: Final = 1024
_NO_CONNECT: Final = "it did not begin with CONNECT"
_ONE_STEP: Final = (None,)
_IDS_AT_ONCE: Final = 2000
"""An ack or a request for redelivery that names more messages is handled in parts."""
_ID_BYTES_AT_ONCE: Final = 8 * _IDS_AT_ONCE


class ServerConnection(FrameTransport):
    """One client's connection: Pulsar's `ServerCnx`.

    It takes nothing before CONNECT. A command that has no reply is handled at once, and a request runs as a task. A
    consumer whose topic is sealed has its commands forwarded until it has reconnected.
    """

    def __init__(
        self,
        broker: Broker,
        calls: BrokerRpc,
        authenticator: Authenticator,
        buffer: PublishBuffer,
        limits: ConnectionLimits,
        lists: TopicLists,
        open_connections: dict[FrameTransport, None],
    ) -> None:
        settings = broker.cluster.settings
        super().__init__(settings.max_message_bytes, buffer, limits, open_connections)
        self.version = ""
        self.protocol_version = 0
        self._is_proxied = False
        self._broker = broker
        self._producers = ProducerCommands(broker, self)
        self._consumers = ConsumerCommands(broker, self)
        self._watchers = TopicWatchers(lists, self)
        self._tasks = Tasks()
        self._queue = RequestQueue(self._tasks)
        self._deferred_redirects: dict[int, Redirect] = {}
        self._forwarder = Forwarder(calls, self.write, self._tasks, settings.hold_ms / 1000)
        self._auth = ConnectionAuth(broker.cluster.authorizer, settings.refresh_s, authenticator, self, self._tasks)
        self._one_way_handlers: dict[str, Callable[[Any], None]] = {
            "auth_response": self._auth.renew,
            "ack": self._consumers.ack,
            "flow": self._consumers.flow,
            "redeliver": self._consumers.redeliver,
            "ping": lambda _: self.write(_PONG),
            "pong": lambda _: self._note_pong(),
        }
        self._requests: dict[str, Callable[[Any], Awaitable[bytes]]] = {
            "producer": self._producers.open,
            "close_producer": self._producers.close,
            **self._consumers.requests,
            "lookup": partial(lookup.lookup, broker),
            "partitions": partial(lookup.partitions, broker),
            "list_topics": partial(lookup.list_topics, lists),
            "get_schema": partial(schemas.get_schema, broker),
            "add_schema": partial(schemas.add_schema, broker),
            "new_transaction": partial(lookup.refuse_transactions, broker),
            "coordinator_connect": partial(lookup.refuse_transactions, broker),
            "watch_topics": self._watchers.open,
            "close_watcher": self._watchers.close,
        }

    def close_producer(self, producer_id: int, to: Redirect | None = None) -> None:
        if self._producers.forget(producer_id):
            if to and self._followable(to) and self._must_defer_redirect(to):
                self._deferred_redirects[producer_id], to = to, Redirect.to(self._broker.membership.me)
            self.write(close(producer_id, self._followable(to), is_consumer=False))

    def close_consumer(self, consumer_id: int, to: Redirect | None = None) -> None:
        if not self._is_forwarded(consumer_id) and to and (attached := self._consumers.attached.get(consumer_id)):
            self._forwarder.start_queue(consumer_id, attached.topic.name, attached.subscription.name, None)
        if self._consumers.forget(consumer_id):
            frame = close(consumer_id, self._followable(to), is_consumer=True)
            self._forwarder.close_after_forwarding(consumer_id, frame)

    def arriving(self, producer_id: int) -> tuple[wire.EntryHeader, int] | None:
        if not (begun := self._parser.peek(FRAME_PADDING_BYTES)):
            return None
        try:
            command, header = wire.Command.FromString(begun[0]), header_of(begun[1])
        except (DecodeError, struct.error):
            return None
        is_its_send = command.type == _SEND and command.send.producer_id == producer_id
        return (header, self._parser.buffered_bytes) if is_its_send else None

    def check_credentials(self) -> None:
        """Asks for new ones if their key or password has been withdrawn."""
        self._auth.check_withdrawn()

    async def review(self) -> None:
        """Closes the producers and consumers that the caller may no longer have. Their clients then learn why."""
        if not self._auth.is_limited:
            return
        for producer_id, topic, producer_name in self._producers.listed():
            if await self._auth.has_lost(need_of_producer(topic, producer_name)):
                self._tasks.spawn(self._evict_producer(producer_id))
        for watcher_id, namespace in list(self._watchers.namespaces.items()):
            if await self._auth.has_lost(RequiredPermission.on(Access.CLIENT, namespace)):
                self._watchers.cancel(watcher_id)
        held = [(key, each.topic.name, each.subscription.name) for key, each in self._consumers.attached.items()]
        held += [(key, each.topic, each.subscription) for key, each in self._forwarder.queues.items()]
        for consumer_id, name, subscription in held:
            if await self._auth.has_lost(RequiredPermission.on(Access.CONSUMER, name, subscription)):
                self._forwarder.queues.pop(consumer_id, None)
                if self._consumers.cancel(consumer_id):
                    self.write(close(consumer_id, None, is_consumer=True))

    async def _evict_producer(self, producer_id: int) -> None:
        if self._producers.is_open(producer_id):  # An earlier review may have closed it meanwhile.
            await self._producers.close(wire.Close(id=producer_id))
            self.write(close(producer_id, None, is_consumer=False))

    def _close_handles(self) -> Iterator[None]:
        self._auth.end()
        self._queue.clear()
        self._watchers.close_all()
        self._producers.close_all()
        yield from self._consumers.close_one_by_one()

    def _became_writable(self) -> None:
        self._consumers.wake_all()
        self._watchers.wake_all()

    def _set_aside_delayed_sends(self) -> None:
        self._producers.set_aside_delayed_sends()

    def _handle(self, frames: list[SendGroup | AckGroup | tuple[bytes, bytes]]) -> Iterator[None]:
        producers = self._producers
        steps: Iterable[None]
        try:
            for frame in frames:
                if isinstance(frame, SendGroup):
                    steps = _ONE_STEP if producers.send_all(frame) else producers.send_one_by_one(frame)
                elif isinstance(frame, AckGroup):
                    steps = self._handle_acks(frame)
                elif (command := wire.Command.FromString(frame[0])).type == _SEND and command.HasField("send"):
                    producers.send(command.send, frame[1])
                    steps = _ONE_STEP
                else:
                    steps = self._handle_other(command, frame[0])
                for _ in steps:
                    if self._is_turn_over():
                        producers.flush()
                        yield
        except DecodeError:
            raise MalformedFrame(NOT_PROTOBUF) from None
        finally:
            producers.flush()

    def _handle_acks(self, acks: AckGroup) -> Iterator[None]:
        if not self._is_connected:
            raise MalformedFrame(_NO_CONNECT)
        for part in _group_in_parts(acks) if len(acks.entry_ids) > _ID_BYTES_AT_ONCE else (acks,):
            if not (self._is_forwarded(part.consumer_id) and self._forward("ack", as_command(part))):
                self._consumers.ack_all(part)
            yield

    def _handle_other(self, command: wire.Command, encoded: bytes) -> Iterator[None]:
        name: Any = _FIELDS.get(command.type)
        is_known = name in self._one_way_handlers or name in self._requests or name == "connect"
        if not is_known:
            raise MalformedFrame(f"it sent command {command.type}, which Turnout does not take")
        if not command.IsInitialized() or not (command.HasField(name) or name in ("ping", "pong")):
            raise MalformedFrame(f"its {name} command lacks a required field")
        if self._is_connected == (name == "connect"):
            raise MalformedFrame("it sent a second CONNECT" if self._is_connected else _NO_CONNECT)
        body = getattr(command, name)
        if name == "connect":
            self._auth.begin(body, partial(self._complete_handshake, body))
        elif name in self._one_way_handlers:
            for part in _in_parts(body) if name in ("ack", "redeliver") and len(body.ids) > _IDS_AT_ONCE else (body,):
                if not self._forward(name, part):
                    self._one_way_handlers[name](part)
                yield
        else:
            try:
                self._queue.submit(partial(self._answer, name, encoded), len(encoded))
            except TooManyRequests as error:
                self.write(refusal(name, body.request_id, error))
            yield

    def _complete_handshake(self, connect: wire.Connect) -> None:
        try:
            self._limits.admit(self)
        except NotAllowed as error:
            self._auth.refuse(error)
            return
        self._is_connected, self.version = True, as_text(connect.client_version)[:200]
        self._is_proxied = is_proxied(connect)
        self._producers.is_trusted = not self._auth.is_limited
        me, self.protocol_version = self._broker.membership.me, connect.protocol_version
        most_bytes = self._broker.cluster.settings.max_message_bytes
        if entry_bytes := self._broker.cluster.ledgers.max_entry_bytes:
            most_bytes = min(most_bytes, entry_bytes - _HEADER_BYTES)
        answer = wire.Connected(
            server_version=f"Turnout {__version__}",
            protocol_version=max(0, min(connect.protocol_version, PROTOCOL_VERSION)),
            max_message_size=most_bytes,
            features=wire.Features(topic_watchers=True, metadata_without_creation=True),
            admin_url=me.web_url_tls if self.is_secure else me.web_url,
        )
        self.write(encode(connected=answer))

    async def _answer(self, name: str, encoded: bytes) -> None:
        """A request waits for its turn as bytes, since a parsed one takes many times the memory."""
        permissions, request = self._broker.cluster.authorizer, getattr(wire.Command.FromString(encoded), name)
        try:
            topic = getattr(request, "topic", "")
            log.debug("%s sends the request %s%s", self.address, name, f" for {topic[:300]!r}" if topic else "")
            changes = permissions.changes
            await self._auth.check(name, request)  # Here, since an owner trusts what is forwarded to it.
            self.write(await self._serve(name, request))
            if permissions.changes != changes and name in ("producer", "subscribe", "watch_topics"):
                self._tasks.spawn(self.review())
        except Exception as error:
            self.write(refusal(name, request.request_id, error))

    async def _serve(self, name: str, request: Any) -> bytes:
        if self._forward(name, request):
            return b""
        if name == "producer" and (to := self._deferred_redirects.pop(request.producer_id, None)):
            return close(request.producer_id, self._followable(to), is_consumer=False)
        try:
            return await self._requests[name](request)
        except (NotOwner, TopicMoved):
            if name not in OPENED_AT_OWNER or not TopicName.parse_any(request.topic).persistent:
                raise
        except Unavailable:
            if name in FORWARDED and await self._is_sealed(request) and self._forward(name, request):
                return b""
            raise
        return await self._open_at_owner(name, request)

    async def _open_at_owner(self, name: str, request: Any) -> bytes:
        """Answers with a success and a redirect together. Some clients never retry a refusal, but all follow this."""
        topic = TopicName.parse_any(request.topic)
        answer = await self._forwarder.open_at_owner(topic, name, request)
        if not answer.redirect:
            return answer.replies
        if not (to := self._followable(answer.redirect)):
            raise NotAllowed(
                f"{topic} has migrated to {answer.redirect.cluster_url}, and this client is too old to follow. "
                "Upgrade it, or give it that service URL"
            )
        if name == "producer" and self._must_defer_redirect(to):
            return close(request.producer_id, to, is_consumer=False)
        if name == "producer":
            self._producers.has_had_one = True
            replies = answer.replies + close(request.producer_id, to, is_consumer=False)
            if answer.is_queued and not quirks_of(self.version).reconnects_while_queued:
                replies += refusal(name, request.request_id, Unavailable(f"{topic} has moved"))
            return replies
        self._forwarder.start_queue(request.consumer_id, topic, request.subscription, None)
        self._forwarder.close_after_forwarding(request.consumer_id, b"")
        return answer.replies + close(request.consumer_id, to, is_consumer=True)

    def _must_defer_redirect(self, to: Redirect) -> bool:
        """A producer cannot be sending while it asks to be opened. So it is closed first, and told when it asks."""
        return to.is_cross_cluster and quirks_of(self.version).deadlocks_if_migrated_while_sending

    def _followable(self, to: Redirect | None) -> Redirect | None:
        """The redirect in a form that this client can follow, if there is one."""
        if not to or (to.is_cross_cluster and not follows_migrations(self)):
            return None
        return through_proxy(to, proxy_uses_tls=self.is_secure) if self._is_proxied else to

    async def _is_sealed(self, request: Any) -> bool:
        """For a request that a closing topic turned away: waits until the topic has gone."""
        attached = self._consumers.attached.get(consumer_of(request))
        if attached and attached.topic.is_closing:
            await attached.topic.released.wait()
        return self._is_forwarded(consumer_of(request))

    def _forward(self, name: str, body: Any) -> bool:
        if name not in FORWARDED or not self._is_forwarded(consumer_id := consumer_of(body)):
            return False
        if name == "close_consumer":
            self._consumers.cancel(consumer_id)
            self._forwarder.close_after_forwarding(consumer_id, b"")
        self._forwarder.forward(consumer_id, name, body)
        return True

    def _is_forwarded(self, consumer_id: int) -> bool:
        """Whether the consumer's topic is sealed, or was when we last saw the consumer."""
        if attached := self._consumers.attached.get(consumer_id):
            topic, subscription, _ = attached
            if subscription.is_stopped and topic.name.persistent:
                self._forwarder.start_queue(consumer_id, topic.name, subscription.name, topic)
            elif self._forwarder.queues:
                self._forwarder.queues.pop(consumer_id, None)
        return consumer_id in self._forwarder.queues


def _group_in_parts(acks: AckGroup) -> Iterator[AckGroup]:
    for start in range(0, len(acks.entry_ids), _ID_BYTES_AT_ONCE):
        request_id = acks.request_id if start + _ID_BYTES_AT_ONCE >= len(acks.entry_ids) else None
        entry_ids = acks.entry_ids[start : start + _ID_BYTES_AT_ONCE]
        yield AckGroup(acks.consumer_id, acks.ledger_id, entry_ids, acks.is_consecutive, request_id)


def _in_parts(command: wire.Ack | wire.Redeliver) -> Iterator[wire.Ack | wire.Redeliver]:
    """Only the last part of an ack asks for a receipt, which covers those before it."""
    rest = {field.name: value for field, value in command.ListFields() if field.name not in ("ids", "request_id")}
    for start in range(0, len(command.ids), _IDS_AT_ONCE):
        part = type(command)(ids=command.ids[start : start + _IDS_AT_ONCE], **rest)
        is_last = start + _IDS_AT_ONCE >= len(command.ids)
        if is_last and isinstance(part, wire.Ack) and isinstance(command, wire.Ack) and command.HasField("request_id"):
            part.request_id = command.request_id
        yield part
