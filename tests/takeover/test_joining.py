"""The whole way from a live Apache Pulsar to a Turnout on new bookies, while clients keep their URL and go on."""

from contextlib import ExitStack, closing

import pulsar
import pytest

from tests.clients.drivers import driven
from tests.support import official_client
from tests.support.credentials import ROOT, SampleCredentials, assert_quiet
from tests.support.joined_site import LOAD_MANAGERS, JoinedSite
from tests.support.jvm.proxy import BROKER_SETTINGS, PulsarProxy
from tests.support.jvm.pulsar import PulsarBroker
from tests.support.refusals import conflict, status_of
from tests.support.secure_peer import code_of, log_in, turned_away
from tests.support.switching import register, retire, run
from tests.takeover.sample_data import SampleData
from turnout.client.admin import AdminClient
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import traffic, wait_until
from turnout.testing.operations import transfer

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(1500)]

SETTINGS = {
    "managedLedgerMaxEntriesPerLedger": 700,
    "managedLedgerMinLedgerRolloverTimeMinutes": 0,
    "managedLedgerDefaultMarkDeleteRateLimit": 0,
}
SUBSCRIPTIONS = {"billing": "Exclusive", "shipping": "Key_Shared", "mail": "Shared"}
JAVA = "persistent://acme/shop/java"
FOR_EVER = {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}


def test_one_namespace_goes_to_turnout_and_back_and_then_all_of_them_for_good(zookeeper, bookies, tmp_path):
    with JoinedSite(zookeeper, bookies, tmp_path, brokers=1) as site:
        site.start_pulsar().admin.post("/namespaces/public/default/deduplication", True)
        orders = "/persistent/public/default/orders"
        with traffic(site, "orders", rate=50, deduplication=True) as history:
            site.admin.post(f"{orders}/messageTTL", messageTTL=7000)
            turnout = site.join()
            assert site.served_by() == {"public/default": "pulsar"}
            assert "Apache Pulsar is live" in conflict(turnout.admin.post, "/takeover/finish")

            site.take("public/default")
            history.wait_for_progress()
            assert site.owner_of("public/default/orders") is turnout.brokers[0]
            assert turnout.admin.get(f"{orders}/messageTTL") == 7000
            turnout.admin.post(f"{orders}/retention", FOR_EVER)
            assert "takeover finish" in conflict(turnout.admin.post, "/bookie-clusters/switch", {"target": "new"})

            site.give_back()
            history.wait_for_progress()
            assert site.owner_of("public/default/orders") is site.pulsars[0]
            assert [site.pulsar_admin.get(f"{orders}/{it}") for it in ("retention", "messageTTL")] == [FOR_EVER, 7000]

            site.take()
            site.stop_pulsar()
            assert turnout.admin.post("/takeover/finish")["joined"] is False
            history.wait_for_progress()
        assert history.reread() == history.receipts
        assert (history.anomalies(), history.events.errors) == ([], [])
        assert_quiet(turnout)


def play_the_story(site, clients, bookies, other_bookies, folder, *, deduplication=True, check=lambda: None):
    """`clients` has the URLs and the credentials that applications use. `check` is called after every step."""
    shop = SampleData("east")
    shop.add(clients)
    shop.other_topics = ["java", *(f"live-partition-{n}" for n in range(3))]
    site.admin.put("/persistent/acme/shop/live/partitions", 3)
    site.admin.put("/persistent/acme/shop/java")
    if clients.credentials.parameters:
        site.admin.post("/namespaces/acme/shop/permissions/app", ["produce", "consume"])
    site.admin.post("/persistent/acme/shop/java/retention", FOR_EVER)
    site.admin.post("/namespaces/public/default/deduplication", deduplication)
    for topic in () if deduplication else ("java", "live"):
        site.admin.post(f"/persistent/acme/shop/{topic}/deduplicationEnabled", False)
    # Without deduplication, Pulsar's own unload may store a message twice, as a crash may.
    options = {"rate": 30, "deduplication": deduplication, "crashes": not deduplication, "cursor_interval_s": 1}
    with ExitStack() as running:
        histories = [
            running.enter_context(
                traffic(clients, "acme/shop/live", subscriptions=SUBSCRIPTIONS, schema=True, **options)
            ),
            running.enter_context(traffic(clients, "elsewhere", cumulative=["sub"], readers=1, batching=3, **options)),
        ]
        kinds = {"audit": "Failover", "tail": "Reader"}
        java = driven(
            "java", folder / "java", clients.service_url, "acme/shop/java", kinds, 20, credentials=clients.credentials
        )
        java = running.enter_context(java)

        def flow():
            for each in (*histories, java):
                each.wait_for_progress()
            check()

        turnout = site.join(2, {"bookieClusterSwitch.copyNiceness": 0})
        flow()
        site.take("acme/shop")
        flow()
        assert [name for name, product in site.served_by().items() if product != "pulsar"] == ["acme/shop"]
        shop.verify(clients)
        assert shop.topic_ttl_s(clients) == shop.ttl_s
        shop.add(clients)
        for broker in turnout.brokers:
            transfer(turnout, "acme/shop/java", to=broker)
            flow()
            wait_until(lambda broker=broker: site.owner_of("acme/shop/java") is broker)

        site.give_back("acme/shop")
        flow()
        assert site.owner_of("acme/shop/java") in site.pulsars
        shop.verify(clients, is_pulsar=True)
        assert shop.topic_ttl_s(clients) == shop.ttl_s
        shop.add(clients)

        site.take()
        flow()
        site.stop_pulsar()
        flow()
        turnout.admin.post("/takeover/finish")
        register(turnout, "new", other_bookies.uri)
        run(turnout, "switch", target="new", remapIds=True)
        run(turnout, "evacuate", source="default")
        retire(turnout, "default")
        bookies.kill()
        flow()
    shop.verify(clients)
    assert shop.topic_ttl_s(clients) == shop.ttl_s
    for history in histories:
        assert history.reread() >= history.receipts
        assert (history.anomalies(), history.events.errors) == ([], [])
    assert java.anomalies_despite_resends(deduplication) == []
    assert_quiet(turnout)


@pytest.mark.compat
@pytest.mark.parametrize(
    ("load_manager", "deduplication"),
    [*((name, True) for name in LOAD_MANAGERS), ("modular", False), ("extensible", False)],
)
def test_the_whole_story(zookeeper, bookies, other_bookies, tmp_path, load_manager, deduplication):
    with JoinedSite(zookeeper, bookies, tmp_path, load_manager, settings=SETTINGS) as site:
        play_the_story(site.start_pulsar(), site, bookies, other_bookies, tmp_path, deduplication=deduplication)


@pytest.mark.compat
@pytest.mark.parametrize("load_manager", ["modular", "extensible"])
def test_the_whole_story_behind_pulsars_proxy_with_tokens_and_tls(
    zookeeper, bookies, other_bookies, tmp_path, load_manager
):
    def check_who_gets_in():
        for role, claimed, code in [
            ("app", None, None),
            ("nobody", None, wire.AUTHORIZATION),
            ("nobody", ROOT, wire.AUTHORIZATION),
        ]:
            with log_in(proxy.service_url, vault.login(role), original_principal=claimed) as peer:
                assert code_of(peer, peer.request("lookup", topic=JAVA, original_principal=claimed)) == code
        stats = "/persistent/acme/shop/java/stats"
        assert status_of(vault.admin(proxy, "app").get, stats) == 200
        assert status_of(vault.admin(proxy, "nobody").get, stats) in (401, 403)  # Pulsar's status, and Turnout's.
        for broker in site.turnout.brokers:
            assert "proxy" in turned_away(broker.service_url, vault.login("nobody"), original_principal=ROOT)

    vault = SampleCredentials(tmp_path / "vault")
    with (
        JoinedSite(
            zookeeper, bookies, tmp_path, load_manager, settings=SETTINGS | BROKER_SETTINGS, vault=vault
        ) as site,
        PulsarProxy(tmp_path / "proxy", site.start_pulsar().service_url, site.admin_url, vault) as proxy,
    ):
        play_the_story(site, proxy, bookies, other_bookies, tmp_path, check=check_who_gets_in)


@pytest.mark.compat
def test_a_namespace_that_is_replicated_with_another_pulsar_goes_over_and_back(zookeeper, bookies, tmp_path):
    def exchange():
        for name, producer in producers.items():
            for _ in range(20):
                producer.send(payload := f"{name} {len(sent)}".encode())
                sent.append(payload)

    deduplicating = {"brokerDeduplicationEnabled": True}
    west = PulsarBroker(tmp_path / "west", zookeeper.fresh_url(), bookies.uri, "west", deduplicating)
    with (
        JoinedSite(zookeeper, bookies, tmp_path, brokers=1, settings=deduplicating) as site,
        west,
        ExitStack() as stack,
    ):
        regions, sent, producers, consumers = {"east": site.start_pulsar(), "west": west}, [], {}, {}
        for name, other in (("east", "west"), ("west", "east")):
            admin, remote = AdminClient(regions[name].admin_url), regions[other]
            admin.put(f"/clusters/{other}", {"serviceUrl": remote.admin_url, "brokerServiceUrl": remote.service_url})
            admin.put("/tenants/acme", {"allowedClusters": list(regions)})
            admin.put("/namespaces/acme/shop", {"replication_clusters": list(regions)})
        for name, region in regions.items():
            client = stack.enter_context(closing(official_client.connect(region.service_url)))
            consumers[name] = client.subscribe(
                "acme/shop/orders", "billing", initial_position=pulsar.InitialPosition.Earliest
            )
            producers[name] = client.create_producer("acme/shop/orders")
        site.join()
        for move in (site.take, site.give_back, site.take, site.give_back):
            exchange()
            move("acme/shop")
        exchange()
        for consumer in consumers.values():
            got = [consumer.receive(60_000).data() for _ in sent]
            for origin in (b"east", b"west"):
                assert [it for it in got if it.startswith(origin)] == [it for it in sent if it.startswith(origin)]
        cursors = site.admin.get("/persistent/acme/shop/orders/internalStats")["cursors"]
        assert sorted(cursors) == ["billing", "pulsar.dedup", "pulsar.repl.west"], "none of Turnout's holds the log"
        assert_quiet(site.turnout)
