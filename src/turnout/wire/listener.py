"""What all binary connections share: the socket they come by, and the bound on sends that wait for disk."""

import asyncio
import socket

from turnout.broker.gate import Broker
from turnout.moves.owner_calls import OwnerCalls
from turnout.wire.connection import Connection, PublishBuffer
from turnout.wire.forwarding import FORWARD
from turnout.wire.session import Session
from turnout.wire.stand_in import answer_forwarded


class Listener:
    def __init__(self, broker: Broker, calls: OwnerCalls) -> None:
        self._broker = broker
        self._calls = calls
        calls.serve(FORWARD, lambda request: answer_forwarded(broker, request))
        self._buffer = PublishBuffer(broker.cluster.settings.publish_buffer_mb << 20)
        self.connections: set[Connection] = set()
        self.accepted = 0
        self._server: asyncio.Server | None = None

    async def start(self, bound: socket.socket) -> None:
        self._server = await asyncio.get_running_loop().create_server(self._accept, sock=bound, backlog=1024)

    async def keep_alive(self) -> None:
        while interval_s := self._broker.cluster.settings.keep_alive_s:
            await asyncio.sleep(interval_s)
            for connection in list(self.connections):
                connection.check_alive()

    async def close(self, timeout_s: float) -> None:
        """Ends each connection after its last replies, reading it to its end so that none of them is reset away."""
        if self._server:
            self._server.close()
        for connection in list(self.connections):
            connection.finish()
        if closing := [asyncio.ensure_future(connection.closed.wait()) for connection in self.connections]:
            await asyncio.wait(closing, timeout=timeout_s)
        for connection in list(self.connections):
            connection.abort()

    def _accept(self) -> Connection:
        self.accepted += 1
        return Session(self._broker, self._calls, self._buffer, self.connections)
