"""A cluster's stores as they are found, before a broker has written anything to them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Final

from turnout.auth.authenticator import Authenticator
from turnout.cluster import paths
from turnout.cluster.backend_interface import Backends
from turnout.cluster.live_settings import in_force, read_dynamic
from turnout.cluster.metadata_stores import MetadataStores
from turnout.cluster.services import ClusterServices
from turnout.config.settings import Settings
from turnout.metadata.store import ABSENT, MetadataStore
from turnout.metadata.zookeeper.store import ZooKeeperMetadataStore
from turnout.model.ledger_address import LedgerAddress
from turnout.storage.backends import configured_uri
from turnout.storage.ledger_storage import LedgerStorage
from turnout.takeover.pulsar_brokers import PulsarBroker, read_registry

_PULSAR_NAMES: Final = "/counters/producer-name"
"""Each Pulsar broker holds a numbered node below this one while it runs."""


class ExistingStores:
    """The metadata stores and the storage, opened with no bootstrap and no record of this broker.

    Until Turnout has registered a storage cluster, every name stands for the one in the settings. Ledgers are fenced
    only if it was opened `to_change`.
    """

    def __init__(self, cluster: ClusterServices, may_fence: bool) -> None:
        self.cluster = cluster
        self.store = cluster.store
        self.configuration = cluster.stores.configuration
        self.first = self.active = cluster.settings.first_storage_name
        self._router = cluster.storage.router
        self._may_fence = may_fence
        self._is_registered = False
        self._configured: LedgerStorage | None = None
        self._opening = asyncio.Lock()

    @property
    def settings(self) -> Settings:
        return self.cluster.settings

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings, backends: Backends, *, to_change: bool) -> AsyncIterator["ExistingStores"]:
        async def connect(url: str, lease_s: float | None) -> MetadataStore:
            store = await backends.open_metadata(url, lease_s)
            exits.push_async_callback(store.close)
            store.limit_requests(settings.metadata_request_bytes)
            return store

        async with AsyncExitStack() as exits:
            local = await connect(settings.metadata_url, settings.lease_ms / 1000 if to_change else None)
            is_one = settings.configuration_url in ("", settings.metadata_url)
            configuration = local if is_one else await connect(settings.configuration_url, None)
            settings, _ = in_force(settings, await read_dynamic(local))
            metadata = MetadataStores(local, configuration, broker_secret="")
            cluster = ClusterServices(metadata, settings, backends, Authenticator(settings))
            stores = cls(cluster, may_fence=to_change)
            exits.push_async_callback(stores._close)
            if (await local.get(paths.ACTIVE_STORAGE)).version != ABSENT:
                storage = (await cluster.storage.epoch()).value
                stores.first, stores.active, stores._is_registered = storage.first, storage.active, True
            yield stores

    @classmethod
    def of_running(cls, cluster: ClusterServices) -> "ExistingStores":
        """For a joined broker, which reads beside Pulsar and so fences nothing."""
        stores = cls(cluster, may_fence=False)
        stores.first = stores.active = cluster.storage.first
        stores._is_registered = True
        return stores

    async def live_pulsar_brokers(self) -> list[PulsarBroker]:
        return list((await read_registry(self.store)).pulsar.values())

    async def has_pulsar_processes(self) -> bool:
        """A broker that shuts down leaves the registry first, and this sees it until it has closed its topics."""
        return bool(await self.store.children(_PULSAR_NAMES))

    async def pulsar_runs(self) -> int:
        """A number that changes whenever a Pulsar broker starts or stops here. 0 if none ever has."""
        return await self.store.child_changes(_PULSAR_NAMES) if isinstance(self.store, ZooKeeperMetadataStore) else 0

    async def storage(self, name: str) -> LedgerStorage:
        if self._is_registered:
            return await self._router.get(name)
        async with self._opening:
            self._configured = self._configured or await self.cluster.backends.open_storage(
                configured_uri(self.settings)
            )
        return self._configured

    async def entries(self, address: LedgerAddress, *, only_last: bool = False) -> AsyncIterator[bytes]:
        """A cluster that is only looked at may have a live Pulsar, whose open ledgers must not be fenced."""
        storage = await self.storage(address.cluster)
        described = await (storage.recover if self._may_fence else storage.describe)(address.stored_id)
        if not described.sealed:
            async for entry in storage.read_unconfirmed(address.stored_id, only_last):
                yield entry
            return
        next_entry = max(0, described.entries - 1) if only_last else 0
        while next_entry < described.entries:
            for entry in await storage.read(address.stored_id, next_entry, described.entries - 1, 2**20):
                next_entry += 1
                yield entry

    async def _close(self) -> None:
        await self.cluster.backends.http.close()
        await self._router.close()
        if self._configured:
            await self._configured.close()
