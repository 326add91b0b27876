"""Moves and replication under the history checker, on brokers that speak only TLS and demand tokens."""

import msgspec
import pulsar
import pytest

from tests.auth.test_start import load
from tests.auth.test_tls import turnout
from tests.support import switching
from tests.support.credentials import ROOT, SampleCredentials, assert_quiet, found_tenant
from tests.support.refusals import status_of
from tests.support.regions import held, send, settle, wait_for_failure
from turnout.auth.authenticator import LoginKeys
from turnout.client.admin import AdminError
from turnout.moves.migration.security_check import SecurityProfile, blockers
from turnout.net.urls import local_url
from turnout.testing import clusters, standalone, traffic, wait_until
from turnout.testing.operations import metric, transfer

pytestmark = pytest.mark.slow

FOR_EVER = {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}


def assert_clean(history):
    assert history.reread() == history.receipts
    assert history.anomalies() == []
    assert history.client_errors == []


def test_transfers_need_no_lookup_for_a_role_with_plain_grants(cluster, vault):
    cluster.admin.post("/namespaces/public/default/permissions/app", ["produce", "consume"])
    kinds = {"one": "Exclusive", "many": "Shared"}
    with traffic(
        cluster, "orders", subscriptions=kinds, readers=1, rate=100, credentials=vault.login("app")
    ) as history:
        lookups = metric(cluster, "pulsar_broker_lookup_answers_total")
        for broker in cluster.brokers * 5:
            transfer(cluster, "orders", to=broker)
            history.wait_for_progress(1)
        assert metric(cluster, "pulsar_broker_lookup_answers_total") == lookups
        assert metric(cluster, "turnout_lb_transfers_total", 'result="done"') >= 9
    assert_clean(history)


@pytest.mark.soak
def test_a_rolling_restart_loses_no_last_reply(vault):
    with standalone(brokers=2, settings=vault.settings) as cluster:
        with traffic(cluster, "orders") as history:
            for broker in cluster.brokers:
                assert broker.stop() == 0
                history.wait_for_progress()
                broker.start()
        assert history.reread() == history.receipts
        assert history.anomalies() == []
        assert_quiet(cluster)


@pytest.mark.jvm
@pytest.mark.soak
def test_a_storage_switch(vault, tmp_path):
    with standalone(brokers=2, settings=vault.settings | switching.SMALL_LEDGERS) as cluster:
        switching.register(cluster, "new", local_url(tmp_path, "file"))
        with traffic(cluster, "orders", schema=True, rate=50) as history:
            switching.run(cluster, "switch", target="new", advanceIds=True)
            history.wait_for_progress()
        assert_clean(history)
        stats = switching.internals(cluster, "orders")
        assert {each["bookieCluster"] for each in (stats["ledgers"][-1], *stats["schemaLedgers"])} == {"new"}
        assert_quiet(cluster)


def test_three_regions_in_a_mesh(vault):
    with clusters(names=("us", "eu", "ap"), settings=vault.settings) as regions:
        us, eu, ap = regions
        for region in regions:
            region.admin.post("/namespaces/public/default/retention", FOR_EVER)
            region.shared_client = region.client()
        for here, there in ((us, eu), (us, ap), (eu, ap)):
            join = ("namespaces", "join", "public/default", "--to", there.admin_url, *vault.flags(ROOT, "target"))
            turnout("admin", "--admin-url", here.admin_url, *vault.flags(ROOT), *join)
        second = eu.add_broker()
        us.admin.put("/persistent/public/default/orders")
        for region in regions:
            wait_until(lambda region=region: region.admin.get("/persistent/public/default"))
            send(region, "orders", [f"{region.name}-0"])
        for region in regions:
            settle(region, "public/default/orders")
        transfer(eu, "orders", to=second)
        for region in regions:
            send(region, "orders", [f"{region.name}-1"])
        for region in regions:
            settle(region, "public/default/orders")
        for region in regions:
            stored = held(region, "orders")
            assert sorted(stored, key=lambda text: text[:2]) == ["ap-0", "ap-1", "eu-0", "eu-1", "us-0", "us-1"]
        assert_quiet(*regions)


def test_a_replicator_says_what_it_lacks_and_catches_up_once_it_has_it(vault, tmp_path):
    """The regions have their own authorities and keys, so the login is in the cluster's record."""
    foreign = SampleCredentials(tmp_path / "foreign")
    with (
        clusters(names=["us"], settings=vault.settings) as (us,),
        clusters(names=["eu"], settings=foreign.settings) as (eu,),
    ):
        us.shared_client, eu.shared_client = us.client(), eu.client()
        admin, login = ("admin", "--admin-url", us.admin_url, *vault.flags(ROOT)), foreign.login("us-brokers")
        record = ["eu", "--url-secure", eu.admin_url, "--broker-url-secure", eu.service_url]
        turnout(*admin, "clusters", "create", *record)
        topic = f"{found_tenant(us, 'acme', 'boss')}/orders"
        eu.admin.post(f"/namespaces/{found_tenant(eu, 'acme', 'boss')}/retention", FOR_EVER)
        us.admin.post("/namespaces/acme/shop/replication", ["us", "eu"])
        send(us, topic, ["one"])
        wait_for_failure(us, topic, "eu", "certificate is not trusted")

        record += ["--tls-trust-certs-filepath", foreign.trust_path]
        turnout(*admin, "clusters", "update", *record)
        wait_for_failure(us, topic, "eu", "not signed with this cluster's key")
        turnout(*admin, "clusters", "update", *record, "--auth-plugin", "token", "--auth-parameters", login.parameters)
        wait_for_failure(us, topic, "eu", "'us-brokers' is not authorized")
        eu.admin.post("/namespaces/acme/shop/permissions/us-brokers", ["produce"])
        assert "admins of tenant" in wait_for_failure(us, topic, "eu", "refuses to create")["failure"]
        assert eu.admin.get("/persistent/acme/shop") == []

        eu.admin.post("/tenants/acme", {"adminRoles": ["us-brokers"], "allowedClusters": ["eu"]})
        settle(us, topic)

        foreign.renew(login, "us-brokers", -5)
        eu.restart()
        send(us, topic, ["two"])
        assert wait_for_failure(us, topic, "eu", "token has expired")["replicationBacklog"] == 1
        foreign.renew(login, "us-brokers")
        settle(us, topic)
        assert held(eu, topic) == ["one", "two"]
        assert_quiet(us, eu)


@pytest.mark.parametrize("mode", ["drain", "carry"])
def test_a_migration_takes_clients_and_their_grants_along(vault, tmp_path, mode):
    storage = {"bookkeeperMetadataServiceUri": local_url(tmp_path, "file")}
    with clusters(settings=vault.settings | storage) as (blue, green):
        topic = f"{found_tenant(blue, 'acme', 'boss', reader='consume')}/orders"
        blue.admin.post(f"/persistent/{topic}/permissions/app", ["produce", "consume"])
        start = ("/migrations", {"targetAdminUrl": green.admin_url, "mode": mode, "scope": "acme"})
        assert status_of(vault.admin(blue, "boss").post, *start) == 403

        with traffic(blue, topic, hold=mode == "carry", credentials=vault.login("app")) as history:
            migration = blue.admin.post(*start)["id"]
            history.cluster = green
            wait_until(lambda: blue.admin.get(f"/migrations/{migration}")["phase"] == "DONE", 120)
            history.wait_for_progress()
            assert green.admin.get(f"/persistent/{topic}/stats")["publishers"]
        assert history.anomalies() == []
        assert history.client_errors == []

        granted = vault.admin(green, "boss").get(f"/persistent/{topic}/permissions")
        assert granted == {"app": ["consume", "produce"], "reader": ["consume"]}
        blue.client(credentials=vault.login("app")).create_producer(topic).send(b"late")
        with pytest.raises(pulsar.AuthorizationError):  # Green trusts what blue passes on.
            blue.client(credentials=vault.login("reader")).create_producer(topic)
        assert_quiet(blue, green)


def test_no_migration_starts_to_a_target_that_is_more_open(cluster, vault, namespace):
    with standalone(settings=vault.tls) as careless, pytest.raises(AdminError, match="authenticationEnabled=true"):
        cluster.admin.post(
            "/migrations", {"targetAdminUrl": careless.brokers[0].urls["https"], "scope": namespace, "mode": "drain"}
        )


def test_a_target_must_admit_the_same_clients_and_no_others(vault, tmp_path):
    def profile(given):
        return SecurityProfile.of(settings := load(given), LoginKeys.read(settings))

    def objections(changes):
        return " ".join(blockers(profile(vault.settings), profile(vault.settings | changes)))

    assert objections({"superUserRoles": "other", "tokenSecretKey": f"data:,{vault.key.decode()}"}) == ""
    assert "same token key" in objections({"tokenSecretKey": SampleCredentials(tmp_path).key_path})
    assert "providers token" in objections({"authenticationProviders": "tls"})
    assert "authorizationEnabled=true" in objections({"authorizationEnabled": False})
    assert "open to more" in objections({"anonymousUserRole": "guest"})
    assert len(list(blockers(profile({}), profile(vault.settings)))) == 2
    both = {"tokenSecretKey": f"file:{SampleCredentials(tmp_path).key_path},file:{vault.key_path}"}
    assert objections(both) == ""
    assert "same token keys" in " ".join(blockers(profile(vault.settings | both), profile(vault.settings)))
    of_one_key_release = msgspec.structs.replace(profile(vault.settings), token_keys=frozenset())
    assert list(blockers(profile(vault.settings), of_one_key_release)) == []
    assert list(blockers(of_one_key_release, profile(vault.settings | both))) == []
