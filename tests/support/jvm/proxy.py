"""Apache Pulsar's proxy, set up as its Helm chart does."""

import socket
from urllib.parse import urlsplit

from tests.support.credentials import ROOT
from tests.support.jvm.process import HOST, Jvm, free_port, write_properties
from turnout.client.admin import AdminClient
from turnout.client.credentials import NO_CREDENTIALS

PROXY_ROLE = "proxy-admin"
BROKER_SETTINGS = {"proxyRoles": PROXY_ROLE, "superUserRoles": f"{ROOT},{PROXY_ROLE}"}
"""What brokers of either product need behind a proxy that has a vault. They go on top of the vault's own settings."""


class PulsarProxy(Jvm):
    """Stands in front of the brokers at two URLs, and uses TLS towards them if those do. A URL names one host.

    With `vault`, clients need a token and reach it by TLS, and it logs in to brokers as `PROXY_ROLE`. `settings` go
    into its `proxy.conf`.
    """

    def __init__(self, folder, broker_service_url, broker_admin_url, vault=None, settings=(), **jvm):
        main = "org.apache.pulsar.proxy.server.ProxyServiceStarter"
        super().__init__(folder, "proxy", main, "--config", "proxy.conf", **jvm)
        port, web_port = free_port(), free_port()
        self.service_url = f"{'pulsar+ssl' if vault else 'pulsar'}://{HOST}:{port}"
        self.admin_url = f"{'https' if vault else 'http'}://{HOST}:{web_port}"
        self.credentials = vault.login(ROOT) if vault else NO_CREDENTIALS
        """Those of a client that is a superuser."""
        suffix = "TLS" if broker_service_url.startswith("pulsar+ssl") else ""
        self.settings = {
            "clusterName": "proxied",
            "bindAddress": HOST,
            "advertisedAddress": HOST,
            "servicePort": port,
            "webServicePort": web_port,
            f"brokerServiceURL{suffix}": broker_service_url,
            f"brokerWebServiceURL{suffix}": broker_admin_url,
            "tlsEnabledWithBroker": bool(suffix),
            "brokerProxyAllowedHostNames": HOST,
            "brokerProxyAllowedIPAddresses": HOST,
            "brokerProxyAllowedTargetPorts": "*",
            **(_secured(vault, port, web_port) if vault else {}),
            **dict(settings),
        }

    @property
    def admin(self):
        return AdminClient(self.admin_url, credentials=self.credentials)

    def launch(self):
        write_properties(self.folder / "proxy.conf", self.settings)
        super().launch()

    def is_ready(self):
        """Asks no broker, so the proxy may start before them. Its web port opens last."""
        with socket.socket() as probe:
            return probe.connect_ex((HOST, urlsplit(self.admin_url).port)) == 0


def _secured(vault, port, web_port):
    return {
        **vault.tokens_for_pulsar,
        **vault.tls,
        "servicePort": "",
        "webServicePort": "",
        "servicePortTls": port,
        "webServicePortTls": web_port,
        "authorizationEnabled": False,
        "forwardAuthorizationCredentials": True,
        "brokerClientAuthenticationParameters": vault.login(PROXY_ROLE).parameters,
        "brokerClientTrustCertsFilePath": vault.trust_path,
    }
