"""How a process connects to one ZooKeeper ensemble or one set of bookies, with every setting resolved.

These values travel to Spark's executors inside tasks. They hold passwords, so they are never stored or logged.
"""

from dataclasses import dataclass, field
from typing import Final


@dataclass(frozen=True)
class KeyStore:
    """A file of certificates or of a key, as PEM or PKCS12. A password in a file outranks one that is given."""

    path: str
    password_path: str = ""
    password: str = field(default="", repr=False)


@dataclass(frozen=True, kw_only=True)
class TlsOptions:
    trust: KeyStore | None
    """With None, the system's authorities are trusted."""
    key: KeyStore | None
    """With None, no certificate is shown."""
    certificate_path: str = ""
    """For a PEM key that does not have its certificate in the same file."""
    verifies_hostnames: bool
    protocols: str = ""
    ciphers: str = ""
    refresh_s: float | None = 0.0
    """How long the files are taken to be unchanged. With None, they are read only once."""


@dataclass(frozen=True)
class Login:
    """For SASL's mechanism DIGEST-MD5."""

    user: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class ServerAccess:
    """What each connection to a server goes through before its first request."""

    tls: TlsOptions | None = None
    login: Login | None = None


PLAIN: Final = ServerAccess()


@dataclass(frozen=True)
class StorageAccess:
    """The way to a BookKeeper cluster."""

    zookeeper: ServerAccess = PLAIN
    bookies: ServerAccess = PLAIN
    is_creator_only: bool = False
    """Whether the nodes that are created in ZooKeeper are closed to every other identity."""


PLAIN_STORAGE: Final = StorageAccess()
