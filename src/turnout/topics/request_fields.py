"""Reads the properties and the schema that a client's request carries. No I/O."""

from collections.abc import Iterable
from typing import Final

from turnout.errors import InvalidSchema
from turnout.protocol.names import as_text
from turnout.protocol.pb import wire_pb2 as wire
from turnout.schemas.definition import MAX_PROPERTIES, WIRE_TYPES, Schema

AUTO_CONSUME: Final = 21
"""The wire's type for a consumer that takes whatever the topic has."""
_TYPE_NAMES: Final = {number: name for name, number in WIRE_TYPES.items()}


def pairs(given: Iterable[wire.Pair]) -> dict[str, str]:
    return {as_text(pair.key): as_text(pair.value) for pair in given}


def schema_of(request: wire.Producer | wire.Subscribe | wire.AddSchema) -> Schema | None:
    """Most clients send no schema for raw bytes. Go's `BytesSchema` sends the type NONE, and needs a version for it."""
    if not request.HasField("schema") or request.schema.type == AUTO_CONSUME:
        return None
    if (kind := _TYPE_NAMES.get(request.schema.type)) is None:
        raise InvalidSchema(f"Unknown schema type: Pulsar's protocol has no type {request.schema.type}")
    if kind == "NONE" and isinstance(request, wire.AddSchema):  # Java's client asks so for a message of raw bytes.
        return None
    if len(request.schema.properties) > MAX_PROPERTIES:
        raise InvalidSchema(f"a schema may have at most {MAX_PROPERTIES} properties")
    return Schema(kind, request.schema.data, pairs(request.schema.properties))
