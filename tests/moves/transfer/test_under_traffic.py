"""Planned moves under the history checker, with deduplication off."""

import itertools

import pytest

from turnout.testing import standalone, traffic, wait_until
from turnout.testing.operations import bundle_of, metric, owners_of, transfer

EVERY_TYPE = {kind.lower(): kind for kind in ("Exclusive", "Failover", "Shared", "Key_Shared")}
LOOKUPS = "pulsar_broker_lookup_answers_total"

pytestmark = pytest.mark.slow


def assert_clean(cluster, history):
    assert history.reread() == history.receipts
    assert history.anomalies() == []
    assert history.client_errors == []
    assert not any("Traceback" in broker.log() for broker in cluster.brokers)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("stores", "count"),
    [
        ("embedded", 200),
        pytest.param("bookkeeper", 30, marks=pytest.mark.jvm),
        pytest.param("bookkeeper", 200, marks=[pytest.mark.jvm, pytest.mark.soak]),
    ],
    indirect=["stores"],
)
def test_transfers_in_a_row_cost_no_anomaly_no_error_and_no_lookup(stores, count):
    with standalone(brokers=3, settings=stores) as cluster:
        with traffic(cluster, "orders", subscriptions=EVERY_TYPE, readers=1, rate=100) as history:
            lookups, first = metric(cluster, LOOKUPS), cluster.brokers.index(*owners_of(cluster, "orders"))
            for number, broker in zip(
                range(count), itertools.islice(itertools.cycle(cluster.brokers), first + 1, None), strict=False
            ):
                transfer(cluster, "orders", to=broker)
                if number % 4 == 0:  # The others follow at once, and meet clients that are still on their way.
                    history.wait_for_progress(1)
            history.wait_for_progress()
            assert owners_of(cluster, "orders") == [broker]
            assert metric(cluster, LOOKUPS) == lookups > 0
            assert metric(cluster, "turnout_lb_transfers_total", 'result="done"') == count
            assert metric(cluster, "turnout_lb_transfer_pause_seconds_count") > 0
        assert_clean(cluster, history)


def test_a_rolling_restart_shows_no_anomaly(stores):
    with standalone(brokers=3, settings=stores) as cluster:
        cluster.admin.put("/persistent/public/default/orders/partitions", 6)
        with traffic(cluster, "orders", subscriptions=EVERY_TYPE, readers=1, batching=3, schema=True) as history:
            for broker in cluster.brokers:
                transfer(cluster, "orders-partition-0", to=broker)  # So that each has something to hand over.
                assert broker.stop() == 0
                history.wait_for_progress()
                broker.start()
                history.wait_for_progress()
        assert history.reread() == history.receipts
        assert history.anomalies() == []
        assert history.events.errors == []
        assert all("(shutdown)" in broker.log() for broker in cluster.brokers)


def test_splits_and_unloads_of_every_kind_show_no_anomaly():
    with standalone(brokers=2, settings={"defaultNumberOfNamespaceBundles": 1}) as cluster:
        cluster.admin.put("/persistent/public/default/orders/partitions", 4)
        with traffic(cluster, "orders", readers=1) as history:
            cluster.admin.put(f"/namespaces/{bundle_of(cluster, 'orders-partition-0')}/split")
            history.wait_for_progress()
            assert history.reconnects == 0
            cluster.admin.put(f"/namespaces/{bundle_of(cluster, 'orders-partition-0')}/split", unload=True)
            cluster.admin.put("/namespaces/public/default/unload")
            cluster.admin.put("/persistent/public/default/orders/unload")
            history.wait_for_progress()
        assert cluster.admin.get("/namespaces/public/default/bundles")["numBundles"] == 3
        assert_clean(cluster, history)


def test_a_skewed_load_evens_out_and_then_stays_put():
    settings = {
        "defaultNumberOfNamespaceBundles": 64,
        "loadBalancerCPUResourceWeight": 0,  # A test machine's CPU says little, so load is traffic alone.
        "loadBalancerOverrideBrokerNicSpeedGbps": 0.002,
        "loadBalancerReportUpdateMinIntervalMillis": 1000,
        "loadBalancerSheddingIntervalMinutes": 0.005,
        "loadBalanceSheddingDelayInSeconds": 1,
        "loadBalancerSheddingGracePeriodMinutes": 0,
    }
    topics = [f"orders-partition-{number}" for number in range(6)]
    with standalone(settings=settings) as cluster:
        cluster.admin.put("/persistent/public/default/orders/partitions", len(topics))
        with traffic(cluster, "orders", rate=120, size_bytes=1000, keys=60, watch_cursors=False) as history:
            assert cluster.admin.get("/brokers/balance-plan") == {
                "transfers": [],
                "reason": "fewer than two brokers take bundles",
            }
            for _ in range(2):
                cluster.add_broker()
            wait_until(lambda: len({owner for topic in topics for owner in owners_of(cluster, topic)}) == 3, 90)
            wait_until(lambda: "is even" in cluster.admin.get("/brokers/balance-plan")["reason"], 90)
            moves = metric(cluster, "turnout_lb_transfers_total", 'reason="balance"')
            history.wait_for_progress(300)  # Five seconds, or sixteen cycles.
            assert metric(cluster, "turnout_lb_transfers_total") == moves >= 2
        assert_clean(cluster, history)
