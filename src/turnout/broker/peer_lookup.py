"""Sends the clients of a namespace that this cluster does not serve to a peer that does."""

from collections.abc import Mapping
from typing import Any

from turnout import errors
from turnout.broker.broker import Broker
from turnout.errors import NotFound, PreconditionFailed, Unavailable
from turnout.model.effective_clusters import NotServed
from turnout.model.migration_types import TopicMoved
from turnout.protocol.names import TopicName


async def peer_urls(broker: Broker, topic: TopicName, key: str = "brokerServiceUrl") -> tuple[str, str] | None:
    """The plain URL and the TLS one, of which one may be empty. None if the topic is served here.

    Raises if no peer serves it either.
    """
    peer = await broker.cluster.replication_config.serving_peer(topic.namespace)
    return None if peer is None else _urls(peer, key, topic)


def _urls(peer: Mapping[str, Any], key: str, topic: TopicName) -> tuple[str, str]:
    if not (peer.get(key) or peer.get(f"{key}Tls")):
        raise PreconditionFailed(
            f"the peer cluster that serves {topic.namespace} has no {key}. Set it with `clusters update`"
        )
    return peer.get(key) or "", peer.get(f"{key}Tls") or ""


async def describe(broker: Broker, topic: TopicName, *, may_create: bool, may_ask: bool = True, hops: int = 0) -> int:
    """A client asks for the partitions before any lookup, and cannot be redirected then. So we ask for it."""
    if (peer := await broker.cluster.replication_config.serving_peer(topic.namespace)) is None:
        return await _describe_wherever(broker, topic, may_create, hops)
    credentials = broker.cluster.credentials.toward(peer)
    url = credentials.choose(*_urls(peer, "brokerServiceUrl", topic))
    if not may_ask:
        raise NotServed(topic.namespace, await broker.cluster.policies.namespace_clusters(topic.namespace))
    if (count := await broker.remotes.pool.partitions(url, credentials, topic, may_create=may_create)) is None:
        raise errors.no_topic(topic)
    return count


async def _describe_wherever(broker: Broker, topic: TopicName, may_create: bool, hops: int) -> int:
    try:
        await broker.cluster.topic_locations.guard_shared_records(topic)
    except TopicMoved as moved:
        try:
            return await broker.remote_partition_count(moved, may_create, hops)
        except Unavailable:
            # What is still draining here must not depend on the other cluster.
            if hops or not (
                await broker.cluster.catalog.exists(topic) or await broker.cluster.catalog.partitions(topic)
            ):
                raise
    if may_create and broker.cluster.joining.pulsar:
        return await _describe_beside_pulsar(broker, topic)
    return await broker.cluster.catalog.describe(topic, may_create=may_create)


async def _describe_beside_pulsar(broker: Broker, topic: TopicName) -> int:
    """Both read the same records. But a topic is created only by the one that will serve it."""
    try:
        return await broker.cluster.catalog.describe(topic, may_create=False)
    except NotFound:
        owner, credentials = await broker.lookup(topic), broker.cluster.credentials
    if not owner.is_pulsar:
        return await broker.cluster.catalog.describe(topic, may_create=True)
    url = credentials.choose(owner.service_url, owner.service_url_tls) or owner.service_url
    if (count := await broker.remotes.pool.partitions(url, credentials, topic, may_create=True)) is None:
        raise errors.no_topic(topic)
    return count
