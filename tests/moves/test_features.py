"""What applications rely on beyond plain messages holds through a transfer, a storage switch and a carry."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pulsar
import pytest
from pulsar import ProducerAccessMode as Mode

from tests.support import switching
from tests.support.messaging import ledger_sizes, path, receive, subscribe, subscription_stats, texts
from tests.topics.test_compaction import compact, pairs_of, read_all, trimmed_topic, write
from turnout.testing import clusters, operations, standalone

pytestmark = pytest.mark.slow

SETTINGS = {"managedLedgerMaxEntriesPerLedger": 10, "managedLedgerMinLedgerRolloverTimeMinutes": 0}
TOPICS = ("table", "sole", "ended", "later", "limited")


def use_features_around(move, before):
    """`move` returns the cluster that serves the topics afterwards."""
    client = before.client(operation_timeout_seconds=400)  # This client stops waiting for access at its timeout.
    trimmed_topic(before, client, "table")
    reader = client.create_reader("table", pulsar.MessageId.earliest, is_read_compacted=True, receiver_queue_size=1)
    read = receive(reader, 2)
    holder = client.create_producer("sole", access_mode=Mode.Exclusive)
    client.create_producer("ended").close()
    before.admin.post(f"{path('ended')}/terminate")
    later = subscribe(client, "later", "Shared")
    client.create_producer("later").send(b"tomorrow", deliver_after=timedelta(days=1))
    limited = client.create_producer("limited")
    before.admin.post(f"{path('limited')}/maxProducers", 1)
    before.admin.post("/namespaces/public/default/dispatchRate", {"dispatchThrottlingRateInMsg": 12_345})
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(client.create_producer, "sole", access_mode=Mode.WaitForExclusive)
        try:
            before.wait_until(lambda: before.admin.get(f"{path('sole')}/stats")["waitingPublishers"])
            after = move()
            holder.send(b"still mine")
            after.wait_until(lambda: after.admin.get(f"{path('sole')}/stats")["waitingPublishers"])
            holder.close()
            waiter.result(60).send(b"mine now")
        except BaseException:
            client.shutdown()
            raise
    assert after.admin.get(f"{path('sole')}/stats")["topicEpoch"] == 1

    table = [(key, f"{key}3") for key in "abcde"]
    newcomer = after.client()
    assert pairs_of(read + receive(reader, 3)) == pairs_of(read_all(newcomer, "table")) == table
    write(newcomer, "table", [("a", "")])
    compact(after, "table")
    assert pairs_of(read_all(newcomer, "table")) == table[1:]
    with pytest.raises(pulsar.TopicTerminated):
        newcomer.create_producer("ended")
    after.wait_until(lambda: subscription_stats(after, "later")["msgDelayed"])
    newcomer.create_producer("later").send(b"today")
    assert texts(receive(later, 1)) == ["today"]
    limited.send(b"the only one")
    with pytest.raises(pulsar.ProducerBusy):
        newcomer.create_producer("limited")
    assert after.admin.get(f"{path('limited')}/dispatchRate", applied=True)["dispatchThrottlingRateInMsg"] == 12_345
    assert not [broker.log() for each in (before, after) for broker in each.brokers if "Traceback" in broker.log()]


def test_through_a_transfer():
    with standalone(brokers=2, settings=SETTINGS) as cluster:

        def transfer():
            bundles = {operations.bundle_of(cluster, topic): topic for topic in TOPICS}
            for topic in bundles.values():
                (owner,) = operations.owners_of(cluster, topic)
                operations.transfer(cluster, topic, next(each for each in cluster.brokers if each is not owner))
            return cluster

        use_features_around(transfer, cluster)


def test_a_non_persistent_topic_s_clients_follow_its_bundle():
    with standalone(brokers=2) as cluster:
        client, name = cluster.client(), "non-persistent://public/default/ticks"
        consumer, producer = subscribe(client, name), client.create_producer(name)
        stats, bundle = (
            "/non-persistent/public/default/ticks/stats",
            cluster.admin.get("/lookup/v2/topic/non-persistent/public/default/ticks/bundle"),
        )
        other = next(each for each in cluster.brokers if each.id != cluster.admin.get(stats)["ownerBroker"])
        cluster.admin.put(f"/namespaces/public/default/{bundle}/unload", destinationBroker=other.id)
        cluster.wait_until(
            lambda: any(
                s["consumers"][0]["availablePermits"] for s in cluster.admin.get(stats)["subscriptions"].values()
            )
        )
        producer.send(b"heard")
        assert (texts(receive(consumer, 1)), cluster.admin.get(stats)["ownerBroker"]) == (["heard"], other.id)


@pytest.mark.jvm
@pytest.mark.timeout(400)
@pytest.mark.soak
def test_through_a_switch_after_which_the_old_storage_is_gone(folders):
    with standalone(settings=SETTINGS | folders.settings) as cluster:

        def switch():
            switching.register(cluster, "ssd", folders.uri("ssd"))
            switching.run(cluster, "switch", target="ssd", remapIds=True)
            assert switching.internals(cluster, "table")["compactedLedger"]["bookieCluster"] == "ssd"
            switching.run(cluster, "evacuate", source="default")
            switching.retire(cluster, "default")
            folders.destroy("default")
            return cluster

        use_features_around(switch, cluster)


def test_through_a_carry_on_shared_storage(folders):
    with clusters(settings=SETTINGS | folders.settings) as (blue, green):

        def carry():
            operations.migrate(blue, green)
            return green

        use_features_around(carry, blue)


@pytest.mark.jvm
@pytest.mark.soak
@pytest.mark.timeout(400)
def test_through_a_carry_after_which_blue_s_storage_is_gone():
    with clusters(settings=SETTINGS) as (blue, green):

        def carry():
            operations.reach(blue, operations.start(blue, green), timeout_s=300)
            shutil.rmtree(blue.data_dir / "ledgers")
            assert ledger_sizes(green, "table") == [0]
            return green

        use_features_around(carry, blue)
