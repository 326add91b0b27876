"""An operator's view of who owns a topic, and the transfer that changes it."""

import re
from typing import TYPE_CHECKING

from turnout.protocol.names import TopicName
from turnout.testing.broker import BrokerProcess

if TYPE_CHECKING:
    from turnout.testing.cluster import Cluster


def bundle_of(cluster: "Cluster", topic: str) -> str:
    """As `tenant/namespace/range`."""
    name = TopicName.parse(topic)
    span = cluster.admin.exchange("GET", f"/lookup/v2/topic/persistent/{name.namespace}/{name.encoded}/bundle")[1]
    return f"{name.namespace}/{span.decode()}"


def owners_of(cluster: "Cluster", topic: str) -> list[BrokerProcess]:
    """The running brokers that the topic's bundle is listed for. Asking is no lookup, and assigns nothing."""
    bundle, live = bundle_of(cluster, topic), cluster.admin.get("/brokers")
    brokers = [broker for broker in cluster.brokers if broker.running and broker.id in live]
    return [
        each for each in brokers if bundle in cluster.admin.get(f"/brokers/{cluster.name}/{each.id}/ownedNamespaces")
    ]


def transfer(cluster: "Cluster", topic: str, to: BrokerProcess) -> None:
    cluster.admin.put(f"/namespaces/{bundle_of(cluster, topic)}/unload", destinationBroker=to.id)


def metric(cluster: "Cluster", name: str, label: str = "") -> float:
    """The sum over the running brokers, and over the samples whose labels hold the text `label`."""
    texts = (each.admin.exchange("GET", "/metrics")[1].decode() for each in cluster.brokers if each.running)
    samples = (sample for text in texts for sample in re.findall(rf"^{name}{{(.*)}} (\S+)$", text, re.MULTILINE))
    return sum(float(value) for labels, value in samples if label in labels)
