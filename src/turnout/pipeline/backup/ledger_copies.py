"""Brings the ledgers of a backup's topics to its location, and leaves alone those that are there already."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import aclosing, suppress
from typing import Final, NamedTuple

from turnout.errors import StorageError, TurnoutError
from turnout.model.backup_calls import SealedSources
from turnout.model.backups import BackupLedger
from turnout.model.copy_job import LedgerCopy, StorageLocation
from turnout.model.ledger_address import LedgerAddress
from turnout.pipeline.backup.environment import AdminCalls, BackupEnvironment
from turnout.pipeline.backup.location import BackupLocation
from turnout.plurals import counted, portion
from turnout.runtime.tasks import for_each
from turnout.storage.ledger_storage import Damaged, LedgerExists, NoSuchLedger, Quorum

_LEDGERS_PER_CALL: Final = 200
_NO_QUORUM: Final = Quorum(1, 1, 1)
"""An object store has none, and a restore copies at the quorums in force where it goes."""


class WantedLedger(NamedTuple):
    backup: BackupLedger
    source: LedgerAddress


class LedgerCopier:
    """One backup's. A ledger counts as there only when it has been read back and compared with its source, by this
    backup or by one that has a manifest, and when none of its objects is missing or of the wrong size.
    """

    def __init__(
        self, environment: BackupEnvironment, admin: AdminCalls, location: BackupLocation, verified: Collection[int]
    ) -> None:
        self._environment = environment
        self._admin = admin
        self._location = location
        self._verified = set(verified)
        self._whole: set[int] = set()
        self._damaged: set[int] = set()
        self.copied: dict[int, int] = {}
        """The sizes of the ledgers that this backup has written, by their ids at the location."""

    async def lacking(self, wanted: Mapping[int, WantedLedger]) -> dict[int, WantedLedger]:
        """Those that must still be copied or compared."""

        async def inspect(stored_id: int) -> None:
            self._whole.discard(stored_id)
            try:
                found = await self._location.ledgers.check_objects(stored_id, sizes[stored_id])
                (self._whole if found.entries == wanted[stored_id].backup.entries else self._damaged).add(stored_id)
            except Damaged:
                self._damaged.add(stored_id)
            except NoSuchLedger:
                pass  # Its upload was cut short, or another backup is at it.

        sizes = await self._location.ledgers.stored_sizes() if wanted else {}
        await for_each((stored_id for stored_id in wanted if stored_id in sizes), inspect)
        self._verified -= wanted.keys() - (self._whole & sizes.keys())
        return {stored_id: each for stored_id, each in wanted.items() if stored_id not in self._verified}

    async def copy(self, ledgers: Mapping[int, WantedLedger]) -> dict[int, str]:
        """Returns why each one failed that did. Raises if this process cannot reach the storage, or Spark fails."""
        errors, ids = dict[int, str](), sorted(ledgers)
        storages, by_storage = dict[str, StorageLocation](), defaultdict[str, list[LedgerCopy]](list)

        async def prepare(stored_id: int, metadata: Mapping[str, bytes]) -> None:
            it, source = ledgers[stored_id]
            if storages[source.cluster].identity == self._location.ledgers.identity and source.stored_id == stored_id:
                if stored_id not in self._whole:  # The cluster reads it from here, so there is no other copy.
                    errors[stored_id] = "it is being restored from this location, and is damaged there"
                return
            if stored_id in self._damaged:
                self._environment.report(f"The copy of ledger {it.ledger_id} is damaged, so it is copied again.")
                await self._location.ledgers.delete(stored_id)
                self._damaged.discard(stored_id)
            with suppress(LedgerExists):
                await self._location.ledgers.create_copy(stored_id, metadata, _NO_QUORUM)
            by_storage[source.cluster].append(LedgerCopy(source.stored_id, stored_id, it.entries, it.size_bytes))

        for start in range(0, len(ids), _LEDGERS_PER_CALL):
            some = ids[start : start + _LEDGERS_PER_CALL]
            sealed = await self._admin("POST", "/backups/sources", [ledgers[it].source for it in some], SealedSources)
            found = dict(zip(some, sealed.ledgers, strict=True))
            errors |= {stored_id: each.error for stored_id, each in found.items() if each.error}
            ready = [(stored_id, each.metadata) for stored_id, each in found.items() if not each.error]
            for name in sorted({ledgers[stored_id].source.cluster for stored_id, _ in ready} - storages.keys()):
                storages[name] = await self._reach(name, *sealed.storages[name])
            await for_each(ready, lambda each: prepare(*each))
        for name, tasks in sorted(by_storage.items()):
            errors |= await self._run_job(name, storages[name], sorted(tasks, key=lambda each: each.target_id))
        return errors

    async def _reach(self, name: str, uri: str, identity: str) -> StorageLocation:
        try:
            return StorageLocation(uri, identity, await self._environment.reach_storage(uri, identity))
        except TurnoutError as error:
            raise StorageError(
                f"cannot read storage cluster {name!r} from this machine: {str(error).rstrip('.')}. A backup reads "
                "ledgers straight from storage, so run it where that is within reach, with --storage-config for a login"
            ) from None

    async def _run_job(self, name: str, source: StorageLocation, tasks: list[LedgerCopy]) -> dict[int, str]:
        errors, sizes, done = {}, {each.target_id: each.size_bytes for each in tasks}, 0
        self._environment.report(
            f"Copying {counted(len(tasks), 'ledger')} ({counted(sum(sizes.values()), 'byte')}) from {name!r}."
        )
        async with aclosing(self._environment.copy_ledgers(source, self._location.for_spark, tasks)) as job:
            async for outcomes in job:
                for each in outcomes:
                    if each.error:
                        errors[each.target_id] = each.error
                        self._damaged |= {each.target_id} if each.is_corrupt else set()
                    else:
                        self._verified.add(each.target_id)
                        self.copied |= {} if each.target_id in self._whole else {each.target_id: sizes[each.target_id]}
                if (done := done + len(outcomes)) < len(tasks):
                    self._environment.report(f"Finished {portion(done, len(tasks), 'ledger')}.")
        return errors
