"""The topic at the other end: whether entries may go to it, creating or growing it (PIP-370), and its schemas."""

import struct
from contextlib import suppress
from enum import Enum, auto
from typing import Final

from turnout.client.connection import ClientConnection, Refused
from turnout.client.http import HttpRefused
from turnout.errors import Conflict, IncompatibleSchema, NotFound, PreconditionFailed, Unavailable
from turnout.net.urls import first_to_answer_async, split_hosts
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.replication.outbound.remote_clusters import RemoteAddresses, RemoteClusters
from turnout.schemas.definition import VERSION, Schema
from turnout.schemas.registry import RegisteredSchema, SchemaRegistry

_JSON: Final = {"Content-Type": "application/json"}
_TIMEOUT_S: Final = 30
_MAX_KNOWN_VERSIONS: Final = 10_000


class RemoteTopicAction(Enum):
    SEND = auto()
    CREATE = auto()
    GROW = auto()


def decide(
    topic: TopicName, remote: str, here: int, there: int | None, grown_to: int, may_create: bool
) -> RemoteTopicAction:
    """`here` and `there` count partitions: 0 for a topic without, None for no topic. Raises for a mismatch."""
    base, index = topic.base, topic.partition_index
    create = f"`topics create-partitioned-topic -p {here}`" if here else "`topics create`"
    if there is None:
        if may_create:
            return RemoteTopicAction.CREATE
        raise PreconditionFailed(
            f"{base} does not exist on {remote!r}, and createTopicToRemoteClusterForReplication is false. "
            f"Run {create} there"
        )
    if bool(here) != bool(there):
        raise PreconditionFailed(
            f"{base} is {_shape(here)} here, but {_shape(there)} on {remote!r}. Delete it there and run {create}"
        )
    if index < there:
        return RemoteTopicAction.SEND
    if index < grown_to and may_create:
        return RemoteTopicAction.GROW
    raise PreconditionFailed(
        f"{base} is {_shape(here)} here, but {_shape(there)} on {remote!r}, so partition {index} has nowhere to go. "
        f"Run `topics update-partitioned-topic -p {here}` there"
    )


async def prepare(remotes: RemoteClusters, topic: TopicName, remote: str, addresses: RemoteAddresses) -> None:
    """Returns once the remote has a topic that this one's entries belong in."""
    may_create, refusal = remotes.cluster.settings.create_remote_topics, None
    here, grown_to = await remotes.cluster.catalog.growth(topic.base)
    if not here and topic.partition_index >= 0:
        raise PreconditionFailed(f"{topic.base} has been deleted, so this partition is left over. Delete it")
    for is_last_look in (False, True):
        there = await remotes.pool.partitions(addresses.service_url, addresses.credentials, topic.base)
        if (step := decide(topic, remote, here, there, grown_to, may_create)) is RemoteTopicAction.SEND:
            return
        if is_last_look:
            break
        try:
            await _create_or_grow(remotes, step, topic.base, remote, addresses, here)
        except HttpRefused as error:
            if error.http_status != Conflict.status and step is RemoteTopicAction.CREATE:
                raise Unavailable(f"{remote!r} refuses to create {topic.base}: {error}") from None
            refusal = error  # Another partition's replicator may have been quicker.
    raise Unavailable(
        f"{remote!r} has not made {topic.base} {_shape(here)}: "
        f"{refusal or 'its admin URL and its broker URL seem to lead to different clusters'}"
    )


async def _create_or_grow(
    remotes: RemoteClusters,
    step: RemoteTopicAction,
    topic: TopicName,
    remote: str,
    addresses: RemoteAddresses,
    partitions: int,
) -> None:
    _, admin_url, credentials = addresses
    if not admin_url:
        flag = "--url-secure" if credentials.prefers_tls else "--url"
        raise PreconditionFailed(f"cannot create {topic} on {remote!r}. Give it a URL with `clusters update {flag}`")
    path = f"/admin/v2/persistent/{topic.namespace}/{topic.encoded}"
    is_new = step is RemoteTopicAction.CREATE
    if partitions:
        path += "/partitions?createLocalTopicOnly=true" if is_new else "/partitions?updateLocalTopicOnly=true"
    method, body = "PUT" if is_new else "POST", str(partitions or "").encode()
    await first_to_answer_async(
        split_hosts(admin_url),
        lambda url: remotes.http.request(method, url + path, body, _JSON, _TIMEOUT_S, credentials=credentials),
    )


def _shape(partitions: int) -> str:
    return f"partitioned in {partitions}" if partitions else "not partitioned"


class SchemaMap:
    """Maps the topic's schema versions here to those at the remote, and registers those that it lacks.

    It holds for one producer only: the next may be on another cluster, or on a topic that was created anew.
    """

    def __init__(self, registry: SchemaRegistry, topic: TopicName, connection: ClientConnection) -> None:
        self._registry = registry
        self._topic = topic
        self._connection = connection
        self.known: dict[bytes, bytes] = {}
        """Empty for a version that names no schema here, and so must name none there."""

    async def learn(self, version: bytes) -> None:
        if len(self.known) >= _MAX_KNOWN_VERSIONS:
            self.known.clear()
        self.known[version] = await self._register(wanted) if (wanted := await self._find(version)) else b""

    async def _find(self, version: bytes) -> RegisteredSchema | None:
        with suppress(NotFound, struct.error):
            return await self._registry.get(self._topic, *VERSION.unpack(version))
        return None

    async def _register(self, wanted: RegisteredSchema) -> bytes:
        # Versions that were passed over go first. Once a later one is there, the remote's strategy may refuse them.
        earlier = [each.schema for each in await self._registry.versions(self._topic) if each.number < wanted.number]
        for schema in await self._missing(earlier) if earlier else ():
            with suppress(Refused):
                await self._add(schema)
        try:
            return await self._add(wanted.schema)
        except Refused as error:
            raise IncompatibleSchema(f"the remote refuses version {wanted.number} of the schema: {error}") from None

    async def _missing(self, earlier: list[Schema]) -> list[Schema]:
        """Those after the remote's latest. None if it has gone its own way."""
        try:
            latest = (await self._connection.ask(get_schema=wire.GetSchema(topic=str(self._topic)))).schema
        except Refused as error:
            return earlier if error.remote_code == wire.TOPIC_NOT_FOUND else []
        for count, schema in enumerate(earlier, 1):
            if schema.data == latest.data:
                return earlier[count:]
        return []

    async def _add(self, schema: Schema) -> bytes:
        sent = schema.on_the_wire(self._topic.base.local)
        return bytes(
            (await self._connection.ask(add_schema=wire.AddSchema(topic=str(self._topic), schema=sent))).version
        )
