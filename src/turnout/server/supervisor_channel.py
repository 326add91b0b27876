"""What a supervisor and one of its brokers say to each other, over a pair of sockets that only they hold.

    Supervisor                      Broker
    Assignment          ->
                        <-          Started, once it has joined the cluster; or StartFailed
    Order.SERVE         ->
    Reload              ->          at any time after the assignment
    Order.LEAVE         ->
                        <-          Leaving, once it takes no more bundles
    Order.STOP          ->

The settings travel here, so no secret is on a command line, and a restart does not read a file that may have changed.
Only the supervisor reads it, at its start and on SIGHUP.
"""

import asyncio
import enum
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from turnout.config.settings import Settings


class Assignment(NamedTuple):
    number: int
    settings: Settings


class Reload(NamedTuple):
    settings: Settings
    """The broker takes the values that need no restart, and reads its keys and certificates again."""


class Started(NamedTuple):
    service_url: str
    web_url: str
    ports: dict[str, int]
    """Those that it has bound, by their keys in the settings."""


class StartFailed(NamedTuple):
    reason: str


class Leaving(NamedTuple):
    shutdown_ms: int
    """The time that it has for handing over its bundles. It may be a dynamic setting, which only a broker knows."""


class Order(enum.Enum):
    SERVE = enum.auto()
    LEAVE = enum.auto()
    STOP = enum.auto()


class SupervisorChannel:
    """One end, on the event loop. The kernel closes the other when its process ends, however that happens."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._received: asyncio.Queue[object] = asyncio.Queue()
        self._is_open = True
        self.on_close: Callable[[], object] = lambda: None
        """Called when the other end has closed."""
        asyncio.get_running_loop().add_reader(connection.fileno(), self._read)

    def send(self, message: Assignment | Reload | Started | StartFailed | Leaving | Order) -> None:
        """Does nothing if the other process has ended."""
        with suppress(OSError):
            self._connection.send(message)

    def send_latest(self, message: Reload) -> None:
        """Waits until the socket has room, and replaces one that still waits. So a frozen process blocks no sender."""

        def write() -> None:
            loop.remove_writer(self._connection.fileno())
            self.send(message)

        if self._is_open:
            (loop := asyncio.get_running_loop()).add_writer(self._connection.fileno(), write)

    async def receive(self) -> object:
        """None once either end has closed."""
        return await self._received.get() if self._is_open or self._received.qsize() else None

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            asyncio.get_running_loop().remove_reader(self._connection.fileno())
            asyncio.get_running_loop().remove_writer(self._connection.fileno())
            self._connection.close()
            self._received.put_nowait(None)

    def _read(self) -> None:
        try:
            self._received.put_nowait(self._connection.recv())
        except (EOFError, OSError):
            self.close()
            self.on_close()
