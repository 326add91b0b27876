"""The official clients through Apache Pulsar's own proxy, and Pulsar's own broker as a second opinion."""

import asyncio
import base64
import re
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import aiohttp
import pulsar
import pytest

from tests.auth import proxy_cases
from tests.auth.proxy_cases import TOPIC, as_proxy, outcome_of_call, outcome_of_connection, status_when_naming
from tests.auth.test_expiry import RENEWS
from tests.auth.test_moves import FOR_EVER, assert_clean
from tests.clients.drivers import driven
from tests.support.credentials import ROOT, assert_quiet, found_tenant
from tests.support.jvm.proxy import BROKER_SETTINGS, PROXY_ROLE, PulsarProxy
from tests.support.messaging import receive, texts
from tests.support.refusals import status_of
from tests.support.regions import held, send, settle
from tests.support.secure_peer import code_of, log_in
from turnout.client.admin import AdminClient
from turnout.net.urls import local_url
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import clusters, standalone, traffic
from turnout.testing.operations import metric, reach, transfer

# The first test may have to fetch the jars of the proxy.
pytestmark = [pytest.mark.compat, pytest.mark.jvm, pytest.mark.timeout(600)]

CHECKING = {"authenticateOriginalAuthData": True}


def proxy_for(cluster, folder, vault, **settings):
    return PulsarProxy(folder, cluster.brokers[0].service_url, cluster.brokers[0].admin_url, vault, settings)


@pytest.fixture(scope="module")
def site(vault, tmp_path_factory):
    """As with the Helm chart and `tls.proxy.enabled`: TLS ends at the proxy. Brokers have both kinds of port."""
    with standalone(brokers=2, settings=vault.tokens | vault.tls | BROKER_SETTINGS) as cluster:
        found_tenant(cluster, "acme", "boss", app="produce,consume", reader="consume")
        with proxy_for(cluster, tmp_path_factory.mktemp("proxy"), vault, webSocketServiceEnabled=True) as proxy:
            yield cluster, proxy
        assert_quiet(cluster)


@pytest.mark.parametrize("checks_originals", [False, True])
def test_apache_pulsar_decides_the_same_but_for_the_listed_differences(apache_pulsar, vault, checks_originals):
    apache_pulsar.settings |= vault.tokens_for_pulsar | proxy_cases.SETTINGS | (CHECKING if checks_originals else {})
    apache_pulsar.token = vault.login(ROOT).parameters
    apache_pulsar.start()
    proxy_cases.set_up(SimpleNamespace(admin=vault.admin(apache_pulsar, ROOT)))
    cases = proxy_cases.CHECKED_CONNECTIONS if checks_originals else proxy_cases.CONNECTIONS
    seen = [(case, outcome_of_connection(apache_pulsar.service_url, vault, case)) for case in cases]
    seen += [(case, outcome_of_call(apache_pulsar.admin_url, vault, case)) for case in proxy_cases.CALLS]
    unexpected = [f"{case}: {outcome!r}" for case, outcome in seen if outcome != (case.on_pulsar or case.outcome)]
    assert not unexpected, "\n".join(unexpected)


def test_a_client_has_its_own_grants_and_not_the_proxys(site, vault):
    cluster, proxy = site
    app, reader, nobody = (cluster.client(proxy.service_url, vault.login(role)) for role in ("app", "reader", "nobody"))
    cluster.admin.put("/persistent/acme/shop/parts/partitions", 3)
    schema = pulsar.schema.StringSchema()
    consumer = reader.subscribe(re.compile("persistent://acme/shop/par.*"), "sub", schema=schema)
    app.create_producer("acme/shop/parts", schema=schema).send("one")
    assert texts(receive(consumer, 1)) == ["one"]
    with pytest.raises(pulsar.AuthorizationError):
        reader.create_producer(TOPIC)
    with pytest.raises(pulsar.AuthorizationError):
        nobody.subscribe(TOPIC, "sub")


def test_a_client_that_claims_another_role_gains_nothing(site, vault):
    _, proxy = site
    with log_in(proxy.service_url, vault.login("nobody"), original_principal=ROOT) as peer:
        assert code_of(peer, peer.request("lookup", topic=TOPIC, original_principal=ROOT)) == wire.AUTHORIZATION
    assert status_when_naming(proxy.admin_url, vault.login("nobody"), "tenants", ROOT) == 401


def test_admin_calls_follow_a_redirect_behind_the_proxy(site, vault):
    cluster, proxy = site
    proxy.admin.put(path := "/persistent/acme/shop/redirected")
    transfer(cluster, "acme/shop/redirected", to=cluster.brokers[1])
    reader = vault.admin(proxy, "reader")
    reader.put(f"{path}/subscription/made", {"ledgerId": -1, "entryId": -1})
    assert list(reader.get(f"{path}/stats")["subscriptions"]) == ["made"]
    assert status_of(reader.delete, path) == 403
    assert status_of(vault.admin(proxy, "nobody").get, f"{path}/stats") == 403
    assert status_of(vault.admin(proxy, "jörg").get, "/clusters") == 200


def test_transfers_need_no_lookup(site, vault):
    cluster, proxy = site
    kinds, topic = {"one": "Exclusive", "many": "Shared"}, "acme/shop/moving"
    with traffic(proxy, topic, subscriptions=kinds, readers=1, rate=100, credentials=vault.login("app")) as history:
        lookups = metric(cluster, "pulsar_broker_lookup_answers_total")
        for broker in cluster.brokers * 3:
            transfer(cluster, topic, to=broker)
            history.wait_for_progress(1)
        assert metric(cluster, "pulsar_broker_lookup_answers_total") == lookups
    assert_clean(history)


def test_the_proxys_websocket_service_can_produce(site, vault):
    async def publish():
        login, url = vault.login("app"), f"{proxy.admin_url}/ws/v2/producer/persistent/acme/shop/from-the-web"
        async with (
            aiohttp.ClientSession(headers=login.headers()) as session,
            session.ws_connect(url, ssl=login.context()) as socket,
        ):
            await socket.send_json({"payload": base64.b64encode(b"one").decode()})
            return await socket.receive_json(timeout=60)

    cluster, proxy = site
    consumer = cluster.client().subscribe("acme/shop/from-the-web", "sub")
    assert asyncio.run(publish())["result"] == "ok"
    assert texts(receive(consumer, 1)) == ["one"]


def test_a_forwarded_token_is_renewed_on_both_of_a_clients_connections(vault, tmp_path):
    def addresses():
        return [each["address"] for each in cluster.admin.get("/persistent/public/default/orders/stats")["publishers"]]

    settings = vault.settings | BROKER_SETTINGS | CHECKING | {"authenticationRefreshCheckSeconds": 3}
    with standalone(settings=settings) as cluster, proxy_for(cluster, tmp_path, vault) as proxy:
        cluster.client(proxy.service_url).create_producer("warm-up")
        short = vault.login(ROOT, 8)
        client = cluster.client(proxy.service_url, short)
        producer, behind = client.create_producer("orders"), cluster.service_url.partition("//")[2]
        with log_in(proxy.service_url, short, proxy_to_broker_url=behind, **RENEWS) as silent:
            vault.renew(short, ROOT)
            before = addresses()
            silent.expect("auth_challenge")
            assert "expired" in silent.expect("error").reason
        consumer = client.subscribe("orders", "sub")
        producer.send(b"later")
        assert texts(receive(consumer, 1)) == ["later"]
        assert addresses() == before
        assert cluster.brokers[0].log().count("have expired") == 1
        assert_quiet(cluster)


def test_a_client_with_a_certificate_behind_a_proxy_with_one(vault, tmp_path):
    by_certificate = {"authenticationProviders": "org.apache.pulsar.broker.authentication.AuthenticationProviderTls"}
    paths = vault.identity("proxy.test", common_name=PROXY_ROLE)
    its_own = {
        "brokerClientAuthenticationPlugin": "org.apache.pulsar.client.impl.auth.AuthenticationTls",
        "brokerClientAuthenticationParameters": "tlsCertFile:{},tlsKeyFile:{}".format(*paths),
    }
    with (
        standalone(settings=vault.settings | BROKER_SETTINGS | {"authenticationProviders": "tls,token"}) as cluster,
        proxy_for(cluster, tmp_path, vault, **by_certificate, **its_own) as proxy,
    ):
        found_tenant(cluster, "acme", "boss", reader="consume")
        boss, reader = vault.certified("boss"), vault.certified("reader")
        consumer = (client := cluster.client(proxy.service_url, reader)).subscribe(TOPIC, "sub")
        cluster.client(proxy.service_url, boss).create_producer(TOPIC).send(b"one")
        assert texts(receive(consumer, 1)) == ["one"]
        with pytest.raises(pulsar.AuthorizationError):
            client.create_producer(TOPIC)
        assert AdminClient(proxy.admin_url, credentials=boss).get("/namespaces/acme") == ["acme/shop"]
        assert status_when_naming(proxy.admin_url, boss, "tenants") == 403
        assert status_when_naming(proxy.admin_url, boss, "tenants", ROOT) == 401


def announce(cluster, proxy):
    """Makes the proxy the cluster's only address."""
    urls = {"serviceUrlTls": proxy.admin_url, "brokerServiceUrlTls": proxy.service_url}
    cluster.admin.post(f"/clusters/{cluster.name}", urls)
    return urls


@contextmanager
def blue_and_green(folder, vault, broker_settings, green_has_proxy=True):
    """Yields the two clusters, and then what their clients connect to. Blue's proxy cannot reach green's brokers."""
    storage = {"bookkeeperMetadataServiceUri": local_url(folder / "ledgers", "file")}
    with ExitStack() as stack:
        blue, green = stack.enter_context(clusters(settings=broker_settings | BROKER_SETTINGS | CHECKING | storage))
        ports = ",".join(each.service_url.rpartition(":")[2] for each in (blue.brokers[0], blue.add_broker()))
        source = stack.enter_context(proxy_for(blue, folder / "blue", vault, brokerProxyAllowedTargetPorts=ports))
        target = stack.enter_context(proxy_for(green, folder / "green", vault)) if green_has_proxy else green
        if green_has_proxy:
            announce(green, target)
        found_tenant(blue, "acme", "boss", app="produce,consume")
        yield blue, green, source, target
        assert "cannot be validated" not in source.log.read_text()
        assert_quiet(blue, green)


@pytest.mark.parametrize(
    ("mode", "brokers_use_tls", "green_has_proxy"),
    [("drain", True, True), ("carry", False, True), ("carry", True, False)],
)
def test_a_migration_takes_clients_from_behind_the_proxy(vault, tmp_path, mode, brokers_use_tls, green_has_proxy):
    settings = (
        vault.settings if brokers_use_tls else vault.tokens | {"brokerClientTrustCertsFilePath": vault.trust_path}
    )
    with blue_and_green(tmp_path, vault, settings, green_has_proxy) as (blue, green, source, target):
        with traffic(source, "acme/shop/orders", hold=mode == "carry", credentials=vault.login("app")) as history:
            start = {"targetAdminUrl": target.admin_url, "mode": mode, "scope": "acme"}
            migration = source.admin.post("/migrations", start)["id"]
            history.cluster = target
            reach(blue, migration)
            history.wait_for_progress()
            assert len(green.admin.get("/persistent/acme/shop/orders/stats")["publishers"]) == 2
        assert history.anomalies() == []
        assert history.client_errors == []
        blue.client(source.service_url, vault.login("app")).create_producer(TOPIC).send(b"late")
        with log_in(
            blue.brokers[0].service_url, vault.login(PROXY_ROLE), **as_proxy("app", vault.token("app"))
        ) as peer:
            peer.produce(TOPIC)
            assert peer.expect("topic_migrated").url_tls == target.service_url
            assert not peer.expect("close_producer").HasField("assigned_url_tls")


def test_the_java_client_follows_transfers_and_a_migration(vault, tmp_path):
    topic, kinds = "acme/shop/orders", {"one": "Exclusive", "many": "Shared"}
    with blue_and_green(tmp_path, vault, vault.settings) as (blue, green, source, target):
        with driven("java", tmp_path, source.service_url, topic, kinds, credentials=vault.login("app")) as run:
            lookups = metric(blue, "pulsar_broker_lookup_answers_total")
            for broker in blue.brokers * 2:
                transfer(blue, topic, to=broker)
                run.wait_for_progress()
            assert metric(blue, "pulsar_broker_lookup_answers_total") == lookups
            start = {"targetAdminUrl": target.admin_url, "mode": "drain", "scope": "acme"}
            reach(blue, source.admin.post("/migrations", start)["id"])
            run.wait_for_progress()
            assert green.admin.get(f"/persistent/{topic}/stats")["publishers"]
        assert run.anomalies() == []


def test_a_transfer_needs_no_lookup_without_authentication(tmp_path):
    with standalone(brokers=2) as cluster, proxy_for(cluster, tmp_path, None) as proxy:
        with traffic(proxy, "orders") as history:
            lookups = metric(cluster, "pulsar_broker_lookup_answers_total")
            for broker in cluster.brokers * 2:
                transfer(cluster, "orders", to=broker)
                history.wait_for_progress(1)
            assert metric(cluster, "pulsar_broker_lookup_answers_total") == lookups
        assert_clean(history)


def test_a_replicator_reaches_a_region_through_its_proxy(vault, tmp_path):
    settings = vault.settings | BROKER_SETTINGS | CHECKING
    with (
        clusters(names=["us"], settings=settings) as (us,),
        clusters(names=["eu"], settings=settings) as (eu,),
        proxy_for(eu, tmp_path, vault) as proxy,
    ):
        us.shared_client, eu.shared_client = us.client(), eu.client()
        us.admin.put("/clusters/eu", announce(eu, proxy))
        found_tenant(us, "acme", "boss")
        eu.admin.post(f"/namespaces/{found_tenant(eu, 'acme', 'boss')}/retention", FOR_EVER)
        us.admin.post("/namespaces/acme/shop/replication", ["us", "eu"])
        send(us, topic := "acme/shop/orders", ["one"])
        settle(us, topic)
        transfer(eu, topic, to=eu.add_broker())
        send(us, topic, ["two"])
        settle(us, topic)
        assert held(eu, topic) == ["one", "two"]
        assert_quiet(us, eu)
