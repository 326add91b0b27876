"""What a broker hands to a Spark job, and what it gets back: one JSON line each."""

from collections.abc import AsyncGenerator
from typing import Protocol

import msgspec

from turnout.config.store_access import PLAIN_STORAGE, StorageAccess
from turnout.errors import TurnoutError


class StorageLocation(msgspec.Struct, frozen=True):
    """How a job opens a storage cluster, and the identity that it must find there.

    It may hold passwords, so it travels only on the job's standard input and inside Spark's tasks.
    """

    uri: str
    identity: str
    access: StorageAccess = PLAIN_STORAGE


class LedgerCopy(msgspec.Struct, frozen=True):
    """One sealed ledger to copy, with its ids in the two clusters."""

    source_id: int
    target_id: int
    entries: int
    size_bytes: int
    digest: bytes | None = None
    """What the target must read back as, in a job that only checks."""


class CopyJob(msgspec.Struct, frozen=True):
    """The ledgers to copy from one storage cluster to another, and how Spark is to run that."""

    master: str
    conf: dict[str, str]
    niceness: int
    concurrency: int
    max_bytes_per_second: int | None
    source: StorageLocation | None
    """With None, the job writes nothing. It checks that each target reads to its end."""
    target: StorageLocation
    ledgers: list[LedgerCopy]


class CopyOutcome(msgspec.Struct, frozen=True):
    """How the copy or the check of one ledger ended."""

    target_id: int
    error: str | None = None
    digest: bytes | None = None
    """Without an error: of what the copy read back as."""
    is_corrupt: bool = msgspec.field(default=False, name="is_spoiled")
    """With an error: the copy is sealed and wrong, so writing it again cannot help."""
    is_source_damaged: bool = False


class JobFailed(TurnoutError):
    """The job as a whole has failed. The failure of a single ledger is reported in its `CopyOutcome`."""


class CopyRunner(Protocol):
    """Runs one broker's copy jobs, one at a time."""

    @property
    def is_running(self) -> bool:
        """Whether the next job would begin without the wait for a start."""

    async def why_cannot_start(self, master: str) -> str | None: ...

    def run(self, job: CopyJob) -> AsyncGenerator[list[CopyOutcome]]:
        """Yields each task's outcomes, or raises `JobFailed`. Closing the generator early kills the job."""

    async def stop(self, *, is_idle: bool) -> None: ...
