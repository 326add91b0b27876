"""The routes that create, list, reset and delete a topic's subscriptions, and keep their properties."""

from collections.abc import Awaitable, Callable

import msgspec

from turnout.admin.http.fan_out import over_partitions, partitions_of
from turnout.admin.http.routing import TOPIC, AdminRequest, Routes
from turnout.auth.principals import Access
from turnout.errors import Conflict, NotAllowed, NotFound, PreconditionFailed
from turnout.log import compacted_format
from turnout.protocol.entries import header_of
from turnout.protocol.positions import Position
from turnout.takeover.green.provisioning_calls import ProvisioningCalls
from turnout.topics import seek
from turnout.topics.subscription import Subscription
from turnout.topics.topic import Topic

routes = Routes(TOPIC)
_ONE = "/subscription/{subscription}"
_LATEST = 2**63 - 1


class _Position(msgspec.Struct, rename="camel"):
    ledger_id: int = _LATEST
    entry_id: int = _LATEST
    batch_index: int = -1
    excluded: bool = False
    properties: dict[str, str] | None = None


def _position(call: AdminRequest, if_empty: bytes = b"") -> _Position:
    """Pulsar also takes the bare words `earliest` and `latest`."""
    if (given := call.body(object, if_empty)) in ("earliest", "latest"):
        return _Position(-1, -1) if given == "earliest" else _Position()
    return call.body(_Position, if_empty)


async def _with_subscription(call: AdminRequest, use: Callable[[Topic, Subscription], Awaitable[object]]) -> None:
    async def use_it(topic: Topic) -> None:
        await use(topic, topic.subscription(call["subscription"]))
        if topic.migration:
            topic.migration.wake()

    await call.broker.with_topic(call.topic, False, use_it)


async def _check_position_fits(call: AdminRequest, position: _Position) -> None:
    if position.ledger_id not in (-1, _LATEST) and await partitions_of(call):
        raise NotAllowed(
            "Reset-cursor at position is not allowed for partitioned-topic: a message id belongs to one partition. "
            f"Name a partition of {call.topic}"
        )


@routes.add("GET", "/subscriptions", Access.CONSUMER)
@over_partitions(lambda lists: sorted({name for names in lists for name in names}))
async def list_subscriptions(call: AdminRequest) -> object:
    return sorted((await call.broker.acquire(call.topic)).subscriptions)


@routes.add("PUT", _ONE, Access.CLIENT)
async def create(call: AdminRequest) -> object:
    await _check_position_fits(call, position := _position(call, b"{}"))
    pulsar = ProvisioningCalls(call.broker, call.moves.broker_rpc, call.headers)
    if position.ledger_id == -1 and await pulsar.prepare_subscription(call.topic, call["subscription"]):
        return None
    await call.cluster.catalog.describe(call.topic, may_create=True)
    return await _create(call)


@over_partitions(tolerate=Conflict.status)
async def _create(call: AdminRequest) -> None:
    position, replicated = _position(call, b"{}"), call.flag("replicated")

    async def add(topic: Topic) -> None:
        start, compacted_at = seek.at_position(topic.log, Position(position.ledger_id, position.entry_id))
        if topic.migration and position.ledger_id == _LATEST and call["subscription"] not in topic.subscriptions:
            raise topic.migration.moved
        made = await topic.ensure_subscription(
            call["subscription"], start, position.properties or {}, must_be_new=True, compacted_at=compacted_at
        )
        if replicated:
            await topic.replication.set_replicated(made, True)

    await call.broker.with_topic(call.topic, True, add)


@routes.add("DELETE", _ONE, Access.CLIENT)
@over_partitions(tolerate=NotFound.status)
async def delete(call: AdminRequest) -> None:
    if call["subscription"] == compacted_format.CURSOR:
        await call.broker.with_topic(call.topic, False, lambda topic: topic.forget_compacted())
        return
    force = call.flag("force")
    await _with_subscription(call, lambda topic, found: topic.delete_subscription(found.name, force=force))


@routes.add("POST", f"{_ONE}/resetcursor/{{timestamp}}", Access.CLIENT)
@over_partitions()
async def reset_to_time(call: AdminRequest) -> None:
    async def reset(topic: Topic, subscription: Subscription) -> None:
        await subscription.reset(*await seek.at_time(topic.log, time_ms))

    time_ms = call.number("timestamp", low=-1)
    await _with_subscription(call, reset)


@routes.add("POST", f"{_ONE}/resetcursor", Access.CLIENT)
async def reset_to_position(call: AdminRequest) -> object:
    await _check_position_fits(call, _position(call))
    return await _reset_to_position(call)


@over_partitions()
async def _reset_to_position(call: AdminRequest) -> None:
    position = _position(call)

    async def reset(topic: Topic, subscription: Subscription) -> None:
        offset, unacked = topic.log.index.offset(position.ledger_id, position.entry_id), 0
        if offset is None:
            offset = topic.log.index.offset_from(position.ledger_id, position.entry_id)
        elif position.batch_index < 0:
            offset += position.excluded
        else:
            size, first = header_of(await topic.log.entry(offset)).batch_size, position.batch_index + position.excluded
            if first >= size:
                offset += 1
            elif first:
                unacked = (1 << size) - (1 << first)
        start = seek.at_position(topic.log, Position(position.ledger_id, position.entry_id + position.excluded))
        await subscription.reset(offset, start.compacted_at, unacked)

    await _with_subscription(call, reset)


@routes.add("GET", f"{_ONE}/properties", Access.CLIENT)
@over_partitions(lambda maps: {key: value for each in maps for key, value in each.items()})
async def get_properties(call: AdminRequest) -> object:
    return dict((await call.broker.acquire(call.topic)).subscription(call["subscription"]).cursor.properties)


@routes.add("PUT", f"{_ONE}/properties", Access.CLIENT)
@over_partitions()
async def set_properties(call: AdminRequest) -> None:
    async def replace(topic: Topic, subscription: Subscription) -> None:
        for cursor in topic.log.durable_cursors:
            if cursor is subscription.cursor:
                return await cursor.set_properties(properties)
        raise PreconditionFailed(f"{subscription.name!r} is a reader's subscription, which keeps no properties")

    properties = call.body(dict[str, str], b"{}")
    await _with_subscription(call, replace)
