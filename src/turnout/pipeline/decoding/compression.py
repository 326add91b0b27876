"""Pulsar's four codecs, by their numbers in an entry's header."""

import zlib
from functools import cache
from typing import Final

import pyarrow as pa

CODECS: Final = {"NONE": 0, "LZ4": 1, "ZLIB": 2, "ZSTD": 3, "SNAPPY": 4}
MAX_MESSAGE_BYTES: Final = 2**30
"""Of a batch or a chunked message, uncompressed. An Arrow column holds 2 GiB."""

_ARROW_NAMES: Final = {CODECS["LZ4"]: "lz4_raw", CODECS["ZSTD"]: "zstd", CODECS["SNAPPY"]: "snappy"}


@cache
def _codec(number: int) -> pa.Codec:
    if number not in _ARROW_NAMES:
        raise ValueError(f"its codec, number {number}, is unknown")
    return pa.Codec(_ARROW_NAMES[number])


def compress(codec: int, data: bytes) -> bytes:
    if not codec:
        return data
    return zlib.compress(data) if codec == CODECS["ZLIB"] else bytes(_codec(codec).compress(data, asbytes=True))


def decompress(codec: int, data: bytes, size_bytes: int) -> bytes:
    """Raises ValueError."""
    if not 0 <= size_bytes <= MAX_MESSAGE_BYTES:
        raise ValueError(f"it unpacks to {size_bytes} bytes, and the limit is {MAX_MESSAGE_BYTES}")
    if not size_bytes:
        return b""
    try:
        if codec == CODECS["ZLIB"]:  # Java's client flushes its stream and does not finish it.
            plain = zlib.decompressobj().decompress(data, size_bytes + 1)
        elif _unpacks_into(codec, data, size_bytes - 1):
            # Arrow would fill what the data leaves of its buffer with whatever that memory held.
            plain = b""
        else:
            plain = bytes(_codec(codec).decompress(data, size_bytes, asbytes=True))
    except (OSError, zlib.error, pa.ArrowException) as error:
        raise ValueError(f"it does not decompress: {error}") from None
    if len(plain) != size_bytes:
        raise ValueError(f"it does not decompress to the {size_bytes} bytes that its header gives")
    return plain


def _unpacks_into(codec: int, data: bytes, size_bytes: int) -> bool:
    if codec == CODECS["ZSTD"]:  # For this one, Arrow checks the size.
        return False
    try:
        _codec(codec).decompress(data, size_bytes)
    except (OSError, pa.ArrowException):
        return False
    return True
