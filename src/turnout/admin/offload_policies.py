"""The routes that get, set and remove the offload policies of namespaces and of topics."""

from functools import partial
from typing import Final

from turnout.admin import policies
from turnout.admin.http.routing import NAMESPACE, TOPIC, AdminRequest, Route, Routes, StatusResponse
from turnout.auth.principals import Access
from turnout.errors import BadRequest, PreconditionFailed
from turnout.model import offload_policies
from turnout.model.offload_policies import DELETION_LAG_MS, KEY, OLDER_FIELDS, THRESHOLD_BYTES, THRESHOLD_S, Json
from turnout.takeover.offload_check import why_no_archive

routes = Routes("")

_NUMBER_ROUTES: Final = {
    THRESHOLD_BYTES: "offloadThreshold",
    THRESHOLD_S: "offloadThresholdInSeconds",
    DELETION_LAG_MS: "offloadDeletionLagMs",
}


@routes.add("GET", f"{NAMESPACE}/offloadPolicies", Access.TENANT_ADMIN)
async def get_for_namespace(call: AdminRequest) -> object:
    return _shown(await _of_namespace(call))


@routes.add("POST", f"{NAMESPACE}/offloadPolicies", Access.TENANT_ADMIN)
async def set_for_namespace(call: AdminRequest) -> None:
    await _of_namespace(call)
    await call.cluster.resources.change_namespace(call.namespace, {KEY: await _given(call)})
    await call.broker.refresh_policies()


@routes.add("DELETE", f"{NAMESPACE}/removeOffloadPolicies", Access.TENANT_ADMIN)
async def remove_for_namespace(call: AdminRequest) -> None:
    """Pulsar leaves the older fields, which no route of its own could then remove."""
    await call.cluster.resources.change_namespace(call.namespace, dict.fromkeys(offload_policies.KEYS))
    await call.broker.refresh_policies()


@routes.add("GET", f"{TOPIC}/offloadPolicies", Access.TENANT_ADMIN)
async def get_for_topic(call: AdminRequest) -> object:
    await call.cluster.catalog.describe(call.topic, may_create=False)
    own = await policies.own_policies(call)
    if call.flag("applied"):
        return offload_policies.shown(offload_policies.applied(call.cluster.settings, own, await _of_namespace(call)))
    return _shown(own)


@routes.add("POST", f"{TOPIC}/offloadPolicies", Access.TENANT_ADMIN)
@routes.add("DELETE", f"{TOPIC}/offloadPolicies", Access.TENANT_ADMIN)
async def change_for_topic(call: AdminRequest) -> None:
    await policies.check_topic_takes_policies(call)
    _refuse_while_joined(call)
    given = None if call.route.method == "DELETE" else await _given(call)
    await call.cluster.policies.change_topic(call.topic, KEY, given)
    await call.broker.refresh_policies()


async def get_number(field: str, call: AdminRequest) -> StatusResponse:
    return StatusResponse(200, offload_policies.set_by(await _of_namespace(call)).get(field, OLDER_FIELDS[field].unset))


async def set_number(field: str, call: AdminRequest) -> StatusResponse:
    if (given := call.body(object)) is None:
        raise BadRequest("the request needs a number as its body")
    number = offload_policies.parse_number(_NUMBER_ROUTES[field], given)
    _refuse_while_joined(call)
    await call.cluster.resources.change_entries(call.namespace, KEY, {field: number})
    await call.broker.refresh_policies()
    return StatusResponse(200 if field == THRESHOLD_S else 204)


@routes.add("DELETE", f"{NAMESPACE}/offloadDeletionLagMs", Access.TENANT_ADMIN)
async def remove_deletion_lag(call: AdminRequest) -> None:
    await call.cluster.resources.change_namespace(call.namespace, {OLDER_FIELDS[DELETION_LAG_MS].key: None})
    await call.cluster.resources.change_entries(call.namespace, KEY, {DELETION_LAG_MS: None})
    await call.broker.refresh_policies()


routes.extend(
    Route(method, f"{NAMESPACE}/{route}", Access.TENANT_ADMIN, partial(handler, field))
    for field, route in _NUMBER_ROUTES.items()
    for method, handler in (("GET", get_number), ("PUT", set_number))
)


async def _of_namespace(call: AdminRequest) -> Json:
    return (await call.cluster.resources.fresh_namespace(call.namespace)).value


def _shown(level: Json) -> StatusResponse:
    return StatusResponse(200, None if level.get(KEY) is None else offload_policies.shown(level[KEY]))


async def _given(call: AdminRequest) -> Json:
    if (given := call.body(object, b"null")) is None:
        raise PreconditionFailed("The offloadPolicies must be specified for namespace offload. Send them as the body")
    offload_policies.check_destination(parsed := offload_policies.parse(given))
    _refuse_while_joined(call)
    if offload_policies.bucket_in(parsed) and (why := await why_no_archive(call.cluster, {KEY: parsed})):
        raise PreconditionFailed(f"invalid offloadPolicies: {why}")
    return parsed


def _refuse_while_joined(call: AdminRequest) -> None:
    """While one of Pulsar's brokers is live, a namespace's calls go to it, and do not come here."""
    call.cluster.joining.refuse("change offload policies", "Pulsar could not read what Turnout offloads")
