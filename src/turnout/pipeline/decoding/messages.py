"""Opens entries into their messages, whether batched or not, compressed or not."""

import base64
import binascii
import struct
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from turnout.pipeline.decoding.compression import decompress
from turnout.pipeline.decoding.entries import Entries
from turnout.pipeline.decoding.fields import Fields, Flags, Ints, Malformed, Spans, big_endian
from turnout.protocol.pb.wire_pb2 import BatchItem, EntryHeader, Pair

_HEADER: Final = {field.name: field.number for field in EntryHeader.DESCRIPTOR.fields}
_ITEM: Final = {field.name: field.number for field in BatchItem.DESCRIPTOR.fields}
_UNPACKED_BYTES: Final = 32 * 2**20
_VALUE_SIZE_TAG: Final = BatchItem.VALUE_SIZE_FIELD_NUMBER << 3
_SIZE: Final = struct.Struct(">I")


class Properties(NamedTuple):
    """In the order of the messages."""

    row: Ints
    keys: Spans
    values: Spans


class Messages:
    """With `whole`, each entry is one message whose value is its payload as stored. So is any encrypted entry."""

    def __init__(self, entries: Entries, *, whole: bool = False) -> None:
        self.entries = entries
        headers = entries.headers
        is_opaque = headers.has(_HEADER["encryption_keys"]) | whole
        self.data, payloads = _unpack(entries, headers.number(_HEADER["compression"]) * ~is_opaque)
        is_batch = headers.has(_HEADER["batch_size"]) & ~is_opaque
        counts = np.where(is_batch, headers.number(_HEADER["batch_size"]), 1)
        if (absurd := is_batch & ((counts < 0) | (counts > (payloads.stop - payloads.start) // 4))).any():
            raise entries.unreadable(int(absurd.argmax()), "its batch is too short for its number of messages")
        self.owner: Ints = np.repeat(np.arange(len(entries)), counts)
        """Each message's entry."""
        in_batch = is_batch[self.owner]
        self.batch_index: Ints = np.where(in_batch, np.arange(len(self)) - (counts.cumsum() - counts)[self.owner], -1)
        self._batched: Ints = np.flatnonzero(in_batch)
        self._single_row: Ints = np.where(is_batch, -1, counts.cumsum() - 1)
        """Of each entry that is one message."""
        with entries.blaming(self.owner[self._batched]):
            self._items, values = _open_batches(self.data, payloads.pick(is_batch), counts[is_batch])
        self.values = Spans(self._merged(payloads.start, values.start), self._merged(payloads.stop, values.stop))

    def __len__(self) -> int:
        return len(self.owner)

    def has(self, name: str) -> Flags:
        """Names are those of fields that a batch has for each message, and any other entry in its header."""
        return self._merged(self.entries.headers.has(_HEADER[name]), self._items.has(_ITEM[name]))  # type: ignore[no-any-return]

    def number(self, name: str) -> Ints:
        return self._merged(self.entries.headers.number(_HEADER[name]), self._items.number(_ITEM[name]))  # type: ignore[no-any-return]

    def span(self, name: str) -> Spans:
        return Spans(*map(self._merged, self.entries.headers.span(_HEADER[name]), self._items.span(_ITEM[name])))

    @property
    def is_kept(self) -> Flags:
        """False for what compaction has taken out of a batch."""
        return self._merged(np.ones(len(self.entries), np.bool_), self._items.number(_ITEM["compacted_out"]) == 0)  # type: ignore[no-any-return]

    def keys(self) -> pa.Array:
        keys = self.span("key").gather(self.data, self.has("key") & (self.number("key_is_null") == 0))
        if (is_encoded := self.number("key_is_base64")).any():
            given = zip(keys.to_pylist(), is_encoded.tolist(), strict=True)
            return pa.array([_from_base64(key) if key and flag else key for key, flag in given], pa.binary())
        return keys

    def properties(self) -> Properties:
        entry, outer = self.entries.headers.repeated(_HEADER["properties"])
        item, inner = self._items.repeated(_ITEM["properties"])
        rows = np.concatenate([self._single_row[entry], self._batched[item]])
        order = np.argsort(rows, kind="stable")[np.count_nonzero(rows < 0) :]
        with self.entries.blaming(self.owner[rows[order]]):
            pairs = Fields(self.data, Spans(*map(np.concatenate, zip(outer, inner, strict=True))).pick(order))
        return Properties(rows[order], pairs.span(Pair.KEY_FIELD_NUMBER), pairs.span(Pair.VALUE_FIELD_NUMBER))

    def schema_versions(self) -> Ints:
        """For each entry; -1 where it names none."""
        start, stop = self.entries.headers.span(_HEADER["schema_version"])
        return np.where(stop - start == 8, big_endian(self.data, start, 8), -1)

    def _merged(self, of_entries: Any, of_items: Any) -> Any:
        if len(of_items) == len(self):
            return of_items
        merged = of_entries[self.owner]
        merged[self._batched] = of_items
        return merged


def open_entries(entries: Entries) -> Iterator[Messages]:
    """In portions, since a few compressed megabytes can unpack to very many."""
    portions = entries.headers.number(_HEADER["uncompressed_size"]).cumsum() // _UNPACKED_BYTES
    for portion in (distinct := np.unique(portions)):
        yield Messages(entries if len(distinct) == 1 else entries.pick(portions == portion))


def _from_base64(key: bytes) -> bytes:
    try:
        return base64.b64decode(key)
    except binascii.Error:
        return key


def _unpack(entries: Entries, codecs: Ints) -> tuple[bytes, Spans]:
    """Unpacked payloads go behind the entries, so that spans into the headers stay good."""
    if not codecs.any():
        return entries.data, entries.payloads
    sizes, parts, at = entries.headers.number(_HEADER["uncompressed_size"]), [entries.data], len(entries.data)
    start, stop = entries.payloads.start.copy(), entries.payloads.stop.copy()
    for row in np.flatnonzero(codecs).tolist():
        try:
            parts.append(decompress(int(codecs[row]), entries.payload(row), int(sizes[row])))
        except ValueError as error:
            raise entries.unreadable(row, str(error)) from None
        start[row], stop[row] = at, (at := at + len(parts[-1]))
    return b"".join(parts), Spans(start, stop)


def _open_batches(data: bytes, batches: Spans, counts: Ints) -> tuple[Fields, Spans]:
    """The quick walk cuts corners, so its answer stands only if a full reading of each item agrees with it."""
    for walk in (_walk_quickly, _walk_carefully):
        found: list[int] = []
        try:
            for start, count in zip(batches.start.tolist(), counts.tolist(), strict=True):
                walk(data, start, count, found)
            at, limit = np.array(found, np.int64), np.repeat(batches.stop, counts)
            value_at = at + 4 + big_endian(data, at, 4)
            if not (bad := value_at > limit).any():
                items = Fields(data, Spans(at + 4, value_at))
                stop = value_at + items.number(_ITEM["value_size"])
                bad = (stop > limit) | (stop < value_at)
                bad[:-1] |= (stop[:-1] != at[1:]) & (limit[:-1] == limit[1:])
                if not bad.any():
                    return items, Spans(value_at, stop)
            row = int(bad.argmax())
        except Malformed as error:
            row = error.row
        except (IndexError, OverflowError, struct.error, DecodeError):
            row = len(found) - 1
    raise Malformed("its payload is not a batch of as many messages as its header says", row)


def _walk_quickly(data: bytes, at: int, count: int, found: list[int]) -> None:
    """The one step that is taken for each message. It expects only short properties and a key before the size."""
    note, tag = found.append, _VALUE_SIZE_TAG
    for _ in range(count):
        note(at)
        field = at + 4
        while data[field] != tag:
            size = data[field + 1]
            field += size + 2 if size < 128 else size - 125 + (data[field + 2] << 7)
        size = data[field + 1]
        if size > 127:
            size += (data[field + 2] << 7) - 128
            if size > 16383:
                size += (data[field + 3] << 14) - 16384
        at += size + data[at + 3] + (data[at + 2] << 8) + 4


def _walk_carefully(data: bytes, at: int, count: int, found: list[int]) -> None:
    for _ in range(count):
        found.append(at)
        value_at = at + 4 + _SIZE.unpack_from(data, at)[0]
        at = value_at + max(0, BatchItem.FromString(data[at + 4 : value_at]).value_size)
