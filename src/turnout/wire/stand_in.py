"""The owner's end of forwarding: it runs a client's commands as if that client were connected here."""

from typing import Any, Final

from turnout.broker.gate import Broker
from turnout.model.errors import Conflict, TurnoutError, Unavailable
from turnout.protocol.frames import encode
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.topics.client import Redirect
from turnout.topics.consumer import Consumer, ConsumerOptions, SubscriptionType
from turnout.topics.topic import Topic
from turnout.wire.consumers import Attached, Consumers
from turnout.wire.forwarding import IGNORED_ACKS, Forwarded, consumer_of
from turnout.wire.producers import Producers
from turnout.wire.replies import ack_response, close, refusal

_BODIES: Final = {
    field.name: getattr(wire, field.message_type.name) for field in wire.Command.DESCRIPTOR.fields if field.message_type
}


class _FarClient:
    address = version = ""
    writable = False

    def write(self, data: bytes) -> None:
        """What a consumer is told unasked, it will be told again when it connects."""

    def count_unstored(self, change_bytes: int) -> None:
        pass

    def close_producer(self, producer_id: int, to: Redirect | None = None) -> None:
        pass

    def close_consumer(self, consumer_id: int, to: Redirect | None = None) -> None:
        pass


async def answer_forwarded(broker: Broker, request: Forwarded) -> bytes:
    name = TopicName.parse(request.topic)
    commands = [(command, _BODIES[command].FromString(data)) for command, data in request.commands]
    command, body = commands[0]
    if command not in ("producer", "subscribe"):
        return await broker.with_topic(name, False, lambda topic: _run(broker, topic, request, commands))
    try:
        return await _admit(broker, body)
    except Unavailable:
        raise
    except TurnoutError as error:
        return refusal(command, body.request_id, error)


async def _admit(broker: Broker, request: wire.Producer | wire.Subscribe) -> bytes:
    """Accepts it and sends it here in one breath. Some clients never retry a refusal, but all follow a Close."""
    here = Redirect.to(broker.membership.me)
    if isinstance(request, wire.Producer):
        producers = Producers(broker, _FarClient())
        try:
            return await producers.open(request) + encode(close_producer=close(request.producer_id, here))
        finally:
            producers.close_all()
    consumers = Consumers(broker, _FarClient())
    try:
        answer = await consumers.open(request)
        if attached := consumers.attached.get(request.consumer_id):
            attached.subscription.expect_reader()
        return answer + encode(close_consumer=close(request.consumer_id, here))
    finally:
        consumers.close_all()


async def _run(broker: Broker, topic: Topic, request: Forwarded, commands: list[tuple[str, Any]]) -> bytes:
    subscription, consumers, replies = topic.subscription(request.subscription), Consumers(broker, _FarClient()), []
    options = ConsumerOptions(id=0, name="", type=subscription.type or SubscriptionType.Exclusive)
    attached = Attached(topic, subscription, Consumer(_FarClient(), options, -1, 0))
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
