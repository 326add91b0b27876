"""Accepts connections. Only a fixed number may be idle or not logged in, and the oldest is closed to make room.

So idle strangers cost a bounded amount of memory and of file descriptors, and never keep a real client out.
"""

import asyncio
import logging
import resource
import socket
from collections.abc import Callable
from typing import Final, NamedTuple

from prometheus_client import Counter

from turnout.net.tls import ServerTls
from turnout.runtime.tasks import Tasks

log = logging.getLogger(__name__)

_ACCEPTS_AT_ONCE: Final = 32
_HANDSHAKE_S: Final = 30.0
_TLS_CLOSE_S: Final = 2.0
_PAUSE_S: Final = 1.0
_EVICTED: Final = Counter("turnout_lobby_evicted", "Idle or unidentified connections that were closed to make room.")
_FAILED_HANDSHAKES: Final = Counter("turnout_tls_handshake_failures", "TLS handshakes that failed.")


class ListeningPort(NamedTuple):
    bound: socket.socket
    url: str
    tls: ServerTls | None


def open_file_limit() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return limit if limit > 0 else 2**20


class Acceptor:
    """Accepts connections on a server's ports, and bounds those that nothing is known of.

    A connection is evictable during its TLS handshake, and between its server's calls of `enter` and `leave`. There are
    never more of those than the capacity, which is at most an eighth of the limit on open files.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = min(capacity, open_file_limit() // 8)
        self._evictable: dict[object, Callable[[], object]] = {}
        """Oldest first, each with what closes it."""
        self._ports: list[ListeningPort] = []
        self._handshakes = Tasks()

    def listen(self, port: ListeningPort, accept: Callable[[], asyncio.Protocol]) -> None:
        """A protocol calls `enter` once it is connected, and `leave` when it has identified or is gone."""
        self._ports.append(port)
        port.bound.setblocking(False)
        self._watch(port, accept)

    def enter(self, connection: object, evict: Callable[[], object]) -> None:
        self._evictable[connection] = evict
        if len(self._evictable) > self._capacity:
            _EVICTED.inc()
            self._evictable.pop(next(iter(self._evictable)))()

    def leave(self, connection: object) -> None:
        self._evictable.pop(connection, None)

    async def close(self) -> None:
        """Takes no more connections."""
        while self._ports:
            bound = self._ports.pop().bound
            asyncio.get_running_loop().remove_reader(bound)
            bound.close()
        await self._handshakes.stop()

    def _watch(self, port: ListeningPort, accept: Callable[[], asyncio.Protocol]) -> None:
        if port in self._ports:
            asyncio.get_running_loop().add_reader(port.bound, self._accept, port, accept)

    def _accept(self, port: ListeningPort, accept: Callable[[], asyncio.Protocol]) -> None:
        for _ in range(_ACCEPTS_AT_ONCE):
            try:
                accepted, _ = port.bound.accept()
            except (BlockingIOError, InterruptedError, ConnectionAbortedError):
                return
            except OSError as error:
                log.warning("cannot accept connections at %s just now: %s", port.url, error.strerror)
                asyncio.get_running_loop().remove_reader(port.bound)
                asyncio.get_running_loop().call_later(_PAUSE_S, self._watch, port, accept)
                return
            self._handshakes.spawn(self._connect(accepted, port.tls, accept))

    async def _connect(
        self, accepted: socket.socket, tls: ServerTls | None, accept: Callable[[], asyncio.Protocol]
    ) -> None:
        loop = asyncio.get_running_loop()
        try:
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tls and (task := asyncio.current_task()):
                self.enter(accepted, task.cancel)
                await loop.connect_accepted_socket(
                    accept,
                    accepted,
                    ssl=tls.context,
                    ssl_handshake_timeout=_HANDSHAKE_S,
                    ssl_shutdown_timeout=_TLS_CLOSE_S,
                )
            else:
                await loop.connect_accepted_socket(accept, accepted)
        except OSError as error:
            accepted.close()
            _FAILED_HANDSHAKES.inc(bool(tls))
            if reason := getattr(error, "verify_message", None):
                log.warning("refused a client's certificate: %s", reason)
        finally:
            self.leave(accepted)
