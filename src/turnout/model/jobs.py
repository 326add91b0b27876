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


class CopyJob(msgspec.Struct, frozen=True):
    master: str
    conf: dict[str, str]
    concurrency: int
    max_bytes_per_second: int | None
    source: StorageLocation
    target: StorageLocation
    ledgers: list[LedgerCopy]


class CopyOutcome(msgspec.Struct, frozen=True):
    source_id: int
    error: str | None
    """None if the copy was read back and has the digest of its source."""
