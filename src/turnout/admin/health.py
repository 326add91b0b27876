"""What needs attention, and the overviews of brokers, moves, storage and clusters from which the console draws."""

from turnout import __version__
from turnout.admin.http.routing import ADMIN, AdminRequest, Routes
from turnout.auth.principals import UNCHECKED, Access

routes = Routes(ADMIN)


@routes.add("GET", "/overview/caller", Access.CLIENT)
async def get_caller(call: AdminRequest) -> object:
    tenants = await call.cluster.authorizer.administered_by(call.caller) if call.caller else None
    return {
        "role": (call.caller or UNCHECKED).role or None,
        "superuser": tenants is None,
        "tenants": None if tenants is None else sorted(tenants),
        "cluster": call.cluster.settings.cluster_name,
        "broker": call.broker.membership.ref.id,
        "version": __version__,
        "authentication": call.cluster.settings.authentication,
    }
