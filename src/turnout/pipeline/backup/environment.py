"""All that a backup job reaches outside its own process."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from turnout.config.store_access import StorageAccess
from turnout.model.copy_job import CopyOutcome, LedgerCopy, StorageLocation
from turnout.storage.archive.object_store import OpenObjects

T = TypeVar("T")


class AdminCalls(Protocol):
    """One cluster's admin API. A call is repeated while the cluster does not answer, and then raises `TurnoutError`."""

    async def __call__(self, method: str, path: str, body: object, answer: type[T]) -> T: ...


class CopyLedgers(Protocol):
    """Runs one copy job, and yields each task's outcomes. With no source, the job only reads the target's ledgers."""

    def __call__(
        self, source: StorageLocation | None, target: StorageLocation, ledgers: list[LedgerCopy]
    ) -> AsyncGenerator[list[CopyOutcome]]: ...


class ReachStorage(Protocol):
    """Proves that this process can read a cluster's storage, and returns how executors are to reach it."""

    async def __call__(self, uri: str, identity: str) -> StorageAccess: ...


@dataclass(frozen=True)
class BackupEnvironment:
    open_objects: OpenObjects
    reach_storage: ReachStorage
    copy_ledgers: CopyLedgers
    report: Callable[[str], None]
    """Tells the operator of progress."""
