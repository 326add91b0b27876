"""Group commit: all ledgers that this process writes share one journal, and all appends that wait share one sync.

The appends of one write and sync are called a batch here, which has nothing to do with a producer's batch.

Confirmed blocks are copied to their ledgers' files later, without a sync. A checkpoint syncs those files, and only then
deletes the segment that they came from.
"""

import asyncio
import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from turnout.errors import StorageError
from turnout.runtime.tasks import for_each
from turnout.storage.files import journal_files, ledger_file, ledger_format
from turnout.storage.files.journal_files import JournalFiles
from turnout.storage.files.journal_format import JournalRecord
from turnout.storage.files.ledger_format import FileExtent
from turnout.storage.files.thread_pool import StoreThreadPool
from turnout.storage.ledger_storage import Confirm, Fenced

log = logging.getLogger(__name__)

SEGMENT_BYTES: Final = 32 * 2**20
_STALL_BYTES: Final = 4 * SEGMENT_BYTES
"""While a checkpoint runs the next segment may grow to this. Then appends wait, which bounds memory."""
_COPY_BYTES: Final = 512 * 1024
_UNCACHE_BYTES: Final = 4 * 2**20
"""A ledger that grows by this much between two checkpoints, with no one reading its file, leaves the page cache. It
would otherwise push all else out, and taking new pages costs the system more than writing them does."""
_SEGMENT_AGE_S: Final = 30.0
_IDLE_S: Final = 1.0
_IDLE_BYTES_PER_SYNC: Final = 64 * 1024
"""A pause starts a checkpoint only if it frees this much for each file that it syncs."""
SYNCS_AT_ONCE: Final = 3
"""Lets the file system merge syncs, and leaves some of the store's threads for reads."""


class OpenLedger:
    """A ledger that this process is writing, and how far each stage has got with it.

    In bytes of its file, `synced_bytes <= copied_bytes <= extent.file_bytes <= next_offset`: synced in the file,
    written to the file, confirmed from the journal, and appended. Once `error` is set, no further entry is confirmed.
    """

    def __init__(self, ledger_id: int, path: Path, token: bytes) -> None:
        self.id = ledger_id
        self.path = path
        self.token = token
        self.extent = FileExtent()
        """Covers confirmed entries only."""
        self.error: StorageError | None = None
        self.next_entry = self.next_offset = 0
        self.unanswered = 0
        self.uncopied: list[bytes] = []
        """The confirmed blocks from `copied_bytes` and `copied_entries` on."""
        self.copied_entries = self.copied_bytes = self.synced_bytes = 0
        self.copying = asyncio.Lock()
        self.copy_is_due = False
        self.deleted = False
        self.was_read = False
        """Since its file was last synced."""

    def uncopied_part(self, start: int, end: int) -> bytes:
        """Both offsets are edges of blocks."""
        part, offset = [], self.copied_bytes
        for block in self.uncopied:
            if start <= offset < end:
                part.append(block)
            offset += len(block)
        return b"".join(part)


class Journal:
    """Makes appends durable and confirms them in order: a bookie's `Journal`, and the checkpoints of its `SyncThread`.

    One batch is written at a time, on the journal's own thread, while the next one gathers. A block is confirmed only
    after its sync, and only if its ledger was not fenced by then. At most one checkpoint runs at a time, and a segment
    is deleted only when all of its confirmed blocks are synced in their ledgers' files.
    """

    def __init__(self, folder: Path, files: JournalFiles, threads: StoreThreadPool) -> None:
        self.id = folder.name
        self.error: StorageError | None = None
        """Once set, the journal is abandoned: after a failed write or sync, what its files hold is unknown."""
        self._failed = False
        self._folder = folder
        self._files = files
        self._threads = threads
        self._loop = asyncio.get_running_loop()
        self._fenced: set[int] = set()
        self._records: list[JournalRecord] = []
        self._waiting: list[tuple[OpenLedger, int, Confirm]] = []
        self._busy = False
        self._in_segment: set[OpenLedger] = set()
        self._segment_started = self._last_batch = time.monotonic()
        self._checkpoint_is_due = False
        self._checkpoint: asyncio.Task[None] | None = None
        self._copies: set[asyncio.Task[None]] = set()
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="journal", daemon=True)
        self._thread.start()

    def append(self, ledger: OpenLedger, entries: Sequence[bytes], confirm: Confirm) -> None:
        """With no entries, only waits for the appends before it."""
        if (count := len(entries)) and not ledger.error:
            block = ledger_format.encode(ledger.token, ledger.next_entry, entries)
            self._records.append(JournalRecord(ledger.id, ledger.next_offset, block))
            ledger.next_entry += count
            ledger.next_offset += len(block)
            self._waiting.append((ledger, count, confirm))
        else:
            self._waiting.append((ledger, 0, confirm))
        ledger.unanswered += 1
        self._request_batch()

    async def drain(self, ledger: OpenLedger) -> None:
        drained = asyncio.Event()
        self.append(ledger, [], lambda _: drained.set())
        await drained.wait()

    async def copy(self, ledger: OpenLedger, sync: bool = False) -> None:
        """Puts every confirmed block in the ledger's own file."""
        async with ledger.copying:
            data, entries, end = ledger.uncopied[:], ledger.extent.entries, ledger.extent.file_bytes
            if (data or (sync and ledger.synced_bytes < end)) and not ledger.deleted:
                uncached = end if end - ledger.synced_bytes >= _UNCACHE_BYTES and not ledger.was_read else 0
                try:
                    await self._threads.run(self._write_copy, ledger.path, ledger.copied_bytes, data, sync, uncached)
                except FileNotFoundError:
                    ledger.deleted = True
                    ledger.error = ledger.error or Fenced(f"{ledger.path} has been deleted")
                except OSError as error:
                    raise self._abandon(error) from None
            del ledger.uncopied[: len(data)]
            ledger.copied_entries, ledger.copied_bytes = entries, end
            if sync:
                ledger.synced_bytes, ledger.was_read = end, False

    def _write_copy(self, path: Path, offset: int, data: list[bytes], sync: bool, uncache_bytes: int) -> None:
        try:
            ledger_file.write(path, offset, data, sync, uncache_bytes)
        except FileNotFoundError:
            raise
        except OSError as error:
            # The caller may have been cancelled, and the system reports a failed sync only once.
            self._loop.call_soon_threadsafe(self._abandon, error)
            raise

    def tick(self) -> None:
        """Call now and then, so that a quiet journal also gives its space back."""
        now, size = time.monotonic(), self._files.segment_bytes
        syncs = sum(not ledger.deleted and ledger.synced_bytes < ledger.next_offset for ledger in self._in_segment)
        is_idle = size >= _IDLE_BYTES_PER_SYNC * max(1, syncs) and now - self._last_batch >= _IDLE_S
        if is_idle or (size and now - self._segment_started >= _SEGMENT_AGE_S):
            self._checkpoint_is_due = True
            self._request_batch()

    async def close(self) -> None:
        nothing = OpenLedger(-1, self._folder, b"")
        await self.drain(nothing)
        self.error = self.error or StorageError("the storage is closed")
        await self.drain(nothing)  # A batch that began meanwhile may still start a checkpoint.
        await asyncio.gather(*self._copies, *filter(None, [self._checkpoint]))
        try:
            if not self._failed and await self._sync_all(self._in_segment):
                await self._threads.run(journal_files.remove, self._folder)
        except OSError:
            pass  # The folder stays, and whoever opens the store next replays it.
        finally:
            self._jobs.put(None)
            await self._threads.run(self._thread.join)

    def _request_batch(self) -> None:
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._start_batch)  # Lets every socket that is ready join the batch.

    def _start_batch(self) -> None:
        size = self._files.segment_bytes
        if self._checkpoint and size >= _STALL_BYTES and not self.error:
            self._checkpoint.add_done_callback(lambda _: self._start_batch())
            return
        records, waiting = self._records, self._waiting
        self._records, self._waiting = [], []
        ends_segment = not self._checkpoint and (self._checkpoint_is_due or size >= SEGMENT_BYTES)
        if self.error or not (records or ends_segment):
            self._end_batch(records, waiting, [], None)
            return

        def write() -> None:
            ended, outcome = None, list[int]()
            try:
                ended = self._files.start_segment() if ends_segment else None
                outcome = self._files.commit(records) if records else []
            except Exception as error:  # Whatever it is, the batch must be answered.
                self._loop.call_soon_threadsafe(self._abandon, error)
            self._loop.call_soon_threadsafe(self._end_batch, records, waiting, outcome, ended)

        self._jobs.put(write)

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
        self._files.close()

    def _end_batch(
        self,
        records: list[JournalRecord],
        waiting: list[tuple[OpenLedger, int, Confirm]],
        fenced: list[int],
        ended: Path | None,
    ) -> None:
        self._last_batch = time.monotonic()
        self._fenced.update(fenced)
        if ended and not self._failed:
            self._checkpoint = asyncio.create_task(self._drop_segment(ended, self._in_segment))
            self._in_segment, self._segment_started, self._checkpoint_is_due = set(), self._last_batch, False
        written = iter(records)
        for ledger, count, confirm in waiting:
            if self.error or ledger.id in self._fenced:
                ledger.error = ledger.error or self.error or Fenced(f"ledger {ledger.id} has been fenced")
            if count:
                _, offset, block = next(written)
                if not ledger.error:
                    self._note_confirmed(ledger, count, offset, block)
            ledger.unanswered -= 1
            try:
                confirm(ledger.error)
            except Exception:  # One topic's fault must not hold up every other topic's receipts.
                log.exception("a confirmation for ledger %d failed", ledger.id)
        self._busy = False
        if self._waiting:
            self._request_batch()

    def _note_confirmed(self, ledger: OpenLedger, count: int, offset: int, block: bytes) -> None:
        ledger.extent.add(ledger.extent.entries, count, offset, offset + len(block))
        ledger.uncopied.append(block)
        self._in_segment.add(ledger)
        if ledger.extent.file_bytes - ledger.copied_bytes >= _COPY_BYTES and not ledger.copy_is_due:
            ledger.copy_is_due = True
            task = asyncio.create_task(self._copy_in_background(ledger))
            self._copies.add(task)
            task.add_done_callback(self._copies.discard)

    async def _copy_in_background(self, ledger: OpenLedger) -> None:
        try:
            await self.copy(ledger)
        except StorageError:
            return  # The journal is abandoned, which the next append reports.
        ledger.copy_is_due = False

    async def _drop_segment(self, segment: Path, ledgers: set[OpenLedger]) -> None:
        """Leaves `_checkpoint` set if it fails, so that no later segment is dropped either."""
        if await self._sync_all(ledgers):
            try:
                await self._threads.run(segment.unlink)
            except OSError as error:
                self._abandon(error)
            else:
                self._checkpoint = None

    async def _sync_all(self, ledgers: set[OpenLedger]) -> bool:
        with suppress(StorageError):
            await for_each(ledgers, lambda ledger: self.copy(ledger, sync=True), SYNCS_AT_ONCE)
        return not self._failed  # After a failed sync, a second one may report success and have done nothing.

    def _abandon(self, error: Exception) -> StorageError:
        self._failed = True
        if not self.error:
            cause = error.strerror if isinstance(error, OSError) else repr(error)
            self.error = StorageError(f"cannot write to {self._folder.parent.parent}: {cause}")
            log.error("%s", self.error)
        return self.error
