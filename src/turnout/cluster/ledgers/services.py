"""The few services that code needs in order to create, list and read ledgers."""

from typing import NamedTuple

from turnout.cluster.joining import Joining
from turnout.cluster.ledgers.factory import LedgerFactory
from turnout.cluster.ledgers.storage_registry import StorageRegistry
from turnout.config.settings import Settings
from turnout.metadata.store import MetadataStore


class LedgerServices(NamedTuple):
    """Logs, cursors and schemas are given this, and so know nothing of tenants, bundles or other brokers."""

    store: MetadataStore
    storage: StorageRegistry
    factory: LedgerFactory
    settings: Settings
    joining: Joining
