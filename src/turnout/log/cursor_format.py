"""A cursor's acks as they are stored: by position, in Pulsar's two encodings. No I/O."""

import re
from itertools import islice
from typing import Final

from pyroaring import BitMap64

from turnout.log.acks import Acks
from turnout.log.index import LedgerIndex
from turnout.protocol import bits
from turnout.protocol.pb.stored_pb2 import CursorRecord, CursorSnapshot, Position

MAX_RANGES: Final = 1000
"""With more runs than this, a bitmap for each ledger is smaller, and too much for a metadata record."""


def encode(acks: Acks, numbers: dict[str, int], index: LedgerIndex) -> CursorSnapshot:
    def position(offset: int, shift: int = 0) -> Position:
        ledger, entry = index.position(offset)
        return Position(ledger=ledger, entry=entry + shift)

    mark_ledger, mark_entry = _mark(acks, index)
    snapshot = CursorSnapshot(mark_ledger=mark_ledger, mark_entry=mark_entry)
    ranges = list(islice(acks.ranges(), MAX_RANGES + 1))
    if len(ranges) <= MAX_RANGES:
        for start, stop in ranges:
            snapshot.ranges.add(after=position(start, -1), through=position(stop - 1))
    else:
        for ledger in index.ledgers:
            if ledger.entries and acks.above.range_cardinality(ledger.base, ledger.end):
                snapshot.bits.add(ledger=ledger.id, words=bits.to_words(_bitmap(acks, ledger.base, ledger.end)))
    for offset, unacked in acks.partial.items():
        snapshot.batches.add(position=position(offset), words=bits.to_words(unacked))
    for key, value in numbers.items():
        snapshot.numbers.add(key=key, value=value)
    return snapshot


def decode(state: CursorSnapshot | CursorRecord, index: LedgerIndex) -> tuple[Acks, dict[str, int]]:
    acks = Acks(index.offset_from(state.mark_ledger, state.mark_entry + 1))
    if (marked := index.by_id.get(state.mark_ledger)) and marked.is_gap:
        acks.mark_in_gap = (state.mark_ledger, state.mark_entry)
    for run in state.ranges:
        start = index.offset_from(run.after.ledger, run.after.entry + 1)
        acks.add_range(start, index.offset_from(run.through.ledger, run.through.entry + 1))
    for bitmap in state.bits if isinstance(state, CursorSnapshot) and not state.ranges else ():
        if ledger := index.by_id.get(bitmap.ledger):
            digits = f"{bits.from_words(bitmap.words):b}"[::-1][: ledger.entries]
            for ones in re.finditer("1+", digits):
                acks.add_range(ledger.base + ones.start(), ledger.base + ones.end())
    for batch in state.batches:
        if (found := index.offset(batch.position.ledger, batch.position.entry)) is not None:
            acks.add_part(found, bits.from_words(batch.words))
    return acks, {number.key: number.value for number in state.numbers}


def fits_a_record(snapshot: CursorSnapshot) -> bool:
    return not snapshot.bits and len(snapshot.batches) <= MAX_RANGES and snapshot.ByteSize() <= 512 * 1024


def write_into(record: CursorRecord, snapshot: CursorSnapshot) -> None:
    """If it does not all fit, the record gets the mark alone: less than was acked, and never more."""
    record.mark_ledger, record.mark_entry = snapshot.mark_ledger, snapshot.mark_entry
    del record.ranges[:], record.numbers[:], record.batches[:]
    if fits_a_record(snapshot):
        record.ranges.extend(snapshot.ranges)
        record.numbers.extend(snapshot.numbers)
        record.batches.extend(snapshot.batches)


def _mark(acks: Acks, index: LedgerIndex) -> tuple[int, int]:
    before, at = index.ledger_at(acks.floor - 1), index.ledger_at(acks.floor)
    if at.is_gap and acks.mark_in_gap and acks.mark_in_gap[0] == at.id:
        return acks.mark_in_gap
    if before.is_gap and before is not at:  # It starts after the gap, however long that turns out to be.
        return at.id, -1
    return index.position(acks.floor - 1)


def _bitmap(acks: Acks, start: int, stop: int) -> int:
    """Visits the acks or the holes, whichever are fewer: a few stuck messages can have millions of acks above."""
    first, stop = max(start, acks.floor), min(stop, acks.above.max() + 1)
    span = BitMap64()
    span.add_range(first, stop)
    acked, holes = span & acks.above, span - acks.above
    flipped = bytearray((stop - start + 7) // 8)
    for offset in min(acked, holes, key=len):
        flipped[(offset - start) >> 3] |= 1 << ((offset - start) & 7)
    all_acked = (1 << (stop - start)) - (1 << (first - start))
    return int.from_bytes(flipped, "little") ^ (0 if len(acked) <= len(holes) else all_acked)
