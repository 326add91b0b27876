"""What an operator can ask of the switch. A request has changed the phase by the time it returns."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Final

import msgspec

from turnout.broker.gate import Broker
from turnout.broker.references import all_references
from turnout.cluster import paths
from turnout.cluster.deletions import doomed_path
from turnout.cluster.storage_registry import cluster_path
from turnout.metadata import store as metadata
from turnout.model import records
from turnout.model.addresses import LedgerKind
from turnout.model.errors import Conflict, StorageError, TurnoutError
from turnout.model.tasks import for_each
from turnout.moves.driver import Driver, Standing
from turnout.moves.owner_calls import OwnerCalls
from turnout.moves.switch.follower import RELEASE_STORAGE, Probe
from turnout.moves.switch.precheck import Ids, compare_ids, probe_from_every_broker
from turnout.moves.switch.record import AT_REST, NEXT, Operation, Phase, SwitchRecord
from turnout.moves.switch.reserved_ids import ReservedIds

_ID_HEADROOM: Final = 10_000
"""For the ledgers that are created between reading the old generator and leaving it."""
_CLEANUP_WAIT_S: Final = 60.0


class Switch:
    def __init__(self, broker: Broker, calls: OwnerCalls) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._registry = broker.cluster.storage
        self._calls = calls
        self.driver = Driver(broker.cluster.store, paths.SWITCH, SwitchRecord(), NEXT)

    async def precheck(self, target: str) -> tuple[list[str], Ids | None]:
        """Returns what stands in the way besides ids, and the ids if both clusters answer."""
        await self._registry.get(target)
        active = (await self._registry.epoch()).storage.active
        if target == active:
            return ["it is the active cluster already"], None
        references = await all_references(self._broker)
        has_schemas = any(each.kind is LedgerKind.SCHEMA and each.copies.live.cluster == active for each in references)
        problems = await probe_from_every_broker(self._broker, self._calls, Probe(target, has_schemas))
        try:
            return problems, await compare_ids(self._broker, active, target)
        except StorageError as error:
            return problems or [str(error)], None

    async def start(self, target: str, *, advance_ids: bool, remap_ids: bool) -> None:
        standing = await self._standing_for(Phase.SWITCH_TRIGGERED, f"switch to {target!r}")
        problems, ids = await self.precheck(target)
        if ids and ids.problem and not (advance_ids or remap_ids or self._cluster.settings.skip_id_precheck):
            problems.append(ids.problem)
        if problems or not ids:
            raise Conflict(f"cannot switch to {target!r}: {'; '.join(problems)}")
        if advance_ids and ids.problem:
            storage = await self._registry.router.get(target)
            skipped = await storage.advance_ids(ids.above_all_shown + _ID_HEADROOM)
            await ReservedIds.add(self._cluster.store, storage.identity, skipped)
        await self._activate(standing, target, Phase.SWITCH_TRIGGERED, Operation.SWITCH, ids)

    async def roll_back(self) -> None:
        standing = await self.driver.read()
        if not (target := standing.record.previous) or not self.driver.allows(standing, Phase.ROLLBACK):
            raise Conflict("cannot roll back: no switch is under way or in its rollback window. Use switch instead")
        problems, ids = await self.precheck(target)
        if problems or not ids:
            raise Conflict(f"cannot roll back to {target!r}: {'; '.join(problems)}")
        standing = await self.driver.read()  # The run that is being undone may have moved on during the precheck.
        if standing.record.previous != target or not self.driver.allows(standing, Phase.ROLLBACK):
            raise Conflict("cannot roll back: cleanup or another request came first. See status")
        await self._activate(standing, target, Phase.ROLLBACK, Operation.ROLLBACK, ids)

    async def evacuate(self, source: str, max_bytes_per_second: int | None) -> None:
        await self._registry.get(source)
        active = (await self._registry.epoch()).storage.active
        if source == active:
            raise Conflict(f"cannot evacuate {source!r}: it is the active cluster. Switch to another first")
        standing = await self._standing_for(Phase.BUILD, f"evacuate {source!r}")
        needs_spark = any(each.copies.live.cluster == source for each in await all_references(self._broker))
        if problems := await probe_from_every_broker(self._broker, self._calls, Probe(active, needs_spark)):
            raise Conflict(f"cannot evacuate {source!r} to {active!r}: {'; '.join(problems)}")
        changes = {"operation": Operation.EVACUATION, "source": source, "max_bytes_per_second": max_bytes_per_second}
        replaced = standing.record.replaced | {source}
        await self._advance(standing, standing.record.restarted(Phase.BUILD, replaced=replaced, **changes))

    async def retry(self) -> None:
        standing = await self._standing_for(Phase.BUILD, "retry")
        if not standing.record.failed:
            raise Conflict("cannot retry: no ledger has failed")
        await self._advance(standing, standing.record.restarted(Phase.BUILD))

    async def cancel(self) -> None:
        """In BUILD, the copies that are verified by now are still promoted. In PROMOTE, no more are."""
        standing = await self.driver.read()
        phase = standing.record.phase
        if standing.record.operation is not Operation.EVACUATION or phase not in (Phase.BUILD, Phase.PROMOTE):
            raise Conflict("cannot cancel: no evacuation is copying. A switch is undone with rollback")
        after = standing.record.to(Phase.PROMOTE, cancelled=True, drops_copies=phase is Phase.PROMOTE)
        await self._advance(standing, after)

    async def clean_up(self, *, force: bool) -> None:
        """Waits a while for the end of it, so that `unregister` can follow at once."""
        standing = await self.driver.read()
        record = standing.record
        if record.phase in (Phase.ROLLBACK_WINDOW, Phase.DONE_WITH_FAILURES):
            if not force and (left_s := (record.window_ends_ms or 0) / 1000 - time.time()) > 0:
                raise Conflict(
                    f"cannot clean up: the rollback window is open for {left_s / 3600:.1f} more hours. "
                    "Add --force to end it now"
                )
            with suppress(metadata.VersionConflict):  # The leader may have seen the window end too.
                await self.driver.advance(standing, record.to(Phase.CLEANUP))
            standing = await self.driver.read()
        if standing.record.phase is Phase.CLEANUP:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.driver.wait_until_changed(standing), _CLEANUP_WAIT_S)
        elif standing.record.phase not in AT_REST:
            raise _busy("clean up", standing.record)

    async def unregister(self, name: str) -> None:
        await self._registry.get(name)
        standing, epoch = await self.driver.read(), await self._registry.epoch()
        refused = f"cannot unregister {name!r}"
        if name == epoch.storage.active:
            raise Conflict(f"{refused}: it is the active cluster")
        if standing.record.phase not in AT_REST:
            raise _busy(f"unregister {name!r}", standing.record)
        references = await all_references(self._broker)
        if held := sum(each.copies.live.cluster == name for each in references):
            raise Conflict(f"{refused}: it holds the only copy of {held} ledgers. Run evacuate first")
        retired = (copy.cluster for each in references for copy in each.copies.retired)
        if name == standing.record.previous or name in retired:
            raise Conflict(f"{refused}: it is kept for a rollback. Run cleanup first")
        with suppress(StorageError):  # If it is gone for good, so is whatever was to be deleted from it.
            await self._cluster.deletions.delete_pending()
        store = self._cluster.store
        doomed = [copy for copy in await self._cluster.deletions.pending() if copy.cluster == name]
        await for_each(doomed, lambda copy: store.commit(standing.unchanged, metadata.Delete(doomed_path(copy))))
        try:
            await store.commit(standing.unchanged, epoch.unchanged, metadata.Delete(cluster_path(name)))
        except metadata.VersionConflict:
            raise Conflict(f"{refused}: another request came first. See status") from None
        with suppress(TurnoutError):  # A broker that misses this lets go of it within seconds.
            await for_each(
                await self._broker.membership.live(), lambda peer: self._calls.to(peer, RELEASE_STORAGE, None)
            )

    async def _standing_for(self, phase: Phase, action: str) -> Standing[SwitchRecord]:
        standing = await self.driver.read()
        if standing.record.phase not in AT_REST:
            raise _busy(action, standing.record)
        if not self.driver.allows(standing, phase):
            raise Conflict(f"cannot {action}: there has been no switch")
        return standing

    async def _activate(
        self, standing: Standing[SwitchRecord], target: str, phase: Phase, operation: Operation, ids: Ids
    ) -> None:
        """The commit of a switch: the active cluster and the phase change together."""
        await self._cluster.ledgers.visible_ids.advance(ids.above_all_shown)
        epoch = await self._registry.epoch()
        source = epoch.storage.active
        after = msgspec.structs.replace(epoch.storage, active=target, epoch=epoch.storage.epoch + 1)
        record = standing.record.restarted(
            phase, operation=operation, source=source, target=target, previous=source, max_bytes_per_second=None
        ).to(phase, replaced=standing.record.replaced | {source})
        flip = metadata.Put(paths.ACTIVE_STORAGE, records.encode(after), epoch.unchanged.expect)
        await self._advance(standing, record, [flip, await self._registry.reinstatement(target)])

    async def _advance(
        self, standing: Standing[SwitchRecord], to: SwitchRecord, also: Sequence[metadata.Operation] = ()
    ) -> None:
        try:
            await self.driver.advance(standing, to, also)
        except metadata.VersionConflict:
            raise Conflict(
                "the phase changed while this request was being checked. See status, and ask again"
            ) from None


def _busy(action: str, record: SwitchRecord) -> Conflict:
    return Conflict(f"cannot {action}: the {record.operation} to {record.target!r} is in {record.phase}. Wait for it")
