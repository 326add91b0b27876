"""The settings for TLS, connections, authentication and authorization."""

from dataclasses import dataclass
from typing import Final, Literal, NamedTuple

from turnout.config.setting_field import CLOSED, key, listed
from turnout.errors import BadSettings

PublicAlgorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512"]

_PROVIDERS: Final = {
    spelling: method
    for method in ("token", "tls", "basic")
    for spelling in (method, f"org.apache.pulsar.broker.authentication.AuthenticationProvider{method.title()}")
}


class Unsupported(NamedTuple):
    """Why Turnout cannot keep one of Pulsar's settings for security."""

    reason: str
    matters_with: tuple[str, ...] = ()
    """The fields of which one must be on for the key to mean anything. Without any, it always does."""


_TLS_PORTS: Final = ("tls_port", "web_tls_port")
_NO_KEY_STORE: Final = "Turnout reads no Java key store. Convert it to PEM files"

UNSUPPORTED: Final = {
    "authenticationRoleLoggingAnonymizer": Unsupported("Turnout logs roles as they are", ("authentication",)),
    "authorizationProvider": Unsupported("Turnout has only Pulsar's default rules", ("authorization",)),
    "bookkeeperTLSProviderFactoryClass": Unsupported("Turnout loads no Java class", ("bookie_mutual_tls",)),
    "bookkeeper_tlsClientAuthentication": Unsupported("Turnout reads bookkeeperTLSClientAuthentication instead"),
    "brokerClientSslFactoryPlugin": Unsupported("Turnout reads only PEM", ("client_tls",)),
    "brokerClientTlsEnabledWithKeyStore": Unsupported(_NO_KEY_STORE, ("client_tls",)),
    "replicationTlsEnabled": Unsupported("it must be true or false"),
    "sslFactoryPlugin": Unsupported("Turnout reads only PEM", _TLS_PORTS),
    "strictAuthMethod": Unsupported("Turnout tells the method from the credentials themselves", ("authentication",)),
    "tlsEnabledWithKeyStore": Unsupported(_NO_KEY_STORE, _TLS_PORTS),
    "tokenSettingPrefix": Unsupported("Turnout reads token settings only under their plain names", ("authentication",)),
}
"""Any value but Pulsar's default stops the start, since the broker would be more open than it was told to be."""


@dataclass(frozen=True, kw_only=True)
class SecuritySettings:
    """The part of `Settings` for TLS, connection limits, authentication and authorization.

    `check_security` refuses a combination that could not work, or that would leave the broker more open than it seems.
    """

    tls_port: int = key("brokerServicePortTls", CLOSED, "The binary protocol over TLS; -1 for none.", CLOSED, 65535)
    web_tls_port: int = key("webServicePortTls", CLOSED, "The admin API over TLS; -1 for none.", CLOSED, 65535)
    tls_enabled: bool = key("tlsEnabled", False, "Whether a start without a TLS port is refused.")
    tls_certificate_path: str = key("tlsCertificateFilePath", "", "The broker's certificate chain, as PEM.")
    tls_key_path: str = key("tlsKeyFilePath", "", "Its private key, as PEM without a password.")
    tls_trust_path: str = key("tlsTrustCertsFilePath", "", "The authorities that sign clients' certificates.")
    tls_requires_certificate: bool = key(
        "tlsRequireTrustedClientCertOnConnect", False, "Whether the TLS ports refuse a client without a certificate."
    )
    tls_refresh_s: float = key("tlsCertRefreshCheckDurationSec", 300.0, "How often changed PEM files are read again.")
    tls_protocols: str = key("tlsProtocols", "", "`TLSv1.2`, `TLSv1.3` or, by default, both.")
    tls_ciphers: str = key("tlsCiphers", "", "The cipher suites, by their standard names. Default: Python's.")
    web_tls_protocols: str = key("webServiceTlsProtocols", "", "For the web port. Default: `tlsProtocols`.")
    web_tls_ciphers: str = key("webServiceTlsCiphers", "", "For the web port. Default: `tlsCiphers`.")
    web_hosts: str = key("webServiceAllowedHosts", "", "Further host names by which the web port is called, or `*`.")

    max_connections: int = key(
        "brokerMaxConnections", 10_000, "Binary connections; 0 for no limit. Never above half of the open-file limit."
    )
    max_connections_per_host: int = key("brokerMaxConnectionsPerIp", 0, "The same, from one address; 0 for no limit.")
    max_handshakes: int = key("maxPendingHandshakes", 1024, "Binary connections that have not logged in yet.", 1)
    max_idle_web_connections: int = key(
        "maxHttpServerConnections", 1024, "Web connections that are not being served.", 1
    )
    web_idle_ms: int = key("httpServerIdleTimeout", 30_000, "How long one may be idle, or take over a body, in ms.", 1)

    authentication: bool = key("authenticationEnabled", False, "Whether callers must prove who they are.")
    providers: str = key("authenticationProviders", "", "Any of `token`, `tls` and `basic`, or Pulsar's class names.")
    anonymous_role: str = key("anonymousUserRole", "", "The role of a caller without credentials. Default: refused.")
    refresh_s: float = key(
        "authenticationRefreshCheckSeconds", 60.0, "How long a client has to replace a token that has expired.", 0.01
    )
    token_secret_key: str = key("tokenSecretKey", "", "`file:PATH`, `env:NAME`, `data:;base64,...`.", secret=True)
    token_public_key: str = key("tokenPublicKey", "", "In the same forms; DER or PEM.")
    token_public_algorithm: PublicAlgorithm = key("tokenPublicAlg", "RS256", "Its kind: RSA or EC.")
    token_role_claim: str = key("tokenAuthClaim", "sub", "The claim that holds the role.")
    token_audience_claim: str = key("tokenAudienceClaim", "", "The claim that must hold `tokenAudience`.")
    token_audience: str = key("tokenAudience", "", "This cluster's name among a token's audiences.")
    token_skew_s: float = key("tokenAllowedClockSkewSeconds", 0.0, "Leeway for a token's times.", high=10**9)
    passwords: str = key("basicAuthConf", "", "An htpasswd file: a path, or as `tokenSecretKey`.", secret=True)

    authorization: bool = key("authorizationEnabled", False, "If false, every admitted caller is a superuser.")
    superusers: str = key("superUserRoles", "", "The roles that may do anything.")
    proxy_roles: str = key("proxyRoles", "", "The roles of Pulsar's proxies, which alone may speak for a client.")
    authenticates_originals: bool = key(
        "authenticateOriginalAuthData", False, "Whether a proxy must forward each client's own credentials."
    )
    role_wildcards: bool = key(
        "authorizationAllowWildcardsMatching", False, "Whether a granted role may start or end with `*`."
    )
    closed_metrics: bool = key("authenticateMetricsEndpoint", True, "Whether `/metrics` is for superusers only.")

    client_plugin: str = key("brokerClientAuthenticationPlugin", "", "How this broker logs in to other clusters.")
    client_parameters: str = key(
        "brokerClientAuthenticationParameters", "", "With what, such as `file:PATH` of a token.", secret=True
    )
    client_tls: bool = key("brokerClientTlsEnabled", False, "Whether it calls other brokers on their TLS ports.")
    client_trust_path: str = key(
        "brokerClientTrustCertsFilePath", "", "Who signs those. Default: `tlsTrustCertsFilePath`, or the system's list."
    )
    client_certificate_path: str = key("brokerClientCertificateFilePath", "", "A certificate to show them.")
    client_key_path: str = key("brokerClientKeyFilePath", "", "That certificate's key.")
    client_tls_protocols: str = key("brokerClientTlsProtocols", "", "As `tlsProtocols`, for its calls.")
    client_tls_ciphers: str = key("brokerClientTlsCiphers", "", "As `tlsCiphers`, for its calls.")
    verifies_hostnames: bool = key("tlsHostnameVerificationEnabled", True, "Whether its calls check host names.")
    tls_insecure: bool = key("tlsAllowInsecureConnection", False, "Whether its calls accept any certificate.")

    @property
    def has_tls(self) -> bool:
        return (self.tls_port, self.web_tls_port) != (CLOSED, CLOSED)

    @property
    def methods(self) -> frozenset[str]:
        """The ways of authenticating that are on."""
        if not self.authentication:
            return frozenset()
        if unknown := [name for name in listed(self.providers) if name not in _PROVIDERS]:
            raise BadSettings(f"authenticationProviders lists {unknown[0]}, but Turnout has only token, tls and basic")
        return frozenset(_PROVIDERS[name] for name in listed(self.providers))

    def check_security(self) -> None:
        methods, tokens = self.methods, "token" in self.methods
        faults = {
            "tlsEnabled needs brokerServicePortTls or webServicePortTls": self.tls_enabled and not self.has_tls,
            "a TLS port needs tlsCertificateFilePath and tlsKeyFilePath": self.has_tls
            and not (self.tls_certificate_path and self.tls_key_path),
            "authenticationEnabled needs authenticationProviders": self.authentication and not methods,
            "authorizationEnabled needs authenticationEnabled=true": self.authorization and not self.authentication,
            "the token provider needs either tokenSecretKey or tokenPublicKey": tokens
            and bool(self.token_secret_key) == bool(self.token_public_key),
            "tokenAudienceClaim and tokenAudience go together": tokens
            and bool(self.token_audience_claim) != bool(self.token_audience),
            "the basic provider needs basicAuthConf": "basic" in methods and not self.passwords,
        }
        if "tls" in methods or (self.tls_requires_certificate and self.has_tls):
            faults |= {
                "clients' certificates need a TLS port and tlsTrustCertsFilePath": not (
                    self.has_tls and self.tls_trust_path
                ),
                "with tlsAllowInsecureConnection=true, any client could make up its certificate": self.tls_insecure,
            }
        for fault, applies in faults.items():
            if applies:
                raise BadSettings(fault)
