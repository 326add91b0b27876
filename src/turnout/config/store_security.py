"""The settings for TLS and authentication towards ZooKeeper and bookies."""

import dataclasses
from dataclasses import dataclass
from typing import Final, Literal

from turnout.config.setting_field import key
from turnout.errors import BadSettings

KeyStoreType = Literal["PEM", "PKCS12", "JKS"]

BOOKIE_CLUSTER_PREFIX: Final = "bookieCluster."
ZOOKEEPER_PREFIX: Final = "zookeeper."
JAAS_FILE: Final = "java.security.auth.login.config"
JAVAS_TRUST_STORE: Final = "javax.net.ssl.trustStore"
JAAS_SECTION_PARAMETER: Final = "saslJaasClientSectionName"

_TLS_PROVIDER: Final = "org.apache.bookkeeper.tls.TLSContextFactory"
_SASL_PLUGIN: Final = "org.apache.bookkeeper.sasl.SASLClientProviderFactory"

BOOKKEEPER_SPELLINGS: Final = {
    "bookkeeper_clientAuthProviderFactoryClass": "bookkeeperClientAuthenticationPlugin",
    "bookkeeper_tlsCertificatePath": "bookkeeperTLSCertificateFilePath",
    "bookkeeper_tlsCertFilesRefreshDurationSeconds": "bookkeeperTlsCertFilesRefreshDurationSeconds",
    **{
        f"bookkeeper_{prefix}{name}": ours
        for prefix in ("client", "tls")
        for name, ours in (
            ("KeyStore", "bookkeeperTLSKeyFilePath"),
            ("KeyStoreType", "bookkeeperTLSKeyFileType"),
            ("KeyStorePasswordPath", "bookkeeperTLSKeyStorePasswordPath"),
            ("TrustStore", "bookkeeperTLSTrustCertsFilePath"),
            ("TrustStoreType", "bookkeeperTLSTrustCertTypes"),
            ("TrustStorePasswordPath", "bookkeeperTLSTrustStorePasswordPath"),
        )
    },
}
"""Pulsar hands a key with this prefix to BookKeeper's client, where it outranks Pulsar's own key for the same thing."""


def is_java_property(name: str) -> bool:
    """Whether it is one of the JVM's properties that say how to reach the stores."""
    return name == JAAS_FILE or name.startswith((ZOOKEEPER_PREFIX, JAVAS_TRUST_STORE))


@dataclass(frozen=True, kw_only=True)
class StoreSecuritySettings:
    """The part of `Settings` for reaching ZooKeeper and bookies. A storage cluster can have one of its own.

    It names files and does not read them. `store_credentials` does that, when a store is opened.
    """

    metadata_config_path: str = key(
        "metadataStoreConfigPath",
        "",
        "A file of `zookeeper.*` properties, which set up TLS and the login to the metadata store.",
    )
    configuration_config_path: str = key(
        "configurationStoreConfigPath",
        "",
        "A file of `zookeeper.*` properties for a separate configuration store. The default is "
        "`metadataStoreConfigPath`.",
    )
    bookie_mutual_tls: bool = key(
        "bookkeeperTLSClientAuthentication",
        False,
        "Whether the broker connects to bookies over TLS and presents a client certificate.",
    )
    bookie_certificate_path: str = key(
        "bookkeeperTLSCertificateFilePath",
        "",
        "The PEM file with the certificate chain that the broker presents to bookies.",
    )
    bookie_key_path: str = key(
        "bookkeeperTLSKeyFilePath",
        "",
        "The PEM file with the key of that certificate, or a PKCS12 file with both the key and the certificate.",
    )
    bookie_key_type: KeyStoreType = key(
        "bookkeeperTLSKeyFileType", "PEM", "The format of `bookkeeperTLSKeyFilePath`, which is `PEM` or `PKCS12`."
    )
    bookie_key_password_path: str = key(
        "bookkeeperTLSKeyStorePasswordPath", "", "A file that holds the password of `bookkeeperTLSKeyFilePath`."
    )
    bookie_trust_path: str = key(
        "bookkeeperTLSTrustCertsFilePath",
        "",
        "The file with the certificate authorities that sign the bookies' certificates.",
    )
    bookie_trust_type: KeyStoreType = key(
        "bookkeeperTLSTrustCertTypes",
        "PEM",
        "The format of `bookkeeperTLSTrustCertsFilePath`, which is `PEM` or `PKCS12`.",
    )
    bookie_trust_password_path: str = key(
        "bookkeeperTLSTrustStorePasswordPath",
        "",
        "A file that holds the password of `bookkeeperTLSTrustCertsFilePath`.",
    )
    bookie_tls_refresh_s: float = key(
        "bookkeeperTlsCertFilesRefreshDurationSeconds",
        300.0,
        "How often the broker looks for changes to the certificates and keys that it uses with bookies. 0 means never.",
    )
    bookie_tls_provider: str = key(
        "bookkeeper_tlsProviderFactoryClass",
        "",
        "Set it to `org.apache.bookkeeper.tls.TLSContextFactory` to connect to bookies over TLS without a client "
        "certificate.",
    )
    bookie_verifies_hostnames: bool = key(
        "bookkeeper_tlsHostnameVerificationEnabled",
        False,
        "Whether a bookie's certificate must name the bookie's host.",
    )
    bookie_tls_protocols: str = key(
        "bookkeeper_tlsEnabledProtocols",
        "",
        "The TLS versions with which the broker connects to bookies, written as in `tlsProtocols`.",
    )
    bookie_tls_ciphers: str = key(
        "bookkeeper_tlsEnabledCipherSuites",
        "",
        "The cipher suites with which the broker connects to bookies, written as in `tlsCiphers`.",
    )
    bookie_plugin: str = key(
        "bookkeeperClientAuthenticationPlugin",
        "",
        "Set it to `org.apache.bookkeeper.sasl.SASLClientProviderFactory` to log in to bookies with a user and "
        "password from a JAAS file.",
    )
    bookie_parameter_name: str = key(
        "bookkeeperClientAuthenticationParametersName",
        "",
        "The name of a parameter for that plugin. The only one is `saslJaasClientSectionName`.",
    )
    bookie_parameter: str = key(
        "bookkeeperClientAuthenticationParameters",
        "",
        "The value of that parameter, which is the name of a section in the JAAS file.",
        secret=True,
    )
    bookie_jaas_section: str = key(
        "bookkeeper_saslJaasClientSectionName",
        "",
        "The section of the JAAS file that holds the login for bookies. The default is `BookKeeper`.",
    )
    creator_only_ledgers: bool = key(
        "bookkeeper_zkEnableSecurity",
        False,
        "Whether only the ZooKeeper identity that created a ledger's node may read and change it.",
    )
    java_properties: tuple[tuple[str, str], ...] = dataclasses.field(default=(), repr=False)
    """Those for which `is_java_property` holds. They may hold passwords."""

    @property
    def has_bookie_tls(self) -> bool:
        return self.bookie_mutual_tls or bool(self.bookie_tls_provider)

    @property
    def idle_bookie_keys(self) -> list[str]:
        """Those that are set, but belong to something that is off."""
        idle: list[str] = []
        if not self.bookie_mutual_tls:
            idle += ("certificate_path", "key_path", "key_type", "key_password_path")
        if not self.has_bookie_tls:
            idle += ("trust_path", "trust_type", "trust_password_path", "verifies_hostnames")
            idle += ("tls_refresh_s", "tls_protocols", "tls_ciphers")
        if not self.bookie_plugin:
            idle += ("parameter_name", "parameter", "jaas_section")
        return [
            field.metadata["key"]
            for field in dataclasses.fields(StoreSecuritySettings)
            if field.name.removeprefix("bookie_") in idle and getattr(self, field.name) != field.default
        ]

    def check_store_security(self) -> None:
        is_pem = self.bookie_key_type == "PEM"
        faults = {
            "TLS towards bookies needs bookkeeperTLSTrustCertsFilePath": self.has_bookie_tls
            and not self.bookie_trust_path,
            "bookkeeperTLSClientAuthentication needs bookkeeperTLSKeyFilePath": self.bookie_mutual_tls
            and not self.bookie_key_path,
            "a PEM key for bookies needs bookkeeperTLSCertificateFilePath": self.bookie_mutual_tls
            and is_pem
            and not self.bookie_certificate_path,
            f"Turnout loads no Java class, so bookkeeper_tlsProviderFactoryClass can only be {_TLS_PROVIDER}": (
                self.bookie_tls_provider not in ("", _TLS_PROVIDER)
            ),
            f"Turnout loads no Java class, so bookkeeperClientAuthenticationPlugin can only be {_SASL_PLUGIN}": (
                self.bookie_plugin not in ("", _SASL_PLUGIN)
            ),
            f"bookkeeperClientAuthenticationParametersName must be {JAAS_SECTION_PARAMETER}, the plugin's only one": (
                self.bookie_plugin and self.bookie_parameter and self.bookie_parameter_name != JAAS_SECTION_PARAMETER
            ),
        }
        for fault, applies in faults.items():
            if applies:
                raise BadSettings(fault)


@dataclass(frozen=True)
class BookieClusterSettings:
    """The keys below `bookieCluster.LABEL.`, for one storage cluster. What they leave out is as for the broker."""

    label: str
    uri: str
    security: StoreSecuritySettings
    config_path: str
    """Its own `metadataStoreConfigPath`, if it has one."""
    java_properties: tuple[tuple[str, str], ...] = dataclasses.field(repr=False)
    """Its own, which outrank any file."""
