"""What the writers, readers and recoverers of one client share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from turnout.model.errors import MetadataError, StorageError
from turnout.model.tasks import Tasks
from turnout.storage.bookies.catalog import Catalog
from turnout.storage.bookies.links import Links
from turnout.storage.bookies.roster import Roster


@dataclass(frozen=True)
class Context:
    name: str
    catalog: Catalog
    roster: Roster
    links: Links
    tasks: Tasks

    def title(self, ledger_id: int) -> str:
        return f"ledger {ledger_id} in {self.name}"


@contextmanager
def as_storage_errors() -> Iterator[None]:
    """To its callers, ZooKeeper and the bookies are one storage cluster."""
    try:
        yield
    except MetadataError as error:
        raise StorageError(str(error)) from None
