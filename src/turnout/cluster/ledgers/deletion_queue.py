"""The durable queue of ledgers to delete. Nothing else deletes a ledger that was ever listed.

A copy enters the queue by `enqueue_deletion`, in the commit that takes it off its record, and never comes back.
"""

import asyncio
import logging
from collections import defaultdict
from functools import partial
from typing import Final

from turnout.cluster import paths
from turnout.cluster.ledgers import deletion_holds, ledger_labels
from turnout.cluster.ledgers.deletion_holds import DeletionHold
from turnout.cluster.ledgers.deletion_rule import DeletionReason, QueuedDeletion, queue_path
from turnout.cluster.ledgers.storage_registry import StorageRegistry
from turnout.errors import TurnoutError
from turnout.metadata.store import ABSENT, Delete, MetadataStore
from turnout.model import json_records
from turnout.model.archives import ArchiveKind
from turnout.model.ledger_address import LedgerAddress
from turnout.protocol.names import TopicName
from turnout.runtime.tasks import Tasks, for_each, time_sliced, wait_for_event
from turnout.storage.ledger_storage import LedgerStorage, NoSuchLedger

log = logging.getLogger(__name__)

_PAGE: Final = 256
_ARCHIVE_RETRY_S: Final = 10.0


async def delete_unlisted(storage: LedgerStorage, ledger: LedgerAddress) -> None:
    """For a ledger that this broker has just created, and that no record lists. It needs no place in the queue."""
    await storage.delete(ledger.stored_id)
    log.info("deleted ledger %s as %s: it was never listed", ledger, DeletionReason.UNUSED)


class DeletionQueue:
    """Deletes the queued copies from storage, and only then their records, so a crash repeats a deletion at worst.

    A ledger whose labels name another topic than the one that listed it is kept, and so is one that belongs to a
    backup. A ledger that a running backup holds stays in the queue.
    """

    def __init__(self, store: MetadataStore, registry: StorageRegistry) -> None:
        self._store = store
        self._registry = registry
        self._router = registry.router

    async def pending(self) -> list[LedgerAddress]:
        names = await self._store.children(paths.DELETION_QUEUE)
        return [LedgerAddress.parse(name) async for name in time_sliced(names)]

    async def delete_pending(self, only_on: str | None = None) -> None:
        """A storage cluster that fails does not hold up the others. An archive is left to the leader, unless named."""
        by_cluster, holds = await self._read()
        names = [only_on] if only_on else [name for name in by_cluster if not await self._is_archive(name)]
        await for_each(names, lambda name: self._delete_all(by_cluster[name], holds))

    async def run(self) -> None:
        """A duty of the leader. Each archive has a task of its own, since it may take minutes to fail."""
        tasks, of_archives = Tasks(), dict[str, asyncio.Task[None]]()
        try:
            while True:
                try:
                    by_cluster, holds = await self._read()
                    archives = [name for name in by_cluster if await self._is_archive(name)]
                    for name in archives:
                        if name not in of_archives or of_archives[name].done():
                            of_archives[name] = tasks.spawn(self._delete_from_archive(by_cluster[name], holds))
                    others = [name for name in by_cluster if name not in archives]
                    await for_each([by_cluster[name] for name in others], partial(self._delete_all, holds=holds))
                    # Watched only while it is empty. ZooKeeper lists a watched folder anew after each change.
                    with self._store.watching(paths.DELETION_QUEUE) as changed:
                        if not await self._store.children(paths.DELETION_QUEUE):
                            await wait_for_event(changed, 30)
                    # This lets a burst gather, and a move that queued them finish first.
                    await asyncio.sleep(2 if archives or holds else 0.1)
                except TurnoutError as error:
                    log.warning("cannot delete unused ledgers yet: %s", error)
                    await asyncio.sleep(2)
        finally:
            tasks.cancel()

    async def _read(self) -> tuple[defaultdict[str, list[LedgerAddress]], list[DeletionHold]]:
        """The holds are read last. A backup whose hold comes later finds none of these ledgers listed any more."""
        by_cluster = defaultdict[str, list[LedgerAddress]](list)
        async for copy in time_sliced(await self.pending()):
            by_cluster[copy.cluster].append(copy)
        return by_cluster, list((await deletion_holds.in_force(self._store)).values()) if by_cluster else []

    async def _is_archive(self, name: str) -> bool:
        return await self._registry.kind_of(name) is ArchiveKind.ARCHIVE

    async def _delete_from_archive(self, copies: list[LedgerAddress], holds: list[DeletionHold]) -> None:
        try:
            await self._delete_all(copies, holds)
        except TurnoutError as error:
            log.warning("cannot delete unused ledgers from an archive yet: %s", error)
            await asyncio.sleep(_ARCHIVE_RETRY_S)

    async def _delete_all(self, copies: list[LedgerAddress], holds: list[DeletionHold]) -> None:
        """Goes on past a ledger that fails, but not past a whole page of them, which means that storage is down."""

        async def failure_of(copy: LedgerAddress) -> TurnoutError | None:
            try:
                await self._delete(copy, holds)
            except TurnoutError as error:
                return error
            return None

        # Deletions that run side by side share syncs, and hold up the loop together. Only a long queue needs that.
        at_once, first_error = min(32, 2 + len(copies) // 32), None
        for start in range(0, len(copies), _PAGE):
            errors = await for_each(copies[start : start + _PAGE], failure_of, at_once)
            first_error = first_error or next(filter(None, errors), None)
            if all(errors):
                break
        if first_error:
            raise first_error

    async def _delete(self, copy: LedgerAddress, holds: list[DeletionHold]) -> None:
        if await self._registry.kind_of(copy.cluster) is ArchiveKind.BACKUPS:
            log.debug("ledger %s is kept: it belongs to a backup", copy)
            await self._store.commit(Delete(queue_path(copy)))
            return
        storage = await self._router.get(copy.cluster)
        # Unregistering empties a cluster's queue, and its name may since have gone to another cluster.
        if (found := await self._store.get(path := queue_path(copy))).version == ABSENT:
            return
        queued = json_records.decode(found.value, QueuedDeletion, path)
        if queued.topic and any(hold.covers(TopicName.parse(queued.topic), copy) for hold in holds):
            return
        if queued.topic and (owner := await _other_owner(storage, copy, TopicName.parse(queued.topic))):
            log.warning("ledger %s is kept: %s listed it, but it belongs to %r", copy, queued.topic, owner[:300])
        else:
            await storage.delete(copy.stored_id)
            why = f"as {queued.reason}: {queued.evidence}" if queued.reason else "that an earlier release had queued"
            log.info("deleted ledger %s%s %s", copy, f" of {queued.topic}" if queued.topic else "", why)
        await self._store.commit(Delete(path))


async def _other_owner(storage: LedgerStorage, copy: LedgerAddress, topic: TopicName) -> str | None:
    try:
        return ledger_labels.other_owner((await storage.describe(copy.stored_id)).metadata, topic)
    except NoSuchLedger:
        return None
