"""BUILD: has Spark copy sealed ledgers to the target and read them back."""

import logging
from contextlib import aclosing
from typing import Final

import msgspec

from turnout.broker.ledger_references import all_references
from turnout.cluster.ledgers.listed_copy_changes import AddressChange, ReadFailure
from turnout.errors import StorageError
from turnout.model.copy_job import CopyOutcome, JobFailed, LedgerCopy
from turnout.model.ledger_address import LedgerAddress, LedgerReference
from turnout.moves.switch.abandoned_storage_recovery import end_gaps
from turnout.moves.switch.copy_plan import CopyPlan
from turnout.moves.switch.pending_copies import CopyList, PendingCopy
from turnout.moves.switch.state import FailedLedger
from turnout.moves.switch.step_context import StepContext
from turnout.plurals import counted
from turnout.runtime.tasks import for_each
from turnout.storage.ledger_storage import Damaged, LedgerDescription, LedgerExists, NoSuchLedger

log = logging.getLogger(__name__)

ATTEMPTS: Final = 3


class Build:
    """One attempt at BUILD. It finds what is left to copy from the topics' records and from the list of copies.

    It changes no ledger's live address, except to fall back from a copy that cannot be read. A ledger that still has no
    verified copy after `ATTEMPTS` rounds is recorded as failed, and does not hold up the others.
    """

    def __init__(self, context: StepContext, plan: CopyPlan) -> None:
        self._context = context
        self._reporter = context.reporter
        self._plan = plan
        self._target = plan.target
        self._copy_list = CopyList(context.cluster.ledger_services, plan.guard)
        self._remaining: dict[LedgerAddress, LedgerReference] = {}
        """The ledgers that have no verified copy yet."""
        self._listed: dict[LedgerAddress, PendingCopy] = {}
        self._corrupt: set[LedgerAddress] = set()
        """Ledgers of which a copy has failed its check, which therefore get a new one."""
        self._errors: dict[LedgerAddress, str] = {}
        self.damaged: set[LedgerAddress] = set()
        """The sources that have been found damaged or missing."""
        self._switch_version = plan.guard.expect

    async def run(self) -> list[FailedLedger]:
        await self._scan()
        if any(each.is_gap for each in self._remaining.values()):
            await end_gaps(self._context, self._remaining.values())
            await self._scan()
        for _ in range(ATTEMPTS):
            if self._remaining:
                await self._revive()
                await self._copy()
                await self._scan()
        with_others = [each for each in self._remaining.values() if each.copies.retired]
        found = {each.copy: each for each in await for_each(with_others, self._as_failed_read) if each}
        await self._context.change_addresses(
            (each for each in with_others if each.copies.live in found),
            lambda some: AddressChange(self._switch_version, failures=tuple(found[each.copies.live] for each in some)),
        )
        return [FailedLedger.of(each, self._errors.get(source, "")) for source, each in self._remaining.items()]

    async def _as_failed_read(self, reference: LedgerReference) -> ReadFailure | None:
        """The copy is a read like any other. An older copy takes over, from which the repair is then made.

        One that has failed before may have been restored since, so it gets its turn when the live one is no better.
        """
        copies, is_damaged = reference.copies, reference.copies.live in self.damaged
        older = next((copy for copy in reversed(copies.retired) if copy not in copies.failed), None)
        if is_damaged and older:
            return ReadFailure(copies.live, older, self._errors[copies.live])
        if is_damaged or (copies.failed and await self._context.probe(copies.live, reference.entries)):
            for copy in reversed(copies.retired):
                if not await self._context.probe(copy, reference.entries):
                    return ReadFailure(copies.live, copy, self._errors.get(copies.live, "it cannot be read"))
        return ReadFailure(copies.live, None, self._errors[copies.live]) if is_damaged else None

    async def _scan(self) -> None:
        """Ledgers may have been trimmed, and topics deleted, since the last look."""
        references = await all_references(self._context.broker)
        wanted = {each.copies.live: each for each in references if self._plan.takes(each)}
        self._remaining, self._listed = dict(wanted), {}
        for source, listed in (await self._copy_list.read()).items():
            if listed.copy.target.cluster != self._target:  # It is from a run that another cut short.
                await self._copy_list.discard(listed)
            elif listed.copy.digest:
                self._remaining.pop(source, None)
            elif source in wanted:
                self._listed[source] = listed
        total_bytes, left_bytes = (sum(each.size_bytes for each in some.values()) for some in (wanted, self._remaining))
        self._reporter.note(
            ledgers_total=len(wanted),
            ledgers_done=len(wanted) - len(self._remaining),
            bytes_total=total_bytes,
            bytes_done=total_bytes - left_bytes,
        )

    async def _revive(self) -> None:
        """A retired copy was once the ledger itself, or verified against it. So its source need not be readable."""
        excluded = self._listed.keys() | self._corrupt
        found = [
            each
            for at, each in self._remaining.items()
            if each.copies.has_retired_on(self._plan.target) and at not in excluded
        ]
        self._listed |= {each.source: each for each in await self._copy_list.add_retired(found, self._target)}
        revivals = [each for each in self._listed.values() if not each.copy.marker]
        await self._run_job({each: each.task(self._remaining[each.source]) for each in revivals}, only_check=True)

    async def _copy(self) -> None:
        # Sources first: a ledger that cannot be read must not spend the one chance to keep its id.
        wanted = [
            source for source in self._remaining if source not in self._listed or self._listed[source].copy.marker
        ]
        sources = dict(zip(wanted, await for_each(wanted, self._seal), strict=True))
        unlisted = [
            self._remaining[source] for source, found in sources.items() if found and source not in self._listed
        ]
        self._listed |= {each.source: each for each in await self._copy_list.add(unlisted, self._target)}
        tasks: dict[PendingCopy, LedgerCopy] = {}

        async def create(source: LedgerAddress) -> None:
            if description := sources[source]:
                listed = self._listed[source]
                try:
                    await self._copy_list.create(listed, description, self._remaining[source])
                except LedgerExists as error:
                    await self._fail(listed, str(error), is_corrupt=True, is_foreign=True)
                except StorageError as error:
                    await self._fail(listed, str(error), is_corrupt=False)
                else:
                    task = listed.task(self._remaining[source])
                    tasks[listed] = msgspec.structs.replace(task, size_bytes=description.size_bytes)

        await for_each(sources, create)
        await self._run_job(tasks, only_check=False)

    async def _seal(self, source: LedgerAddress) -> LedgerDescription | None:
        entries = self._remaining[source].entries
        try:
            if self._remaining[source].is_gap:
                raise StorageError(f"its end is unknown until {source.cluster!r} answers again")
            storage = await self._context.router.get(source.cluster)
            found = await storage.recover(source.stored_id)
            if found.entries < entries:
                raise Damaged(f"ledger {source} has {counted(found.entries, 'entry')}, but its topic lists {entries}")
            if entries:  # So that Spark is not started for a cluster that only lists its ledgers.
                await storage.read(source.stored_id, 0, 0, 1)
        except StorageError as error:
            self._errors[source] = str(error)
            if isinstance(error, Damaged | NoSuchLedger):
                self.damaged.add(source)
            return None
        return found

    async def _run_job(self, tasks: dict[PendingCopy, LedgerCopy], *, only_check: bool) -> None:
        if not tasks:
            return
        by_target = {task.target_id: listed for listed, task in tasks.items()}
        self._reporter.note(waiting_for=None if self._context.spark.is_running else "Spark to start")
        copy_job = await self._context.copy_job(self._plan, [*tasks.values()], only_check=only_check)
        try:
            async with aclosing(self._context.spark.run(copy_job)) as job:
                async for outcomes in job:
                    await for_each(outcomes, lambda outcome: self._note(by_target[outcome.target_id], outcome))
        except JobFailed as error:
            log.warning("%s", error)
            self._errors |= {listed.source: str(error) for listed in tasks}

    async def _note(self, listed: PendingCopy, outcome: CopyOutcome) -> None:
        if outcome.is_source_damaged:
            self.damaged.add(listed.source)
        if not outcome.digest:
            # A retired copy that does not read is not worth a second try while the live one may.
            await self._fail(listed, outcome.error or "", is_corrupt=outcome.is_corrupt or not listed.copy.marker)
            return
        await self._copy_list.mark_verified(listed, outcome.digest)
        del self._listed[listed.source]
        size_bytes, now = self._remaining.pop(listed.source).size_bytes, self._reporter.now
        self._reporter.note(ledgers_done=now.ledgers_done + 1, bytes_done=now.bytes_done + size_bytes, waiting_for=None)

    async def _fail(self, listed: PendingCopy, reason: str, *, is_corrupt: bool, is_foreign: bool = False) -> None:
        self._errors[listed.source] = reason
        if is_corrupt:  # A sealed ledger cannot be mended, so the next attempt takes another id.
            self._corrupt.add(listed.source)
            await self._copy_list.discard(self._listed.pop(listed.source), is_foreign=is_foreign)
