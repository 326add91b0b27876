"""Unloading, moving and splitting a namespace's bundles."""

from turnout.admin.http.routing import NAMESPACE, AdminRequest, Route, Routes
from turnout.auth.principals import Access
from turnout.cluster.ownership.bundles import Bundle
from turnout.errors import Conflict
from turnout.moves.transfer import splitting
from turnout.runtime.tasks import for_each

routes = Routes(NAMESPACE)


@routes.add("PUT", "/unload", Access.SUPERUSER)
async def unload_namespace(call: AdminRequest) -> None:
    boundaries = await call.broker.ownership.boundaries(call.namespace, fresh=True)
    await _unload_all(call, boundaries.bundles(call.namespace))


@routes.add("PUT", "/{bundle}/unload", Access.SUPERUSER)
async def unload(call: AdminRequest) -> None:
    destination = call.query.get("destinationBroker", "").removeprefix("http://").removeprefix("https://")
    await call.moves.transfers.unload(Bundle.of(call.namespace, call["bundle"]), destination or None, "admin")


@routes.add("PUT", "/{bundle}/split", Access.SUPERUSER)
async def split(call: AdminRequest) -> None:
    algorithm, unload_parts = call.query.get("splitAlgorithmName") or splitting.BY_RANGE, call.flag("unload")
    positions = call.body(list[int], b"[]")
    parts = await call.moves.transfers.split(Bundle.of(call.namespace, call["bundle"]), algorithm, positions)
    if unload_parts:
        await _unload_all(call, parts)


async def delete(call: AdminRequest) -> None:
    """A joined Apache Pulsar asks this of each bundle's owner when it deletes a namespace."""
    await call.broker.ownership.check_exists(bundle := Bundle.of(call.namespace, call["bundle"]))
    if any(name in bundle for name in await call.cluster.catalog.topics(call.namespace)):
        raise Conflict(f"Cannot delete non empty bundle: {bundle} still has topics. Delete them first")
    if member := call.takeover.member:
        await member.claims.give_back(bundle, "admin")
    else:
        await call.moves.transfers.unload(bundle, None, "admin")


routes.append(Route("DELETE", f"{NAMESPACE}/{{bundle}}", Access.TENANT_ADMIN, delete, last_begins_with="0x"))


async def _unload_all(call: AdminRequest, bundles: list[Bundle]) -> None:
    await for_each(bundles, lambda bundle: call.moves.transfers.unload_anywhere(bundle, None, "admin"), at_once=4)
