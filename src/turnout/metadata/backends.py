"""Opens the metadata store that a URL names."""

from pathlib import Path
from typing import Final

from turnout.config.settings import Settings
from turnout.config.store_access import PLAIN
from turnout.config.store_credentials import config_path_of, zookeeper_access, zookeeper_properties
from turnout.metadata.sqlite.store import SqliteMetadataStore
from turnout.metadata.store import MetadataStore
from turnout.metadata.zookeeper.address import ZooKeeperAddress
from turnout.net.urls import local_path

_ZOOKEEPER: Final = "zk:host:port[,host:port][/chroot]"


async def open_metadata(url: str, lease_s: float | None, settings: Settings | None = None) -> MetadataStore:
    """The settings say how ZooKeeper is reached. Without them, it is with no TLS and no login."""
    if url.startswith("zk:"):
        # Imported here, so that the embedded store starts without kazoo.
        from turnout.metadata.zookeeper.store import ZooKeeperMetadataStore

        access = zookeeper_access(zookeeper_properties(settings, config_path_of(settings, url))) if settings else PLAIN
        return await ZooKeeperMetadataStore.open(zookeeper_address(url), lease_s, access)
    return await SqliteMetadataStore.open(sqlite_path(url), lease_s)


def zookeeper_address(url: str) -> ZooKeeperAddress:
    return ZooKeeperAddress.parse(url.removeprefix("zk:").removeprefix("//"), _ZOOKEEPER)


def sqlite_path(url: str) -> Path:
    return local_path(url, "sqlite", f"sqlite:///abs/path.db or {_ZOOKEEPER}")
