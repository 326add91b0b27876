"""Ownership under Pulsar's extensible load manager, where the brokers agree through a table of states."""

from contextlib import suppress

from turnout.cluster.membership import Membership
from turnout.cluster.ownership.bundles import Bundle
from turnout.cluster.ownership.registry import OwnershipRegistry
from turnout.errors import PreconditionFailed, Unavailable
from turnout.protocol.names import InvalidName
from turnout.runtime import clock
from turnout.takeover.join import service_unit_state
from turnout.takeover.join.ownership import Holder, Holding, PulsarOwnership
from turnout.takeover.join.pulsar_cluster import PulsarCluster
from turnout.takeover.join.service_unit_state import UnitState
from turnout.takeover.join.state_tables import StateTable


class ExtensibleOwnership(PulsarOwnership):
    """Turnout's side of Pulsar's `ServiceUnitStateChannelImpl`.

    A claim outlives the broker that it names, until Turnout or Pulsar's leader overrides it. While no Pulsar broker is
    live, a table in a system topic cannot be written, and Turnout's own records stand in for it. A bundle that was
    taken during that time is lost as soon as a Pulsar broker registers, which is before that broker serves anything.
    """

    def __init__(
        self, table: StateTable, pulsar: PulsarCluster, own_records: OwnershipRegistry, membership: Membership
    ) -> None:
        super().__init__()
        self._table = table
        self._pulsar = pulsar
        self._own_records = own_records
        self._membership = membership
        self._unrecorded: set[Bundle] = set()
        """What this broker has claimed while the table could not be written."""
        table.on_change = self._note_change
        pulsar.listeners.append(self._note_brokers)

    async def holder(self, bundle: Bundle, *, fresh: bool = False) -> Holder:
        if not self._is_out_of_reach:
            return self._holder_of(await self._table.get(str(bundle), fresh=fresh))
        for broker in (await self._own_records.read(bundle)).value.brokers:
            if await self._membership.if_alive(broker):
                return Holder(Holding.CLAIMED, broker.id)
        return Holder(Holding.CLAIMED, self._membership.ref.id) if bundle in self._unrecorded else Holder(Holding.FREE)

    async def claim(self, bundle: Bundle) -> bool:
        if self._is_out_of_reach:
            self._unrecorded.add(bundle)
            return True
        await self._table.prepare()
        mine, state = Holder(Holding.CLAIMED, self._membership.ref.id), await self._table.get(str(bundle))
        if (holder := self._holder_of(state)) != mine and holder.holding not in (Holding.PULSAR, Holding.RECALLED):
            await self._table.put(str(bundle), service_unit_state.owned_by(mine.broker_id, state, clock.time_ms()))
        return await self.holder(bundle) == mine

    async def release(self, bundle: Bundle) -> None:
        self._unrecorded.discard(bundle)
        if self._is_out_of_reach:
            raise Unavailable(f"cannot give {bundle} back: no Apache Pulsar broker is live")
        await self._table.prepare()
        while state := await self._table.get(str(bundle)):
            if self._holder_of(state).holding in (Holding.FREE, Holding.PULSAR):
                return
            await self._table.put(str(bundle), service_unit_state.released(state, clock.time_ms()))

    async def run(self) -> None:
        await self._table.run()

    async def prepare(self) -> None:
        if not self._is_out_of_reach:
            await self._table.prepare()

    async def catch_up(self) -> None:
        if not self._is_out_of_reach:
            await self._table.catch_up()

    async def forget(self, bundles: list[Bundle]) -> None:
        """A Pulsar broker that starts later overrides the states that name brokers which are not registered."""

    @property
    def _is_out_of_reach(self) -> bool:
        return self._table.needs_pulsar and not self._pulsar.brokers

    def _holder_of(self, state: UnitState | None) -> Holder:
        if not self._pulsar.brokers and state and not {state.source, state.destination} & self._pulsar.turnout_ids:
            return Holder(Holding.FREE)  # No leader is left to override what Pulsar's last brokers held.
        return service_unit_state.holder_of(state, self._pulsar.turnout_ids, self._pulsar.former_turnout_ids)

    def _note_change(self, key: str | None) -> None:
        with suppress(InvalidName, PreconditionFailed):  # Pulsar has namespaces that Turnout cannot name.
            self.on_change(Bundle.parse(key) if key else None)

    def _note_brokers(self) -> None:
        if self._pulsar.brokers:
            self._unrecorded.clear()
        self.on_change(None)
