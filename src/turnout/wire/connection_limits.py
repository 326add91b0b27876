"""Bounds over all binary connections together: on their number, and on the large frames that are half-way in."""

import asyncio
from collections import Counter
from typing import Final, Protocol

from turnout.config.settings import Settings
from turnout.errors import NotAllowed
from turnout.net.acceptor import Acceptor, open_file_limit
from turnout.plurals import counted

SMALL_FRAME_BYTES: Final = 64 * 1024
"""Up to this size, a frame is read without asking for room."""
_STALL_S: Final = 2.0


class LimitedConnection(Protocol):
    """What `ConnectionLimits` needs of a connection."""

    host: str

    def read_on(self) -> None:
        """There is room for its frame now."""

    def has_stalled(self) -> bool:
        """Whether it has sent nothing since the last call, although it was being read."""

    def refuse(self, reason: str) -> None: ...


def _room_for_frames(settings: Settings) -> int:
    return max(settings.publish_buffer_mb << 21, 4 * settings.max_message_bytes)


class ConnectionLimits:
    """Counts connections, in all and by host, as Pulsar's `ConnectionController` does, and gives out room for large
    frames.

    Room is given for a whole frame at once, and in the order of asking, so the frames that have room can always finish.
    """

    def __init__(self, settings: Settings) -> None:
        self.acceptor = Acceptor(settings.max_handshakes)
        most_connections = open_file_limit() // 2  # The rest are for ledgers, peers and the admin API.
        self._most = min(settings.max_connections or most_connections, most_connections)
        self._most_per_host = settings.max_connections_per_host or self._most
        self._members: set[LimitedConnection] = set()
        self._by_host: Counter[str] = Counter()
        self._room_bytes = self._free_bytes = _room_for_frames(settings)
        self._holding: dict[LimitedConnection, int] = {}
        self._waiting: dict[LimitedConnection, int] = {}
        self._sweep: asyncio.TimerHandle | None = None

    def admit(self, connection: LimitedConnection) -> None:
        if len(self._members) >= self._most:
            raise NotAllowed(
                f"this broker has reached its limit of {counted(self._most, 'connection')}. Raise "
                "brokerMaxConnections, or its limit on open files"
            )
        if self._by_host[connection.host] >= self._most_per_host:
            raise NotAllowed(
                f"{connection.host} has reached its limit of {counted(self._most_per_host, 'connection')} "
                "(brokerMaxConnectionsPerIp)"
            )
        self.acceptor.leave(connection)
        self._members.add(connection)
        self._by_host[connection.host] += 1

    def forget(self, connection: LimitedConnection) -> None:
        self.acceptor.leave(connection)
        self.release(connection)
        if connection in self._members:
            self._members.remove(connection)
            self._by_host[connection.host] -= 1
            if not self._by_host[connection.host]:
                del self._by_host[connection.host]

    def reserve(self, connection: LimitedConnection, size_bytes: int) -> bool:
        """Room for a whole frame, so that whoever has begun one can finish. If false, the connection waits its turn."""
        if self._waiting or size_bytes > self._free_bytes:
            self._waiting[connection] = size_bytes
            self._sweep = self._sweep or asyncio.get_running_loop().call_later(_STALL_S, self._close_stalled)
            return False
        self._holding[connection] = size_bytes
        self._free_bytes -= size_bytes
        return True

    def release(self, connection: LimitedConnection) -> None:
        self._waiting.pop(connection, None)
        self._free_bytes += self._holding.pop(connection, 0)
        self._serve_waiting()

    def resize(self, settings: Settings) -> None:
        """Frames that have room keep it, so less than none may be free for a while."""
        before, self._room_bytes = self._room_bytes, _room_for_frames(settings)
        self._free_bytes += self._room_bytes - before
        self._serve_waiting()

    def _serve_waiting(self) -> None:
        while self._waiting and self._waiting[first := next(iter(self._waiting))] <= self._free_bytes:
            self._holding[first] = self._waiting.pop(first)
            self._free_bytes -= self._holding[first]
            first.read_on()

    def _close_stalled(self) -> None:
        self._sweep = None
        if self._waiting:
            for connection in [connection for connection in self._holding if connection.has_stalled()]:
                connection.refuse("it has stalled in the middle of a large frame, while others wait for room")
            self._sweep = asyncio.get_running_loop().call_later(_STALL_S, self._close_stalled)
