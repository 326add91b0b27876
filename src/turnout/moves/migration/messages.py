"""What blue and green say to each other, and to other regions. Every call is safe to repeat."""

from typing import Any, Final

from msgspec import Struct

from turnout.cluster.whereabouts import ScopeRedirect
from turnout.log.carrying import LogSnapshot
from turnout.model.passage import MigrationMode, RemoteCluster
from turnout.moves.migration.protection import SecurityProfile
from turnout.moves.migration.record import MigrationPhase
from turnout.moves.owner_calls import RpcMethod
from turnout.schemas.registry import RegisteredSchema
from turnout.topics.client import Redirect
from turnout.topics.handover import Handover

Json = dict[str, Any]
NOTHING: Final = type(None)


class MigrationOrigin(Struct, frozen=True):
    migration: str
    mode: MigrationMode
    scope: str
    site: RemoteCluster
    shares_configuration: bool
    version: int | None = None
    """Of the migration's record, which rises with each phase. A call with a lower one than before does nothing.

    None from the first release.
    """
    generation: int = 0
    undoes: str = ""


class SourceStorage(Struct, frozen=True):
    """One of blue's storage clusters. Green knows it by its identity, under a name of its own."""

    name: str
    identity: str
    uri: str


class DescribeTarget(Struct, frozen=True):
    scope: str
    storages: list[SourceStorage]
    undoes: str = ""


class TargetDescription(Struct, frozen=True):
    site: RemoteCluster
    configuration_id: str
    topics: list[str]
    """Those in the scope that it serves, or has reserved."""
    defaults: Json
    namespaces: dict[str, Json]
    problems: list[str]
    protection: SecurityProfile
    generation: int = 0
    """The highest of any migration that it has taken part in."""
    busy: list[str] = []
    """Why it cannot take the scope in now."""


class Provision(Struct, frozen=True):
    origin: MigrationOrigin
    clusters: dict[str, Json]
    tenants: dict[str, Json]
    namespaces: dict[str, Json]
    homes_elsewhere: list[str] = []
    """Narrower scopes that have left blue before, and are no part of this migration."""
    target: RemoteCluster | None = None


class FinishMigration(Struct, frozen=True):
    origin: MigrationOrigin
    is_undone: bool
    """Blue has taken back the scope's new topics."""


class PinTopic(Struct, frozen=True):
    topic: str
    migration: str
    source: RemoteCluster
    hops: int = 0


class Tombstones(Struct, frozen=True):
    """Topics of the scope that earlier migrations took to other clusters. The answer names those that green has too."""

    origin: MigrationOrigin
    homes: dict[str, ScopeRedirect]


class ReserveTopics(Struct, frozen=True):
    origin: MigrationOrigin
    generations: dict[str, int]
    """By topic, the one that blue has. The answer is the one that this migration takes."""


class SyncTopic(Struct, frozen=True):
    topic: str
    generation: int
    partitioned: Json | None
    policies: Json
    namespace: Json
    schemas: list[RegisteredSchema]
    shares_configuration: bool = False
    ids_from: int = 0
    """If it has no log to carry its ids: a number above all that the source has shown."""


class PrepareTopic(Struct, frozen=True):
    topic: str
    source_name: str
    last_ledger_id: int
    storages: list[SourceStorage]
    cumulative: list[str] = []
    """The subscriptions of which a connected consumer has acked cumulatively."""


class AdoptTopic(Struct, frozen=True):
    topic: str
    generation: int
    last_ledger_id: int
    log: LogSnapshot
    storages: list[SourceStorage] = []
    handover: Handover | None = None
    subscriptions: dict[str, dict[str, str]] = {}
    """In a drain, those still on blue, with their properties. Green keeps its entries for them."""
    readers: list[str] = []
    hops: int = 0


class RecallConsumers(Struct, frozen=True):
    topic: str
    generation: int
    subscription: str
    to: Redirect
    hops: int = 0


class Evacuate(Struct, frozen=True):
    scope: str
    identities: list[str]
    origin: MigrationOrigin | None = None


class RenameCluster(Struct, frozen=True):
    scope: str
    old: str
    new: str
    record: Json
    hops: int = 0
    generation: int = 0


class StartRollback(Struct, frozen=True):
    id: str
    scope: str
    to: RemoteCluster
    excepted: frozenset[str]
    origin: MigrationOrigin | None = None
    is_cancelled: bool = False
    forced_clusters: frozenset[str] = frozenset()


class CountPartitions(Struct, frozen=True):
    topic: str
    may_create: bool
    hops: int


SURVEY: Final = RpcMethod("survey", DescribeTarget, TargetDescription, timeout_s=30)
PROVISION: Final = RpcMethod("provision", Provision, NOTHING)
RESERVE: Final = RpcMethod("reserve", ReserveTopics, dict[str, int | str])
"""A text in place of a generation says why not."""
CALL_OFF: Final = RpcMethod("call-off", MigrationOrigin, list[str])
"""Answers with the topics in the scope that green serves."""
FINISH: Final = RpcMethod("finish-migration", FinishMigration, NOTHING)
"""No more topics will come."""
TOMBSTONES: Final = RpcMethod("copy-tombstones", Tombstones, list[str])
PIN: Final = RpcMethod("pin-topic", PinTopic, NOTHING, timeout_s=10)
MOVED_ON: Final = RpcMethod("list-moved-on", MigrationOrigin, dict[str, str], timeout_s=10)
"""Answers with the topics in the scope that have left green for a third cluster, and where each went."""
RECALL: Final = RpcMethod("recall-consumers", RecallConsumers, NOTHING, timeout_s=30)
SYNC: Final = RpcMethod("sync-topic", SyncTopic, NOTHING)
READY: Final = RpcMethod("ready-topic", PrepareTopic, NOTHING, timeout_s=30)
ARRIVE: Final = RpcMethod("arrive", AdoptTopic, Redirect, timeout_s=20)
SETTLE: Final = RpcMethod("settle", tuple[str, int], NOTHING)
EVACUATE: Final = RpcMethod("evacuate-carried", Evacuate, dict[str, str], timeout_s=300)
"""Answers with what each topic that still needs blue's storage waits for."""
RENAME: Final = RpcMethod("rename-cluster", RenameCluster, NOTHING, timeout_s=30)
CARRY_BACK: Final = RpcMethod("carry-back", StartRollback, tuple[MigrationPhase, str])
COUNT: Final = RpcMethod("count-partitions", CountPartitions, int, timeout_s=5)
MAX_HOPS: Final = 6
"""Between a commit and its adoption, each cluster points at the other."""
