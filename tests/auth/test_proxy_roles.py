"""A broker behind Pulsar's proxy. These tests speak the proxy's side themselves."""

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.auth import proxy_cases
from tests.auth.proxy_cases import TOPIC, as_proxy, outcome_of_call, outcome_of_connection, status_when_naming
from tests.auth.test_expiry import RENEWS, SHORT_S, answer
from tests.support.credentials import ROOT, assert_quiet
from tests.support.jvm.proxy import PROXY_ROLE
from tests.support.peer import entry, send_frame
from tests.support.secure_peer import code_of, last_words, log_in, turned_away
from turnout.auth.authenticator import Authenticator, ProxyClaim
from turnout.config.security import SecuritySettings
from turnout.errors import Unauthenticated
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import standalone
from turnout.testing.operations import owners_of, transfer
from turnout.topics.client import Redirect
from turnout.wire.proxied_redirects import through_proxy


@pytest.fixture(scope="module")
def trusting(vault):
    """It takes a proxy's word for who the client is, as with Pulsar's Helm chart."""
    with standalone(brokers=2, settings=vault.tokens | vault.tls | proxy_cases.SETTINGS) as cluster:
        proxy_cases.set_up(cluster)
        yield cluster
        assert_quiet(cluster)


@pytest.fixture(scope="module")
def checking(vault):
    with standalone(settings=vault.tokens | proxy_cases.SETTINGS | {"authenticateOriginalAuthData": True}) as cluster:
        proxy_cases.set_up(cluster)
        yield cluster
        assert_quiet(cluster)


def owner_of(cluster):
    cluster.admin.get("/persistent/acme/shop/orders/stats")
    return owners_of(cluster, TOPIC)[0]


def authenticator(vault, **settings):
    on = {"authentication": True, "providers": "token", "token_secret_key": f"file:{vault.key_path}"}
    return Authenticator(SecuritySettings(**on | settings))


@pytest.mark.parametrize("case", proxy_cases.CONNECTIONS, ids=str)
def test_only_a_proxy_speaks_for_a_client_and_both_roles_must_be_allowed(trusting, vault, case):
    assert outcome_of_connection(owner_of(trusting).service_url, vault, case) == case.outcome


@pytest.mark.parametrize("case", proxy_cases.CHECKED_CONNECTIONS, ids=str)
def test_forwarded_credentials_must_prove_the_role_that_the_proxy_names(checking, vault, case):
    assert outcome_of_connection(checking.service_url, vault, case) == case.outcome


@pytest.mark.parametrize("case", proxy_cases.CALLS, ids=str)
def test_the_same_holds_for_the_admin_api(trusting, vault, case):
    assert outcome_of_call(trusting.admin_url, vault, case) == case.outcome


def test_a_broker_with_the_helm_charts_settings_serves_its_proxy(vault):
    key = rsa.generate_private_key(65537, 2048)
    public = key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    tokens = {role: jwt.encode({"sub": role}, key, "RS256") for role in ("broker-admin", "proxy-admin", "admin", "app")}
    metrics = ("TopicLevel", "ConsumerLevel", "ProducerLevel", "ManagedLedger", "ManagedCursor", "Bundles")
    chart = {
        **{f"expose{each}MetricsInPrometheus": True for each in metrics},
        **dict.fromkeys(
            ("exposePublisherStats", "exposePreciseBacklogInPrometheus", "replicationMetricsEnabled"), True
        ),
        **dict.fromkeys(("splitTopicAndPartitionLabelInPrometheus", "aggregatePublisherStatsByProducerName"), True),
        "bookkeeperClientExposeStatsToPrometheus": True,
        "numHttpServerThreads": 8,
        "statusFilePath": "/pulsar/logs/status",
        "functionsWorkerEnabled": False,
        **vault.tokens_for_pulsar,
        "superUserRoles": "admin,broker-admin,proxy-admin",
        "proxyRoles": "proxy-admin",
        "brokerClientAuthenticationParameters": f"file://{vault.write(tokens['broker-admin'])}",
        "tokenSecretKey": "",
        "tokenPublicKey": f"file://{vault.write(public)}",
    }
    proxy = vault.login().logging_in("token", tokens["proxy-admin"])
    with standalone(settings=chart) as cluster:
        for role, code in (("admin", None), ("app", wire.AUTHORIZATION)):
            with log_in(cluster.service_url, proxy, **as_proxy(role, tokens[role])) as peer:
                assert code_of(peer, peer.request("producer", topic="orders", producer_id=0)) == code
        assert_quiet(cluster)


def test_a_role_outside_ascii_is_read_as_the_proxy_writes_it(trusting, vault):
    assert status_when_naming(trusting.admin_url, vault.login("jörg"), "clusters", "jörg") == 200


def test_a_refusal_names_the_role_at_fault_and_the_cure(checking, vault):
    url, proxy, root = checking.service_url, vault.login(PROXY_ROLE), as_proxy(ROOT, vault.token(ROOT))
    assert "add it to proxyRoles" in turned_away(url, vault.login("writer"), **root)
    assert "authenticationEnabled on at the proxy" in turned_away(url, proxy, proxy_version="4.0.8")
    assert "forwardAuthorizationCredentials=true" in turned_away(url, proxy, **as_proxy(ROOT))
    assert "cannot forward a client's certificate" in turned_away(url, proxy, **root | {"original_auth_method": "tls"})
    assert "expired" in turned_away(url, proxy, **as_proxy(ROOT, vault.token(ROOT, -5)))
    with log_in(url, vault.login("narrow-proxy"), **root) as peer:
        peer.write(peer.subscription_request(TOPIC))
        assert "the proxy's role 'narrow-proxy' is not authorized" in peer.expect("error").reason


@pytest.mark.parametrize("command", ["lookup", "partitions"])
def test_a_request_cannot_name_another_role_than_its_connection(checking, vault, command):
    with (
        log_in(checking.service_url, vault.login("writer")) as direct,
        log_in(checking.service_url, vault.login(PROXY_ROLE), **as_proxy("writer", vault.token("writer"))) as proxied,
    ):
        for peer in (direct, proxied):
            assert code_of(peer, peer.request(command, topic=TOPIC, original_principal="writer")) is None
            assert code_of(peer, peer.request(command, topic=TOPIC, original_principal=ROOT)) == wire.AUTHORIZATION


@pytest.mark.parametrize(("proxy", "client"), [(PROXY_ROLE, "writer"), ("narrow-proxy", ROOT)])
def test_one_superuser_of_the_two_is_not_enough_to_pass_for_a_replicator(checking, vault, proxy, client):
    with log_in(checking.service_url, vault.login(proxy), **as_proxy(client, vault.token(client))) as peer:
        as_replicator = peer.request("producer", topic=TOPIC, producer_id=1, name="pulsar.repl.eu-->standalone")
        assert code_of(peer, as_replicator) == wire.AUTHORIZATION
        peer.produce(TOPIC, name=client)
        peer.send("its own")
        peer.write(send_frame(entry("forged", 1, replicated_from="eu", origin_log="log"), 1))
        assert peer.reply() == (None, None)
    assert "it is not a replicator" in checking.brokers[0].log()


@pytest.mark.parametrize("revoked", ["writer", "narrow-proxy"])
def test_revoking_either_role_closes_the_producer(checking, vault, revoked):
    checking.admin.put(f"/namespaces/acme/{revoked}")
    for role in ("writer", "narrow-proxy"):
        checking.admin.post(f"/namespaces/acme/{revoked}/permissions/{role}", ["produce"])
    topic = f"acme/{revoked}/orders"
    with log_in(checking.service_url, vault.login("narrow-proxy"), **as_proxy("writer", vault.token("writer"))) as peer:
        peer.produce(topic)
        checking.admin.delete(f"/namespaces/acme/{revoked}/permissions/{revoked}")
        peer.expect("close_producer")
        assert code_of(peer, peer.request("producer", topic=topic, producer_id=0)) == wire.AUTHORIZATION


@pytest.mark.slow
def test_the_client_is_asked_for_a_new_token_and_the_proxy_must_reconnect(checking, trusting, vault):
    url, lasting, short = checking.service_url, vault.login("narrow-proxy"), vault.token(ROOT, SHORT_S)
    expiring = vault.login(PROXY_ROLE, SHORT_S)
    with (
        log_in(url, lasting, **as_proxy(ROOT, short), **RENEWS) as renewing,
        log_in(url, lasting, **as_proxy(ROOT, short), **RENEWS) as changing,
        log_in(url, expiring, **as_proxy(ROOT, vault.token(ROOT)), **RENEWS) as outlived,
        log_in(trusting.brokers[0].service_url, expiring, **as_proxy(ROOT), **RENEWS) as also_outlived,
        log_in(trusting.brokers[0].service_url, lasting, **as_proxy(ROOT, short), **RENEWS) as unchecked,
    ):
        for peer in (outlived, also_outlived):
            assert "the proxy's own credentials have expired" in last_words(peer)
        changing.expect("auth_challenge")
        answer(changing, vault.token("narrow-proxy"))
        assert "another role" in last_words(changing)

        renewing.expect("auth_challenge")
        answer(renewing, short)  # As a proxy does if by its clock the token is still valid.
        renewing.expect("auth_challenge")
        answer(renewing, vault.token(ROOT))
        for peer in (renewing, unchecked):
            assert code_of(peer, peer.request("lookup", topic=TOPIC)) is None
            assert code_of(peer, peer.subscription_request(TOPIC)) == wire.AUTHORIZATION


@pytest.mark.parametrize("scheme", ["pulsar", "pulsar+ssl"])
def test_a_transfer_names_the_kind_of_port_that_the_proxy_uses(trusting, vault, scheme):
    source = owner_of(trusting)
    (destination,) = set(trusting.brokers) - {source}
    with log_in(source.urls[scheme], vault.login(PROXY_ROLE), **as_proxy("writer")) as peer:
        peer.produce(TOPIC)
        transfer(trusting, TOPIC, to=destination)
        notice = peer.expect("close_producer")
        assert notice.assigned_url == notice.assigned_url_tls == destination.urls[scheme]
        peer.produce(TOPIC)  # The former owner passes a latecomer on in the same way.
        assert peer.expect("close_producer") == notice


def test_a_migration_names_only_the_other_cluster():
    to = Redirect("pulsar://broker:6650", "pulsar+ssl://broker:6651", "pulsar://green:6650", "pulsar+ssl://green:6651")
    assert through_proxy(to, proxy_uses_tls=True) == Redirect("", None, to.cluster_url, to.cluster_url_tls)


async def test_without_authorization_a_proxy_need_not_be_listed(vault):
    """The Helm chart sets `proxyRoles` only with authorization."""
    proof, claim = vault.token(PROXY_ROLE).encode(), ProxyClaim("app", "", b"", "4.0.8")
    assert (await authenticator(vault).identify_proxied("token", proof, None, claim)).roles == ("app", PROXY_ROLE)
    with pytest.raises(Unauthenticated, match="needs a token"):
        await authenticator(vault).identify_proxied("none", b"", None, claim)


async def test_the_anonymous_role_can_be_a_client_but_no_proxy(vault):
    settings = {"authorization": True, "anonymous_role": "guest", "authenticates_originals": True}
    proof, usual = vault.token(PROXY_ROLE).encode(), authenticator(vault, proxy_roles=PROXY_ROLE, **settings)
    guest = await usual.identify_proxied("token", proof, None, ProxyClaim("guest", "none", b"", "4.0.8"))
    assert guest.roles == ("guest", PROXY_ROLE)
    with pytest.raises(Unauthenticated, match="another role's"):
        await usual.identify_proxied("token", proof, None, ProxyClaim(ROOT, "none", b"", "4.0.8"))
    with pytest.raises(Unauthenticated, match="a proxy must log in"):
        await authenticator(vault, proxy_roles="guest", **settings).identify_request("", None, {ROOT})
