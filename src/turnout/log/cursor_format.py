"""A cursor's acks as they are stored: by position, in Pulsar's two encodings. No I/O."""

from collections.abc import Iterable, Sequence
from itertools import compress, islice
from typing import Final

from pyroaring import BitMap64

from turnout.log.ack_state import AckState
from turnout.log.offset_index import LedgerIndex
from turnout.model import protobuf_records
from turnout.protocol import bit_sets
from turnout.protocol.pb.stored_pb2 import CursorRecord, CursorSnapshot, Position

MAX_RANGES: Final = 1000
"""More acked runs than this are too much for a metadata record."""
_RANGE_ENTRIES: Final = 128
"""A run takes about as many bytes as a bitmap of this many entries."""
_MAX_REPEATED_NUMBERS: Final = 100
_BITMAP_STEP: Final = 2**16


def encode(acks: AckState, numbers: dict[str, int], index: LedgerIndex) -> CursorSnapshot:
    def position(offset: int, shift: int = 0) -> Position:
        ledger, entry = index.position(offset)
        return Position(ledger=ledger, entry=entry + shift)

    mark_ledger, mark_entry = _mark(acks, index)
    snapshot = CursorSnapshot(mark_ledger=mark_ledger, mark_entry=mark_entry)
    bitmap_entries = acks.above.max() - index.ledger_at(acks.above.min()).base if acks.above else 0
    most_ranges = max(MAX_RANGES, bitmap_entries // _RANGE_ENTRIES)
    ranges = list(islice(acks.ranges(), most_ranges + 1))
    if len(ranges) <= most_ranges:
        for start, stop in ranges:
            snapshot.ranges.add(after=position(start, -1), through=position(stop - 1))
    else:
        for ledger in index.ledgers:
            if ledger.entries and acks.above.range_cardinality(ledger.base, ledger.end):
                snapshot.bits.add(ledger=ledger.id, words=bit_sets.to_words(_bitmap(acks, ledger.base, ledger.end)))
    for offset, unacked in acks.partial.items():
        snapshot.batches.add(position=position(offset), words=bit_sets.to_words(unacked))
    for key, value in numbers.items():
        snapshot.numbers.add(key=key, value=value)
    return snapshot


def decode(state: CursorSnapshot | CursorRecord, index: LedgerIndex) -> tuple[AckState, dict[str, int]]:
    acks = AckState(index.offset_from(state.mark_ledger, state.mark_entry + 1))
    if (marked := index.by_id.get(state.mark_ledger)) and marked.is_gap:
        acks.mark_in_gap = (state.mark_ledger, state.mark_entry)
    for run in state.ranges:
        start = index.offset_from(run.after.ledger, run.after.entry + 1)
        acks.add_range(start, index.offset_from(run.through.ledger, run.through.entry + 1))
    for bitmap in state.bits if isinstance(state, CursorSnapshot) else ():
        if ledger := index.by_id.get(bitmap.ledger):
            acks.add_all(_offsets(bitmap.words, ledger.base, ledger.end))
    for batch in state.batches:
        if (found := index.offset(batch.position.ledger, batch.position.entry)) is not None:
            acks.add_part(found, bit_sets.from_words(batch.words))
    return acks, {number.key: number.value for number in state.numbers}


def to_entries(snapshot: CursorSnapshot, piece_bytes: int) -> list[bytes]:
    """The first entries of a new ledger: one, unless the snapshot is too large for that."""
    if len(data := snapshot.SerializeToString()) <= piece_bytes:
        return [data]
    entry = CursorSnapshot(mark_ledger=snapshot.mark_ledger, mark_entry=snapshot.mark_entry, first_entry=0)
    entry.numbers.extend(snapshot.numbers if len(snapshot.numbers) <= _MAX_REPEATED_NUMBERS else ())
    entries = []
    for start in range(0, len(data), piece_bytes):
        entry.piece = data[start : start + piece_bytes]
        entries.append(entry.SerializeToString())
    return entries


def from_entries(entries: Iterable[bytes], source: str) -> CursorSnapshot:
    """Joins a whole snapshot, or its pieces, and the changes that were saved after it. Only those set `first_entry`."""
    parsed = [protobuf_records.parse(CursorSnapshot, entry, source) for entry in entries]
    if pieces := [each.piece for each in parsed if each.piece]:
        parsed[: len(pieces)] = [protobuf_records.parse(CursorSnapshot, b"".join(pieces), source)]
    last = parsed[-1]
    whole = CursorSnapshot(mark_ledger=last.mark_ledger, mark_entry=last.mark_entry, numbers=last.numbers)
    if len(parsed) > 1:
        whole.first_entry = 0
    for each in parsed:
        whole.ranges.extend(each.ranges)
        whole.bits.extend(() if each.ranges else each.bits)  # As in Pulsar, an entry's ranges outrank its bitmaps.
        whole.batches.extend(each.batches)
    return whole


def fits_a_record(snapshot: CursorSnapshot) -> bool:
    is_short = max(len(snapshot.ranges), len(snapshot.batches)) <= MAX_RANGES
    return is_short and not snapshot.bits and snapshot.ByteSize() <= 512 * 1024


def write_into(record: CursorRecord, snapshot: CursorSnapshot) -> None:
    """If it does not all fit, the record gets only the mark-delete position, and so never too much."""
    record.mark_ledger, record.mark_entry = snapshot.mark_ledger, snapshot.mark_entry
    del record.ranges[:], record.numbers[:], record.batches[:]
    if fits_a_record(snapshot):
        record.ranges.extend(snapshot.ranges)
        record.numbers.extend(snapshot.numbers)
        record.batches.extend(snapshot.batches)


def _mark(acks: AckState, index: LedgerIndex) -> tuple[int, int]:
    before, at = index.ledger_at(acks.floor - 1), index.ledger_at(acks.floor)
    if at.is_gap and acks.mark_in_gap and acks.mark_in_gap[0] == at.id:
        return acks.mark_in_gap
    if before.is_gap and before is not at:  # It starts after the gap, however long that turns out to be.
        return at.id, -1
    return index.position(acks.floor - 1)


def _offsets(words: Sequence[int], start: int, stop: int) -> BitMap64:
    found, step = BitMap64(), _BITMAP_STEP // 64
    for at in range(0, len(words), step):
        first = start + 64 * at
        flags = f"{bit_sets.from_words(words[at : at + step]):b}"[::-1].encode().replace(b"0", b"\0")
        found.update(compress(range(first, min(stop, first + _BITMAP_STEP)), flags))
    return found


def _bitmap(acks: AckState, start: int, stop: int) -> int:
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
