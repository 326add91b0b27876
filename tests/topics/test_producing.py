import os
import re
from urllib.parse import quote

import pulsar
import pytest

from tests.support.messaging import interrupt, numbers, path, position, publish, receive, rest, stored, subscribe, texts

SETTINGS = {"maxMessageSize": 100_000}


@pytest.mark.parametrize("batch", [None, 7])
@pytest.mark.parametrize("compression", ["NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"])
def test_messages_arrive_in_order_under_the_ids_in_their_receipts(client, topic, batch, compression):
    consumer = subscribe(client, topic)
    ids = publish(client, topic, numbers(100), batch, compression_type=getattr(pulsar.CompressionType, compression))
    messages = receive(consumer, 100)
    assert texts(messages) == numbers(100)
    assert [position(message.message_id()) for message in messages] == ids == sorted(set(ids))


def test_a_message_keeps_its_key_properties_and_time(client, topic):
    client.create_producer(topic, "ada").send(b"", {"größe": "☃"}, partition_key="k", event_timestamp=42)
    (message,) = receive(subscribe(client, topic), 1)
    assert (message.data(), message.properties(), message.partition_key()) == (b"", {"größe": "☃"}, "k")
    assert (message.event_timestamp(), message.producer_name()) == (42, "ada")


def test_a_client_finds_the_broker_by_http(cluster, topic):
    client = cluster.client(cluster.admin_url)
    publish(client, topic, ["found"])
    assert texts(receive(subscribe(client, topic), 1)) == ["found"]


@pytest.mark.parametrize("name", ["with space", "ünïcode☃", "a+b%2Fc", "..."])
def test_odd_names_survive_an_unload(cluster, client, name):
    consumer = subscribe(client, name, name=f"../{name}")
    publish(client, name, ["acked", "kept"])
    consumer.acknowledge(receive(consumer, 1)[0])
    consumer.close()
    interrupt(cluster, quote(name), "unload")
    assert rest(client, name, subscribe(client, name, name=f"../{name}")) == ["kept"]


def test_a_partitioned_topic_keeps_each_key_in_one_partition_and_in_order(cluster, client, topic):
    cluster.admin.put(f"{path(topic)}/partitions", 3)
    consumer = subscribe(client, topic)
    publish(client, topic, numbers(90), key=lambda text: f"key-{int(text) % 9}")
    messages = receive(consumer, 90)
    assert {message.message_id().partition() for message in messages} == {0, 1, 2}
    for key in range(9):
        own = [message for message in messages if message.partition_key() == f"key-{key}"]
        assert texts(own) == numbers(key, 90, 9)
        assert len({message.topic_name() for message in own}) == 1


def test_a_pattern_consumer_gets_every_matching_topic(cluster, client):
    cluster.admin.put(f"{path('fruit-plum')}/partitions", 2)
    for name in ("fruit-apple", "fruit-plum", "leek"):
        publish(client, name, [name])
    consumer = subscribe(client, re.compile("persistent://public/default/fruit-.*"))
    assert sorted(texts(receive(consumer, 2))) == ["fruit-apple", "fruit-plum"]
    assert cluster.admin.get(f"{path('leek')}/subscriptions") == []


@pytest.mark.parametrize("kind", ["Exclusive", "Shared", "KeyShared"])
def test_a_message_over_the_limit_travels_in_chunks(cluster, client, topic, kind):
    payloads = [os.urandom(350_000) for _ in range(4)]
    got = []

    def listen(consumer, message):
        got.append(message.data())
        consumer.acknowledge(message)

    for _ in range(1 if kind == "Exclusive" else 2):
        subscribe(client, topic, kind, message_listener=listen)
    with pytest.raises(pulsar.MessageTooBig):
        client.create_producer(topic).send(payloads[0])
    producer = client.create_producer(topic, chunking_enabled=True)
    for payload in payloads:
        producer.send(payload)
    cluster.wait_until(lambda: not cluster.admin.get(f"{path(topic)}/stats")["subscriptions"]["sub"]["msgBacklog"])
    assert sorted(got) == sorted(payloads)


def test_a_producer_name_is_used_by_one_at_a_time(client, topic):
    first = client.create_producer(topic, "ada")
    with pytest.raises(pulsar.ProducerBusy):
        client.create_producer(topic, "ada")
    first.close()
    publish(client, topic, ["second"], producer_name="ada")
    assert stored(client, topic) == ["second"]


def test_a_missing_namespace_is_refused_at_once(client):
    with pytest.raises(pulsar.TopicNotFound):
        client.create_producer("persistent://public/nowhere/t")
