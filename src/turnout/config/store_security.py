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
        "metadataStoreConfigPath", "", "A file of `zookeeper.*` properties, for TLS and SASL to the metadata store."
    )
    configuration_config_path: str = key(
        "configurationStoreConfigPath", "", "The same for the configuration store. Default: the metadata store's."
    )
    bookie_mutual_tls: bool = key(
        "bookkeeperTLSClientAuthentication", False, "Whether bookies are reached over TLS, with a client certificate."
    )
    bookie_certificate_path: str = key("bookkeeperTLSCertificateFilePath", "", "That certificate's chain, as PEM.")
    bookie_key_path: str = key("bookkeeperTLSKeyFilePath", "", "Its key as PEM, or both as a PKCS12 store.")
    bookie_key_type: KeyStoreType = key("bookkeeperTLSKeyFileType", "PEM", "Or `PKCS12`.")
    bookie_key_password_path: str = key("bookkeeperTLSKeyStorePasswordPath", "", "A file with the key's password.")
    bookie_trust_path: str = key("bookkeeperTLSTrustCertsFilePath", "", "The authorities that sign the bookies.")
    bookie_trust_type: KeyStoreType = key("bookkeeperTLSTrustCertTypes", "PEM", "Or `PKCS12`.")
    bookie_trust_password_path: str = key("bookkeeperTLSTrustStorePasswordPath", "", "A file with its password.")
    bookie_tls_refresh_s: float = key(
        "bookkeeperTlsCertFilesRefreshDurationSeconds", 300.0, "How often changed files are read again; 0 for never."
    )
    bookie_tls_provider: str = key(
        "bookkeeper_tlsProviderFactoryClass",
        "",
        "BookKeeper's `TLSContextFactory`, for TLS with no client certificate.",
    )
    bookie_verifies_hostnames: bool = key(
        "bookkeeper_tlsHostnameVerificationEnabled", False, "Whether a bookie's certificate must name its host."
    )
    bookie_tls_protocols: str = key("bookkeeper_tlsEnabledProtocols", "", "As `tlsProtocols`, towards bookies.")
    bookie_tls_ciphers: str = key("bookkeeper_tlsEnabledCipherSuites", "", "As `tlsCiphers`, towards bookies.")
    bookie_plugin: str = key(
        "bookkeeperClientAuthenticationPlugin", "", "BookKeeper's `SASLClientProviderFactory`, to log in to bookies."
    )
    bookie_parameter_name: str = key(
        "bookkeeperClientAuthenticationParametersName", "", "`saslJaasClientSectionName`, the plugin's one parameter."
    )
    bookie_parameter: str = key("bookkeeperClientAuthenticationParameters", "", "Its value.", secret=True)
    bookie_jaas_section: str = key(
        "bookkeeper_saslJaasClientSectionName", "", "The JAAS section with that login. Default: `BookKeeper`."
    )
    creator_only_ledgers: bool = key(
        "bookkeeper_zkEnableSecurity", False, "Whether ledgers' nodes in ZooKeeper are closed to other identities."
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
