"""The leader's duties towards bundles: it repairs transfers that a death cut short, and evens out load."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from typing import Final

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc
from turnout.cluster import paths
from turnout.cluster.membership import BrokerInfo
from turnout.cluster.ownership.bundles import Bundle
from turnout.cluster.ownership.states import BundleState
from turnout.errors import TurnoutError
from turnout.metadata.store import VersionConflict
from turnout.moves.transfer.service import LOAD, SPLIT, UNLOAD, Unload
from turnout.moves.transfer.shedding import BrokerLoad, SheddingPlan, plan_transfers
from turnout.moves.transfer.splitting import why_split
from turnout.runtime.tasks import wait_for_event

log = logging.getLogger(__name__)

_REPAIR_EVERY_S: Final = 60.0


class Balancer:
    """Sheds load and splits bundles in cycles: Pulsar's `UnloadScheduler` and `SplitScheduler` in one.

    It acts only on a condition that has held for several cycles in a row, and does not shed in a cycle in which it has
    split. Its counts are in memory, so a new leader starts them again. The owners make the transfers that it asks for.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc) -> None:
        self._store = broker.cluster.store
        self._membership = broker.membership
        self._ownership = broker.ownership
        self._live = broker.cluster.live_settings
        self._broker_rpc = broker_rpc
        self._joining = broker.cluster.joining

    async def plan(self) -> SheddingPlan:
        """What a cycle would decide now. It changes nothing."""
        plan = plan_transfers(list((await self._loads()).values()), self._live.current)
        if plan.transfers and not (self._live.current.balancer and self._live.current.shedding):
            return SheddingPlan(plan.transfers, f"{plan.reason}. The balancer is turned off, and will not act")
        return plan

    async def lead(self) -> None:
        await asyncio.gather(self._keep_repairing(), self._keep_balancing())

    async def _keep_repairing(self) -> None:
        """A bundle that was at rest when its owner died gets a new one from the first client that asks."""
        with self._store.watching(paths.BROKERS) as changed:
            while True:
                try:
                    for current in await self._ownership.ownerships(fresh=True):
                        if current.value.state not in (BundleState.OWNED, BundleState.FREE):
                            with suppress(VersionConflict):
                                await self._ownership.repair(current)
                    await wait_for_event(changed, _REPAIR_EVERY_S)
                except TurnoutError as error:
                    log.warning("cannot repair the ownership of bundles yet: %s", error)
                    await asyncio.sleep(1)

    async def _keep_balancing(self) -> None:
        uneven_cycles, large_cycles = 0, Counter[str]()
        while self._live.current.balancer:
            await self._live.sleep(lambda settings: settings.shedding_interval_minutes * 60)
            try:
                loads = await self._loads()
                large_cycles, has_split = await self._split(loads, large_cycles)
                plan = plan_transfers(list(loads.values()), self._live.current)
                uneven_cycles = uneven_cycles + 1 if plan.transfers else 0
                if uneven_cycles > self._live.current.shedding_hits and self._live.current.shedding and not has_split:
                    uneven_cycles = 0
                    await self._shed(plan, {broker.ref.id: broker for broker in loads})
            except TurnoutError as error:
                log.warning("the balancer skips a cycle: %s", error)

    async def _shed(self, plan: SheddingPlan, brokers: dict[str, BrokerInfo]) -> None:
        for each in plan.transfers:
            log.info("moving %s from %s to %s: %s", each.bundle, each.source, each.destination, each.reason)
            await self._broker_rpc.to(brokers[each.source], UNLOAD, Unload(each.bundle, each.destination, "balance"))

    async def _split(self, loads: dict[BrokerInfo, BrokerLoad], before: Counter[str]) -> tuple[Counter[str], bool]:
        """Returns for how many cycles in a row each bundle has been too large, and whether any was split."""
        cycles, has_split = Counter[str](), False
        may_split = self._live.current.auto_split and len(loads) > 1 and not self._joining.pulsar
        for broker, load in loads.items() if may_split else ():
            for each in load.bundles:
                if not (reason := why_split(each, self._live.current)):
                    continue
                cycles[each.bundle] = before[each.bundle] + 1
                boundaries = await self._ownership.boundaries(Bundle.parse(each.bundle).namespace, fresh=True)
                has_room = len(boundaries.values) <= self._live.current.split_max_bundles
                if has_room and cycles[each.bundle] > self._live.current.split_hits:
                    log.info("splitting %s: %s", each.bundle, reason)
                    await self._broker_rpc.to(broker, SPLIT, each.bundle)
                    del cycles[each.bundle]
                    has_split = True
        return cycles, has_split

    async def _loads(self) -> dict[BrokerInfo, BrokerLoad]:
        async def ask(broker: BrokerInfo) -> BrokerLoad:
            try:
                return await self._broker_rpc.to(broker, LOAD, None)
            except TurnoutError:
                return BrokerLoad(broker.ref.id, None, [])

        brokers = [broker for broker in await self._membership.live() if broker.takes_bundles]
        return dict(zip(brokers, await asyncio.gather(*map(ask, brokers)), strict=True))
