"""The routes that get, set and remove each policy in the table, for namespaces and for topics."""

from functools import partial

from turnout.admin.routing import ADMIN, Call, Route, Status
from turnout.admin.spreading import TOPIC
from turnout.auth.access import Access
from turnout.model.errors import PreconditionFailed
from turnout.model.policies import POLICIES, Policy, resolve

_NAMESPACE = f"{ADMIN}/namespaces/{{tenant}}/{{namespace}}"


async def _get_for_namespace(policy: Policy, call: Call) -> object:
    stored = (await call.cluster.directory.fresh_namespace(call.namespace)).json
    if (value := stored.get(policy.key, policy.unset)) is None and (policy.shows_default or call.flag("applied")):
        value = getattr(resolve(call.cluster.settings, stored), policy.field)
    return Status(200, value)


async def _change_for_namespace(policy: Policy, call: Call) -> None:
    await call.cluster.directory.change_namespace(call.namespace, {policy.key: _given(policy, call)})
    await call.broker.refresh_policies()


async def _get_for_topic(policy: Policy, call: Call) -> object:
    await call.cluster.catalog.describe(call.topic, may_create=False)
    own = await call.cluster.policies.fresh_of_topic(call.topic)
    if call.flag("applied"):
        inherited = (await call.cluster.directory.fresh_namespace(call.namespace)).json
        return Status(200, getattr(resolve(call.cluster.settings, own, inherited), policy.field))
    return Status(200, own.get(policy.key))


async def _change_for_topic(policy: Policy, call: Call) -> None:
    if call.topic.partition_index >= 0:
        raise PreconditionFailed(f"a partition has the policies of its topic. Name {call.topic.base}")
    if call.flag("isGlobal"):
        raise PreconditionFailed("Turnout keeps a topic's policies in each cluster separately, so none is global")
    await call.cluster.catalog.describe(call.topic, may_create=False)
    await call.cluster.policies.change_topic(call.topic, policy.key, _given(policy, call))
    await call.broker.refresh_policies()


def _given(policy: Policy, call: Call) -> object:
    if call.route.method == "DELETE":
        return None
    if policy.route in call.query:  # Pulsar takes a topic's TTL in the query.
        return policy.parse(call.number(policy.route, low=-(2**63)))
    return None if (given := call.body(object)) is None else policy.parse(given)


def _routes_of(policy: Policy) -> list[Route]:
    levels = [(f"{_NAMESPACE}/{policy.route}", _get_for_namespace, _change_for_namespace)]
    if policy.topic_route:
        levels.append((f"{TOPIC}/{policy.topic_route}", _get_for_topic, _change_for_topic))
    return [
        Route(method, path, Access.TENANT_ADMIN, partial(handler, policy))
        for path, get, change in levels
        for method, handler in (("GET", get), (policy.set_method, change), ("DELETE", change))
    ]


routes = [route for policy in POLICIES for route in _routes_of(policy)]
