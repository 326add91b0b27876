"""Joining an Apache Pulsar whose ZooKeeper and bookies insist on TLS and a login, with its own settings."""

import pytest

from tests.support.credentials import assert_quiet
from tests.support.joined_site import JoinedSite
from tests.support.jvm.secured import JAAS_FILE, USER, SecuredBookies, SecuredZooKeeper, StoreCredentials
from turnout.testing import traffic
from turnout.testing.broker_process import BrokerFailed

pytestmark = [pytest.mark.jvm, pytest.mark.compat, pytest.mark.timeout(900)]

SMALL_LEDGERS = {"managedLedgerMaxEntriesPerLedger": 50, "managedLedgerMinLedgerRolloverTimeMinutes": 0}


def test_a_namespace_goes_to_turnout_and_back_and_each_reads_the_others_ledgers(tmp_path, monkeypatch):
    vault = StoreCredentials(tmp_path / "credentials")

    def set_java_options(properties):
        monkeypatch.setenv("JAVA_TOOL_OPTIONS", " ".join(f"-D{name}={value}" for name, value in properties.items()))

    with (
        SecuredZooKeeper(tmp_path / "zookeeper", vault) as zookeeper,
        SecuredBookies(zookeeper, tmp_path / "bookies", count=2) as bookies,
    ):
        set_java_options(vault.java_properties)
        settings = bookies.client_settings | SMALL_LEDGERS | {"bookkeeperUseV2WireProtocol": False}
        with JoinedSite(zookeeper, bookies, tmp_path, brokers=1, settings=settings) as site:
            site.start_pulsar().admin.post("/namespaces/public/default/deduplication", True)
            with traffic(site, "orders", rate=50, deduplication=True) as history:
                set_java_options(vault.java_properties | {JAAS_FILE: vault.jaas(bookies=(USER, "wrong"))})
                with pytest.raises(BrokerFailed, match="refused the login of 'pulsar'"):
                    site.join()
                set_java_options(vault.java_properties)
                turnout = site.join()

                site.take("public/default")
                history.wait_for_progress()
                assert site.owner_of("public/default/orders") is turnout.brokers[0]
                site.give_back()
                history.wait_for_progress()
                assert site.owner_of("public/default/orders") is site.pulsars[0]
            assert history.reread() == history.receipts
            assert (history.anomalies(), history.events.errors) == ([], [])
            assert_quiet(turnout)
