"""`LedgerStorage` in a folder that the processes of one machine share."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Final, Self

from turnout.errors import MetadataError, StorageError
from turnout.runtime import disk
from turnout.runtime.batching_thread import BatchingThread
from turnout.runtime.tasks import shielded
from turnout.storage.files import journal_files, layout, ledger_file, ledger_format
from turnout.storage.files.catalog import FileCatalog, FileLedgerMetadata
from turnout.storage.files.entry_index import EntryIndex
from turnout.storage.files.journal import Journal, OpenLedger
from turnout.storage.files.journal_files import JournalFiles
from turnout.storage.files.ledger_format import FileExtent
from turnout.storage.files.recovery import Replayer
from turnout.storage.files.thread_pool import StoreThreadPool
from turnout.storage.ledger_storage import (
    Confirm,
    Damaged,
    Fenced,
    LedgerDescription,
    LedgerStorage,
    LedgerWriter,
    Quorum,
)

_COPY_SYNC_BYTES: Final = 512 * 1024
"""Receipts wait behind a sync on the same disk, so a copy syncs as it goes and not a whole ledger at its end."""
_RECOVERY_ATTEMPTS: Final = 4
_MAX_CACHED: Final = 1024
_SWEEP_EVERY_TICKS: Final = 10
_TICK_S: Final = 0.5


class _Writer(LedgerWriter):
    """Ties an open ledger to the journal that it was created with, which it keeps even if that journal fails."""

    def __init__(
        self, storage: "FileStorage", journal: Journal, ledger: OpenLedger, record: FileLedgerMetadata
    ) -> None:
        self.record = record
        self.journal = journal
        self.ledger = ledger
        self._storage = storage

    def append(self, entries: Sequence[bytes], confirm: Confirm) -> None:
        self.journal.append(self.ledger, entries, confirm)

    async def seal(self) -> LedgerDescription:
        if self.ledger.unanswered:
            await self.journal.drain(self.ledger)
        return await self._storage._seal(self)

    def abandon(self) -> None:
        self._storage._writers.pop(self.ledger.id, None)


class FileStorage(LedgerStorage):
    """One process's client of a storage folder.

    It has at most one working journal, which it starts with the first `create` and replaces after a failure. A ledger's
    file exists before the catalog lists it, and is synced before the catalog calls it sealed. A background task starts
    checkpoints, and replays the journals of processes that have died.
    """

    def __init__(self, folder: Path, opened: FileCatalog) -> None:
        self.identity = opened.identity
        self._folder = folder
        self._catalog = opened
        self._threads = StoreThreadPool()
        self._replayer = Replayer(folder / layout.JOURNALS, opened, self._file_of, self._threads)
        self._new_files = BatchingThread("ledger-create", self._create_files)
        self._journal: Journal | None = None
        self._starting_journal = asyncio.Lock()
        self._writers: dict[int, _Writer] = {}
        self._sealed: dict[int, FileLedgerMetadata] = {}
        self._entry_index = EntryIndex(self._threads)
        self._maintenance: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[None] | None = None

    @classmethod
    async def open(cls, folder: Path, may_create: bool, *, read_only: bool = False) -> Self:
        with _as_storage_errors(folder):
            has_ledgers = await asyncio.to_thread(layout.prepare, folder, may_create)
            storage = cls(folder, await FileCatalog.open(folder, has_ledgers, read_only=read_only))
        if not read_only:
            storage._maintenance = asyncio.create_task(storage._maintain())
        return storage

    async def allocate_id(self) -> int:
        with _as_storage_errors(self._folder):
            return await self._catalog.ids.take()

    async def next_id(self) -> int:
        with _as_storage_errors(self._folder):
            return await self._catalog.ids.peek()

    async def advance_ids(self, at_least: int) -> range:
        with _as_storage_errors(self._folder):
            return await self._catalog.ids.advance(at_least)

    async def create(self, ledger_id: int, metadata: Mapping[str, bytes], quorum: Quorum) -> LedgerWriter:
        with _as_storage_errors(self._folder):
            journal = await self._working_journal()
            record = await self._add(ledger_id, journal.id, metadata, quorum)
        writer = _Writer(self, journal, OpenLedger(ledger_id, self._file_of(ledger_id), record.token), record)
        self._writers[ledger_id] = writer
        return writer

    async def create_copy(self, ledger_id: int, metadata: Mapping[str, bytes], quorum: Quorum) -> None:
        with _as_storage_errors(self._folder):
            await self._add(ledger_id, None, metadata, quorum)

    async def write_copy(self, ledger_id: int, entries: AsyncIterator[Sequence[bytes]]) -> LedgerDescription:
        with _as_storage_errors(self._folder):
            record, path, extent = await self._catalog.get(ledger_id), self._file_of(ledger_id), FileExtent()
            if record.sealed:
                return record.describe()
            if record.journal:
                raise StorageError(f"ledger {ledger_id} in {self._folder} has a writer, so it cannot be filled")
            synced_bytes = 0
            async for groups in _regrouped(entries):
                offset, data = extent.file_bytes, []
                for group in groups:
                    data.append(ledger_format.encode(record.token, extent.entries, group))
                    extent.add(extent.entries, len(group), extent.file_bytes, extent.file_bytes + len(data[-1]))
                async with self._explain_missing_file(ledger_id):
                    sync = extent.file_bytes - synced_bytes >= _COPY_SYNC_BYTES
                    await self._threads.run(ledger_file.write, path, offset, data, sync=sync)
                    synced_bytes = extent.file_bytes if sync else synced_bytes
            async with self._explain_missing_file(ledger_id):
                await self._threads.run(ledger_file.write, path, 0, [], sync=True)
            return (await self._catalog.seal(ledger_id, record, extent)).describe()

    async def describe(self, ledger_id: int) -> LedgerDescription:
        with _as_storage_errors(self._folder):
            return (await self._catalog.get(ledger_id)).describe()

    async def recover(self, ledger_id: int) -> LedgerDescription:
        with _as_storage_errors(self._folder):
            record = await self._catalog.get(ledger_id)
            if not record.sealed and await self._has_writer_elsewhere(record):
                record = await self._catalog.await_seal(ledger_id)
            if not record.sealed:
                record = await self._catalog.seal(ledger_id, record, await self._find_end(ledger_id, record))
            self._writers.pop(ledger_id, None)
            return record.describe()

    async def read(self, ledger_id: int, first: int, last: int, max_bytes: int) -> Sequence[bytes]:
        path = self._file_of(ledger_id)
        with _as_storage_errors(self._folder):
            writer = self._writers.get(ledger_id)
            if writer and first >= writer.ledger.extent.entries:
                writer = None  # A recovery may have kept entries that were never confirmed here.
            token, extent = (writer.ledger.token, writer.ledger.extent) if writer else await self._find(ledger_id)
            if not 0 <= first <= last or first >= extent.entries:
                raise StorageError(f"ledger {ledger_id} in {self._folder} has no entry {first}")
            span = extent.span(first, last, max_bytes)
            # A read writes nothing, so consumers can work off a backlog that has filled the disk.
            if writer and first >= writer.ledger.copied_entries:
                return ledger_file.pick(writer.ledger.uncopied_part(*span), path, token, first, last)
            if writer:
                span, writer.ledger.was_read = (span[0], min(span[1], writer.ledger.copied_bytes)), True
            async with self._explain_missing_file(ledger_id):
                if not extent.is_small_read(first, last):
                    return await self._threads.run(ledger_file.read, path, token, span, first, last)
                return await self._entry_index.read(path, token, span, first, last)

    async def delete(self, ledger_id: int) -> None:
        with _as_storage_errors(self._folder):
            self._sealed.pop(ledger_id, None)
            if writer := self._writers.pop(ledger_id, None):
                writer.ledger.deleted = True
                writer.ledger.error = writer.ledger.error or Fenced(f"ledger {ledger_id} has been deleted")
            # The file first: on a full disk, that makes the room which the catalog needs.
            await self._threads.run(self._file_of(ledger_id).unlink, missing_ok=True)
            await self._catalog.remove(ledger_id)

    async def disk_space(self) -> tuple[int, int]:
        with _as_storage_errors(self._folder):
            usage = await self._threads.run(shutil.disk_usage, self._folder)
        return usage.free, usage.total

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _close(self) -> None:
        if self._maintenance:
            self._maintenance.cancel()
            await asyncio.gather(self._maintenance, return_exceptions=True)
        async with self._starting_journal:
            if journal := self._journal:
                self._journal = None
                await journal.close()
        await self._new_files.finish()
        self._new_files.thread.shutdown()
        await self._threads.close()
        await self._catalog.close()

    def _file_of(self, ledger_id: int) -> Path:
        return layout.file_of(self._folder, ledger_id)

    @asynccontextmanager
    async def _explain_missing_file(self, ledger_id: int) -> AsyncIterator[None]:
        """Tells a file that is gone because its ledger was deleted from one that is lost."""
        try:
            yield
        except FileNotFoundError:
            await self._catalog.get(ledger_id)
            raise Damaged(f"{self._file_of(ledger_id)} is missing") from None

    async def _add(
        self, ledger_id: int, journal: str | None, metadata: Mapping[str, bytes], quorum: Quorum
    ) -> FileLedgerMetadata:
        # The file is durable before it is listed, so a listed ledger with no file is always damage.
        await self._new_files.submit(self._file_of(ledger_id))
        record = FileLedgerMetadata(os.urandom(ledger_format.TOKEN_BYTES), journal, dict(metadata), quorum)
        await self._catalog.add(ledger_id, record)
        return record

    def _create_files(self, paths: list[Path]) -> list[None]:
        for path in paths:
            os.close(os.open(path, os.O_RDONLY | os.O_CREAT, 0o666))
        disk.sync_folder(self._folder / layout.LEDGERS)
        return [None] * len(paths)

    async def _has_writer_elsewhere(self, record: FileLedgerMetadata) -> bool:
        if not record.journal or (self._journal and self._journal.id == record.journal):
            return False
        return await self._threads.run(journal_files.is_live, self._folder / layout.JOURNALS / record.journal)

    async def _find_end(self, ledger_id: int, record: FileLedgerMetadata) -> FileExtent:
        async def measure() -> FileExtent:
            async with self._explain_missing_file(ledger_id):
                return await self._threads.run(ledger_file.measure, self._file_of(ledger_id), record.token)

        await self._release_failed_journal()
        for _ in range(_RECOVERY_ATTEMPTS):
            if record.journal:
                await self._replayer.fence_and_replay(record.journal, ledger_id)
            # A rival recoverer may be halfway through a block that reached the journal after this reading of it.
            # A fenced writer adds at most two batches, so only real damage outlasts the attempts.
            with suppress(Damaged):
                return await measure()
        return await measure()

    async def _working_journal(self) -> Journal:
        await self._release_failed_journal()
        async with self._starting_journal:
            if self._closing:
                raise StorageError("the storage is closed")
            if not self._journal:
                folder = self._folder / layout.JOURNALS / journal_files.new_id()
                self._journal = Journal(folder, await self._threads.run(JournalFiles, folder), self._threads)
            return self._journal

    async def _release_failed_journal(self) -> None:
        async with self._starting_journal:
            if self._journal and self._journal.error:
                failed, self._journal = self._journal, None
                await shielded(failed.close())

    async def _seal(self, writer: _Writer) -> LedgerDescription:
        ledger = writer.ledger
        if ledger.error:
            return await self.recover(ledger.id)
        ledger.error = StorageError(f"ledger {ledger.id} is sealed")
        with _as_storage_errors(self._folder):
            await writer.journal.copy(ledger, sync=True)
            if writer.journal.error:  # After a failed sync, a second one may report success and have done nothing.
                return await self.recover(ledger.id)
            record = await self._catalog.seal(ledger.id, writer.record, ledger.extent)
        self._writers.pop(ledger.id, None)
        return record.describe()

    async def _find(self, ledger_id: int) -> tuple[bytes, FileExtent]:
        record = self._sealed.pop(ledger_id, None) or await self._catalog.get(ledger_id)
        if not record.sealed:
            raise StorageError(f"ledger {ledger_id} in {self._folder} must be recovered before it is read")
        self._sealed[ledger_id] = record
        if len(self._sealed) > _MAX_CACHED:
            del self._sealed[next(iter(self._sealed))]
        return record.token, record.sealed

    async def _maintain(self) -> None:
        while True:
            await self._replayer.sweep()
            for _ in range(_SWEEP_EVERY_TICKS):
                await asyncio.sleep(_TICK_S)
                if self._journal:
                    self._journal.tick()


async def _regrouped(entries: AsyncIterator[Sequence[bytes]]) -> AsyncIterator[list[list[bytes]]]:
    """Cuts blocks by the entries alone, so that every attempt at a copy writes the same bytes."""
    group: list[bytes] = []
    size = 0
    async for batch in entries:
        full = []
        for entry in batch:
            group.append(entry)
            size += len(entry) + 4
            if size >= ledger_format.INDEX_STRIDE_BYTES:
                full.append(group)
                group, size = [], 0
        yield full
    yield [group] if group else []


@contextmanager
def _as_storage_errors(folder: Path) -> Iterator[None]:
    """To its callers, the catalog and the files are one storage cluster."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot use {folder}: {error.strerror}") from None
    except MetadataError as error:
        raise StorageError(str(error)) from None
