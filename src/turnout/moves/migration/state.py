"""A migration's durable record, which blue keeps, and how it fits with the records of its topics and logs.

There are three state machines, one for each level. Each has a table of its transitions beside it:

- `MigrationPhase`, with `NEXT`, is the whole migration. Only blue stores it, and blue's leader moves it on.
- `TopicMigrationState`, in `cluster/topic_locations.py`, is one topic with all of its partitions. Each cluster
  stores its own. It says who may create the topic, change its schemas and add partitions, and where to send clients.
- `LogMigrationState`, in `model/migration_types.py`, is one partition's log. Each cluster stores its own inside the
  log's record, so the write that changes it also shuts out a former owner. It says whether the log may be loaded and
  written.

A topic's first migration takes these steps, in this order:

    Phase      Topic on blue   Topic on green   Each log on blue      Each log on green
    PREPARE    UNRECORDED      RESERVED         UNMARKED
    MOVE       LEAVING         RESERVED         UNMARKED
               LEAVING         ARRIVING         UNMARKED
               LEAVING         ARRIVING         FROZEN or DRAINING
               LEAVING         ARRIVING         FROZEN or DRAINING    ADOPTED
               LEAVING         LOCAL            FROZEN or DRAINING    ADOPTED
               MIGRATED        LOCAL            FROZEN or DRAINING    ADOPTED

The write of FROZEN, in carry mode, or of DRAINING commits a partition's move. A log that takes green several commits is
ARRIVING until the last. After MOVE comes EVACUATE or DRAIN, by the mode, and then RENAME and DONE.

Each level guards the one below. LEAVING is written only if the migration's record is unchanged, and FROZEN or DRAINING
only if the topic's record is. So a cancel either comes before LEAVING, and green drops the reservation, or comes after,
and the whole topic goes. The exception is a cancel that gives green up: a LEAVING topic with no committed partition
then becomes LOCAL on blue.

A rollback is a new migration from green to blue, while blue's record waits in ROLLBACK. It takes blue's topic from
MIGRATED through RESERVED and ARRIVING to LOCAL, with a higher generation, and blue's logs to ADOPTED.
"""

from enum import StrEnum
from typing import Final, Self

import msgspec

from turnout.cluster import paths
from turnout.metadata.store import MetadataStore
from turnout.model import json_records
from turnout.model.migration_types import MigrationMode, RemoteCluster, Scope
from turnout.moves.driver import Driver
from turnout.moves.step_failure import StepFailure
from turnout.protocol.names import TopicName


class MigrationPhase(StrEnum):
    """How far the whole migration has come, as blue records it."""

    NONE = "NONE"
    PREPARE = "PREPARE"
    """Green gets tenants and namespaces, and reserves the topics."""
    MOVE = "MOVE"
    """Each topic is sealed and committed here, and adopted there."""
    CANCEL = "CANCEL"
    """The topics that have begun to move finish. The reservations of the rest are dropped."""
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


_Phase = MigrationPhase
AT_REST: Final = {_Phase.NONE, _Phase.DONE, _Phase.CANCELLED, _Phase.ROLLED_BACK}
CANCELLABLE: Final = {_Phase.PREPARE, _Phase.MOVE}
"""Some topics may not have begun to move in these, so a cancel can still keep them here."""
MOVING: Final = {*CANCELLABLE, _Phase.CANCEL, _Phase.ROLLBACK}
"""Topics may change clusters in these."""

_UNDO: Final = {_Phase.CANCEL, _Phase.ROLLBACK}
_AFTER_MOVE: Final = {_Phase.EVACUATE, _Phase.DRAIN}
_ONWARD: Final[dict[MigrationPhase, set[MigrationPhase]]] = {
    _Phase.NONE: {_Phase.PREPARE},
    _Phase.PREPARE: {_Phase.MOVE, *_UNDO},
    _Phase.MOVE: {*_AFTER_MOVE, *_UNDO},
    _Phase.CANCEL: {*_AFTER_MOVE, _Phase.CANCELLED, _Phase.ROLLBACK},
    _Phase.EVACUATE: {_Phase.RENAME, _Phase.CANCELLED, *_UNDO},
    _Phase.DRAIN: {_Phase.RENAME, _Phase.CANCELLED, *_UNDO},
    _Phase.RENAME: {_Phase.DONE, *_UNDO},
    _Phase.DONE: {_Phase.ROLLBACK},
    _Phase.CANCELLED: _UNDO,
    # A rollback that does not bring everything back returns to where the migration was.
    _Phase.ROLLBACK: {_Phase.ROLLED_BACK, _Phase.CANCEL, _Phase.CANCELLED, *_AFTER_MOVE, _Phase.RENAME, _Phase.DONE},
    _Phase.ROLLED_BACK: set(),
}
NEXT: Final = {phase: after if phase in AT_REST else after | {phase} for phase, after in _ONWARD.items()}
"""`force` changes a record within its phase."""


class Migration(json_records.TurnoutRecord, frozen=True):
    """What was asked for, and the phase that it has reached. How far each topic is stands in that topic's record."""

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


class MigrationProgress(json_records.TurnoutRecord, frozen=True):
    """What the leader last saw. Nothing is decided by it."""

    waiting_for: str | None = None
    topics: dict[str, list[str]] = msgspec.field(default_factory=dict)
    """What the first few hundred topics or partitions wait for."""
    left: int = 0
    total: int = 0
    """How many of them the present phase still waits for, and how many it began with."""
    failure: StepFailure | None = None
    changed_at_ms: int = 0

    def by_topic(self) -> dict[TopicName, list[str]]:
        """With the partitions of a topic together."""
        waits: dict[TopicName, list[str]] = {}
        for text, reasons in self.topics.items():
            name = TopicName.parse(text)
            prefix = f"partition {name.partition_index}: " if name.partition_index >= 0 else ""
            waits.setdefault(name.base, []).extend(prefix + reason for reason in reasons)
        return waits


async def read_progress_of(store: MetadataStore, migration_id: str) -> MigrationProgress:
    found = await store.get(path := f"{paths.MIGRATION_PROGRESS}/{migration_id}")
    return json_records.decode(found.value, MigrationProgress, path) if found.value else MigrationProgress()


def driver_of(store: MetadataStore, migration_id: str) -> Driver[Migration]:
    return Driver(store, f"{paths.MIGRATIONS}/{migration_id}", Migration(), NEXT)


async def all_migrations(store: MetadataStore) -> list[Migration]:
    found = [(await driver_of(store, name).read()).value for name in await store.children(paths.MIGRATIONS)]
    return sorted(found, key=lambda migration: migration.started_ms)
