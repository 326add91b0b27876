"""Blocking writes and syncs, for the embedded stores. Each finishes its whole job or raises `OSError`.

A file's bytes survive a power cut after `sync`, and its name after `sync_folder` on the folder that holds it.
"""

import fcntl
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Final

_PARTS_PER_CALL: Final = os.sysconf("SC_IOV_MAX")


@contextmanager
def opened(path: Path, flags: int) -> Iterator[int]:
    file = os.open(path, flags, 0o666)
    try:
        yield file
    finally:
        os.close(file)


def write_at(file: int, parts: Sequence[bytes], offset: int) -> None:
    """Writes the parts one after another, without joining them first."""
    for first in range(0, len(parts), _PARTS_PER_CALL):
        some = parts[first : first + _PARTS_PER_CALL]
        size, written = sum(map(len, some)), os.pwritev(file, some, offset)
        rest = memoryview(b"".join(some) if written < size else b"")
        while written < size:
            written += os.pwrite(file, rest[written:], offset + written)
        offset += size


def sync(file: int) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(file, fcntl.F_FULLFSYNC)  # There, fsync stops at the drive's cache.
    else:
        os.fdatasync(file)


def start_writeback(file: int, offset: int, size_bytes: int) -> None:
    """Has the system begin to put these bytes on the disk, without waiting for it. That is no promise, as `sync` is."""
    if sys.platform == "linux":
        os.posix_fadvise(file, offset, size_bytes, os.POSIX_FADV_DONTNEED)  # It keeps the pages that are unwritten.


def uncache(file: int, size_bytes: int) -> None:
    """Lets the system reuse the memory in which it keeps the start of the file, which has been synced."""
    if sys.platform == "linux":
        os.posix_fadvise(file, 0, size_bytes, os.POSIX_FADV_DONTNEED)


def sync_folder(folder: Path) -> None:
    file = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(file)
    finally:
        os.close(file)


def make_folder(folder: Path) -> None:
    """Creates the folder and its missing parents. A synced file is lost with any of them that was not synced."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)
