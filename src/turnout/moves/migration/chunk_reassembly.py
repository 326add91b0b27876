"""Makes whole a chunked message whose first chunks a drain left on blue.

A client forgets each chunk that has its receipt. So one that stalled, or lost its connection or its broker, sends green
only the rest. Green holds those sends, copies the first chunks from blue, and stores the rest behind them. If blue no
longer has them, the rest is refused, so that the application gets no receipt for a message that cannot arrive.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Final, TypeVar

from msgspec import Struct

from turnout.broker.broker import Broker
from turnout.broker.rpc import RpcMethod
from turnout.client.http import HttpRefused
from turnout.errors import NotFound, TurnoutError, Unavailable
from turnout.kernels.entry_range import EntryRange
from turnout.model.migration_types import LogMigrationState, RemoteCluster
from turnout.moves.migration.rpc import ClusterRpc
from turnout.protocol import entries
from turnout.protocol.frames import MalformedFrame
from turnout.protocol.names import TopicName
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import KeyedLocks, Tasks
from turnout.topics.producer import FirstChunks, Producer
from turnout.topics.stored_chunks import ChunkedMessage, find_chunks
from turnout.topics.topic import Topic

log = logging.getLogger(__name__)

T = TypeVar("T")
_TIMEOUT_S: Final = 120.0
"""For a cluster or storage that does not answer. After it, the first chunks count as gone."""
_MAX_MESSAGES: Final = 10_000


class FindChunks(Struct, frozen=True):
    topic: str
    replicated_from: str
    producer_name: str
    uuid: str
    publish_time_ms: int
    """Tells it from an earlier message of a producer that has restarted and used the uuid again."""


class ReadChunk(Struct, frozen=True):
    topic: str
    ledger: int
    entry: int


FIND_CHUNKS: Final = RpcMethod("find-chunks", FindChunks, list[tuple[int, int]])
"""Answers with the ledger and entry of each chunk, from the first on."""
READ_CHUNK: Final = RpcMethod("read-chunk", ReadChunk, bytes)


class ChunkReassembly:
    """A broker's part at both ends. As blue it reads chunks for green, and as green it tracks each adopted topic's."""

    def __init__(self, broker: Broker, cluster_rpc: ClusterRpc, tasks: Tasks) -> None:
        self._broker = broker
        self._cluster_rpc = cluster_rpc
        self._tasks = tasks
        cluster_rpc.serve(FIND_CHUNKS, self._find)
        cluster_rpc.serve(READ_CHUNK, self._read)
        broker.on_loaded.append(self._on_loaded)

    def _on_loaded(self, topic: Topic) -> None:
        if (marker := topic.log.migration_marker) and marker.stage is LogMigrationState.ADOPTED:
            topic.publish_path.first_chunks = _FirstChunkTracker(topic, self._cluster_rpc, marker.remote, self._tasks)

    async def _find(self, request: FindChunks) -> list[tuple[int, int]]:
        topic_log = (await self._broker.acquire(TopicName.parse(request.topic))).log
        message = ChunkedMessage(request.replicated_from, request.producer_name, request.uuid)
        offsets = (await find_chunks(topic_log, message)).offsets
        if offsets and entries.header_of(await topic_log.entry(offsets[0])).publish_time_ms != request.publish_time_ms:
            return []
        return [topic_log.index.position(offset) for offset in offsets]

    async def _read(self, request: ReadChunk) -> bytes:
        topic_log = (await self._broker.acquire(TopicName.parse(request.topic))).log
        if (offset := topic_log.index.offset(request.ledger, request.entry)) is None:
            raise NotFound(f"{request.topic} no longer has the entry {request.ledger}:{request.entry}")
        return await topic_log.entry(offset)


class _FirstChunkTracker:
    """How much of each recent chunked message one loaded topic has. What is not known here is found in the logs."""

    def __init__(self, topic: Topic, cluster_rpc: ClusterRpc, source: RemoteCluster, tasks: Tasks) -> None:
        self._topic = topic
        self._appender = topic.log.appender
        self._cluster_rpc = cluster_rpc
        self._source = source
        self._tasks = tasks
        self._known: dict[ChunkedMessage, FirstChunks] = {}
        self._locks = KeyedLocks[ChunkedMessage]()

    def before(self, chunk: EntryHeader) -> FirstChunks | None:
        first = self._known.get(ChunkedMessage.of(chunk))
        return first if first and (not first.chunks or first.chunks >= chunk.chunk_id) else None

    def note(self, chunk: EntryHeader, copy_uuid: str) -> None:
        self._remember(ChunkedMessage.of(chunk), FirstChunks(chunk.chunk_id + 1, copy_uuid))

    def fetch(self, chunk: EntryHeader, producer: Producer) -> None:
        self._tasks.spawn(self._fetch(chunk, producer))

    def _remember(self, message: ChunkedMessage, first: FirstChunks) -> None:
        self._known.pop(message, None)
        self._known[message] = first
        if len(self._known) > _MAX_MESSAGES:
            del self._known[next(iter(self._known))]

    async def _fetch(self, chunk: EntryHeader, producer: Producer) -> None:
        try:
            async with self._locks.hold(message := ChunkedMessage.of(chunk)):
                if not self.before(chunk):
                    self._remember(message, await self._restore_with_retries(chunk))
                producer.release_held()
        except (TurnoutError, MalformedFrame) as error:
            log.info("%s disconnects producer %r: %s", self._topic.name, producer.name, error)
            producer.stop()
            producer.release_held()
            if not (self._topic.is_closing or self._topic.migration):  # Those tell it where to go.
                producer.when_drained(partial(self._topic.disconnect, producer))

    async def _restore_with_retries(self, chunk: EntryHeader) -> FirstChunks:
        retry = Retry(0.05, 2, _TIMEOUT_S, from_now=True)
        while True:
            self._check_writable()
            try:
                return await self._restore(chunk)
            except TurnoutError as error:
                self._check_writable()
                is_refused = isinstance(error, HttpRefused) and error.http_status < 500
                if is_refused or isinstance(error, NotFound) or retry.has_timed_out():
                    log.warning("%s lacks the first chunks of %r: %s", self._topic.name, chunk.chunk_uuid, error)
                    return FirstChunks(0)
            await retry.wait()

    async def _restore(self, chunk: EntryHeader) -> FirstChunks:
        topic, message = self._topic, ChunkedMessage.of(chunk)
        await self._flush()
        uuid, offsets = await find_chunks(topic.log, message)
        if len(offsets) >= chunk.chunk_id:
            # A drain that was rolled back has acked them, so consumers would not be sent them again.
            acks = [each.cursor.acks for each in topic.subscriptions.values() if each.cursor.durable]
            if len(offsets) < chunk.chunk_count and any(offset in each for each in acks for offset in offsets):
                return await self._copy(message, offsets, topic.log.entry)
            return FirstChunks(len(offsets), "" if uuid == message.uuid else uuid)

        async def read(position: tuple[int, int]) -> bytes:
            return await self._cluster_rpc.ask(url, READ_CHUNK, ReadChunk(str(topic.name), *position), topic.name)

        url, request = self._source.admin_url, FindChunks(str(topic.name), *message, chunk.publish_time_ms)
        positions = await self._cluster_rpc.ask(url, FIND_CHUNKS, request, topic.name)
        if len(positions) < chunk.chunk_id:
            raise NotFound(f"cluster {self._source.name!r} does not have them either")
        if len(positions) >= chunk.chunk_count:  # It is whole there, and only receipts were lost.
            return FirstChunks(len(positions))
        return await self._copy(message, positions, read)

    async def _copy(
        self, message: ChunkedMessage, positions: Sequence[T], read: Callable[[T], Awaitable[bytes]]
    ) -> FirstChunks:
        topic, uuid = self._topic, message.new_copy_uuid()
        for position in positions:
            header = entries.header_of(entry := await read(position))
            header.chunk_uuid = uuid
            self._check_writable()
            copy = entries.build(header, entries.payload_of(entry))
            self._appender.append(EntryRange.of([copy]).with_headers(), lambda _: None)
            await self._flush()
        # Deduplication has counted these chunks already, and would fall back if the next load read them from the log.
        if topic.publish_path.deduplication:
            topic.publish_path.deduplication.snapshot()
        topic.replication.snapshot()
        log.info("%s has copied the first %d chunks of %r", topic.name, len(positions), message.uuid)
        return FirstChunks(len(positions), uuid)

    async def _flush(self) -> None:
        await self._appender.flush()
        if failure := self._appender.failure:
            raise failure

    def _check_writable(self) -> None:
        self._topic.check_writable()
        if self._topic.migration:
            raise Unavailable(f"{self._topic.name} is migrating")
