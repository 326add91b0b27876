"""Linked clusters for each module, a replicated namespace for each test, and a few verbs."""

import itertools
import re

import pulsar
import pytest

from tests.support.messaging import receive
from turnout.client.admin import AdminError
from turnout.testing import clusters, wait_until

_NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def shared_regions(request):
    options = {"names": ("us", "eu"), "linked": True} | getattr(request.module, "REGIONS", {})
    own_settings = options.pop("settings_of", {})
    with clusters(**options) as running:
        for name, settings in own_settings.items():
            running[name].brokers[0].settings |= settings
            running[name].restart()
        for cluster in running:
            cluster.shared_client = cluster.client()
        yield running
        assert not [broker.log() for cluster in running for broker in cluster.brokers if "Traceback" in broker.log()]


@pytest.fixture
def regions(shared_regions):
    yield shared_regions
    for cluster in shared_regions:
        for link in cluster.links.values():
            link.delay_s = 0
            link.heal()


def new_namespace(*where, **policies):
    """It keeps all messages, and is not replicated yet."""
    name = f"public/story-{next(_NUMBERS)}"
    keep = {"retention_policies": {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}}
    for cluster in where:
        cluster.admin.put(f"/namespaces/{name}", keep | policies)
    return name


@pytest.fixture
def namespace(regions):
    regions.replicate(name := new_namespace(*regions))
    return name


@pytest.fixture
def topic(namespace):
    return f"{namespace}/orders"


def send(cluster, topic, texts, **options):
    producer = cluster.shared_client.create_producer(topic, batching_enabled=False)
    for text in texts:
        producer.send(text.encode(), **options)
    producer.close()


def messages(cluster, topic, **options):
    """All that the topic holds."""
    reader, found = cluster.shared_client.create_reader(topic, pulsar.MessageId.earliest, **options), []
    while reader.has_message_available():
        found += receive(reader, 1)
    reader.close()
    return found


def held(cluster, topic):
    return [message.data().decode() for message in messages(cluster, topic)]


def replicator(cluster, topic, remote):
    return cluster.admin.get(f"/persistent/{topic}/stats")["replication"].get(remote)


def wait_for_failure(cluster, topic, remote, words):
    def failing():
        stats = replicator(cluster, topic, remote)
        return stats if stats and re.search(words, stats["failure"] or "") else None

    return wait_until(failing)


def settle(cluster, *topics, timeout_s=30):
    """Waits until the cluster's replicators work and have sent everything."""

    def is_settled():
        every = [cluster.admin.get(f"/persistent/{topic}/stats")["replication"].values() for topic in topics]
        return all(
            each["connected"] and not each["replicationBacklog"] for of in every for each in of if each["cursor"]
        )

    wait_until(is_settled, timeout_s)


def partitions(cluster, topic):
    """None if there is no such topic."""
    try:
        return cluster.admin.get(f"/persistent/{topic}/partitions")["partitions"]
    except AdminError as error:
        if error.http_status != 404:
            raise
        return None


def topics_in(cluster, namespace):
    return sorted(name.rpartition("/")[2] for name in cluster.admin.get(f"/persistent/{namespace}"))


def metric(cluster, name, /, **labels):
    lines = [line for line in cluster.admin.get("/metrics").splitlines() if line.startswith(name + "{")]
    wanted = [line for line in lines if all(f'{key}="{value}"' in line for key, value in labels.items())]
    return sum(float(line.rpartition(" ")[2]) for line in wanted)
