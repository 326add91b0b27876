"""Protobuf records in the metadata store and in ledgers."""

from typing import Final, TypeVar

from google.protobuf.message import DecodeError, Message

from turnout.errors import MetadataError
from turnout.protocol.pb.stored_pb2 import Packing

M = TypeVar("M", bound=Message)

_PACKED: Final = b"\x47\x78"
"""No protobuf message starts like this."""
_PACK_FROM_BYTES: Final = 256 * 1024


def parse(kind: type[M], data: bytes, what: str) -> M:
    try:
        message = kind.FromString(_unpacked(data, what) if data.startswith(_PACKED) else data)
    except DecodeError:
        raise MetadataError(f"{what} is damaged: it is not valid protobuf") from None
    if not message.IsInitialized():
        raise MetadataError(f"{what} is damaged: it lacks a required field")
    return message


def packed(message: Message) -> bytes:
    """Serializes a list of ledgers. A long one is compressed, in the form that Pulsar writes and always reads."""
    if len(data := message.SerializeToString()) < _PACK_FROM_BYTES:
        return data
    from turnout.protocol.compression import ZSTD, compress

    packing = Packing(codec=ZSTD, plain_bytes=len(data)).SerializeToString()
    return _PACKED + len(packing).to_bytes(4) + packing + compress(ZSTD, data)


def _unpacked(data: bytes, what: str) -> bytes:
    from turnout.protocol.compression import decompress  # Few brokers need the codecs.

    start = 6 + int.from_bytes(data[2:6])
    packing = Packing.FromString(data[6:start])
    try:
        return decompress(packing.codec, data[start:], packing.plain_bytes)
    except ValueError as error:
        raise MetadataError(f"{what} is damaged: {error}") from None


def clone(message: M) -> M:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy
