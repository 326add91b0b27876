"""A broker that a supervisor has started. It takes orders on its standard input, and stops when that closes."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Final

import uvloop

from turnout.config.changes import with_reloaded
from turnout.config.settings import Settings
from turnout.errors import TurnoutError
from turnout.runtime.tasks import Tasks, wait_at_most
from turnout.server import tuning
from turnout.server.logs import configure_logging, set_log_level
from turnout.server.process import start_node, watch_stop_signals
from turnout.server.reload import reload_on_hangup
from turnout.server.sockets import Sockets
from turnout.server.supervisor_channel import (
    Assignment,
    Leaving,
    Order,
    Reload,
    Started,
    StartFailed,
    SupervisorChannel,
)

if TYPE_CHECKING:
    from turnout.server.node import Node

log = logging.getLogger(__name__)

_WAIT_FOR_OTHERS_S: Final = 5
"""A broker that served before the others had joined would get the bundles of all the clients that are waiting."""


def serve_supervised(log_format: str) -> int:
    """Returns the exit status."""
    connection = Connection(os.dup(sys.stdin.fileno()))
    try:
        assignment: Assignment = connection.recv()
    except (EOFError, OSError):  # The supervisor has already gone.
        return 1
    configure_logging(log_format, f"broker {assignment.number}")
    set_log_level(assignment.settings.log_level)
    tuning.tune()
    try:
        return uvloop.run(_serve(assignment.settings, connection))
    except Exception as error:  # Through the log, so that the line names this broker.
        log.error("%s", error, exc_info=not isinstance(error, TurnoutError))
        return 1


async def _serve(settings: Settings, connection: Connection) -> int:
    channel, latest, reload_asked = SupervisorChannel(connection), settings, asyncio.Event()

    def take(message: Reload) -> None:
        nonlocal latest
        latest = message.settings
        reload_asked.set()

    # A start can wait for a long time, and until it is over the signal ends the process at once.
    channel.on_close = lambda: os.kill(os.getpid(), signal.SIGTERM)
    async with AsyncExitStack() as exits:
        try:
            node, reloader = await start_node(settings, sockets := Sockets.bind(settings), exits)
        except TurnoutError as error:
            channel.send(StartFailed(str(error)))
            return 1
        stopping, may_serve, tasks = watch_stop_signals(), asyncio.Event(), Tasks()
        channel.on_close = stopping.set
        channel.send(Started(sockets.service_url, sockets.web_url, sockets.ports))
        exits.push_async_callback(tasks.stop)
        tasks.spawn(reload_on_hangup(settings, lambda: with_reloaded(settings, latest), reloader.apply, reload_asked))
        tasks.spawn(_follow_orders(channel, node, may_serve, stopping, take))
        await wait_at_most(_WAIT_FOR_OTHERS_S, may_serve.wait())
        await node.listen(sockets)
        await stopping.wait()
        log.info("stopping")
    return 0


async def _follow_orders(
    channel: SupervisorChannel,
    node: "Node",
    may_serve: asyncio.Event,
    stopping: asyncio.Event,
    reload: Callable[[Reload], None],
) -> None:
    while order := await channel.receive():
        if isinstance(order, Reload):
            reload(order)
            continue
        may_serve.set()
        if order is Order.LEAVE:
            await node.announce_leaving()
            channel.send(Leaving(node.cluster.settings.shutdown_ms))
        elif order is Order.STOP:
            stopping.set()
    may_serve.set()
