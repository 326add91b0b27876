"""One task's producer on one partition, which stores a replay once if it can prove that it is one.

A broker with deduplication tells a producer the last sequence id that it stored under that name. Ours say how many
rows of which microbatch that was, and hold a digest of those rows. A replay holds that many rows back. If they give
the same digest they are dropped; if not, all are sent again under a new name. So a replay with other rows, as
after a shuffle, may double some and loses none.
"""

import struct
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO, Final

import mmh3

from turnout.errors import BadRequest
from turnout.pipeline.remote.producer import EntryProducer
from turnout.protocol.compression import compress
from turnout.protocol.frames import varint
from turnout.protocol.pb.wire_pb2 import BatchItem, EntryHeader

_STEP_BITS, _ROW_BITS, _DIGEST_BITS = 16, 27, 20
_DIGEST_MASK: Final = 2**_DIGEST_BITS - 1
_BATCH_BYTES: Final = 128 * 2**10
_BATCH_MESSAGES: Final = 1000
_SIZE: Final = struct.Struct(">I")
_SIZES: Final = struct.Struct(">II")
_SEQUENCE_TAG: Final = bytes([BatchItem.SEQUENCE_ID_FIELD_NUMBER << 3])


class TaskProducer:
    """Batches one task's rows for one partition.

    A sequence id holds the microbatch, the row's number and the digest so far, in that order, so ids only rise. While
    rows are held back, nothing is sent.
    """

    def __init__(
        self,
        open_producer: Callable[[str], EntryProducer],
        name: str,
        step: int,
        codec: int,
        batches: bool,
        exits: ExitStack,
    ) -> None:
        """`step` is the microbatch. The name changes whenever that outgrows its bits."""
        self._open_producer, self._codec, self._batches, self._exits = open_producer, codec, batches, exits
        self._producer = exits.enter_context(open_producer(f"{name}-{step >> _STEP_BITS}"))
        self._first_row = self._row = step % 2**_STEP_BITS << _ROW_BITS
        self._digest = 0
        self._parts: list[bytes] = []
        self._size_bytes = self._lowest = self._highest = 0
        self._held_back: IO[bytes] | None = None
        if self._producer.last_sequence_id >> _DIGEST_BITS >= self._row:
            self._held_back = exits.enter_context(tempfile.TemporaryFile(prefix="turnout-sink-"))  # noqa: SIM115

    def add(self, item: bytes, value: bytes) -> None:
        """`item` is a serialized `BatchItem` without a sequence id."""
        if (self._row - self._first_row) >> _ROW_BITS:
            raise BadRequest(f"a task may write {2**_ROW_BITS} rows to a partition. Repartition into more tasks")
        self._digest += mmh3.hash(value, mmh3.hash(item, 0, False))  # A sum, since the order does not matter.
        sequence_id = self._row << _DIGEST_BITS | self._digest & _DIGEST_MASK
        self._row += 1
        if self._held_back:
            self._held_back.write(_SIZES.pack(len(item), len(value)) + item + value)
            if sequence_id == self._producer.last_sequence_id:
                self._held_back = None
            elif self._row > self._producer.last_sequence_id >> _DIGEST_BITS:
                self._send_all_again(self._held_back)
        elif self._batches:
            self._gather(item + _SEQUENCE_TAG + varint(sequence_id), value, sequence_id)
        else:
            fields = {f.name: given for f, given in BatchItem.FromString(item).ListFields() if f.name != "value_size"}
            self._send(EntryHeader(sequence_id=sequence_id, **fields), value)

    def finish(self) -> None:
        if self._held_back:
            self._send_all_again(self._held_back)
        self._flush()

    def _send_all_again(self, held_back: IO[bytes]) -> None:
        self._producer = self._exits.enter_context(self._open_producer(f"{self._producer.name}-{uuid.uuid4().hex[:8]}"))
        self._held_back, self._row = None, self._first_row
        held_back.seek(0)
        while sizes := held_back.read(_SIZES.size):
            self.add(*map(held_back.read, _SIZES.unpack(sizes)))

    def _gather(self, item: bytes, value: bytes, sequence_id: int) -> None:
        size_bytes = _SIZE.size + len(item) + len(value)
        is_full = self._size_bytes + size_bytes > min(_BATCH_BYTES, self._producer.max_message_bytes)
        if is_full or len(self._parts) == _BATCH_MESSAGES:
            self._flush()
        if not self._parts:
            self._lowest = sequence_id
        self._parts.append(_SIZE.pack(len(item)) + item + value)
        self._size_bytes, self._highest = self._size_bytes + size_bytes, sequence_id

    def _flush(self) -> None:
        if self._parts:
            header = EntryHeader(
                sequence_id=self._lowest, highest_sequence_id=self._highest, batch_size=len(self._parts)
            )
            self._send(header, b"".join(self._parts))
            self._parts, self._size_bytes = [], 0

    def _send(self, header: EntryHeader, payload: bytes) -> None:
        header.producer_name, header.publish_time_ms = self._producer.name, int(time.time() * 1000)
        header.uncompressed_size = len(payload)
        if self._codec:
            header.compression = self._codec
        if self._producer.schema_version:
            header.schema_version = self._producer.schema_version
        self._producer.send(header, compress(self._codec, payload))
