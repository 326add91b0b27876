"""Carry: the history, the ids and every position go to green."""

import shutil

import pulsar
import pytest

from tests.moves.migration.conftest import assert_no_crash
from tests.support.messaging import position, publish, receive, subscribe, texts
from tests.support.peer import Peer
from turnout.protocol.frames import encode
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import clusters, operations, traffic

SMALL_LEDGERS = {
    "managedLedgerMaxEntriesPerLedger": 50,
    "managedLedgerMinLedgerRolloverTimeMinutes": 0,
    "bookieClusterSwitch.copyNiceness": 0,  # Else the other tests that run beside this one starve Spark.
}
KINDS = {"exclusive": "Exclusive", "keyed": "Key_Shared"}

pytestmark = pytest.mark.slow


def assert_clean(history):
    assert history.reread() == history.receipts
    assert history.anomalies() == []
    assert history.client_errors == []


def leave_holes(cluster, count):
    """Acks every other message of a backlog. Returns the id and text of each that is left."""
    client = cluster.client()
    consumer = subscribe(client, "holes", "Shared")
    publish(client, "holes", [str(number) for number in range(count)])
    messages = receive(consumer, count)
    for message in messages[1::2]:
        consumer.acknowledge(message)
    client.close()
    return [(position(message.message_id()), message.data()) for message in messages[::2]]


@pytest.mark.jvm
@pytest.mark.timeout(400)
@pytest.mark.parametrize("storage", ["files", pytest.param("bookies", marks=pytest.mark.soak)])
def test_green_serves_the_whole_history_once_blue_is_gone(storage, request):
    with clusters(brokers=2, settings=SMALL_LEDGERS) if storage == "files" else on_bookies(request) as (blue, green):
        left = leave_holes(blue, 2400)  # So many holes that the cursor needs a ledger of its own.
        blue.admin.put("/persistent/public/default/orders/partitions", 3)
        options = {"subscriptions": KINDS, "cumulative": ["exclusive"], "readers": 1, "schema": True, "rate": 40}
        with traffic(blue, "orders", **options) as history:
            history.wait_for_progress(40)
            migration = operations.start(blue, green)
            history.cluster = green
            status = operations.reach(blue, migration, timeout_s=300)
            assert [(each["topic"].rpartition("/")[2], each["state"]) for each in status["topics"]] == [
                ("holes", "moved"),
                ("orders", "moved"),
            ]
            assert history.client_errors == []
            blue.stop()
            shutil.rmtree(blue.data_dir)
            if storage == "bookies":
                request.getfixturevalue("other_bookies").kill()
            history.wait_for_progress()
        green.restart()
        assert history.reread() == history.receipts
        assert history.anomalies() == []
        # No call failed. The client only logs that it cannot ask its old service URL whether partitions were added.
        assert history.events.errors == []
        assert all("Connection refused" in line for line in history.client_errors)
        consumer = subscribe(green.client(), "holes", "Shared")
        publish(green.client(), "holes", ["end"])
        *again, last = receive(consumer, len(left) + 1)
        assert [(position(message.message_id()), message.data()) for message in again] == left
        assert texts([last]) == ["end"]
        assert_no_crash(green)


def on_bookies(request):
    zookeeper = request.getfixturevalue("zookeeper")
    request.getfixturevalue("other_bookies")
    settings = {"metadataStoreUrl": zookeeper.fresh_url() + "-{cluster}"}
    uri = request.getfixturevalue("bookies").uri.replace("/a/", "/{cluster}/")
    return clusters(
        names=("b", "a"), brokers=2, settings=SMALL_LEDGERS | settings | {"bookkeeperMetadataServiceUri": uri}
    )


@pytest.mark.jvm
@pytest.mark.soak
@pytest.mark.timeout(500)
def test_blue_to_green_to_blue_to_green_shows_no_anomaly():
    with clusters() as (blue, green):
        blue.admin.put("/persistent/public/default/orders/partitions", 2)
        with traffic(blue, "orders", subscriptions=KINDS, cumulative=["exclusive"], readers=1, rate=40) as history:
            first = operations.start(blue, green, "public")
            history.cluster = green
            operations.reach(blue, first, "EVACUATE")  # Undone while the history is still on its way.
            history.wait_for_progress()
            history.cluster = blue
            operations.roll_back(blue, first)
            history.wait_for_progress()
            history.cluster = green
            operations.migrate(blue, green, "public")
            history.wait_for_progress()
        blue.stop()
        assert_no_crash(blue, green)
        shutil.rmtree(blue.data_dir)
        green.restart()
        assert_clean(history)


def test_round_trips_with_deduplication_batches_and_a_schema(blue, green, topic, namespace):
    blue.admin.post(f"/namespaces/{namespace}/deduplication", True)
    with traffic(blue, topic, subscriptions=KINDS, readers=1, batching=4, schema=True, deduplication=True) as history:
        for _ in range(4):
            migration = operations.migrate(blue, green, topic)
            history.wait_for_progress(4)
            operations.roll_back(blue, migration)
            history.wait_for_progress(4)
    assert_clean(history)


def test_a_client_that_comes_late_is_sent_on_and_finds_everything(blue, green, topic, namespace):
    schema = pulsar.schema.StringSchema()
    blue.admin.post(f"/namespaces/{namespace}/deduplication", True)
    early = blue.client()
    subscribe(early, topic, schema=schema).close()
    sent = early.create_producer(topic, producer_name="till", schema=schema).send("before")
    early.close()
    migration = operations.migrate(blue, green, topic)
    assert blue.admin.get(f"/persistent/{namespace}") == []

    late = blue.client()
    producer = late.create_producer(topic, producer_name="till", schema=schema)
    assert producer.last_sequence_id() == 0
    assert position(producer.send("after")) > position(sent)
    messages = receive(subscribe(late, topic, schema=schema), 2)
    assert [message.value() for message in messages] == ["before", "after"]
    assert position(messages[0].message_id()) == position(sent)
    assert blue.admin.get(f"/migrations/{migration}")["lateClients"] == 2
    assert blue.admin.get(f"/persistent/{namespace}") == []


def test_a_cpp_producer_hears_of_the_migration_only_while_it_cannot_be_sending(blue, green, topic):
    owner = blue.admin.get(f"/lookup/v2/topic/{topic.replace('://', '/')}")["brokerUrl"]
    peers = [Peer(owner, greet=False) for _ in range(2)]
    for peer in peers:
        peer.write(encode(connect=wire.Connect(client_version="Pulsar-CPP-v4.0.1", protocol_version=21)))
        peer.expect("connected")
    peers[0].produce(topic)
    operations.migrate(blue, green, topic)
    assert peers[0].expect("close_producer").assigned_url == owner
    for peer in peers:
        peer.ask("producer", "topic_migrated", topic=topic, producer_id=0)
        assert peer.expect("close_producer").assigned_url in [broker.service_url for broker in green.brokers]
        peer.close()
