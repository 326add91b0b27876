"""What the leader does for archives and restores whenever no storage switch or evacuation is under way."""

import asyncio
import logging
from typing import Final

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc
from turnout.cluster import paths
from turnout.errors import TurnoutError
from turnout.metadata.store import Versioned
from turnout.moves.backup.restore_copier import RestoreCopier
from turnout.moves.offload.offloader import Offloader
from turnout.moves.switch.service import SwitchService
from turnout.moves.switch.state import SwitchRecord
from turnout.runtime.tasks import wait_for_event

log = logging.getLogger(__name__)

_REST_PER_SECOND_OF_SCAN: Final = 50
"""So reading every topic's records costs a fiftieth of the leader at most."""


class ArchiveDuties:
    """`run` is the switch driver's step for the phases at rest.

    The driver ends it before it begins any other step. So an offload never shares the Spark application, or the list of
    pending copies, with an evacuation.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc, switch: SwitchService) -> None:
        self._cluster = broker.cluster
        self._offloader = Offloader(broker, broker_rpc)
        self._restores = RestoreCopier(broker, broker_rpc, switch)

    async def run(self, current: Versioned[SwitchRecord]) -> SwitchRecord:
        """Returns only when a restore needs the record to move on."""
        store, changed = self._cluster.store, asyncio.Event()
        watches = [store.watch(path, changed.set) for path in (paths.OFFLOAD_REQUESTS, paths.RESTORES)]
        try:
            while True:
                after, pause_s = await self._round(current)
                if after:
                    return after
                await wait_for_event(changed, pause_s)
        finally:
            for unwatch in watches:
                unwatch()

    async def publish_progress(self) -> None:
        await self._offloader.reporter.publish()

    async def _round(self, current: Versioned[SwitchRecord]) -> tuple[SwitchRecord | None, float]:
        pause_s = self._cluster.settings.offload_check_s
        try:
            if after := await self._restores.prepare(current):
                return after, 0
            done = await self._offloader.run_round(current)
            if after := await self._restores.copy_in(current, unless_from=done.awaited_sources):
                return after, 0
            if not done.has_worked:  # It stays for one more round, since a busy cluster has work in each.
                await self._cluster.backends.copy_runner.stop(is_idle=True)
        except TurnoutError as error:
            log.warning("cannot run offloads and restores yet: %s", error)
            self._offloader.reporter.note(waiting_for=str(error))
            return None, pause_s
        return None, 0 if done.has_more else max(pause_s, _REST_PER_SECOND_OF_SCAN * done.scan_s)
