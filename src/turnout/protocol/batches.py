"""The messages inside a batch. Only compaction and the admin API look there; dispatch never does."""

import struct
from collections.abc import Container, Iterator, Sequence
from typing import Final, NamedTuple

from google.protobuf.message import DecodeError

from turnout.protocol import entries
from turnout.protocol.compression import compress, decompress
from turnout.protocol.pb.wire_pb2 import BatchItem, EntryHeader

_SIZE: Final = struct.Struct(">I")
_MAX_PLAIN_BYTES: Final = 2**24
_MAX_MEMBERS: Final = 2**16
_MAX_ITEM_BYTES: Final = 2**20
"""An item is parsed in one step, during which no other thread runs."""
_LEFT_OUT: Final = BatchItem(value_size=0, compacted_out=True).SerializeToString()


class Member(NamedTuple):
    """One message of a batch. Its item is Pulsar's `SingleMessageMetadata`."""

    item: BatchItem
    stored: bytes
    """Its size, its item and its value, as they stand in the batch."""


class Outline(NamedTuple):
    """What compaction needs of a message. A parsed item can take ten times the memory of a stored one."""

    key: bytes | None
    has_value: bool
    is_compacted_out: bool
    stored: bytes


def members(header: EntryHeader, entry: bytes) -> list[Member]:
    """Raises ValueError if the batch is encrypted, malformed, or far larger than a client would make it."""
    return list(_open(header, entry))


def outlines(header: EntryHeader, entry: bytes) -> list[Outline]:
    """Raises ValueError as `members` does."""
    return [
        Outline(item.key if item.HasField("key") else None, item.value_size > 0, item.compacted_out, stored)
        for item, stored in _open(header, entry)
    ]


def _open(header: EntryHeader, entry: bytes) -> Iterator[Member]:
    if header.uncompressed_size > max(_MAX_PLAIN_BYTES, 4 * len(entry)) or header.batch_size > _MAX_MEMBERS:
        raise ValueError("it would take too much memory to open")
    if header.encryption_keys:
        raise ValueError("it is encrypted")
    return split(decompress(header.compression, entries.payload_of(entry), header.uncompressed_size), header.batch_size)


def split(payload: bytes, count: int) -> Iterator[Member]:
    """The messages of an unpacked batch. Raises ValueError on reaching one that is malformed."""
    at = 0
    try:
        for _ in range(count):
            value_at = at + 4 + (item_bytes := _SIZE.unpack_from(payload, at)[0])
            if item_bytes > _MAX_ITEM_BYTES:
                raise ValueError(f"the key and properties of one of its messages take over {_MAX_ITEM_BYTES} bytes")
            item = BatchItem.FromString(payload[at + 4 : value_at])
            if not item.IsInitialized() or not 0 <= item.value_size <= len(payload) - value_at:
                raise ValueError("a message overruns its batch")
            yield Member(item, payload[at : (at := value_at + item.value_size)])
    except (struct.error, DecodeError):
        raise ValueError("its batch is malformed") from None


def keep_only(header: EntryHeader, batch: Sequence[Outline], kept: Container[int]) -> bytes:
    """The entry, with a blank in place of each other message, so that those which stay keep their ids."""
    blank = _SIZE.pack(len(_LEFT_OUT)) + _LEFT_OUT
    payload = b"".join(member.stored if index in kept else blank for index, member in enumerate(batch))
    header.kept_indexes[:] = [index for index in range(len(batch)) if index in kept]
    header.uncompressed_size = len(payload)
    return entries.build(header, compress(header.compression, payload))


def last_index(entry: bytes) -> int:
    """Of the last message that compaction has left in an entry; -1 if it is no batch."""
    header = entries.header_of(entry)
    if header.kept_indexes or not header.HasField("batch_size"):
        return max(header.kept_indexes, default=-1)
    try:
        return max(index for index, member in enumerate(outlines(header, entry)) if not member.is_compacted_out)
    except ValueError:
        return header.batch_size - 1
