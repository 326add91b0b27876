"""One broker's handles on everything that the cluster shares."""

from turnout.client.credentials import Credentials
from turnout.cluster.cluster_lists import ClusterLists
from turnout.cluster.deletions import Deletions
from turnout.cluster.directory import Directory
from turnout.cluster.new_ledgers import LedgerSource
from turnout.cluster.permissions import Permissions
from turnout.cluster.policy_store import PolicyStore
from turnout.cluster.storage_registry import StorageRegistry
from turnout.cluster.stores import Stores
from turnout.cluster.topic_catalog import TopicCatalog
from turnout.cluster.whereabouts import Whereabouts
from turnout.model.settings import Settings


class Cluster:
    def __init__(self, stores: Stores, settings: Settings) -> None:
        self.settings = settings
        self.stores = stores
        self.store = stores.local
        self.directory = Directory(stores, settings)
        self.permissions = Permissions(stores.configuration, settings)
        self.credentials = Credentials.of_broker(settings)
        self.whereabouts = Whereabouts(stores.local)
        self.policies = PolicyStore(stores.local, self.directory, self.whereabouts, settings)
        self.catalog = TopicCatalog(stores, self.directory, self.policies, self.whereabouts)
        self.lists = ClusterLists(stores, self.directory, self.policies, settings.cluster_name)
        self.storage = StorageRegistry(stores.local)
        self.ledgers = LedgerSource(stores.local, self.storage, self.policies, settings)
        self.deletions = Deletions(stores.local, self.storage.router)

    async def close(self) -> None:
        await self.storage.router.close()
        await self.stores.close()
