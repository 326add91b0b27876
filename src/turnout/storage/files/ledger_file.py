"""One ledger's file. Everything here blocks.

A block's place in the file is fixed when it is appended to the journal. So the writer, a recoverer and a
repeated copy all write the same bytes to the same offsets, and need no lock between them.
"""

import mmap
import os
from collections.abc import Iterable
from pathlib import Path

from turnout.kernels import core
from turnout.kernels.entry_range import EntryRange
from turnout.runtime import disk
from turnout.storage.files import ledger_format
from turnout.storage.files.journal_format import JournalRecord
from turnout.storage.files.ledger_format import FileExtent
from turnout.storage.ledger_storage import Damaged


def write(path: Path, offset: int, data: list[bytes], sync: bool, uncache_bytes: int = 0) -> None:
    """After a sync, so many bytes from the start of the file leave the page cache."""
    with disk.opened(path, os.O_WRONLY) as file:
        if data:
            disk.write_at(file, data, offset)
        if sync:
            disk.sync(file)
            if uncache_bytes:
                disk.uncache(file, uncache_bytes)
        elif data:
            # Otherwise a checkpoint would write a whole segment at once, and the journal would wait behind it.
            disk.start_writeback(file, offset, sum(map(len, data)))


def replay(path: Path, records: Iterable[JournalRecord]) -> None:
    """Brings the file up to date with a journal's blocks, and syncs it."""
    with disk.opened(path, os.O_RDWR) as file:
        for _, offset, block in records:
            # A damaged block is written too, unless the file has it whole: a read must find the damage
            # there, not a ledger that ends early.
            if ledger_format.is_sound(block) or not ledger_format.is_sound(os.pread(file, len(block), offset)):
                disk.write_at(file, [block], offset)
        disk.sync(file)


def measure(path: Path, token: bytes) -> FileExtent:
    """Finds how far the file reaches, and syncs it to there."""
    extent = FileExtent()
    with disk.opened(path, os.O_RDWR) as file:
        size = os.fstat(file).st_size
        disk.sync(file)
        if size:
            with mmap.mmap(file, size, access=mmap.ACCESS_READ) as data:
                for block in ledger_format.find_all(data, token):
                    extent.add(block.first, block.entries, block.start, block.end)
    if extent.file_bytes != size:
        raise Damaged(f"{path} is damaged from byte {extent.file_bytes} to its end, so its last entry is unknown")
    return extent


def read(path: Path, token: bytes, span: tuple[int, int], first: int, last: int) -> EntryRange:
    with disk.opened(path, os.O_RDONLY) as file:
        return pick(os.pread(file, span[1] - span[0], span[0]), path, token, first, last)


def pick(data: bytes, path: Path, token: bytes, first: int, last: int) -> EntryRange:
    """Takes entries from a part of the file. Stops before damage, and raises only if that leaves nothing."""
    if not (rows := core.scan_blocks(data, token, first, last)):  # The damage may lie before the block that is wanted.
        blocks = (block for block in ledger_format.find_all(data, token) if block.first + block.entries > first)
        data = data[block.start :] if (block := next(blocks, None)) else b""
        if not (rows := core.scan_blocks(data, token, first, last)):
            raise Damaged(f"entry {first} in {path} is damaged or missing")
    return EntryRange(data, rows)
