"""The routes that upload, show, test and delete a topic's schemas."""

import json
from typing import Any, Final

import msgspec

from turnout.admin.http.routing import ADMIN, AdminRequest, Routes, StatusResponse
from turnout.auth.principals import Access
from turnout.errors import IncompatibleSchema, InvalidSchema
from turnout.runtime import threads
from turnout.schemas.definition import MAX_SCHEMA_BYTES, Schema
from turnout.schemas.registry import RegisteredSchema

routes = Routes(f"{ADMIN}/schemas/{{tenant}}/{{namespace}}/{{topic}}")
_MAX_BODY_BYTES: Final = 3 * MAX_SCHEMA_BYTES
"""Room for the largest schema with its quotes escaped."""


class _Upload(msgspec.Struct):
    type: str
    schema: str | None = None
    properties: dict[str, str] | None = None


@routes.add("GET", "/schema", Access.CLIENT)
@routes.add("GET", "/schema/{version}", Access.CLIENT)
async def get(call: AdminRequest) -> object:
    number = call.number("version", low=-(2**63)) if "version" in call.segments else None
    return _shown(await call.broker.schemas.get(call.topic, number))


@routes.add("GET", "/schemas", Access.CLIENT)
async def get_all(call: AdminRequest) -> object:
    return {"getSchemaResponses": list(map(_shown, await call.broker.schemas.versions(call.topic)))}


@routes.add("GET", "/metadata", Access.CLIENT)
async def get_metadata(call: AdminRequest) -> object:
    """Where each version is stored. As in Pulsar, the answer is empty if there has been none."""
    index = [
        {"ledgerId": position.ledger, "entryId": position.entry, "version": number}
        for number, position in await call.broker.schemas.positions(call.topic)
    ]
    return {"info": index[-1], "index": index} if index else None


@routes.add("POST", "/schema", Access.TENANT_ADMIN)
async def upload(call: AdminRequest) -> object:
    strategy = (await call.cluster.policies.resolve(call.topic)).schema_strategy
    return {"version": {"version": await call.broker.schemas.add(call.topic, await _given(call), strategy)}}


@routes.add("DELETE", "/schema", Access.TENANT_ADMIN)
async def delete(call: AdminRequest) -> object:
    """As in Pulsar, it is no error if there is none. The answer is the tombstone's version, or -1 for no tombstone."""
    if not call.flag("force"):
        has_schema = await call.broker.schemas.versions(call.topic)
        return {"version": await call.broker.schemas.retire(call.topic) if has_schema else -1}
    await call.broker.schemas.erase(call.topic)
    return {"version": -1}


@routes.add("POST", "/version", Access.CLIENT)
async def find_version(call: AdminRequest) -> object:
    """-1 if the topic has no such schema."""
    number = await call.broker.schemas.find(call.topic, await _given(call))
    return {"version": -1 if number is None else number}


@routes.add("POST", "/compatibility", Access.CLIENT)
async def test_compatibility(call: AdminRequest) -> object:
    strategy = (await call.cluster.policies.resolve(call.topic)).schema_strategy
    try:
        await call.broker.schemas.check_addable(call.topic, await _given(call), strategy)
    except IncompatibleSchema as error:
        return {"compatibility": False, "schemaCompatibilityStrategy": strategy, "reason": str(error)}
    return StatusResponse(202, {"compatibility": True, "schemaCompatibilityStrategy": strategy})


async def _given(call: AdminRequest) -> Schema:
    """Over HTTP, a KEY_VALUE schema is the JSON `{"key": ..., "value": ...}`, and NONE may be called BYTES."""
    if len(call.data) > _MAX_BODY_BYTES:
        raise InvalidSchema(f"Invalid schema definition data: a schema may have at most {MAX_SCHEMA_BYTES} bytes")
    upload = call.body(_Upload)
    data, properties = (upload.schema or "").encode(), upload.properties or {}
    (schema := Schema("NONE" if upload.type == "BYTES" else upload.type, data, properties)).check_type_and_size()
    if schema.type != "KEY_VALUE":
        return schema
    return Schema.key_value(*await threads.run_blocking(_halves, data), properties)


def _halves(data: bytes) -> tuple[bytes, bytes]:
    try:
        given = json.loads(data)
        halves = (given[side] for side in ("key", "value"))
        key, value = (b"" if half in ("", None) else msgspec.json.encode(half) for half in halves)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InvalidSchema(
            'Invalid schema definition data for KEY_VALUE schema: write it as {"key": ..., "value": ...}'
        ) from None
    return key, value


def _shown(version: RegisteredSchema) -> dict[str, Any]:
    schema = version.schema
    return {
        "version": version.number,
        "type": schema.shown_type,
        "timestamp": version.created_at_ms,
        "data": _shown_data(schema).decode(errors="replace"),
        "properties": dict(schema.properties),
    }


def _shown_data(schema: Schema) -> bytes:
    if schema.type != "KEY_VALUE":
        return schema.data
    key, value = (_shown_data(half) or b'""' for half in schema.halves())
    return b'{"key":%b,"value":%b}' % (key, value)
