"""Builds a replicator's sends to another Turnout cluster, and reads where the entries in them come from."""

from itertools import pairwise
from typing import Final

from turnout.kernels.rows import ROW
from turnout.protocol import entries
from turnout.protocol.frames import MalformedFrame, encode, varint
from turnout.protocol.pb import wire_pb2 as wire

_ORIGIN_ENTRY: Final = varint(wire.EntryHeader.ORIGIN_ENTRY_FIELD_NUMBER << 3)


def build_replica_sends(
    data: bytes,
    rows: bytes,
    base: int,
    first_entry: int,
    offsets: range,
    producer_id: int,
    schema_version: bytes,
    added_fields: bytes,
    max_frame_bytes: int,
) -> tuple[bytes, int]:
    """Frames the entries at the offsets, until one has another schema version, has no valid header or is too large.

    Each offset serves as the sequence id. `added_fields` and the entry's id go at the end of its header, where they
    replace any earlier value. Returns the frames and their number.
    """
    frames = []
    for offset in offsets:
        start, size, _, _, _ = ROW.unpack_from(rows, (offset - base) * ROW.size)
        try:
            if entries.valid_header_of(entry := data[start : start + size]).schema_version != schema_version:
                break
        except MalformedFrame:
            break
        entry = entries.with_fields(entry, added_fields + _ORIGIN_ENTRY + varint(first_entry + offset - base))
        if len(frame := encode(entry, send=wire.Send(producer_id=producer_id, sequence_id=offset))) > max_frame_bytes:
            break
        frames.append(frame)
    return b"".join(frames), len(frames)


def scan_origins(data: bytes, rows: bytes) -> int | None:
    """The latest publish time, if the entries all name one source log and come from rising positions in it."""
    try:
        headers = [entries.valid_header_of(data[start : start + size]) for start, size, *_ in ROW.iter_unpack(rows)]
    except MalformedFrame:
        return None
    positions = [(header.origin_ledger, header.origin_entry) for header in headers]
    is_one_log = len({header.origin_log for header in headers}) == 1 and headers[0].origin_log
    if is_one_log and all(earlier < later for earlier, later in pairwise(positions)):
        return max(header.publish_time_ms for header in headers)
    return None
