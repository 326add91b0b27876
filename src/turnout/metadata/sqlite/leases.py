"""The files by which processes that share a SQLite store see each other.

Each lease has a file that its holder locks and stamps with a deadline. So a death shows at once, a stall
shows at the deadline, and a heartbeat needs neither a sync nor free space. Each also has a pipe, which
others write to after a commit so that watches fire without polling.
"""

import fcntl
import os
import struct
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Final

_PIPE_SUFFIX: Final = ".bell"
_DEADLINE: Final = struct.Struct("<d")


class LeaseFiles:
    """The two files of this process's own lease: the locked one with its deadline, and the pipe that wakes it."""

    def __init__(self, folder: Path, timeout_s: float) -> None:
        folder.mkdir(exist_ok=True)
        self.id = uuid.uuid4().hex
        self._folder = folder
        self._timeout_s = timeout_s
        self._lock = os.open(folder / self.id, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            self.heartbeat()
            os.mkfifo(folder / (self.id + _PIPE_SUFFIX))
            self.pipe = os.open(folder / (self.id + _PIPE_SUFFIX), os.O_RDWR | os.O_NONBLOCK)
        except OSError:
            os.close(self._lock)
            remove(folder, self.id)
            raise

    def heartbeat(self) -> None:
        # The monotonic clock is shared by a machine's processes, and no one can set it.
        os.pwrite(self._lock, _DEADLINE.pack(time.monotonic() + self._timeout_s), 0)

    def drain_pipe(self) -> None:
        with suppress(BlockingIOError):
            os.read(self.pipe, 65536)

    def close(self) -> None:
        os.close(self.pipe)
        os.close(self._lock)
        remove(self._folder, self.id)


def has_expired(folder: Path, lease: str) -> bool:
    try:
        file = os.open(_file_of(folder, lease), os.O_RDONLY)
    except FileNotFoundError:
        return True
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        now = time.monotonic()  # Taken first, so that a stall of this process never counts against the holder.
        deadline: float = _DEADLINE.unpack(os.pread(file, _DEADLINE.size, 0))[0]
        return now > deadline
    else:
        return True
    finally:
        os.close(file)


def wake(folder: Path, lease: str) -> None:
    # A wake-up that fails costs only time: every process also looks for changes with each heartbeat.
    with suppress(OSError):
        pipe = os.open(_file_of(folder, lease) + _PIPE_SUFFIX, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(pipe, b"\0")
        finally:
            os.close(pipe)


def remove(folder: Path, lease: str) -> None:
    for suffix in ("", _PIPE_SUFFIX):
        with suppress(FileNotFoundError):
            os.unlink(_file_of(folder, lease) + suffix)


def _file_of(folder: Path, lease: str) -> str:
    """The id comes from the database, which may be damaged, and must not lead out of the folder."""
    return f"{folder}/{lease if lease.isalnum() else 'unnamed'}"
