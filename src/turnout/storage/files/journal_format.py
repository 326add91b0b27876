"""A journal segment is a run of batches, each one write and one sync. No I/O here.

    table, blocks, the same table again
    table: salt[8]  CRC32C of the rest u32  batch's offset u64  count u32,
           then for each block: ledger id u64, offset in the ledger's file u64, size u32

With two tables, damage in one place still leaves it known which ledgers were hit. The salt is random and
belongs to the journal, so no message can imitate a table.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

from turnout.protocol.entries import crc32c
from turnout.storage.files import ledger_format

SALT_BYTES: Final = 8
_MARK: Final = struct.Struct("<8sI")
_BATCH: Final = struct.Struct("<QI")
_ROW: Final = struct.Struct("<QQI")


class JournalRecord(NamedTuple):
    """A block, and where it belongs."""

    ledger_id: int
    offset: int
    block: bytes


@dataclass(frozen=True, slots=True)
class JournalSegment:
    """A decoded segment. It is `torn` if its last batch is not whole, as after a write that never finished."""

    records: list[JournalRecord]
    """May include damaged blocks, but none from a torn tail."""
    lost_before: int | None
    """If batches are lost together with both tables: how many of `records` precede the last such loss."""
    torn: bool


def encode(salt: bytes, offset: int, records: Sequence[JournalRecord]) -> list[bytes]:
    """A batch, in the parts that are written one after another."""
    rows = _BATCH.pack(offset, len(records)) + b"".join([_ROW.pack(p[0], p[1], len(p[2])) for p in records])
    table = _MARK.pack(salt, crc32c(rows)) + rows
    return [table, *[p[2] for p in records], table]


def decode(data: bytes, salt: bytes, is_last: bool) -> JournalSegment:
    """Only the last batch of the last segment can be torn: every other one was followed by a sync."""
    records: list[JournalRecord] = []
    lost_before, end = None, 0
    tables = _tables(data, salt)
    for number, (start, rows) in enumerate(tables.items(), 1):
        if start != end:
            lost_before = len(records)
        table_bytes = _MARK.size + _BATCH.size + len(rows)
        at, in_batch = start + table_bytes, []
        for ledger_id, offset, size in _ROW.iter_unpack(rows):
            in_batch.append(JournalRecord(ledger_id, offset, data[at : at + size].ljust(size, b"\0")))
            at += size
        end = at + table_bytes
        is_tail = is_last and number == len(tables) and end >= len(data)
        if is_tail and not all(ledger_format.is_sound(p.block) for p in in_batch):
            return JournalSegment(records, lost_before, torn=True)
        records += in_batch
    if end < len(data) and not is_last:
        lost_before = len(records)
    return JournalSegment(records, lost_before, torn=is_last and end < len(data))


def _tables(data: bytes, salt: bytes) -> dict[int, bytes]:
    """Each batch's rows, by its offset, from whichever of its tables is sound."""
    tables: dict[int, bytes] = {}
    at = data.find(salt)
    while 0 <= at <= len(data) - _MARK.size - _BATCH.size:
        start, count = _BATCH.unpack_from(data, at + _MARK.size)
        if start not in tables:
            checked = data[at + _MARK.size : at + _MARK.size + _BATCH.size + count * _ROW.size]
            if crc32c(checked) == _MARK.unpack_from(data, at)[1]:
                tables[start] = checked[_BATCH.size :]
        at = data.find(salt, at + SALT_BYTES)
    return tables
