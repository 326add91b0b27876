"""What compaction keeps: each key's last message, unless that is empty. No I/O.

The history is gone through twice, so that memory holds keys and never values.
"""

from collections.abc import Iterable, Iterator
from typing import Final

from turnout.log.compacted_format import CompactedEntry
from turnout.model.errors import PreconditionFailed
from turnout.protocol import batches, entries
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.protocol.positions import Position

MAX_KEY_BYTES: Final = 2**30
_KEY_OVERHEAD_BYTES: Final = 250


def _members(header: EntryHeader, entry: bytes) -> list[batches.Outline] | None:
    try:
        return batches.outlines(header, entry)
    except ValueError:
        return None


def _is_batch(header: EntryHeader) -> bool:
    return header.HasField("batch_size") and header.chunk_count <= 1


def _is_empty(header: EntryHeader, entry: bytes) -> bool:
    if header.HasField("uncompressed_size"):
        return header.value_is_null or not header.uncompressed_size
    return header.value_is_null or not entries.payload_of(entry)


class LatestValues:
    def __init__(self, keep_keyless: bool, keep_tombstones: bool = False) -> None:
        """Tombstones must stay while an earlier part of the log, on another cluster, may have a value for the key."""
        self._keep_tombstones = keep_tombstones
        self._keep_keyless = keep_keyless
        self._latest: dict[bytes, tuple[Position, int] | str] = {}
        """By key: a message's entry and its index there, or the name that its chunks share."""
        self._key_bytes = 0
        self._unfinished: dict[str, str] = {}
        """By producer: the chunked message whose last chunk is yet to come."""

    def note(self, page: Iterable[CompactedEntry]) -> None:
        for position, entry in page:
            header = entries.header_of(entry)
            if header.marker_type:
                continue
            if header.chunk_id + 1 < header.chunk_count:
                self._unfinished[header.producer_name] = header.chunk_uuid
                continue
            self._unfinished.pop(header.producer_name, None)
            if _is_batch(header):
                if (batch := _members(header, entry)) is None and not header.encryption_keys:
                    self._keep_tombstones = True  # The batch stays whole, with values that a later message may delete.
                for index, member in enumerate(batch or ()):
                    if member.key is not None and not member.is_compacted_out:
                        self._set(member.key, (position, index) if member.has_value or self._keep_tombstones else None)
            elif header.HasField("key"):
                name = header.chunk_uuid if header.chunk_count > 1 else (position, -1)
                self._set(header.key, None if _is_empty(header, entry) and not self._keep_tombstones else name)

    def keep(self, page: Iterable[CompactedEntry]) -> Iterator[CompactedEntry]:
        for position, entry in page:
            header = entries.header_of(entry)
            if header.marker_type:
                continue
            if not _is_batch(header):
                if self._keeps_single(position, header):
                    yield CompactedEntry(position, entry)
            elif (batch := _members(header, entry)) is None:
                yield CompactedEntry(position, entry)  # Its keys cannot be seen, so any of them may be the last.
            elif kept := {index for index, member in enumerate(batch) if self._keeps(position, index, member)}:
                yield CompactedEntry(
                    position, entry if len(kept) == len(batch) else batches.keep_only(header, batch, kept)
                )

    def _keeps(self, position: Position, index: int, member: batches.Outline) -> bool:
        if member.key is None:
            return self._keep_keyless and not member.is_compacted_out
        return self._latest.get(member.key) == (position, index)

    def _keeps_single(self, position: Position, header: EntryHeader) -> bool:
        if not header.HasField("key"):
            return self._keep_keyless
        if header.chunk_count > 1:
            return header.chunk_uuid in (self._latest.get(header.key), self._unfinished.get(header.producer_name))
        return self._latest.get(header.key) == (position, -1)

    def _set(self, key: bytes, name: tuple[Position, int] | str | None) -> None:
        self._key_bytes += ((name is not None) - (key in self._latest)) * (len(key) + _KEY_OVERHEAD_BYTES)
        if name is None:
            self._latest.pop(key, None)
        else:
            self._latest[key] = name
        if self._key_bytes > MAX_KEY_BYTES:
            raise PreconditionFailed(f"its {len(self._latest)} keys need over 1 GiB. Spread them over more partitions")
