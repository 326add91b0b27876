import pytest

from turnout.testing import standalone, traffic

SETTINGS = {
    "managedLedgerMaxEntriesPerLedger": 100,
    "managedLedgerMinLedgerRolloverTimeMinutes": 0,
    "brokerDeduplicationEnabled": True,
}


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_twenty_kills_under_load_lose_nothing_that_had_a_receipt():
    subscriptions = {"ordered": "Exclusive", "shared": "Shared"}
    with standalone(settings=SETTINGS) as cluster:
        options = {"crashes": True, "deduplication": True, "schema": True, "send_timeout_s": 600}
        with traffic(cluster, "orders", subscriptions=subscriptions, rate=1000, **options) as run:
            for kill in range(20):
                run.wait_for_progress(10 + 7 * kill, timeout_s=180)
                cluster.brokers[0].kill()
                cluster.brokers[0].start()
            run.wait_for_progress(timeout_s=180)
        assert run.reread() == run.receipts > 3000
        assert run.anomalies() == []
        assert "Traceback" not in cluster.brokers[0].log()
