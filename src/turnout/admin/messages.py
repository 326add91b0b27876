"""Finds stored entries, and shows them without consuming them."""

from collections.abc import Awaitable, Callable
from urllib.parse import urlencode

from turnout.admin.routing import TOPIC, AdminRequest, RawResponse, Routes
from turnout.admin.shown_entry import shown
from turnout.admin.spreading import in_one_log, partitions_of
from turnout.auth.access import Access
from turnout.broker.gate import NotOwner
from turnout.model.errors import BadRequest, NotFound, PreconditionFailed
from turnout.protocol.entries import header_of
from turnout.protocol.positions import EARLIEST, Position
from turnout.topics import places
from turnout.topics.topic import Topic

routes = Routes(TOPIC)


@routes.add("GET", "/subscription/{subscription}/position/{position}", Access.CONSUMER)
async def peek(call: AdminRequest) -> object:
    """The nth entry of a backlog, counted from 1."""

    async def read(topic: Topic) -> object:
        offset = topic.backlog_of(call["subscription"]).offset_after(call.number("position", low=1) - 1)
        if offset >= topic.log.index.end:
            raise NotFound(
                f"Message not found: the backlog of {call['subscription']!r} has fewer than {call['position']} entries"
            )
        return await _shown_at(topic, offset)

    return await _from_the_owner(call, read)


@routes.add("GET", "/examinemessage", Access.CONSUMER)
async def examine(call: AdminRequest) -> object:
    async def read(topic: Topic) -> object:
        index = topic.log.index
        if index.start == index.end:
            raise PreconditionFailed(
                f"Could not examine messages due to the total message is zero: {topic.name} holds no message"
            )
        skipped = min(number, index.end - index.start) - 1
        return await _shown_at(topic, index.start + skipped if side == "earliest" else index.end - 1 - skipped)

    number = max(1, call.number("messagePosition", low=-(2**63))) if "messagePosition" in call.query else 1
    if (side := call.query.get("initialPosition", "latest").lower()) not in ("earliest", "latest"):
        raise BadRequest("initialPosition must be earliest or latest")
    return await _from_the_owner(call, read)


@routes.add("GET", "/ledger/{ledger}/entry/{entry}", Access.CONSUMER)
async def get_by_id(call: AdminRequest) -> object:
    async def read(topic: Topic) -> object:
        if (offset := topic.log.index.offset(*position)) is not None:
            return await _shown_at(topic, offset)
        if compaction := topic.log.compaction:
            kept = await compaction.last_before(Position(position.ledger, position.entry + 1))
            if kept and kept.position == position:
                return shown(*kept)
        raise NotFound(f"Message id not found: {topic.name} has no entry {position}")

    position = Position(call.number("ledger", low=-1), call.number("entry", low=-1))
    return await _from_the_owner(call, read)


@routes.add("GET", "/messageid/{timestamp}", Access.CONSUMER)
async def find_by_time(call: AdminRequest) -> object:
    """The first entry at or after a time; past the last one, the place of the next."""

    async def find(topic: Topic) -> object:
        index, (offset, owed) = topic.log.index, await places.at_time(topic.log, call.number("timestamp"))
        if not owed and index.start == index.end:
            return message_id(EARLIEST)
        return message_id(
            min(owed, index.position(offset)) if owed else index.position(offset), topic.name.partition_index
        )

    return await in_one_log(call, find)


@routes.add("GET", "/lastMessageId", Access.CLIENT)
async def find_last(call: AdminRequest) -> object:
    async def find(topic: Topic) -> object:
        position = topic.log.index.position(last := topic.log.index.end - 1)
        answer = message_id(position, topic.name.partition_index)
        if position.entry >= 0 and (header := header_of(await topic.log.entry(last))).HasField("batch_size"):
            answer |= {"batchIndex": header.batch_size - 1, "batchSize": header.batch_size}
        return answer

    if await partitions_of(call):
        raise NotFound(f"Topic {call.topic} not found: each partition has its own last message. Name a partition")
    return await in_one_log(call, find)


def message_id(position: Position, partition: int = -1) -> dict[str, int]:
    unbatched = {"batchIndex": -1, "batchSize": 0}
    return {"ledgerId": position.ledger, "entryId": position.entry, "partitionIndex": partition} | unbatched


async def _from_the_owner(call: AdminRequest, read: Callable[[Topic], Awaitable[object]]) -> object:
    """The caller is redirected even if it prefers not to be. This broker would have to hold the whole answer."""
    try:
        return await in_one_log(call, read)
    except NotOwner as error:
        if "Prefer" not in call.headers:
            raise
        url = error.owner.web(secure=call.is_secure) + call.route.path.format_map(call.segments)
        return RawResponse(b"", headers={"Location": f"{url}?{urlencode(call.query)}"}, status=307)


async def _shown_at(topic: Topic, offset: int) -> object:
    return shown(topic.log.index.position(offset), await topic.log.entry(offset))
