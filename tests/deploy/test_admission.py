"""A Kubernetes API server admits what the chart renders. It has no nodes and no controllers, so no pod runs."""

import json
import secrets
import ssl
import urllib.error
import urllib.request
from contextlib import closing, suppress

import pytest

from tests.deploy.helm import CHART, NAMESPACE, Manifests, helm
from tests.deploy.values import EACH_MODE
from tests.support.conda_forge import programs_of
from tests.support.credentials import SampleCredentials
from tests.support.jvm.process import HOST, PATIENCE_S, free_port
from turnout.testing import wait_until
from turnout.testing.process_group import ProcessGroup

pytestmark = [pytest.mark.compat, pytest.mark.timeout(600)]


class ApiServer:
    """With its etcd, both on the loopback address."""

    def __init__(self, folder, group):
        vault, self._token, port = SampleCredentials(folder), secrets.token_hex(), free_port()
        certificate, key = vault.identity(HOST)
        self._url, self._tls = f"https://{HOST}:{port}", ssl.create_default_context(cafile=vault.trust_path)
        etcd, peers = (f"http://{HOST}:{free_port()}" for _ in range(2))
        store = {"data-dir": folder / "etcd", "listen-client-urls": etcd, "advertise-client-urls": etcd}
        store |= {
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
        }
        server = {
            "etcd-servers": etcd,
            "bind-address": HOST,
            "advertise-address": HOST,
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "tls-cert-file": certificate,
            "tls-private-key-file": key,
            "token-auth-file": vault.write(f"{self._token},test,test,system:masters\n"),
            "service-account-issuer": self._url,
            "service-account-key-file": certificate,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.0.0.0/24",
            "disable-admission-plugins": "ServiceAccount",  # A controller would make the default one.
        }
        with (folder / "log").open("ab") as log:
            for program, flags in (
                (programs_of("etcd", "3.4.16") / "etcd", store),
                (programs_of("kubernetes-server", "1.34.3") / "kube-apiserver", server),
            ):
                group.spawn([program, *(f"--{name}={value}" for name, value in flags.items())], stdout=log, stderr=log)
        config = {
            "clusters": [{"name": "it", "cluster": {"server": self._url, "certificate-authority": vault.trust_path}}],
            "users": [{"name": "it", "user": {"token": self._token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
        self.kubeconfig = vault.write(json.dumps(config))

    def is_ready(self):
        with suppress(OSError):
            return self.call("/api/v1/namespaces/default")[0] == 200

    def call(self, path, body=None):
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        request = urllib.request.Request(self._url + path, body and json.dumps(body).encode(), headers)
        direct = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._tls)
        )
        try:
            answer = direct.open(request, timeout=60)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            return answer.status, answer.read().decode()


@pytest.fixture(scope="module")
def api_server(tmp_path_factory):
    with closing(ProcessGroup()) as group:
        server = ApiServer(tmp_path_factory.mktemp("kubernetes"), group)
        wait_until(server.is_ready, PATIENCE_S)
        namespace = {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        assert server.call("/api/v1/namespaces", {"metadata": namespace})[0] == 201
        yield server


@pytest.mark.parametrize("mode", EACH_MODE)
def test_a_release_is_installed_and_upgraded(api_server, mode):
    values = EACH_MODE[mode] | {"monitoring": {"dashboard": True}}  # The other kinds are the Prometheus Operator's.
    notes = helm("install", mode, CHART, values=values, kubeconfig=api_server.kubeconfig)
    assert f"://{mode}-turnout.{NAMESPACE}.svc.cluster.local:665" in notes
    values |= {"image": {"tag": "next"}, "settings": {"logLevel": "debug"}}
    values |= {"pulsar": values["pulsar"] | {"shareService": True}} if mode == "join" else {}
    helm("upgrade", mode, CHART, values=values, kubeconfig=api_server.kubeconfig)
    stored = json.loads(api_server.call(f"/apis/apps/v1/namespaces/{NAMESPACE}/statefulsets/{mode}-turnout")[1])
    assert stored["spec"]["template"]["spec"]["containers"][0]["image"] == "turnout:next"


def test_the_pods_meet_the_restricted_security_standard(api_server):
    def create(values):
        pod = {"metadata": {"name": "broker"}, "spec": Manifests(EACH_MODE["zookeeper"] | values).pod}
        return api_server.call(f"/api/v1/namespaces/{NAMESPACE}/pods?dryRun=All&fieldValidation=Strict", pod)

    status, answer = create({})
    assert status == 201, answer
    assert "violates PodSecurity" in create({"securityContext": {"allowPrivilegeEscalation": True}})[1]
