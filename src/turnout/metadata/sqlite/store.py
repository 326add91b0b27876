"""The embedded metadata store: one SQLite file that several processes on a machine share.

One thread writes, and gathers every commit that waits into one transaction. Another reads, so that a read
never waits for a sync or for another process.
"""

import asyncio
import fcntl
import logging
import os
import sqlite3
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Final, Self, TypeVar

import msgspec

from turnout.errors import MetadataError
from turnout.metadata.sqlite import leases as sqlite_leases
from turnout.metadata.sqlite.leases import LeaseFiles
from turnout.metadata.sqlite.tables import LoggedChange, Tables
from turnout.metadata.store import LeaseLost, MetadataStore, Operation, Record
from turnout.runtime import disk
from turnout.runtime.batching_thread import BatchingThread

log = logging.getLogger(__name__)

T = TypeVar("T")
_EXPIRY_CHECK_S: Final = 0.1


class SqliteMetadataStore(MetadataStore):
    """One process's session with a SQLite store.

    With a lease it runs three tasks, which send heartbeats, follow other processes' changes and end their expired
    leases. Watches are called on the event loop, and for this session's own commit before that returns. If the log of
    changes has dropped some that this session has not seen, every watch is called.
    """

    def __init__(self, path: Path, lease_s: float | None, read_only: bool = False) -> None:
        self._path = path
        self._lease_s = lease_s
        self._lease_folder = path.with_name(f"{path.name}-leases")
        self._lease: LeaseFiles | None = None
        self.lease_lost = asyncio.Event()
        disk.make_folder(path.parent)
        with ExitStack() as on_failure:
            self._writer = on_failure.enter_context(closing(Tables(path, read_only)))
            self._reader = on_failure.enter_context(closing(Tables(path, read_only)))
            self._seen_change = self._reader.last_change()
            self._write_lock = os.open(path.with_name(f"{path.name}-turn"), os.O_RDONLY | os.O_CREAT, 0o666)
            on_failure.pop_all()
        self._writer.on_change = self._publish
        self._writes = BatchingThread("metadata-write", self._write)
        self._reads = BatchingThread("metadata-read", self._read)
        self._writes.before_replies = self._announce_own
        self._watches: dict[str, dict[object, Callable[[], None]]] = {}
        self._own_changes: deque[LoggedChange] = deque()
        self._other_leases: list[str] = []
        self._has_other_leases = asyncio.Event()
        self._wakeup = asyncio.Event()
        """Set when another process may have committed, or a lease may have ended."""
        self._tasks: list[asyncio.Task[None]] = []
        self._closing: asyncio.Task[None] | None = None

    @classmethod
    async def open(cls, path: Path, lease_s: float | None = None, *, read_only: bool = False) -> Self:
        """With no `lease_s`, the session has no lease, and its watches see only its own commits."""
        try:
            store = await asyncio.to_thread(cls, path, lease_s, read_only)
        except (OSError, sqlite3.Error) as error:
            raise MetadataError(f"cannot open {path}: {error}") from None
        if lease_s is not None:
            try:
                await store.renew_lease()
                store._note_leases(await store._reads.submit(store._reader.leases))
                await store._end_expired_leases()
            except BaseException:
                await store.close()
                raise
            jobs = (store._send_heartbeats(lease_s), store._follow_changes(), store._expire_leases())
            store._tasks = [asyncio.create_task(job) for job in jobs]
        return store

    async def get(self, path: str) -> Record:
        with self._timed():
            record: Record = await self._reads.submit(lambda: self._reader.get(path))
        return record

    async def children(self, path: str) -> list[str]:
        with self._timed():
            names: list[str] = await self._reads.submit(lambda: self._reader.children(path))
        return names

    async def commit(self, *operations: Operation) -> list[int]:
        if self.lease_lost.is_set():
            raise LeaseLost
        try:
            with self._timed(operations):
                versions: list[int] = await self._writes.submit((self._lease and self._lease.id, operations))
        except LeaseLost:
            self._wakeup.set()
            raise
        return versions

    def watch(self, path: str, changed: Callable[[], None]) -> Callable[[], None]:
        watchers = self._watches.setdefault(path, {})

        def cancel() -> None:
            if watchers.pop(cancel, None) and not watchers:
                del self._watches[path]

        watchers[cancel] = changed
        return cancel

    async def renew_lease(self) -> None:
        if self._closing:
            raise MetadataError("the store is closed")
        if self._lease_s is None:
            raise MetadataError("this session was opened without a lease")
        try:
            lease = LeaseFiles(self._lease_folder, self._lease_s)
        except OSError as error:
            raise MetadataError(f"cannot take a lease on {self._path}: {error.strerror}") from None
        try:
            await self._change_leases(self._writer.add_lease, lease.id)
        except BaseException:
            lease.close()
            raise
        self._drop_lease_files()
        self._lease = lease
        self.lease_lost.clear()
        self._wakeup.set()
        asyncio.get_running_loop().add_reader(lease.pipe, self._on_wakeup, lease)

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._writes.finish()
        await self._reads.finish()
        if self._lease:
            with suppress(MetadataError):  # Without its files the lease has expired anyway.
                await self._change_leases(self._writer.end_lease, self._lease.id)
            self._drop_lease_files()
        for worker, tables in ((self._reads, self._reader), (self._writes, self._writer)):
            await worker.call(tables.close)
            worker.thread.shutdown()
        os.close(self._write_lock)

    def _drop_lease_files(self) -> None:
        if self._lease:
            asyncio.get_running_loop().remove_reader(self._lease.pipe)
            self._lease.close()

    def _read(self, reads: list[Callable[[], object]]) -> list[object]:
        results: list[object] = []
        for read in reads:
            try:
                results.append(read())
            except (sqlite3.Error, msgspec.DecodeError) as error:
                results.append(MetadataError(f"cannot read {self._path}: {error}"))
            except Exception as error:
                results.append(error)
        return results

    def _write(self, commits: list[tuple[str | None, Sequence[Operation]]]) -> Sequence[object]:
        return self._with_write_lock(lambda: self._writer.commit(commits))

    async def _change_leases(self, change: Callable[[str], None], lease: str) -> None:
        await self._writes.call(self._with_write_lock, lambda: change(lease))
        self._announce_own()

    def _with_write_lock(self, write: Callable[[], T]) -> T:
        # SQLite's own lock is polled, with sleeps that grow to 100 ms. This one is handed over at once.
        fcntl.flock(self._write_lock, fcntl.LOCK_EX)
        try:
            return write()
        finally:
            fcntl.flock(self._write_lock, fcntl.LOCK_UN)

    def _publish(self, change: LoggedChange, leases: list[str]) -> None:
        self._own_changes.append(change)
        for lease in self._others(leases):
            sqlite_leases.wake(self._lease_folder, lease)

    def _others(self, leases: list[str]) -> list[str]:
        own = self._lease and self._lease.id
        return [lease for lease in leases if lease != own]

    def _announce_own(self) -> None:
        while self._own_changes:
            change = self._own_changes.popleft()
            if change.number == self._seen_change + 1:
                self._seen_change = change.number
            self._tell_watchers(change.paths)

    def _announce(self, changes: list[LoggedChange]) -> None:
        if changes := [change for change in changes if change.number > self._seen_change]:
            missed_some = changes[0].number > self._seen_change + 1
            self._seen_change = changes[-1].number
            self._tell_watchers(list(self._watches) if missed_some else {path for c in changes for path in c.paths})

    def _tell_watchers(self, paths: Iterable[str]) -> None:
        for path in paths:
            for changed in list(self._watches.get(path, {}).values()):
                try:
                    changed()
                except Exception:  # One watcher's fault must not hold up the others, or the replies to commits.
                    log.exception("a watcher of %s failed", path)

    def _on_wakeup(self, lease: LeaseFiles) -> None:
        lease.drain_pipe()
        self._wakeup.set()

    async def _send_heartbeats(self, lease_s: float) -> None:
        """Runs on the loop, and waits for nothing else: a live lease says that the event loop is running."""
        while True:
            await asyncio.sleep(min(1.0, lease_s / 5))
            if self._lease:
                with suppress(OSError):
                    self._lease.heartbeat()
            self._wakeup.set()

    async def _follow_changes(self) -> None:
        while True:
            await self._wakeup.wait()
            self._wakeup.clear()
            lease = self._lease
            try:
                changes, leases = await self._reads.submit(
                    lambda: (self._reader.changes_after(self._seen_change), self._reader.leases())
                )
            except MetadataError as error:
                log.warning("%s", error)
                continue
            if lease and lease is self._lease and lease.id not in leases:
                self.lease_lost.set()
            self._note_leases(leases)
            self._announce(changes)

    async def _expire_leases(self) -> None:
        while True:
            await self._has_other_leases.wait()
            await asyncio.sleep(_EXPIRY_CHECK_S)
            try:
                await self._end_expired_leases()
            except MetadataError as error:
                log.warning("%s", error)
                await asyncio.sleep(1)

    def _note_leases(self, leases: list[str]) -> None:
        self._other_leases = self._others(leases)
        if self._other_leases:
            self._has_other_leases.set()
        else:
            self._has_other_leases.clear()

    async def _end_expired_leases(self) -> None:
        try:
            for lease in self._other_leases:
                # On the loop, as the heartbeat is: waking a thread costs several times more than this probe.
                if sqlite_leases.has_expired(self._lease_folder, lease):
                    await self._change_leases(self._writer.end_lease, lease)
                    sqlite_leases.remove(self._lease_folder, lease)
                    self._wakeup.set()
        except OSError as error:
            raise MetadataError(f"cannot check the leases in {self._lease_folder}: {error.strerror}") from None
