"""BUILD: has Spark copy sealed ledgers to the active cluster and read them back."""

import asyncio
import logging
from contextlib import aclosing
from typing import Final

from turnout.broker.gate import Broker
from turnout.broker.references import all_references
from turnout.model.addresses import Address, LedgerReference
from turnout.model.errors import StorageError
from turnout.model.java import why_spark_cannot_start
from turnout.model.jobs import CopyJob, LedgerCopy, StorageLocation
from turnout.model.tasks import for_each
from turnout.moves.driver import Standing
from turnout.moves.switch.copies import CopyList, Listed
from turnout.moves.switch.progress import Reporter
from turnout.moves.switch.record import MAX_LISTED_FAILURES, FailedLedger, Phase, SwitchRecord
from turnout.moves.switch.spark_job import JobFailed, run_copy_job

log = logging.getLogger(__name__)

_ATTEMPTS: Final = 3
_MAX_REASON_CHARS: Final = 400


class Build:
    def __init__(self, broker: Broker, reporter: Reporter, standing: Standing[SwitchRecord]) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._reporter = reporter
        self._record = standing.record
        self._source, self._target = standing.record.source or "", standing.record.target or ""
        self._list = CopyList(broker.cluster, standing.unchanged)
        self._errors: dict[Address, str] = {}

    async def run(self) -> SwitchRecord:
        for attempt in range(_ATTEMPTS):
            if not (left := await self._survey()):
                return self._record.to(Phase.PROMOTE)
            await self._copy(left, may_revive=attempt == 0)
        failed = [
            FailedLedger(each.topic, each.ledger_id, each.kind, self._errors.get(source, "")[:_MAX_REASON_CHARS])
            for source, each in (await self._survey()).items()
        ]
        return self._record.to(Phase.PROMOTE, failed=tuple(failed[:MAX_LISTED_FAILURES]), failed_count=len(failed))

    async def _survey(self) -> dict[Address, LedgerReference]:
        """Returns the ledgers that have no verified copy yet. Some may have been trimmed since the last look."""
        wanted = {each.copies.live: each for each in await all_references(self._broker) if self._record.copies(each)}
        left = dict(wanted)
        for source, listed in (await self._list.read()).items():
            if listed.copy.target.cluster != self._target:  # It is from a run that a rollback cut short.
                await self._list.discard(listed)
            elif listed.copy.verified:
                left.pop(source, None)
        total_bytes, left_bytes = (sum(each.size_bytes for each in some.values()) for some in (wanted, left))
        self._reporter.note(
            ledgers_total=len(wanted),
            ledgers_done=len(wanted) - len(left),
            bytes_total=total_bytes,
            bytes_done=total_bytes - left_bytes,
        )
        return left

    async def _copy(self, left: dict[Address, LedgerReference], may_revive: bool) -> None:
        listed = {source: each for source, each in (await self._list.read()).items() if source in left}
        unlisted = [reference for source, reference in left.items() if source not in listed]
        listed |= {each.source: each for each in await self._list.add(unlisted, self._target, may_revive=may_revive)}
        prepared = await for_each(listed.values(), lambda each: self._prepare(each, left[each.source]))
        if not (ledgers := [ledger for ledger in prepared if ledger]):
            return
        self._reporter.note(waiting_for="Spark to start")
        try:
            async with aclosing(run_copy_job(await self._job(ledgers))) as outcomes:
                async for outcome in outcomes:
                    source = Address(self._source, outcome.source_id)
                    if outcome.error:
                        await self._fail(listed[source], outcome.error)
                    else:
                        await self._succeed(listed[source], left[source])
        except JobFailed as error:
            log.warning("%s", error)
            self._errors |= {Address(self._source, ledger.source_id): str(error) for ledger in ledgers}

    async def _prepare(self, listed: Listed, reference: LedgerReference) -> LedgerCopy | None:
        try:
            size_bytes = await self._list.create(listed, reference.entries)
        except StorageError as error:
            await self._fail(listed, str(error))
            return None
        return LedgerCopy(listed.source.stored_id, listed.copy.target.stored_id, reference.entries, size_bytes)

    async def _job(self, ledgers: list[LedgerCopy]) -> CopyJob:
        settings = self._cluster.settings
        if problem := await asyncio.to_thread(why_spark_cannot_start, settings.spark_master):
            raise JobFailed(problem)
        source, target = [await self._cluster.storage.get(name) for name in (self._source, self._target)]
        return CopyJob(
            master=settings.spark_master,
            conf=dict(settings.spark_conf),
            concurrency=settings.copy_concurrency,
            max_bytes_per_second=self._record.max_bytes_per_second,
            source=StorageLocation(source.metadata_service_uri, source.identity),
            target=StorageLocation(target.metadata_service_uri, target.identity),
            ledgers=ledgers,
        )

    async def _succeed(self, listed: Listed, reference: LedgerReference) -> None:
        await self._list.mark_verified(listed)
        now = self._reporter.now
        self._reporter.note(
            ledgers_done=now.ledgers_done + 1, bytes_done=now.bytes_done + reference.size_bytes, waiting_for=None
        )

    async def _fail(self, listed: Listed, reason: str) -> None:
        """The next attempt starts afresh under another id: a sealed copy that is wrong cannot be mended."""
        self._errors[listed.source] = reason
        await self._list.discard(listed)
