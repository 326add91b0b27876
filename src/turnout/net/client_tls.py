"""The client's end of TLS, from key stores as Java programs keep them: PEM or PKCS12, with or without a password."""

import logging
import ssl
import tempfile
import threading
from pathlib import Path
from typing import Final

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat, pkcs12

from turnout.config.store_access import KeyStore, TlsOptions
from turnout.errors import BadSettings
from turnout.net import tls
from turnout.runtime import clock, randomness

log = logging.getLogger(__name__)

_JAVA_MAGIC: Final = (b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce")
"""How JKS and JCEKS files begin. A name says nothing: `keytool` writes PKCS12 to a `.jks` file by default."""
_PEM_MARK: Final = b"-----BEGIN "


class ClientTls:
    """The TLS context for new connections to one service. Any thread may ask for it.

    It is always one that loaded whole: if changed files cannot be loaded, the former one stays.
    """

    def __init__(self, options: TlsOptions) -> None:
        self._options = options
        stores = filter(None, (options.key, options.trust))
        self._paths = [options.certificate_path, *(path for it in stores for path in (it.path, it.password_path))]
        self._lock = threading.Lock()
        self._stamps, self._checked_at = tls.stamps(*self._paths), clock.monotonic()
        self._context = _load(options)

    def context(self) -> ssl.SSLContext:
        """May read files."""
        with self._lock:
            if (refresh_s := self._options.refresh_s) is not None and clock.monotonic() - self._checked_at >= refresh_s:
                former, self._stamps, self._checked_at = self._stamps, tls.stamps(*self._paths), clock.monotonic()
                if self._stamps != former:
                    try:
                        self._context = _load(self._options)
                    except BadSettings as error:
                        log.warning("keeping the former certificates, since the changed ones cannot be used: %s", error)
            return self._context


def refusal_in(error: BaseException | None) -> str | None:
    """What a TLS error says of the server, if one of the two ends has turned the other down."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"has a certificate that is not trusted here: {error.verify_message.rstrip('.')}"
    if isinstance(error, ssl.SSLError) and "ALERT" in (reason := getattr(error, "reason", None) or ""):
        alert = reason.partition("ALERT_")[2].replace("_", " ").lower()
        if alert == "protocol version":
            return "speaks none of the TLS versions that are enabled here"
        return f"refused the TLS handshake ({alert}). Check the client certificate, and that the server trusts it"
    return None


def _load(options: TlsOptions) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = options.verifies_hostnames
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Java trusts whatever is in the store, root or not.
    tls.restrict(context, options.protocols, options.ciphers)
    if not options.trust:
        context.load_default_certs()
    elif store := _if_pkcs12(options.trust):
        tls.load_authorities(context, _certificates(store).decode(), options.trust.path)
    else:
        tls.load_authorities(context, tls.read_pem(options.trust.path), options.trust.path)
    if options.key and (store := _if_pkcs12(options.key)):
        _load_pkcs12_identity(context, store, options.key.path)
    elif options.key:
        certificate_path = options.certificate_path or options.key.path
        tls.load_identity(context, certificate_path, options.key.path, _password(options.key))
    return context


def _if_pkcs12(store: KeyStore) -> pkcs12.PKCS12KeyAndCertificates | None:
    """None for PEM."""
    data = _read(store.path)
    if data.startswith(_JAVA_MAGIC):
        raise BadSettings(
            f"{store.path} is in the JKS format, which Turnout does not read. Convert it with "
            f"`keytool -importkeystore -srckeystore {store.path} -destkeystore NEW.p12 -deststoretype PKCS12`"
        )
    if _PEM_MARK in data:
        return None
    try:
        return pkcs12.load_pkcs12(data, _password(store) or None)
    except (ValueError, UnsupportedAlgorithm):
        raise BadSettings(f"{store.path} is neither PEM nor PKCS12, or its password is wrong") from None


def _certificates(store: pkcs12.PKCS12KeyAndCertificates) -> bytes:
    chain = filter(None, (store.cert, *store.additional_certs))
    return b"".join(each.certificate.public_bytes(Encoding.PEM) for each in chain)


def _load_pkcs12_identity(context: ssl.SSLContext, store: pkcs12.PKCS12KeyAndCertificates, path: str) -> None:
    """Python loads a key only from a PEM file. This one is encrypted, with a password that is only ever in memory."""
    if not (store.key and store.cert):
        raise BadSettings(f"{path} holds no key with its certificate")
    password = randomness.random_hex(32).encode()
    key = store.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(password))
    try:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(_certificates(store) + key)
            context.load_cert_chain(file.name, password=password)
    except OSError as error:
        raise BadSettings(f"cannot load the key in {path}: {error}") from None


def _password(store: KeyStore) -> bytes:
    return _read(store.password_path).rstrip(b"\r\n") if store.password_path else store.password.encode()


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise BadSettings(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
