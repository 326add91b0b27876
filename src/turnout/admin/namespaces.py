"""The routes that create, list and delete namespaces, and that clear or unsubscribe on all of their topics."""

import dataclasses
import logging
from typing import Any, Final

import msgspec

from turnout.admin import backlogs, permissions, sliced_topic_listing, subscriptions, topics
from turnout.admin.http.fan_out import on_topics
from turnout.admin.http.routing import ADMIN, AdminRequest, Routes
from turnout.admin.topic_properties import checked
from turnout.auth import grants
from turnout.auth.principals import Access
from turnout.cluster.ownership.bundles import Boundaries
from turnout.errors import BadRequest, NotAllowed, NotFound, PreconditionFailed
from turnout.model import offload_policies
from turnout.model.effective_clusters import REPLICATOR_PREFIX
from turnout.model.policy_table import BY_CLUSTER, FORMER_DISPATCH_RATE, LACKING, POLICIES, UNUSED_BY_PULSAR, unenforced
from turnout.protocol.names import TopicName, encode_segment
from turnout.runtime.tasks import for_each
from turnout.takeover.green.provisioning_calls import ProvisioningCalls

log = logging.getLogger(__name__)

routes = Routes(f"{ADMIN}/namespaces/{{tenant}}")

_DOMAINS: Final = {"PERSISTENT": (True,), "NON_PERSISTENT": (False,), "ALL": (True, False)}
_ALWAYS_SHOWN: Final = {
    "auth_policies": {"namespace_auth": {}, "destination_auth": {}, "subscription_auth_roles": {}},
    **{key: [] for key in ("allowed_clusters", "subscription_types_enabled")},
    **{key: {} for key in ("properties", "backlog_quota_map", "latency_stats_sample_rate", *BY_CLUSTER)},
    "clusterDispatchRate": {},
    **dict.fromkeys(("deleted", "encryption_required", "schema_validation_enforced"), False),
    **dict.fromkeys(("offload_threshold", "offload_threshold_in_seconds"), -1),
    "schema_compatibility_strategy": "UNDEFINED",
    "subscription_auth_mode": "None",
}
"""What Pulsar shows for a namespace on which nothing is set."""


class _Bundles(msgspec.Struct, rename="camel"):
    boundaries: list[str] | None = None
    num_bundles: int = 0


class _Layout(msgspec.Struct):
    bundles: _Bundles | None = None
    properties: dict[str, str] | None = None
    replication_clusters: list[str] | None = None
    allowed_clusters: list[str] | None = None
    sample_rates: dict[str, int] | None = msgspec.field(default=None, name=UNUSED_BY_PULSAR)
    dispatch_rates: dict[str, Any] | None = msgspec.field(default=None, name="topicDispatchRate")
    former_dispatch_rates: dict[str, Any] | None = msgspec.field(default=None, name=FORMER_DISPATCH_RATE)


@routes.add("GET", "", Access.TENANT_ADMIN)
async def list_namespaces(call: AdminRequest) -> object:
    return list(map(str, await call.cluster.resources.namespaces(call["tenant"])))


@routes.add("GET", "/{namespace}", Access.TENANT_ADMIN)
async def get(call: AdminRequest) -> object:
    stored = (await call.cluster.resources.fresh_namespace(call.namespace)).value
    if (offload := stored.get(offload_policies.KEY)) is not None:
        stored = stored | {offload_policies.KEY: offload_policies.shown(offload)}
    return _ALWAYS_SHOWN | stored | {"bundles": await get_bundles(call)}


@routes.add("PUT", "/{namespace}", Access.TENANT_ADMIN)
async def create(call: AdminRequest) -> None:
    pulsar = ProvisioningCalls(call.broker, call.moves.broker_rpc, call.headers)
    if translated := await pulsar.policies_of_namespace(call.namespace, call.body(dict[str, Any], b"{}")):
        call = dataclasses.replace(call, data=msgspec.json.encode(translated))
    given, layout, settings = call.body(dict[str, Any], b"{}"), call.body(_Layout, b"{}"), call.cluster.settings
    given = {key: value for key, value in given.items() if value != ""}  # How Go's admin client leaves a choice unset.
    rules = grants.as_stored({key: given.pop(key) for key in grants.KEYS if key in given})
    if rates := (layout.former_dispatch_rates or {}) | (layout.dispatch_rates or {}):
        given["topicDispatchRate"] = rates
    if lacking := [key for key in unenforced(given) if key in LACKING]:
        raise BadRequest(f"cannot create {call.namespace}: Turnout does not enforce {', '.join(lacking)}")
    if unknown := unenforced(given):  # Pulsar drops them too, so that older and newer clients work.
        log.warning("%s is created without %.200r, since Pulsar has no such policies", call.namespace, unknown)
    policies = {each.key: each.parse_whole(given[each.key]) for each in POLICIES if given.get(each.key) is not None}
    policies |= offload_policies.parse_new_namespace(given)
    replication, allowed = layout.replication_clusters or (), layout.allowed_clusters or ()
    policies |= await call.cluster.replication_config.for_new_namespace(call.namespace, replication, allowed)
    if layout.properties:
        policies["properties"] = checked(layout.properties)
    if layout.sample_rates:
        policies[UNUSED_BY_PULSAR] = layout.sample_rates
    bundles = layout.bundles or _Bundles()
    if bundles.boundaries:
        boundaries = Boundaries.parse(bundles.boundaries)
    else:
        boundaries = Boundaries.even(max(bundles.num_bundles, 0) or settings.default_bundles)
    await call.cluster.resources.create_namespace(call.namespace, policies | rules, boundaries)
    if any((rules.get(grants.KEY) or {}).values()) or rules.get(grants.MODE_KEY) == "Prefix":
        permissions.warn_if_not_enforced(call)


@routes.add("DELETE", "/{namespace}", Access.TENANT_ADMIN)
async def delete(call: AdminRequest) -> None:
    is_allowed = call.cluster.settings.force_namespace_deletion
    if (is_forced := call.flag("force")) and not is_allowed:
        await check_no_topics(call)
    await delete_namespace(call, with_topics=is_forced and is_allowed)


@routes.add("GET", "/{namespace}/topics", Access.CLIENT)
async def list_topics(call: AdminRequest) -> object:
    if (mode := call.query.get("mode", "PERSISTENT")) not in _DOMAINS:
        raise BadRequest(f"mode must be one of {', '.join(_DOMAINS)}")
    lists = [
        await sliced_topic_listing.find(call, call.cluster.catalog.topics, persistent=each) for each in _DOMAINS[mode]
    ]
    return await sliced_topic_listing.as_text([name for names in lists for name in names])


@routes.add("GET", "/{namespace}/bundles", Access.TENANT_ADMIN)
async def get_bundles(call: AdminRequest) -> object:
    return (await call.broker.ownership.boundaries(call.namespace)).to_json()


@routes.add("POST", "/{namespace}/clearBacklog/{subscription}", Access.TENANT_ADMIN)
@routes.add("POST", "/{namespace}/{bundle}/clearBacklog/{subscription}", Access.TENANT_ADMIN)
async def clear_backlog(call: AdminRequest) -> None:
    await on_topics(call, backlogs.routes.of(backlogs.clear_backlog), await _topics(call), NotFound.status)


@routes.add("POST", "/{namespace}/clearBacklog", Access.TENANT_ADMIN)
@routes.add("POST", "/{namespace}/{bundle}/clearBacklog", Access.TENANT_ADMIN)
async def clear_every_backlog(call: AdminRequest) -> None:
    topics, clear = await _topics(call), backlogs.routes.of(backlogs.clear_backlog)
    listed = await on_topics(call, subscriptions.routes.of(subscriptions.list_subscriptions), topics, NotFound.status)

    async def clear_topic(topic: TopicName) -> None:
        for name in listed[topic]:
            await on_topics(call, clear, [topic], NotFound.status, subscription=encode_segment(name))

    await for_each(listed, clear_topic)


@routes.add("POST", "/{namespace}/unsubscribe/{subscription}", Access.TENANT_ADMIN)
@routes.add("POST", "/{namespace}/{bundle}/unsubscribe/{subscription}", Access.TENANT_ADMIN)
async def unsubscribe(call: AdminRequest) -> None:
    topics = await _topics(call)
    if call["subscription"].startswith(REPLICATOR_PREFIX):
        raise PreconditionFailed(
            "Cannot unsubscribe a replication cursor. Remove its cluster with `namespaces set-clusters`"
        )
    await on_topics(call, subscriptions.routes.of(subscriptions.delete), topics, NotFound.status)


async def _topics(call: AdminRequest) -> list[TopicName]:
    """Those of the bundle, if the route names one."""
    if "bundle" in call.segments:
        return await sliced_topic_listing.of_named_bundle(call)
    return await call.cluster.catalog.topics(call.namespace)


async def delete_namespace(call: AdminRequest, *, with_topics: bool) -> None:
    catalog, namespace = call.cluster.catalog, call.namespace
    await call.moves.migrations.deletion_guard.check_at_rest(namespace)
    if with_topics:
        await _delete_topics(call, persistent=True)
        await _delete_topics(call, persistent=False)
    # No one sees the topics that Apache Pulsar kept for itself, so they must not keep a namespace alive.
    if not (await catalog.topics(namespace) or await catalog.partitioned_topics(namespace)):
        await _delete_topics(call, system=True)
    # Deleting the topics can take long, and a migration may have begun meanwhile.
    await call.moves.migrations.deletion_guard.check_at_rest(namespace)
    keep_shared = await call.moves.migrations.deletion_guard.are_needed_elsewhere(namespace)
    await call.cluster.resources.delete_namespace(namespace, keep_shared=keep_shared)
    await call.broker.schemas.erase_namespace(namespace)


async def check_no_topics(call: AdminRequest) -> None:
    for find in (call.cluster.catalog.partitioned_topics, call.cluster.catalog.topics):
        if await find(call.namespace) or await find(call.namespace, persistent=False):
            raise NotAllowed(
                f"Broker doesn't allow forced deletion of namespaces: {call.namespace} still has topics. "
                "Delete them, or set forceDeleteNamespaceAllowed"
            )


async def _delete_topics(call: AdminRequest, *, persistent: bool = True, system: bool = False) -> None:
    catalog, forced = call.cluster.catalog, dataclasses.replace(call, query={"force": "true"})
    for handler, find in ((topics.delete_partitioned, catalog.partitioned_topics), (topics.delete, catalog.topics)):
        names = await find(call.namespace, persistent=persistent, system=system)
        await on_topics(forced, topics.routes.of(handler), names, NotFound.status)
