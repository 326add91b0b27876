"""What all binary connections share: the socket they come by, and the bound on sends that wait for disk."""

import asyncio

from turnout.auth.authenticator import Authenticator
from turnout.broker.broker import Broker
from turnout.config.settings import Settings
from turnout.moves.service import MoveServices
from turnout.net.acceptor import ListeningPort
from turnout.runtime.tasks import time_sliced, wait_for_event
from turnout.wire.command_forwarding.receiver import answer_forwarded
from turnout.wire.command_forwarding.sender import FORWARD
from turnout.wire.connection_limits import ConnectionLimits
from turnout.wire.frame_transport import FrameTransport, PublishBuffer
from turnout.wire.server_connection import ServerConnection
from turnout.wire.topic_list_cache import TopicLists


class BinaryServer:
    """Serves the binary ports. It makes each connection, and runs the keep-alive and permission checks over all of
    them.
    """

    def __init__(self, broker: Broker, moves: MoveServices, authenticator: Authenticator) -> None:
        self._authenticator = authenticator
        self._broker = broker
        self._calls = moves.broker_rpc
        moves.migrations.cluster_rpc.serve(FORWARD, lambda request: answer_forwarded(broker, moves.migrations, request))
        self._buffer = PublishBuffer(broker.cluster.settings.publish_buffer_mb << 20)
        self.connections: dict[FrameTransport, None] = {}
        self.accepted = 0
        self._lists = TopicLists(broker.cluster.store)
        self._limits = ConnectionLimits(broker.cluster.settings)
        broker.cluster.live_settings.listeners.append(self._resize)

    async def start(self, port: ListeningPort) -> None:
        self._limits.acceptor.listen(port, self.accept)

    async def enforce_permissions(self) -> None:
        """A revocation, or the withdrawal of a key or a password, also ends what is open."""
        await asyncio.gather(self._follow_revocations(), self._follow_withdrawals())

    async def _follow_withdrawals(self) -> None:
        """Apart from revocations, which may have to wait for the metadata store."""
        withdrawn = asyncio.Event()
        self._authenticator.on_withdrawal.append(withdrawn.set)
        while await withdrawn.wait():
            withdrawn.clear()
            async for connection in time_sliced(list(self.connections)):
                if isinstance(connection, ServerConnection):
                    connection.check_credentials()

    async def _follow_revocations(self) -> None:
        cluster, changed = self._broker.cluster, asyncio.Event()
        cluster.authorizer.listen(lambda _: changed.set())
        while cluster.settings.authorization:
            await wait_for_event(changed, cluster.settings.refresh_s)
            async for connection in time_sliced(list(self.connections)):
                if isinstance(connection, ServerConnection):
                    await connection.review()

    async def keep_alive(self) -> None:
        while interval_s := self._broker.cluster.settings.keep_alive_s:
            await asyncio.sleep(interval_s)
            for connection in list(self.connections):
                connection.check_alive()

    async def close(self, timeout_s: float) -> None:
        """Ends each connection after its last replies, reading it to its end so that none of them is reset away."""
        await self._limits.acceptor.close()
        for connection in list(self.connections):
            connection.finish()
        if closing := [asyncio.ensure_future(connection.closed.wait()) for connection in self.connections]:
            await asyncio.wait(closing, timeout=timeout_s)
        for connection in list(self.connections):
            connection.abort()

    def _resize(self, settings: Settings) -> None:
        self._buffer.capacity_bytes = settings.publish_buffer_mb << 20
        self._limits.resize(settings)

    def accept(self) -> FrameTransport:
        self.accepted += 1
        return ServerConnection(
            self._broker, self._calls, self._authenticator, self._buffer, self._limits, self._lists, self.connections
        )
