"""Which topics exist, and how many partitions each has."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Final

from turnout import errors
from turnout.cluster import paths
from turnout.cluster.joining import Joining
from turnout.cluster.metadata_stores import MetadataStores
from turnout.cluster.policy_store import PolicyStore
from turnout.cluster.resources import Json, Resources, change_document, change_map, decode_document
from turnout.cluster.topic_locations import TopicLocations
from turnout.config.settings import MAX_PARTITIONS
from turnout.errors import Conflict, NotAllowed, NotFound, PreconditionFailed, TurnoutError
from turnout.metadata.store import (
    ABSENT,
    Check,
    Delete,
    MetadataStore,
    Operation,
    Put,
    VersionConflict,
    Versioned,
    retry_on_conflict,
)
from turnout.model import json_records, protobuf_records
from turnout.model.effective_clusters import NotServed
from turnout.model.internal_cursors import is_brokers_own
from turnout.model.ledger_address import user_properties
from turnout.plurals import counted
from turnout.protocol.names import NamespaceName, TopicName, decode_segment
from turnout.protocol.pb.stored_pb2 import CursorRecord, LedgerList
from turnout.runtime import clock
from turnout.runtime.tasks import for_each, time_sliced

CREATED_AT: Final = "turnout.createdAtMs"
"""A property of a topic's log."""
_GROWN: Final = "turnoutGrownTo"
_NEVER_PARTITIONED: Final = ("-DLQ", "-RETRY")
"""How the names of dead letter and retry topics end. Clients subscribe to these by name, before they exist."""
_PULSARS_OWN_PROPERTIES: Final = "#pulsar.internal."
"""These describe one partition's cursor, such as the ledgers of its delayed messages."""


class BadPartitionCount(TurnoutError):
    """The number of partitions is out of range."""

    status = 406


class FewerPartitions(TurnoutError):
    """A partitioned topic was asked to shrink."""

    status = 422


class TooManyTopics(NotAllowed):
    """The namespace would exceed its `maxTopicsPerNamespace`."""

    status = 412


class TopicCatalog:
    """Creates and lists topics from their records, without loading them.

    A topic exists if its log's record does, in the local store. A partitioned topic's record is in the configuration
    store, as with Pulsar's `PartitionedTopicResources`, and its number of partitions never falls. A creation checks in
    its commit that no topic of the other kind has the name, and that no migration has taken it elsewhere.
    """

    def __init__(
        self,
        stores: MetadataStores,
        resources: Resources,
        policies: PolicyStore,
        topic_locations: TopicLocations,
        joining: Joining,
    ) -> None:
        self._joining = joining
        self._topic_locations = topic_locations
        self._stores = stores
        self._resources = resources
        self._policies = policies

    async def topics(
        self, namespace: NamespaceName, *, system: bool = False, persistent: bool = True
    ) -> list[TopicName]:
        """Non-partitioned topics and partitions. With `system`, those of Apache Pulsar's own instead."""
        await self._resources.namespace(namespace)
        return await _names(self._stores.local, paths.logs_of(namespace, persistent), namespace, persistent, system)

    async def partitioned_topics(
        self, namespace: NamespaceName, *, system: bool = False, persistent: bool = True
    ) -> list[TopicName]:
        await self._resources.namespace(namespace)
        folder = paths.partitioned_in(namespace, persistent)
        return await _names(self._stores.configuration, folder, namespace, persistent, system)

    async def exists(self, topic: TopicName) -> bool:
        return (await self._stores.local.get(paths.log(topic))).version != ABSENT

    async def created_ms(self, topic: TopicName, properties: Mapping[str, str]) -> int:
        """`properties` are its log's. For one that Pulsar made, only ZooKeeper knows. 0 if the time is not known."""
        if CREATED_AT in properties or not topic.persistent:
            return int(properties.get(CREATED_AT, 0))
        return await self._stores.local.created_ms(paths.log(topic))

    async def partitions(self, topic: TopicName) -> int:
        """0 unless the topic is partitioned."""
        return int((await self._partitioned(topic)).value.get("partitions", 0))

    async def properties(self, topic: TopicName) -> dict[str, str]:
        """Of a partitioned topic."""
        return (await self._partitioned(topic)).value.get("properties") or {}

    async def change_properties(self, topic: TopicName, changes: Mapping[str, str | None]) -> None:
        path = paths.partitioned(topic)
        await change_map(self._stores.configuration, path, "properties", changes, errors.no_topic(topic))

    async def growth(self, topic: TopicName) -> tuple[int, int]:
        """Its partitions, and the number that its replicators are to raise other clusters' to."""
        stored = (await self._partitioned(topic)).value
        return int(stored.get("partitions", 0)), int(stored.get(_GROWN, 0))

    async def describe(self, topic: TopicName, *, may_create: bool) -> int:
        """Answers a client's first question: the number of partitions, or that there is no such topic."""
        creation = (await self._policies.resolve(topic)).auto_creation
        if count := await self.partitions(topic):
            return count
        if await self.exists(topic) or 0 <= topic.partition_index < await self.partitions(topic.base):
            return 0
        if not (may_create and creation.allowed) or topic.partition_index >= 0:
            raise errors.no_topic(topic)
        if creation.topic_type == "partitioned" and not topic.local.endswith(_NEVER_PARTITIONED):
            with suppress(Conflict):
                await self.create_partitioned(topic, creation.partitions or 1)
        return await self.partitions(topic)

    async def ensure(self, topic: TopicName, *, may_create: bool) -> None:
        """Makes sure that a topic can be loaded, creating it if policy and the caller allow."""
        if await self.exists(topic):
            return
        await self._topic_locations.guard_creation(topic)
        if await self.partitions(topic):
            raise errors.no_topic(topic, "it is partitioned. Name one of its partitions")
        allowed = (await self._policies.resolve(topic)).auto_creation.allowed
        if topic.partition_index < 0 and not (may_create and allowed):
            raise errors.no_topic(topic)
        try:
            await self.create(topic)
        except PreconditionFailed:
            raise errors.no_topic(topic) from None
        except Conflict:
            if not await self.exists(topic):
                raise

    async def create(self, topic: TopicName, properties: Mapping[str, str] | None = None) -> None:
        if not (topic.is_system_table and self._joining.pulsar):  # Pulsar's brokers create these by using them.
            _check_not_system(topic)
        await self._check_served(topic)
        namespace = await self._resources.namespace(topic.namespace)
        if namespace.value.get("deleted") and self._joining.pulsar:
            raise PreconditionFailed(f"cannot create {topic}: Apache Pulsar is deleting its namespace")
        belongs_here = await self._topic_locations.guard_creation(topic)
        parent = await self._partitioned(topic.base)
        if topic.partition_index < 0:
            if parent.version != ABSENT:
                raise _exists_already(topic, ", as a partitioned topic")
            await self._check_room(topic, 1)
        elif parent.value.get("deleted") or topic.partition_index >= parent.value.get("partitions", 0):
            raise PreconditionFailed(
                f'Can\'t create topic {topic.local} with "-partition-" followed by its number: '
                f"{topic.base} has no partition {topic.partition_index}"
            )
        log = Put(paths.log(topic), _new_log(topic, properties or {}), ABSENT)
        inherited = await self._inherited_subscriptions(topic)
        shared = [namespace.unchanged, parent.unchanged]
        local: list[Operation] = [log, *belongs_here, *inherited]
        try:
            await self._stores.commit((self._stores.configuration, shared), (self._stores.local, local))
        except VersionConflict as conflict:
            if conflict.path == paths.log(topic):
                raise _exists_already(topic) from None
            self._resources.namespace_cache.forget(paths.namespace(topic.namespace))
            await self.create(topic, properties)

    async def create_partitioned(
        self, topic: TopicName, count: int, properties: Mapping[str, str] | None = None
    ) -> None:
        _check_count(count)
        _check_not_system(topic)
        check_not_partition(topic)
        topic.partition(MAX_PARTITIONS)  # Refuses a name that leaves no room for the suffix.
        await self._check_served(topic)
        namespace = await self._resources.namespace(topic.namespace)
        belongs_here = await self._topic_locations.guard_creation(topic)
        await self._check_room(topic, count)
        value = json_records.encode({"partitions": count} | ({"properties": properties} if properties else {}))
        local = [Check(paths.log(topic), ABSENT), *belongs_here]
        shared: list[Operation] = [namespace.unchanged, Put(paths.partitioned(topic), value, ABSENT)]
        try:
            await self._stores.commit((self._stores.local, local), (self._stores.configuration, shared))
        except VersionConflict as conflict:
            if conflict.path in (paths.log(topic), paths.partitioned(topic)):
                raise _exists_already(topic) from None
            self._resources.namespace_cache.forget(paths.namespace(topic.namespace))
            await self.create_partitioned(topic, count, properties)
        await self.create_partitions(topic)

    async def grow(self, topic: TopicName, count: int, *, everywhere: bool = True) -> None:
        """One CAS decides. A partition that is not created at once is created on first use, wherever the topic is."""
        _check_count(max(1, count))  # Fewer than one is refused below, as a fall.
        await self._check_served(topic)
        store, path = self._stores.configuration, paths.partitioned(topic)

        async def attempt() -> None:
            found = await store.get(path)  # Before the guard, so that `fence_growth` overtakes a guard that has passed.
            await self._topic_locations.guard_shared_records(topic)
            await self._check_room(topic, count)
            if found.version == ABSENT:
                raise Conflict(
                    f"Topic {topic} is not the partitioned topic. Add one with `topics create-partitioned-topic`"
                )
            if count < (present := decode_document(path, found).value["partitions"]):
                raise FewerPartitions(
                    f"Desired partitions {count} can't be less than the current partitions {present}: {topic} has "
                    f"{counted(present, 'partition')}, and their number cannot fall"
                )
            grown = json_records.merge(found.value, {"partitions": count} | ({_GROWN: count} if everywhere else {}))
            await store.put(path, grown, found.version)

        await retry_on_conflict(attempt)
        with suppress(NotFound):  # It has begun to migrate.
            await self.create_partitions(topic)

    async def fence_growth(self, topic: TopicName) -> Json:
        """For a topic that has begun to migrate: its final record. A `grow` that began earlier now fails its CAS."""
        path = paths.partitioned(topic)
        found = await self._stores.configuration.update(path, lambda it: None if it.version == ABSENT else it.value)
        return decode_document(path, found).value

    async def create_partitions(self, topic: TopicName) -> None:
        """A partition that a crash leaves out is created on first use."""
        partitions = [topic.partition(index) async for index in time_sliced(range(await self.partitions(topic)))]
        await for_each(partitions, lambda partition: self.ensure(partition, may_create=False), at_once=50)

    async def mark_deleted(self, topic: TopicName, deleted: bool) -> None:
        """While marked, a client cannot bring a partition back."""
        changes: Json = {"deleted": deleted or None}
        await change_document(self._stores.configuration, paths.partitioned(topic), changes, errors.no_topic(topic))

    async def delete_partitioned(self, topic: TopicName) -> None:
        await self._stores.configuration.commit(Delete(paths.partitioned(topic)))

    async def _inherited_subscriptions(self, topic: TopicName) -> list[Put]:
        """A partition is created with the first one's subscriptions, so that none of its messages is missed."""
        if topic.partition_index <= 0 or not topic.persistent:
            return []
        first, cursors = topic.base.partition(0), []
        for name in map(decode_segment, await self._stores.local.children(paths.log(first))):
            if not is_brokers_own(name) and (value := (await self._stores.local.get(paths.cursor(first, name))).value):
                cursor = CursorRecord(ledger=-1, mark_ledger=-1, mark_entry=-1)
                properties = user_properties(protobuf_records.parse(CursorRecord, value, name).properties)
                for key, text in inheritable(properties).items():
                    cursor.properties.add(key=key, value=text)
                cursors.append(Put(paths.cursor(topic, name), cursor.SerializeToString()))
        return cursors

    async def _check_room(self, topic: TopicName, count: int) -> None:
        if topic.persistent and (limit := (await self._policies.resolve(topic)).max_topics):
            others = sum([name.base != topic async for name in time_sliced(await self.topics(topic.namespace))])
            if others + count > limit:
                raise TooManyTopics(
                    f"Exceed maximum number of topics in namespace: {topic.namespace} may have "
                    f"{counted(limit, 'topic')}, counting each partition, and has {others} besides this one"
                )

    async def _check_served(self, topic: TopicName) -> None:
        if not (clusters := await self._policies.namespace_clusters(topic.namespace)).is_served:
            raise NotServed(topic.namespace, clusters)

    async def _partitioned(self, topic: TopicName) -> Versioned[Json]:
        path = paths.partitioned(topic)
        return decode_document(path, await self._stores.configuration.get(path))


async def all_topics(store: MetadataStore, root: str, suffix: str = "", within: str = "") -> list[TopicName]:
    """Every topic with a record at `<root>/<tenant>/<namespace><suffix>/<topic>`, or those of a tenant or namespace."""
    only_tenant, _, only_namespace = within.partition("/")
    topics = []
    for tenant in [only_tenant] if only_tenant else await store.children(root):
        for name in [only_namespace] if only_namespace else await store.children(f"{root}/{tenant}"):
            topics += await _names(store, f"{root}/{tenant}/{name}{suffix}", NamespaceName(tenant, name))
    return topics


async def _names(
    store: MetadataStore, path: str, namespace: NamespaceName, persistent: bool = True, system: bool | None = None
) -> list[TopicName]:
    """`system` chooses Apache Pulsar's own topics, or the others. With None, it lists both."""
    names = []
    async for child in time_sliced(await store.children(path)):
        name = TopicName(namespace, decode_segment(child), persistent)
        if system is None or name.is_system == system:
            names.append(name)
    return names


def inheritable(properties: Mapping[str, str]) -> dict[str, str]:
    """Those of a subscription's properties that it also has on a new partition."""
    return {key: text for key, text in properties.items() if not key.startswith(_PULSARS_OWN_PROPERTIES)}


def _new_log(topic: TopicName, properties: Mapping[str, str]) -> bytes:
    if not topic.persistent:
        return b""
    record = LedgerList()
    for key, value in {**properties, CREATED_AT: str(clock.time_ms())}.items():
        record.properties.add(key=key, value=value)
    return record.SerializeToString()


def _exists_already(topic: TopicName, how: str = "") -> Conflict:
    return Conflict(f"This topic already exists: {topic}{how}")


def check_not_partition(topic: TopicName) -> None:
    if "-partition-" in topic.local:
        raise PreconditionFailed(f"Partitioned Topic Name should not contain '-partition-', as {topic} does")


def _check_not_system(topic: TopicName) -> None:
    """A topic with such a name would not be listed, and would go with its namespace unasked."""
    if topic.is_system:
        raise NotAllowed(f"cannot create {topic}: Apache Pulsar keeps that name for itself")


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_PARTITIONS:
        bound = "more than 0" if count < 1 else f"less than or equal to {MAX_PARTITIONS}"
        raise BadPartitionCount(
            f"Number of partitions should be {bound}: "
            f"a partitioned topic has 1 to {MAX_PARTITIONS} partitions, not {count}"
        )
