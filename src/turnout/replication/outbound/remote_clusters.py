"""What a broker's replicators share: other clusters' addresses, and the connections to them."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from turnout.client.credentials import Credentials
from turnout.client.pool import ConnectionPool
from turnout.cluster import paths
from turnout.cluster.resources import decode_document
from turnout.cluster.services import ClusterServices
from turnout.config.settings import Settings
from turnout.errors import PreconditionFailed
from turnout.metadata.cache import RecordCache
from turnout.metadata.store import ABSENT
from turnout.schemas.registry import SchemaRegistry


class RemoteAddresses(NamedTuple):
    service_url: str
    admin_url: str
    credentials: Credentials


class RemoteClusters:
    """One for each broker. Pulsar's `BrokerService` keeps a replication client for each cluster instead.

    Addresses come from a cache of the clusters' records, and `watchers` hear when one may have changed.
    """

    def __init__(self, cluster: ClusterServices, schemas: SchemaRegistry) -> None:
        self.cluster = cluster
        self.schemas = schemas
        self.pool = ConnectionPool(cluster.backends.connect, cluster.settings.keep_alive_s)
        self.http = cluster.http
        self.watchers: dict[str, dict[Callable[[], None], None]] = {}
        """By cluster. Told when its record may have changed."""
        self.topics_changed = asyncio.Event()
        """Set when a topic may have to be loaded for its replicators' sake."""
        cluster.policies.listen(lambda _: self.topics_changed.set())
        self._records = RecordCache(cluster.stores.configuration, decode_document)
        self._records.listeners.append(self._changed)
        cluster.live_settings.listeners.append(self._follow_settings)

    async def addresses(self, name: str) -> RemoteAddresses:
        record, unchanged = await self._records.get(f"{paths.CLUSTERS}/{name}")
        if unchanged.expect == ABSENT:
            raise PreconditionFailed(f"cluster {name!r} does not exist. Add it with `clusters create`")
        credentials = self.cluster.credentials.toward(record)
        if not (service_url := credentials.choose(record.get("brokerServiceUrl"), record.get("brokerServiceUrlTls"))):
            flag = "--broker-url-secure" if credentials.prefers_tls else "--broker-url"
            raise PreconditionFailed(f"cluster {name!r} has no broker URL. Set it with `clusters update {flag}`")
        admin_url = credentials.choose(record.get("serviceUrl"), record.get("serviceUrlTls"))
        return RemoteAddresses(service_url, admin_url, credentials)

    async def check_reachable(self, service_url: str, service_url_tls: str | None) -> None:
        credentials = self.cluster.credentials
        await self.pool.to_any(credentials.choose(service_url, service_url_tls) or service_url, credentials)

    async def close(self) -> None:
        await self.pool.close()

    def _follow_settings(self, _: Settings) -> None:
        """This broker's own login may have changed."""
        for name in self.watchers:
            self._changed(name)

    def _changed(self, path: str) -> None:
        for watcher in self.watchers.get(path.rpartition("/")[2], ()):
            watcher()
