"""Pulsar's four codecs, by the numbers that an entry's header gives them."""

import zlib
from typing import Final

import cramjam

NONE, LZ4, ZLIB, ZSTD, SNAPPY = range(5)
CODECS: Final = {"NONE": NONE, "LZ4": LZ4, "ZLIB": ZLIB, "ZSTD": ZSTD, "SNAPPY": SNAPPY}
MAX_PLAIN_BYTES: Final = 2**28


def compress(codec: int, data: bytes) -> bytes:
    if codec == LZ4:
        return bytes(cramjam.lz4.compress_block(data, store_size=False))
    if codec in (ZSTD, SNAPPY):
        return bytes(cramjam.zstd.compress(data) if codec == ZSTD else cramjam.snappy.compress_raw(data))
    return zlib.compress(data) if codec == ZLIB else data


def decompress(codec: int, data: bytes, size_bytes: int, limit_bytes: int = MAX_PLAIN_BYTES) -> bytes:
    """Raises ValueError. It never takes more memory than `size_bytes`, whatever the data claims."""
    if not 0 <= size_bytes <= limit_bytes:
        raise ValueError(f"it unpacks to {size_bytes} bytes, and the limit is {limit_bytes}")
    if codec == NONE:
        return data
    if not size_bytes:
        return b""
    room = bytearray(size_bytes)
    try:
        if codec == ZLIB:  # Java flushes its stream and does not finish it.
            plain = zlib.decompressobj().decompress(data, size_bytes + 1)
        elif codec == LZ4:
            plain = bytes(room[: cramjam.lz4.decompress_block_into(data, room, size_bytes)])
        elif codec == ZSTD:
            plain = bytes(room[: cramjam.zstd.decompress_into(data, room)])
        elif codec == SNAPPY:
            plain = bytes(room[: cramjam.snappy.decompress_raw_into(data, room)])
        else:
            raise ValueError(f"its codec, number {codec}, is unknown")
    except (zlib.error, cramjam.DecompressionError) as error:
        raise ValueError(f"it does not decompress: {error}") from None
    if len(plain) != size_bytes:
        raise ValueError(f"it does not decompress to the {size_bytes} bytes that its header gives")
    return plain
