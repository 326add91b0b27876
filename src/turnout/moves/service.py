"""One broker's part in every kind of move."""

import asyncio

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc
from turnout.moves.archive_duties import ArchiveDuties
from turnout.moves.backup.backup_service import BackupService
from turnout.moves.backup.restore_service import RestoreService
from turnout.moves.migration.service import MigrationService
from turnout.moves.offload.service import OffloadService
from turnout.moves.switch.coordinator import SwitchCoordinator
from turnout.moves.switch.participant import SwitchParticipant
from turnout.moves.switch.service import SwitchService
from turnout.moves.transfer.balancer import Balancer
from turnout.moves.transfer.service import TransferService


class MoveServices:
    """Makes the services of the moves and of archives, which register their calls with this broker's one `BrokerRpc`.

    The admin API and the binary protocol reach moves through it. The node runs `follow` under each lease, and `lead`
    while this broker is the leader.
    """

    def __init__(self, broker: Broker) -> None:
        self.broker_rpc = BrokerRpc(broker)
        self.switch = SwitchService(broker, self.broker_rpc)
        self.transfers = TransferService(broker, self.broker_rpc)
        self.balancer = Balancer(broker, self.broker_rpc)
        self.migrations = MigrationService(broker, self.broker_rpc, self.switch)
        self.offloads = OffloadService(broker, self.broker_rpc, self.switch.driver)
        self.backups = BackupService(broker, self.broker_rpc)
        self.restores = RestoreService(broker, self.broker_rpc, self.switch)
        self._broker = broker
        self._switch_participant = SwitchParticipant(broker, self.broker_rpc)

    async def follow(self) -> None:
        """What every broker does while it holds its lease."""
        await asyncio.gather(self._switch_participant.run(), self.transfers.load_reporter.run())

    async def lead(self) -> None:
        """What the leader does besides."""
        archives = ArchiveDuties(self._broker, self.broker_rpc, self.switch)
        switch = SwitchCoordinator(self._broker, self.broker_rpc, archives.run)
        await asyncio.gather(
            switch.run(self.switch.driver), archives.publish_progress(), self.balancer.lead(), self.migrations.lead()
        )

    async def close(self) -> None:
        await self.migrations.source.close()
