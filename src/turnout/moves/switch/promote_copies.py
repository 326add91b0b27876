"""PROMOTE: has Spark read each copy once more, and makes it the live one if it still has its digest.

BUILD can take hours. The copies of one task are promoted as soon as it ends, so a check is never older than that.
"""

from contextlib import aclosing

from turnout.broker.ledger_references import all_references
from turnout.cluster.ledgers.listed_copy_changes import AddressChange, Promotion
from turnout.metadata.store import Versioned
from turnout.model.copy_job import CopyOutcome
from turnout.model.ledger_address import LedgerAddress, LedgerReference
from turnout.moves.switch.build_copies import ATTEMPTS
from turnout.moves.switch.pending_copies import CopyList, PendingCopy
from turnout.moves.switch.state import FailedLedger, SwitchPhase, SwitchRecord, name_of
from turnout.moves.switch.step_context import StepContext
from turnout.runtime import clock
from turnout.runtime.tasks import for_each


class Promote:
    """One attempt at PROMOTE. When it returns, every listed copy has been promoted or discarded.

    A promotion deletes the copy's record in the commit that changes the ledger's address, so it happens once.
    """

    def __init__(self, context: StepContext, current: Versioned[SwitchRecord]) -> None:
        self._context = context
        self._window_ms = int(context.cluster.settings.rollback_window_hours * 3_600_000)
        self._record = current.value
        self._switch_version = current.version
        self._copy_list = CopyList(context.cluster.ledger_services, current.unchanged)
        self._listed: dict[LedgerAddress, PendingCopy] = {}
        self._errors: dict[LedgerAddress, str] = {}

    async def run(self) -> SwitchRecord:
        """Raises if Spark fails, which leaves the copies for the next try."""
        references = await self._scan()
        for _ in range(0 if self._record.drops_copies else ATTEMPTS):
            if ready := [each for each in references if self._is_ready(each)]:
                await self._check_and_promote(ready)
                references = await self._scan()
        # What is left failed or was cancelled, or its source has been trimmed.
        await for_each(self._listed.values(), self._copy_list.discard)
        after = self._record.to(SwitchPhase.ROLLBACK_WINDOW, window_ends_ms=clock.time_ms() + self._window_ms)
        return after.with_failures(self._failures(references))

    async def _scan(self) -> list[LedgerReference]:
        self._listed = await self._copy_list.read()
        return await all_references(self._context.broker)

    def _is_ready(self, reference: LedgerReference) -> bool:
        listed = self._listed.get(reference.copies.live)
        return bool(listed and listed.copy.digest and listed.copy.target.cluster == self._record.target)

    async def _check_and_promote(self, ready: list[LedgerReference]) -> None:
        tasks = [self._listed[each.copies.live].task(each) for each in ready]
        by_target, waiting = {task.target_id: each for task, each in zip(tasks, ready, strict=True)}, len(ready)

        async def is_sound(outcome: CopyOutcome) -> bool:
            source = by_target[outcome.target_id].copies.live
            if outcome.error:
                self._errors[source] = outcome.error
            if outcome.is_corrupt:
                await self._copy_list.discard(self._listed[source])
            return not outcome.error

        self._context.reporter.note(waiting_for=f"{waiting} copies to be checked again")
        copy_job = await self._context.copy_job(self._record, tasks, only_check=True)
        async with aclosing(self._context.spark.run(copy_job)) as job:
            async for outcomes in job:
                sound = [by_target[outcome.target_id] for outcome in outcomes if await is_sound(outcome)]
                await self._context.change_addresses(sound, self._promotion)
                waiting -= len(outcomes)
                self._context.reporter.note(waiting_for=f"{waiting} copies to be checked again")

    def _promotion(self, references: list[LedgerReference]) -> AddressChange:
        listed = (self._listed[each.copies.live] for each in references)
        promotions = tuple(Promotion(it.source, it.copy.target, it.version) for it in listed)
        return AddressChange(self._switch_version, promotions)

    def _failures(self, references: list[LedgerReference]) -> list[FailedLedger]:
        """Goes by what is still on the source, so a failure that a former leader saw is not forgotten."""
        from_build, failed = {name_of(each): each.reason for each in self._record.failed}, []
        for each in filter(self._record.copies, references):
            reason = self._errors.get(each.copies.live) or from_build.get(name_of(each))
            if reason or not self._record.cancelled:
                failed.append(FailedLedger.of(each, reason or "it has no verified copy"))
        return failed
