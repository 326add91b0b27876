"""Turns the credentials of a connection or a request into a `Principal`."""

import base64
import ssl
from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Final, NamedTuple, Self

from turnout.auth.principals import UNCHECKED, Principal
from turnout.auth.proxy_roles import WEBSOCKET_PRINCIPAL, ProxyRoles
from turnout.config.security import SecuritySettings
from turnout.errors import Unauthenticated

if TYPE_CHECKING:
    from turnout.auth.passwords import Passwords
    from turnout.auth.tokens import Tokens

Certificate = Mapping[str, Any] | None
"""A client's, as `ssl` gives it once it has verified the chain."""

_WANTED: Final = {"token": "a token", "tls": "a client certificate", "basic": "a user and password"}


class ProxyClaim(NamedTuple):
    """What a proxy says of its client when it connects. Any part may be empty."""

    role: str
    method: str
    proof: bytes
    proxy_version: str


class LoginKeys(NamedTuple):
    """The token keys and the passwords, as they were read at one time. Each is None while its method is off."""

    tokens: "Tokens | None"
    passwords: "Passwords | None"

    @classmethod
    def read(cls, settings: SecuritySettings) -> Self:
        keys = cls(None, None)
        # Their libraries take longer to import than the rest of a broker takes to start.
        if "token" in settings.methods:
            from turnout.auth import tokens

            keys = keys._replace(tokens=tokens.Tokens(settings))
        if "basic" in settings.methods:
            from turnout.auth import passwords

            keys = keys._replace(passwords=passwords.Passwords(settings.passwords))
        return keys

    def has(self, key_id: str) -> bool:
        return any(method and key_id in method.ids for method in self)


class Authenticator:
    """Checks credentials by the methods that the settings turn on: Pulsar's `AuthenticationService` and its providers.

    It returns a principal or raises. While authentication is off, every caller is `UNCHECKED`.
    """

    def __init__(self, settings: SecuritySettings) -> None:
        self.methods = settings.methods
        """Empty while authentication is off."""
        self._anonymous_role = settings.anonymous_role
        self._proxy_roles = ProxyRoles(settings)
        self._authenticates_originals = settings.authenticates_originals
        self.keys = LoginKeys.read(settings)
        self.on_withdrawal: list[Callable[[], None]] = []
        """Called when a token key or a password has stopped being valid."""

    def use(self, keys: LoginKeys) -> None:
        before = self.keys
        if before.passwords and keys.passwords and before.passwords.ids == keys.passwords.ids:
            keys = keys._replace(passwords=before.passwords)  # It remembers the logins that have passed.
        self.keys = keys
        if not all(map(keys.has, (each for method in before if method for each in method.ids))):
            for listener in self.on_withdrawal:
                listener()

    def has_withdrawn(self, caller: Principal) -> bool:
        """Whether the token key or the password with which the caller was admitted is no longer valid."""
        return bool(caller.checked_with) and not self.keys.has(caller.checked_with)

    async def identify(self, method: str, proof: bytes, certificate: Certificate) -> Principal:
        """For a caller that speaks for itself."""
        caller = await self._prove(method, proof, certificate)
        self._proxy_roles.check_direct(caller)
        return caller

    async def identify_proxied(
        self, method: str, proof: bytes, certificate: Certificate, claim: ProxyClaim
    ) -> Principal:
        """For a connection that names a client, or says that it is a proxy's. The credentials are the proxy's."""
        peer = await self._prove(method, proof, certificate)
        # A proxy gives its version and the WebSocket service does not, so no proxy's client can pass for the service.
        if claim.role == WEBSOCKET_PRINCIPAL and not claim.proxy_version:
            if self._authenticates_originals and peer.role in self._proxy_roles:
                raise Unauthenticated(
                    "authenticateOriginalAuthData is on, and the WebSocket service forwards no credentials. "
                    "Run it with a role that is not in proxyRoles"
                )
            return peer
        if not claim.role:
            self._proxy_roles.check_proxy(peer)
            self._proxy_roles.check_direct(peer)
            return peer
        client = self._proxy_roles.client_of(peer, claim.role)
        return replace(await self._prove_forwarded(claim), proxy=peer) if self._authenticates_originals else client

    async def identify_again(self, caller: Principal, proof: bytes, certificate: Certificate) -> Principal:
        """For new credentials on an open connection. Through a proxy, they are the client's."""
        renewed = await self._prove(caller.method, proof, certificate)
        if renewed.role != caller.role:
            raise Unauthenticated("the new credentials are those of another role")
        return replace(renewed, proxy=caller.proxy)

    async def identify_request(self, authorization: str, certificate: Certificate, originals: Set[str]) -> Principal:
        """`originals` are the values of `X-Original-Principal`.

        Pulsar's proxy passes on its client's `Authorization` header, and so the caller often names itself. It also
        passes on an `X-Original-Principal` that the client has made up, ahead of its own.
        """
        if not self.methods:
            return UNCHECKED
        if len(originals) > 1:
            raise Unauthenticated("X-Original-Principal names more than one role. Only a proxy may set that header")
        peer = await self._prove_request(authorization, certificate)
        if (original := next(iter(originals), "")) not in ("", peer.role):
            return self._proxy_roles.client_of(peer, original)
        self._proxy_roles.check_direct(peer)
        return peer

    async def _prove_forwarded(self, claim: ProxyClaim) -> Principal:
        if not claim.method:
            raise Unauthenticated(
                "authenticateOriginalAuthData is on, and the proxy forwarded no credentials. "
                "Set forwardAuthorizationCredentials=true at the proxy"
            )
        if claim.method == "tls":
            raise Unauthenticated(
                "a proxy cannot forward a client's certificate. "
                "Give the client a token, or set authenticateOriginalAuthData=false"
            )
        client = await self._prove(claim.method, claim.proof, None)
        if client.role != claim.role:
            raise Unauthenticated(
                f"the proxy names the role {claim.role[:100]!r}, but the forwarded credentials are another role's. "
                "Give the proxy and the brokers the same settings for authentication"
            )
        return client

    async def _prove(self, method: str, proof: bytes, certificate: Certificate) -> Principal:
        """As in Pulsar, a method that is not on counts as none. Wrong credentials never fall back to anonymous."""
        if not self.methods:
            return UNCHECKED
        if method == "token" and self.keys.tokens:
            return self.keys.tokens.identify(proof.strip())  # Some clients send a file with its newline.
        if method == "basic" and self.keys.passwords:
            return await self.keys.passwords.identify(proof)
        if method == "tls" and method in self.methods:
            return _named_by(certificate)
        if self._anonymous_role:
            return Principal(self._anonymous_role)
        raise Unauthenticated(f"this broker needs {' or '.join(_WANTED[each] for each in sorted(self.methods))}")

    async def _prove_request(self, authorization: str, certificate: Certificate) -> Principal:
        """The header outranks the certificate, which may only have opened the connection."""
        scheme, _, text = authorization.partition(" ")
        proof = text.strip().encode(errors="replace")
        if scheme.lower() == "bearer":
            return await self._prove("token", proof, None)
        if scheme.lower() == "basic":
            try:
                proof = base64.b64decode(proof)
            except ValueError:
                proof = b""
            return await self._prove("basic", proof, None)
        return await self._prove("tls" if certificate else "none", b"", certificate)


def _named_by(certificate: Certificate) -> Principal:
    if not certificate:
        raise Unauthenticated("the client showed no certificate. It must use a TLS port")
    names = [value for part in certificate.get("subject", ()) for key, value in part if key == "commonName"]
    if not (names and names[-1]):
        raise Unauthenticated("the client's certificate has no common name, which would be its role")
    return Principal(names[-1], "tls", ssl.cert_time_to_seconds(certificate["notAfter"]))
