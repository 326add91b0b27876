"""Turns entries of the log into a replicator's frames. Headers and checksums change, and payloads never. No I/O."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice

from pyroaring import BitMap64

from turnout.log.cache import CachedRange
from turnout.protocol.entries import build, header_of, payload_of
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.replication.origin_header import set_pulsar_position
from turnout.replication.outbound.remote_producer import RemoteProducer
from turnout.topics.dispatch.base import BYTES_PER_TURN, ENTRIES_PER_TURN


@dataclass(slots=True)
class FrameBatch:
    """One turn's worth."""

    next_offset: int
    offsets: list[int] = field(default_factory=list)
    frames: list[bytes] = field(default_factory=list)
    messages: int = 0
    size_bytes: int = 0
    unknown_version: bytes = b""
    """It ends before an entry with this schema version, which the remote has not been given."""
    oversize_bytes: int = 0
    """It ends before an entry of this size, which the remote would not take."""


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
        room_messages, room_bytes = room[0], min(room[1], BYTES_PER_TURN)
        batch, producer, shift = FrameBatch(offset), self.producer, run.first_entry - run.start
        for entry in islice(run.entries, offset - run.start, offset - run.start + ENTRIES_PER_TURN):
            if self.is_wanted(header := header_of(entry)) and not (confirmed and offset in confirmed):
                if version := header.schema_version:
                    if (theirs := self.versions.get(version)) is None:
                        batch.unknown_version = version
                        break
                    if theirs:
                        header.schema_version = theirs
                    else:
                        header.ClearField("schema_version")
                header.replicated_from, header.origin_log = self.cluster, self.log_id
                header.origin_ledger, header.origin_entry = run.ledger_id, offset + shift
                if not producer.is_turnout:
                    set_pulsar_position(header, run.ledger_id, offset + shift)
                frame = producer.frame(offset, header, build(header, payload_of(entry)))
                if len(frame) > producer.max_frame_bytes:
                    batch.oversize_bytes = len(frame)
                    break
                batch.frames.append(frame)
                batch.offsets.append(offset)
                batch.messages += header.batch_size
                batch.size_bytes += len(frame)
            offset += 1
            if batch.size_bytes >= room_bytes or batch.messages >= room_messages:
                break
        batch.next_offset = offset
        return batch
