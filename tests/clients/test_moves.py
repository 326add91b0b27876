"""The Java and Go clients follow every move, with deduplication off."""

import pytest

from tests.clients.drivers import driven, go_load
from tests.support.credentials import ROOT, assert_quiet
from turnout.testing import clusters, standalone, wait_until
from turnout.testing.operations import metric, transfer

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

EVERY_TYPE = {kind.lower(): kind for kind in ("Exclusive", "Failover", "Shared", "Key_Shared", "Reader")}
LOOKUPS = "pulsar_broker_lookup_answers_total"
FOR_EVER = {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}


def stored(cluster):
    return cluster.admin.get("/persistent/public/default/orders/internalStats")["numberOfEntries"]


def test_transfers_cost_no_message_and_no_lookup(language, tmp_path):
    with standalone(brokers=2) as cluster:
        cluster.admin.post("/namespaces/public/default/retention", FOR_EVER)
        with driven(language, tmp_path, cluster.service_url, "orders", EVERY_TYPE) as run:
            lookups = metric(cluster, LOOKUPS)
            for broker in cluster.brokers * 5:
                transfer(cluster, "orders", to=broker)
                run.wait_for_progress()
            assert metric(cluster, LOOKUPS) == lookups
        assert run.anomalies() == []
        assert stored(cluster) == len(run.sent)
        assert_quiet(cluster)


@pytest.mark.parametrize("mode", ["drain", "carry"])
def test_a_transfer_and_then_a_migration_over_tls(language, mode, vault, tmp_path):
    def attached(cluster):
        stats = cluster.admin.get("/persistent/public/default/orders/stats")
        return len(stats["publishers"]) + sum(len(each["consumers"]) for each in stats["subscriptions"].values())

    with clusters(settings=vault.settings) as (blue, green):
        blue.admin.post("/namespaces/public/default/retention", FOR_EVER)
        login, second = vault.login(ROOT), blue.add_broker()
        with driven(language, tmp_path, blue.service_url, "orders", EVERY_TYPE, batch=3, credentials=login) as run:
            for broker in (second, blue.brokers[0]):
                transfer(blue, "orders", to=broker)
                run.wait_for_progress()
            started = blue.admin.post("/migrations", {"targetAdminUrl": green.admin_url, "mode": mode})
            wait_until(
                lambda: "persistent://public/default/orders" in green.admin.get("/persistent/public/default"), 120
            )
            wait_until(lambda: blue.admin.get(f"/migrations/{started['id']}")["phase"] in ("EVACUATE", "DONE"), 120)
            run.wait_for_progress()
            wait_until(lambda: attached(green) == 1 + len(EVERY_TYPE), 60)
        assert run.anomalies() == []
        assert_quiet(blue, green)


@pytest.mark.compat
def test_the_load_generator_accounts_for_every_message():
    with standalone() as cluster:
        result = go_load(cluster.service_url, "orders", 1, {"one": "Exclusive", "two": "Shared"}, rate=500)
        sent = cluster.admin.get("/persistent/public/default/orders/stats")["msgInCounter"]
    assert (result["failures"], result["receipts"]["count"], result["deliveries"]["count"]) == (0, sent, 2 * sent)
    assert 0 < result["receipts"]["p50Ms"] <= result["receipts"]["p99Ms"] <= result["receipts"]["maxMs"]
