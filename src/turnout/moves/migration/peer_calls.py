"""Owner calls between clusters. They come in by a superuser's route, and only those named here are served."""

from collections.abc import Awaitable, Callable
from typing import Any, Final
from urllib.parse import urlencode

import msgspec

from turnout.broker.gate import Broker
from turnout.client.credentials import Credentials
from turnout.client.peers import HttpClient, HttpRefused
from turnout.model.errors import BadRequest, NotAllowed, TurnoutError, Unavailable
from turnout.moves.migration.record import AT_REST, driver_of
from turnout.moves.owner_calls import Answer, BrokerRpc, Request, RpcMethod
from turnout.protocol.names import TopicName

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
            if (await driver_of(cluster.store, name).read()).record.phase not in AT_REST:
                active = (await cluster.storage.epoch()).storage.active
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
