"""What an operator can ask of the switch. A request has changed the phase by the time it returns."""

from contextlib import nullcontext, suppress
from typing import Final

from turnout.broker.gate import Broker
from turnout.broker.references import all_references
from turnout.cluster.deletion_rule import queue_path
from turnout.cluster.storage_registry import cluster_path
from turnout.metadata import store as metadata
from turnout.model.errors import Conflict, StorageError, TurnoutError
from turnout.model.tasks import for_each, wait_at_most
from turnout.moves.owner_calls import BrokerRpc
from turnout.moves.switch.activation import StorageActivation
from turnout.moves.switch.census import StorageUsage
from turnout.moves.switch.follower import RELEASE_STORAGE
from turnout.moves.switch.precheck import probe_from_every_broker
from turnout.moves.switch.record import AT_REST, SwitchOperation, SwitchPhase
from turnout.moves.switch.repair import repair_again
from turnout.moves.switch.skipping import skip
from turnout.moves.switch.turns import ConcurrentChange, SwitchDriver, busy
from turnout.protocol.names import TopicName
from turnout.runtime import environment

_CLEANUP_WAIT_S: Final = 60.0
_LAST_DELETIONS_S: Final = 45.0


class SwitchService:
    def __init__(self, broker: Broker, calls: BrokerRpc) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._registry = broker.cluster.storage
        self._calls = calls
        self.driver = SwitchDriver(broker.cluster.store)
        self.activation = StorageActivation(broker, calls, self.driver)
        self.census = StorageUsage(broker)

    async def evacuate(self, source: str, max_bytes_per_second: int | None) -> None:
        await self._registry.get(source)
        active = (await self._registry.epoch()).storage.active
        if source == active:
            raise Conflict(f"cannot evacuate {source!r}: it is the active cluster. Switch to another first")
        standing = await self.driver.at_rest_for(SwitchPhase.BUILD, f"evacuate {source!r}")
        if standing.record.phase is SwitchPhase.IDLE and not (await self._registry.get(source)).deprecated:
            raise Conflict(f"cannot evacuate {source!r}: there has been no switch")
        needs_spark = any(each.copies.live.cluster == source for each in await all_references(self._broker))
        if problems := await probe_from_every_broker(self._broker, self._calls, active, needs_spark=needs_spark):
            raise Conflict(f"cannot evacuate {source!r} to {active!r}: {'; '.join(problems)}")
        changes = {
            "operation": SwitchOperation.EVACUATION,
            "source": source,
            "target": active,
            "max_bytes_per_second": max_bytes_per_second,
        }
        replaced = standing.record.replaced | {source}
        await self.driver.request(standing, standing.record.restarted(SwitchPhase.BUILD, replaced=replaced, **changes))

    async def retry(self) -> None:
        standing = await self.driver.at_rest_for(SwitchPhase.BUILD, "retry")
        record, has_failed_reads = standing.record, await repair_again(self._cluster.store)
        if not (record.failed or has_failed_reads):
            raise Conflict("cannot retry: no ledger has failed")
        with (
            suppress(ConcurrentChange) if has_failed_reads else nullcontext()
        ):  # The leader may have begun a repair just now.
            after = record.restarted(SwitchPhase.BUILD, repairs_only=record.repairs_only or not record.failed)
            await self.driver.request(standing, after)

    async def cancel(self) -> None:
        """In BUILD, the copies that are verified by now are still promoted. In PROMOTE, no more are."""
        standing = await self.driver.read()
        phase = standing.record.phase
        if standing.record.operation is not SwitchOperation.EVACUATION or phase not in (
            SwitchPhase.BUILD,
            SwitchPhase.PROMOTE,
        ):
            raise Conflict("cannot cancel: no evacuation is copying. A switch is undone with rollback")
        after = standing.record.to(SwitchPhase.PROMOTE, cancelled=True, drops_copies=phase is SwitchPhase.PROMOTE)
        await self.driver.request(standing, after)

    async def clean_up(self, *, force: bool) -> None:
        """Waits a while for the end of it, so that `unregister` can follow at once."""
        standing = await self.driver.read()
        if standing.record.phase is SwitchPhase.DONE and any(
            it.copies.retired for it in await all_references(self._broker)
        ):
            # A carried topic has come back with its old copies since the last cleanup. This opens a window for them.
            await self.driver.request(standing, standing.record.restarted(SwitchPhase.BUILD, repairs_only=True))
        await wait_at_most(_CLEANUP_WAIT_S, self._wait_for_repair())
        standing = await self.driver.read()
        record = standing.record
        if record.phase in (SwitchPhase.ROLLBACK_WINDOW, SwitchPhase.DONE_WITH_FAILURES):
            if not force and (left_s := (record.window_ends_ms or 0) / 1000 - environment.time()) > 0:
                raise Conflict(
                    f"cannot clean up: the rollback window is open for {left_s / 3600:.1f} more hours. "
                    "Add --force to end it now"
                )
            with suppress(metadata.VersionConflict):  # The leader may have seen the window end too.
                await self.driver.advance(standing, record.to(SwitchPhase.CLEANUP))
            standing = await self.driver.read()
            if standing.record.run != record.run or standing.record.phase is SwitchPhase.ROLLBACK_WINDOW:
                raise Conflict("cannot clean up: a rollback or another request came first. See status")
        if standing.record.phase is SwitchPhase.CLEANUP:
            await wait_at_most(_CLEANUP_WAIT_S, self.driver.wait_until_changed(standing))
        elif standing.record.phase not in AT_REST:
            raise busy("clean up", standing.record)

    async def unregister(self, name: str) -> None:
        await self._registry.get(name)
        standing, epoch = await self.driver.read(), await self._registry.epoch()
        refused = f"cannot unregister {name!r}"
        if name == epoch.storage.active:
            raise Conflict(f"{refused}: it is the active cluster")
        if standing.record.phase not in AT_REST:
            raise busy(f"unregister {name!r}", standing.record)
        no_arrival = await self._registry.no_arrival()
        references = await all_references(self._broker, frozen=True)
        if any(each.is_frozen and each.copies.live.cluster == name for each in references):
            raise Conflict(f"{refused}: another cluster still reads carried topics from it. See `migrations list`")
        if any(each.is_frozen and copy.cluster == name for each in references for copy in each.copies.retired):
            raise Conflict(f"{refused}: it keeps old copies of carried topics until their migration is DONE")
        if held := sum(each.copies.live.cluster == name for each in references):
            raise Conflict(f"{refused}: it holds the only copy of {held} ledgers. Run evacuate, or skip what is lost")
        retired = (copy.cluster for each in references for copy in each.copies.retired)
        if name == standing.record.previous or name in retired:
            raise Conflict(f"{refused}: it is kept for a rollback. Run cleanup first")
        with suppress(StorageError):  # If it is gone for good, so is whatever was to be deleted from it.
            await wait_at_most(_LAST_DELETIONS_S, self._cluster.deletions.delete_pending())
        store = self._cluster.store
        doomed = [copy for copy in await self._cluster.deletions.pending() if copy.cluster == name]
        try:
            await for_each(
                doomed, lambda copy: store.commit(standing.unchanged, no_arrival, metadata.Delete(queue_path(copy)))
            )
            await store.commit(standing.unchanged, epoch.unchanged, no_arrival, metadata.Delete(cluster_path(name)))
        except metadata.VersionConflict:
            raise Conflict(f"{refused}: another request, or a carried topic, came first. See status") from None
        with suppress(TurnoutError):  # A broker that misses this lets go of it within seconds.
            await for_each(
                await self._broker.membership.live(), lambda peer: self._calls.to(peer, RELEASE_STORAGE, None)
            )

    async def _wait_for_repair(self) -> None:
        """The leader began it unasked, so it is no reason to refuse."""
        while (standing := await self.driver.read()).record.repairs_only and standing.record.phase in (
            SwitchPhase.BUILD,
            SwitchPhase.PROMOTE,
        ):
            await self.driver.wait_until_changed(standing)

    async def skip(self, topic: TopicName, ledger_id: int) -> None:
        await skip(self._broker, self._calls, self.driver, topic, ledger_id)
