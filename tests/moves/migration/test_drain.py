"""Drain: producers go at once, and each subscription when it has acked blue to the end."""

import pulsar
import pytest

from tests.moves.migration.conftest import assert_no_crash
from tests.support.messaging import position, publish, receive, stored, subscribe, texts
from turnout.testing import operations, traffic, wait_until


def waits(blue, migration):
    return [reason for each in blue.admin.get(f"/migrations/{migration}")["topics"] for reason in each["waitingFor"]]


def stats(cluster, topic):
    return cluster.admin.get(f"/{topic.replace('://', '/')}/stats")


@pytest.mark.slow
def test_twenty_drains_under_pipelined_sends_and_cumulative_acks(blue, green, namespace):
    for number in range(20):
        topic = f"persistent://{namespace}/orders-{number}"
        options = {"rate": 500, "cumulative": ["sub"], "readers": 1, "hold": False, "watch_cursors": False}
        with traffic(blue, topic, batching=number % 2 * 5, **options) as history:
            operations.migrate(blue, green, topic, "drain")
            history.wait_for_progress()
            assert (len(stats(green, topic)["publishers"]), stats(blue, topic)["publishers"]) == (2, [])
        assert history.anomalies() == []
        assert history.client_errors == []


def test_a_subscription_stays_until_it_has_acked_and_green_keeps_what_it_misses(blue, green, topic, namespace):
    blue.admin.delete(f"/namespaces/{namespace}/retention")
    client = blue.client()
    quick, slow = (subscribe(client, topic, name=name, properties={}) for name in ("quick", "slow"))
    producer = client.create_producer(topic)
    on_blue = producer.send(b"blue")
    quick.acknowledge(quick.receive())
    held = slow.receive()
    migration = operations.start(blue, green, topic, "drain")
    wait_until(lambda: waits(blue, migration) == ["subscription 'slow' to ack 1 entry"])
    assert position(producer.send(b"green")) > position(on_blue)
    quick.acknowledge(message := quick.receive(30_000))
    assert message.data() == b"green"
    green.admin.put(f"/{topic.replace('://', '/')}/unload")
    assert stats(blue, topic)["subscriptions"]["slow"]["consumers"] != []
    slow.acknowledge_cumulative(held)
    assert texts(receive(slow, 1)) == ["green"]
    operations.reach(blue, migration)


@pytest.mark.parametrize("batch", [None, 3])
def test_a_reader_reads_blue_s_history_and_goes_on_into_green_s(blue, green, topic, batch):
    publish(blue.client(), topic, "abcdef", batch=batch)
    idle = blue.client().create_reader(topic, pulsar.MessageId.latest)
    operations.migrate(blue, green, topic, "drain")
    publish(blue.client(), topic, "gh")
    assert stored(green.client(), topic) == ["g", "h"]
    assert texts(receive(idle, 2)) == ["g", "h"]
    reader = blue.client().create_reader(topic, pulsar.MessageId.earliest)
    assert texts(receive(reader, 4)) == list("abcd")
    wait_until(
        lambda: not batch or any(each["msgOutCounter"] > 6 for each in stats(blue, topic)["subscriptions"].values())
    )
    assert texts(receive(reader, 4)) == list("efgh")


def test_an_abandoned_subscription_can_be_forced_past_and_keeps_its_backlog(blue, green, topic):
    subscribe(blue.client(), topic, name="gone").close()
    publish(blue.client(), topic, "a")
    migration = operations.start(blue, green, topic, "drain")
    wait_until(lambda: waits(blue, migration) == ["subscription 'gone' to ack 1 entry, with no consumer"])
    blue.admin.post(f"/migrations/{migration}/force", {"subscription": "gone"})
    operations.reach(blue, migration)
    publish(blue.client(), topic, "b")
    consumer = subscribe(blue.client(), topic, name="gone")
    for text in "ab":
        consumer.acknowledge(message := consumer.receive(30_000))
        assert message.data().decode() == text


def test_green_gets_schemas_in_order_partitions_policies_and_deduplication_first(blue, green, topic, namespace):
    route = f"/{topic.replace('://', '/')}"
    blue.admin.put(f"{route}/partitions", 2)
    blue.admin.post(f"{route}/deduplicationEnabled", True)
    blue.admin.put(f"{route}/subscription/audit", {"ledgerId": -1, "entryId": -1})
    blue.admin.put(f"/namespaces/{namespace}/schemaCompatibilityStrategy", "ALWAYS_COMPATIBLE")
    for fields in ("[]", '[{"name": "n", "type": "int"}]'):
        definition = f'{{"type": "record", "name": "Order", "fields": {fields}}}'
        blue.admin.post(f"/schemas/{namespace}/orders/schema", {"type": "AVRO", "schema": definition})
    publish(blue.client(), f"{topic}-partition-1", "abc", producer_name="till")
    migration = operations.start(blue, green, namespace, "drain")
    operations.reach(blue, migration, "DRAIN")
    for query in (f"/schemas/{namespace}/orders/schemas", f"{route}/partitions", f"{route}/subscriptions"):
        assert green.admin.get(query) == blue.admin.get(query)
    assert green.admin.get(f"/namespaces/{namespace}/retention") == blue.admin.get(f"/namespaces/{namespace}/retention")
    assert green.client().create_producer(f"{topic}-partition-1", producer_name="till").last_sequence_id() == 2
    blue.admin.post(f"{route}/subscription/audit/skip_all")
    operations.reach(blue, migration)


def test_a_drain_rolls_back_with_both_halves_of_the_history(blue, green, topic):
    client = blue.client()
    consumer, producer = subscribe(client, topic), client.create_producer(topic)
    ids = [producer.send(b"blue")]
    consumer.acknowledge(consumer.receive())
    migration = operations.migrate(blue, green, topic, "drain")
    ids.append(producer.send(b"green"))
    operations.roll_back(blue, migration)
    ids.append(producer.send(b"blue again"))
    assert list(dict.fromkeys(texts(receive(consumer, 2)))) in (["green"], ["green", "blue again"])
    messages = receive(blue.client().create_reader(topic, pulsar.MessageId.earliest), 3)
    assert [position(each.message_id()) for each in messages] == list(map(position, ids))
    assert len(stats(blue, topic)["publishers"]) == 1
    assert_no_crash(blue, green)


def test_pulsar_s_routes_drain_a_namespace(blue, green, topic, namespace):
    producer = blue.client().create_producer(topic)
    urls = {"serviceUrl": green.admin_url, "brokerServiceUrl": green.service_url}
    blue.admin.post("/clusters/blue/migrate", urls, migrated=False)
    assert blue.admin.get("/clusters/blue/migrate") == {"migrated": False, "migratedClusterUrl": urls}
    for _ in range(2):
        blue.admin.post(f"/namespaces/{namespace}/migration", True)
    (migration,) = (each for each in blue.admin.get("/migrations") if each["scope"] == namespace)
    assert operations.reach(blue, migration["id"])["mode"] == "drain"
    producer.send(b"a")
    assert stored(green.client(), topic) == ["a"]
