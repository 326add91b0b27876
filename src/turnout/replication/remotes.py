"""What a broker's replicators share: other clusters' addresses, and the connections to them."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from turnout.client.links import Links
from turnout.client.peers import Peers
from turnout.cluster import paths
from turnout.cluster.context import Cluster
from turnout.cluster.directory import decode_document
from turnout.metadata.cache import RecordCache
from turnout.metadata.store import ABSENT
from turnout.model.errors import PreconditionFailed
from turnout.schemas.registry import SchemaRegistry


class Addresses(NamedTuple):
    service_url: str
    admin_url: str


class Remotes:
    def __init__(self, cluster: Cluster, schemas: SchemaRegistry) -> None:
        self.cluster = cluster
        self.schemas = schemas
        self.links = Links(cluster.settings.keep_alive_s)
        self.http = Peers(cluster.credentials)
        self.watchers: dict[str, set[Callable[[], None]]] = {}
        """By cluster. Told when its record may have changed."""
        self.topics_changed = asyncio.Event()
        """Set when a topic may have to be loaded for its replicators' sake."""
        cluster.policies.listen(lambda _: self.topics_changed.set())
        self._records = RecordCache(cluster.stores.configuration, decode_document)
        self._records.listeners.append(self._changed)

    async def addresses(self, name: str) -> Addresses:
        record, version = await self._records.get(f"{paths.CLUSTERS}/{name}")
        if version == ABSENT:
            raise PreconditionFailed(f"cluster {name!r} does not exist. Add it with `clusters create`")
        if record.get("brokerClientTlsEnabled") or record.get("authenticationPlugin"):
            raise PreconditionFailed(f"cluster {name!r} asks for TLS or authentication, which replicators lack")
        if not (service_url := record.get("brokerServiceUrl")):
            raise PreconditionFailed(f"cluster {name!r} has no broker URL. Set it with `clusters update --broker-url`")
        return Addresses(service_url, record.get("serviceUrl") or "")

    async def close(self) -> None:
        await self.links.close()
        await self.http.close()

    def _changed(self, path: str) -> None:
        for watcher in self.watchers.get(path.rpartition("/")[2], ()):
            watcher()
