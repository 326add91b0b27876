"""Kernels that look only at rows, and never at the entries."""

from array import array
from bisect import bisect_left

from turnout.kernels.rows import ROW


def measure(
    rows: bytes, start: int, stop: int, mask: int, flags: int, max_messages: int, max_bytes: int
) -> tuple[int, int, int]:
    """Counts entries from `start` on, while their flags under `mask` equal `flags`, until a limit has been reached.

    Returns the entries, their messages and their bytes. The entry that reaches a limit is the last that counts.
    """
    count = messages = size_bytes = 0
    for _, size, its_messages, _, its_flags in ROW.iter_unpack(rows[start * ROW.size : stop * ROW.size]):
        if its_flags & mask != flags or messages >= max_messages or size_bytes >= max_bytes:
            break
        count, messages, size_bytes = count + 1, messages + its_messages, size_bytes + size
    return count, messages, size_bytes


def shift_rows(rows: bytes, by_bytes: int) -> bytes:
    """The rows for a buffer that has so many more bytes in front."""
    return b"".join([ROW.pack(start + by_bytes, *rest) for start, *rest in ROW.iter_unpack(rows)])


def route_keys(rows: bytes, base: int, start: int, stop: int, last_slots: bytes, owners: bytes) -> dict[int, bytes]:
    """Sorts the offsets from `start` to `stop` by who owns their hash slots. `base` is the offset of the first row.

    `last_slots` has the ends of the hash ranges, rising to 65535, and `owners` a number for each range: arrays of the
    types `H` and `I`. The result has an array of type `Q` for each of those numbers that gets any offset.
    """
    ends, numbers, routed = array("H", last_slots), array("I", owners), dict[int, "array[int]"]()
    for offset in range(start, stop):
        slot = ROW.unpack_from(rows, (offset - base) * ROW.size)[3]
        routed.setdefault(numbers[bisect_left(ends, slot)], array("Q")).append(offset)
    return {owner: offsets.tobytes() for owner, offsets in routed.items()}
