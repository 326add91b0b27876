"""The routes that have a topic's older ledgers offloaded now, and say how that went."""

import msgspec

from turnout.admin.http.fan_out import partitions_of
from turnout.admin.http.routing import TOPIC, AdminRequest, Routes
from turnout.admin.messages import message_id
from turnout.auth.principals import Access
from turnout.errors import BadRequest, NotFound
from turnout.moves.offload.records import OffloadState
from turnout.protocol.positions import Position

routes = Routes(TOPIC)


class _MessageId(msgspec.Struct, rename="camel"):
    """Whole ledgers are offloaded, so its other fields do not matter."""

    ledger_id: int = -1


@routes.add("PUT", "/offload", Access.TENANT_ADMIN)
async def trigger(call: AdminRequest) -> None:
    if call.body(object, b"null") is None:
        raise BadRequest("messageId is null. Send the id of the first message that is to stay")
    before_ledger_id = max(-1, call.body(_MessageId).ledger_id)
    await _check_is_one_log(call)
    await call.moves.offloads.request(await call.broker.acquire(call.topic), before_ledger_id)


@routes.add("GET", "/offload", Access.TENANT_ADMIN)
async def get_status(call: AdminRequest) -> object:
    await _check_is_one_log(call)
    topic = await call.broker.acquire(call.topic)
    request, first_left = await call.moves.offloads.last_request(topic.name), Position(-1, -1)
    if request and request.state is OffloadState.SUCCESS:
        left = (each.id for each in topic.log.index.ledgers if each.id >= request.before_ledger_id)
        first_left = Position(next(left, request.before_ledger_id), 0)
    return {
        "status": request.state if request else "NOT_RUN",
        "lastError": request.error if request else "",
        "firstUnoffloadedMessage": message_id(first_left),
    }


async def _check_is_one_log(call: AdminRequest) -> None:
    if await partitions_of(call):
        raise NotFound(f"Topic {call.topic} not found: it is partitioned. Name one of its partitions")
