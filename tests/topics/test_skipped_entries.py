"""Entries that a consumer is not sent: Pulsar's markers, and keys outside a reader's hash ranges."""

import pulsar
import pytest

from tests.support.messaging import numbers, path, publish, stored, subscription_stats
from tests.support.peer import ids, said
from tests.wire.java_stories import told
from turnout.protocol.entries import slot_of
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import wait_until

SNAPSHOT_MARKER = 12
LOW_HALF = wire.KeyShared(sticky=True, ranges=[wire.HashRange(first=0, last=32767)])


def compact(cluster, topic):
    cluster.admin.put(f"{path(topic)}/compaction")
    wait_until(lambda: cluster.admin.get(f"{path(topic)}/compaction")["status"] == "SUCCESS")


def is_low(key):
    return slot_of(key.encode()) < 32768


@pytest.fixture
def kept_topic(cluster, topic):
    cluster.admin.put(f"{path(topic)}/subscription/keeper")
    return topic


@pytest.mark.parametrize("messages", [0, 3])
@pytest.mark.parametrize("compacted", ["never", "before the markers", "after the markers"])
def test_readers_and_table_views_reach_the_end_of_a_log_that_ends_in_markers(
    cluster, client, connect, kept_topic, messages, compacted
):
    producer = connect()
    producer.produce(kept_topic)
    for text in numbers(messages):
        producer.send(text, key=text.encode())
    if compacted == "before the markers":
        compact(cluster, kept_topic)
    for _ in range(30):
        producer.send("", marker_type=SNAPSHOT_MARKER)
    if compacted == "after the markers":
        compact(cluster, kept_topic)
    assert stored(client, kept_topic) == numbers(messages)
    assert len(client.create_table_view(kept_topic)) == messages
    latest = client.create_reader(kept_topic, pulsar.MessageId.latest, start_message_id_inclusive=True)
    assert latest.has_message_available() == bool(messages)


def test_a_java_consumer_is_told_of_the_end_of_a_terminated_topic_that_ends_in_a_marker(cluster, connect, kept_topic):
    producer, consumer = connect(), connect(greet=False)
    producer.produce(kept_topic)
    producer.send("", marker_type=SNAPSHOT_MARKER)
    cluster.admin.post(f"{path(kept_topic)}/terminate")
    consumer.greet("Pulsar-Java-v4.2.4")
    consumer.subscribe(kept_topic).expect("end_of_topic")


@pytest.mark.jvm
def test_a_reader_with_key_hash_ranges_gets_its_own_keys_and_no_others(cluster, client, kept_topic, tmp_path):
    def key(text):
        return f"key-{int(text) % 20}"

    publish(client, kept_topic, numbers(40), key=key)
    compact(cluster, kept_topic)
    publish(client, kept_topic, ["40"], key=key)
    assert told(tmp_path, cluster, "ranges", kept_topic) == [
        [text for text in whole if is_low(key(text)) == wants_low]
        for whole in (numbers(41), numbers(20, 41))
        for wants_low in (True, False)
    ]


@pytest.mark.parametrize("durable", [False, True])
def test_only_a_durable_subscription_still_owes_what_its_ranges_left_out(cluster, client, connect, kept_topic, durable):
    publish(client, kept_topic, numbers(30), key=str)
    consumer = connect().subscribe(kept_topic, key_shared=LOW_HALF, durable=durable)
    delivered, own = consumer.take_all(), [*filter(is_low, numbers(30))]
    assert said(delivered) == own
    consumer.ack(ids(delivered))
    assert subscription_stats(cluster, kept_topic)["msgBacklog"] == (30 - len(own) if durable else 0)


@pytest.mark.parametrize("kind", ["Shared", "Failover"])
def test_key_hash_ranges_are_refused_where_they_would_mean_nothing(cluster, connect, kept_topic, kind):
    consumer = connect()
    consumer.write(consumer.subscription_request(kept_topic, kind, key_shared=LOW_HALF))
    assert "takes no key hash ranges" in consumer.expect("error").reason
    assert cluster.admin.get(f"{path(kept_topic)}/subscriptions") == ["keeper"]
