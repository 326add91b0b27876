"""PROMOTE: has Spark read each copy once more, and makes it the live one if it still has its digest.

BUILD can take hours. The copies of one task are promoted as soon as it ends, so a check is never older than that.
"""

from contextlib import aclosing

from turnout.broker.ledger_references import all_references
from turnout.cluster.ledgers.listed_copy_changes import AddressChange, Promotion
from turnout.model.copy_job import CopyOutcome
from turnout.model.ledger_address import LedgerAddress, LedgerReference
from turnout.moves.switch.build_copies import ATTEMPTS
from turnout.moves.switch.copy_plan import CopyPlan
from turnout.moves.switch.pending_copies import CopyList, PendingCopy
from turnout.moves.switch.step_context import StepContext
from turnout.plurals import counted
from turnout.runtime import clock
from turnout.runtime.tasks import for_each


class Promote:
    """One attempt at PROMOTE. When it returns, every listed copy has been promoted or discarded.

    A promotion deletes the copy's record in the commit that changes the ledger's address, so it happens once.
    """

    def __init__(self, context: StepContext, plan: CopyPlan) -> None:
        self._context = context
        self._plan = plan
        self._copy_list = CopyList(context.cluster.ledger_services, plan.guard)
        self._listed: dict[LedgerAddress, PendingCopy] = {}
        self._errors: dict[LedgerAddress, str] = {}

    async def run(self, *, drops_copies: bool = False) -> list[tuple[LedgerReference, str | None]]:
        """Returns the plan's ledgers that are still on the source, each with the error that this attempt has seen.

        Raises if Spark fails, which leaves the copies for the next try.
        """
        references = await self._scan()
        for _ in range(0 if drops_copies else ATTEMPTS):
            if ready := [each for each in references if self._is_ready(each)]:
                await self._check_and_promote(ready)
                references = await self._scan()
        # What is left failed or was cancelled, or its source has been trimmed.
        await for_each(self._listed.values(), self._copy_list.discard)
        return [(each, self._errors.get(each.copies.live)) for each in references if self._plan.takes(each)]

    async def _scan(self) -> list[LedgerReference]:
        self._listed = await self._copy_list.read()
        return await all_references(self._context.broker)

    def _is_ready(self, reference: LedgerReference) -> bool:
        listed = self._listed.get(reference.copies.live)
        return bool(listed and listed.copy.digest and listed.copy.target.cluster == self._plan.target)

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

        self._context.reporter.note(waiting_for=f"{counted(waiting, 'copy')} to be checked again")
        copy_job = await self._context.copy_job(self._plan, tasks, only_check=True)
        async with aclosing(self._context.spark.run(copy_job)) as job:
            async for outcomes in job:
                sound = [by_target[outcome.target_id] for outcome in outcomes if await is_sound(outcome)]
                await self._context.change_addresses(sound, self._promotion)
                waiting -= len(outcomes)
                self._context.reporter.note(waiting_for=f"{counted(waiting, 'copy')} to be checked again")

    def _promotion(self, references: list[LedgerReference]) -> AddressChange:
        listed = (self._listed[each.copies.live] for each in references)
        offloaded_at_ms = clock.time_ms() if self._plan.is_offload else 0
        promotions = tuple(Promotion(it.source, it.copy.target, it.version, offloaded_at_ms) for it in listed)
        return AddressChange(self._plan.guard.expect, promotions)
