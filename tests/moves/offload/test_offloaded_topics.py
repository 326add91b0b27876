"""What worked before a topic's ledgers were offloaded works when the archive has their only copies."""

import shutil
import time

import pytest

from tests.pipeline.sites import NOTHING
from tests.support import switching
from tests.support.archiving import (
    DEFAULT,
    FOR_EVER,
    assert_no_crash,
    objects_by_ledger,
    offload,
    old_copies,
    register_archive,
    sealed,
    settings_for,
    wait_until_it_holds_only,
    wait_until_only_in_archive,
)
from tests.support.messaging import numbers, path, publish, receive, rest, subscribe, texts
from tests.support.object_stores import contents
from tests.support.switching import ROOT, homes, produce, read_all, wait_until_deleted
from turnout.testing import clusters, operations, standalone, wait_until

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(600)]
SOAK, COMPAT = pytest.mark.soak, pytest.mark.compat
SEAWEEDFS = pytest.param("seaweedfs", marks=COMPAT)


def stored_ids(cluster, *topics):
    return [each["storedLedgerId"] for topic in topics for each in sealed(cluster, topic)]


def offload_and_delete_old_copies(cluster, *topics):
    originals = stored_ids(cluster, *topics)
    offload(cluster, *topics)
    wait_until_only_in_archive(cluster, *topics)
    wait_until_deleted(cluster.settings["bookkeeperMetadataServiceUri"], originals)
    cluster.admin.put(f"{DEFAULT}/unload")  # This empties the cache.


@pytest.mark.parametrize("object_store", ["moto", pytest.param("folder", marks=SOAK), SEAWEEDFS], indirect=True)
def test_consuming_seeking_compacting_transferring_trimming_and_bringing_back(object_store, master):
    with standalone(brokers=2, settings=settings_for(master)) as cluster:
        admin, client = cluster.admin, cluster.client()
        admin.post(f"{DEFAULT}/retention", FOR_EVER)
        register_archive(cluster, object_store)
        publish(client, "t", numbers(50), key=lambda text: str(int(text) % 40))
        middle_ms = int(time.time() * 1000) + 1
        wait_until(lambda: time.time() * 1000 > middle_ms)
        publish(client, "t", numbers(50, 70), key=lambda text: "last")
        publish(client, "batches", numbers(300), batch=5)
        publish(client, "trimmed", numbers(70))
        before = {topic: read_all(cluster, topic) for topic in ("t", "batches")}
        offload_and_delete_old_copies(cluster, "t", "batches", "trimmed")
        assert {topic: read_all(cluster, topic) for topic in before} == before

        consumer = subscribe(client, "t", start_message_id_inclusive=True)
        first = receive(consumer, 25)
        consumer.seek(first[7].message_id())
        assert texts(receive(consumer, 1)) == ["7"]
        consumer.seek(middle_ms)
        assert texts(receive(consumer, 1)) == ["50"]
        consumer.close()

        sharing = subscribe(client, "batches", "KeyShared", receiver_queue_size=10)
        got = texts(receive(sharing, 20))
        (other,) = set(cluster.brokers) - set(operations.owners_of(cluster, "batches"))
        operations.transfer(cluster, "batches", other)
        assert set(got + rest(client, "batches", sharing)) == set(numbers(300))

        admin.put(f"{path('t')}/compaction")
        wait_until(lambda: admin.get(f"{path('t')}/compaction")["status"] == "SUCCESS", 60)
        assert [int(value) for _, value in read_all(cluster, "t", is_read_compacted=True)] == [*range(10, 50), 69]

        admin.post(f"{path('trimmed')}/retention", NOTHING)
        admin.post(f"{path('trimmed')}/trim")
        wait_until(lambda: not sealed(cluster, "trimmed"))
        sharing.close()
        admin.delete(path("batches"), force=True)
        wait_until_it_holds_only(object_store, [it["storedLedgerId"] for it in sealed(cluster, "t") if it["offloaded"]])

        switching.run(cluster, "evacuate", source="cold")
        switching.retire(cluster, "cold")
        assert (homes(cluster, "t"), objects_by_ledger(object_store)) == ({"default"}, {})
        assert read_all(cluster, "t") == before["t"]
        assert_no_crash(cluster)


@pytest.mark.parametrize("object_store", ["folder", pytest.param("moto", marks=SOAK)], indirect=True)
def test_spark_reads_the_archive_past_the_broker(object_store, master, spark):
    with standalone(settings=settings_for(master)) as cluster:
        register_archive(cluster, object_store)
        sent = produce(cluster, "t", [b"%01000d" % number for number in range(70)])
        offload_and_delete_old_copies(cluster, "t")
        urls = {"service.url": cluster.service_url, "admin.url": cluster.admin_url}
        rows = spark.read.format("turnout").options(**urls, topic="t", readFromStorage="true").load().collect()
        assert sorted(bytes(row.value) for row in rows) == [payload for _, payload in sent]
        assert cluster.admin.get(f"{path('t')}/stats")["msgOutCounter"] <= 10


@pytest.mark.soak
def test_old_copies_stay_for_the_deletion_lag_and_replace_a_lost_object(new_store, master):
    store = new_store("moto")
    with standalone(settings=settings_for(master) | {"managedLedgerOffloadDeletionLagMs": 3_600_000}) as cluster:
        register_archive(cluster, store)
        sent = produce(cluster, "t", [b"%01000d" % number for number in range(70)])
        offload(cluster, "t")
        assert len(old_copies(cluster)) == 3
        for key in objects_by_ledger(store)[stored_ids(cluster, "t")[1]]:
            store.delete(key)
        cluster.admin.put(f"{path('t')}/unload")
        assert read_all(cluster, "t") == sent
        wait_until(lambda: all(each["offloaded"] for each in sealed(cluster, "t")[:3]), 120)
        cluster.admin.post(f"{ROOT}/cleanup", {"force": True})
        wait_until(lambda: not old_copies(cluster), 120)
        wait_until_it_holds_only(store, stored_ids(cluster, "t")[:3])
        cluster.restart()
        assert read_all(cluster, "t") == sent


@pytest.mark.parametrize(
    ("object_store", "is_shared"),
    [
        ("folder", True),
        pytest.param("moto", True, marks=SOAK),
        pytest.param("moto", False, marks=SOAK),
        pytest.param("folder", False, marks=SOAK),
        pytest.param("seaweedfs", True, marks=COMPAT),
        pytest.param("seaweedfs", False, marks=COMPAT),
    ],
    indirect=["object_store"],
)
def test_a_carry_takes_offloaded_ledgers_along(object_store, is_shared, master):
    with clusters(settings=settings_for(master)) as (blue, green):
        register_archive(blue, object_store)
        if is_shared:
            register_archive(green, object_store, "frozen")
        sent = produce(blue, "t", [b"%01000d" % number for number in range(70)])
        offload_and_delete_old_copies(blue, "t")
        archived = contents(object_store)
        operations.migrate(blue, green)
        assert_no_crash(blue)
        blue.stop()
        shutil.rmtree(blue.data_dir)
        assert contents(object_store) == archived
        assert homes(green, "t") == ({"default", "frozen"} if is_shared else {"default"})
        for key in () if is_shared else archived:
            object_store.delete(key)
        green.restart()
        assert read_all(green, "t") == sent
        green.admin.delete(path("t"), force=True)
        wait_until_it_holds_only(object_store, [])
        assert_no_crash(green)
