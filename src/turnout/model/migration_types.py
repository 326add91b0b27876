"""The values that every layer needs of a migration: its scope, the other cluster, and a log's marker. No I/O.

`moves/migration/state.py` explains how `LogMigrationState` fits with the states of a topic and of a whole migration.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Final, Self

import msgspec

from turnout.errors import NotFound
from turnout.model import json_records
from turnout.protocol.names import InvalidName, NamespaceName, TopicName, check_name


class MigrationMode(StrEnum):
    CARRY = "carry"
    DRAIN = "drain"


class RemoteCluster(msgspec.Struct, frozen=True, rename="camel"):
    """Another cluster. Its id tells it from one with the same name."""

    id: str
    name: str
    admin_url: str
    service_url: str
    service_url_tls: str | None = None


class LogMigrationState(StrEnum):
    """What migrations have done to one partition's log on one cluster."""

    UNMARKED = "unmarked"
    """It has no `MigrationMarker`, so this value is never stored."""
    FROZEN = "frozen"
    """Carried away. The log is never loaded here again, and its ledgers are the other cluster's."""
    DRAINING = "draining"
    """It takes no more entries, and is still read."""
    ARRIVING = "arriving"
    """Some of its cursors have yet to be written."""
    ADOPTED = "adopted"
    """It has come from another cluster, and is served like any other log."""


_LEAVE: Final = {LogMigrationState.FROZEN, LogMigrationState.DRAINING}
_ARRIVE: Final = {LogMigrationState.ARRIVING, LogMigrationState.ADOPTED}
LOG_MIGRATION_TRANSITIONS: Final = {
    LogMigrationState.UNMARKED: _LEAVE | _ARRIVE,
    LogMigrationState.FROZEN: _ARRIVE,
    LogMigrationState.DRAINING: _ARRIVE,
    LogMigrationState.ARRIVING: {LogMigrationState.ADOPTED},
    LogMigrationState.ADOPTED: _LEAVE,
}


class MigrationMarker(json_records.TurnoutRecord, frozen=True):
    """Kept inside a log's own record, so that the CAS which commits a migration also shuts out any former writer."""

    stage: LogMigrationState
    generation: int
    remote: RemoteCluster = msgspec.field(name="site")
    """Where it went, or came from."""
    migration: str
    last_ledger_id: int = -1
    """Of an adopted log: its ledgers must be above this one, even if it has none yet."""
    forced_clusters: frozenset[str] = frozenset()
    forced_subscriptions: frozenset[str] = frozenset()
    drained: frozenset[int] = frozenset()
    """The generations of the drains that have left earlier parts of this log on other clusters."""

    @property
    def has_earlier_parts(self) -> bool:
        return bool(self.drained) or self.last_ledger_id >= 0

    def continues(self, generation: int) -> bool:
        """Whether the drain of that generation has left a part that is still elsewhere."""
        return generation in self.drained or (generation == self.generation and self.stage is LogMigrationState.ADOPTED)


class TopicMoved(NotFound):
    """Another cluster serves the topic. With `is_new`, this one has no record of it, but its scope has gone there."""

    def __init__(self, topic: TopicName, remote: RemoteCluster, migration: str, *, is_new: bool = False) -> None:
        verb = "belongs on" if is_new else "is served by"
        super().__init__(f"{topic} {verb} cluster {remote.name!r} at {remote.admin_url}, under migration {migration}")
        self.topic, self.remote, self.migration, self.is_new = topic, remote, migration, is_new


@dataclass(frozen=True)
class Scope:
    """A topic's full name, `tenant/namespace`, a tenant, or nothing for the whole cluster."""

    text: str

    @classmethod
    def parse(cls, text: str | None) -> Self:
        if not text:
            return cls("")
        if "://" not in text:
            return cls(str(NamespaceName.parse(text)) if "/" in text else check_name("tenant", text))
        if (topic := TopicName.parse(text)).partition_index >= 0:
            raise InvalidName(f"{topic} is a partition, and a topic's partitions move together. Name {topic.base}")
        return cls(str(topic))

    @property
    def topic(self) -> TopicName | None:
        return TopicName.parse(self.text) if "://" in self.text else None

    @property
    def outline(self) -> "Scope":
        """The narrowest scope of whole namespaces that holds this one."""
        return Scope(str(topic.namespace)) if (topic := self.topic) else self

    @property
    def enclosing(self) -> list[str]:
        """This scope and each that holds it, narrowest first."""
        outline = self.outline.text
        return list(dict.fromkeys((self.text, outline, outline.partition("/")[0], "")))

    def covers(self, other: "Scope") -> bool:
        return self.text in other.enclosing

    def overlaps(self, other: "Scope") -> bool:
        return self.covers(other) or other.covers(self)

    def __contains__(self, topic: TopicName) -> bool:
        stays = topic.is_system or topic.namespace.tenant == "pulsar"
        return not stays and self.covers(Scope(str(topic.base)))

    def __str__(self) -> str:
        return self.text or "the whole cluster"
