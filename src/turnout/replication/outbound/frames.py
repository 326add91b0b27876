"""Turns entries of the log into a replicator's frames. Headers and checksums change, and payloads never. No I/O."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Final

from pyroaring import BitMap64

from turnout.kernels import core
from turnout.kernels.rows import MARKER, NAMES_CLUSTERS, NO_LIMIT, REPLICATED, UNREAD
from turnout.log.cache import CachedRange
from turnout.protocol.entries import build, header_of, payload_of
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.replication.origin_header import set_pulsar_position
from turnout.replication.outbound.remote_producer import RemoteProducer
from turnout.topics.dispatch.base import BYTES_PER_TURN, ENTRIES_PER_TURN

_UNUSUAL: Final = MARKER | NAMES_CLUSTERS | REPLICATED | UNREAD
_FRAME_OVERHEAD_BYTES: Final = 20


@dataclass(slots=True)
class FrameBatch:
    """One turn's worth."""

    next_offset: int
    offsets: list[range] = field(default_factory=list)
    frames: list[bytes] = field(default_factory=list)
    messages: int = 0
    size_bytes: int = 0
    unknown_version: bytes = b""
    """It ends before an entry with this schema version, which the remote has not been given."""
    oversize_bytes: int = 0
    """It ends before an entry of this size, which the remote would not take."""

    def add(self, count: int, frames: bytes, messages: int) -> None:
        """The frames are those of the next `count` entries."""
        self.offsets.append(range(self.next_offset, self.next_offset + count))
        self.frames.append(frames)
        self.next_offset += count
        self.messages += messages
        self.size_bytes += len(frames)


@dataclass(frozen=True)
class FrameBuilder:
    """Builds frames for one producer. It stops before an entry that cannot be sent yet, and never skips one."""

    producer: RemoteProducer
    cluster: str
    log_id: str
    versions: Mapping[bytes, bytes]
    is_wanted: Callable[[EntryHeader], bool]

    def pack(self, run: CachedRange, offset: int, confirmed: BitMap64, room: tuple[float, float]) -> FrameBatch:
        """`room` is the messages and bytes that the rate allows. The entry that reaches it is the last."""
        room_messages, room_bytes = int(min(room[0], NO_LIMIT)), int(min(room[1], BYTES_PER_TURN))
        batch = FrameBatch(offset)
        for _ in range(ENTRIES_PER_TURN):
            left = (room_messages - batch.messages, room_bytes - batch.size_bytes)
            if batch.next_offset >= run.end or min(left) <= 0 or batch.unknown_version or batch.oversize_bytes:
                break
            if confirmed or not (self._pass_replicated(batch, run) or self._add_ordinary(batch, run, left)):
                self._add_one(batch, run, confirmed)
        return batch

    def _pass_replicated(self, batch: FrameBatch, run: CachedRange) -> int:
        at, rows = batch.next_offset - run.start, run.entries.rows
        count, _, _ = core.measure(rows, at, NO_LIMIT, REPLICATED, REPLICATED, NO_LIMIT, NO_LIMIT)
        batch.next_offset += count
        return count

    def _add_ordinary(self, batch: FrameBatch, run: CachedRange, room: tuple[int, int]) -> int:
        """Adds local entries that name no cluster and share a schema version, if they go to Turnout."""
        offset, entries, producer = batch.next_offset, run.entries, self.producer
        at = offset - run.start
        if not (producer.is_turnout and core.measure(entries.rows, at, at + 1, _UNUSUAL, 0, 1, 1)[0]):
            return 0
        version = (header := header_of(entries[at])).schema_version
        if not self.is_wanted(header) or (version and not self.versions.get(version)):
            return 0
        added = EntryHeader(replicated_from=self.cluster, origin_log=self.log_id, origin_ledger=run.ledger_id)
        if version and self.versions[version] != version:
            added.schema_version = self.versions[version]
        fields = added.SerializePartialToString()
        # The frames are larger than the entries, and it is the frames that count against the room.
        most = 1 + room[1] // (len(fields) + _FRAME_OVERHEAD_BYTES + len(entries[at]))
        count, _, _ = core.measure(entries.rows, at, at + most, _UNUSUAL, 0, *room)
        frames, count = core.build_replica_sends(
            entries.data,
            entries.rows,
            run.start,
            run.first_entry,
            range(offset, offset + count),
            producer.id,
            version,
            fields,
            producer.max_frame_bytes,
        )
        if count:
            batch.add(count, frames, core.measure(entries.rows, at, at + count, 0, 0, NO_LIMIT, NO_LIMIT)[1])
        return count

    def _add_one(self, batch: FrameBatch, run: CachedRange, confirmed: BitMap64) -> None:
        offset, producer = batch.next_offset, self.producer
        header = header_of(entry := run.entries[offset - run.start])
        if not self.is_wanted(header) or offset in confirmed:
            batch.next_offset += 1
            return
        if version := header.schema_version:
            if (theirs := self.versions.get(version)) is None:
                batch.unknown_version = version
                return
            if theirs:
                header.schema_version = theirs
            else:
                header.ClearField("schema_version")
        header.replicated_from, header.origin_log = self.cluster, self.log_id
        header.origin_ledger, header.origin_entry = run.ledger_id, offset - run.start + run.first_entry
        if not producer.is_turnout:
            set_pulsar_position(header, header.origin_ledger, header.origin_entry)
        frame = producer.frame(offset, header, build(header, payload_of(entry)))
        if len(frame) > producer.max_frame_bytes:
            batch.oversize_bytes = len(frame)
        else:
            batch.add(1, frame, header.batch_size)
