"""The schemas that clients bring, and their requests to the schema registry."""

from typing import Final

from turnout.broker.broker import Broker
from turnout.errors import BadRequest, InvalidSchema, NotFound
from turnout.protocol.frames import encode
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.schemas.definition import MAX_PROPERTIES, VERSION, WIRE_TYPES, Schema, version_bytes
from turnout.wire.lookup import pairs

_AUTO_CONSUME: Final = 21
"""The wire's type for a consumer that takes whatever the topic has."""
_TYPE_NAMES: Final = {number: name for name, number in WIRE_TYPES.items()}


def schema_of(request: wire.Producer | wire.Subscribe | wire.AddSchema) -> Schema | None:
    """Most clients send no schema for raw bytes. Go's `BytesSchema` sends the type NONE, and needs a version for it."""
    if not request.HasField("schema") or request.schema.type == _AUTO_CONSUME:
        return None
    if (kind := _TYPE_NAMES.get(request.schema.type)) is None:
        raise InvalidSchema(f"Unknown schema type: Pulsar's protocol has no type {request.schema.type}")
    if kind == "NONE" and isinstance(request, wire.AddSchema):  # Java's client asks so for a message of raw bytes.
        return None
    if len(request.schema.properties) > MAX_PROPERTIES:
        raise InvalidSchema(f"a schema may have at most {MAX_PROPERTIES} properties")
    return Schema(kind, request.schema.data, pairs(request.schema.properties))


async def get_schema(broker: Broker, request: wire.GetSchema) -> bytes:
    if len(request.version) not in (0, VERSION.size):
        raise BadRequest(f"a schema version has {VERSION.size} bytes, not {len(request.version)}")
    number = VERSION.unpack(request.version)[0] if request.version else None
    topic = TopicName.parse_any(request.topic)
    try:
        if number is None:
            await broker.cluster.migration_registry.guard_shared_records(topic)
        version = await broker.schemas.get(topic, number)
    except NotFound as error:
        await broker.cluster.migration_registry.guard_shared_records(
            topic
        )  # It may have been added where the topic went.
        raise NotFound(f"Topic not found or no-schema {topic}: {error}") from None
    schema = version.schema.on_the_wire(f"{topic.namespace}/{topic.base.local}")
    answer = wire.GetSchemaResponse(request_id=request.request_id, schema=schema, version=version_bytes(version.number))
    return encode(get_schema_response=answer)


async def add_schema(broker: Broker, request: wire.AddSchema) -> bytes:
    topic = TopicName.parse_any(request.topic)
    if not await broker.cluster.catalog.exists(topic):
        await broker.cluster.migration_registry.guard_creation(topic)
        raise NotFound(f"Topic not found: {topic} does not exist")
    number = await broker.schemas.admit_producer(
        topic, schema_of(request), await broker.cluster.policies.resolve(topic)
    )
    return encode(
        add_schema_response=wire.AddSchemaResponse(request_id=request.request_id, version=version_bytes(number))
    )
