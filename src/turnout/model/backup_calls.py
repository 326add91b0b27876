"""What `turnout pipeline backup` and `restore` send to a cluster's admin API, and what it answers."""

from enum import StrEnum

import msgspec

from turnout.model.backups import BackupOrigin, Json, NamespaceBackup, TopicBackup
from turnout.model.ledger_address import LedgerAddress


class _Call(msgspec.Struct, frozen=True, rename="camel"):
    pass


class HoldLedgers(_Call, frozen=True):
    scope: str
    up_to: dict[str, int] | None = None


class ScopeInventory(_Call, frozen=True):
    origin: BackupOrigin
    tenants: dict[str, Json]
    namespaces: dict[str, NamespaceBackup]
    topics: list[str]


class TopicSnapshot(_Call, frozen=True):
    """If none of the first three is set, the topic has been deleted."""

    backup: TopicBackup | None = None
    error: str | None = None
    moved_to: str | None = None
    sources: dict[int, LedgerAddress] = {}
    """Where each ledger is now, by its id in the backup."""


class SealedSource(_Call, frozen=True):
    """A ledger that is ready to be read, with its labels, or else the reason why it is not."""

    metadata: dict[str, bytes] = {}
    error: str | None = None


class SealedSources(_Call, frozen=True):
    ledgers: list[SealedSource]
    """In the order in which they were named."""
    storages: dict[str, tuple[str, str]]
    """The URI and the identity of their storage clusters, by name."""


class FinishedBackup(_Call, frozen=True):
    id: str
    scope: str
    location: str
    started_at_ms: int
    finished_at_ms: int
    topics: int
    size_bytes: int = msgspec.field(name="bytes")
    missing_topics: int


class RestoreSource(_Call, frozen=True):
    """Goes with every call of one restore."""

    location: str
    identity: str
    backup: str
    origin: BackupOrigin
    replicates: bool
    """Whether the topics go on replicating to the other clusters that they named."""


class TopicOutline(_Call, frozen=True):
    """What a dry run needs to know of a topic to tell whether the cluster would refuse it."""

    schema_digests: list[str]
    is_non_partitioned: bool
    """False also for a name that has only schemas."""


class BeginRestore(_Call, frozen=True):
    source: RestoreSource
    tenants: dict[str, Json]
    namespaces: dict[str, NamespaceBackup]
    topics: list[str]
    own_clusters: list[str]
    """All that the topics' own policies replicate to."""
    skips_existing: bool
    is_dry_run: bool
    outlines: dict[str, TopicOutline] = {}
    """Only in a dry run."""


class RestorePlan(_Call, frozen=True):
    to_restore: list[str]
    existing: list[str]
    """Those that are left as they are, since the cluster has a topic of that name."""
    notes: list[str]
    refused: dict[str, str] = {}
    """Those of `to_restore` that a dry run has found would be refused, each with the reason."""


class RestoreTopic(_Call, frozen=True):
    """A large topic comes in several of these, each with some of its logs."""

    source: RestoreSource
    namespace: Json
    topic: TopicBackup
    is_last: bool


class EndRestore(_Call, frozen=True):
    source: RestoreSource
    is_complete: bool
    """Whether every topic has been restored."""
    is_whole: bool
    """Whether that was every topic of the cluster of which the backup was taken."""


class RestoreState(StrEnum):
    ADOPTING = "ADOPTING"
    """The command is creating the topics. Each is served as soon as it is there."""
    INTERRUPTED = "INTERRUPTED"
    """The command stopped before it had created all topics. Running it again goes on from there."""
    COPYING = "COPYING"
    FAILED = "FAILED"
    """Some ledgers could not be copied in. The leader tries again from time to time."""
    DONE = "DONE"
    """The cluster no longer needs the backup."""


class RestoreStatus(_Call, frozen=True):
    """Of all that has been restored from one backup location."""

    location: str
    identity: str
    backups: list[str]
    state: RestoreState
    ledgers_left: int
    bytes_left: int
    waiting_for: str | None
    failures: list[str]
    started_at_ms: int
    finished_at_ms: int | None
