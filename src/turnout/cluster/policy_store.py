"""Stored policies, and what they come to for a topic."""

from collections.abc import Callable
from typing import Any

from turnout.cluster import paths
from turnout.cluster.joining import Joining
from turnout.cluster.resources import Json, Resources
from turnout.cluster.topic_locations import TopicLocations
from turnout.config.settings import Settings
from turnout.metadata.cache import RecordCache
from turnout.metadata.store import ABSENT, Delete, MetadataStore, Put, Record
from turnout.model import json_records
from turnout.model.effective_clusters import ReplicationClusters
from turnout.model.policy_table import Policies, resolve
from turnout.protocol.names import NamespaceName, TopicName, decode_segment


class _TopicPolicies(json_records.TurnoutRecord, frozen=True):
    policies: dict[str, Any]


def _decode(path: str, record: Record) -> Json:
    return {} if record.version == ABSENT else json_records.decode(record.value, _TopicPolicies, path).policies


def _encode(policies: Json) -> bytes:
    return json_records.encode(_TopicPolicies({key: value for key, value in policies.items() if value is not None}))


class PolicyStore:
    """Stores topics' policies, and resolves them with the namespace's and with the broker's settings.

    Pulsar's `SystemTopicBasedTopicPoliciesService` keeps them in a system topic. Here each topic has a record in the
    local store, which applies to all of its partitions. `resolve` reads caches, and `listen` tells of their changes.
    While the cluster is joined with Pulsar, that system topic decides, and the records are a copy of it.
    """

    def __init__(
        self,
        store: MetadataStore,
        resources: Resources,
        topic_locations: TopicLocations,
        joining: Joining,
        settings: Settings,
    ) -> None:
        self._joining = joining
        self._topic_locations = topic_locations
        self._last_inherited: tuple[Json, Policies] | None = None
        self._store = store
        self._resources = resources
        self._settings = settings
        self._topics = RecordCache(store, _decode)

    def use(self, settings: Settings) -> None:
        """Takes new defaults. It is for the caller to apply them to the topics that are loaded."""
        self._settings, self._last_inherited = settings, None

    def listen(self, changed: Callable[[str], None]) -> None:
        """`changed` gets the path of a namespace's or topic's record that `resolve` has read."""
        self._topics.listeners.append(changed)
        self._resources.namespace_cache.listeners.append(changed)

    async def resolve(self, topic: TopicName) -> Policies:
        namespace = await self._resources.namespace(topic.namespace)
        if not topic.persistent:
            return resolve(self._settings, namespace.value).without_storage()
        if topic.is_system_table and self._joining.pulsar:
            return resolve(self._settings, namespace.value).for_system_table()
        if own := await self._topics.get(paths.topic_policies(topic)):
            return resolve(self._settings, own, namespace.value)
        # A bundle's topics load side by side, and most have no policy of their own.
        if not self._last_inherited or self._last_inherited[0] is not namespace.value:
            self._last_inherited = namespace.value, resolve(self._settings, namespace.value)
        return self._last_inherited[1]

    async def topic_clusters(self, topic: TopicName) -> ReplicationClusters:
        """The allowed and replication clusters that are in force for a topic."""
        namespace = await self._resources.namespace(topic.namespace)
        if not topic.persistent:  # It is served where its namespace is, and not replicated.
            clusters = await self._clusters_of(topic.namespace, namespace.value)
            return ReplicationClusters.of(clusters.local, {}) if clusters.is_served else clusters
        own = await self._topics.get(paths.topic_policies(topic))
        return await self._clusters_of(topic.namespace, namespace.value, own)

    async def namespace_clusters(self, name: NamespaceName, *, fresh: bool = True) -> ReplicationClusters:
        """With `fresh`, a namespace is not taken for another cluster's merely because the cache trails."""
        cached = await self._resources.namespace(name)
        clusters = await self._clusters_of(name, cached.value)
        if fresh and not clusters.is_served and await self._resources.fresh_namespace(name) != cached:
            self._resources.namespace_cache.forget(paths.namespace(name))
            return await self.namespace_clusters(name, fresh=False)
        return clusters

    async def topics_with_own(self, namespace: NamespaceName) -> list[TopicName]:
        names = await self._store.children(f"{paths.TOPIC_POLICIES}/{namespace}")
        return [TopicName(namespace, decode_segment(name)) for name in names]

    async def fresh_of_topic(self, topic: TopicName) -> Json:
        return _decode(path := paths.topic_policies(topic), await self._store.get(path))

    async def change_topic(self, topic: TopicName, key: str, value: object) -> None:
        """None removes the policy."""
        if self._joining.pulsar:
            await self._joining.pulsar.change_topic_policy(topic, key, value)
        else:
            path = paths.topic_policies(topic)
            await self._store.update(path, lambda record: _encode(_decode(path, record) | {key: value}))

    async def import_of(self, topic: TopicName, change: Callable[[Json], Json]) -> list[Put | Delete]:
        """The write that gives a topic the policies which `change` makes of its present ones, if they differ."""
        found = await self._store.get(path := paths.topic_policies(topic))
        if (changed := change(present := _decode(path, found))) == present:
            return []
        return [Put(path, _encode(changed), found.version) if changed else Delete(path, found.version)]

    async def forget_topic(self, topic: TopicName) -> None:
        """For a topic that has been deleted."""
        await self._store.commit(Delete(paths.topic_policies(topic)))
        if self._joining.pulsar:
            await self._joining.pulsar.forget_topic_policies(topic)

    async def _clusters_of(self, namespace: NamespaceName, *levels: Json) -> ReplicationClusters:
        local = self._settings.cluster_name
        seen_here = [await self._topic_locations.as_seen_here(namespace, level, local) for level in levels]
        return ReplicationClusters.of(local, *seen_here)
