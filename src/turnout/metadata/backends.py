"""Opens the metadata store that a URL names."""

from pathlib import Path
from typing import Final

from turnout.metadata.sqlite.store import SqliteMetadataStore
from turnout.metadata.store import MetadataStore
from turnout.metadata.zookeeper.address import ZooKeeperAddress
from turnout.net.urls import local_path

_ZOOKEEPER: Final = "zk:host:port[,host:port][/chroot]"


async def open_metadata(url: str, lease_s: float | None) -> MetadataStore:
    if url.startswith("zk:"):
        # Imported here, so that the embedded store starts without kazoo.
        from turnout.metadata.zookeeper.store import ZooKeeperMetadataStore

        address = ZooKeeperAddress.parse(url.removeprefix("zk:").removeprefix("//"), _ZOOKEEPER)
        return await ZooKeeperMetadataStore.open(address, lease_s)
    return await SqliteMetadataStore.open(sqlite_path(url), lease_s)


def sqlite_path(url: str) -> Path:
    return local_path(url, "sqlite", f"sqlite:///abs/path.db or {_ZOOKEEPER}")
