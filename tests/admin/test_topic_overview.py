"""Who is behind: the routes that list the whole cluster's topics and subscriptions, and load none of them."""

import pulsar
import pytest

from tests.support.freezing import pause_outside_sqlite
from tests.support.messaging import numbers, path, publish, receive, subscribe
from turnout.broker.topic_overview.history import TICKS, RateSample, SampleSeries, added_up
from turnout.client.admin import AdminError
from turnout.testing import standalone, wait_until
from turnout.testing.operations import transfer


@pytest.fixture(scope="module")
def cluster():
    with standalone(brokers=2) as running:
        yield running
        assert not [broker.id for broker in running.brokers if "Traceback" in broker.log()]


def rows(cluster, kind, **query):
    return cluster.admin.get(f"/overview/{kind}", **query)[kind]


def backlogs(cluster, topic, **query):
    found = rows(cluster, "subscriptions", search=topic, **query)
    return [(row["name"], row["backlog"]["messages"], row["backlog"]["precision"], row["state"]) for row in found]


def detail(cluster, topic, **query):
    return cluster.admin.get(f"/overview{path(topic)}", **query)


def loaded_topics(cluster):
    return sum(cluster.admin.get(f"/brokers/{broker.id}/stats")["topics"] for broker in cluster.brokers)


def test_a_dead_consumers_backlog_is_found_in_messages_without_loading_its_topic(cluster, client, topic):
    subscribe(client, topic, name="dead").close()
    slow = subscribe(client, topic, name="slow")
    publish(client, topic, numbers(1000), batch=100)
    slow.acknowledge_cumulative(receive(slow, 300)[-1])
    slow.close()
    expected = [("dead", 1000, "exact"), ("slow", 700, "estimate")]
    wait_until(lambda: backlogs(cluster, topic) == [(*row, "loaded") for row in expected])

    cluster.admin.put(f"{path(topic)}/unload")
    before = loaded_topics(cluster)
    wait_until(lambda: backlogs(cluster, topic) == [(*row, "unloaded") for row in expected])
    [row], shown = rows(cluster, "topics", search=topic), detail(cluster, topic)
    assert row["backlog"] == {"messages": 1000, "entries": 10, "precision": "exact"}
    assert (row["furthestBehind"], row["subscriptions"], row["brokers"]) == ("dead", 2, [])
    assert shown["summary"] == row
    assert [(each["entries"], each["messages"]) for each in shown["ledgers"]] == [(10, 1000)]
    assert all(each["lastActiveAt"] > 0 for each in shown["subscriptions"])
    assert loaded_topics(cluster) == before


def test_a_partitioned_topic_is_one_row_over_all_brokers(cluster, client, topic):
    cluster.admin.put(f"{path(topic)}/partitions", 12)
    consumer = subscribe(client, topic, "Shared", consumer_name="worker")
    for index in range(1, 12):
        publish(client, f"{topic}-partition-{index}", numbers(index))
    wait_until(lambda: backlogs(cluster, topic) == [("sub", 66, "exact", "loaded")])
    [row] = rows(cluster, "topics", search=topic)
    assert (row["partitions"], row["consumers"], row["backlog"]["messages"]) == (12, 12, 66)
    assert row["brokers"] == sorted(broker.id for broker in cluster.brokers)
    assert backlogs(cluster, topic, withoutConsumers="true") == []

    shown = detail(cluster, topic, sort="topic", offset=9, limit=2)
    assert [each["topic"].rpartition("-")[2] for each in shown["partitions"]] == ["9", "10"]
    assert sorted((each["name"], each["partition"]) for each in shown["consumers"]) == [
        ("worker", index) for index in range(12)
    ]
    consumer.close()


def test_rows_are_searched_sorted_and_paged_across_namespaces(cluster, client):
    cluster.admin.put("/namespaces/public/other")
    sizes = {"default/paged-a": 2, "other/Paged-b": 5, "default/paged-c": 1, "other/paged-d": 3}
    for name, size in sizes.items():
        cluster.admin.put(f"/persistent/public/{name}")
        cluster.admin.put(f"/persistent/public/{name}/subscription/sub")
        publish(client, f"public/{name}", numbers(size))
    passing = client.create_producer("non-persistent://public/default/paged-e")

    def letters(search="PAGED-", **query):
        return "".join(row["topic"][-1] for row in rows(cluster, "topics", search=search, **query))

    wait_until(lambda: letters() == "bdace")
    assert letters(order="asc") == "ecadb"
    assert letters(sort="topic") == "eacbd"
    assert letters(offset=1, limit=2) == "da"
    assert letters(namespace="public/other") == letters("paged- other") == "bd"
    assert letters("persistent://public/default/paged-a") == "a"
    assert cluster.admin.get("/overview/topics", search="paged-", limit=1)["total"] == 5
    assert cluster.admin.get("/overview/non-persistent/public/default/paged-e")["summary"]["producers"] == 1
    passing.close()


@pytest.mark.parametrize(
    ("route", "query", "reason"),
    [
        ("topics", {"sort": "colour"}, "sort must be one of backlog, topic, "),
        ("topics", {"order": "up"}, "order must be asc or desc"),
        ("subscriptions", {"limit": 501}, "limit may be at most 500"),
        ("subscriptions", {"offset": -1}, "offset must be a whole number"),
        ("topics", {"namespace": "public"}, "write it as tenant/namespace"),
        ("topics", {"search": "a " * 11}, "at most 10 words"),
        ("persistent/public/default/nowhere", {}, "nowhere"),
        ("persistent/public/default/nowhere/messages", {"count": 51}, "count may be at most 50"),
    ],
)
def test_a_bad_question_is_refused_with_the_reason(cluster, route, query, reason):
    with pytest.raises(AdminError, match=reason):
        cluster.admin.get(f"/overview/{route}", **query)


def test_a_preview_takes_batches_apart_and_consumes_nothing(cluster, client, topic):
    consumer = subscribe(client, topic, batch_index_ack_enabled=True)
    publish(
        client, topic, numbers(8), batch=4, key=lambda text: f"k{text}", compression_type=pulsar.CompressionType.LZ4
    )
    producer = client.create_producer(topic)
    producer.send(b"\x00\xff", properties={"colour": "red"})
    producer.send(b"a" + "é".encode() * 1000)
    for message in receive(consumer, 5):
        consumer.acknowledge(message)
    consumer.close()

    def preview(**query):
        return cluster.admin.get(f"/overview{path(topic)}/messages", **query)["messages"]

    wait_until(lambda: [each["value"] for each in preview(subscription="sub", count=2)] == ["5", "6"])
    long, binary, *batched = preview(count=7)
    assert (long["value"], long["size"], long["encoding"]) == ("a" + "é" * 511, 2001, "text")
    assert "first 1024 bytes" in long["note"]
    assert (binary["value"], binary["encoding"], binary["properties"]) == ("00 ff", "hex", {"colour": "red"})
    assert [(each["key"], each["value"]) for each in batched] == [(f"k{n}", str(n)) for n in (7, 6, 5, 4, 3)]
    assert preview(subscription="sub")[0]["id"].endswith(":1:1")


def test_a_frozen_broker_is_named_and_its_topics_claim_no_more_than_is_known(cluster, client, topic):
    subscribe(client, topic).close()
    transfer(cluster, topic, to=(frozen := cluster.brokers[1]))
    publish(client, topic, numbers(3))
    pause_outside_sqlite(cluster, frozen)
    try:
        found = wait_until(lambda: (it := cluster.admin.get("/overview/topics", search=topic))["silentBrokers"] and it)
    finally:
        frozen.resume()
    assert [each["broker"] for each in found["silentBrokers"]] == [frozen.id]
    assert [(row["state"], row["backlog"]["precision"]) for row in found["topics"]] == [("unknown", "atLeast")]
    wait_until(lambda: backlogs(cluster, topic) == [("sub", 3, "exact", "loaded")])


def test_the_remembered_figures_of_many_unloaded_topics_follow_a_load_that_no_one_saw(cluster, client, topic):
    cluster.admin.put(f"{path(topic)}/partitions", 110)
    wait_until(lambda: [row["state"] for row in rows(cluster, "topics", search=topic)] == ["unloaded"])
    subscribe(client, partition := f"{topic}-partition-7").close()
    publish(client, partition, numbers(4))
    cluster.admin.put(f"{path(partition)}/unload")
    wait_until(lambda: backlogs(cluster, topic) == [("sub", 4, "exact", "unloaded")])
    cluster.admin.delete(f"{path(topic)}/partitions")
    wait_until(lambda: rows(cluster, "topics", search=topic) == [])


async def test_a_history_is_bounded_stores_an_idle_topic_once_and_keeps_its_gaps():
    idle, busy = SampleSeries(), SampleSeries()
    for tick in range(1000):
        idle.add(tick, 0, 0, 7)
        if tick != 990:
            busy.add(tick, tick, 1, 2)
    busy.add(5, 0, 0, 0)
    assert list(idle.runs()) == [(0, 999, RateSample(0, 0, 7))]
    assert len(list(busy.runs())) == TICKS - 1
    total = await added_up([idle, busy], 1000 - TICKS)
    assert sorted(total) == list(range(1000 - TICKS, 1000))
    assert (total[989], total[990]) == (RateSample(989, 1, 9), RateSample(0, 0, 7))
