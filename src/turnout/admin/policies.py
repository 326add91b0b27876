"""The routes that get, set and remove each policy in the table, for namespaces and for topics."""

from functools import partial
from typing import Any, Final

from turnout.admin.http.routing import NAMESPACE, TOPIC, AdminRequest, Route, StatusResponse
from turnout.auth.principals import Access
from turnout.errors import PreconditionFailed
from turnout.model.policy_table import POLICIES, Policy, resolve

_NO_CONTENT_IF_UNSET: Final = {
    "max_subscriptions",
    "max_consumers_per_subscription",
    "max_message_bytes",
    "publish_rate",
}
"""For these, Pulsar answers a topic's GET with 204. For the others, with an empty 200."""
_REMOVED_BY_EMPTY_BODY: Final = {
    *("publish_rate", "dispatch_rate", "subscription_rate", "replicator_rate", "subscribe_rate"),
    *("delays", "inactivity", "deduplication_snapshot_s"),
}
_OF_TOPIC_REMOVED_BY_EMPTY_BODY: Final = {
    *("ttl_s", "subscription_expiry_minutes", "deduplication"),
    *("max_unacked_per_consumer", "max_unacked_per_subscription"),
}
"""Java's admin client sends no body where it is given null."""


async def get_for_namespace(policy: Policy, call: AdminRequest) -> StatusResponse:
    stored = (await call.cluster.resources.fresh_namespace(call.namespace)).value
    value = policy.unset if (own := policy.stored_in(stored, call.cluster.settings)) is None else own
    if value is None and (policy.shows_default or call.flag("applied")):
        value = getattr(resolve(call.cluster.settings, stored), policy.field)
    return StatusResponse(204 if value is None and policy.field == "auto_update_strategy" else 200, value)


async def change_for_namespace(policy: Policy, call: AdminRequest) -> None:
    resources, value = call.cluster.resources, _given(policy, call)
    if policy.slot:
        await resources.change_entries(call.namespace, policy.key, {policy.slot(call.cluster.settings): value})
    else:
        await resources.change_namespace(call.namespace, {policy.key: value})
    await call.broker.refresh_policies()


async def get_for_topic(policy: Policy, call: AdminRequest) -> StatusResponse:
    await call.cluster.catalog.describe(call.topic, may_create=False)
    own = await own_policies(call)
    if call.flag("applied"):
        inherited = (await call.cluster.resources.fresh_namespace(call.namespace)).value
        return StatusResponse(200, getattr(resolve(call.cluster.settings, own, inherited), policy.field))
    value = own.get(policy.topic_key)
    return StatusResponse(204 if value is None and policy.field in _NO_CONTENT_IF_UNSET else 200, value)


async def own_policies(call: AdminRequest) -> dict[str, Any]:
    """Turnout keeps a topic's policies in each cluster separately, so a call for its global ones finds none."""
    return {} if call.flag("isGlobal") else await call.cluster.policies.fresh_of_topic(call.topic)


async def check_topic_takes_policies(call: AdminRequest) -> None:
    if call.topic.partition_index >= 0:
        raise PreconditionFailed(f"a partition has the policies of its topic. Name {call.topic.base}")
    if call.flag("isGlobal"):
        raise PreconditionFailed(
            "Turnout keeps a topic's policies in each cluster separately, so it has no global topic policies. Set the "
            "policy on each cluster"
        )
    await call.cluster.catalog.describe(call.topic, may_create=False)


async def change_for_topic(policy: Policy, call: AdminRequest) -> None:
    await check_topic_takes_policies(call)
    await call.cluster.policies.change_topic(call.topic, policy.topic_key, _given(policy, call))
    await call.broker.refresh_policies()


def _given(policy: Policy, call: AdminRequest) -> object:
    if call.route.method == "DELETE":
        return None
    if policy.route in call.query:  # Pulsar takes a topic's TTL and subscription expiry in the query.
        return policy.parse(call.number(policy.route, low=-(2**63)))
    is_removed_on_topic = "topic" in call.segments and policy.field in _OF_TOPIC_REMOVED_BY_EMPTY_BODY
    if not call.data and (policy.field in _REMOVED_BY_EMPTY_BODY or is_removed_on_topic):
        return None
    value = None if (given := call.body(object)) is None else policy.parse(given)
    max_bytes = call.cluster.settings.max_message_bytes
    if policy.field == "max_message_bytes" and isinstance(value, int) and value > max_bytes:
        raise PreconditionFailed(
            "topic-level maxMessageSize must be greater than or equal to 0, and not too large: the broker's own "
            f"maxMessageSize is {max_bytes}. Raise that setting first"
        )
    return value


def _routes_of(policy: Policy) -> list[Route]:
    levels = [(f"{NAMESPACE}/{policy.route}", policy.set_method, get_for_namespace, change_for_namespace)]
    if policy.topic_route:
        topic_method = policy.topic_set_method or policy.set_method
        levels.append((f"{TOPIC}/{policy.topic_route}", topic_method, get_for_topic, change_for_topic))
    return [
        Route(method, path, Access.TENANT_ADMIN, partial(handler, policy))
        for path, set_method, get, change in levels
        for method, handler in (("GET", get), (set_method, change), ("DELETE", change))
    ]


routes = [route for policy in POLICIES if policy.is_generic for route in _routes_of(policy)]
