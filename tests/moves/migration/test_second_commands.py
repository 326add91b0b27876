"""What an operator does next, during a migration or after it, with real brokers and the official client."""

import time
from datetime import timedelta

import pulsar
import pytest

from tests.moves.migration.conftest import assert_no_crash
from tests.support.messaging import position, publish, receive, subscribe, texts
from tests.support.refusals import refusal
from turnout.cluster import paths
from turnout.testing import clusters, operations, wait_until


def route(topic):
    return f"/{topic.replace('://', '/')}"


def latest_values(cluster, topic):
    reader, values = cluster.client().create_reader(topic, pulsar.MessageId.earliest, is_read_compacted=True), {}
    while reader.has_message_available():
        (message,) = receive(reader, 1)
        values[message.partition_key()] = message.data().decode()
    reader.close()
    return {key: value for key, value in values.items() if value}


def compact(cluster, topic):
    cluster.admin.put(f"{route(topic)}/compaction")
    wait_until(lambda: cluster.admin.get(f"{route(topic)}/compaction")["status"] == "SUCCESS")
    cluster.admin.put(f"{route(topic)}/unload")


@pytest.mark.parametrize("way_back", ["rollback", "reverse migration"])
def test_a_waiting_drain_s_backlog_survives_the_way_back(blue, green, topic, namespace, way_back):
    blue.admin.delete(f"/namespaces/{namespace}/retention")
    subscribe(blue.client(), topic, name="billing").close()
    publish(blue.client(), topic, "0123456789")
    migration = operations.start(blue, green, namespace, "drain")
    operations.reach(blue, migration, "DRAIN")
    publish(blue.client(), topic, "ab")

    status, reason = refusal(operations.start, green, blue, namespace)
    assert (status, f"migration {migration} of {namespace} is in DRAIN" in reason) == (409, True)
    if way_back == "rollback":
        operations.roll_back(blue, migration)
    else:
        blue.admin.post(f"/migrations/{migration}/force", {"subscription": "billing"})
        operations.reach(blue, migration)
        operations.migrate(green, blue, namespace)

    blue.admin.post(f"{route(topic)}/trim")
    assert "".join(texts(receive(subscribe(blue.client(), topic, name="billing"), 12))) == "0123456789ab"


def test_a_rollback_waits_for_a_consumer_whose_client_would_drop_blue_s_backlog(blue, green, topic):
    subscribe(blue.client(), topic).close()
    publish(blue.client(), topic, "012")
    operations.reach(blue, migration := operations.start(blue, green, topic, "drain"), "DRAIN")
    publish(blue.client(), topic, "a")
    early = subscribe(green.client(), topic)
    early.acknowledge_cumulative(receive(early, 1)[0])
    wait_until(lambda: not green.admin.get(f"{route(topic)}/stats")["subscriptions"]["sub"]["msgBacklog"])

    blue.admin.post(f"/migrations/{migration}/rollback")
    wait_until(lambda: "would drop the 3 older entries" in str(blue.admin.get(f"/migrations/{migration}")))
    early.close()
    operations.reach(blue, migration, "ROLLED_BACK")

    assert "".join(texts(receive(subscribe(blue.client(), topic), 3))) == "012"


@pytest.mark.parametrize("compacts_on_green", [False, True])
def test_compacted_keys_survive_a_drain_and_its_rollback(blue, green, topic, namespace, compacts_on_green):
    blue.admin.delete(f"/namespaces/{namespace}/retention")
    blue.admin.put(f"/namespaces/{namespace}/compactionThreshold", 10**8)
    publish(blue.client(), topic, "abcde", key=str.upper)
    compact(blue, topic)
    wait_until(lambda: not blue.admin.get(f"{route(topic)}/internalStats")["numberOfEntries"])
    migration = operations.migrate(blue, green, namespace, "drain")
    publish(blue.client(), topic, "f", key=str.upper)

    reader = blue.client().create_reader(topic, pulsar.MessageId.earliest, is_read_compacted=True)
    assert "".join(texts(receive(reader, 6))) == "abcdef"
    reader.close()
    publish(blue.client(), topic, [""], key=lambda _: "B")
    if compacts_on_green:
        compact(green, topic)
    operations.roll_back(blue, migration)

    assert latest_values(blue, topic) == {key.upper(): key for key in "acdef"}
    publish(blue.client(), topic, "g", key=str.upper)
    compact(blue, topic)
    assert latest_values(blue, topic) == {key.upper(): key for key in "acdefg"}


@pytest.mark.slow
def test_on_a_shared_configuration_store_blue_deletes_only_its_own_records():
    with clusters(shared_configuration_store=True, settings={"forceDeleteNamespaceAllowed": True}) as (blue, green):
        blue.admin.put("/tenants/acme", {"allowedClusters": ["blue"]})
        blue.admin.put("/namespaces/acme/shop")
        blue.admin.put("/persistent/acme/shop/wide/partitions", 2)
        blue.admin.put("/persistent/acme/shop/wide/subscription/billing")
        operations.migrate(blue, green, "acme/shop", "drain")
        publish(green.client(), "acme/shop/wide", "abcd")

        blue.admin.delete("/persistent/acme/shop/wide/partitions", force=True)
        assert blue.admin.get("/persistent/acme/shop") == []
        blue.admin.delete("/namespaces/acme/shop", force=True)

        assert green.admin.get("/persistent/acme/shop/wide/partitions")["partitions"] == 2
        consumer = subscribe(green.client(), "acme/shop/wide", name="billing")
        assert sorted(texts(receive(consumer, 4))) == list("abcd")
        consumer.close()
        green.admin.delete("/namespaces/acme/shop", force=True)
        assert green.admin.get("/namespaces/acme") == []
        assert_no_crash(blue, green)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Shared", "KeyShared"])
def test_a_delayed_message_holds_up_no_other_in_a_drain_and_arrives_when_due(blue, green, topic, kind):
    def waits():
        return str(blue.admin.get(f"/migrations/{migration}")["topics"])

    client = blue.client()
    consumer, producer = subscribe(client, topic, kind), client.create_producer(topic)
    producer.send(b"tomorrow", deliver_after=timedelta(days=1))
    due_s = time.time() + 8
    sent = producer.send(b"soon", deliver_at=int(due_s * 1000))
    migration = operations.start(blue, green, topic, "drain")
    operations.reach(blue, migration, "DRAIN")
    producer.send(b"now")

    received = {}
    for _ in range(2):
        consumer.acknowledge(message := consumer.receive(30_000))
        received[message.data()] = position(message.message_id()), time.time()
    assert received.keys() == {b"now", b"soon"}
    assert received[b"soon"][0] == position(sent)
    assert received[b"soon"][1] >= due_s - 0.001
    producer.send(b"after")
    assert texts(receive(consumer, 1)) == ["after"]
    wait_until(lambda: "to ack 1 entry, held back by delayed delivery" in waits())
    assert "clear" not in waits()


@pytest.mark.slow
@pytest.mark.parametrize("crashes", [False, True])
def test_partitions_that_are_added_just_after_a_migration_starts_have_the_subscription(breakpoints, tmp_path, crashes):
    with clusters(settings={"bookkeeperMetadataServiceUri": f"file://{tmp_path}/ledgers"}) as (blue, green):
        wide = "/persistent/public/default/wide"
        blue.admin.put(f"{wide}/partitions", 2)
        blue.admin.put(f"{wide}/subscription/billing")
        breakpoints.hold_after(paths.SCOPES, '"site"')
        migration = operations.start(blue, green, "public/default")
        breakpoints.wait_until_held()

        blue.admin.post(f"{wide}/partitions", 4)
        if crashes:
            blue.brokers[0].kill()
            blue.brokers[0].start()
        breakpoints.release()
        operations.reach(blue, migration)

        assert refusal(blue.admin.post, f"{wide}/partitions", 6).status == 404
        assert green.admin.get(f"{wide}/partitions")["partitions"] == 4
        publish(blue.client(), "wide-partition-3", "a")
        consumer = subscribe(blue.client(), "wide", name="billing", initial_position=pulsar.InitialPosition.Latest)
        assert texts(receive(consumer, 1)) == ["a"]
        assert_no_crash(blue, green)


def test_a_seek_to_a_message_that_a_drain_has_left_behind_is_refused(blue, green, topic):
    consumer = subscribe(blue.client(), topic)
    publish(blue.client(), topic, "a")
    consumer.acknowledge(first := consumer.receive(30_000))
    operations.migrate(blue, green, topic, "drain")
    publish(blue.client(), topic, "b")
    assert texts(receive(consumer, 1)) == ["b"]
    with pytest.raises(pulsar.NotAllowedError):
        consumer.seek(first.message_id())
