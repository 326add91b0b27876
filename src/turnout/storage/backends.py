"""Opens the storage cluster that a URI names."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from turnout.config.settings import Settings
from turnout.config.store_access import PLAIN_STORAGE, StorageAccess
from turnout.errors import BadRequest, BadSettings, StorageError
from turnout.model.archives import ArchiveKind, checked_url, is_cloud_url
from turnout.net.urls import local_path
from turnout.storage.archive.object_store import ObjectStore
from turnout.storage.archive.store import open_archive
from turnout.storage.files.store import FileStorage
from turnout.storage.ledger_storage import LedgerStorage, ReadableStorage, StorageAccessDenied

_PULSARS_DRIVER: Final = "metadata-store:"


def configured_uri(settings: Settings) -> str:
    """As in Pulsar, bookies that the settings do not name are in the broker's own ZooKeeper."""
    on_zookeeper = settings.metadata_url.startswith("zk:")
    return settings.storage_uri or (_PULSARS_DRIVER + settings.metadata_url if on_zookeeper else "")


def is_bookkeeper(uri: str) -> bool:
    return uri.startswith(("zk+", "zk:", _PULSARS_DRIVER))


def storage_access(settings: Settings, uri: str) -> StorageAccess:
    """How a broker with these settings reaches the cluster at the URI."""
    if not is_bookkeeper(uri):
        return PLAIN_STORAGE
    # Imported here, so that the embedded store starts without kazoo.
    from turnout.storage.bookkeeper.credentials import access_to

    with _as_denial():
        return access_to(settings, uri)


async def open_storage(
    uri: str,
    *,
    may_create: bool = False,
    identity: str | None = None,
    access: StorageAccess = PLAIN_STORAGE,
    read_only: bool = False,
) -> LedgerStorage:
    """With `identity`, refuses whatever other cluster may now be at the URI. Only a folder can be created.

    The ledgers of backups can only be read, unless `may_create` is given.
    """
    return await _open(uri, identity, access, may_create=may_create, read_only=read_only)


async def open_for_reading(uri: str, identity: str, access: StorageAccess = PLAIN_STORAGE) -> ReadableStorage:
    """This client writes nothing, not even the upkeep that a folder's other clients share."""
    return await _open(uri, identity, access, read_only=True)


async def _open(
    uri: str, identity: str | None, access: StorageAccess, *, may_create: bool = False, read_only: bool = False
) -> LedgerStorage:
    storage: LedgerStorage
    if identity and ArchiveKind.of(identity):
        return await open_archive(open_objects, uri, identity, may_change_backups=may_create)
    if is_bookkeeper(uri):
        storage = await _open_bookies(uri, access)
    elif is_cloud_url(uri):
        raise BadRequest(
            f"cannot use a URL that starts with {uri[:2]!r} for new ledgers: an object store can only be an archive. "
            "Add one with `turnout admin bookie-clusters register --archive`"
        )
    else:
        folder = local_path(uri, "file", "file:///abs/dir or zk+hierarchical://host:port/ledgers")
        storage = await FileStorage.open(folder, may_create, read_only=read_only)
    if identity is not None and storage.identity != identity:
        await storage.close()
        raise StorageError(
            f"{uri} holds storage cluster {storage.identity}, not the registered {identity}. Its contents have been "
            "replaced, or the URI leads elsewhere now"
        )
    return storage


async def open_objects(url: str, *, may_create: bool = False) -> ObjectStore:
    """Only a folder can be created. A bucket must exist."""
    # Imported here, so that a broker with no archive starts without obstore.
    from turnout.storage.archive.cloud import CloudStore
    from turnout.storage.archive.folder import FolderStore

    if is_cloud_url(url := checked_url(url)):
        return CloudStore.at(url)
    return await FolderStore.open(url, local_path(url, "file", "file:///abs/dir"), may_create=may_create)


async def _open_bookies(uri: str, access: StorageAccess) -> LedgerStorage:
    from turnout.storage.bookkeeper.store import BookieStorage

    with _as_denial():
        storage = await BookieStorage.open(uri, access=access)
    try:
        await storage.check_admission()
    except BaseException:
        await storage.close()
        raise
    return storage


@contextmanager
def _as_denial() -> Iterator[None]:
    """A cluster may be opened long after the start, by callers that expect only storage's errors."""
    try:
        yield
    except BadSettings as error:
        raise StorageAccessDenied(str(error)) from None
