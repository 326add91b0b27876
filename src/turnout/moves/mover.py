"""One broker's part in every kind of move."""

from turnout.broker.gate import Broker
from turnout.client.peers import Peers
from turnout.moves.owner_calls import OwnerCalls


class Mover:
    def __init__(self, broker: Broker) -> None:
        self.peers = Peers()
        self.calls = OwnerCalls(broker, self.peers)

    async def follow(self) -> None:
        """What every broker does while it holds its lease."""

    async def lead(self) -> None:
        """What the leader does besides."""

    async def close(self) -> None:
        await self.peers.close()
