"""Which topics a job or a DataFrame covers."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Final, TypeVar

from turnout.client.admin import AdminError
from turnout.errors import NotFound
from turnout.pipeline.remote.admin_endpoint import Endpoint, topic_path
from turnout.pipeline.remote.topic_layout import history_of, in_parallel
from turnout.protocol.names import NamespaceName, TopicName, check_name

T = TypeVar("T")
_SYSTEM_TOPICS: Final = ("__change_events", "__transaction_", "transaction_coordinator_")
_SYSTEM_TENANT: Final = "pulsar"

Topics = dict[TopicName, int]
"""Each topic's number of partitions; 0 for one that is not partitioned, or that is a single partition."""


def parse_scope(scope: str) -> TopicName | NamespaceName | str:
    if "://" in scope or scope.count("/") > 1:
        return TopicName.parse(scope)
    return NamespaceName.parse(scope) if "/" in scope else check_name("tenant", scope)


def is_in_scope(topic: TopicName, scope: str | None) -> bool:
    return scope is None or parse_scope(scope) in (topic, topic.namespace, topic.namespace.tenant)


def topics_in(endpoint: Endpoint, scope: str | None) -> Topics:
    """A topic, a namespace, a tenant or, for None, the cluster."""
    match parse_scope(scope) if scope is not None else None:
        case TopicName() as topic:
            return {topic: count_partitions(endpoint, topic)}
        case NamespaceName() as namespace:
            return topics_of(endpoint, namespace)
        case str(tenant):
            tenants = [tenant]
        case _:
            tenants = [tenant for tenant in endpoint.get("/tenants") if tenant != _SYSTEM_TENANT]
    namespaces: list[NamespaceName] = []
    for tenant in tenants:
        if (listing := endpoint.find(f"/namespaces/{tenant}")) is None:
            raise NotFound(f"{endpoint.admin_url} has no tenant {tenant!r}. For a topic, write tenant/namespace/topic")
        namespaces += map(NamespaceName.parse, listing)
    listed = in_parallel(lambda namespace: topics_of(endpoint, namespace), namespaces)
    return dict(sorted(item for topics in listed for item in topics.items()))


def topics_of(endpoint: Endpoint, namespace: NamespaceName) -> Topics:
    """With those that have migrated from here, and those that were made where the namespace has gone."""
    topics, visited = _topics_here(endpoint, namespace), {endpoint.admin_url}
    while True:
        try:
            moved = endpoint.get(f"/namespaces/{namespace}/migration")
        except AdminError as error:
            if error.http_status not in (401, 403, 404, 405):  # Apache Pulsar has no such route.
                raise
            break
        away = _user_topics(moved["topics"])
        for found in in_parallel(partial(partitions_if_any, endpoint), away):
            topics = {topic: count for topic, count in topics.items() if topic.base not in found} | found
        if not moved["migratedTo"] or (endpoint := endpoint.elsewhere(moved["migratedTo"])).admin_url in visited:
            break
        visited.add(endpoint.admin_url)
        topics |= _topics_here(endpoint, namespace)
    return dict(sorted(topics.items()))


def partitions_if_any(endpoint: Endpoint, topic: TopicName) -> Topics:
    """Empty for a topic that does not exist."""
    try:
        return {topic: count_partitions(endpoint, topic)}
    except NotFound:
        return {}


def _topics_here(endpoint: Endpoint, namespace: NamespaceName) -> Topics:
    if (names := endpoint.find(f"/persistent/{namespace}")) is None:
        raise NotFound(f"{endpoint.admin_url} has no namespace {namespace}")
    partitioned = _user_topics(endpoint.get(f"/persistent/{namespace}/partitioned"))
    counts = in_parallel(lambda topic: endpoint.find(topic_path(topic, "partitions")) or {}, partitioned)
    topics = {topic: each["partitions"] for topic, each in zip(partitioned, counts, strict=True) if each}
    plain = [topic for topic in _user_topics(names) if not 0 <= topic.partition_index < topics.get(topic.base, 0)]
    return dict(sorted((dict.fromkeys(plain, 0) | topics).items()))


def count_partitions(endpoint: Endpoint, topic: TopicName) -> int:
    """Raises for a topic that does not exist. Some versions of Apache Pulsar answer 0 for one."""
    if topic.partition_index < 0 and (
        count := (endpoint.find(topic_path(topic, "partitions")) or {}).get("partitions")
    ):
        return int(count)
    if not history_of(endpoint, topic).layouts:
        raise NotFound(f"{endpoint.admin_url} has no topic {topic}")
    return 0


def logs_of(topics: Topics) -> list[TopicName]:
    """Each partition, and each topic that has none."""
    return [
        log for topic, count in topics.items() for log in (map(topic.partition, range(count)) if count else [topic])
    ]


def for_each_topic(call: Callable[[TopicName], T], logs: Sequence[TopicName]) -> dict[TopicName, T]:
    """For what a topic's partitions share, such as its schema. It calls with the first log of each topic."""
    firsts = {log.base: log for log in reversed(logs)}
    return dict(zip(firsts, in_parallel(call, list(firsts.values())), strict=True))


def _user_topics(names: Iterable[str]) -> list[TopicName]:
    return [topic for topic in map(TopicName.parse, names) if not topic.local.startswith(_SYSTEM_TOPICS)]
