"""Bit sets as Java keeps them, in signed 64-bit words, to and from Python's integers."""

import struct
from collections.abc import Sequence


def from_words(words: Sequence[int]) -> int:
    return int.from_bytes(struct.pack(f"<{len(words)}q", *words), "little")


def to_words(bits: int) -> tuple[int, ...]:
    count = (bits.bit_length() + 63) // 64
    return struct.unpack(f"<{count}q", bits.to_bytes(count * 8, "little"))
