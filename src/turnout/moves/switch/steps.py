"""What the leader does in each phase."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Final

from turnout.broker.gate import Broker
from turnout.broker.references import all_references
from turnout.cluster.restamping import Promotion, Restamp
from turnout.model.addresses import LedgerKind, LedgerReference
from turnout.model.errors import NotFound, StorageError
from turnout.model.tasks import backoff, for_each
from turnout.moves.driver import Driver, Standing, Step
from turnout.moves.owner_calls import OwnerCalls
from turnout.moves.switch.build import Build
from turnout.moves.switch.copies import CopyList
from turnout.moves.switch.follower import RESTAMP, ROLL, TopicRestamp
from turnout.moves.switch.progress import Reporter
from turnout.moves.switch.record import Phase, SwitchRecord
from turnout.protocol.names import TopicName

log = logging.getLogger(__name__)

_PROMOTIONS_PER_COMMIT: Final = 500


class Steps:
    def __init__(self, broker: Broker, calls: OwnerCalls) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._calls = calls
        self._reporter = Reporter(broker.cluster.store)

    async def run(self, driver: Driver[SwitchRecord]) -> None:
        steps: dict[Phase, Step[SwitchRecord]] = {
            Phase.SWITCH_TRIGGERED: self._confirm_epoch,
            Phase.ROLLBACK: self._confirm_epoch,
            Phase.LIVE_DUAL_READ: self._roll_the_rest,
            Phase.BUILD: lambda standing: Build(self._broker, self._reporter, standing).run(),
            Phase.PROMOTE: self._promote,
            Phase.ROLLBACK_WINDOW: self._wait_out_window,
            Phase.CLEANUP: self._clean_up,
        }
        reported = {phase: self._reported(step) for phase, step in steps.items()}
        await asyncio.gather(
            driver.run(reported, lambda why: self._reporter.note(waiting_for=why)), self._reporter.publish()
        )

    def _reported(self, step: Step[SwitchRecord]) -> Step[SwitchRecord]:
        async def take(standing: Standing[SwitchRecord]) -> SwitchRecord:
            await self._reporter.take_up(standing.record.run)
            after = await step(standing)
            self._reporter.note(waiting_for=None)
            await self._reporter.flush()
            log.info("storage %s from %r to %r: %s", after.operation, after.source, after.target, after.phase)
            return after

        return take

    async def _confirm_epoch(self, standing: Standing[SwitchRecord]) -> SwitchRecord:
        epoch = (await self._cluster.storage.epoch()).storage.epoch
        for delay_s in backoff(0.01, 0.5):
            late = [each.ref.id for each in await self._broker.membership.live() if each.storage_epoch < epoch]
            if not late:
                break
            self._reporter.note(waiting_for=f"these brokers to move their topics: {', '.join(late)}")
            await asyncio.sleep(delay_s)
        with suppress(StorageError):  # Ids that it issued after the switch began. Each topic also guards its own.
            left = await self._cluster.storage.router.get(standing.record.source or "")
            await self._cluster.ledgers.visible_ids.advance(await left.next_id())
        return standing.record.to(Phase.LIVE_DUAL_READ)

    async def _roll_the_rest(self, standing: Standing[SwitchRecord]) -> SwitchRecord:
        async def roll(topic: str) -> None:
            with suppress(NotFound):
                await self._calls.to_owner(TopicName.parse(topic), ROLL, topic)

        while topics := {
            each.topic
            for each in await all_references(self._broker)
            if not each.sealed and each.copies.live.cluster != standing.record.target
        }:
            self._reporter.note(waiting_for=f"{len(topics)} topics to go on to a new ledger")
            await for_each(sorted(topics), roll)
        return standing.record.to(Phase.BUILD)

    async def _promote(self, standing: Standing[SwitchRecord]) -> SwitchRecord:
        copies = CopyList(self._cluster, standing.unchanged)
        while listed := await copies.read():
            promotions = {
                source: Promotion(source, each.copy.target, each.version)
                for source, each in listed.items()
                if each.copy.verified and each.copy.target.cluster == standing.record.target
            }
            if ready := [each for each in await all_references(self._broker) if each.copies.live in promotions]:
                restamps = {}
                for holder, group in _by_record(ready).items():
                    some = tuple(promotions[each.copies.live] for each in group[:_PROMOTIONS_PER_COMMIT])
                    restamps[holder] = Restamp(standing.unchanged.expect, some)
                await for_each(restamps.items(), self._restamp)
            else:  # What is left failed or was cancelled, or its source has been trimmed.
                await for_each(listed.values(), copies.discard)
        window_ms = int(self._cluster.settings.rollback_window_hours * 3_600_000)
        return standing.record.to(Phase.ROLLBACK_WINDOW, window_ends_ms=int(time.time() * 1000) + window_ms)

    async def _wait_out_window(self, standing: Standing[SwitchRecord]) -> SwitchRecord:
        while (left_s := (standing.record.window_ends_ms or 0) / 1000 - time.time()) > 0:
            await asyncio.sleep(min(left_s, 60))
        return standing.record.to(Phase.CLEANUP)

    async def _clean_up(self, standing: Standing[SwitchRecord]) -> SwitchRecord:
        record, restamp = standing.record, Restamp(standing.unchanged.expect, doom_retired=True)
        while retired := [each for each in await all_references(self._broker) if each.copies.retired]:
            await for_each([(holder, restamp) for holder in _by_record(retired)], self._restamp)
        try:
            await self._cluster.deletions.delete_pending()
        except StorageError as error:
            log.warning("some old copies stay queued for deletion: %s", error)
        for name in {record.source, record.previous} - {record.target}:
            if name:
                await self._cluster.storage.change(name, deprecated=True)
        end = Phase.DONE_WITH_FAILURES if record.failed else Phase.DONE
        return record.to(end, previous=None, window_ends_ms=None)

    async def _restamp(self, work: tuple[tuple[LedgerKind, str], Restamp]) -> None:
        (kind, topic), restamp = work
        if kind is LedgerKind.SCHEMA:
            await self._broker.schemas.restamp(TopicName.parse(topic), restamp)
        else:
            with suppress(NotFound):
                await self._calls.to_owner(TopicName.parse(topic), RESTAMP, TopicRestamp(topic, restamp))


def _by_record(references: Iterable[LedgerReference]) -> dict[tuple[LedgerKind, str], list[LedgerReference]]:
    groups = defaultdict(list)
    for reference in references:
        groups[reference.kind, reference.topic].append(reference)
    return groups
