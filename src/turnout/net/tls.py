"""TLS for both ends: versions, cipher suites and PEM files, with errors that name the file.

The server's certificates can be replaced on disk while the broker runs, and `server.reload` then loads them.
"""

import os
import re
import ssl
from typing import Final, NoReturn

from turnout.config.security import SecuritySettings
from turnout.config.setting_field import listed
from turnout.errors import BadSettings

_VERSIONS: Final = {"TLSv1.2": ssl.TLSVersion.TLSv1_2, "TLSv1.3": ssl.TLSVersion.TLSv1_3}
_RETIRED_VERSIONS: Final = ("TLSv1", "TLSv1.1")


def restrict(context: ssl.SSLContext, protocols: str, ciphers: str) -> None:
    """Takes both lists as Java writes them. OpenSSL's three TLS 1.3 suites are on or off together."""
    names = [name for name in listed(protocols) if name not in _RETIRED_VERSIONS] if protocols else list(_VERSIONS)
    if not names or set(names) - set(_VERSIONS):
        raise BadSettings(f"cannot speak the TLS protocols {protocols!r}: choose TLSv1.2, TLSv1.3 or both")
    if suites := listed(ciphers):
        known = {suite["name"]: suite["protocol"] == "TLSv1.3" for suite in context.get_ciphers()}
        chosen = [name for name in map(_openssl_name, suites) if name in known]
        names = [name for name in names if any(known[suite] == (name == "TLSv1.3") for suite in chosen)]
        if not names:
            raise BadSettings(f"none of the TLS cipher suites {ciphers!r} is both safe and fit for the protocols")
        if older := [name for name in chosen if not known[name]]:
            context.set_ciphers(":".join(older))
    context.minimum_version, context.maximum_version = _VERSIONS[min(names)], _VERSIONS[max(names)]


def _openssl_name(standard: str) -> str:
    if "_WITH_" not in standard:
        return standard
    name = re.sub(r"^TLS_|_WITH|_CBC|(?<=AES)_|(?<=POLY1305)_SHA256", "", standard)
    return name.replace("_", "-")


def load_identity(context: ssl.SSLContext, certificate_path: str, key_path: str, password: bytes = b"") -> None:
    def refuse_to_prompt() -> NoReturn:
        raise BadSettings(f"the key in {key_path} has a password. Store it without one, readable only by its user")

    read_pem(certificate_path), read_pem(key_path)  # OpenSSL would not say which is missing.
    try:
        context.load_cert_chain(certificate_path, key_path, password or refuse_to_prompt)
    except OSError as error:
        fault = "do not belong together" if "MISMATCH" in str(error) else f"are not a PEM certificate and key: {error}"
        if password and "MISMATCH" not in str(error):
            fault = "are not a PEM certificate and key, or the key's password is wrong"
        raise BadSettings(f"{certificate_path} and {key_path} {fault}") from None


def load_authorities(context: ssl.SSLContext, pem: str, source: str) -> None:
    try:
        context.load_verify_locations(cadata=pem)
    except (OSError, ValueError):
        raise BadSettings(f"{source} holds no PEM certificate") from None


def read_pem(path: str) -> str:
    try:
        with open(path, encoding="ascii", errors="ignore") as file:
            return file.read(2**24)
    except (OSError, ValueError) as error:
        raise BadSettings(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def stamps(*paths: str) -> tuple[tuple[int, int, int] | None, ...]:
    """Changes when any of the files does."""

    def stamp(path: str) -> tuple[int, int, int] | None:
        try:
            found = os.stat(path)
        except (OSError, ValueError):
            return None
        return found.st_ino, found.st_mtime_ns, found.st_size

    return tuple(map(stamp, paths))


class ServerTls:
    """The TLS context of one listening port.

    `context` is always one that loaded whole: if changed files cannot be loaded, the former one stays. A connection
    keeps the context that it was accepted with.
    """

    def __init__(self, settings: SecuritySettings, *, is_web: bool) -> None:
        self._is_web = is_web
        self.stamps = stamps(*self.paths(settings))
        """Of the files, when they were last read."""
        self.context = self.load(settings)

    @staticmethod
    def paths(settings: SecuritySettings) -> tuple[str, ...]:
        return settings.tls_certificate_path, settings.tls_key_path, settings.tls_trust_path

    def load(self, settings: SecuritySettings) -> ssl.SSLContext:
        """Makes a context for this port, and changes nothing."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        protocols, ciphers = (settings.web_tls_protocols, settings.web_tls_ciphers) if self._is_web else ("", "")
        restrict(context, protocols or settings.tls_protocols, ciphers or settings.tls_ciphers)
        load_identity(context, settings.tls_certificate_path, settings.tls_key_path)
        # A resumed session would skip the check of a certificate that has expired or lost its authority since.
        context.options |= ssl.OP_NO_TICKET | ssl.OP_NO_RENEGOTIATION
        context.num_tickets = 0
        if settings.tls_requires_certificate or "tls" in settings.methods:
            load_authorities(context, read_pem(settings.tls_trust_path), settings.tls_trust_path)
            context.verify_mode = ssl.CERT_REQUIRED if settings.tls_requires_certificate else ssl.CERT_OPTIONAL
        return context
