"""Frames of the binary protocol: `u32 size, u32 command size, command, entry`.

The kernels build the receipts and deliveries of ordinary messages. The encoders here specify those, and serve for the
rare entry. Property tests hold them equal to protobuf's reading.
"""

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Final, TypeVar

from google.protobuf.message import DecodeError, Message

from turnout.protocol.pb.wire_pb2 import Command

T = TypeVar("T")

PROTOCOL_VERSION: Final = 21
FRAME_PADDING_BYTES: Final = 10 * 1024
"""What a frame may hold beyond the largest message: the command and the entry's header."""

_SIZE: Final = struct.Struct(">I")
_SIZES: Final = struct.Struct(">II")
_LOW_14_BITS: Final = [b"%c%c" % (low, high) for high in range(128, 256) for low in range(128, 256)]
_SHORT_VARINTS: Final = [b"%c" % low for low in range(128)] + [
    b"%c%c" % (low, high) for high in range(1, 128) for low in range(128, 256)
]
NOT_PROTOBUF: Final = "a command is not valid protobuf"


class MalformedFrame(Exception):
    """The peer broke the framing, so nothing more that it sends can be trusted."""


class FrameParser:
    """Splits one connection's bytes into commands and their entries: the framing half of Pulsar's `PulsarDecoder`.

    It holds at most one frame that is not complete, and refuses a frame over the limit as soon as it has read its
    sizes. It does not raise. The caller checks `error` after each call, and closes the connection if that is set.
    """

    def __init__(self, max_frame_bytes: int) -> None:
        self._max_frame_bytes = max_frame_bytes
        self._parts: list[bytes] = []
        self.buffered_bytes = 0
        self.needed_bytes = 0
        self.error: MalformedFrame | None = None
        """Set by the first bad frame. The frames before it have been returned."""

    def feed(self, data: bytes) -> list[tuple[Command, bytes]]:
        """Returns each complete frame's command and entry; the entry is empty for most commands."""
        frames = []
        try:
            for command, entry in self.split(data, split_frames):
                frames.append((Command.FromString(command), entry))
        except DecodeError:
            self.error = MalformedFrame(NOT_PROTOBUF)
        return frames

    def peek(self, size_bytes: int) -> tuple[bytes, bytes] | None:
        """The command of the frame that is not complete, and the start of its entry, as far as `size_bytes` reach."""
        data = bytearray()
        for part in self._parts:
            if len(data) >= size_bytes:
                break
            data += part[: size_bytes - len(data)]
        if len(data) < 8 or len(data) < (entry_at := 8 + _SIZES.unpack_from(data)[1]):
            return None
        return bytes(data[8:entry_at]), bytes(data[entry_at:])

    def split(self, data: bytes, splitter: Callable[[bytes, int], tuple[list[T], int]]) -> list[T]:
        """As `feed`, with the complete frames in whatever form a function like `split_frames` gives them."""
        if self._parts:
            self._parts.append(data)
            self.buffered_bytes += len(data)
            if self.buffered_bytes < self.needed_bytes:
                return []
            data = b"".join(self._parts)
        frames, at = splitter(data, self._max_frame_bytes)
        self._parts = [data[at:]] if at < len(data) else []
        self.buffered_bytes, self.needed_bytes = len(data) - at, 8
        if self.buffered_bytes >= 8:
            size, command_size = _SIZES.unpack_from(data, at)
            if size > self._max_frame_bytes:
                self.error = MalformedFrame(f"a frame of {size} bytes is over the limit of {self._max_frame_bytes}")
            elif command_size + 4 > size:
                self.error = MalformedFrame(f"a command of {command_size} bytes does not fit its frame of {size}")
            else:
                self.needed_bytes = 4 + size
        return frames


def split_frames(data: bytes, max_frame_bytes: int) -> tuple[list[tuple[bytes, bytes]], int]:
    """Each frame's encoded command and its entry, and where the first frame begins that is bad or not complete."""
    frames, at = [], 0
    while len(data) - at >= 8:
        size, command_size = _SIZES.unpack_from(data, at)
        if size > max_frame_bytes or command_size + 4 > size or (end := at + 4 + size) > len(data):
            break
        entry_at = at + 8 + command_size
        frames.append((data[at + 8 : entry_at], data[entry_at:end]))
        at = end
    return frames, at


def encode(entry: bytes = b"", /, **body: Message) -> bytes:
    """Frames one command, named by its field: `encode(success=Success(request_id=7))`."""
    ((field, message),) = body.items()
    command = Command(type=Command.DESCRIPTOR.fields_by_name[field].number)
    getattr(command, field).CopyFrom(message)
    data = command.SerializeToString()
    return _SIZES.pack(4 + len(data) + len(entry), len(data)) + data + entry


def varint(number: int) -> bytes:
    if 0 <= number < 16384:
        return _SHORT_VARINTS[number]
    if 0 < number < 2**28:
        return _LOW_14_BITS[number & 16383] + _SHORT_VARINTS[number >> 14]
    number &= 0xFFFF_FFFF_FFFF_FFFF
    return _LOW_14_BITS[number & 16383] + varint(number >> 14)


def encode_receipts(producer_id: int, ledger: int, first_entry: int, sequence_ids: Iterable[tuple[int, int]]) -> bytes:
    """Receipts for consecutive entries, given each one's sequence id and highest sequence id.

    Ledger and entry -1 tell a producer that its send was a duplicate.
    """
    producer = b"\x08" + varint(producer_id) + b"\x10"
    in_ledger = b"\x08" + varint(ledger) + b"\x10"
    frames = []
    for entry, (sequence_id, highest) in enumerate(sequence_ids, first_entry):
        message_id = in_ledger + varint(entry)
        body = b"%b%b\x1a%c%b\x20%b" % (producer, varint(sequence_id), len(message_id), message_id, varint(highest))
        size = len(body)  # At most 57, so each length fits one byte.
        frames.append(b"\0\0\0%c\0\0\0%c\x08\x07\x3a%c%b" % (size + 8, size + 4, size, body))
    return b"".join(frames)


class DeliveryEncoder:
    """Makes the bytes that go in front of each entry sent to one consumer: the sizes and a `CommandMessage`."""

    def __init__(self, consumer_id: int, partition: int, epoch: int | None) -> None:
        self._consumer = b"\x08" + varint(consumer_id) + b"\x12"
        self._partition = b"\x18" + varint(partition) if partition >= 0 else b""
        self._epoch = b"" if epoch is None else b"\x28" + varint(epoch)
        self._after_id = self._partition + self._epoch
        self._ledger = self._id_bytes = self._frame_bytes = 0
        self._before_id = b""
        """Of the last plain delivery. The next differs only in its entry id, until that grows by a byte."""

    def prefix(
        self, ledger: int, entry: int, entry_bytes: int, redeliveries: int = 0, unacked_words: Sequence[int] = ()
    ) -> bytes:
        entry_id, is_plain = varint(entry), not (redeliveries or unacked_words)
        if is_plain and ledger == self._ledger and len(entry_id) == self._id_bytes:
            return b"".join((_SIZE.pack(self._frame_bytes + entry_bytes), self._before_id, entry_id, self._after_id))
        message_id = b"\x08%b\x10%b%b" % (varint(ledger), entry_id, self._partition)
        body = b"%b%c%b%b" % (self._consumer, len(message_id), message_id, self._epoch)
        if redeliveries:
            body += b"\x18" + varint(redeliveries)
        if unacked_words:
            body += b"".join(b"\x20" + varint(word) for word in unacked_words)
        command = b"\x08\x09\x4a%b%b" % (varint(len(body)), body)
        sized = _SIZE.pack(len(command)) + command
        if is_plain:
            self._ledger, self._id_bytes, self._frame_bytes = ledger, len(entry_id), len(sized)
            self._before_id = sized[: -len(entry_id) - len(self._after_id)]
        return _SIZE.pack(len(sized) + entry_bytes) + sized
