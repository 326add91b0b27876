"""What keeps a broker from starting on a store that Apache Pulsar has used."""

from turnout.cluster import paths
from turnout.metadata.store import ABSENT
from turnout.moves.takeover.site import ExistingStores
from turnout.protocol.names import TopicName


async def live_pulsar(site: ExistingStores) -> str | None:
    if not (brokers := await site.live_pulsar_brokers()):
        return None
    return (
        f"Apache Pulsar is live on this metadata store, as {', '.join(brokers[:10])}. Stop every Pulsar broker. "
        "One that was killed counts until its ZooKeeper session has expired"
    )


async def wrong_cluster_name(site: ExistingStores) -> str | None:
    """The first start ties the store to its cluster's name for good."""
    clusters = await site.cluster.directory.clusters()
    if site.settings.cluster_name in clusters:
        return None
    if not clusters:
        return "the configuration store lists no cluster. Set configurationMetadataStoreUrl as Pulsar had it"
    return f"clusterName is {site.settings.cluster_name!r}, but the store knows only {', '.join(clusters[:10])}"


async def is_health_check(site: ExistingStores, topic: TopicName) -> bool:
    """Each Pulsar broker has one, in a namespace that is named after it and has no record."""
    if (topic.namespace.tenant, topic.local) != ("pulsar", "healthcheck"):
        return False
    return (await site.cluster.stores.configuration.get(paths.namespace(topic.namespace))).version == ABSENT
