"""Writes and reads the blocks of a ledger's file. `storage/files/ledger_format.py` describes them."""

import struct
from typing import Final

from turnout.kernels.rows import ROW, UNREAD
from turnout.protocol.entries import crc32c

BLOCK_FIELDS: Final = struct.Struct("<8sQIII")
BLOCK_HEADER: Final = struct.Struct("<8sQIIII")


def build_block(token: bytes, first_entry: int, data: bytes, rows: bytes) -> bytes:
    entries = [data[start : start + size] for start, size, _, _, _ in ROW.iter_unpack(rows)]
    body = b"".join([struct.pack(f"<{len(entries)}I", *map(len, entries)), *entries])
    fields = BLOCK_FIELDS.pack(token, first_entry, len(entries), len(body), crc32c(body))
    return b"".join([fields, crc32c(fields).to_bytes(4, "little"), body])


def scan_blocks(data: bytes, token: bytes, first: int, last: int) -> bytes:
    """The rows of the entries from `first` to `last`, as far as `data` is a run of sound blocks that has them."""
    rows: list[bytes] = []
    at = 0
    while at + BLOCK_HEADER.size <= len(data) and (wanted := first + len(rows)) <= last:
        its_token, its_first, count, size, body_crc, header_crc = BLOCK_HEADER.unpack_from(data, at)
        is_sound = its_token == token and crc32c(data[at : at + BLOCK_FIELDS.size]) == header_crc
        body, at = at + BLOCK_HEADER.size, at + BLOCK_HEADER.size + size
        if not is_sound or at > len(data) or 4 * count > size or its_first > wanted:
            break
        if its_first + count <= wanted:
            continue
        start, sizes = body + 4 * count, struct.unpack_from(f"<{count}I", data, body)
        if start + sum(sizes) != at or crc32c(data[body:at]) != body_crc:
            break
        for entry_id, entry_bytes in enumerate(sizes, its_first):
            if wanted <= entry_id <= last:
                rows.append(ROW.pack(start, entry_bytes, 1, 0, UNREAD))
            start += entry_bytes
    return b"".join(rows)
