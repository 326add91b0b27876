"""A replicator's producer on a remote broker, and the lookups that find that broker.

What was sent and has no receipt is not kept. The next producer reads it from the log again.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Final

from turnout.client.connection import ClientConnection
from turnout.client.pool import BrokerAddress
from turnout.protocol import entries
from turnout.protocol.client_session import DEFAULT_MAX_MESSAGE_BYTES
from turnout.protocol.frames import FRAME_PADDING_BYTES, encode
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.replication.outbound import remote_topic
from turnout.replication.outbound.remote_clusters import RemoteAddresses, RemoteClusters
from turnout.runtime import clock
from turnout.topics.client import timestamp

LOG_KEY: Final = "turnout.log"
"""In a producer's metadata. With it a replicator names its log, and asks for one receipt for each stored group."""
WINDOW_BYTES: Final = 4 * 2**20
"""Sent and not confirmed. It is half of what stops a broker reading a connection, which other topics share."""
_TRIES_AFTER_MIGRATION: Final = 5


class RemoteProducer:
    """A producer on one connection, from its PRODUCER request until it ends. It never reconnects.

    `unconfirmed` is in the order of sending, with -1 for a marker that awaits a receipt. Turnout confirms everything up
    to an offset with one receipt, and Apache Pulsar gives one for each send. Once `is_over` is set, no receipt reaches
    it.
    """

    def __init__(self, connection: ClientConnection, connected: wire.Connected, wake: Callable[[], None]) -> None:
        self.connection = connection
        self.wake = wake
        self.is_turnout = connected.server_version.startswith("Turnout")
        self.max_frame_bytes = (connected.max_message_size or DEFAULT_MAX_MESSAGE_BYTES) + FRAME_PADDING_BYTES
        self.since = timestamp()
        self.used_at = clock.monotonic()
        self.unconfirmed: deque[range] = deque()
        """The offsets of the entries that have no receipt, in runs. None is empty."""
        self.has_receipts = False
        self.is_over = False
        self.failure: str | None = None
        self.assigned_url = ""
        self.migrated_url = ""
        self.id = next(connection.session.ids)
        self._writes: deque[tuple[int, int]] = deque()
        """The last offset in each write that is not confirmed, and its size."""
        self._unconfirmed_bytes = 0
        self._opening: asyncio.Task[object] | None = None

    @property
    def has_room(self) -> bool:
        return self.connection.writable and self._unconfirmed_bytes < WINDOW_BYTES

    async def open(self, topic: TopicName, name: str, log_id: str) -> None:
        """A broker may answer with a redirect alone, so this also returns when the producer is closed."""
        self.connection.producers[self.id] = self
        request = wire.Producer(
            topic=str(topic), producer_id=self.id, name=name, metadata=[wire.Pair(key=LOG_KEY, value=log_id)]
        )
        opening = self._opening = asyncio.create_task(self.connection.ask(producer=request))
        try:
            await asyncio.wait([opening])
        finally:
            opening.cancel()
        if not opening.cancelled():
            opening.result()

    def frame(self, offset: int, header: wire.EntryHeader, entry: bytes) -> bytes:
        """The offset serves as the sequence id."""
        send = wire.Send(producer_id=self.id, sequence_id=offset)
        if not self.is_turnout:
            send.message_count, send.is_chunk = header.batch_size, header.chunk_count > 1
        return encode(entry, send=send)

    def send(self, offsets: list[range], frames: bytes) -> None:
        self.used_at = clock.monotonic()
        self.unconfirmed += offsets
        self._writes.append((offsets[-1][-1], len(frames)))
        self._unconfirmed_bytes += len(frames)
        self.connection.write(frames)

    def send_marker(self, kind: int, payload: bytes, source: str) -> None:
        """A marker is in no log here, so nothing waits for its receipt. Only Apache Pulsar gives one."""
        header = wire.EntryHeader(
            producer_name="pulsar.marker",
            sequence_id=0,
            publish_time_ms=clock.time_ms(),
            replicated_from=source,
            marker_type=kind,
        )
        if not self.is_turnout:
            self.unconfirmed.append(range(-1, 0))
        send = wire.Send(producer_id=self.id, sequence_id=0, is_marker=True)
        self.connection.write(encode(entries.build(header, payload), send=send))

    def confirmed(self, receipt: wire.SendReceipt) -> None:
        waiting = self.unconfirmed
        if self.is_turnout:
            through = receipt.sequence_id
            while waiting and waiting[0].start <= through:
                if rest := range(through + 1, waiting.popleft().stop):
                    waiting.appendleft(rest)
        else:  # What Pulsar puts in a receipt depends on its version and settings, but there is one for each send.
            through = waiting.popleft().start if waiting else -1  # Each of its runs has one entry.
        while self._writes and self._writes[0][0] <= through:
            self._unconfirmed_bytes -= self._writes.popleft()[1]
        self.has_receipts = True
        self.wake()

    def migrated(self, service_url: str) -> None:
        self.migrated_url = service_url

    def ended(self, failure: str | None, assigned_url: str = "") -> None:
        """Receipts that come after this count for nothing, since an entry before theirs may have been refused."""
        if not self.is_over:
            self.is_over, self.failure, self.assigned_url = True, failure, assigned_url
            self.connection.producers.pop(self.id, None)
            self.connection.write(self.connection.session.request(close_producer=wire.Close(id=self.id))[1])
            if self._opening:
                self._opening.cancel()
            self.wake()


class RemoteLookup:
    """Chooses the broker for a replicator's next producer, as Pulsar's `ConnectionHandler` does.

    A broker that the last producer was assigned to is tried once, with no lookup. After a migration, lookups go to the
    new cluster, and now and then to the old one. A change to the cluster's record discards both.
    """

    def __init__(self, remotes: RemoteClusters, topic: TopicName, remote: str) -> None:
        self._remotes = remotes
        self._topic = topic
        self._remote = remote
        self._addresses: RemoteAddresses | None = None
        self._route: BrokerAddress | None = None
        self._assigned: BrokerAddress | None = None
        self._migrated_url = ""
        self._tries = 0

    async def is_outdated(self) -> bool:
        """Whether the cluster's record has another broker URL or other credentials than at the last call."""
        before, self._addresses = self._addresses, await self._remotes.addresses(self._remote)
        if changed := bool(before and before._replace(admin_url=self._addresses.admin_url) != self._addresses):
            self._assigned, self._migrated_url = None, ""
        return changed

    async def connect(self, wake: Callable[[], None]) -> RemoteProducer:
        await self.is_outdated()
        route, self._assigned = self._assigned, None
        if not route:
            addresses = await self._remotes.addresses(self._remote)
            self._tries += 1
            # The topic may have left its new cluster too. The old one still knows where it is.
            if self._migrated_url and self._tries % (_TRIES_AFTER_MIGRATION + 1):
                addresses = addresses._replace(service_url=self._migrated_url)
            await remote_topic.prepare(self._remotes, self._topic, self._remote, addresses)
            route = await self._remotes.pool.look_up(addresses.service_url, addresses.credentials, self._topic)
        self._route = route
        return RemoteProducer(*await self._remotes.pool.to(route), wake)

    def follow(self, ended: RemoteProducer) -> None:
        if ended.migrated_url or ended.has_receipts:
            self._migrated_url, self._tries = ended.migrated_url or self._migrated_url, 0
        if ended.assigned_url and self._route:
            self._assigned = self._route._replace(
                url=ended.assigned_url, proxy_url=None if ended.migrated_url else self._route.proxy_url
            )
