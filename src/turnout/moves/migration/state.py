"""A migration's durable record, which blue keeps, and every transition that it can make."""

from enum import StrEnum
from typing import Final, Self

import msgspec

from turnout.cluster import paths
from turnout.metadata.store import MetadataStore
from turnout.model import records
from turnout.model.migration import MigrationMode, RemoteCluster, Scope
from turnout.moves.driver import Driver
from turnout.protocol.names import TopicName


class MigrationPhase(StrEnum):
    NONE = "NONE"
    PREPARE = "PREPARE"
    """Green gets tenants and namespaces, and reserves the topics."""
    MOVE = "MOVE"
    """Each topic is sealed and committed here, and adopted there."""
    CANCEL = "CANCEL"
    """The topics that have begun to move finish. The rest are called off."""
    EVACUATE = "EVACUATE"
    """Green copies the history off blue's storage."""
    DRAIN = "DRAIN"
    """Replicators and subscriptions work off what is on blue."""
    RENAME = "RENAME"
    """Other regions' lists of clusters get green in blue's place."""
    DONE = "DONE"
    CANCELLED = "CANCELLED"
    ROLLBACK = "ROLLBACK"
    """Green carries the scope back, as a migration of its own."""
    ROLLED_BACK = "ROLLED_BACK"


_ONWARD: Final[dict[MigrationPhase, set[MigrationPhase]]] = {
    MigrationPhase.NONE: {MigrationPhase.PREPARE},
    MigrationPhase.PREPARE: {MigrationPhase.MOVE, MigrationPhase.CANCEL, MigrationPhase.ROLLBACK},
    MigrationPhase.MOVE: {
        MigrationPhase.EVACUATE,
        MigrationPhase.DRAIN,
        MigrationPhase.CANCEL,
        MigrationPhase.ROLLBACK,
    },
    MigrationPhase.CANCEL: {
        MigrationPhase.EVACUATE,
        MigrationPhase.DRAIN,
        MigrationPhase.CANCELLED,
        MigrationPhase.ROLLBACK,
    },
    MigrationPhase.EVACUATE: {
        MigrationPhase.RENAME,
        MigrationPhase.CANCEL,
        MigrationPhase.CANCELLED,
        MigrationPhase.ROLLBACK,
    },
    MigrationPhase.DRAIN: {
        MigrationPhase.RENAME,
        MigrationPhase.CANCEL,
        MigrationPhase.CANCELLED,
        MigrationPhase.ROLLBACK,
    },
    MigrationPhase.RENAME: {MigrationPhase.DONE, MigrationPhase.CANCEL, MigrationPhase.ROLLBACK},
    MigrationPhase.DONE: {MigrationPhase.ROLLBACK},
    MigrationPhase.CANCELLED: {MigrationPhase.CANCEL, MigrationPhase.ROLLBACK},
    # A rollback that does not bring everything back returns to where the migration was.
    MigrationPhase.ROLLBACK: {
        MigrationPhase.ROLLED_BACK,
        MigrationPhase.CANCEL,
        MigrationPhase.CANCELLED,
        MigrationPhase.EVACUATE,
        MigrationPhase.DRAIN,
        MigrationPhase.RENAME,
        MigrationPhase.DONE,
    },
    MigrationPhase.ROLLED_BACK: set(),
}
AT_REST: Final = {MigrationPhase.NONE, MigrationPhase.DONE, MigrationPhase.CANCELLED, MigrationPhase.ROLLED_BACK}
MOVING: Final = {MigrationPhase.PREPARE, MigrationPhase.MOVE, MigrationPhase.CANCEL, MigrationPhase.ROLLBACK}
"""Topics may change clusters in these."""
NEXT: Final = {phase: after if phase in AT_REST else after | {phase} for phase, after in _ONWARD.items()}
"""`force` changes a record within its phase."""


class Migration(records.TurnoutRecord, frozen=True):
    phase: MigrationPhase = MigrationPhase.NONE
    id: str = ""
    mode: MigrationMode = MigrationMode.CARRY
    scope: str = ""
    source: RemoteCluster = RemoteCluster("", "", "", "")
    target: RemoteCluster = RemoteCluster("", "", "", "")
    shares_configuration: bool = False
    started_ms: int = 0
    greens_own: frozenset[str] = frozenset()
    """Topics in the scope that green had beforehand, which a rollback leaves there."""
    excepted: frozenset[str] = frozenset()
    """Topics in the scope that stay here."""
    cancelled: bool = False
    forced_clusters: frozenset[str] = frozenset()
    forced_subscriptions: frozenset[str] = frozenset()
    generation: int = 0
    """Above that of every migration which either cluster had taken part in before."""
    undoes: str = ""
    """The migration of which this one is the rollback."""
    rollbacks: int = 0
    """How many have been asked for."""
    rolled_back_from: MigrationPhase = MigrationPhase.CANCEL
    is_rollback_cancelled: bool = False
    is_unfinished: bool = False
    """It was cancelled without the target, and is taken up again if that ever answers."""
    remark: str | None = None
    """Why it did not end as it was asked to."""

    def to(self, phase: MigrationPhase, **changes: object) -> Self:
        return msgspec.structs.replace(self, phase=phase, **changes)

    def takes(self, topic: TopicName) -> bool:
        return topic in Scope(self.scope) and str(topic.base) not in self.excepted

    @property
    def rollback_id(self) -> str:
        return f"{self.id}-back" + (str(self.rollbacks) if self.rollbacks > 1 else "")

    @property
    def gives_up_target(self) -> bool:
        return self.target.name in self.forced_clusters

    def overlaps(self, scope: str) -> bool:
        return Scope(self.scope).overlaps(Scope(scope))


class MigrationProgress(records.TurnoutRecord, frozen=True):
    """What the leader last saw. Nothing is decided by it."""

    waiting_for: str | None = None
    topics: dict[str, list[str]] = msgspec.field(default_factory=dict)


def driver_of(store: MetadataStore, migration_id: str) -> Driver[Migration]:
    return Driver(store, f"{paths.MIGRATIONS}/{migration_id}", Migration(), NEXT)


async def all_migrations(store: MetadataStore) -> list[Migration]:
    found = [(await driver_of(store, name).read()).value for name in await store.children(paths.MIGRATIONS)]
    return sorted(found, key=lambda migration: migration.started_ms)
