"""A broker as a process: signals and the ready line."""

import asyncio
import logging
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Final

import uvloop

from turnout.config.settings import Settings
from turnout.errors import BadSettings
from turnout.server import tuning
from turnout.server.sockets import Sockets

log = logging.getLogger(__name__)

READY: Final = "Turnout is ready:"
_STOP_SIGNALS: Final = (signal.SIGTERM, signal.SIGINT)

ExtraBrokers = Callable[[AsyncExitStack], Awaitable[None]]
"""Starts what must also be up before the ready line."""


def serve(settings: Settings, *, update_urls: bool = False, extra_brokers: ExtraBrokers | None = None) -> None:
    """Runs until SIGTERM or SIGINT. A second signal ends the process at once, which is as safe as any crash."""
    sockets = Sockets.bind(settings)
    tuning.tune()
    uvloop.run(_serve(settings, sockets, update_urls, extra_brokers))


async def _serve(settings: Settings, sockets: Sockets, update_urls: bool, extra_brokers: ExtraBrokers | None) -> None:
    with tuning.importing_quickly():
        from turnout.server.backends import real_backends
        from turnout.server.loop_monitor import LoopMonitor
        from turnout.server.node import AdvertisedAddresses, Node
        from turnout.server.store_check import check_store_access

    stopping = asyncio.Event()
    async with AsyncExitStack() as exits:
        addresses = AdvertisedAddresses(sockets.host, sockets.broker, sockets.urls)
        await check_store_access(settings, backends := real_backends(settings))
        node = await Node.start(settings, backends, addresses, exits, update_urls=update_urls)
        await node.listen(sockets)
        for number in _STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        if extra_brokers:
            await extra_brokers(exits)
        exits.enter_context(LoopMonitor().running())
        _say_ready(sockets)
        await stopping.wait()
        for number in _STOP_SIGNALS:
            asyncio.get_running_loop().remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)
        log.info("stopping")


def _say_ready(sockets: Sockets) -> None:
    """Unbuffered, so that a failure does not come again at exit."""
    line = f"{READY} {sockets.service_url} {sockets.web_url}\n".encode()
    try:
        while line:
            line = line[os.write(1, line) :]
    except OSError as error:
        raise BadSettings(f"cannot write to standard output: {error.strerror}") from None
