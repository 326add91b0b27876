"""Real brokers from what the chart renders, in each of its modes, with its probes and its way to stop."""

import json
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tests.deploy.helm import NAMESPACE, PAGE
from tests.deploy.pods import POD_ADDRESSES, Release
from tests.docs.pages import blocks, commands
from tests.support.credentials import ROOT, SampleCredentials
from tests.support.joined_site import JoinedSite
from tests.support.jvm.process import HOST
from tests.support.jvm.proxy import BROKER_SETTINGS, PulsarProxy
from turnout.client.admin import AdminError
from turnout.testing import traffic, wait_until

pytestmark = [pytest.mark.compat, pytest.mark.timeout(600)]

EVERY_TYPE = {kind.lower(): kind for kind in ("Exclusive", "Failover", "Shared", "Key_Shared")}


@pytest.fixture
def vault(tmp_path):
    return SampleCredentials(tmp_path / "vault")


def certificate(vault):
    """A Secret as cert-manager writes it."""
    paths = (*vault.identity(HOST, *POD_ADDRESSES), vault.trust_path)
    return {key: Path(path).read_bytes() for key, path in zip(("tls.crt", "tls.key", "ca.crt"), paths, strict=True)}


def assert_clean(history, release):
    assert history.reread() == history.receipts
    assert history.anomalies() == []
    assert not [pod.log for pod in release.pods if "Traceback" in pod.log]


def status_for_a_browser(url, host):
    request = urllib.request.Request(url, headers={"Host": host, "User-Agent": "Mozilla/5.0"})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.status
    except urllib.error.HTTPError as refusal:
        with refusal:
            return refusal.code


def test_one_broker_keeps_its_messages_on_its_volume(tmp_path):
    with Release(tmp_path, {"allowedHosts": ["console.example"], "settings": {"maxMessageSize": 6291456}}) as release:
        [pod] = release.pods
        assert pod.passes("liveness")
        assert "no effect" not in pod.log
        for host in ("turnout", f"turnout.{NAMESPACE}.svc.cluster.local:8080", "console.example", "localhost:8080"):
            assert status_for_a_browser(f"{release.admin_url}/admin/v2/clusters", host) == 200
        assert status_for_a_browser(f"{release.admin_url}/admin/v2/clusters", "elsewhere.example") == 403
        with traffic(release, "orders", subscriptions=EVERY_TYPE) as history:
            release.upgrade({"logFormat": "text"}, history.wait_for_progress)
        assert_clean(history, release)
        assert json.loads(pod.run("turnout", "admin", "brokers", "get-runtime-config"))["maxMessageSize"] == "6291456"


def test_the_key_and_the_token_that_the_manual_makes_let_commands_in_a_pod_log_in(tmp_path):
    for command in commands(PAGE):
        if command.startswith("turnout tokens"):
            subprocess.run(f"{sys.executable} -m {command}", shell=True, cwd=tmp_path, check=True)
    [auth] = (values["auth"] for values in map(yaml.safe_load, blocks(PAGE, "yaml")) if "auth" in values)
    secrets = {
        "token-keys": {"public.key": (tmp_path / "public.key").read_bytes()},
        "broker-token": {"TOKEN": (tmp_path / "admin.token").read_bytes()},
    }
    with Release(tmp_path, {"auth": auth}, secrets) as release:
        assert "1 message" in release.pods[0].run("turnout", "client", "produce", "orders", "-m", "one")
        assert "Nothing needs attention" in release.pods[0].run("turnout", "admin", "health")
        with pytest.raises(AdminError, match="needs a token"):
            release.admin.get("/tenants")


@pytest.mark.jvm
def test_brokers_on_zookeeper_hand_their_bundles_over_with_tls_and_tokens(tmp_path, bookkeeper_settings, vault):
    values = {
        "mode": "zookeeper",
        "zookeeper": {key: bookkeeper_settings[key] for key in ("metadataStoreUrl", "bookkeeperMetadataServiceUri")},
        "tls": {"enabled": True, "secretName": "certificate"},
        "auth": {"enabled": True, "keyType": "secret", "superUserRoles": [ROOT]}
        | {"keySecretName": "key", "brokerTokenSecretName": "token"},
    }
    token = {"TOKEN": f"{vault.token(ROOT)}\n".encode()}
    secrets = {
        "certificate": certificate(vault),
        "key": {"a.key": b"another".ljust(64), "b.key": vault.key},
        "token": token,
    }
    with Release(tmp_path, values, secrets, credentials=vault.login(ROOT)) as release:

        def owned():
            live = release.admin.get("/brokers")
            return {each for name in live for each in release.admin.get(f"/brokers/turnout/{name}/ownedNamespaces")}

        def check():
            history.wait_for_progress()
            # No client would have a free bundle of the idle namespace assigned again.
            assert owned() == bundles

        with pytest.raises(AdminError, match="needs a token"):
            vault.admin(release).get("/tenants")
        release.admin.put("/namespaces/public/idle")
        release.admin.get("/lookup/v2/topic/persistent/public/idle/quiet")
        release.admin.put("/persistent/public/default/orders/partitions", 6)
        with traffic(release, "orders", subscriptions=EVERY_TYPE, readers=1) as history:
            bundles = owned()
            assert any(each.startswith("public/idle/") for each in bundles)
            release.upgrade({"settings": {"managedLedgerCacheSizeMB": 32}}, check)
        assert_clean(history, release)
        assert release.pods[0].run("turnout", "admin", "brokers", "healthcheck").strip() == "ok"
        assert not [pod.log for pod in release.pods if "no effect" in pod.log or "not handed over" in pod.log]


@pytest.mark.jvm
def test_an_outage_of_zookeeper_makes_brokers_unready_and_restarts_none(tmp_path, zookeeper, bookkeeper_settings):
    values = {
        "mode": "zookeeper",
        "replicas": 2,
        "zookeeper": {key: bookkeeper_settings[key] for key in ("metadataStoreUrl", "bookkeeperMetadataServiceUri")},
        "settings": {"metadataStoreSessionTimeoutMillis": 6000, "brokerDeduplicationEnabled": True},
    }
    with Release(tmp_path, values) as release:

        def are_all(ready):
            assert all(pod.passes("liveness") for pod in release.pods)
            return all(pod.passes("readiness") == ready for pod in release.pods)

        with traffic(release, "orders", crashes=True, deduplication=True, send_timeout_s=120) as history:
            zookeeper.kill()
            wait_until(lambda: are_all(ready=False), 60)
            zookeeper.start()
            wait_until(lambda: are_all(ready=True), 120)
            history.wait_for_progress(timeout_s=120)
        assert_clean(history, release)


def config_map_of(pulsar):
    """What version 4.7 of Pulsar's chart gives its brokers with TLS and tokens, less most keys that are for metrics."""
    own = ("metadataStoreUrl", "bookkeeperMetadataServiceUri", "clusterName", "superUserRoles", "proxyRoles")
    own += ("webServicePort", "brokerServicePortTls", "webServicePortTls")
    return {key: str(pulsar.settings[key]) for key in own} | {
        "exposeTopicLevelMetricsInPrometheus": "true",
        "exposeConsumerLevelMetricsInPrometheus": "true",
        "numHttpServerThreads": "8",
        "statusFilePath": "/pulsar/logs/status",
        "functionsWorkerEnabled": "false",
        "tlsCertificateFilePath": "/pulsar/certs/broker/tls.crt",
        "tlsKeyFilePath": "/pulsar/certs/broker/tls.key",
        "tlsTrustCertsFilePath": "/pulsar/certs/ca/ca.crt",
        "authenticationEnabled": "true",
        "authorizationEnabled": "true",
        "authenticationProviders": "org.apache.pulsar.broker.authentication.AuthenticationProviderToken",
        "brokerClientAuthenticationParameters": "file:///pulsar/tokens/broker/token",
        "brokerClientAuthenticationPlugin": "org.apache.pulsar.client.impl.auth.AuthenticationToken",
        "tokenSecretKey": "file:///pulsar/keys/token/secret.key",
        "PULSAR_MEM": "-Xms128m -Xmx256m -XX:MaxDirectMemorySize=256m\n",
        "managedLedgerDefaultEnsembleSize": "2",
    }


@pytest.mark.jvm
def test_brokers_take_over_from_a_release_of_pulsar_whose_service_and_proxy_stay(tmp_path, zookeeper, bookies, vault):
    with JoinedSite(zookeeper, bookies, tmp_path, brokers=1, settings=BROKER_SETTINGS, vault=vault) as site:
        [pulsar] = site.start_pulsar().pulsars
        keys = {"pulsar": "brokerServicePort", "http": "webServicePort"}
        keys |= {"pulsarssl": "brokerServicePortTls", "https": "webServicePortTls"}
        values = {
            "mode": "join",
            "replicas": 2,
            "pulsar": {"release": "east"},
            "ports": (ports := {name: pulsar.settings[key] for name, key in keys.items()}),
            "tls": {"enabled": True, "secretName": "turnout-tls", "caSecretName": "east-ca-tls"},
            "auth": {"enabled": True, "keyType": "secret"},
        }
        secrets = {
            "turnout-tls": certificate(vault),
            "east-ca-tls": {"ca.crt": Path(vault.trust_path).read_bytes()},
            "east-token-symmetric-key": {"SECRETKEY": vault.key},
            "east-token-broker-admin": {"TOKEN": vault.token(ROOT).encode()},
        }
        config_maps = {"east-pulsar-broker": config_map_of(pulsar)}
        release = site.enter_context(Release(tmp_path, values, secrets, config_maps, site.credentials))
        selector, pulsars = {"app": "pulsar", "release": "east", "component": "broker"}, [pulsar]
        pulsars_service = SimpleNamespace(
            service_url=release.balance(
                selector, "pulsarssl", ports["pulsarssl"], lambda: [each.service_url for each in pulsars]
            ),
            admin_url=release.balance(selector, "https", ports["https"], lambda: [each.admin_url for each in pulsars]),
            credentials=site.credentials,
        )
        any_broker = {"brokerProxyAllowedHostNames": "*", "brokerProxyAllowedIPAddresses": "*"}  # Pulsar's defaults.
        proxy = site.enter_context(
            PulsarProxy(tmp_path / "proxy", pulsars_service.service_url, pulsars_service.admin_url, vault, any_broker)
        )

        def progress():
            for history in (direct, proxied):
                history.wait_for_progress()

        def takeover(*words):
            release.pods[0].run("turnout", "admin", "takeover", *words)

        site.pulsar_admin.post("/namespaces/public/default/deduplication", True)
        with (
            traffic(pulsars_service, "orders", subscriptions=EVERY_TYPE, crashes=True, deduplication=True) as direct,
            traffic(proxy, "payments", rate=50, crashes=True, deduplication=True) as proxied,
        ):
            takeover("start", "--wait")
            progress()
            assert not release.manifests.is_selected_by(selector)
            release.upgrade({"pulsar": {"release": "east", "shareService": True}}, progress)
            assert release.admin.get("/takeover")["namespaces"]["public/default"]["servedBy"] == "turnout"
            pulsars.clear()
            pulsar.stop()
            wait_until(lambda: not release.admin.get("/takeover")["pulsarBrokers"], 120)
            progress()
            takeover("finish")
            release.upgrade({"logFormat": "text"}, progress)
        assert_clean(direct, release)
        assert_clean(proxied, release)
