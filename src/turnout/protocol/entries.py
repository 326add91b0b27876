"""An entry: `[u16 0x0e01, u32 CRC32C of the rest], u32 header size, header, payload`.

The header is Pulsar's `MessageMetadata`. One entry holds a message, a whole batch or one chunk, and is stored and
dispatched as the producer sent it.

Apache Pulsar may store a time and an index before an entry, its `BrokerEntryMetadata`: `u16 0x0e02, u32 size`, then
that many bytes. Turnout neither writes nor sends that prefix, and `without_prefix` drops it from what Pulsar stored.
"""

import base64
import binascii
import struct
from collections.abc import Callable, Iterable
from typing import Final

import google_crc32c
import mmh3
from google.protobuf.message import DecodeError

from turnout.protocol.frames import MalformedFrame
from turnout.protocol.pb.wire_pb2 import EntryHeader

crc32c: Final[Callable[[bytes], int]] = google_crc32c.value
extend_crc32c: Final[Callable[[int, bytes], int]] = google_crc32c.extend

MAX_BATCH_MESSAGES: Final = 2**20
"""A batch that is partly acked takes a bit for each message that it claims to hold."""
SLOTS: Final = 65536
"""Keys are hashed into this many slots, which Key_Shared consumers divide among them."""
CHECKSUM_MAGIC: Final = 0x0E01
_BROKER_METADATA_MAGIC: Final = b"\x0e\x02"
_CHECKED: Final = struct.Struct(">HII")
_SIZE: Final = struct.Struct(">I")


class ChecksumMismatch(Exception):
    """The entry changed between the producer and here."""


def check(entry: bytes) -> EntryHeader:
    """Returns the header of an entry that came from outside, if the entry is fit to be stored."""
    if len(entry) >= _CHECKED.size:
        magic, checksum, _ = _CHECKED.unpack_from(entry)
        if magic == CHECKSUM_MAGIC and crc32c(entry[6:]) != checksum:
            raise ChecksumMismatch
    return valid_header_of(entry)


def valid_header_of(entry: bytes) -> EntryHeader:
    """As `check`, but it does not verify the checksum."""
    try:
        start, stop = _header_span(entry)
        if stop > len(entry):
            raise MalformedFrame("a message's header is longer than the message")
        header = EntryHeader.FromString(entry[start:stop])
    except (struct.error, DecodeError):
        raise MalformedFrame("a message has no valid header") from None
    # Clients drop their connection on such an entry, so storing it would block every subscription.
    if not header.IsInitialized() or (messages := header.batch_size) < 1:
        raise MalformedFrame("a message's header lacks a required field")
    if messages > MAX_BATCH_MESSAGES:
        raise MalformedFrame(f"a batch of {messages} messages is over the limit of {MAX_BATCH_MESSAGES}")
    return header


def header_of(entry: bytes) -> EntryHeader:
    """Returns the header of a stored entry."""
    start, stop = _header_span(entry)
    return EntryHeader.FromString(entry[start:stop])


def build(header: EntryHeader, payload: bytes) -> bytes:
    return _assemble(header.SerializeToString(), payload)


def with_fields(entry: bytes, encoded_fields: bytes) -> bytes:
    """Adds fields at the end of the entry's header. Protobuf takes the last value of a field that comes twice."""
    start, stop = _header_span(entry)
    return _assemble(entry[start:stop] + encoded_fields, entry[stop:])


def payload_of(entry: bytes) -> bytes:
    return entry[_header_span(entry)[1] :]


def _header_span(entry: bytes) -> tuple[int, int]:
    magic, _, size = _CHECKED.unpack_from(entry)
    return (10, 10 + size) if magic == CHECKSUM_MAGIC else (4, 4 + _SIZE.unpack_from(entry)[0])


def _assemble(header: bytes, payload: bytes) -> bytes:
    checked = _SIZE.pack(len(header)) + header + payload
    return struct.pack(">HI", CHECKSUM_MAGIC, crc32c(checked)) + checked


def ordering_key(header: EntryHeader) -> bytes:
    """The bytes by which a Key_Shared subscription picks the consumer."""
    if header.HasField("ordering_key"):
        return header.ordering_key
    if not header.HasField("key"):
        # Messages with no key have no order to keep, so they spread. A message's chunks stay together.
        return f"{header.producer_name}-{header.sequence_id}".encode()
    if header.key_is_base64:
        try:
            return base64.b64decode(header.key)
        except binascii.Error:
            return header.key
    return header.key


def slot_of(key: bytes) -> int:
    """As Pulsar computes it, since sticky consumers name their ranges by it. Pulsar gives no key the slot 0."""
    return mmh3.hash(key, 0) & (SLOTS - 1) or 1


def without_prefix(entry: bytes) -> bytes:
    """Drops the `BrokerEntryMetadata`, if the entry has one."""
    return entry[6 + int.from_bytes(entry[2:6]) :] if entry.startswith(_BROKER_METADATA_MAGIC) else entry


def without_prefixes(entries: Iterable[bytes]) -> list[bytes]:
    return [without_prefix(entry) if entry.startswith(_BROKER_METADATA_MAGIC) else entry for entry in entries]
