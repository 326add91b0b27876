"""Works out the `ServerAccess` to a store from the settings, and from the properties and JAAS files that they name."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Final

from turnout.config import jaas_file, properties_file
from turnout.config.settings import Settings
from turnout.config.store_access import KeyStore, Login, ServerAccess, TlsOptions
from turnout.config.store_security import JAAS_FILE, JAVAS_TRUST_STORE, ZOOKEEPER_PREFIX, StoreSecuritySettings
from turnout.errors import BadSettings

_SECURE: Final = "zookeeper.client.secure"
_SSL: Final = "zookeeper.ssl."
_SASL: Final = "zookeeper.sasl.client"
_SASL_SECTION: Final = "zookeeper.sasl.clientconfig"
_FIPS: Final = "zookeeper.fips-mode"

_KEPT: Final = {_SECURE, _SASL, _SASL_SECTION, _FIPS, JAAS_FILE, "zookeeper.clientCnxnSocket"}
_KEPT_WITH_TLS: Final = {
    *(
        f"{_SSL}{it}Store.{part}"
        for it in ("key", "trust")
        for part in ("location", "password", "passwordPath", "type")
    ),
    *(f"{_SSL}{name}" for name in ("hostnameVerification", "enabledProtocols", "ciphersuites", "crl", "ocsp")),
    *(f"{JAVAS_TRUST_STORE}{part}" for part in ("", "Password", "Type")),
    "zookeeper.client.certReload",
}


def config_path_of(settings: Settings, url: str) -> str:
    """The properties file for the metadata store or the configuration store, whichever has this URL."""
    is_configuration = url == settings.configuration_url != settings.metadata_url
    return (is_configuration and settings.configuration_config_path) or settings.metadata_config_path


def zookeeper_properties(
    settings: StoreSecuritySettings, config_path: str, own: Iterable[tuple[str, str]] = ()
) -> dict[str, str]:
    """As in Java, the file outranks the JVM's properties. An empty value counts as none, but cannot turn TLS off."""
    lines = properties_file.parse(_read(config_path)) if config_path else ()
    in_file = {line.key: properties_file.unescaped(line.value) for line in lines}
    given = [*settings.java_properties, *in_file.items(), *own]
    if (secure := [value for name, value in given if name == _SECURE]) and any(secure) and not secure[-1]:
        raise BadSettings(f"{_SECURE} is set in one place and empty in another. Say true or false")
    return {name: value for name, value in dict(given).items() if value}


def without_effect(properties: Mapping[str, str]) -> list[str]:
    kept = _KEPT | _KEPT_WITH_TLS if _switch(properties, _SECURE, False) else _KEPT
    return [name for name in properties if name not in kept and name.startswith(ZOOKEEPER_PREFIX)]


def zookeeper_access(properties: Mapping[str, str]) -> ServerAccess:
    login = None
    if _switch(properties, _SASL, True):
        # Java goes on without a login if there is none under the usual name, which is how a shared JAAS file is used.
        login = _login(properties, properties.get(_SASL_SECTION, "Client"), is_optional=_SASL_SECTION not in properties)
    if login and _switch(properties, _FIPS, False):
        raise BadSettings(
            f"{_FIPS}=true forbids the DIGEST-MD5 login in {properties[JAAS_FILE]}. Remove one of the two"
        )
    return ServerAccess(_zookeeper_tls(properties) if _switch(properties, _SECURE, False) else None, login)


def bookie_access(settings: StoreSecuritySettings) -> ServerAccess:
    tls, login = None, None
    if settings.has_bookie_tls:
        key = KeyStore(settings.bookie_key_path, settings.bookie_key_password_path)
        tls = TlsOptions(
            trust=KeyStore(settings.bookie_trust_path, settings.bookie_trust_password_path),
            key=key if settings.bookie_mutual_tls else None,
            certificate_path=settings.bookie_certificate_path if settings.bookie_key_type == "PEM" else "",
            verifies_hostnames=settings.bookie_verifies_hostnames,
            protocols=settings.bookie_tls_protocols,
            ciphers=settings.bookie_tls_ciphers,
            refresh_s=settings.bookie_tls_refresh_s or None,
        )
    if settings.bookie_plugin:
        section = settings.bookie_jaas_section or settings.bookie_parameter or "BookKeeper"
        login = _login(dict(settings.java_properties), section, is_optional=False)
    return ServerAccess(tls, login)


def _zookeeper_tls(properties: Mapping[str, str]) -> TlsOptions:
    def store(kind: str) -> KeyStore | None:
        path, password_path, password = (
            properties.get(f"{_SSL}{kind}.{part}", "") for part in ("location", "passwordPath", "password")
        )
        return KeyStore(path, password_path, password) if path else None

    for name in (f"{_SSL}crl", f"{_SSL}ocsp"):
        if _switch(properties, name, False):
            raise BadSettings(f"{name} is true, but Turnout does not check whether a certificate was revoked")
    if (supplier := f"{_SSL}context.supplier.class") in properties:
        raise BadSettings(f"{supplier} is set, but Turnout loads no Java class. Name a key store and a trust store")
    trust = store("trustStore")
    if not trust and JAVAS_TRUST_STORE in properties:
        trust = KeyStore(properties[JAVAS_TRUST_STORE], password=properties.get(f"{JAVAS_TRUST_STORE}Password", ""))
    return TlsOptions(
        trust=trust,
        key=store("keyStore"),
        verifies_hostnames=_switch(properties, f"{_SSL}hostnameVerification", True),
        protocols=properties.get(f"{_SSL}enabledProtocols", ""),
        ciphers=properties.get(f"{_SSL}ciphersuites", ""),
    )


def _login(properties: Mapping[str, str], section: str, *, is_optional: bool) -> Login | None:
    # Java takes a URL too, and a second equals sign to mean "this file alone".
    path = properties.get(JAAS_FILE, "").removeprefix("=").removeprefix("file:")
    modules = jaas_file.parse(_read(path).decode(errors="replace"), path).get(section) if path else None
    if not modules:
        if is_optional:
            return None
        fault = f"{path} has none" if path else f"no JAAS file is given. Set {JAAS_FILE}"
        raise BadSettings(f"a SASL login is expected in the JAAS section {section!r}, but {fault}")
    where = f"the section {section!r} of {path}"
    if any("Krb5" in module.class_name for module in modules):
        raise BadSettings(f"{where} is for Kerberos, which Turnout does not support. Use DIGEST-MD5 or a certificate")
    for _, options in modules:
        if "username" in options and "password" in options:
            return Login(options["username"], options["password"])
    raise BadSettings(f"{where} has no username and password, which a DIGEST-MD5 login needs")


def _switch(properties: Mapping[str, str], name: str, default: bool) -> bool:
    """Java takes any other word for false, which would turn TLS off in silence."""
    if (value := properties.get(name, str(default)).lower()) not in ("true", "false"):
        raise BadSettings(f"{name} must be true or false, not {value!r}")
    return value == "true"


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise BadSettings(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
