"""Apache Pulsar writes and stops; Turnout serves it all and adds to it; Pulsar starts again and reads it all."""

from pathlib import Path

import pytest

from tests.support.jvm.process import Jvm
from tests.support.jvm.pulsar import PulsarBroker
from tests.support.switching import on_storage, register, retire, run
from tests.takeover.checking import run_broker, wait_until_pulsar_is_gone
from tests.takeover.sample_data import SampleData, route, topic
from turnout.client.admin import AdminClient
from turnout.testing import standalone

pytestmark = [pytest.mark.jvm, pytest.mark.compat, pytest.mark.timeout(900)]

SETTINGS = {
    "managedLedgerMaxEntriesPerLedger": 700,
    "managedLedgerMinLedgerRolloverTimeMinutes": 0,
    # Else a killed Pulsar forgets its last second of acks.
    "managedLedgerDefaultMarkDeleteRateLimit": 0,
}
# Not compressed cursors: Pulsar 4.2.4 cannot load its own when they have properties.
UNUSUAL_FORMATS = {
    "managedLedgerInfoCompressionType": "ZSTD",
    "managedLedgerInfoCompressionThresholdInBytes": 0,
    "brokerEntryMetadataInterceptors": "org.apache.pulsar.common.intercept.AppendIndexMetadataInterceptor",
}


def visit(shop, cluster):
    shop.verify(cluster)
    assert shop.topic_ttl_s(cluster) == shop.ttl_s
    assert cluster.admin.get(f"{route('events')}/maxUnackedMessagesOnConsumer") == 70_000, "a global policy"
    shop.add(cluster)
    assert "Traceback" not in cluster.brokers[0].log()


def test_after_a_clean_stop_with_pulsars_own_settings_file(zookeeper, bookies, tmp_path):
    """As most Pulsars are: one ZooKeeper path for brokers and bookies, which the settings do not name."""
    pulsar = PulsarBroker(tmp_path / "pulsar", f"zk:{zookeeper.address}/a", bookies.uri, settings=SETTINGS)
    pulsar.settings["bookkeeperMetadataServiceUri"] = ""
    shop = SampleData(pulsar.cluster_name)
    with pulsar:
        shop.add(pulsar)
        pulsar.stop()
        status, report = run_broker(tmp_path, pulsar.settings, "--check")
        assert status == 0, report

        with standalone(settings=pulsar.settings) as cluster:
            visit(shop, cluster)

        shop.verify(pulsar.start())


def test_after_a_kill_and_back_after_a_kill(apache_pulsar, zookeeper, tmp_path):
    apache_pulsar.settings |= SETTINGS | UNUSUAL_FORMATS
    shop = SampleData(apache_pulsar.cluster_name)
    shop.add(apache_pulsar.start())
    status, said = run_broker(tmp_path, apache_pulsar.settings)
    assert (status, "Apache Pulsar is live" in said) == (1, True)
    apache_pulsar.kill()
    wait_until_pulsar_is_gone(zookeeper, apache_pulsar)

    with standalone(settings=apache_pulsar.settings) as cluster:
        visit(shop, cluster)
        shop.verify(cluster)
        cluster.brokers[0].kill()

    shop.verify(apache_pulsar.start())
    for _ in range(2):  # Pulsar now loads records that it has rewritten, with Turnout's stamps in them.
        AdminClient(apache_pulsar.admin_url).put("/namespaces/acme/shop/unload")
        shop.verify(apache_pulsar)


def test_with_a_switch_and_an_evacuation_in_between_and_then_once_more(zookeeper, bookies, other_bookies, tmp_path):
    # A copy keeps its id only if the target has never issued it, and earlier tests have used the target.
    issued = on_storage(bookies.uri, lambda storage: storage.next_id())
    on_storage(other_bookies.uri, lambda storage: storage.advance_ids(issued))
    with PulsarBroker(tmp_path / "pulsar", zookeeper.fresh_url(), other_bookies.uri, settings=SETTINGS) as pulsar:
        shop = SampleData(pulsar.cluster_name)
        shop.add(pulsar)
        pulsar.kill()
        wait_until_pulsar_is_gone(zookeeper, pulsar)

        # Spark would otherwise yield to everything else on a busy machine.
        with standalone(settings=pulsar.settings | {"bookieClusterSwitch.copyNiceness": 0}) as cluster:
            register(cluster, "new", bookies.uri)
            run(cluster, "switch", target="new", advanceIds=True)
            visit(shop, cluster)
            assert "No way back to Apache Pulsar yet" in run_broker(tmp_path, pulsar.settings, "--check")[1]
            run(cluster, "evacuate", source="default")
            retire(cluster, "default")
            other_bookies.kill()
        pulsar.settings["bookkeeperMetadataServiceUri"] = bookies.uri
        status, report = run_broker(tmp_path, pulsar.settings, "--check")
        assert (status, "with the bookies of storage cluster 'new'" in report) == (0, True), report

        shop.verify(pulsar.start())
        shop.add(pulsar)
        pulsar.stop()

        with standalone(settings=pulsar.settings) as cluster:
            visit(shop, cluster)


def test_the_check_lists_what_a_live_pulsar_has_that_could_not_be_served_and_disturbs_nothing(apache_pulsar, tmp_path):
    apache_pulsar.settings["transactionCoordinatorEnabled"] = True
    (shop := SampleData(apache_pulsar.cluster_name)).add(apache_pulsar.start())
    admin = AdminClient(apache_pulsar.admin_url)
    admin.put("/namespaces/acme/shop/offloadThreshold", 2**30)
    admin.post(f"{route('events')}/dispatcherPauseOnAckStatePersistent")
    admin.post("/brokers/configuration/brokerShutdownTimeoutMs/50000")
    admin.post("/brokers/configuration/maxConcurrentLookupRequest/40000")
    source = Path(__file__).with_name("Transaction.java")
    Jvm(tmp_path / "java", "pulsar", source, apache_pulsar.service_url, topic("ledger")).run()
    before = admin.get(f"{route('__change_events')}/internalStats")["ledgers"]

    status, report = run_broker(tmp_path, apache_pulsar.settings, "--check")

    assert status == 1
    findings = report.partition("Could not serve:\n")[2].partition("\n20")[0].splitlines()
    expected = [
        "acme/shop: its offload_policies offload nothing yet: no archive is registered",
        "cluster: Apache Pulsar is live",
        "cluster: the dynamic setting maxConcurrentLookupRequest has no effect",
        f"{topic('events')}: these policies are not enforced: dispatcherPauseOnAckStatePersistentEnabled",
        f"{topic('ledger')}: was written in transactions",
    ]
    assert [line.strip()[: len(start)] for line, start in zip(findings, expected, strict=True)] == expected
    admin.post(f"{route('events')}/messageTTL", messageTTL=shop.ttl_s + 1)
    after = admin.get(f"{route('__change_events')}/internalStats")["ledgers"]
    assert after[-1]["ledgerId"] == before[-1]["ledgerId"], "Pulsar's open ledger was not fenced"
