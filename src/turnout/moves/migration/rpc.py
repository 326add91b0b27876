"""The calls that blue and green make to each other and to other regions. Every call is safe to repeat.

They come in by a superuser's route, and only those that are named here are served.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Final
from urllib.parse import urlencode

import msgspec
from msgspec import Struct

from turnout.broker.broker import Broker
from turnout.broker.rpc import Answer, BrokerRpc, Request, RpcMethod
from turnout.client.credentials import Credentials
from turnout.client.http import HttpClient, HttpRefused
from turnout.cluster.migration_registry import ScopeRedirect
from turnout.errors import BadRequest, NotAllowed, TurnoutError, Unavailable
from turnout.log.export import LogSnapshot
from turnout.model.migration import MigrationMode, RemoteCluster
from turnout.moves.migration.security_check import SecurityProfile
from turnout.moves.migration.state import AT_REST, MigrationPhase, driver_of
from turnout.protocol.names import TopicName
from turnout.schemas.registry import RegisteredSchema
from turnout.topics.client import Redirect
from turnout.topics.handover_state import Handover

Json = dict[str, Any]
NOTHING: Final = type(None)


class MigrationOrigin(Struct, frozen=True):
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

ROUTE: Final = "/admin/v2/migrations/internal/v1"
_READ_ONLY: Final = frozenset({"count-partitions"})


class ListedMigration(msgspec.Struct, frozen=True):
    id: str
    phase: str
    scope: str | None = None


def is_unknown_call(error: TurnoutError) -> bool:
    """Whether that is the answer of an older release."""
    return isinstance(error, HttpRefused) and error.http_status == NotAllowed.status


class ClusterRpc:
    def __init__(self, broker: Broker, calls: BrokerRpc, peers: HttpClient) -> None:
        self._broker = broker
        self._calls = calls
        self._peers = peers
        self._allowed: dict[str, RpcMethod[Any, Any]] = {}
        self._answering: dict[str, str] = {}
        """For a URL with several hosts, the one that answered last."""

    def serve(self, call: RpcMethod[Request, Answer], handler: Callable[[Request], Awaitable[Answer]]) -> None:
        self._calls.serve(call, handler)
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
        scheme, _, listed = admin_url.rstrip("/").partition("://")
        *others, last = sorted(listed.split(","), key=lambda host: host != self._answering.get(admin_url))
        path = f"{ROUTE}/{call.name}" + (f"?{urlencode({'topic': topic})}" if topic else "")

        async def ask_at(host: str) -> Answer:
            url, body = f"{scheme}://{host}{path}", msgspec.msgpack.encode(request)
            data = await self._peers.request("POST", url, body, {}, call.timeout_s, credentials=credentials)
            self._answering[admin_url] = host
            try:
                return msgspec.msgpack.decode(data, type=call.answer)
            except msgspec.DecodeError:
                raise NotAllowed(f"the server at {scheme}://{host} is not a Turnout broker") from None

        for host in others:
            try:
                return await ask_at(host)
            except Unavailable:
                continue
        return await ask_at(last)

    async def tell(
        self, admin_url: str, call: RpcMethod[Request, None], request: Request, topic: TopicName | None = None
    ) -> None:
        """For a call that the first release lacks, and that a migration can do without."""
        try:
            await self.ask(admin_url, call, request, topic)
        except HttpRefused as error:
            if error.http_status != NotAllowed.status:
                raise

    async def migrations_of(self, admin_url: str) -> list[ListedMigration]:
        """By the public route, which every release has. The cluster must have answered a call before."""
        url = f"{admin_url.partition('://')[0]}://{self._answering[admin_url]}/admin/v2/migrations"
        return msgspec.json.decode(await self._peers.request("GET", url, b"", {}), type=list[ListedMigration])

    async def _check_not_held(self) -> None:
        """The other cluster could not tell a copy's calls from those of its original, which may drive the same move."""
        cluster = self._broker.cluster
        folder, _ = await cluster.storage.data_folder()
        for name in folder.held_migrations:
            if (await driver_of(cluster.store, name).read()).value.phase not in AT_REST:
                active = (await cluster.storage.epoch()).value.active
                raise Unavailable(
                    f"migrations are on hold: {folder.origin}, which may still drive migration {name}. "
                    f"Once the original has stopped for good, run `bookie-clusters hand-over --name {active}`"
                )

    async def answer(self, name: str, topic: str | None, body: bytes) -> bytes:
        if not (call := self._allowed.get(name)):
            raise NotAllowed(f"this cluster knows no call {name[:80]!r}. Upgrade it first")
        try:
            request = msgspec.msgpack.decode(body, type=call.request)
        except msgspec.DecodeError as error:
            raise BadRequest(f"invalid {name} call: {error}") from None
        broker = await self._broker.lookup(TopicName.parse(topic)) if topic else self._broker.membership.me
        return msgspec.msgpack.encode(await self._calls.to(broker, call, request))
