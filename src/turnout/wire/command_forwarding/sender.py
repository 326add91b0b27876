"""Passes on to a topic's owner what a client has said to another broker, so that a move refuses nothing.

A consumer goes on acking, and may seek or close, while its topic is sealed and until it has seen our Close. And a
producer or consumer may ask to be opened here just after the topic has left.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Final

import msgspec
from prometheus_client import Counter

from turnout.broker.rpc import BrokerRpc, RpcMethod, ServedByPulsar
from turnout.errors import TurnoutError, Unavailable
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import Tasks
from turnout.topics.client import Redirect
from turnout.topics.topic import Topic
from turnout.wire.replies import ack_response, refusal, success

FORWARDED: Final = frozenset({"ack", "seek", "last_id", "consumer_stats", "unsubscribe", "close_consumer"})
OPENED_AT_OWNER: Final = frozenset({"producer", "subscribe", "get_schema", "add_schema"})
_REMEMBER_S: Final = 60.0
_MAX_WAITING_BYTES: Final = 2**20

_FORWARDED_ACKS: Final = Counter("turnout_lb_forwarded_ack", "Acks passed on to a topic's new owner.")
IGNORED_ACKS: Final = Counter("brk_lb_ignored_ack", "Acks dropped during a move. Their messages come again.")


class ForwardRequest(msgspec.Struct, frozen=True):
    """The commands of one consumer, or one request that opens something, each as its name and its protobuf bytes."""

    topic: str
    subscription: str
    sealed_ledger: int | None
    """The last ledger of the load that delivered what is being acked."""
    commands: list[tuple[str, bytes]]
    hops: int = 0
    """How many times it has passed from one cluster to another."""


class ForwardResponse(msgspec.Struct, frozen=True):
    """The frames that the owner would have sent to the client."""

    replies: bytes
    redirect: Redirect | None = None
    """Where a producer or consumer that was accepted must go."""
    is_queued: bool = False
    """It is a producer that will have to wait there, so its request stays open."""


FORWARD: Final = RpcMethod("forward", ForwardRequest, ForwardResponse)


def consumer_of(command: Any) -> int:
    return int(command.id if isinstance(command, wire.Close) else command.consumer_id)


@dataclass(eq=False)
class ForwardQueue:
    """A consumer whose topic has been sealed here."""

    topic: TopicName
    subscription: str
    sealed: Topic | None
    """None if the consumer asked to be opened here after the topic had left."""
    waiting: list[tuple[str, Any]] = field(default_factory=list)
    waiting_bytes: int = 0
    is_sending: bool = False
    has_left: bool = False
    deferred_close: bytes = b""


class Forwarder:
    """Forwards one connection's commands.

    A consumer's commands reach the owner in order, one call at a time. The broker's own `CommandCloseConsumer` is
    written only after the acks before it have been answered, so the new owner does not deliver those messages again.
    """

    def __init__(self, calls: BrokerRpc, write: Callable[[bytes], None], tasks: Tasks, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._calls = calls
        self._write = write
        self._tasks = tasks
        self.queues: dict[int, ForwardQueue] = {}

    def start_queue(self, consumer_id: int, topic: TopicName, subscription: str, sealed: Topic | None) -> None:
        known = self.queues.get(consumer_id)
        if not known or known.topic != topic or (sealed and known.sealed is not sealed):
            self.queues[consumer_id] = ForwardQueue(topic, subscription, sealed)

    async def open_at_owner(self, topic: TopicName, name: str, request: Any) -> ForwardResponse:
        """Has the owner admit a producer or consumer, creating what it needs, and returns the owner's answer."""
        return await self._call(topic, ForwardRequest(str(topic), "", None, [(name, request.SerializeToString())]))

    def forward(self, consumer_id: int, name: str, body: Any) -> None:
        queue = self.queues[consumer_id]
        queue.has_left |= name == "close_consumer"
        if queue.waiting_bytes > _MAX_WAITING_BYTES:
            self._fail([(name, body)], Unavailable(f"{queue.topic} is being unloaded"))
            return
        queue.waiting.append((name, body))
        queue.waiting_bytes += body.ByteSize() + 100
        if not queue.is_sending:
            queue.is_sending = True
            self._tasks.spawn(self._send(queue))

    def close_after_forwarding(self, consumer_id: int, close: bytes) -> None:
        """Writes our Close after the acks so far have reached the owner, which then need not deliver them again."""
        if queue := self.queues.get(consumer_id):
            asyncio.get_running_loop().call_later(_REMEMBER_S, self._forget, consumer_id, queue)
            if queue.is_sending and close:
                queue.deferred_close = close
                return
        self._write(close)

    async def _send(self, queue: ForwardQueue) -> None:
        if queue.sealed:
            await queue.sealed.released.wait()
        sealed_ledger = queue.sealed.log.last_ledger_id if queue.sealed else None
        while commands := queue.waiting:
            queue.waiting, queue.waiting_bytes = [], 0
            encoded = [(name, body.SerializeToString()) for name, body in commands]
            request = ForwardRequest(str(queue.topic), queue.subscription, sealed_ledger, encoded)
            try:
                replies = (await self._call(queue.topic, request)).replies
            except TurnoutError as error:
                self._fail(commands, error)
            else:
                self._write(replies)
                _FORWARDED_ACKS.inc(sum(name == "ack" for name, _ in commands))
                queue.has_left |= any(n == "unsubscribe" and success(b.request_id) in replies for n, b in commands)
            if queue.deferred_close and not queue.has_left:
                self._write(queue.deferred_close)
            queue.deferred_close = b""
        queue.is_sending = False

    async def _call(self, topic: TopicName, request: ForwardRequest) -> ForwardResponse:
        retry = Retry(0.002, 0.25, self._timeout_s, from_now=True)
        while True:
            try:
                return await self._calls.to_owner(topic, FORWARD, request)
            except Unavailable as error:
                if isinstance(error, ServedByPulsar) or retry.has_timed_out() or self._calls.is_closed:
                    raise
                await retry.wait()

    def _fail(self, commands: list[tuple[str, Any]], error: TurnoutError) -> None:
        for name, body in commands:
            IGNORED_ACKS.inc(name == "ack")
            if name == "close_consumer":
                self._write(success(body.request_id))
            elif body.HasField("request_id"):
                self._write(ack_response(body, error) if name == "ack" else refusal(name, body.request_id, error))

    def _forget(self, consumer_id: int, queue: ForwardQueue) -> None:
        if self.queues.get(consumer_id) is queue:
            del self.queues[consumer_id]
