"""A broker as a process: signals and the ready line."""

import asyncio
import logging
import os
import signal
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Final, Protocol

import uvloop

from turnout.config.settings import Settings
from turnout.errors import BadSettings
from turnout.runtime.tasks import Tasks
from turnout.server import tuning
from turnout.server.logs import set_log_level
from turnout.server.reload import ReadSettings, Reloader, reload_on_hangup
from turnout.server.sockets import Sockets

if TYPE_CHECKING:
    from turnout.server.node import Node

log = logging.getLogger(__name__)

READY: Final = "Turnout is ready:"
STOP_SIGNALS: Final = (signal.SIGTERM, signal.SIGINT)

ExtraBrokers = Callable[["Node", AsyncExitStack], Awaitable[Callable[[Settings], None]]]
"""Starts what must also be up before the ready line. Returns what passes reloaded settings on to it."""


class _HasUrls(Protocol):
    @property
    def service_url(self) -> str: ...
    @property
    def web_url(self) -> str: ...


def serve(
    read: ReadSettings, settings: Settings, *, update_urls: bool = False, extra_brokers: ExtraBrokers | None = None
) -> None:
    """Runs until SIGTERM or SIGINT. `settings` came from `read`, which is called again on each SIGHUP."""
    sockets = Sockets.bind(settings)
    tuning.tune()
    uvloop.run(_serve(read, settings, sockets, update_urls, extra_brokers))


async def _serve(
    read: ReadSettings, settings: Settings, sockets: Sockets, update_urls: bool, extra_brokers: ExtraBrokers | None
) -> None:
    async def apply(reloaded: Settings) -> None:
        await reloader.apply(reloaded)
        if pass_on:
            pass_on(reloaded)

    async with AsyncExitStack() as exits:
        node, reloader = await start_node(settings, sockets, exits, update_urls=update_urls)
        await node.listen(sockets)
        stopping, tasks = watch_stop_signals(), Tasks()
        pass_on = await extra_brokers(node, exits) if extra_brokers else None
        exits.push_async_callback(tasks.stop)
        tasks.spawn(reload_on_hangup(settings, read, apply))
        say_ready([sockets])
        await stopping.wait()
        log.info("stopping")


async def start_node(
    settings: Settings, sockets: Sockets, exits: AsyncExitStack, *, update_urls: bool = False
) -> tuple["Node", Reloader]:
    """Returns when the broker has joined the cluster. It does not listen yet. Closing `exits` stops it."""
    with tuning.importing_quickly():
        from turnout.server.backends import real_backends
        from turnout.server.loop_monitor import LoopMonitor
        from turnout.server.node import AdvertisedAddresses, Node
        from turnout.server.store_check import check_store_access

    addresses = AdvertisedAddresses(sockets.host, sockets.broker, sockets.urls)
    await check_store_access(settings, backends := real_backends(settings))
    node = await Node.start(settings, backends, addresses, exits, update_urls=update_urls)
    monitor = LoopMonitor()
    exits.enter_context(monitor.running())
    node.health.inspector.recent_stalls_s = monitor.recent_stalls_s
    set_log_level(node.cluster.settings.log_level)
    node.cluster.live_settings.listeners.append(lambda changed: set_log_level(changed.log_level))
    reloader = Reloader(node.cluster, [port.tls for port in (*sockets.wire, *sockets.web) if port.tls])
    exits.push_async_callback((tasks := Tasks()).stop)
    tasks.spawn(reloader.watch_files())
    return node, reloader


def watch_stop_signals() -> asyncio.Event:
    """The first SIGTERM or SIGINT sets the event. A second ends the process at once, which is as safe as any crash."""
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()

    def on_signal() -> None:
        stopping.set()
        for number in STOP_SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)

    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, on_signal)
    return stopping


def say_ready(brokers: Iterable[_HasUrls]) -> None:
    """Prints a line for each. Unbuffered, so that a failure does not come again at exit."""
    lines = "".join(f"{READY} {each.service_url} {each.web_url}\n" for each in brokers).encode()
    try:
        while lines:
            lines = lines[os.write(1, lines) :]
    except OSError as error:
        raise BadSettings(f"cannot write to standard output: {error.strerror}") from None
