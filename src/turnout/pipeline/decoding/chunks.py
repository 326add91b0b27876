"""Joins chunks. A chunked message stands where its last chunk does, so exactly one range of entries holds it."""

from collections.abc import Callable
from typing import Final

import numpy as np

from turnout.pipeline.decoding.entry_buffer import MAX_MESSAGE_BYTES, Entries
from turnout.protocol.entries import build
from turnout.protocol.pb.wire_pb2 import EntryHeader

_MAX_BEGUN_BYTES: Final = 2 * MAX_MESSAGE_BYTES

EarlierChunks = Callable[[str, tuple[int, int]], list[bytes]]
"""Given a message's uuid and a position: those of its chunks before there that no later chunk has completed."""


def add_chunk(parts: list[bytes], header: EntryHeader, payload: bytes) -> bytes | None:
    """Returns the whole payload, and empties `parts`, at the last chunk. A chunk that was sent twice is ignored."""
    if header.chunk_id == 0:
        parts.clear()
    if header.chunk_id != len(parts):
        return None
    parts.append(payload)
    if len(parts) < header.chunk_count:
        return None
    whole = b"".join(parts)
    parts.clear()
    return whole


class ChunkJoiner:
    """Keeps the chunks of unfinished messages from one group of entries to the next. Groups must come in order.

    For a message whose start it has not seen, or has dropped to bound its memory, it asks `earlier`.
    """

    def __init__(self, earlier: EarlierChunks) -> None:
        self._earlier = earlier
        self._begun: dict[str, list[bytes]] = {}

    def join(self, entries: Entries) -> Entries:
        """Replaces each last chunk with its whole message, and leaves the other chunks out."""
        if not (is_chunk := entries.chunk_counts > 1).any():
            return entries
        positions, joined = [], []
        for row, entry in enumerate(entries.spans.slices(entries.data)):
            if whole := self._add(entries, row) if is_chunk[row] else entry:
                positions.append(entries.position(row))
                joined.append(whole)
        if sum(len(part) for parts in self._begun.values() for part in parts) > _MAX_BEGUN_BYTES:
            self._begun.clear()  # Most were abandoned. One that goes on is read again.
        return Entries.of(entries.topic, positions, joined) if joined else entries.pick(np.empty(0, np.int64))

    def _add(self, entries: Entries, row: int) -> bytes | None:
        header = entries.header(row)
        if (parts := self._begun.get(header.chunk_uuid)) is None:
            parts = self._earlier(header.chunk_uuid, entries.position(row)) if header.chunk_id else []
            self._begun[header.chunk_uuid] = parts
        if sum(map(len, parts)) > MAX_MESSAGE_BYTES:
            raise entries.unreadable(row, f"its chunks come to more than {MAX_MESSAGE_BYTES} bytes")
        if (whole := add_chunk(parts, header, entries.payload(row))) is None:
            return None
        del self._begun[header.chunk_uuid]
        header.ClearField("chunk_count")
        header.ClearField("chunk_id")
        return build(header, whole)
