"""What the leader does in each phase."""

import asyncio
import logging

from turnout.broker.broker import Broker
from turnout.broker.ledger_references import all_references
from turnout.broker.rpc import BrokerRpc
from turnout.errors import StorageError
from turnout.metadata.store import Versioned
from turnout.moves.driver import Step
from turnout.moves.switch.abandoned_storage_recovery import OutageMonitor
from turnout.moves.switch.build_copies import Build
from turnout.moves.switch.cleanup import Cleanup
from turnout.moves.switch.copy_plan import CopyPlan
from turnout.moves.switch.participant import ROLL_LEDGER
from turnout.moves.switch.precheck import above_listed_ids, next_id_on
from turnout.moves.switch.promote_copies import Promote
from turnout.moves.switch.repair import keep_repairing
from turnout.moves.switch.state import AT_REST, COPYING, FailedLedger, SwitchDriver, SwitchPhase, SwitchRecord, name_of
from turnout.moves.switch.step_context import StepContext
from turnout.plurals import counted
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import for_each

log = logging.getLogger(__name__)


class SwitchCoordinator:
    """Runs the switch's steps, the outage monitor and repairs, for as long as this broker leads.

    Each step returns the next record, which the driver writes. Nothing but progress is carried from one step to the
    next in memory, and the switch keeps the Spark application only from BUILD to PROMOTE.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc, at_rest: Step[SwitchRecord]) -> None:
        """`at_rest` is the step of the phases in which the switch has nothing to do. It need never end."""
        self._at_rest = at_rest
        self._broker = broker
        self._registry = broker.cluster.storage
        self._visible_ids = broker.cluster.ledgers.visible_ids
        self._context = StepContext(broker, broker_rpc)
        self._reporter = self._context.reporter

    async def run(self, driver: SwitchDriver) -> None:
        steps: dict[SwitchPhase, Step[SwitchRecord]] = {
            **dict.fromkeys(AT_REST, self._at_rest),
            SwitchPhase.SWITCH_TRIGGERED: self._confirm_epoch,
            SwitchPhase.ROLLBACK: self._confirm_epoch,
            SwitchPhase.LIVE_DUAL_READ: self._roll_the_rest,
            SwitchPhase.BUILD: self._build,
            SwitchPhase.PROMOTE: self._promote,
            SwitchPhase.ROLLBACK_WINDOW: self._wait_out_window,
            SwitchPhase.CLEANUP: lambda current: Cleanup(self._context, current).run(),
        }
        reported = {phase: self._reported(step) for phase, step in steps.items()}
        try:
            await asyncio.gather(
                driver.run(reported, self._reporter.note_failure),
                self._reporter.publish(),
                OutageMonitor(self._context, driver).run(),
                keep_repairing(self._broker, driver),
            )
        finally:
            await self._context.spark.stop(is_idle=False)

    def _reported(self, step: Step[SwitchRecord]) -> Step[SwitchRecord]:
        async def take(current: Versioned[SwitchRecord]) -> SwitchRecord:
            await self._reporter.resume(current.value.run)
            if current.value.phase not in (*AT_REST, self._reporter.now.phase):
                self._reporter.note(phase=current.value.phase, failure=None)
            if current.value.phase not in COPYING:
                await self._context.spark.stop(is_idle=True)
            after = await step(current)
            self._reporter.note(waiting_for=None, failure=None)
            await self._reporter.flush()
            log.info("storage %s from %r to %r: %s", after.activity, after.source, after.target, after.phase)
            return after

        return take

    async def _confirm_epoch(self, current: Versioned[SwitchRecord]) -> SwitchRecord:
        epoch = (await self._registry.epoch()).value.epoch
        retry = Retry(0.01, 0.5)
        while late := [each.ref.id for each in await self._broker.membership.live() if each.storage_epoch < epoch]:
            self._reporter.note(
                waiting_for=f"these brokers to move their topics to the active storage: {', '.join(late)}"
            )
            await retry.wait()
        try:  # Ids that it issued after the switch began. Each topic also guards its own.
            shown = await next_id_on(self._context.router, current.value.source or "")
        except StorageError:
            shown = await above_listed_ids(self._broker)
        await self._visible_ids.advance(shown)
        return current.value.to(SwitchPhase.LIVE_DUAL_READ)

    async def _roll_the_rest(self, current: Versioned[SwitchRecord]) -> SwitchRecord:
        while topics := {
            each.topic
            for each in await all_references(self._broker)
            if not each.sealed and each.copies.live.cluster != current.value.target
        }:
            self._reporter.note(waiting_for=f"{counted(len(topics), 'topic')} to start a new ledger")
            await for_each(
                sorted(topics), lambda name: self._context.ask_owner(TopicName.parse(name), ROLL_LEDGER, name)
            )
        return current.value.to(SwitchPhase.BUILD)

    async def _build(self, current: Versioned[SwitchRecord]) -> SwitchRecord:
        failed = await Build(self._context, CopyPlan.of(current)).run()
        return current.value.to(SwitchPhase.PROMOTE).with_failures(failed)

    async def _promote(self, current: Versioned[SwitchRecord]) -> SwitchRecord:
        """Goes by what is still on the source, so a failure that a former leader saw is not forgotten."""
        record, failed = current.value, []
        from_build = {name_of(each): each.reason for each in record.failed}
        for each, error in await Promote(self._context, CopyPlan.of(current)).run(drops_copies=record.drops_copies):
            reason = error or from_build.get(name_of(each))
            if reason or not record.cancelled:
                failed.append(FailedLedger.of(each, reason or "it has no verified copy"))
        window_ends_ms = clock.time_ms() + int(self._broker.cluster.settings.rollback_window_hours * 3_600_000)
        return record.to(SwitchPhase.ROLLBACK_WINDOW, window_ends_ms=window_ends_ms).with_failures(failed)

    async def _wait_out_window(self, current: Versioned[SwitchRecord]) -> SwitchRecord:
        at_rest = asyncio.create_task(self._at_rest(current))
        try:
            while (left_s := (current.value.window_ends_ms or 0) / 1000 - clock.time()) > 0:
                if (await asyncio.wait([at_rest], timeout=min(left_s, 60)))[0]:
                    return at_rest.result()
        finally:
            at_rest.cancel()
            await asyncio.gather(at_rest, return_exceptions=True)
        return current.value.to(SwitchPhase.CLEANUP)
