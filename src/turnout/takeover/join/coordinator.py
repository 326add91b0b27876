"""The leader's duty in a joined cluster: it hands bundles over until the claims are as the operator wishes."""

import asyncio
import logging
import math
from contextlib import suppress
from typing import Final

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc
from turnout.cluster import paths
from turnout.cluster.ownership.bundles import Bundle
from turnout.cluster.ownership.states import FREE
from turnout.errors import Conflict, MetadataError, NotFound, StorageError, TurnoutError, Unavailable
from turnout.protocol.names import NamespaceName, TopicName
from turnout.runtime import clock
from turnout.runtime.tasks import for_each, wait_for_event
from turnout.takeover import join_record
from turnout.takeover.join import precheck
from turnout.takeover.join.blockers import Blockers
from turnout.takeover.join.ownership import Holder, Holding, PulsarOwnership
from turnout.takeover.join.pulsar_cluster import PulsarCluster
from turnout.takeover.join_record import JoinRecord
from turnout.takeover.policy_events import EVENTS
from turnout.takeover.policy_import import import_namespace
from turnout.takeover.rpc import GIVE_BACK, TAKE
from turnout.takeover.status import NamespaceStatus, namespaces_in
from turnout.takeover.stores import ExistingStores

log = logging.getLogger(__name__)

_BLOCKERS_AGE_S: Final = 30.0
_SHORTEST_REST_S: Final = 1.0
_LONGEST_REST_S: Final = 30.0
_REST_PER_SECOND_OF_WORK: Final = 20
_AT_ONCE: Final = 8


class Coordinator:
    """Turnout is to serve a namespace if the operator wishes that and nothing blocks it. Pulsar serves every other.

    Each pass looks at the claims afresh, so it needs no memory of the last, and a new leader simply begins. It pauses
    the clients of one bundle at a time. A namespace that fails does not hold up the others.
    """

    def __init__(
        self,
        broker: Broker,
        broker_rpc: BrokerRpc,
        pulsar: PulsarCluster,
        records: PulsarOwnership,
        stores: ExistingStores,
    ) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._broker_rpc = broker_rpc
        self._pulsar = pulsar
        self._records = records
        self._stores = stores
        self._blockers = Blockers(stores)
        self._failures: dict[NamespaceName, str] = {}
        self._moving = asyncio.Lock()
        self._changed = asyncio.Event()
        pulsar.listeners.append(self._changed.set)

    def wake(self) -> None:
        self._changed.set()

    async def status(self, namespace: NamespaceName, record: JoinRecord, *, fresh: bool) -> NamespaceStatus:
        holders = await self._holders(namespace, fresh=True) if await self._is_of_concern(namespace, record) else {}
        claimed = sum(holder.is_turnout for holder in holders.values())
        bundles = len(holders or (await self._broker.ownership.boundaries(namespace)).bundles(namespace))
        is_due, waiting_for = record.wants(namespace), self._failures.get(namespace)
        try:
            max_age_s = 0 if fresh else math.inf if claimed == bundles else _BLOCKERS_AGE_S
            blockers = await self._blockers.of(namespace, max_age_s)
            is_due = is_due and (not blockers or await self._has_no_other_server(namespace))
        except (StorageError, MetadataError) as error:
            blockers = [f"{namespace}: it cannot be checked just now: {error}"]
        if claimed == bundles and (is_due or not self._pulsar.brokers):
            return NamespaceStatus("turnout", blockers, bundles, claimed, record.wants(namespace))
        if claimed or is_due:
            return NamespaceStatus("moving", blockers, bundles, claimed, record.wants(namespace), waiting_for)
        return NamespaceStatus("pulsar", blockers, bundles, claimed, record.wants(namespace))

    async def run(self) -> None:
        stop_watching = self._cluster.store.watch(join_record.PATH, self.wake)
        try:
            while True:
                started_s = clock.monotonic()
                try:
                    await self._make_pass()
                except TurnoutError as error:
                    log.warning("cannot hand bundles over yet: %s", error)
                rest_s = 0 if self._failures else _REST_PER_SECOND_OF_WORK * (clock.monotonic() - started_s)
                await wait_for_event(self._changed, min(_LONGEST_REST_S, max(_SHORTEST_REST_S, rest_s)))
        finally:
            stop_watching()

    async def _make_pass(self) -> None:
        if not (record := (await join_record.read(self._cluster.store)).value):
            return
        wished = filter(record.wants, await namespaces_in(self._cluster.resources)) if record.wishes else ()
        names = sorted({*wished, *await self._broker.ownership.namespaces()})
        await for_each(names, self._visit, _AT_ONCE)
        self._failures = {name: why for name, why in self._failures.items() if name in names}

    async def _visit(self, namespace: NamespaceName) -> None:
        try:
            while await self._step(namespace):
                self.wake()  # The next pass then measures the rest, which a handover's time must not lengthen.
            self._failures.pop(namespace, None)
        except TurnoutError as error:
            if (
                isinstance(error, NotFound)
                and not (await self._stores.configuration.get(paths.namespace(namespace))).value
            ):
                with suppress(TurnoutError):  # Pulsar has deleted it, and knows nothing of these records.
                    await self._cluster.resources.forget_namespace(namespace)
            elif self._failures.get(namespace) != str(error):
                self._failures[namespace] = str(error)
                log.warning("cannot hand %s over yet: %s", namespace, error)

    async def _step(self, namespace: NamespaceName) -> bool:
        """Moves one bundle. False if none is left to move."""
        if not (record := (await join_record.read(self._cluster.store)).value):
            return False
        if (await self._cluster.resources.fresh_namespace(namespace)).value.get("deleted"):
            return False  # Pulsar is deleting it, and asks for each bundle when its topics are gone.
        holders = await self._holders(namespace)
        claimed = [bundle for bundle, holder in holders.items() if holder.is_turnout]
        is_due = record.wants(namespace)
        if is_due and not await self._has_no_other_server(namespace):
            is_due = not await self._blockers.of(namespace, math.inf if claimed == list(holders) else _BLOCKERS_AGE_S)
        if is_due:
            await import_namespace(self._stores, namespace, overwrite=True)
        # Pulsar's brokers read `__change_events` for as long as they serve any bundle, so it comes last and goes first.
        events = TopicName(namespace, EVENTS)
        if is_due and (left := [bundle for bundle, holder in holders.items() if not holder.is_turnout]):
            bundle = min(left, key=lambda it: (holders[it].holding is not Holding.FREE, events in it))
            if holders[bundle].holding is Holding.FREE:  # No client is paused by this, and some may be waiting.
                await self._take(bundle, record)
            else:
                async with self._moving:
                    if await self._is_still(namespace, record):
                        await self._take(bundle, record)
            return True
        if not is_due and claimed and self._pulsar.brokers:
            async with self._moving:
                if await self._is_still(namespace, record):
                    await self._give_back(bundle := max(claimed, key=lambda it: events in it), holders[bundle])
            return True
        return False

    async def _take(self, bundle: Bundle, record: JoinRecord) -> None:
        precheck.check_tested(self._pulsar.brokers.values(), record, self._cluster.settings)
        brokers = [each for each in await self._broker.membership.live() if each.takes_bundles]
        await self._broker_rpc.to(await self._broker.ownership.choose(bundle, brokers), TAKE, str(bundle))
        if not (await self._records.holder(bundle, fresh=True)).is_turnout:
            raise Unavailable(f"{bundle} has gone back to Apache Pulsar")

    async def _give_back(self, bundle: Bundle, holder: Holder) -> None:
        if claimant := await self._broker.membership.get(holder.broker_id):
            await self._broker_rpc.to(claimant, GIVE_BACK, str(bundle))
        if (await self._records.holder(bundle, fresh=True)).is_turnout:
            raise Conflict(f"Apache Pulsar's record of {bundle} still names {holder.broker_id}")

    async def _holders(self, namespace: NamespaceName, *, fresh: bool = False) -> dict[Bundle, Holder]:
        bundles = (await self._broker.ownership.boundaries(namespace)).bundles(namespace)
        return dict(
            zip(bundles, await for_each(bundles, lambda it: self._records.holder(it, fresh=fresh)), strict=True)
        )

    async def _is_still(self, namespace: NamespaceName, record: JoinRecord) -> bool:
        """After waiting for a turn: whether the wish is as it was."""
        present = (await join_record.read(self._cluster.store)).value
        return present is not None and present.wants(namespace) == record.wants(namespace)

    async def _is_of_concern(self, namespace: NamespaceName, record: JoinRecord) -> bool:
        return record.wants(namespace) or bool(await self._broker.ownership.ownerships_in(namespace))

    async def _has_no_other_server(self, namespace: NamespaceName) -> bool:
        """Once Pulsar has gone, what Turnout was serving stays served, whatever would block it now."""
        if self._pulsar.brokers:
            return False
        return any(each.value != FREE for each in await self._broker.ownership.ownerships_in(namespace))
