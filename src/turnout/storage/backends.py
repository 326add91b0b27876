"""Opens the storage cluster that a URI names."""

from typing import Final

from turnout.config.settings import Settings
from turnout.errors import StorageError
from turnout.net.urls import local_path
from turnout.storage.files.store import FileStorage
from turnout.storage.ledger_storage import LedgerStorage

_PULSARS_DRIVER: Final = "metadata-store:"


def configured_uri(settings: Settings) -> str:
    """As in Pulsar, bookies that the settings do not name are in the broker's own ZooKeeper."""
    on_zookeeper = settings.metadata_url.startswith("zk:")
    return settings.storage_uri or (_PULSARS_DRIVER + settings.metadata_url if on_zookeeper else "")


async def open_storage(uri: str, *, may_create: bool = False, identity: str | None = None) -> LedgerStorage:
    """With `identity`, refuses whatever other cluster may now be at the URI. Only a folder can be created."""
    storage: LedgerStorage
    if uri.startswith(("zk+", "zk:", _PULSARS_DRIVER)):
        # Imported here, so that the embedded store starts without kazoo.
        from turnout.storage.bookkeeper.store import BookieStorage

        storage = await BookieStorage.open(uri)
    else:
        folder = local_path(uri, "file", "file:///abs/dir or zk+hierarchical://host:port/ledgers")
        storage = await FileStorage.open(folder, may_create)
    if identity is not None and storage.identity != identity:
        await storage.close()
        raise StorageError(f"{uri} holds storage cluster {storage.identity}, not the registered {identity}")
    return storage
