"""What a backup holds besides its ledgers. These records are stored with it, and go back to a broker in a restore.

A log's records are kept as Pulsar's protobuf messages, with each ledger stamped as being on `IN_BACKUP`, under its id
at the backup location.
"""

import hashlib
import re
from typing import Any, Final

import msgspec

from turnout.errors import BadRequest
from turnout.model import json_records
from turnout.model.ledger_address import LedgerKind

Json = dict[str, Any]
IN_BACKUP: Final = "backup"
BACKUP_ID: Final = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{6}")
"""When it began, and then a random part."""


def check_backup_id(text: str) -> str:
    if not BACKUP_ID.fullmatch(text):
        raise BadRequest(f"{text[:60]!r} is not a backup's id. `turnout pipeline backups list` shows them")
    return text


def id_in_backup(*facts: object) -> int:
    """A ledger's id at a backup location, from the facts that tell it from every other ledger.

    So a later backup finds the copy that an earlier one has made, even if that one never finished.
    """
    return int.from_bytes(hashlib.sha256(msgspec.json.encode(facts)).digest()[:8]) >> 2


class _Part(msgspec.Struct, frozen=True, rename="camel"):
    pass


class BackupLedger(_Part, frozen=True):
    kind: LedgerKind
    ledger_id: int
    stored_id: int
    """At the backup location."""
    entries: int
    size_bytes: int


class CursorBackup(_Part, frozen=True):
    record: bytes
    """It lists no ledger of the cursor's own."""
    snapshot: bytes | None = None
    """The acks, if they are too many for the record."""


class LogBackup(_Part, frozen=True):
    """One partition, or a topic that has none. Every ledger is sealed, and no cursor is past the last one."""

    name: str
    record: bytes
    cursors: dict[str, CursorBackup]
    ledgers: list[BackupLedger]


class SchemaBackup(_Part, frozen=True):
    number: int
    type: str
    data: bytes
    properties: dict[str, str]
    created_at_ms: int
    is_tombstone: bool

    @property
    def digest(self) -> str:
        """Of all its fields. It is short, since one request holds that of every version in a restore."""
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()[:16]


class TopicBackup(_Part, frozen=True):
    name: str
    partitioned: Json | None
    """Its record, if it has partitions."""
    policies: Json
    schemas: list[SchemaBackup]
    logs: list[LogBackup]

    @property
    def ledgers(self) -> list[BackupLedger]:
        return [ledger for log in self.logs for ledger in log.ledgers]


class NamespaceBackup(_Part, frozen=True):
    record: Json
    """With its policies and grants."""
    non_persistent: dict[str, Json] = {}
    """The records of its non-persistent topics that have partitions."""


class BackupOrigin(_Part, frozen=True):
    """The cluster of which a backup was taken."""

    name: str
    id: str
    """Tells it from another cluster of that name."""
    configuration_id: str
    """The same for clusters that share a configuration store."""
    time_ms: int
    """By its clock, when the backup began."""
    ids_above: int
    """Clients had seen no ledger id this high."""
    defaults: Json
    """Its brokers' settings for the policies that delete messages or store resends."""
    successor_of: list[str] = []
    """The ids of the clusters of which it has restored a whole backup."""


class BackupContents(json_records.TurnoutRecord, frozen=True):
    origin: BackupOrigin
    tenants: dict[str, Json]
    namespaces: dict[str, NamespaceBackup]
    topics: list[TopicBackup]


class BackupManifest(json_records.TurnoutRecord, frozen=True):
    """It is written last, and a backup exists exactly when it has one. It is small, so that listing is quick."""

    id: str
    cluster: str
    cluster_id: str
    successor_of: list[str]
    scope: str
    started_at_ms: int
    finished_at_ms: int
    topics: int
    ledgers: int
    size_bytes: int = msgspec.field(name="bytes")
    copied_ledgers: int
    copied_bytes: int
    """Of the ledgers that were not at the location yet."""
    contents_sha256: str
    missing: dict[str, str] = msgspec.field(default_factory=dict)
    """The topics that could not be backed up, each with the reason."""
    moved: dict[str, str] = msgspec.field(default_factory=dict)
    """The topics that another cluster serves, and which are therefore that one's to back up."""
