"""Turnout and Apache Pulsar as two regions."""

from pathlib import Path

import pulsar
import pulsar.schema as fields
import pytest

from tests.cli.conftest import Admin
from tests.replication.test_schemas import order, produce
from tests.support.jvm.process import Jvm
from tests.support.jvm.pulsar import PulsarBroker
from tests.support.messaging import numbers, publish, receive, subscribe, texts
from tests.support.regions import held, messages, new_namespace, partitions, send, settle
from turnout.client.admin import AdminClient
from turnout.testing import wait_until
from turnout.testing.fault_proxy import FaultProxy

pytestmark = [pytest.mark.jvm, pytest.mark.compat, pytest.mark.timeout(900)]

# Pulsar drops an entry that its own stamp takes over the remote's limit, as it does a full chunk under equal limits.
REGIONS = {"settings": {"maxMessageSize": 5 * 2**20 + 1024}}
KEEP = {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}


@pytest.fixture(scope="module")
def apache(shared_regions, shared_zookeeper, shared_bookies, tmp_path_factory):
    metadata_url = shared_zookeeper.start().fresh_url()
    with PulsarBroker(tmp_path_factory.mktemp("pulsar"), metadata_url, shared_bookies.start().uri) as broker:
        broker.name, broker.admin = "pulsar", AdminClient(broker.admin_url)
        broker.shared_client = shared_regions["us"].client(broker.service_url)
        broker.link = FaultProxy(broker)
        shared_regions["us"].link_to("pulsar", broker.link)
        yield broker
        broker.link.close()
        broker.shared_client.close()


@pytest.fixture
def us(regions):
    return regions["us"]


@pytest.fixture
def namespace(us, apache):
    Admin(us.admin_url)(f"namespaces join {(name := new_namespace(us))} --to {apache.admin_url}")
    apache.admin.post(f"/namespaces/{name}/retention", KEEP)
    return name


def backlog(cluster, topic):
    return cluster.admin.get(f"/persistent/{topic}/stats")["subscriptions"].get("sub", {}).get("msgBacklog")


def test_a_partitioned_topic_with_a_schema_goes_both_ways(us, apache, namespace, topic):
    old, new = order(), order("note")
    for cluster in (us, apache):
        cluster.admin.post(f"/namespaces/{namespace}/schemaValidationEnforced", True)
    us.admin.put(f"/persistent/{topic}/partitions", 2)
    assert wait_until(lambda: partitions(apache, topic), 60) == 2
    consumers = [subscribe(each.shared_client, topic, schema=fields.AvroSchema(old)) for each in (us, apache)]
    sent = []
    for cluster, kind in ((us, old), (apache, old), (apache, new), (us, order("note", "more"))):
        producer = produce(cluster, topic, kind, batching_enabled=True, compression_type=pulsar.CompressionType.LZ4)
        for _ in range(50):
            sent.append(str(len(sent)))
            producer.send_async(kind(item=sent[-1]), None)
        producer.flush()
        if cluster is apache:
            wait_until(lambda: backlog(us, f"{topic}-partition-0") + backlog(us, f"{topic}-partition-1") >= 2, 60)
    for consumer in consumers:
        assert sorted((message.value().item for message in receive(consumer, 200)), key=int) == sent
    settle(us, f"{topic}-partition-0", f"{topic}-partition-1")
    for cluster in (us, apache):
        assert sum(len(messages(cluster, f"{topic}-partition-{index}")) for index in range(2)) == 200


def test_pulsar_creates_a_topic_here_and_a_chunked_message_goes_each_way(us, apache, topic):
    large = "x" * 6_000_000
    consumer = subscribe(apache.shared_client, topic)
    publish(apache.shared_client, topic, [large], chunking_enabled=True)
    wait_until(lambda: partitions(us, topic) == 0, 60)
    assert texts(receive(subscribe(us.shared_client, topic), 1)) == [large]
    publish(us.shared_client, topic, [large + "y"], chunking_enabled=True)
    assert texts(receive(consumer, 2)) == [large, large + "y"]


@pytest.mark.parametrize("deduplication", [True, False])
def test_pulsar_stores_a_resend_once_only_with_deduplication_on(us, apache, namespace, topic, deduplication):
    apache.admin.post(f"/namespaces/{namespace}/deduplication", deduplication)
    send(us, topic, ["0"])
    settle(us, topic, timeout_s=60)
    apache.link.stall(only_replies=True)
    send(us, topic, ["1"])
    wait_until(lambda: held(apache, topic) == numbers(2))
    apache.link.cut()
    apache.link.heal()
    send(us, topic, ["2"])
    settle(us, topic, timeout_s=60)
    assert held(apache, topic) == (["0", "1", "2"] if deduplication else ["0", "1", "1", "2"])


def test_planned_moves_on_either_side_repeat_nothing(us, apache, topic):
    consumers = [subscribe(cluster.shared_client, topic) for cluster in (apache, us)]
    producer = us.shared_client.create_producer(topic, block_if_queue_full=True)
    producer.send(b"0")
    settle(us, topic, timeout_s=60)
    for number in numbers(1, 3000):
        producer.send_async(number.encode(), None)
        if number.endswith("500"):
            us.admin.put(f"/persistent/{topic}/unload")
    producer.flush()
    settle(us, topic, timeout_s=60)
    producer = apache.shared_client.create_producer(topic, block_if_queue_full=True)
    for number in numbers(3000, 6000):
        producer.send_async(number.encode(), None)
        if number.endswith("500"):
            us.admin.put(f"/persistent/{topic}/unload")
    producer.flush()
    for consumer in consumers:
        consumer.close()
    wait_until(lambda: backlog(us, topic) >= 6000, 60)
    assert held(us, topic) == held(apache, topic) == numbers(6000)


@pytest.mark.parametrize("first", ["turnout", "pulsar"])
def test_a_consumer_fails_over_either_way(us, apache, topic, first):
    here, there = (us, apache) if first == "turnout" else (apache, us)
    consumer = subscribe(here.shared_client, topic, replicate_subscription_state_enabled=True)
    send(here, topic, numbers(5))
    wait_until(lambda: partitions(there, topic) == 0, 60)

    def has_followed():
        """Pulsar looks for a snapshot only when an ack comes."""
        if here is apache:
            send(here, topic, ["more"])
            consumer.acknowledge(receive(consumer, 1)[0])
        stats = there.admin.get(f"/persistent/{topic}/internalStats")["cursors"].get("sub")
        return stats and int(stats["markDeletePosition"].partition(":")[2]) >= 4

    for message in receive(consumer, 5):
        consumer.acknowledge(message)
    wait_until(has_followed, 60)
    consumer.close()
    send(here, topic, ["unread", "end"])
    other = subscribe(there.shared_client, topic, replicate_subscription_state_enabled=True)
    seen = list(iter(lambda: texts(receive(other, 1))[0], "end"))
    assert [text for text in seen if text != "more"] == ["unread"]


def test_the_java_client_survives_a_refusal_and_reads_what_was_replicated(regions, tmp_path):
    us, eu = regions
    regions.replicate(namespace := new_namespace(us, eu, allowed_clusters=["us", "eu"]))
    send(eu, f"{namespace}/replicated", ["one"])
    source = Path(__file__).with_name("Disallowed.java")
    Jvm(tmp_path, "pulsar", source, us.service_url, f"{namespace}/orders", f"{namespace}/replicated").run()
    assert held(us, f"{namespace}/orders") == ["before", "after"]
