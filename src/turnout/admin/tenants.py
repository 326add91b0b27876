"""The routes that create, list, change and delete tenants."""

import dataclasses

import msgspec

from turnout.admin import namespaces
from turnout.admin.http.routing import ADMIN, AdminRequest, Routes
from turnout.auth.principals import Access
from turnout.errors import NotAllowed, PreconditionFailed
from turnout.takeover.green.provisioning_calls import ProvisioningCalls

routes = Routes(f"{ADMIN}/tenants")


class _Tenant(msgspec.Struct, rename="camel"):
    admin_roles: list[str] | None = None
    allowed_clusters: list[str] | None = None


@routes.add("GET", "", Access.SUPERUSER)
async def list_tenants(call: AdminRequest) -> object:
    return await call.cluster.resources.tenants()


@routes.add("GET", "/{tenant}", Access.SUPERUSER)
async def get_tenant(call: AdminRequest) -> object:
    return await call.cluster.resources.tenant(call["tenant"])


@routes.add("PUT", "/{tenant}", Access.SUPERUSER)
async def create_tenant(call: AdminRequest) -> None:
    tenant, pulsar = call.body(_Tenant, b"{}"), ProvisioningCalls(call.broker, call.moves.broker_rpc, call.headers)
    clusters = await pulsar.clusters_of_tenant(call["tenant"], tenant.allowed_clusters or [])
    try:
        await call.cluster.resources.create_tenant(call["tenant"], tenant.admin_roles or [], clusters)
    except PreconditionFailed as error:
        raise pulsar.with_advice(error) if clusters else error from None


@routes.add("POST", "/{tenant}", Access.SUPERUSER)
async def update_tenant(call: AdminRequest) -> None:
    tenant = call.body(_Tenant, b"{}")
    await call.cluster.resources.update_tenant(call["tenant"], tenant.admin_roles or [], tenant.allowed_clusters or [])


@routes.add("DELETE", "/{tenant}", Access.SUPERUSER)
async def delete_tenant(call: AdminRequest) -> None:
    for namespace in await call.cluster.resources.namespaces(call["tenant"]) if call.flag("force") else ():
        if not call.cluster.settings.force_tenant_deletion:
            raise NotAllowed(
                f"Broker doesn't allow forced deletion of tenants: {namespace} still exists. "
                "Delete it, or set forceDeleteTenantAllowed"
            )
        inside = dataclasses.replace(call, segments={**call.segments, "namespace": namespace.local})
        await namespaces.delete_namespace(inside, with_topics=True)
    await call.cluster.resources.delete_tenant(call["tenant"])
