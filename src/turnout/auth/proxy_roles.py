"""Who may speak for a client. Pulsar's proxy logs in with a role of its own, and names its client's role beside it."""

from typing import Final

from turnout.auth.principals import Principal
from turnout.config.security import SecuritySettings
from turnout.config.setting_field import listed
from turnout.errors import Unauthenticated

WEBSOCKET_PRINCIPAL: Final = "__websocket_dummy_original_principle"
"""What Pulsar's WebSocket service names in place of a client, since it serves all of them over one connection."""


class ProxyRoles:
    """The rules of Pulsar's `AuthorizationService.isValidOriginalPrincipal`.

    Only a role in `proxyRoles` may name a client, and it must. While authorization is off, every role has the same
    rights, so any may name another.
    """

    def __init__(self, settings: SecuritySettings) -> None:
        self._are_enforced = settings.authorization
        self._roles = frozenset(listed(settings.proxy_roles) if settings.authorization else ())

    def __contains__(self, role: str) -> bool:
        return role in self._roles

    def check_direct(self, peer: Principal) -> None:
        """For a caller that names no client."""
        if peer.role in self._roles:
            raise Unauthenticated(
                f"the role {peer.role[:100]!r} is listed in proxyRoles, so it must name a client. "
                "Turn authenticationEnabled on at the proxy, or log in with another role"
            )

    def check_proxy(self, peer: Principal) -> None:
        """For a caller that names a client, or says that it is a proxy."""
        if self._are_enforced and peer.role not in self._roles:
            raise Unauthenticated(
                f"the role {peer.role[:100]!r} may not speak for a client. If it is a proxy's, add it to proxyRoles"
            )
        if self._are_enforced and peer.method == "none":
            raise Unauthenticated("a proxy must log in. Take anonymousUserRole out of proxyRoles")

    def client_of(self, peer: Principal, role: str) -> Principal:
        """The client that `peer` names, on its word alone."""
        self.check_proxy(peer)
        if role in self._roles:
            raise Unauthenticated(
                f"the client's role {role[:100]!r} is listed in proxyRoles. Give the client a role of its own"
            )
        return Principal(role, proxy=peer)
