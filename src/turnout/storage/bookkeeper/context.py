"""What the writers, readers and recoverers of one client share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from turnout.errors import MetadataError, StorageError
from turnout.metadata.store import AccessDenied
from turnout.runtime.tasks import Tasks
from turnout.storage.bookkeeper.bookie_watcher import BookieWatcher
from turnout.storage.bookkeeper.channel_pool import ChannelPool
from turnout.storage.bookkeeper.ledger_manager import LedgerManager
from turnout.storage.ledger_storage import StorageAccessDenied


@dataclass(frozen=True)
class ClientContext:
    """The parts of one client that live as long as it does: BookKeeper's `ClientContext`."""

    name: str
    ledgers: LedgerManager
    bookie_watcher: BookieWatcher
    channels: ChannelPool
    tasks: Tasks

    def title(self, ledger_id: int) -> str:
        return f"ledger {ledger_id} in {self.name}"


@contextmanager
def as_storage_errors() -> Iterator[None]:
    """To its callers, ZooKeeper and the bookies are one storage cluster."""
    try:
        yield
    except AccessDenied as error:
        raise StorageAccessDenied(str(error)) from None
    except MetadataError as error:
        raise StorageError(str(error)) from None
