"""Where single entries stand in ledger files, so that reading one does not take reading its whole block again.

A file's own index is sparse, and its checksums cover whole blocks. So the first small read of a part of a file reads
and checks all of that part, and notes each entry's place and checksum. Later ones read and check only what they need.
"""

import os
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Final, NamedTuple

from turnout.protocol.entries import crc32c
from turnout.runtime import disk
from turnout.runtime.tasks import KeyedLocks
from turnout.storage.files import ledger_file, ledger_format
from turnout.storage.files.thread_pool import StoreThreadPool

_CAPACITY_ENTRIES: Final = 2_000_000
"""Each takes 12 bytes."""
_PART_COST_ENTRIES: Final = 50

_Key = tuple[bytes, int]
"""A ledger's token, and where a part of its file begins."""


class IndexedRange(NamedTuple):
    """Consecutive entries, from blocks that were sound."""

    file_offset: int
    first: int
    starts: "array[int]"
    """From `file_offset`."""
    sizes: "array[int]"
    checksums: "array[int]"


class EntryIndex:
    """The places and checksums of single entries, for the parts of ledger files that were read last.

    It is only a cache, of at most `_CAPACITY_ENTRIES`. If an entry does not match its checksum, the read goes back to
    whole blocks. A ledger's token tells it from an earlier one with the same id.
    """

    def __init__(self, threads: StoreThreadPool) -> None:
        self._threads = threads
        self._parts: OrderedDict[_Key, IndexedRange] = OrderedDict()
        self._entries = 0
        self._indexing = KeyedLocks[_Key]()

    async def read(self, path: Path, token: bytes, span: tuple[int, int], first: int, last: int) -> Sequence[bytes]:
        """As `ledger_file.read`."""
        if not (part := self._find(key := (token, span[0]), first)):
            async with self._indexing.hold(key):
                if not (part := self._find(key, first)):
                    entries, part = await self._threads.run(_read_whole, path, token, span, first, last)
                    self._put(key, part)
                    return entries
        known = await self._threads.run(_read_known, path, part, first, last)
        return known or await self._threads.run(ledger_file.read, path, token, span, first, last)

    def _find(self, key: _Key, entry: int) -> IndexedRange | None:
        if (part := self._parts.get(key)) and part.first <= entry < part.first + len(part.starts):
            self._parts.move_to_end(key)
            return part
        return None

    def _put(self, key: _Key, part: IndexedRange) -> None:
        if former := self._parts.pop(key, None):
            self._entries -= _cost(former)
        self._parts[key] = part
        self._entries += _cost(part)
        while self._entries > _CAPACITY_ENTRIES:
            self._entries -= _cost(self._parts.popitem(last=False)[1])


def _cost(part: IndexedRange) -> int:
    return len(part.starts) + _PART_COST_ENTRIES


def _read_known(path: Path, part: IndexedRange, first: int, last: int) -> list[bytes] | None:
    """None if any of them is damaged."""
    wanted = slice(first - part.first, last + 1 - part.first)
    starts, sizes = part.starts[wanted], part.sizes[wanted]
    with disk.opened(path, os.O_RDONLY) as file:
        data = os.pread(file, starts[-1] + sizes[-1] - starts[0], part.file_offset + starts[0])
    entries = [data[start - starts[0] : start - starts[0] + size] for start, size in zip(starts, sizes, strict=True)]
    return entries if array("I", map(crc32c, entries)) == part.checksums[wanted] else None


def _read_whole(
    path: Path, token: bytes, span: tuple[int, int], first: int, last: int
) -> tuple[Sequence[bytes], IndexedRange]:
    with disk.opened(path, os.O_RDONLY) as file:
        data = os.pread(file, span[1] - span[0], span[0])
    return ledger_file.pick(data, path, token, first, last), _index(data, token, span[0])


def _index(data: bytes, token: bytes, file_offset: int) -> IndexedRange:
    first, starts, sizes, checksums = 0, array("I"), array("I"), array("I")
    for block in ledger_format.find_all(data, token):
        first = first if starts else block.first
        if block.first != first + len(starts) or (entries := ledger_format.decode(data, block)) is None:
            break
        lengths = list(map(len, entries))
        starts.extend(accumulate(lengths[:-1], initial=block.end - sum(lengths)) if lengths else ())
        sizes.extend(lengths)
        checksums.extend(map(crc32c, entries))
    return IndexedRange(file_offset, first, starts, sizes, checksums)
