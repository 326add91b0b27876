"""Requests that belong to no producer or consumer: lookups, topic lists and schemas."""

from collections.abc import Iterable
from typing import Final

from turnout.broker import peers
from turnout.broker.gate import LOOKUPS, Broker
from turnout.model.errors import BadRequest, InvalidSchema, NotAllowed, NotFound
from turnout.protocol.frames import encode
from turnout.protocol.names import NamespaceName, TopicName, as_text
from turnout.protocol.pb import wire_pb2 as wire
from turnout.schemas.definition import VERSION, Schema, SchemaType, version_bytes

_NO_SCHEMA: Final = (0, 21)
"""The wire's types for raw bytes, and for a consumer that takes whatever the topic has."""
_DOMAINS: Final = {0: (True,), 1: (False,)}
"""By a listing's mode: whether its topics are persistent. Any other mode has both."""
_COORDINATORS: Final = TopicName.parse("pulsar/system/transaction_coordinator_assign")
"""The first thing that a client with transactions asks about."""
NO_TRANSACTIONS: Final = "Turnout does not support transactions"


def pairs(given: Iterable[wire.Pair]) -> dict[str, str]:
    return {as_text(pair.key): as_text(pair.value) for pair in given}


def schema_of(request: wire.Producer | wire.Subscribe | wire.AddSchema) -> Schema | None:
    if not request.HasField("schema") or request.schema.type in _NO_SCHEMA:
        return None
    try:
        return Schema(SchemaType(request.schema.type + 1).name, request.schema.data, pairs(request.schema.properties))
    except ValueError:
        raise InvalidSchema(f"schema type {request.schema.type} is not supported") from None


async def lookup(broker: Broker, request: wire.Lookup) -> bytes:
    if urls := await peers.peer_urls(broker, topic := TopicName.parse_any(request.topic)):
        url, url_tls = (each.split(",")[0] or None for each in urls)
        redirect = wire.LookupResponse(
            request_id=request.request_id, answer=wire.LookupResponse.REDIRECT, url=url, url_tls=url_tls
        )
        return encode(lookup_response=redirect)
    owner = (await broker.lookup(topic)).listener(as_text(request.listener))
    LOOKUPS.inc()
    answer = wire.LookupResponse(
        request_id=request.request_id,
        answer=wire.LookupResponse.CONNECT,
        url=owner.url or owner.url_tls,
        url_tls=owner.url_tls,
        authoritative=True,
    )
    return encode(lookup_response=answer)


async def partitions(broker: Broker, request: wire.Partitions) -> bytes:
    if (topic := TopicName.parse_any(request.topic)) == _COORDINATORS:
        raise NotAllowed(NO_TRANSACTIONS)
    count = await peers.describe(broker, topic, may_create=request.may_create_topic, may_ask=not request.from_broker)
    answer = wire.PartitionsResponse(request_id=request.request_id, partitions=count, failed=False)
    return encode(partitions_response=answer)


async def list_topics(broker: Broker, request: wire.ListTopics) -> bytes:
    namespace, names = NamespaceName.parse(request.namespace), list[str]()
    for persistent in _DOMAINS.get(request.mode, (True, False)):
        names += map(str, await broker.cluster.catalog.topics(namespace, persistent=persistent))
    return encode(list_topics_response=wire.ListTopicsResponse(request_id=request.request_id, topics=names))


async def get_schema(broker: Broker, request: wire.GetSchema) -> bytes:
    if len(request.version) not in (0, VERSION.size):
        raise BadRequest(f"a schema version has {VERSION.size} bytes, not {len(request.version)}")
    number = VERSION.unpack(request.version)[0] if request.version else None
    topic = TopicName.parse_any(request.topic)
    try:
        if number is None:
            await broker.cluster.whereabouts.guard_authority(topic)
        version = await broker.schemas.get(topic, number)
    except NotFound:
        await broker.cluster.whereabouts.guard_authority(topic)  # It may have been added where the topic went.
        raise
    schema = version.schema.on_the_wire(f"{topic.namespace}/{topic.base.local}")
    answer = wire.GetSchemaResponse(request_id=request.request_id, schema=schema, version=version_bytes(version.number))
    return encode(get_schema_response=answer)


async def add_schema(broker: Broker, request: wire.AddSchema) -> bytes:
    topic = TopicName.parse_any(request.topic)
    if not await broker.cluster.catalog.exists(topic):
        await broker.cluster.whereabouts.guard_creation(topic)
        raise NotFound(f"topic {topic} does not exist")
    number = await broker.schemas.admit_producer(
        topic, schema_of(request), await broker.cluster.policies.resolve(topic)
    )
    return encode(
        add_schema_response=wire.AddSchemaResponse(request_id=request.request_id, version=version_bytes(number))
    )


async def refuse_transactions(broker: Broker, request: wire.Request) -> bytes:
    raise NotAllowed(NO_TRANSACTIONS)
