"""Who may call a route."""

import hmac
from enum import Enum, auto

from turnout.model.errors import Unauthenticated


class Access(Enum):
    ANYONE = auto()
    CLIENT = auto()
    """Whoever may produce to or consume from the topic."""
    TENANT_ADMIN = auto()
    SUPERUSER = auto()
    BROKER = auto()
    """Only the brokers of this cluster."""


def bearer(secret: str) -> str:
    return f"Bearer {secret}"


def admit(access: Access, authorization: str, broker_secret: str) -> None:
    """Users are not authenticated, so each counts as a superuser. Brokers must always prove themselves."""
    given = authorization.encode(errors="replace")
    if access is Access.BROKER and not hmac.compare_digest(given, bearer(broker_secret).encode()):
        raise Unauthenticated("this route is for the brokers of this cluster")
