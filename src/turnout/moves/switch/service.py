"""What an operator can ask of the storage switch. A request has changed the phase by the time it returns."""

import logging
import math
from contextlib import nullcontext, suppress
from typing import Final

from msgspec.structs import replace

from turnout.broker.broker import Broker
from turnout.broker.ledger_references import all_references
from turnout.broker.rpc import BrokerRpc
from turnout.cluster import paths
from turnout.cluster.ledgers import deletion_holds
from turnout.cluster.ledgers.deletion_rule import queue_path
from turnout.cluster.ledgers.storage_registry import ActiveStorage, cluster_path
from turnout.errors import Conflict, NotFound, StorageError, TurnoutError
from turnout.log.references import log_references
from turnout.metadata.store import Delete, Put, VersionConflict, Versioned
from turnout.model import json_records
from turnout.model.archives import ArchiveKind
from turnout.model.ledger_address import LedgerAddress, LedgerKind, LedgerReference
from turnout.moves.switch.participant import RELEASE_STORAGE, SET_LEDGER_END, SetLedgerEnd
from turnout.moves.switch.pending_copies import CopyList, ReservedIds
from turnout.moves.switch.precheck import (
    LedgerIdComparison,
    above_listed_ids,
    compare_ids,
    next_id_on,
    probe_from_every_broker,
)
from turnout.moves.switch.repair import repair_again
from turnout.moves.switch.state import (
    AT_REST,
    COPYING,
    ConcurrentChange,
    SwitchDriver,
    SwitchOperation,
    SwitchPhase,
    SwitchRecord,
    busy,
    name_of,
)
from turnout.moves.switch.status import StorageUsage
from turnout.plurals import counted
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import for_each, wait_at_most

log = logging.getLogger(__name__)

_CLEANUP_WAIT_S: Final = 60.0
_LAST_DELETIONS_S: Final = 45.0
_SKIPPABLE: Final = (LedgerKind.DATA, LedgerKind.SCHEMA)
"""A compacted ledger is given up by deleting the subscription `__compaction`."""
_ID_HEADROOM: Final = 10_000
"""For the ledgers that are created between reading the old generator and leaving it."""


def _time_left(left_s: float) -> str:
    return f"{left_s / 3600:.1f} more hours" if left_s >= 3600 else counted(math.ceil(left_s / 60), "more minute")


def _holds_only_sealed(kind: ArchiveKind) -> str:
    return f"this {kind.noun} holds only sealed ledgers, and so can never be the active storage"


class StorageActivation:
    """The requests that change the active storage cluster: a switch, a forced switch and a rollback.

    The active cluster, its epoch and the switch's phase change in one commit, which fails if either record has changed
    since it was read. Unless the switch is forced, the ids that clients see are first made to continue above all that
    the old cluster has issued.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc, driver: SwitchDriver) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._registry = broker.cluster.storage
        self._broker_rpc = broker_rpc
        self._visible_ids = broker.cluster.ledgers.visible_ids
        self._driver = driver

    async def precheck(
        self, target: str, operation: SwitchOperation = SwitchOperation.SWITCH
    ) -> tuple[list[str], LedgerIdComparison | None]:
        """Returns what stands in the way besides ids, and the ids if both clusters answer."""
        if kind := (await self._registry.get(target)).kind:
            return [_holds_only_sealed(kind)], None
        active = await self._registry.active()
        if target == active:
            return ["it is the active storage already"], None
        planned = SwitchRecord(operation=operation, source=active, target=target)
        needs_spark = any(map(planned.copies, await all_references(self._broker)))
        problems = await probe_from_every_broker(self._broker, self._broker_rpc, target, needs_spark=needs_spark)
        try:
            return problems, await compare_ids(self._cluster, active, target)
        except StorageError as error:
            return problems or [str(error)], None

    async def switch(self, target: str, *, advance_ids: bool, remap_ids: bool) -> None:
        current = await self._driver.at_rest_for(SwitchPhase.SWITCH_TRIGGERED, f"switch to {target!r}")
        problems, ids = await self.precheck(target)
        if ids and ids.problem and not (advance_ids or remap_ids or self._cluster.settings.skip_id_precheck):
            problems.append(ids.problem)
        if problems or not ids:
            raise Conflict(f"cannot switch to {target!r}: {'; '.join(problems)}")
        await self._raise_ids(target, ids, advance_ids)
        await self._commit(current, await self._registry.epoch(), target, SwitchOperation.SWITCH)

    async def force(self, target: str, *, advance_ids: bool) -> None:
        """Asks nothing of any other storage cluster, and overtakes whatever is under way.

        The target may be active already: storage can die in the middle of an ordinary switch, or after it.
        """
        refused = f"cannot switch to {target!r}"
        if kind := (await self._registry.get(target)).kind:
            raise Conflict(f"{refused}: {_holds_only_sealed(kind)}")
        problems = await probe_from_every_broker(
            self._broker, self._broker_rpc, target, needs_spark=False, is_forced=True
        )
        if problems:
            raise Conflict(f"{refused}: {'; '.join(problems)}")
        if advance_ids:
            shown = max(await above_listed_ids(self._broker), await self._visible_ids.peek())
            ids = LedgerIdComparison(await next_id_on(self._registry.router, target), shown)
            await self._raise_ids(target, ids, advance_ids)
        while True:
            current, epoch = await self._driver.read(), await self._registry.epoch()
            others = frozenset(each.name for each in await self._registry.clusters() if not each.kind) - {target}
            if target == epoch.value.active and not others & {current.value.source, current.value.previous}:
                raise Conflict(
                    f"{refused}: it is the active storage already, and there is no earlier storage cluster to give up "
                    "on"
                )
            with suppress(ConcurrentChange):
                await self._commit(current, epoch, target, SwitchOperation.SWITCH, abandoned=others)
                return

    async def roll_back(self) -> None:
        current = await self._driver.read()
        if not (target := current.value.previous) or not self._driver.allows(current, SwitchPhase.ROLLBACK):
            raise Conflict(
                "cannot roll back: no switch is under way or in its rollback window. To change the active storage, "
                "run `turnout admin bookie-clusters switch`"
            )
        problems, ids = await self.precheck(target, SwitchOperation.ROLLBACK)
        if problems or not ids:
            raise Conflict(f"cannot roll back to {target!r}: {'; '.join(problems)}")
        await self._raise_ids(target, ids, advance_ids=False)
        while True:  # The run that is being undone goes on meanwhile.
            current, epoch = await self._driver.read(), await self._registry.epoch()
            if current.value.previous != target or not self._driver.allows(current, SwitchPhase.ROLLBACK):
                raise Conflict(
                    "cannot roll back: cleanup or another request came first. See `turnout admin bookie-clusters "
                    "status`"
                )
            with suppress(ConcurrentChange):
                await self._commit(current, epoch, target, SwitchOperation.ROLLBACK)
                return

    async def _raise_ids(self, target: str, ids: LedgerIdComparison, advance_ids: bool) -> None:
        if advance_ids and ids.problem:
            storage = await self._registry.router.get(target)
            skipped = await storage.advance_ids(ids.above_all_shown + _ID_HEADROOM)
            await ReservedIds.add(self._cluster.store, storage.identity, skipped)
        await self._visible_ids.advance(ids.above_all_shown)

    async def _commit(
        self,
        current: Versioned[SwitchRecord],
        epoch: Versioned[ActiveStorage],
        target: str,
        operation: SwitchOperation,
        abandoned: frozenset[str] = frozenset(),
    ) -> None:
        """The active cluster and the phase change together."""
        before, now = current.value, epoch.value
        if target == now.active:
            source, previous = (before.previous if before.source == target else before.source) or "", before.previous
        else:
            source = previous = now.active
        after = replace(now, active=target, epoch=now.epoch + 1, abandoned=(now.abandoned | abandoned) - {target})
        record = before.restarted(
            SwitchPhase.ROLLBACK if operation is SwitchOperation.ROLLBACK else SwitchPhase.SWITCH_TRIGGERED,
            operation=operation,
            source=source,
            target=target,
            previous=previous,
            replaced=before.replaced | {source},
            forced=bool(abandoned),
            max_bytes_per_second=None,
        )
        flip = Put(paths.ACTIVE_STORAGE, json_records.encode(after), epoch.version)
        await self._driver.request(current, record, [flip, await self._registry.reinstatement(target)])


class SwitchService:
    """The other requests: evacuate, retry, cancel, cleanup, unregister and skip.

    Any broker takes them. A request writes the switch's record by compare-and-set, and the leader does the work that
    follows.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._registry = broker.cluster.storage
        self._broker_rpc = broker_rpc
        self.driver = SwitchDriver(broker.cluster.store)
        self.activation = StorageActivation(broker, broker_rpc, self.driver)
        self.usage = StorageUsage(broker)

    async def evacuate(self, source: str, max_bytes_per_second: int | None) -> None:
        """An archive is deprecated at once, or offloading would bring its ledgers back."""
        registered = await self._registry.get(source)
        active = await self._registry.active()
        if source == active:
            raise Conflict(f"cannot evacuate {source!r}: it is the active storage. Switch to other storage first")
        current = await self.driver.at_rest_for(SwitchPhase.BUILD, f"evacuate {source!r}")
        if current.value.phase is SwitchPhase.IDLE and not (registered.deprecated or registered.kind):
            raise Conflict(f"cannot evacuate {source!r}: there has been no switch away from it")
        needs_spark = any(each.copies.live.cluster == source for each in await all_references(self._broker))
        if problems := await probe_from_every_broker(self._broker, self._broker_rpc, active, needs_spark=needs_spark):
            raise Conflict(f"cannot evacuate {source!r} to {active!r}: {'; '.join(problems)}")
        evacuation = current.value.evacuating(source, active, max_bytes_per_second=max_bytes_per_second)
        await self.driver.request(
            current, evacuation, [await self._registry.deprecation(source)] if registered.kind else []
        )

    async def retry(self) -> None:
        current = await self.driver.at_rest_for(SwitchPhase.BUILD, "retry")
        record, has_failed_reads = current.value, await repair_again(self._cluster.store)
        if not (record.failed or has_failed_reads):
            raise Conflict("cannot retry: no ledger has failed")
        # The leader may have begun a repair just now.
        with suppress(ConcurrentChange) if has_failed_reads else nullcontext():
            after = record.restarted(SwitchPhase.BUILD, repairs_only=record.repairs_only or not record.failed)
            await self.driver.request(current, after)

    async def cancel(self) -> None:
        """In BUILD, the copies that are verified by now are still promoted. In PROMOTE, no more are."""
        current = await self.driver.read()
        phase = current.value.phase
        if current.value.operation is not SwitchOperation.EVACUATION or phase not in COPYING:
            raise Conflict(
                "cannot cancel: no evacuation is copying. To undo a switch, run `turnout admin bookie-clusters "
                "rollback`"
            )
        after = current.value.to(SwitchPhase.PROMOTE, cancelled=True, drops_copies=phase is SwitchPhase.PROMOTE)
        await self.driver.request(current, after)

    async def clean_up(self, *, force: bool) -> None:
        """Waits a while for the end of it, so that `unregister` can follow at once."""
        current, active = await self.driver.read(), await self._registry.active()
        retired = [each.copies for each in await all_references(self._broker) if each.copies.retired]
        lagging = sum(each.awaits_lag(active) for each in retired)
        has_no_window = current.value.phase in (SwitchPhase.IDLE, SwitchPhase.DONE)
        if has_no_window and len(retired) > lagging:
            # These have come since the last cleanup, as with a carried topic that is back. This opens a window for
            # them.
            first = current.value.evacuating(active, active) if not current.value.target else current.value
            await self.driver.request(current, first.restarted(SwitchPhase.BUILD, repairs_only=True))
        elif has_no_window and lagging and not force:
            raise Conflict(
                f"cannot clean up: the old copies of {counted(lagging, 'offloaded ledger')} are kept until their "
                "deletion lag has passed. Add --force to end it now"
            )
        await wait_at_most(_CLEANUP_WAIT_S, self._wait_for_repair())
        current = await self.driver.read()
        record = current.value
        if record.phase in (SwitchPhase.ROLLBACK_WINDOW, SwitchPhase.DONE_WITH_FAILURES):
            if not force and (left_s := (record.window_ends_ms or 0) / 1000 - clock.time()) > 0:
                raise Conflict(
                    f"cannot clean up: the rollback window is open for {_time_left(left_s)}. Add --force to end it now"
                )
            with suppress(VersionConflict):  # The leader may have seen the window end too.
                await self.driver.advance(current, record.to(SwitchPhase.CLEANUP))
            current = await self.driver.read()
            if current.value.run != record.run or current.value.phase is SwitchPhase.ROLLBACK_WINDOW:
                raise Conflict(
                    "cannot clean up: a rollback or another request came first. See `turnout admin bookie-clusters "
                    "status`"
                )
        if current.value.phase is SwitchPhase.CLEANUP:
            await wait_at_most(_CLEANUP_WAIT_S, self.driver.wait_until_changed(current))
        elif current.value.phase not in AT_REST:
            raise busy("clean up", current.value)
        if force and lagging:
            await wait_at_most(_CLEANUP_WAIT_S, self._end_deletion_lags(active))

    async def unregister(self, name: str) -> None:
        await self._registry.get(name)
        current, epoch = await self.driver.read(), await self._registry.epoch()
        refused = f"cannot unregister {name!r}"
        if name == epoch.value.active:
            raise Conflict(f"{refused}: it is the active storage. Switch to other storage first")
        if current.value.phase not in AT_REST:
            raise busy(f"unregister {name!r}", current.value)
        no_arrival = await self._registry.no_arrival()
        pending = await CopyList(self._cluster.ledger_services, current.unchanged).read()  # Before any is promoted.
        if any(each.copy.target.cluster == name for each in pending.values()):
            raise Conflict(
                f"{refused}: ledgers are being offloaded to it. Run `turnout admin bookie-clusters evacuate --source "
                f"{name}`, which also stops the offloading"
            )
        references = await all_references(self._broker, frozen=True)
        if any(each.is_frozen and each.copies.live.cluster == name for each in references):
            raise Conflict(
                f"{refused}: another cluster still reads carried topics from it. See `turnout admin migrations list`"
            )
        if any(each.is_frozen and copy.cluster == name for each in references for copy in each.copies.retired):
            raise Conflict(f"{refused}: it keeps old copies of carried topics until their migration is DONE")
        if held := sum(each.copies.live.cluster == name for each in references):
            raise Conflict(
                f"{refused}: it holds the only copy of {counted(held, 'ledger')}. Run `turnout admin bookie-clusters "
                f"evacuate --source {name}` first. If a ledger is lost, give it up with `turnout admin "
                "bookie-clusters skip`"
            )
        retired = (copy.cluster for each in references for copy in each.copies.retired)
        if name == current.value.previous or name in retired:
            raise Conflict(
                f"{refused}: it is kept for a rollback. Wait until the rollback window ends, or end it now with "
                "`turnout admin bookie-clusters cleanup --force`"
            )
        with suppress(StorageError):  # If it is gone for good, so is whatever was to be deleted from it.
            await wait_at_most(_LAST_DELETIONS_S, self._cluster.deletions.delete_pending(only_on=name))
        store, guards = self._cluster.store, (current.unchanged, no_arrival)
        queued = [copy for copy in await self._cluster.deletions.pending() if copy.cluster == name]
        if queued and (holds := await deletion_holds.in_force(store)):
            raise Conflict(f"{refused}: backup {min(holds)} is running, and may still copy from it. Wait for it")
        try:
            await for_each(queued, lambda copy: store.commit(*guards, Delete(queue_path(copy))))
            await store.commit(current.unchanged, epoch.unchanged, no_arrival, Delete(cluster_path(name)))
        except VersionConflict:
            raise Conflict(
                f"{refused}: another request, an offload or an arriving topic came first. See `turnout admin "
                "bookie-clusters status`"
            ) from None
        with suppress(TurnoutError):  # A broker that misses this lets go of it within seconds.
            brokers = await self._broker.membership.live()
            await for_each(brokers, lambda broker: self._broker_rpc.to(broker, RELEASE_STORAGE, None))

    async def skip(self, topic: TopicName, ledger_id: int) -> None:
        """Gives up, for good, a sealed ledger of which no copy can be read."""
        listed = [*await log_references(self._cluster, topic), *await self._broker.schemas.references(topic)]
        # With remapped ids, a data ledger and a schema's can show the same one.
        if not (named := [each for each in listed if each.ledger_id == ledger_id and each.kind in _SKIPPABLE]):
            raise NotFound(f"{topic} lists no ledger {ledger_id}. For a partitioned topic, name the partition")
        refused = f"cannot skip ledger {ledger_id} of {topic}"
        if not any(each.sealed for each in named):
            raise Conflict(
                f"{refused}: it is the topic's last ledger. If it cannot be written or recovered, move to other "
                "storage with `turnout admin bookie-clusters switch --force`"
            )
        lost = [each for each in named if each.sealed and not await self._is_readable(each)]
        if not lost:
            raise Conflict(
                f"{refused}: it can be read. To pass messages that are not wanted, use `topics reset-cursor`"
            )
        for reference in lost:
            if reference.kind is LedgerKind.SCHEMA:
                await self._broker.schemas.give_up(topic, reference.copies.live)
            else:
                await self._broker_rpc.to_owner(topic, SET_LEDGER_END, SetLedgerEnd(str(topic), ledger_id, 0, 0))
            log.warning("an operator has given up %s ledger %d of %s", reference.kind, ledger_id, topic)
            await self._remove_from_failures(reference)

    async def _end_deletion_lags(self, active: str) -> None:
        """The leader checks each copy in the archive first, which can take longer than the caller waits."""
        now_ms, retry = clock.time_ms(), Retry(0.1, 5)
        while (current := await self.driver.read()).value.lags_ended_ms < now_ms:
            with suppress(ConcurrentChange):
                await self.driver.request(current, replace(current.value, lags_ended_ms=now_ms))
        while any(
            each.copies.awaits_lag(active) and each.copies.offloaded_at_ms <= now_ms
            for each in await all_references(self._broker)
        ):
            await retry.wait()

    async def _wait_for_repair(self) -> None:
        """The leader began it unasked, so it is no reason to refuse."""
        while (current := await self.driver.read()).value.repairs_only and current.value.phase in COPYING:
            await self.driver.wait_until_changed(current)

    async def _is_readable(self, reference: LedgerReference) -> bool:
        async def reads_whole(copy: LedgerAddress) -> bool:
            try:
                storage = await self._registry.router.get(copy.cluster)
                found = await storage.recover(copy.stored_id)
                async for _ in storage.scan(copy.stored_id, found.entries if reference.is_gap else reference.entries):
                    pass
            except StorageError:
                return False
            return True

        return any([await reads_whole(copy) for copy in reference.copies.all])

    async def _remove_from_failures(self, reference: LedgerReference) -> None:
        """A run that is under way finds out for itself. Writing the record also has the leader look again."""
        while (record := (current := await self.driver.read()).value).phase in AT_REST - {SwitchPhase.IDLE}:
            failed = tuple(each for each in record.failed if name_of(each) != name_of(reference))
            count = record.failed_count - len(record.failed) + len(failed)
            phase = SwitchPhase.DONE if record.phase is SwitchPhase.DONE_WITH_FAILURES and not count else record.phase
            with suppress(ConcurrentChange):
                await self.driver.request(current, record.to(phase, failed=failed, failed_count=count))
                return
