"""Producers, consumers and readers that behave as the Java client does, and tell the model all that they see."""

import asyncio
import itertools
import struct
from collections import deque

from tests.simulation.names import COMPACTED, HISTORY, region_of, token, tokens_in
from tests.simulation.stored import base_of
from turnout.protocol import entries
from turnout.protocol.frames import FrameParser, encode
from turnout.protocol.pb import wire_pb2 as wire

EXCLUSIVE, SHARED, FAILOVER, KEY_SHARED = range(4)
DAY_S = 86_400
_FIELDS = {field.number: field.name for field in wire.Command.DESCRIPTOR.fields}
_TRANSIENT = (wire.SERVICE_NOT_READY, wire.METADATA, wire.PERSISTENCE, wire.CONSUMER_BUSY, wire.PRODUCER_BUSY)
_PATIENCE_S = 40
_FAILURES_BEFORE_RESTART = 6
"""Then the application starts again, from its service URL."""


class Refused(Exception):
    def __init__(self, code, reason):
        super().__init__(reason)
        self.code = code


class Connection(asyncio.Protocol):
    def __init__(self, on_frame):
        self.is_over = asyncio.Event()
        self._on_frame = on_frame
        self._parser = FrameParser(2**24)
        self._answers = {}
        self._ids = itertools.count(1)

    def connection_made(self, transport):
        self.stream = transport
        self.write(connect=wire.Connect(client_version="Pulsar-Java-v4.2.4", protocol_version=21))

    def connection_lost(self, error):
        self.is_over.set()
        for answer in self._answers.values():
            answer.done() or answer.set_result(None)

    def data_received(self, data):
        for command, entry in self._parser.feed(data):
            body = getattr(command, name := _FIELDS[command.type])
            if name == "ping":
                self.write(pong=wire.Empty())
            elif name not in ("close_producer", "close_consumer") and (
                answer := self._answers.pop(getattr(body, "request_id", 0), None)
            ):
                answer.done() or answer.set_result(body)
            elif not self.is_over.is_set():
                self._on_frame(self, name, body, entry)

    def write(self, entry=b"", **command):
        self.stream.write(encode(entry, **command))

    def request(self, **command):
        (body,) = command.values()
        body.request_id = next(self._ids)
        answer = self._answers[body.request_id] = asyncio.get_running_loop().create_future()
        self.write(**command)
        if self.stream.is_closing():
            answer.set_result(None)
        return answer

    async def ask(self, **command):
        async with asyncio.timeout(_PATIENCE_S):
            body = await self.request(**command)
        if body is None:
            raise ConnectionResetError
        if "code" in body.DESCRIPTOR.fields_by_name and body.HasField("code"):
            raise Refused(body.code, body.reason)
        return body


class Client:
    """Keeps one producer or consumer attached: it looks the topic up, and follows every redirect."""

    def __init__(self, world, rng, cluster, log):
        self.log, self.region = log, region_of(cluster)
        self.last_refusal = None
        self._world, self._model, self._rng = world, world.model, rng
        self._topic = f"persistent://{log}"
        self._home = self._service_url = world.urls(cluster)["brokerServiceUrl"]
        self._assigned_url = None
        self._connection = None
        """Only while it is attached."""
        self._task = None

    def start(self):
        if not self._task:
            self._service_url, self._assigned_url = self._home, None
            self._task = self._world.outside.spawn(self._keep_attached())
        return self

    def stop(self):
        if self._task:
            self._task.cancel()
        self._task = self._connection = None

    async def query(self, **command):
        """Asks any broker of the cluster that it was last sent to."""
        connection = await self._connect(self._service_url)
        try:
            return await connection.ask(**command)
        finally:
            connection.stream.abort()

    async def _connect(self, url):
        host = self._rng.choice(url.removeprefix("pulsar://").split(",")).partition(":")[0]
        await self._world.network.connect(connection := Connection(self._on_frame), host, 6650, None)
        return connection

    async def _keep_attached(self):
        failures = 0
        while True:
            try:
                await self._attach_once()
                failures = 0
            except (OSError, TimeoutError, Refused) as error:
                self._note_failure(error)
                if (failures := failures + 1) % _FAILURES_BEFORE_RESTART == 0:
                    self._service_url = self._home
                await asyncio.sleep(min(3.0, 0.1 * 2**failures))

    async def _attach_once(self):
        url, self._assigned_url = self._assigned_url, None
        if not url:
            await asyncio.sleep(0.02)
            url = (await self.query(lookup=wire.Lookup(topic=self._topic))).url
        connection = await self._connect(url)
        try:
            attaching = asyncio.ensure_future(self._attach(connection))
            attaching.add_done_callback(
                lambda done: done.cancelled() or (done.exception() and connection.is_over.set())
            )
            await connection.is_over.wait()
            if attaching.done():
                attaching.result()
        finally:
            attaching.cancel()
            if self._connection is connection:
                self._connection = None
            connection.is_over.set()
            connection.stream.abort()

    def _note_failure(self, error):
        self.last_refusal = str(error) or repr(error)
        is_final = isinstance(error, Refused) and error.code not in _TRANSIENT
        is_explained = any(
            self._model.is_waived(self.log, what) for what in ("service", "refusals", "ids", self.region)
        )
        if is_final and not (is_explained or any(each.covers(self.log) for each in self._model.discards)):
            self._world.fail("P8", f"a client of {self.log} in {self.region} was refused: {error}")

    def _on_frame(self, connection, name, body, entry):
        if name == "topic_migrated":
            self._service_url = body.url
        elif name in ("close_producer", "close_consumer"):
            self._world.trace(self.log, name, body.assigned_url)
            self._assigned_url = body.assigned_url
            connection.is_over.set()
        elif name != "connected":
            self._handle(connection, name, body, entry)


class Producer(Client):
    def __init__(self, world, rng, cluster, log, has_schema=False):
        super().__init__(world, rng, cluster, log)
        self.pending = deque()
        """The entries that have no receipt: each one's header, payload and messages."""
        self._name = f"producer-{rng.getrandbits(48):x}"
        self._sequence = itertools.count()
        self._attempts = itertools.count()
        self._version = b""
        self._schema = None
        if has_schema:
            fields = f'[{{"name": "field{rng.randrange(3)}", "type": "int"}}]'
            self._schema = f'{{"type": "record", "name": "Order", "fields": {fields}}}'.encode()

    def publish(self, kind="plain", delay_s=0):
        """`kind` is `plain`, `batch`, `chunks` or `tombstone`."""

        def new_message(**traits):
            key = f"{self._name}-{self._rng.randrange(4)}".encode()
            return self._model.new_message(self.region, self.log, key, self._name, header.sequence_id, **traits)

        now_ms = int(self._world.loop.wall_time() * 1000)
        header = wire.EntryHeader(producer_name=self._name, sequence_id=next(self._sequence), publish_time_ms=now_ms)
        if kind == "batch":
            batch, payload = [new_message() for _ in range(self._rng.randint(2, 4))], b""
            for message in batch:
                value = token(message.number)
                item = wire.BatchItem(key=message.key, value_size=len(value)).SerializeToString()
                payload += struct.pack(">I", len(item)) + item + value
            header.batch_size = len(batch)
            self._queue(header, payload, batch)
            return batch
        header.deliver_at_ms = now_ms + int(delay_s * 1000) if delay_s else 0
        parts = 3 if kind == "chunks" else 1
        message = new_message(parts=parts, due_s=header.deliver_at_ms / 1000, is_tombstone=kind == "tombstone")
        header.key = message.key
        if message.is_tombstone:
            header.properties.add(key="token", value=token(message.number).decode())
        for part in range(parts):
            chunk = wire.EntryHeader()
            chunk.CopyFrom(header)
            if parts > 1:
                chunk.chunk_uuid, chunk.chunk_count, chunk.chunk_id = f"{self._name}-{header.sequence_id}", parts, part
            self._queue(chunk, b"" if message.is_tombstone else token(message.number, part), [message])
        return [message]

    def _queue(self, header, payload, messages):
        self.pending.append((header, payload, messages))
        if self._connection:
            self._send(header, payload, messages)

    def _send(self, header, payload, messages):
        for message in messages:
            self._model.sent(message)
        if self._version:
            header.schema_version = self._version
            messages[0].schema = self._version, self._schema
        send = wire.Send(producer_id=0, sequence_id=header.sequence_id, message_count=header.batch_size)
        self._connection.write(entries.build(header, payload), send=send)

    async def _attach(self, connection):
        request = wire.Producer(
            topic=self._topic, producer_id=0, name=self._name, named_by_user=False, attempt=next(self._attempts)
        )
        if self._schema:
            request.schema.MergeFrom(wire.Schema(name="", data=self._schema, type=2))
        self._version = (await connection.ask(producer=request)).schema_version
        if not connection.is_over.is_set():
            self._connection = connection
            for each in self.pending:
                self._send(*each)

    def _handle(self, connection, name, body, entry):
        is_next = self.pending and self.pending[0][0].sequence_id == getattr(body, "sequence_id", None)
        if is_next and name == "send_error" and self.pending[0][0].chunk_id and self._world.dead_storage:
            self.pending.popleft()[2][0].is_abandoned = True  # Its first chunks were on the storage that is lost.
            return
        if name != "send_receipt" or not is_next:
            self._world.fail("P2", f"a producer of {self.log} got an unexpected {name}: {body}")
            return
        header, _, messages = self.pending.popleft()
        self._world.trace(self.log, body.id.ledger, body.id.entry)
        for index, message in enumerate(messages if header.chunk_id + 1 >= header.chunk_count else ()):
            self._model.confirmed(message, (body.id.ledger, body.id.entry, index) if body.id.ledger >= 0 else None)


class Consumer(Client):
    def __init__(self, world, rng, cluster, log, name, kind=EXCLUSIVE, *, cumulative=False, holds=0.0, may_create=True):
        """It leaves the share `holds` of its messages unacked, until it is next attached."""
        super().__init__(world, rng, cluster, log)
        self.name, self.kind, self.holds = name, kind, holds
        self.received = []
        self._is_cumulative = cumulative and kind in (EXCLUSIVE, FAILOVER)
        self._may_create = may_create
        self._chunks = {}

    def seek_to_start(self):
        async def seek(connection):
            self._model.begin_rewind(topic := base_of(self.log))
            answer = connection.request(seek=wire.Seek(consumer_id=0, id=wire.MessageId(ledger=-1, entry=-1)))
            if await answer is None:  # A broker may still pass it on.
                await asyncio.sleep(120)
            self._model.end_rewind(topic)

        if self._connection:
            self._world.outside.spawn(seek(self._connection))

    def _subscription(self):
        return wire.Subscribe(
            topic=self._topic,
            subscription=self.name,
            type=self.kind,
            consumer_id=0,
            from_earliest=True,
            may_create_topic=self._may_create,
        )

    async def _attach(self, connection):
        self._subscribed_at, self._last_id, self._has_hole = self._world.loop.now, None, False
        self._chunks = {}
        await connection.ask(subscribe=self._subscription())
        self._subscribed()
        if not connection.is_over.is_set():
            self._connection = connection
            connection.write(flow=wire.Flow(consumer_id=0, permits=100_000))
        while True:
            await asyncio.sleep(2)
            self._drop_orphans(connection)

    def _subscribed(self):
        if self._may_create:
            self._model.subscribed(self.region, self.log, self.name, self._subscribed_at)

    def _handle(self, connection, name, body, entry):
        if name != "delivery":
            return
        position = body.id.ledger, body.id.entry
        self._world.trace(self.log, self.name, position)
        if self.kind == EXCLUSIVE and self._last_id and position <= self._last_id:
            self._world.fail("P2", f"{self.name!r} on {self.log} got {position} after {self._last_id}")
        self._last_id, header = position, entries.header_of(entry)
        found = tokens_in(entry)
        indexes = header.kept_indexes or range(len(found))
        if len(found) > 1 and body.unacked_bits:
            found, indexes = zip(
                *((t, i) for t, i in zip(found, indexes, strict=True) if body.unacked_bits[0] >> i & 1), strict=True
            )
        messages, positions = [self._model.messages[number] for number, _ in found], [position]
        if header.chunk_count > 1:
            self._chunks.setdefault(messages[0], []).append((found[0][1], position))
            if len({part for part, _ in self._chunks[messages[0]]}) < header.chunk_count:
                return
            chunks = self._chunks.pop(messages[0])
            positions, position = [at for _, at in chunks], max(chunks)[1]
        ids = [(*position, index) for index in indexes]
        for message, message_id in zip(messages, ids, strict=True):
            self.received.append(message)
            broker, is_shared = connection.stream.peer.process, self.kind in (SHARED, KEY_SHARED)
            self._model.delivered(message, self.region, self.name, message_id, self._subscribed_at, broker, is_shared)
        self._process(connection, messages, ids, positions)

    def _process(self, connection, messages, ids, positions):
        def ack():
            if connection.is_over.is_set():
                return
            for message in messages:
                self._model.acked(message, self.region, self.name)
            connection.request(ack=self._ack(positions, is_cumulative)).add_done_callback(note_receipt)

        def note_receipt(answer):
            if answer.result() and not answer.result().HasField("code"):
                for message, message_id in zip(messages, ids, strict=True):
                    self._model.ack_confirmed(message, self.region, self.name, message_id, delivered_at)

        if self._rng.random() < self.holds:
            self._has_hole = True
            return
        is_cumulative = self._is_cumulative and not (self._has_hole or self._chunks)
        delivered_at = self._world.loop.now
        self._world.loop.call_later(0 if self._is_cumulative else self._rng.random() ** 3 * 0.3, ack)

    def _ack(self, positions, is_cumulative=False):
        ids = [wire.MessageId(ledger=ledger, entry=entry) for ledger, entry in positions]
        return wire.Ack(consumer_id=0, cumulative=is_cumulative, ids=ids[-1:] if is_cumulative else ids)

    def _drop_orphans(self, connection):
        """As a client does with the chunks of a message that will never be whole."""
        for message, chunks in list(self._chunks.items()):
            if (self.region, self.name) not in message.holders or message.is_abandoned:
                connection.write(ack=self._ack([at for _, at in chunks]))
                del self._chunks[message]


class Reader(Consumer):
    """Reads a topic's history, or its compacted view, from the start."""

    def __init__(self, world, rng, cluster, log, *, compacted=False):
        super().__init__(world, rng, cluster, log, f"reader-{rng.getrandbits(48):x}", may_create=False)
        self.holder = COMPACTED if compacted else HISTORY
        self._read_through = (-1, -1, -1)

    def _subscription(self):
        request = super()._subscription()
        request.durable, request.read_compacted = False, self.holder == COMPACTED
        request.start_at.ledger, request.start_at.entry, request.start_at.batch_index = self._read_through
        return request

    def _process(self, connection, messages, ids, positions):
        if not self._chunks:
            self._read_through = max(self._read_through, ids[-1])
            connection.write(ack=self._ack(positions, is_cumulative=True))
