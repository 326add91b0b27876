"""The owner's end of forwarding: it runs a client's commands as if that client were connected here."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Final

from msgspec.structs import replace

from turnout.broker.broker import Broker
from turnout.errors import Conflict, TurnoutError, Unavailable
from turnout.model.migration_types import TopicMoved
from turnout.moves.migration.rpc import MAX_HOPS
from turnout.moves.migration.service import MigrationService
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.topics.admission import AdmittedConsumer
from turnout.topics.client import Redirect
from turnout.topics.consumer import Consumer, ConsumerOptions, SubscriptionType
from turnout.topics.topic import Topic
from turnout.wire import schemas
from turnout.wire.command_forwarding.sender import (
    FORWARD,
    IGNORED_ACKS,
    OPENED_AT_OWNER,
    ForwardRequest,
    ForwardResponse,
    consumer_of,
)
from turnout.wire.consumers import ConsumerCommands
from turnout.wire.producers import ProducerCommands, ProducerQueued
from turnout.wire.replies import ack_response, refusal

_BODIES: Final = {
    field.name: getattr(wire, field.message_type.name) for field in wire.Command.DESCRIPTOR.fields if field.message_type
}
_QUERIES: Final[dict[str, Callable[[Broker, Any], Awaitable[bytes]]]] = {
    "get_schema": schemas.get_schema,
    "add_schema": schemas.add_schema,
}


class _ForwardedClient:
    """Stands for a client that is connected to another broker. Whatever is written to it is dropped."""

    address = host = version = ""
    protocol_version = 0
    writable = is_held_back = is_short_of_room = False

    def write(self, data: bytes) -> None:
        """What a consumer is told unasked, it will be told again when it connects."""

    def count_unstored(self, change_bytes: int) -> None:
        pass

    def set_aside(self, change_bytes: int) -> bool:
        return True

    async def close_if_dead(self, timeout_s: float) -> bool:
        return False

    def arriving(self, producer_id: int) -> None:
        pass

    async def round_trip(self) -> None:
        pass

    def close_producer(self, producer_id: int, to: Redirect | None = None) -> None:
        pass

    def close_consumer(self, consumer_id: int, to: Redirect | None = None) -> None:
        pass


async def answer_forwarded(broker: Broker, migrations: MigrationService, request: ForwardRequest) -> ForwardResponse:
    try:
        return await _answer(broker, request)
    except TopicMoved as moved:
        if request.hops >= MAX_HOPS:
            raise Unavailable(f"{moved.topic} is between two clusters, as it is being migrated. Try again") from None
        is_client = not request.hops and request.commands[0][0] in ("producer", "subscribe")
        await migrations.source.finish_handoff(moved, is_client=is_client)
        onward = replace(request, hops=request.hops + 1)
        answer = await migrations.cluster_rpc.ask(moved.remote.admin_url, FORWARD, onward, moved.topic)
        if moved.is_new and answer.redirect:
            await migrations.new_topics.remember(moved)
        return replace(answer, redirect=answer.redirect and answer.redirect.via_cluster(moved.remote))


async def _answer(broker: Broker, request: ForwardRequest) -> ForwardResponse:
    commands = [(command, _BODIES[command].FromString(data)) for command, data in request.commands]
    command, body = commands[0]
    if command not in OPENED_AT_OWNER:
        name = TopicName.parse(request.topic)
        return ForwardResponse(await broker.with_topic(name, False, partial(_run, broker, request, commands)))
    try:
        if command in _QUERIES:
            return ForwardResponse(await _QUERIES[command](broker, body))
        return ForwardResponse(await _admit(broker, body), Redirect.to(broker.membership.me))
    except ProducerQueued as queued:
        return ForwardResponse(queued.notice, Redirect.to(broker.membership.me), is_queued=True)
    except (Unavailable, TopicMoved):
        raise
    except TurnoutError as error:
        return ForwardResponse(refusal(command, body.request_id, error))


async def _admit(broker: Broker, request: wire.Producer | wire.Subscribe) -> bytes:
    """Does all that admitting it would, and then removes it, since it is about to connect here."""
    if isinstance(request, wire.Producer):
        return await ProducerCommands(broker, _ForwardedClient()).open_at_owner(request)
    consumers = ConsumerCommands(broker, _ForwardedClient())
    try:
        answer = await consumers.open(request)
        if attached := consumers.attached.get(request.consumer_id):
            attached.subscription.expect_reader()
        return answer
    finally:
        consumers.close_all()


async def _run(broker: Broker, request: ForwardRequest, commands: list[tuple[str, Any]], topic: Topic) -> bytes:
    subscription, replies = topic.subscription(request.subscription), []
    consumers = ConsumerCommands(broker, _ForwardedClient())
    options = ConsumerOptions(id=0, name="", type=subscription.type or SubscriptionType.Exclusive)
    attached = AdmittedConsumer(topic, subscription, Consumer(_ForwardedClient(), options, -1, 0))
    for name, body in commands:
        consumers.attached[consumer_of(body)] = attached
        try:
            if name != "ack":
                if name == "close_consumer":
                    subscription.forget_reader()
                replies.append(await consumers.requests[name](body))
                continue
            # A seek outranks the acks of what was delivered before it. Only the very next load knows of every seek.
            if subscription.was_reset or topic.log.opened_after != request.sealed_ledger:
                IGNORED_ACKS.inc()
                raise Conflict("the subscription has been moved or reset since that delivery")
            consumers.apply_ack(body)
            if body.HasField("request_id"):
                replies.append(ack_response(body, None))
        except Unavailable:
            raise
        except TurnoutError as error:
            if body.HasField("request_id"):
                replies.append(ack_response(body, error) if name == "ack" else refusal(name, body.request_id, error))
    if any(name == "ack" and body.HasField("request_id") for name, body in commands):
        await subscription.cursor.save()
    return b"".join(replies)
