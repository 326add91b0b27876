"""The requests that change the active storage cluster: a switch, a forced one, and a rollback."""

from contextlib import suppress
from typing import Final

import msgspec

from turnout.broker.gate import Broker
from turnout.broker.references import all_references
from turnout.cluster import paths
from turnout.cluster.storage_registry import Epoch
from turnout.metadata.store import Put
from turnout.model import records
from turnout.model.errors import Conflict, StorageError
from turnout.moves.driver import RecordState
from turnout.moves.owner_calls import BrokerRpc
from turnout.moves.switch.precheck import (
    LedgerIdComparison,
    above_listed_ids,
    compare_ids,
    next_id_on,
    probe_from_every_broker,
)
from turnout.moves.switch.record import SwitchOperation, SwitchPhase, SwitchRecord
from turnout.moves.switch.reserved_ids import ReservedIds
from turnout.moves.switch.turns import ConcurrentChange, SwitchDriver

_ID_HEADROOM: Final = 10_000
"""For the ledgers that are created between reading the old generator and leaving it."""


class StorageActivation:
    def __init__(self, broker: Broker, calls: BrokerRpc, driver: SwitchDriver) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._registry = broker.cluster.storage
        self._calls = calls
        self._driver = driver

    async def precheck(
        self, target: str, operation: SwitchOperation = SwitchOperation.SWITCH
    ) -> tuple[list[str], LedgerIdComparison | None]:
        """Returns what stands in the way besides ids, and the ids if both clusters answer."""
        await self._registry.get(target)
        active = (await self._registry.epoch()).storage.active
        if target == active:
            return ["it is the active cluster already"], None
        planned = SwitchRecord(operation=operation, source=active, target=target)
        needs_spark = any(map(planned.copies, await all_references(self._broker)))
        problems = await probe_from_every_broker(self._broker, self._calls, target, needs_spark=needs_spark)
        try:
            return problems, await compare_ids(self._broker, active, target)
        except StorageError as error:
            return problems or [str(error)], None

    async def switch(self, target: str, *, advance_ids: bool, remap_ids: bool) -> None:
        standing = await self._driver.at_rest_for(SwitchPhase.SWITCH_TRIGGERED, f"switch to {target!r}")
        problems, ids = await self.precheck(target)
        if ids and ids.problem and not (advance_ids or remap_ids or self._cluster.settings.skip_id_precheck):
            problems.append(ids.problem)
        if problems or not ids:
            raise Conflict(f"cannot switch to {target!r}: {'; '.join(problems)}")
        await self._make_room(target, ids, advance_ids)
        await self._commit(standing, await self._registry.epoch(), target, SwitchOperation.SWITCH)

    async def force(self, target: str, *, advance_ids: bool) -> None:
        """Asks nothing of any other storage cluster, and overtakes whatever is under way.

        The target may be active already: storage can die in the middle of an ordinary switch, or after it.
        """
        await self._registry.get(target)
        refused = f"cannot switch to {target!r}"
        problems = await probe_from_every_broker(self._broker, self._calls, target, needs_spark=False, is_forced=True)
        if problems:
            raise Conflict(f"{refused}: {'; '.join(problems)}")
        if advance_ids:
            shown = max(await above_listed_ids(self._broker), await self._cluster.ledgers.visible_ids.peek())
            await self._make_room(
                target, LedgerIdComparison(await next_id_on(self._broker, target), shown), advance_ids
            )
        while True:
            standing, epoch = await self._driver.read(), await self._registry.epoch()
            others = frozenset(each.name for each in await self._registry.clusters()) - {target}
            if target == epoch.storage.active and not others & {standing.record.source, standing.record.previous}:
                raise Conflict(f"{refused}: it is the active cluster already, and no switch has left another")
            with suppress(ConcurrentChange):
                await self._commit(standing, epoch, target, SwitchOperation.SWITCH, left=others)
                return

    async def roll_back(self) -> None:
        standing = await self._driver.read()
        if not (target := standing.record.previous) or not self._driver.allows(standing, SwitchPhase.ROLLBACK):
            raise Conflict("cannot roll back: no switch is under way or in its rollback window. Use switch instead")
        problems, ids = await self.precheck(target, SwitchOperation.ROLLBACK)
        if problems or not ids:
            raise Conflict(f"cannot roll back to {target!r}: {'; '.join(problems)}")
        await self._make_room(target, ids, advance_ids=False)
        while True:  # The run that is being undone goes on meanwhile.
            standing, epoch = await self._driver.read(), await self._registry.epoch()
            if standing.record.previous != target or not self._driver.allows(standing, SwitchPhase.ROLLBACK):
                raise Conflict("cannot roll back: cleanup or another request came first. See status")
            with suppress(ConcurrentChange):
                await self._commit(standing, epoch, target, SwitchOperation.ROLLBACK)
                return

    async def _make_room(self, target: str, ids: LedgerIdComparison, advance_ids: bool) -> None:
        if advance_ids and ids.problem:
            storage = await self._registry.router.get(target)
            skipped = await storage.advance_ids(ids.above_all_shown + _ID_HEADROOM)
            await ReservedIds.add(self._cluster.store, storage.identity, skipped)
        await self._cluster.ledgers.visible_ids.advance(ids.above_all_shown)

    async def _commit(
        self,
        standing: RecordState[SwitchRecord],
        epoch: Epoch,
        target: str,
        operation: SwitchOperation,
        left: frozenset[str] = frozenset(),
    ) -> None:
        """The active cluster and the phase change together."""
        before, now = standing.record, epoch.storage
        if target == now.active:
            source, previous = (before.previous if before.source == target else before.source) or "", before.previous
        else:
            source = previous = now.active
        after = msgspec.structs.replace(now, active=target, epoch=now.epoch + 1, left=(now.left | left) - {target})
        record = before.restarted(
            SwitchPhase.ROLLBACK if operation is SwitchOperation.ROLLBACK else SwitchPhase.SWITCH_TRIGGERED,
            operation=operation,
            source=source,
            target=target,
            previous=previous,
            replaced=before.replaced | {source},
            forced=bool(left),
            max_bytes_per_second=None,
        )
        flip = Put(paths.ACTIVE_STORAGE, records.encode(after), epoch.unchanged.expect)
        await self._driver.request(standing, record, [flip, await self._registry.reinstatement(target)])
