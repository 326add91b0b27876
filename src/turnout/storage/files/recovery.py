"""Brings ledgers' files up to date with the journal of a writer that has died, stalled or failed."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from turnout.errors import TurnoutError
from turnout.runtime.tasks import for_each, shielded
from turnout.storage.files import journal_files, ledger_file
from turnout.storage.files.catalog import FileCatalog
from turnout.storage.files.journal import SYNCS_AT_ONCE
from turnout.storage.files.journal_files import JournalContents
from turnout.storage.files.thread_pool import StoreThreadPool
from turnout.storage.ledger_storage import Damaged, NoSuchLedger

log = logging.getLogger(__name__)


class Replayer:
    """Fences ledgers in any process's journal, and copies their blocks from it to their files.

    It replays one journal at a time. From a live writer's journal it takes only the ledgers that it has fenced. A dead
    writer's journal is replayed whole and then deleted, unless it is damaged.
    """

    def __init__(
        self, journals: Path, catalog: FileCatalog, file_of: Callable[[int], Path], threads: StoreThreadPool
    ) -> None:
        self._threads = threads
        self._journals = journals
        self._catalog = catalog
        self._file_of = file_of
        self._lock = asyncio.Lock()
        self._pending: dict[str, tuple[list[int], asyncio.Task[JournalContents]]] = {}
        self._damaged: set[str] = set()

    async def fence_and_replay(self, journal: str, ledger_id: int) -> None:
        """Afterwards the ledger's file holds every entry that its writer has confirmed, or ever will."""
        if journal not in self._pending:
            self._pending[journal] = ([], asyncio.create_task(self._replay_pending(journal)))
        ledger_ids, task = self._pending[journal]
        ledger_ids.append(ledger_id)
        contents = await shielded(task)
        if contents.intact is not None and ledger_id not in contents.intact:
            raise Damaged(
                f"{self._journals / journal} is damaged, and may have held the end of ledger {ledger_id}. "
                "Restore it from a backup, or move it away to accept the loss"
            )

    async def sweep(self) -> None:
        """Replays and removes the journals of dead writers."""
        with _postponed(self._journals):
            for folder in await self._threads.run(self._dead_journals):
                with _postponed(folder):
                    async with self._lock:
                        await self._replay(folder, [])

    def _dead_journals(self) -> list[Path]:
        folders = [path for path in self._journals.glob("[0-9a-f]" * 16) if path.name not in self._damaged]
        return [folder for folder in folders if not journal_files.is_live(folder)]

    async def _replay_pending(self, journal: str) -> JournalContents:
        """A new owner recovers many ledgers at once. They share one read of the journal."""
        async with self._lock:
            ledger_ids, _ = self._pending.pop(journal)
            return await self._replay(self._journals / journal, ledger_ids)

    async def _replay(self, folder: Path, ledger_ids: list[int]) -> JournalContents:
        is_live = await self._threads.run(journal_files.is_live, folder)
        if is_live:
            await self._threads.run(journal_files.fence, folder, ledger_ids)
        contents = await self._threads.run(journal_files.read, folder)

        async def replay(ledger_id: int) -> None:
            # Deleted; or its file is lost, which its own recovery will report.
            with suppress(NoSuchLedger, FileNotFoundError):
                if ledger_id in contents.blocks and not (await self._catalog.get(ledger_id)).sealed:
                    await self._threads.run(ledger_file.replay, self._file_of(ledger_id), contents.blocks[ledger_id])

        await for_each(ledger_ids if is_live else contents.blocks, replay, SYNCS_AT_ONCE)
        if contents.intact is not None:
            self._damaged.add(folder.name)  # It stays on disk: it is the only sign that entries may be missing.
        elif not is_live:
            await self._threads.run(journal_files.remove, folder)
        return contents


@contextmanager
def _postponed(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, TurnoutError) as error:
        log.warning("cannot replay %s yet: %s", folder, error)
