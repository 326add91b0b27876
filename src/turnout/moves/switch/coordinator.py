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
from turnout.moves.switch.participant import ROLL_LEDGER
from turnout.moves.switch.precheck import above_listed_ids, next_id_on
from turnout.moves.switch.promote_copies import Promote
from turnout.moves.switch.repair import keep_repairing
from turnout.moves.switch.state import COPYING, SwitchDriver, SwitchPhase, SwitchRecord
from turnout.moves.switch.step_context import StepContext
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import for_each

log = logging.getLogger(__name__)


class SwitchCoordinator:
    """Runs the switch's steps, the outage monitor and repairs, for as long as this broker leads.

    Each step returns the next record, which the driver writes. Nothing but progress is carried from one step to the
    next in memory, and the Spark application runs only in BUILD and PROMOTE.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc) -> None:
        self._broker = broker
        self._registry = broker.cluster.storage
        self._visible_ids = broker.cluster.ledgers.visible_ids
        self._context = StepContext(broker, broker_rpc)
        self._reporter = self._context.reporter

    async def run(self, driver: SwitchDriver) -> None:
        steps: dict[SwitchPhase, Step[SwitchRecord]] = {
            SwitchPhase.SWITCH_TRIGGERED: self._confirm_epoch,
            SwitchPhase.ROLLBACK: self._confirm_epoch,
            SwitchPhase.LIVE_DUAL_READ: self._roll_the_rest,
            SwitchPhase.BUILD: lambda current: Build(self._context, current).run(),
            SwitchPhase.PROMOTE: lambda current: Promote(self._context, current).run(),
            SwitchPhase.ROLLBACK_WINDOW: self._wait_out_window,
            SwitchPhase.CLEANUP: lambda current: Cleanup(self._context, current).run(),
        }
        reported = {phase: self._reported(step) for phase, step in steps.items()}
        try:
            await asyncio.gather(
                driver.run(reported, lambda why: self._reporter.note(waiting_for=why)),
                self._reporter.publish(),
                OutageMonitor(self._context, driver).run(),
                keep_repairing(self._broker, driver),
            )
        finally:
            await self._context.spark.stop(is_idle=False)

    def _reported(self, step: Step[SwitchRecord]) -> Step[SwitchRecord]:
        async def take(current: Versioned[SwitchRecord]) -> SwitchRecord:
            await self._reporter.resume(current.value.run)
            if current.value.phase not in COPYING:
                await self._context.spark.stop(is_idle=True)
            after = await step(current)
            self._reporter.note(waiting_for=None)
            await self._reporter.flush()
            log.info("storage %s from %r to %r: %s", after.activity, after.source, after.target, after.phase)
            return after

        return take

    async def _confirm_epoch(self, current: Versioned[SwitchRecord]) -> SwitchRecord:
        epoch = (await self._registry.epoch()).value.epoch
        retry = Retry(0.01, 0.5)
        while late := [each.ref.id for each in await self._broker.membership.live() if each.storage_epoch < epoch]:
            self._reporter.note(waiting_for=f"these brokers to move their topics: {', '.join(late)}")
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
            self._reporter.note(waiting_for=f"{len(topics)} topics to go on to a new ledger")
            await for_each(
                sorted(topics), lambda name: self._context.ask_owner(TopicName.parse(name), ROLL_LEDGER, name)
            )
        return current.value.to(SwitchPhase.BUILD)

    async def _wait_out_window(self, current: Versioned[SwitchRecord]) -> SwitchRecord:
        while (left_s := (current.value.window_ends_ms or 0) / 1000 - clock.time()) > 0:
            await asyncio.sleep(min(left_s, 60))
        return current.value.to(SwitchPhase.CLEANUP)
