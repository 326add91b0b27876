"""A process is killed halfway through each phase of an offload, and the offload finishes all the same."""

import pytest

from tests.support.archiving import (
    DEFAULT,
    OWN_SPARK,
    assert_no_crash,
    half_written,
    old_copies,
    register_archive,
    sealed,
    settings_for,
    wait_until_it_holds_only,
    wait_until_only_in_archive,
)
from tests.support.switching import SLOWLY, SUBSCRIPTIONS, leader_of, produce, read_all, status, wait_until_deleted
from turnout.testing import standalone, traffic, wait_until

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(900)]
SETTINGS = {"brokerDeduplicationEnabled": True, "metadataStoreSessionTimeoutMillis": 6000}
PHASES = ("BUILD", "PROMOTE", "CLEANUP")
QUICK = {("files", "moto", "broker"), ("bookies", "folder", "job")}


def matrix():
    for storage in ("files", "bookies"):
        for store in ("folder", "moto", "seaweedfs"):
            for victim in ("broker", "job", "jvm") if storage == "files" else ("broker", "job"):
                mark = pytest.mark.compat if store == "seaweedfs" else pytest.mark.soak
                yield pytest.param(storage, store, victim, marks=() if (storage, store, victim) in QUICK else mark)


def kill(cluster, job, victim):
    if victim == "broker":
        (leader := leader_of(cluster)).kill()
        wait_until(lambda: not job.is_running() or job.status() == "zombie", 60, "the job to end with its broker")
        return leader
    (job.children()[0] if victim == "jvm" else job).kill()
    return None


@pytest.mark.parametrize(("storage", "object_store", "victim"), list(matrix()), indirect=["object_store"])
def test_whoever_is_killed_in_each_phase(storage, object_store, victim, master, halfway, request):
    stores = request.getfixturevalue("bookkeeper_settings") if storage == "bookies" else {}
    settings = settings_for(OWN_SPARK if victim == "jvm" else master) | SETTINGS | stores
    with standalone(settings=settings) as cluster:
        register_archive(cluster, object_store)
        sent = produce(cluster, "history", [b"%01000d" % number for number in range(170)])
        originals = [each["storedLedgerId"] for each in sealed(cluster, "history")]
        options = {"crashes": True, "deduplication": True, "send_timeout_s": 300, "rate": SLOWLY}
        with traffic(cluster, "orders", subscriptions=SUBSCRIPTIONS, **options) as history:
            halfway.hold_in(*PHASES)
            cluster.admin.put(f"{DEFAULT}/offloadThreshold", 0)
            for phase in PHASES:
                job = halfway.wait_until_held(phase)
                if phase == "BUILD":
                    assert half_written(object_store)
                else:
                    wait_until(lambda: old_copies(cluster))
                killed = kill(cluster, job, victim)
                halfway.release(phase)
                if killed:
                    killed.start()
                history.wait_for_progress(2, 120)
        wait_until_only_in_archive(cluster, "history", "orders")
        wait_until_deleted(cluster.settings["bookkeeperMetadataServiceUri"], originals)
        listed = [*sealed(cluster, "history"), *sealed(cluster, "orders")]
        wait_until_it_holds_only(object_store, [each["storedLedgerId"] for each in listed])
        wait_until(lambda: status(cluster)["offload"]["failedLedgers"] == [])
        cluster.admin.put(f"{DEFAULT}/unload")
        assert read_all(cluster, "history") == sent
        assert history.reread() == history.receipts
        assert history.anomalies() == []
        assert_no_crash(cluster)


@pytest.mark.parametrize(
    "object_store",
    [pytest.param("moto", marks=pytest.mark.soak), pytest.param("seaweedfs", marks=pytest.mark.compat)],
    indirect=True,
)
def test_an_upload_that_lacks_only_its_index_is_not_taken_for_a_copy(object_store):
    with standalone(settings=settings_for(OWN_SPARK)) as cluster:
        register_archive(cluster, object_store)
        sent = produce(cluster, "history", [b"%0500000d" % number for number in range(45)])
        object_store.front.hang("PUT .*/index")
        cluster.admin.put(f"{DEFAULT}/offloadThreshold", 0)
        wait_until(lambda: object_store.front.struck, 150)
        assert [key for key in half_written(object_store) if key.endswith("-1")]
        cluster.brokers[0].kill()
        object_store.front.mend()
        cluster.brokers[0].start()
        wait_until_only_in_archive(cluster, "history")
        wait_until_it_holds_only(object_store, [each["storedLedgerId"] for each in sealed(cluster, "history")])
        assert read_all(cluster, "history") == sent
