"""The routes that grant and revoke permissions on namespaces, topics and subscriptions."""

import logging
from collections.abc import Callable

from turnout.admin.http.routing import NAMESPACE, TOPIC, AdminRequest, Routes
from turnout.auth import grants
from turnout.auth.grants import Action, Grants
from turnout.auth.principals import Access
from turnout.errors import PreconditionFailed
from turnout.protocol.names import check_free_name

log = logging.getLogger(__name__)

routes = Routes("")


@routes.add("GET", f"{NAMESPACE}/permissions", Access.TENANT_ADMIN)
async def of_namespace(call: AdminRequest) -> object:
    return (await _grants(call)).namespace_auth


@routes.add("POST", f"{NAMESPACE}/permissions/{{role}}", Access.TENANT_ADMIN)
async def grant_on_namespace(call: AdminRequest) -> None:
    granted = _granted(call)
    await _change(call, lambda given: given.namespace_auth.update(granted))


@routes.add("DELETE", f"{NAMESPACE}/permissions/{{role}}", Access.TENANT_ADMIN)
async def revoke_on_namespace(call: AdminRequest) -> None:
    await _change(call, lambda given: given.namespace_auth.pop(call["role"], None))


@routes.add("GET", f"{TOPIC}/permissions", Access.TENANT_ADMIN)
async def of_topic(call: AdminRequest) -> object:
    """With what the topic inherits."""
    merged: dict[str, set[str]] = {}
    for level in grants.levels(await _grants(call), call.topic):
        for role, actions in level.items():
            merged.setdefault(role, set()).update(actions)
    return {role: sorted(actions) for role, actions in merged.items()}


@routes.add("POST", f"{TOPIC}/permissions/{{role}}", Access.TENANT_ADMIN)
async def grant_on_topic(call: AdminRequest) -> None:
    granted, topic = _granted(call), str(call.topic)
    await _change(call, lambda given: given.destination_auth.setdefault(topic, {}).update(granted))


@routes.add("DELETE", f"{TOPIC}/permissions/{{role}}", Access.TENANT_ADMIN)
async def revoke_on_topic(call: AdminRequest) -> None:
    def revoke(given: Grants) -> None:
        roles = given.destination_auth.get(str(call.topic), {})
        if roles.pop(role, None) is None and any(role in level for level in grants.levels(given, call.topic)):
            raise PreconditionFailed(
                f"role {role!r} has no grant on {call.topic} itself. See the grants on its namespace with `namespaces "
                "permissions`"
            )
        if not roles:
            given.destination_auth.pop(str(call.topic), None)

    role = call["role"]
    await _change(call, revoke)


@routes.add("GET", f"{NAMESPACE}/permissions/subscription", Access.TENANT_ADMIN)
async def of_subscriptions(call: AdminRequest) -> object:
    return (await _grants(call)).subscription_auth_roles


@routes.add("POST", f"{NAMESPACE}/permissions/subscription/{{subscription}}", Access.TENANT_ADMIN)
async def grant_on_subscription(call: AdminRequest) -> None:
    roles = sorted({check_free_name("role", role) for role in call.body(list[str])})
    granted = {check_free_name("subscription", call["subscription"]): roles}
    warn_if_not_enforced(call)
    await _change(call, lambda given: given.subscription_auth_roles.update(granted))


@routes.add("DELETE", f"{NAMESPACE}/permissions/{{subscription}}/{{role}}", Access.TENANT_ADMIN)
async def revoke_on_subscription(call: AdminRequest) -> None:
    def revoke(given: Grants) -> None:
        roles = given.subscription_auth_roles.pop(call["subscription"], [])
        if others := [role for role in roles if role != call["role"]]:
            given.subscription_auth_roles[call["subscription"]] = others

    await _change(call, revoke)


@routes.add("GET", f"{NAMESPACE}/subscriptionAuthMode", Access.TENANT_ADMIN)
async def get_subscription_mode(call: AdminRequest) -> object:
    return (await call.cluster.authorizer.rules(call.namespace)).mode or "None"


@routes.add("POST", f"{NAMESPACE}/subscriptionAuthMode", Access.TENANT_ADMIN)
async def set_subscription_mode(call: AdminRequest) -> None:
    mode = grants.NamespaceAuthRules.parse({grants.MODE_KEY: call.body(str, b'"None"')}).mode or "None"
    if mode != "None":
        warn_if_not_enforced(call)
    await call.cluster.resources.change_namespace(call.namespace, {grants.MODE_KEY: mode})


async def _change(call: AdminRequest, edit: Callable[[Grants], object]) -> None:
    await call.cluster.authorizer.change(call.namespace, edit)


async def _grants(call: AdminRequest) -> Grants:
    return (await call.cluster.authorizer.rules(call.namespace)).grants or Grants()


def _granted(call: AdminRequest) -> dict[str, list[str]]:
    granted: dict[str, list[str]] = {check_free_name("role", call["role"]): sorted(call.body(set[Action]))}
    warn_if_not_enforced(call)
    return granted


def warn_if_not_enforced(call: AdminRequest) -> None:
    """As in Pulsar, grants can be made before authorization is turned on, so that no client is locked out then."""
    if not call.cluster.settings.authorization:
        log.warning("the permissions of %s have no effect until authorizationEnabled=true is set", call.namespace)
