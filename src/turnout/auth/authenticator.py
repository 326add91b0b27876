"""Turns the credentials of a connection or a request into a `Principal`."""

import base64
import ssl
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Final

from turnout.auth.principals import UNCHECKED, Principal
from turnout.config.security import SecuritySettings
from turnout.config.setting_field import listed
from turnout.errors import Unauthenticated

if TYPE_CHECKING:
    from turnout.auth.passwords import Passwords
    from turnout.auth.tokens import Tokens

Certificate = Mapping[str, Any] | None
"""A client's, as `ssl` gives it once it has verified the chain."""

NO_PROXY: Final = "Turnout does not serve clients through Pulsar's proxy, whose role they would all share"
_WANTED: Final = {"token": "a token", "tls": "a client certificate", "basic": "a user and password"}


class Authenticator:
    """Checks credentials by the methods that the settings turn on: Pulsar's `AuthenticationService` and its providers.

    It returns a principal or raises. While authentication is off, every caller is `UNCHECKED`.
    """

    def __init__(self, settings: SecuritySettings) -> None:
        self.methods = settings.methods
        """Empty while authentication is off."""
        self._anonymous_role = settings.anonymous_role
        self._proxy_roles = frozenset(listed(settings.proxy_roles) if settings.authorization else ())
        self._tokens: Tokens | None = None
        self._passwords: Passwords | None = None
        # Their libraries take longer to import than the rest of a broker takes to start.
        if "token" in self.methods:
            from turnout.auth import tokens

            self._tokens = tokens.Tokens(settings)
        if "basic" in self.methods:
            from turnout.auth import passwords

            self._passwords = passwords.Passwords(settings.passwords)

    async def identify(self, method: str, proof: bytes, certificate: Certificate) -> Principal:
        """Pulsar admits a proxy's role only on behalf of a client, and Turnout serves no client that way."""
        caller = await self._prove(method, proof, certificate)
        if caller.role in self._proxy_roles:
            raise Unauthenticated(f"the role is listed in proxyRoles, and {NO_PROXY}. Connect to the brokers directly")
        return caller

    async def _prove(self, method: str, proof: bytes, certificate: Certificate) -> Principal:
        """As in Pulsar, a method that is not on counts as none. Wrong credentials never fall back to anonymous."""
        if not self.methods:
            return UNCHECKED
        if method == "token" and self._tokens:
            return self._tokens.identify(proof.strip())  # Some clients send a file with its newline.
        if method == "basic" and self._passwords:
            return await self._passwords.identify(proof)
        if method == "tls" and method in self.methods:
            return _named_by(certificate)
        if self._anonymous_role:
            return Principal(self._anonymous_role)
        raise Unauthenticated(f"this broker needs {' or '.join(_WANTED[each] for each in sorted(self.methods))}")

    async def identify_request(self, authorization: str, certificate: Certificate) -> Principal:
        """The header outranks the certificate, which may only have opened the connection."""
        scheme, _, text = authorization.partition(" ")
        proof = text.strip().encode(errors="replace")
        if scheme.lower() == "bearer":
            return await self.identify("token", proof, None)
        if scheme.lower() == "basic":
            try:
                proof = base64.b64decode(proof)
            except ValueError:
                proof = b""
            return await self.identify("basic", proof, None)
        return await self.identify("tls" if certificate else "none", b"", certificate)


def _named_by(certificate: Certificate) -> Principal:
    if not certificate:
        raise Unauthenticated("the client showed no certificate. It must use a TLS port")
    names = [value for part in certificate.get("subject", ()) for key, value in part if key == "commonName"]
    if not (names and names[-1]):
        raise Unauthenticated("the client's certificate has no common name, which would be its role")
    return Principal(names[-1], "tls", ssl.cert_time_to_seconds(certificate["notAfter"]))
