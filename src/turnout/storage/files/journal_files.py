"""A journal on disk: `journals/<id>/`, with numbered segments and a `fences` file. Everything here blocks.

The writer keeps `fences` locked while it lives. A recoverer appends a ledger's id to that file and then reads
the segments; the writer syncs a batch and then looks at the file. Whichever order they meet in, a batch is
either seen by the recoverer or not confirmed by the writer.
"""

import fcntl
import logging
import os
import shutil
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

from turnout.runtime import disk
from turnout.storage.files import journal_format
from turnout.storage.files.journal_format import JournalRecord

log = logging.getLogger(__name__)

ID_PATTERN: Final = rf"\A[0-9a-f]{{{2 * journal_format.SALT_BYTES}}}\Z"
_FENCES: Final = "fences"
_FENCE: Final = struct.Struct("<Q")


def new_id() -> str:
    return os.urandom(journal_format.SALT_BYTES).hex()


class JournalFiles:
    """The writing end of a journal's folder, for one thread at a time.

    It holds the lock on `fences` until it is closed, by which others know that the writer is alive. It only appends,
    and only to the last segment.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._salt = bytes.fromhex(folder.name)
        self._fences_path = str(folder / _FENCES)
        self._fences_read = 0
        self._segment, self._number = -1, 0
        self.segment_bytes = 0
        # Under its real name the folder must never be without its lock, or it would be swept as dead.
        staging = folder.with_name(f".{folder.name}")
        staging.mkdir()
        self._fences = -1
        try:
            self._fences = os.open(staging / _FENCES, os.O_RDONLY | os.O_CREAT, 0o666)
            fcntl.flock(self._fences, fcntl.LOCK_EX)
            staging.rename(folder)
            disk.sync_folder(folder.parent)
            self.start_segment()
        except OSError:
            self.close()
            for name in (staging, folder):
                shutil.rmtree(name, ignore_errors=True)
            raise

    def start_segment(self) -> Path:
        """Returns the segment that this ends."""
        ended = self._folder / f"{self._number:012}"
        segment = os.open(self._folder / f"{self._number + 1:012}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        if self._segment >= 0:
            os.close(self._segment)
        self._segment, self._number, self.segment_bytes = segment, self._number + 1, 0
        disk.sync_folder(self._folder)
        return ended

    def commit(self, records: Sequence[JournalRecord]) -> list[int]:
        """Writes, syncs, and only then returns the ledgers that have been fenced since the last batch."""
        parts = journal_format.encode(self._salt, self.segment_bytes, records)
        disk.write_at(self._segment, parts, self.segment_bytes)
        disk.sync(self._segment)
        self.segment_bytes += sum(map(len, parts))
        # By path, so that a folder deleted under us fails the batch instead of swallowing it.
        unread = (os.stat(self._fences_path).st_size - self._fences_read) // _FENCE.size * _FENCE.size
        if not unread:
            return []
        fences = os.pread(self._fences, unread, self._fences_read)
        self._fences_read += len(fences)
        return [ledger_id for (ledger_id,) in _FENCE.iter_unpack(fences)]

    def close(self) -> None:
        for file in (self._segment, self._fences):
            if file >= 0:
                os.close(file)
        self._segment = self._fences = -1


def is_live(folder: Path) -> bool:
    try:
        with disk.opened(folder / _FENCES, os.O_RDONLY) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def fence(folder: Path, ledger_ids: Sequence[int]) -> None:
    """Needs no sync: a power cut that lost the fence would take the writer with it."""
    try:
        with disk.opened(folder / _FENCES, os.O_WRONLY | os.O_APPEND) as file:
            data = b"".join(map(_FENCE.pack, ledger_ids))
            while data:
                data = data[os.write(file, data) :]
    except FileNotFoundError:
        pass


@dataclass
class JournalContents:
    """What a recoverer finds in a journal: each ledger's blocks, in the order in which they were written."""

    blocks: dict[int, list[JournalRecord]] = field(default_factory=dict)
    intact: set[int] | None = None
    """Set if batches are lost without a trace: the ledgers seen after the loss. Any other may have ended in it."""


def read(folder: Path) -> JournalContents:
    """A segment that vanishes meanwhile is no loss: its blocks were synced to their ledgers' files first."""
    contents = JournalContents()
    segments = _segments(folder)
    for path in segments:
        try:
            data = path.read_bytes()
        except FileNotFoundError:
            continue
        if path == segments[-1]:
            # Its last batch may be unsynced, and a power cut must not leave half a copy of a batch that is gone.
            with suppress(OSError), disk.opened(path, os.O_RDONLY) as file:
                disk.sync(file)
        segment = journal_format.decode(data, bytes.fromhex(folder.name), is_last=path == segments[-1])
        if segment.torn:
            log.info("%s ends in a write that never finished; it had no receipt and is left out", path)
        if segment.lost_before is not None:
            log.error("%s is damaged in the middle", path)
            contents.intact = set()
        if contents.intact is not None:
            contents.intact.update(record.ledger_id for record in segment.records[segment.lost_before :])
        for record in segment.records:
            contents.blocks.setdefault(record.ledger_id, []).append(record)
    return contents


def remove(folder: Path) -> None:
    # Oldest first, so that what a crash leaves is still a journal whose last segment is its last.
    for path in _segments(folder):
        path.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def _segments(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if path.name.isdigit())
    except FileNotFoundError:
        return []
