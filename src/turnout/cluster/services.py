"""One broker's handles on everything that the cluster shares."""

import asyncio
import logging
from typing import Final

from turnout.auth.authenticator import Authenticator
from turnout.client.credentials import Credentials
from turnout.client.http import HttpClient
from turnout.cluster.authorization import Authorizer
from turnout.cluster.backend_interface import Backends
from turnout.cluster.cluster_list_rules import ReplicationConfig
from turnout.cluster.joining import Joining
from turnout.cluster.ledgers.data_folder_relocation import StorageOwnership
from turnout.cluster.ledgers.deletion_queue import DeletionQueue
from turnout.cluster.ledgers.factory import LedgerFactory
from turnout.cluster.ledgers.services import LedgerServices
from turnout.cluster.ledgers.storage_registry import StorageRegistry
from turnout.cluster.live_settings import LiveSettings
from turnout.cluster.metadata_stores import MetadataStores
from turnout.cluster.migration_links import MigrationLinks
from turnout.cluster.policy_store import PolicyStore
from turnout.cluster.resources import Resources
from turnout.cluster.topic_catalog import TopicCatalog
from turnout.cluster.topic_locations import TopicLocations
from turnout.config.settings import Settings
from turnout.errors import BadSettings

log = logging.getLogger(__name__)

_COMPACTIONS_AT_ONCE: Final = 2
"""In one broker. Each holds its topic's keys in memory."""


class ClusterServices:
    """One of each class of this package, made once for a broker: the part of Pulsar's `PulsarService` that holds them.

    Code that needs only ledgers is given `ledger_services` instead.
    """

    def __init__(
        self, stores: MetadataStores, settings: Settings, backends: Backends, authenticator: Authenticator
    ) -> None:
        self.backends = backends
        self.authenticator = authenticator
        self.live_settings = LiveSettings(stores.local, settings)
        self.live_settings.listeners.append(self._follow_settings)
        self.stores = stores
        self.store = stores.local
        self.joining = Joining()
        self.resources = Resources(stores, settings)
        self.authorizer = Authorizer(stores.configuration, settings)
        self.http = HttpClient(backends.http, Credentials.of_broker(settings))
        self.migration_links = MigrationLinks(stores.configuration)
        self.topic_locations = TopicLocations(stores.local, self.migration_links)
        self.policies = PolicyStore(stores.local, self.resources, self.topic_locations, self.joining, settings)
        self.catalog = TopicCatalog(stores, self.resources, self.policies, self.topic_locations, self.joining)
        self.replication_config = ReplicationConfig(stores, self.resources, self.policies, settings.cluster_name)
        self.storage = StorageRegistry(stores.local, backends.open_storage)
        self.storage_ownership = StorageOwnership(stores.local, self.storage, backends.open_storage)
        self.ledgers = LedgerFactory(stores.local, self.storage, self.policies, settings)
        self.ledger_services = LedgerServices(stores.local, self.storage, self.ledgers, settings, self.joining)
        self.deletions = DeletionQueue(stores.local, self.storage)
        self.compaction_turns = asyncio.Semaphore(_COMPACTIONS_AT_ONCE)

    @property
    def settings(self) -> Settings:
        """As they are now. Whoever keeps the result misses later changes of the dynamic and reloadable ones."""
        return self.live_settings.current

    @property
    def credentials(self) -> Credentials:
        """This broker's own, for its calls."""
        return self.http.credentials

    def _follow_settings(self, settings: Settings) -> None:
        self.authorizer.use(settings)
        self.policies.use(settings)
        try:
            self.http.credentials = Credentials.of_broker(settings)
        except BadSettings as error:
            log.warning("this broker keeps its former login for calls to other brokers: %s", error)

    async def close(self) -> None:
        await self.backends.http.close()
        await self.storage.router.close()
        await self.stores.close()
