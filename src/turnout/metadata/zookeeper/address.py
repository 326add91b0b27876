"""Where a ZooKeeper is: its servers, and the node below which everything is kept."""

import re
from typing import Final, NamedTuple, Self

from turnout.errors import BadRequest

_DEFAULT_PORT: Final = 2181
_SERVER: Final = re.compile(
    r"(?:(?P<name>[\w.-]{1,253})|\[(?P<ipv6>[0-9a-f:.]+)\])(?::(?P<port>\d{1,5}))?", re.I | re.A
)
_FORBIDDEN: Final = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\uf8ff\ufff0-\U0010ffff]")


def is_path(path: str) -> bool:
    """Whether ZooKeeper takes this as the name of a node other than the root."""
    top, *names = path.split("/")
    return not top and bool(names) and {"", ".", ".."}.isdisjoint(names) and not _FORBIDDEN.search(path)


def parent_of(path: str) -> str:
    """The root is the empty string, so that a path is always its parent, a slash and a name."""
    return path.rpartition("/")[0]


def lineage(path: str) -> list[str]:
    """A path and its ancestors, from the top down, without the root."""
    return [*lineage(parent_of(path)), path] if path else []


class ZooKeeperAddress(NamedTuple):
    """An ensemble's hosts and ports, and a root path with no slash at its end. The root is empty if none was given."""

    servers: tuple[tuple[str, int], ...]
    root: str

    @classmethod
    def parse(cls, text: str, example: str) -> Self:
        """Reads `host:port[,host:port][/root]`. Errors repeat none of it, since a mistaken URL may hold a password."""
        hosts, slash, root = text.partition("/")
        servers = []
        for host in re.split("[,;]", hosts):
            found = _SERVER.fullmatch(host.strip())
            if not found or not 0 < (port := int(found["port"] or _DEFAULT_PORT)) < 2**16:
                raise BadRequest(f"a ZooKeeper server is not given as host:port: expected {example}")
            servers.append((found["name"] or found["ipv6"], port))
        root = (slash + root).rstrip("/")
        if root and (not is_path(root) or "?" in root):
            raise BadRequest(f"what follows the ZooKeeper servers is not the path of a node: expected {example}")
        return cls(tuple(servers), root)

    @property
    def hosts(self) -> str:
        return ",".join(f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in self.servers)
