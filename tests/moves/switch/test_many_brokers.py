"""A switch while brokers, and the topics on them, come and go."""

import time

import pytest

from tests.support.switching import (
    ROOT,
    SLOWLY,
    SMALL_LEDGERS,
    addresses,
    homes,
    leader_of,
    ledgers,
    level_ids,
    produce,
    read_all,
    register,
    retire,
    run,
    settle,
    status,
    stored_ledgers,
    wait_until_deleted,
)
from turnout.cluster import paths
from turnout.testing import operations, standalone, wait_until
from turnout.testing.operations import metric, owners_of, transfer
from turnout.testing.traffic_run import traffic

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
TOPICS = "/persistent/public/default"


def follower_of(cluster):
    leader = leader_of(cluster)
    return next(each for each in cluster.brokers if each is not leader)


def test_a_broker_that_hears_of_no_switch_is_waited_for_and_lists_no_ledger_on_the_old_cluster(site, faults):
    with standalone(brokers=2, settings=site.settings) as cluster:
        register(cluster, "ssd", site.uri("ssd"))
        with traffic(cluster, "orders", rate=100) as history:
            if owners_of(cluster, "orders") != [deaf := follower_of(cluster)]:
                transfer(cluster, "orders", deaf)
            faults.begin(hold := f"deaf-{deaf.pid}")
            faults.wait_until_reached(hold)

            cluster.admin.post(f"{ROOT}/switch", {"target": "ssd", "remapIds": True})

            last_before = max(addresses(cluster, "orders"))
            history.wait_for_progress(30)
            assert {at for id_, (at, _) in addresses(cluster, "orders").items() if id_ > last_before} == {"ssd"}
            wait_until(lambda: (status(cluster)["waitingFor"] or "").endswith(f"active storage: {deaf.id}"))
            assert status(cluster)["phase"] == "SWITCH_TRIGGERED"
            assert metric(cluster, "turnout_storage_broker_epoch") == 1
            faults.end(hold)
            settle(cluster)

            deaf.stop()
            deaf.start()
            transfer(cluster, "orders", deaf)
            last_before = max(addresses(cluster, "orders"))
            history.wait_for_progress(30)
            assert {at for id_, (at, _) in addresses(cluster, "orders").items() if id_ > last_before} == {"ssd"}
            assert status(cluster)["phase"] == "ROLLBACK_WINDOW"
        assert history.reread() == history.receipts
        assert history.anomalies() == []


@pytest.mark.jvm
@pytest.mark.soak
def test_topics_are_transferred_created_deleted_and_unloaded_during_the_copy(site, breakpoints):
    with standalone(brokers=2, settings=site.settings) as cluster:
        register(cluster, "nvme", site.uri("nvme"))
        payloads = [b"%01000d" % n for n in range(45)]
        sent = {name: produce(cluster, name, payloads) for name in ("idle", "deleted", "reborn", "consumed")}
        gone = [id_ for name in ("deleted", "reborn") for id_ in addresses(cluster, name)]
        cluster.restart()
        with traffic(cluster, "orders", rate=SLOWLY) as history:
            run(cluster, "switch", target="nvme", advanceIds=True)
            breakpoints.hold_after(paths.COPIES, '"digest":"')
            cluster.admin.post(f"{ROOT}/evacuate", {"source": "default", "maxBytesPerSecond": 60_000})
            breakpoints.wait_until_held()

            transfer(
                cluster, "orders", next(each for each in cluster.brokers if [each] != owners_of(cluster, "orders"))
            )
            cluster.admin.put(f"{TOPICS}/idle/unload")
            for name in ("deleted", "reborn"):
                cluster.admin.delete(f"{TOPICS}/{name}", force=True)
            del sent["deleted"]
            sent |= {name: produce(cluster, name, [b"new"] * 25) for name in ("reborn", "created")}
            cluster.admin.post(f"{TOPICS}/consumed/subscription/keep/skip_all")
            cluster.admin.post(f"{TOPICS}/consumed/trim")
            sent["consumed"] = []
            assert status(cluster)["phase"] == "BUILD"
            breakpoints.release()

            assert settle(cluster)["failedLedgers"] == []
            retire(cluster, "default")
            assert stored_ledgers(site.uri("nvme"), gone) == {}, "copies of a deleted topic stayed behind"
            site.destroy("default")
        assert history.reread() == history.receipts
        assert (history.anomalies(), history.client_errors) == ([], [])
        assert {name: read_all(cluster, name) for name in sent} == sent
        assert all(homes(cluster, name) == {"nvme"} for name in sent)


@pytest.mark.jvm
@pytest.mark.soak
@pytest.mark.timeout(900)
def test_a_topic_is_carried_to_another_cluster_during_the_copy(site, breakpoints):
    on_green = SMALL_LEDGERS | {"clusterName": "green", "bookkeeperMetadataServiceUri": site.uri("nvme")}
    with standalone(settings=site.settings) as blue, standalone(settings=on_green) as green:
        register(blue, "ssd", site.uri("ssd"))
        level_ids(site.uri("default"), site.uri("ssd"))
        stays = produce(blue, "stays", [b"%01000d" % n for n in range(45)])
        with traffic(blue, "orders", rate=SLOWLY) as history:
            history.wait_for_progress(30)
            run(blue, "switch", target="ssd", advanceIds=True)
            old = [id_ for id_, (at, _) in addresses(blue, "orders").items() if at == "default"]
            breakpoints.hold_after(paths.COPIES, '"digest":"')
            blue.admin.post(f"{ROOT}/evacuate", {"source": "default"})
            breakpoints.wait_until_held()

            migration = operations.start(blue, green, "persistent://public/default/orders")
            history.cluster = green
            wait_until(lambda: "persistent://public/default/orders" in green.admin.get(TOPICS), 120)
            history.wait_for_progress()
            breakpoints.release()

            assert settle(blue)["failedLedgers"] == []
            wait_until_deleted(site.uri("ssd"), old)
            operations.reach(blue, migration, timeout_s=600)
            retire(blue, "default")
            site.destroy("default")
            history.wait_for_progress()
        assert history.reread() == history.receipts
        assert (history.anomalies(), history.client_errors) == ([], [])
        assert (homes(green, "orders"), homes(blue, "stays")) == ({"default"}, {"ssd"})
        assert read_all(blue, "stays") == stays


@pytest.mark.jvm
@pytest.mark.soak
def test_an_evacuation_keeps_to_its_rate_and_can_be_cancelled(site, faults):
    with standalone(settings=site.settings) as cluster:
        register(cluster, "nvme", site.uri("nvme"))
        sent = produce(cluster, "archive", [b"%01000d" % n for n in range(2000)])
        run(cluster, "switch", target="nvme", advanceIds=True)
        before = addresses(cluster, "archive")

        asked_s, rate = time.monotonic(), 20_000
        cluster.admin.post(f"{ROOT}/evacuate", {"source": "default", "maxBytesPerSecond": rate})
        progress = wait_until(lambda: (now := status(cluster)["progress"])["ledgersDone"] and now, 300)
        assert progress["bytesDone"] <= rate * (time.monotonic() - asked_s) < progress["bytesTotal"]
        assert metric(cluster, "turnout_storage_switch_phase", '"BUILD"') == 1
        assert metric(cluster, "turnout_storage_switch_copied_bytes") >= progress["bytesDone"]
        faults.begin("in-PROMOTE")
        assert cluster.admin.post(f"{ROOT}/cancel")["phase"] == "PROMOTE"
        cluster.admin.post(f"{ROOT}/cancel")
        faults.end("in-PROMOTE")

        assert settle(cluster)["failedLedgers"] == []
        assert addresses(cluster, "archive") == before
        wait_until_deleted(site.uri("nvme"), list(before)[:-1])
        assert read_all(cluster, "archive") == sent


@pytest.mark.jvm
@pytest.mark.soak
def test_a_cancelled_evacuation_keeps_what_it_has_copied_and_another_takes_the_rest(site):
    with standalone(settings=site.settings) as cluster:
        register(cluster, "ssd", site.uri("ssd"))
        sent = produce(cluster, "archive", [b"%01000d" % n for n in range(2000)])
        run(cluster, "switch", target="ssd", remapIds=True)
        cluster.admin.post(f"{ROOT}/evacuate", {"source": "default", "maxBytesPerSecond": 20_000})
        done = wait_until(lambda: status(cluster)["progress"]["ledgersDone"], 300)

        run(cluster, "cancel")

        left = sum(each["bookieCluster"] == "default" for each in ledgers(cluster, "archive"))
        assert 0 < left <= 100 - done
        assert run(cluster, "evacuate", source="default")["progress"]["ledgersTotal"] == left
        assert (homes(cluster, "archive"), read_all(cluster, "archive")) == ({"ssd"}, sent)
