"""What a broker hands to a Spark job, and what it gets back: one JSON line each."""

import msgspec


class StorageLocation(msgspec.Struct, frozen=True):
    uri: str
    identity: str


class LedgerCopy(msgspec.Struct, frozen=True):
    source_id: int
    target_id: int
    entries: int
    size_bytes: int
    digest: bytes | None = None
    """What the target must read back as, in a job that only checks."""


class CopyJob(msgspec.Struct, frozen=True):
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
    target_id: int
    error: str | None = None
    digest: bytes | None = None
    """Without an error: of what the copy read back as."""
    is_spoiled: bool = False
    """With an error: the copy is sealed and wrong, so writing it again cannot help."""
