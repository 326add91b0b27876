"""The labels that users put on namespaces."""

from turnout.admin.http.routing import NAMESPACE, AdminRequest, RawResponse, Routes, StatusResponse
from turnout.admin.topic_properties import checked
from turnout.auth.principals import Access

routes = Routes(NAMESPACE)
_KEY = "properties"


@routes.add("GET", "/properties", Access.TENANT_ADMIN)
async def get_all(call: AdminRequest) -> object:
    return await _stored(call)


async def _stored(call: AdminRequest) -> dict[str, str]:
    return (await call.cluster.resources.fresh_namespace(call.namespace)).value.get(_KEY) or {}


@routes.add("PUT", "/properties", Access.TENANT_ADMIN)
@routes.add("PUT", "/property/{key}/{value}", Access.TENANT_ADMIN)
async def change(call: AdminRequest) -> None:
    given = {call["key"]: call["value"]} if "key" in call.segments else call.body(dict[str, str])
    checked(await _stored(call) | given)
    await call.cluster.resources.change_entries(call.namespace, _KEY, given)


@routes.add("DELETE", "/properties", Access.TENANT_ADMIN)
async def clear(call: AdminRequest) -> None:
    await call.cluster.resources.change_namespace(call.namespace, {_KEY: {}})


@routes.add("GET", "/property/{key}", Access.TENANT_ADMIN)
async def get(call: AdminRequest) -> object:
    value = (await _stored(call)).get(call["key"])
    return StatusResponse(200) if value is None else RawResponse(value.encode())


@routes.add("DELETE", "/property/{key}", Access.TENANT_ADMIN)
async def remove(call: AdminRequest) -> object:
    former = await get(call)
    await call.cluster.resources.change_entries(call.namespace, _KEY, {call["key"]: None})
    return former
