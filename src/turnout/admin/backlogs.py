"""The routes that measure a subscription's backlog, and that skip, expire or clear it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Final

import msgspec

from turnout.admin.http.fan_out import in_one_log, over_partitions, partitions_of
from turnout.admin.http.routing import TOPIC, AdminRequest, Routes
from turnout.auth.principals import Access
from turnout.errors import Conflict, NotAllowed, NotFound, PreconditionFailed
from turnout.protocol.entries import header_of
from turnout.protocol.positions import EARLIEST
from turnout.runtime import clock
from turnout.runtime.tasks import time_sliced
from turnout.topics.subscription import Subscription
from turnout.topics.topic import Topic

routes = Routes(TOPIC)

_ONE: Final = "/subscription/{subscription}"
_MAX_ANALYZED: Final = 100_000
_FILTERED: Final = [f"filter{how}{what}" for how in ("Rejected", "Rescheduled") for what in ("Entries", "Messages")]


class _Position(msgspec.Struct, rename="camel"):
    ledger_id: int
    entry_id: int
    partition_index: int = -1
    batch_index: int = -1
    excluded: bool = False


def _position(call: AdminRequest, if_empty: bytes = b"") -> _Position:
    """Pulsar also takes the bare words `earliest` and `latest`."""
    if (given := call.body(object, if_empty)) in ("earliest", "latest"):
        return _Position(*(EARLIEST if given == "earliest" else (2**63 - 1, 2**63 - 1)))
    return call.body(_Position, if_empty)


async def _with_backlog(call: AdminRequest, use: Callable[[Topic, Subscription], Awaitable[object]]) -> object:
    name = call.topic
    return await call.broker.with_topic(name, False, lambda topic: use(topic, topic.backlog_of(call["subscription"])))


@routes.add("POST", f"{_ONE}/skip_all", Access.CLIENT)
@over_partitions()
async def clear_backlog(call: AdminRequest) -> None:
    async def clear(topic: Topic, subscription: Subscription) -> None:
        subscription.ack_below(topic.log.index.end)
        await subscription.cursor.save()

    await _with_backlog(call, clear)


@routes.add("POST", f"{_ONE}/skip/{{count}}", Access.CLIENT)
async def skip(call: AdminRequest) -> None:
    async def skip_some(_: Topic, subscription: Subscription) -> None:
        subscription.skip(count)
        await subscription.cursor.save()

    count = call.number("count")
    if await partitions_of(call):
        raise NotAllowed(
            "Skip messages on a partitioned topic is not allowed: each partition has its own order of messages. Name "
            f"a partition of {call.topic}"
        )
    await _with_backlog(call, skip_some)


@routes.add("POST", f"{_ONE}/expireMessages/{{seconds}}", Access.CLIENT)
@routes.add("POST", "/all_subscription/expireMessages/{seconds}", Access.TENANT_ADMIN)
@over_partitions()
async def expire(call: AdminRequest) -> None:
    cutoff_ms = clock.time_ms() - call.number("seconds") * 1000

    async def expire_older(topic: Topic) -> None:
        for name in [call["subscription"]] if "subscription" in call.segments else list(topic.subscriptions):
            if await (subscription := topic.backlog_of(name)).expire(cutoff_ms):
                await subscription.cursor.save()

    await call.broker.with_topic(call.topic, False, expire_older)


@routes.add("POST", f"{_ONE}/expireMessages", Access.CONSUMER)
async def expire_through(call: AdminRequest) -> object:
    """Acks up to a message, and that one too unless it is `excluded`."""

    async def expire(topic: Topic) -> None:
        subscription, index = topic.backlog_of(call["subscription"]), topic.log.index
        if position.partition_index not in (-1, topic.name.partition_index):
            raise PreconditionFailed(f"that message id is of partition {position.partition_index}, not of {topic.name}")
        if (position.ledger_id, position.entry_id) > index.position(index.end - 1):
            raise Conflict(f"{topic.name} has no message {position.ledger_id}:{position.entry_id} yet")
        offset, stop = index.offset(position.ledger_id, position.entry_id), position.batch_index + 1 - position.excluded
        if offset is None:
            subscription.expire_below(index.offset_from(position.ledger_id, position.entry_id))
        elif position.batch_index < 0:
            subscription.expire_below(offset + 1 - position.excluded)
        elif stop >= (size := header_of(await topic.log.entry(offset)).batch_size):
            subscription.expire_below(offset + 1)
        else:
            subscription.expire_below(offset)
            if stop:
                subscription.cursor.acks.add_part(offset, (1 << size) - (1 << stop))
        await subscription.cursor.save()

    position = _position(call)
    return await in_one_log(call, expire)


@routes.add("PUT", "/backlogSize", Access.CONSUMER)
async def size_after(call: AdminRequest) -> object:
    async def measure(topic: Topic) -> int:
        index = topic.log.index
        if position.ledger_id < 0:
            return index.size_bytes
        if position.ledger_id not in index.by_id:
            raise NotFound(f"{topic.name} has no ledger {position.ledger_id}")
        return index.bytes_from(index.offset_from(position.ledger_id, position.entry_id + 1))

    position = call.body(_Position)
    return await in_one_log(call, measure)


@routes.add("POST", f"{_ONE}/analyzeBacklog", Access.CONSUMER)
async def analyze(call: AdminRequest) -> object:
    """Counts a backlog's messages, where stats count its entries. A long one is counted in parts."""

    async def count(topic: Topic) -> object:
        acks, log = topic.backlog_of(call["subscription"]).cursor.acks, topic.log
        offset, end = log.index.offset_from(start.ledger_id, start.entry_id), log.index.end
        entries = messages = markers = 0
        first = last = None
        while (offset := acks.next_unacked(max(offset, log.index.start))) < end and entries < _MAX_ANALYZED:
            run = await log.read(offset)
            async for at in time_sliced(range(offset, offset := min(run.end, end))):
                if at not in acks:
                    header = header_of(run.entries[at - run.start])
                    last = f"{run.ledger_id}:{run.first_entry + at - run.start}"
                    left = acks.partial[at].bit_count() if at in acks.partial else header.batch_size
                    entries, markers, first = entries + 1, markers + bool(header.marker_type), first or last
                    messages += 0 if header.marker_type else left
            await asyncio.sleep(0)
        counts: dict[str, Any] = {"entries": entries, "messages": messages, "markerMessages": markers}
        counts |= {"filterAcceptedEntries": entries - markers, "filterAcceptedMessages": messages}
        counts |= dict.fromkeys(_FILTERED, 0)
        return counts | {"aborted": offset < end, "firstMessageId": first, "lastMessageId": last}

    start = _position(call, b'{"ledgerId": -1, "entryId": -1}')
    return await in_one_log(call, count)


@routes.add("DELETE", "/truncate", Access.TENANT_ADMIN)
@over_partitions()
async def truncate(call: AdminRequest) -> None:
    """Drops all that the topic holds, whatever its subscriptions, replicators, retention and compaction would keep."""

    async def drop_all(topic: Topic) -> None:
        await topic.log.appender.roll()
        end = topic.log.index.ledgers[-1].base
        if topic.log.compaction:
            await topic.forget_compacted(end)
        for each in (*topic.subscriptions.values(), *topic.replication.positions.values()):
            each.ack_below(end)
        if topic.publish_path.deduplication:
            topic.publish_path.deduplication.snapshot()
        topic.replication.snapshot()
        for cursor in topic.log.durable_cursors:
            await cursor.save()
        await topic.log.drop_below(end)

    await call.broker.with_topic(call.topic, False, drop_all)
