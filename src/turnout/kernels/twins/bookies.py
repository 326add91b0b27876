"""Builds adds for bookies, and reads their replies. `storage/bookkeeper` describes the formats.

A set of entries is a bitmap in which bit n stands for the nth entry from the first.
"""

import struct
from itertools import accumulate
from typing import Final

from turnout.kernels.rows import ROW, UNREAD
from turnout.protocol.entries import crc32c

MAX_RUN_ENTRIES: Final = 4096

_ADD: Final = struct.Struct(">IBBH20s")
_ADD_REPLY: Final = struct.Struct(">IBBxxIqq")
_ENTRY_HEADER: Final = struct.Struct(">qqqq")
_ENTRY_OVERHEAD_BYTES: Final = _ENTRY_HEADER.size + 4


def build_adds(
    data: bytes,
    rows: bytes,
    ledger_id: int,
    first_entry: int,
    confirmed: int,
    ledger_bytes: int,
    master_key: bytes,
    flags: int,
) -> tuple[bytes, bytes]:
    """An add request with a CRC32C digest for each entry, and a row for each request.

    `confirmed` is the ledger's last confirmed entry, and `ledger_bytes` the size of its payloads before these.
    """
    frames = []
    for entry_id, (start, size, _, _, _) in enumerate(ROW.iter_unpack(rows), first_entry):
        ledger_bytes += size
        header, payload = _ENTRY_HEADER.pack(ledger_id, entry_id, confirmed, ledger_bytes), data[start : start + size]
        prefix = _ADD.pack(_ADD.size - 4 + _ENTRY_OVERHEAD_BYTES + size, 2, 1, flags, master_key)
        frames.append(prefix + header + crc32c(header + payload).to_bytes(4) + payload)
    return _joined(frames)


def select_entries(data: bytes, rows: bytes, bitmap: bytes) -> tuple[bytes, bytes]:
    """Copies the entries whose bits are set into a buffer of their own, with new rows. The bitmap is little-endian."""
    chosen = int.from_bytes(bitmap, "little")
    spans = (row[:2] for index, row in enumerate(ROW.iter_unpack(rows)) if chosen >> index & 1)
    return _joined([data[start : start + size] for start, size in spans])


def scan_add_replies(data: bytes) -> tuple[list[tuple[int, int, int]], int]:
    """Sorts replies that say "stored" into runs, up to the first other frame. Returns the runs, and the bytes read.

    A run is a ledger, its first entry and a bitmap. It may have gaps, and other ledgers' replies may have come between
    its own. It ends where an entry id does not rise, or is `MAX_RUN_ENTRIES` or more above the first.
    """
    runs: list[list[int]] = []
    open_runs: dict[int, list[int]] = {}
    at = 0
    while at + _ADD_REPLY.size <= len(data):
        size, version, operation, status, ledger_id, entry_id = _ADD_REPLY.unpack_from(data, at)
        if (size, version, operation, status) != (_ADD_REPLY.size - 4, 2, 1, 0):
            break
        run = open_runs.get(ledger_id)
        if not (run and run[2].bit_length() <= entry_id - run[1] < MAX_RUN_ENTRIES):
            runs.append(run := [ledger_id, entry_id, 0])
            open_runs[ledger_id] = run
        run[2] |= 1 << entry_id - run[1]
        at += _ADD_REPLY.size
    return [(ledger_id, first, bitmap) for ledger_id, first, bitmap in runs], at


def scan_batch(data: bytes, ledger_id: int, first_entry: int, max_entries: int) -> bytes:
    """The rows of a batch's payloads, up to the first entry that is cut short, is not the next, or fails its CRC32C."""
    rows: list[bytes] = []
    at = 0
    while at + 4 <= len(data) and len(rows) < max_entries:
        start, at = at + 4, at + 4 + int.from_bytes(data[at : at + 4])
        digest, payload = start + _ENTRY_HEADER.size, start + _ENTRY_OVERHEAD_BYTES
        if (
            not payload <= at <= len(data)
            or _ENTRY_HEADER.unpack_from(data, start)[:2] != (ledger_id, first_entry + len(rows))
            or crc32c(data[start:digest] + data[payload:at]) != int.from_bytes(data[digest:payload])
        ):
            break
        rows.append(ROW.pack(payload, at - payload, 1, 0, UNREAD))
    return b"".join(rows)


def _joined(parts: list[bytes]) -> tuple[bytes, bytes]:
    starts = accumulate(map(len, parts), initial=0)
    rows = [ROW.pack(start, len(part), 1, 0, UNREAD) for part, start in zip(parts, starts, strict=False)]
    return b"".join(parts), b"".join(rows)
