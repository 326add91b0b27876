"""The labels that users put on topics. A partitioned topic's are in its own record, and another's in its log's."""

from collections.abc import Mapping
from typing import Final

from turnout.admin.http.fan_out import partitions_of
from turnout.admin.http.routing import TOPIC, AdminRequest, Routes
from turnout.auth.principals import Access
from turnout.errors import BadRequest, NotAllowed, PreconditionFailed
from turnout.log import shadow_topics
from turnout.model.ledger_address import RESERVED_PREFIX
from turnout.topics.producer_access import EPOCH
from turnout.topics.topic import Topic

routes = Routes(TOPIC)

MAX_CHARS: Final = 64 * 1024
_BROKERS_OWN: Final = (RESERVED_PREFIX, "turnout.", EPOCH)


def checked(properties: Mapping[str, str]) -> Mapping[str, str]:
    if sum(len(key) + len(value) + 8 for key, value in properties.items()) > MAX_CHARS:
        raise PreconditionFailed(f"properties may have at most {MAX_CHARS} characters in all")
    return properties


def check_settable(call: AdminRequest, properties: Mapping[str, str]) -> None:
    if properties and not call.topic.persistent:
        raise NotAllowed("a non-persistent topic keeps no properties")
    if shadow_topics.SOURCE in properties:
        raise NotAllowed(f"cannot set or remove {shadow_topics.SOURCE}: Turnout does not serve shadow topics")
    if reserved := [key for key in checked(properties) if key.startswith(_BROKERS_OWN)]:
        raise PreconditionFailed(f"the property {reserved[0]!r} is reserved for the broker")


@routes.add("GET", "/properties", Access.CLIENT)
async def get(call: AdminRequest) -> object:
    return await _stored(call)


async def _stored(call: AdminRequest) -> dict[str, str]:
    if await partitions_of(call):
        return await call.cluster.catalog.properties(call.topic)
    return _users(await call.broker.acquire(call.topic))


@routes.add("PUT", "/properties", Access.TENANT_ADMIN)
async def update(call: AdminRequest) -> None:
    given = call.body(dict[str, str], b"{}")
    check_settable(call, given)
    checked(await _stored(call) | given)
    await _change(call, given)


@routes.add("DELETE", "/properties", Access.TENANT_ADMIN)
async def remove(call: AdminRequest) -> None:
    if "key" not in call.query:
        raise BadRequest("name the property with ?key=")
    check_settable(call, {call.query["key"]: ""})
    await _change(call, {call.query["key"]: None})


def _users(topic: Topic) -> dict[str, str]:
    return {key: value for key, value in topic.log.properties.items() if not key.startswith(_BROKERS_OWN)}


async def _change(call: AdminRequest, changes: Mapping[str, str | None]) -> None:
    if await partitions_of(call):
        await call.cluster.catalog.change_properties(call.topic, changes)
    else:
        await call.broker.with_topic(call.topic, False, lambda topic: topic.log.set_properties(changes))
