"""What an operator does to a test cluster: finding a topic's owner, transferring it, and the steps of a migration."""

import re
from typing import Any

from turnout.client.admin import AdminError
from turnout.protocol.names import TopicName
from turnout.testing.broker_process import BrokerProcess
from turnout.testing.cluster import Cluster
from turnout.testing.waiting import wait_until


def bundle_of(cluster: Cluster, topic: str) -> str:
    """As `tenant/namespace/range`."""
    name = TopicName.parse(topic)
    span = cluster.admin.exchange("GET", f"/lookup/v2/topic/persistent/{name.namespace}/{name.encoded}/bundle")[1]
    return f"{name.namespace}/{span.decode()}"


def owners_of(cluster: Cluster, topic: str) -> list[BrokerProcess]:
    """The running brokers that the topic's bundle is listed for. Asking is no lookup, and assigns nothing."""
    bundle, live = bundle_of(cluster, topic), cluster.admin.get("/brokers")
    brokers = [broker for broker in cluster.brokers if broker.running and broker.id in live]
    return [
        each for each in brokers if bundle in cluster.admin.get(f"/brokers/{cluster.name}/{each.id}/ownedNamespaces")
    ]


def transfer(cluster: Cluster, topic: str, to: BrokerProcess) -> None:
    cluster.admin.put(f"/namespaces/{bundle_of(cluster, topic)}/unload", destinationBroker=to.id)


def metric(cluster: Cluster, name: str, label: str = "") -> float:
    """The sum over the running brokers, and over the samples whose labels hold the text `label`."""
    texts = (each.admin.exchange("GET", "/metrics")[1].decode() for each in cluster.brokers if each.running)
    samples = (sample for text in texts for sample in re.findall(rf"^{name}{{(.*)}} (\S+)$", text, re.MULTILINE))
    return sum(float(value) for labels, value in samples if label in labels)


def start(blue: Cluster, green: Cluster, scope: str | None = None, mode: str = "carry") -> str:
    """Returns the migration's id."""
    return str(blue.admin.post("/migrations", {"targetAdminUrl": green.admin_url, "mode": mode, "scope": scope})["id"])


def reach(blue: Cluster, migration: str, *phases: str, timeout_s: float = 170) -> dict[str, Any]:
    """Waits for one of the phases, by default `DONE`, and returns the status. A broker may be down meanwhile."""
    seen: list[Any] = [None]

    def has_reached() -> bool:
        try:
            seen[0] = blue.admin.get(f"/migrations/{migration}")
        except AdminError as error:
            seen[0] = error
            return False
        return seen[0]["phase"] in (phases or ("DONE",))

    try:
        wait_until(has_reached, timeout_s)
    except TimeoutError:
        raise TimeoutError(f"migration {migration} never reached {phases or 'DONE'}: {seen[0]}") from None
    return dict(seen[0])


def migrate(blue: Cluster, green: Cluster, scope: str | None = None, mode: str = "carry") -> str:
    reach(blue, migration := start(blue, green, scope, mode))
    return migration


def roll_back(blue: Cluster, migration: str) -> None:
    blue.admin.post(f"/migrations/{migration}/rollback")
    reach(blue, migration, "ROLLED_BACK")
