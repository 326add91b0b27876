"""The schemas that clients bring, and their requests to the schema registry."""

from turnout.broker.broker import Broker
from turnout.errors import BadRequest, NotFound
from turnout.protocol.frames import encode
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.schemas.definition import VERSION, version_bytes
from turnout.topics.request_fields import schema_of


async def get_schema(broker: Broker, request: wire.GetSchema) -> bytes:
    if len(request.version) not in (0, VERSION.size):
        raise BadRequest(f"a schema version has {VERSION.size} bytes, not {len(request.version)}")
    number = VERSION.unpack(request.version)[0] if request.version else None
    topic = TopicName.parse_any(request.topic)
    try:
        if number is None:
            await broker.cluster.topic_locations.guard_shared_records(topic)
        version = await broker.schemas.get(topic, number)
    except NotFound as error:
        await broker.cluster.topic_locations.guard_shared_records(topic)  # It may have been added where the topic went.
        raise NotFound(f"Topic not found or no-schema {topic}: {error}") from None
    schema = version.schema.on_the_wire(f"{topic.namespace}/{topic.base.local}")
    answer = wire.GetSchemaResponse(request_id=request.request_id, schema=schema, version=version_bytes(version.number))
    return encode(get_schema_response=answer)


async def add_schema(broker: Broker, request: wire.AddSchema) -> bytes:
    topic = TopicName.parse_any(request.topic)
    if not await broker.cluster.catalog.exists(topic):
        await broker.cluster.topic_locations.guard_creation(topic)
        raise NotFound(f"Topic not found: {topic} does not exist")
    number = await broker.schemas.admit_producer(
        topic, schema_of(request), await broker.cluster.policies.resolve(topic)
    )
    return encode(
        add_schema_response=wire.AddSchemaResponse(request_id=request.request_id, version=version_bytes(number))
    )
