import re

import pulsar
import pytest

from tests.support.messaging import numbers, path, publish, receive, stored, subscribe, texts
from tests.support.peer import said
from turnout.testing import wait_until
from turnout.testing.operations import metric


@pytest.fixture
def name(topic):
    return f"non-persistent://public/default/{topic}"


def route(name):
    return "/" + name.replace("://", "/")


@pytest.mark.parametrize("kind", ["Exclusive", "Failover", "Shared", "KeyShared"])
def test_only_those_who_are_there_get_a_message(cluster, client, name, kind):
    publish(client, name, ["unheard"])
    consumer, reader = subscribe(client, name, kind), client.create_reader(name, pulsar.MessageId.earliest)
    stats = f"{route(name)}/stats"
    cluster.wait_until(
        lambda: all(s["consumers"][0]["availablePermits"] for s in cluster.admin.get(stats)["subscriptions"].values())
    )
    publish(client, name, numbers(50), batch=7)
    messages = receive(consumer, 50)
    assert texts(messages) == texts(receive(reader, 50)) == numbers(50)
    consumer.acknowledge(messages[0])
    consumer.close()
    reader.close()
    assert cluster.admin.get(f"{route(name)}/subscriptions") == []


def test_what_a_consumer_has_no_room_for_is_dropped_and_counted(cluster, connect, name):
    consumer, producer = connect().subscribe(name, permits=2), connect()
    consumer.take_all()
    producer.produce(name)
    for text in numbers(5):
        producer.send(text)
    consumer.flow(10)
    assert said(consumer.take_all()) == numbers(2)
    producer.send("later")
    assert said(consumer.take(1)) == ["later"]
    stats = cluster.admin.get(f"{route(name)}/stats")
    assert stats["subscriptions"]["sub"]["msgDropRate"] > 0
    assert (stats["storageSize"], stats["subscriptions"]["sub"]["msgBacklog"]) == (0, 0)


def test_it_shares_nothing_with_a_persistent_topic_of_the_same_name(cluster, client, topic, name):
    for each in (path(topic), route(name)):
        cluster.admin.put(f"{each}/partitions", 2)
    subscribe(client, topic).close()
    publish(client, f"{topic}-partition-0", ["kept"])
    publish(client, name, numbers(4))
    assert f"{name}-partition-1" in cluster.admin.get("/non-persistent/public/default")
    assert cluster.admin.get(f"{route(name)}/partitioned-stats")["msgInCounter"] == 4
    cluster.admin.delete(f"{route(name)}/partitions")
    assert not [each for each in cluster.admin.get("/namespaces/public/default/topics", mode="ALL") if name in each]
    assert stored(client, f"{topic}-partition-0") == ["kept"]


def test_a_pattern_finds_it_and_its_clients_come_back_after_an_unload(cluster, client, name):
    producer = client.create_producer(name)
    consumer = client.subscribe(
        re.compile(name), "sub", regex_subscription_mode=pulsar.RegexSubscriptionMode.NonPersistentOnly
    )
    cluster.admin.put(f"{route(name)}/unload")

    def is_back():
        found = cluster.admin.get(f"{route(name)}/stats")["subscriptions"]
        return found and found["sub"]["consumers"][0]["availablePermits"]

    cluster.wait_until(is_back)
    producer.send(b"heard")
    assert texts(receive(consumer, 1)) == ["heard"]


def test_deleting_its_namespace_unloads_it_without_a_warning(cluster, client):
    cluster.admin.put("/namespaces/public/brief")
    before = metric(cluster, "pulsar_broker_topics_count")
    client.create_producer("non-persistent://public/brief/news").close()
    assert metric(cluster, "pulsar_broker_topics_count") == before + 1
    cluster.admin.delete("/namespaces/public/brief")
    wait_until(lambda: metric(cluster, "pulsar_broker_topics_count") <= before)
    assert "public/brief/news" not in cluster.brokers[0].log()
