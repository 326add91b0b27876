"""Finds the messages in batches.

Each message says only where the next begins, and following that chain takes a Python step for each. So the starts
are first guessed from what they look like, all at once. No guess stands unless a full reading of each item agrees.
"""

import struct
from typing import Final

import numpy as np
from google.protobuf.message import DecodeError

from turnout.pipeline.decoding.bulk_protobuf_reader import Fields, Ints, Malformed, Spans, big_endian, varints
from turnout.protocol.pb.wire_pb2 import BatchItem

_SIZE: Final = struct.Struct(">I")
_SIZE_TAG: Final = BatchItem.VALUE_SIZE_FIELD_NUMBER << 3
_EARLIER_TAGS: Final = (BatchItem.PROPERTIES_FIELD_NUMBER << 3 | 2, BatchItem.KEY_FIELD_NUMBER << 3 | 2)
_GUESSES_PER_MESSAGE: Final = 16
_BYTES_PER_MESSAGE: Final = 4096
"""Beyond either, looking at every byte costs more than following the chain."""
_ROUNDS: Final = 64


def open_batches(data: bytes, batches: Spans, counts: Ints) -> tuple[Fields, Spans]:
    """Each message's item and value."""
    if (guessed := _guess(data, batches, int(counts.sum()))) is not None:
        try:
            return _read(data, guessed, batches, counts)
        except Malformed:
            pass
    return _read(data, _follow(data, batches, counts), batches, counts)


def _read(data: bytes, at: Ints, batches: Spans, counts: Ints) -> tuple[Fields, Spans]:
    limit, value_at = np.repeat(batches.stop, counts), at + 4 + big_endian(data, at, 4)
    if not (bad := value_at > limit).any():
        items = Fields(data, Spans(at + 4, value_at))
        stop = value_at + items.number(BatchItem.VALUE_SIZE_FIELD_NUMBER)
        expected = np.roll(stop, 1)
        expected[(counts.cumsum() - counts)[counts > 0]] = batches.start[counts > 0]
        if not (bad := (stop > limit) | (stop < value_at) | (at != expected)).any():
            return items, Spans(value_at, stop)
    raise _not_a_batch(int(bad.argmax()))


def _not_a_batch(row: int) -> Malformed:
    return Malformed("its payload is not a batch of as many messages as its header says", row)


def _follow(data: bytes, batches: Spans, counts: Ints) -> Ints:
    found: list[int] = []
    size_at, parse = _SIZE.unpack_from, BatchItem.FromString
    try:
        for at, count in zip(batches.start.tolist(), counts.tolist(), strict=True):
            for _ in range(count):
                found.append(at)
                value_at = at + 4 + size_at(data, at)[0]
                at = value_at + abs(parse(data[at + 4 : value_at]).value_size)
    except (struct.error, DecodeError):
        raise _not_a_batch(len(found) - 1) from None
    return np.array(found, np.int64)


def _guess(data: bytes, batches: Spans, total: int) -> Ints | None:
    """A start looks like a size under 64 KiB, and then one of the three tags that clients write first."""
    if not total or len(data) > total * _BYTES_PER_MESSAGE or (np.diff(batches.start) < 0).any():
        return None
    # What follows the last batch may be the front of another, which looks just like it.
    octets, base = np.frombuffer(data, np.uint8, int(batches.stop[-1])), int(batches.start[0])
    looks = (octets[base:-1] | octets[base + 1 :]) == 0
    if np.count_nonzero(looks) > total * _GUESSES_PER_MESSAGE:
        return None
    at = np.flatnonzero(looks) + base
    tag = octets.take(at + 4, mode="clip")
    at = at[(tag == _SIZE_TAG) | (tag == _EARLIER_TAGS[0]) | (tag == _EARLIER_TAGS[1])]
    if len(at) <= total:
        return at if len(at) == total else None
    # Some lie inside a value. A true start is the first of its batch, or is where a true one ends.
    ends = np.searchsorted(at, end := at + 4 + big_endian(data, at + 2, 2) + _value_sizes(data, at + 4))
    ends[at.take(ends, mode="clip") != end] = len(at)
    firsts, is_true = np.searchsorted(at, batches.start), np.ones(len(at), np.bool_)
    for _ in range(_ROUNDS):
        is_reached = np.zeros(len(at) + 1, np.bool_)
        is_reached[ends[is_true]] = is_reached[firsts] = True
        if np.array_equal(is_true, is_reached[:-1]):
            break
        is_true = is_reached[:-1]
    return at[is_true] if np.count_nonzero(is_true) == total else None


def _value_sizes(data: bytes, at: Ints) -> Ints:
    octets, sizes, rows = np.frombuffer(data, np.uint8), np.zeros(len(at), np.int64), np.arange(len(at))
    for _ in range(_ROUNDS):
        tag, (number, after) = octets.take(at, mode="clip"), varints(octets, at + 1)
        sizes[rows] = number
        if not (goes_on := (tag == _EARLIER_TAGS[0]) | (tag == _EARLIER_TAGS[1])).any():
            break
        rows, at = rows[goes_on], (after + number)[goes_on]
    return sizes
