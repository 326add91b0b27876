"""Finds out, before a broker writes anything, whether its stores accept its credentials."""

import asyncio
import logging
from contextlib import AsyncExitStack
from typing import Final

from turnout.cluster import paths
from turnout.cluster.backend_interface import Backends
from turnout.cluster.ledgers.storage_registry import active_uri
from turnout.config.settings import Settings
from turnout.config.store_access import PLAIN_STORAGE
from turnout.config.store_credentials import bookie_access, config_path_of, without_effect, zookeeper_properties
from turnout.config.store_security import StoreSecuritySettings
from turnout.errors import StorageError
from turnout.metadata.backends import sqlite_path
from turnout.storage.backends import configured_uri, is_bookkeeper, storage_access
from turnout.storage.ledger_storage import StorageAccessDenied

log = logging.getLogger(__name__)

_PLAIN_STORAGE_S: Final = 3.0


async def check_store_access(settings: Settings, backends: Backends) -> None:
    """Storage that is merely out of reach stops only a first start, since a later one may be there to leave it."""
    urls = list(dict.fromkeys(filter(None, (settings.metadata_url, settings.configuration_url))))
    on_zookeeper = [url for url in urls if url.startswith("zk:")]
    is_secured = settings.has_bookie_tls or settings.bookie_plugin or settings.bookie_clusters
    if not (on_zookeeper or is_bookkeeper(settings.storage_uri) or is_secured):
        return
    _warn_of_idle_properties(settings, on_zookeeper)
    _load_key_stores(settings)
    registered = None
    async with AsyncExitStack() as exits:
        for url in urls:
            if url in on_zookeeper or sqlite_path(url).exists():
                store = await backends.open_metadata(url, None)
                exits.push_async_callback(store.close)
                await store.get(paths.CLUSTERS)
                if url == settings.metadata_url:
                    registered = await active_uri(store)
    if not is_bookkeeper(uri := registered or configured_uri(settings)):
        return
    is_plain = storage_access(settings, uri) == PLAIN_STORAGE
    try:
        async with asyncio.timeout(_PLAIN_STORAGE_S if is_plain else None):
            await (await backends.open_storage(uri)).close()
    except (StorageError, TimeoutError) as error:
        if isinstance(error, StorageAccessDenied) or not (registered or is_plain):
            raise


def _warn_of_idle_properties(settings: Settings, urls: list[str]) -> None:
    found = [zookeeper_properties(settings, config_path_of(settings, url)) for url in urls]
    idle = {name for properties in found for name in without_effect(properties)}
    for each in settings.bookie_clusters:  # What it inherits and turns off has its effect elsewhere.
        own = zookeeper_properties(StoreSecuritySettings(), each.config_path, each.java_properties)
        idle |= own.keys() & without_effect(zookeeper_properties(settings, each.config_path, each.java_properties))
    if idle:
        log.warning("these properties have no effect in Turnout: %s", ", ".join(sorted(idle)))


def _load_key_stores(settings: Settings) -> None:
    """Also those for storage that is not the active one, which may be opened only much later."""
    # Imported here, so that a broker on embedded stores starts without what reads key stores.
    from turnout.net.client_tls import ClientTls

    ways = [bookie_access(settings)]
    for access in (storage_access(settings, each.uri) for each in settings.bookie_clusters):
        ways += (access.zookeeper, access.bookies)
    for options in filter(None, (way.tls for way in ways)):
        ClientTls(options)
