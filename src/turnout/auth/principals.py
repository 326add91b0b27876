"""The terms of authorization: who a caller is, and which permission a request needs.

The two functions at the end write and check the `Authorization` header with which a broker shows a shared secret.
"""

import hmac
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Final, NamedTuple, Self

from turnout.protocol.names import NamespaceName, TopicName


@dataclass(frozen=True)
class Principal:
    """A caller whose credentials have been checked. It stays valid until `expires_at_s`, if that is set."""

    role: str
    method: str = "none"
    """How it proved that: `token`, `tls`, `basic`, or `none` if it is anonymous or only its proxy has checked."""
    expires_at_s: float | None = None
    proxy: "Principal | None" = None
    """The proxy that it came through."""
    checked_with: str = field(default="", repr=False, compare=False)
    """The id of the token key or the password that proved it. It is valid only for as long as the broker has that."""

    @property
    def roles(self) -> tuple[str, ...]:
        """It may do only what all of these may."""
        return (self.role, self.proxy.role) if self.proxy else (self.role,)


UNCHECKED: Final = Principal("")
"""Everyone, while authentication is off."""


class Access(Enum):
    """A superuser has all but `BROKER`, and a tenant's admin all from `CLIENT` to `TENANT_ADMIN` in that tenant."""

    ANYONE = auto()
    CLIENT = auto()
    """Whoever may produce to or consume from the topic or namespace; where none is named, whoever is admitted.

    On a route that names a subscription, it means `CONSUMER`.
    """
    PRODUCER = auto()
    CONSUMER = auto()
    """For whatever shows messages or moves a subscription."""
    TENANT_ADMIN = auto()
    METRICS = auto()
    """Superusers, or anyone if the settings say so."""
    SUPERUSER = auto()
    BROKER = auto()
    """Only the brokers of this cluster, which prove themselves even while users need not."""


class RequiredPermission(NamedTuple):
    """What a request needs: a kind of access, and the tenant, namespace, topic and subscription that it concerns."""

    access: Access
    tenant: str | None = None
    namespace: NamespaceName | None = None
    topic: TopicName | None = None
    subscription: str | None = None

    @classmethod
    def on(cls, access: Access, name: NamespaceName | TopicName, subscription: str | None = None) -> Self:
        if isinstance(name, TopicName):
            return cls(access, name.namespace.tenant, name.namespace, name, subscription)
        return cls(access, name.tenant, name, None, subscription)


def bearer(secret: str) -> str:
    return f"Bearer {secret}"


def is_bearer_of(secret: str, authorization: str) -> bool:
    return hmac.compare_digest(authorization.encode(errors="replace"), bearer(secret).encode())
