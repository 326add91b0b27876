"""What blue's leader does in each phase of one migration."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import islice
from typing import Final

from msgspec.structs import replace

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc
from turnout.client.http import HttpRefused
from turnout.cluster import paths
from turnout.errors import Conflict, NotFound, TurnoutError, Unavailable
from turnout.log.migration.export_and_import import UnloadedLog
from turnout.metadata.store import Versioned
from turnout.model import json_records
from turnout.model.migration_types import LogMigrationState, MigrationMode, Scope
from turnout.moves.driver import Step
from turnout.moves.migration import inventory, other_region_records, provisioning, rpc
from turnout.moves.migration.new_topic_placement import NewTopicPlacement, redirect_to_target, undo_redirect
from turnout.moves.migration.rpc import ClusterRpc
from turnout.moves.migration.source.owner import ADVANCE_DRAIN, AdvanceDrain
from turnout.moves.migration.source.topic_mover import TopicMover, Waiting
from turnout.moves.migration.state import AT_REST, Migration, MigrationPhase, MigrationProgress, driver_of
from turnout.moves.migration.target import source_storage
from turnout.moves.migration.target.incoming_migrations import IncomingMigrations
from turnout.moves.step_failure import StepFailure
from turnout.plurals import counted
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import Tasks, for_each

log = logging.getLogger(__name__)

MAX_EXPLAINED: Final = 500
_TARGET_POLL_S: Final = 5.0


class MigrationCoordinator:
    """The steps of one migration, for as long as this broker leads.

    Each step finds what is left from the records of both clusters, and returns the next record for the driver to write.
    A topic that cannot move holds up the phase but not the other topics, and the progress record says what it waits
    for.
    """

    def __init__(
        self,
        broker: Broker,
        broker_rpc: BrokerRpc,
        cluster_rpc: ClusterRpc,
        new_topics: NewTopicPlacement,
        migration_id: str,
    ) -> None:
        self._new_topics = new_topics
        self._incoming = IncomingMigrations(broker.cluster.store)
        self._broker = broker
        self._cluster = broker.cluster
        self._registry = broker.cluster.topic_locations
        self._broker_rpc = broker_rpc
        self._cluster_rpc = cluster_rpc
        self._id = migration_id
        self._progress = MigrationProgress()
        self._failure: StepFailure | None = None
        self._phase = MigrationPhase.NONE
        self._reports = Tasks()

    async def run(self) -> None:
        steps: dict[MigrationPhase, Step[Migration]] = {
            MigrationPhase.PREPARE: self._prepare,
            MigrationPhase.MOVE: self._move,
            MigrationPhase.CANCEL: self._cancel,
            MigrationPhase.EVACUATE: self._evacuate,
            MigrationPhase.DRAIN: self._drain,
            MigrationPhase.RENAME: self._rename,
            MigrationPhase.ROLLBACK: self._roll_back,
            MigrationPhase.CANCELLED: self._await_target,
        }

        def on_failure(why: str) -> None:
            self._failure = StepFailure.after(self._failure, why, clock.time_ms())
            self._reports.spawn(self._report(replace(self._progress, waiting_for=why, failure=self._failure)))

        await driver_of(self._cluster.store, self._id).run(
            {p: self._logged(step) for p, step in steps.items()}, on_failure
        )

    def _logged(self, step: Step[Migration]) -> Step[Migration]:
        async def take(current: Versioned[Migration]) -> Migration:
            if self._phase != current.value.phase:  # An operator may have cut the last step short.
                self._phase, self._progress, self._failure = current.value.phase, MigrationProgress(), None
            after = await step(current)
            await self._reports.join()
            await self._report(MigrationProgress())
            if after.phase in AT_REST and not after.is_unfinished:
                with suppress(TurnoutError):  # Without it, green asks this cluster whenever it is asked itself.
                    await self._cluster_rpc.ask(after.target.admin_url, rpc.NOTE_END, (after.id, after.phase))
            log.info("migration %s of %s to %r: %s", after.id, Scope(after.scope), after.target.name, after.phase)
            return after

        return take

    async def _prepare(self, current: Versioned[Migration]) -> Migration:
        migration, mover = current.value, self._mover(current)
        await mover.provision()
        await mover.reserve(await mover.pending())
        await self._registry.change_scopes(lambda it: redirect_to_target(it, migration), [current.unchanged])
        return migration.to(MigrationPhase.MOVE)

    async def _move(self, current: Versioned[Migration]) -> Migration:
        await self._until_none_wait(self._mover(current).move_all, "to be moved")
        await self._mover(current).copy_tombstones()
        return _after_move(current.value)

    async def _cancel(self, current: Versioned[Migration]) -> Migration:
        """New topics belong here again. Those that were made on green meanwhile stay there, and get a tombstone."""
        migration, mover = current.value.to(MigrationPhase.CANCEL, cancelled=True), self._mover(current)
        try:
            await self._finish_begun(current)
            for _ in range(2):  # The second look finds a topic that was made during the first.
                served = await self._cluster_rpc.ask(migration.target.admin_url, rpc.CANCEL, mover.origin)
                for topic in map(TopicName.parse, sorted(set(served) - migration.greens_own)):
                    await self._new_topics.leave_tombstone(topic, migration.id, migration.target, [current.unchanged])
                await self._take_scope_back(current)
        except TurnoutError as error:
            if not migration.gives_up_target:
                raise
            await mover.take_back_begun()
            await self._take_scope_back(current)
            remark = (
                f"{migration.target.name!r} was given up as gone, and the topics that had already left for it stay "
                f"assigned to it: {error}"
            )
            return migration.to(MigrationPhase.CANCELLED, is_unfinished=True, remark=remark)
        return _after_move(migration)

    async def _finish_begun(self, current: Versioned[Migration]) -> None:
        async def ask() -> Waiting:
            waiting = await self._mover(current).finish_begun()
            if waiting and current.value.gives_up_target and current.value.phase is MigrationPhase.CANCEL:
                raise Unavailable(next(iter(waiting.values()))[0])
            return waiting

        await self._until_none_wait(ask, "to finish moving")

    async def _take_scope_back(self, current: Versioned[Migration]) -> None:
        await self._registry.change_scopes(lambda it: undo_redirect(it, current.value), [current.unchanged])

    async def _await_target(self, current: Versioned[Migration]) -> Migration:
        """A target that was given up may return. It then has reservations to drop, and perhaps topics to adopt."""
        migration = current.value
        if not migration.is_unfinished:
            await asyncio.Event().wait()  # Only a rollback follows, which cancels this step.
        while True:
            await asyncio.sleep(_TARGET_POLL_S)
            with suppress(TurnoutError):
                await self._cluster_rpc.ask(
                    migration.target.admin_url, rpc.LIST_MIGRATED_ONWARD, self._mover(current).origin
                )
                no_new_migration = await self._incoming.no_new_migration()
                if not await self._incoming.overlapping(migration.scope):
                    again = migration.to(MigrationPhase.CANCEL, is_unfinished=False, remark=None)
                    await driver_of(self._cluster.store, self._id).advance(current, again, [no_new_migration])

    async def _finish(self, current: Versioned[Migration]) -> None:
        migration = current.value
        is_undone = migration.cancelled and migration.phase is not MigrationPhase.ROLLBACK
        finish = rpc.FinishMigration(self._mover(current).origin, is_undone)
        await self._cluster_rpc.tell(migration.target.admin_url, rpc.FINISH_MIGRATION, finish)

    async def _evacuate(self, current: Versioned[Migration]) -> Migration:
        migration, mover = current.value, self._mover(current)
        moved = set(await mover.still_away())
        kept: list[TopicName] = []
        given_up = [source_storage.moved_on(name) for name in sorted(migration.forced_clusters)]

        async def ask() -> Waiting:
            identities = [each.identity for each in await self._cluster.storage.clusters()]
            request = rpc.Evacuate(migration.scope, identities, mover.origin)
            answer = await self._cluster_rpc.ask(migration.target.admin_url, rpc.EVACUATE, request)
            names = [name for name in map(TopicName.parse, answer) if name.base in moved]
            kept[:] = [name for name in names if answer[str(name)].startswith(tuple(given_up))]
            return {str(name): await explain(name, answer[str(name)]) for name in names if name not in kept}

        async def explain(name: TopicName, why: str) -> list[str]:
            reason = f"on {migration.target.name}, {why}"
            if " failed: " in why and await (await UnloadedLog.read(self._cluster.ledger_services, name)).old_copies():
                return [f"{reason}. If that copy is damaged, roll back: this cluster still has an older one"]
            return [reason]

        async def release(name: TopicName) -> None:
            stored = await UnloadedLog.read(self._cluster.ledger_services, name)
            marker = stored.migration_marker
            if marker and marker.stage is LogMigrationState.FROZEN and marker.migration == migration.id:
                await stored.release()

        await self._finish(current)
        await self._until_none_wait(ask, f"to leave {migration.source.name}'s storage", len(moved))
        await for_each([name for name in await mover.logs_left() if name not in kept], release)
        if kept:
            remark = (
                f"the history of {counted(len(kept), 'topic')}, such as {kept[0]}, stays on this cluster's storage, "
                "because a third cluster that still needed it was given up as gone"
            )
            migration = replace(migration, remark=remark)
        return migration.to(MigrationPhase.CANCELLED if migration.cancelled else MigrationPhase.RENAME)

    async def _drain(self, current: Versioned[Migration]) -> Migration:
        migration, left = current.value, await self._mover(current).logs_left()

        async def advance(name: TopicName) -> list[str]:
            request = AdvanceDrain(str(name), migration.forced_clusters, migration.forced_subscriptions, migration.id)
            try:
                return await self._broker_rpc.to_owner(name, ADVANCE_DRAIN, request)
            except NotFound:
                return []
            except TurnoutError as error:
                return [str(error)]

        async def ask() -> Waiting:
            waiting = {
                name: reasons for name, reasons in zip(left, await for_each(left, advance), strict=True) if reasons
            }
            left[:] = waiting
            return {str(name): reasons for name, reasons in waiting.items()}

        await self._finish(current)
        await self._until_none_wait(ask, "to drain", len(left))
        return migration.to(MigrationPhase.CANCELLED if migration.cancelled else MigrationPhase.RENAME)

    async def _rename(self, current: Versioned[Migration]) -> Migration:
        migration, green = current.value, current.value.target
        scope, local = Scope(migration.scope), migration.source.name
        if scope.topic or (green.name == local and scope.text):
            return migration.to(MigrationPhase.DONE)
        left_out = {*migration.excepted, *await self._mover(current).copy_tombstones()}
        for topic in map(TopicName.parse, sorted(left_out)):
            with suppress(NotFound):
                if (
                    await self._cluster.policies.topic_clusters(topic)
                ).remotes:  # Other regions can reach it only through here.
                    return migration.to(MigrationPhase.DONE)
        secure = green.admin_url.startswith("https")
        urls = {"serviceUrlTls" if secure else "serviceUrl": green.admin_url, "brokerServiceUrl": green.service_url}
        if green.service_url == green.service_url_tls:  # It has no plain port.
            del urls["brokerServiceUrl"]
        record = {key: url for key, url in (urls | {"brokerServiceUrlTls": green.service_url_tls}).items() if url}
        request = rpc.RenameCluster(scope.text, local, green.name, record, generation=migration.generation)
        namespaces = await inventory.namespaces_in(self._cluster, scope)
        regions = await other_region_records.replicated_to(self._cluster, namespaces)
        if migration.shares_configuration:
            await provisioning.rename(self._cluster, request)
            await self._cluster_rpc.ask(
                green.admin_url, rpc.RENAME_CLUSTER, replace(request, hops=1)
            )  # Not to be passed on.
        for region in sorted(regions - {green.name} - migration.forced_clusters):
            try:
                _, admin_url, credentials = await self._broker.remotes.addresses(region)
                await self._cluster_rpc.ask(admin_url, rpc.RENAME_CLUSTER, request, credentials=credentials)
            except TurnoutError as error:
                raise Unavailable(
                    f"cluster {region!r} has yet to put {green.name!r} in its lists of replication clusters: {error}. "
                    "If you have done that yourself, or it is gone, run `turnout admin migrations force "
                    f"{migration.id} --cluster {region}`"
                ) from None
        return migration.to(MigrationPhase.DONE)

    async def _roll_back(self, current: Versioned[Migration]) -> Migration:
        migration, mover = current.value, self._mover(current)
        request = rpc.StartRollback(
            migration.rollback_id,
            migration.scope,
            migration.source,
            migration.greens_own,
            mover.origin,
            migration.is_rollback_cancelled,
            migration.forced_clusters - {migration.target.name},
        )
        await self._finish_begun(current)
        await self._cluster_rpc.ask(migration.target.admin_url, rpc.CANCEL, mover.origin)
        await self._finish(current)
        retry = Retry(0.05, 1)
        while True:
            try:
                phase, detail = await self._cluster_rpc.ask(migration.target.admin_url, rpc.START_ROLLBACK, request)
            except HttpRefused as error:
                raise Conflict(
                    f"{error}. To give up the rollback, run `turnout admin migrations cancel {migration.id}`"
                ) from None
            if phase in AT_REST or phase is MigrationPhase.ROLLBACK:
                break
            waiting_for = f"migration {request.id} on {migration.target.name}, which is in {phase}" + (
                f": {detail}" if detail else ""
            )
            await self._report(MigrationProgress(waiting_for))
            await retry.wait()
        away = await mover.still_away()
        if phase is MigrationPhase.DONE and not away:
            await self._take_scope_back(current)
            return migration.to(MigrationPhase.ROLLED_BACK)
        why = f"{counted(len(away), 'topic')} did not come back, such as {away[0]}" if away else "it was stopped"
        return migration.to(migration.rolled_back_from, remark=f"the rollback is incomplete: {why}")

    async def _until_none_wait(self, ask: Callable[[], Awaitable[Waiting]], purpose: str, total: int = 0) -> None:
        retry = Retry(0.02, 1)
        while waiting := await ask():
            explained, total = dict(islice(waiting.items(), MAX_EXPLAINED)), max(total, len(waiting))
            await self._report(
                MigrationProgress(f"{counted(len(waiting), 'topic')} {purpose}", explained, len(waiting), total)
            )
            await retry.wait()

    async def _report(self, progress: MigrationProgress) -> None:
        if progress != self._progress or progress == MigrationProgress():
            stamped = replace(progress, changed_at_ms=clock.time_ms())
            with suppress(TurnoutError):
                await self._cluster.store.put(f"{paths.MIGRATION_PROGRESS}/{self._id}", json_records.encode(stamped))
                self._progress = progress

    def _mover(self, current: Versioned[Migration]) -> TopicMover:
        return TopicMover(self._broker, self._broker_rpc, self._cluster_rpc, current)


def _after_move(migration: Migration) -> Migration:
    return migration.to(MigrationPhase.EVACUATE if migration.mode is MigrationMode.CARRY else MigrationPhase.DRAIN)
