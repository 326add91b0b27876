"""The settings for TLS, connections, authentication and authorization."""

from dataclasses import dataclass
from typing import Final, Literal, NamedTuple

from turnout.config.setting_field import CLOSED, DYNAMIC, RELOAD, key, listed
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

    tls_port: int = key(
        "brokerServicePortTls",
        CLOSED,
        "The port of the binary protocol over TLS. 0 picks a free port, and -1 opens none.",
        CLOSED,
        65535,
    )
    web_tls_port: int = key(
        "webServicePortTls",
        CLOSED,
        "The HTTPS port of the admin API. 0 picks a free port, and -1 opens none.",
        CLOSED,
        65535,
    )
    tls_enabled: bool = key(
        "tlsEnabled",
        False,
        "If true, the broker refuses to start without a TLS port. It is the ports that turn TLS on.",
    )
    tls_certificate_path: str = key(
        "tlsCertificateFilePath", "", "The PEM file with the broker's certificate chain.", change=RELOAD
    )
    tls_key_path: str = key(
        "tlsKeyFilePath", "", "The PEM file with the broker's private key, which must have no password.", change=RELOAD
    )
    tls_trust_path: str = key(
        "tlsTrustCertsFilePath",
        "",
        "The PEM file with the certificate authorities that sign clients' certificates.",
        change=RELOAD,
    )
    tls_requires_certificate: bool = key(
        "tlsRequireTrustedClientCertOnConnect",
        False,
        "Whether the TLS ports refuse a client that has no trusted certificate.",
    )
    tls_refresh_s: float = key(
        "tlsCertRefreshCheckDurationSec",
        300.0,
        "How often the broker looks for changes to its certificates, token keys and password file. With 0, it reads "
        "them again only on SIGHUP.",
        change=RELOAD,
    )
    tls_protocols: str = key(
        "tlsProtocols",
        "",
        "The TLS versions that the broker accepts: `TLSv1.2`, `TLSv1.3` or both. The default is both.",
        change=RELOAD,
    )
    tls_ciphers: str = key(
        "tlsCiphers",
        "",
        "The cipher suites that the broker accepts, by their standard names. The default is Python's list.",
        change=RELOAD,
    )
    web_tls_protocols: str = key(
        "webServiceTlsProtocols",
        "",
        "The TLS versions that the HTTPS port accepts. The default is `tlsProtocols`.",
        change=RELOAD,
    )
    web_tls_ciphers: str = key(
        "webServiceTlsCiphers",
        "",
        "The cipher suites that the HTTPS port accepts. The default is `tlsCiphers`.",
        change=RELOAD,
    )
    web_hosts: str = key(
        "webServiceAllowedHosts",
        "",
        "Further host names by which browsers and other callers may address the HTTP port. `*` allows any name.",
    )

    max_connections: int = key(
        "brokerMaxConnections",
        10_000,
        "The most connections that the binary protocol accepts. It never accepts more than half of the process's "
        "limit on open files, and 0 means no other limit.",
    )
    max_connections_per_host: int = key(
        "brokerMaxConnectionsPerIp",
        0,
        "The most connections that the binary protocol accepts from one IP address. 0 means no limit.",
    )
    max_handshakes: int = key(
        "maxPendingHandshakes",
        1024,
        "The most connections of the binary protocol that have not logged in yet. Beyond it, the oldest is closed.",
        1,
    )
    max_idle_web_connections: int = key(
        "maxHttpServerConnections", 1024, "The most idle HTTP connections. Beyond it, the oldest is closed.", 1
    )
    web_idle_ms: int = key(
        "httpServerIdleTimeout",
        30_000,
        "How many milliseconds an HTTP connection may be idle, or may take to send the body of a request.",
        1,
    )

    authentication: bool = key(
        "authenticationEnabled", False, "Whether clients and callers of the admin API must prove who they are."
    )
    providers: str = key(
        "authenticationProviders",
        "",
        "The ways in which callers may log in: any of `token`, `tls` and `basic`, separated by commas. Pulsar's class "
        "names work too.",
    )
    anonymous_role: str = key(
        "anonymousUserRole", "", "The role of a caller that has no credentials. By default, such a caller is refused."
    )
    refresh_s: float = key(
        "authenticationRefreshCheckSeconds",
        60.0,
        "How long a connected client has to present new credentials, after its own have expired or been withdrawn.",
        0.01,
    )
    token_secret_key: str = key(
        "tokenSecretKey",
        "",
        "The secret keys that verify tokens, each written as `file:PATH`, `env:NAME` or `data:;base64,...`, and "
        "separated by commas. If PATH is a folder, each `*.key` file in it is a key.",
        secret=True,
        change=RELOAD,
    )
    token_public_key: str = key(
        "tokenPublicKey",
        "",
        "The public keys that verify tokens, in DER or PEM format. They are written as in `tokenSecretKey`.",
        change=RELOAD,
    )
    token_public_algorithm: PublicAlgorithm = key(
        "tokenPublicAlg",
        "RS256",
        "The kind of key in `tokenPublicKey`, such as `RS256` for RSA or `ES256` for EC. If there are several keys, "
        "at least one must be of this kind.",
        change=RELOAD,
    )
    token_role_claim: str = key(
        "tokenAuthClaim", "sub", "The claim of a token that holds the caller's role.", change=RELOAD
    )
    token_audience_claim: str = key(
        "tokenAudienceClaim",
        "",
        "The claim of a token that must contain `tokenAudience`. By default, audiences are not checked.",
        change=RELOAD,
    )
    token_audience: str = key(
        "tokenAudience",
        "",
        "The audience that a token must name in order to be accepted by this cluster.",
        change=RELOAD,
    )
    token_skew_s: float = key(
        "tokenAllowedClockSkewSeconds",
        0.0,
        "How long before its start and after its expiry a token is still accepted, to allow for clocks that differ.",
        high=10**9,
        change=RELOAD,
    )
    passwords: str = key(
        "basicAuthConf",
        "",
        "The htpasswd file for the `basic` provider, written as a path, `file:PATH`, `env:NAME` or `data:;base64,...`.",
        secret=True,
        change=RELOAD,
    )

    authorization: bool = key(
        "authorizationEnabled",
        False,
        "Whether the broker checks what each role may do. If false, every caller that it admits is a superuser.",
    )
    superusers: str = key("superUserRoles", "", "The roles that may do anything, separated by commas.", change=DYNAMIC)
    proxy_roles: str = key(
        "proxyRoles", "", "The roles with which Pulsar's proxies log in. Only these may act for a client."
    )
    authenticates_originals: bool = key(
        "authenticateOriginalAuthData",
        False,
        "Whether a proxy must forward each client's own credentials, for the broker to check.",
    )
    role_wildcards: bool = key(
        "authorizationAllowWildcardsMatching",
        False,
        "Whether the role in a grant may start or end with `*`, to match many roles.",
    )
    closed_metrics: bool = key(
        "authenticateMetricsEndpoint", True, "Whether only superusers may read `/metrics` while authentication is on."
    )

    client_plugin: str = key(
        "brokerClientAuthenticationPlugin",
        "",
        "How this broker logs in to other clusters: `token`, `tls` or `basic`. Pulsar's class names work too.",
        change=DYNAMIC,
    )
    client_parameters: str = key(
        "brokerClientAuthenticationParameters",
        "",
        "The credentials with which this broker logs in to other clusters, such as `file:PATH` of a token.",
        secret=True,
        change=DYNAMIC,
    )
    client_tls: bool = key(
        "brokerClientTlsEnabled",
        False,
        "Whether this broker calls other brokers and clusters on their TLS ports.",
        change=DYNAMIC,
    )
    client_trust_path: str = key(
        "brokerClientTrustCertsFilePath",
        "",
        "The PEM file with the authorities that sign other brokers' certificates. The default is "
        "`tlsTrustCertsFilePath`, or else the system's list.",
        change=RELOAD,
    )
    client_certificate_path: str = key(
        "brokerClientCertificateFilePath",
        "",
        "The PEM file with the certificate that this broker presents when it calls other brokers.",
        change=RELOAD,
    )
    client_key_path: str = key(
        "brokerClientKeyFilePath",
        "",
        "The PEM file with the private key for `brokerClientCertificateFilePath`.",
        change=RELOAD,
    )
    client_tls_protocols: str = key(
        "brokerClientTlsProtocols",
        "",
        "The TLS versions with which this broker calls other brokers, written as in `tlsProtocols`.",
        change=RELOAD,
    )
    client_tls_ciphers: str = key(
        "brokerClientTlsCiphers",
        "",
        "The cipher suites with which this broker calls other brokers, written as in `tlsCiphers`.",
        change=RELOAD,
    )
    verifies_hostnames: bool = key(
        "tlsHostnameVerificationEnabled",
        True,
        "Whether this broker checks that the certificate of a broker that it calls names that broker's host.",
        change=RELOAD,
    )
    tls_insecure: bool = key(
        "tlsAllowInsecureConnection",
        False,
        "Whether this broker accepts any certificate from a broker that it calls. It does not apply to clients' "
        "certificates.",
        change=RELOAD,
    )
    client_tls_obstacle: str = ""
    """What the loader found that would stop the start if `client_tls` were on. That can be turned on later."""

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
            and not (self.token_secret_key or self.token_public_key),
            f"brokerClientTlsEnabled cannot be true: {self.client_tls_obstacle}": self.client_tls
            and bool(self.client_tls_obstacle),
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
