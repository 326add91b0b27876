"""The operator's commands for a takeover, at whichever broker they reach."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Final

from turnout.broker.broker import Broker
from turnout.cluster import green_record, transaction_marks
from turnout.cluster.ownership.bundles import Bundle
from turnout.errors import BadRequest, Conflict, MetadataError, NotFound, TurnoutError, Unavailable, no_topic
from turnout.metadata.store import retry_on_conflict
from turnout.model import json_records
from turnout.model.migration_types import Scope
from turnout.moves.service import MoveServices
from turnout.protocol.names import NamespaceName, TopicName
from turnout.runtime import clock
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import Tasks, for_each, wait_for_event
from turnout.takeover import join_record, pulsar_brokers
from turnout.takeover.join_record import SYSTEM_NAMESPACE, JoinRecord
from turnout.takeover.rpc import FINISHED, GIVE_BACK, STATUS, TAKE, StatusRequest
from turnout.takeover.status import NamespaceStatus, TakeoverStatus, namespaces_in

if TYPE_CHECKING:
    from turnout.takeover.join.member import JoinedMember

log = logging.getLogger(__name__)

_LEADER_PATIENCE_S: Final = 10.0
_CHECKING_S: Final = 5.0
"""How long one status call spends on finding blockers. For the other namespaces, it shows those last found."""
_MAX_LISTED: Final = 5


def parse_scope(text: str | None) -> Scope:
    if text == "":  # As from a shell's variable that is not set.
        raise BadRequest("the scope is empty. Name a tenant or tenant/namespace, or leave it out to mean everything")
    if text and "://" in text:
        raise BadRequest(f"a takeover moves whole namespaces. Name a tenant or tenant/namespace, not {text[:100]!r}")
    return Scope.parse(text)


class TakeoverService:
    """Every broker has one. It has a `JoinedMember` while the cluster is joined with Apache Pulsar.

    A command only changes the cluster's `JoinRecord`, and the leader acts on that.
    """

    def __init__(self, broker: Broker, moves: MoveServices) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._moves = moves
        self.member: JoinedMember | None = None
        self._tasks = Tasks()
        self._finishing = asyncio.Lock()
        self._ending = asyncio.Lock()
        moves.broker_rpc.serve(STATUS, self._status_here)
        moves.broker_rpc.serve(TAKE, lambda it: self._joined("take a bundle").handover.take(Bundle.parse(it)))
        moves.broker_rpc.serve(GIVE_BACK, lambda it: self._joined("give it back").handover.give_back(Bundle.parse(it)))
        moves.broker_rpc.serve(FINISHED, lambda _: self._tasks.run_uninterrupted(self._end_if_finished()))

    def join(self, record: JoinRecord) -> None:
        """Before the broker serves."""
        # Imported here, so that a broker on embedded stores starts without kazoo and fastavro.
        from turnout.takeover.join.member import JoinedMember

        self.member = JoinedMember(self._broker, self._moves, record)
        self._tasks.spawn(self._await_finish())

    async def close(self) -> None:
        await self._tasks.stop()
        if self.member:
            await self.member.close()

    async def status(self, scope: Scope, *, fresh: bool = False) -> TakeoverStatus:
        """Asks the leader, which remembers the blockers and knows why a handover has failed."""
        request, retry = StatusRequest(scope.text, fresh), Retry(0.05, 1, _LEADER_PATIENCE_S)
        while self.member and not retry.has_timed_out():
            with suppress(Unavailable):
                if leader := await self._broker.membership.leader():
                    return await self._moves.broker_rpc.to(leader, STATUS, request)
            await retry.wait()
        return await self._status_here(request)

    async def start(self, scope: Scope, *, dry_run: bool) -> TakeoverStatus:
        self._joined("hand anything over")
        if scope.text == str(SYSTEM_NAMESPACE):
            raise Conflict(
                f"{scope} holds Apache Pulsar's own topics, so it stays on Pulsar until `turnout admin takeover finish`"
            )
        if dry_run:
            return await self.status(scope, fresh=True)
        await namespaces_in(self._cluster.resources, scope)
        for found in (await self.status(scope, fresh=True)).namespaces.values() if "/" in scope.text else ():
            if found.blockers:
                raise Conflict(
                    f"{scope} stays on Apache Pulsar until these blockers are removed: {_some(found.blockers)}"
                )
        await self._wish(scope, for_turnout=True)
        return await self.status(scope)

    async def give_back(self, scope: Scope) -> TakeoverStatus:
        await (member := self._joined("give anything back")).pulsar.refresh()
        await namespaces_in(self._cluster.resources, scope)
        if not member.pulsar.brokers:
            raise Conflict(f"cannot give {scope} back: no Apache Pulsar broker is live. Start one")
        await self._wish(scope, for_turnout=False)
        return await self.status(scope)

    async def finish(self, *, force: bool) -> TakeoverStatus:
        """It can be repeated, also after it has succeeded. It goes on if its caller gives up."""
        return await self._tasks.run_uninterrupted(self._finish(force))

    async def force(self, topic: TopicName) -> None:
        """For a partitioned topic, it covers every partition."""
        catalog = self._cluster.catalog
        names = [topic.partition(index) for index in range(await catalog.partitions(topic))]
        if not (names or await catalog.exists(topic)):
            raise no_topic(topic)
        names = names or [topic]
        marks = await for_each(names, lambda name: transaction_marks.read(self._cluster.store, name))
        if not (self.member or any(mark.value for mark in marks)):
            raise Conflict(f"there is nothing to force: {topic} holds no messages of aborted or open transactions")
        from turnout.takeover import transactions
        from turnout.takeover.stores import ExistingStores

        await for_each(names, partial(transactions.force, ExistingStores.of_running(self._cluster)), 4)
        log.warning("%s will be served with any messages of aborted or open transactions that it holds", topic)

    async def _finish(self, force: bool) -> TakeoverStatus:
        async with self._finishing:
            await self._record_finished(force)
        rpc = self._moves.broker_rpc
        with suppress(TurnoutError):  # A broker that misses this call follows the record by itself.
            await for_each(await self._broker.membership.live(), lambda broker: rpc.to(broker, FINISHED, None))
        return await self.status(Scope(""))

    async def _record_finished(self, force: bool) -> None:
        from turnout.takeover import start

        if self.member and (await join_record.read(self._cluster.store)).value:
            stores = self.member.stores
            if obstacle := await start.pulsar_not_gone(stores):
                raise Conflict(f"cannot finish the takeover: {obstacle}")
            found = (await self.status(Scope(""), fresh=True)).namespaces
            blockers = [each for it in found.values() for each in it.blockers]
            if blockers and not force:
                raise Conflict(
                    f"cannot finish the takeover, because Turnout would serve namespaces that are blocked: "
                    f"{_some(blockers)}. Start a Pulsar broker and remove the blockers, or add --force"
                )
            await start.finish_joining(stores, self._broker.ownership.has_live_owner)
        elif (green := await green_record.read(self._cluster.store)).expected or green.is_finished:
            await green_record.update(self._cluster.store, lambda _: green_record.GreenRecord(is_finished=True))
            log.info("nothing more is expected from Apache Pulsar")
        elif not await start.has_taken_over(self._cluster.store):
            self._joined("finish a takeover")

    def _joined(self, action: str) -> "JoinedMember":
        if not self.member:
            raise _not_joined(action)
        return self.member

    async def _wish(self, scope: Scope, *, for_turnout: bool) -> None:
        async def attempt() -> None:
            record, unchanged = await join_record.read(self._cluster.store)
            if not record:
                raise _not_joined("hand anything over")
            wished = record.wishing(scope, for_turnout)
            await self._cluster.store.put(unchanged.path, json_records.encode(wished), unchanged.expect)

        await retry_on_conflict(attempt)
        log.info("%s is to be served by %s", scope, "Turnout" if for_turnout else "Apache Pulsar")

    async def _status_here(self, request: StatusRequest) -> TakeoverStatus:
        names = await namespaces_in(self._cluster.resources, Scope(request.scope))
        member, record = self.member, (await join_record.read(self._cluster.store)).value
        if member:
            await member.pulsar.refresh()

        deadline_s = clock.monotonic() + _CHECKING_S

        async def status_of(name: NamespaceName) -> NamespaceStatus | None:
            try:
                if member and record:
                    may_check = request.fresh or clock.monotonic() < deadline_s
                    return await member.coordinator.status(name, record, fresh=request.fresh, may_check=may_check)
                bundles = len((await self._broker.ownership.boundaries(name)).bundles(name))
            except NotFound:  # It has just been deleted.
                return None
            return NamespaceStatus("turnout", [], bundles, bundles, True)

        stalest_first = sorted(names, key=member.coordinator.blockers.checked_at_s) if member else names
        found = sorted(zip(stalest_first, await for_each(stalest_first, status_of, 8), strict=True), key=itemgetter(0))
        brokers = sorted((await pulsar_brokers.read_registry(self._cluster.store)).pulsar)
        return TakeoverStatus(bool(member and record), brokers, {str(name): each for name, each in found if each})

    async def _await_finish(self) -> None:
        with self._cluster.store.watching(join_record.PATH) as changed:
            while self.member:
                with suppress(MetadataError):
                    await self._end_if_finished()
                await wait_for_event(changed, 5)

    async def _end_if_finished(self) -> None:
        async with self._ending:
            if (member := self.member) and not (await join_record.read(self._cluster.store)).value:
                self.member = None
                await member.finish()


def _not_joined(action: str) -> Conflict:
    return Conflict(
        f"cannot {action}: this cluster is not joined with Apache Pulsar. "
        "Either its takeover is finished, or its brokers were not started beside Pulsar's with takeover.join=true"
    )


def _some(items: list[str]) -> str:
    more = f"; and {len(items) - _MAX_LISTED} more" if len(items) > _MAX_LISTED else ""
    return "; ".join(items[:_MAX_LISTED]) + more
