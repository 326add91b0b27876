"""Chooses, from a broker's settings, how it reaches one BookKeeper cluster and that cluster's ZooKeeper."""

import logging
from functools import cache

from turnout.config.settings import Settings
from turnout.config.store_access import StorageAccess
from turnout.config.store_credentials import bookie_access, config_path_of, zookeeper_access, zookeeper_properties
from turnout.config.store_security import BOOKIE_CLUSTER_PREFIX, BookieClusterSettings
from turnout.errors import BadRequest, BadSettings
from turnout.metadata.backends import zookeeper_address
from turnout.metadata.zookeeper.address import ZooKeeperAddress
from turnout.storage.bookkeeper import ledger_manager

log = logging.getLogger(__name__)


def access_to(settings: Settings, uri: str) -> StorageAccess:
    address = ledger_manager.parse_uri(uri)
    own = _own_settings(settings, address)
    security = own.security if own else settings
    config_path = (own and own.config_path) or ledger_manager.config_path_in(uri) or _shared_config(settings, address)
    zookeeper = zookeeper_access(zookeeper_properties(settings, config_path, own.java_properties if own else ()))
    is_creator_only = security.creator_only_ledgers
    if is_creator_only and ledger_manager.has_pulsars_driver(uri):
        # Pulsar leaves these nodes open, so its bookies may well have identities of their own.
        _warn_of_open_nodes(address)
        is_creator_only = False
    if is_creator_only and not (zookeeper.login or (zookeeper.tls and zookeeper.tls.key)):
        raise BadSettings(
            f"bookkeeper_zkEnableSecurity needs a client certificate or a SASL login for ZooKeeper at {address.hosts}"
        )
    return StorageAccess(zookeeper, bookie_access(security), is_creator_only)


def _own_settings(settings: Settings, address: ZooKeeperAddress) -> BookieClusterSettings | None:
    """It goes by the address, since a migration registers a cluster under a name of its own choosing."""
    found = []
    for each in settings.bookie_clusters:
        try:
            other = ledger_manager.parse_uri(each.uri)
        except BadRequest as error:
            raise BadSettings(f"{BOOKIE_CLUSTER_PREFIX}{each.label}.metadataServiceUri: {error}") from None
        if other.root == address.root and _share_a_server(other, address):
            found.append(each)
    if len(found) > 1:
        first, second = (BOOKIE_CLUSTER_PREFIX + each.label for each in found[:2])
        raise BadSettings(f"{first} and {second} are for the same storage cluster. Keep one of them")
    return found[0] if found else None


def _shared_config(settings: Settings, address: ZooKeeperAddress) -> str:
    """The properties file of the broker's own store, if that is in the same ensemble."""
    for url in (settings.metadata_url, settings.configuration_url):
        if url.startswith("zk:") and _share_a_server(zookeeper_address(url), address):
            return config_path_of(settings, url)
    return ""


def _share_a_server(one: ZooKeeperAddress, other: ZooKeeperAddress) -> bool:
    return not set(one.servers).isdisjoint(other.servers)


@cache
def _warn_of_open_nodes(address: ZooKeeperAddress) -> None:
    log.warning(
        "as in Pulsar, bookkeeper_zkEnableSecurity has no effect on the ledgers at %s%s, "
        "since their URI is not of the form zk+hierarchical://",
        *(address.hosts, address.root),
    )
