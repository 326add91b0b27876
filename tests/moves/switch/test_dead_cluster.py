"""`switch --force`. On files, to kill a cluster is to make its I/O fail, and to freeze it is to make that hang."""

import time
from concurrent.futures import ThreadPoolExecutor

import pulsar
import pytest

from tests.support.refusals import refusal
from tests.support.switching import (
    ROOT,
    SLOWLY,
    SMALL_LEDGERS,
    SUBSCRIPTIONS,
    addresses,
    assert_untroubled,
    homes,
    internals,
    ledgers,
    produce,
    read_all,
    register,
    retire,
    run,
    settle,
    status,
)
from turnout.testing import standalone, wait_until
from turnout.testing.operations import metric
from turnout.testing.traffic_run import traffic

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]
ORDERS = "/persistent/public/default/orders"
QUICK_LEASE = {"metadataStoreSessionTimeoutMillis": 6000}


def outages(*always):
    """Each way to lose each kind of storage. Of those on bookies, only the named ones run outside a soak."""
    on_bookies = [
        pytest.param("bookies", how, marks=[pytest.mark.jvm, *([] if how in always else [pytest.mark.soak])])
        for how in ("kill", "freeze")
    ]
    return pytest.mark.parametrize(
        ("site", "how"), [("files", "kill"), ("files", "freeze"), *on_bookies], indirect=["site"]
    )


def force(cluster, history, target="ssd"):
    """Returns when each producer has a receipt for a message that it sent afterwards."""
    asked_s = time.monotonic()
    assert cluster.admin.post(f"{ROOT}/switch", {"target": target, "force": True})["activeCluster"] == target

    def resumed():
        fresh = [send for send in history.events.sends if send.outcome == "ok" and send.started_s > asked_s]
        return len({send.message.producer for send in fresh}) == 2

    wait_until(resumed, 90)


def crash(cluster):
    cluster.brokers[0].kill()
    cluster.brokers[0].start()


def wait_until_stalled(cluster):
    wait_until(lambda: internals(cluster, "orders")["pendingAddEntriesCount"] >= 5)


def unreadable(cluster):
    return {each["ledgerId"]: each["endUnknown"] for each in status(cluster)["unreadableLedgers"]}


def leave_under_traffic(cluster, take_down, bring_back):
    with traffic(cluster, "orders", subscriptions=SUBSCRIPTIONS, rate=100, send_timeout_s=120) as history:
        wait_until(lambda: len(ledgers(cluster, "orders")) > 3)
        earlier = produce(cluster, "archive", [b"%d" % n for n in range(30)])
        cluster.admin.put("/persistent/public/default/archive/unload")
        take_down()
        wait_until_stalled(cluster)

        force(cluster, history)

        history.wait_for_progress()
        ended = settle(cluster)
        assert ended["failedLedgers"] == []
        waiting = cluster.client().subscribe("archive", "keep")
        first = min(addresses(cluster, "archive"))
        wait_until(lambda: unreadable(cluster) == {first: False}, 60)
        (down,) = wait_until(lambda: status(cluster)["unreachableClusters"], 60)
        assert (down["name"], down["ledgers"] > 4) == ("default", True)
        assert metric(cluster, "turnout_storage_cluster_unreachable", '"default"') == 1
        assert metric(cluster, "turnout_storage_cluster_unreadable_ledgers", '"default"') == 1
        assert metric(cluster, "turnout_storage_failures_total", '"default"') > 0

        bring_back()

        assert [waiting.receive(90_000).data() for _ in earlier] == [payload for _, payload in earlier]
        wait_until(lambda: not unreadable(cluster) and not status(cluster)["unreachableClusters"], 60)
        history.wait_for_progress()
    assert (history.client_errors, history.reconnects) == ([], 0)
    cluster.restart()
    assert_untroubled(history)
    assert "Traceback" not in cluster.brokers[0].log()


@outages("freeze")
def test_sends_resume_at_once_and_nothing_is_missing_or_doubled_when_the_old_cluster_returns(site, how):
    with standalone(settings=site.settings) as cluster:
        register(cluster, "ssd", site.uri("ssd"))
        leave_under_traffic(cluster, lambda: site.take_down("default", how), lambda: site.bring_back("default"))


@pytest.mark.jvm
@pytest.mark.soak
@pytest.mark.parametrize("how", ["kill", "pause"])
def test_the_bookies_may_take_their_zookeeper_with_them(zookeeper, bookies, folders, how):
    with standalone(settings=SMALL_LEDGERS | {"bookkeeperMetadataServiceUri": bookies.uri}) as cluster:
        register(cluster, "ssd", folders.uri("ssd"))
        servers = [zookeeper, *bookies.bookies]
        leave_under_traffic(
            cluster, lambda: [getattr(each, how)() for each in servers], lambda: [zookeeper.start(), bookies.start()]
        )


@outages()
def test_with_no_surviving_owner_the_tail_is_a_gap_that_consumers_wait_at_until_it_returns(site, how):
    settings = site.settings | QUICK_LEASE | {"brokerDeduplicationEnabled": True}
    with standalone(settings=settings | {"managedLedgerMaxEntriesPerLedger": 5000}) as cluster:
        register(cluster, "ssd", site.uri("ssd"))
        options = {"schema": "string", "crashes": True, "send_timeout_s": 120}
        with traffic(cluster, "orders", subscriptions=SUBSCRIPTIONS, rate=100, **options) as history:
            history.wait_for_progress(50)
            (gap,) = addresses(cluster, "orders")
            site.take_down("default", how)
            wait_until_stalled(cluster)
            crash(cluster)

            force(cluster, history)

            assert [each["kind"] for each in settle(cluster)["failedLedgers"]] == ["schema"]
            wait_until(lambda: unreadable(cluster) == {gap: True}, 60)
            crash(cluster)
            assert min(addresses(cluster, "orders")) == gap
            assert all(each.id.ledger == gap for each in history.events.receives), "a consumer passed the gap"

            site.bring_back("default")

            history.wait_for_progress(timeout_s=120)
            wait_until(lambda: not unreadable(cluster), 60)
        assert history.reread() >= history.receipts
        assert history.anomalies() == []
        assert "Traceback" not in cluster.brokers[0].log()


def test_neither_trim_nor_ttl_passes_a_gap_and_each_cursor_keeps_its_place_in_it(site):
    with standalone(settings=site.settings | QUICK_LEASE) as cluster:
        post, client = cluster.admin.post, cluster.client()
        register(cluster, "ssd", site.uri("ssd"))
        produce(cluster, "orders", [b"%d" % n for n in range(10)])
        produce(cluster, "unwanted", [b"old"])
        cluster.admin.delete("/persistent/public/default/unwanted/subscription/keep")
        (gap,) = addresses(cluster, "orders")
        for name, entry in [("halfway", 6), ("rewound", 8)]:
            cluster.admin.put(f"{ORDERS}/subscription/{name}", {"ledgerId": gap, "entryId": entry})
        for entry in (9, 2):  # The first gives the cursor a ledger, and the second must get past that to its record.
            post(f"{ORDERS}/subscription/rewound/resetcursor", {"ledgerId": gap, "entryId": entry})
        site.take_down("default", "kill")
        crash(cluster)
        run(cluster, "switch", target="ssd", force=True)

        cluster.admin.put(f"{ORDERS}/subscription/newcomer")
        produce(cluster, "orders", [b"new"])
        post(f"{ORDERS}/subscription/keep/expireMessages/0")
        post("/persistent/public/default/unwanted/trim")
        assert [each["bookieCluster"] for each in ledgers(cluster, "unwanted")] == ["default", "ssd"]
        cluster.restart()
        assert client.subscribe("orders", "newcomer").receive(30_000).data() == b"new"
        site.bring_back("default")
        wait_until(lambda: ledgers(cluster, "orders")[0]["entries"] == 10, 60)

        firsts = [client.subscribe("orders", name).receive(30_000).data() for name in ("keep", "halfway", "rewound")]
        assert firsts == [b"0", b"6", b"2"]
        assert internals(cluster, "orders")["cursors"]["newcomer"]["markDeletePosition"] != f"{gap}:0"
        assert cluster.admin.get(f"{ORDERS}/stats")["subscriptions"]["newcomer"]["msgBacklog"] == 1


def test_a_cluster_that_never_returns_is_given_up_ledger_by_ledger(site):
    with standalone(settings=site.settings | QUICK_LEASE) as cluster:
        post, string = cluster.admin.post, {"schema": pulsar.schema.StringSchema()}
        register(cluster, "ssd", site.uri("ssd"))
        produce(cluster, "orders", ["lost"] * 30, **string)
        (sealed, gap), (schema,) = addresses(cluster, "orders"), internals(cluster, "orders")["schemaLedgers"]
        site.take_down("default", "kill")
        crash(cluster)
        post(f"{ROOT}/switch", {"target": "ssd", "force": True, "advanceIds": True})
        later = produce(cluster, "orders", ["later"], **string)
        consumer = cluster.client().subscribe("orders", "keep", **string)
        settle(cluster)
        wait_until(lambda: unreadable(cluster) == {sealed: False, gap: True}, 60)
        post(f"{ROOT}/evacuate", {"source": "default"})
        assert {each["ledgerId"] for each in settle(cluster)["failedLedgers"]} == {sealed, gap, schema["ledgerId"]}
        assert "If a ledger is lost, give it up" in refusal(cluster.admin.delete, f"{ROOT}/default").reason

        post(f"{ROOT}/skip", {"topic": "orders", "ledgerId": schema["ledgerId"]})
        post(route := "/schemas/public/default/orders/schema", {"type": "STRING"})
        assert cluster.admin.get(route)["version"] == 1
        for ledger_id in (sealed, gap):
            post(f"{ROOT}/skip", {"topic": "orders", "ledgerId": ledger_id})

        assert consumer.receive(60_000).value() == "later"
        wait_until(lambda: not unreadable(cluster) and not status(cluster)["unreachableClusters"], 60)
        retire(cluster, "default")
        cluster.restart()
        assert read_all(cluster, "orders", **string) == later
        assert homes(cluster, "orders") == {"ssd"}


def test_an_ordinary_switch_that_hangs_on_the_old_cluster_is_forced_on(site, faults):
    with standalone(settings=site.settings) as cluster, ThreadPoolExecutor() as meanwhile:
        register(cluster, "ssd", site.uri("ssd"))
        with traffic(cluster, "orders", rate=100, send_timeout_s=120) as history:
            faults.begin("before-SWITCH_TRIGGERED")
            asked = meanwhile.submit(cluster.admin.post, f"{ROOT}/switch", {"target": "ssd", "remapIds": True})
            faults.wait_until_reached("before-SWITCH_TRIGGERED")
            site.take_down("default", "freeze")
            wait_until_stalled(cluster)
            faults.end("before-SWITCH_TRIGGERED")
            assert asked.result(60)["activeCluster"] == "ssd"
            assert "to move their topics" in wait_until(lambda: status(cluster)["waitingFor"])

            force(cluster, history)

            assert (settle(cluster)["source"], status(cluster)["epoch"]) == ("default", 2)
            site.bring_back("default")
            wait_until(lambda: cluster.admin.get(f"{ROOT}/precheck/default")["requiredLedgerId"], 60)
            run(cluster, "rollback")
            history.wait_for_progress(30)
            assert ledgers(cluster, "orders")[-1]["bookieCluster"] == "default"
        assert_untroubled(history)


def test_without_force_a_dead_cluster_is_not_left_and_a_dead_target_never_taken(folders, faults):
    with standalone(settings=folders.settings) as cluster:
        post = cluster.admin.post
        register(cluster, "ssd", folders.uri("ssd"))
        assert "active storage already" in refusal(post, f"{ROOT}/switch", {"target": "default", "force": True}).reason
        faults.begin("fail-default")
        assert (
            "switch --target ssd --force" in refusal(post, f"{ROOT}/switch", {"target": "ssd", "remapIds": True}).reason
        )
        faults.begin("fail-ssd")
        assert "cannot use it" in refusal(post, f"{ROOT}/switch", {"target": "ssd", "force": True}).reason
        assert status(cluster)["phase"] == "IDLE"


@pytest.mark.jvm
@pytest.mark.soak
def test_when_the_new_cluster_dies_in_the_window_the_old_copies_are_revived_without_it(site):
    with standalone(settings=site.settings | {"managedLedgerCacheSizeMB": 0}) as cluster:
        register(cluster, "ssd", site.uri("ssd"))
        sent = produce(cluster, "archive", [b"%d" % n for n in range(50)])
        with traffic(cluster, "orders", rate=SLOWLY, send_timeout_s=120) as history:
            run(cluster, "switch", target="ssd", remapIds=True)
            run(cluster, "evacuate", source="default")
            site.take_down("ssd", "kill")
            wait_until_stalled(cluster)

            force(cluster, history, "default")

            assert settle(cluster)["failedLedgers"] == []
            assert homes(cluster, "archive") == {"default"}
            assert read_all(cluster, "archive") == sent
            site.bring_back("ssd")
        assert_untroubled(history)
