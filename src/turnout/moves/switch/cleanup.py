"""CLEANUP: queues for deletion the retired copies of every ledger whose live copy can be read."""

import logging

from turnout.broker.ledger_references import all_references
from turnout.cluster.ledgers.listed_copy_changes import AddressChange, Promotion
from turnout.errors import StorageError
from turnout.metadata.store import Versioned
from turnout.model.ledger_address import LedgerAddress, LedgerReference
from turnout.moves.switch.state import FailedLedger, SwitchPhase, SwitchRecord, name_of
from turnout.moves.switch.step_context import StepContext
from turnout.runtime.tasks import for_each
from turnout.storage.ledger_storage import Damaged, NoSuchLedger

log = logging.getLogger(__name__)


class Cleanup:
    """One attempt at CLEANUP. It reads the last entry of each live copy before it gives up the retired ones.

    A ledger whose live copy cannot be read, or awaits a repair, keeps all of its copies and is recorded as failed. The
    copy that an offload has left on the active cluster stays until its deletion lag has passed.
    """

    def __init__(self, context: StepContext, current: Versioned[SwitchRecord]) -> None:
        self._context = context
        self._cluster = context.cluster
        self._record = current.value
        self._switch_version = current.version
        self._reasons = {name_of(each): each.reason for each in current.value.failed}
        self._kept: set[LedgerAddress] = set()
        """Live copies that cannot be read just now."""

    async def run(self) -> SwitchRecord:
        while True:
            references = await all_references(self._context.broker)
            if not (due := list(filter(self._is_due, references))):
                break
            verdicts = zip(due, await for_each(due, self._may_lose_retired), strict=True)
            await self._context.change_addresses([each for each, may in verdicts if may], self._deletion_of_retired)
        try:
            await self._cluster.deletions.delete_pending()
        except StorageError as error:
            log.warning("some old copies stay queued for deletion: %s", error)
        active = self._record.target
        for name in sorted(self._record.replaced - {active}):
            if not await self._cluster.storage.kind_of(name):  # An archive is deprecated when it is evacuated.
                await self._cluster.storage.change(name, deprecated=True)
        failed = [
            FailedLedger.of(each, self._reasons[name_of(each)])
            for each in references
            if name_of(each) in self._reasons
            and (each.copies.retired or each.copies.live.cluster != self._record.target)
        ]
        end = SwitchPhase.DONE_WITH_FAILURES if failed else SwitchPhase.DONE
        return self._record.to(end, previous=None, replaced=frozenset(), window_ends_ms=None).with_failures(failed)

    def _is_due(self, reference: LedgerReference) -> bool:
        copies = reference.copies
        return (
            bool(copies.retired) and copies.live not in self._kept and not copies.awaits_lag(self._record.target or "")
        )

    async def _may_lose_retired(self, reference: LedgerReference) -> bool:
        live, old = reference.copies.live, reference.copies.retired[-1]
        if reference.copies.needs_repair(self._record.target or ""):
            failed = ", ".join(map(str, reference.copies.failed))
            self._reasons[name_of(reference)] = f"every copy is kept until it is repaired, since {failed} failed a read"
            self._kept.add(live)
            return False
        if not (fault := await self._context.probe(live, reference.entries)):
            return True
        is_damaged = isinstance(fault, Damaged | NoSuchLedger)
        if is_damaged and old not in reference.copies.failed and not await self._context.probe(old, reference.entries):
            self._reasons[name_of(reference)] = f"its copy was damaged, so {old} is in use again: {fault}"
            back = AddressChange(self._switch_version, (Promotion(live, old, None),))
            await self._context.change_addresses([reference], lambda _: back)
        else:
            self._reasons[name_of(reference)] = f"its old copy is kept, because {live} cannot be read: {fault}"
            self._kept.add(live)
        return False

    def _deletion_of_retired(self, references: list[LedgerReference]) -> AddressChange:
        live = frozenset(each.copies.live for each in references)
        return AddressChange(self._switch_version, enqueue_retired_of=live)
