"""One broker's part in every kind of move."""

import asyncio

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc
from turnout.moves.migration.service import MigrationService
from turnout.moves.switch.coordinator import SwitchCoordinator
from turnout.moves.switch.participant import SwitchParticipant
from turnout.moves.switch.service import SwitchService
from turnout.moves.transfer.balancer import Balancer
from turnout.moves.transfer.service import TransferService


class MoveServices:
    def __init__(self, broker: Broker) -> None:
        self.peers = broker.cluster.http
        self.calls = BrokerRpc(broker, self.peers)
        self.switch = SwitchService(broker, self.calls)
        self.transfers = TransferService(broker, self.calls)
        self.balancer = Balancer(broker, self.calls)
        self.migrations = MigrationService(broker, self.calls, self.peers, self.switch)
        self._broker = broker
        self._switch_follower = SwitchParticipant(broker, self.calls)

    async def follow(self) -> None:
        """What every broker does while it holds its lease."""
        await asyncio.gather(self._switch_follower.run(), self.transfers.meter.run())

    async def lead(self) -> None:
        """What the leader does besides."""
        await asyncio.gather(
            SwitchCoordinator(self._broker, self.calls).run(self.switch.driver),
            self.balancer.lead(),
            self.migrations.lead(),
        )

    async def close(self) -> None:
        await self.migrations.departures.close()
