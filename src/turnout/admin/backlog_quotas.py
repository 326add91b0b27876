"""Backlog quotas, of which a namespace or topic has one by size and one by age."""

from turnout.admin import policies
from turnout.admin.http.routing import ADMIN, NAMESPACE, TOPIC, AdminRequest, Routes
from turnout.auth.principals import Access
from turnout.broker import periodic
from turnout.errors import BadRequest
from turnout.model.policy_table import QUOTAS, SIZE_QUOTA

routes = Routes("")


@routes.add("GET", f"{NAMESPACE}/backlogQuotaMap", Access.TENANT_ADMIN)
@routes.add("GET", f"{TOPIC}/backlogQuotaMap", Access.TENANT_ADMIN)
async def get(call: AdminRequest) -> object:
    read = policies.get_for_topic if "topic" in call.segments else policies.get_for_namespace
    found = {kind: (await read(policy, call)).json for kind, policy in QUOTAS.items()}
    return {kind: quota for kind, quota in found.items() if quota}


@routes.add("POST", f"{NAMESPACE}/backlogQuota", Access.TENANT_ADMIN)
@routes.add("DELETE", f"{NAMESPACE}/backlogQuota", Access.TENANT_ADMIN)
@routes.add("POST", f"{TOPIC}/backlogQuota", Access.TENANT_ADMIN)
@routes.add("DELETE", f"{TOPIC}/backlogQuota", Access.TENANT_ADMIN)
async def change(call: AdminRequest) -> None:
    if not (policy := QUOTAS.get(call.query.get("backlogQuotaType", SIZE_QUOTA))):
        raise BadRequest(f"backlogQuotaType must be {' or '.join(QUOTAS)}")
    await (policies.change_for_topic if "topic" in call.segments else policies.change_for_namespace)(policy, call)


@routes.add("GET", f"{ADMIN}/brokers/backlog-quota-check", Access.SUPERUSER)
async def check_now(call: AdminRequest) -> None:
    await periodic.check_quotas(call.broker)
