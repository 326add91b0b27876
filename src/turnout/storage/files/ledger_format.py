"""A ledger's file is a run of blocks, each holding the entries of one append. No I/O here.

    token[8]  first entry u64  count u32  body size u32  body CRC32C u32  CRC32C of all that u32
    body: count x u32 entry sizes, then the entries

The token is random and belongs to the ledger. It finds the next block after damage, and no message can
imitate it.
"""

import mmap
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Final, NamedTuple

import msgspec

from turnout.kernels import core
from turnout.kernels.entry_range import EntryRange
from turnout.kernels.twins.blocks import BLOCK_FIELDS, BLOCK_HEADER
from turnout.protocol.entries import crc32c

TOKEN_BYTES: Final = 8
INDEX_STRIDE_BYTES: Final = 128 * 1024

Buffer = bytes | mmap.mmap


class Block(NamedTuple):
    """A block whose header is sound: its first entry, its count of entries, and where it is in the bytes searched."""

    first: int
    entries: int
    start: int
    end: int
    body_crc: int


def encode(token: bytes, first: int, entries: Sequence[bytes]) -> bytes:
    entries = EntryRange.of(entries)
    return core.build_block(token, first, entries.data, entries.rows)


def payload_bytes(block_bytes: int, entries: int) -> int:
    return block_bytes - BLOCK_HEADER.size - 4 * entries


def find_all(data: Buffer, token: bytes) -> Iterator[Block]:
    """Yields each block that has a sound header and is there to its end."""
    start = data.find(token, 0)
    while 0 <= start <= len(data) - BLOCK_HEADER.size:
        _, first, count, size, body_crc, header_crc = BLOCK_HEADER.unpack_from(data, start)
        end = start + BLOCK_HEADER.size + size
        if end <= len(data) and crc32c(data[start : start + BLOCK_FIELDS.size]) == header_crc:
            yield Block(first, count, start, end, body_crc)
            start = data.find(token, end)
        else:
            start = data.find(token, start + 1)


def decode(data: Buffer, block: Block) -> list[bytes] | None:
    """Returns None if the body is damaged."""
    body = data[block.start + BLOCK_HEADER.size : block.end]
    if crc32c(body) != block.body_crc:
        return None
    edges = accumulate(struct.unpack_from(f"<{block.entries}I", body), initial=4 * block.entries)
    return [body[start:end] for start, end in pairwise(edges)]


def is_sound(data: bytes) -> bool:
    """Whether the bytes are exactly one undamaged block."""
    block = next(find_all(data, data[:TOKEN_BYTES]), None) if data else None
    return bool(
        block and (block.start, block.end) == (0, len(data)) and crc32c(data[BLOCK_HEADER.size :]) == block.body_crc
    )


class FileExtent(msgspec.Struct, rename="camel"):
    """How far a ledger's file reaches, with a sparse index into it."""

    entries: int = 0
    size_bytes: int = 0
    file_bytes: int = 0
    index_entries: list[int] = []
    index_offsets: list[int] = []

    def add(self, first: int, count: int, start: int, end: int) -> None:
        if not self.index_offsets or start - self.index_offsets[-1] >= INDEX_STRIDE_BYTES:
            self.index_entries.append(first)
            self.index_offsets.append(start)
        self.entries = first + count
        self.size_bytes += payload_bytes(end - start, count)
        self.file_bytes = end

    def is_small_read(self, first: int, last: int) -> bool:
        """Whether these entries are at most half of those between two points of the index."""
        after = bisect_right(self.index_entries, first)
        stop = self.index_entries[after] if after < len(self.index_entries) else self.entries
        return 2 * (last + 1 - first) <= stop - self.index_entries[max(0, after - 1)]

    def span(self, first: int, last: int, max_bytes: int) -> tuple[int, int]:
        """The part of the file to read for entry `first` and roughly `max_bytes` after it."""
        point = max(0, bisect_right(self.index_entries, first) - 1)
        start = self.index_offsets[point]
        stop = min(bisect_right(self.index_offsets, start + max_bytes), bisect_right(self.index_entries, last))
        stop = max(stop, point + 1)
        return start, self.index_offsets[stop] if stop < len(self.index_offsets) else self.file_bytes
