"""A connected producer: its sends go to the log in groups, and its receipts come back in order."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import Final, NamedTuple, Protocol

from prometheus_client import Counter

from turnout.kernels import core
from turnout.kernels.entry_range import NO_ENTRIES, EntryRange
from turnout.kernels.rows import CHUNK, SEQUENCE_IDS, SendGroup
from turnout.log.appender import Appender
from turnout.log.cache import CachedRange
from turnout.model.effective_clusters import REPLICATOR_PREFIX
from turnout.protocol import entries
from turnout.protocol.client_quirks import quirks_of
from turnout.protocol.frames import encode, encode_receipts
from turnout.protocol.pb.wire_pb2 import CHECKSUM, NOT_ALLOWED, EntryHeader, Send, SendError
from turnout.runtime import clock
from turnout.runtime.latencies import LatencySummary
from turnout.runtime.rates import Meter
from turnout.runtime.state_machine import advance
from turnout.topics.client import Client, timestamp
from turnout.topics.deduplication import Deduplication, SequenceResetDetector
from turnout.topics.state import PRODUCER_TRANSITIONS, ProducerState

IGNORED_SENDS: Final = Counter("brk_lb_ignored_send", "Sends that came for a sealed topic. Clients send them again.")
PUBLISH_LATENCY: Final = LatencySummary()
"""Timed once for each range, which counts as many times as it has entries."""
_MAX_UNFINISHED: Final = 1000
_FRAME_COST_BYTES: Final = 512
_MAX_SET_ASIDE_BYTES: Final = 8 * 2**20
_HEADLESS: Final = "the first chunks of this message were lost when its topic migrated. Send it again"


class AccessMode(IntEnum):
    """Named as in Pulsar's stats, numbered as on the wire."""

    Shared = 0
    Exclusive = 1
    WaitForExclusive = 2
    ExclusiveWithFencing = 3


class FirstChunks(NamedTuple):
    """The part of a chunked message that is stored, or on its way to storage."""

    chunks: int
    """0 if they are nowhere to be found."""
    copy_uuid: str = ""
    """If they were copied, the uuid under which the other chunks must follow them."""


class FirstChunkSource(Protocol):
    """Of a topic that came from another cluster, where the first chunks of a message may have stayed."""

    def before(self, chunk: EntryHeader) -> FirstChunks | None:
        """None if that takes a `fetch`."""

    def fetch(self, chunk: EntryHeader, producer: "Producer") -> None:
        """Ends with a call of the producer's `release_held`."""

    def note(self, chunk: EntryHeader, copy_uuid: str) -> None:
        """The chunk is on its way to storage."""


class Deduplicator(Protocol):
    """Judges a producer's sends. Every entry that it accepts is later passed to `note_stored`, in the same order."""

    def accept(self, producer: str, header: EntryHeader) -> bool:
        """False for an entry that is stored already, or on its way to storage."""

    def accept_all(self, producer: str, entries: EntryRange, is_rising: bool) -> bool:
        """For whole messages. False, with nothing changed, if they must be judged one by one."""

    def note_stored(self, producer: str, entries: Sequence[bytes]) -> None: ...


@dataclass
class PublishPath:
    """What all producers of a topic share."""

    appender: Appender
    deduplication: Deduplication | None = None
    first_chunks: FirstChunkSource | None = None
    meter: Meter = field(default_factory=Meter)
    busy: set["Producer"] = field(default_factory=set)
    """Those with sends that are not stored yet, whether or not they are still connected."""


@dataclass(frozen=True, kw_only=True)
class ProducerOptions:
    """What the client asked for in its `CommandProducer`."""

    id: int
    name: str
    named_by_user: bool
    attempt: int
    """How many times the client has reconnected it."""
    metadata: Mapping[str, str]
    access: AccessMode = AccessMode.Shared
    is_encrypted: bool = False


class Producer:
    """One producer on one topic: Pulsar's `Producer`.

    Its sends reach the log in the order in which they came. Every reply to them, whether a receipt, a duplicate's
    receipt or an error, leaves in that order too. `state` changes only as `PRODUCER_TRANSITIONS` allows.
    """

    def __init__(
        self,
        client: Client,
        options: ProducerOptions,
        publish_path: PublishPath,
        deduplicator: Deduplicator | None = None,
        cumulative_receipts: bool = False,
    ) -> None:
        """`deduplicator` replaces the topic's own. With `cumulative_receipts`, a receipt covers all earlier sends."""
        self.client = client
        self.options = options
        self.name = options.name
        self.is_replicator = options.name.startswith(REPLICATOR_PREFIX)
        self.connected_since = timestamp()
        self.meter = Meter()
        self._publish_path = publish_path
        self._gathered: list[bytes] = []
        self._gathered_messages = 0
        self._pending_receipts = bytearray()
        """The sequence ids of sends that have no receipt yet, oldest first, as `SEQUENCE_IDS` packs them."""
        self._unstored_bytes = 0
        self._set_aside_bytes = 0
        """The part of those that does not count towards pausing its connection."""
        self._drained = asyncio.Event()
        self._drained.set()
        self.restarts: SequenceResetDetector | None = None
        self.is_mid_message = False
        """Some chunks of a message have come, and its last has not."""
        self._unfinished: dict[str, tuple[str, int]] = {}
        """The uuid and next chunk of each such message, by its producer. A replicator brings those of many."""
        self._held: list[Callable[[], None]] | None = None
        """Sends and replies that wait, in order, while the first chunks of a message are fetched."""
        self._held_bytes = 0
        self._deduplicator = deduplicator
        self._cumulative_receipts = cumulative_receipts
        self._last_resend: tuple[tuple[int, int], int] | None = None
        """With cumulative receipts: the ids of the latest duplicate, and how many sends were gathered before it."""
        self.state = ProducerState.OPEN
        self.is_stopped = self.is_closed = False
        """They follow from `state`. They are attributes because every send reads them."""

    def publish_all(self, sends: SendGroup) -> bool:
        """Appends them as one range. False, with nothing done, if each of them must go through `publish`."""
        if self.is_stopped or self.is_mid_message or sends.flags & CHUNK:
            return False
        added = EntryRange(sends.data, sends.rows, sends.size_bytes)
        if deduplicator := self._deduplicator or self._publish_path.deduplication:
            if not deduplicator.accept_all(self.name, added, sends.is_rising):
                return False
            if self.restarts:
                self.restarts.note_new(added)
        if self._gathered or self._last_resend:
            self.flush()
        self._pending_receipts += sends.sequence_ids
        self._append(added, sends.messages)
        return True

    def publish(self, send: Send, header: EntryHeader, entry: bytes, is_followed: bool = False) -> None:
        """Gathers a send. Nothing reaches the log until `flush`."""
        if self.is_stopped:
            IGNORED_SENDS.inc()
            return
        if (header.chunk_count > 1 or self.is_mid_message) and not is_followed:
            self._follow_chunks(send, header, entry)
            return
        ids = (send.sequence_id, send.highest_sequence_id)
        deduplication = self._publish_path.deduplication
        if deduplication and self.restarts and self.restarts.is_restart(header):
            deduplication.restart(self.name)
        if (deduplicator := self._deduplicator or deduplication) and not deduplicator.accept(self.name, header):
            self._confirm_resend(ids)
            return
        self._gathered.append(entry)
        self._gathered_messages += header.batch_size
        self._pending_receipts += SEQUENCE_IDS.pack(*ids)

    def flush(self) -> None:
        gathered, resend, self._last_resend = self._gathered, self._last_resend, None
        if gathered:
            messages, self._gathered, self._gathered_messages = self._gathered_messages, [], 0
            self._append(EntryRange.of(gathered).with_headers(), messages)
        if resend and resend[1] == len(gathered):  # Otherwise a later send's receipt covers it.
            self.reply_in_turn(encode_receipts(self.options.id, -1, -1, [resend[0]]))

    def set_aside_if_delayed(self) -> bool:
        """Keeps sends that wait for their topic from pausing the connection, which other topics share.

        Returns False if they are too many. The caller must then have the client keep the rest, and send it again.
        """
        if not (self._publish_path.appender.is_delayed and (counted := self._unstored_bytes - self._set_aside_bytes)):
            return True
        if not self.client.set_aside(counted):
            return False
        self._set_aside_bytes += counted
        self.client.count_unstored(-counted)
        return self._set_aside_bytes <= _MAX_SET_ASIDE_BYTES and not self.client.is_short_of_room

    def is_returning_as(self, options: ProducerOptions) -> bool:
        """Whether the broker has closed this producer, and these are the options with which it has come back."""
        return self.is_closed and options.id == self.options.id and options.attempt > self.options.attempt

    def reply_in_turn(self, frame: bytes) -> None:
        """Sends a frame after the receipts of all earlier sends: clients take one out of order for a fault."""

        def reply(_: CachedRange) -> None:
            self._count_unstored(-cost)
            if not self.is_closed:
                self.client.write(frame)

        if self._hold(partial(self.reply_in_turn, frame), len(frame)):
            return
        self.flush()
        self._count_unstored(cost := len(frame) + _FRAME_COST_BYTES)
        self._publish_path.appender.append(NO_ENTRIES, reply)

    def refuse(self, send: Send, reason: str) -> None:
        """Fails one send, in the way that the client passes on to its application."""
        error = SendError(producer_id=send.producer_id, sequence_id=send.sequence_id, reason=reason)
        if quirks_of(self.client.version).fails_sends_only_for_checksums:
            error.code = CHECKSUM
        else:
            error.code, error.sequence_id = NOT_ALLOWED, max(send.sequence_id, send.highest_sequence_id)
        self.reply_in_turn(encode(send_error=error))

    def release_held(self) -> None:
        """If it was stopped or closed meanwhile, they are dropped, and the client sends them again."""
        held, size_bytes, self._held, self._held_bytes = self._held or [], self._held_bytes, None, 0
        try:
            for action in held:
                if not self.is_stopped:
                    action()
            self.flush()
        finally:
            self._count_unstored(-size_bytes)

    def chunk_progress(self) -> dict[str, tuple[int, int]]:
        """By uuid, for each chunked message that it is sending: the next chunk, and the bytes of it that have come."""
        if self.is_stopped:
            return {}
        progress = {uuid: (chunk_id, 0) for uuid, chunk_id in self._unfinished.values()}
        if (arriving := self.client.arriving(self.options.id)) and (header := arriving[0]).chunk_count > 1:
            progress[header.chunk_uuid] = (header.chunk_id, arriving[1])
        return progress

    def when_drained(self, then: Callable[[], None]) -> None:
        self.flush()
        self._publish_path.appender.append(NO_ENTRIES, lambda _: then())

    async def drain(self) -> None:
        """Waits until every send so far has its receipt, or never will."""
        self.flush()
        await self._drained.wait()

    def stop_after_message(self) -> None:
        if not self.is_stopped:
            self._enter(ProducerState.FINISHING if self.is_mid_message else ProducerState.STOPPED)

    def stop(self) -> None:
        """Ignores later sends. The client keeps them, and sends them again once it has reconnected."""
        if not self.is_stopped:
            self._enter(ProducerState.STOPPED)

    def close(self) -> None:
        """The client has closed it, or has been told that it is closed."""
        self._enter(ProducerState.CLOSED)

    def forget_unstored(self) -> None:
        """The log was closed with some sends still waiting."""
        self._count_unstored(-self._unstored_bytes)

    def _enter(self, state: ProducerState) -> None:
        self.state = advance(PRODUCER_TRANSITIONS, self.state, state)
        self.is_closed = state is ProducerState.CLOSED
        self.is_stopped = self.is_closed or state is ProducerState.STOPPED

    def _follow_chunks(self, send: Send, header: EntryHeader, entry: bytes) -> None:
        """Takes each chunk, and every other send that comes in the middle of a chunked message."""
        if self._hold(partial(self.publish, send, header, entry), len(entry)):
            return
        first_chunks = self._publish_path.first_chunks if header.chunk_count > 1 else None
        if not first_chunks:
            self.publish(send, header, entry, True)
        elif not header.chunk_id or self._is_stored_whole(header):
            self._publish_after(FirstChunks(header.chunk_id), first_chunks, send, header, entry)
        elif head := first_chunks.before(header):
            self._publish_after(head, first_chunks, send, header, entry)
        else:
            self.flush()
            self._held, self.is_mid_message = [], True
            self._hold(partial(self.publish, send, header, entry), len(entry))
            first_chunks.fetch(header, self)
            return
        self._unfinished.pop(sender := header.producer_name if self.is_replicator else self.name, None)
        if header.chunk_id + 1 < header.chunk_count:
            self._unfinished[sender] = (header.chunk_uuid, header.chunk_id + 1)
            if len(self._unfinished) > _MAX_UNFINISHED:
                del self._unfinished[next(iter(self._unfinished))]
        self.is_mid_message = bool(self._unfinished)
        if self.state is ProducerState.FINISHING:
            self.stop_after_message()

    def _publish_after(
        self, head: FirstChunks, first_chunks: FirstChunkSource, send: Send, header: EntryHeader, entry: bytes
    ) -> None:
        if header.chunk_id < head.chunks:
            self._confirm_resend((send.sequence_id, send.highest_sequence_id))
        elif header.chunk_id > head.chunks and not (header.replicated_from or header.HasField("mirrored")):
            # What another cluster has accepted is never refused, since nothing could follow it.
            self.refuse(send, _HEADLESS)
        else:
            if head.copy_uuid:
                renamed = entries.header_of(entry)
                renamed.chunk_uuid = head.copy_uuid
                entry = entries.build(renamed, entries.payload_of(entry))
            self.publish(send, header, entry, True)
            if self._gathered and self._gathered[-1] is entry:
                first_chunks.note(header, head.copy_uuid)

    def _hold(self, action: Callable[[], None], size_bytes: int) -> bool:
        if self._held is None:
            return False
        self._held.append(action)
        self._held_bytes += size_bytes + _FRAME_COST_BYTES
        self._count_unstored(size_bytes + _FRAME_COST_BYTES)
        return True

    def _is_stored_whole(self, header: EntryHeader) -> bool:
        deduplication = None if self._deduplicator else self._publish_path.deduplication
        return deduplication is not None and header.sequence_id <= deduplication.last_sequence_id(self.name)

    def _confirm_resend(self, ids: tuple[int, int]) -> None:
        if self._cumulative_receipts:
            self._last_resend = (ids, len(self._gathered))
        else:  # The first copy may still be on its way to disk, so this receipt waits its turn too.
            self.reply_in_turn(encode_receipts(self.options.id, -1, -1, [ids]))

    def _append(self, added: EntryRange, messages: int) -> None:
        path, size_bytes = self._publish_path, added.size_bytes
        self.meter.add(messages, size_bytes)
        path.meter.add(messages, size_bytes)
        self._count_unstored(size_bytes)
        path.appender.append(added, partial(self._stored, clock.monotonic()))

    def _count_unstored(self, change_bytes: int) -> None:
        change_bytes = max(change_bytes, -self._unstored_bytes)
        self._unstored_bytes += change_bytes
        if (freed := self._set_aside_bytes - self._unstored_bytes) > 0:
            self._set_aside_bytes -= freed
            self.client.set_aside(-freed)
            change_bytes += freed
        self.client.count_unstored(change_bytes)
        if self._unstored_bytes:
            self._drained.clear()
            self._publish_path.busy.add(self)
        else:
            self._drained.set()
            self._publish_path.busy.discard(self)

    def _stored(self, accepted_s: float, run: CachedRange) -> None:
        count = run.entries.length
        if not self.is_closed:
            first = count - 1 if self._cumulative_receipts else 0
            ids = bytes(self._pending_receipts[first * SEQUENCE_IDS.size : count * SEQUENCE_IDS.size])
            self.client.write(core.build_receipts(self.options.id, run.ledger_id, run.first_entry + first, ids))
        PUBLISH_LATENCY.add(now_s := clock.monotonic(), now_s - accepted_s, count)
        del self._pending_receipts[: count * SEQUENCE_IDS.size]
        self._count_unstored(-run.entries.size_bytes)
        if deduplicator := self._deduplicator or self._publish_path.deduplication:
            deduplicator.note_stored(self.name, run.entries)
