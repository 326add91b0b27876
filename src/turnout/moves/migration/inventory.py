"""What a cluster has inside a scope, and how others reach it."""

import hashlib
from contextlib import suppress

from turnout.broker.broker import Broker
from turnout.cluster import paths
from turnout.cluster.services import ClusterServices
from turnout.cluster.topic_catalog import all_topics
from turnout.cluster.topic_locations import Placement, StoredLocation
from turnout.errors import NotFound
from turnout.metadata.store import ABSENT
from turnout.model import offload_policies
from turnout.model.migration_types import RemoteCluster, Scope
from turnout.moves.migration.rpc import Namespaces, SourceStorage
from turnout.net.urls import join_hosts
from turnout.protocol.names import TopicName
from turnout.runtime import randomness
from turnout.runtime.tasks import for_each


async def namespaces_in(cluster: ClusterServices, scope: Scope) -> Namespaces:
    """Of a topic's scope, the one that holds it. They may be sent to another cluster, so they hold no credentials."""
    found, resources = {}, cluster.resources
    for tenant in await resources.tenants():
        if tenant != "pulsar" and scope.overlaps(Scope(tenant)):
            with suppress(NotFound):
                for name in await resources.namespaces(tenant):
                    if scope.outline.covers(Scope(str(name))):
                        stored = await resources.fresh_namespace(name)
                        found[name] = offload_policies.without_credentials(stored.value)
    return found


async def topics_in(cluster: ClusterServices, scope: Scope) -> dict[TopicName, StoredLocation]:
    """Each topic of which anything is recorded here: a log, a schema or its location. Partitions count as one."""
    if named := scope.topic:
        has_schema = (await cluster.store.get(paths.schema(named))).version != ABSENT
        if not (has_schema or await logs_of(cluster, named) or (await cluster.topic_locations.of(named)).value):
            return {}
        names = {named}
    else:
        roots = ((paths.LOGS, "/persistent"), (paths.SCHEMAS, ""), (paths.TOPIC_LOCATIONS, ""))
        recorded = [await all_topics(cluster.store, root, suffix, scope.text) for root, suffix in roots]
        names = {topic.base for topics in recorded for topic in topics if topic in scope}
    return dict(zip(listed := sorted(names), await for_each(listed, cluster.topic_locations.of), strict=True))


def is_local(found: StoredLocation) -> bool:
    return not found.value or found.value.placement is Placement.HERE


async def served_in(cluster: ClusterServices, scope: Scope) -> list[TopicName]:
    local_topics = [topic for topic, found in (await topics_in(cluster, scope)).items() if is_local(found)]
    logs = await for_each(local_topics, lambda topic: logs_of(cluster, topic))
    return [topic for topic, has_logs in zip(local_topics, logs, strict=True) if has_logs]


async def logs_of(cluster: ClusterServices, topic: TopicName, former_partitions: int = 0) -> list[TopicName]:
    """Its partitions that exist, or itself."""
    names = [topic, *map(topic.partition, range(max(former_partitions, await cluster.catalog.partitions(topic))))]
    return [name for name, exists in zip(names, await for_each(names, cluster.catalog.exists), strict=True) if exists]


async def leftovers_of(cluster: ClusterServices, topic: TopicName) -> list[TopicName]:
    """The logs here of a topic that has left. Its shared record may since have been changed where it went."""
    location = (await cluster.topic_locations.of(topic)).value
    return await logs_of(cluster, topic, location.partitions if location else 0)


async def storages(cluster: ClusterServices, names: set[str]) -> list[SourceStorage]:
    """Raises `StorageWithheld` for storage that is not this cluster's to share."""
    found = {name: await cluster.storage.locate(name) for name in sorted(names)}
    return [SourceStorage(name, each.identity, each.uri) for name, each in found.items()]


async def configuration_id(cluster: ClusterServices) -> str:
    """The same for clusters that share a configuration store."""
    new, store = randomness.random_hex(8).encode(), cluster.stores.configuration
    found = await store.update(paths.CONFIGURATION_ID, lambda old: new if old.version == ABSENT else None)
    return found.value.decode()


def own_id(cluster: ClusterServices) -> str:
    """Tells this cluster from another with the same name."""
    return hashlib.sha256(f"site {cluster.stores.broker_secret}".encode()).hexdigest()[:16]


async def own_description(broker: Broker) -> RemoteCluster:
    """Goes by the cluster's record where an operator has put other URLs there than one broker's own."""
    cluster, brokers = broker.cluster, await broker.membership.live()
    record = await cluster.resources.cluster(name := cluster.settings.cluster_name)

    def is_unused(key: str) -> bool:
        """Pulsar's Helm chart records TLS URLs even where no broker has a TLS port. But a proxy may end TLS."""
        if key == "serviceUrlTls":
            return bool(record.get("serviceUrl")) and not cluster.settings.client_tls
        return key == "brokerServiceUrlTls" and bool(record.get("brokerServiceUrl"))

    def url(key: str, own: list[str | None]) -> str:
        urls = [each for each in own if each]
        if (given := record.get(key)) and given not in urls and (urls or not is_unused(key)):
            return str(given)
        return join_hosts(urls)

    admin_url_tls = url("serviceUrlTls", [each.web_url_tls for each in brokers]) or url(
        "serviceUrl", [each.web_url for each in brokers]
    )
    return RemoteCluster(
        own_id(cluster),
        name,
        admin_url_tls or url("serviceUrl", [each.web_url for each in brokers]),
        url("brokerServiceUrl", [each.service_url for each in brokers]),
        url("brokerServiceUrlTls", [each.service_url_tls for each in brokers]) or None,
    )
