"""The calls that blue and green make to each other and to other regions, and `ClusterRpc`, which carries them.

The requests come first, then the methods, then the transport. The names of methods and fields are sent between
releases, so they keep their spelling. Every call is safe to repeat.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Final, Self
from urllib.parse import urlencode

import msgspec
from msgspec import Struct

from turnout.broker.broker import Broker
from turnout.broker.rpc import Answer, BrokerRpc, Request, RpcMethod
from turnout.client.credentials import Credentials
from turnout.client.http import HttpRefused
from turnout.cluster.topic_locations import ScopeRedirect
from turnout.errors import BadRequest, NotAllowed, TurnoutError, Unavailable
from turnout.log.migration.export_and_import import LogSnapshot
from turnout.model.migration_types import MigrationMode, RemoteCluster
from turnout.moves.migration.security_check import SecurityProfile
from turnout.moves.migration.state import AT_REST, Migration, MigrationPhase, driver_of
from turnout.net.urls import first_to_answer_async, split_hosts
from turnout.protocol.names import NamespaceName, TopicName
from turnout.schemas.registry import RegisteredSchema
from turnout.topics.client import Redirect
from turnout.topics.handover_state import Handover

Json = dict[str, Any]
Namespaces = dict[NamespaceName, Json]
"""Each with its policies."""
Reservations = dict[str, int | str]
"""By topic, the generation that its migration takes, or why it cannot be reserved."""
NOTHING: Final = type(None)

ROUTE: Final = "/admin/v2/migrations/internal/v1"
MAX_HOPS: Final = 6
"""How often a request is passed on. Between a commit and its adoption, each cluster points at the other."""


class MigrationOrigin(Struct, frozen=True):
    """Which migration a call belongs to, and which cluster it comes from."""

    migration: str
    mode: MigrationMode
    scope: str
    remote: RemoteCluster = msgspec.field(name="site")
    shares_configuration: bool
    version: int | None = None
    """Of the migration's record, which rises with each phase. A call with a lower one than before does nothing.

    None from the first release.
    """
    generation: int = 0
    undoes: str = ""

    @classmethod
    def of(cls, migration: Migration) -> Self:
        """With no version, which suits only a call that changes nothing."""
        return cls(migration.id, migration.mode, migration.scope, migration.source, migration.shares_configuration)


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
    remote: RemoteCluster = msgspec.field(name="site")
    configuration_id: str
    topics: list[str]
    """Those in the scope that it serves, or has reserved."""
    defaults: Json
    namespaces: dict[str, Json]
    problems: list[str]
    security: SecurityProfile = msgspec.field(name="protection")
    generation: int = 0
    """The highest of any migration that it has taken part in."""
    busy: list[str] = []
    """Why it cannot take the scope in now."""


class Provision(Struct, frozen=True):
    """Blue's records of the clusters, tenants and namespaces that the scope needs on green."""

    origin: MigrationOrigin
    clusters: dict[str, Json]
    tenants: dict[str, Json]
    namespaces: dict[str, Json]
    redirected_scopes: list[str] = msgspec.field(default_factory=list, name="homes_elsewhere")
    """Narrower scopes that have left blue before, and are no part of this migration."""
    target: RemoteCluster | None = None


class FinishMigration(Struct, frozen=True):
    origin: MigrationOrigin
    is_undone: bool
    """Blue has taken back the scope's new topics."""


class PinTopic(Struct, frozen=True):
    """Asks the cluster where a new topic belongs to record it as its own, before a client is sent there."""

    topic: str
    migration: str
    source: RemoteCluster
    hops: int = 0


class CopyTombstones(Struct, frozen=True):
    """Topics of the scope that earlier migrations took to other clusters. The answer names those that green has too."""

    origin: MigrationOrigin
    redirects: dict[str, ScopeRedirect] = msgspec.field(name="homes")


class ReserveTopics(Struct, frozen=True):
    origin: MigrationOrigin
    generations: dict[str, int]
    """By topic, the one that blue has."""


class SyncTopic(Struct, frozen=True):
    """What a topic's partitions share: its partitioned record, policies and schemas. It makes the topic ARRIVING."""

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
    """Asks a partition's owner on green to do all that can fail or take long, before blue commits."""

    topic: str
    source_name: str
    last_ledger_id: int
    storages: list[SourceStorage]
    cumulative: list[str] = []
    """The subscriptions of which a connected consumer has acked cumulatively."""


class AdoptTopic(Struct, frozen=True):
    """Gives a partition's owner on green the log that blue has committed. In a drain, that is an empty successor."""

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
    """Asks green to send a subscription's consumer back to the drained log."""

    topic: str
    generation: int
    subscription: str
    to: Redirect
    hops: int = 0


class Evacuate(Struct, frozen=True):
    """Asks green to copy the scope's ledgers off the storage clusters with these identities."""

    scope: str
    identities: list[str]
    origin: MigrationOrigin | None = None


class RenameCluster(Struct, frozen=True):
    """Asks a region to put green in blue's place in its lists of clusters. `record` is green's cluster record."""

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


DESCRIBE_TARGET: Final = RpcMethod("survey", DescribeTarget, TargetDescription, timeout_s=30)
PROVISION: Final = RpcMethod("provision", Provision, NOTHING)
RESERVE_TOPICS: Final = RpcMethod("reserve", ReserveTopics, Reservations)
CANCEL: Final = RpcMethod("call-off", MigrationOrigin, list[str])
"""Drops the migration's reservations. Answers with the topics in the scope that green serves."""
FINISH_MIGRATION: Final = RpcMethod("finish-migration", FinishMigration, NOTHING)
"""No more topics will come."""
COPY_TOMBSTONES: Final = RpcMethod("copy-tombstones", CopyTombstones, list[str])
PIN_TOPIC: Final = RpcMethod("pin-topic", PinTopic, NOTHING, timeout_s=10)
LIST_MIGRATED_ONWARD: Final = RpcMethod("list-moved-on", MigrationOrigin, dict[str, str], timeout_s=10)
"""Answers with the topics in the scope that have left green for a third cluster, and where each went."""
RECALL_CONSUMERS: Final = RpcMethod("recall-consumers", RecallConsumers, NOTHING, timeout_s=30)
SYNC_TOPIC: Final = RpcMethod("sync-topic", SyncTopic, NOTHING)
PREPARE_TOPIC: Final = RpcMethod("ready-topic", PrepareTopic, NOTHING, timeout_s=30)
ADOPT_TOPIC: Final = RpcMethod("arrive", AdoptTopic, Redirect, timeout_s=20)
"""Answers with the broker of green to which the partition's clients are to go."""
COMPLETE_TOPIC: Final = RpcMethod("settle", tuple[str, int], NOTHING)
"""Takes a topic and its generation, once every partition has been adopted."""
EVACUATE: Final = RpcMethod("evacuate-carried", Evacuate, dict[str, str], timeout_s=300)
"""Answers with what each topic that still needs blue's storage waits for."""
RENAME_CLUSTER: Final = RpcMethod("rename-cluster", RenameCluster, NOTHING, timeout_s=30)
START_ROLLBACK: Final = RpcMethod("carry-back", StartRollback, tuple[MigrationPhase, str])
"""Starts green's migration back, unless it has begun. Answers with its phase, and with what it waits for."""
COUNT_PARTITIONS: Final = RpcMethod("count-partitions", CountPartitions, int, timeout_s=5)
NOTE_END: Final = RpcMethod("note-end", tuple[str, str], NOTHING, timeout_s=3)
"""Takes a migration's id and its last phase, which green keeps only to show it once blue is gone."""
_READ_ONLY: Final = frozenset({COUNT_PARTITIONS.name, "describe-move"})


class ListedMigration(Struct, frozen=True):
    id: str
    phase: str
    scope: str | None = None


def is_unknown_call(error: TurnoutError) -> bool:
    """Whether that is the answer of an older release."""
    return isinstance(error, HttpRefused) and error.http_status == NotAllowed.status


class ClusterRpc:
    """Makes and answers calls between clusters, over the admin API and as a superuser.

    Only a call that was registered with `serve` is answered, so another cluster cannot make those that are private to
    this one's brokers. A call that names a topic is passed on to that topic's owner.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._broker_rpc = broker_rpc
        self._http = broker.cluster.http
        self._allowed: dict[str, RpcMethod[Any, Any]] = {}
        self._answering: dict[str, str] = {}
        """For a URL with several hosts, the one that answered last."""

    def serve(self, call: RpcMethod[Request, Answer], handler: Callable[[Request], Awaitable[Answer]]) -> None:
        self._broker_rpc.serve(call, handler)
        self._allowed[call.name] = call

    async def ask(
        self,
        admin_url: str,
        call: RpcMethod[Request, Answer],
        request: Request,
        topic: TopicName | None = None,
        *,
        credentials: Credentials | None = None,
    ) -> Answer:
        """With a topic, its owner there answers. `admin_url` may list several hosts, with commas."""
        if call.name not in _READ_ONLY:
            await self._check_not_held()
        hosts = sorted(split_hosts(admin_url), key=lambda host: host != self._answering.get(admin_url))
        path = f"{ROUTE}/{call.name}" + (f"?{urlencode({'topic': topic})}" if topic else "")

        async def ask_at(host: str) -> Answer:
            url, body = host + path, msgspec.msgpack.encode(request)
            data = await self._http.request("POST", url, body, {}, call.timeout_s, credentials=credentials)
            self._answering[admin_url] = host
            try:
                return msgspec.msgpack.decode(data, type=call.answer)
            except msgspec.DecodeError:
                raise NotAllowed(f"the server at {host} is not a Turnout broker") from None

        return await first_to_answer_async(hosts, ask_at)

    async def tell(
        self, admin_url: str, call: RpcMethod[Request, None], request: Request, topic: TopicName | None = None
    ) -> None:
        """For a call that the first release lacks, and that a migration can do without."""
        try:
            await self.ask(admin_url, call, request, topic)
        except HttpRefused as error:
            if not is_unknown_call(error):
                raise

    async def migrations_of(self, admin_url: str) -> list[ListedMigration]:
        """By the public route, which every release has. The cluster must have answered a call before."""
        url = f"{self._answering[admin_url]}/admin/v2/migrations"
        return msgspec.json.decode(await self._http.request("GET", url, b"", {}), type=list[ListedMigration])

    async def _check_not_held(self) -> None:
        """The other cluster could not tell a copy's calls from those of its original, which may drive the same move."""
        folder, _ = await self._cluster.storage.data_folder()
        for name in folder.held_migrations:
            if (await driver_of(self._cluster.store, name).read()).value.phase not in AT_REST:
                active = await self._cluster.storage.active()
                raise Unavailable(
                    f"migrations are on hold: {folder.origin}, which may still drive migration {name}. Once the "
                    f"original has stopped for good, run `turnout admin bookie-clusters hand-over --name {active}`"
                )

    async def answer(self, name: str, topic: str | None, body: bytes) -> bytes:
        if not (call := self._allowed.get(name)):
            raise NotAllowed(f"this cluster runs an older Turnout, which knows no call {name[:80]!r}. Upgrade it first")
        try:
            request = msgspec.msgpack.decode(body, type=call.request)
        except msgspec.DecodeError as error:
            raise BadRequest(f"invalid {name} call: {error}") from None
        broker = await self._broker.lookup(TopicName.parse(topic)) if topic else self._broker.membership.me
        return msgspec.msgpack.encode(await self._broker_rpc.to(broker, call, request))
