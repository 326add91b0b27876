"""Takes a backup of a scope while it is in use."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Final

from msgspec.structs import replace

from turnout.errors import TurnoutError
from turnout.model.backup_calls import FinishedBackup, HoldLedgers, ScopeInventory, TopicSnapshot
from turnout.model.backups import BackupContents, BackupManifest, TopicBackup
from turnout.model.migration_types import Scope
from turnout.pipeline.backup.environment import AdminCalls, BackupEnvironment
from turnout.pipeline.backup.ledger_copies import LedgerCopier, WantedLedger
from turnout.pipeline.backup.location import BackupLocation
from turnout.pipeline.backup.lock import LocationLock
from turnout.runtime import clock, randomness
from turnout.runtime.tasks import for_each, wait_at_most
from turnout.storage.archive.layout import NewerObject
from turnout.storage.ledger_storage import Damaged

_ROUNDS: Final = 3
"""A topic that fails is taken anew, since its ledgers may have moved to where no hold reaches, as in a migration."""
_TOPICS_PER_CALL: Final = 16
_CALLS_AT_ONCE: Final = 2
_RENEWAL_S: Final = 20.0
_RELEASE_S: Final = 5.0
_MAX_REASON_CHARS: Final = 600
_NOTHING: Final = type(None)


class BackupJob:
    """One backup. It can be killed at any point: it has no manifest then, and the next one uses what it had copied.

    A topic is in the backup whole or not at all. One that cannot be backed up is named in the manifest as missing.
    """

    def __init__(
        self, environment: BackupEnvironment, admin: AdminCalls, scope: Scope, *, rereads: bool = False
    ) -> None:
        """With `rereads`, the ledgers of earlier backups are compared with their sources too, and mended."""
        self.id = f"{datetime.fromtimestamp(clock.time(), UTC):%Y%m%dT%H%M%SZ}-{randomness.random_hex(3)}"
        self._environment = environment
        self._admin = admin
        self._scope = scope
        self._rereads = rereads
        self._hold = HoldLedgers(scope.text)
        self._holding = asyncio.Lock()
        """So that a renewal cannot overtake a change of the hold."""
        self._topics: dict[str, TopicBackup] = {}
        self._missing: dict[str, str] = {}
        self._moved: dict[str, str] = {}

    async def run(self, url: str) -> BackupManifest:
        found = await self._admin("POST", "/backups/inventory", self._scope.text, ScopeInventory)
        location = await BackupLocation.open(self._environment.open_objects, url, writes=True, may_create=True)
        lock = LocationLock(location.objects, "backup", is_exclusive=False)
        async with lock.held():
            verified = set() if self._rereads else await _ledgers_of_latest(location)
            copier, pending = LedgerCopier(self._environment, self._admin, location, verified), found.topics
            async with self._holding_ledgers():
                for number in range(_ROUNDS):
                    if pending:
                        await asyncio.sleep(number)
                        await self._take(pending, copier)
                        pending = sorted(self._missing)
            manifest = await self._write(found, location, lock, copier)
        await self._tell_the_cluster(manifest, location.url)
        return manifest

    async def _take(self, topics: list[str], copier: LedgerCopier) -> None:
        await self._place_hold(None)
        self._missing, wanted = {}, dict[int, WantedLedger]()
        groups = [topics[start : start + _TOPICS_PER_CALL] for start in range(0, len(topics), _TOPICS_PER_CALL)]
        answers = await for_each(
            groups, lambda some: self._admin("POST", "/backups/snapshots", some, list[TopicSnapshot]), _CALLS_AT_ONCE
        )
        snapshots = dict(zip(topics, (each for some in answers for each in some), strict=True))
        for snapshot in snapshots.values():
            for ledger in snapshot.backup.ledgers if snapshot.backup else ():
                wanted[ledger.stored_id] = WantedLedger(ledger, snapshot.sources[ledger.stored_id])
        lacking, up_to = await copier.lacking(wanted), dict[str, int]()
        for _, source in lacking.values():
            up_to[source.cluster] = max(source.stored_id, up_to.get(source.cluster, -1))
        await self._place_hold(up_to)
        errors = await copier.copy(lacking)
        for name, snapshot in snapshots.items():
            ledgers = snapshot.backup.ledgers if snapshot.backup else ()
            failed = (f"ledger {it.ledger_id}: {errors[it.stored_id]}" for it in ledgers if it.stored_id in errors)
            if reason := snapshot.error or next(failed, None):
                self._missing[name] = reason[:_MAX_REASON_CHARS]
            elif snapshot.backup:
                self._topics[name] = snapshot.backup
            elif snapshot.moved_to:
                self._moved[name] = snapshot.moved_to

    async def _write(
        self, found: ScopeInventory, location: BackupLocation, lock: LocationLock, copier: LedgerCopier
    ) -> BackupManifest:
        topics = [self._topics[name] for name in sorted(self._topics)]
        ledgers = [ledger for topic in topics for ledger in topic.ledgers]
        copied = [each for each in ledgers if each.stored_id in copier.copied]
        contents = BackupContents(found.origin, found.tenants, found.namespaces, topics)
        manifest = BackupManifest(
            id=self.id,
            cluster=found.origin.name,
            cluster_id=found.origin.id,
            successor_of=found.origin.successor_of,
            scope=self._scope.text,
            started_at_ms=found.origin.time_ms,
            finished_at_ms=clock.time_ms(),
            topics=len(topics),
            ledgers=len(ledgers),
            size_bytes=sum(each.size_bytes for each in ledgers),
            copied_ledgers=len(copied),
            copied_bytes=sum(each.size_bytes for each in copied),
            contents_sha256=await location.write_contents(self.id, contents),
            missing=self._missing,
            moved=self._moved,
        )
        lock.check()
        await location.write_manifest(manifest)
        return manifest

    async def _tell_the_cluster(self, it: BackupManifest, url: str) -> None:
        times = (it.started_at_ms, it.finished_at_ms)
        finished = FinishedBackup(it.id, it.scope, url, *times, it.topics, it.size_bytes, len(it.missing))
        try:
            await self._admin("POST", "/backups/finished", finished, _NOTHING)
        except TurnoutError as error:
            self._environment.report(f"The backup is written, but the cluster's metrics will not show it: {error}")

    @asynccontextmanager
    async def _holding_ledgers(self) -> AsyncIterator[None]:
        """If the hold lapses, a copy fails for want of its source. So no backup is wrong for it."""

        async def keep_renewing() -> None:
            while True:
                await asyncio.sleep(_RENEWAL_S)
                with suppress(TurnoutError):
                    async with self._holding:
                        await self._admin("PUT", path, self._hold, _NOTHING)

        path, renewing = f"/backups/holds/{self.id}", asyncio.create_task(keep_renewing())
        try:
            yield
        finally:
            renewing.cancel()
            with suppress(TurnoutError):  # It then expires.
                await wait_at_most(_RELEASE_S, self._admin("DELETE", path, None, _NOTHING))

    async def _place_hold(self, up_to: dict[str, int] | None) -> None:
        async with self._holding:
            self._hold = replace(self._hold, up_to=up_to)
            await self._admin("PUT", f"/backups/holds/{self.id}", self._hold, _NOTHING)


async def _ledgers_of_latest(location: BackupLocation) -> set[int]:
    """Those that the latest backup of each scope lists. Any other ledger that is there is compared with its source."""
    latest, ledgers = {(it.cluster_id, it.scope): it for it in (await location.listing()).manifests}, set[int]()
    for manifest in latest.values():
        with suppress(Damaged, NewerObject):
            ledgers.update(
                each.stored_id for topic in (await location.contents(manifest)).topics for each in topic.ledgers
            )
    return ledgers
