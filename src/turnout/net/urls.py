"""Service URLs and admin URLs, which may list several hosts, and the URLs of files on this machine.

`pulsar://a:6650,b:6650` and `https://a,[::1]:8443` are written as Pulsar's `ServiceURI` reads them. `split_hosts` makes
a URL for each host, `parse_url` reads one of those, and `first_to_answer` tries them in turn.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple, TypeVar
from urllib.parse import quote, unquote, urlsplit

from turnout.errors import BadRequest, Unavailable

H = TypeVar("H")
T = TypeVar("T")
SERVICE_SCHEMES: Final = {"pulsar": 6650, "pulsar+ssl": 6651}
ADMIN_SCHEMES: Final = {"http": 80, "https": 443}
"""Both give each scheme's default port."""


class HostAddress(NamedTuple):
    scheme: str
    host: str
    """An IPv6 address has no brackets here."""
    port: int

    @property
    def is_tls(self) -> bool:
        return uses_tls(f"{self.scheme}:")

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.authority}"


def uses_tls(url: str) -> bool:
    return url.startswith(("pulsar+ssl:", "https:"))


def parse_url(url: str, schemes: Mapping[str, int], *, ignores_user: bool = False) -> HostAddress | None:
    """Reads the URL of one host, or returns None. A caller's error should not repeat it: it may hold a password."""
    with suppress(ValueError, TypeError):
        parts = urlsplit(url)
        if parts.scheme in schemes and parts.hostname and parts.port != 0 and (ignores_user or parts.username is None):
            return HostAddress(parts.scheme, parts.hostname, parts.port or schemes[parts.scheme])
    return None


def split_hosts(url: str) -> list[str]:
    """Returns a URL for each host, and always at least one. A later host may repeat the scheme."""
    scheme, separator, hosts = url.rstrip("/").partition("://")
    return [scheme + separator + host.strip().removeprefix(f"{scheme}://") for host in hosts.split(",")]


def join_hosts(urls: Sequence[str]) -> str:
    """The reverse of `split_hosts`, for URLs of one scheme."""
    return ",".join([*urls[:1], *(url.partition("://")[2] for url in urls[1:])])


def first_to_answer(hosts: Sequence[H], call: Callable[[H], T], passing: type[Exception] = Unavailable) -> T:
    """Goes on to the next host after an error of the kind `passing`. The last host's error is raised."""
    for host in hosts[:-1]:
        with suppress(passing):
            return call(host)
    return call(hosts[-1])


async def first_to_answer_async(hosts: Sequence[H], call: Callable[[H], Awaitable[T]]) -> T:
    """As `first_to_answer`, on an event loop."""
    for host in hosts[:-1]:
        with suppress(Unavailable):
            return await call(host)
    return await call(hosts[-1])


def local_path(url: str, scheme: str, example: str) -> Path:
    """The path in a URL such as `sqlite:///abs/path.db` or `file:///abs/dir`."""
    path = unquote(url.removeprefix(f"{scheme}://"))
    if not url.startswith(f"{scheme}:///") or "\0" in path or not path.isprintable():
        # Only the scheme is repeated, since the rest of a URL may hold a password.
        raise BadRequest(f"cannot use a URL that starts with {url.partition(':')[0][:40]!r}: expected {example}")
    return Path(path)


def local_url(path: Path, scheme: str) -> str:
    return f"{scheme}://{quote(str(path.absolute()))}"
