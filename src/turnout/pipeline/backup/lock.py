"""Keeps a prune from running beside a backup, whose ledgers no manifest refers to yet. Backups may run side by side.

A job writes its own lock, and then looks for others. Of two that start together, at least one therefore sees the other.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Final

from turnout.errors import Conflict, StorageError
from turnout.model import json_records
from turnout.model.archives import ArchiveKind
from turnout.runtime import clock, randomness
from turnout.runtime.tasks import wait_at_most
from turnout.storage.archive import layout
from turnout.storage.archive.object_store import NoSuchObject, ObjectStore
from turnout.storage.ledger_storage import Damaged

_LOCKS: Final = f"{ArchiveKind.BACKUPS}/locks"
_RENEWAL_S: Final = 20.0
_TRUSTED_MS: Final = 120_000
_VALID_MS: Final = 180_000
"""Others respect a lock for longer than its holder relies on it, which allows for clocks that differ by a minute."""
_RELEASE_S: Final = 5.0


class LockRecord(json_records.TurnoutRecord, frozen=True):
    job: str
    is_exclusive: bool
    expires_at_ms: int


class LocationLock:
    """One job's lock. Once it has gone unrenewed for too long, it counts as lost even if a later renewal succeeds."""

    def __init__(self, objects: ObjectStore, job: str, *, is_exclusive: bool) -> None:
        self._objects = objects
        self._job = job
        self._is_exclusive = is_exclusive
        self._key = f"{_LOCKS}/{randomness.random_hex(8)}"
        self._trusted_until_ms = clock.time_ms() + _TRUSTED_MS

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        await self._write()
        renewing = asyncio.create_task(self._keep_renewing())
        try:
            await self._check_others()
            yield
        finally:
            renewing.cancel()
            with suppress(StorageError):  # It then expires.
                await wait_at_most(_RELEASE_S, self._objects.delete([self._key]))

    def check(self) -> None:
        """Call it before each step that another job must not have come before."""
        if clock.time_ms() > self._trusted_until_ms:
            raise Conflict(f"this {self._job} could not renew its lock at {self._objects.url} in time. Run it again")

    async def _write(self) -> None:
        now_ms = clock.time_ms()
        await self._objects.put(self._key, layout.encode(LockRecord(self._job, self._is_exclusive, now_ms + _VALID_MS)))
        if clock.time_ms() <= self._trusted_until_ms:
            self._trusted_until_ms = now_ms + _TRUSTED_MS

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(_RENEWAL_S)
            with suppress(StorageError):
                await self._write()

    async def _check_others(self) -> None:
        for key, other in (await _read_locks(self._objects)).items():
            if (left_s := (other.expires_at_ms - clock.time_ms()) // 1000) < 0:
                await self._objects.delete([key] if self._is_exclusive else [])
            elif not key.startswith(self._key) and (self._is_exclusive or other.is_exclusive):
                raise Conflict(
                    f"a {other.job[:20]} is running at {self._objects.url}, so this {self._job} cannot start. Wait "
                    f"for it. If it was killed, its lock ends in {left_s + 1} s"
                )


async def is_being_pruned(objects: ObjectStore) -> bool:
    """For a job that only reads, and so takes no lock."""
    return any(it.is_exclusive and it.expires_at_ms >= clock.time_ms() for it in (await _read_locks(objects)).values())


async def _read_locks(objects: ObjectStore) -> dict[str, LockRecord]:
    found = {}
    for key in sorted(await objects.sizes(_LOCKS)):
        # A lock that is being written, in a folder, is not whole yet. Its job has yet to look for others.
        with suppress(NoSuchObject, Damaged):
            found[key] = layout.decode(await objects.get(key), LockRecord, key)
    return found
