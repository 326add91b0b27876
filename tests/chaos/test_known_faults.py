"""The rows of known_faults.md that no test of one feature covers, and a check of that table."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pulsar
import pytest

from tests.log.test_disk_faults import limit_files, needs_prlimit
from tests.storage.bookkeeper.steps import metadata_of
from tests.support.jvm.bookies import BookieCluster
from tests.support.messaging import stored
from tests.support.switching import SMALL_LEDGERS, leader_of, ledgers, on_storage, produce, read_all
from turnout.testing import standalone, traffic, wait_until
from turnout.testing.operations import owners_of, transfer

ORDERS = "/persistent/public/default/orders"
DEDUPLICATED = {"brokerDeduplicationEnabled": True, "defaultRetentionTimeInMinutes": -1, "defaultRetentionSizeInMB": -1}


def test_each_known_fault_names_tests_that_exist():
    here = Path(__file__).parent
    rows = re.findall(r"^\| (#.*?) \|.*\| (.*) \|$", (here / "known_faults.md").read_text(), re.MULTILINE)
    assert len(rows) == 26
    for reports, tests in rows:
        assert (named := re.findall(r"`(\S+\.py)::(\w+)`", tests)), reports
        assert [name for file, name in named if f"def {name}(" not in (here.parent / file).read_text()] == []


def move_on(cluster):
    transfer(cluster, "orders", next(each for each in cluster.brokers if each not in owners_of(cluster, "orders")))


def assert_whole(history):
    assert history.reread() == history.receipts
    assert (history.anomalies(), history.events.errors) == ([], [])


@pytest.mark.soak
def test_transfers_go_through_while_topic_policies_keep_changing():
    with standalone(brokers=2) as cluster, ThreadPoolExecutor() as meanwhile:
        is_over, changes = threading.Event(), []

        def keep_changing():
            while not is_over.is_set():
                cluster.admin.post(f"{ORDERS}/maxProducers", 100 + len(changes))
                changes.append(cluster.admin.get(f"{ORDERS}/maxProducers"))

        with traffic(cluster, "orders") as history:
            changing = meanwhile.submit(keep_changing)
            try:
                for _ in range(6):
                    move_on(cluster)
                    history.wait_for_progress()
            finally:
                is_over.set()
            changing.result()
        assert changes == list(range(100, 100 + len(changes))) != []
        assert_whole(history)


@pytest.mark.soak
def test_a_leader_that_stops_takes_back_nothing():
    with standalone(brokers=2) as cluster:
        leader = leader_of(cluster)
        cluster.admin.put(f"{ORDERS}/partitions", 8)
        with traffic(cluster, "orders") as history:
            for partition in range(8):
                transfer(cluster, f"orders-partition-{partition}", leader)
            owned = cluster.admin.get(f"/brokers/{cluster.name}/{leader.id}/ownedNamespaces")
            before = len(leader.log())
            assert leader.stop() == 0
            history.wait_for_progress()
        assert sorted(re.findall(r"(\S+) has gone to \S+ \(shutdown\)", leader.log()[before:])) == sorted(owned)
        assert_whole(history)


@needs_prlimit
@pytest.mark.soak
def test_a_topic_that_is_unloaded_while_its_writes_fail_takes_writes_again():
    with standalone(settings=DEDUPLICATED) as cluster:
        with traffic(cluster, "orders", crashes=True, deduplication=True, send_timeout_s=120) as history:
            for _ in range(3):
                limit_files(cluster, 64)
                try:
                    wait_until(lambda: cluster.admin.get(f"{ORDERS}/stats")["writeFailure"])
                    cluster.admin.put(f"{ORDERS}/unload")
                finally:
                    limit_files(cluster, None)
                history.wait_for_progress()
        assert_whole(history)


@needs_prlimit
@pytest.mark.soak
@pytest.mark.parametrize("unloaded", [False, True])
def test_a_sequence_id_that_is_sent_again_after_a_failed_write_is_stored_once(unloaded):
    with standalone(settings=DEDUPLICATED) as cluster:
        hasty = cluster.client().create_producer("orders", "till", send_timeout_millis=2000)
        hasty.send(b"first", sequence_id=0)
        limit_files(cluster, 64)
        try:
            with pytest.raises(pulsar.Timeout):
                hasty.send(b"second", sequence_id=1)
            if unloaded:  # The entry that waited is dropped with the topic.
                cluster.admin.put(f"{ORDERS}/unload")
        finally:
            limit_files(cluster, None)
        hasty.close()
        patient = (client := cluster.client()).create_producer("orders", "till")
        patient.send(b"second", sequence_id=1)
        patient.send(b"third", sequence_id=2)
        assert stored(client, "orders") == ["first", "second", "third"]


@pytest.mark.jvm
@pytest.mark.soak
@pytest.mark.timeout(600)
def test_restarts_of_bookies_and_transfers_leave_no_ack_hole(bookkeeper_settings, bookies):
    with standalone(brokers=2, settings=bookkeeper_settings | DEDUPLICATED) as cluster:
        options = {"crashes": True, "deduplication": True, "send_timeout_s": 300, "rate": 60}
        with traffic(cluster, "orders", subscriptions={"work": "Shared"}, **options) as history:
            for bookie in bookies.bookies:
                bookie.kill()
                move_on(cluster)
                bookie.start()
                history.wait_for_progress(timeout_s=200)
        assert_whole(history)
        assert cluster.admin.get(f"{ORDERS}/stats")["subscriptions"]["work"]["msgBacklog"] == 0
        assert cluster.admin.get(f"{ORDERS}/internalStats")["cursors"]["work"]["individuallyDeletedMessages"] == "[]"


@pytest.mark.jvm
@pytest.mark.soak
@pytest.mark.timeout(900)
def test_a_backlog_outlives_two_of_four_bookies(zookeeper, bookkeeper_settings, tmp_path):
    def holders():
        ids = [each["storedLedgerId"] for each in ledgers(cluster, "orders") if each["entries"]]
        listings = [on_storage(four.uri, lambda storage, id=id: metadata_of(storage, id)) for id in ids]
        return {bookie for listing in listings for segment in listing.segments for bookie in segment.bookies}

    with BookieCluster(zookeeper, tmp_path, f"/{tmp_path.name}/ledgers", 4) as four:
        own = {"bookkeeperMetadataServiceUri": four.uri, "managedLedgerCacheSizeMB": 0}
        with standalone(settings=bookkeeper_settings | SMALL_LEDGERS | own) as cluster:
            sent = produce(cluster, "orders", [b"%d" % number for number in range(200)])
            with four.auto_recovery(openLedgerRereplicationGracePeriod=100, rwRereplicateBackoffMs=100):
                for _ in range(2):
                    (leaving := four.bookie(min(holders()))).kill()
                    leaving.unregister()
                    wait_until(lambda leaving=leaving: leaving.id not in holders(), 300)
                    assert read_all(cluster, "orders") == sent
