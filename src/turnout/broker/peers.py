"""Sends the clients of a namespace that this cluster does not serve to a peer that does."""

from turnout.broker.gate import Broker
from turnout.model.errors import NotFound, PreconditionFailed
from turnout.model.reach import NotServed
from turnout.protocol.names import TopicName


async def peer_url(broker: Broker, topic: TopicName, key: str = "brokerServiceUrl") -> str | None:
    """None if the topic is served here. Raises if no peer serves it either."""
    if (peer := await broker.cluster.lists.serving_peer(topic.namespace)) is None:
        return None
    if not (url := peer.get(key)):
        raise PreconditionFailed(
            f"the peer cluster that serves {topic.namespace} has no {key}. Set it with `clusters update`"
        )
    return str(url)


async def describe(broker: Broker, topic: TopicName, *, may_create: bool, may_ask: bool = True) -> int:
    """A client asks for the partitions before any lookup, and cannot be redirected then. So we ask for it."""
    if not (url := await peer_url(broker, topic)):
        return await broker.cluster.catalog.describe(topic, may_create=may_create)
    if not may_ask:
        raise NotServed(topic.namespace, await broker.cluster.policies.namespace_reach(topic.namespace))
    if (count := await broker.remotes.links.partitions(url, topic, may_create=may_create)) is None:
        raise NotFound(f"topic {topic} does not exist")
    return count
