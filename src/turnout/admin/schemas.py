"""The schema registry."""

import json
from typing import Any

import msgspec

from turnout.admin.routing import ADMIN, Call, Routes, Status
from turnout.auth.access import Access
from turnout.model.errors import IncompatibleSchema, InvalidSchema
from turnout.schemas.definition import Schema, check_evolution
from turnout.schemas.registry import Version

routes = Routes(f"{ADMIN}/schemas/{{tenant}}/{{namespace}}/{{topic}}")


class _Upload(msgspec.Struct):
    type: str
    schema: str | None = None
    properties: dict[str, str] | None = None


@routes.add("GET", "/schema", Access.CLIENT)
@routes.add("GET", "/schema/{version}", Access.CLIENT)
async def get(call: Call) -> object:
    number = call.number("version") if "version" in call.segments else None
    return _shown(await call.broker.schemas.get(call.topic, number))


@routes.add("GET", "/schemas", Access.CLIENT)
async def get_all(call: Call) -> object:
    return {"getSchemaResponses": list(map(_shown, await call.broker.schemas.versions(call.topic)))}


@routes.add("POST", "/schema", Access.TENANT_ADMIN)
async def upload(call: Call) -> object:
    strategy = (await call.cluster.policies.resolve(call.topic)).schema_strategy
    return {"version": {"version": await call.broker.schemas.add(call.topic, _given(call), strategy)}}


@routes.add("DELETE", "/schema", Access.TENANT_ADMIN)
async def delete(call: Call) -> object:
    """As in Pulsar, it is no error if there is none."""
    if not call.flag("force"):
        has_schema = await call.broker.schemas.versions(call.topic)
        return {"version": await call.broker.schemas.retire(call.topic) if has_schema else -1}
    number = (await call.broker.schemas.get(call.topic)).number
    await call.broker.schemas.erase(call.topic)
    return {"version": number}


@routes.add("POST", "/version", Access.CLIENT)
async def find_version(call: Call) -> object:
    """-1 if the topic has no such schema."""
    (schema := _given(call)).validate()
    versions = await call.broker.schemas.versions(call.topic)
    return {"version": next((version.number for version in versions if version.schema.is_same(schema)), -1)}


@routes.add("POST", "/compatibility", Access.CLIENT)
async def test_compatibility(call: Call) -> object:
    strategy, schema = (await call.cluster.policies.resolve(call.topic)).schema_strategy, _given(call)
    schema.validate()
    try:
        check_evolution(
            schema, [version.schema for version in await call.broker.schemas.versions(call.topic)], strategy
        )
    except IncompatibleSchema as error:
        return {"compatibility": False, "schemaCompatibilityStrategy": strategy, "reason": str(error)}
    return Status(202, {"compatibility": True, "schemaCompatibilityStrategy": strategy})


def _given(call: Call) -> Schema:
    """Over HTTP, a KEY_VALUE schema is the JSON `{"key": ..., "value": ...}`."""
    upload = call.body(_Upload)
    text, properties = upload.schema or "", upload.properties or {}
    if upload.type != "KEY_VALUE":
        return Schema(upload.type, text.encode(), properties)
    try:
        halves = [json.loads(text)[side] for side in ("key", "value")]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InvalidSchema('a KEY_VALUE schema is written as {"key": ..., "value": ...}') from None
    key, value = (msgspec.json.encode(half) if half else b"" for half in halves)
    return Schema.key_value(key, value, properties)


def _shown(version: Version) -> dict[str, Any]:
    schema = version.schema
    data = schema.data
    if schema.type == "KEY_VALUE":
        key, value = (half.data or b'""' for half in schema.halves())
        data = b'{"key":%b,"value":%b}' % (key, value)
    return {
        "version": version.number,
        "type": schema.type,
        "timestamp": version.created_at_ms,
        "data": data.decode(errors="replace"),
        "properties": dict(schema.properties),
    }
