"""One broker's part in a joined cluster, put together: its start, its work, its stop, and the end of the joining."""

import asyncio
import logging
from contextlib import suppress
from typing import Final

from turnout.broker.broker import Broker, NotOwner
from turnout.errors import BadSettings, MetadataError, TurnoutError
from turnout.metadata.store import ABSENT, Delete, Put
from turnout.moves.service import MoveServices
from turnout.runtime.tasks import Tasks
from turnout.takeover import pulsar_brokers
from turnout.takeover.join import precheck
from turnout.takeover.join.claims import Claims
from turnout.takeover.join.coordinator import Coordinator
from turnout.takeover.join.extensible import ExtensibleOwnership
from turnout.takeover.join.handover import BundleHandover
from turnout.takeover.join.modular import ModularOwnership
from turnout.takeover.join.ownership import PulsarOwnership
from turnout.takeover.join.pulsar_cluster import PulsarCluster
from turnout.takeover.join.state_tables import StoreStateTable, TopicStateTable
from turnout.takeover.join_record import JoinRecord
from turnout.takeover.stores import ExistingStores

log = logging.getLogger(__name__)

_SETTLE_S: Final = 5.0


class JoinedMember:
    """It is made before the broker serves, and ends at `takeover finish` or when the broker stops."""

    def __init__(self, broker: Broker, moves: MoveServices, record: JoinRecord) -> None:
        self._broker = broker
        self._record = record
        self._path = f"{pulsar_brokers.REGISTRY}/{broker.membership.ref.id}"
        self.stores = ExistingStores.of_running(broker.cluster)
        self.pulsar = PulsarCluster(broker.cluster, broker.remotes.pool)
        self._records = self._ownership_records()
        self.claims = Claims(broker, moves.transfers.source, self.pulsar, self._records, self.stores)
        self.handover = BundleHandover(broker, moves.broker_rpc, self.pulsar, self._records, self.claims)
        self.coordinator = Coordinator(broker, moves.broker_rpc, self.pulsar, self._records, self.stores)
        self._tasks = Tasks()
        self._ended = asyncio.Event()
        broker.cluster.joining.pulsar = self.claims
        for work in (self.pulsar.run(), self._records.run(), self.claims.run()):
            self._tasks.spawn(work)

    async def register(self) -> None:
        """Under each lease. Pulsar hands a bundle only to a broker in its registry."""
        me, store = self._broker.membership.me, self._broker.cluster.store
        await self.pulsar.refresh()
        if me.ref.id in self.pulsar.brokers:
            raise BadSettings(f"an Apache Pulsar broker is registered as {me.ref.id}. Choose another webServicePort")
        if me.ref.id not in self.pulsar.turnout_ids:
            value = pulsar_brokers.registration(me, self._record.load_manager, self._record.pulsar_version)
            await store.commit(Put(self._path, value, ABSENT, leased=True))
            await self.pulsar.refresh()

    async def lead(self) -> None:
        """Returns when the joining has ended."""
        coordinating = self._tasks.spawn(self.coordinator.run())
        try:
            await self._ended.wait()
        finally:
            coordinating.cancel()

    async def leave(self) -> None:
        """Before a shutdown: gives Pulsar the bundles that no other Turnout broker has taken."""
        try:
            async with asyncio.timeout(self._broker.cluster.settings.shutdown_ms / 1000):
                for bundle in await self._broker.ownership.owned_by(self._broker.membership.ref):
                    if self.pulsar.brokers:
                        with suppress(NotOwner):
                            await self.claims.give_back(bundle, "shutdown")
                await self.claims.settle(_SETTLE_S if self.pulsar.brokers else 0)
        except (TurnoutError, TimeoutError) as error:
            log.warning("some bundles were not given back: %s", str(error) or "brokerShutdownTimeoutMs has passed")

    async def finish(self) -> None:
        """From here on this is an ordinary broker."""
        self._broker.cluster.joining.pulsar = None
        await self.close()
        with suppress(MetadataError):  # They end with the lease too.
            await self._records.forget(list(self.claims.held))
            await self._broker.cluster.store.commit(Delete(self._path))
        log.info("the takeover from Apache Pulsar is finished")

    async def close(self) -> None:
        self._ended.set()
        await self.claims.close()
        await self.handover.tasks.stop()
        await self._tasks.stop()

    def _ownership_records(self) -> PulsarOwnership:
        broker, store = self._broker, self._broker.cluster.store
        if not precheck.is_extensible(self._record):
            return ModularOwnership(store, broker.membership)
        table = StoreStateTable(store) if self._record.has_states_in_store else TopicStateTable(self.pulsar)
        return ExtensibleOwnership(table, self.pulsar, broker.ownership, broker.membership)
