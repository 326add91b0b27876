"""The backends of a real broker."""

from functools import partial

from turnout.client.http import AiohttpTransport
from turnout.client.pool import connect_socket
from turnout.cluster.backend_interface import Backends
from turnout.config.settings import Settings
from turnout.metadata.backends import open_metadata
from turnout.moves.switch.copy_runner import SparkCopyRunner
from turnout.storage.backends import open_objects, open_storage, storage_access
from turnout.storage.ledger_storage import LedgerStorage


def real_backends(settings: Settings) -> Backends:
    """They reach ZooKeeper and bookies with the TLS and the logins that the settings have for each."""

    async def open_as_set(uri: str, *, may_create: bool = False, identity: str | None = None) -> LedgerStorage:
        return await open_storage(uri, may_create=may_create, identity=identity, access=storage_access(settings, uri))

    return Backends(
        partial(open_metadata, settings=settings),
        open_as_set,
        connect_socket,
        AiohttpTransport(),
        SparkCopyRunner(),
        open_objects,
    )
