"""The routes that set replication, allowed and peer clusters, and turn replicated subscriptions on and off."""

import msgspec

from turnout.admin import partition_comparison
from turnout.admin.http.fan_out import over_partitions
from turnout.admin.http.routing import ADMIN, NAMESPACE, TOPIC, AdminRequest, Routes, StatusResponse
from turnout.admin.policies import check_topic_takes_policies, own_policies
from turnout.auth.principals import Access
from turnout.cluster.cluster_list_rules import PEERS
from turnout.model.effective_clusters import ALLOWED, REPLICATION, ReplicationClusters

routes = Routes("")
_STATUS = f"{TOPIC}/subscription/{{subscription}}/replicatedSubscriptionStatus"


class _ClusterIds(msgspec.Struct, rename="camel"):
    cluster_ids: list[str]


def _clusters(call: AdminRequest) -> list[str]:
    """Pulsar takes a bare list, and PIP-321 an object."""
    if isinstance(call.body(object), dict):
        return call.body(_ClusterIds).cluster_ids
    return call.body(list[str])


async def _stored_clusters(call: AdminRequest) -> ReplicationClusters:
    stored = await call.cluster.resources.fresh_namespace(call.namespace)
    return ReplicationClusters.of(call.cluster.settings.cluster_name, stored.value)


@routes.add("GET", f"{NAMESPACE}/allowedClusters", Access.TENANT_ADMIN)
async def get_allowed(call: AdminRequest) -> object:
    return sorted((await _stored_clusters(call)).serving)


@routes.add("POST", f"{NAMESPACE}/allowedClusters", Access.TENANT_ADMIN)
async def set_allowed(call: AdminRequest) -> object:
    await call.cluster.replication_config.set_allowed(call.namespace, _clusters(call))
    await call.broker.refresh_policies()
    return StatusResponse(200)


@routes.add("DELETE", f"{NAMESPACE}/allowedClusters", Access.TENANT_ADMIN)
async def remove_allowed(call: AdminRequest) -> None:
    await call.cluster.resources.change_namespace(call.namespace, {ALLOWED: None})
    await call.broker.refresh_policies()


@routes.add("GET", f"{NAMESPACE}/replication", Access.TENANT_ADMIN)
async def get_for_namespace(call: AdminRequest) -> object:
    return sorted((await _stored_clusters(call)).by_default)


@routes.add("POST", f"{NAMESPACE}/replication", Access.TENANT_ADMIN)
async def set_for_namespace(call: AdminRequest) -> object:
    clusters, config = _clusters(call), call.cluster.replication_config
    if call.flag("compareTopicPartitions"):
        await config.check_replication(call.namespace, clusters)
        await partition_comparison.check_new_remotes(call, clusters)
    await config.set_replication(call.namespace, clusters)
    await call.broker.refresh_policies()
    return StatusResponse(200)


@routes.add("GET", f"{TOPIC}/replication", Access.TENANT_ADMIN)
async def get_for_topic(call: AdminRequest) -> object:
    await call.cluster.catalog.describe(call.topic, may_create=False)
    own = (await own_policies(call)).get(REPLICATION)
    return StatusResponse(200, own or (await get_for_namespace(call) if call.flag("applied") else None))


@routes.add("POST", f"{TOPIC}/replication", Access.TENANT_ADMIN)
@routes.add("DELETE", f"{TOPIC}/replication", Access.TENANT_ADMIN)
async def change_for_topic(call: AdminRequest) -> None:
    await check_topic_takes_policies(call)
    if call.route.method == "DELETE":
        await call.cluster.policies.change_topic(call.topic, REPLICATION, None)
    else:
        await call.cluster.replication_config.set_topic_replication(call.topic, _clusters(call))
    await call.broker.refresh_policies()


@routes.add("GET", f"{ADMIN}/clusters/{{cluster}}/peers", Access.SUPERUSER)
async def get_peers(call: AdminRequest) -> object:
    return (await call.cluster.resources.cluster(call["cluster"])).get(PEERS) or []


@routes.add("POST", f"{ADMIN}/clusters/{{cluster}}/peers", Access.SUPERUSER)
async def set_peers(call: AdminRequest) -> None:
    peers = list(dict.fromkeys(call.body(list[str], b"[]")))
    await call.cluster.replication_config.check_peers(call["cluster"], peers)
    await call.cluster.resources.update_cluster(call["cluster"], {PEERS: peers or None})


@routes.add("GET", _STATUS, Access.CONSUMER)
@over_partitions(lambda maps: {name: status for each in maps for name, status in each.items()})
async def get_subscription_status(call: AdminRequest) -> object:
    topic = await call.broker.acquire(call.topic)
    return {str(topic.name): topic.replication.is_replicated(topic.subscription(call["subscription"]))}


@routes.add("POST", _STATUS, Access.CONSUMER)
@over_partitions()
async def set_subscription_status(call: AdminRequest) -> None:
    replicated, name = call.body(bool), call["subscription"]
    await call.broker.with_topic(
        call.topic, False, lambda topic: topic.replication.set_replicated(topic.subscription(name), replicated)
    )
