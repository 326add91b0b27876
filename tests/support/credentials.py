"""An authority, a token key, and the settings of brokers that insist on both."""

import itertools
import time
from pathlib import Path

import jwt
import trustme
from cryptography.hazmat.primitives import serialization

from turnout.client.admin import AdminClient
from turnout.client.credentials import Credentials

ROOT = "root"
"""The superuser, as which brokers call each other and the harness acts."""


class SampleCredentials:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._numbers = itertools.count()
        self.authority = trustme.CA()
        self.trust_path = self.write(self.authority.cert_pem.bytes())
        self.key = self.folder.name.encode().ljust(64, b"k")
        self.key_path = self.write(self.key)
        certificate_path, key_path = self.identity("127.0.0.1", "localhost")
        self.tokens = {
            "authenticationEnabled": True,
            "authenticationProviders": "token",
            "tokenSecretKey": f"file:{self.key_path}",
            "authorizationEnabled": True,
            "superUserRoles": ROOT,
            "brokerClientAuthenticationPlugin": "token",
            "brokerClientAuthenticationParameters": self.login(ROOT).parameters,
        }
        self.tokens_for_pulsar = self.tokens | {
            "authenticationProviders": "org.apache.pulsar.broker.authentication.AuthenticationProviderToken",
            "tokenSecretKey": f"file://{self.key_path}",
            "brokerClientAuthenticationPlugin": "org.apache.pulsar.client.impl.auth.AuthenticationToken",
        }
        self.tls = {
            "brokerServicePortTls": 0,
            "webServicePortTls": 0,
            "tlsCertificateFilePath": certificate_path,
            "tlsKeyFilePath": key_path,
            "tlsTrustCertsFilePath": self.trust_path,
        }
        self.settings = self.tokens | self.tls | {"brokerServicePort": -1, "webServicePort": -1}
        """With no plain port, whatever works has used TLS."""

    def write(self, data):
        path = self.folder / f"file-{next(self._numbers)}"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return str(path)

    def token(self, role, lasts_s=None, **claims):
        times = {} if lasts_s is None else {"exp": int(time.time() + lasts_s)}
        return jwt.encode({"sub": role} | times | claims, self.key)

    def login(self, role=None, lasts_s=None):
        """Without a role, it only trusts the authority."""
        trusting = Credentials(trust_path=self.trust_path)
        return trusting.logging_in("token", f"file:{self.write(self.token(role, lasts_s))}") if role else trusting

    def renew(self, credentials, role, lasts_s=None):
        Path(self.write(self.token(role, lasts_s))).replace(credentials.parameters.removeprefix("file:"))

    def identity(self, *hosts, **details):
        """The paths of a new certificate and of its key."""
        issued = self.authority.issue_cert(*hosts, **details)
        return self.write(issued.cert_chain_pems[0].bytes()), self.write(_as_pkcs8(issued.private_key_pem.bytes()))

    def certified(self, role, **details):
        paths = self.identity("client.test", common_name=role, **details)
        return self.login().logging_in("tls", "tlsCertFile:{},tlsKeyFile:{}".format(*paths))

    def flags(self, role, end=""):
        flag = f"--{end}-" if end else "--"
        login = [f"{flag}auth-plugin=token", f"{flag}auth-params={self.login(role).parameters}"]
        return [*login, f"{flag}tls-trust-cert-path={self.trust_path}"]

    def admin(self, cluster, role=None):
        return AdminClient(cluster.admin_url, credentials=self.login(role))


def _as_pkcs8(pem):
    """Java reads no other form of a PEM key."""
    key = serialization.load_pem_private_key(pem, None)
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def found_tenant(cluster, tenant, admin, **grants):
    """Makes a tenant with the namespace `shop`. Each keyword is a role and its actions there."""
    cluster.admin.put(f"/tenants/{tenant}", {"adminRoles": [admin], "allowedClusters": cluster.admin.get("/clusters")})
    granted = {role: actions.split(",") for role, actions in grants.items()}
    cluster.admin.put(f"/namespaces/{tenant}/shop", {"auth_policies": {"namespace_auth": granted}})
    return f"{tenant}/shop"


def assert_quiet(*clusters):
    """No failure inside, and no token: each starts with the encoding of `{"`."""
    for log in (broker.log() for cluster in clusters for broker in cluster.brokers):
        assert "Traceback" not in log, log
        assert "eyJ" not in log
