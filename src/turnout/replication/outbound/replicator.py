"""A replicator: a cursor, and a producer on one other cluster.

The cursor passes an entry when the remote has confirmed it and all before it. After any fault the replicator starts
again from the cursor, and the remote's deduplication drops what it has already.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from typing import Final

from turnout.errors import PreconditionFailed, StorageError, TurnoutError, Unavailable
from turnout.kernels import core
from turnout.kernels.rows import NAMES_CLUSTERS, NO_LIMIT, REPLICATED, UNREAD
from turnout.log.ack_state import AckState
from turnout.log.cache import CachedRange
from turnout.log.cursor import Cursor
from turnout.log.topic_log import TopicLog
from turnout.model.effective_clusters import REPLICATOR_PREFIX
from turnout.protocol.entries import header_of
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.replication.outbound.frames import FrameBuilder
from turnout.replication.outbound.remote_clusters import RemoteClusters
from turnout.replication.outbound.remote_producer import RemoteLookup, RemoteProducer
from turnout.replication.outbound.remote_topic import SchemaMap
from turnout.runtime import clock
from turnout.runtime.rates import Meter
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import Tasks, wait_for_event
from turnout.topics.dispatch.base import ENTRIES_PER_TURN
from turnout.topics.dispatch.rate_limiter import RateLimit
from turnout.topics.subscription import Subscription

log = logging.getLogger(__name__)

_LONGEST_RETRY_S: Final = 1.0
_STOP_S: Final = 5.0
_IDLE_S: Final = 10.0
"""After this, one that sends only on request gives up its producer."""
_MAX_MARKERS: Final = 100
_ON_REQUEST: Final = "turnout.onRequest"
"""The cursor has been passing over entries that name no cluster."""


class Replicator:
    """Sends one topic's entries to one remote cluster: Pulsar's `GeoPersistentReplicator`.

    One task runs between `start` and `stop`, with at most one producer at a time. A receipt never moves the cursor past
    an entry that is unconfirmed. Each new producer starts at the cursor, and so sends again what the last one left
    unconfirmed.
    """

    def __init__(self, remotes: RemoteClusters, topic_log: TopicLog, cursor: Cursor, rate: RateLimit) -> None:
        self.remote = cursor.name.removeprefix(REPLICATOR_PREFIX)
        self.by_default = False
        """Whether it sends entries that name no cluster. If not, it connects only once an entry names the remote."""
        self.position = Subscription(topic_log, cursor)
        """Has no consumers. Through it, an operator or the TTL can drop the backlog."""
        self.meter = Meter()
        self.rate = rate
        self.producer: RemoteProducer | None = None
        """Only while the remote has admitted the producer."""
        self.failure: str | None = None
        self.failing_since_s = 0.0
        """When the present run of failures began."""
        self.on_connected: Callable[[], None] = lambda: None
        self._next_offset = cursor.acks.floor
        self._remotes = remotes
        self._local = remotes.cluster.settings.cluster_name
        self._log = topic_log
        self._cursor = cursor
        self._lookup = RemoteLookup(remotes, topic_log.topic, self.remote)
        self._tasks = Tasks()
        self._running: asyncio.Task[None] | None = None
        self._woken = asyncio.Event()
        self._progress = asyncio.Event()
        self._record_changed = asyncio.Event()
        self._is_stopping = False
        self._markers: deque[tuple[int, int, bytes]] = deque(maxlen=_MAX_MARKERS)

    @property
    def backlog(self) -> int:
        """In entries."""
        return self.position.backlog

    @property
    def is_in_use(self) -> bool:
        return self.by_default or bool(self.producer or self.failure)

    def start(self, by_default: bool) -> None:
        if self.by_default and not by_default:
            self.stop()
        self.by_default = by_default
        if by_default == (_ON_REQUEST in self._cursor.long_properties):
            self._cursor.long_properties = {} if by_default else {_ON_REQUEST: 1}
            if by_default and self._remotes.cluster.settings.replication_start == "earliest":
                self.stop()
                self._cursor.acks = AckState(self._log.index.start)
            self._cursor.changed()
        if not self._running:
            self._remotes.watchers.setdefault(self.remote, {})[self._note_record_change] = None
            self._running = self._tasks.spawn(self._run())
        self.wake()

    def stop(self) -> None:
        """Waits for nothing, so that no remote can hold up an unload."""
        self._remotes.watchers.get(self.remote, {}).pop(self._note_record_change, None)
        self._tasks.cancel()
        if producer := self.producer:
            self._ack_confirmed(producer)
            producer.ended(None)
        self._running = self.producer = None
        self._progress.set()

    def wake(self) -> None:
        self._woken.set()

    def send_marker(self, behind: int, kind: int, payload: bytes) -> None:
        """Sends it after the entries below an offset. It may be lost."""
        self._markers.append((behind, kind, payload))
        self.wake()

    async def stop_gracefully(self) -> None:
        """Sends no more, and gives Apache Pulsar a moment for its receipts, since it may store a resend twice."""
        self._is_stopping, deadline = True, clock.monotonic() + _STOP_S
        while self.producer and not self.producer.is_turnout and self.producer.unconfirmed:
            if (left_s := deadline - clock.monotonic()) <= 0:
                return
            await wait_for_event(self._progress, left_s)

    async def delay_s(self) -> int:
        """The age of the oldest entry that the remote has not confirmed."""
        try:
            oldest_ms = await self._log.published_by_ms(self._cursor.acks.floor) if self.backlog else 0
        except StorageError:
            return 0
        return max(0, int(clock.time() - oldest_ms / 1000)) if oldest_ms else 0

    def _note_record_change(self) -> None:
        self._record_changed.set()
        self.wake()

    async def _run(self) -> None:
        retry = Retry(0.01, _LONGEST_RETRY_S)
        while True:
            producer, started = None, clock.monotonic()
            try:
                await self._wait_for_work()
                producer = await self._lookup.connect(self.wake)
                try:
                    await self._use(producer)
                finally:
                    producer.ended(None)
                    self._lookup.follow(producer)
                    if self.producer is producer:
                        self.producer = None
                        self._progress.set()
            except TurnoutError as error:
                self._report(str(error))
            except Exception:
                log.exception("the replicator of %s to %r failed", self._log.topic, self.remote)
                self.failure = "the replicator failed; the broker's log says why"
            if producer and (producer.has_receipts or clock.monotonic() - started > 10 * _LONGEST_RETRY_S):
                retry.reset()
            # A first redirect is followed at once, and two brokers that point at each other are not.
            delay_s = retry.next_delay_s()
            if retry.waits > 1 or not (producer and producer.assigned_url):
                await wait_for_event(self._record_changed, delay_s)

    def _report(self, failure: str | None) -> None:
        if not self.failure:
            self.failing_since_s = clock.monotonic()
        if failure and failure != self.failure:
            log.warning("%s is not being replicated to %r: %s", self._log.topic, self.remote, failure)
        elif self.failure and not failure:
            log.info("%s is being replicated to %r again", self._log.topic, self.remote)
        self.failure = failure

    def _is_wanted(self, header: EntryHeader) -> bool:
        if header.replicated_from or header.marker_type:  # One hop only.
            return False
        return self.remote in header.replicate_to if header.replicate_to else self.by_default

    def _count_unwanted(self, run: CachedRange, offset: int) -> int:
        """How many entries from there on are seen not to be wanted without a look at their headers."""
        mask, flags = (REPLICATED, REPLICATED) if self.by_default else (NAMES_CLUSTERS | UNREAD, 0)
        return core.measure(run.entries.rows, offset - run.start, NO_LIMIT, mask, flags, NO_LIMIT, NO_LIMIT)[0]

    async def _wait_for_work(self) -> None:
        """Passes what is not for the remote, so that one which is down has only its own entries as a backlog."""
        while True:
            self._woken.clear()
            while (offset := self._cursor.acks.floor) < self._log.index.end:
                run = await self._log.read(offset)
                offset += self._count_unwanted(run, offset)
                for entry in run.entries[offset - run.start : offset - run.start + ENTRIES_PER_TURN]:
                    if self._is_wanted(header_of(entry)):
                        self._ack_below(offset)
                        return
                    offset += 1
                self._ack_below(offset)
                await asyncio.sleep(0)
            if self.by_default:
                return
            self.failure = None
            await self._woken.wait()

    async def _use(self, producer: RemoteProducer) -> None:
        name = f"{REPLICATOR_PREFIX}{self._local}-->{self.remote}"
        await producer.open(self._log.topic, name, self._log.identity)
        schemas = SchemaMap(self._remotes.schemas, self._log.topic, producer.connection)
        self._next_offset = self._cursor.acks.floor
        if not producer.is_over:
            self.producer = producer
            self.on_connected()
        while True:
            self._woken.clear()
            self._ack_confirmed(producer)
            if producer.is_over:
                break
            if self._record_changed.is_set():
                self._record_changed.clear()
                if await self._lookup.is_outdated():
                    return
            offset = self._next_offset = max(self._next_offset, self._cursor.acks.floor)
            if self.failure and (producer.has_receipts or not self.backlog):
                self._report(None)
            while self._markers and self._markers[0][0] <= offset:
                producer.send_marker(*self._markers.popleft()[1:], self._local)
            if offset >= self._log.index.end or not producer.has_room or self._is_stopping:
                if self.by_default:
                    await self._woken.wait()
                elif producer.unconfirmed or clock.monotonic() - producer.used_at < _IDLE_S:
                    await wait_for_event(self._woken, _IDLE_S)
                else:
                    return
                continue
            if self.rate.bucket.is_limited and min(self.rate.room()) < 1:
                await wait_for_event(self._woken, min(_LONGEST_RETRY_S, self.rate.bucket.wait_s()))
                continue
            try:
                await self._send_from(offset, producer, schemas)
            except TurnoutError:
                # What is on its way is confirmed first. Else the cursor would never reach the entry that is at fault.
                while producer.unconfirmed and not producer.is_over:
                    await wait_for_event(self._woken, _LONGEST_RETRY_S)
                self._ack_confirmed(producer)
                raise
        if producer.failure:
            raise Unavailable(producer.failure)

    async def _send_from(self, offset: int, producer: RemoteProducer, schemas: SchemaMap) -> None:
        run = await self._log.read(offset)
        if producer.is_over or self._is_stopping:
            return
        builder = FrameBuilder(
            producer, self._local, self._log.identity_of(run.ledger_id), schemas.known, self._is_wanted
        )
        # Only a cursor that Apache Pulsar wrote has acks above its floor.
        batch = builder.pack(run, offset, self._cursor.acks.above, self.rate.room())
        self._next_offset = batch.next_offset
        if batch.frames:
            producer.send(batch.offsets, b"".join(batch.frames))
            self.meter.add(batch.messages, batch.size_bytes)
            self.rate.bucket.spend(batch.messages, batch.size_bytes)
        if batch.oversize_bytes:
            raise PreconditionFailed(
                f"entry {self._log.index.position(batch.next_offset)} has {batch.oversize_bytes} bytes, too many for "
                f"the remote. Raise maxMessageSize there, or drop it with `topics skip -s {self._cursor.name} -n 1`"
            )
        if batch.unknown_version:
            await schemas.learn(batch.unknown_version)
        elif batch.next_offset < self._log.index.end:
            await asyncio.sleep(0)

    def _ack_confirmed(self, producer: RemoteProducer) -> None:
        self._ack_below(next((run.start for run in producer.unconfirmed if run.start >= 0), self._next_offset))
        self._progress.set()

    def _ack_below(self, offset: int) -> None:
        if offset > self._cursor.acks.floor:
            self._cursor.acks.add_range(0, offset)
            self._cursor.changed()
