"""Certificates, passwords and the anonymous role, on a broker with both kinds of port."""

import datetime
from dataclasses import replace

import pulsar
import pytest
from passlib.hash import sha512_crypt

from tests.support.credentials import ROOT, SampleCredentials, assert_quiet, found_tenant
from tests.support.messaging import receive, texts
from tests.support.refusals import status_of
from tests.support.secure_peer import log_in, turned_away
from turnout.client.admin import AdminClient, AdminError
from turnout.testing import standalone

PASSWORD = "pa:ss wörd"
FROM_OPENSSL = "$apr1$Zx3.k9Qe$vwCy6K..P3pQrz4kFyCtN1"
"""Of `s3cret`, by `openssl passwd -apr1`."""


@pytest.fixture(scope="module")
def mixed(vault):
    users = f"# staff\nann:{FROM_OPENSSL}\nbob:{sha512_crypt.using(rounds=1000).hash(PASSWORD)}\n"
    names = (
        f"org.apache.pulsar.broker.authentication.AuthenticationProvider{each}" for each in ("Tls", "Token", "Basic")
    )
    settings = {
        "authenticationProviders": ",".join(names),
        "basicAuthConf": vault.write(users),
        "anonymousUserRole": "guest",
        "proxyRoles": "other, front",
        "authenticateMetricsEndpoint": False,
    }
    with standalone(brokers=2, settings=vault.tokens | vault.tls | settings) as cluster:
        found_tenant(cluster, "acme", "ann", bob="produce,consume", guest="consume")
        yield cluster
        assert_quiet(cluster)
        assert not any(secret in broker.log() for broker in cluster.brokers for secret in ("s3cret", PASSWORD))


def round_trip(client, topic):
    consumer = client.subscribe(topic, "sub")
    client.create_producer(topic).send(b"one")
    received = texts(receive(consumer, 1))
    client.close()
    return received


def test_a_certificates_common_name_is_its_role_on_both_ports(mixed, vault):
    urls, ann = mixed.brokers[0].urls, vault.certified("ann")
    assert round_trip(mixed.client(urls["pulsar+ssl"], ann), "acme/shop/certified") == ["one"]
    assert AdminClient(urls["https"], credentials=ann).get("/namespaces/acme") == ["acme/shop"]
    assert status_of(AdminClient(urls["https"], credentials=vault.certified("bob")).get, "/namespaces/acme") == 403
    assert "TLS port" in turned_away(urls["pulsar"], ann)


def test_a_certified_caller_reaches_topics_on_other_brokers_and_stays_on_tls(mixed, vault):
    """No broker can pass a certificate on, and a redirect to a plain port would lose it."""
    admin = AdminClient(mixed.brokers[0].urls["https"], credentials=vault.certified("ann"))
    admin.put("/persistent/acme/shop/wide/partitions", 8)
    stats = admin.get("/persistent/acme/shop/wide/partitioned-stats")["partitions"]
    assert {each["ownerBroker"] for each in stats.values()} == {broker.id for broker in mixed.brokers}
    for index in range(8):
        assert admin.get(f"/persistent/acme/shop/wide-partition-{index}/subscriptions") == []


def test_a_foreign_expired_or_nameless_certificate_gives_no_role(mixed, vault, tmp_path):
    urls = mixed.brokers[0].urls
    past = {"not_before": datetime.datetime(2001, 1, 1), "not_after": datetime.datetime(2002, 1, 1)}
    for unfit in (
        replace(SampleCredentials(tmp_path).certified(ROOT), trust_path=vault.trust_path),
        vault.certified(ROOT, **past),
    ):
        with pytest.raises(AdminError) as refused:
            AdminClient(urls["https"], credentials=unfit).get("/tenants")
        assert refused.value.http_status is None
    assert "no common name" in turned_away(urls["pulsar+ssl"], vault.certified(None))


@pytest.mark.parametrize("login", ["ann:s3cret", f'{{"userId": "bob", "password": "{PASSWORD}"}}'])
def test_a_password_works_on_both_ports(mixed, vault, login):
    credentials, urls = vault.login().logging_in("basic", f"file:{vault.write(login)}"), mixed.brokers[0].urls
    assert round_trip(mixed.client(urls["pulsar+ssl"], credentials), f"acme/shop/t{len(login)}") == ["one"]
    assert status_of(AdminClient(urls["https"], credentials=credentials).get, "/namespaces/acme/shop/topics") == 200


@pytest.mark.parametrize("login", ["ann:wrong", "ann:", "nobody:s3cret", "ann:s3cret\0", "ann:" + "x" * 5000])
def test_a_wrong_password_is_refused_and_not_taken_for_anonymous(mixed, vault, login):
    for broker in mixed.brokers[:1]:
        with log_in(broker.service_url, vault.login().logging_in("basic", "ann:s3cret")):
            wrong = vault.login().logging_in("basic", login)
            assert turned_away(broker.service_url, wrong) == "the user is unknown or the password is wrong"
            assert status_of(AdminClient(broker.admin_url, credentials=wrong).get, "/clusters") == 401


def test_no_credentials_mean_the_anonymous_role_but_an_expired_token_does_not(mixed, vault):
    guest = mixed.client(credentials=vault.login())
    guest.subscribe("acme/shop/news", "sub")
    with pytest.raises(pulsar.AuthorizationError):
        guest.create_producer("acme/shop/news")
    assert "expired" in turned_away(mixed.brokers[0].service_url, vault.login("guest", -5))
    assert status_of(vault.admin(mixed).get, "/tenants") == 403
    assert "pulsar_broker_topics_count" in vault.admin(mixed).get("/metrics")


def test_a_proxys_client_does_not_get_the_proxys_role(mixed):
    assert "proxy" in turned_away(mixed.brokers[0].service_url, mixed.credentials, original_principal="guest")


def test_a_proxys_own_role_is_refused_on_both_ports(mixed, vault):
    assert "proxyRoles" in turned_away(mixed.brokers[0].service_url, vault.login("front"))
    with pytest.raises(AdminError, match="proxyRoles") as refused:
        vault.admin(mixed, "front").get("/clusters")
    assert refused.value.http_status == 401


def test_the_clusters_record_and_lookups_name_both_kinds_of_port(mixed):
    record = mixed.admin.get("/clusters/standalone")
    assert {key: url.partition(":")[0] for key, url in record.items()} == {
        "serviceUrl": "http",
        "serviceUrlTls": "https",
        "brokerServiceUrl": "pulsar",
        "brokerServiceUrlTls": "pulsar+ssl",
    }
    found = mixed.admin.get("/lookup/v2/topic/persistent/acme/shop/any")
    assert {found[key] for key in ("brokerUrl", "brokerUrlTls", "httpUrl", "httpUrlTls")} in [
        set(broker.urls.values()) for broker in mixed.brokers
    ]
