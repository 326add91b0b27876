"""All that a broker reaches outside its own process. `server` supplies the real ones, and the simulator its own."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from turnout.client.http import HttpTransport
from turnout.client.pool import Connect
from turnout.metadata.store import MetadataStore
from turnout.model.copy_job import CopyRunner
from turnout.storage.archive.object_store import OpenObjects
from turnout.storage.ledger_storage import OpenStorage


@dataclass(frozen=True)
class Backends:
    open_metadata: Callable[[str, float | None], Awaitable[MetadataStore]]
    """Takes a URL, and the length of the lease in seconds."""
    open_storage: OpenStorage
    connect: Connect
    http: HttpTransport
    copy_runner: CopyRunner
    open_objects: OpenObjects
