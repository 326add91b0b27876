"""Reads many small protobuf messages out of one buffer, a field of each at a time."""

from collections import defaultdict
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from turnout.errors import TurnoutError

Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

_VARINT, _FIXED_64, _SIZED, _FIXED_32 = 0, 1, 2, 5
_NONE: Final[Ints] = np.empty(0, np.int64)


class Malformed(TurnoutError):
    """`row` says which of the things that were read together."""

    def __init__(self, reason: str, row: int = 0) -> None:
        super().__init__(reason)
        self.row = row


class Spans(NamedTuple):
    """Stretches of one buffer."""

    start: Ints
    stop: Ints

    def pick(self, rows: Any) -> "Spans":
        return Spans(self.start[rows], self.stop[rows])

    def slices(self, data: bytes) -> list[bytes]:
        return [data[start:stop] for start, stop in zip(self.start.tolist(), self.stop.tolist(), strict=True)]

    def gather(self, data: bytes, present: Flags | None = None) -> pa.Array:
        """Copies them into a binary column. The gaps between them are posed as values too, and are not taken."""
        count = len(self.start)
        if present is not None and not present.any():
            return pa.nulls(count, pa.binary())
        offsets = np.empty(2 * count + 2, np.int32)
        offsets[0], offsets[1:-1:2], offsets[2:-1:2], offsets[-1] = 0, self.start, self.stop, len(data)
        both = pa.Array.from_buffers(pa.binary(), 2 * count + 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
        return both.take(pa.array(np.arange(1, 2 * count, 2), mask=None if present is None else ~present))


def big_endian(data: bytes, at: Ints, size_bytes: int) -> Ints:
    octets, value = np.frombuffer(data, np.uint8), np.zeros(len(at), np.int64)
    for offset in range(size_bytes):
        value = value << 8 | octets.take(at + offset, mode="clip")
    return value


def varints(octets: NDArray[np.uint8], at: Ints) -> tuple[Ints, Ints]:
    octet = octets.take(at, mode="clip")
    value, after = (octet & 127).astype(np.int64), at + 1
    longer: Any = slice(None)
    for shift in range(7, 70, 7):
        goes_on = octet > 127
        if not goes_on.all():
            longer = np.flatnonzero(goes_on) if isinstance(longer, slice) else longer[goes_on]
            if not len(longer):
                break
        octet = octets.take(after[longer], mode="clip")
        value[longer] |= (octet & 127).astype(np.int64) << shift
        after[longer] += 1
    return value, after


class Fields:
    """The fields of one message for each span. As in protobuf, the last of a repeated scalar wins."""

    def __init__(self, data: bytes, spans: Spans) -> None:
        self._count = len(spans.start)
        self._found: dict[int, list[tuple[Ints, Ints, Ints]]] = defaultdict(list)
        """For each tag: the rows that have it, its number or size there, and where its content starts."""
        octets = np.frombuffer(data, np.uint8)
        rows = np.flatnonzero(spans.start < spans.stop)
        at, stop = spans.pick(rows)
        while len(rows):
            tags, body = varints(octets, at)
            value, content = varints(octets, body)
            kind = tags & 7
            at = content + value * (kind == _SIZED)
            if (kind & 5).any():
                at = np.select([kind == _FIXED_64, kind == _FIXED_32, kind & 5 == 0], [body + 8, body + 4, at], -1)
            if (bad := (at > stop) | (at <= body)).any():
                raise Malformed("its metadata is not valid protobuf", int(rows[bad.argmax()]))
            if (tags == tags[0]).all():
                self._found[int(tags[0])].append((rows, value, content))
            else:
                for tag in np.unique(tags).tolist():
                    chosen = tags == tag
                    self._found[tag].append((rows[chosen], value[chosen], content[chosen]))
            if not (more := at < stop).all():
                rows, at, stop = rows[more], at[more], stop[more]

    def has(self, field: int) -> Flags:
        present = np.zeros(self._count, np.bool_)
        for rows, _, _ in (*self._with(field, _VARINT), *self._with(field, _SIZED)):
            present[rows] = True
        return present

    def number(self, field: int, default: int = 0) -> Ints:
        numbers = np.full(self._count, default, np.int64)
        for rows, value, _ in self._with(field, _VARINT):
            numbers[rows] = value
        return numbers

    def span(self, field: int) -> Spans:
        """Empty where the field is absent."""
        start, stop = np.zeros(self._count, np.int64), np.zeros(self._count, np.int64)
        for rows, size, content in self._with(field, _SIZED):
            start[rows], stop[rows] = content, content + size
        return Spans(start, stop)

    def repeated(self, field: int) -> tuple[Ints, Spans]:
        """Each occurrence, with its row. Those of one row are in order; the rows are not."""
        if not (found := self._with(field, _SIZED)):
            return _NONE, Spans(_NONE, _NONE)
        rows, size, content = (np.concatenate(column) for column in zip(*found, strict=True))
        return rows, Spans(content, content + size)

    def _with(self, field: int, kind: int) -> list[tuple[Ints, Ints, Ints]]:
        return self._found.get(field << 3 | kind, [])


def encoded(field: int, numbers: Ints) -> pa.Array:
    """Each number as a protobuf field, or as nothing where it is negative."""
    width = max(1, (int(numbers.max(initial=0)).bit_length() + 6) // 7)
    groups = numbers[:, None] >> np.arange(0, 7 * width, 7)
    sizes = np.where(numbers < 0, 0, 1 + np.maximum(1, (groups > 0).sum(axis=1)))
    octets = np.empty((len(numbers), width + 1), np.uint8)
    octets[:, 0], octets[:, 1:] = field << 3, groups & 127 | (groups > 127) << 7
    start = np.arange(len(numbers)) * (width + 1)
    return Spans(start, start + sizes).gather(octets.tobytes())
